"""Where each kind of output goes, what a path's ending asks for, and where output may not go."""

import os
from collections import Counter
from collections.abc import Container, Iterable, Sequence

import click

from hlo_opt.api.outputs import KINDS
from hlo_opt.api.writing import GZIP_ENDING
from hlo_opt.cli.common.messages import tell
from hlo_opt.cli.common.writing import (
    IN_OUTPUT_DIR,
    STANDARD_STREAM,
    real_path,
    require_writable,
    stdout_is_terminal,
)
from hlo_opt.cli.opt.settings import Emits, Settings
from hlo_opt.diagnostics import did_you_mean, printable

# The endings that name a format, each with the one that our own files of that format have.
_FORMATS = {
    **{ending: ending for ending in (".csv", ".dot", ".hlo", ".html", ".json", ".pb", ".pbtxt")},
    ".binpb": ".pb",
    ".htm": ".html",
    ".textproto": ".pbtxt",
    ".txtpb": ".pbtxt",
}


def with_outputs(
    settings: Settings, texts: Sequence[str], path: str | None, has_gates: bool
) -> Settings:
    """`texts` are the values of `--emit`, and `path` is that of `-o`."""
    if settings.output_dir and (path is not None or settings.expect):
        raise click.UsageError("--output-dir goes with neither -o nor --expect")
    flags = {"-o": path, "--output-dir": settings.output_dir, "--expect": settings.expect}
    given = [flag for flag, value in flags.items() if value is not None]
    if settings.lists and settings.expect:
        raise click.UsageError("--list does not go with --expect")
    is_for_the_list = settings.lists and path is not None
    if given and texts and all("=" in text for text in texts) and not is_for_the_list:
        raise click.UsageError(f"{given[0]} would get nothing, since each --emit has its own PATH")
    _protect_gate_files(settings, [path, *(text.partition("=")[2] for text in texts)])
    if path is None:
        path = IN_OUTPUT_DIR if settings.output_dir else settings.expect or STANDARD_STREAM
    # Neither a gate nor the list prints a module unless it is asked to.
    if not texts and (settings.output_dir if settings.lists else given or not has_gates):
        texts = [_kind_named_by(path)]
    require_writable(settings.baseline or "")
    emits = _parse_emits(texts, path)
    for kind, place in emits:
        if not fits_ending(kind, place):
            tell(f"the ending of {printable(place)} names another format than {kind}", "warning")
    has_index = ("html", IN_OUTPUT_DIR) in emits
    settings = settings._replace(emits=emits, default_path=path, has_index=has_index)
    if (listed := settings.list_path) is not None:
        require_writable(listed)
        if not listed or real_path(listed) in [real_path(other) for _, other in emits]:
            raise click.UsageError("--list needs an output of its own; use --emit=KIND=PATH")
    return settings


def fits_ending(kind: str, path: str) -> bool:
    return kind in (_kinds_named_by(path) or KINDS)


def _kinds_named_by(path: str) -> list[str]:
    """Those whose format its ending names. Any other ending, such as `.txt`, names none."""
    name = path.lower().removesuffix(GZIP_ENDING)
    ending = _FORMATS.get(os.path.splitext(name)[1])
    return [kind for kind in KINDS if ending and KINDS[kind].ending.endswith(ending)]


def _kind_named_by(path: str) -> str:
    """What to write there if `--emit` does not say."""
    name, kinds = path.lower().removesuffix(GZIP_ENDING), _kinds_named_by(path) or ["hlo"]
    exact = [kind for kind in kinds if name.endswith(KINDS[kind].ending)]
    if not exact and name.endswith(".json"):
        raise click.UsageError(f"{printable(path)} needs --emit={'|'.join(kinds)}")
    return (exact or kinds)[0]


def _protect_gate_files(settings: Settings, outputs: Iterable[str | None]) -> None:
    guarded = [real_path(path) for path in (settings.expect, settings.baseline) if path]
    if STANDARD_STREAM in guarded:
        raise click.UsageError("--expect and --baseline take a file, not -")
    if len(set(guarded)) < len(guarded) or any(p and real_path(p) in guarded for p in outputs):
        raise click.UsageError("the file of --expect or --baseline is written only by --update")


def _parse_emits(texts: Sequence[str], default_path: str) -> Emits:
    emits: dict[tuple[str, str], None] = {}
    # Two spellings of one path must not overwrite each other.
    spellings = {real_path(default_path): default_path}
    for text in texts:
        kind, has_path, path = text.partition("=")
        if kind not in KINDS:
            near = did_you_mean(kind, KINDS) or f"; the kinds are {', '.join(KINDS)}"
            raise click.BadParameter(f"unknown kind '{kind}'{near}", param_hint="'--emit'")
        path = path if has_path else default_path
        if not path:
            raise click.UsageError(f"the path for {kind} is empty")
        emits[kind, spellings.setdefault(real_path(path), path)] = None
    for kind, path in emits:
        require_writable(path)
        if KINDS[kind].is_binary and path == STANDARD_STREAM and stdout_is_terminal():
            raise click.UsageError(f"{kind} is binary; write it to a file with --emit={kind}=PATH")
        is_shared = path != IN_OUTPUT_DIR and [p for _, p in emits].count(path) > 1
        if KINDS[kind].between_modules is None and is_shared:
            raise click.UsageError(f"{kind} needs an output of its own; use --emit={kind}=PATH")
    return list(emits)


def emits_for_each(files: Sequence[str], emits: Emits, folder: str) -> list[Emits]:
    """Inputs from several folders keep those apart. A name never comes from inside a module."""
    from hlo_opt.formats.folders import stem_of

    paths = [os.path.abspath("stdin" if file == STANDARD_STREAM else file) for file in files]
    shared = os.path.commonpath([os.path.dirname(path) for path in paths])
    names = [os.path.relpath(path, shared) for path in paths]
    stems = list(map(stem_of, names))
    uses = Counter(stems)
    owners: dict[str, str] = {}
    found: list[Emits] = []
    for file, name, short in zip(files, names, stems, strict=True):
        stem = short if uses[short] == 1 else name
        if stem in owners:
            both = printable(f"{owners[stem]} and {file}")
            raise click.UsageError(f"{both} would have the same output files")
        owners[stem] = file
        base = os.path.join(folder, stem)
        found.append([(k, base + KINDS[k].ending if p == IN_OUTPUT_DIR else p) for k, p in emits])
    return found


def numbered_emits(emits: Emits, own_paths: Container[str], number: str) -> Emits:
    """For one of an input's several modules: a file of its own where a kind can hold only one."""
    return [
        (kind, f"{path.removesuffix(KINDS[kind].ending)}.{number}{KINDS[kind].ending}")
        if path in own_paths and KINDS[kind].between_modules is None
        else (kind, path)
        for kind, path in emits
    ]
