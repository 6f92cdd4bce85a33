"""Which values must share storage, and which may.

A buffer is a set of values that must: a loop's state from trip to trip, the results of a
conditional's branches, an update in place with its operand, or an output with the parameter that is
donated to it. Besides, an elementwise result may reuse the storage of an operand that dies there.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from hlo_opt.diagnostics import HloError
from hlo_opt.ir.attributes import Alias
from hlo_opt.ir.graph import Computation, Instruction
from hlo_opt.ir.module import callees_first
from hlo_opt.ir.opcodes import ELEMENTWISE_OPCODES, IN_PLACE, with_trait
from hlo_opt.ir.shapes import Ints, Shape
from hlo_opt.ir.traversal import post_order
from hlo_opt.memory.dataflow import Frame, Tree, Values, flatten, subtree, top

UPDATES_IN_PLACE = with_trait(IN_PLACE)
_ELEMENTWISE = ELEMENTWISE_OPCODES | {"map", "rng"}
# A copy exists to give its result storage of its own.
REUSES_ANY_OPERAND = _ELEMENTWISE - {"copy"}
_IN_STEP = REUSES_ANY_OPERAND | {"bitcast", "reduce", "sort", "tuple"}
REUSES_SOME_OPERAND = frozenset({"fusion", "sort", "triangular-solve"})


class Pool(NamedTuple):
    """Nodes of a result and operands, all of one shape. Any node may overwrite any operand."""

    nodes: list[int]
    operands: list[Instruction]


class InPlace:
    """Answers for one unchanging module. What a fusion's body allows is worked out once."""

    def __init__(self, platform: str | None = None) -> None:
        """Without a platform, the rules are those that all of XLA's back ends share."""
        self._is_gpu = platform == "gpu"
        self._no_ops = ("bitcast", "reshape") if self._is_gpu else ("bitcast",)
        self._reached: dict[Computation, list[set[Instruction] | None]] = {}
        self._fused_updates: dict[Computation, list[Alias]] = {}
        self._fused_reuse: dict[tuple[Computation, str], set[int]] = {}

    def updates(self, instruction: Instruction) -> Sequence[Alias]:
        """The outputs that are written into an operand's storage."""
        opcode, shape, count = instruction.opcode, instruction.shape, len(instruction.operands)
        if opcode in ("dynamic-update-slice", "set-dimension-size"):
            return [Alias((), 0, ())]
        if opcode in ("scatter", "all-reduce-start"):
            if count and (not shape.is_tuple or instruction.operands[0].shape.is_tuple):
                return [Alias((), 0, ())]
            return [Alias((n,), n, ()) for n in range(min(len(shape.elements), count))]
        if opcode == "ragged-all-to-all":
            return [Alias((), 1, ())]
        if opcode.startswith("collective-permute") and "slice_sizes" in instruction.attributes:
            place = (1,) if opcode.endswith("-start") else ()
            target = instruction.operands[min(1, count - 1)].shape
            return [Alias((*place, *index), 1, index) for index in {(), *_leaf_indices(target)}]
        declared: Sequence[Alias] = instruction.attributes.get("output_to_operand_aliasing") or ()
        if opcode != "fusion":
            return declared if opcode in UPDATES_IN_PLACE else ()
        body = instruction.callees[0]
        if body not in self._fused_updates:
            for computation in callees_first([body], skip=self._fused_updates):
                self._fused_updates[computation] = self._updates_within(computation)
        return [*self._fused_updates[body], *declared]

    def pools(self, instruction: Instruction) -> list[Pool]:
        """What its results may overwrite, if they need not."""
        shapes = instruction.shape.nodes()
        if set(shapes).isdisjoint([operand.shape for operand in instruction.operands]):
            return []  # and a fusion's body need not be read
        operands = self._overwritable(instruction)
        if instruction.opcode == "sort":
            nodes = {n + instruction.shape.is_tuple: operand for operand, n in operands.items()}
            return [Pool([n], [o]) for n, o in nodes.items() if shapes[n : n + 1] == [o.shape]]
        by_shape = {operand.shape: Pool([], []) for operand in operands}
        for operand in operands:
            by_shape[operand.shape].operands.append(operand)
        for node, shape in enumerate(shapes):
            if shape in by_shape:
                by_shape[shape].nodes.append(node)
        return [pool for pool in by_shape.values() if pool.nodes]

    def reusable(self, instruction: Instruction, node: int) -> list[Instruction]:
        """The operands that one node of its result may overwrite."""
        if not (self._is_gpu and instruction.opcode == "fusion"):
            return [
                o for pool in self.pools(instruction) if node in pool.nodes for o in pool.operands
            ]
        body, shape = instruction.callees[0], instruction.shape.nodes()[node]
        if body not in self._reached:
            self._reached[body] = [*map(_reached_in_step, body.parameters)]
        # Each operand of a sort is sorted where it is.
        parts = body.root.operands if body.root.opcode in ("sort", "tuple") else ()
        outputs = [body.root, *parts]
        allowed: dict[Instruction, bool] = {}
        for operand, reached in zip(instruction.operands, self._reached[body], strict=False):
            given = operand.shape
            fits = (given.element_count, given.byte_size) == (shape.element_count, shape.byte_size)
            is_safe = reached is not None and not reached.isdisjoint(outputs[node : node + 1])
            allowed[operand] = allowed.get(operand, given.is_array) and fits and is_safe
        return [operand for operand, is_allowed in allowed.items() if is_allowed]

    def overwritable_positions(self, instruction: Instruction) -> set[int]:
        """The positions of the operands whose storage it must or may write into."""
        opcode, operands = instruction.opcode, instruction.operands
        found = {update.operand for update in self.updates(instruction)}
        if opcode == "fusion":
            return found | self._fused_positions(instruction)
        # A copy onto itself does nothing, and each operand of a sort is sorted where it is.
        is_idle_copy = opcode == "copy" and operands[0].shape is instruction.shape
        if opcode in REUSES_ANY_OPERAND or opcode == "sort" or is_idle_copy:
            return set(range(len(operands)))
        return found | set(self._overwritable(instruction).values())

    def _fused_positions(self, fusion: Instruction) -> set[int]:
        key = fusion.callees[0], fusion.attributes["kind"]
        if key not in self._fused_reuse:
            self._fused_reuse[key] = _overwritable_parameters(*key)
        return self._fused_reuse[key]

    def _overwritable(self, instruction: Instruction) -> dict[Instruction, int]:
        """Those operands, each with its first position."""
        opcode = instruction.opcode
        firsts: dict[Instruction, int] = {}
        for position, operand in enumerate(instruction.operands):
            firsts.setdefault(operand, position)
        if opcode == "triangular-solve":
            return {operand: n for operand, n in firsts.items() if n == 1}
        if opcode == "sort":
            return {operand: n for operand, n in firsts.items() if len(operand.users) == 1}
        if opcode != "fusion":
            return firsts if opcode in REUSES_ANY_OPERAND else {}
        allowed = self._fused_positions(instruction)
        return {operand: n for operand, n in firsts.items() if n in allowed}

    def _updates_within(self, body: Computation) -> list[Alias]:
        found = []
        for output_index in _leaf_indices(body.root.shape):
            source, index = _source(body.root, output_index, self._no_ops)
            for update in self.updates(source) if source.opcode in UPDATES_IN_PLACE else ():
                if update.output_index == index and update.operand < len(source.operands):
                    target, part = _source(
                        source.operands[update.operand], update.operand_index, self._no_ops
                    )
                    if target.opcode == "parameter":
                        found.append(Alias(output_index, target.attributes["number"], part))
        return found


