"""Finds a small subset that passes a test, in few tests.

It halves the items while one half is enough, so that the early tests are the only large ones. Then
it finds the needed items one by one: each is the last of the shortest prefix that passes. That is
Kalhauge and Palsberg's binary reduction, and takes a logarithmic number of tests for each.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import TypeVar

Item = TypeVar("Item")
# Tries subsets in order, and gives the position of the first that passes.
First = Callable[[Iterable[list[Item]]], int | None]

_FEW = 8  # items, which are not worth halving


def fewest(
    items: Sequence[Item],
    first: First[Item],
    likeliest_first: Callable[[list[Item], list[Item]], list[Item]] = lambda _, rest: rest,
) -> list[Item] | None:
    """None if not even all of them pass. `likeliest_first` orders the rest, given those needed."""
    rest = list(items)
    while len(rest) > _FEW:
        half = len(rest) // 2
        halves = [rest[:half], rest[half:], rest[half // 2 : half // 2 + half]]
        if (position := first(halves)) is None:
            break
        rest = halves[position]
    if len(rest) == len(items) and first([rest]) is None:
        return None
    needed: list[Item] = []
    is_dense = False  # where the last round dropped nothing, the next will likely not either
    while rest:
        count = _shortest(
            partial(_first_prefix, first, needed, rest), len(rest), bool(needed), is_dense
        )
        if count == 0:
            break
        is_dense = count == len(rest)
        needed.append(rest[count - 1])
        rest = likeliest_first(needed, rest[: count - 1])
    return needed


def _first_prefix(
    first: First[Item], needed: list[Item], rest: list[Item], counts: list[int]
) -> int | None:
    return first(needed + rest[:count] for count in counts)


def _shortest(
    first: Callable[[list[int]], int | None], passing: int, is_likely_short: bool, is_dense: bool
) -> int:
    """The least count that passes, given one that does."""
    failing = -1

    def try_each(counts: list[int]) -> None:
        nonlocal failing, passing
        counts = [count for count in counts if failing < count < passing]
        position = first(counts)
        failing = max([failing, *counts[:position]])
        passing = passing if position is None else counts[position]

    if is_dense:
        try_each([passing - 1])
    if is_likely_short:
        try_each([(1 << power) - 1 for power in range(passing.bit_length())])
    while passing - failing > 1:
        # A bisection, with the steps that it will take for as long as they fail.
        middles = [(failing + passing) // 2]
        while middles[-1] < passing - 1:
            middles.append((middles[-1] + passing) // 2)
        try_each(middles)
    return passing
