"""Reads a `*.trace.json.gz`. It has events, but neither modules nor a description of the device."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from hlo_opt.diagnostics import HloError
from hlo_opt.profiles.planes import Event, Host, Line, Plane

_USUAL_LIMIT = 1_000_000  # of events, after which some releases drop the rest without a word
HOW_NOT_TO_CUT = (
    "use the *.xplane.pb beside it, or profile again with a higher"
    " TF_PROFILER_TRACE_VIEWER_MAX_EVENTS"
)


def read_trace(data: bytes) -> Host:
    try:
        document = json.loads(data)
    except (RecursionError, ValueError):
        raise HloError("this trace is truncated, or is not JSON") from None
    records = document.get("traceEvents") if isinstance(document, dict) else None
    if not isinstance(records, list):
        raise HloError("this JSON is no trace: it has no list 'traceEvents'")
    names: dict[object, str] = {}
    threads: defaultdict[object, defaultdict[object, list[Any]]]
    threads = defaultdict(lambda: defaultdict(list))
    for record in records:
        kind = record.get("ph")
        if kind == "X":
            threads[record["pid"]][record["tid"]].append(record)
        elif kind == "M" and record["name"] == "process_name":
            names[record["pid"]] = record["args"]["name"]
        elif kind == "M" and record["name"] == "thread_name":
            names[record["pid"], record["tid"]] = record["args"]["name"]
    planes = [
        Plane(
            names.get(process, ""),
            {},
            [Line(names.get((process, tid), ""), _events(each)) for tid, each in lines.items()],
        )
        for process, lines in threads.items()
    ]
    count = sum(len(each) for lines in threads.values() for each in lines.values())
    cut = f"the trace stops at {_USUAL_LIMIT:,} events, so it was cut; {HOW_NOT_TO_CUT}"
    return Host(planes, {}, [cut] * (count == _USUAL_LIMIT))


def _events(records: Sequence[Mapping[str, Any]]) -> Iterator[Event]:
    for record in records:
        yield record["name"], record["ts"] * 1e6, record.get("dur", 0) * 1e6, record.get("args", {})
