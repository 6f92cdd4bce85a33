"""The time that a module can be expected to take, as opposed to the least that it could."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from hlo_opt.cost.figures import Cost
from hlo_opt.cost.hardware import DEVICES, Device
from hlo_opt.cost.model import CostAnalysis
from hlo_opt.ir.asynchronous import next_steps
from hlo_opt.ir.graph import Computation, Instruction
from hlo_opt.ir.module import callees_first
from hlo_opt.ir.opcodes import CONTINUING_OPCODES, CONTROL_FLOW_OPCODES, IDLE_OPCODES
from hlo_opt.ir.schedule import running_order
from hlo_opt.memory.sizes import HOST_SPACE, memory_space


class _Fit(NamedTuple):
    """What kernels attain. `docs/cost.md` says what each figure was fitted on."""

    launch_seconds: float
    share_of_bandwidth: float
    share_of_flops: float


_H100 = _Fit(1.9e-6, 0.72, 0.64)  # also for the devices without a fit of their own
_FITS = {"amd": _Fit(3.9e-6, 0.70, 0.42)}
_COLLECTIVE_SECONDS = 25e-6  # what the smallest one takes
_SHARE_OF_LINK = 0.55
_SHARE_OF_HOST_LINK = 0.87
_NO_KERNEL = IDLE_OPCODES | CONTROL_FLOW_OPCODES | CONTINUING_OPCODES
# For a choice between plans, only the ratios of a device's rates matter.
_TYPICAL = {
    "cpu": Device("a typical CPU", {"default": 2e11}, 4e10, 1e10, platform="cpu"),
    "tpu": DEVICES["tpu-v5e"],
}


def typical_device(platform: str | None) -> Device:
    return _TYPICAL.get(platform or "", DEVICES["h100"])


def predicted_seconds(device: Device, instruction: Instruction, cost: Cost) -> float:
    """Of one execution: its launch, and the roofline at the rates that kernels and links attain."""
    if instruction.opcode in _NO_KERNEL:
        return 0.0
    fit = _fit_for(device)
    compute = device.timing(instruction, cost.with_bytes(0)).seconds / fit.share_of_flops
    memory = device.timing(instruction, Cost(bytes_accessed=cost.bytes_accessed)).seconds
    _, on_link = _transfer(device, instruction, cost)
    return fit.launch_seconds + max(compute, memory / fit.share_of_bandwidth, on_link)


def _fit_for(device: Device) -> _Fit:
    return _FITS.get(device.vendor or "", _H100)


def _transfer(device: Device, instruction: Instruction, cost: Cost) -> tuple[str | None, float]:
    """The link that it uses, if the device has a rate for that, and for how long."""
    if cost.collective_bytes and (rate := device.link_bytes_per_second):
        return "devices", _COLLECTIVE_SECONDS + cost.collective_bytes / rate / _SHARE_OF_LINK
    if rate := device.host_bytes_per_second:
        link, size = host_traffic(instruction, cost)
        return link, size / rate / _SHARE_OF_HOST_LINK
    return None, 0.0


def host_traffic(instruction: Instruction, cost: Cost) -> tuple[str | None, int]:
    """The direction in which it moves bytes over the host's link, if it does, and how many."""
    if not cost.bytes_accessed or instruction.opcode in _NO_KERNEL:
        return None, 0
    shape = instruction.shape
    written = (shape.elements[0] if instruction.opcode == "copy-start" else shape).leaves()
    read = [leaf for operand in instruction.operands for leaf in operand.shape.leaves()]
    for link, arrays in ("to the host", written), ("from the host", read):
        if size := sum([a.byte_size for a in arrays if memory_space(a) == HOST_SPACE]):
            is_local = all(memory_space(a) == HOST_SPACE for a in (*written, *read) if a.rank)
            # A slice or an update moves less than its arrays, and accesses that twice.
            return (None, 0) if is_local else (link, min(size, cost.bytes_accessed // 2))
    return None, 0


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
        if device.platform == "tpu":
            for computation in analysis.costs:  # callees first
                if computation in analysis.runs:
                    self._overlap_transfers(computation)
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
        rate, fit = self.device.bytes_per_second, _fit_for(self.device)
        return fit.launch_seconds + (size / rate / fit.share_of_bandwidth if rate else 0)

    def executions(self, computation: Computation) -> int:
        """A branch that the cost leaves out counts once."""
        runs = self._analysis.runs.get(computation)
        return max(runs.executions if runs else 0, 1)

    def _overlap_transfers(self, computation: Computation) -> None:
        """A TPU's core goes on while a link works, and a done waits only for what is left."""
        transfers = dict(self._asynchronous_transfers(computation))
        now, free = 0.0, defaultdict[str, float](float)
        ready: dict[Instruction, float] = {}
        for step in running_order(self._analysis.module.schedule, computation) if transfers else ():
            if step in transfers:
                link, mover = transfers[step]
                launch = _fit_for(self.device).launch_seconds
                free[link] = max(now, free[link]) + self._seconds[mover] - launch
                self._seconds[mover], ready[step] = launch, free[link]
            elif step.opcode in CONTINUING_OPCODES and step.operands[0] in ready:
                ready[step] = ready[step.operands[0]]
                self._seconds[step] = 0.0 if next_steps(step) else max(ready[step] - now, 0.0)
            now += self.with_callees(step)

    def _asynchronous_transfers(
        self, computation: Computation
    ) -> Iterator[tuple[Instruction, tuple[str, Instruction]]]:
        """Each start, with its link and the instruction that has its cost."""
        for start, cost in self._analysis.costs_in(computation):
            if start.opcode.endswith("-start") and next_steps(start):
                is_wrapper = start.opcode == "async-start"
                movers = (
                    self._analysis.costs_in(start.callees[0]) if is_wrapper else [(start, cost)]
                )
                for mover, own in movers:
                    if mover.opcode not in _NO_KERNEL:
                        link, _ = _transfer(self.device, mover, own)
                        yield from [(start, (link, mover))] if link else []
