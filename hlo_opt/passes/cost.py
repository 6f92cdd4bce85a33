"""Prints the module's totals at one place in the pipeline."""

import math
import sys
from dataclasses import dataclass

from hlo_opt.cost.hardware import Device
from hlo_opt.cost.model import CostAnalysis
from hlo_opt.diagnostics import counted, printable
from hlo_opt.ir.module import Module
from hlo_opt.passes.framework.analyses import Analyses
from hlo_opt.passes.framework.base import Outcome, Pass
from hlo_opt.units import format_bytes, format_seconds


@dataclass(frozen=True)
class PrintCost(Pass):
    """Print the module's cost at this point, on standard error."""

    name = "cost"
    edits_graph = False

    def run(self, module: Module) -> Outcome:
        return self.run_with(Analyses(module))

    def run_with(self, analyses: Analyses) -> Outcome:
        print(printable(_totals_in_a_line(analyses.cost, analyses.timed_device)), file=sys.stderr)
        return Outcome(False, analyses.cost.total.figures())


def _totals_in_a_line(analysis: CostAnalysis, device: Device | None) -> str:
    total = analysis.total
    parts = [
        f"{total.flops} flops ({total.matmul_flops} in matmuls)",
        f"{total.transcendentals} transcendentals",
        f"{total.bytes_accessed} bytes accessed ({format_bytes(total.bytes_accessed)})",
    ]
    if total.collective_bytes:
        parts.append(f"{total.collective_bytes} collective bytes")
    if device:
        seconds = math.fsum([device.timing(i, cost).seconds for i, _, cost in analysis.rows()])
        parts.append(f"{format_seconds(seconds)} on {device.name}")
    line = f"{analysis.module.name}: {', '.join(parts)}"
    if analysis.partitioning.per_device:
        line += ", on each device"
    if analysis.unknown:
        line += f"; lower bounds, with {counted(len(analysis.unknown), 'cost')} unknown"
    return line
