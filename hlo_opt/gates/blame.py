"""The lines under a failed gate, which say what is to blame."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

from hlo_opt.gates.baseline import Baseline
from hlo_opt.memory.peak import IDLE
from hlo_opt.reports.growth.culprits import culprits, described
from hlo_opt.reports.growth.rows import Breakdown, GrowthRow, growth
from hlo_opt.reports.summary import (
    COUNT,
    STORED_PARTS,
    Contribution,
    Summary,
    amounts_of,
    by_part,
    spell,
)

_NEGLIGIBLE = 100  # a hundredth of the first
_NOTHING = Breakdown({}, {})

Groups = Mapping[str, Sequence[Contribution]]


def largest(summary: Summary, metric: str, top: int, groups: Groups | None = None) -> Iterator[str]:
    """Of the whole metric, or of these `groups`."""
    key = summary.telling_key
    groups = summary.groups(metric, key) if groups is None else groups
    rows = growth(_NOTHING, Breakdown(amounts_of(groups), {}), key)
    for row in _worth_showing(metric, rows, top):
        yield _line(spell(metric, row.new), _described(summary, row, groups, {}))


def grown(summary: Summary, metric: str, baseline: Baseline, top: int) -> Iterator[str]:
    """What grew most; or the largest, if the baseline holds only the total."""
    key, total = summary.telling_key, baseline.metrics.get(metric) or 0
    parts = amounts_of(by_part(summary.shares(metric)))
    earlier = _earlier_parts(parts, baseline.parts.get(metric, {}))
    groups: Groups
    if not total:
        old, groups = _NOTHING, summary.groups(metric, key)
    elif baseline.key and metric in baseline.groups and summary.can_tell(baseline.key):
        key, old = baseline.key, Breakdown(baseline.groups[metric], baseline.lines)
        groups = summary.groups(metric, key)
    elif metric in baseline.parts:
        old, groups = _from_parts(summary, metric, earlier)
    else:
        yield from largest(summary, metric, top)
        return
    new = Breakdown(amounts_of(groups), summary.lines if old.lines else {})
    every_row = growth(old, new, key)
    rows = _worth_showing(metric, every_row, top)
    # Work that has only moved, as when a line is split in two, shows as a gain and a loss.
    rows += [row for row in every_row if rows and -2 * row.change >= rows[0].change][:top]
    changes = {part: amount - earlier[part] for part, amount in parts.items()}
    for row in rows:
        has_grown = row.change > 0
        text = _described(summary, row, groups, changes) if has_grown else f"less in {row.group}"
        yield _line("+" * has_grown + spell(metric, row.change), text)
    rest = (summary.metric(metric) or 0) - total - sum(row.change for row in rows)
    # A count takes the worst branch of a conditional, and its rows take every branch.
    if rest and not metric.startswith(COUNT):
        yield _line("+" * (rest > 0) + spell(metric, rest), "everything else")


def _earlier_parts(parts: Mapping[str, int], stored: Mapping[str, int]) -> dict[str, int]:
    """A part that was too small to be stored was at most the smallest that was."""
    unlisted = min(stored.values()) if len(stored) >= STORED_PARTS else 0
    earlier = {part: stored.get(part, min(unlisted, amount)) for part, amount in parts.items()}
    return earlier | {IDLE: 0}


def _from_parts(
    summary: Summary, metric: str, earlier: Mapping[str, int]
) -> tuple[Breakdown, Groups]:
    """Without stored groups, a part is taken to have been on the lines where it is now."""
    old: Counter[str] = Counter()
    groups: defaultdict[str, list[Contribution]] = defaultdict(list)
    for part, shares in by_part(summary.shares(metric)).items():
        group = ", ".join(sorted({share.group(summary.telling_key) for share in shares}))
        old[group] += earlier[part]
        groups[group] += shares
    return Breakdown(old, {}), groups


def _worth_showing(metric: str, rows: Sequence[GrowthRow], top: int) -> list[GrowthRow]:
    rows = [row for row in rows if row.change > 0][:top]
    is_count = metric.startswith(COUNT)
    return [row for row in rows if is_count or row.change * _NEGLIGIBLE >= rows[0].change]


def _described(summary: Summary, row: GrowthRow, groups: Groups, changes: Mapping[str, int]) -> str:
    shares = [share for group in row.new_groups for share in groups[group]]
    return described(culprits(shares, changes), summary.provenance)


def _line(figure: str, text: str) -> str:
    return f"  {figure:>10}  {text}"
