"""How the modules of two dump folders differ. Two files are the case of one pair."""

from collections.abc import Iterator
from typing import Any

from hlo_opt.diagnostics import counted, printable
from hlo_opt.diff.listing import Line
from hlo_opt.diff.pairing import Pairing
from hlo_opt.diff.report import GROWING, DiffReport, figures_of, name_of, total_line
from hlo_opt.ir.module import Module
from hlo_opt.reports.document import SCHEMA_VERSION
from hlo_opt.reports.summary import PEAK


def documents(
    pairing: Pairing, allow_unknown: bool, group_by: str | None
) -> Iterator[dict[str, Any]]:
    yield from (DiffReport(pair, allow_unknown, group_by).to_dict() for pair in pairing.pairs)
    yield from (_unpaired_document(module, is_new=False) for module in pairing.only_old)
    yield from (_unpaired_document(module, is_new=True) for module in pairing.only_new)


def lines(
    pairing: Pairing, allow_unknown: bool, group_by: str | None, top: int | None
) -> Iterator[Line]:
    """A line for each module that differs, then their reports, by how far the peak moved."""
    different = [pair for pair in pairing.pairs if pair.verdict(allow_unknown) is False]
    reports = [DiffReport(pair, allow_unknown, group_by) for pair in different]
    reports.sort(key=_how_different, reverse=True)
    is_several = bool(len(pairing.pairs) > 1 or pairing.only_old or pairing.only_new)
    if is_several:
        for report in reports:
            text, colour = total_line(PEAK, *report.metrics[PEAK])
            name = report.comparison.new.module.name
            yield printable(f"changed  {name}: {' '.join(text.split())}"), colour
        for word, modules in ("added", pairing.only_new), ("removed", pairing.only_old):
            yield from ((printable(f"{word:8} {m.name}: {name_of(m)}"), None) for m in modules)
        if same := len(pairing.pairs) - len(different):
            yield f"same     {counted(same, 'module')}", None
    for report in reports:
        if is_several:
            yield "", None
        yield from report.lines(top)


def _how_different(report: DiffReport) -> list[int]:
    pairs = [report.metrics[metric] for metric in (PEAK, *GROWING)]
    return [abs((new or 0) - (old or 0)) for old, new in pairs]


def _unpaired_document(module: Module, is_new: bool) -> dict[str, Any]:
    """For a module that only one of two folders has: a pair's keys, null for the other side."""
    figures = figures_of(module)
    head, side = figures.head, "new" if is_new else "old"
    return {
        "schema": SCHEMA_VERSION,
        **(head if is_new else dict.fromkeys(head)),
        "old": None if is_new else head,
        "same": False,
        "hidden_constants": None,
        "header": [],
        "instructions": [],
        "complete": figures.is_complete,
        "metrics": {
            name: {"old": None, "new": None, side: n} for name, n in figures.metrics.items()
        },
        "group_by": None,
        "growth": dict.fromkeys(GROWING),
    }
