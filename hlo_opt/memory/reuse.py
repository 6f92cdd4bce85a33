"""Where a new value may overwrite an old one, in counting the most that is live at one step.

This lists the candidates, whatever the order. `footprint.py` applies one if, under a given order,
the old value's live range ends at the step that defines the new one. Otherwise both values count,
which stands for the copy that a compiler would have to add. Where `peak_bytes` is an allocation,
`allocation.py` decides instead, and these candidates only guide the scheduler's search.
"""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping
from functools import cached_property
from itertools import pairwise
from operator import attrgetter

from hlo_opt.diagnostics import HloError
from hlo_opt.ir.asynchronous import next_steps
from hlo_opt.ir.custom_calls import SAME_STORAGE, custom_call_row
from hlo_opt.ir.graph import Instruction
from hlo_opt.ir.opcodes import CONTINUING_OPCODES, STARTING_OPCODES
from hlo_opt.ir.shapes import Layout, Shape, compatible
from hlo_opt.ir.traversal import post_order
from hlo_opt.memory.aliasing import REUSES_ANY_OPERAND, Buffers, InPlace, groups
from hlo_opt.memory.dataflow import Frame, ProgramPoint, Tree, Values, flatten, subtree
from hlo_opt.memory.live_ranges import LiveRanges, MemoryModel, Uses
from hlo_opt.memory.sizes import memory_space, stored_bytes

_FIRST_STEPS = STARTING_OPCODES - CONTINUING_OPCODES

Gap = tuple[int, int, int]  # a value, and the first and last step where it has no storage
# Of several outputs, each tries this many operands to either side of its own rank. That is
# all of them in any real fusion, and keeps a huge one linear.
_REACH = 64


class EntryBuffers:
    """The arrays that a program takes and returns, and which of them share storage."""

    def __init__(self, model: MemoryModel) -> None:
        frame, same_as = model.values.frames[0], model.buffers.same_as
        graph, entry = frame.graph, frame.graph.computation
        arguments = (-1, *[frame.held[graph.number[p]] for p in entry.parameters])
        result = frame.held[graph.root]
        self.shapes = model.values.shapes.copy()  # by value
        self.parameters = self._arrays(arguments)
        self.outputs = [same_as.get(value, value) for value in self._arrays(result)]
        self.output_shapes = [self.shapes[value] for value in self.outputs]
        self.donations: dict[int, int] = {}  # a position in `outputs`, and its parameter
        if entry is not model.module.entry:
            return

        header = model.module.attributes
        if declared := header["entry_computation_layout"]:
            self._take_layouts(declared.parameters, declared.result)
        positions: defaultdict[int, list[int]] = defaultdict(list)
        for position, value in enumerate(self._arrays(result)):
            positions[value].append(position)
        for output, number, index, _ in header["input_output_alias"]:
            given = self._arrays(subtree(arguments, (number, *index)))
            for value, parameter in zip(self._arrays(subtree(result, output)), given, strict=False):
                if positions[value]:
                    self.donations[positions[value].pop(0)] = parameter
        try:
            donors = [subtree(arguments, (n, *index)) for n, index in header["buffer_donor"]]
        except HloError:
            raise HloError("buffer_donor names a parameter that is not there") from None
        # The compiler pairs these off itself, and leaves alone those that fit no output.
        self.donations |= self.possible_donations(self._arrays((-1, *donors)))

    def possible_donations(self, parameters: list[int], exactly: bool = False) -> dict[int, int]:
        """For outputs with no donor: a free parameter of their size, or `exactly` their shape."""

        def key(shape: Shape) -> Hashable:
            return exactly and shape.plain, stored_bytes(shape), memory_space(shape)

        taken, free = set(self.donations.values()), defaultdict(list)
        for parameter in reversed(dict.fromkeys(parameters)):
            if parameter not in taken:
                free[key(self.shapes[parameter])].append(parameter)
        return {
            position: free[key(shape)].pop()
            for position, shape in enumerate(self.output_shapes)
            if position not in self.donations and free[key(shape)]
        }

    def _arrays(self, tree: Tree) -> list[int]:
        return [v for v in flatten(tree) if v >= 0 and not self.shapes[v].is_tuple]

    def _take_layouts(self, parameters: tuple[Shape, ...], result: Shape) -> None:
        """Until layouts are assigned, only the header tells of tiles and memory spaces."""
        declared = [leaf for shape in parameters for leaf in shape.leaves()]
        for value, shape in zip(self.parameters, declared, strict=False):
            self.shapes[value] = _laid_out(self.shapes[value], shape)
        given = set(self.parameters)
        for position, (value, shape) in enumerate(zip(self.outputs, result.leaves(), strict=False)):
            self.output_shapes[position] = _laid_out(self.output_shapes[position], shape)
            if value not in given:
                self.shapes[value] = self.output_shapes[position]


