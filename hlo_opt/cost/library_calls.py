"""What a custom call costs: by its library's rule, or by the kernel's own estimate.

A library's matmul, convolution or attention costs what the same work would as plain HLO, so that a
program's flops do not depend on where it was compiled.
"""

import base64
import math
import re
from collections.abc import Sequence
from typing import Any

from hlo_opt.cost import contractions
from hlo_opt.cost.collectives import lowered_collective_cost
from hlo_opt.cost.factorizations import TARGETS, factorization_flops
from hlo_opt.cost.figures import (
    Cost,
    CostRule,
    UnknownCost,
    ceil_log2,
    first_leaf,
    size_at,
    usual_bytes,
)
from hlo_opt.cost.rules import BATCH_NORM_FLOPS, top_k_flops
from hlo_opt.cost.xla import computes, free, moves_data, transcendental
from hlo_opt.ir import backend_config
from hlo_opt.ir.attributes import WindowDimension
from hlo_opt.ir.custom_calls import custom_call_row
from hlo_opt.ir.graph import Instruction


def cublas_matmul(call: Instruction, callees: Sequence[Cost]) -> Cost:
    numbers = backend_config.json_field(call, "dot_dimension_numbers")
    contracting = _counts(numbers, "lhs_contracting_dimensions")
    flops = contractions.dot_flops(call.operands[0].shape, contracting, first_leaf(call.shape))
    return _matmul(call, flops, _cublas_precisions(call))


def grouped_matmul(call: Instruction, callees: Sequence[Cost]) -> Cost:
    ragged = backend_config.json_field(call, "ragged_dot_dimension_numbers")
    numbers = ragged["dot_dimension_numbers"]
    keys = "rhs_batch_dimensions", "rhs_contracting_dimensions"
    taken = [axis for key in keys for axis in _counts(numbers, key)]
    lhs, rhs = (operand.shape for operand in call.operands[:2])
    flops = contractions.ragged_dot_flops(lhs, rhs, taken + _counts(ragged, "rhs_group_dimensions"))
    return _matmul(call, flops, _cublas_precisions(call))


def _cublas_precisions(call: Instruction) -> list[str]:
    if "precision_config" not in call.attributes["backend_config"]:
        return []
    precision = backend_config.json_field(call, "precision_config")
    return [*precision.get("operand_precision", []), precision.get("algorithm", "")]


def _counts(message: Any, key: str) -> list[int]:
    """A proto's JSON may leave out an empty list."""
    return [backend_config.count(number) for number in message.get(key, [])]


def onednn_matmul(call: Instruction, callees: Sequence[Cost]) -> Cost:
    config = backend_config.json_field(call, "onednn_matmul_config")
    contracting = [-2 if config.get("transpose_a") else -1]
    flops = contractions.dot_flops(call.operands[0].shape, contracting, first_leaf(call.shape))
    return _matmul(call, flops)


def onednn_convolution(call: Instruction, callees: Sequence[Cost]) -> Cost:
    config = backend_config.json_field(call, "onednn_conv_config")
    image, output, kernel = (
        call.operands[0].shape,
        first_leaf(call.shape),
        config["kernel"]["filter"],
    )
    # A kernel that was packed in advance has lost its shape, which the config then keeps.
    sizes = _counts(kernel, "shape") or call.operands[1].shape.dimensions
    features = [int(kernel.get(f"{side}_feature_dim", 0)) for side in ("input", "output")]
    # Older releases add 1 to each spatial dimension's number, padding, stride and dilation.
    added = int({*features, *_counts(kernel, "spatial_dims")} != set(range(len(sizes))))
    columns = [
        _counts(message, "spatial_dims")
        for message in (config["input"]["data"], kernel, config["output"]["data"])
    ]
    columns += [_counts(config["window"], k) for k in ("strides", "pad_left", "window_dilations")]
    batch = size_at(image, int(config["input"]["data"].get("batch_dim", 0)))
    flops = 2 * batch * sizes[features[0]] * sizes[features[1]]
    for row in zip(*columns, strict=True):
        image_axis, kernel_axis, output_axis, stride, pad, dilation = (n - added for n in row)
        window = WindowDimension(sizes[kernel_axis], stride, pad, rhs_dilate=dilation)
        flops *= contractions.taps(window, size_at(image, image_axis), size_at(output, output_axis))
    return _matmul(call, flops)


