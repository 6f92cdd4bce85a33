"""How the measured times of two profiled modules differ."""

from collections.abc import Iterator, Sequence
from typing import Any

from hlo_opt.diagnostics import counted, printable
from hlo_opt.diff.listing import Line
from hlo_opt.passes.framework.analyses import Analyses
from hlo_opt.reports.cost.groups import grouped
from hlo_opt.reports.growth.moved_lines import Lines
from hlo_opt.reports.growth.rows import Breakdown, growth
from hlo_opt.units import format_seconds

_PER_SECOND = 10**12  # rows of growth are whole numbers, so times are picoseconds here
_WIDEST_ALIGNED = 60  # of a row's group


class TimeDiff:
    def __init__(self, old: Analyses, new: Analyses, key: str, lines: Sequence[Lines]) -> None:
        """Both must have measured times. `lines` finds each side's source lines after a move."""
        self._key = key
        self._measured = [side.measured for side in (old, new) if side.measured]
        self._groups = [{g.label: g for g in grouped(side, key)} for side in (old, new)]
        before, after = (
            Breakdown({k: round(g.taken_seconds * _PER_SECOND) for k, g in groups.items()}, each)
            for groups, each in zip(self._groups, lines, strict=True)
        )
        self._rows = [row for row in growth(before, after, key) if row.old or row.new]
        self.totals = {
            "step_seconds": [each.step_seconds for each in self._measured],
            "measured_seconds": [each.seconds for each in self._measured],
            "async_seconds": [each.async_seconds for each in self._measured],
            "unattributed_seconds": [each.unattributed_seconds for each in self._measured],
            "idle_seconds": [each.idle_seconds for each in self._measured],
        }

    def to_dict(self) -> dict[str, Any]:
        totals: dict[str, Sequence[float]] = {
            "runs": [each.runs for each in self._measured],
            **self.totals,
        }
        return {
            **{name: {"old": old, "new": new} for name, (old, new) in totals.items()},
            "growth": [
                {"group": row.group, "old": row.old / _PER_SECOND, "new": row.new / _PER_SECOND}
                for row in self._rows
            ],
        }

    def total_lines(self) -> Iterator[Line]:
        for name, (old, new) in self.totals.items():
            if old or new:
                yield time_line(name.replace("_seconds", " time"), old, new)

    def growth_lines(self, top: int) -> Iterator[Line]:
        changed = [row for row in self._rows if row.change]
        if not changed:
            return
        old_runs, new_runs = (each.runs for each in self._measured)
        yield "", None
        runs = f"the medians of {old_runs} and {counted(new_runs, 'run')}"
        also = " and async" * any(self.totals["async_seconds"])
        yield f"measured{also} time by {self._key}, {runs}", "cyan"
        shown, rest = changed[:top], changed[top:]
        width = min(max(len(row.group) for row in shown), _WIDEST_ALIGNED)
        for row in shown:
            # What shrank is described as it was.
            has_grown = row.change > 0
            groups = [
                self._groups[has_grown][n] for n in (row.old_groups, row.new_groups)[has_grown]
            ]
            mostly = max(groups, key=lambda group: group.taken_seconds).main_operation
            old, new = (format_seconds(amount / _PER_SECOND) for amount in (row.old, row.new))
            text = f"  {_signed(row.change / _PER_SECOND):>10}  {row.group:{width}}  {old} -> {new}"
            yield printable(text + f", {mostly}" * bool(mostly)), "red" if has_grown else "green"
        if rest:
            change = _signed(sum(row.change for row in rest) / _PER_SECOND)
            yield f"  {change:>10}  {len(rest):,} more (see --top)", None


def time_line(name: str, old: float, new: float) -> Line:
    if old == new:
        return f"{name:17} {format_seconds(old)}, the same", None
    change = _signed(new - old) + (f", {(new - old) / old:+.1%}" if old else "")
    text = f"{name:17} {format_seconds(old)} -> {format_seconds(new)} ({change})"
    return text, "red" if new > old else "green"


def _signed(seconds: float) -> str:
    return f"{'-' if seconds < 0 else '+'}{format_seconds(abs(seconds))}"
