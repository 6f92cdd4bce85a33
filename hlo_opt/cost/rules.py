"""The rules that replace XLA's where its figure is not the true one.

Fusions, collectives and custom calls have files of their own.
"""

from collections.abc import Sequence

from hlo_opt.analysis.running_totals import running_axis
from hlo_opt.cost.contractions import product_at, ragged_dot_flops
from hlo_opt.cost.figures import (
    FREE,
    Cost,
    CostRule,
    ceil_log2,
    first_leaf,
    operand_bytes,
    size_at,
    usual_bytes,
)
from hlo_opt.cost.xla import XLA_RULES, by_opcode, computes, fft_stages, free, matmul, moves_data
from hlo_opt.ir.graph import Instruction
from hlo_opt.ir.opcodes import CONTROL_FLOW_OPCODES
from hlo_opt.ir.shapes import Shape

# For each element.
BATCH_NORM_FLOPS = {"batch-norm-inference": 4, "batch-norm-training": 7, "batch-norm-grad": 9}


def top_k_flops(instruction: Instruction) -> int:
    """Each element is compared on its way down a heap of the best k."""
    k = size_at(first_leaf(instruction.shape), -1)
    return instruction.operands[0].shape.element_count * ceil_log2(k + 1)


def _sort_flops(sort: Instruction) -> int:
    keys = sort.operands[0].shape
    return keys.element_count * ceil_log2(product_at(keys, sort.attributes["dimensions"]))


def _fft_flops(fft: Instruction) -> int:
    """The axes are transformed one after another, so their stages add up."""
    return 8 * fft.operands[0].shape.element_count * sum(fft_stages(fft))


def _reduce_window(reduce: Instruction, callees: Sequence[Cost]) -> Cost:
    """A running total takes one step for each element, and not a whole window."""
    if running_axis(reduce) is None:
        return XLA_RULES["reduce-window"](reduce, callees)
    return callees[0].times(first_leaf(reduce.shape).element_count).with_bytes(usual_bytes(reduce))


def _ragged_dot(dot: Instruction, callees: Sequence[Cost]) -> Cost:
    lhs, rhs = (operand.shape for operand in dot.operands[:2])
    keys = "rhs_batch_dims", "rhs_contracting_dims", "rhs_group_dims"
    return matmul(
        dot, ragged_dot_flops(lhs, rhs, [axis for k in keys for axis in dot.attributes[k]])
    )


def _batch_norm(flops_per_element: int) -> CostRule:
    def rule(norm: Instruction, callees: Sequence[Cost]) -> Cost:
        operand = norm.operands[0].shape
        return Cost(
            flops=flops_per_element * operand.element_count,
            transcendentals=size_at(operand, norm.attributes["feature_index"]),
            bytes_accessed=usual_bytes(norm),
        )

    return rule


def _scan(scan: Instruction, callees: Sequence[Cost]) -> Cost:
    """The callee takes whole slices, and runs once for each."""
    steps = product_at(scan.operands[0].shape, scan.attributes["dimensions"])
    return callees[0].times(steps).with_bytes(usual_bytes(scan))


def _reshape(reshape: Instruction, callees: Sequence[Cost]) -> Cost:
    is_bitcast = _is_row_major(reshape.shape) and _is_row_major(reshape.operands[0].shape)
    return FREE if is_bitcast else moves_data(reshape, callees)


def _is_row_major(shape: Shape) -> bool:
    if shape.layout is None:
        return True
    order = [axis for axis in shape.layout.minor_to_major if shape.dimensions[axis] != 1]
    return not shape.layout.tiles and order == sorted(order, reverse=True)


def _index_bytes(indices: Sequence[Instruction]) -> int:
    """A constant index is part of the code."""
    return sum([index.shape.byte_size for index in indices if index.opcode != "constant"])


def _dynamic_slice(read: Instruction, callees: Sequence[Cost]) -> Cost:
    return Cost(bytes_accessed=2 * read.shape.byte_size + _index_bytes(read.operands[1:]))


def _dynamic_update_slice(write: Instruction, callees: Sequence[Cost]) -> Cost:
    _, update, *indices = write.operands
    return Cost(bytes_accessed=2 * update.shape.byte_size + _index_bytes(indices))


TRUE_RULES: dict[str, CostRule] = {
    **XLA_RULES,
    **dict.fromkeys(CONTROL_FLOW_OPCODES, free),  # their callees' instructions pay
    **by_opcode(
        {
            "all-gather-done all-reduce-done collective-permute-done": free,  # the start pays
            "async-update async-done copy-done recv-done send-done opt-barrier": free,
            "copy-start": lambda copy, _: Cost(bytes_accessed=2 * operand_bytes(copy)),
            "reshape": _reshape,
            "dynamic-slice": _dynamic_slice,
            "dynamic-update-slice": _dynamic_update_slice,
            "ragged-dot": _ragged_dot,
            "reduce-window": _reduce_window,
            "scan": _scan,
            "fft": computes(_fft_flops),
            "sort": computes(_sort_flops),
            "topk": computes(top_k_flops),
            **{opcode: _batch_norm(flops) for opcode, flops in BATCH_NORM_FLOPS.items()},
        }
    ),
}
