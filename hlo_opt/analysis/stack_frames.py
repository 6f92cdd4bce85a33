"""The Python frames that an instruction's metadata records, and which of them are the user's."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar

from hlo_opt.ir.metadata import StackTables

_LIBRARY_PATH = r"(^|[/\\])((site|dist)-packages|jax[/\\]_src|lib[/\\]python3[.\d]*)[/\\]|^<frozen "

Row = TypeVar("Row")


class StackFrame(NamedTuple):
    file: str
    line: int | None
    function: str | None  # such as `Attention.__call__`
    width: int = 0  # in columns, of the expression that it is in; it tells like lines apart
    end: tuple[int, int] = (0, 0)  # that expression's last line and column

    @property
    def source(self) -> str:
        return f"{self.file}:{self.line}" if self.line else self.file

    @property
    def in_library(self) -> bool:
        return _is_library(self.file)


def frames_in(fields: Mapping[str, Any], tables: StackTables | None) -> Iterator[StackFrame]:
    """From the innermost outwards. Without stack tables, metadata has only one."""
    is_listed = False
    for frame in _listed(tables, fields.get("stack_frame_id")) if tables else ():
        is_listed = True
        yield frame
    if not is_listed and (file := fields.get("source_file")):
        # Older PyTorch/XLA writes `forward@model.py`.
        function = re.fullmatch(r"([\w<>]+)@[^/\\]+", str(file))
        width = _width(fields.get("source_column"), fields.get("source_end_column"))
        line = fields.get("source_line")
        yield StackFrame(str(file), line, function and function[1], width, (line or 0, 0))


def users_frame(frames: Iterable[StackFrame]) -> StackFrame | None:
    """The innermost outside installed packages, or else the innermost."""
    innermost = None
    for frame in frames:
        if not frame.in_library:
            return frame
        innermost = innermost or frame
    return innermost


@lru_cache(maxsize=1024)
def _is_library(file: str) -> bool:
    return re.search(_LIBRARY_PATH, file) is not None


def _listed(tables: StackTables, frame_id: object) -> Iterator[StackFrame]:
    """As far as the tables hold together."""
    seen = set()
    while frame_id not in seen and (frame := _row(tables.stack_frames, frame_id)):
        seen.add(frame_id)
        location = _row(tables.file_locations, frame.get("file_location_id")) or {}
        if file := _row(tables.file_names, location.get("file_name_id")):
            function = _row(tables.function_names, location.get("function_name_id"))
            width = _width(location.get("column"), location.get("end_column"))
            line = location.get("line")
            end = location.get("end_line") or line or 0, location.get("end_column") or 0
            yield StackFrame(file, line, function or None, width, end)
        frame_id = frame.get("parent_frame_id")


def _width(start: object, end: object) -> int:
    return end - start if isinstance(start, int) and isinstance(end, int) else 0


def _row(table: Sequence[Row], number: object) -> Row | None:
    return table[number - 1] if isinstance(number, int) and 1 <= number <= len(table) else None
