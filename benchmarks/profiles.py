"""A report on a million events, beside protobuf's parsing and walking them."""

import gc
import math
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from measure import corpus_and_rounds, verdict

import hlo_opt
from hlo_opt.api.files import read_bytes
from hlo_opt.proto.messages import class_in, pool

EVENTS = 1_000_000
TARGET = 5.0
PROFILES = {
    "h100_maxtext": "jit_train_step",
    "tpu_v6e_offload": "jit_f",
    "cpu_scan": "jit_scan_step",
}
XSpace = class_in(pool("xplane.binpb"), "tensorflow.profiler.XSpace")


def repeated(data: bytes) -> bytes:
    """The same runs again and again, until there are enough events."""
    space = XSpace.FromString(data)
    lines = [(plane, line) for plane in space.planes for line in plane.lines]
    events = [event for _, line in lines for event in line.events]
    period = 2 * max(event.offset_ps + event.duration_ps for event in events)
    for plane, line in lines:
        steps = {b"run_id": 1 << 32, b"device_offset_ps": period}
        step_of = {
            k: steps[stat.name] for k, stat in plane.stat_metadata.items() if stat.name in steps
        }
        originals = list(line.events)
        for copy in range(1, math.ceil(EVENTS / len(events))):
            for original in originals:
                event = line.events.add()
                event.CopyFrom(original)
                event.offset_ps += copy * period
                for stat in event.stats if step_of else ():
                    if step := step_of.get(stat.metadata_id):
                        field = stat.WhichOneof("value")
                        setattr(stat, field, getattr(stat, field) + copy * step)
    return space.SerializeToString()


def walk(path: Path) -> int:
    """Reads each event's times, and the kind of each of its stats."""
    total = 0
    for plane in XSpace.FromString(path.read_bytes()).planes:
        for line in plane.lines:
            for event in line.events:
                total += event.metadata_id + event.offset_ps + event.duration_ps
                for stat in event.stats:
                    total += stat.metadata_id
    return total


def report(path: Path, module: str) -> object:
    return hlo_opt.cost(hlo_opt.load(path, module=module))


def seconds(work: Callable[..., object], *arguments: object) -> float:
    gc.collect()
    started = time.process_time()
    work(*arguments)
    return time.process_time() - started


def main() -> None:
    corpus, rounds = corpus_and_rounds(__doc__, rounds=3)
    for name, module in PROFILES.items():
        (original,) = (corpus / "profiles" / name).rglob("*.xplane.pb*")
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "host.xplane.pb")
            path.write_bytes(repeated(read_bytes(str(original))))
            pairs = [(seconds(report, path, module), seconds(walk, path)) for _ in range(rounds)]
        ours = statistics.median(seconds for seconds, _ in pairs)
        what = f"The cost report of a million events of {name} ({ours:.1f} s), over the walk"
        verdict(what, statistics.median(a / b for a, b in pairs), TARGET)


if __name__ == "__main__":
    main()
