"""Keeps some instructions of one computation, which may be deep within loops and fusions.

`Cut` gives the computation a parameter for each value that is cut off, and the values that have
lost their users become its results. Its caller is then made anew to fit. That leaves the caller's
own computation with values to ask for, so it is cut in the same way, and so on up to the entry.
"""

import json
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress

from hlo_opt.diagnostics import HloError
from hlo_opt.ir.asynchronous import continues, next_steps
from hlo_opt.ir.attributes import Attributes
from hlo_opt.ir.backend_config import json_field
from hlo_opt.ir.graph import Computation, Instruction
from hlo_opt.ir.literals import Literal
from hlo_opt.ir.module import Module
from hlo_opt.ir.parts import (
    Part,
    array_paths,
    attributes_for,
    element_of,
    leaf_paths,
    tuple_of,
)
from hlo_opt.ir.shapes import Ints, Shape, array_shape, tuple_shape
from hlo_opt.ir.traversal import post_order
from hlo_opt.passes.extract import Cut, arguments_of, set_entry, sole_callers
from hlo_opt.reduce.candidate import Draft

_TRIPS = 2  # of a loop whose condition is replaced. XLA would unroll a single one.
_OF_THE_SIGNATURE = "sharding", "origin", "output_to_operand_aliasing"


def narrowable(module: Module) -> dict[Computation, Instruction | None]:
    """The computations whose signatures can change, callers first, each with its only caller."""
    callers = sole_callers(module)
    found: dict[Computation, Instruction | None] = {module.entry: None}
    for computation in (pending := [module.entry]):
        for site in computation.call_sites:
            if site.opcode in ("call", "conditional", "fusion", "while"):
                for callee in site.callees[: 1 if site.opcode == "while" else None]:
                    if callee in callers:
                        found[callee] = site
                        pending.append(callee)
    return found


def steering(loop: Instruction) -> set[Instruction]:
    """The instructions of its body and condition that decide when it ends."""
    body, condition = loop.callees

    def sources(part: Part) -> list[Part]:
        instruction, path = part
        if instruction.opcode == "parameter":
            return [(body.root, path)]
        if instruction.opcode == "get-tuple-element":
            return [(instruction.operands[0], (instruction.attributes["index"], *path))]
        if instruction.opcode == "tuple" and path:
            return [(instruction.operands[path[0]], path[1:])]
        return [(operand, ()) for operand in instruction.operands]

    # The state goes round, so this is no walk of an acyclic graph.
    pending: list[Part] = [(condition.root, ())]
    seen = set(pending)
    for part in pending:
        new = [source for source in dict.fromkeys(sources(part)) if source not in seen]
        seen.update(new)
        pending += new
    return {instruction for instruction, _ in seen}


def narrow(
    draft: Draft,
    computation: Computation,
    kept: Iterable[Instruction],
    *,
    unpacks: bool = False,
    compacts: bool = False,
    counts_trips: bool = False,
) -> None:
    """`unpacks` gives the entry a parameter for each array, even if it took a tuple.

    The other two are for a loop's body. `compacts` lets results take the places of the values that
    it only reads. `counts_trips` gives the loop a counter in place of its condition.
    """
    sites = narrowable(draft.module)
    while (site := sites[computation]) is not None:
        caller = _Caller(draft, site)
        if site.opcode == "while":
            _Loop(caller, kept, compacts, counts_trips).replace_site()
        else:
            _replace_call(caller, computation, kept)
        computation, kept = site.parent, caller.kept()
        compacts = counts_trips = False
    _narrow_entry(draft, kept, unpacks)


def make_entry(draft: Draft, computation: Computation, kept: Iterable[Instruction]) -> None:
    """Constants that its caller passed in come along."""
    module = draft.module
    body = _Body(draft, computation, kept, module.entry.name, sole_callers(module))
    body.return_outputs()
    for parameter in body.cut.number_parameters():
        draft.note_origin((parameter, ()), body.cut.sources[parameter])
    set_entry(module, body.cut.computation)


