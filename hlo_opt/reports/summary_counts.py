"""How often each opcode runs."""

from collections import Counter
from collections.abc import Iterator

from hlo_opt.analysis.cost.analysis import CostAnalysis
from hlo_opt.analysis.cost.collectives import COLLECTIVES, DONE_TARGETS, continues_elsewhere
from hlo_opt.analysis.cost.frames import Frame
from hlo_opt.ir.graph import Computation, Instruction
from hlo_opt.ir.module import callees_first
from hlo_opt.ir.opcodes import CONTROL_FLOW_OPCODES

_RUNNING_STEPS = CONTROL_FLOW_OPCODES | {"fusion"}  # a reducer is a part of its caller's operation


def plain_opcode(opcode: str) -> str | None:
    """A start counts under the plain opcode. Its done does not count, nor does an async wrapper."""
    if opcode.startswith("async-") or opcode.endswith("-done"):
        return None
    return opcode.removesuffix("-start")


def counted_as(instruction: Instruction) -> str | None:
    opcode = instruction.opcode
    if opcode == "custom-call":
        target = instruction.attributes["custom_call_target"]
        opcode = target if target in COLLECTIVES or target in DONE_TARGETS else opcode
    elif opcode in COLLECTIVES and continues_elsewhere(instruction):
        return None
    return plain_opcode(opcode)


def count_opcodes(analysis: CostAnalysis) -> Counter[str]:
    """Each opcode has its own worst branch, so that a cheap branch cannot hide a collective."""
    counts: dict[Frame, Counter[str]] = {}
    for frame in reversed(analysis.entry_frame.with_callees()):
        total = Counter(filter(None, map(counted_as, with_fused(frame.computation))))
        branches: dict[Instruction, Counter[str]] = {}
        for site, callee, runs in frame.calls:
            if site.opcode == "conditional":
                branches[site] = branches.get(site, Counter()) | counts[callee]
            else:
                total.update({key: n * runs.executions for key, n in counts[callee].items()})
        counts[frame] = sum(branches.values(), +total)
    return counts[analysis.entry_frame]


def with_fused(computation: Computation) -> Iterator[Instruction]:
    """Its instructions, and the operations inside its fusions and in what those call."""
    yield from computation.instructions
    sites = [site for site in computation.call_sites if site.opcode == "fusion"]
    while sites:
        for body in sites.pop().callees:
            yield from (member for member in body.instructions if member.opcode != "parameter")
            sites += [site for site in body.call_sites if site.opcode in _RUNNING_STEPS]


def callers_that_hide(opcode: str, analysis: CostAnalysis) -> list[Instruction]:
    """What runs the opcode we know not how often, such as a loop without a trip count."""
    return [
        site
        for site in analysis.unknown
        if any(opcode in map(counted_as, c.instructions) for c in callees_first(site.callees))
    ]
