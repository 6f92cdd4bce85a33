"""Turns rich's tables into text: coloured for a terminal, and otherwise plain."""

import io

from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

WIDTH = 100

Part = str | Text | Table  # what a notebook can show too


def render(*parts: RenderableType, to_terminal: bool, width: int = WIDTH) -> str:
    text = io.StringIO()
    # Names from a module must not be taken for markup.
    console = Console(
        file=text,
        width=width,
        force_terminal=to_terminal,
        force_jupyter=False,  # in a notebook, rich would show the text itself and return none
        markup=False,
        emoji=False,
        highlight=False,
    )
    for part in parts:
        console.print(part)
    return "".join(f"{line.rstrip()}\n" for line in text.getvalue().splitlines())
