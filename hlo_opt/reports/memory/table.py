"""How much memory a module needs and what holds it, for people."""

import shutil
import sys
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from rich.cells import cell_len
from rich.table import Table
from rich.text import Text

from hlo_opt.analysis.frameworks import HOW_TO_DONATE
from hlo_opt.analysis.provenance import NO_GROUP, needs_metadata
from hlo_opt.diagnostics import HloError, printable
from hlo_opt.ir.stage import COMPILED
from hlo_opt.memory.peak import IDLE, LiveArray, Peak
from hlo_opt.memory.sizes import space_name
from hlo_opt.passes.framework.analyses import Analyses
from hlo_opt.reports.document import certain_stage, document_head, stage_in_words
from hlo_opt.reports.memory.document import bytes_on_device
from hlo_opt.reports.memory.groups import (
    DEFAULT_KEY,
    LiveGroup,
    bytes_by_kind,
    example_of,
    live_groups,
    ranked,
    total_bytes,
)
from hlo_opt.reports.memory.origins import IDLE_LABEL, SAVED, Origins
from hlo_opt.reports.terminal import Part, render
from hlo_opt.reports.view import View
from hlo_opt.units import format_bytes

if TYPE_CHECKING:
    from hlo_opt.reports.advice.ranking import Advice

DEFAULT_ROWS = 10
_LEAST_WIDTH = 80
_LEAST_ROOM = 16  # for a row's example
_PLURALS = {"temporary": "temporaries", IDLE: IDLE}
_ROWS = 4
_COLUMNS = 64
_BLOCKS = " ▁▂▃▄▅▆▇█"
_WORTH_A_REMARK = 50  # a fiftieth of the peak
_MOST_ADVISED = 8000  # instructions. For more, advice would take most of the report's time
_LEAST_ADVISED = 1 << 20  # bytes


def memory_table(analyses: Analyses, view: View) -> str:
    """Away from a terminal nothing is wrapped or shortened, so that a search finds whole names."""
    columns = shutil.get_terminal_size().columns if view.to_terminal else sys.maxsize
    width = max(columns, _LEAST_WIDTH)
    return render(*memory_parts(analyses, view, width), to_terminal=view.to_terminal, width=width)


def memory_parts(analyses: Analyses, view: View, width: int = sys.maxsize) -> list[Part]:
    module, peak, key = analyses.module, analyses.peak, view.group_by or DEFAULT_KEY
    origins = Origins(analyses.provenance, peak)
    live_arrays = peak.live_arrays
    groups = live_groups(live_arrays, key, view.top or DEFAULT_ROWS, origins)
    advice = _quick_advice(analyses)
    may_donate = not advice or any(change.kind == "donate" for change, _ in advice.changes)
    remarks = [*waste_notes(peak, origins, may_donate), *other_space_notes(analyses)]
    if needs_metadata(key) and all(group.label in (NO_GROUP, IDLE_LABEL) for group in groups):
        remarks.append(f"The module's metadata gives no {key} for these. Try --group-by=shape.")
    return [
        Text(printable(f"{module.name} needs {_exact(peak.bytes)} at its peak"), style="bold"),
        *map(printable, verdict_of(analyses)),
        *map(printable, _summary(peak, live_arrays, origins)),
        *caveats_of(analyses),
        stage_in_words(module),
        "\n".join(plot(peak.usage, peak.moment[0])),
        _table(groups, key, origins, width),
        *map(printable, remarks),
        *map(printable, _last_line(peak, advice)),
    ]


def _quick_advice(analyses: Analyses) -> "Advice | None":
    peak = analyses.peak
    is_slow = analyses.module.instruction_count > _MOST_ADVISED or peak.is_summarized
    if is_slow or peak.bytes < _LEAST_ADVISED:
        return None
    from hlo_opt.reports.advice.ranking import Advice

    try:
        return analyses.once(Advice)
    except HloError:  # assumptions that are wrong for this module, which its memory does not need
        return None


