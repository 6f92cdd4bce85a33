"""What `rematerialize` reaches for each amount of time, with no change to the program."""

from collections import Counter
from typing import NamedTuple

from hlo_opt.analysis.legality import RECOMPUTED
from hlo_opt.memory.sizes import leaf_bytes
from hlo_opt.passes.framework.analyses import Analyses
from hlo_opt.rematerialization.versions import Version
from hlo_opt.reports.advice.changes import Judge, needed_bytes

_NAMED_LINES = 3


class Point(NamedTuple):
    saves_bytes: int
    extra_time: float
    sources: list[str]  # the lines of which it recomputes the most


class Floor(NamedTuple):
    """What one step needs at once, beside the arguments and outputs."""

    bytes: int
    fixed_bytes: int
    step: str | None


def frontier(judge: Judge) -> list[Point]:
    """From the module as it is to the lowest. No later point is both lower and faster."""
    found = [point_of(judge, version) for version in judge.rematerializer.frontier()]
    points: list[Point] = []
    for point in sorted(found, key=lambda point: (-point.saves_bytes, point.extra_time)):
        is_faster = not points or point.extra_time < points[-1].extra_time
        if point.saves_bytes >= judge.least_bytes and is_faster:
            points.append(point)
    return [Point(0, 0.0, []), *reversed(points)]


def point_of(judge: Judge, version: Version) -> Point:
    analyses, sizes = Analyses(version.module, device=judge.device), Counter[str]()
    for computation in version.module.computations:
        for instruction in computation:
            is_clone = RECOMPUTED in dict(instruction.attributes["frontend_attributes"])
            if is_clone and (source := analyses.provenance.source(instruction)):
                sizes[source] += leaf_bytes(instruction.shape)
    needed = version.peak_bytes if version.module.is_compiled else needed_bytes(analyses)
    return Point(
        judge.needed - needed,
        judge.share_of_time(version.seconds - judge.given.seconds),
        [source for source, _ in sizes.most_common(_NAMED_LINES)],
    )


def floor(judge: Judge, lowest: int) -> Floor:
    """`lowest` is what was reached, which is less where temporaries borrow an output's space."""
    rematerializer, fixed = judge.rematerializer, judge.analyses.peak.footprint.fixed_bytes
    if not judge.given.module.is_compiled:  # its steps are still to be fused
        return Floor(min(fixed, lowest), fixed, None)
    start = rematerializer.starts[-1]
    size, step = rematerializer.search(start).planner.largest_step
    if start.footprint.assignment is None:
        return Floor(min(max(fixed, size), lowest), fixed, None)
    where = (Analyses(start.module).provenance.source(step) or f"%{step.name}") if step else None
    return Floor(min(fixed + size, lowest), fixed, where)
