"""A metric of two versions, row by row."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from hlo_opt.reports.growth.layers import folded, without_numbers
from hlo_opt.reports.growth.moved_lines import Lines, moved_lines


class Breakdown(NamedTuple):
    """One version's metric. A baseline stores this much."""

    groups: Mapping[str, int]
    lines: Lines  # empty unless the groups are source lines


class GrowthRow(NamedTuple):
    group: str
    old: int
    new: int
    old_groups: Sequence[str]  # those of each version that it adds up
    new_groups: Sequence[str]

    @property
    def change(self) -> int:
        return self.new - self.old


def growth(old: Breakdown, new: Breakdown, key: str) -> list[GrowthRow]:
    """Largest change first. The rows add up to both totals, so those that stayed come too."""
    moved = moved_lines(old.lines, new.lines)
    earlier = defaultdict(list)
    for group in old.groups:
        earlier[moved.get(group, group)].append(group)
    rows = [
        GrowthRow(
            group,
            sum(old.groups[was] for was in earlier[group]),
            new.groups.get(group, 0),
            earlier[group],
            [group] * (group in new.groups),
        )
        for group in {*new.groups, *earlier}
    ]
    if key.startswith("scope"):
        rows = _with_layers_folded(rows)
    return sorted(rows, key=lambda row: (-abs(row.change), -row.change, -row.new, row.group))


def _with_layers_folded(rows: Sequence[GrowthRow]) -> list[GrowthRow]:
    """Only those that went the same way, so that the one layer that grew keeps its name."""
    repeats = defaultdict(list)
    for row in sorted(rows):
        repeats[without_numbers(row.group), row.change > 0, row.change < 0].append(row)
    return [
        GrowthRow(
            folded([row.group for row in alike]),
            sum(row.old for row in alike),
            sum(row.new for row in alike),
            [group for row in alike for group in row.old_groups],
            [group for row in alike for group in row.new_groups],
        )
        for alike in repeats.values()
    ]