def _leaf_indices(shape: Shape) -> list[Ints]:
    if not shape.is_tuple:
        return [()]
    return [
        (n, *rest) for n, element in enumerate(shape.elements) for rest in _leaf_indices(element)
    ]


def _source(
    instruction: Instruction, index: Ints, no_ops: Sequence[str]
) -> tuple[Instruction, Ints]:
    """What really makes a part of a result, behind tuples and bitcasts."""
    while True:
        if instruction.opcode == "tuple" and index and 0 <= index[0] < len(instruction.operands):
            instruction, index = instruction.operands[index[0]], index[1:]
        elif instruction.opcode == "get-tuple-element":
            instruction, index = instruction.operands[0], (instruction.attributes["index"], *index)
        elif instruction.opcode in no_ops:
            instruction = instruction.operands[0]
        else:
            return instruction, index


def _reached_in_step(parameter: Instruction) -> set[Instruction] | None:
    """All that a GPU kernel computes from it, or None if it reads any element out of step.

    A reduction runs before the kernel's other outputs are written, so what follows it is safe.
    """

    def users(instruction: Instruction) -> list[Instruction]:
        return [] if instruction.opcode == "reduce" else list(instruction.users)

    reached = set(post_order([parameter], users))
    for user in reached - {parameter}:
        is_target = user.opcode in UPDATES_IN_PLACE and reached.isdisjoint(user.operands[1:])
        if not (is_target or user.opcode in _IN_STEP):
            return None
    return reached


