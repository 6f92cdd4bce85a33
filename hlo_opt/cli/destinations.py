"""Where each kind of output goes, and the places where it may not."""

import os
from collections.abc import Iterable, Sequence

import click

from hlo_opt.cli.emitters import KINDS
from hlo_opt.cli.output import stdout_is_terminal
from hlo_opt.cli.settings import IN_OUTPUT_DIR, STANDARD_STREAM, Emits, Settings
from hlo_opt.diagnostics import did_you_mean


def with_outputs(
    settings: Settings, texts: Sequence[str], path: str | None, has_gates: bool
) -> Settings:
    """`texts` are the values of `--emit`, and `path` is that of `-o`."""
    if settings.output_dir and (path is not None or settings.expect):
        raise click.UsageError("--output-dir goes with neither -o nor --expect")
    flags = {"-o": path, "--output-dir": settings.output_dir, "--expect": settings.expect}
    takers = [flag for flag, value in flags.items() if value is not None]
    if takers and texts and all("=" in text for text in texts):
        raise click.UsageError(f"{takers[0]} would get nothing, since each --emit has its own PATH")
    _protect_gate_files(settings, [path, *(text.partition("=")[2] for text in texts)])
    if path is None:
        path = IN_OUTPUT_DIR if settings.output_dir else settings.expect or STANDARD_STREAM
    if not texts and (takers or not has_gates):  # a gate prints no module unless it is asked to
        texts = ["hlo"]
    return settings._replace(emits=_parse_emits(texts, path), default_path=path)


def refuse_overwriting(inputs: Iterable[str | None], outputs: Iterable[str | None]) -> None:
    places = {_place(path) for path in outputs if path and path != STANDARD_STREAM}
    for path in filter(None, inputs if places else ()):
        if _place(path) in places and os.path.isfile(path):
            raise click.UsageError(f"{path} is an input, which this output may not replace")


def _protect_gate_files(settings: Settings, outputs: Iterable[str | None]) -> None:
    guarded = [_place(path) for path in (settings.expect, settings.baseline) if path]
    if STANDARD_STREAM in guarded:
        raise click.UsageError("--expect and --baseline take a file, not -")
    if len(set(guarded)) < len(guarded) or any(p and _place(p) in guarded for p in outputs):
        raise click.UsageError("the file of --expect or --baseline is written only by --update")


def _parse_emits(texts: Sequence[str], default_path: str) -> Emits:
    emits: dict[tuple[str, str], None] = {}
    # Two spellings of one path must not overwrite each other.
    spellings = {_place(default_path): default_path}
    for text in texts:
        kind, has_path, path = text.partition("=")
        if kind not in KINDS:
            near = did_you_mean(kind, KINDS) or f"; the kinds are {', '.join(KINDS)}"
            raise click.BadParameter(f"unknown kind '{kind}'{near}", param_hint="'--emit'")
        path = path if has_path else default_path
        if not path:
            raise click.UsageError(f"the path for {kind} is empty")
        emits[kind, spellings.setdefault(_place(path), path)] = None
    for kind, path in emits:
        if KINDS[kind].is_binary and path == STANDARD_STREAM and stdout_is_terminal():
            raise click.UsageError(f"{kind} is binary; write it to a file with --emit={kind}=PATH")
        is_shared = path != IN_OUTPUT_DIR and [p for _, p in emits].count(path) > 1
        if KINDS[kind].between_modules is None and is_shared:
            raise click.UsageError(f"{kind} needs an output of its own; use --emit={kind}=PATH")
    return list(emits)


def _place(path: str) -> str:
    """The same for all spellings of a path, links included."""
    return path if path in (STANDARD_STREAM, IN_OUTPUT_DIR) else os.path.realpath(path)
