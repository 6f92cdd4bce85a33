"""A copy of a whole module, to edit while the original stays."""

from hlo_opt.ir.graph import Computation, Instruction
from hlo_opt.ir.module import Module, callees_first
from hlo_opt.ir.schedule import running_order


def copy_module(module: Module) -> tuple[Module, dict[Instruction, Instruction]]:
    """The copy, and each instruction's. It has no schedule, but is written in that order."""
    bodies: dict[Computation, Computation] = {}
    copies: dict[Instruction, Instruction] = {}
    for original in callees_first(module.computations):
        body = bodies[original] = Computation(original.name)
        body.attributes, body.offset, body.hint = (
            original.attributes,
            original.offset,
            original.hint,
        )
        for old in running_order(module.schedule, original):
            operands = tuple([copies[operand] for operand in old.operands])
            callees = tuple([bodies[callee] for callee in old.callees])
            parts = old.name, old.opcode, old.shape, operands, old.attributes, callees
            new = copies[old] = Instruction(body, *parts, old.metadata, old.offset)
            new.hint = old.hint
            for earlier in old.control_predecessors:
                new.add_control_predecessor(copies[earlier])
        body.root = copies[original.root]
    copy = Module(module.name, bodies[module.entry], bodies.values())
    copy.attributes, copy.stack_tables = module.attributes, module.stack_tables
    copy.stage, copy.platform = module.stage, module.platform
    copy.source, copy.hint = module.source, module.hint
    return copy, copies
