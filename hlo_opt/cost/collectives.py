"""What a collective costs one device, by the ring algorithms."""

from collections.abc import Sequence
from typing import Any

from hlo_opt.analysis.partitioning import Partitioning
from hlo_opt.cost.figures import FREE, Cost, UnknownCost, leaf_elements, operand_bytes, usual_bytes
from hlo_opt.ir.backend_config import parse_json
from hlo_opt.ir.graph import Instruction
from hlo_opt.ir.shapes import Shape
from hlo_opt.memory.sizes import leaf_bytes

_REDUCING = "all-reduce", "collective-reduce", "reduce-scatter"
_KINDS = (*_REDUCING, "all-gather", "all-to-all", "collective-broadcast", "collective-permute")
# As opcodes, and as the targets of the custom calls that JAX lowers asynchronous ones to.
COLLECTIVES = frozenset({*_KINDS, *(f"{kind}-start" for kind in _KINDS)})
TRANSFERS = COLLECTIVES | {"ragged-all-to-all", "recv"}
DONE_TARGETS = frozenset(f"{kind}-done" for kind in _KINDS)


def transfer_cost(
    instruction: Instruction, callees: Sequence[Cost], partitioning: Partitioning
) -> Cost:
    """For the opcodes in TRANSFERS."""
    attributes = instruction.attributes
    if instruction.opcode == "ragged-all-to-all":
        raise UnknownCost("how much it sends depends on the data")
    if instruction.opcode == "recv":
        data = leaf_bytes(instruction.shape.elements[0])
        received = 0 if attributes["is_host_transfer"] else data
        return Cost(bytes_accessed=usual_bytes(instruction), collective_bytes=received)
    kind = instruction.opcode.removesuffix("-start")
    if kind == "collective-permute":
        return _permute(instruction, attributes["source_target_pairs"])
    size = group_size(instruction, partitioning)
    return _ring(kind, instruction, _result(instruction), size, callees)


def group_size(collective: Instruction, partitioning: Partitioning) -> int | None:
    """How many devices take part with each other, if the module tells. It may be a custom call."""
    kind, attributes = kind_of(collective), collective.attributes
    if collective.opcode == "custom-call":
        return _lowered_size(collective)
    if kind == "collective-permute":
        return _devices_in(attributes["source_target_pairs"])
    if "replica_groups" not in attributes.schema:
        return None
    by_shapes = _size_by_shapes(kind, collective, _result(collective))
    return by_shapes or partitioning.group_size(collective)


def kind_of(collective: Instruction) -> str:
    is_call = collective.opcode == "custom-call"
    name: str = collective.attributes["custom_call_target"] if is_call else collective.opcode
    return name.removesuffix("-start")


def _result(collective: Instruction) -> Shape:
    is_pair = collective.opcode in ("all-gather-start", "collective-permute-start")
    return collective.shape.elements[1] if is_pair else collective.shape


def _devices_in(pairs: Sequence[Sequence[int]]) -> int:
    return len({device for pair in pairs for device in pair})


def lowered_collective_cost(call: Instruction, callees: Sequence[Cost]) -> Cost:
    """For a custom call whose target is in COLLECTIVES."""
    if kind_of(call) == "collective-permute":
        return _permute(call, _lowered_config(call)["permutation"])
    return _ring(kind_of(call), call, call.shape, _lowered_size(call), callees)


def _lowered_config(call: Instruction) -> Any:
    return parse_json(dict(call.attributes["frontend_attributes"])["async_collective_config"])


def _lowered_size(call: Instruction) -> int:
    kind, config = kind_of(call), _lowered_config(call)
    if kind == "collective-permute":
        return _devices_in(config["permutation"])
    return _size_by_shapes(kind, call, call.shape) or max(map(len, config["replica_groups"]))


def continues_elsewhere(instruction: Instruction) -> bool:
    """A TPU repeats a collective in each fusion that it overlaps. Only the first counts."""
    return (
        instruction.opcode in COLLECTIVES
        and "chain_id" in dict(instruction.attributes["frontend_attributes"])
        and instruction.parent.root.attributes.get("custom_call_target") != "AsyncCollectiveStart"
    )


def _size_by_shapes(kind: str, instruction: Instruction, result: Shape) -> int:
    """The size of its groups if the shapes give it away, and otherwise 0."""
    taken = sum([leaf_elements(operand.shape) for operand in instruction.operands])
    given = leaf_elements(result)
    if not taken or not given:
        return 1
    return {"all-gather": given // taken, "reduce-scatter": taken // given}.get(kind, 0)


def _ring(
    kind: str, instruction: Instruction, result: Shape, size: int | None, callees: Sequence[Cost]
) -> Cost:
    if not size:
        raise UnknownCost(
            "neither its groups nor the module say how many devices take part (see --devices)"
        )
    taken = operand_bytes(instruction)
    if kind == "all-gather":
        received = taken * (size - 1)
    elif kind in ("collective-broadcast", "collective-reduce"):
        received = leaf_bytes(result) if size > 1 else 0
    else:
        received = (2 if kind == "all-reduce" else 1) * taken * (size - 1) // size
    cost = FREE
    if kind in _REDUCING:
        elements = sum([leaf_elements(operand.shape) for operand in instruction.operands])
        cost = (callees[0] if callees else Cost(flops=1)).times(elements * (size - 1) // size)
    return cost._replace(bytes_accessed=taken + leaf_bytes(result), collective_bytes=received)


def _permute(instruction: Instruction, pairs: Sequence[Sequence[int]]) -> Cost:
    # The form that works in place takes an input, an output and their offsets.
    in_place = instruction.attributes.get("slice_sizes")
    sent = leaf_bytes(instruction.operands[0].shape) if in_place else operand_bytes(instruction)
    leaves_device = any(source != target for source, target in pairs)
    return Cost(bytes_accessed=2 * sent, collective_bytes=sent if leaves_device else 0)
