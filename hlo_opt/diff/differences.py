"""How the modules of two dump folders differ. Two files are the case of one pair."""

import copy
import sys
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from hlo_opt.canonical.form import hidden_values_in_words
from hlo_opt.diagnostics import HloError, Source, counted, printable
from hlo_opt.diff.changes import Comparison
from hlo_opt.diff.pairing import Pairing
from hlo_opt.reports.report import Report
from hlo_opt.reports.view import View

if TYPE_CHECKING:  # two programs that are the same need no figures
    from hlo_opt.diff.listing import Line
    from hlo_opt.diff.report import DiffReport


class Differences:
    def __init__(
        self, pairing: Pairing, lacking: Sequence[str], view: View, allow_unknown: bool
    ) -> None:
        """`lacking` has the files of the modules that a dump has only at the other stage."""
        self._pairing, self._lacking = pairing, lacking
        self._view, self._allow_unknown = view, allow_unknown
        self._reports: dict[Comparison, DiffReport] = {}
        self._verdict = pairing.verdict(allow_unknown)
        self.same = None if self._verdict and lacking and not allow_unknown else self._verdict

    def doubt(self) -> HloError | None:
        """Why `same` is None. Hidden values that do not decide it get a warning."""
        for pair in () if self._allow_unknown else self._pairing.pairs:
            if self._verdict is None and pair.is_undecided:
                form = pair.new if pair.new.hidden_constants else pair.old
                hidden = form.hidden_constants
                problem = f"{hidden_values_in_words(hidden)}, or add --allow-unknown"
                return HloError(problem, hidden[0].offset, form.module.source)
            pair.old.warn_of_hidden_values()
            pair.new.warn_of_hidden_values()
        if self.same is not None:
            return None
        advice = "dump it again, leave it out with --module, or add --allow-unknown"
        problem = f"this module could not be compared; {advice}"
        return HloError(problem, source=Source(self._lacking[0], ""))

    def documents(self) -> Iterator[dict[str, Any]]:
        from hlo_opt.diff.report import unpaired_document

        pairing = self._pairing
        yield from (self._report(pair).to_dict() for pair in pairing.pairs)
        yield from (unpaired_document(module, is_new=False) for module in pairing.only_old)
        yield from (unpaired_document(module, is_new=True) for module in pairing.only_new)

    def lines(self) -> "Iterator[Line]":
        """A line for each module that differs, then their reports, by how far they moved."""
        pairs, only_old, only_new = self._pairing
        if self._verdict is not False and not any(map(_is_profiled, pairs)):
            is_undecided = any(pair.is_undecided for pair in pairs)
            caveat = ", apart from any values that {...} hides" * is_undecided
            yield f"same program{'s' * (len(pairs) > 1)}{caveat}", None
            return
        from hlo_opt.diff.report import name_of

        shown = [p for p in pairs if p.verdict(self._allow_unknown) is False or _is_profiled(p)]
        reports = list(map(self._report, shown))
        reports.sort(key=lambda report: report.distance, reverse=True)
        is_several = bool(len(pairs) > 1 or only_old or only_new)
        if is_several:
            yield from (report.headline for report in reports)
            for word, modules in ("added", only_new), ("removed", only_old):
                yield from ((printable(f"{word:8} {m.name}: {name_of(m)}"), None) for m in modules)
            if same := len(pairs) - len(reports):
                yield f"same     {counted(same, 'module')}", None
        for report in reports:
            if is_several:
                yield "", None
            yield from report.lines(self._view.top)

    def _report(self, pair: Comparison) -> "DiffReport":
        from hlo_opt.diff.report import DiffReport

        if pair not in self._reports:
            self._reports[pair] = DiffReport(pair, self._allow_unknown, self._view.group_by)
        return self._reports[pair]


def _is_profiled(pair: Comparison) -> bool:
    """Then the same program still has times to compare."""
    return pair.old.module.is_as_profiled and pair.new.module.is_as_profiled


class DifferencesReport(Report):
    """What `hlo_opt.diff` returns. Later edits to the modules do not change it."""

    def __init__(self, differences: Differences) -> None:
        from rich.text import Text

        self.same = differences.same
        self._documents = list(differences.documents())
        self.showing([Text(text, hue or "") for text, hue in differences.lines()], sys.maxsize)

    def to_dict(self) -> dict[str, Any]:
        """What `hlo-diff --json` prints for two modules."""
        if len(self._documents) > 1:
            count = len(self._documents)
            raise ValueError(f"this compares {count} modules; use to_dicts(), or choose a module")
        return self.to_dicts()[0]

    def to_dicts(self) -> list[dict[str, Any]]:
        """The lines of `hlo-diff --json`: one for each pair, and each module without a partner."""
        return copy.deepcopy(self._documents)
