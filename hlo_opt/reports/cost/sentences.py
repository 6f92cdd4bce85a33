"""What the table and the page say of time."""

from collections.abc import Iterator

from hlo_opt.cost.timing import host_traffic
from hlo_opt.diagnostics import counted
from hlo_opt.passes.framework.analyses import Analyses
from hlo_opt.reports.cost.groups import Group
from hlo_opt.reports.cost.utilization import utilization
from hlo_opt.units import format_count, format_seconds

_MOST_LOOPS = 3


def time_in_words(analyses: Analyses, whole: Group) -> Iterator[str]:
    """`whole` is all groups together."""
    if measured := analyses.measured:
        where = f" on each of {measured.devices} devices" * (measured.devices > 1)
        interval = measured.interval_seconds
        yield (
            f"Measured time: {format_seconds(measured.step_seconds)}, the median of"
            f" {counted(measured.runs, 'run')}{where}."
            + (f" One starts every {format_seconds(interval)}." if interval else "")
        )
        others = format_seconds(measured.unattributed_seconds)
        yield (
            f"Instructions take {format_seconds(measured.seconds)} in all,"
            + f" other events {others}," * bool(measured.unattributed)
            + f" and the device is idle for {format_seconds(measured.idle_seconds)} of a run."
        )
        if measured.async_seconds:
            yield (
                f"For {format_seconds(measured.async_seconds)} of that, a thread pool finishes"
                " what instructions handed to it: the column 'async'."
            )
    if device := analyses.timed_device:
        yield (
            f"Optimal time on {device.name}: {format_seconds(whole.seconds)}, of which"
            f" {format_seconds(whole.compute_seconds)} is bound by compute and"
            f" {format_seconds(whole.memory_seconds)} by memory."
        )
    if analyses.times:
        yield (
            f"Predicted time: about {format_seconds(whole.predicted_seconds)},"
            " with launches, links and attainable rates."
        )
    if (used := utilization(analyses)) and used.hfu:
        peak = f"{format_count(int(used.flops_per_second))}flop/s in {used.element_type}"
        recomputed = f", or {used.hfu:.1%} with recomputation" * (used.hfu > used.mfu)
        bound = "at least " * bool(analyses.cost.unknown or analyses.cost.declared_kernels)
        seconds = format_seconds(used.step_seconds)
        yield f"MFU: {bound}{used.mfu:.1%} of {peak} for {seconds}{recomputed}."


def how_timed(analyses: Analyses) -> Iterator[str]:
    device, measured, analysis = analyses.timed_device, analyses.measured, analyses.cost
    if trips := analysis.counted_trips:
        loops = [f"{round(n, 2)} for {i.name}{analysis.at_line(i)}" for i, n in trips.items()]
        more = f", and {len(loops) - _MOST_LOOPS} more" * (len(loops) > _MOST_LOOPS)
        yield f"Trip counts from the profile: {', '.join(loops[:_MOST_LOOPS])}{more}."
    if measured and measured.runs_differ:
        yield (
            "Runs differ in their trips or branches. The costs are a typical run's, and a median"
            " hides what most runs skip: see profiled_seconds in --emit=cost-csv."
        )
    if measured and measured.program.id is None:
        yield "The profile does not tell a function's compiles apart, so the times are of them all."
    for warning in measured.warnings if measured else ():
        yield f"Warning: {warning}"
    # No CPU is built in.
    is_for_a_cpu = analyses.module.is_compiled and analyses.module.platform == "cpu"
    option = "--device=FILE" if is_for_a_cpu else "--device"
    if device and analyses.is_for_another_platform:
        platform = str(analyses.module.platform).upper()
        yield f"It was compiled for a {platform}, so its times on {device.name} may be far off."
    elif device is None and measured:
        yield f"The profile gives no rates. Add {option} for the optimal time, time lost and MFU."
    elif device is None:
        yield f"Add {option} for the time, and for what bounds it."
    if device and measured and not device.flops_per_second:
        yield f"The rates for flops of {device.name} are unknown; give them with --device=FILE."
    if device and analysis.total.collective_bytes:
        which = "The optimal time" if device.link_bytes_per_second else "The time"
        yield f"{which} leaves out the links between devices."
    if device and any(host_traffic(row.instruction, row.cost)[0] for row in analysis.rows()):
        which = "The optimal time" if device.host_bytes_per_second else "The time"
        yield f"{which} leaves out the link to the host, which some arrays cross."
