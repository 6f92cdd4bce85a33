"""What a fusion really costs: it computes and reads only the elements that its results need."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from hlo_opt.cost.collectives import continues_elsewhere
from hlo_opt.cost.figures import Cost, add_up, leaf_elements
from hlo_opt.cost.library_calls import is_marker
from hlo_opt.ir.graph import Computation, Instruction
from hlo_opt.ir.opcodes import ELEMENTWISE_OPCODES
from hlo_opt.memory.sizes import leaf_bytes

# An element of the result needs at most one element of each operand.
_ONE_FOR_ONE = ELEMENTWISE_OPCODES | {
    *("bitcast", "broadcast", "get-tuple-element", "pad", "reshape", "reverse"),
    *("transpose", "tuple"),
}
_SLICES = "slice", "dynamic-slice", "gather"
_MAX_PICKERS = 16  # more are merged, or a long chain would hand all of them down at each link

# The elements needed of an array, by the instruction that picks them out; under None, all of them.
# Two paths from one slice need the same elements, and two slices are taken to need different ones.
Need = dict[Instruction | None, int]


class FusedBody(NamedTuple):
    cost: Cost
    reads: Sequence[int]  # elements, for each parameter
    written_bytes: int


def summarize_body(
    body: Computation, costs: Mapping[Instruction, Cost], nested: Mapping[Computation, FusedBody]
) -> FusedBody:
    """`costs` are what its instructions would cost alone."""
    needs: dict[Instruction, Need] = {instruction: {} for instruction in body.instructions}
    in_place, written = set(), 0
    for output in _outputs(body):
        needs[output] = _all_of(output)
        if updates := _updates(output):
            in_place.add(output)
            written += sum([update.shape.byte_size for update in updates])
        elif output.opcode == "fusion":
            written += nested[output.callees[0]].written_bytes
        else:
            written += leaf_bytes(output.shape)

    parts, read = [], 0
    for instruction, cost in reversed(list(costs.items())):
        if not needs[instruction] or continues_elsewhere(instruction):
            continue
        count, whole = _count(instruction, needs[instruction]), leaf_elements(instruction.shape)
        if instruction.opcode == "parameter" or (instruction.opcode == "constant" and whole > 1):
            read += leaf_bytes(instruction.shape) * count // max(whole, 1)
        elif instruction.opcode in ELEMENTWISE_OPCODES and count < whole:
            flops, transcendentals = cost.flops * count, cost.transcendentals * count
            cost = Cost(flops // whole, transcendentals=transcendentals // whole)
        parts.append(cost)
        if len(needs[instruction]) > _MAX_PICKERS:
            needs[instruction] = {instruction: count}
        own = needs[instruction]
        for position, operand in enumerate(instruction.operands):
            if instruction.opcode == "fusion":
                need: Need = {instruction: nested[instruction.callees[0]].reads[position]}
            else:
                need = _need_of_operand(instruction, position, own, instruction in in_place)
            for picker, elements in need.items():
                needs[operand][picker] = max(elements, needs[operand].get(picker, 0))
    reads = [_count(parameter, needs[parameter]) for parameter in body.parameters]
    return FusedBody(add_up(parts).with_bytes(read + written), reads, written)


def _outputs(body: Computation) -> list[Instruction]:
    """The instructions whose results are written. What is only handed on costs nothing."""
    outputs, seen, pending = [], set(), [body.root]
    while pending:
        value = pending.pop()
        if value in seen:
            continue
        seen.add(value)
        if value.opcode == "tuple" or (is_marker(value) and value is body.root):
            pending += [operand for operand in value.operands if operand.opcode != "parameter"]
        elif value.opcode == "bitcast" and value.operands[0].opcode != "parameter":
            pending.append(value.operands[0])
        elif not continues_elsewhere(value):
            outputs.append(value)
    return outputs


def _updates(instruction: Instruction) -> Sequence[Instruction]:
    """What it writes into its operand, if it works in place."""
    if instruction.opcode == "scatter":
        return instruction.operands[len(instruction.operands) // 2 + 1 :]
    return instruction.operands[1:2] if instruction.opcode == "dynamic-update-slice" else ()


def _need_of_operand(user: Instruction, position: int, need: Need, in_place: bool) -> Need:
    operand = user.operands[position]
    if in_place and user.opcode == "scatter" and position < len(user.operands) // 2:
        return {user: _updates(user)[position].shape.element_count}
    if in_place and position == 0:
        return {}
    if user.opcode == "get-tuple-element" or (user.opcode in _SLICES and position == 0):
        return {user: _count(user, need)}
    # An element of these comes from just one operand. A slice is taken to have its share of each.
    if None not in need and (size := _joined_from(user, position)) is not None:
        whole = max(user.shape.element_count, 1)
        return {picker: -(-elements * size // whole) for picker, elements in need.items()}
    if user.opcode in _ONE_FOR_ONE and None not in need:
        return need
    return _all_of(operand)


def _joined_from(user: Instruction, position: int) -> int | None:
    """How many elements of its result that operand gives, if the result only joins operands."""
    operand = user.operands[position]
    if user.opcode == "concatenate":
        return operand.shape.element_count * user.operands.count(operand)
    if user.opcode == "dynamic-update-slice" and position < 2:
        update = user.operands[1].shape.element_count
        return update if position else user.shape.element_count - update
    return None


def _all_of(instruction: Instruction) -> Need:
    return {None: leaf_elements(instruction.shape)}


def _count(instruction: Instruction, need: Need) -> int:
    return min(sum(need.values()), leaf_elements(instruction.shape))
