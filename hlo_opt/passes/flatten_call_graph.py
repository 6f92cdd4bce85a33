"""Makes the call graph a tree, so that no computation has more than one caller."""

from dataclasses import dataclass

from hlo_opt.ir.cloning import Cloner, require_room
from hlo_opt.ir.graph import Computation
from hlo_opt.ir.module import Module, callees_first
from hlo_opt.passes.base import Outcome, Pass


@dataclass(frozen=True)
class FlattenCallGraph(Pass):
    """Copy computations until each has only one caller."""

    name = "flatten-call-graph"

    def run(self, module: Module) -> Outcome:
        computations = callees_first(module.computations)
        sites = [site for computation in computations for site in computation.call_sites]
        called = [callee for site in sites for callee in site.callees]
        if len(set(called)) == len(called):
            return Outcome(False)
        require_room(computations, lambda site: True, "flattening")
        cloner = Cloner(module)
        claimed: set[Computation] = set()
        # A copy starts out sharing its callees, so its own calls join the list.
        for site in sites:
            callees = []
            for callee in site.callees:
                if callee in claimed:
                    callee = cloner.clone(callee)
                    sites += callee.call_sites
                claimed.add(callee)
                callees.append(callee)
            site.set_callees(callees)
        return Outcome.of_counts(
            {"computations cloned": len(module.computations) - len(computations)}
        )
