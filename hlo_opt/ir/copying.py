"""A copy of a whole module, to edit while the original stays."""

from hlo_opt.ir.graph import Computation, Instruction
from hlo_opt.ir.module import Module, callees_first
from hlo_opt.ir.schedule import HloSchedule, running_order

_SHARED = (
    *("attributes", "stage", "platform", "jax_version"),
    *("stack_tables", "source", "given_arguments", "hint"),
)


def copy_module(
    module: Module, keep_schedule: bool = True
) -> tuple[Module, dict[Instruction, Instruction]]:
    """The copy, and each instruction's. Without its schedule, it is written in that order."""
    computations: dict[Computation, Computation] = {}
    copies: dict[Instruction, Instruction] = {}
    for original in callees_first(module.computations):
        computations[original] = own = Computation(original.name)
        own.attributes, own.offset, own.hint = original.attributes, original.offset, original.hint
        for old in running_order(None if keep_schedule else module.schedule, original):
            operands = tuple([copies[operand] for operand in old.operands])
            callees = tuple([computations[callee] for callee in old.callees])
            parts = old.opcode, old.shape, operands, old.attributes, callees, old.metadata
            copies[old] = new = Instruction(own, old.name, *parts, old.offset)
            new.hint = old.hint
            for earlier in old.control_predecessors:
                new.add_control_predecessor(copies[earlier])
        own.root = copies[original.root]
    ordered = map(computations.__getitem__, module.computations)
    copy = Module(module.name, computations[module.entry], ordered)
    for field in _SHARED:
        setattr(copy, field, getattr(module, field))
    if keep_schedule and module.schedule is not None:
        copy.schedule = HloSchedule(copy)
        for original in module.schedule.computations:
            sequence = map(copies.__getitem__, module.schedule.sequence(original))
            copy.schedule.set_sequence(computations[original], sequence)
    return copy, copies


def take_over(module: Module, copy: Module) -> None:
    """Give a module the computations and the schedule of its edited copy."""
    old = module.computations
    for computation in copy.computations:
        module.add(computation)
    module.entry, module.schedule = copy.entry, copy.schedule
    for computation in old:
        module.remove(computation)
    if module.schedule is not None:
        module.schedule.module = module