def _overwritable_parameters(body: Computation, kind: str) -> set[int]:
    root = body.root
    if kind == "kOutput" and root.opcode == "add":
        product = next((o for o in root.operands if o.opcode in ("dot", "convolution")), None)
        addends = [operand for operand in root.operands if product and operand is not product]
        return {n for n, p in enumerate(body.parameters) if p in addends and len(p.users) == 1}
    is_loop = kind in ("kLoop", "kInput")

    def reads_where_it_writes(user: Instruction, operand: Instruction) -> bool:
        if user.opcode == "dynamic-update-slice":
            return is_loop and operand not in user.operands[1:]
        return user.opcode in _ELEMENTWISE or (is_loop and user.opcode == "tuple")

    safe: set[Instruction] = set()
    for instruction in post_order(body.parameters, lambda instruction: instruction.users):
        if all(
            user in safe and reads_where_it_writes(user, instruction) for user in instruction.users
        ):
            safe.add(instruction)
    return {n for n, parameter in enumerate(body.parameters) if parameter in safe}


class Buffers:
    def __init__(
        self, values: Values, entry_aliases: Sequence[Alias], in_place: InPlace | None = None
    ) -> None:
        self.values = values
        self.in_place = in_place or InPlace()
        # A phi that can only ever be one value is the same as that value.
        self.same_as = _trivial_phis(values.phis)
        self.constants: set[int] = set()
        self.updates: list[tuple[Instruction, Tree, Tree]] = []  # with its output and its target
        pairs = list(values.same_storage)
        for frame in values.frames:
            self._scan(frame, pairs)
        donated = self._donated(entry_aliases)
        pairs += donated
        # The caller keeps these, so they last the whole program.
        entry = values.frames[0]
        self.read_only = {v for v, start in values.parameters if start == entry.start}
        self.read_only -= {parameter for _, parameter in donated}
        resolved = self.same_as.get
        self.shared = groups((resolved(a, a), resolved(b, b)) for a, b in pairs)

        # Each output with an operand whose storage it may reuse, if that dies there.
        self.reuses: list[tuple[int, int]] = []
        # The same where several outputs of one instruction may reuse the same operands.
        self.pooled_reuses: list[tuple[list[int], list[int]]] = []
        unavailable = self.constants.union(self.read_only, self.same_as, *self.shared)
        for frame in values.frames:
            self._find_reuses(frame, unavailable)

    def _scan(self, frame: Frame, pairs: list[tuple[int, int]]) -> None:
        graph, held = frame.graph, frame.held
        for number, instruction in enumerate(graph.instructions):
            if instruction.opcode == "constant":
                self.constants.update(flatten(held[number]))
            elif instruction.opcode in UPDATES_IN_PLACE:
                operands = (0, *[held[operand] for operand in graph.operands[number]])
                for output_index, operand, index, _ in self.in_place.updates(instruction):
                    try:
                        output = subtree(held[number], output_index)
                        target = subtree(operands, (operand, *index))
                    except HloError:
                        problem = f"'{instruction.name}' aliases an output or operand that it lacks"
                        raise instruction.error(problem) from None
                    self.updates.append((instruction, output, target))
                    pairs.append((top(output), top(target)))

    def _donated(self, aliases: Sequence[Alias]) -> list[tuple[int, int]]:
        entry = self.values.frames[0]
        graph = entry.graph
        parameters = graph.computation.parameters if aliases else []
        arguments = (0, *[entry.held[graph.number[parameter]] for parameter in parameters])
        try:
            return [
                (top(subtree(entry.held[graph.root], output)), top(subtree(arguments, (n, *index))))
                for output, n, index, _ in aliases
            ]
        except HloError:
            raise HloError(
                "input_output_alias names an output or parameter that is not there"
            ) from None

    def _find_reuses(self, frame: Frame, unavailable: set[int]) -> None:
        graph, shapes, definers = frame.graph, self.values.shapes, self.values.definers
        # Only a value that the direct operand itself makes can be reused.
        own = [
            tree
            if isinstance(tree, int) and definers[tree] == point and tree not in unavailable
            else -1
            for point, tree in enumerate(frame.held, frame.base)
        ]
        for number, instruction in enumerate(graph.instructions):
            if instruction.opcode in REUSES_ANY_OPERAND:
                shape, output = instruction.shape, own[number]
                for operand in graph.inputs[number] if output >= 0 else ():
                    if own[operand] >= 0 and shapes[own[operand]] is shape:
                        self.reuses.append((output, own[operand]))
            elif instruction.opcode in REUSES_SOME_OPERAND:
                nodes = flatten(frame.held[number])
                for pool in self.in_place.pools(instruction):
                    outputs = [nodes[n] for n in pool.nodes if nodes[n] not in unavailable]
                    reusable = [own[graph.number[operand]] for operand in pool.operands]
                    reusable = [value for value in reusable if value >= 0]
                    if len(outputs) == 1:
                        self.reuses += [(outputs[0], value) for value in reusable]
                    elif outputs and reusable:
                        self.pooled_reuses.append((outputs, reusable))


