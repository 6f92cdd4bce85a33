"""What to change in a program, for people."""

import sys
from collections.abc import Iterator, Sequence

from rich.table import Table
from rich.text import Text

from hlo_opt.diagnostics import printable
from hlo_opt.passes.framework.analyses import Analyses
from hlo_opt.reports.advice.ranking import Advice, Piece
from hlo_opt.reports.terminal import WIDTH, Part, render
from hlo_opt.reports.view import View
from hlo_opt.units import format_bytes


def advice_table(analyses: Analyses, view: View) -> str:
    """Away from a terminal nothing is wrapped, so that a search finds whole names."""
    width = WIDTH if view.to_terminal else sys.maxsize
    return render(*advice_parts(analyses, view), to_terminal=view.to_terminal, width=width)


def advice_parts(analyses: Analyses, view: View) -> list[Part]:
    advice, module = analyses.once(Advice), analyses.module
    pieces, needs = advice.pieces(view.fit), format_bytes(advice.needed)
    title = f"{module.name} needs {needs} at its peak"
    caveats = []
    if not module.is_compiled:
        title = f"{module.name} is expected to need about {needs} once it is compiled"
        caveats = ["Only estimates: the module is lowered. For the real figures, use compiled HLO."]
    shown = pieces if view.fit is not None else pieces[: view.top]
    return [
        Text(printable(title), style="bold"),
        *caveats,
        verdict(advice.needed, [piece.effect.saves_bytes for piece in pieces], view.fit),
        *[printable(line) for n, p in enumerate(shown, 1) for line in _lines(n, p, advice, view)],
        *_frontier(advice),
        printable(_floor(advice)),
    ]


def in_one_line(piece: Piece) -> str:
    change, saved = piece.change, format_bytes(piece.effect.saves_bytes)
    where = f", at {change.source}" if change.source else ""
    return f"To save {saved}{_price(piece)}{where}: {change.text}"


def verdict(needed: int, savings: Sequence[int], fit: int | None) -> str:
    if fit is None:
        return "Each saving is for that change alone." if savings else "No change saves much."
    if needed <= fit:
        return f"It fits {format_bytes(fit)} already."
    left = needed - sum(savings)
    if left <= fit:
        return f"To fit {format_bytes(fit)}, do all of this, which leaves {format_bytes(left)}."
    rest = f"All of this leaves {format_bytes(left)}: do it and ask again, or use"
    return (
        f"Nothing was found that fits {format_bytes(fit)}. {rest if savings else 'Use'} a smaller"
        " batch or more devices."
    )


def _price(piece: Piece) -> str:
    time = piece.effect.extra_time
    return f" for {abs(time):.1%} {'more' if time > 0 else 'less'} time" if abs(time) > 5e-4 else ""


def _lines(number: int, piece: Piece, advice: Advice, view: View) -> Iterator[str]:
    change, effect = piece
    where = f", at {change.source}" if change.source else ""
    yield ""
    yield f"{number}. Save {format_bytes(effect.saves_bytes)}{_price(piece)}{where}"
    yield f"   {change.text}"
    if view.fit is None:
        at = f", at {effect.next_peak}" if effect.next_peak else ""
        yield f"   The peak is then {format_bytes(advice.needed - effect.saves_bytes)}{at}."


def _frontier(advice: Advice) -> Iterator[Part]:
    yield ""
    if len(advice.frontier) > 1:
        yield "With no change to the source, rematerialize reaches:"
        table = Table(box=None, pad_edge=False)
        table.add_column("peak", justify="right", no_wrap=True)
        table.add_column("time", justify="right", no_wrap=True)
        table.add_column("it recomputes most of", overflow="fold")
        for saves, time, sources in advice.frontier[1:]:
            lines = printable(", ".join(sources))
            table.add_row(format_bytes(advice.needed - saves), f"{time:+.1%}", lines)
        yield table


def _floor(advice: Advice) -> str:
    size, fixed, step = advice.floor
    has_rest = step and size > fixed and format_bytes(size) != format_bytes(fixed)
    rest = f", and one step, at {step}, needs the rest at once" if has_rest else ""
    return (
        f"No recomputation gets under {format_bytes(size)}: arguments and outputs take"
        f" {format_bytes(fixed)}{rest}."
    )
