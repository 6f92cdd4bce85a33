"""What to change in a program, for scripts."""

import copy
import json
from typing import Any

from hlo_opt.passes.framework.analyses import Analyses
from hlo_opt.reports.advice.ranking import Advice
from hlo_opt.reports.document import document_head
from hlo_opt.reports.report import Report
from hlo_opt.reports.view import View


def advice_json(analyses: Analyses, view: View) -> str:
    return json.dumps(AdviceReport(analyses, view.fit).to_dict()) + "\n"


class AdviceReport(Report):
    """Later edits to the module do not change it."""

    def __init__(self, analyses: Analyses, fit: int | None = None) -> None:
        advice, expected = analyses.once(Advice), analyses.expected_peak
        pieces = advice.pieces(fit)
        saved = sum(effect.saves_bytes for _, effect in pieces)
        self._document = {
            **document_head(analyses),
            "peak_bytes": analyses.peak.bytes,
            "expected_peak_bytes": expected and expected.peak_bytes,
            "fit_bytes": fit,
            "fits": None if fit is None else advice.needed - saved <= fit,
            "advice": [
                {
                    "kind": change.kind,
                    "saves_bytes": effect.saves_bytes,
                    "extra_time": effect.extra_time,
                    "source": change.source,
                    "function": change.function,
                    "text": change.text,
                    "next_peak": effect.next_peak,
                }
                for change, effect in pieces
            ],
            "frontier": [
                {"peak_bytes": advice.needed - saves, "extra_time": time, "sources": sources}
                for saves, time, sources in advice.frontier
            ],
            "floor_bytes": advice.floor.bytes,
        }

    def to_dict(self) -> dict[str, Any]:
        """The `advice-json` document."""
        return copy.deepcopy(self._document)
