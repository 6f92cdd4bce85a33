"""On a GPU, joins a repeated loop fusion with a neighbour that reads its results or its operands.

A compiler does this for what `jax.checkpoint` recomputes, and it spares a trip through memory. Only
elementwise kernels over one shape are joined, which every GPU back end emits in the same way.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from hlo_opt.ir.attributes import Attributes
from hlo_opt.ir.edit import Editor
from hlo_opt.ir.graph import Instruction
from hlo_opt.ir.opcodes import ELEMENTWISE_OPCODES, OPCODES
from hlo_opt.ir.shapes import tuple_shape
from hlo_opt.rematerialization.plan import Plan, Profile

_PLAIN = ELEMENTWISE_OPCODES | {"bitcast", "broadcast", "constant", "iota", "parameter", "tuple"}
_REACH = 12  # steps
MOST_ARRAYS = 48  # operands and results of one kernel


class Pair(NamedTuple):
    first: int
    second: int
    order: list[int]  # for the positions from the first to the second, with those two adjacent


def with_neighbours(plan: Plan, usage: Profile, target: float) -> tuple[Plan, set[int]]:
    """The plan with such pairs side by side, and the position of the first of each."""
    pairs = list(_pairs(plan))
    if not pairs:
        return plan, set()
    trial, held = _rearranged(plan, pairs), usage - plan.usage
    if len(trial.sequence) != len(plan.sequence):
        return plan, set()
    kept = []
    for pair in pairs:
        span, first = slice(pair.first, pair.second + 1), pair.first + pair.order.index(pair.first)
        needed = trial.usage[span] + held[pair.order]
        # The operands of the first now last until the second is done.
        needed[first + 1 - pair.first] += sum(c.size for c in trial.read[first] if c.end == first)
        if needed.max() <= max(target, usage[span].max()):
            kept.append(pair)
    return _rearranged(plan, kept), {pair.first + pair.order.index(pair.first) for pair in kept}


def _rearranged(plan: Plan, pairs: Sequence[Pair]) -> Plan:
    sequence = plan.sequence.copy()
    for first, second, order in pairs:
        sequence[first : second + 1] = map(plan.sequence.__getitem__, order)
    return Plan(plan.steps, sequence)


def _pairs(plan: Plan) -> Iterator[Pair]:
    """Their spans do not overlap."""
    steps, free_from = plan.steps, 0
    loops = {step: _loop_of(steps.instructions[step]) for step in range(steps.end)}
    loops = {s: loop for s, loop in loops.items() if steps.may_repeat[s] and not steps.destroys[s]}
    predecessors = plan.predecessors()
    for first, step in enumerate(plan.sequence):
        if first < free_from or not loops.get(step):
            continue
        touched, following = {*plan.read[first], *plan.made[first]}, {first}
        for second in range(first + 1, min(first + _REACH, len(predecessors))):
            depends_on = following.intersection(predecessors[second])
            shared = sum(copy.size for copy in plan.read[second] if copy in touched)
            if (
                loops.get(plan.sequence[second]) == loops[step]
                and plan.sequence[second] != step
                and depends_on <= {first}
                and (plan.is_repeat(first) or plan.is_repeat(second))
                and 4 * shared > max(copy.size for copy in plan.made[first])
            ):
                between = range(first + 1, second)
                before = [position for position in between if position not in following]
                after = [position for position in between if position in following]
                yield Pair(first, second, [*before, first, second, *after])
                free_from = second + 1
                break
            if depends_on:
                following.add(second)


def is_elementwise(fusion: Instruction) -> bool:
    return all(inner.opcode in _PLAIN for inner in fusion.callees[0])


def _loop_of(instruction: Instruction) -> object:
    """What its kernel loops over, or None if it is not such a plain one."""
    if instruction.opcode != "fusion" or instruction.attributes["kind"] != "kLoop":
        return None
    body, results = instruction.callees[0], instruction.shape.leaves()
    loops = {(shape.dimensions, shape.layout) for shape in results}
    is_plain = is_elementwise(instruction) and len(loops) == 1
    is_small = 2 * (len(instruction.operands) + len(results)) <= MOST_ARRAYS
    has_outputs = body.root.opcode == "tuple" or instruction.shape.is_array
    return loops.pop() if is_plain and is_small and has_outputs else None


def join(editor: Editor, first: Instruction, second: Instruction, like: Instruction) -> None:
    """Replaces both with one fusion, which runs where the second did, and is named as `like`."""
    body = editor.add_computation(like.callees[0].name)
    inside: dict[Instruction, Instruction] = {}  # for the operands, and the results of the first
    operands: list[Instruction] = []
    results: dict[Instruction, list[Instruction]] = {}
    for fusion in first, second:
        parameters = fusion.callees[0].parameters
        for operand, parameter in zip(fusion.operands, parameters, strict=True):
            if operand not in inside:
                inside[operand] = editor.clone(parameter, (), into=body)
                inside[operand].attributes = parameter.attributes.replace(number=len(operands))
                operands.append(operand)
        given = dict(zip(parameters, map(inside.__getitem__, fusion.operands), strict=True))
        root = editor.copy_into(body, fusion.callees[0], given)[fusion.callees[0].root]
        results[fusion] = list(root.operands) if fusion.shape.is_tuple else [root]
        if fusion.shape.is_tuple:
            body.remove(root)
        inside |= {holder: results[fusion][index] for holder, index in _holders(fusion)}
    outputs = [*results[first], *results[second]]
    body.root = editor.add(like, "tuple", tuple_shape(o.shape for o in outputs), outputs, into=body)
    parts = body.root.shape, operands, like.attributes, [body]
    joined = editor.add(like, "fusion", *parts, name=like.name, before=second)
    element = Attributes(OPCODES["get-tuple-element"].schema, {})
    replacements = {}
    for fusion, offset in (first, 0), (second, len(results[first])):
        for holder, index in _holders(fusion):
            parts = holder.shape, [joined], element.replace(index=offset + index), []
            replacements[holder] = editor.add(holder, "get-tuple-element", *parts, before=second)
    editor.replace_all(joined.parent, replacements)


def can_join(first: Instruction, second: Instruction) -> bool:
    """Whether each result is read on its own, and the second reads the first's just as they are."""
    holders = {holder for holder, _ in _holders(first)}
    return all(
        fusion is not fusion.parent.root
        and not any(holder.has_control_edges for holder, _ in _holders(fusion))
        and (fusion.shape.is_array or len(_holders(fusion)) == len(fusion.users))
        for fusion in (first, second)
    ) and all(o in holders or first not in _named_by(o) for o in second.operands)


def _named_by(instruction: Instruction) -> Iterator[Instruction]:
    while instruction.opcode in ("bitcast", "get-tuple-element"):
        instruction = instruction.operands[0]
        yield instruction


def _holders(fusion: Instruction) -> list[tuple[Instruction, int]]:
    """What holds each of its results, and which one."""
    if fusion.shape.is_array:
        return [(fusion, 0)]
    return [(u, u.attributes["index"]) for u in fusion.users if u.opcode == "get-tuple-element"]
