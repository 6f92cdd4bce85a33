"""What a module costs and where, for people."""

from collections.abc import Iterator, Sequence
from itertools import islice

from rich.cells import cell_len, set_cell_size
from rich.table import Table
from rich.text import Text

from hlo_opt.analysis.partitioning import is_fused
from hlo_opt.cost.library_calls import is_attention
from hlo_opt.cost.model import CostAnalysis
from hlo_opt.diagnostics import counted, printable
from hlo_opt.ir.graph import Instruction
from hlo_opt.passes.framework.analyses import Analyses
from hlo_opt.reports.cost.collectives import collective_rows, costliest_first
from hlo_opt.reports.cost.groups import Group, choose_groups, first_of, grouped, merged, ranked_by
from hlo_opt.reports.cost.sentences import how_timed, time_in_words
from hlo_opt.reports.document import stage_in_words
from hlo_opt.reports.terminal import WIDTH, Part, render
from hlo_opt.reports.view import View
from hlo_opt.units import format_bytes, format_count, format_seconds

DEFAULT_ROWS = 15
_SLOWEST_ROWS = 5
_COLLECTIVE_ROWS = 10
_OPERATION_WIDTH = 20
_SOURCE_WIDTH = 30
_GAP = 2  # between columns
_LEAST_UNKNOWN_SHOWN = 10


def cost_table(analyses: Analyses, view: View) -> str:
    return render(*cost_parts(analyses, view), to_terminal=view.to_terminal)


def cost_parts(analyses: Analyses, view: View) -> list[Part]:
    analysis, top = analyses.cost, view.top
    key, groups, remarks = choose_groups(analyses, view.group_by)
    whole = merged("", groups)
    return [
        Text(printable(f"Cost of {analysis.module.name}"), style="bold"),
        stage_in_words(analysis.module),
        whose_figures(analysis),
        *map(printable, what_is_unknown(analysis, top)),
        "",
        _totals(analysis),
        *map(printable, time_in_words(analyses, whole)),
        "",
        _breakdown(analyses, key, first_of(groups, top or DEFAULT_ROWS), whole),
        "",
        *([] if view.group_by or key == "instruction" else _slowest(analyses, len(groups), top)),
        *_collectives(analyses, top or _COLLECTIVE_ROWS),
        *remarks,
        *how_counted(analyses),
    ]


def _totals(analysis: CostAnalysis) -> Table:
    true, xla = analysis.total, analysis.xla_total
    table = Table("", box=None, pad_edge=False)
    for heading in "one run", "exactly", "XLA's figure":
        table.add_column(heading, justify="right", overflow="fold")
    for label, spell, amount, xla_amount in (
        ("flops", format_count, true.flops, xla.flops),
        ("matmul flops", format_count, true.matmul_flops, None),
        ("transcendentals", format_count, true.transcendentals, xla.transcendentals),
        ("bytes accessed", format_bytes, true.bytes_accessed, xla.bytes_accessed),
        ("collective bytes", format_bytes, true.collective_bytes, None),
    ):
        xla_figure = "" if xla_amount is None else spell(xla_amount)
        table.add_row(label, spell(amount), f"{amount:,}", xla_figure)
    return table


def _breakdown(analyses: Analyses, key: str, groups: Sequence[Group], whole: Group) -> Table:
    """The share stands beside the column that the rows are sorted by, and is of that."""

    def seconds(field: str) -> list[str]:
        return [format_seconds(getattr(group, field)) for group in groups]

    totals, device, amount = [g.total for g in groups], analyses.timed_device, ranked_by(analyses)
    columns = {key: [group.label for group in groups]}
    if key != "opcode":
        columns["mostly"] = [_shortened(group.main_operation, _OPERATION_WIDTH) for group in groups]
    share = {"share": [_share(amount(group), amount(whole)) for group in groups]}
    flops = {"flops": [format_count(total.flops) for total in totals]}
    sizes = {"bytes": [format_bytes(total.bytes_accessed) for total in totals]}
    if whole.total.collective_bytes:
        sizes["received"] = [format_bytes(total.collective_bytes) for total in totals]
    bound = {"bound": [group.bound or "" for group in groups]}
    if not analyses.measured:
        timed = {**flops, **sizes, "time": seconds("seconds"), **share, **bound}
        return _table(columns | (timed if analyses.times else flops | share | sizes))
    if key == "instruction":
        source = analyses.provenance.source
        columns |= _sources([source(g.costliest) if g.costliest else None for g in groups])
    columns["measured"] = seconds("measured_seconds")
    if whole.async_seconds:
        columns["async"] = seconds("async_seconds")
    if device is None:
        columns |= {"both": seconds("taken_seconds")} if whole.async_seconds else {}
        return _table(columns | share | flops | {"bytes": sizes["bytes"]}, ["bytes", "flops"])
    columns |= {"optimal": seconds("seconds"), "lost": seconds("lost_seconds"), **share, **bound}
    return _table(columns, ["bound", "mostly"] if key == "instruction" else [])


def _slowest(analyses: Analyses, rows: int, top: int | None) -> list[Part]:
    """Unless they are just the `rows` that the report has already."""
    if not analyses.measured:
        return []
    groups = grouped(analyses, "instruction")
    if len(groups) <= rows:
        return []
    shown = first_of(groups, top or _SLOWEST_ROWS)
    return [_breakdown(analyses, "instruction", shown, merged("", groups)), ""]


