"""Which line of the user's program an array in memory belongs to, and what it is kept for."""

from collections.abc import Iterator
from functools import cached_property
from itertools import islice
from typing import NamedTuple

from hlo_opt.analysis.frameworks import TENSORFLOW
from hlo_opt.analysis.provenance import Provenance, Trail, first_name
from hlo_opt.analysis.stack_frames import StackFrame
from hlo_opt.ir.graph import Instruction
from hlo_opt.ir.opcodes import CONTROL_FLOW_OPCODES, IDLE_OPCODES
from hlo_opt.ir.traversal import post_order
from hlo_opt.memory.dataflow import Frame, ProgramPoint, flatten, top
from hlo_opt.memory.peak import IDLE, LiveArray, Peak

ROLES = ARGUMENT, SAVED, OUTPUT, OTHER = "argument", "saved", "output", "other"
IDLE_LABEL = "(holds nothing at the peak)"

_MOVES = frozenset({"bitcast", "broadcast", "copy", "reshape", "transpose"})
_UNROLLING = "concatenate", "slice"  # how an unrolled scan joins its trips, and parts them again
_MOST_READERS = 64  # that are searched for a name, so that the report stays linear


class Origin(NamedTuple):
    place: ProgramPoint
    instruction: Instruction  # the one at that place, or one that is fused into it
    is_reader: bool = False  # whether it only reads the array, whose writer has no metadata


