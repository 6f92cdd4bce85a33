"""Whether another back end's results differ from ours by more than rounding.

No fixed tolerance can tell: a sum may cancel, and a deep model turns a last digit into another
argmax. So the interpreter runs again with its own roundings disturbed. How far that moves a result
is how far rounding can move it.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from hlo_opt.diagnostics import HloError
from hlo_opt.interpreter.arrays import (
    Array,
    Steps,
    Value,
    dtype_of,
    flatten,
    type_row,
    widened,
    working_dtype,
)
from hlo_opt.interpreter.machine import Machine, Plan
from hlo_opt.interpreter.rules.control_flow import MAX_ITERATIONS
from hlo_opt.interpreter.rules.conversions import convert, float_limits
from hlo_opt.ir.custom_calls import SAME_VALUE, custom_call_row
from hlo_opt.ir.element_types import ELEMENT_TYPES, kind_of
from hlo_opt.ir.graph import Computation, Instruction
from hlo_opt.ir.opcodes import TRANSCENDENTAL, with_trait
from hlo_opt.ir.shapes import commas

_RUNS = 4  # in pairs with opposite signs, so that one of each pair crosses a near threshold
_MARGIN = 8  # times the farthest that a disturbed run has moved
_WIDE_UNITS = 16  # in the last place, by which f32 and f64 are disturbed. Narrower types get one.
# Never near zero, since a single number gets only a few draws.
_NOISE = np.concatenate([np.linspace(-1, -0.5, 128), np.linspace(0.5, 1, 128)])
_SAMPLE = 1000  # elements
_SHORT_PRODUCTS = 2.0**-8  # accelerators multiply f32 as bf16 or tf32, and may sum in few bits

_ARITHMETIC = with_trait(TRANSCENDENTAL) | {"add", "divide", "fma", "multiply", "subtract"}
PRODUCTS = frozenset({"convolution", "dot", "dot-general", "ragged-dot"})
# These round many times, and their terms may cancel. The last five do if their callee rounds.
_SUMS = PRODUCTS | {"batch-norm-grad", "batch-norm-inference", "batch-norm-training", "cholesky"}
_SUMS |= {"fft", "triangular-solve"}
_COMBINING = frozenset({"map", "reduce", "reduce-window", "scatter", "select-and-scatter"})


class Verdict(NamedTuple):
    is_close: bool  # so close that no disturbed run was needed
    difference: str | None = None  # what rounding does not explain


class Disturbed(Machine):
    """Run 0 is the interpreter as it is."""

    def __init__(
        self, plans: Mapping[Computation, Plan], run: int, platform: str, max_iterations: int
    ) -> None:
        super().__init__(plans, lambda: np.random.default_rng([1, run]), max_iterations)
        self._run_number, self._platform = run, platform
        self._generator = np.random.default_rng((run + 1) // 2)

    def execute(self, op: Instruction, operands: Sequence[Value]) -> Steps:
        if not self._run_number:
            return (yield from self._step(op, operands))
        is_sum = _is_sum(op)
        if op.opcode in PRODUCTS:  # narrow operands are exact, and are summed in a wider type
            least = self._product_error(op)
            operands = [self.disturb(widened(operand), least) for operand in operands]
        elif is_sum:
            operands = [self.disturb(operand) for operand in operands]
        elif op.opcode == "sort" and not op.attributes["is_stable"] and self._run_number % 2:
            operands = [np.flip(operand, op.attributes["dimensions"]) for operand in operands]
        value = yield from self._step(op, operands)
        if is_sum:
            return self.disturb(value, _summing_error(op))
        return self.disturb(value) if _rounds(op) else value

    def disturb(self, value: Value, least: float = 0.0) -> Value:
        """Moves each float by a few units in its last place, or by that share if it is more."""
        if isinstance(value, tuple):
            return tuple([self.disturb(element, least) for element in value])
        if not self._run_number or value is None or not _is_inexact(value):
            return value
        limits, wide = float_limits(value.dtype), widened(value)
        units = _WIDE_UNITS if limits.bits >= 32 else 1
        share = min(max(units * float(limits.eps), least), 0.5) * (-1) ** self._run_number
        real = wide.real.dtype
        factors = (1 + share * _NOISE).astype(real)
        moved = np.asarray(factors[self._generator.integers(0, 256, wide.shape, np.uint8)] * wide)
        # XLA may rewrite what would overflow, and flush what is subnormal.
        if self._run_number == 1 and wide.dtype.kind == "f":
            np.clip(moved, -float(limits.max), float(limits.max), out=moved)
        elif self._run_number == 2:
            moved[np.abs(moved) < np.finfo(real).tiny] = 0
        return convert(moved, value.dtype)

    def _product_error(self, op: Instruction) -> float:
        if self._platform == "cpu" or op.shape.element_type in ("c128", "f64"):
            return 0.0
        precisions = {str(each).lower() for each in op.attributes["operand_precision"]}
        return 0.0 if precisions == {"highest"} else _SHORT_PRODUCTS


def _rounds(op: Instruction) -> bool:
    if op.opcode != "convert":
        return op.opcode in _ARITHMETIC or (
            op.opcode == "abs" and kind_of(op.operands[0].shape.element_type) == "complex"
        )
    # XLA may keep the precision that a conversion drops.
    old, new = (ELEMENT_TYPES[i.shape.element_type] for i in (op.operands[0], op))
    return old.kind == "float" and old != new and old.bits >= new.bits


def _is_sum(op: Instruction) -> bool:
    if op.opcode == "custom-call":
        row = custom_call_row(op)
        return SAME_VALUE not in row.traits and row.kind != "top k"
    if op.opcode in _COMBINING:
        return any(_rounds(inner) or inner.callees for inner in op.callees[-1])
    return op.opcode in _SUMS


def _summing_error(op: Instruction) -> float:
    """A running total is rounded for each term, and those errors add up as a random walk does."""
    result = op.shape.leaves()[0]
    if kind_of(result.element_type) not in ("float", "complex"):
        return 0.0
    dtype, terms = dtype_of(result.element_type), 1
    if op.opcode == "reduce-window":
        terms = math.prod(dimension.size for dimension in op.attributes["window"])
    elif op.opcode in ("reduce", "scatter"):
        summed = op.operands[-1 if op.opcode == "scatter" else 0].shape
        terms = summed.element_count // max(result.element_count, 1)
    elif op.opcode == "convolution":
        features = result.dimensions[op.attributes["dim_labels"].output_feature]
        dtype, terms = working_dtype(dtype), op.operands[1].shape.element_count // max(features, 1)
    elif op.opcode in PRODUCTS:
        sizes = [op.operands[0].shape.dimensions[n] for n in op.attributes["lhs_contracting_dims"]]
        dtype, terms = working_dtype(dtype), math.prod(sizes)
    return float(float_limits(dtype).eps) * math.sqrt(terms) / 2


def compare(
    plans: Mapping[Computation, Plan],
    run: Callable[[Disturbed], Value],
    actual: Sequence[Array],
    platform: str,
    max_iterations: int = MAX_ITERATIONS,
) -> Verdict:
    """`run` computes on a machine what XLA, on that platform, found to be `actual`."""
    limits = platform, max_iterations
    expected = flatten(run(Disturbed(plans, 0, *limits)))
    with np.errstate(all="ignore"):
        doubtful = {
            number: _Spread(ours, theirs)
            for number, (ours, theirs) in enumerate(zip(expected, actual, strict=True))
            if not _are_close(ours, theirs, _typical_tolerance(ours)).all()
        }
        is_close = not doubtful
        for number in range(1, _RUNS + 1):
            with suppress(HloError):  # a loop that waits for an exact value does not end
                results = flatten(run(Disturbed(plans, number, *limits))) if doubtful else []
                doubtful = {n: s for n, s in doubtful.items() if not s.explains(results[n])}
    if not doubtful:
        return Verdict(is_close)
    position = min(doubtful)
    what = f"result {position}" if len(expected) > 1 else "its result"
    return Verdict(False, what + doubtful[position].in_words())


class _Spread:
    """Where the disturbed runs have put one result."""

    def __init__(self, expected: Array, actual: Array) -> None:
        self._expected, self._actual = expected, actual
        self._distance: Array | float = 0.0
        self._flipped = np.zeros(expected.shape, bool)  # to another integer, or to or from infinity
        self._differs = ~_are_close(expected, actual, 0.0)

    def explains(self, result: Array) -> bool:
        """With one more run. What has happened to one element in our runs may happen to any."""
        ours, other = widened(self._expected), widened(result)
        if _is_inexact(result):
            is_finite = np.isfinite(ours) & np.isfinite(other)
            self._flipped |= ~is_finite & ~_are_close(self._expected, result, 0.0)
            self._distance = np.maximum(self._distance, np.where(is_finite, abs(ours - other), 0))
            distance = np.asarray(self._distance)
            amplified = distance[distance > _tolerance(self._expected)].max(initial=0.0)
            reach = _MARGIN * np.maximum(distance, amplified) + _typical_tolerance(self._expected)
            self._differs = ~_are_close(self._expected, self._actual, reach)
        else:
            self._flipped |= ours != other
        self._differs = self._differs & ~self._flipped
        flips = np.count_nonzero(self._flipped & np.isfinite(ours))
        return bool(np.count_nonzero(self._differs) <= 2 * flips)

    def in_words(self) -> str:
        ours, theirs, differs = widened(self._expected), widened(self._actual), self._differs
        index = np.unravel_index(differs.argmax(), ours.shape)
        place = f" at [{commas(map(int, index))}]" if ours.ndim else ""
        return (
            f"{place} is {theirs[index]!s} on XLA, and {ours[index]!s} in the interpreter"
            f" ({np.count_nonzero(differs):,} of {ours.size:,} elements differ)"
        )


def _is_inexact(array: Array) -> bool:
    return type_row(array.dtype).kind in ("float", "complex")


def _tolerance(array: Array) -> Array:
    """The last third of its digits, and whatever is subnormal."""
    limits = float_limits(array.dtype)
    return np.asarray(float(limits.eps) ** (2 / 3) * np.abs(widened(array)) + float(limits.tiny))


def _typical_tolerance(array: Array) -> float:
    """That of a smallish element. The largest may be a mask's, and the smallest have cancelled."""
    if not _is_inexact(array) or not array.size:
        return 0.0
    sample = array.flat[np.random.default_rng(0).integers(0, array.size, _SAMPLE)]
    sample = sample[np.isfinite(widened(sample)) & (widened(sample) != 0)]
    return float(np.quantile(_tolerance(sample), 0.1, method="lower")) if sample.size else 0.0


def _are_close(ours: Array, theirs: Array, reach: Array | float) -> Array:
    a, b = widened(ours), widened(theirs)
    is_equal = np.asarray(a == b)
    if not _is_inexact(ours) or is_equal.all():
        return is_equal
    is_near = np.isfinite(a) & np.isfinite(b) & (np.abs(a - b) <= _tolerance(ours) + reach)
    if a.dtype.kind == "c":
        return np.asarray(is_near | ~(np.isfinite(a) | np.isfinite(b)))
    return np.asarray(is_near | is_equal | (np.isnan(a) & np.isnan(b)))
