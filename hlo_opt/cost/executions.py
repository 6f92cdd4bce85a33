"""Which computations a run goes through, and how often.

A context is a computation with what is known of its arguments: two calls of one function may give
its loop different bounds. A computation without a loop in it or below it has just one context.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from hlo_opt.analysis.partitioning import Partitioning
from hlo_opt.analysis.trip_counts.infer import annotated_trips, infer_trips
from hlo_opt.analysis.trip_counts.scalars import LOOP_STATE, Scalars, unchanged
from hlo_opt.analysis.trip_counts.terms import Term, bind, is_number
from hlo_opt.cost.figures import FIGURES, FREE, Cost, add_up
from hlo_opt.ir.graph import Computation, Instruction
from hlo_opt.ir.opcodes import CONTROL_FLOW_OPCODES
from hlo_opt.ir.traversal import post_order

_MAX_CONTEXTS = 1000  # of one computation; later callers share a context that knows nothing
_MAX_FIGURE = 10**200  # leaves room to turn any figure into a float, and any count into text


class Runs(NamedTuple):
    """How often something runs; `on_devices` counts each device of a `shard_map`."""

    executions: int = 0
    on_devices: int = 0

    def plus(self, other: "Runs") -> "Runs":
        return Runs(self.executions + other.executions, self.on_devices + other.on_devices)

    def times(self, other: "Runs") -> "Runs":
        return Runs(self.executions * other.executions, self.on_devices * other.on_devices)


ONCE = Runs(1, 1)


class CallEdge(NamedTuple):
    site: Instruction
    context: "CallContext"
    runs: Runs  # for one run of the caller
    caller_runs: int = 1  # or for this many, where a profile counted them together

    def runs_for(self, caller: Runs) -> Runs:
        executions, on_devices = caller.times(self.runs)
        return Runs(executions // self.caller_runs, on_devices // self.caller_runs)


class CallContext:
    def __init__(self, computation: Computation, arguments: tuple[Term, ...]) -> None:
        self.computation = computation
        self.arguments = arguments
        self.calls: list[CallEdge] = []
        self.total = FREE
        self.visits = 1  # of this context and those below it, in every branch
        self.is_settled = False

    def with_callees(self) -> list["CallContext"]:
        """This context and all below it, callers first."""
        return post_order([self], lambda context: [call.context for call in context.calls])[::-1]


class CallContexts:
    def __init__(
        self,
        assumed_trips: Mapping[Instruction, int],
        partitioning: Partitioning,
        branch_by: str,
        counted: Mapping[Computation, int],
    ) -> None:
        """Of each conditional, the branch with most of the figure `branch_by` counts.

        `counted` has the executions in a profile. They settle branches and unknown trip counts.
        """
        self.counted_sites: dict[Instruction, float] = {}  # with the mean of their first callee
        self.unknown: dict[Instruction, str] = {}  # what counts once, with the reason
        self.stale: dict[Instruction, int] = {}  # loops that disprove this `known_trip_count`
        self.outdone: set[str] = set()  # figures that are higher in a branch that is not counted
        self._branch_by = branch_by
        self._counted = counted
        self._assumed_trips = assumed_trips
        self._partitioning = partitioning
        self._scalars = Scalars()
        self._own_costs: dict[Computation, Cost] = {}
        self._needs_arguments: set[Computation] = set()
        self._contexts: dict[tuple[Computation, tuple[Term, ...]], CallContext] = {}
        self._context_counts: Counter[Computation] = Counter()

    def add(self, computation: Computation, own_cost: Cost) -> None:
        """Callees must come first. `own_cost` leaves out its loops, calls and branches."""
        self._own_costs[computation] = own_cost
        for site in computation.call_sites:
            is_inferred = site.opcode == "while" and site not in self._assumed_trips
            if is_inferred or not self._needs_arguments.isdisjoint(site.callees):
                self._needs_arguments.add(computation)

    def top(self, computation: Computation) -> CallContext:
        """Its context for unknown arguments, with the calls and totals of all below it."""
        top = self._context(computation, ())
        if not top.is_settled:
            for context in post_order([top], self._expand):
                self._settle(context)
        return top

    def _context(self, computation: Computation, arguments: tuple[Term, ...]) -> CallContext:
        if (computation, arguments) not in self._contexts:
            self._context_counts[computation] += 1
            if self._context_counts[computation] > _MAX_CONTEXTS:
                arguments = ()
        key = computation, arguments
        return self._contexts.setdefault(key, CallContext(computation, arguments))

    def _expand(self, context: CallContext) -> list[CallContext]:
        sites = [i for i in context.computation.call_sites if i.opcode in CONTROL_FLOW_OPCODES]
        context.calls = [call for site in sites for call in self._calls(site, context)]
        return [call.context for call in context.calls if not call.context.is_settled]

    def _calls(self, site: Instruction, caller: CallContext) -> Iterator[CallEdge]:
        trips = self._trips(site, caller) if site.opcode == "while" else None
        devices = self._devices(site) if site.opcode == "call" else 1
        # A loop's second callee is its condition, which runs once more than its body.
        counts = [1] * len(site.callees) if trips is None else [trips, trips + 1]
        caller_runs, is_open = 1, site.opcode in ("conditional", "while") and trips is None
        if is_open and self._counted.get(site.parent) and set(site.callees) <= self._counted.keys():
            caller_runs, *counts = (self._counted[c] for c in (site.parent, *site.callees))
            self.counted_sites[site] = counts[0] / caller_runs
            self.unknown.pop(site, None)
        for position, (callee, count) in enumerate(zip(site.callees, counts, strict=True)):
            context = self._context(callee, self._arguments(site, position, caller))
            yield CallEdge(site, context, Runs(count, count * devices), caller_runs)

    def _arguments(self, site: Instruction, position: int, caller: CallContext) -> tuple[Term, ...]:
        if site.callees[position] not in self._needs_arguments:
            return ()
        values = tuple([self._value(operand, caller) for operand in site.operands])
        if site.opcode == "while":
            return (unchanged(values[0], self._scalars.term(site.callees[0].root), LOOP_STATE),)
        return values[position + 1 : position + 2] if site.opcode == "conditional" else values

    def _value(self, instruction: Instruction, context: CallContext) -> Term:
        return _numbers_in(bind(self._scalars.term(instruction), context.arguments))

    def _trips(self, loop: Instruction, caller: CallContext) -> int | None:
        if loop in self._assumed_trips:
            return self._assumed_trips[loop]
        updated, condition = (self._scalars.term(callee.root) for callee in loop.callees)
        count, at_most = infer_trips(self._value(loop.operands[0], caller), condition, updated)
        # An edit of the loop leaves its annotation behind, so what can be proved comes first.
        if (annotated := annotated_trips(loop)) is not None:
            if count is None and (at_most is None or annotated <= at_most):
                return annotated
            if count != annotated:
                self.stale[loop] = annotated
        if count is None:
            bound = "" if at_most is None else f" (at most {at_most})"
            self.unknown[loop] = f"its trip count is unknown{bound}, so it counts once"
        return count

    def _devices(self, call: Instruction) -> int:
        devices = self._partitioning.manual_devices(call)
        if devices is None:
            reason = "the module does not say how many devices run it"
            self.unknown[call] = f"{reason}, so it counts once"
        return devices or 1

    def _settle(self, context: CallContext) -> None:
        """Choose its branches, and add up its total."""
        context.visits += sum(call.runs.on_devices * call.context.visits for call in context.calls)
        branches: dict[Instruction, list[CallEdge]] = {}
        for call in context.calls:
            if call.site.opcode == "conditional" and call.site not in self.counted_sites:
                branches.setdefault(call.site, []).append(call)
        costliest = {site: self._costliest(calls) for site, calls in branches.items()}
        context.calls = [
            call if costliest.get(call.site, call) is call else call._replace(runs=Runs())
            for call in context.calls
        ]
        below = [call.context.total.times(*call.runs_for(ONCE)) for call in context.calls]
        context.total = add_up([self._own_costs[context.computation], *below])
        context.is_settled = True
        if max(context.visits, *context.total.figures().values()) > _MAX_FIGURE:
            problem = f"is too large to report: a count passes {_MAX_FIGURE:.0e}"
            computation = context.computation
            raise computation.root.error(f"the cost of '{computation.name}' {problem}")

    def _costliest(self, branches: list[CallEdge]) -> CallEdge:
        totals = [branch.context.total for branch in branches]
        most = max(totals, key=lambda total: (getattr(total, self._branch_by), total))
        for total in totals:
            self.outdone.update(n for n in FIGURES if getattr(total, n) > getattr(most, n))
        return branches[totals.index(most)]


def _numbers_in(term: Term) -> Term:
    if isinstance(term, tuple):
        return tuple(map(_numbers_in, term))
    return term if is_number(term) else None
