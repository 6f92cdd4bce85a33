"""The owner of a module's analyses, so that each is computed once however many ask for it.

Users may edit a module in ways that it cannot notice. So whoever runs the passes keeps this
object, and the pipeline empties it after each pass that changed anything.
"""

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar, cast

from hlo_opt.diagnostics import Source, warn
from hlo_opt.ir.module import Module

if TYPE_CHECKING:  # each is imported when it is first asked for, to keep the start quick
    from hlo_opt.analysis.partitioning import Partitioning
    from hlo_opt.analysis.provenance import Provenance
    from hlo_opt.cost.assumptions import Assumptions
    from hlo_opt.cost.hardware import Device
    from hlo_opt.cost.model import CostAnalysis
    from hlo_opt.cost.timing import Times
    from hlo_opt.memory.peak import Peak
    from hlo_opt.profiles.measurement import Measurement
    from hlo_opt.scheduling.expected_peak import Expected

Result = TypeVar("Result")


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
        if device is None and module.profile:
            from hlo_opt.cost.profiled_device import profiled_device

            self.device = profiled_device(module.profile.platform, module.profile.device_stats)

    @property
    def is_for_another_platform(self) -> bool:
        """Whether the module's fusions and layouts were chosen for another kind of device."""
        ours, theirs = self.module.platform, self.device and self.device.platform
        return self.module.is_compiled and bool(ours and theirs) and ours != theirs

    def drop(self) -> None:
        for name, member in vars(Analyses).items():
            if isinstance(member, cached_property):
                vars(self).pop(name, None)

    def once(self, analysis: Callable[["Analyses"], Result]) -> Result:
        """For an analysis that is built on passes, and so cannot be named here."""
        if analysis not in self._others:
            self._others[analysis] = analysis(self)
        return cast("Result", self._others[analysis])

    @cached_property
    def _others(self) -> dict[object, Any]:
        return {}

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
        """With a profile, that of a typical run in it."""
        stated, measured = self.stated_cost, self.measured
        return stated.with_counted(measured.typical_executions) if measured else stated

    @cached_property
    def timed_device(self) -> "Device | None":
        """The device, for whoever gives times on it."""
        if self.device and self.is_for_another_platform:
            warn(
                f"'{self.module.name}' was compiled for a {str(self.module.platform).upper()},"
                f" so its times on {self.device.name} may be far off",
                source=self.module.source,
            )
        return self.device

    @cached_property
    def times(self) -> "Times | None":
        from hlo_opt.cost.timing import Times

        device = self.timed_device
        return Times(self.cost, device) if device and device.has_rates else None

    @cached_property
    def measured(self) -> "Measurement | None":
        """From the module's profile."""
        if (program := self.module.profile) is None:
            return None
        from hlo_opt.profiles.measurement import Measurement

        place = Source(program.file, "")
        if not self.module.is_as_profiled:
            problem = f"'{self.module.name}' has changed since it ran, so it has no measured time"
            warn(problem, source=place)
            return None
        measured = Measurement(self.module, program, self.stated_cost.fixed_executions)
        for warning in measured.warnings:
            warn(f"{program.label}: {warning}", source=place)
        return measured

    @cached_property
    def stated_cost(self) -> "CostAnalysis":
        """Without the trip counts and the branches that only a profile gives."""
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
