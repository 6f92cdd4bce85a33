"""`--limit`, `--baseline` and `--expect`: reading them, and checking a module against them."""

import os
from collections.abc import Sequence
from functools import partial

from hlo_opt.api.files import decode, read_bytes, read_json
from hlo_opt.api.outputs import KINDS
from hlo_opt.canonical.form import hidden_constants, hidden_values_in_words
from hlo_opt.cli.common.messages import as_bad_usage, tell
from hlo_opt.cli.common.process import CHECK_FAILED
from hlo_opt.cli.common.writing import encode
from hlo_opt.cli.opt.settings import Piece, Result, Settings
from hlo_opt.diagnostics import HloError, Source, warn
from hlo_opt.gates.baseline import Baseline
from hlo_opt.gates.check import DEFAULT_BLAMED, Gates
from hlo_opt.gates.golden import golden_error
from hlo_opt.gates.options import parse_limit, parse_tolerance
from hlo_opt.ir.module import Module, callees_first
from hlo_opt.passes.framework.analyses import Analyses
from hlo_opt.reports.summary import Summary
from hlo_opt.text.reader import may_be_truncated


def read_gates(limits: Sequence[str], tolerances: Sequence[str], settings: Settings) -> Gates:
    with as_bad_usage("--limit"):
        amounts = list(map(parse_limit, limits))
    with as_bad_usage("--tolerance"):
        shares = dict(map(parse_tolerance, tolerances))
    baseline = None
    if settings.baseline and settings.update:
        _require_replaceable(settings.baseline)
    elif settings.baseline:
        baseline = read_baseline(settings.baseline)
    return Gates(amounts, baseline, shares, settings.allow_unknown, settings.top or DEFAULT_BLAMED)


def _require_replaceable(path: str) -> None:
    """A mistyped path must not cost the user a file."""
    if os.path.isfile(path) and read_bytes(path).strip():
        try:
            read_baseline(path)
        except HloError as error:
            problem = f"--update replaces only a baseline, and this is not one ({error.message})"
            advice = "delete it first, or name another file"
            raise HloError(f"{problem}; {advice}", source=Source(path, "")) from None


def read_baseline(path: str) -> Baseline:
    if not os.path.lexists(path):
        raise HloError("there is no such baseline; write it with --update", source=Source(path, ""))
    return read_json(path, partial(Baseline.from_json, path))


def through_gates(analyses: Analyses, pieces: list[Piece], settings: Settings) -> Result:
    """Says on standard error what fails. The golden file is compared later, with all the output."""
    module, gates, is_strict = analyses.module, settings.gates, not settings.allow_unknown
    if is_strict and may_be_truncated(module):
        problem = "a gate cannot pass on what may be a truncated dump"
        tell(HloError(f"{problem}; mark its ENTRY, or add --allow-unknown", source=module.source))
        return Result(CHECK_FAILED, pieces)
    result = _check_metrics(analyses, gates, pieces, settings) if gates else Result(0, pieces)
    hides_values = is_strict and settings.expect and not _shows_all_values(module, settings)
    return Result(CHECK_FAILED, pieces) if hides_values and not settings.update else result


def _check_metrics(
    analyses: Analyses, gates: Gates, pieces: list[Piece], settings: Settings
) -> Result:
    """If no gate fails, `--update` adds the new baseline to the output."""
    summary = Summary(analyses)
    if error := gates.error(summary):
        tell(error)
        return Result(CHECK_FAILED, pieces)
    if not (settings.update and settings.baseline):
        return Result(0, pieces)
    text = gates.new_baseline(summary, settings.baseline)
    return Result(0, [*pieces, Piece("summary-json", settings.baseline, encode(text))])


def matches_golden(path: str, output: bytes, is_binary: bool) -> bool:
    """Says on standard error how they differ."""
    place = Source(path, "")
    if not os.path.lexists(path):
        raise HloError("there is no such golden file; write it with --update", source=place)
    golden = read_bytes(path)
    if golden == output:
        return True
    texts = None if is_binary else (decode(path, golden).text, decode("the output", output).text)
    if error := golden_error(path, texts):
        tell(error)
    return error is None


def _shows_all_values(module: Module, settings: Settings) -> bool:
    """Whether the output that `--expect` checks is free of `{...}`. If not, it says so."""
    kinds = [kind for kind, path in settings.emits if path == settings.default_path]
    if not any(KINDS[kind].is_module for kind in kinds):
        return True
    is_canonical = "hlo" in kinds and settings.style == "canonical"
    printed = callees_first([module.entry]) if is_canonical else module.computations
    if not (hidden := hidden_constants(printed)):
        return True
    problem = f"{hidden_values_in_words(hidden)}, or add --allow-unknown"
    if settings.update:
        warn(f"this gate will fail: {problem}", source=module.source)
    else:
        tell(HloError(problem, hidden[0].offset, module.source))
    return False