def _laid_out(own: Shape, declared: Shape) -> Shape:
    def says_more_than_order(layout: Layout | None) -> bool:
        return layout is not None and layout != Layout(layout.minor_to_major)

    is_better = says_more_than_order(declared.layout) and not says_more_than_order(own.layout)
    return declared if is_better and compatible(own, declared) else own


class EarlyReuse:
    """Reuse before the old value's live range ends, in async operations and branches.

    An async pair holds its operand while it updates it, and the timeline has a conditional's
    branches one after another, though only one runs. A scope is the frame of either.
    """

    def __init__(
        self, values: Values, uses: Uses, candidates: Mapping[int, Collection[int]]
    ) -> None:
        """`candidates` has the old values that each new one may overwrite, in a scope or not."""
        self._values = values
        self._scopes: dict[Frame, Frame] = {}  # the innermost that a frame is or lies in
        for frame in values.frames:
            if frame.caller and frame.caller.instruction.opcode in ("conditional", "async-start"):
                self._scopes[frame] = frame
            elif frame.caller and frame.caller.frame in self._scopes:
                self._scopes[frame] = self._scopes[frame.caller.frame]
        self.candidates = {
            t: old_values for t, old_values in candidates.items() if self._may_overlap(t)
        }
        self._needs: dict[int, list[int]] = {v: [] for vs in self.candidates.values() for v in vs}
        self._async_starts: dict[int, ProgramPoint] = {}  # by the point of each stage of a pair
        if self.candidates:
            for point, needed in enumerate(uses.needed):
                for value in needed:
                    if (real := uses.same_as.get(value, value)) in self._needs:
                        self._needs[real].append(point)
            for frame in values.frames:
                self._async_starts.update(_async_stages(frame))

    def gaps(self, ranges: LiveRanges, overwritten: dict[int, int]) -> list[Gap]:
        """Where old values have no storage under one order. `overwritten` gains who got it."""
        steps, starts, ends = ranges
        needs = {old: sorted(ps, key=steps.__getitem__) for old, ps in self._needs.items()}
        given: dict[int, list[range]] = {old: [] for old in needs}
        for new, reusable in self.candidates.items():
            for old in reusable:
                span = range(starts[new], ends[old] + 1)
                gap = self._unneeded(new, span, needs[old], steps)
                if gap and _insert_if_apart(given[old], gap):
                    overwritten[new] = old
                    break
        return [(old, gap[0], gap[-1]) for old, gaps in given.items() for gap in gaps]

    def _may_overlap(self, new: int) -> bool:
        place = self._values.place(self._values.definers[new])
        return place.frame in self._scopes or place.instruction.opcode in _FIRST_STEPS

    def _unneeded(self, new: int, span: range, needs: list[int], steps: list[int]) -> range:
        """The span up to the next branch that has the value too; none if it is truly read later."""
        definition, step_of = self._values.definers[new], steps.__getitem__
        index = bisect_right(needs, span.start, key=step_of)
        while index < len(needs):
            point = needs[index]
            index += 1
            if point in self._async_starts and _runs(self._async_starts[point], definition):
                continue
            scope = self._scopes.get(self._values.place(point).frame)
            while scope and scope.caller and not _runs(scope.caller, definition):
                scope = self._scopes.get(scope.caller.frame)
            if not (scope and scope.caller) or steps[scope.start] <= span.start:
                return range(0)
            span = range(span.start, min(span.stop, steps[scope.start]))
            index = bisect_left(needs, steps[scope.caller.point], lo=index, key=step_of)
        return span


def _runs(place: ProgramPoint, point: int) -> bool:
    """Whether the point is that instruction's, or lies in what it calls."""
    frame, number = place
    return point == place.point or (number in frame.callees and point in frame.points_under(number))


def _insert_if_apart(gaps: list[range], new: range) -> bool:
    index = bisect_right(gaps, new.start, key=attrgetter("stop"))
    is_apart = index == len(gaps) or new.stop <= gaps[index].start
    if is_apart:
        gaps.insert(index, new)
    return is_apart


def _async_stages(frame: Frame) -> Iterator[tuple[int, ProgramPoint]]:
    """The points of each start, its updates and its done, with that start."""
    graph = frame.graph
    for number, instruction in enumerate(graph.instructions):
        if instruction.opcode in _FIRST_STEPS:
            for stage in post_order([instruction], next_steps):
                yield frame.base + graph.number[stage], ProgramPoint(frame, number)


