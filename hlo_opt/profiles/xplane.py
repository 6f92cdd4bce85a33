"""Reads a `*.xplane.pb`."""

from collections.abc import Iterator, Mapping
from typing import Any

from hlo_opt.diagnostics import HloError
from hlo_opt.profiles.planes import NUMBER_STATS, TEXT_STATS, Event, Host, Line, Plane, name_and_id
from hlo_opt.proto.messages import Message, class_in, merge_binary, pool, to_string

_HLO = "Hlo Proto"


def read_xplane(data: bytes) -> Host:
    space = class_in(pool("xplane.binpb"), "tensorflow.profiler.XSpace")()
    if not merge_binary(space, data) or not space.planes:
        raise HloError("this is no xplane: it is truncated, damaged, or holds something else")
    planes: list[Plane] = []
    modules: dict[int, tuple[str, bytes]] = {}
    for plane in space.planes:
        names = {key: to_string(stat.name) for key, stat in plane.stat_metadata.items()}
        if plane.name == b"/host:metadata":
            modules |= _modules(plane, names)
        else:
            stats = {names.get(stat.metadata_id, ""): _value(stat, names) for stat in plane.stats}
            planes.append(Plane(to_string(plane.name), stats, _lines(plane, names)))
    said = dict.fromkeys(map(to_string, [*space.errors, *space.warnings]))
    return Host(planes, modules, [f"the profiler said: {text}" for text in said])


def _modules(plane: Message, names: Mapping[int, str]) -> dict[int, tuple[str, bytes]]:
    """The key of an entry is the program's id in some releases only, so its name has to tell."""
    modules = {}
    for key, metadata in plane.event_metadata.items():
        name, program_id = name_and_id(to_string(metadata.name))
        for stat in metadata.stats:
            if names.get(stat.metadata_id) == _HLO:
                modules[key % 2**64 if program_id is None else program_id] = name, stat.bytes_value
    return modules


def _lines(plane: Message, names: Mapping[int, str]) -> list[Line]:
    # Picoseconds since 1970 would be too many for a float to tell apart.
    origin = min([line.timestamp_ns for line in plane.lines if line.events], default=0)
    kinds = _Kinds(plane, names)
    return [
        Line(to_string(line.name), _events(line, (line.timestamp_ns - origin) * 1000, kinds))
        for line in plane.lines
        if line.events
    ]


class _Kinds(dict[int, tuple[str, dict[str, Any]]]):
    """The name and the stats that events get from their metadata, decoded when first asked for."""

    def __init__(self, plane: Message, names: Mapping[int, str]) -> None:
        self._metadata = plane.event_metadata
        self.names = names
        self.texts = {key: name for key, name in names.items() if name in TEXT_STATS}
        self.numbers = {key: name for key, name in names.items() if name in NUMBER_STATS}

    def __missing__(self, key: int) -> tuple[str, dict[str, Any]]:
        metadata, wanted = self._metadata[key], self.texts | self.numbers
        stats = {
            wanted[stat.metadata_id]: _value(stat, self.names)
            for stat in metadata.stats
            if stat.metadata_id in wanted
        }
        self[key] = to_string(metadata.display_name or metadata.name), stats
        return self[key]


def _events(line: Message, origin: int, kinds: _Kinds) -> Iterator[Event]:
    names, texts, numbers = kinds.names, kinds.texts, kinds.numbers
    for event in line.events:
        name, stats = kinds[event.metadata_id]
        stats = stats.copy()
        # Trying the usual field first is much faster than asking which one is set.
        for stat in event.stats:
            key = stat.metadata_id
            if key in texts:
                reference = stat.ref_value
                stats[texts[key]] = (reference and names.get(reference)) or _value(stat, names)
            elif key in numbers:
                stats[numbers[key]] = stat.int64_value or stat.uint64_value or _value(stat, names)
        yield name, origin + event.offset_ps, event.duration_ps, stats


def _value(stat: Message, names: Mapping[int, str]) -> Any:
    field = stat.WhichOneof("value")
    if field == "ref_value":
        return names.get(stat.ref_value, "")
    value = getattr(stat, field) if field else 0
    return to_string(value) if isinstance(value, bytes) else value
