"""`algorithm=best`: the lowest `peak_bytes` that the search finds, and never worse than XLA's.

Computations are reordered callees first, so that a caller is placed knowing what its callees need.
Each new order is proposed from `BufferView`, and taken only if the memory model agrees.
"""

import random
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple

from hlo_opt.analysis.legality import Edges
from hlo_opt.ir.graph import Computation
from hlo_opt.memory.dataflow import Frame
from hlo_opt.memory.footprint import Footprint
from hlo_opt.memory.live_ranges import Orders, UsageByFrame
from hlo_opt.memory.sizes import DEFAULT_SPACE
from hlo_opt.scheduling.search.local import Budget, Reordering
from hlo_opt.scheduling.search.view import FrameView, Score, score
from hlo_opt.scheduling.xla.choose import XlaSchedules

# What one unit of effort buys: cuts over this many instructions in all.
_STEPS_PER_EFFORT = 20_000
_RANDOM_CUTS_PER_EFFORT = 5
# And a search through this many states of each small computation, or fewer where there are many.
_STATES_PER_EFFORT = 2000
_FULL_SEARCHES = 50
# A larger computation is swept only from the list order and a compiler's, which gain the most.
_SWEPT_FROM_ALL_SEEDS = 5000
# Each level costs a look at the whole module, so those of a deeper call graph are joined.
_MAX_LEVELS = 16
# A gain is not worth a cut below one part in this many of the working peak.
_NEGLIGIBLE_PARTS = 200

Changes = Mapping[Computation, Sequence[int]]


class Found(NamedTuple):
    orders: Orders
    peak: int
    given_peak: int  # of the module's own order
    xlas_peak: int


