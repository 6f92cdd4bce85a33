"""Frees arrays between two of their uses, and makes them again just before the second.

The choice is by time for each byte. A byte counts for as much as the positions at which it is
freed weigh, and those near the peak weigh most.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Iterator
from heapq import heapify, heappop, heappush
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from hlo_opt.rematerialization.plan import Copy, Plan, Profile, saving
from hlo_opt.scheduling.search.view import BEFORE

_LONGEST_CHAIN = 48  # steps. It keeps a choice local, and so the search's time linear.
_MOST_TRIES = 2
_STALE_SHARE = 0.7  # of the cost that a chain had in an earlier round
_BAND = 1.3  # one round takes all that is at most this many times as costly as its best
_NEGLIGIBLE_PARTS = 4000  # an array below one part in this many of the peak is left alone
# A move costs no time, but if it counted as free, two steps would overtake each other forever.
_SHARE_OF_A_MOVE = 0.2
_INFINITE = float("inf")

Change = tuple[int, int, int]  # bytes that are added from one position to just before another


class Chain(NamedTuple):
    """Steps to run again just before `position`."""

    position: int
    runs: list[int]  # the positions of their latest runs, in order
    moved: list[int]  # the positions of later runs, which they replace
    seconds: float
    changes: list[Change]
    top: float  # the most that they need, above what enters `position` now


class History:
    """What earlier rounds found, for each step with the step that it would run again before."""

    def __init__(self) -> None:
        self.taken: Counter[tuple[int, int]] = Counter()
        # A chain seldom gets much cheaper, so one that was costly need not be built in each round.
        self.ratios: dict[tuple[int, int], float] = {}
        self.chains_tried = 0


class Evictions:
    """One round of them. `usage` and `target` count all that is live, in callers too."""

    def __init__(
        self,
        plan: Plan,
        usage: Profile,
        entering: Profile,
        weights: Profile,
        target: float,
        history: History,
    ) -> None:
        self._history = history
        self._plan, self._steps = plan, plan.steps
        self._usage, self._entering = usage.copy(), entering.copy()
        self._weights, self._target, self._peak = weights, target, usage.max()
        self._weight_before = [0.0, *np.cumsum(weights * (usage > target)).tolist()]
        self._least = plan.usage.max() / _NEGLIGIBLE_PARTS
        self._usual_price = self._price = 0.0
        self._moves_later_runs = True
        self._holding: dict[Change, float] = {}
        self._queue: list[tuple[float, int, int]] = []
        self._chains: dict[tuple[int, int], Chain | None] = {}
        # Two chains of one round must not change the same arrays, nor one what another reads.
        self._changed: set[int] = set()
        self._read: set[int] = set()

    def cheapest(self, price: float) -> float:
        """In seconds for each byte. To keep a dead operand alive counts as `price` for each."""
        self._usual_price, self._chains = price, {}
        self._queue = [*self._lower_bounds()]
        heapify(self._queue)
        return self._settle(_INFINITE)

    def take(self) -> Plan:
        """The plan with the cheapest chains."""
        plan, most = self._plan, self._queue[0][0] * _BAND
        added: dict[int, list[int]] = {}
        dropped: set[int] = set()
        while self._settle(most) <= most:
            _, first, position = heappop(self._queue)
            chain = self._chains[first, position]
            assert chain
            repeated = [plan.sequence[run] for run in chain.runs]
            made = {array for step in repeated for array in self._steps.makes[step]}
            read = {array for step in repeated for array in self._steps.reads[step]}
            if self._changed.isdisjoint(made | read) and self._read.isdisjoint(made):
                self._history.taken[plan.sequence[first], plan.sequence[position]] += 1
                self._changed |= made
                self._read |= read
                added.setdefault(chain.position, []).extend(repeated)
                dropped.update(chain.moved)
                for size, start, stop in chain.changes:
                    self._usage[start:stop] += size
                    self._entering[start:stop] += size
        return plan.changed(added, dropped)

    def _settle(self, most: float) -> float:
        """Brings the cheapest chain to the front of the queue, and returns its true cost."""
        queue = self._queue
        while queue and queue[0][0] <= most:
            _, run, position = heappop(queue)
            if (run, position) not in self._chains:
                self._chains[run, position] = self._chain(run, position)
                self._history.chains_tried += 1
            chain = self._chains[run, position]
            gain = self._gain(chain) if chain else 0.0
            ratio = chain.seconds / gain if chain and gain > 0 else _INFINITE
            self._history.ratios[self._plan.sequence[run], self._plan.sequence[position]] = ratio
            if ratio < _INFINITE:
                entry = ratio, run, position
                heappush(queue, entry)
                if queue[0] == entry:
                    return entry[0]
        return _INFINITE

    def _lower_bounds(self) -> Iterator[tuple[float, int, int]]:
        plan, steps, least, history = self._plan, self._steps, self._least, self._history
        for run, step in enumerate(plan.sequence):
            if steps.may_repeat[step]:
                made = plan.made[run]
                total = sum([copy.size for copy in made])
                for copy in made:
                    for last, position in pairwise([run, *copy.reads]) if copy.size > least else ():
                        weight, key = (
                            self._weight(last + 1, position),
                            (step, plan.sequence[position]),
                        )
                        known = history.ratios.get(key, 0) * _STALE_SHARE
                        if weight > 0 and known < _INFINITE and history.taken[key] < _MOST_TRIES:
                            is_move = last == run or plan.copies[copy.array][-1] is not copy
                            seconds = steps.seconds[step] * (_SHARE_OF_A_MOVE if is_move else 1)
                            yield max(seconds / (total * weight), known), run, position

    def _weight(self, start: int, stop: int) -> float:
        return self._weight_before[stop] - self._weight_before[start] if start < stop else 0.0

    def _gain(self, chain: Chain) -> float:
        """How much less is over the target, by weight."""
        first = min([start for _, start, _ in chain.changes], default=0)
        stop = max([stop for _, _, stop in chain.changes], default=0)
        was = self._usage[first:stop]
        now = was.copy()
        for size, start, end in chain.changes:
            now[start - first : end - first] += size
        position, target = chain.position, self._target
        top = self._entering[position] + chain.top
        if top > self._peak or now.max(initial=0) > self._peak:
            return 0.0
        gain = self._weights[first:stop] @ (np.maximum(was, target) - np.maximum(now, target))
        beside = max(target, *self._usage[position - 1 : position + 1])
        return float(gain - self._weights[position] * max(top - beside, 0))

    def _chain(self, run: int, position: int) -> Chain | None:
        """If the first choice holds too much, recompute more: later runs stay, then operands go."""
        price = self._usual_price
        for self._price, self._moves_later_runs in (
            (price, True),
            (price, False),
            (16 * price, False),
        ):
            runs = self._choose(run, position)
            chain = self._judged(runs, position) if runs else None
            if chain is None or self._gain(chain) > 0:
                break
        return chain

    def _choose(self, first: int, position: int) -> list[int]:
        """Each dead operand is kept alive or made again, whichever is cheaper."""
        plan, steps = self._plan, self._steps
        inputs: dict[int, list[int]] = {}  # by run: the runs that made its dead operands
        wanted: dict[int, dict[Copy, float]] = {first: {}}  # by run: what keeping each costs
        users: Counter[int] = Counter()
        own: dict[int, float] = {}
        waiting = [-first]
        while waiting and len(inputs) < _LONGEST_CHAIN:
            run = -heappop(waiting)
            if run == BEFORE or not steps.may_repeat[step := plan.sequence[run]]:
                continue
            own[run] = self._cost_of_repeating(run, position)
            if run != first and own[run] >= sum(wanted[run].values()):
                continue
            found: dict[int, None] = {}
            for array in steps.reads[step]:
                copy = plan.copy_at(array, position)
                if copy.destroyed < position or array in steps.destroys[step]:
                    keeping = _INFINITE
                elif copy.end < position and copy.size:
                    keeping = self._cost_of_holding(copy.size, copy.end + 1, position)
                else:
                    continue
                if copy.start not in wanted:
                    heappush(waiting, -copy.start)
                wanted.setdefault(copy.start, {})[copy] = keeping
                found[copy.start] = None
            inputs[run] = list(found)
            users.update(inputs[run])
        best = {run: sum(costs.values()) for run, costs in wanted.items()} | {first: _INFINITE}
        repeats = set()
        for run in self._in_order(inputs):
            # An operand that several steps need is paid for once.
            cost = own[run] + sum([best[maker] / users[maker] for maker in inputs[run]])
            if cost < best[run]:
                best[run] = cost
                repeats.add(run)
        chosen = [first] if first in repeats else []
        for run in chosen:
            chosen += [m for m in inputs[run] if m in repeats and m not in chosen]
        return self._in_order(chosen)

    def _in_order(self, runs: Iterable[int]) -> list[int]:
        """As the computation had their steps, which is an order that they can run in."""
        return sorted(runs, key=self._plan.sequence.__getitem__)

    def _cost_of_holding(self, size: int, start: int, stop: int) -> float:
        if size < self._least:
            return self._price * size * self._weight(start, stop)
        if (key := (size, start, stop)) not in self._holding:
            excess = self._usage[start:stop] + (size - self._target)
            over = np.minimum(np.maximum(excess, 0), size)
            self._holding[key] = float(self._weights[start:stop] @ over)
        return self._price * self._holding[key]

    def _cost_of_repeating(self, run: int, position: int) -> float:
        """Its time, less the worth of the memory that its results no longer take until then."""
        made = self._plan.made[run]
        freed = sum(
            copy.size * self._weight(copy.last_use_before(position) + 1, position)
            for copy in made
            if copy.end >= position
        )
        seconds = self._steps.seconds[self._plan.sequence[run]]
        if self._is_unread(run, position) or self._next_run(run, position) is not None:
            seconds *= _SHARE_OF_A_MOVE
        return seconds - self._price * freed

    def _is_unread(self, run: int, position: int) -> bool:
        return all(not copy.reads or copy.reads[0] >= position for copy in self._plan.made[run])

    def _next_run(self, run: int, position: int) -> int | None:
        """A later run of the same step that is cheaper to bring forward than to keep as well."""
        plan, step = self._plan, self._plan.sequence[run]
        copies = plan.copies[plan.made[run][0].array]
        if copies[-1].start <= position or self._steps.destroys[step] or not self._moves_later_runs:
            return None
        later = copies[bisect_left([copy.start for copy in copies], position)].start
        if any(position <= copy.destroyed < later for copy in plan.made[run]):
            return None
        size = sum([copy.size for copy in plan.made[later] if copy.reads])
        cost = self._cost_of_holding(size, position, later)
        return later if cost < self._steps.seconds[step] and later > position else None

    def _judged(self, runs: list[int], position: int) -> Chain | None:
        """None if the chain would read, or leave to be read, what has been overwritten."""
        plan, steps = self._plan, self._steps
        repeated = [plan.sequence[run] for run in runs]
        last_reads = {a: n for n, step in enumerate(repeated) for a in steps.reads[step]}
        destroyers = {a: n for n, step in enumerate(repeated) for a in steps.destroys[step]}
        made = {array for step in repeated for array in steps.makes[step]}
        if not made.issuperset(destroyers) or any(last_reads[a] > n for a, n in destroyers.items()):
            return None
        changes: list[Change] = []
        moved: list[int] = []
        outliving: set[int] = set()
        seconds, level = 0.0, 0
        for run, step in zip(runs, repeated, strict=True):
            is_unread, later = self._is_unread(run, position), self._next_run(run, position)
            if is_unread and steps.is_fixed[step] and not plan.is_repeat(run):
                return None
            is_move = is_unread or later is not None
            seconds += steps.seconds[step] * (_SHARE_OF_A_MOVE if is_move else 1)
            for copy in plan.made[run]:
                if copy.end >= position:
                    outliving.add(copy.array)
                    level -= copy.size
                    changes.append((-copy.size, copy.last_use_before(position) + 1, position))
            if later is not None:
                moved.append(later)
                for old, new in zip(plan.made[run], plan.made[later], strict=True):
                    if new.reads:
                        outliving.add(new.array)
                        changes.append((new.size, max(position, old.end + 1), later))
        if not outliving.isdisjoint(destroyers):
            return None
        for array in last_reads.keys() - made:
            copy = plan.copy_at(array, position)
            if copy.destroyed < position:
                return None
            if copy.end >= position:
                outliving.add(array)
            else:
                level += copy.size
                changes.append((copy.size, copy.end + 1, position))
        top = level
        for n, step in enumerate(repeated):
            dying = {a for a in steps.reads[step] if last_reads[a] == n and a not in outliving}
            unread = [a for a in steps.makes[step] if a not in last_reads and a not in outliving]
            level += sum(map(steps.sizes.__getitem__, steps.makes[step]))
            freed = sum(map(steps.sizes.__getitem__, (*dying, *unread)))
            top = max(top, level - saving(steps.reuses[step], dying))
            level -= freed
        return Chain(position, runs, moved, seconds, changes, top)
