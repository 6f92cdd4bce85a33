"""The flops of dots and convolutions, whether an opcode or a library computes them."""

import math
import re
from collections.abc import Sequence
from functools import lru_cache

from hlo_opt.cost.figures import size_at
from hlo_opt.ir.attributes import Attributes, WindowDimension
from hlo_opt.ir.element_types import ELEMENT_TYPES
from hlo_opt.ir.shapes import Shape

REDUCED_F32 = "tf32"  # how accelerators multiply f32 unless full precision is asked for
PASSES = "_x"  # a matmul type such as `bf16_x3` takes that many products of the type for each one

_ALGORITHM = r"(?:alg_)?dot_(any_f8|bf16|f16|tf32|f32|f64)_\w+?(_x[1-9])?"


def product_at(shape: Shape, axes: Sequence[int]) -> int:
    return math.prod([size_at(shape, axis) for axis in axes])


def dot_flops(lhs: Shape, contracting: Sequence[int], result: Shape) -> int:
    return 2 * result.element_count * product_at(lhs, contracting)


def ragged_dot_flops(lhs: Shape, rhs: Shape, taken: Sequence[int]) -> int:
    """Whichever dimension is ragged, each lhs element meets one row of the rhs.

    `taken` has the batch, contracting and group dimensions of the rhs.
    """
    return 2 * lhs.element_count * product_at(rhs, [n for n in range(rhs.rank) if n not in taken])


def convolution_flops(image: Shape, output: Shape, attributes: Attributes) -> int:
    """Products with padding, or with the holes of a dilated image, are not counted."""
    labels = attributes["dim_labels"]
    flops: int = (
        2
        * (size_at(image, labels.input_feature) // attributes["feature_group_count"])
        * size_at(output, labels.output_feature)
        * (size_at(image, labels.input_batch) // attributes["batch_group_count"])
    )
    spatial = zip(attributes["window"], labels.input_spatial, labels.output_spatial, strict=True)
    for window, image_axis, output_axis in spatial:
        flops *= taps(window, size_at(image, image_axis), size_at(output, output_axis))
    return flops


@lru_cache(maxsize=1024)
def taps(window: WindowDimension, image_size: int, output_size: int) -> int:
    """The pairs of an output position and a kernel position that land on an image element."""
    # The two play the same part, and a gradient's kernel is as long as an image.
    sides = (window.size, window.rhs_dilate), (output_size, window.stride)
    (few, few_step), (many, many_step) = sorted(sides)
    spacing, last = window.lhs_dilate, (image_size - 1) * window.lhs_dilate
    common = math.gcd(many_step, spacing)
    period = spacing // common
    inverse = pow(many_step // common, -1, period)
    count = 0
    for index in range(few):
        # Count the n for which `start + n * many_step` is in the image, and no hole.
        start = index * few_step - window.pad_low
        low, high = max(0, -(start // many_step)), min(many - 1, (last - start) // many_step)
        if low <= high and start % common == 0:
            residue = -start // common * inverse
            count += (high - residue) // period - (low - 1 - residue) // period
    return count


def matmul_type(lhs: Shape, rhs: Shape, precisions: Sequence[str]) -> str:
    """The algorithm's type, or else the wider operand's.

    `precisions` are the operand precisions and the algorithm.
    """
    wider = max(lhs.element_type, rhs.element_type, key=lambda name: ELEMENT_TYPES[name].bits)
    words = [word.lower() for word in precisions]
    for algorithm in filter(None, (re.fullmatch(_ALGORITHM, word) for word in words)):
        if algorithm[1] == "any_f8":
            return wider if wider.startswith("f8") else "f8e4m3fn"
        return algorithm[1] + (algorithm[2] or "")
    return REDUCED_F32 if wider == "f32" and "highest" not in words else wider


def precisions_of(attributes: Attributes) -> list[str]:
    return [*attributes["operand_precision"], attributes.get("algorithm") or ""]
