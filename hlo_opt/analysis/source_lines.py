"""Finds the user's own line in a stack of Python frames."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import TypeVar

from hlo_opt.ir.metadata import StackTables

_LIBRARY_PATH = r"(^|[/\\])((site|dist)-packages|jax[/\\]_src|lib[/\\]python3[.\d]*)[/\\]|^<frozen "

Row = TypeVar("Row")


def users_line(stack: Iterable[tuple[str, object]]) -> tuple[str | None, bool]:
    """`file:line`, and whether that is in a library since all the frames are."""
    innermost = None
    for file, line in stack:
        place = f"{file}:{line}" if line else file
        if not _is_library(file):
            return place, False
        innermost = innermost or place
    return innermost, True


@lru_cache(maxsize=1024)
def _is_library(file: str) -> bool:
    return re.search(_LIBRARY_PATH, file) is not None


def stack_of(tables: StackTables, frame_id: object) -> Iterator[tuple[str, object]]:
    """Files and lines from the innermost frame outwards, as far as the tables hold together."""
    seen = set()
    while frame_id not in seen and (frame := _row(tables.stack_frames, frame_id)):
        seen.add(frame_id)
        location = _row(tables.file_locations, frame.get("file_location_id")) or {}
        if file := _row(tables.file_names, location.get("file_name_id")):
            yield file, location.get("line")
        frame_id = frame.get("parent_frame_id")


def _row(table: Sequence[Row], number: object) -> Row | None:
    return table[number - 1] if isinstance(number, int) and 1 <= number <= len(table) else None
