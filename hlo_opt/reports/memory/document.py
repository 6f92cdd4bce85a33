"""How much memory a module needs, for scripts."""

import copy
from typing import Any

from hlo_opt.memory.peak import UnboundedError
from hlo_opt.passes.framework.analyses import Analyses
from hlo_opt.reports.document import document_head
from hlo_opt.reports.memory.origins import Origins
from hlo_opt.reports.report import Report

_FIGURES = (
    *("peak_bytes", "xla_peak_bytes", "unlent_peak_bytes", "parameter_bytes", "output_bytes"),
    *("aliased_bytes", "peak_instruction", "peak_computation", "calls_summarized"),
    *("expected_peak_bytes", "expected_host_bytes", "device_bytes", "fits"),
)


class MemoryReport(Report):
    """For the module's schedule, or else its written order. Later edits do not change it.

    Figures are None if a dimension is unbounded.
    """

    def __init__(self, analyses: Analyses) -> None:
        try:
            facts = _facts(analyses)
        except UnboundedError:
            facts = {**dict.fromkeys(_FIGURES), "other_spaces": {}, "live": []}
        self._document = {**document_head(analyses), **facts}
        self.peak_bytes: int | None = facts["peak_bytes"]
        self.xla_peak_bytes: int | None = facts["xla_peak_bytes"]

    def to_dict(self) -> dict[str, Any]:
        """The `memory-json` document."""
        return copy.deepcopy(self._document)


def bytes_on_device(analyses: Analyses) -> int | None:
    """The allocation and the constants, unless the device's own compiler might differ."""
    peak = analyses.peak
    is_known = peak.is_allocation and not analyses.is_for_another_platform
    return peak.bytes + peak.constant_bytes if is_known else None


def _facts(analyses: Analyses) -> dict[str, Any]:
    peak, expected = analyses.peak, analyses.expected_peak
    origins = Origins(analyses.provenance, peak)
    capacity = analyses.device and analyses.device.memory_bytes
    needed = bytes_on_device(analyses)
    live = []
    for array in peak.live_arrays:
        writer, trail = array.place.instruction, origins.trail(array)
        live.append(
            {
                "instruction": writer.name,
                "computation": writer.parent.name,
                "opcode": writer.opcode,
                "kind": array.kind,
                "role": origins.role(array),
                "shape": array.shape.text,
                "bytes": array.size,
                "unpadded_bytes": array.size - array.padding,
                "op_name": origins.op_name(array),
                "phase": trail.phase,
                "source": trail.source,
                "function": trail.function,
            }
        )
    running = peak.moment[1].instruction
    return {
        "peak_bytes": peak.bytes,
        "xla_peak_bytes": peak.xla_bytes(),
        "unlent_peak_bytes": peak.bytes_without_output_reuse(),
        "parameter_bytes": peak.parameter_bytes,
        "output_bytes": peak.output_bytes,
        "aliased_bytes": peak.aliased_bytes,
        "peak_instruction": running.name,
        "peak_computation": running.parent.name,
        "calls_summarized": peak.is_summarized,
        "expected_peak_bytes": expected and expected.peak_bytes,
        "expected_host_bytes": expected and expected.host_bytes,
        "device_bytes": capacity,
        "fits": needed <= capacity if capacity and needed is not None else None,
        "other_spaces": {str(space): size for space, size in peak.other_spaces.items()},
        "live": live,
    }