def neuron_kernel(call: Instruction, callees: Sequence[Cost]) -> Cost:
    """Its config is base64 of JSON, which may count its multiply-accumulates."""
    config = backend_config.parse_json(base64.b64decode(call.attributes["backend_config"]).decode())
    if not (products := backend_config.count(config.get("mac_count", 0))):
        raise UnknownCost(f"'{call.attributes['custom_call_target']}' declares no cost")
    largest = max((operand.shape for operand in call.operands), key=lambda s: s.byte_size)
    matmul_type = contractions.matmul_type(largest, largest, ())
    return Cost.of_matmul(2 * products, matmul_type, usual_bytes(call))


def layer_norm(call: Instruction, callees: Sequence[Cost]) -> Cost:
    """It takes the steps of a batch norm, along another axis."""
    is_backward = "LAYER_BWD" in call.attributes["backend_config"]
    each = BATCH_NORM_FLOPS["batch-norm-grad" if is_backward else "batch-norm-training"]
    return Cost(
        each * call.operands[0].shape.element_count, bytes_accessed=bytes_without_workspace(call)
    )


def softmax(call: Instruction, callees: Sequence[Cost]) -> Cost:
    """A maximum, a subtraction, an exponential, a sum and a division for each element."""
    elements = call.operands[0].shape.element_count
    return Cost(4 * elements, 0, elements, bytes_without_workspace(call))


def block_scaled_matmul(call: Instruction, callees: Sequence[Cost]) -> Cost:
    flops = contractions.dot_flops(call.operands[0].shape, [-1], first_leaf(call.shape))
    return _matmul(call, flops)


def symmetric_product(call: Instruction, callees: Sequence[Cost]) -> Cost:
    side = size_at(first_leaf(call.shape), -1)
    return _matmul(call, 2 * call.operands[0].shape.element_count * side, ["highest"])


def cudnn_convolution(call: Instruction, callees: Sequence[Cost]) -> Cost:
    """The window and labels of a backward call are those of the forward convolution."""
    first, second = (operand.shape for operand in call.operands[:2])
    result = first_leaf(call.shape)
    image, output = {
        "__cudnn$convBackwardInput": (result, first),
        "__cudnn$convBackwardFilter": (first, second),
    }.get(call.attributes["custom_call_target"], (first, result))
    flops = contractions.convolution_flops(image, output, call.attributes)
    # A vectorized layout keeps part of each feature dimension in one more dimension.
    labels = call.attributes["dim_labels"]
    for shape, named in (
        (image, (labels.input_batch, labels.input_feature, *labels.input_spatial)),
        (output, (labels.output_batch, labels.output_feature, *labels.output_spatial)),
    ):
        flops *= contractions.product_at(shape, [n for n in range(shape.rank) if n not in named])
    return _matmul(call, flops, contractions.precisions_of(call.attributes))


def is_attention(instruction: Instruction) -> bool:
    return custom_call_row(instruction).kind.endswith("attention")


def cudnn_attention(call: Instruction, callees: Sequence[Cost]) -> Cost:
    sizes = backend_config.json_field(call, "intermediate_tensor_shape")["dimensions"]
    query, _, value = (operand.shape for operand in call.operands[:3])
    scores = math.prod(map(backend_config.count, sizes))
    # With paging those are the scores of one page, and a table lists each sequence's pages.
    if re.search(r'"is_paged_attention": ?true', call.attributes["backend_config"]):
        shapes = [operand.shape for operand in call.operands[3:]]
        tables = [shape for shape in shapes if shape.rank == 4 and shape.element_type == "s32"]
        scores *= size_at(tables[0], -2)
    return _attention(call, scores, size_at(query, -1) + size_at(value, -1))


def transformer_engine_attention(call: Instruction, callees: Sequence[Cost]) -> Cost:
    sizes = backend_config.mlir_integers(call)
    keys = "input_batch", "attn_heads", "q_max_seqlen", "kv_max_seqlen"
    if "head_dim" in sizes:  # older releases have one size for both
        sizes["qk_head_dim"] = sizes["v_head_dim"] = sizes["head_dim"]
    scores = math.prod([sizes[key] for key in keys])
    return _attention(call, scores, sizes["qk_head_dim"] + sizes["v_head_dim"])


