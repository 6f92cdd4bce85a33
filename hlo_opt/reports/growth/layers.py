"""One name for repeated layers, whose scopes differ only in their numbers."""

import re
from collections.abc import Collection
from itertools import groupby

_NUMBER = r"(?<![0-9])([0-9]{1,9})(?![0-9])"
_MOST_RANGES = 4


def without_numbers(scope: str) -> tuple[str, ...]:
    """What its repeats have in common."""
    return tuple(re.split(_NUMBER, scope)[::2])


def folded(scopes: Collection[str]) -> str:
    """As `layer_{0-11}/mlp`. They must be the same without their numbers."""
    columns = zip(*(re.split(_NUMBER, scope) for scope in scopes), strict=True)
    return "".join(texts[0] if len(set(texts)) == 1 else _ranges(texts) for texts in columns)


def _ranges(texts: Collection[str]) -> str:
    numbers = enumerate(sorted(set(map(int, texts))))
    runs = [[n for _, n in run] for _, run in groupby(numbers, lambda pair: pair[1] - pair[0])]
    spelled = [f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs]
    if len(spelled) > _MOST_RANGES:
        spelled[_MOST_RANGES - 1 : -1] = ["..."]
    return f"{{{','.join(spelled)}}}"
