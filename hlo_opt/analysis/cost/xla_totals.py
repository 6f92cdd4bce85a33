"""The totals of `HloCostAnalysis`, and its rule for a fusion. Every callee counts once."""

from hlo_opt.analysis.cost.figures import Cost, add_up
from hlo_opt.analysis.cost.pricing import price_each
from hlo_opt.analysis.cost.xla_rules import XLA_RULES, moves_data
from hlo_opt.ir.graph import Computation, Instruction
from hlo_opt.ir.module import Module, callees_first


def xla_totals(module: Module) -> Cost:
    return _Totals(module).of[module.entry]


class _Totals:
    def __init__(self, module: Module) -> None:
        self.of: dict[Computation, Cost] = {}
        self._reads: dict[Computation, list[int]] = {}  # of a fusion's body, for each parameter
        self._fusions: dict[tuple[Computation, str], Cost] = {}  # several may share a body
        remembered: dict[object, Cost] = {}
        for computation in callees_first([module.entry]):
            self.of[computation] = add_up(price_each(computation, self._price, remembered))

    def _price(self, instruction: Instruction) -> Cost:
        if instruction.opcode == "fusion":
            key = instruction.callees[0], instruction.attributes["kind"]
            if key not in self._fusions:
                self._fusions[key] = self._fusion(instruction)
            return self._fusions[key]
        return self._by_rule(instruction)

    def _by_rule(self, instruction: Instruction) -> Cost:
        rule = XLA_RULES.get(instruction.opcode, moves_data)
        return rule(instruction, [self.of[callee] for callee in instruction.callees])

    def _fusion(self, fusion: Instruction) -> Cost:
        body = fusion.callees[0]
        self._reads[body] = [self._parameter_bytes(parameter) for parameter in body.parameters]
        accessed = _output_bytes(body.root) + sum(self._reads[body])
        for member in body.instructions:
            if member.opcode == "constant" and member.shape.element_count > 1:
                accessed += member.shape.byte_size
            elif member.opcode in ("gather", "scatter") and fusion.attributes["kind"] == "kCustom":
                return self._by_rule(member)
        return self.of[body].with_bytes(accessed)

    def _parameter_bytes(self, parameter: Instruction) -> int:
        """A tuple is read leaf by leaf, through the first get-tuple-element of each."""
        total, pending = 0, [parameter]
        while pending:
            value = pending.pop()
            if not value.shape.is_tuple:
                total += self._array_bytes(value)
                continue
            reads = [user for user in value.users if user.opcode == "get-tuple-element"]
            pending += {read.attributes["index"]: read for read in reversed(reads)}.values()
        return total

    def _array_bytes(self, array: Instruction) -> int:
        total, is_read_whole = 0, False
        for user in array.users:
            if user.opcode == "fusion":
                places = [n for n, operand in enumerate(user.operands) if operand is array]
                total += sum([self._nested_bytes(user, number) for number in places])
            elif user.opcode in ("broadcast", "reshape"):
                total += array.shape.byte_size
            elif (part := _sliced_bytes(array, user)) is not None:
                total += part
            else:
                is_read_whole = True
        return total + is_read_whole * array.shape.byte_size

    def _nested_bytes(self, nested: Instruction, number: int) -> int:
        """A slice of a nested fusion passes for a slice of the parameter that feeds its root."""
        body = nested.callees[0]
        feeds_root = body.root.operands[:1] in ((), (body.parameters[number],))
        parts = [_sliced_bytes(nested, user) if feeds_root else None for user in nested.users]
        return sum(filter(None, parts)) + (None in parts) * self._reads[body][number]


def _sliced_bytes(array: Instruction, user: Instruction) -> int | None:
    if user.operands[0] is array:
        if user.opcode in ("slice", "dynamic-slice"):
            return user.shape.byte_size
        if user.opcode == "dynamic-update-slice":
            return 0
    return None


def _output_bytes(root: Instruction) -> int:
    total = 0
    for output in root.operands if root.opcode == "tuple" else [root]:
        written = output.operands[1] if output.opcode == "dynamic-update-slice" else output
        total += sum([leaf.byte_size for leaf in written.shape.leaves() if leaf.is_array])
    return total
