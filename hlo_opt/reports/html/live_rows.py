"""The arrays at the peak, as rows that open: a function, its lines, and what each line made."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from hlo_opt.analysis.provenance import NO_GROUP
from hlo_opt.analysis.stack_frames import StackFrame
from hlo_opt.memory.peak import IDLE, LiveArray, Peak
from hlo_opt.reports.memory.groups import ranked
from hlo_opt.reports.memory.origins import ARGUMENT, IDLE_LABEL, ROLES, Origins


class Array(NamedTuple):
    name: str  # of the instruction that wrote it
    argument: str | None  # what the user's program calls it
    size: int
    first_step: int
    last_step: int


class Row(NamedTuple):
    """It opens to further rows, or to arrays that are alike and their call stack, or not at all."""

    label: str
    note: str
    roles: dict[str, int]  # the bytes of each
    array_count: int
    rows: Sequence["Row"] = ()
    arrays: Sequence[Array] = ()
    stack: Sequence[StackFrame] = ()
    is_rest: bool = False  # whether it stands for the rows that are out of sight

    @property
    def size(self) -> int:
        return sum(self.roles.values())


Groups = Sequence[tuple[object, list[LiveArray]]]


class LiveRows:
    """Every array counts in the rows above it, but only the largest `listed` are named."""

    def __init__(
        self, peak: Peak, origins: Origins, key: str | None, in_sight: int, listed: int
    ) -> None:
        self._peak, self._origins, self._in_sight = peak, origins, in_sight
        self._listed = set(peak.live_arrays[:listed])
        self._roles = {a: IDLE if a.kind == IDLE else origins.role(a) for a in peak.live_arrays}
        self.key = key or self._most_telling_key()

    def rows(self) -> list[Row]:
        return self._rows(ranked(self._peak.live_arrays, self._group), self._group_row)

    def bytes_by_role(self, arrays: Sequence[LiveArray]) -> dict[str, int]:
        """Idle space is set apart from the other roles."""
        sizes = dict.fromkeys([*ROLES, IDLE], 0)
        for array in arrays:
            sizes[self._roles[array]] += array.size
        return {role: size for role, size in sizes.items() if size}

    def _most_telling_key(self) -> str:
        trails = [self._origins.trail(a) for a, role in self._roles.items() if role != ARGUMENT]
        keys = "function", "source", "scope"
        return next((key for key in keys if any(trail.label(key) for trail in trails)), "shape")

    def _group(self, array: LiveArray) -> str:
        label = self._origins.group(array, self.key)
        if label != NO_GROUP:
            return label
        is_argument = self._roles[array] == ARGUMENT
        return "(arguments)" if is_argument else f"(no {self.key.partition(':')[0]})"

    def _line(self, array: LiveArray) -> str:
        return self._origins.trail(array).source or array.shape.plain.text

    def _likeness(self, array: LiveArray) -> object:
        origins = self._origins
        stack = tuple(origins.stack(array))
        return array.shape.plain, self._roles[array], origins.operation(array), stack

    def _group_row(self, arrays: list[LiveArray]) -> Row:
        label = self._group(arrays[0])
        if arrays[0].kind == IDLE:
            return self._row(IDLE_LABEL, arrays, "gaps, and outputs not yet written")
        lines = ranked(arrays, self._line)
        if [line for line, _ in lines] == [label]:
            return self._line_row(arrays)
        return self._row(label, arrays)._replace(rows=self._rows(lines, self._line_row))

    def _line_row(self, arrays: list[LiveArray]) -> Row:
        label, alike = self._line(arrays[0]), ranked(arrays, self._likeness)
        rows = self._rows(alike, self._arrays_row)
        if len(alike) == 1 and rows[0].label == label:
            return rows[0]
        operations = [name for name, _ in ranked(arrays, self._origins.operation)]
        note = ", ".join(operations[:2] + ["…"] * (len(operations) > 2))
        return self._row(label, arrays, note)._replace(rows=rows)

    def _arrays_row(self, arrays: list[LiveArray]) -> Row:
        first = arrays[0]
        named = [self._array(array) for array in arrays if array in self._listed]
        row = self._row(first.shape.plain.text, arrays, self._origins.operation(first))
        named.sort(key=lambda array: array.first_step)
        return row._replace(arrays=named, stack=self._origins.stack(first))

    def _array(self, array: LiveArray) -> Array:
        writer, provenance = array.place.instruction, self._origins.provenance
        argument = provenance.argument_name(writer) if writer.opcode == "parameter" else None
        return Array(writer.name, argument, array.size, *self._peak.lifetime(array))

    def _rows(self, groups: Groups, row_of: Callable[[list[LiveArray]], Row]) -> list[Row]:
        """Those in sight, and then one that opens to the rest."""
        listed = [arrays for _, arrays in groups if not self._listed.isdisjoint(arrays)]
        unlisted = [a for _, arrays in groups if self._listed.isdisjoint(arrays) for a in arrays]
        rows = list(map(row_of, listed))
        if unlisted:
            label = f"{len(groups) - len(listed):,} smaller"
            rows.append(self._row(label, unlisted, "--emit=memory-json lists them"))
        if len(listed) <= self._in_sight:
            return rows
        rest = [array for arrays in listed[self._in_sight :] for array in arrays] + unlisted
        more = self._row(f"{len(groups) - self._in_sight:,} more", rest)
        return [*rows[: self._in_sight], more._replace(rows=rows[self._in_sight :], is_rest=True)]

    def _row(self, label: str, arrays: Sequence[LiveArray], note: str = "") -> Row:
        return Row(label, note, self.bytes_by_role(arrays), len(arrays))
