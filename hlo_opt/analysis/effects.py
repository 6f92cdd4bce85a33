"""Which instructions have side effects, and so may be neither merged nor removed."""

from hlo_opt.ir.asynchronous import async_start_of
from hlo_opt.ir.graph import Computation, Instruction
from hlo_opt.ir.module import Module, callees_first
from hlo_opt.ir.opcodes import COLLECTIVE, EFFECT, OPCODES, with_trait

_ALWAYS = with_trait(EFFECT)
_COLLECTIVES = with_trait(COLLECTIVE)
_ASYNC_STEPS = frozenset({"async-update", "async-done"})
_NEVER_OF_THEIR_OWN = OPCODES.keys() - _ALWAYS - _COLLECTIVES - _ASYNC_STEPS - {"custom-call"}


def with_effects(module: Module) -> set[Instruction]:
    """The instructions that have an effect, or that call anything which holds one."""
    is_spmd = module.attributes["num_partitions"] != 1
    found: set[Instruction] = set()
    impure: set[Computation] = set()

    def has_own_effect(instruction: Instruction) -> bool:
        attributes = instruction.attributes
        if instruction.opcode == "custom-call":
            return "custom_call_has_side_effect" in attributes
        if instruction.opcode in _COLLECTIVES:
            return "constrain_layout" in attributes or ("channel_id" in attributes and not is_spmd)
        if instruction.opcode in _ASYNC_STEPS:
            # An update has its start's effects, so a long chain need not be followed back.
            state = instruction.operands[0]
            start = state if state.opcode == "async-update" else async_start_of(state)
            return start is None or start in found
        return True

    for computation in callees_first(module.computations):
        for member in computation.instructions:
            if (member.opcode not in _NEVER_OF_THEIR_OWN and has_own_effect(member)) or (
                member.callees and not impure.isdisjoint(member.callees)
            ):
                found.add(member)
                impure.add(computation)
    return found
