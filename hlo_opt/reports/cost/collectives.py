"""A module's collectives, and whether its schedule hides them."""

import re
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import accumulate
from typing import NamedTuple

from hlo_opt.cost.collectives import TRANSFERS, group_size, kind_of
from hlo_opt.cost.figures import FREE
from hlo_opt.cost.model import CostAnalysis
from hlo_opt.cost.opcode_counts import counted_as
from hlo_opt.ir.asynchronous import next_steps
from hlo_opt.ir.graph import Computation, Instruction
from hlo_opt.ir.opcodes import CONTROL_FLOW_OPCODES, IDLE_OPCODES
from hlo_opt.passes.framework.analyses import Analyses
from hlo_opt.reports.cost.operations import NO_OPERATION, operations_of

_WORTH_A_LOOK = TRANSFERS | {"custom-call", "fusion"}


class CollectiveRow(NamedTuple):
    """The keys of `collectives` in `cost-json`."""

    instruction: str
    opcode: str
    kind: str  # the opcode without `-start`, or what a custom call stands for
    group_size: int | None
    executions: int
    bytes: int | None  # that one device receives, in all its executions
    overlapped: bool | None  # None without a schedule
    source: str | None
    predicted_seconds: float | None
    measured_seconds: float | None
    overlapped_share: float | None  # of its measured time, on a GPU

    @property
    def overlap_in_words(self) -> str:
        if self.overlapped_share is not None:
            return f"{self.overlapped_share:.0%}"
        return {True: "yes", False: "no", None: "?"}[self.overlapped]


def collective_rows(analyses: Analyses) -> list[CollectiveRow]:
    """In the order of the instructions."""
    analysis, measured = analyses.cost, analyses.measured
    found = [(row, each) for row in analysis.rows() for each in _collectives_in(row.instruction)]
    if not found:
        return []
    operations, overlap, rows = operations_of(analyses), _Overlap(analysis), []
    timed = {step for row, _ in found for step in operations.get(row[0], NO_OPERATION).steps}
    shares = measured.overlapped_shares(timed) if measured else {}
    for (step, executions, cost), collective in found:
        if collective is not step:
            cost = dict(analysis.costs_in(collective.parent))[collective].times(executions)
        # A fusion's time counts once, however many collectives it has.
        steps, predicted, seconds, _ = operations.pop(step, NO_OPERATION)
        is_known = collective not in analysis.unknown
        # What a custom call says of its groups may be unreadable.
        is_by_rule = is_known and not analysis.assumptions.cost_of(collective)
        has_groups = collective.opcode != "custom-call" or is_by_rule
        rows.append(
            CollectiveRow(
                instruction=step.name,
                opcode=collective.opcode,
                kind=kind_of(collective),
                group_size=group_size(collective, analysis.partitioning) if has_groups else None,
                executions=executions,
                bytes=cost.collective_bytes if is_known else None,
                overlapped=overlap.of(step, collective),
                source=analyses.provenance.source(step),
                predicted_seconds=predicted * executions if analyses.times else None,
                measured_seconds=seconds if measured else None,
                overlapped_share=shares.get(steps[0]) if steps else None,
            )
        )
    return rows


def costliest_first(rows: Iterable[CollectiveRow]) -> list[CollectiveRow]:
    return sorted(
        rows,
        key=lambda r: (-(r.measured_seconds or 0), -(r.predicted_seconds or 0), -(r.bytes or 0)),
    )


def _collectives_in(step: Instruction) -> Iterator[Instruction]:
    """Itself, or those that it fuses."""
    pending = [step]
    for each in pending:
        if each.opcode == "fusion":
            pending += [i for i in each.callees[0] if i.opcode in _WORTH_A_LOOK]
        elif _is_collective(each):
            yield each


def _is_collective(instruction: Instruction) -> bool:
    if instruction.opcode == "recv":
        return not instruction.attributes["is_host_transfer"]
    return instruction.opcode in _WORTH_A_LOOK and counted_as(instruction) in TRANSFERS


class _Overlap:
    def __init__(self, analysis: CostAnalysis) -> None:
        self._analysis = analysis
        self._work_before = cache(self._count_work)
        self._starts = {
            site.callees[0]: site
            for computation in analysis.runs
            for site in computation.call_sites
            if site.opcode == "async-start"
        }

    def of(self, step: Instruction, collective: Instruction) -> bool | None:
        """Whether the schedule has work between its start and its done."""
        schedule = self._analysis.module.schedule
        start = done = self._starts.get(step.parent, step)
        if schedule is None or start.parent not in schedule:
            return None
        if "chain_id" in dict(collective.attributes["frontend_attributes"]):
            return True  # a TPU goes on with it inside the fusions that follow
        if not start.opcode.endswith(("-start", "recv")):
            return False
        configs = start.attributes["backend_config"] + collective.attributes["backend_config"]
        if re.search(r'"is_sync":\s*true', configs):
            return False
        while later := next_steps(done):
            done = later[0]
        work = self._work_before(start.parent)
        # Without a done beside it, it goes on into a loop's next trip.
        return done is start or work[done] > work[start]

    def _count_work(self, computation: Computation) -> dict[Instruction, int]:
        """For each instruction, how many before it compute."""
        assert self._analysis.module.schedule
        costs = dict(self._analysis.costs_in(computation))
        sequence = self._analysis.module.schedule.sequence(computation)

        def computes(step: Instruction) -> bool:
            if (
                step.opcode in IDLE_OPCODES
                or step.opcode.endswith("-start")
                or _is_collective(step)
            ):
                return False
            is_unknown = step in self._analysis.unknown
            return costs[step] != FREE or step.opcode in CONTROL_FLOW_OPCODES or is_unknown

        return dict(zip(sequence, accumulate(map(computes, sequence), initial=0), strict=False))
