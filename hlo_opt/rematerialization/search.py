"""Tries plans, and lets the memory model judge the module that each gives.

A plan counts what is live. The allocation is larger by its gaps, which only the model can tell, so
the target is corrected until a result fits.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property

from hlo_opt import progress
from hlo_opt.analysis.legality import Legality
from hlo_opt.ir.copying import copy_module
from hlo_opt.ir.edit import Editor
from hlo_opt.rematerialization.planner import Planner, Plans
from hlo_opt.rematerialization.rewrite import apply_plan
from hlo_opt.rematerialization.versions import Version

_SHARPNESSES = 4, 16, 1
_TRIES = 5  # for each sharpness
_QUICK_ROUNDS, _QUICK_PARTS = 8, 40  # so many rounds must gain one part in so many of the peak
_CLOSE_PARTS = 100  # a result within one part in this many of the temporaries is close enough


class Search:
    """Among the clones and orders of one version."""

    def __init__(self, given: Version, adds_storage_edges: bool) -> None:
        self.given = given
        self._adds_storage_edges = adds_storage_edges
        self.planner = planner = Planner(given.footprint, given.times)
        self._lowered: dict[int, dict[float, Plans]] = {}  # by sharpness and target
        self._judged: dict[object, Version] = {}
        # Below the floor, the other steps can still need less, and then pack better around it.
        self._least_target = planner.floor * 0.7
        # What is allocated besides the plan's arrays, as far as we know before any try.
        self._besides = given.peak_bytes - planner.peak(planner.given)
        if given.footprint.assignment:
            self._besides = min(self._besides, given.footprint.fixed_bytes)

    @cached_property
    def _start(self) -> Plans:
        return self.planner.reordered(self.planner.given)

    def within(self, limit: int, sharpnesses: Sequence[int] = _SHARPNESSES) -> Iterator[Version]:
        """Results that come closer and closer to the limit. Any may be over it."""
        planner, first_target = self.planner, limit - self._besides
        close, fastest = max(first_target, planner.floor) / _CLOSE_PARTS, float("inf")
        for sharpness in sharpnesses:
            target, low, high = max(first_target, self._least_target), None, None
            for _ in range(_TRIES):
                plans = self.plans(target, sharpness)
                peak, seconds = planner.peak(plans), planner.extra_seconds(plans)
                if seconds >= fastest * 0.99:
                    break
                if peak > first_target:
                    # Not even what is live fits, so all that is left to find is the lowest peak.
                    yield self.judged(planner.pruned(plans, peak), peak)
                    return
                yield (version := self.judged(plans, max(target, peak)))
                spare = limit - version.peak_bytes
                if 0 <= spare <= close or seconds <= 0 <= spare:
                    return
                if spare >= 0:
                    fastest, low = seconds, target
                else:
                    high = min(target, peak)
                if low is not None and high is not None:
                    if high - low <= close:
                        break
                    target = (low + high) / 2
                elif high is None:
                    target = max(target, peak) + spare
                elif (target := high + min(spare, -close / 2)) < self._least_target:
                    break

    def lowest(self) -> Iterator[Version]:
        """Results with the least that can be live, and fewer and fewer gaps."""
        peak = self.planner.peak(self.plans(self._least_target, _SHARPNESSES[0]))
        return self.within(int(self._besides + peak * (1 + 2 / _CLOSE_PARTS)), _SHARPNESSES[:1])

    def descent(self, points: int) -> Iterator[Version]:
        """Results at even steps from the present peak down, for as long as it falls quickly."""
        planner = self.planner
        passed = [self._start]
        peaks = [planner.peak(self._start)]
        least = planner.peak(planner.given) / _QUICK_PARTS
        for plans in planner.descent(self._start, planner.floor, _SHARPNESSES[0]):
            passed.append(plans)
            peaks.append(min(planner.peak(plans), peaks[-1]))
            if len(peaks) > _QUICK_ROUNDS and peaks[-1 - _QUICK_ROUNDS] - peaks[-1] < least:
                break
        step = (planner.peak(planner.given) - peaks[-1]) / points
        for target in [peaks[-1] + step * n for n in reversed(range(points if step > 0 else 0))]:
            plans = next(p for p, peak in zip(passed, peaks, strict=True) if peak <= target)
            yield self.judged(planner.pruned(plans, target), target)

    def as_slow_as(self, seconds: float) -> Iterator[Version]:
        """Results that come closer and closer to taking that long. Any may take longer."""
        low, high = 0.0, self.planner.peak(self._start)
        yield self.judged(self._start, high)
        close = high / _CLOSE_PARTS
        while high - low > close:
            target = (low + high) / 2
            plans = self.plans(target, _SHARPNESSES[0])
            peak = self.planner.peak(plans)
            yield (version := self.judged(plans, max(target, peak)))
            if version.seconds > seconds:
                low = max(target, peak)
            elif peak > target:
                return
            else:
                high = peak

    def plans(self, target: float, sharpness: int) -> Plans:
        """The faster of two: on from the nearest higher target, or back from the nearest lower."""
        planner, known = self.planner, self._lowered.setdefault(sharpness, {})
        if target not in known:
            higher = [other for other in known if other > target]
            start = known[min(higher)] if higher else self._start
            known[target] = planner.lowered(start, target, sharpness)
        lower = sorted(other for other in known if other <= target)[-2:]
        return min(
            (planner.pruned(known[other], target) for other in lower),
            key=lambda plans: (max(planner.peak(plans), target), planner.extra_seconds(plans)),
        )

    def judged(self, plans: Plans, target: float) -> Version:
        key = tuple([tuple(plan.sequence) for plan in plans.values()])
        if key not in self._judged:
            progress.report("Rematerializing", len(self._judged), _TRIES * len(_SHARPNESSES))
            self._judged[key] = version = self.rewritten(plans, target)
            if self._adds_storage_edges:
                Legality(version.module).add_storage_edges()
        return self._judged[key]

    def rewritten(self, plans: Plans, target: float) -> Version:
        module, copies = copy_module(self.given.module)
        editor, clones = Editor(module), self.given.clones
        for plan, usage in self.planner.changed(plans):
            clones += apply_plan(plan, usage, target, editor, copies)
        self.given.tools.tidy(module)
        return Version(module, self.given.tools, clones)
