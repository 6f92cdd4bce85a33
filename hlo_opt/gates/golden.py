"""Compares an output with its golden file."""

import difflib
import re

from hlo_opt.diagnostics import HloError, Source, printable

_MOST_LINES = 200  # of a diff
_MOST_COMPARED = 2000  # lines from the first difference on; difflib is quadratic at worst
_CONTEXT = 3


def golden_error(path: str, texts: tuple[str, str] | None) -> HloError | None:
    """For a file whose bytes differ from the output. `texts` has both, unless they are binary."""
    lines = []
    if texts:
        expected, actual = map(_lines, texts)
        if expected == actual:
            return None
        lines = [f"--- {path}", "+++ the output", *_diff(expected, actual)]
    headline = "the output differs from it; if that is intended, run again with --update"
    return HloError("\n".join([headline, *map(printable, lines)]), source=Source(path, ""))


def _lines(text: str) -> list[str]:
    """Editors and commit hooks trim the ends of lines and of files, so those do not count."""
    return [line.rstrip() for line in text.rstrip().split("\n")]


def _diff(old: list[str], new: list[str]) -> list[str]:
    first = next((n for n, (a, b) in enumerate(zip(old, new, strict=False)) if a != b), None)
    start = max((min(len(old), len(new)) if first is None else first) - _CONTEXT, 0)
    end = start + _MOST_COMPARED
    is_partial = max(len(old), len(new)) > end
    lines = list(difflib.unified_diff(old[start:end], new[start:end], n=_CONTEXT))[2:]
    heads = [number for number, line in enumerate(lines) if line.startswith("@@")]
    for number in heads:  # they count from `start`, and give lengths that are of no use here
        firsts = [start + max(int(n), 1) for n in re.findall(r"[-+](\d+)", lines[number])]
        lines[number] = "@@ -{} +{} @@".format(*firsts)
    if is_partial and len(heads) > 1:
        del lines[heads[-1] :]  # the last hunk may show only where the comparison stopped
    if is_partial or len(lines) > _MOST_LINES:
        return [*lines[:_MOST_LINES], "... and perhaps more. hlo-diff shows what matters."]
    return lines