class _Body:
    """The cut of one computation, and what it is to return."""

    def __init__(
        self,
        draft: Draft,
        old: Computation,
        kept: Iterable[Instruction],
        name: str,
        callers: Mapping[Computation, Instruction] = {},
        read: Collection[Ints] = (),
    ) -> None:
        """Old results stay if they are kept, and the caller has `read` them or the root is kept."""
        self.editor, self._root = draft.editor, old.root
        self.kept = with_their_steps(kept)
        self._gathers = old.root.opcode == "tuple" and not old.root.users
        self._keeps_root = self._gathers and old.root in self.kept
        if self._gathers:
            self.kept.discard(old.root)
        self.cut = Cut(self.editor, old, self.kept, name, callers)
        members = [instruction for instruction in old.instructions if instruction in self.kept]
        work = [instruction for instruction in members if instruction.opcode != "parameter"]
        ends = dict.fromkeys(i for i in work or members[:1] if self.kept.isdisjoint(i.users))
        places = [(n,) for n in range(len(old.root.operands))] if self._gathers else [()]
        # Each with its place in the old result, if it had one.
        self.outputs: list[tuple[Instruction, Ints | None]] = [
            (value, place)
            for place in places
            if (value := self.result_at(place)[0]) in self.kept
            and (value in ends or self._keeps_root or place in read or () in read)
        ]
        returned = {value for value, _ in self.outputs}
        self.outputs += [(value, None) for value in ends if value not in returned]

    def result_at(self, path: Ints) -> Part:
        return (self._root.operands[path[0]], path[1:]) if self._gathers else (self._root, path)

    def return_outputs(self) -> dict[Ints, Ints]:
        """Sets the root. Returns the new place of each part of the old result that has one."""
        new, values = self.cut.computation, [self.cut.value(value) for value, _ in self.outputs]
        if len(values) == 1 and not self._keeps_root:
            new.root = values[0]
            return {place: () for _, place in self.outputs if place is not None}
        places = {place: (n,) for n, (_, place) in enumerate(self.outputs) if place is not None}
        if self._gathers and len(places) == len(values) == len(self._root.operands):
            new.root = self.editor.take(self._root, values, new)
        else:
            new.root = tuple_of(self.editor, self._root, values, new)
        return dict(places)


def with_their_steps(kept: Iterable[Instruction]) -> set[Instruction]:
    """With all the steps of an asynchronous operation, and the reads of tuples that they use."""
    found = set(kept)
    for instruction in (pending := list(found)):
        operands = instruction.operands
        linked = [
            o for o in operands if o.opcode == "get-tuple-element" or continues(instruction, o)
        ]
        for other in linked + next_steps(instruction):
            if other not in found:
                found.add(other)
                pending.append(other)
    return found


def _narrow_entry(draft: Draft, kept: Iterable[Instruction], unpacks: bool) -> None:
    old, before = draft.module.entry, draft.signature
    body = _Body(draft, old, kept, old.name)
    cut, olds = body.cut, old.parameters
    for parameter in filter(body.kept.__contains__, olds):
        for path in array_paths(parameter.shape) if not parameter.users else ():
            cut.value(parameter, path)
    places = body.return_outputs()
    parameters = cut.number_parameters()
    news: list[Part] = [(parameter, ()) for parameter in parameters]
    if not unpacks and any(parameter.shape.is_tuple for parameter in olds):
        shape = tuple_shape(parameter.shape for parameter in parameters)
        whole = _pack(draft, cut.computation, shape, {p: (n,) for n, p in enumerate(parameters)})
        news = [(whole, (n,)) for n in range(len(parameters))]
    arguments = {}
    for parameter, (new, place) in zip(parameters, news, strict=True):
        source, path = cut.sources[parameter]
        draft.note_origin((new, place), (source, path))
        if source.opcode == "parameter" and source.attributes["number"] < len(before.parameters):
            arguments[source.attributes["number"], path] = new.attributes["number"], place
    outputs = {
        path: (*places[path[:length]], *path[length:])
        for path in array_paths(before.result)
        for length in (0, 1)
        if path[:length] in places and old.root.shape.plain is before.result.plain
    }
    set_entry(draft.module, cut.computation, arguments, outputs)


