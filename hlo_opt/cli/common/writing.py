"""Writing to the standard streams, and where a command may not write."""

import os
import sys
from collections.abc import Iterable

import click

from hlo_opt.api.writing import require_writable_ending, writing_to
from hlo_opt.diagnostics import HloError, Source, printable

STANDARD_STREAM = "-"
IN_OUTPUT_DIR = "\0"  # stands for a path that each input has for itself


def stdout_is_terminal() -> bool:
    return sys.stdout is not None and sys.stdout.isatty()


def write_stdout(data: bytes) -> None:
    if sys.stdout is None:
        raise HloError("cannot write it: it is closed", source=Source("<stdout>", ""))
    with writing_to("<stdout>"), open(sys.stdout.fileno(), "wb", closefd=False) as stream:
        stream.write(data)


def write_stderr(data: bytes) -> None:
    sys.stderr.flush()
    sys.stderr.buffer.write(data)
    sys.stderr.buffer.flush()


def refuse_overwriting(inputs: Iterable[str | None], outputs: Iterable[str | None]) -> None:
    places = {real_path(path) for path in outputs if path and path != STANDARD_STREAM}
    for path in filter(None, inputs if places else ()):
        if path == STANDARD_STREAM:
            path = next(filter(_is_standard_input, places), "")
        if path and real_path(path) in places and os.path.isfile(path):
            problem = f"{printable(path)} is an input, which this output may not replace"
            raise click.UsageError(problem)


def _is_standard_input(path: str) -> bool:
    try:
        return os.path.samestat(os.fstat(0), os.stat(path))
    except OSError:
        return False


def real_path(path: str) -> str:
    """The same for all spellings of a path, links included."""
    return path if path in (STANDARD_STREAM, IN_OUTPUT_DIR) else os.path.realpath(path)


def require_writable(path: str) -> None:
    try:
        require_writable_ending(path)
    except HloError as error:
        raise click.UsageError(error.message) from None
