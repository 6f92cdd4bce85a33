"""How two modules differ, as JSON for scripts and as coloured lines for people."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

from hlo_opt.analysis.provenance import Provenance
from hlo_opt.diagnostics import HloError, counted, printable, warn
from hlo_opt.diff.changes import Comparison
from hlo_opt.diff.listing import Line, listing, tally
from hlo_opt.diff.times import TimeDiff
from hlo_opt.ir.graph import Instruction
from hlo_opt.ir.module import Module
from hlo_opt.passes.framework.analyses import Analyses
from hlo_opt.reports.document import SCHEMA_VERSION, document_head
from hlo_opt.reports.growth.culprits import culprits, described
from hlo_opt.reports.growth.rows import Breakdown, GrowthRow, growth
from hlo_opt.reports.summary import (
    COSTS,
    COUNT,
    PEAK,
    SPACE,
    TELLING_KEYS,
    Summary,
    amounts_of,
    by_part,
    spell,
)
from hlo_opt.units import format_count

GROWING = "flops", "bytes_accessed", "collective_bytes", PEAK
DEFAULT_INSTRUCTIONS = 20
DEFAULT_ROWS = 5  # of each metric's growth

_MOST_COUNTS = 12
_WIDEST_ALIGNED = 60  # of a row's group
_NO_FIGURES = dict.fromkeys((*COSTS, PEAK))


class Figures(NamedTuple):
    analyses: Analyses
    summary: Summary | None
    metrics: dict[str, int | None]  # those of `summary-json`

    @property
    def head(self) -> dict[str, Any]:
        return {k: value for k, value in document_head(self.analyses).items() if k != "schema"}

    @property
    def expected_peak(self) -> int | None:
        """Only a lowered module has one."""
        expected = self.metrics[PEAK] is not None and self.analyses.expected_peak
        return expected.peak_bytes if expected else None

    @property
    def is_complete(self) -> bool:
        return self.summary is not None and not self.summary.analysis.unknown


def figures_of(module: Module) -> Figures:
    """The differences are worth showing even where the figures cannot be worked out."""
    analyses = Analyses(module)
    try:
        summary = Summary(analyses)
        return Figures(analyses, summary, summary.metrics())
    except HloError as error:
        warn(f"no figures for this module: {error.message}", error.offset, module.source)
        return Figures(analyses, None, dict(_NO_FIGURES))


class DiffReport:
    def __init__(
        self, comparison: Comparison, allow_unknown: bool = False, group_by: str | None = None
    ) -> None:
        self.comparison = comparison
        self.same = comparison.verdict(allow_unknown)
        self.old, self.new = figures_of(comparison.old.module), figures_of(comparison.new.module)
        self._asked = group_by
        self._summaries = [side.summary for side in (self.old, self.new) if side.summary]

    @cached_property
    def metrics(self) -> dict[str, tuple[int | None, int | None]]:
        old, new = self.old.metrics, self.new.metrics
        present = sorted(old | new)
        others = [name for kind in (SPACE, COUNT) for name in present if name.startswith(kind)]
        return {name: (old.get(name, 0), new.get(name, 0)) for name in (*COSTS, PEAK, *others)}

    @cached_property
    def key(self) -> str:
        """What the growth goes by: unless one was asked for, the best that both modules have."""
        if self._asked:
            return self._asked
        best = max((TELLING_KEYS.index(s.telling_key) for s in self._summaries), default=0)
        return next(k for k in TELLING_KEYS[best:] if all(s.can_tell(k) for s in self._summaries))

    @cached_property
    def times(self) -> TimeDiff | None:
        """If both modules have a profile."""
        old, new = self.old.analyses, self.new.analyses
        if len(self._summaries) < 2 or not (old.measured and new.measured):
            return None
        lines = [each.lines if self.key == "source" else {} for each in self._summaries]
        return TimeDiff(old, new, self.key, lines)

    @property
    def distance(self) -> list[float]:
        """How far each total moved: the measured time first, and then the peak."""
        pairs = [self.metrics[metric] for metric in (PEAK, *GROWING)]
        old_step, new_step = self.times.totals["step_seconds"] if self.times else (0, 0)
        return [abs(new_step - old_step), *(abs((new or 0) - (old or 0)) for old, new in pairs)]

    @property
    def headline(self) -> Line:
        """Its line among those of a folder's modules."""
        text, colour = total_line(PEAK, *self.metrics[PEAK])
        if self.times:
            text, colour = next(self.times.total_lines(), (text, colour))
        name, word = self.comparison.new.module.name, "changed" if self.same is False else "same"
        return printable(f"{word:8} {name}: {' '.join(text.split())}"), colour

    def growth(self, metric: str) -> list[GrowthRow] | None:
        """None if either module lacks the figure."""
        if None in self.metrics[metric]:
            return None
        old, new = (
            Breakdown(
                amounts_of(s.groups(metric, self.key)), s.lines if self.key == "source" else {}
            )
            for s in self._summaries
        )
        return growth(old, new, self.key)

    def to_dict(self) -> dict[str, Any]:
        """What `hlo-diff --json` prints. It starts as every document does, with the new module."""
        comparison = self.comparison
        before, after = self.old.analyses.provenance, self.new.analyses.provenance
        rows = {metric: self.growth(metric) for metric in GROWING}
        return {
            **document_head(self.new.analyses),
            "old": self.old.head,
            "same": self.same,
            "hidden_constants": sum(
                len(f.hidden_constants) for f in (comparison.old, comparison.new)
            ),
            "header": [change._asdict() for change in comparison.header],
            "instructions": [
                {
                    "change": change.kind,
                    "differences": list(change.differences),
                    "old": change.old and _row(change.old, before),
                    "new": change.new and _row(change.new, after),
                }
                for change in comparison.changes
            ],
            "complete": self.old.is_complete and self.new.is_complete,
            "metrics": {name: {"old": a, "new": b} for name, (a, b) in self.metrics.items()},
            "expected_peak_bytes": {"old": self.old.expected_peak, "new": self.new.expected_peak},
            "group_by": self.key,
            "growth": {
                metric: found and [{"group": r.group, "old": r.old, "new": r.new} for r in found]
                for metric, found in rows.items()
            },
            "profile": self.times and self.times.to_dict(),
        }

    def lines(self, top: int | None = None) -> Iterator[Line]:
        """The totals, then where each grew, then the instructions that differ."""
        comparison, metrics = self.comparison, self.metrics
        for mark, form in ("---", comparison.old), ("+++", comparison.new):
            yield printable(f"{mark} {name_of(form.module)}"), None
        if self.times and self.same is not False:
            yield "same program", None
            yield from self.times.total_lines()
            yield from self.times.growth_lines(top or DEFAULT_ROWS)
            return
        yield from self.times.total_lines() if self.times else ()
        totals = [name for name in metrics if not name.startswith(COUNT)]
        yield from (total_line(name, *metrics[name]) for name in totals)
        # A lowered module's `peak_bytes` is its written order's, which can rank two wrongly.
        if (before := self.old.expected_peak) and (after := self.new.expected_peak):
            yield total_line(PEAK, before, after, "expected peak")
        if not (self.old.is_complete and self.new.is_complete):
            yield (
                "Some costs are unknown, so these are lower bounds; see hlo-opt --emit=cost.",
                None,
            )
        for summary in self._summaries:
            if not summary.can_tell(self.key):
                file = name_of(summary.analysis.module)
                yield printable(f"The metadata of {file} gives no {self.key}."), None
        yield from self.times.growth_lines(top or DEFAULT_ROWS) if self.times else ()
        for name in totals:
            if name != "matmul_flops" and metrics[name][0] != metrics[name][1]:
                yield from self._growth_lines(name, top or DEFAULT_ROWS)
        yield "", None
        origins = self.old.analyses.provenance, self.new.analyses.provenance
        yield from listing(comparison, origins, top or DEFAULT_INSTRUCTIONS)
        yield "", None
        yield f"instructions      {tally(comparison.changes, top or DEFAULT_INSTRUCTIONS)}", None
        counts = [name for name, (a, b) in metrics.items() if name.startswith(COUNT) and a != b]
        # An opcode that came or went says more than one that is now a little more common.
        counts.sort(key=lambda name: min(metrics[name][0] or 0, metrics[name][1] or 0))
        yield from (total_line(name, *metrics[name]) for name in counts[:_MOST_COUNTS])
        if len(counts) > _MOST_COUNTS:
            yield f"... and {counted(len(counts) - _MOST_COUNTS, 'other count')}; see --json", None

    def _growth_lines(self, metric: str, top: int) -> Iterator[Line]:
        changed = [row for row in self.growth(metric) or () if row.change]
        if not changed:
            return
        yield "", None
        yield f"{metric} by {self.key}", "cyan"
        shown, rest = changed[:top], changed[top:]
        width = min(max(len(row.group) for row in shown), _WIDEST_ALIGNED)
        old, new = (amounts_of(by_part(summary.shares(metric))) for summary in self._summaries)
        groups = [summary.groups(metric, self.key) for summary in self._summaries]
        for row in shown:
            # What shrank is described as it was.
            has_grown = row.change > 0
            here, there = (new, old) if has_grown else (old, new)
            names = row.new_groups if has_grown else row.old_groups
            shares = [share for name in names for share in groups[has_grown][name]]
            changes = {s.part: here[s.part] - there.get(s.part, 0) for s in shares}
            provenance = self._summaries[has_grown].provenance
            example = described(culprits(shares, changes), provenance, self.key)
            text = f"  {_signed(metric, row.change):>10}  {row.group:{width}}  {example}"
            yield printable(text), "red" if has_grown else "green"
        if rest:
            change = _signed(metric, sum(row.change for row in rest))
            yield f"  {change:>10}  {len(rest):,} more (see --top)", None


