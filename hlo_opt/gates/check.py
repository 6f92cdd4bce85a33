"""Checks a module against limits, forbidden instructions and a baseline."""

import json
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from hlo_opt.analysis.frameworks import HOW_TO_DONATE
from hlo_opt.cost.collectives import COLLECTIVES
from hlo_opt.cost.opcode_counts import callers_that_hide, plain_opcode
from hlo_opt.diagnostics import HloError, counted, printable, warn
from hlo_opt.gates import blame
from hlo_opt.gates.baseline import Baseline
from hlo_opt.gates.forbid import Forbidden, Rule
from hlo_opt.gates.options import Tolerances, tolerance_for
from hlo_opt.ir.stage import COMPILED
from hlo_opt.reports.document import certain_stage
from hlo_opt.reports.summary import COSTS, COUNT, PEAK, SPACE, Summary, by_part, spell

DEFAULT_BLAMED = 3
_SHOWN_IN_FULL = 3  # one edit changes many counts, and their lines would bury the rest
_COLLECTIVE_COUNTS = sorted({f"{COUNT}{plain_opcode(opcode)}" for opcode in COLLECTIVES})
_OF_COLLECTIVES = "collective_bytes", *_COLLECTIVE_COUNTS

Failure = list[str]  # a headline, and the lines under it


