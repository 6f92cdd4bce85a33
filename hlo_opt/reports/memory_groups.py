"""The arrays that are live at the peak, added up by `--group-by`."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, TypeVar

from hlo_opt.analysis.peak import KINDS, Resident
from hlo_opt.printable import printable
from hlo_opt.reports.memory_origins import Origins

DEFAULT_KEY = "shape"

Label = TypeVar("Label")


class LiveGroup(NamedTuple):
    kind: str  # empty for the row that holds all that did not fit
    label: str
    members: list[Resident]

    @property
    def size(self) -> int:
        return total_bytes(self.members)


def live_groups(
    residents: Iterable[Resident], key: str, top: int, origins: Origins
) -> list[LiveGroup]:
    """The `top` largest, and then one for all the others."""
    groups = ranked(residents, lambda resident: (resident.kind, origins.group(resident, key)))
    rows = [LiveGroup(*labels, members) for labels, members in groups[:top]]
    if rest := [resident for _, members in groups[top:] for resident in members]:
        rows.append(LiveGroup("", f"{len(groups) - top:,} more", rest))
    return rows


def ranked(
    residents: Iterable[Resident], label_of: Callable[[Resident], Label]
) -> list[tuple[Label, list[Resident]]]:
    """Those that have one label together, with the most bytes first."""
    groups: defaultdict[Label, list[Resident]] = defaultdict(list)
    for resident in residents:
        groups[label_of(resident)].append(resident)
    return sorted(groups.items(), key=lambda group: -total_bytes(group[1]))


def bytes_by_kind(residents: Sequence[Resident]) -> dict[str, int]:
    return {kind: total_bytes(r for r in residents if r.kind == kind) for kind in KINDS}


def total_bytes(residents: Iterable[Resident]) -> int:
    return sum(resident.size for resident in residents)


def example_of(members: Iterable[Resident], key: str, origins: Origins, room: int) -> str:
    """An array from the origin that has most of the row's bytes, in at most `room` characters."""
    origin, (largest, *_) = ranked(members, origins.description)[0]
    writer = largest.place.instruction
    if key == "source":
        origin = origin.removeprefix(f"{origins.group(largest, key)} ")
    # Without metadata, only its name leads to it.
    text = printable(f"%{writer.name}" if origin == writer.opcode else origin)
    if len(text) > room and writer.opcode == "parameter":
        return f"…{text[1 - room :]}"  # a path into the arguments says most at its end
    if key != "shape":
        text += f" {largest.shape.plain}"
    if len(text) > room:
        text = re.sub(r"^\S*/", "", text)
    return text if len(text) <= room else f"{text[: room - 1]}…"
