"""What a module costs, for a spreadsheet."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from itertools import islice

from hlo_opt.cost.figures import FIGURES
from hlo_opt.cost.model import CostAnalysis
from hlo_opt.diagnostics import printable
from hlo_opt.ir.graph import Instruction
from hlo_opt.passes.framework.analyses import Analyses
from hlo_opt.reports.cost.document import InstructionRow, instruction_rows
from hlo_opt.reports.cost.groups import grouped, merged, unknown_by_group
from hlo_opt.reports.view import View

# A spreadsheet would take these for a formula, a number or a date.
_NOT_TEXT = r"\s*[=+\-@.\d]"
_TIMES = "predicted_seconds", "measured_seconds", "async_seconds", "lost_seconds"


def cost_csv(analyses: Analyses, view: View) -> str:
    """A row for each instruction, or for each group. The last column marks the lower bounds.

    `top` keeps the costliest, and then those whose cost is unknown, since they could cost more.
    """
    key, top = view.group_by, view.top
    if key:
        columns = [key, *FIGURES, "optimal_seconds", "bound", *_TIMES]
        rows = _by_group(analyses, key, top)
    else:
        columns, rows = list(InstructionRow._fields), _by_instruction(analyses, top)
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow([*columns, "unknown"])
    writer.writerows(map(_cell, row) for row in rows)
    return text.getvalue()


def _by_instruction(analyses: Analyses, top: int | None) -> Iterator[Iterable[object]]:
    analysis = analyses.cost
    instructions = (row.instruction for row in analysis.rows())
    rows: Iterable[tuple[InstructionRow, Instruction]]
    rows = zip(instruction_rows(analyses), instructions, strict=True)
    if top:
        rows = sorted(rows, key=lambda pair: _expense(pair[0]), reverse=True)
    for rank, (row, instruction) in enumerate(rows):
        if top is None or rank < top or _holds_unknown(analysis, instruction):
            yield [*row, analysis.unknown.get(instruction) or _why_lower(analysis, [instruction])]
    for name, (seconds, total, events, _) in (
        analyses.measured.unattributed.items() if analyses.measured else ()
    ):
        cells = {"measured_seconds": seconds, "profiled_seconds": total, "events": events}
        yield [f"({name})", *map(cells.get, InstructionRow._fields[1:]), None]


def _expense(row: InstructionRow) -> tuple[float, ...]:
    optimal = row.optimal_seconds or 0
    taken = (row.measured_seconds or 0) + (row.async_seconds or 0)
    return max(taken - optimal, 0), optimal, row.flops, row.bytes_accessed


def _by_group(analyses: Analyses, key: str, top: int | None) -> Iterator[Iterable[object]]:
    analysis, device, provenance = analyses.cost, analyses.timed_device, analyses.provenance
    groups = {group.label: group for group in grouped(analyses, key)}
    unknown = unknown_by_group(analysis, provenance, key)
    holders = [k for k in unknown if any(_holds_unknown(analysis, i) for i in unknown[k])]
    for label in dict.fromkeys([*islice(groups, top), *holders]):
        group = groups.get(label) or merged(label, [])
        why = _why_lower(analysis, unknown.get(label, ()))
        optimal = [device and group.seconds, group.bound]
        predicted = group.predicted_seconds if analyses.times else None
        times = group.measured_seconds, group.async_seconds, group.lost_seconds
        measured = times if analyses.measured else [None] * len(times)
        yield [label, *group.total.figures().values(), *optimal, predicted, *measured, why]


def _holds_unknown(analysis: CostAnalysis, instruction: Instruction) -> bool:
    """Whether its row is the one that stands for an unknown cost: its own, or one that it fuses."""
    culprit = analysis.lower_bounds.get(instruction)
    return culprit is not None and (culprit is instruction or culprit.parent not in analysis.runs)


def _why_lower(analysis: CostAnalysis, instructions: Iterable[Instruction]) -> str | None:
    culprits = list(dict.fromkeys(filter(None, map(analysis.lower_bounds.get, instructions))))
    if not culprits:
        return None
    first = culprits[0]
    others = f" and {len(culprits) - 1} more" if len(culprits) > 1 else ""
    named = f"%{first.name}{analysis.at_line(first)}"
    return f"a lower bound, because of {named} ({analysis.unknown[first]}){others}"


def _cell(value: object) -> object:
    if not isinstance(value, str):
        return value
    return "'" + printable(value) if re.match(_NOT_TEXT, value) else printable(value)
