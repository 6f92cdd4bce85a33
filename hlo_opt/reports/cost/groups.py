"""A cost, added up by `--group-by`."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from operator import add, attrgetter
from typing import NamedTuple

from hlo_opt.analysis.provenance import NO_GROUP, Provenance, Trail, needs_metadata
from hlo_opt.cost.executions import ONCE, CallContext, Runs
from hlo_opt.cost.figures import FREE, Cost, add_up
from hlo_opt.cost.hardware import Device, Timing
from hlo_opt.cost.model import CostAnalysis
from hlo_opt.ir.graph import Computation, Instruction
from hlo_opt.passes.framework.analyses import Analyses
from hlo_opt.reports.cost.operations import NO_OPERATION, operations_of

# A function's cost is split between its callers, and call paths can be exponentially many. Once
# this many instructions beyond the module's own have been visited, costs are no longer split.
_SPARE_REPEATS = 50_000
_HEAVY = "dot", "convolution", "scatter", "gather", "reduce"


class Group(NamedTuple):
    label: str
    costliest: Instruction | None  # None if it is several groups, merged, or events without one
    total: Cost = FREE
    compute_seconds: float = 0.0  # of its compute-bound instructions
    memory_seconds: float = 0.0
    predicted_seconds: float = 0.0
    measured_seconds: float = 0.0
    async_seconds: float = 0.0  # in a CPU's thread pool alone
    lost_seconds: float = 0.0  # by how much those two pass the optimal time

    @property
    def taken_seconds(self) -> float:
        return self.measured_seconds + self.async_seconds

    @property
    def seconds(self) -> float:
        return self.compute_seconds + self.memory_seconds

    @property
    def bound(self) -> str | None:
        """What bounds most of its time."""
        if not self.seconds:
            return None
        return "compute" if self.compute_seconds > self.memory_seconds else "memory"

    @property
    def main_operation(self) -> str:
        """The opcode of its costliest instruction, or whatever says more."""
        if self.costliest is None:
            return ""
        if self.costliest.opcode == "fusion":
            inside = {instruction.opcode for instruction in self.costliest.callees[0].instructions}
            return next((f"fused {opcode}" for opcode in _HEAVY if opcode in inside), "fusion")
        return self.costliest.attributes.get("custom_call_target") or self.costliest.opcode


class _Share(NamedTuple):
    """What an instruction adds to a group, for one of its callers."""

    instruction: Instruction
    cost: Cost
    predicted_seconds: float
    measured_seconds: float
    async_seconds: float


def choose_groups(analyses: Analyses, asked: str | None) -> tuple[str, list[Group], list[str]]:
    """The key, its groups, and why the key is not the one expected."""
    if asked and not needs_metadata(asked):
        return asked, grouped(analyses, asked), []
    # Of a profile, the first question is which line is slow.
    keys = ["source", "scope", "instruction"] if analyses.measured else ["scope", "source", "shape"]
    problem = "The module has no metadata"
    if analyses.provenance.has_metadata:
        for key in [asked] if asked else keys[:-1]:
            groups = grouped(analyses, key)
            own = [group for group in groups if group.costliest]
            amounts = [g.taken_seconds if analyses.measured else g.total.flops for g in own]
            unnamed = sum([n for n, g in zip(amounts, own, strict=True) if g.label == NO_GROUP])
            says_enough = asked or 2 * unnamed <= sum(amounts)
            if says_enough and any(group.label != NO_GROUP for group in own):
                return key, groups, []
        most = "of the time" if analyses.measured else "flops"
        problem = f"The module's metadata gives no {asked or f'scope or source for most {most}'}"
    return keys[-1], grouped(analyses, keys[-1]), [f"{problem}, so rows are grouped by {keys[-1]}."]


def grouped(analyses: Analyses, key: str) -> list[Group]:
    """Costliest first: by the time lost, or else by time, or else by flops.

    What is free is left out. Events that joined no instruction have groups of their own.
    """
    found: defaultdict[str, list[_Share]] = defaultdict(list)
    for label, share in _shares(analyses, key):
        found[label].append(share)
    groups = [_group(label, shares, analyses.timed_device) for label, shares in found.items()]
    for name, row in analyses.measured.unattributed.items() if analyses.measured else ():
        seconds = row.seconds
        groups.append(Group(f"({name})", None, measured_seconds=seconds, lost_seconds=seconds))
    return sorted(groups, key=_expense, reverse=True)


def ranked_by(analyses: Analyses) -> Callable[[Group], float]:
    """The figure that `grouped` sorts by first. Without a device, all measured time is lost."""
    if analyses.measured:
        return attrgetter("lost_seconds")
    return attrgetter("seconds" if analyses.times else "total.flops")


def _expense(group: Group) -> tuple[float, ...]:
    times = group.lost_seconds, group.taken_seconds, group.seconds
    return *times, group.total.flops, group.total.bytes_accessed


def _shares(analyses: Analyses, key: str) -> Iterator[tuple[str, _Share]]:
    analysis, provenance = analyses.cost, analyses.provenance
    operations = operations_of(analyses)
    seen: set[Computation] = set()
    for computation, trail, runs in visits(analysis, provenance, key):
        # Events do not say which caller they ran for. A branch that is not counted has some too.
        executions = analysis.runs[computation].executions
        part = runs.executions / executions if executions else float(computation not in seen)
        seen.add(computation)
        for instruction, cost in analysis.costs_in(computation):
            steps, predicted, measured, later = operations.get(instruction, NO_OPERATION)
            if (runs.on_devices and cost != FREE) or (measured and part):
                label = provenance.group(instruction, key, trail)
                if key == "instruction" and steps:
                    label = "/".join([step.name for step in steps])
                cost = cost if runs == ONCE else cost.times(*runs)
                times = predicted * runs.on_devices, measured * part, later * part
                yield label, _Share(instruction, cost, *times)


def unknown_by_group(
    analysis: CostAnalysis, provenance: Provenance, key: str
) -> dict[str, list[Instruction]]:
    """The groups that are lower bounds, each with the instructions that make it one."""
    found: defaultdict[str, list[Instruction]] = defaultdict(list)
    culprits = analysis.lower_bounds
    for computation, trail, _ in visits(analysis, provenance, key) if culprits else ():
        for instruction, cost in analysis.costs_in(computation):
            does_work = cost != FREE or instruction.callees or instruction in analysis.unknown
            if does_work and instruction in culprits:
                found[provenance.group(instruction, key, trail)].append(instruction)
    return found


def first_of(groups: Sequence[Group], count: int) -> list[Group]:
    """The first groups, and then one that adds up all the others."""
    rest = groups[count:]
    return [*groups[:count], *([merged(f"{len(rest):,} more (see --top)", rest)] if rest else [])]


def merged(label: str, groups: Sequence[Group]) -> Group:
    return Group(
        label,
        None,
        add_up([group.total for group in groups]),
        math.fsum([group.compute_seconds for group in groups]),
        math.fsum([group.memory_seconds for group in groups]),
        math.fsum([group.predicted_seconds for group in groups]),
        math.fsum([group.measured_seconds for group in groups]),
        math.fsum([group.async_seconds for group in groups]),
        math.fsum([group.lost_seconds for group in groups]),
    )


def _group(label: str, shares: Sequence[_Share], device: Device | None) -> Group:
    instructions, costs, predicted, measured, later = zip(*shares, strict=True)
    timings: list[Timing] = list(map(device.timing, instructions, costs)) if device else []
    compute = math.fsum([seconds for seconds, bound in timings if bound == "compute"])
    memory = math.fsum([seconds for seconds, bound in timings if bound == "memory"])
    taken = tuple(map(add, measured, later))
    amounts = taken if any(taken) else costs
    times = compute, memory, math.fsum(predicted), math.fsum(measured), math.fsum(later)
    lost = max(math.fsum(taken) - compute - memory, 0.0)
    return Group(label, instructions[amounts.index(max(amounts))], add_up(costs), *times, lost)


def visits(
    analysis: CostAnalysis, provenance: Provenance, key: str
) -> Iterator[tuple[Computation, Trail | None, Runs]]:
    """A function that two layers call gives each of them its share."""
    if not needs_metadata(key):
        yield from ((computation, None, runs) for computation, runs in analysis.runs.items())
        return
    arrivals: defaultdict[CallContext, dict[Trail | None, Runs]] = defaultdict(dict)
    arrivals[analysis.entry_context][Trail()] = ONCE
    room = _SPARE_REPEATS + sum(map(len, analysis.module.computations))
    for context in analysis.entry_context.with_callees():
        for trail, runs in arrivals.pop(context).items():
            yield context.computation, trail, runs
            for call in context.calls:
                known = arrivals[call.context]
                below = trail and provenance.callee_trail(call.site, trail)
                if known and below not in known:
                    room -= len(call.context.computation)
                    below = below if room >= 0 else None
                known[below] = known.get(below, Runs()).plus(call.runs_for(runs))
