"""Putting a module through its gates, for `hlo_opt.check` and for `hlo-opt`."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import NamedTuple, TypeAlias

from hlo_opt.api.files import decode, read_bytes, read_json
from hlo_opt.api.guards import view_of, working_on
from hlo_opt.api.modules import to_text
from hlo_opt.api.reading import Loadable, load, path_of
from hlo_opt.api.reports import Option, read_assumptions
from hlo_opt.api.writing import encode, require_writable_ending, update_files
from hlo_opt.canonical.form import hidden_constants, hidden_values_in_words
from hlo_opt.diagnostics import GateError, HloError, Source, require_type, warn
from hlo_opt.gates.baseline import Baseline
from hlo_opt.gates.check import DEFAULT_BLAMED, Gates
from hlo_opt.gates.forbid import parse_rule
from hlo_opt.gates.golden import golden_error
from hlo_opt.gates.options import parse_limit, parse_tolerance
from hlo_opt.ir.module import Module, callees_first
from hlo_opt.passes.framework.analyses import Analyses
from hlo_opt.reports.summary import Summary
from hlo_opt.text.reader import may_be_truncated

Path: TypeAlias = str | os.PathLike[str]
Values: TypeAlias = str | Iterable[str] | Mapping[str, object] | None  # of a flag that may repeat


class GateOptions(NamedTuple):
    baseline: str | None
    update: bool
    allow_unknown: bool
    top: int | None


class Verdict(NamedTuple):
    errors: list[HloError]
    new_baseline: bytes | None = None  # to be stored, if no other gate fails


def check(
    module: Loadable,
    *,
    limits: Values = None,
    forbid: Values = None,
    baseline: Path | None = None,
    tolerance: Values = None,
    expect: Path | None = None,
    update: bool = False,
    allow_unknown: bool = False,
    assume: Option = None,
    style: str = "canonical",
    mask_kernels: bool = False,
    top: int | None = None,
) -> None:
    """Raise GateError, with the message of `hlo-opt`, if a gate fails. The options are its flags.

    `update` writes the files of `baseline` and `expect`, unless another gate fails.
    """
    __tracebackhide__ = True  # pytest shows the line of the user's test
    stored, golden = _gate_files(path_of(module), baseline=baseline, expect=expect)
    bounds, rules = _texts("limits", limits), _texts("forbid", forbid)
    shares = _texts("tolerance", tolerance)
    if not (bounds or rules or stored or golden):
        raise ValueError("check needs a gate: limits, forbid, baseline or expect")
    if shares and not stored:
        raise ValueError("tolerance needs baseline")
    options = GateOptions(stored, bool(update), bool(allow_unknown), view_of(None, top).top)
    gates = read_gates(bounds, rules, shares, options) if bounds or rules or stored else None
    assumptions = read_assumptions(assume)
    errors = [] if allow_unknown else _lacking_in(path_of(module))
    module = load(module)
    with working_on(module):
        verdict = judge(Analyses(module, assumptions), gates, options, style if golden else None)
    errors += verdict.errors
    files = {stored: verdict.new_baseline} if stored and verdict.new_baseline else {}
    if golden:
        output = encode(to_text(module, style, mask_kernels=mask_kernels))
        if update:
            files[golden] = output
        elif error := difference_from_golden(golden, output, is_binary=False):
            errors.append(error)
    if errors:
        raise GateError("\n".join(map(str, errors)))
    update_files(files, files)


def _texts(name: str, values: Values) -> list[str]:
    """As the command would be given them."""
    require_type(name, values, Iterable | None, "a string, a list of strings or a dict")
    if isinstance(values, Mapping):
        if name == "forbid":
            raise TypeError("forbid must be a string or a list of strings, not dict")
        return [f"{key}={value}" for key, value in values.items()]
    texts = [values] if isinstance(values, str) else list(values or ())
    for text in texts:
        require_type(f"each of {name}", text, str, "a string")
    return texts


def _gate_files(input_: str | None, **paths: Path | None) -> list[str | None]:
    taken = [os.path.realpath(input_)] if input_ else []
    for name, path in paths.items():
        require_type(name, path, str | os.PathLike | None, "a path")
        if path is not None:
            if not os.fspath(path) or os.path.realpath(path) in taken:
                raise ValueError(f"{name} must name a file of its own")
            require_writable_ending(os.fspath(path))
            taken.append(os.path.realpath(path))
    return [None if path is None else os.fspath(path) for path in paths.values()]


def _lacking_in(path: str | None) -> list[HloError]:
    from hlo_opt.formats.folders import modules_in

    lacking = modules_in(path, None, None)[1] if path and os.path.isdir(path) else []
    return [lack_error(file, None) for file in lacking]


def lack_error(path: str, stage: str | None) -> HloError:
    """For a module that a dump folder has only at the other stage."""
    from hlo_opt.formats.folders import lack_in_words

    advice = "dump it again, leave it out with --module, or add --allow-unknown"
    return HloError(f"{lack_in_words(stage)}; {advice}", source=Source(path, ""))


def read_gates(
    limits: Sequence[str],
    forbid: Sequence[str],
    tolerances: Sequence[str],
    options: GateOptions,
    reading: Callable[[str], AbstractContextManager[object]] = nullcontext,
) -> Gates:
    """`reading(flag)` is entered while that flag's values are read."""
    with reading("--limit"):
        amounts = list(map(parse_limit, limits))
    with reading("--forbid"):
        rules = list(map(parse_rule, forbid))
    with reading("--tolerance"):
        shares = dict(map(parse_tolerance, tolerances))
    baseline = None
    if options.baseline and options.update:
        _require_replaceable(options.baseline)
    elif options.baseline:
        baseline = read_baseline(options.baseline)
    top = options.top or DEFAULT_BLAMED
    return Gates(amounts, baseline, shares, options.allow_unknown, top, rules)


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


def judge(
    analyses: Analyses, gates: Gates | None, options: GateOptions, golden_style: str | None
) -> Verdict:
    """By every gate but the golden file, which is compared with all of a job's output.

    `golden_style` is the style in which that output holds the module, if it does.
    """
    module, is_strict = analyses.module, not options.allow_unknown
    if is_strict and may_be_truncated(module):
        problem = "a gate cannot pass on what may be a truncated dump"
        advice = "mark its ENTRY, or add --allow-unknown"
        return Verdict([HloError(f"{problem}; {advice}", source=module.source)])
    errors, new_baseline = [], None
    if gates:
        summary = Summary(analyses)
        if error := gates.error(summary):
            errors.append(error)
        elif options.update and options.baseline:
            new_baseline = encode(gates.new_baseline(summary, options.baseline))
    if is_strict and golden_style and (error := _hidden_values(module, golden_style)):
        if options.update:
            warn(f"this gate will fail: {error.message}", source=module.source)
        else:
            errors.append(error)
    return Verdict(errors, new_baseline)


def _hidden_values(module: Module, style: str) -> HloError | None:
    printed = callees_first([module.entry]) if style == "canonical" else module.computations
    if not (hidden := hidden_constants(printed)):
        return None
    problem = f"{hidden_values_in_words(hidden)}, or add --allow-unknown"
    return HloError(problem, hidden[0].offset, module.source)


def difference_from_golden(path: str, output: bytes, is_binary: bool) -> HloError | None:
    place = Source(path, "")
    if not os.path.lexists(path):
        raise HloError("there is no such golden file; write it with --update", source=place)
    golden = read_bytes(path)
    if golden == output:
        return None
    texts = None if is_binary else (decode(path, golden).text, decode("the output", output).text)
    return golden_error(path, texts)