def _trivial_phis(phis: Mapping[int, list[int]]) -> dict[int, int]:
    """Each phi that has one source, or one input besides itself, with that value."""
    several = -1
    dependants = defaultdict(list)
    for phi, inputs in phis.items():
        for value in inputs:
            dependants[value].append(phi)
    sources = {value: value for value in dependants if value not in phis}
    pending = list(sources)
    while pending:
        value = pending.pop()
        for phi in dependants.get(value, ()):
            known = sources.get(phi)
            if known not in (sources[value], several):
                sources[phi] = sources[value] if known is None else several
                pending.append(phi)
    same_as = {phi: sources[phi] for phi in phis if sources.get(phi, several) != several}

    pending = [phi for phi in phis if phi not in same_as]
    while pending:
        phi = pending.pop()
        inputs_ = {_representative(same_as, value) for value in phis[phi]} - {phi}
        if len(inputs_) == 1 and phi not in same_as:
            same_as[phi] = only = inputs_.pop()
            pending += dependants[phi]
            dependants[only] += dependants[phi]
    return {phi: _representative(same_as, phi) for phi in same_as}


def _representative(parents: dict[int, int], value: int) -> int:
    last = value
    while last in parents:
        last = parents[last]
    while value != last:
        parents[value], value = last, parents[value]
    return last


def groups(pairs: Iterable[tuple[int, int]]) -> list[list[int]]:
    """The sets of two or more that the pairs join."""
    parents: dict[int, int] = {}
    for a, b in pairs:
        if a != b:
            a, b = _representative(parents, a), _representative(parents, b)
            if a != b:
                parents[max(a, b)] = min(a, b)
    found: dict[int, list[int]] = {}
    for value in sorted(parents):
        first = _representative(parents, value)
        found.setdefault(first, [first]).append(value)
    return list(found.values())