class Reuse:
    """Also refines XLA's uses: a loop's state exists once, and only one branch runs."""

    def __init__(self, model: MemoryModel, entry_buffers: EntryBuffers) -> None:
        self._values = values = model.values
        self._shapes = entry_buffers.shapes
        buffers, known = model.buffers, model.uses
        kept = set(entry_buffers.parameters).difference(entry_buffers.donations.values())
        self.uses = Uses(known.definitions.copy(), known.needed.copy(), known.same_as.copy(), kept)
        # Each new value, with the old ones of which it overwrites the first that dies there.
        self.candidates: list[tuple[int, list[int]]] = []
        self.branch_results: list[tuple[int, int]] = []  # with the end of a branch that isn't last
        self.control_flow: dict[int, ProgramPoint] = {}  # a loop's state or a result, and its owner

        self._unavailable = kept | buffers.constants
        self._old_values: dict[int, dict[int, None]] = {}
        for frame in values.frames:
            for number, callees in frame.callees.items():
                if frame.graph.instructions[number].opcode == "while":
                    self._follow_loop(frame, number, *callees)
                elif frame.graph.instructions[number].opcode == "conditional":
                    self._follow_branches(frame, number, callees)
        self._follow_updates(buffers.updates)
        pairs = [pair for group in buffers.shared for pair in pairwise(group)]
        pairs += [
            (entry_buffers.outputs[n], parameter)
            for n, parameter in entry_buffers.donations.items()
        ]
        self.buffers = groups(pairs)
        for buffer in self.buffers:
            self._follow_rewrites(buffer)
        self._follow_outputs(entry_buffers.outputs, buffers.in_place)
        # Most old values must simply end where the new one starts. The others are reused early.
        self.early = EarlyReuse(values, self.uses, self._old_values)
        self.candidates += [
            (new, list(old_values))
            for new, old_values in self._old_values.items()
            if new not in self.early.candidates
        ]
        self._follow_reuses(buffers)
        if model.module.is_compiled and entry_buffers.donations:
            self._follow_donations(entry_buffers, buffers.in_place)
        self._follow_relabelling()

    @cached_property
    def candidates_by_value(self) -> dict[int, list[list[int]]]:
        found: dict[int, list[list[int]]] = {}
        for new, old_values in self.candidates:
            found.setdefault(new, []).append(old_values)
        return found

    def _real(self, tree: Tree) -> list[int]:
        resolved = self.uses.same_as.get
        return [resolved(value, value) for value in flatten(tree)]

    def _can_reuse(self, new: int, old: int) -> bool:
        shapes = self._shapes
        return (
            not (old == new or old in self._unavailable or shapes[old].is_tuple)
            and new not in self.uses.same_as
            and memory_space(shapes[old]) == memory_space(shapes[new])
        )

    def _allow(self, new_values: Tree, old_values: Tree) -> None:
        for new, old in zip(flatten(new_values), self._real(old_values), strict=False):
            self._allow_all(new, [old])

    def _allow_all(self, new: int, old_values: Iterable[int]) -> None:
        for old in old_values:
            if self._can_reuse(new, old):
                self._old_values.setdefault(new, {})[old] = None

    def _follow_loop(self, frame: Frame, number: int, condition: Frame, body: Frame) -> None:
        """The body's parameter is the state, from the first test of the condition on."""
        definitions, needed, same_as, _ = self.uses
        initial, result = frame.held[frame.graph.operands[number][0]], frame.held[number]
        needed[condition.start] = flatten(initial)
        made = flatten(result)
        for parameter in body.graph.computation.parameters[:1]:
            position = body.graph.number[parameter]
            state = needed[body.base + position] = flatten(body.held[position])
            made += state
            for value in state:
                definitions[value] = condition.start
            for tested in condition.graph.computation.parameters[:1]:
                views = flatten(condition.held[condition.graph.number[tested]])
                for view, value in zip(views, state, strict=False):
                    same_as.setdefault(view, same_as.get(value, value))
            self._allow(body.held[position], initial)
        self._allow(result, body.held[body.graph.root])
        self.control_flow.update(dict.fromkeys(made, ProgramPoint(frame, number)))

    def _follow_branches(self, frame: Frame, number: int, branches: list[Frame]) -> None:
        """Only one branch runs, so an operand is free as soon as that branch is done with it."""
        needed, result = self.uses.needed, frame.held[number]
        needed[frame.base + number] = flatten(result)
        self.control_flow.update(dict.fromkeys(flatten(result), ProgramPoint(frame, number)))
        if not branches:
            return
        needed[branches[0].start] = flatten(frame.held[frame.graph.operands[number][0]])
        for branch in branches[:-1]:
            returned = self._real(branch.held[branch.graph.root])
            self.branch_results += [(value, branch.end) for value in returned]
        self._allow(result, branches[-1].held[branches[-1].graph.root])

    def _follow_updates(self, updates: Iterable[tuple[Instruction, Tree, Tree]]) -> None:
        for instruction, output, operand in updates:
            if instruction.opcode in ("dynamic-update-slice", "scatter"):
                point = self._values.definers[flatten(output)[0]]
                if self._real(tuple(self._values.needed[point])).count(self._real(operand)[0]) > 1:
                    continue  # it would overwrite what it has yet to read
            self._allow(output, operand)

    def _follow_rewrites(self, buffer: list[int]) -> None:
        """Loop state or a donated array whose next value is computed straight from it.

        Only a compiler makes fusions, and it adds a copy where one cannot overwrite its operand.
        """
        in_buffer, shapes = set(buffer), self._shapes
        for new in buffer:
            frame, number = self._values.place(self._values.definers[new])
            opcode = frame.graph.instructions[number].opcode
            if opcode in ("copy", "fusion", "sort") or opcode in REUSES_ANY_OPERAND:
                for old in self._real(tuple([frame.held[n] for n in frame.graph.inputs[number]])):
                    was, now = shapes[old], shapes[new]
                    # A copy onto itself does nothing, unless it changes the layout.
                    fits = was is now if opcode == "copy" else was.byte_size == now.byte_size
                    if fits and old in in_buffer:
                        self._allow(new, old)

    def _follow_outputs(self, outputs: list[int], in_place: InPlace) -> None:
        """Unlike a temporary, an output can overwrite an operand that came out of a tuple."""
        shared, shapes = {value for buffer in self.buffers for value in buffer}, self._shapes
        new_values = dict.fromkeys([value for value in outputs if value not in shared])
        for place in dict.fromkeys(
            [self._values.place(self._values.definers[v]) for v in new_values]
        ):
            held, numbers = place.frame.held, place.frame.graph.number
            nodes = flatten(held[place.number])
            for pool in in_place.pools(place.instruction):
                old_values = [self._real(held[numbers[operand]])[0] for operand in pool.operands]
                shape = pool.operands[0].shape
                old_values = [v for v in old_values if v not in shared and shapes[v] is shape]
                for rank, new in enumerate([nodes[n] for n in pool.nodes]):
                    if new in new_values and shapes[new] is shape:
                        self._allow_all(new, _within_reach(old_values, rank, len(pool.nodes)))

    def _follow_donations(self, entry: EntryBuffers, in_place: InPlace) -> None:
        """A compiler lets temporaries use a donated buffer, from its parameter to its output."""
        donated = {*entry.donations.values(), *(entry.outputs[n] for n in entry.donations)}
        frame = self._values.frames[0]
        known = dict(self.candidates)
        for number, instruction in enumerate(frame.graph.instructions):
            for pool in in_place.pools(instruction):
                new = flatten(frame.held[number])[pool.nodes[0]]
                olds = [self._real(frame.held[frame.graph.number[o]])[0] for o in pool.operands]
                usable = [old for old in olds if {new, old} & donated and self._can_reuse(new, old)]
                if new in known:
                    known[new] += [old for old in usable if old not in known[new]]
                elif usable:
                    self.candidates.append((new, usable))

    def _follow_reuses(self, buffers: Buffers) -> None:
        """XLA's own: an elementwise result overwrites an operand. They never leave their frame."""
        candidates = defaultdict(list)
        for output, operand in buffers.reuses:
            candidates[output].append(operand)
        for outputs, reusable in buffers.pooled_reuses:
            for rank, output in enumerate(outputs):
                candidates[output] = _within_reach(reusable, rank, len(outputs))
        self.candidates += [
            (new, old_values)
            for new, old_values in candidates.items()
            # The header may have put an output in another layout or memory space.
            if new not in self._old_values and self._shapes[new] is self._values.shapes[new]
        ]

    def _follow_relabelling(self) -> None:
        for frame in self._values.frames:
            graph, held = frame.graph, frame.held
            for number, instruction in enumerate(graph.instructions):
                if (
                    instruction.opcode == "custom-call"
                    and SAME_STORAGE in custom_call_row(instruction).traits
                    and isinstance(new := held[number], int)
                ):
                    old_values = self._real(tuple([held[n] for n in graph.inputs[number]]))
                    self.candidates += [(new, [g]) for g in old_values if self._can_reuse(new, g)]


def _within_reach(old_values: list[int], rank: int, outputs: int) -> list[int]:
    return old_values if outputs <= _REACH else old_values[max(rank - _REACH, 0) : rank + _REACH]
