"""The command `hlo-opt`: its options, and how they become the settings of a job."""

import os
import sys
from collections.abc import Sequence
from typing import Any

import click

from hlo_opt.api.files import read_bytes
from hlo_opt.api.outputs import KINDS, STYLES
from hlo_opt.api.reading import files_of, read_profile
from hlo_opt.cli.common.command import (
    COUNT,
    NO_VERIFY,
    Command,
    argument,
    flag,
    option,
    telling_flag,
)
from hlo_opt.cli.common.grouping import GROUP_BY
from hlo_opt.cli.common.messages import as_bad_usage, reporting
from hlo_opt.cli.common.process import BAD_INPUT
from hlo_opt.cli.common.writing import STANDARD_STREAM, refuse_overwriting, stdout_is_terminal
from hlo_opt.cli.opt.job import Job
from hlo_opt.cli.opt.outputs import with_outputs
from hlo_opt.cli.opt.settings import Settings
from hlo_opt.formats.table import FORMATS
from hlo_opt.passes.framework.registry import PASSES, parse_passes

_ADVISING = "advice", "advice-json", "html"
_EXAMPLES = [
    "hlo-opt --passes=cse,schedule in.hlo -o out.hlo",
    "hlo-opt --passes=cse:layout-sensitive=true,dce --stats < in.hlo",
    "hlo-opt --emit=cost --emit=memory --device=h100 in.hlo",
    "hlo-opt --emit=advice --fit=40GiB in.hlo",
    "hlo-opt --passes=schedule --limit=peak_bytes=80GiB --limit=count.all-gather=0 in.hlo",
    "hlo-opt --forbid=dtype=f64 --forbid='target=*callback*' in.hlo",
    "hlo-opt profile --emit=cost --group-by=function",
    "hlo-opt dump --list",
    "hlo-opt dump --module=jit_train_step --baseline=step.json --update",
    "hlo-opt dump --module=jit_train_step --baseline=step.json --tolerance=2%",
]


def _listed_passes(context: click.Context) -> str:
    if not stdout_is_terminal():
        return "\n".join(PASSES)
    from hlo_opt.reports.statistics import passes_table

    return passes_table().rstrip("\n")


def _size(text: str) -> int:
    from hlo_opt.units import parse_bytes  # it needs `fractions`, which the main job does not

    if (size := parse_bytes(text)) is None:
        raise ValueError(f"'{text}' is not a size such as 80GiB")
    return size


def _single(names: str, metavar: str, help: str) -> click.Option:
    """An option that a second use, or an unset variable, must not turn off in silence."""

    def only(context: click.Context, _: click.Parameter, values: tuple[str, ...]) -> str | None:
        if "" in values:
            raise click.BadParameter("it is empty")
        if len(set(values)) > 1:
            raise click.BadParameter("it may be given only once")
        return values[0] if values else None

    return option(names, metavar, help, multiple=True, callback=only)


def _for_devices(name: str) -> click.Option:
    def refuse(context: click.Context, _: click.Parameter, value: str | None) -> None:
        if value is not None:
            raise click.UsageError(
                f"{name} belongs to XLA's own hlo-opt. This one does not compile for devices;"
                " choose what to run with --passes."
            )

    return click.Option([name], hidden=True, expose_value=False, callback=refuse)


_FORMATS = click.Choice(sorted(FORMATS))
_INPUT = [
    option("--format", None, "The input's format. Default: from its content.", type=_FORMATS),
    flag("--split-input-file", "Handle each part between '// -----' alone."),
    _single("--module", "GLOB", "Which modules of a folder, a log or a profile to take."),
    option(
        "--dump-stage",
        None,
        "Take a dump's modules before or after XLA's optimizations. Default: after.",
        type=click.Choice(["before", "after"]),
    ),
    NO_VERIFY,
]
_PASSES = [
    option("--passes", "A,B:KEY=VALUE", "The passes to run, in order. May repeat.", multiple=True),
    telling_flag("--list-passes", "List the passes and exit.", _listed_passes),
    flag("--stats", "Show what each pass did, on standard error."),
    flag("--print-after-all", "Show the module after each pass."),
    _single("--dump-to --xla_dump_to", "DIR", "Save the module after each pass."),
    flag("--check-numerics", "Run the module on seeded inputs after each pass, and compare."),
    _for_devices("--platform"),
    _for_devices("--stage"),
]
_OUTPUT = [
    option(
        "--emit",
        "KIND[=PATH]",
        f"What to write: {', '.join(KINDS)}. May repeat. Default: hlo.",
        multiple=True,
    ),
    flag("--list lists", "A line for each module, the largest peak first."),
    click.Option(["--emit-proto"], is_flag=True, hidden=True),
    option(
        "-o --o --output path",
        "PATH",
        "Where output without a PATH goes. Default: standard output.",
    ),
    _single("--output-dir", "DIR", "Write files for each input here."),
    option("-j --jobs", "N", "How many inputs to work on at once.", type=COUNT, default=1),
    option("--style", None, "How HLO is printed.", type=click.Choice(STYLES), default="default"),
    flag("--mask-kernels", "Leave kernel payloads out of canonical text."),
    GROUP_BY,
    option("--top", "N", "How many rows a report has.", type=COUNT),
    option("--fit", "SIZE", "Advice is then enough to fit this: 80GiB.", type=_size),
    _single("--device", "NAME|FILE", "Gives times, and says whether the module fits: h100."),
    _single("--assume", "FILE", "JSON with costs and trip counts that HLO lacks."),
    option("--devices", "N", "How many devices, where the module does not say.", type=COUNT),
    _single("--profile", "PATH", "Measured times for the input: an xplane, a trace or a folder."),
    _single("--step-time", "TIME", "How long a run takes, as in 12ms. With --device, gives MFU."),
]
_GATES = [
    _single("--expect", "FILE", "The output must equal this file."),
    option(
        "--limit",
        "METRIC=VALUE",
        "Fail above it, as in flops=2.5e16 or peak_bytes=80GiB. May repeat.",
        multiple=True,
    ),
    option(
        "--forbid",
        "TERMS",
        "Fail if an instruction matches all of opcode=, dtype=, target=, scope= and bytes>SIZE"
        " that are given, as in 'opcode=dot dtype=f32'. May repeat.",
        multiple=True,
    ),
    _single("--baseline", "FILE", "Fail if a metric has grown since this summary-json."),
    option("--tolerance", "[METRIC=]N%", "How far it may grow. May repeat.", multiple=True),
    flag("--update", "Write the file of --expect or --baseline."),
    flag("--allow-unknown", "Let a gate pass on what it cannot see in full."),
]
GROUPS = {"Input": _INPUT, "Passes": _PASSES, "Output": _OUTPUT, "Gates": _GATES}