def _last_line(peak: Peak, advice: "Advice | None") -> Iterator[str]:
    if advice and advice.changes:
        from hlo_opt.reports.advice.table import in_one_line

        yield f"{in_one_line(advice.changes[0])} --emit=advice has more."
    elif peak.bytes >= _LEAST_ADVISED:
        yield "For what to change, run with --emit=advice."


def _summary(peak: Peak, live_arrays: Sequence[LiveArray], origins: Origins) -> Iterator[str]:
    step, place = peak.moment
    running, trail = place.instruction, origins.trail_at(place)
    inside = f" in %{running.parent.name}" if place.frame.caller else ""
    steps = len(peak.usage) - 1
    facts = [f"step {min(step + 1, steps):,} of {steps:,}", trail.phase, trail.source]
    yield f"  at %{running.name}{inside} ({', '.join(filter(None, facts))})"
    yield "  = " + " + ".join(
        f"{_PLURALS.get(kind, kind + 's')} {format_bytes(size)}"
        for kind, size in bytes_by_kind(live_arrays).items()
        if size or kind not in ("constant", IDLE)
    )
    temporaries = [array for array in live_arrays if array.kind == "temporary"]
    phases = ranked(temporaries, lambda array: origins.trail(array).phase)
    if any(phase for phase, _ in phases):
        shares = (f"{phase or 'other'} {format_bytes(total_bytes(held))}" for phase, held in phases)
        yield f"  temporaries by phase: {', '.join(shares)}"
    if saved := total_bytes(array for array in temporaries if origins.role(array) == SAVED):
        yield f"  {format_bytes(saved)} is saved for the backward pass"


def _table(groups: Sequence[LiveGroup], key: str, origins: Origins, width: int) -> Table:
    whole = sum([group.size for group in groups])
    is_padded = any(r.padding for group in groups if group.kind for r in group.arrays)
    headings = "live", *["unpadded"] * is_padded, "share", "arrays"

    def cells(group: LiveGroup) -> list[str]:
        size, arrays = group.size, group.arrays
        unpadded = [format_bytes(size - sum(r.padding for r in arrays))] * is_padded
        figures = format_bytes(size), *unpadded, f"{size / whole:.0%}", f"{len(arrays):,}"
        return [*figures, group.kind, printable(group.label)]

    rows = list(map(cells, groups))
    columns = zip([*headings, "kind", key], *rows, strict=True)
    room = max(width - sum(max(map(cell_len, column)) + 2 for column in columns), _LEAST_ROOM)

    table = Table(box=None, pad_edge=False)
    for heading in headings:
        table.add_column(heading, justify="right", no_wrap=True)
    table.add_column("kind", no_wrap=True)
    table.add_column(key, overflow="fold")
    table.add_column("for example", no_wrap=True)
    for row, group in zip(rows, groups, strict=True):
        example = example_of(group.arrays, key, origins, room) if group.kind else "see --top"
        table.add_row(*row, example)
    return table


def _exact(size: int) -> str:
    return format_bytes(size) + (f" ({size:,} bytes)" if size >= 1024 else "")