class Gates(NamedTuple):
    limits: Sequence[tuple[str, int]]
    baseline: Baseline | None
    tolerances: Tolerances
    allow_unknown: bool
    top: int = DEFAULT_BLAMED
    rules: Sequence[Rule] = ()  # of `--forbid`

    def error(self, summary: Summary) -> HloError | None:
        """All that fails, as one message."""
        module = summary.analysis.module
        if self.baseline and self.baseline.module not in (None, module.name):
            warn(printable(f"the baseline is of '{self.baseline.module}', not of '{module.name}'"))
        if not (failures := self.failures(summary)):
            return None
        lines = [f"'{module.name}' fails its gates", *(f"  {x}" for each in failures for x in each)]
        return HloError("\n".join(map(printable, lines)), source=module.source)

    def new_baseline(self, summary: Summary, file: str) -> str:
        """The text that `--update` stores. It warns of what the module itself would fail."""
        document = summary.to_dict()
        later = self._replace(baseline=Baseline.from_json(file, document), rules=())
        for headline, *_ in later.failures(summary):
            warn(f"this gate will fail: {headline}")
        return json.dumps(document, indent=1) + "\n"  # a figure a line, so a review shows a change

    def failures(self, summary: Summary) -> list[Failure]:
        found = list(self._over_limits(summary))
        if self.rules:
            forbidden = Forbidden(summary.analysis, self.top, self.allow_unknown)
            found += [failure for rule in self.rules for failure in forbidden.failures(rule)]
        gated = [metric for metric, _ in self.limits]
        if baseline := self.baseline:
            baseline.require_context(summary.head["context"])
            spaces = self._spaces_in(baseline, summary)
            names = dict.fromkeys([*COSTS, PEAK, *spaces, *summary.watched_counts, *summary.counts])
            compared = [name for name in names if tolerance_for(name, self.tolerances) is not None]
            found += self._lost_donation(summary, baseline)
            found += self._grown(summary, baseline, compared)
            gated += compared
        if not self.allow_unknown:
            found += self._unknown(summary, list(dict.fromkeys(gated)))
            found += self._unpartitioned(summary)
            found += self._estimates(summary)
        return found

    def _spaces_in(self, baseline: Baseline, summary: Summary) -> list[str]:
        """The other memory spaces that can be compared with the baseline."""
        spaces = [s for s in summary.spaces if baseline.has_spaces or s in baseline.metrics]
        if lacking := [space for space in summary.spaces if space not in spaces]:
            warn(f"the baseline is too old to guard {', '.join(lacking)}; see --update")
        return spaces

    def _over_limits(self, summary: Summary) -> Iterator[Failure]:
        for metric, limit in self.limits:
            amount = summary.metric(metric)
            if amount is not None and amount > limit:
                headline = (
                    f"{metric} is {_exact(metric, amount)}, over its limit of"
                    f" {_exact(metric, limit)} by {_excess(metric, amount, limit)}"
                )
                yield [headline, *blame.largest(summary, metric, self.top)]

    def _grown(self, summary: Summary, baseline: Baseline, names: list[str]) -> Iterator[Failure]:
        shown, brief = 0, []
        for metric in names:
            amount, earlier = summary.metric(metric), baseline.metrics.get(metric, 0)
            tolerance = tolerance_for(metric, self.tolerances) or 0
            if amount is None or earlier is None or amount <= earlier * (1 + tolerance):
                continue
            is_minor = metric.startswith(COUNT) and metric not in summary.watched_counts
            if shown >= _SHOWN_IN_FULL and is_minor:
                brief.append(f"{metric} from {earlier:,} to {amount:,}")
                continue
            shown += 1
            headline = (
                f"{metric} grew by {_excess(metric, amount, earlier)},"
                f" from {_exact(metric, earlier)} to {_exact(metric, amount)}"
            )
            if tolerance:
                headline += f"; the tolerance is {float(tolerance * 100):g}%"
            lines = [headline, *blame.grown(summary, metric, baseline, self.top)]
            if (
                metric == PEAK
                and baseline.key is None
                and summary.peak
                and summary.peak.is_allocation
            ):
                lines.append(
                    "  This baseline holds what was live, not what is allocated; see --update."
                )
            yield lines
        if brief:
            yield [f"also grown: {', '.join(brief)}"]

    def _lost_donation(self, summary: Summary, baseline: Baseline) -> Iterator[Failure]:
        """It may leave the peak as it was, since temporaries may reuse the outputs' buffers."""
        peak, tolerance = summary.peak, tolerance_for(PEAK, self.tolerances)
        outputs, aliased = baseline.output_bytes, baseline.aliased_bytes
        if peak is None or tolerance is None or outputs is None or aliased is None:
            return
        # Outputs that have only become smaller lose nothing.
        lost = aliased - peak.aliased_bytes - max(outputs - peak.output_bytes, 0)
        if lost > tolerance * (baseline.metrics[PEAK] or 0):
            headline = (
                f"a donation was lost: {_exact(PEAK, lost)} of outputs no longer reuse an"
                f" argument's memory ({HOW_TO_DONATE[summary.provenance.framework]})"
            )
            parts = by_part(summary.shares_in_memory(peak.missed_donations()))
            yield [headline, *blame.largest(summary, PEAK, self.top, parts)]

    def _unknown(self, summary: Summary, gated: list[str]) -> Iterator[Failure]:
        analysis, stored = summary.analysis, self.baseline.metrics if self.baseline else {}
        if missing := ", ".join(metric for metric in gated if summary.metric(metric) is None):
            yield [f"{missing} cannot be determined: an array has no bound; see --allow-unknown"]
        for metric in gated:
            if stored.get(metric, 0) is None and summary.metric(metric) is not None:
                yield [f"the baseline has no figure for {metric}; see --update or --allow-unknown"]
        incomplete = [metric for metric in gated if metric in COSTS]
        culprits = dict.fromkeys(analysis.unknown if incomplete else ())
        for metric in () if incomplete else gated:
            if callers := callers_that_hide(metric.removeprefix(COUNT), analysis):
                incomplete.append(metric)
                culprits |= dict.fromkeys(callers)
        if culprits:
            yield [
                f"{counted(len(culprits), 'cost')} unknown, so there is only a lower bound for"
                f" {', '.join(incomplete)}; add --assume or --allow-unknown",
                *(
                    f"  %{i.name}{analysis.at_line(i)}: {analysis.unknown[i]}"
                    for i in list(culprits)[: self.top]
                ),
            ]

    def _unpartitioned(self, summary: Summary) -> Iterator[Failure]:
        partitioning = summary.analysis.partitioning
        gated = [metric for metric, _ in self.limits if metric in _OF_COLLECTIVES]
        if self.baseline:
            compared = [m for m in _OF_COLLECTIVES if tolerance_for(m, self.tolerances) is not None]
            gated += compared[:1]
        if gated and partitioning.is_pending:
            yield [
                f"there is only a lower bound for {', '.join(dict.fromkeys(gated))}: the module is"
                f" sharded over {partitioning.devices} devices, and the partitioner has yet to add"
                " its collectives; use compiled HLO, or add --allow-unknown"
            ]

    def _estimates(self, summary: Summary) -> Iterator[Failure]:
        """Figures that can show growth since a baseline, but not that a limit holds."""
        module, kernels = summary.analysis.module, summary.analysis.declared_kernels
        stage = certain_stage(summary.head["context"])
        is_placed = stage == COMPILED or (module.is_compiled and summary.spaces)
        for metric, limit in dict(sorted(self.limits, reverse=True)).items():
            is_peak = metric.startswith(PEAK) and summary.peak is not None
            is_unused = metric.startswith(SPACE) and metric not in summary.spaces
            if is_peak and is_unused and not is_placed:
                yield [
                    f"{metric} cannot be determined, since only a compiler puts arrays in that"
                    " memory space; use compiled HLO, or add --allow-unknown"
                ]
            elif is_peak and module.schedule is None:
                yield [
                    f"{metric} is only an estimate, since the module has no schedule; use"
                    " compiled HLO, or add --passes=schedule or --allow-unknown"
                ]
            # The limit holds anyway if all the flops fit in it.
            elif metric == "matmul_flops" and kernels and (summary.metric("flops") or 0) > limit:
                yield [
                    f"there is only a lower bound for {metric}, since kernels do not declare"
                    " theirs; add --assume or --allow-unknown",
                    *(f"  %{kernel.name}" for kernel in kernels[: self.top]),
                ]


def _exact(metric: str, amount: int) -> str:
    is_rounded = amount >= 1000 and not metric.startswith(COUNT)
    return spell(metric, amount) + f" ({amount:,})" * is_rounded


def _excess(metric: str, amount: int, bound: int) -> str:
    if not bound:
        return spell(metric, amount)
    percent = 100 * (amount - bound) / bound
    return f"{spell(metric, amount - bound)} ({percent:{',.0f' if percent >= 100 else '.3g'}}%)"
