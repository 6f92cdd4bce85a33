"""How often each opcode runs."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from itertools import repeat

from hlo_opt.cost.collectives import COLLECTIVES, DONE_TARGETS, continues_elsewhere
from hlo_opt.cost.executions import CallContext
from hlo_opt.cost.model import CostAnalysis
from hlo_opt.ir.graph import Computation, Instruction
from hlo_opt.ir.opcodes import CONTROL_FLOW_OPCODES
from hlo_opt.ir.traversal import post_order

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
    counts: dict[CallContext, Counter[str]] = {}
    contexts = analysis.entry_context.with_callees()
    fused: dict[Computation, Counter[str]] = {}
    for body in post_order([b for f in contexts for b in _bodies(f.computation)], _run_within):
        fused[body] = _counts(_operations(body), map(fused.__getitem__, _run_within(body)))
    for context in reversed(contexts):
        own = context.computation
        total = _counts(own.instructions, map(fused.__getitem__, _bodies(own)))
        branches: dict[Instruction, Counter[str]] = {}
        for site, callee, runs, _ in context.calls:
            if site.opcode == "conditional":
                branches[site] = branches.get(site, Counter()) | counts[callee]
            else:
                total.update({key: n * runs.executions for key, n in counts[callee].items()})
        counts[context] = sum(branches.values(), +total)
    return counts[analysis.entry_context]


def with_fused(runs: Mapping[Computation, int]) -> Iterator[tuple[Instruction, int]]:
    """Their instructions and the operations inside their fusions, each with how often it runs."""
    inner_runs: Counter[Computation] = Counter()
    for computation, count in runs.items():
        yield from zip(computation.instructions, repeat(count))
        for body in _bodies(computation):
            inner_runs[body] += count
    for body in reversed(post_order(list(inner_runs), _run_within)):
        yield from zip(_operations(body), repeat(inner_runs[body]))
        for callee in _run_within(body):
            inner_runs[callee] += inner_runs[body]


def callers_that_hide(opcode: str, analysis: CostAnalysis) -> list[Instruction]:
    """What runs the opcode we know not how often, such as a loop without a trip count."""
    sites = [site for site in analysis.unknown if site.callees]
    holders: set[Computation] = set()
    for computation in analysis.costs if sites else ():  # callees first
        instructions = computation.instructions
        if any(counted_as(i) == opcode or not holders.isdisjoint(i.callees) for i in instructions):
            holders.add(computation)
    return [site for site in sites if not holders.isdisjoint(site.callees)]


def _counts(instructions: Iterable[Instruction], others: Iterable[Counter[str]]) -> Counter[str]:
    total = Counter(filter(None, map(counted_as, instructions)))
    for counts in others:
        total.update(counts)
    return total


def _bodies(computation: Computation) -> list[Computation]:
    return [site.callees[0] for site in computation.call_sites if site.opcode == "fusion"]


def _run_within(body: Computation) -> list[Computation]:
    return [c for site in body.call_sites if site.opcode in _RUNNING_STEPS for c in site.callees]


def _operations(body: Computation) -> list[Instruction]:
    return [instruction for instruction in body.instructions if instruction.opcode != "parameter"]
