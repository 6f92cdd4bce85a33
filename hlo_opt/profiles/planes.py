"""A profile's contents, whichever format its file has."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

# The stats of an event that we use.
TEXT_STATS = "hlo_op", "hlo_module"
NUMBER_STATS = "program_id", "run_id", "device_ordinal", "device_offset_ps", "device_duration_ps"

Stats = Mapping[str, Any]
# A name, a start and a duration in picoseconds, and stats. A plain tuple, since there are millions.
Event = tuple[str, float, float, Stats]


class Line(NamedTuple):
    """A stream or a thread."""

    name: str
    events: Iterable[Event]  # may be gone through only once


class Plane(NamedTuple):
    """A device, or the host."""

    name: str
    stats: Stats
    lines: Sequence[Line]


class Host(NamedTuple):
    """What one file holds."""

    planes: Sequence[Plane]
    modules: Mapping[int, tuple[str, bytes]]  # by program id: a name and an HloProto
    warnings: Sequence[str]


def name_and_id(text: str) -> tuple[str, int | None]:
    """Of a program, from `jit_f(17)`."""
    found = re.fullmatch(r"(?s)(.*)\((-?\d{1,20})\)", text)
    return (found[1], unsigned(int(found[2]))) if found else (text, None)


def unsigned(program_id: int) -> int:
    """Some writers give an id as a signed number."""
    return program_id % 2**64
