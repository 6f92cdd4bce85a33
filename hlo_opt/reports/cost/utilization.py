"""How much of a device's peak a step uses."""

from collections import Counter
from typing import NamedTuple

from hlo_opt.diagnostics import warn
from hlo_opt.passes.framework.analyses import Analyses
from hlo_opt.reports.cost.groups import visits


class Utilization(NamedTuple):
    mfu: float  # by the matmul flops that the model needs
    hfu: float  # by all of them, with those that recompute
    step_seconds: float
    element_type: str
    flops_per_second: float  # the peak of one device


def step_seconds(analyses: Analyses) -> float | None:
    """What the user says, or else the profile."""
    given = analyses.assumptions and analyses.assumptions.step_seconds
    return given or (analyses.measured.step_seconds if analyses.measured else None)


def utilization(analyses: Analyses) -> Utilization | None:
    """Against the peak for the type of most of its matmul flops."""
    analysis, provenance = analyses.cost, analyses.provenance
    device, seconds = analyses.timed_device, step_seconds(analyses)
    if analyses.device is None and analyses.assumptions and analyses.assumptions.step_seconds:
        warn("--step-time gives no MFU without --device", source=analyses.module.source)
    if not (device and seconds):
        return None
    by_type: Counter[str] = Counter()
    recomputed = 0
    for computation, trail, runs in visits(analysis, provenance, "phase"):
        for instruction, cost in analysis.costs_in(computation):
            if flops := cost.matmul_flops * runs.on_devices:
                by_type[cost.matmul_type or "bf16"] += flops
                recomputed += flops * (provenance.trail(instruction, trail).phase == "recompute")
    element_type = max(by_type, key=by_type.__getitem__, default="bf16")
    if not (rate := device.flops_rate(element_type)):
        return None
    devices = 1 if analysis.partitioning.per_device else analysis.partitioning.devices
    possible, total = seconds * rate * devices, by_type.total()
    mfu, hfu = (total - recomputed) / possible, total / possible
    return Utilization(mfu, hfu, seconds, device.name_of(element_type), rate)
