"""Replaces an instruction whose operands are all known with its value, from the interpreter.

Constants are known, and so are small iotas and small broadcasts of constants. Those two are not
folded themselves: they are the compact way to write their values.
"""

from collections.abc import Hashable
from dataclasses import dataclass

from hlo_opt.ir.element_types import ELEMENT_TYPES
from hlo_opt.ir.graph import Instruction
from hlo_opt.ir.literals import Literal, has_too_many_rows
from hlo_opt.ir.module import Module
from hlo_opt.passes.framework.base import Bytes, Outcome, Pass, option
from hlo_opt.passes.framework.rewriter import PURE_OPCODES, Rewriter, RewriteRule, only_element

DEFAULT_MAX_BYTES = 4096
MAX_BYTES_HELP = "No constant grows past this size."
_FOLDED = (PURE_OPCODES | {"reduce"}) - {"constant", "tuple", "get-tuple-element"}
_COMPACT = "broadcast", "iota"


@dataclass(frozen=True)
class ConstantFolding(Pass):
    """Compute in advance what depends only on constants."""

    name = "constant-folding"
    max_bytes: Bytes = option(DEFAULT_MAX_BYTES, MAX_BYTES_HELP)

    def run(self, module: Module) -> Outcome:
        return Outcome.of_counts(Rewriter(module, [folding_rule(self.max_bytes)]).sweep())


def folding_rule(max_bytes: int) -> RewriteRule:
    return RewriteRule("folded", _FOLDED, _Folder(max_bytes).rewrite)


class _Folder:
    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._values: dict[Hashable, Literal | None] = {}

    def rewrite(self, r: Rewriter, old: Instruction) -> Instruction | None:
        for operand in old.operands:
            source = operand.operands[0] if operand.opcode == "broadcast" else operand
            if source.opcode not in ("constant", "iota"):
                return None
        if not old.shape.is_array or (old.opcode in _COMPACT and old.shape.element_count > 1):
            return None
        if (old.opcode == "copy" and r.compiled) or has_too_many_rows(old.shape):
            return None
        # Over single elements XLA may leave out the start value, so the result is its to choose.
        if old.opcode == "reduce" and _size(old) == _size(old.operands[0]):
            return None
        # An algorithm says how to round, which the interpreter does not follow.
        if "algorithm" in old.attributes:
            return None
        # A constant lies in the default memory space.
        if old.shape.layout and old.shape.layout.memory_space:
            return None
        freed = [_size(o) for o in old.operands if o.opcode == "constant" and len(o.users) == 1]
        if _size(old) > max([self._max_bytes, *freed]) or not _has_plain_callees(old):
            return None
        value = self._value(old, [self._operand_value(r, operand) for operand in old.operands])
        if value is None:
            return None
        if scalar := only_element(value):
            return r.filled(old, scalar)
        return r.make(old, "constant", literal=Literal(old.shape, value.contents))

    def _operand_value(self, r: Rewriter, operand: Instruction) -> Literal | None:
        if operand.opcode == "constant":
            return r.literal(operand)
        if _size(operand) > self._max_bytes or not r.is_ordinary(operand):
            return None
        return self._value(operand, [r.literal(source) for source in operand.operands])

    def _value(self, instruction: Instruction, operands: list[Literal | None]) -> Literal | None:
        from hlo_opt.interpreter.folding import fold

        known = [operand for operand in operands if operand is not None]
        if len(known) < len(operands):
            return None
        # Small values repeat. To remember large ones would keep every step of a chain alive.
        if max(map(_size, (instruction, *instruction.operands))) > self._max_bytes:
            return fold(instruction, known)
        attributes, shape = instruction.attributes, instruction.shape
        key = instruction.opcode, attributes.key, shape, instruction.callees, *known
        if key not in self._values:
            self._values[key] = fold(instruction, known)
        return self._values[key]


def _has_plain_callees(instruction: Instruction) -> bool:
    """Whether they have no effects, and are sure to end."""
    return all(
        inner.opcode in PURE_OPCODES or inner.opcode == "parameter"
        for callee in instruction.callees
        for inner in callee.instructions
    )


def _size(instruction: Instruction) -> int:
    shape = instruction.shape
    return shape.element_count * ELEMENT_TYPES[shape.element_type].width if shape.is_array else 0
