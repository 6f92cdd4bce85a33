"""The memory that an order really needs: our policy on the values and live ranges of the model.

Storage that passes from one value to the next counts once, and arrays count with their padding,
each in its own memory space. Constants and the parameters that were not donated last the whole run.
"""

from itertools import accumulate
from typing import NamedTuple

from hlo_opt.analysis.boundary import Boundary
from hlo_opt.analysis.handovers import Handovers
from hlo_opt.analysis.liveness import MemoryModel, Orders
from hlo_opt.analysis.overlaps import Gap
from hlo_opt.analysis.sizes import DEFAULT_SPACE, memory_space, stored_bytes


class Occupancy(NamedTuple):
    """When each value has storage of its own."""

    steps: list[int]  # by point
    starts: list[int]  # by value
    ends: list[int]  # by value, inclusive; a giver's is the step before its taker's start
    gaps: list[Gap]
    givers: dict[int, int]  # by taker


class Footprint:
    def __init__(self, model: MemoryModel) -> None:
        self.model = model
        self.boundary = boundary = Boundary(model)
        self.handovers = Handovers(model, boundary)
        self._constants = constants = model.buffers.constants
        self._sizes = {shape: stored_bytes(shape) for shape in set(boundary.shapes)}
        self.spaces = sorted({memory_space(s) for s in (*self._sizes, *boundary.output_shapes)})
        # However often its computation runs, a constant is stored once.
        first_frames, place = set(model.values.first_frames.values()), model.values.place
        self._weightless = [
            *self.handovers.lifetimes.stand_ins,
            *[v for v in constants if place(model.values.definers[v]).frame not in first_frames],
        ]
        self.sizes = self.sizes_in(DEFAULT_SPACE)

        # Each output is an array of its own, so these positions are copied at the very end.
        self.copied_outputs: list[int] = []
        spoken_for = constants.union(self.handovers.lifetimes.kept)
        for position, value in enumerate(boundary.outputs):
            if value in spoken_for:
                self.copied_outputs.append(position)
            spoken_for.add(value)

    def sizes_in(self, space: int) -> list[int]:
        """By value: the bytes that it takes in that memory space."""
        here = {shape: size * (memory_space(shape) == space) for shape, size in self._sizes.items()}
        sizes = [*map(here.__getitem__, self.boundary.shapes)]
        for value in self._weightless:
            sizes[value] = 0
        return sizes

    def peak(self, orders: Orders) -> int:
        return max(self.usage(orders))

    def usage(self, orders: Orders) -> list[int]:
        """The bytes in the default memory space, at each step of the model's timeline."""
        return self.usage_in(DEFAULT_SPACE, self.occupancy(orders), self.sizes)

    def occupancy(self, orders: Orders) -> Occupancy:
        handovers = self.handovers
        steps, starts, ends = ranges = self.model.ranges(orders, handovers.lifetimes)
        last_step = steps[self.model.values.frames[0].end]
        givers: dict[int, int] = {}
        for taker, candidates in handovers.chances:
            start = starts[taker]
            for giver in candidates:
                if ends[giver] == start:
                    ends[giver] = start - 1
                    givers[taker] = giver
                    break
        # A branch's end shares its step with the next branch's first instruction.
        for value, point in handovers.branch_results:
            if ends[value] == steps[point]:
                ends[value] -= 1
        for value in self._constants:
            starts[value], ends[value] = 0, last_step
        gaps = handovers.overlaps.gaps(ranges, givers)
        return Occupancy(steps, starts, ends, gaps, givers)

    def usage_in(self, space: int, occupancy: Occupancy, sizes: list[int]) -> list[int]:
        steps, starts, ends, gaps, _ = occupancy
        changes = [0] * (steps[self.model.values.frames[0].end] + 2)
        for start, end, size in zip(starts, ends, sizes, strict=True):
            changes[start] += size
            changes[end + 1] -= size
        for value, first, last in gaps:
            changes[first] -= sizes[value]
            changes[last + 1] += sizes[value]
        usage = list(accumulate(changes[:-1]))
        copies = [self.boundary.output_shapes[position] for position in self.copied_outputs]
        usage[-1] += sum(stored_bytes(shape) for shape in copies if memory_space(shape) == space)
        self.model.add_repeated_calls(usage, steps, sizes)
        return usage