def _collectives(analyses: Analyses, count: int) -> list[Part]:
    rows = costliest_first(collective_rows(analyses))
    if not rows:
        return []
    shown, rest = rows[:count], len(rows[count:])
    columns = {
        "instruction": [row.instruction for row in shown],
        "collective": [row.kind for row in shown],
        **_sources([row.source for row in shown]),
        "devices": [str(row.group_size or "?") for row in shown],
        "count": [format_count(row.executions) for row in shown],
        "received": ["?" if row.bytes is None else format_bytes(row.bytes) for row in shown],
        "overlapped": [row.overlap_in_words for row in shown],
    }
    if analyses.measured:
        columns["measured"] = [format_seconds(row.measured_seconds or 0) for row in shown]
    elif analyses.times:
        columns["predicted"] = [format_seconds(row.predicted_seconds or 0) for row in shown]
    more = [f"and {counted(rest, 'more collective')} (see --top)"] * bool(rest)
    return [_table(columns, ["instruction"] * all(r.source for r in shown)), *more, ""]


def _table(columns: dict[str, list[str]], spare: Sequence[str] = ()) -> Table:
    """The first column gets the room that the others leave. If that is too little, `spare` go."""
    widths = {heading: max(map(cell_len, [heading, *cells])) for heading, cells in columns.items()}
    for heading in spare:
        if sum(widths.values()) + _GAP * (len(widths) - 1) > WIDTH:
            del columns[heading], widths[heading]
    first, *others = columns
    room = WIDTH - sum([widths[heading] + _GAP for heading in others])
    columns[first] = [_shortened(label, room) for label in columns[first]]
    table = Table(box=None, pad_edge=False)
    for heading in columns:
        is_text = heading in (first, "mostly", "bound", "source", "collective", "overlapped")
        table.add_column(heading, justify="left" if is_text else "right", no_wrap=True)
    for row in zip(*columns.values(), strict=True):
        table.add_row(*row)
    return table


def _sources(sources: Sequence[str | None]) -> dict[str, list[str]]:
    """A column of files and lines without their folders, if there are any."""
    names = [(source or "").rpartition("/")[2] for source in sources]
    return {"source": [_shortened(name, _SOURCE_WIDTH) for name in names]} if any(names) else {}


def _share(part: float, whole: float) -> str:
    return f"{part / whole:.1%}" if whole else ""


def _shortened(text: str, width: int) -> str:
    """A path's end says the most, and a shape's or a name's start."""
    text = printable(text)
    if cell_len(text) <= width:
        return text
    head = max(width // 4 if "/" in text else width * 2 // 3, 1)
    # A wide character takes two cells.
    start, end = set_cell_size(text, head), set_cell_size(text[::-1], max(width - head - 3, 0))
    return f"{start}...{end[::-1]}"


def whose_figures(analysis: CostAnalysis) -> str:
    devices = analysis.partitioning.devices
    if analysis.partitioning.per_device:
        over = f" over {devices} devices" if devices > 1 else ""
        return f"These figures are one device's: the module is partitioned{over}."
    if devices == 1:
        return "These figures are the whole program's."
    return (
        f"These figures are the whole program's, not yet split over its {devices} devices."
        " Collective bytes are one device's, and lack what the partitioner will add."
    )


def how_counted(analyses: Analyses) -> Iterator[str]:
    analysis = analyses.cost
    if is_fused(analysis.module):
        yield "The module is fused: values that stay inside a fusion are not counted as bytes."
    elif not (analysis.module.is_compiled and analysis.module.platform):
        yield "The module is not fused, so bytes and time are overstated. Compiled HLO has fewer."
    if stale := analysis.stale_trip_counts:
        loop, annotated = next(iter(stale.items()))
        others = f" and {counted(len(stale) - 1, 'other loop')}" if len(stale) > 1 else ""
        yield printable(
            f"The known_trip_count of {_located(loop, analysis)} ({annotated}){others}"
            " is provably wrong, and is ignored."
        )
    opcodes = "conditional", "convolution", "custom-call"
    instructions = [i for c in analysis.costs for i in c.instructions if i.opcode in opcodes]
    if any("dim_labels" in instruction.attributes for instruction in instructions):
        yield (
            "Convolutions count no products with padding, as in XLA."
            " Padding that a compiler has made part of an array does count."
        )
    if any(map(is_attention, instructions)):
        yield "Fused attention counts masked scores too, and no recomputation in its backward pass."
    if analysis.declared_kernels:
        yield "Kernels' declared flops are not among the matmul flops, unless --assume says so."
    are_counted = {analysis.is_counted(i) for i in instructions if i.opcode == "conditional"}
    if are_counted == {False}:
        yield "Of each conditional, the branch with the most flops counts."
    elif are_counted:
        otherwise = ", or else that with the most flops" * (False in are_counted)
        yield f"Of each conditional, the branches that ran count{otherwise}."
    yield from map(printable, how_timed(analyses))


def what_is_unknown(analysis: CostAnalysis, top: int | None) -> Iterator[str]:
    if not analysis.unknown:
        yield "Nothing is unknown."
        return
    count, shown = len(analysis.unknown), max(top or 0, _LEAST_UNKNOWN_SHOWN)
    yield f"The totals are lower bounds, with {counted(count, 'cost')} unknown (see --assume):"
    for instruction, reason in islice(analysis.unknown.items(), shown):
        yield f"  {_located(instruction, analysis)}: {reason}"
    if count > shown:
        yield f"  and {count - shown} more (see --top)"


def _located(instruction: Instruction, analysis: CostAnalysis) -> str:
    inside = "" if instruction.parent is analysis.module.entry else f" in {instruction.parent.name}"
    return instruction.name + inside + analysis.at_line(instruction)
