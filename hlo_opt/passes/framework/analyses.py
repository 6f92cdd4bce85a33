"""The owner of a module's analyses, so that each is computed once however many ask for it.

Users may edit a module in ways that it cannot notice. So whoever runs the passes keeps this
object, and the pipeline empties it after each pass that changed anything.
"""

from functools import cached_property
from typing import TYPE_CHECKING

from hlo_opt.ir.module import Module

if TYPE_CHECKING:  # each is imported when it is first asked for, to keep the start quick
    from hlo_opt.analysis.partitioning import Partitioning
    from hlo_opt.analysis.provenance import Provenance
    from hlo_opt.cost.assumptions import Assumptions
    from hlo_opt.cost.hardware import Device
    from hlo_opt.cost.model import CostAnalysis
    from hlo_opt.memory.peak import Peak
    from hlo_opt.scheduling.expected_peak import Expected


class Analyses:
    def __init__(
        self,
        module: Module,
        assumptions: "Assumptions | None" = None,
        device: "Device | None" = None,
    ) -> None:
        self.module = module
        self.assumptions = assumptions
        self.device = device

    def drop(self) -> None:
        for name, member in vars(Analyses).items():
            if isinstance(member, cached_property):
                vars(self).pop(name, None)

    @cached_property
    def partitioning(self) -> "Partitioning":
        from hlo_opt.analysis.partitioning import Partitioning

        return Partitioning(self.module, self.assumptions.devices if self.assumptions else None)

    @cached_property
    def provenance(self) -> "Provenance":
        from hlo_opt.analysis.provenance import Provenance

        return Provenance(self.module)

    @cached_property
    def cost(self) -> "CostAnalysis":
        from hlo_opt.cost.model import CostAnalysis

        return CostAnalysis(
            self.module, self.partitioning, self.assumptions, provenance=self.provenance
        )

    @cached_property
    def peak(self) -> "Peak":
        """Raises UnboundedError if an array has no bound."""
        from hlo_opt.memory.peak import Peak

        return Peak(self.module)

    @cached_property
    def expected_peak(self) -> "Expected | None":
        """For a lowered module, unless its calls are too many to follow."""
        from hlo_opt.scheduling.expected_peak import expected_peak

        if self.module.is_compiled or self.peak.is_summarized:
            return None
        return expected_peak(
            self.module, self.device.platform if self.device else self.module.platform
        )
