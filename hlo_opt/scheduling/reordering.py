"""The search within one computation: seeds, sweeps, and then cuts at the peak."""

import random
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from hlo_opt import progress
from hlo_opt.scheduling import exhaustive, sweeps
from hlo_opt.scheduling.cuts import Cut
from hlo_opt.scheduling.items import Items, Score, score

_CUTS_WITHOUT_GAIN = 3
_FINALISTS = 12


class Budget:
    """Counts steps, never seconds, so that every machine finds the same order."""

    def __init__(self, steps: int, whole: "Budget | None" = None) -> None:
        self.total = self.left = steps
        self._whole = whole

    def share(self, parts: int) -> "Budget":
        return Budget(self.left // parts, self)

    def spend(self, steps: int) -> None:
        self.left -= steps
        if self._whole:
            self._whole.spend(steps)
        else:
            progress.report("Scheduling", self.total - self.left, self.total)


class Candidate(NamedTuple):
    score: Score
    order: Sequence[int]
    usage: list[int]


class Reordering:
    """`negligible` is a number of bytes that is not worth a cut."""

    def __init__(self, items: Items, order: Sequence[int], negligible: int) -> None:
        self._items = items
        self._negligible = negligible
        usage = items.profile(order)
        self._scale = max(*usage, 1)
        self.start = self.best = Candidate(score(usage, self._scale), order, usage)
        self.is_optimal = False
        self.finalists: dict[Score, Sequence[int]] = {}  # the best few, one for each score

    def sweep(self, seeds: Iterable[Sequence[int]]) -> None:
        """A seed is judged only after a sweep: the worst one raw is often the best one swept."""
        distinct = {tuple(seed): None for seed in seeds}
        swept = min(self._judge(sweeps.lazy(self._items, seed)) for seed in distinct)
        self._judge(sweeps.eager(self._items, swept.order))

    def search_all_orders(self, states: int) -> None:
        if self._items.count <= exhaustive.MAX_INSTRUCTIONS:
            order, self.is_optimal = exhaustive.best_order(self._items, self.best.score[0], states)
            if order is not None:
                self._judge(order)

    def cut(self, budget: Budget, rng: random.Random | None = None) -> None:
        """Cut at the peak, again and again. With `rng`, start somewhere near it instead."""
        items, current, misses = self._items, self.best, 0
        tried = set()
        while misses < _CUTS_WITHOUT_GAIN and budget.left >= items.count:
            usage = current.usage
            position = usage.index(current.score[0])
            if rng and not misses:
                weights = [(max(used, 0) / self._scale) ** 4 + 1e-9 for used in usage]
                (position,) = rng.choices(range(len(usage)), weights)
            cut = Cut(items, current.order, position)
            if current.order[position] in tried or cut.most_to_gain() <= self._negligible:
                return
            tried.add(current.order[position])
            budget.spend(items.count)
            order = cut.reordered()
            if order == current.order:
                return
            # Go on from here even if it is worse: the next cut may take the new peak down.
            best_peak = self.best.score[0]
            current = min(self._judge(order), self._judge(sweeps.lazy(items, order)))
            current = min(current, self._judge(sweeps.eager(items, current.order)))
            misses = 0 if self.best.score[0] < best_peak - self._negligible else misses + 1

    def _judge(self, order: Sequence[int]) -> Candidate:
        usage = self._items.profile(order)
        candidate = Candidate(score(usage, self._scale), order, usage)
        self.finalists.setdefault(candidate.score, order)
        if len(self.finalists) > _FINALISTS:
            del self.finalists[max(self.finalists)]
        if candidate.score < self.best.score:
            self.best = candidate
        return candidate