def _pack(
    draft: Draft, computation: Computation, shape: Shape, places: Mapping[Instruction, Ints]
) -> Instruction:
    """Let it take one parameter, of which those that it has now are parts."""
    attributes = attributes_for("parameter", number=0)
    whole = draft.editor.add(computation.root, "parameter", shape, (), attributes, into=computation)
    for parameter, path in places.items():
        if parameter.users or parameter is computation.root:
            read = element_of(draft.editor, whole, path)
            read.name, read.metadata = parameter.name, parameter.metadata
            read.attributes = read.attributes.replace(sharding=parameter.attributes["sharding"])
            parameter.replace_uses_with(read)
        computation.remove(parameter)
    return whole


class _Caller:
    """The computation around a site, while that site is made anew."""

    def __init__(self, draft: Draft, site: Instruction) -> None:
        self.draft, self.site = draft, site
        self.read = {_place_read_by(user) for user in site.users}
        parent = site.parent
        self._ends = [i for i in parent.instructions if not i.users or i is parent.root]
        self._asked_for: set[Instruction] = set()
        self._next_number = len(parent.parameters)

    def argument(self, callee: Computation, part: Part) -> Instruction:
        """What to pass for a part of a value of the old callee."""
        (source, path), site = part, self.site
        given = arguments_of(site, callee)
        if source.opcode == "parameter" and source.attributes["number"] < len(given):
            return element_of(self.draft.editor, given[source.attributes["number"]], path)
        # The caller's own caller has no operand for this, and so will ask for it in its turn.
        attributes = attributes_for("parameter", number=self._next_number)
        self._next_number += 1
        shape = source.shape.at(path)
        new = self.draft.editor.add(source, "parameter", shape, (), attributes, into=site.parent)
        for leaf in leaf_paths(shape):
            self.draft.note_origin((new, leaf), (source, (*path, *leaf)))
        self._asked_for.add(new)
        return new

    def tuple_of(self, elements: Sequence[Instruction]) -> Instruction:
        return tuple_of(self.draft.editor, self.site, elements, self.site.parent)

    def replace_site(
        self,
        operands: Sequence[Instruction],
        callees: Sequence[Computation],
        places: Mapping[Ints, Ints],
        attributes: Attributes | None = None,
    ) -> None:
        """Users of results that have no new place keep reading the old site, which is cut off."""
        editor, old = self.draft.editor, self.site
        for callee in callees:
            self.draft.module.add(callee)
        shape, attributes = callees[0].root.shape, attributes or old.attributes
        is_same = shape.plain is old.shape.plain and all(a == b for a, b in places.items())
        if not is_same or [o.shape for o in operands] != [o.shape for o in old.operands]:
            attributes = attributes.replace(
                **{k: None for k in _OF_THE_SIGNATURE if k in attributes}
            )
        parts = old.opcode, old.shape if is_same else shape, operands, attributes, callees
        new = editor.add(old, *parts, name=old.name)
        old.name = editor.names.fresh(old.name)
        old.parent.move_before(new, old)
        for earlier in old.control_predecessors:
            new.add_control_predecessor(earlier)
        for later in old.control_successors:
            later.add_control_predecessor(new)
        self._ends.append(new)
        if is_same and places:
            old.replace_uses_with(new)
        elif () in places:
            old.replace_uses_with(element_of(editor, new, places[()]))
        for user in list(old.users):
            if (place := _place_read_by(user)) in places:
                user.replace_uses_with(element_of(editor, new, places[place]))

    def kept(self) -> list[Instruction]:
        """All that is still used, or that had no user before either."""
        old, parent = self.site, self.site.parent
        gone = {old, *self._asked_for, *(user for user in old.users if _place_read_by(user))}
        ends = [end for end in (*self._ends, parent.root) if end not in gone]
        return post_order(ends, lambda i: [o for o in i.operands if o not in gone])


