"""`--stats`: what each pass did, with the flops and the peak before and after it."""

import warnings
from collections.abc import Callable

from hlo_opt.analysis.cost.analysis import CostAnalysis
from hlo_opt.analysis.cost.assumptions import Assumptions
from hlo_opt.analysis.peak import Peak
from hlo_opt.diagnostics import HloError, HloWarning, warn
from hlo_opt.ir.module import Module
from hlo_opt.passes.pipeline import PassStatistics
from hlo_opt.reports.passes import statistics_table


class Statistics:
    def __init__(self, module: Module, assumptions: Assumptions | None) -> None:
        self._module = module
        self._assumptions = assumptions
        self._rows: list[PassStatistics] = []
        self._measure()
        try:
            (assumptions or Assumptions()).check_names(module)
        except HloError as error:  # no failure, since a pass may yet give that name
            warn(f"--stats cannot tell the flops: {error.message}", source=module.source)

    def add(self, row: PassStatistics) -> None:
        """Call it right after the pass."""
        row = row._replace(flops_before=self._flops, peak_bytes_before=self._peak)
        if row.changed:
            self._measure()
        self._rows.append(row._replace(flops_after=self._flops, peak_bytes_after=self._peak))

    def table(self, to_terminal: bool) -> str:
        module = self._module
        title = f"{module.source.name}: {module.name}" if module.source else module.name
        return statistics_table(self._rows, title, to_terminal)

    def _measure(self) -> None:
        self._flops = _if_known(lambda: CostAnalysis(self._module, self._assumptions).total.flops)
        self._peak = _if_known(lambda: Peak(self._module).bytes)


def _if_known(figure: Callable[[], int]) -> int | None:
    """Statistics are an aside: a module that they cannot make sense of is still optimized."""
    with warnings.catch_warnings(action="ignore", category=HloWarning):
        try:
            return figure()
        except HloError:
            return None
