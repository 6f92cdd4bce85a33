"""What a module costs, for scripts."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from hlo_opt.cost.hardware import Timing
from hlo_opt.passes.framework.analyses import Analyses
from hlo_opt.reports.document import document_head
from hlo_opt.reports.report import Report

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


class CostReport(Report):
    """Later edits to the module do not change it."""

    def __init__(self, analyses: Analyses) -> None:
        analysis, device = analyses.cost, analyses.device
        self._head = {**document_head(analyses), "device": device and device.name}
        self._rows = list(instruction_rows(analyses))
        seconds = device and math.fsum([row.optimal_seconds or 0 for row in self._rows])
        self._totals = {**analysis.total.figures(), "optimal_seconds": seconds}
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
            "instructions": [row._asdict() for row in self._rows],
        }


def instruction_rows(analyses: Analyses) -> Iterator[InstructionRow]:
    analysis, device, provenance = analyses.cost, analyses.device, analyses.provenance
    for instruction, executions, cost in analysis.rows():
        timing = device.timing(instruction, cost) if device else Timing()
        trail = provenance.trail(instruction)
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
        )
