"""Errors and warnings, where in the input they point, and text that is safe to show."""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from types import UnionType
from typing import NamedTuple

TRUNCATED = "; is the file truncated?"  # the end of a message

_EXCERPT_WIDTH = 120
_MESSAGE_WIDTH = 2000
_LONGEST_TYPO = 200  # difflib is quadratic in the length of a word
_MOST_ERRORS_SHOWN = 20


def printable(text: str) -> str:
    """Metadata can hold any byte, and a terminal would obey some."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def printable_lines(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))


class Source(NamedTuple):
    """A text that was read. One that was cut out of a file knows where its parts stood."""

    name: str
    text: str
    within: "Source | None" = None
    # For each run of characters: where it starts in `text`, and in the text of `within`.
    runs: Sequence[tuple[int, int]] = ()

    def joined(self, parts: Iterable[tuple[int, str]]) -> "Source":
        """A text of these parts, each of which stands for what is at that offset in this one."""
        texts, runs, length = [], [], 0
        for offset, text in parts:
            texts.append(text)
            runs.append((length, offset))
            length += len(text)
        return Source(self.name, "".join(texts), self, runs)

    def in_file(self, offset: int) -> tuple[str, int]:
        """The file's own text, and where in it this offset is."""
        source = self
        while source.within is not None:
            start, outer = next(run for run in reversed(source.runs) if run[0] <= offset)
            source, offset = source.within, outer + offset - start
        return source.text, offset

    def line_at(self, offset: int) -> int:
        text, offset = self.in_file(offset)
        return 1 + text.count("\n", 0, offset)

    def __repr__(self) -> str:
        return f"Source({self.name!r})"


class _Diagnostic(Exception):
    """A message, with `file`, `line` and `column` where they are known."""

    _severity = ""

    def __init__(self, message: str, offset: int | None = None, source: Source | None = None):
        super().__init__(message)
        self.message = message
        self.offset = offset
        self.source = source

    @property
    def file(self) -> str | None:
        return self.source.name if self.source else None

    @property
    def line(self) -> int | None:
        if self.source is None or self.offset is None:
            return None
        return self.source.line_at(self.offset)

    @property
    def column(self) -> int | None:
        if self.source is None or self.offset is None:
            return None
        text, offset = self.source.in_file(self.offset)
        return offset - text.rfind("\n", 0, offset)

    def __str__(self) -> str:
        # A message may quote a string with any bytes, or a shape of any length.
        message = printable_lines("\n".join(map(_shortened, self.message.split("\n"))))
        if self.source is None:
            return message
        file = printable(self.source.name)
        if self.offset is None:
            return f"{file}: {self._severity}: {message}"
        heading = f"{file}:{self.line}:{self.column}: {self._severity}: {message}"
        return f"{heading}\n{_excerpt(*self.source.in_file(self.offset))}"


class HloError(_Diagnostic):
    """Bad input, an edit that would break the graph, or a failed pass.

    Where several errors were found at once, this is the first, and `others` has the rest.
    """

    _severity = "error"
    others: tuple["HloError", ...] = ()

    @staticmethod
    def collected(errors: Sequence["HloError"]) -> "HloError":
        """One error that stands for all of these, in the order of the text."""
        first, *others = sorted(errors, key=lambda error: (error.offset is None, error.offset))
        whole = HloError(first.message, first.offset, first.source)
        whole.others = tuple(others)
        return whole

    def prefixed(self, prefix: str) -> "HloError":
        """The same errors, with `prefix` before each message."""
        return HloError.collected(
            [HloError(prefix + e.message, e.offset, e.source) for e in (self, *self.others)]
        )

    def __str__(self) -> str:
        shown = self.others[: _MOST_ERRORS_SHOWN - 1]
        parts = [super().__str__()]
        parts += [str(HloError(e.message, e.offset, e.source or self.source)) for e in shown]
        if hidden := len(self.others) - len(shown):
            parts.append(f"and {counted(hidden, 'more error')}")
        return "\n".join(parts)


class HloWarning(_Diagnostic, UserWarning):
    """Something was kept without being understood, or had to be left out."""

    _severity = "warning"


class GateError(AssertionError):
    """A gate has failed. The message is what `hlo-opt` prints."""


def warn(message: str, offset: int | None = None, source: Source | None = None) -> None:
    warnings.warn(HloWarning(message, offset, source), stacklevel=2)


@contextmanager
def out_of_memory_refused(name: str) -> Iterator[None]:
    """An input within the limits can still be more than this process is allowed to hold."""
    try:
        yield
    except MemoryError:
        raise HloError("there is not enough memory to read it", source=Source(name, "")) from None


def require_type(name: str, value: object, kind: type | UnionType, wanted: str) -> None:
    """Without this, a wrong argument would fail somewhere deep, or not at all."""
    if not isinstance(value, kind):
        raise TypeError(f"{name} must be {wanted}, not {type(value).__name__}")


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """The end of a message that offers the nearest choice, or nothing if none is near."""
    import difflib

    nearest = difflib.get_close_matches(word[:_LONGEST_TYPO], list(choices), n=1)
    return f"; did you mean '{nearest[0]}'?" if nearest else ""


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def _shortened(line: str) -> str:
    half = _MESSAGE_WIDTH // 2
    return line if len(line) <= _MESSAGE_WIDTH else f"{line[:half]} ... {line[-half:]}"


def _excerpt(text: str, offset: int) -> str:
    """The line around `offset`, shortened if long, and a caret under it."""
    line_start = text.rfind("\n", 0, offset) + 1
    line_end = text.find("\n", offset)
    if line_end < 0:
        line_end = len(text)
    start = max(line_start, min(offset - _EXCERPT_WIDTH // 2, line_end - _EXCERPT_WIDTH))
    end = min(line_end, start + _EXCERPT_WIDTH)
    lead = "..." if start > line_start else ""
    # Tabs would shift the caret, and other control characters could drive the terminal.
    shown = "".join(c if c.isprintable() else " " for c in text[start:end])
    trail = "..." if end < line_end else ""
    return f"{lead}{shown}{trail}\n{' ' * (len(lead) + offset - start)}^"