def best_orders(
    xla: XlaSchedules, footprint: Footprint, edges: Mapping[Computation, Edges], effort: int
) -> Found:
    search = Search(xla, footprint, edges)
    if footprint.assignment is None:
        best = search.run(effort)
        return Found(best.orders, best.peak, search.given.peak, search.xlas.peak)
    # The search lowers what is live, but orders with as much live can be allocated differently.
    candidates = [search.given.orders, search.xlas.orders, *search.finalists(effort)]
    # How much of an output's space temporaries can reuse depends on the order. Try half of it too.
    outputs = set(footprint.entry_buffers.outputs)
    sizes = [size // 2 if value in outputs else size for value, size in enumerate(footprint.sizes)]
    candidates += Search(xla, footprint, edges, sizes).finalists(effort)
    known: dict[Hashable, int] = {}
    keys = [tuple(map(tuple, orders.values())) for orders in candidates]
    for key, orders in zip(keys, candidates, strict=True):
        known[key] = known.get(key) or footprint.peak(orders)
    peaks = [known[key] for key in keys]
    return Found(candidates[peaks.index(min(peaks))], min(peaks), peaks[0], peaks[1])


class Evaluation:
    """Orders for the whole module, and what the model says of them."""

    def __init__(self, footprint: Footprint, sizes: list[int], orders: Orders) -> None:
        self.orders = orders
        self.ranges = footprint.ranges(orders)
        self.usage = footprint.usage_in(DEFAULT_SPACE, self.ranges, sizes)
        self.peak = max(self.usage)
        self.by_frame = UsageByFrame(self.usage, self.ranges.steps)


class Search:
    def __init__(
        self,
        xla: XlaSchedules,
        footprint: Footprint,
        edges: Mapping[Computation, Edges],
        sizes: list[int] | None = None,
    ) -> None:
        """Every order keeps `edges`. `sizes` weighs each value, if not as `peak_bytes` does."""
        self._model = model = xla.model
        self._footprint = footprint
        self._sizes = sizes or footprint.sizes
        self._edges = edges
        seeds = {name: xla.with_edges(orders, edges) for name, orders in xla.orders.items()}
        self._seeds = [*seeds.values(), xla.given]
        self._best_seeds = [seeds["list"], *[xla.given] * (model.module.schedule is not None)]
        self.given = self._evaluate(xla.given)
        self.xlas = self._evaluate(seeds[xla.winner])
        self._xla_peaks = {self.xlas: xla.peak} if edges is xla.edges else {}
        self._xla = xla
        self._current = min(self.xlas, self.given, key=lambda evaluation: evaluation.peak)
        kept = footprint.reuse.uses.kept | model.buffers.constants
        self._floor = sum(self._sizes[value] for value in kept)  # there under every order
        self._working_peak = max(self._current.peak - self._floor, 1)

    def run(self, effort: int) -> Evaluation:
        starts = [self.xlas, self.given]  # a tie goes to XLA
        # A compiler's order is the one to improve on, however XLA's count rates it.
        module = self._model.module
        bounds = starts if module.is_compiled and module.schedule else [self.xlas]
        limit = max(map(self._xla_peak, bounds))
        best = None
        for evaluation in sorted(
            [*starts, *self.improvements(effort)], key=lambda evaluation: evaluation.peak
        ):
            if best and evaluation.peak > best.peak:
                break
            if self._xla_peak(evaluation) < (self._xla_peak(best) if best else limit + 1):
                best = evaluation
        return best or self.xlas

    def improvements(self, effort: int) -> list[Evaluation]:
        """Each step that the search takes; the last is the lowest."""
        budget, rng = Budget(effort * _STEPS_PER_EFFORT), random.Random(0)
        levels = self._levels()
        sharers = max(sum(map(len, levels)), _FULL_SEARCHES)
        states = max(effort, 1) * _STATES_PER_EFFORT * _FULL_SEARCHES // sharers
        steps = []
        for done, level in enumerate(levels):
            searches = {frame: self._reordering(frame) for frame in level}
            for frame, search in searches.items():
                is_large = len(frame.graph) > effort * _SWEPT_FROM_ALL_SEEDS
                chosen = self._best_seeds if is_large else self._seeds
                seeds = [seed[frame.graph.computation] for seed in chosen]
                search.sweep([search.start.order, *seeds])
                search.search_all_orders(states)
            swept = _changes(searches)
            # Half of the steps are kept for the levels above.
            share = budget.share(1 if done == len(levels) - 1 else 2)
            for frame, search in searches.items():
                if not search.is_optimal and self._is_near_the_peak(frame):
                    search.cut(share)
                    for _ in range((effort - 1) * _RANDOM_CUTS_PER_EFFORT):
                        search.cut(share, rng)
            found = _changes(searches)
            if self._try(found) or (swept != found and self._try(swept)):
                steps.append(self._current)
        self._entry_search = searches[self._model.values.frames[0]]
        return steps

    def finalists(self, effort: int) -> Iterator[Orders]:
        """Each step that the search takes, and the entry's best few orders."""
        yield from (evaluation.orders for evaluation in self.improvements(effort))
        for order in self._entry_search.finalists.values():
            yield {**self._current.orders, self._model.module.entry: list(order)}

    def _xla_peak(self, evaluation: Evaluation) -> int:
        if evaluation not in self._xla_peaks:
            self._xla_peaks[evaluation] = self._xla.xla_peak(evaluation.orders)
        return self._xla_peaks[evaluation]

    def _evaluate(self, orders: Orders) -> Evaluation:
        return Evaluation(self._footprint, self._sizes, orders)

    def _try(self, changes: Changes) -> bool:
        if changes:
            old = self._current
            new = self._evaluate({**old.orders, **{c: list(order) for c, order in changes.items()}})
            if new.peak < old.peak or self._score(new) < self._score(old):
                self._current = new
                return True
        return False

    def _score(self, evaluation: Evaluation) -> Score:
        return score([used - self._floor for used in evaluation.usage], self._working_peak)

    def _is_near_the_peak(self, frame: Frame) -> bool:
        shortfall = self._current.peak - self._current.by_frame[frame].top
        return 5 * shortfall <= self._current.peak - self._floor

    def _levels(self) -> list[list[Frame]]:
        """The computations that matter, each by its fullest frame; a level follows its callees'."""
        frames = self._model.values.frames
        chosen: dict[Computation, tuple[int, Frame]] = {}
        heights: dict[Frame, int] = {}
        for frame in reversed(frames):
            bottom, top = self._current.by_frame[frame]
            matters = frame is frames[0] or (
                2 * (top - self._floor) >= self._working_peak
                and (top == self._current.peak or 100 * (top - bottom) >= self._working_peak)
                and _has_a_choice(frame)
            )
            below = [heights[callee] for callees in frame.callees.values() for callee in callees]
            heights[frame] = max(below, default=0) + matters
            computation = frame.graph.computation
            if matters and (computation not in chosen or top > chosen[computation][0]):
                chosen[computation] = top, frame
        levels: dict[int, list[Frame]] = {}
        for _, frame in sorted(chosen.values(), key=lambda pair: -pair[0]):
            levels.setdefault(heights[frame] * _MAX_LEVELS // heights[frames[0]], []).append(frame)
        return [levels[height] for height in sorted(levels)]

    def _reordering(self, frame: Frame) -> Reordering:
        current, computation = self._current, frame.graph.computation
        edges, order = self._edges.get(computation, {}), current.orders[computation]
        negligible = (current.peak - self._floor) // _NEGLIGIBLE_PARTS
        # Values so small that all of them together are negligible only slow the search down.
        least = negligible // len(order) + 1 if len(order) > _NEGLIGIBLE_PARTS else 1
        view = FrameView(frame, self._footprint, self._sizes, least, current.ranges, edges)
        if frame.callees:
            view.calibrate(order, current.by_frame.tops(frame))
        return Reordering(view, order, negligible)


def _changes(searches: Mapping[Frame, Reordering]) -> Changes:
    return {f.graph.computation: s.best.order for f, s in searches.items() if s.best is not s.start}


def _has_a_choice(frame: Frame) -> bool:
    """Whether it has two instructions that compute something and could run either way round."""
    graph, last = frame.graph, None
    for number, operands in enumerate(graph.inputs):
        if graph.instructions[number].opcode not in ("parameter", "constant"):
            if last is not None and last not in operands:
                return True
            last = number
    return False
