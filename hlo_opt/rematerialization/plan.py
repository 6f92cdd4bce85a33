"""A sequence of steps in which a step may repeat, and the memory that it needs.

Each run of a step makes a new copy of its arrays, and each read takes the latest copy. A run that
nothing reads is dropped, so to move a step is just to repeat it.
"""

from bisect import bisect_left
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from hlo_opt.rematerialization.steps import Steps
from hlo_opt.scheduling.search.local import Budget, Reordering
from hlo_opt.scheduling.search.view import BEFORE, BufferView

Profile = NDArray[np.float64]  # bytes, by position
NEVER = 1 << 60


class Copy:
    """One copy of an array. Its numbers are positions in the plan."""

    __slots__ = ("array", "destroyed", "end", "reads", "size", "start")

    def __init__(self, array: int, size: int, start: int) -> None:
        self.array = array
        self.size = size
        self.start = self.end = start
        self.reads: list[int] = []
        self.destroyed = NEVER

    def last_use_before(self, position: int) -> int:
        index = bisect_left(self.reads, position)
        return self.reads[index - 1] if index else self.start


class Plan:
    def __init__(self, steps: Steps, sequence: Iterable[int]) -> None:
        self.steps = steps
        self.sequence = sequence = _without_unread(steps, list(sequence))
        self.seconds = sum(map(steps.seconds.__getitem__, sequence))
        sizes = steps.sizes
        self.copies: list[list[Copy]] = [[] for _ in sizes]  # by array
        latest: dict[int, Copy] = {}
        for array, maker in enumerate(steps.makers):
            if maker == BEFORE:
                latest[array] = Copy(array, sizes[array], BEFORE)
                self.copies[array].append(latest[array])
        self.made: list[list[Copy]] = []  # by position
        self.read: list[list[Copy]] = []
        for position, step in enumerate(sequence):
            self.read.append(read := [latest[array] for array in steps.reads[step]])
            for copy in read:
                copy.reads.append(position)
                copy.end = position
            for array in steps.destroys[step]:
                latest[array].destroyed = min(position, latest[array].destroyed)
            self.made.append(made := [Copy(a, sizes[a], position) for a in steps.makes[step]])
            for copy in made:
                latest[copy.array] = copy
                self.copies[copy.array].append(copy)
        self.usage, self.entering = self._profile()

    def copy_at(self, array: int, position: int) -> Copy:
        """The one that a new step would read, just before that position."""
        for copy in reversed(self.copies[array]):
            if copy.start < position:
                return copy
        raise LookupError(array)

    def is_repeat(self, run: int) -> bool:
        made = self.made[run] if run != BEFORE else []
        return bool(made) and made[0] is not self.copies[made[0].array][0]

    def changed(self, added: Mapping[int, Sequence[int]], dropped: set[int]) -> "Plan":
        """With steps added before some positions, and without the runs at others."""
        sequence: list[int] = []
        for position, step in enumerate(self.sequence):
            if position in added:
                sequence += added[position]
            if position not in dropped:
                sequence.append(step)
        return Plan(self.steps, sequence)

    def reordered(self, extra: Mapping[int, float], cuts: int = 0) -> "Plan":
        """By the scheduler's search. `extra` is what each caller's callees need."""
        if len(self.sequence) <= 2:  # one step, and the end
            return self
        view = self._view(extra)
        search = Reordering(view, range(view.count), int(self.usage.max()) // 200)
        search.sweep([search.start.order])
        search.cut(Budget(cuts * view.count))
        if search.best is search.start:
            return self
        return Plan(
            self.steps, [*map(self.sequence.__getitem__, search.best.order), self.steps.end]
        )

    def _profile(self) -> tuple[Profile, Profile]:
        """The bytes in use during each step, and those of them that were there before it."""
        count, reuses = len(self.sequence), self.steps.reuses
        changes, made, saved = [0] * (count + 1), [0] * count, [0] * count
        for copies in self.copies:
            for copy in copies:
                changes[copy.start + 1] += copy.size
                changes[copy.end + 1] -= copy.size
                if copy.start != BEFORE:
                    made[copy.start] += copy.size
        for position, step in enumerate(self.sequence):
            if reuses[step]:
                dying = {copy.array for copy in self.read[position] if copy.end == position}
                saved[position] = saving(reuses[step], dying)
        entering = np.cumsum(changes[:-1], dtype=np.float64)
        return entering + np.array(made, np.float64) - np.array(saved, np.float64), entering

    def predecessors(self) -> list[list[int]]:
        """For each run but the last: those that any other order must keep before it."""
        steps = self.steps
        predecessors: list[list[int]] = []
        firsts: dict[int, int] = {}
        for position, step in enumerate(self.sequence[:-1]):
            earlier = [copy.start for copy in self.read[position]]
            # Each read must still get the copy that it gets now, and get it whole.
            for array in steps.destroys[step] + steps.makes[step] * (step in firsts):
                replaced = self.copy_at(array, position)
                earlier += [replaced.start, *replaced.reads]
            if firsts.setdefault(step, position) == position:
                earlier += map(firsts.__getitem__, steps.follows.get(step, ()))
            predecessors.append([p for p in dict.fromkeys(earlier) if BEFORE < p < position])
        return predecessors

    def _view(self, extra: Mapping[int, float]) -> BufferView:
        view = BufferView(self.predecessors())
        steps, count = self.steps, view.count
        buffers = {
            copy: view.add_buffer(
                copy.size, copy.start, [p for p in copy.reads if p < count], copy.end == count
            )
            for copies in self.copies
            for copy in copies
            if copy.size
        }
        for position, step in enumerate(self.sequence[:-1]):
            for size, arrays in steps.reuses[step]:
                old = [c for c in self.read[position] if c.array in arrays and c.end < count]
                view.overwrites.append((position, [buffers[copy] for copy in old], size))
            if step in extra:
                view.add_caller(position, int(extra[step]))
        return view


def saving(reuses: Iterable[tuple[int, list[int]]], dying: set[int]) -> int:
    """The bytes of a step's results that go over operands which die there. Empties `dying`."""
    total = 0
    for size, arrays in reuses:
        for array in arrays:
            if array in dying:
                dying.remove(array)
                total += size
                break
    return total


def _without_unread(steps: Steps, sequence: list[int]) -> list[int]:
    firsts = dict(zip(reversed(sequence), reversed(range(len(sequence))), strict=True))
    wanted: set[int] = set()
    kept = []
    for position in reversed(range(len(sequence))):
        step = sequence[position]
        made = steps.makes[step]
        if not wanted.isdisjoint(made) or (steps.is_fixed[step] and firsts[step] == position):
            wanted.difference_update(made)
            wanted.update(steps.reads[step])
            kept.append(step)
    return kept[::-1]
