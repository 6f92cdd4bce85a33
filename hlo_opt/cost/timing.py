"""The time that a module can be expected to take, as opposed to the least that it could."""

from hlo_opt.cost.figures import Cost
from hlo_opt.cost.hardware import DEVICES, Device
from hlo_opt.cost.model import CostAnalysis
from hlo_opt.ir.graph import Computation, Instruction
from hlo_opt.ir.module import callees_first
from hlo_opt.ir.opcodes import CONTROL_FLOW_OPCODES, IDLE_OPCODES

# Fitted on a profile of a training step on H100s.
_LAUNCH_SECONDS = 1.9e-6
_SHARE_OF_BANDWIDTH = 0.72
_SHARE_OF_FLOPS = 0.64
# For a choice between plans, only the ratios of a device's rates matter.
_TYPICAL = {
    "cpu": Device("a typical CPU", {"default": 2e11}, 4e10, 1e10, platform="cpu"),
    "tpu": DEVICES["tpu-v5e"],
}


def typical_device(platform: str | None) -> Device:
    return _TYPICAL.get(platform or "", DEVICES["h100"])


def predicted_seconds(device: Device, instruction: Instruction, cost: Cost) -> float:
    """Of one execution: its launch, and the roofline at the rates that kernels attain."""
    if instruction.opcode in IDLE_OPCODES or instruction.opcode in CONTROL_FLOW_OPCODES:
        return 0.0
    compute = device.timing(instruction, cost.with_bytes(0)).seconds / _SHARE_OF_FLOPS
    memory = device.timing(instruction, Cost(bytes_accessed=cost.bytes_accessed)).seconds
    return _LAUNCH_SECONDS + max(compute, memory / _SHARE_OF_BANDWIDTH)


class Times:
    """The predicted seconds of each instruction that runs as a step, and of the whole."""

    def __init__(self, analysis: CostAnalysis, device: Device) -> None:
        self.device = device
        self._analysis = analysis
        self._seconds = {
            instruction: predicted_seconds(device, instruction, cost)
            for computation in analysis.runs
            for instruction, cost in analysis.costs_in(computation)
        }
        self.total = sum(s * analysis.runs[i.parent].executions for i, s in self._seconds.items())

    def of(self, instruction: Instruction) -> float:
        """One execution."""
        return self._seconds.get(instruction, 0.0)

    def with_callees(self, instruction: Instruction) -> float:
        """One execution, with all that it runs as steps."""
        if instruction.opcode not in CONTROL_FLOW_OPCODES:
            return self.of(instruction)
        inside = callees_first(instruction.callees)
        total = sum(self.executions(c) * sum(map(self.of, c)) for c in inside)
        return total / self.executions(instruction.parent)

    def of_moving(self, size: int) -> float:
        """A kernel that reads and writes that many bytes in all."""
        rate = self.device.bytes_per_second
        return _LAUNCH_SECONDS + (size / rate / _SHARE_OF_BANDWIDTH if rate else 0)

    def executions(self, computation: Computation) -> int:
        """A branch that the cost leaves out counts once."""
        runs = self._analysis.runs.get(computation)
        return max(runs.executions if runs else 0, 1)
