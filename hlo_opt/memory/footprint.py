"""`peak_bytes` for any order of a module: the one figure that must fit.

For a compiled module of a known platform, that is what its compiler allocates. For any other, it is
the most that is live at one step. There, storage that a new value reuses counts once, and
constants and the parameters that were not donated last the whole run.
"""

from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

from hlo_opt.memory.allocation import Assignment, BufferAssignment
from hlo_opt.memory.live_ranges import MemoryModel, Orders
from hlo_opt.memory.reuse import EntryBuffers, Gap, Reuse
from hlo_opt.memory.sizes import DEFAULT_SPACE, memory_space, stored_bytes


class StorageRanges(NamedTuple):
    """When each value has storage of its own."""

    steps: list[int]  # by program point
    starts: list[int]  # by value
    ends: list[int]  # by value, inclusive; if it is overwritten, the step before that
    gaps: list[Gap]
    overwritten: dict[int, int]  # by the new value: the old one whose storage it took


class Footprint:
    """Judges any number of orders of one module."""

    def __init__(self, model: MemoryModel) -> None:
        self.model = model
        self.entry_buffers = entry_buffers = EntryBuffers(model)
        self.reuse = Reuse(model, entry_buffers)
        self._constants = constants = model.buffers.constants
        self._sizes = {shape: stored_bytes(shape) for shape in set(entry_buffers.shapes)}
        self.spaces = sorted(
            {memory_space(s) for s in (*self._sizes, *entry_buffers.output_shapes)}
        )
        # However often its computation runs, a constant is stored once.
        first_frames, place = set(model.values.first_frames.values()), model.values.place
        self._weightless = [
            *self.reuse.uses.same_as,
            *[v for v in constants if place(model.values.definers[v]).frame not in first_frames],
        ]
        self.sizes = self.sizes_in(DEFAULT_SPACE)

        # Each output is an array of its own, so these positions are copied at the very end.
        self.copied_outputs: list[int] = []
        spoken_for = constants.union(self.reuse.uses.kept)
        for position, value in enumerate(entry_buffers.outputs):
            if value in spoken_for:
                self.copied_outputs.append(position)
            spoken_for.add(value)
        self.output_sizes = [
            stored_bytes(shape) * (memory_space(shape) == DEFAULT_SPACE)
            for shape in entry_buffers.output_shapes
        ]
        self.parameter_bytes = sum(self.sizes[value] for value in entry_buffers.parameters)
        self.aliased_bytes = sum(
            self.output_sizes[position] for position in entry_buffers.donations
        )
        # What the caller holds for the whole run.
        self.fixed_bytes = self.parameter_bytes + sum(self.output_sizes) - self.aliased_bytes

    @cached_property
    def assignment(self) -> BufferAssignment | None:
        """None unless the module is compiled, for a platform that we know."""
        module = self.model.module
        if not (module.is_compiled and module.platform) or self.model.values.repeats:
            return None
        entry = self.entry_buffers
        sizes = [
            self._sizes[shape] * (memory_space(shape) == DEFAULT_SPACE) for shape in entry.shapes
        ]
        return BufferAssignment(self.model, sizes, entry.outputs)

    @cached_property
    def temporary_sizes(self) -> list[int]:
        """By value: the bytes that it adds to `peak_bytes` for as long as it is live."""
        return self.assignment.temporary_sizes() if self.assignment else self.sizes

    def overwritable(self, new: int) -> list[int]:
        """The values that it may overwrite, if one of them dies where it is made."""
        found = [old for values in self.reuse.candidates_by_value.get(new, ()) for old in values]
        return found + self.assignment.overwritable(new) if self.assignment else found

    def sizes_in(self, space: int) -> list[int]:
        """By value: the bytes that it takes in that memory space."""
        here = {shape: size * (memory_space(shape) == space) for shape, size in self._sizes.items()}
        sizes = [*map(here.__getitem__, self.entry_buffers.shapes)]
        for value in self._weightless:
            sizes[value] = 0
        return sizes

    def peak(self, orders: Orders) -> int:
        """`peak_bytes`."""
        if self.assignment is None:
            return max(self.usage(orders))
        return self.allocated(self.assignment.assign(orders))

    def allocated(self, assigned: Assignment) -> int:
        assert self.assignment
        return self.assignment.total(self.fixed_bytes, assigned.block_bytes)

    def usage(self, orders: Orders) -> list[int]:
        """The bytes that are live in the default memory space, at each step."""
        return self.usage_in(DEFAULT_SPACE, self.ranges(orders), self.sizes)

    def ranges(self, orders: Orders) -> StorageRanges:
        reuse = self.reuse
        steps, starts, ends = ranges = self.model.live_ranges(orders, reuse.uses)
        last_step = steps[self.model.values.frames[0].end]
        overwritten: dict[int, int] = {}
        for new, candidates in reuse.candidates:
            start = starts[new]
            for old in candidates:
                if ends[old] == start:
                    ends[old] = start - 1
                    overwritten[new] = old
                    break
        # A branch's end shares its step with the next branch's first instruction.
        for value, point in reuse.branch_results:
            if ends[value] == steps[point]:
                ends[value] -= 1
        for value in self._constants:
            starts[value], ends[value] = 0, last_step
        gaps = reuse.early.gaps(ranges, overwritten)
        return StorageRanges(steps, starts, ends, gaps, overwritten)

    def assigned_ranges(self, orders: Orders) -> StorageRanges:
        """As the module's compiler has them, if we know that one."""
        if self.assignment is None:
            return self.ranges(orders)
        assigned = self.assignment.assign(orders)
        return StorageRanges(*assigned.live, [], assigned.overwritten)

    def usage_in(self, space: int, ranges: StorageRanges, sizes: list[int]) -> list[int]:
        steps, starts, ends, gaps, _ = ranges
        changes = [0] * (steps[self.model.values.frames[0].end] + 2)
        for start, end, size in zip(starts, ends, sizes, strict=True):
            changes[start] += size
            changes[end + 1] -= size
        for value, first, last in gaps:
            changes[first] -= sizes[value]
            changes[last + 1] += sizes[value]
        usage = list(accumulate(changes[:-1]))
        copies = [self.entry_buffers.output_shapes[position] for position in self.copied_outputs]
        usage[-1] += sum(stored_bytes(shape) for shape in copies if memory_space(shape) == space)
        self.model.add_repeated_calls(usage, steps, sizes)
        return usage
