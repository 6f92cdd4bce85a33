"""Writes the profiles of devices that a test does not have."""

import hlo_opt
from hlo_opt.proto.messages import class_in, pool
from hlo_opt.proto.modules import hlo_proto

XSpace = class_in(pool("xplane.binpb"), "tensorflow.profiler.XSpace")
H100 = {
    "device_vendor": "Nvidia",
    "compute_cap_major": 9,
    "compute_cap_minor": 0,
    "core_count": 132,
    "clock_rate": 1_980_000,
    "memory_size": 84_929_478_656,
    "memory_bandwidth": 3_352_320_000_000,
}


def xplane(planes, modules):
    """`planes` gives each name its stats and its lines, and `modules` each `name(id)` its text.

    An event is a name, a start and a duration in microseconds, and stats.
    """
    space = XSpace()
    metadata = space.planes.add(name=b"/host:metadata")
    for key, (name, text) in enumerate(modules.items(), 1):
        metadata.event_metadata[key].name = name.encode()
        data = hlo_proto(hlo_opt.parse(text)).SerializeToString()
        _add_stats(metadata, metadata.event_metadata[key].stats, {"Hlo Proto": data}, {})
    for name, (stats, lines) in planes.items():
        plane, stat_ids, event_ids = space.planes.add(name=name.encode()), {}, {}
        _add_stats(plane, plane.stats, stats, stat_ids)
        for line_name, events in lines.items():
            line = plane.lines.add(name=line_name.encode(), timestamp_ns=1_790_000_000 * 10**9)
            for event_name, start, duration, own in events:
                key = event_ids.setdefault(event_name, len(event_ids) + 1)
                plane.event_metadata[key].name = event_name.encode()
                times = {"offset_ps": round(start * 1e6), "duration_ps": round(duration * 1e6)}
                _add_stats(plane, line.events.add(metadata_id=key, **times).stats, own, stat_ids)
    return space.SerializeToString()


def _add_stats(plane, stats, values, ids):
    fields = {int: "int64_value", float: "double_value", str: "str_value", bytes: "bytes_value"}
    for name, value in values.items():
        key = ids.setdefault(name, len(ids) + 1)
        plane.stat_metadata[key].name = name.encode()
        stored = value.encode() if isinstance(value, str) else value
        stats.add(metadata_id=key, **{fields[type(value)]: stored})
