"""What `rematerialize` reaches for each amount of time, with no change to the program."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from hlo_opt.analysis.legality import RECOMPUTED
from hlo_opt.ir.graph import Instruction
from hlo_opt.ir.opcodes import CONTROL_FLOW_OPCODES, IDLE_OPCODES
from hlo_opt.memory.sizes import leaf_bytes
from hlo_opt.passes.framework.analyses import Analyses
from hlo_opt.rematerialization.scans.kernels import SLICING
from hlo_opt.rematerialization.steps import Steps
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
    footprint = judge.analyses.peak.footprint
    fixed = footprint.fixed_bytes
    # A lowered module's steps are still to be fused.
    regions = judge.search.planner.given if judge.given.module.is_compiled else ()
    needs = [need for region in regions for need in _lasting_needs(region.steps)]
    size, step = max(needs, key=lambda need: need[0], default=(0, None))
    where = (judge.analyses.provenance.source(step) or f"%{step.name}") if step else None
    least = max(fixed, size) if footprint.assignment is None else fixed + size
    return Floor(min(least, lowest), fixed, where)


def is_out_of_reach(judge: Judge, size: int) -> bool:
    """For `rematerialize`, which cannot split a kernel."""
    rematerializer, footprint = judge.rematerializer, judge.analyses.peak.footprint
    step, _ = rematerializer.search(rematerializer.starts[-1]).planner.largest_step
    is_allocation = judge.given.module.is_compiled and footprint.assignment is not None
    return size <= footprint.fixed_bytes + step * is_allocation


def _lasting_needs(steps: Steps) -> Iterator[tuple[int, Instruction]]:
    """What each step would still need after a change to the source.

    XLA then fuses afresh, so only a fusion's largest operand and result count. Its copies and a
    scan's stacks may go altogether.
    """
    for step, read, made, need in zip(
        steps.instructions, steps.reads, steps.makes, steps.needs, strict=False
    ):
        inside = step.callees[0].instructions if step.opcode == "fusion" else [step]
        is_lasting = (
            step.opcode not in IDLE_OPCODES | CONTROL_FLOW_OPCODES
            and not step.opcode.startswith(("async", "copy"))
            and not any(inner.opcode in (*SLICING, "concatenate", "slice") for inner in inside)
        )
        largest = [max(map(steps.sizes.__getitem__, each), default=0) for each in (read, made)]
        if is_lasting and largest[0]:
            yield min(need, sum(largest)) if step.opcode == "fusion" else need, step
