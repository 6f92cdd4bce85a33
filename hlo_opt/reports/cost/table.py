"""What a module costs and where, for people."""

from collections.abc import Iterator, Sequence
from itertools import islice

from rich.cells import cell_len, set_cell_size
from rich.table import Table
from rich.text import Text

from hlo_opt.analysis.partitioning import is_fused
from hlo_opt.cost.hardware import Device
from hlo_opt.cost.library_calls import is_attention
from hlo_opt.cost.model import CostAnalysis
from hlo_opt.diagnostics import counted, printable
from hlo_opt.ir.graph import Instruction
from hlo_opt.passes.framework.analyses import Analyses
from hlo_opt.reports.cost.groups import Group, choose_groups, first_of, merged
from hlo_opt.reports.document import stage_in_words
from hlo_opt.reports.terminal import WIDTH, Part, render
from hlo_opt.reports.view import View
from hlo_opt.units import format_bytes, format_count, format_seconds

DEFAULT_ROWS = 15
_OPERATION_WIDTH = 20
_GAP = 2  # between columns
_LEAST_UNKNOWN_SHOWN = 10


def cost_table(analyses: Analyses, view: View) -> str:
    return render(*cost_parts(analyses, view), to_terminal=view.to_terminal)


def cost_parts(analyses: Analyses, view: View) -> list[Part]:
    analysis, device, top = analyses.cost, analyses.device, view.top
    key, groups, remarks = choose_groups(analyses, device, view.group_by)
    whole = merged("", groups)
    return [
        Text(printable(f"Cost of {analysis.module.name}"), style="bold"),
        stage_in_words(analysis.module),
        whose_figures(analysis),
        *map(printable, what_is_unknown(analysis, top)),
        "",
        _totals(analysis),
        *([printable(_time(whole, device))] if device else []),
        "",
        _breakdown(key, first_of(groups, top or DEFAULT_ROWS), whole, device),
        "",
        *remarks,
        *how_counted(analysis, device),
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


def _time(whole: Group, device: Device) -> str:
    return (
        f"Optimal time on {device.name}: {format_seconds(whole.seconds)}, of which"
        f" {format_seconds(whole.compute_seconds)} is bound by compute and"
        f" {format_seconds(whole.memory_seconds)} by memory."
    )


def _breakdown(key: str, groups: Sequence[Group], whole: Group, device: Device | None) -> Table:
    totals = [group.total for group in groups]
    columns = {
        "mostly": [_shortened(group.main_operation, _OPERATION_WIDTH) for group in groups],
        "flops": [format_count(total.flops) for total in totals],
        "share": [_share(total.flops, whole.total.flops) for total in totals],
        "bytes": [format_bytes(total.bytes_accessed) for total in totals],
    }
    if key == "opcode":
        del columns["mostly"]
    if whole.total.collective_bytes:
        columns["received"] = [format_bytes(total.collective_bytes) for total in totals]
    if device:
        columns["time"] = [format_seconds(group.seconds) for group in groups]
        columns["bound"] = [group.bound or "" for group in groups]
    taken = sum(max(map(cell_len, [heading, *cells])) + _GAP for heading, cells in columns.items())
    columns = {key: [_shortened(group.label, WIDTH - taken) for group in groups], **columns}
    table = Table(box=None, pad_edge=False)
    for heading in columns:
        is_text = heading in (key, "mostly", "bound")
        table.add_column(heading, justify="left" if is_text else "right", no_wrap=True)
    for row in zip(*columns.values(), strict=True):
        table.add_row(*row)
    return table


def _share(part: int, whole: int) -> str:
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


def how_counted(analysis: CostAnalysis, device: Device | None) -> Iterator[str]:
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
    if any(instruction.opcode == "conditional" for instruction in instructions):
        yield "Of each conditional, the branch with the most flops counts."
    if device is None:
        yield "Add --device for the time, and for what bounds it."
    elif analysis.total.collective_bytes:
        yield "The time leaves out the links between devices."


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
