"""Takes the plans of a module's computations down to a target together.

A caller is charged what its callees need, and a repeat inside a loop costs once for each trip. So
each round goes to whichever computation frees a byte for the least time.
"""

from collections.abc import Iterator, Mapping
from statistics import median
from typing import NamedTuple

import numpy as np

from hlo_opt.analysis.legality import Legality
from hlo_opt.cost.timing import Times
from hlo_opt.ir.graph import Instruction
from hlo_opt.ir.opcodes import CONTROL_FLOW_OPCODES
from hlo_opt.memory.dataflow import Frame
from hlo_opt.memory.footprint import Footprint
from hlo_opt.memory.live_ranges import UsageByFrame, current_orders
from hlo_opt.memory.sizes import DEFAULT_SPACE
from hlo_opt.rematerialization.evict import Evictions, History
from hlo_opt.rematerialization.plan import Plan, Profile
from hlo_opt.rematerialization.prune import pruned
from hlo_opt.rematerialization.steps import Steps
from hlo_opt.scheduling.rescheduling import keeping, overlaps_in

_ROUNDS_WITHOUT_GAIN = 30
_ROUNDS_BETWEEN_SWEEPS = 4
_LEAST_CHAINS = 4000
_CHAINS_PER_STEP = 6  # near the floor, many are tried for little gain
_FIRST_CUTS = 4
_OTHER_PRICES = 1, 1 / 8, 16, 256  # to try, as factors, before giving up
_NEGLIGIBLE_PARTS = 100  # a callee whose memory swings by less of the peak is left alone


class Region:
    """A computation that is planned."""

    def __init__(self, steps: Steps, executions: int, top: int) -> None:
        self.steps = steps
        self.executions = executions
        self.callees: dict[int, list[Region]] = {}  # by step
        self.given = Plan(steps, range(steps.end + 1))
        # Under the given plans, by the memory model:
        self.top = top
        self.extra: dict[int, float] = {}  # what each caller needs beyond its arrays
        self.own_top = 0.0


Plans = Mapping[Region, Plan]


class Usage(NamedTuple):
    """Of one plan, with all that its callers hold."""

    during: Profile
    entering: Profile
    extra: dict[int, float]
    callers: dict[int, int]  # the position of each