def _place_read_by(user: Instruction) -> Ints:
    return (user.attributes["index"],) if user.opcode == "get-tuple-element" else ()


def _replace_call(caller: _Caller, old: Computation, kept: Iterable[Instruction]) -> None:
    """Of a call, a fusion or a conditional."""
    draft, site = caller.draft, caller.site
    body = _Body(draft, old, kept, old.name, read=caller.read)
    if not body.outputs:
        raise HloError("a callee must return something")
    cut, places = body.cut, body.return_outputs()
    parameters = cut.number_parameters()
    operands = [caller.argument(old, cut.sources[parameter]) for parameter in parameters]
    if site.opcode != "conditional":
        caller.replace_site(operands, [cut.computation], places)
        return
    if len(operands) != 1:
        operands = [caller.tuple_of(operands)]
        _pack(
            draft, cut.computation, operands[0].shape, {p: (n,) for n, p in enumerate(parameters)}
        )
    result = cut.computation.root.shape
    branches = list(zip(site.callees, site.operands[1:], strict=True))
    if result.plain is not site.shape.plain:
        # The other branches must return the same shape, so they only hand on what they are given.
        values = [caller.argument(old, (value, ())) for value, _ in body.outputs]
        is_bare = len(values) == 1 and values[0].shape.plain is result.plain
        operand = values[0] if is_bare else caller.tuple_of(values)
        branches = [(_identity(draft, other, result), operand) for other in site.callees]
    branches[site.callees.index(old)] = cut.computation, operands[0]
    callees, given = zip(*branches, strict=True)
    caller.replace_site([site.operands[0], *given], callees, places)


def _identity(draft: Draft, old: Computation, shape: Shape) -> Computation:
    new, attributes = Computation(old.name), attributes_for("parameter", number=0)
    new.root = draft.editor.add(old.root, "parameter", shape, (), attributes, into=new)
    return new


