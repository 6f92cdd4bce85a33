"""One page about a module. It has no script, and needs no other file.

Each part has a function here that gathers its facts, and a template of the same name.
"""

import os
from collections.abc import Mapping
from functools import cache
from typing import Any

import jinja2

from hlo_opt.diagnostics import printable
from hlo_opt.memory.peak import IDLE, UnboundedError
from hlo_opt.passes.framework.analyses import Analyses
from hlo_opt.reports.advice.document import AdviceReport
from hlo_opt.reports.advice.table import verdict
from hlo_opt.reports.cost.collectives import collective_rows, costliest_first
from hlo_opt.reports.cost.groups import Group, choose_groups, merged, ranked_by
from hlo_opt.reports.cost.sentences import time_in_words
from hlo_opt.reports.cost.table import how_counted, what_is_unknown, whose_figures
from hlo_opt.reports.cost.utilization import utilization
from hlo_opt.reports.document import document_head, stage_in_words
from hlo_opt.reports.html import charts
from hlo_opt.reports.html.live_rows import LiveRows
from hlo_opt.reports.memory.origins import ROLES, Origins
from hlo_opt.reports.memory.table import (
    capacity_of,
    caveats_of,
    other_space_notes,
    verdict_of,
    waste_notes,
)
from hlo_opt.reports.view import View
from hlo_opt.units import format_bytes, format_count, format_seconds

DEFAULT_ROWS = 12  # in sight; the rest opens on a click
MOST_LISTED = 4000  # rows of cost, and arrays. Smaller ones are summed, to keep the file small
MOST_ADVISED = 100_000  # instructions. For more, advice takes minutes and gigabytes


def html_page(analyses: Analyses, view: View) -> str:
    try:
        is_followed = not analyses.peak.is_summarized
    except UnboundedError:
        is_followed = False
    is_wanted = analyses.module.instruction_count <= MOST_ADVISED or view.fit is not None
    advice = AdviceReport(analyses, view.fit).to_dict() if is_followed and is_wanted else None
    return page_with(analyses, view, advice)


def page_with(analyses: Analyses, view: View, advice: Mapping[str, Any] | None) -> str:
    """`advice` is the `advice-json` document."""
    head, rows = document_head(analyses), view.top or DEFAULT_ROWS
    listed, capacity = max(rows, MOST_LISTED), capacity_of(analyses)
    may_donate = not advice or any(piece["kind"] == "donate" for piece in advice["advice"])
    template = environment().get_template("report.html")
    return template.render(
        name=head["module"],
        file=os.path.basename(head["file"] or ""),
        context=head["context"],
        stage=stage_in_words(analyses.module),
        device=analyses.device,
        capacity=capacity,
        cost=_cost(analyses, view.group_by, rows, listed),
        memory=_memory(analyses, view.group_by, rows, listed, may_donate),
        advice=_advice(advice, capacity) if advice else None,
        is_too_large=analyses.module.instruction_count > MOST_ADVISED,
        rows_in_sight=rows,
    )


def _cost(analyses: Analyses, asked_key: str | None, rows: int, listed: int) -> dict[str, Any]:
    analysis, device = analyses.cost, analyses.timed_device
    key, groups, remarks = choose_groups(analyses, asked_key)
    whole, is_measured = merged("", groups), analyses.measured is not None
    element_type = analysis.total.matmul_type or "f32"
    rest, unlisted = groups[rows:], groups[listed:]

    def length(group: Group) -> float:
        """Of its bar."""
        return group.seconds + group.lost_seconds if analyses.times else ranked_by(analyses)(group)

    return {
        "total": analysis.total,
        "whose": whose_figures(analysis),
        "unknown": list(what_is_unknown(analysis, listed)) if analysis.unknown else [],
        "key": key,
        "groups": groups[:listed],
        "whole": whole,
        "longest": max(map(length, [*groups[:rows], merged("", rest)])),
        "device": device,
        "is_predicted": analyses.times is not None,
        "measured": analyses.measured,
        "utilization": utilization(analyses),
        "sentences": list(time_in_words(analyses, whole)),
        "amount": ranked_by(analyses),
        "collectives": costliest_first(collective_rows(analyses))[:listed],
        "rest": merged(f"{len(rest):,} more", rest) if rest else None,
        "unlisted": merged(f"{len(unlisted):,} smaller", unlisted) if unlisted else None,
        "element_type": device and device.name_of(element_type),
        "roofline": charts.roofline(groups, device, element_type, is_measured),
        "remarks": [*remarks, *how_counted(analyses)],
    }