def plot(usage: Sequence[int], peak_step: int) -> list[str]:
    """A column shows the highest of its steps, so no spike is lost. The scale starts at zero."""
    count, top, eighths = len(usage), max(usage), len(_BLOCKS) - 1
    firsts = [column * count // _COLUMNS for column in range(_COLUMNS + 1)]
    spans = [range(first, max(first + 1, firsts[n + 1])) for n, first in enumerate(firsts[:-1])]
    heights = [-(-max(usage[s.start : s.stop]) * _ROWS * eighths // (top or 1)) for s in spans]
    labels = [format_bytes(top), *[""] * (_ROWS - 2), "0"]
    lines = []
    for label, row in zip(labels, reversed(range(_ROWS)), strict=True):
        cells = [_BLOCKS[max(0, min(height - row * eighths, eighths))] for height in heights]
        lines.append(f"{label:>9} │{''.join(cells)}")
    marked = next(column for column, span in enumerate(spans) if peak_step in span)
    lines.append(f"{'':9} └{'─' * marked}^{'─' * (_COLUMNS - marked - 1)}")
    return lines


def capacity_of(analyses: Analyses) -> int | None:
    """The memory of the device that was named, if the module's figures are one device's."""
    device, partitioning = analyses.device, analyses.partitioning
    is_comparable = partitioning.per_device or partitioning.devices == 1
    return device.memory_bytes if device and is_comparable else None


def verdict_of(analyses: Analyses) -> Iterator[str]:
    """What to expect of a lowered module, and whether it fits the device that was named."""
    needed, device, expected = analyses.peak.bytes, analyses.device, analyses.expected_peak
    if expected:
        needed = expected.peak_bytes
        host = f", and {format_bytes(expected.host_bytes)} on the host" * bool(expected.host_bytes)
        yield f"Expect about {format_bytes(needed)} once it is fused and scheduled{host}."
    if device and (capacity := capacity_of(analyses)):
        on_device = bytes_on_device(analyses)
        spare, likely = capacity - (on_device or needed), "probably " * (on_device is None)
        room = f"the {format_bytes(capacity)} of {device.name}"
        if spare >= 0:
            yield f"It {likely}fits {room}, with {format_bytes(spare)} to spare."
        else:
            yield f"It {likely}does not fit {room}: it is {format_bytes(-spare)} over."


def caveats_of(analyses: Analyses) -> Iterator[str]:
    peak, context = analyses.peak, document_head(analyses)["context"]
    stage = certain_stage(context)
    lacks = ["unscheduled"] * (not context["scheduled"]) + ["unfused"] * (stage != COMPILED)
    if stage is None and context["scheduled"]:
        yield "Only an estimate if the module is really a lowered one: it is scheduled but unfused."
    elif lacks:
        reason = " and ".join(lacks)
        yield f"Only an estimate: the module is {reason}. For the real figure, use compiled HLO."
    if analyses.is_for_another_platform and analyses.device:
        compiled_for = str(analyses.module.platform).upper()
        yield f"It was compiled for a {compiled_for}, and may need more on {analyses.device.name}."
    if context["devices"] > 1:
        whose = "one device's" if context["per_device"] else "the whole program's, not yet split"
        yield f"It runs on {context['devices']} devices, and these figures are {whose}."
    elif context["per_device"]:
        yield "It is partitioned, and these figures are one device's."
    if stage == COMPILED and not peak.is_allocation and not peak.is_summarized:
        yield "Its compiler is not known, so this is what is live, without gaps between arrays."
    if peak.is_summarized:
        yield "Only an estimate: calls are too many to follow, so repeats count as the first did."


def waste_notes(peak: Peak, origins: Origins, may_donate: bool) -> Iterator[str]:
    """Donating gains nothing where temporaries use the outputs' space anyway."""
    least, live_arrays = max(1, peak.bytes // _WORTH_A_REMARK), peak.live_arrays
    if (padding := sum(array.padding for array in live_arrays)) >= least:
        worst = max(live_arrays, key=lambda array: array.padding)
        data = worst.size - worst.padding
        yield (
            f"Tile padding takes {format_bytes(padding)} of the peak. Most is in"
            f" %{worst.place.instruction.name}, {worst.shape}: {format_bytes(worst.size)}"
            f" for {format_bytes(data)} of data ({worst.size / max(data, 1):.1f}x)."
        )
    if may_donate and (size := total_bytes(missed := peak.missed_donations())) >= least:
        largest = origins.description(max(missed, key=lambda array: array.size))
        yield (
            f"{format_bytes(size)} of outputs have the shapes of parameters that are not donated,"
            f" such as {largest}. If the caller is done with those, donate them"
            f" ({HOW_TO_DONATE[origins.provenance.framework]})."
        )
    if peak.is_allocation and peak.constant_bytes >= least:
        yield f"Constants take another {format_bytes(peak.constant_bytes)}, as part of the code."


def other_space_notes(analyses: Analyses) -> Iterator[str]:
    if spaces := analyses.peak.other_spaces:
        yield "Other memory spaces peak at: " + ", ".join(
            f"{format_bytes(size)} in {space_name(space, analyses.module.platform)}"
            for space, size in spaces.items()
        )