class Origins:
    """A computation with several callers is traced through the one that is running."""

    def __init__(self, provenance: Provenance, peak: Peak) -> None:
        self.provenance = provenance
        self._values = peak.model.values
        self._buffers = peak.model.buffers
        self._trails: dict[Frame, Trail] = {}
        self._origins: dict[LiveArray, Origin] = {}

    def origin(self, array: LiveArray) -> Origin:
        """What wrote it; but what a loop stacks belongs to what computed each slice.

        What a compiler moved from another memory space belongs to what wrote it there. What
        it made for its own ends, such as a copy in another layout, belongs to what reads it.
        """
        if array not in self._origins:
            first = self._before_transfers(array)
            found = self._stacked(first.value) if array.kind != "parameter" else None
            is_telling = found and self.provenance.op_name(found.instruction)
            origin = found if found and is_telling else self._writer(first)
            if array.kind == "temporary" and not self._has_metadata(origin.instruction):
                origin = self._named_reader(array.value) or origin
            self._origins[array] = origin
        return self._origins[array]

    def op_name(self, array: LiveArray) -> str | None:
        if array.kind == IDLE:
            return None
        return self.provenance.op_name(self.origin(array).instruction)

    def trail(self, array: LiveArray) -> Trail:
        if array.kind == IDLE:
            return Trail()
        place, instruction, _ = self.origin(array)
        return self.provenance.trail(instruction, self._within(place.frame))

    def trail_at(self, place: ProgramPoint) -> Trail:
        return self.provenance.trail(place.instruction, self._within(place.frame))

    def written_trail(self, array: LiveArray) -> Trail:
        """That of the instruction that wrote it, as `Provenance.written_trail` reads it."""
        place = array.place
        return self.provenance.written_trail(place.instruction, self._within(place.frame))

    def stack(self, array: LiveArray) -> list[StackFrame]:
        """The user's frames, from the innermost outwards."""
        if array.kind == IDLE:
            return []
        (place, instruction, _), callers = self.origin(array), []
        callers += [place.instruction] * (instruction is not place.instruction)
        while place.frame.caller:
            place = place.frame.caller
            callers.append(place.instruction)
        return self.provenance.stack(instruction, callers[::-1])

    def group(self, array: LiveArray, key: str) -> str:
        """Its label under `--group-by=key`."""
        if array.kind == IDLE:
            return IDLE_LABEL
        if key == "shape":  # of the array, where the instruction's may be a tuple
            return array.shape.plain.text
        place, instruction, _ = self.origin(array)
        if key in ("computation", "instruction", "opcode"):
            place, instruction = array.place, array.place.instruction
        return self.provenance.group(instruction, key, self._within(place.frame))

    def description(self, array: LiveArray) -> str:
        """The most telling thing known: an argument's name, a line, a scope, or else the opcode."""
        writer, trail = array.place.instruction, self.trail(array)
        if writer.opcode == "parameter":
            line = f" ({trail.source})" if trail.source else ""
            return self.provenance.argument_name(writer) or f"%{writer.name}{line}"
        where = trail.source or "/".join(trail.scope)
        return f"{where} {self.operation(array)}" if where else self.operation(array)

    def operation(self, array: LiveArray) -> str:
        """What made it, in the framework's word or else by its opcode, and in which phase."""
        writer, phase = array.place.instruction, self.trail(array).phase
        if writer.opcode == "parameter":
            return writer.opcode
        origin = self.origin(array)
        name = first_name(self.op_name(array) or "").rpartition("/")[2]
        if origin.is_reader:
            name = f"feeds {name or origin.instruction.opcode}"
        return (name or writer.opcode) + (f" ({phase})" if phase else "")

    def role(self, array: LiveArray) -> str:
        if array.kind != "temporary" or array.value is None:
            return {"parameter": ARGUMENT, "output": OUTPUT}.get(array.kind, OTHER)
        # TensorFlow marks only its backward pass.
        forward = None if self.provenance.framework == TENSORFLOW else "forward"
        origin = self.origin(array)
        # A reader's phase does not tell when the array was made.
        trail = self.trail_at(array.place) if origin.is_reader else self.trail(array)
        if trail.phase not in ("forward", forward):
            return OTHER
        readers = self._readers_of_copies(array.value)
        phases = (
            self.trail_at(r).phase for r in readers if r.instruction.opcode not in IDLE_OPCODES
        )
        return SAVED if any(phase in ("backward", "recompute") for phase in phases) else OTHER

    def _has_metadata(self, instruction: Instruction) -> bool:
        return bool(self.provenance.op_name(instruction) or self.provenance.frame(instruction))

    def _named_reader(self, value: int | None) -> Origin | None:
        """The nearest instruction with metadata that reads it, or reads what is made from it."""
        if value is None or not self.provenance.has_metadata:
            return None
        values, buffers, budget = self._values, [self._buffer_of(value)], _MOST_READERS
        for buffer in buffers:
            for point in islice(self._readers.get(buffer, ()), budget):
                place, budget = values.place(point), budget - 1
                reader = place.instruction
                if reader.opcode in IDLE_OPCODES or reader.opcode in CONTROL_FLOW_OPCODES:
                    continue
                if self._has_metadata(reader):
                    return Origin(place, reader, is_reader=True)
                made = map(self._buffer_of, flatten(place.frame.held[place.number]))
                buffers += [other for other in islice(made, budget) if other not in buffers]
        return None

    def _before_transfers(self, array: LiveArray) -> LiveArray:
        """The array that it is a copy of, unless that is an argument or a constant."""
        values, first = self._values, array
        while first.place.instruction.opcode == "copy-start" and _is_transfer(first.place):
            frame = first.place.frame
            value = top(frame.held[frame.graph.number[first.place.instruction.operands[0]]])
            value = self._buffers.same_as.get(value, value)
            first = first._replace(place=values.place(values.definers[value]), value=value)
            if value in values.phis or first.place.instruction.opcode in ("parameter", "constant"):
                return array
        return first

    def _readers_of_copies(self, value: int) -> Iterator[ProgramPoint]:
        """What reads it where it is, or in another memory space that a compiler moves it to."""
        buffers = [self._buffer_of(value)]
        for buffer in buffers:
            for place in map(self._values.place, self._readers.get(buffer, ())):
                if _is_transfer(place):
                    held = map(self._buffer_of, flatten(place.frame.held[place.number]))
                    buffers += [copy for copy in held if copy not in buffers]
                yield place

    def is_stack(self, value: int) -> bool:
        """Whether a loop writes it slice by slice."""
        return self._buffers.same_as.get(value, value) in self._stack_writes

    def stacking_loop(self, array: LiveArray) -> ProgramPoint | None:
        if array.value is None or not self.is_stack(array.value):
            return None
        write = self._stack_writes[self._buffers.same_as.get(array.value, array.value)]
        caller = self._values.place(self._values.definers[write]).frame.caller
        while caller and caller.instruction.opcode != "while":
            caller = caller.frame.caller
        return caller

    def is_used_forward(self, array: LiveArray, loop: ProgramPoint) -> bool:
        """Whether the forward pass reads it after that loop, as it does a scan's results."""
        steps = self._readers.get(self._buffer_of(array.value or 0), ())
        later = [self._values.place(point) for point in steps if point > loop.point]
        return any(
            self.trail_at(place).phase == "forward"
            for place in later
            if place.point not in loop.frame.points_under(loop.number)
            and place.instruction.opcode not in IDLE_OPCODES
        )

    def values_of(self, array: LiveArray) -> list[int]:
        """All that its buffer holds at one time or another."""
        first = self._buffer_of(array.value or 0)
        return [v for v, other in self._first_values.items() if other == first] or [first]

    def _writer(self, array: LiveArray) -> Origin:
        """Each output of a fusion without a name has a line of its own."""
        place, writer = array.place, array.place.instruction
        is_named = writer.metadata and "op_name" in writer.metadata.fields
        if writer.opcode == "fusion" and not is_named and writer.callees[0].root.opcode == "tuple":
            nodes, outputs = (
                flatten(place.frame.held[place.number]),
                writer.callees[0].root.operands,
            )
            if array.value in nodes[1:] and len(nodes) == len(outputs) + 1:
                output = outputs[nodes.index(array.value, 1) - 1]
                return Origin(place, self.provenance.speaker(output) or writer)
        return Origin(place, writer)

    def _within(self, frame: Frame) -> Trail:
        unknown = []
        while frame not in self._trails and frame.caller:
            unknown.append((frame, frame.caller.instruction))
            frame = frame.caller.frame
        trail = self._trails.get(frame, Trail())
        for callee, site in reversed(unknown):
            trail = self._trails[callee] = self.provenance.callee_trail(site, trail)
        return trail

    def _buffer_of(self, value: int) -> int:
        value = self._buffers.same_as.get(value, value)
        return self._first_values.get(value, value)

    @cached_property
    def _first_values(self) -> dict[int, int]:
        return {value: buffer[0] for buffer in self._buffers.shared for value in buffer}

    @cached_property
    def _readers(self) -> dict[int, list[int]]:
        """By buffer: the program points that use it."""
        found: dict[int, list[int]] = {}
        for frame in self._values.frames:
            for point in range(frame.base, frame.start):
                for value in self._values.needed[point]:
                    found.setdefault(self._buffer_of(value), []).append(point)
        return found

    @cached_property
    def _stack_writes(self) -> dict[int, int]:
        """For each value of a stack that a loop writes slice by slice: its last update's result.

        A compiler may unroll the loop, and move trips to before and after it.
        """
        phis = self._values.phis
        updated = {top(output): top(target) for _, output, target in self._buffers.updates}

        def versions(value: int) -> list[int]:
            return post_order([value], lambda v: [updated[v]] if v in updated else [])

        found = {}
        for phi, inputs in phis.items():
            if inputs[-1] in updated and phis.get(versions(inputs[-1])[0]) == inputs:
                earlier = [version for value in inputs for version in versions(value)]
                found.update(dict.fromkeys([phi, *earlier], inputs[-1]))
        for output, target in updated.items():
            if target in found:
                found.setdefault(output, found[target])
        return found

    def _stacked(self, value: int | None) -> Origin | None:
        """Follows a stack back to the instruction that computes a slice, through nested loops."""
        values, found, seen = self._values, None, set()
        while value is not None and value not in seen:
            seen.add(value)
            value = self._buffers.same_as.get(value, value)
            is_stack = value in self._stack_writes
            if found and not is_stack and value in values.phis:
                value = values.phis[value][-1]  # the loop's carry, as the trip before left it
                continue
            value = self._stack_writes.get(value, value)
            place = values.place(values.definers[value])
            nodes = flatten(place.frame.held[place.number])
            if value not in nodes or value in values.phis:
                break
            maker, operand = self._maker(place.instruction, nodes.index(value), is_stack)
            if found or is_stack:
                found = Origin(place, maker)
            if operand is None:
                break
            value = top(place.frame.held[place.frame.graph.number[operand]])
        return found

    def _maker(
        self, instruction: Instruction, node: int, is_stack: bool
    ) -> tuple[Instruction, Instruction | None]:
        """What computes a node of its result. If it is only moved, also the operand that has it."""
        maker, body = (
            instruction,
            instruction.callees[0] if instruction.opcode == "fusion" else None,
        )
        if body:
            maker = body.root
            if maker.opcode == "tuple" and 0 < node <= len(maker.operands):
                maker = maker.operands[node - 1]
        while (updates := is_stack and maker.opcode == "dynamic-update-slice") or self._moves(
            maker
        ):
            source = maker.operands[updates]
            if not body:
                return maker, source
            if source.opcode == "parameter":
                return maker, instruction.operands[source.attributes["number"]]
            maker = source
        return (self.provenance.speaker(maker) or instruction if body else maker), None

    def _moves(self, instruction: Instruction) -> bool:
        """Whether a scan or a compiler may have put it between a value and its place in a stack."""
        if instruction.opcode in _UNROLLING:
            return not instruction.metadata or self.provenance.source(instruction) in self._loops
        is_compilers = instruction.opcode == "convert" and instruction.metadata is None
        return is_compilers or instruction.opcode in _MOVES

    @cached_property
    def _loops(self) -> set[str | None]:
        """Their lines."""
        computations = {frame.graph.computation for frame in self._values.frames}
        sites = [site for computation in computations for site in computation.call_sites]
        return {self.provenance.source(site) for site in sites if site.opcode == "while"} - {None}


def _is_transfer(place: ProgramPoint) -> bool:
    """Whether a TPU's compiler added it to move an array, which it may slice and join again."""
    mover = place.instruction
    is_slice = mover.opcode == "async-start" and mover.callees[0].root.opcode == "slice"
    is_join = mover.attributes.get("custom_call_target") == "ConcatBitcast"
    return (mover.opcode == "copy-start" or is_slice or is_join) and mover.metadata is None