class Planner:
    """Its sizes are of temporaries: all that a plan can change."""

    def __init__(self, footprint: Footprint, times: Times) -> None:
        model = footprint.model
        values, orders = model.values, current_orders(model.module, model.values)
        legality = Legality(model.module, values)
        overlaps = [
            o for f in values.frames for o in overlaps_in(f.graph, orders[f.graph.computation])
        ]
        edges = keeping(overlaps, legality.required_order(values, orders, of_writes=False))
        ranges = footprint.assigned_ranges(orders)
        usage = footprint.usage_in(DEFAULT_SPACE, ranges, footprint.temporary_sizes)
        by_frame, least = UsageByFrame(usage, ranges.steps), max(usage) // _NEGLIGIBLE_PARTS
        regions: dict[Frame, Region] = {}
        for frame in values.frames:
            computation, caller = frame.graph.computation, frame.caller
            bottom, top = by_frame[frame]
            if caller and (
                caller.frame not in regions
                or top - bottom <= least
                or not legality.can_add_steps(caller.instruction)
            ):
                continue
            needed = orders[computation], footprint, legality, edges.get(computation, {})
            region = regions[frame] = Region(
                Steps(frame, *needed, times.of), times.executions(computation), top
            )
            _calibrate(region, frame, by_frame.tops(frame))
            if caller:
                outer = regions[caller.frame]
                outer.callees.setdefault(outer.steps.number[caller.instruction], []).append(region)
        self._regions = list(regions.values())  # callers first
        self.given: Plans = {region: region.given for region in self._regions}
        # No plan gets below what one step needs at once.
        self.floor = max(max(region.steps.needs) for region in self._regions)

    @property
    def largest_step(self) -> tuple[int, Instruction | None]:
        """What it needs at once. A loop is no such step, since its stacks can be chosen afresh."""
        steps = [
            (size, instruction)
            for region in self._regions
            for size, instruction in zip(
                region.steps.needs, region.steps.instructions, strict=False
            )
            if instruction.opcode not in CONTROL_FLOW_OPCODES
        ]
        return max(steps, key=lambda step: step[0], default=(0, None))

    def peak(self, plans: Plans) -> float:
        return float(self._usages(plans)[self._regions[0]].during.max())

    def extra_seconds(self, plans: Plans) -> float:
        return sum((plans[r].seconds - r.given.seconds) * r.executions for r in self._regions)

    def changed(self, plans: Plans) -> list[tuple[Plan, Profile]]:
        """Each that differs from its computation, with all that is live at its steps."""
        usages = self._usages(plans)
        return [(p, usages[r].during) for r, p in plans.items() if p is not r.given]

    def reordered(self, plans: Plans, cuts: int = _FIRST_CUTS) -> Plans:
        for region in reversed(self._regions):
            extra = self._usages(plans)[region].extra
            plans = {**plans, region: plans[region].reordered(extra, cuts)}
        return plans

    def lowered(self, plans: Plans, target: float, sharpness: int) -> Plans:
        """The first plans on the way down that meet the target, or else the lowest.

        With a low `sharpness`, an array that stays away for long is preferred more.
        """
        best, lowest, misses = plans, self._excess(plans, target), 0
        for lower in self.descent(plans, target, sharpness):
            excess = self._excess(lower, target)
            misses += 1
            if excess < lowest:
                best, lowest, misses = lower, excess, 0
            if misses > _ROUNDS_WITHOUT_GAIN:
                break
        return best

    def pruned(self, plans: Plans, target: float) -> Plans:
        """Without the repeats that are not needed to stay within the target."""
        before = None
        while plans is not before:
            before = plans
            for region in self._regions:
                usages = self._usages(plans)
                weights = self._weights(usages, 8)[region]
                plan = pruned(plans[region], usages[region].during, weights, target)
                plans = plans if plan is plans[region] else {**plans, region: plan}
        return plans

    def _excess(self, plans: Plans, target: float) -> tuple[float, float]:
        """The peak, and then how much is over the target in all."""
        profiles = [usage.during for usage in self._usages(plans).values()]
        return max(map(np.max, profiles)), sum(np.maximum(p - target, 0).sum() for p in profiles)

    def descent(self, plans: Plans, target: float, sharpness: int) -> Iterator[Plans]:
        """The plans after each round. Not each is lower than the last."""
        price, rounds, is_stuck = self._first_price(), 0, False
        budget = _LEAST_CHAINS + _CHAINS_PER_STEP * sum(region.steps.end + 1 for region in plans)
        histories = {region: History() for region in plans}
        while (usages := self._usages(plans))[self._regions[0]].during.max() > target:
            weights = self._weights(usages, sharpness, target)
            choices = {
                region: Evictions(
                    plans[region], during, entering, weights[region], target, histories[region]
                )
                for region, (during, entering, *_) in usages.items()
                if during.max() > target
            }
            for factor in _OTHER_PRICES if is_stuck else _OTHER_PRICES[:1]:
                for history in histories.values() if is_stuck else ():
                    history.ratios.clear()
                ratios = {
                    region: region.executions * choice.cheapest(factor * price / region.executions)
                    for region, choice in choices.items()
                }
                region = min(ratios, key=ratios.__getitem__)
                if is_found := ratios[region] < float("inf"):
                    plans = {**plans, region: choices[region].take()}
                    price = max(2 * ratios[region], price / 2)
                    break
            tried = sum(history.chains_tried for history in histories.values())
            if (is_stuck and not is_found) or tried > budget:
                return
            rounds += 1
            is_stuck = not is_found
            if is_stuck or rounds % _ROUNDS_BETWEEN_SWEEPS == 0:
                plans = self.reordered(plans, cuts=0)
            yield plans

    def _first_price(self) -> float:
        """Seconds for each byte of the cheapest results. At no price, nothing would be remade."""
        ratios = [
            seconds * region.executions / size
            for region in self._regions
            for seconds, made in zip(region.steps.seconds, region.steps.makes, strict=True)
            if seconds and (size := sum(map(region.steps.sizes.__getitem__, made)))
        ]
        return min(ratios, default=0.0) * 4

    def _usages(self, plans: Plans) -> dict[Region, Usage]:
        found: dict[Region, Usage] = {}
        tops: dict[Region, float] = {}  # as if its callers held what they did at first
        for region in reversed(self._regions):
            plan, extra = plans[region], dict(region.extra)
            for step, callees in region.callees.items():
                extra[step] += max(map(tops.__getitem__, callees)) - max(c.top for c in callees)
            callers = {s: n for n, s in enumerate(plan.sequence) if s in extra} if extra else {}
            during = plan.usage.copy()
            for step, position in callers.items():
                during[position] += extra[step]
            found[region] = Usage(during, plan.entering, extra, callers)
            tops[region] = region.top + during.max() - region.own_top
        for region in self._regions:
            for step, callees in region.callees.items():
                at_caller = found[region].during[found[region].callers[step]]
                for callee in callees:
                    usage, lower = found[callee], max(map(tops.__getitem__, callees)) - tops[callee]
                    held = at_caller - lower - usage.during.max()
                    found[callee] = Usage(usage.during + held, usage.entering + held, *usage[2:])
        return found

    def _weights(
        self, usages: Mapping[Region, Usage], sharpness: int, target: float = 0
    ) -> dict[Region, Profile]:
        """Those of the positions above the target add up to one."""
        entry = self._regions[0]
        peak = max(usages[entry].during.max(), 1)
        weights = {r: np.maximum(u.during / peak, 0) ** sharpness for r, u in usages.items()}
        for region in reversed(self._regions):
            for step, callees in region.callees.items():
                inside = sum(weights[c][usages[c].during > target].sum() for c in callees)
                position = usages[region].callers[step]
                weights[region][position] = max(inside, weights[region][position])
        total = weights[entry][usages[entry].during > target].sum() or 1
        return {region: weights[region] / total for region in weights}


def _calibrate(region: Region, frame: Frame, tops: list[int]) -> None:
    """Charges each caller whatever the memory model counts there beyond the plan's arrays."""
    steps, plan = region.steps, region.given
    numbers = [frame.graph.number[steps.instructions[step]] for step in plan.sequence[:-1]]
    beyond = {n: tops[n] - own for n, own in zip(numbers, plan.usage.tolist(), strict=False)}
    held = median([size for n, size in beyond.items() if n not in frame.callees] or [0])
    during = plan.usage.copy()
    for position, number in enumerate(numbers):
        if number in frame.callees:
            region.extra[plan.sequence[position]] = beyond[number] - held
            during[position] += beyond[number] - held
    region.own_top = during.max()
