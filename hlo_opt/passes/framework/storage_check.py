"""Fails a pass that adds a hazard to a compiled module.

Only what is new counts. A hand-written module may have hazards from the start, and a back end may
know that a kernel can overwrite its operand where we cannot tell.
"""

from collections import Counter

from hlo_opt.analysis.legality import hazards_of
from hlo_opt.diagnostics import HloError
from hlo_opt.ir.graph import Instruction
from hlo_opt.ir.module import Module
from hlo_opt.ir.shapes import Shape
from hlo_opt.memory.hazards import Hazard


class StorageCheck:
    def __init__(self, module: Module) -> None:
        self._module = module
        self._known = hazards_of(module)
        self._operand_shapes = _operand_shapes(module)

    def check(self) -> None:
        """Raise HloError for each hazard that has come since the last call."""
        hazards, shapes = hazards_of(self._module), _operand_shapes(self._module)
        added = _added(self._known, hazards, self._module)
        for (reader, position), shape in shapes.items():
            old = self._operand_shapes.get((reader, position), shape)
            if old is not shape and old.plain is shape.plain:
                problem = "{} now gets {} in another layout than it did"
                added.append(Hazard(problem, (reader, reader.operands[position])))
        if added:
            raise HloError.collected([h.instructions[0].error(str(h)) for h in added])
        self._known, self._operand_shapes = hazards, shapes


def _operand_shapes(module: Module) -> dict[tuple[Instruction, int], Shape]:
    """Of those that read memory as it lies, and do not say how they expect it to."""
    return {
        (reader, position): operand.shape
        for computation in module.computations
        for reader in computation
        if reader.opcode in ("bitcast", "custom-call")
        for position, operand in enumerate(reader.operands)
    }


def _added(before: list[Hazard], after: list[Hazard], module: Module) -> list[Hazard]:
    """A pass may replace the instructions of an old hazard. It is then still the same one."""
    known, present = set(before), set(after)
    replaced = Counter(
        hazard.problem
        for hazard in before
        if hazard not in present
        and any(i not in i.parent or i.parent not in module for i in hazard.instructions)
    )
    added = []
    for hazard in after:
        if hazard not in known:
            replaced[hazard.problem] -= 1
            if replaced[hazard.problem] < 0:
                added.append(hazard)
    return list(dict.fromkeys(added))
