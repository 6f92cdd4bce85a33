"""Gives the gates their flags, and tells what fails."""

from hlo_opt.api.gates import GateOptions, judge
from hlo_opt.api.outputs import KINDS
from hlo_opt.cli.common.messages import tell
from hlo_opt.cli.common.process import CHECK_FAILED
from hlo_opt.cli.opt.settings import Piece, Result, Settings
from hlo_opt.passes.framework.analyses import Analyses


def gate_options(settings: Settings) -> GateOptions:
    return GateOptions(settings.baseline, settings.update, settings.allow_unknown, settings.top)


def through_gates(analyses: Analyses, pieces: list[Piece], settings: Settings) -> Result:
    """If no gate fails, `--update` adds the new baseline to the output."""
    verdict = judge(analyses, settings.gates, gate_options(settings), _golden_style(settings))
    for error in verdict.errors:
        tell(error)
    if verdict.new_baseline and settings.baseline:
        pieces = [*pieces, Piece("summary-json", settings.baseline, verdict.new_baseline)]
    return Result(CHECK_FAILED if verdict.errors else 0, pieces)


def _golden_style(settings: Settings) -> str | None:
    kinds = [kind for kind, path in settings.emits if path == settings.default_path]
    if not (settings.expect and any(KINDS[kind].is_module for kind in kinds)):
        return None
    return settings.style if "hlo" in kinds else "default"
