"""Pairs the items of two versions of a list, such as a tuple's operands."""

from collections.abc import Callable, Hashable, Sequence
from difflib import SequenceMatcher
from itertools import takewhile
from typing import TypeVar

Item = TypeVar("Item")

_WINDOW = 2000  # difflib takes quadratic time, so it sees this many items at once


def aligned(
    olds: Sequence[Item], news: Sequence[Item], key: Callable[[Item], Hashable]
) -> list[tuple[Item, Item]]:
    """The pairs of two lists that differ by insertions, deletions and replacements."""
    old_keys, new_keys = list(map(key, olds)), list(map(key, news))
    pairs: list[tuple[Item, Item]] = []
    i = j = 0
    while i < len(olds) and j < len(news):
        matcher = SequenceMatcher(None, old_keys[i : i + _WINDOW], new_keys[j : j + _WINDOW])
        blocks = matcher.get_opcodes()
        if max(len(olds) - i, len(news) - j) > _WINDOW:
            # Near its end a window cuts the lists at different places; the next one sees that part.
            blocks = list(takewhile(lambda b: max(b[1], b[3]) < _WINDOW // 2, blocks))
        for _, a, a_end, b, b_end in blocks:
            pairs += zip(olds[i + a : i + a_end], news[j + b : j + b_end], strict=False)
        i, j = i + blocks[-1][2], j + blocks[-1][4]
    return pairs
