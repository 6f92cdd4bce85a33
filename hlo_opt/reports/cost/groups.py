"""A cost, added up by `--group-by`."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from hlo_opt.analysis.provenance import NO_GROUP, Provenance, Trail, needs_metadata
from hlo_opt.cost.executions import ONCE, CallContext, Runs
from hlo_opt.cost.figures import FREE, Cost, add_up
from hlo_opt.cost.hardware import Device, Timing
from hlo_opt.cost.model import CostAnalysis
from hlo_opt.ir.graph import Computation, Instruction
from hlo_opt.passes.framework.analyses import Analyses

# A function's cost is split between its callers, and call paths can be exponentially many. Once
# this many instructions beyond the module's own have been visited, costs are no longer split.
_SPARE_REPEATS = 50_000
_HEAVY = "dot", "convolution", "scatter", "gather", "reduce"


class Group(NamedTuple):
    label: str
    costliest: Instruction | None  # None if it is several groups, merged
    total: Cost
    compute_seconds: float  # of its compute-bound instructions
    memory_seconds: float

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


def choose_groups(
    analyses: Analyses, device: Device | None, asked: str | None
) -> tuple[str, list[Group], list[str]]:
    """The key, its groups, and why the key is not the one expected."""
    analysis, provenance = analyses.cost, analyses.provenance
    if asked and not needs_metadata(asked):
        return asked, grouped(analysis, provenance, asked, device), []
    problem = "The module has no metadata"
    if provenance.has_metadata:
        for key in [asked] if asked else ["scope", "source"]:
            groups = grouped(analysis, provenance, key, device)
            unnamed = sum([group.total.flops for group in groups if group.label == NO_GROUP])
            says_enough = asked or 2 * unnamed <= analysis.total.flops
            if says_enough and any(group.label != NO_GROUP for group in groups):
                return key, groups, []
        problem = f"The module's metadata gives no {asked or 'scope or source for most flops'}"
    groups = grouped(analysis, provenance, "shape", device)
    return "shape", groups, [f"{problem}, so rows are grouped by shape."]


def grouped(
    analysis: CostAnalysis, provenance: Provenance, key: str, device: Device | None
) -> list[Group]:
    """Costliest first: by time on a device, and otherwise by flops. What is free is left out."""
    found: defaultdict[str, tuple[list[Instruction], list[Cost]]] = defaultdict(lambda: ([], []))
    for computation, trail, runs in visits(analysis, provenance, key):
        for instruction, cost in analysis.costs_in(computation):
            if runs.on_devices and cost != FREE:
                instructions, costs = found[provenance.group(instruction, key, trail)]
                instructions.append(instruction)
                costs.append(cost if runs == ONCE else cost.times(*runs))
    groups = [_group(label, *contents, device) for label, contents in found.items()]
    return sorted(groups, key=lambda g: (-g.seconds, -g.total.flops, -g.total.bytes_accessed))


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
    )


def _group(
    label: str, instructions: list[Instruction], costs: list[Cost], device: Device | None
) -> Group:
    timings: list[Timing] = list(map(device.timing, instructions, costs)) if device else []
    compute = math.fsum([seconds for seconds, bound in timings if bound == "compute"])
    memory = math.fsum([seconds for seconds, bound in timings if bound == "memory"])
    return Group(label, instructions[costs.index(max(costs))], add_up(costs), compute, memory)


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
            for site, callee, each in context.calls:
                known = arrivals[callee]
                below = trail and provenance.callee_trail(site, trail)
                if known and below not in known:
                    room -= len(callee.computation)
                    below = below if room >= 0 else None
                known[below] = known.get(below, Runs()).plus(runs.times(each))
