"""The true cost of a module: each instruction's, times how often it runs."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import NamedTuple

from hlo_opt.analysis.partitioning import Partitioning
from hlo_opt.analysis.provenance import Provenance
from hlo_opt.cost.assumptions import Assumptions
from hlo_opt.cost.collectives import TRANSFERS, transfer_cost
from hlo_opt.cost.executions import ONCE, CallContext, CallContexts, Runs
from hlo_opt.cost.figures import FREE, Cost, UnknownCost, add_up
from hlo_opt.cost.fusion import FusedBody, summarize_body
from hlo_opt.cost.library_calls import custom_call_cost, declares_cost
from hlo_opt.cost.pricing import price_each
from hlo_opt.cost.rules import TRUE_RULES
from hlo_opt.cost.xla import free, xla_totals
from hlo_opt.ir.graph import Computation, Instruction
from hlo_opt.ir.module import Module, callees_first
from hlo_opt.ir.opcodes import CONTROL_FLOW_OPCODES
from hlo_opt.ir.shapes import UNBOUNDED, Shape


class CostRow(NamedTuple):
    instruction: Instruction
    executions: int
    cost: Cost  # of all its executions


class CostAnalysis:
    def __init__(
        self,
        module: Module,
        partitioning: Partitioning,
        assumptions: Assumptions | None = None,
        branch_by: str = "flops",
        provenance: Provenance | None = None,
        counted: Mapping[Computation, int] | None = None,
    ) -> None:
        """`counted` says how often computations ran in a profile."""
        self.module = module
        self.partitioning = partitioning
        self.provenance = provenance or Provenance(module)
        self.assumptions = assumptions or Assumptions()
        self.costs: dict[Computation, list[Cost]] = {}  # of one execution of each instruction
        self._fused: dict[Computation, FusedBody] = {}
        self._unknown: dict[Instruction, str] = {}
        self.assumptions.check_names(module)
        unaided = self.assumptions.names_lines and CostAnalysis(module, partitioning)
        self._assumed = self.assumptions.trips_in(module, unaided.unknown if unaided else ())
        self._contexts = CallContexts(self._assumed, partitioning, branch_by, counted or {})
        remembered: dict[object, Cost] = {}
        for computation in callees_first([module.entry]):
            self.costs[computation] = price_each(computation, self._price, remembered)
            self._contexts.add(computation, add_up(self.costs[computation]))
        self.entry_context = self._contexts.top(module.entry)
        self.total = self.entry_context.total
        if counted:  # a context's total leaves out the fraction of a mean trip count
            self.total = add_up(row.cost for row in self.rows())

    def worst_for(self, figure: str) -> "CostAnalysis":
        """The analysis of a run in which each conditional takes the branch with most `figure`."""
        if figure not in self._contexts.outdone:
            return self
        return self._again(figure, {})

    def with_counted(self, counted: Mapping[Computation, int]) -> "CostAnalysis":
        """With the trips and branches that a profile shows, where the module leaves them open."""
        is_settled = len(self.fixed_executions) == len(self.runs)
        return self if is_settled else self._again("flops", counted)

    def _again(self, branch_by: str, counted: Mapping[Computation, int]) -> "CostAnalysis":
        given = self.module, self.partitioning, self.assumptions
        return CostAnalysis(*given, branch_by, self.provenance, counted)

    @property
    def counted_trips(self) -> dict[Instruction, float]:
        """Those that come from a profile. An inner loop's may vary, so each is a mean."""
        return {
            site: int(mean) if mean.is_integer() else mean
            for site, mean in self._contexts.counted_sites.items()
            if site.opcode == "while"
        }

    def is_counted(self, site: Instruction) -> bool:
        """Whether a profile says how often its callees run."""
        return site in self._contexts.counted_sites

    @cached_property
    def fixed_executions(self) -> dict[Computation, int]:
        """For the computations that the module itself has each run go through equally often."""
        varying: set[Computation] = set()
        for context in self.entry_context.with_callees():
            for site, callee, *_ in context.calls:
                is_open = site in self.unknown or site in self._assumed
                if is_open or site.opcode == "conditional" or context.computation in varying:
                    varying.add(callee.computation)
        return {c: runs.executions for c, runs in self.runs.items() if c not in varying}

    @cached_property
    def xla_total(self) -> Cost:
        return xla_totals(self.module)

    @cached_property
    def runs(self) -> dict[Computation, Runs]:
        """For the computations that run as steps of the program, which excludes fused ones."""
        of_context = defaultdict(Runs, {self.entry_context: ONCE})
        runs: dict[Computation, Runs] = defaultdict(Runs)
        for context in self.entry_context.with_callees():
            runs[context.computation] = runs[context.computation].plus(of_context[context])
            for call in context.calls:
                more = call.runs_for(of_context[context])
                of_context[call.context] = of_context[call.context].plus(more)
        return {c: runs[c] for c in self.module.computations if c in runs}

    def rows(self) -> Iterator[CostRow]:
        """They add up to `total`."""
        for computation, runs in self.runs.items():
            for instruction, each in self.costs_in(computation):
                cost = each if runs == ONCE else each.times(*runs)
                yield CostRow(instruction, runs.executions, cost)

    def costs_in(self, computation: Computation) -> Iterator[tuple[Instruction, Cost]]:
        """Each instruction, with the cost of one execution."""
        return zip(computation.instructions, self.costs[computation], strict=True)

    @cached_property
    def unknown(self) -> dict[Instruction, str]:
        """What makes the total a lower bound, with the reasons, in written order."""
        reasons = {**self._unknown, **self._contexts.unknown}
        instructions = [i for c in self.module.computations if c in self.costs for i in c]
        unbounded = set(filter(_is_unbounded, {instruction.shape for instruction in instructions}))
        for instruction in instructions if unbounded else ():
            if instruction.shape in unbounded:
                reasons.setdefault(instruction, "it has an unbounded dimension, which counts as 1")
        return {i: reasons[i] for i in instructions if i in reasons}

    def at_line(self, instruction: Instruction) -> str:
        """What follows its name in a message. `--assume` takes a loop's line too."""
        source = self.provenance.source(instruction)
        return f" at {source}" if source else ""

    @cached_property
    def lower_bounds(self) -> dict[Instruction, Instruction]:
        """The instructions whose rows are lower bounds, each with one of `unknown` to blame."""
        if not self.unknown:
            return {}
        culprits = {instruction: instruction for instruction in self.unknown}
        inside: dict[Computation, Instruction] = {}
        for computation in self.costs:  # callees first
            for instruction in computation.instructions:
                below = filter(None, map(inside.get, instruction.callees))
                if culprit := culprits.get(instruction) or next(below, None):
                    inside.setdefault(computation, culprit)
                    if instruction.opcode not in CONTROL_FLOW_OPCODES:  # those have rows below them
                        culprits[instruction] = culprit
        above: dict[CallContext, Instruction] = {}
        for context in self.entry_context.with_callees():
            if culprit := above.get(context):
                for instruction in context.computation.instructions:
                    culprits.setdefault(instruction, culprit)
            for site, callee, *_ in context.calls:
                if cause := (site if site in self.unknown else culprit):
                    above.setdefault(callee, cause)
        return culprits

    @property
    def stale_trip_counts(self) -> dict[Instruction, int]:
        """The loops whose `known_trip_count` is provably wrong, each with what it says."""
        return self._contexts.stale

    @cached_property
    def declared_kernels(self) -> list[Instruction]:
        """Those that declare their own flops, and so do not say how many are in matmuls."""
        return [
            instruction
            for computation in self.costs
            for instruction, cost in self.costs_in(computation)
            if instruction.opcode == "custom-call" and cost.flops and not cost.matmul_flops
            if declares_cost(instruction) and not self.assumptions.cost_of(instruction)
        ]

    def _price(self, instruction: Instruction) -> Cost:
        if instruction.opcode == "fusion":
            return self._fusion(instruction.callees[0])
        if assumed := self.assumptions.cost_of(instruction):
            return assumed
        try:
            return self._by_rule(instruction)
        except UnknownCost as reason:
            self._unknown[instruction] = str(reason)
            return FREE

    def _by_rule(self, instruction: Instruction) -> Cost:
        opcode = instruction.opcode
        rule = custom_call_cost if opcode == "custom-call" else TRUE_RULES.get(opcode)
        if rule is None:
            raise UnknownCost(f"no rule covers the opcode '{opcode}'")
        if rule is free:
            return FREE  # the contexts of a loop or a call need their arguments
        callees = [self._contexts.top(callee).total for callee in instruction.callees]
        if opcode in TRANSFERS:
            return transfer_cost(instruction, callees, self.partitioning)
        return rule(instruction, callees)

    def _fusion(self, body: Computation) -> Cost:
        if body not in self._fused:
            costs = dict(self.costs_in(body))
            # Calls and loops inside a fusion have no rows of their own.
            for site, callee, runs, _ in self._contexts.top(body).calls:
                costs[site] = add_up([costs[site], callee.total.times(*runs)])
            self._fused[body] = summarize_body(body, costs, self._fused)
        return self._fused[body].cost


def _is_unbounded(shape: Shape) -> bool:
    return any(UNBOUNDED in leaf.dimensions for leaf in shape.leaves())
