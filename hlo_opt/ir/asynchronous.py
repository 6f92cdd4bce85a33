"""Following an asynchronous operation from its end back to its start."""

from hlo_opt.ir.graph import Instruction

ASYNC_OPCODES = "async-start", "async-update", "async-done"
# The ends of the opcodes that leave an operation under way, and of those that take one up again.
LEAVES_OPEN = "-start", "-update"
TAKES_UP = "-update", "-done"


def async_start_of(instruction: Instruction) -> Instruction | None:
    """The async-start whose state `instruction` holds, if it is in the same computation."""
    pending_indices: list[int] = []
    while instruction.opcode != "async-start" and instruction.operands:
        position = 0
        if instruction.opcode == "get-tuple-element":
            pending_indices.append(instruction.attributes["index"] or 0)
        elif instruction.opcode == "tuple" and pending_indices:
            position = pending_indices.pop()
        elif instruction.opcode not in ("async-update", "opt-barrier"):
            return None
        if not 0 <= position < len(instruction.operands):
            return None
        instruction = instruction.operands[position]
    return instruction if instruction.opcode == "async-start" and not pending_indices else None
