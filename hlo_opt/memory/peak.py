"""The peak of a module's own order: how high it is, where, and what is live there."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

from hlo_opt.diagnostics import HloError
from hlo_opt.ir.module import Module
from hlo_opt.ir.opcodes import IDLE_OPCODES
from hlo_opt.ir.shapes import UNBOUNDED, Shape
from hlo_opt.memory.allocation import BufferAssignment
from hlo_opt.memory.dataflow import Numbering, ProgramPoint, Values
from hlo_opt.memory.footprint import Footprint, StorageRanges
from hlo_opt.memory.live_ranges import MemoryModel, current_orders
from hlo_opt.memory.sizes import DEFAULT_SPACE, stored_bytes
from hlo_opt.memory.xla_peak import XlaPeak

IDLE = "idle"  # allocated, but holding nothing at the peak
KINDS = "parameter", "output", "temporary", "constant", IDLE
_ADDRESSES = 1 << 64


class LiveArray(NamedTuple):
    """An array that takes memory at the peak, or space that is allocated and holds none."""

    place: ProgramPoint  # what wrote it
    kind: str
    shape: Shape
    size: int
    value: int | None = None

    @property
    def padding(self) -> int:
        is_one_array = self.shape.is_array and self.size == stored_bytes(self.shape)
        return self.size - self.shape.byte_size if is_one_array and self.kind != IDLE else 0


class UnboundedError(HloError):
    """An array has no size that a machine could hold."""


class Peak:
    """For the module's own order, and the default memory space unless another is named."""

    def __init__(self, module: Module) -> None:
        self.model = model = MemoryModel(module, Numbering())
        _require_bounds(model.values)
        self.footprint = footprint = Footprint(model)
        self.orders = current_orders(module, model.values)
        self.parameter_bytes = footprint.parameter_bytes
        self.output_bytes = sum(footprint.output_sizes)
        self.aliased_bytes = footprint.aliased_bytes
        # Whether some calls were summed up from an earlier call, and not followed.
        self.is_summarized = bool(model.values.repeats)
        self.is_recorded = module.recorded_allocation is not None
        self.is_allocation = self.is_recorded or footprint.assignment is not None
        if footprint.assignment is None:
            self._ranges, self._sizes = self._own_ranges, footprint.sizes
            self._decisive = self.usage = footprint.usage_in(
                DEFAULT_SPACE, self._ranges, self._sizes
            )
            self.bytes = max(self.usage)
        else:
            self._follow(footprint.assignment)
        self.bytes = module.recorded_allocation or self.bytes

    def _follow(self, assignment: BufferAssignment) -> None:
        footprint, assigned = self.footprint, assignment.assign(self.orders)
        self.bytes = footprint.allocated(assigned)
        self._ranges = StorageRanges(*assigned.live, [], assigned.overwritten)
        self._sizes, in_block = assignment.sizes, set(assigned.in_block)
        self.usage = footprint.usage_in(DEFAULT_SPACE, self._ranges, self._sizes)
        # All else is allocated throughout, so the fullest moment of the block is what to look at.
        sizes = [size * (value in in_block) for value, size in enumerate(self._sizes)]
        block = footprint.usage_in(DEFAULT_SPACE, self._ranges, sizes)
        self._decisive = [
            inside * _ADDRESSES + used for inside, used in zip(block, self.usage, strict=True)
        ]

    @cached_property
    def _own_ranges(self) -> StorageRanges:
        return self.footprint.ranges(self.orders)

    @cached_property
    def moment(self) -> tuple[int, ProgramPoint]:
        """The first step that reaches the peak, and its instruction: if any, one that computes."""
        return self._fullest(self._ranges, self._decisive)

    @property
    def constant_bytes(self) -> int:
        return sum(self.footprint.sizes[value] for value in self.model.buffers.constants)

    def xla_bytes(self) -> int:
        return XlaPeak(self.model).bytes(self.orders)

    @cached_property
    def other_spaces(self) -> dict[int, int]:
        footprint = self.footprint
        return {
            space: max(footprint.usage_in(space, self._own_ranges, footprint.sizes_in(space)))
            for space in footprint.spaces
            if space != DEFAULT_SPACE
        }

    def bytes_without_output_reuse(self) -> int:
        """The peak if no temporary could use the space of a parameter or an output."""
        footprint, entry = self.footprint, self.footprint.entry_buffers
        sizes = footprint.sizes.copy()
        held = {*entry.parameters, *entry.outputs} - self.model.buffers.constants
        for value in held.union(*[b for b in footprint.reuse.buffers if held.intersection(b)]):
            sizes[value] = 0
        # The last step has only copies of outputs, which `output_bytes` includes.
        others = max(footprint.usage_in(DEFAULT_SPACE, self._own_ranges, sizes)[:-1])
        return max(self.bytes, footprint.fixed_bytes + others)

    def missed_donations(self) -> list[LiveArray]:
        """The parameters that the caller keeps, though each has the shape of an output."""
        entry, values, sizes = self.footprint.entry_buffers, self.model.values, self.footprint.sizes
        matches = entry.possible_donations(entry.parameters, exactly=True).values()
        return [
            LiveArray(values.place(values.definers[v]), "parameter", entry.shapes[v], sizes[v], v)
            for v in matches
            if sizes[v]
        ]

    @cached_property
    def live_arrays(self) -> list[LiveArray]:
        """Largest first. Their sizes add up to the peak."""
        step, place = self.moment
        found = self._live_at(step, self._ranges, self._sizes)
        if step == len(self.usage) - 1:
            found += self._copied_outputs()
        # The rest is idle, or lies inside a call that was not followed.
        if rest := self.bytes - sum(array.size for array in found):
            kind = IDLE if self.is_allocation else "temporary"
            found.append(LiveArray(place, kind, place.instruction.shape, rest))
        return sorted(found, key=lambda array: -array.size)

    def live_arrays_in(self, space: int) -> list[LiveArray]:
        """At the peak of another memory space."""
        ranges, sizes = self._own_ranges, self.footprint.sizes_in(space)
        step, _ = self._fullest(ranges, self.footprint.usage_in(space, ranges, sizes))
        return sorted(self._live_at(step, ranges, sizes), key=lambda array: -array.size)

    def live_range(self, array: LiveArray) -> tuple[int, int]:
        """Its first and last step."""
        if array.value is None:
            return self.moment[0], self.moment[0]
        return self._ranges.starts[array.value], self._ranges.ends[array.value]

    def lifetime(self, array: LiveArray) -> tuple[int, int]:
        """Its live range, with those of what it was and will be: a loop updates it in place."""
        return self._lifetimes.get(array.value) or self.live_range(array)

    def usage_by(
        self, label_of: Callable[[LiveArray], str], steps: Sequence[int]
    ) -> dict[str, list[int]]:
        """`usage` at some steps, in rising order, split by the labels of the arrays."""
        _, starts, ends, gaps, overwritten = self._ranges
        kinds = self._kinds(overwritten)
        changes: defaultdict[str, list[int]] = defaultdict(lambda: [0] * (len(steps) + 1))

        def add(array: LiveArray, size: int, first: int, last: int) -> None:
            labelled = changes[label_of(array)]
            labelled[bisect_left(steps, first)] += size
            labelled[bisect_right(steps, last)] -= size

        arrays = {
            v: self._array(v, size, kinds, overwritten)
            for v, size in enumerate(self._sizes)
            if size and bisect_left(steps, starts[v]) < bisect_right(steps, ends[v])
        }
        for value, array in arrays.items():
            add(array, array.size, starts[value], ends[value])
        for value, first, last in gaps:
            if value in arrays:
                add(arrays[value], -arrays[value].size, first, last)
        for array in self._copied_outputs():
            add(array, array.size, len(self.usage) - 1, len(self.usage) - 1)
        # The rest lies inside calls that were not followed.
        counted = accumulate(map(sum, zip([0] * len(steps), *changes.values(), strict=False)))
        for step, size in zip(steps, list(counted), strict=True):
            if rest := self.usage[step] - size:
                root = self._root
                add(LiveArray(root, "temporary", root.instruction.shape, rest), rest, step, step)
        return {label: list(accumulate(labelled[:-1])) for label, labelled in changes.items()}

    def _copied_outputs(self) -> list[LiveArray]:
        """They are live at the last step alone."""
        footprint = self.footprint
        return [
            LiveArray(self._root, "output", footprint.entry_buffers.output_shapes[position], size)
            for position in footprint.copied_outputs
            if (size := footprint.output_sizes[position])
        ]

    @cached_property
    def _lifetimes(self) -> dict[int | None, tuple[int, int]]:
        """For the values of a shared buffer: the span of those that follow on without a break."""
        starts, ends = self._ranges.starts, self._ranges.ends
        found: dict[int | None, tuple[int, int]] = {}
        for buffer in self.model.buffers.shared:
            runs: list[list[int]] = []
            reach = -1
            for value in sorted(buffer, key=starts.__getitem__):
                if not runs or starts[value] > reach + 1:
                    runs.append([])
                runs[-1].append(value)
                reach = max(reach, ends[value])
            for run in runs:
                found.update(dict.fromkeys(run, (starts[run[0]], max(ends[v] for v in run))))
        return found

    def _fullest(self, ranges: StorageRanges, usage: list[int]) -> tuple[int, ProgramPoint]:
        values, most, reached = self.model.values, max(usage), []
        for point, step in enumerate(ranges.steps):
            if usage[step] == most:
                place = values.place(point)
                if point < place.frame.start:
                    reached.append((place.instruction.opcode in IDLE_OPCODES, step, place))
        if not reached:  # only once the outputs have been copied
            return len(usage) - 1, self._root
        return min(reached, key=lambda candidate: candidate[:2])[1:]

    def _live_at(self, step: int, ranges: StorageRanges, sizes: Sequence[int]) -> list[LiveArray]:
        _, starts, ends, gaps, overwritten = ranges
        absent = {value for value, first, last in gaps if first <= step <= last}
        kinds = self._kinds(overwritten)
        return [
            self._array(v, size, kinds, overwritten)
            for v, size in enumerate(sizes)
            if size and starts[v] <= step <= ends[v] and v not in absent
        ]

    def _array(
        self, value: int, size: int, kinds: dict[int, str], overwritten: dict[int, int]
    ) -> LiveArray:
        kind, shape = kinds.get(value, "temporary"), self.footprint.entry_buffers.shapes[value]
        return LiveArray(self._writer(value, overwritten), kind, shape, size, value)

    @property
    def _root(self) -> ProgramPoint:
        entry = self.model.values.frames[0]
        return ProgramPoint(entry, entry.graph.root)

    def _kinds(self, overwritten: dict[int, int]) -> dict[int, str]:
        """An array that is updated in place has the kind of what it was, or will be."""
        entry, buffers = self.footprint.entry_buffers, self.footprint.reuse.buffers
        buffer_of = {value: number for number, buffer in enumerate(buffers) for value in buffer}
        earlier = {
            new: old
            for new, old in overwritten.items()
            if new in buffer_of and buffer_of[new] == buffer_of.get(old)
        }
        later = {old: new for new, old in earlier.items()}
        kinds = {}
        for kind, ends, links in (
            ("output", entry.outputs, earlier),
            ("parameter", entry.parameters, later),
        ):
            for value in ends:
                while value in links:
                    value = links.pop(value)
                    kinds[value] = kind
        kinds.update(dict.fromkeys(entry.outputs, "output"))
        kinds.update(dict.fromkeys(entry.parameters, "parameter"))
        kinds.update(dict.fromkeys(self.model.buffers.constants, "constant"))
        return kinds

    def _writer(self, value: int, overwritten: dict[int, int]) -> ProgramPoint:
        """A loop or a conditional only holds what something else wrote."""
        values = self.model.values
        while value in values.phis and value in overwritten:
            value = overwritten[value]
        place = self.footprint.reuse.control_flow.get(value) or values.place(values.definers[value])
        caller = place.frame.caller
        # What an async pair wraps is seldom written out, so users know only the start's name.
        if caller and caller.instruction.opcode == "async-start":
            return caller if place.number == place.frame.graph.root else place
        return place


def _require_bounds(values: Values) -> None:
    problems = {}
    for shape in set(values.shapes):
        if any(UNBOUNDED in part.dimensions for part in (shape, *shape.elements)):
            problems[shape] = "has an unbounded dimension"
        elif stored_bytes(shape) >= _ADDRESSES:
            problems[shape] = "is larger than any machine can address"
    for shape, point in zip(values.shapes, values.definers, strict=True) if problems else ():
        if shape in problems:
            culprit = values.place(point).instruction
            problem = f"'{culprit.name}' {problems[shape]}, so its memory cannot be told"
            raise UnboundedError(problem, culprit.offset)
