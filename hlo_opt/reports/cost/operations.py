"""Predicted and measured time, with the steps of each asynchronous operation put together.

The start of a pair has its cost, and on a TPU the done has its time. Only together do they compare.
"""

from typing import NamedTuple

from hlo_opt.ir.graph import Instruction
from hlo_opt.ir.opcodes import CONTINUING_OPCODES
from hlo_opt.passes.framework.analyses import Analyses


class Operation(NamedTuple):
    steps: tuple[Instruction, ...] = ()  # those that have events
    predicted_seconds: float = 0.0  # of one execution
    measured_seconds: float = 0.0  # of one run
    async_seconds: float = 0.0


NO_OPERATION = Operation()


def operations_of(analyses: Analyses) -> dict[Instruction, Operation]:
    """By the instruction that has the cost."""
    times, measured = analyses.times, analyses.measured
    operations: dict[Instruction, Operation] = {}
    for computation in analyses.cost.runs if times or measured else ():
        for step in computation:
            payer = _payer(step)
            steps, predicted, seconds, async_seconds = operations.get(payer, NO_OPERATION)
            predicted += times.of(step) if times else 0
            if measured and step in measured.instructions:
                steps = *steps, step
                seconds += measured.of(step).seconds
                async_seconds += measured.of(step).async_seconds
            operations[payer] = Operation(steps, predicted, seconds, async_seconds)
    return operations


def _payer(step: Instruction) -> Instruction:
    start = step
    while start.opcode in CONTINUING_OPCODES:
        start = start.operands[0]
    if start.opcode == "async-start":
        return start.callees[0].root
    # A done may take its start from a loop's state.
    return start if start.opcode.endswith(("-start", "send", "recv")) else step
