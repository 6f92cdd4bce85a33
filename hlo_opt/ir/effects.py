"""Which instructions have side effects, and which communicate with other devices."""

from collections.abc import Callable

from hlo_opt.ir import custom_calls
from hlo_opt.ir.asynchronous import async_start_of
from hlo_opt.ir.graph import Computation, Instruction
from hlo_opt.ir.module import Module, callees_first
from hlo_opt.ir.opcodes import COLLECTIVE, COMMUNICATES, EFFECT, OPCODES, with_trait

_ALWAYS = with_trait(EFFECT)
_COLLECTIVES = with_trait(COLLECTIVE)
_COMMUNICATING = with_trait(COMMUNICATES)
_ASYNC_STEPS = frozenset({"async-update", "async-done"})
_NEVER_OF_THEIR_OWN = (
    OPCODES.keys() - _ALWAYS - _COLLECTIVES - _COMMUNICATING - _ASYNC_STEPS - {"custom-call"}
)


def with_effects(module: Module) -> set[Instruction]:
    """The instructions that have a side effect, or that call anything which holds one."""
    is_spmd = module.attributes["num_partitions"] != 1

    def has_effect(instruction: Instruction) -> bool:
        opcode, attributes = instruction.opcode, instruction.attributes
        if opcode == "custom-call":
            return "custom_call_has_side_effect" in attributes
        if opcode in _COLLECTIVES:
            return "constrain_layout" in attributes or ("channel_id" in attributes and not is_spmd)
        return opcode in _ALWAYS or opcode not in OPCODES

    return _with_callers(module, has_effect)


def with_communication(module: Module) -> set[Instruction]:
    """The collectives, sends and recvs, and whatever calls one."""

    def communicates(instruction: Instruction) -> bool:
        traits = custom_calls.custom_call_row(instruction).traits
        return instruction.opcode in _COMMUNICATING or custom_calls.COMMUNICATES in traits

    return _with_callers(module, communicates)


def _with_callers(module: Module, is_one: Callable[[Instruction], bool]) -> set[Instruction]:
    found: set[Instruction] = set()
    holders: set[Computation] = set()

    def counts(instruction: Instruction) -> bool:
        if instruction.opcode not in _ASYNC_STEPS:
            return is_one(instruction)
        # An update is like its start, so a long chain need not be followed back.
        state = instruction.operands[0]
        start = state if state.opcode == "async-update" else async_start_of(state)
        return start is None or start in found

    for computation in callees_first(module.computations):
        for instruction in computation.instructions:
            if (instruction.opcode not in _NEVER_OF_THEIR_OWN and counts(instruction)) or (
                instruction.callees and not holders.isdisjoint(instruction.callees)
            ):
                found.add(instruction)
                holders.add(computation)
    return found
