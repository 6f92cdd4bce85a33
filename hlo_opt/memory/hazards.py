"""Who reads and who writes each shared buffer of a compiled module, and where that goes wrong.

A compiler places a copy wherever two values that must share a buffer would be live together.
Nothing does so again afterwards, and XLA's verifier does not notice if one is missing.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from hlo_opt.ir.asynchronous import async_start_of, continues
from hlo_opt.ir.graph import Computation, Instruction
from hlo_opt.ir.module import Module
from hlo_opt.ir.opcodes import CONTINUING_OPCODES, CONTROL_FLOW_OPCODES, IDLE_OPCODES
from hlo_opt.ir.shapes import Shape
from hlo_opt.memory.aliasing import Buffers, InPlace
from hlo_opt.memory.dataflow import Frame, Tree, Values, flatten
from hlo_opt.memory.live_ranges import Orders
from hlo_opt.memory.sizes import DEFAULT_SPACE, memory_space

RunsBefore = Callable[[Instruction, Instruction], bool]


class Hazard(NamedTuple):
    problem: str  # with a {} for each instruction
    instructions: tuple[Instruction, ...]

    def __str__(self) -> str:
        return self.problem.format(*[f"'{i.name}'" for i in self.instructions])


class Access(NamedTuple):
    """What one instruction does with shared buffers. A caller does all that its callees do."""

    reads: list[int]  # values
    writes: list[int]  # buffers


class Storage:
    def __init__(self, module: Module, values: Values) -> None:
        self._module = module
        self.values = values
        # A GPU looks through reshapes for updates in place. To assume so everywhere is safe.
        self._in_place = InPlace("gpu")
        buffers = Buffers(values, module.attributes["input_output_alias"], self._in_place)
        self._same_as = buffers.same_as
        self._read_only = buffers.read_only | buffers.constants
        self.buffer_of = {
            value: buffer
            for buffer, group in enumerate(buffers.shared)
            for value in group
            if self._is_data(value)
        }
        entry = values.frames[0]
        self._outputs = self.arrays(entry.held[entry.graph.root])
        self._output_set = set(self._outputs)
        self._inherited: dict[Instruction, list[int]] = {}  # by what has replaced their holders

    def arrays(self, tree: Tree) -> list[int]:
        """The values of a result that take storage, each under its first name."""
        real = [self._same_as.get(value, value) for value in flatten(tree)]
        return [value for value in real if self._is_data(value)]

    def accesses(self, frame: Frame) -> dict[int, Access]:
        """By instruction, for those that touch a shared buffer."""
        return self._accesses[frame]

    def arrays_of(self, instruction: Instruction) -> list[int] | None:
        """What it holds in each run of its computation. None if it is new, or is never a step."""
        if instruction in self._inherited:
            return self._inherited[instruction]
        frames = self._frames.get(instruction.parent)
        number = frames[0].graph.number.get(instruction) if frames else None
        if not frames or number is None:
            return None
        return self.arrays(tuple([frame.held[number] for frame in frames]))

    def is_shared(self, instruction: Instruction) -> bool:
        """Whether another value is written to the same storage, earlier or later."""
        if instruction.parent in self.unfollowed:
            return True
        return not self.buffer_of.keys().isdisjoint(self.arrays_of(instruction) or ())

    @cached_property
    def fixed_buffers(self) -> set[int]:
        """Those of a parameter or of control flow. Others are only chains of updates in place."""
        values = (*self.values.phis, *[value for value, _ in self.values.parameters])
        return {self.buffer_of[value] for value in values if value in self.buffer_of}

    def is_output(self, instruction: Instruction) -> bool:
        return not self._output_set.isdisjoint(self.arrays_of(instruction) or ())

    def could_be_output(self, old: Instruction, new: Instruction) -> bool:
        """Whether `new` has storage that the caller could be given in place of that of `old`."""
        arrays = self.arrays_of(new) or []
        return (
            len(set(arrays)) == len(self.arrays_of(old) or ())
            and self._output_set.isdisjoint(arrays)
            and self._read_only.isdisjoint(arrays)
        )

    def note_replaced(self, old: Instruction, new: Instruction) -> None:
        was, now = self.arrays_of(old), self.arrays_of(new)
        if was is not None and now is None:
            self._inherited[new] = was
        elif was is not None and now is not None and self.is_output(old):
            self._output_set.update(now)

    def is_in_other_space(self, instruction: Instruction) -> bool:
        shapes = self.values.shapes
        return any(
            memory_space(shapes[v]) != DEFAULT_SPACE for v in self.arrays_of(instruction) or ()
        )

    @cached_property
    def unfollowed(self) -> set[Computation]:
        """Where calls were too many to follow, anything may be overwritten."""
        callers = [place.instruction for place in self.values.repeats]
        return {c for caller in callers for c in (caller.parent, *caller.callees)}

    def hazards(self, orders: Orders, runs_before: RunsBefore | None = None) -> list[Hazard]:
        """Under these orders. With `runs_before`, only what that guarantees counts as ordered."""
        found = [*self._shared_outputs(), *_layout_mismatches(self._module)]
        for frame in self.values.frames:
            found += self._overwrites(frame, orders[frame.graph.computation], runs_before)
        return found

    def _is_data(self, value: int) -> bool:
        shape = self.values.shapes[value]
        return not shape.is_tuple and shape.byte_size > 0

    @cached_property
    def _frames(self) -> dict[Computation, list[Frame]]:
        found: dict[Computation, list[Frame]] = {}
        for frame in self.values.frames:
            found.setdefault(frame.graph.computation, []).append(frame)
        return found

    @cached_property
    def _accesses(self) -> dict[Frame, dict[int, Access]]:
        found: dict[Frame, dict[int, Access]] = {}
        buffer_of, definers = self.buffer_of, self.values.definers
        for frame in reversed(self.values.frames):
            graph, own = frame.graph, found.setdefault(frame, {})
            held = [[v for v in self.arrays(tree) if v in buffer_of] for tree in frame.held]
            for number, instruction in enumerate(graph.instructions):
                if instruction.opcode in IDLE_OPCODES:
                    continue
                reads = [value for operand in graph.inputs[number] for value in held[operand]]
                written = {buffer_of[v] for v in held[number] if definers[v] == frame.base + number}
                if number in frame.callees:
                    inside = [a for callee in frame.callees[number] for a in found[callee].values()]
                    reached = {buffer_of[value] for value in (*reads, *held[number])}
                    written |= reached.intersection([b for access in inside for b in access.writes])
                if reads or written:
                    own[number] = Access(list(dict.fromkeys(reads)), sorted(written))
        return found

    def _overwrites(
        self, frame: Frame, order: Sequence[int], runs_before: RunsBefore | None
    ) -> Iterator[Hazard]:
        accesses, instructions, buffer_of = (
            self.accesses(frame),
            frame.graph.instructions,
            self.buffer_of,
        )
        position = {number: n for n, number in enumerate(order)}
        makers: dict[int, int] = {}  # by value. One that has none was there from the start.
        next_writers: dict[tuple[int, int | None], int] = {}  # by buffer and its last writer
        last_writers: dict[int, int] = {}
        for number in filter(accesses.__contains__, order):
            for buffer in accesses[number].writes:
                next_writers[buffer, last_writers.get(buffer)] = last_writers[buffer] = number
            if accesses[number].writes:
                made = self._made_by(frame, number)
                makers.update(dict.fromkeys(made, number))
                yield from self._bad_writes(instructions[number], made)

        def overwriter_of(value: int) -> int | None:
            return next_writers.get((buffer_of[value], makers.get(value)))

        for number, (reads, writes) in accesses.items():
            reader = instructions[number]
            for value in reads:
                if (other := overwriter_of(value)) is None:
                    continue
                writer, source = instructions[other], self._definer(value)
                if other == number:
                    if not self._may_overwrite(frame, number, value):
                        yield Hazard("{} overwrites {} while it reads it", (reader, source))
                elif _finishes(reader, writer):
                    continue
                else:
                    if position[other] < position[number]:
                        verb = "writes to" if buffer_of[value] in writes else "reads"
                        problem = f"{{}} {verb} {{}} after {{}} has overwritten it"
                        yield Hazard(problem, (reader, source, writer))
                    if runs_before and not runs_before(reader, writer):
                        problem = "nothing makes {} read {} before {} overwrites it"
                        yield Hazard(problem, (reader, source, writer))
        root = frame.graph.computation.root
        for value in self.arrays(frame.held[frame.graph.root]):
            if value in buffer_of and (other := overwriter_of(value)) is not None:
                problem = "{} returns {} after {} has overwritten it"
                yield Hazard(problem, (root, self._definer(value), instructions[other]))

    def _made_by(self, frame: Frame, number: int) -> list[int]:
        """The values in shared buffers that the instruction, or one of its callees, defines."""
        inside = frame.points_under(number) if number in frame.callees else ()
        definers, point = self.values.definers, frame.base + number
        return [
            value
            for value in dict.fromkeys(self.arrays(frame.held[number]))
            if value in self.buffer_of and (definers[value] == point or definers[value] in inside)
        ]

    def _bad_writes(self, writer: Instruction, made: list[int]) -> Iterator[Hazard]:
        buffers = [self.buffer_of[value] for value in made]
        if len(set(buffers)) < len(buffers):
            yield Hazard("{} writes two results into one buffer", (writer,))
        for buffer in buffers:
            if (value := self._read_only_by_buffer.get(buffer)) is not None:
                problem = "{} overwrites {}, which is a constant or an argument that is not donated"
                yield Hazard(problem, (writer, self._definer(value)))

    @cached_property
    def _read_only_by_buffer(self) -> dict[int, int]:
        return {self.buffer_of[v]: v for v in sorted(self._read_only) if v in self.buffer_of}

    def _may_overwrite(self, frame: Frame, number: int, value: int) -> bool:
        """Whether the instruction reads each element of the value before it writes there."""
        instruction, graph = frame.graph.instructions[number], frame.graph
        if instruction.opcode in CONTROL_FLOW_OPCODES:
            return True  # its callees are checked in their own frames
        allowed = self._in_place.overwritable_positions(instruction)
        return all(
            position in allowed
            for position, operand in enumerate(graph.operands[number])
            if value in self.arrays(frame.held[operand])
        )

    def _shared_outputs(self) -> Iterator[Hazard]:
        root, seen = self._module.entry.root, set()
        for value in self._outputs:
            if value in seen:
                yield Hazard("{} returns {} twice, in one buffer", (root, self._definer(value)))
            elif value in self._read_only:
                yield Hazard("{} returns {} itself, and not a copy", (root, self._definer(value)))
            seen.add(value)

    def _definer(self, value: int) -> Instruction:
        return self.values.place(self.values.definers[value]).instruction


def _finishes(later: Instruction, start: Instruction) -> bool:
    """An update or a done holds the operands of its start, and does not read them again."""
    return later.opcode in CONTINUING_OPCODES and (
        continues(later, start) or async_start_of(later.operands[0]) is start
    )


def _layout_mismatches(module: Module) -> Iterator[Hazard]:
    """Nothing converts a value that is handed over in another layout than its reader expects."""
    root, declared = module.entry.root, module.attributes["entry_computation_layout"]
    if declared and _orders(declared.result) != _orders(root.shape):
        yield Hazard("{} has another layout than entry_computation_layout gives it", (root,))
    for computation in module.computations:
        for user in computation.instructions:
            for given, expected in _handed_over(user):
                if given.shape is not expected and _orders(given.shape) != _orders(expected):
                    yield Hazard("{} takes {} in another layout than it has", (user, given))
                if given.shape is not expected and _spaces(given.shape) != _spaces(expected):
                    yield Hazard("{} takes {} from another memory space", (user, given))


def _handed_over(user: Instruction) -> Iterator[tuple[Instruction, Shape]]:
    """Operands and the results of callees, each with the shape that it is taken to have."""
    opcode, operands, callees = user.opcode, user.operands, user.callees
    if opcode == "tuple":
        yield from zip(operands, user.shape.elements, strict=False)
    elif opcode == "custom-call":
        yield from zip(operands, user.attributes["operand_layout_constraints"] or (), strict=False)
    elif opcode in ("call", "conditional", "fusion", "while"):
        for number, callee in enumerate(callees):
            arguments = operands[number + 1 :] if opcode == "conditional" else operands
            yield from zip(arguments, [p.shape for p in callee.parameters], strict=False)
        yield from (
            (callee.root, user.shape) for callee in callees[: 1 if opcode == "while" else None]
        )


def _orders(shape: Shape) -> list[list[int]]:
    return [
        [axis for axis in leaf.layout.minor_to_major if leaf.dimensions[axis] != 1]
        for leaf in shape.with_default_layouts().leaves()
        if leaf.layout
    ]


def _spaces(shape: Shape) -> list[int]:
    return [memory_space(leaf) for leaf in shape.leaves()]
