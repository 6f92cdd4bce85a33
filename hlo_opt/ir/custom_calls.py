"""The table of custom calls: what each target that we know does, and where it runs.

Nothing is assumed about any other target. It is never cloned, and its cost is unknown.
"""

import re
from functools import lru_cache
from typing import NamedTuple

from hlo_opt.ir.graph import Instruction

SAME_VALUE = "same-value"  # its results are its operands, unchanged
SAME_STORAGE = "same-storage"  # and they stay where they are
PURE = "pure"  # running it twice gives the same bits, and does nothing else
BEFORE_COMPILING = "before-compiling"  # every compiler removes it
COMMUNICATES = "communicates"

_COLLECTIVES = (
    "(all-reduce|collective-reduce|reduce-scatter|all-gather|all-to-all|collective-broadcast"
    "|collective-permute)"
)


class CustomCall(NamedTuple):
    kind: str  # selects the rule for its cost
    traits: frozenset[str] = frozenset()
    platform: str | None = None


def _row(kind: str, *traits: str, on: str | None = None) -> CustomCall:
    return CustomCall(kind, frozenset(traits), on)


# A pattern must match the whole target. The first that does applies.
_ROWS = {
    # Annotations and markers, which do no work.
    r"Sharding|xla\.sdy\.(FuncResultSharding|PropagationBarrier|ShardingGroup)": _row(
        "marker", SAME_VALUE, SAME_STORAGE, BEFORE_COMPILING
    ),
    r"LayoutConstraint|AssumeGatherIndicesInBound|SetBound": _row(
        "marker", SAME_VALUE, SAME_STORAGE
    ),
    r"SPMDFullToShardShape|xla\.sdy\.GlobalToLocalShape": _row(
        "into manual", SAME_VALUE, BEFORE_COMPILING
    ),
    r"SPMDShardToFullShape|xla\.sdy\.LocalToGlobalShape": _row(
        "out of manual", SAME_VALUE, BEFORE_COMPILING
    ),
    r"annotate_device_placement|MoveToHost|MoveToDevice": _row("placement", SAME_VALUE),
    r"ConcatBitcast": _row("marker", SAME_STORAGE),
    r"AllocateBuffer|CreateBuffer|Pin|Unpin|NopReturnToken|shape_assertion": _row("marker"),
    r"__xla_internal_call_marker_(before|after)": _row("marker"),
    # JAX lowers asynchronous collectives to these, and a TPU wraps its own in the last two.
    rf"{_COLLECTIVES}(-start)?": _row("collective", COMMUNICATES),
    rf"{_COLLECTIVES}-done|AsyncCollective(Start|Done)": _row("marker", COMMUNICATES),
    # Libraries.
    r"__cublas\$(gemm|lt\$matmul(\$f8|\$mx)?)": _row("cublas matmul", PURE, on="gpu"),
    r"__cublas\$lt\$groupedMatmul": _row("grouped matmul", on="gpu"),
    r"__onednn\$matmul": _row("onednn matmul", on="cpu"),
    r"__onednn\$convolution": _row("onednn convolution", on="cpu"),
    r"__onednn\$layernorm": _row("layer norm", on="cpu"),
    r"__onednn\$softmax": _row("softmax", on="cpu"),
    r"__cudnn\$norm": _row("layer norm", on="gpu"),
    r"__cudnn\$convReorderFilter(AndBias)?": _row("data movement", on="gpu"),
    r"AwsNeuronCustomNativeKernel": _row("neuron kernel"),
    r"__op\$block_scaled_dot|__cudnn\$blockScaledDot": _row("scaled matmul", PURE, on="gpu"),
    r"(cu|hip)solver_syrk_ffi": _row("symmetric product", PURE, on="gpu"),
    r"__cudnn\$conv\w*Forward\w*": _row("cudnn convolution", PURE, on="gpu"),
    # The next three may add up their parts in any order, so two runs can differ in the last bits.
    r"__cudnn\$convBackward(Input|Filter)": _row("cudnn convolution", on="gpu"),
    r"__cudnn\$fmha\w*Backward\w*": _row("cudnn attention", on="gpu"),
    r"te_fused_attn_backward_ffi": _row("transformer engine attention", on="gpu"),
    # Its dropout draws from a counter that each run advances.
    r"__cudnn\$fmha\w*Dropout\w*": _row("cudnn attention", on="gpu"),
    r"__cudnn\$fmha\w*": _row("cudnn attention", PURE, on="gpu"),
    r"te_fused_attn_forward_ffi": _row("transformer engine attention", PURE, on="gpu"),
    r"xla\.gpu\.ext\.cub_sort_\w+|__cub\$DeviceRadixSort\w*": _row("cub sort", PURE, on="gpu"),
    r"TopK": _row("top k", PURE),
    r"__gpu\$TopK": _row("top k", PURE, on="gpu"),
    r"ApproxTopK|PartialReduce": _row("approximate top k", PURE),
    r"cpu_(lgamma|digamma)_ffi": _row("transcendental", PURE, on="cpu"),
    r"(cu|hip)_(lgamma|digamma)_ffi|(cuda|cu|hip|oneapi)_threefry2x32(_ffi)?": _row(
        "transcendental", PURE, on="gpu"
    ),
    r"(cuda|cu|hip|oneapi)_lu_pivots_to_permutation": _row("data movement", PURE, on="gpu"),
    r"GatherScatterIndicesBitpacked|PadToStatic|SliceToDynamic|X64Combine|X64Split(Low|High)": (
        _row("data movement")
    ),
    # Of these, only the platform is known here. Cost analysis knows the factorizations by name.
    r"(lapack|blas)_\w+|__onednn\$\w+|xla_(ffi_)?python_cpu_callback": _row("other", on="cpu"),
    r"(cu|hip|oneapi)(solver|blas|sparse|hybrid)_\w+|__(cublas|cusolver|cudnn|gpu)\$.*|mosaic_gpu\w*"
    r"|triton_kernel_call|xla_(ffi_)?python_gpu_callback": _row("other", on="gpu"),
    r"tpu_custom_call": _row("other", on="tpu"),
}
_UNKNOWN = _row("other")


def custom_call_row(instruction: Instruction) -> CustomCall:
    """The row of its target. Any other instruction gets a row that says nothing."""
    if instruction.opcode != "custom-call":
        return _UNKNOWN
    return _row_of_target(instruction.attributes["custom_call_target"])


@lru_cache(maxsize=256)
def _row_of_target(target: str) -> CustomCall:
    return next((row for name, row in _ROWS.items() if re.fullmatch(name, target)), _UNKNOWN)


def moves_to_host(instruction: Instruction) -> bool:
    """Whether it is how a lowered module asks for offloading."""
    if custom_call_row(instruction).kind != "placement":
        return False
    places = dict(instruction.attributes["frontend_attributes"]).values()
    return instruction.attributes["custom_call_target"] == "MoveToHost" or "pinned_host" in places
