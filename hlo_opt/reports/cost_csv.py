"""What a module costs, for a spreadsheet."""

import csv
import io
import re
from collections.abc import Iterable
from itertools import islice

from hlo_opt.analysis.cost.analysis import CostAnalysis
from hlo_opt.analysis.cost.devices import Device
from hlo_opt.analysis.cost.figures import FIGURES
from hlo_opt.analysis.provenance import Provenance
from hlo_opt.printable import printable
from hlo_opt.reports.cost import InstructionRow, instruction_rows
from hlo_opt.reports.cost_groups import grouped

# A spreadsheet would take these for a formula, a number or a date.
_NOT_TEXT = r"\s*[=+\-@.\d]"

_Sheet = tuple[list[str], Iterable[Iterable[object]]]  # headings and rows


def cost_csv(
    analysis: CostAnalysis, device: Device | None, key: str | None, top: int | None
) -> str:
    """A row for each instruction, or for each group. `top` keeps only the dearest."""
    columns, rows = (
        _by_group(analysis, device, key) if key else _by_instruction(analysis, device, top)
    )
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(columns)
    writer.writerows(map(_cell, row) for row in islice(rows, top))
    return text.getvalue()


def _by_instruction(analysis: CostAnalysis, device: Device | None, top: int | None) -> _Sheet:
    reasons = (analysis.unknown.get(row.instruction) for row in analysis.rows())
    rows: Iterable[tuple[InstructionRow, str | None]]
    rows = zip(instruction_rows(analysis, device), reasons, strict=True)
    if top:
        rows = sorted(rows, key=lambda pair: _dearness(pair[0]), reverse=True)
    return [*InstructionRow._fields, "unknown"], ([*row, reason] for row, reason in rows)


def _dearness(row: InstructionRow) -> tuple[float, int, int]:
    return row.optimal_seconds or 0, row.flops, row.bytes_accessed


def _by_group(analysis: CostAnalysis, device: Device | None, key: str) -> _Sheet:
    groups = grouped(analysis, Provenance(analysis.module), key, device)
    rows = ([g.label, *g.total.figures().values(), device and g.seconds, g.bound] for g in groups)
    return [key, *FIGURES, "optimal_seconds", "bound"], rows


def _cell(value: object) -> object:
    if not isinstance(value, str):
        return value
    return "'" + printable(value) if re.match(_NOT_TEXT, value) else printable(value)
