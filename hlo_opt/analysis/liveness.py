"""When each value is live under a given order, and how much memory that takes by XLA's count."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from itertools import accumulate
from typing import NamedTuple

from hlo_opt.analysis.buffers import Buffers
from hlo_opt.analysis.extremes import Extremes
from hlo_opt.analysis.forwarding import flatten
from hlo_opt.analysis.numbered import Numbering
from hlo_opt.analysis.values import Frame, Values
from hlo_opt.ir.graph import Computation
from hlo_opt.ir.module import Module
from hlo_opt.ir.schedule import running_order

Orders = Mapping[Computation, Sequence[int]]


class LiveRanges(NamedTuple):
    """A step for each instruction; a callee's come just before its caller's."""

    steps: list[int]  # by point
    starts: list[int]  # by value
    ends: list[int]  # by value, inclusive


class Lifetimes(NamedTuple):
    """What bounds each value's life, whatever the order."""

    births: list[int]  # by value, a point
    needed: list[Sequence[int]]  # by point, the values that must still exist there
    stand_ins: dict[int, int]  # a value that is only another's name, and that other
    kept: set[int]  # the values that outlast the program


class MemoryModel:
    """A module's values and buffers, ready to judge any number of orders."""

    def __init__(self, module: Module, numbering: Numbering, entry: Computation | None = None):
        """`entry` is the computation to start from, if not the module's own."""
        self.module = module
        self.values = values = Values(entry or module.entry, numbering)
        self.buffers = Buffers(values, () if entry else module.attributes["input_output_alias"])
        births = values.definers.copy()
        for value, frame_start in values.parameters:
            births[value] = frame_start
        self.lifetimes = Lifetimes(
            births, values.needed, self.buffers.stand_ins, self.buffers.read_only
        )
        # Each value weighs as much as the largest in its buffer.
        self._weights = weights = [shape.byte_size for shape in values.shapes]
        for group in self.buffers.shared:
            largest = max([weights[value] for value in group])
            for value in group:
                weights[value] = largest
        for value in (*self.buffers.constants, *self.buffers.stand_ins):
            weights[value] = 0

    def current_orders(self) -> Orders:
        """The module's schedule, or else its written order."""
        return {
            computation: [
                frame.graph.number[i] for i in running_order(self.module.schedule, computation)
            ]
            for computation, frame in self.values.first_frames.items()
        }

    def defined_bytes(self) -> dict[Computation, list[int]]:
        """For each instruction, the size of the values that it makes."""
        values, dropped = self.values, self.buffers.stand_ins
        totals = [0] * len(values.needed)
        for value, (point, shape) in enumerate(zip(values.definers, values.shapes, strict=True)):
            if value not in dropped:
                totals[point] += shape.byte_size
        return {c: totals[frame.base : frame.start] for c, frame in values.first_frames.items()}

    def ranges(self, orders: Orders, lifetimes: Lifetimes) -> LiveRanges:
        """Each value from its birth to its last use, before any two share storage."""
        births, needed, stand_ins, kept = lifetimes
        steps, points = self._timeline(orders)
        starts = [steps[point] for point in births]
        ends = starts.copy()
        for point in points:
            step = steps[point]
            for value in needed[point]:
                ends[value] = step
        for merge, value in stand_ins.items():
            if ends[merge] > ends[value]:
                ends[value] = ends[merge]
        last_step = steps[self.values.frames[0].end]
        for value in kept:
            ends[value] = last_step
        return LiveRanges(steps, starts, ends)

    def live_ranges(self, orders: Orders) -> LiveRanges:
        """By XLA's policy."""
        steps, starts, ends = self.ranges(orders, self.lifetimes)
        # The values of a buffer take turns: each hands over at the step where the next starts.
        for group in self.buffers.shared:
            (_, end, earlier), *others = sorted([(starts[v], ends[v], v) for v in group])
            for start, own_end, value in others:
                ends[earlier] = end if end < start else start
                earlier, end = value, end if end > own_end else own_end
            ends[earlier] = end
        return LiveRanges(steps, starts, ends)

    def xla_peak(self, orders: Orders) -> int:
        """`HeapSimulator::MinimumMemoryForModule`."""
        steps, starts, ends = self.live_ranges(orders)
        weights = self._weights
        changes = [0] * (steps[self.values.frames[0].end] + 2)
        for start, end, weight in zip(starts, ends, weights, strict=True):
            changes[start] += weight
            changes[end + 1] -= weight
        for output in self._reusing_outputs(starts, ends):
            changes[starts[output]] -= weights[output]
            changes[starts[output] + 1] += weights[output]
        usage = list(accumulate(changes))
        self.add_repeated_calls(usage, steps, weights)
        return max(usage)

    def _timeline(self, orders: Orders) -> tuple[list[int], list[int]]:
        """Each point's step, and the points in that order."""
        steps = [0] * len(self.values.needed)
        points: list[int] = []
        step = 0
        # A frame that is to start, a frame that is under way, or a caller whose callees are done.
        stack: list[tuple[Frame, Iterator[int] | None, int | None]]
        stack = [(self.values.frames[0], None, None)]
        while stack:
            frame, rest, caller = stack.pop()
            base, callees = frame.base, frame.callees
            if rest is None:
                steps[frame.start] = step
                points.append(frame.start)
                rest = iter(orders[frame.graph.computation])
            if caller is not None:
                steps[base + caller] = step
                points.append(base + caller)
                step += 1
            for number in rest:
                if number in callees:
                    stack.append((frame, rest, number))
                    stack += [(callee, None, None) for callee in reversed(callees[number])]
                    break
                point = base + number
                steps[point] = step
                points.append(point)
                step += 1
            else:
                steps[frame.end] = step
                points.append(frame.end)
        return steps, points

    def _reusing_outputs(self, starts: list[int], ends: list[int]) -> set[int]:
        """The outputs that take over the storage of an operand which dies as they are made."""
        outputs = {output for output, value in self.buffers.offers if ends[value] == starts[output]}
        for rivals, offered in self.buffers.rival_offers:
            dying = sum(ends[value] == starts[rivals[0]] for value in offered)
            outputs.update(sorted(rivals, key=ends.__getitem__)[:dying])
        return outputs

    def add_repeated_calls(self, usage: list[int], steps: list[int], weights: list[int]) -> None:
        """A caller without frames of its own needs what its callees' first frames added."""
        values, extremes = self.values, Extremes(usage, steps)

        @cache
        def growth(callee: Computation) -> int:
            first = values.first_frames[callee]
            start = steps[first.start]
            return extremes[first].top - (min(usage[start - 1 : start + 1]) if start else 0)

        # They are listed after all that lies within those first frames.
        for frame, number in values.repeats:
            caller, point = frame.graph.instructions[number], frame.base + number
            made = [v for v in flatten(frame.held[number]) if values.definers[v] == point]
            counted = sum(weights[value] for value in made)
            usage[steps[point]] += max(0, *(growth(callee) - counted for callee in caller.callees))
