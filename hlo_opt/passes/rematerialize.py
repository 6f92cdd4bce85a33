"""Recomputes and reorders until a module fits a memory limit."""

from collections import Counter
from dataclasses import dataclass

from hlo_opt.analysis.legality import Legality
from hlo_opt.cost.assumptions import Assumptions
from hlo_opt.cost.timing import Times, typical_device
from hlo_opt.diagnostics import HloError, warn
from hlo_opt.ir.copying import copy_module, take_over
from hlo_opt.ir.metadata import Metadata
from hlo_opt.ir.module import Module
from hlo_opt.ir.opcodes import CONTROL_FLOW_OPCODES
from hlo_opt.ir.schedule import HloSchedule
from hlo_opt.memory.peak import LiveArray
from hlo_opt.memory.sizes import leaf_bytes, space_name
from hlo_opt.passes.call_inliner import CallInliner
from hlo_opt.passes.dce import Dce
from hlo_opt.passes.flatten_call_graph import FlattenCallGraph
from hlo_opt.passes.framework.analyses import Analyses
from hlo_opt.passes.framework.base import Bytes, Outcome, Pass, Share, option
from hlo_opt.passes.tuple_simplifier import TupleSimplifier
from hlo_opt.rematerialization.driver import Rematerializer
from hlo_opt.rematerialization.versions import Tools
from hlo_opt.units import format_bytes

_NAMED_ARRAYS = 3
_NOTABLE_PARTS = 4  # what holds one part in so many of the temporaries is named


@dataclass(frozen=True)
class Rematerialize(Pass):
    """Recompute arrays in place of keeping them, to fit a memory limit."""

    name = "rematerialize"
    limit: Bytes | Share | None = option(
        None, "The most that peak_bytes may be: a size, or a share of the present peak."
    )
    slowdown: Share | None = option(None, "The most that the predicted time may grow.")
    strict: bool = option(True, "Fail if the limit is not met. If false, warn and keep the lowest.")

    def __post_init__(self) -> None:
        if self.limit is None and self.slowdown is None:
            raise HloError(
                f"{self.name} needs a limit or a slowdown, as in {self.name}:limit=40GiB"
            )

    def run(self, module: Module) -> Outcome:
        return self.run_with(Analyses(module))

    def run_with(self, analyses: Analyses) -> Outcome:
        module, before = analyses.module, analyses.peak.bytes
        limit = int(self.limit * before) if isinstance(self.limit, float) else self.limit
        facts = {"peak_bytes_before": before, "peak_bytes": before, "clones": 0, "extra_time": 0.0}
        if limit is not None and before <= limit:
            return Outcome(False, facts)
        search = rematerializer(analyses)
        if limit is None:
            found = search.as_slow_as(self.slowdown or 0)
        else:
            found = search.within(limit, self.slowdown)
        is_lower = found.peak_bytes < before
        if is_lower:
            extra_time = round(found.seconds / (search.given.seconds or 1) - 1, 4)
            facts |= {
                "peak_bytes": found.peak_bytes,
                "clones": found.clones,
                "extra_time": extra_time,
            }
        if limit is not None and found.peak_bytes > limit:
            lowest = Analyses(found.module) if is_lower else analyses
            problem = _shortfall(lowest, limit, facts["extra_time"], self.slowdown)
            if self.strict:
                raise HloError(problem)
            warn(problem, source=module.source)
        if is_lower:
            take_over(module, found.module)
        return Outcome(is_lower, facts)


def rematerializer(analyses: Analyses) -> Rematerializer:
    """It works on a copy of the module."""
    device = analyses.device or typical_device(analyses.module.platform)
    module, _ = copy_module(analyses.module)
    if not module.is_compiled:
        # Forward and backward may be calls of their own, and only a compiler would join them.
        for step in CallInliner(), TupleSimplifier():
            step.run(module)
    FlattenCallGraph().run(module)
    module.schedule = module.schedule or HloSchedule.as_written(module)
    assumptions = analyses.assumptions or Assumptions()
    assumptions.check_names(analyses.module)

    def times(version: Module) -> Times:
        return Times(Analyses(version, assumptions.for_copy(version)).cost, device)

    return Rematerializer(module, Tools(_tidy, times))


def _tidy(module: Module) -> None:
    assert module.schedule
    Dce().run(module)
    module.schedule.update()
    for computation in module.schedule.computations:
        computation.reorder(module.schedule.sequence(computation))
    # A GPU's compiler insists that no instruction has the scheduling name of another.
    for instruction in (i for c in module.computations for i in c if i.metadata):
        fields = instruction.metadata.fields if instruction.metadata else {}
        if fields.get("scheduling_name", instruction.name) != instruction.name:
            instruction.metadata = Metadata({**fields, "scheduling_name": instruction.name})


def _shortfall(analyses: Analyses, limit: int, extra_time: float, slowdown: float | None) -> str:
    """What was reached, and what holds the rest."""
    peak, source = analyses.peak, analyses.provenance.source
    bound = "" if slowdown is None else f" within {slowdown:.1%} more time"
    temporaries = [array for array in peak.live_arrays if array.kind == "temporary"]
    held = sum(array.size for array in peak.live_arrays if array.kind in ("parameter", "output"))
    held = peak.footprint.fixed_bytes if peak.is_allocation else held
    problem = (
        f"{analyses.module.name} does not fit {format_bytes(limit)}{bound}: the lowest peak found"
        f" is {format_bytes(peak.bytes)} ({peak.bytes:,} bytes), for {extra_time:.1%} more time."
        f" Arguments and outputs take {format_bytes(held)} of that"
    )
    largest = [
        f"{array.shape.plain} of {format_bytes(array.size)} from"
        f" {source(array.place.instruction) or '%' + array.place.instruction.name}"
        for array in temporaries[:_NAMED_ARRAYS]
    ]
    if largest:
        problem += f". The largest temporaries at the peak are {', '.join(largest)}"
    running = peak.moment[1].instruction
    at_once = sum(leaf_bytes(i.shape) for i in {running, *running.operands})
    if running.opcode not in CONTROL_FLOW_OPCODES and 2 * at_once > peak.bytes - held:
        problem += f". One step, %{running.name}, reads and makes {format_bytes(at_once)} at once"
    for kind, size in _never_recomputed(analyses, temporaries).most_common(1):
        if _NOTABLE_PARTS * size > peak.bytes - held:
            problem += f". Results of {kind}, which is never recomputed, take {format_bytes(size)}"
    if spaces := [space_name(space, analyses.module.platform) for space in peak.other_spaces]:
        problem += f". What reads or writes {' or '.join(spaces)} is not recomputed"
    return problem


def _never_recomputed(analyses: Analyses, arrays: list[LiveArray]) -> Counter[str]:
    """The bytes that conditionals and unknown calls have made, by opcode or target."""
    legality, sizes = Legality(analyses.module), Counter[str]()
    running = analyses.peak.moment[1].frame
    for array in arrays:
        frame, maker = array.place.frame, array.place.instruction
        if frame.caller and frame.caller.instruction.opcode == "conditional":
            maker = maker if frame is running else frame.caller.instruction
        if maker.opcode == "conditional":
            sizes[maker.opcode] += array.size
        elif maker.opcode == "custom-call" and not legality.can_clone(maker):
            sizes[maker.attributes["custom_call_target"]] += array.size
    return sizes
