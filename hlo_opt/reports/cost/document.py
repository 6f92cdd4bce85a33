"""What a module costs, for scripts."""

import copy
import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from hlo_opt.cost.hardware import Timing
from hlo_opt.cost.model import CostAnalysis
from hlo_opt.passes.framework.analyses import Analyses
from hlo_opt.reports.cost.collectives import collective_rows
from hlo_opt.reports.cost.utilization import utilization
from hlo_opt.reports.document import document_head
from hlo_opt.reports.report import Report

if TYPE_CHECKING:
    from hlo_opt.profiles.measurement import Measurement

XLA_FIGURES = "flops", "transcendentals", "bytes_accessed"
_UNKNOWN_KEYS = "instruction", "computation", "reason", "source"


class InstructionRow(NamedTuple):
    """The keys of `cost-json` and the columns of `cost-csv`."""

    name: str
    computation: str
    opcode: str
    shape: str
    executions: int
    flops: int
    matmul_flops: int
    transcendentals: int
    bytes_accessed: int
    collective_bytes: int
    optimal_seconds: float | None
    bound: str | None
    op_name: str | None
    phase: str | None
    scope: str | None
    source: str | None
    function: str | None
    predicted_seconds: float | None
    measured_seconds: float | None
    async_seconds: float | None
    profiled_seconds: float | None  # in all runs, on all devices
    events: int | None


class CostReport(Report):
    """Later edits to the module do not change it."""

    def __init__(self, analyses: Analyses) -> None:
        analysis, device, measured = analyses.cost, analyses.timed_device, analyses.measured
        self._head = {**document_head(analyses), "device": device and device.name}
        self._rows = list(instruction_rows(analyses))
        seconds = device and math.fsum([row.optimal_seconds or 0 for row in self._rows])
        predicted = math.fsum([row.predicted_seconds or 0 for row in self._rows])
        self._totals = {
            **analysis.total.figures(),
            "optimal_seconds": seconds,
            "predicted_seconds": predicted if analyses.times else None,
            "measured_seconds": measured.seconds if measured else None,
            "async_seconds": measured.async_seconds if measured else None,
        }
        used = utilization(analyses)
        self._time = {
            "profile": _profile(measured, analysis) if measured else None,
            "mfu": used.mfu if used else None,
            "hfu": used.hfu if used else None,
            "collectives": [row._asdict() for row in collective_rows(analyses)],
        }
        self._xla_totals = analysis.xla_total
        self._unknown = [
            (
                instruction.name,
                instruction.parent.name,
                why,
                analyses.provenance.source(instruction),
            )
            for instruction, why in analysis.unknown.items()
        ]

    def to_dict(self) -> dict[str, Any]:
        """The `cost-json` document."""
        return {
            **self._head,
            "context": dict(self._head["context"]),
            "complete": not self._unknown,
            "totals": dict(self._totals),
            "xla_totals": {figure: getattr(self._xla_totals, figure) for figure in XLA_FIGURES},
            "unknown": [dict(zip(_UNKNOWN_KEYS, row, strict=True)) for row in self._unknown],
            **copy.deepcopy(self._time),
            "instructions": [row._asdict() for row in self._rows],
        }


def _profile(measured: "Measurement", analysis: CostAnalysis) -> dict[str, Any]:
    return {
        "runs": measured.runs,
        "devices": measured.devices,
        "step_seconds": measured.step_seconds,
        "idle_seconds": measured.idle_seconds,
        "unattributed_seconds": measured.unattributed_seconds,
        "interval_seconds": measured.interval_seconds,
        "unattributed": [
            {"name": name, "measured_seconds": seconds, "profiled_seconds": total, "events": events}
            for name, (seconds, total, events, _) in measured.unattributed.items()
        ],
        "trip_counts": {loop.name: trips for loop, trips in analysis.counted_trips.items()},
        "warnings": list(measured.warnings),
    }


def instruction_rows(analyses: Analyses) -> Iterator[InstructionRow]:
    analysis, device, provenance = analyses.cost, analyses.timed_device, analyses.provenance
    times, measured = analyses.times, analyses.measured
    for instruction, executions, cost in analysis.rows():
        timing = device.timing(instruction, cost) if device else Timing()
        trail = provenance.trail(instruction)
        runs = analysis.runs[instruction.parent].on_devices
        seconds, total, events, later = measured.of(instruction) if measured else [None] * 4
        yield InstructionRow(
            name=instruction.name,
            computation=instruction.parent.name,
            opcode=instruction.opcode,
            shape=instruction.shape.plain.text,
            executions=executions,
            **cost.figures(),
            optimal_seconds=timing.seconds if device else None,
            bound=timing.bound,
            op_name=provenance.op_name(instruction),
            phase=trail.phase,
            scope=trail.label("scope"),
            source=trail.source,
            function=trail.function,
            predicted_seconds=times.of(instruction) * runs if times else None,
            measured_seconds=seconds,
            async_seconds=later,
            profiled_seconds=total,
            events=events,
        )