def _refuse_flags_that_need_another(
    settings: Settings, has_limit: bool, has_tolerance: bool
) -> None:
    """Ignoring one of these would let a user think that a gate or a filter is in force."""
    has_file = settings.expect or settings.baseline
    has_gate = has_file or has_limit
    for name, is_given, need, is_met in (
        ("--update", settings.update, "--expect or --baseline", has_file),
        ("--tolerance", has_tolerance, "--baseline", settings.baseline),
        ("--allow-unknown", settings.allow_unknown, "a gate, such as --limit", has_gate),
    ):
        if is_given and not is_met:
            raise click.UsageError(f"{name} needs {need}")


def _run(
    inputs: Sequence[str],
    passes: Sequence[str],
    emit: Sequence[str],
    emit_proto: bool,
    path: str | None,
    device: str | None,
    assume: str | None,
    devices: int | None,
    profile: str | None,
    step_time: str | None,
    limit: Sequence[str],
    forbid: Sequence[str],
    tolerance: Sequence[str],
    **plain_options: Any,
) -> None:
    """Read XLA's HLO text, run passes on it, and print the result.

    An INPUT is a file, a dump folder, a profile, or - for standard input, which is also the
    default. A file may be HLO, StableHLO, a proto, a snapshot, or a log that holds modules.

    Exit codes: 0 done; 1 bad input or a failed pass; 2 bad usage; 3 a gate or --check-numerics
    failed.
    """
    settings = Settings(**plain_options)
    if not settings.check_numerics:
        # numpy and SciPy would each reserve memory for every core, and could overrun a cap.
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    _refuse_flags_that_need_another(settings, bool(limit or forbid), bool(tolerance))
    has_gates = bool(limit or forbid or settings.baseline)
    settings = with_outputs(settings, [*emit, "hlo-pbtxt"] if emit_proto else emit, path, has_gates)
    if settings.fit is not None and not any(kind in _ADVISING for kind, _ in settings.emits):
        raise click.UsageError("--fit needs --emit=advice, advice-json or html")
    outputs = [settings.baseline, settings.list_path, *(path for _, path in settings.emits)]
    refuse_overwriting([assume, device], outputs)
    refuse_overwriting(inputs or [STANDARD_STREAM], [settings.baseline])
    with reporting(on_error=lambda: sys.exit(BAD_INPUT)):
        with as_bad_usage("--passes"):
            settings = settings._replace(passes=parse_passes(",".join(passes), read_bytes))
        if has_gates:
            from hlo_opt.api.gates import read_gates
            from hlo_opt.cli.opt.gates import gate_options

            gates = read_gates(limit, forbid, tolerance, gate_options(settings), as_bad_usage)
            settings = settings._replace(gates=gates)
        if device or assume or devices or step_time:
            from hlo_opt.api.reports import read_assumptions, read_device, read_step_time

            rates, assumptions = read_device(device), read_assumptions(assume)
            with as_bad_usage("--step-time"):
                seconds = read_step_time(step_time)
            devices = devices or assumptions.devices
            assumptions = assumptions._replace(devices=devices, step_seconds=seconds)
            settings = settings._replace(device=rates, assumptions=assumptions)
        if profile:
            settings = settings._replace(profile=read_profile(profile))
            refuse_overwriting(files_of(settings.profile[0].file), outputs)
    sys.exit(Job(settings).run(inputs or [STANDARD_STREAM]))


command = Command(_run, [argument("inputs", "[INPUT]...", nargs=-1)], GROUPS, _EXAMPLES)