class _Loop:
    """A new state has a slot for each array that the body or the condition reads, or only gives."""

    def __init__(
        self, caller: _Caller, kept: Iterable[Instruction], compacts: bool, counts_trips: bool
    ) -> None:
        self._caller, self._draft, loop = caller, caller.draft, caller.site
        self._compacts, self._counts_trips = compacts, counts_trips
        self._old, condition = loop.callees
        self._state = self._old.parameters[0]
        if not counts_trips:  # without its counter, a loop would not end
            kept = [*kept, *(steering(loop) & set(self._old) - {self._old.root})]
            if self._old.root.opcode != "tuple":
                kept.append(self._old.root)
        self._body = _Body(self._draft, self._old, kept, self._old.name, read=caller.read)
        tests = set() if counts_trips else set(condition)
        self._condition = Cut(self._draft.editor, condition, tests, condition.name)
        if not counts_trips:
            self._condition.computation.root = self._condition.value(condition.root)
        self._slots: list[Instruction | None] = []  # the parameter of the cut that reads each
        self._first: list[Instruction] = []
        self._next: list[Instruction] = []
        self._places: dict[Ints, Ints] = {}

    def replace_site(self) -> None:
        body, condition, editor = self._body.cut, self._condition, self._draft.editor
        tested = {p: body.value(self._state, path) for p, (_, path) in condition.sources.items()}
        self._fill_slots(set(tested.values()))
        attributes = self._attributes()
        if self._counts_trips:
            tested = self._add_counter()
        is_bare = self._compacts and len(self._slots) == 1
        state = self._first[0] if is_bare else self._caller.tuple_of(self._first)
        root = (
            self._next[0]
            if is_bare
            else tuple_of(editor, self._old.root, self._next, body.computation)
        )
        body.computation.root = root
        paths = {p: () if is_bare else (n,) for n, p in enumerate(self._slots) if p is not None}
        _pack(self._draft, body.computation, state.shape, paths)
        _pack(
            self._draft,
            condition.computation,
            state.shape,
            {p: paths[s] for p, s in tested.items()},
        )
        places = {old: () if is_bare else new for old, new in self._places.items()}
        callees = body.computation, condition.computation
        self._caller.replace_site([state], callees, places, attributes)

    def _fill_slots(self, tested: set[Instruction]) -> None:
        body, cut = self._body, self._body.cut
        given = [
            (cut.value(value, leaf), (value, leaf), None if place is None else (*place, *leaf))
            for value, place in body.outputs
            for leaf in leaf_paths(value.shape)
        ]
        updates: dict[Instruction, Instruction] = {}
        while new := [parameter for parameter in cut.sources if parameter not in updates]:
            for parameter in new:  # its update may read a slot that nothing has read yet
                source, path = cut.sources[parameter]
                update = body.result_at(path) if source is self._state else None
                is_carried = update is not None and update[0] in body.kept
                updates[parameter] = cut.value(*update) if update and is_carried else parameter
        for parameter in cut.number_parameters():
            source, path = part = cut.sources[parameter]
            place = path if source is self._state else None
            self._add_slot(
                parameter, self._caller.argument(self._old, part), updates[parameter], place
            )
        carried = set(self._places)
        free = [n for n, p in enumerate(self._slots) if p is self._next[n] and p not in tested]
        for value, part, place in given:
            if place in carried:
                continue
            fitting = [n for n in free if self._next[n].shape is value.shape]
            if self._compacts and fitting:
                free.remove(fitting[0])
                self._next[fitting[0]] = value
                if place is not None:
                    self._places[place] = (fitting[0],)
            else:
                first = self._caller.argument(
                    self._old, part if place is None else (self._state, place)
                )
                self._add_slot(None, first, value, place)

    def _add_slot(
        self,
        reader: Instruction | None,
        first: Instruction,
        update: Instruction,
        place: Ints | None,
    ) -> None:
        if place is not None:
            self._places[place] = (len(self._slots),)
        self._slots.append(reader)
        self._first.append(first)
        self._next.append(update)

    def _attributes(self) -> Attributes:
        """The rest of a loop's config names slots by their old numbers."""
        loop, config = self._caller.site, None
        is_same = all(old == new for old, new in self._places.items())
        if is_same and len(self._places) == len(loop.shape.elements) and not self._counts_trips:
            return loop.attributes
        with suppress(KeyError, ValueError):
            known = {"known_trip_count": json_field(loop, "known_trip_count")}
            config = None if self._counts_trips else json.dumps(known, separators=(",", ":"))
        return loop.attributes.replace(backend_config=config)

    def _add_counter(self) -> dict[Instruction, Instruction]:
        """Returns the condition's parameter, with the body's that has the same slot."""
        editor, loop = self._draft.editor, self._caller.site
        body, condition, shape = (
            self._body.cut.computation,
            self._condition.computation,
            array_shape("s32"),
        )

        def add(
            into: Computation, opcode: str, *operands: Instruction, **values: object
        ) -> Instruction:
            result = array_shape("pred") if opcode == "compare" else shape
            return editor.add(
                loop, opcode, result, operands, attributes_for(opcode, **values), into=into
            )

        def constant(into: Computation, value: int) -> Instruction:
            return add(into, "constant", literal=Literal.from_array(value, "s32"))

        count, tested = add(body, "parameter", number=0), add(condition, "parameter", number=0)
        condition.root = add(
            condition, "compare", tested, constant(condition, _TRIPS), direction="LT"
        )
        update = add(body, "add", count, constant(body, 1))
        self._add_slot(count, constant(loop.parent, 0), update, None)
        return {tested: count}