def cub_sort(call: Instruction, callees: Sequence[Cost]) -> Cost:
    keys = call.operands[0].shape
    rows = backend_config.mlir_integers(call).get("batch_size")
    length = keys.element_count // rows if rows else size_at(keys, -1)
    flops = keys.element_count * ceil_log2(length)
    return Cost(flops, bytes_accessed=bytes_without_workspace(call))


def bytes_without_workspace(call: Instruction) -> int:
    """A library's scratch space is a last result of plain bytes."""
    for last in call.shape.elements[1:][-1:]:
        if last.element_type in ("s8", "u8") and last.rank == 1:
            return usual_bytes(call) - last.byte_size
    return usual_bytes(call)


def _matmul(call: Instruction, flops: int, precisions: Sequence[str] = ()) -> Cost:
    lhs, rhs = (operand.shape for operand in call.operands[:2])
    matmul_type = contractions.matmul_type(lhs, rhs, precisions)
    return Cost.of_matmul(flops, matmul_type, bytes_without_workspace(call))


def _attention(call: Instruction, scores: int, head_sizes: int) -> Cost:
    """Two matmuls forward and four backward, over every score whether it is masked or not."""
    is_backward = "backward" in call.attributes["custom_call_target"].lower()
    flops = (4 if is_backward else 2) * scores * head_sizes
    query = call.operands[0].shape
    matmul_type = contractions.matmul_type(query, query, ())
    cost = Cost.of_matmul(flops, matmul_type, bytes_without_workspace(call))
    return cost._replace(transcendentals=scores)


def factorization(call: Instruction, callees: Sequence[Cost]) -> Cost:
    return Cost(factorization_flops(call), bytes_accessed=bytes_without_workspace(call))


_FREE_KINDS = "marker", "into manual", "out of manual", "placement"
# By the kinds of `ir/custom_calls.py`.
_RULES: dict[str, CostRule] = {
    **dict.fromkeys(_FREE_KINDS, free),
    "collective": lowered_collective_cost,
    "cublas matmul": cublas_matmul,
    "grouped matmul": grouped_matmul,
    "onednn matmul": onednn_matmul,
    "onednn convolution": onednn_convolution,
    "neuron kernel": neuron_kernel,
    "layer norm": layer_norm,
    "softmax": softmax,
    "scaled matmul": block_scaled_matmul,
    "symmetric product": symmetric_product,
    "cudnn convolution": cudnn_convolution,
    "cudnn attention": cudnn_attention,
    "transformer engine attention": transformer_engine_attention,
    "cub sort": cub_sort,
    "top k": computes(top_k_flops),
    "approximate top k": computes(lambda call: call.operands[0].shape.element_count),
    "transcendental": transcendental,
    "data movement": moves_data,
}


def is_marker(instruction: Instruction) -> bool:
    return custom_call_row(instruction).kind in _FREE_KINDS


def declares_cost(instruction: Instruction) -> bool:
    return "cost_estimate" in instruction.attributes["backend_config"]


def custom_call_cost(call: Instruction, callees: Sequence[Cost]) -> Cost:
    target = call.attributes["custom_call_target"]
    rule = _RULES.get(custom_call_row(call).kind)
    if rule is None and re.fullmatch(TARGETS, target):
        rule = factorization
    if rule is None and not declares_cost(call):
        raise UnknownCost(f"'{target}' declares no cost")
    try:
        return (rule or _declared)(call, callees)
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
        # Nothing verifies a custom call, and libraries change their conventions.
        raise UnknownCost(f"cannot read the configuration or the shapes of '{target}'") from None


def _declared(kernel: Instruction, callees: Sequence[Cost]) -> Cost:
    """A Pallas kernel's `cost_estimate`, as it is written for a GPU or for a TPU."""
    if "cost_estimate_json" in kernel.attributes["backend_config"]:
        text = backend_config.mlir_string(kernel, "cost_estimate_json")
        estimate = backend_config.parse_json(text)
    else:
        estimate = backend_config.json_field(kernel, "cost_estimate")
    cost = Cost(
        flops=backend_config.count(estimate.get("flops", 0)),
        transcendentals=backend_config.count(estimate.get("transcendentals", 0)),
        bytes_accessed=backend_config.count(estimate.get("bytes_accessed", 0)),
        collective_bytes=backend_config.count(estimate.get("remote_bytes_transferred", 0)),
    )
    if not any(cost):
        raise UnknownCost(f"'{kernel.attributes['custom_call_target']}' declares an empty cost")
    return cost
