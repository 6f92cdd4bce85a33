"""Turns the parts of a terminal's report into HTML for a notebook's cell.

Styles are inline and set no background, so they suit a dark theme and touch no other cell.
"""

from collections.abc import Iterable, Sequence
from html import escape
from itertools import groupby

from rich.table import Table
from rich.text import Text

from hlo_opt.reports.terminal import Part

# Without these, a notebook sets what is between the two `$` of `__cublas$lt$matmul` as a formula.
_NO_FORMULAS = "tex2jax_ignore mathjax_ignore"
# Jupyter gives `pre` the page's font, in which neither columns nor the plot would line up.
_LINES = (
    "font-family:Menlo,Consolas,'DejaVu Sans Mono',monospace;font-size:13px;line-height:1.25;"
    "white-space:pre-wrap;word-break:normal;overflow-wrap:anywhere;margin:0.6em 0"
)
_STYLES = {
    "bold": "font-weight:bold",
    "cyan": "color:#1b8fa6",
    "green": "color:#2a9147",
    "red": "color:#e0443e",
}


def notebook_html(parts: Sequence[Part]) -> str:
    blocks = []
    for is_table, run in groupby(parts, lambda part: isinstance(part, Table)):
        if is_table:
            blocks += [_table(table) for table in run if isinstance(table, Table)]
        elif lines := "\n".join(map(_text, run)).strip("\n"):
            blocks.append(f'<pre style="{_LINES}">{lines}</pre>')
    return f'<div class="hlo-opt {_NO_FORMULAS}">{"".join(blocks)}</div>'


def _text(part: object) -> str:
    style = _STYLES.get(str(part.style)) if isinstance(part, Text) else None
    return f'<span style="{style}">{escape(str(part))}</span>' if style else escape(str(part))


def _table(table: Table) -> str:
    def row(tag: str, cells: Iterable[object]) -> str:
        html = ""
        for column, cell in zip(table.columns, cells, strict=True):
            wrapping = "white-space:nowrap" if column.justify == "right" else "white-space:normal"
            html += f'<{tag} style="text-align:{column.justify};{wrapping}">{_text(cell)}</{tag}>'
        return f"<tr>{html}</tr>"

    head = row("th", [column.header for column in table.columns]) if table.show_header else ""
    rows = zip(*[column.cells for column in table.columns], strict=True)
    body = "".join(row("td", cells) for cells in rows)
    return f'<table style="margin:0.6em 0"><thead>{head}</thead><tbody>{body}</tbody></table>'
