"""Takes a module's schedule away. The instructions then print in their written order."""

from dataclasses import dataclass

from hlo_opt.analysis.legality import Legality
from hlo_opt.ir.module import Module
from hlo_opt.passes.framework.base import Outcome, Pass


@dataclass(frozen=True)
class Deschedule(Pass):
    """Drop the module's schedule."""

    name = "deschedule"
    edits_graph = False

    def run(self, module: Module) -> Outcome:
        changed = module.schedule is not None
        if module.schedule is not None and module.is_compiled:
            Legality(module).add_storage_edges()
            for computation in module.schedule.computations:
                computation.reorder(module.schedule.sequence(computation))
        module.schedule = None
        return Outcome(changed)