def name_of(module: Module) -> str:
    return module.source.name if module.source else module.name


def _row(instruction: Instruction, provenance: Provenance) -> dict[str, Any]:
    return {
        "name": instruction.name,
        "computation": instruction.parent.name,
        "opcode": instruction.opcode,
        "shape": instruction.shape.text,
        "op_name": provenance.op_name(instruction),
        "source": provenance.source(instruction),
    }


def _spelled(metric: str, amount: int | None) -> str:
    if amount is None:
        return "unknown"
    is_huge_count = metric.startswith(COUNT) and amount >= 10**9
    return format_count(amount) if is_huge_count else spell(metric, amount)


def _signed(metric: str, change: int) -> str:
    return f"{'-' if change < 0 else '+'}{_spelled(metric, abs(change))}"


def total_line(metric: str, a: int | None, b: int | None, name: str = "") -> Line:
    name, before, after = name or metric, _spelled(metric, a), _spelled(metric, b)
    if a is None or b is None:
        return printable(f"{name:17} {before} -> {after}"), None
    if a == b:
        return f"{name:17} {before}, the same", None
    change = _signed(metric, b - a)
    if a <= 10_000 * abs(b - a) and b < 10_000 * a:
        change += f", {(b - a) / a:+.2%}"
    return printable(f"{name:17} {before} -> {after} ({change})"), "red" if b > a else "green"


def unpaired_document(module: Module, is_new: bool) -> dict[str, Any]:
    """For a module that only one of two folders has: a pair's keys, null for the other side."""
    figures = figures_of(module)
    head, side = figures.head, "new" if is_new else "old"
    return {
        "schema": SCHEMA_VERSION,
        **(head if is_new else dict.fromkeys(head)),
        "old": None if is_new else head,
        "same": False,
        "hidden_constants": None,
        "header": [],
        "instructions": [],
        "complete": figures.is_complete,
        "metrics": {
            name: {"old": None, "new": None, side: n} for name, n in figures.metrics.items()
        },
        "expected_peak_bytes": {"old": None, "new": None, side: figures.expected_peak},
        "group_by": None,
        "growth": dict.fromkeys(GROWING),
        "profile": None,
    }