def _memory(
    analyses: Analyses, asked_key: str | None, rows: int, listed: int, may_donate: bool
) -> dict[str, Any] | None:
    try:
        peak = analyses.peak
    except UnboundedError:
        return None
    origins, (step, place) = Origins(analyses.provenance, peak), peak.moment
    live = LiveRows(peak, origins, asked_key, rows, listed)
    sampled = charts.sampled_steps(peak.usage, step)
    by_role = peak.usage_by(origins.role, sampled)
    layers = {role: by_role.get(role, [0] * len(sampled)) for role in ROLES}
    if peak.is_allocation:
        layers[IDLE] = [max(peak.bytes - peak.usage[each], 0) for each in sampled]
    return {
        "bytes": peak.bytes,
        "step": step,
        "steps": len(peak.usage),
        "instruction": place.instruction.name,
        "trail": origins.trail_at(place),
        "chart": charts.timeline(layers, len(peak.usage), step, peak.bytes, capacity_of(analyses)),
        "roles": live.bytes_by_role(peak.live_arrays),
        "has_metadata": analyses.provenance.has_metadata,
        "key": live.key,
        "rows": live.rows(),
        "verdict": list(verdict_of(analyses)),
        "remarks": [
            *caveats_of(analyses),
            *waste_notes(peak, origins, may_donate),
            *other_space_notes(analyses),
        ],
    }


def _advice(document: Mapping[str, Any], capacity: int | None) -> dict[str, Any]:
    frontier, floor = document["frontier"], document.get("floor_bytes")
    plans = [(p["peak_bytes"], p["extra_time"]) for p in frontier if p["extra_time"] is not None]
    needed, fit = frontier[0]["peak_bytes"], document["fit_bytes"]
    return {
        "peak_bytes": needed,
        "is_expected": document["expected_peak_bytes"] is not None,
        "verdict": verdict(needed, [change["saves_bytes"] for change in document["advice"]], fit),
        "adds_up": fit is not None,
        "changes": document["advice"],
        "plans": plans,
        "lowest": frontier[-1] if len(frontier) > 1 else None,
        "floor_bytes": floor,
        "chart": charts.frontier(plans, floor, capacity) if len(plans) > 1 else None,
    }


@cache
def environment() -> jinja2.Environment:
    made = jinja2.Environment(
        loader=jinja2.PackageLoader("hlo_opt.reports.html"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        finalize=_finalized,
    )
    made.globals.update(width=charts.WIDTH, height=charts.HEIGHT)
    made.filters.update(
        extra_time=_extra_time,
        bytes=format_bytes,
        amount=format_count,
        seconds=format_seconds,
        exactly="{:,}".format,
        share=lambda part, whole: f"{part / whole if whole else 0:.1%}",
        points=lambda points: " ".join(f"{x:.1f},{y:.1f}" for x, y in points),
    )
    return made


def _extra_time(share: float | None) -> str:
    if share is None:
        return "an unknown change in time"
    if not round(share, 3):
        return "no more time"
    return f"{abs(share):.1%} {'more' if share > 0 else 'less'} time"


def _finalized(value: object) -> object:
    """Markup, which is a kind of `str`, comes from our own macros and stays as it is."""
    if type(value) is str:
        return printable(value)
    return round(value, 1) if isinstance(value, float) else value
