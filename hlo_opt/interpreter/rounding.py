"""Whether another back end's results differ from ours by more than rounding.

No fixed tolerance can tell: a sum may cancel, and a deep model turns a last digit into another
argmax. So the interpreter runs again with its own roundings disturbed. How far that moves a result
is how far rounding can move it.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from hlo_opt.diagnostics import HloError
from hlo_opt.interpreter.arrays import Array, Steps, Value, flatten, type_row, widened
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
_SHORT_PRODUCTS = 2.0**-8  # accelerators multiply f32 matrices as bf16 or tf32

_ARITHMETIC = with_trait(TRANSCENDENTAL) | {"add", "divide", "fma", "multiply", "subtract"}
_PRODUCTS = frozenset({"convolution", "dot", "dot-general", "ragged-dot"})
# These round many times, and their terms may cancel. The last five do if their callee rounds.
_SUMS = _PRODUCTS | {"batch-norm-grad", "batch-norm-inference", "batch-norm-training", "cholesky"}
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
        if is_sum:
            least = self._product_error(op)
            operands = [self.disturb(operand, least) for operand in operands]
        elif op.opcode == "sort" and not op.attributes["is_stable"] and self._run_number % 2:
            operands = [np.flip(operand, op.attributes["dimensions"]) for operand in operands]
        value = yield from self._step(op, operands)
        return self.disturb(value, terms=_terms(op)) if is_sum or _rounds(op) else value

    def disturb(self, value: Value, least: float = 0.0, terms: int = 1) -> Value:
        if isinstance(value, tuple):
            return tuple([self.disturb(element, least, terms) for element in value])
        if not self._run_number or value is None or not _is_inexact(value):
            return value
        limits, wide = float_limits(value.dtype), widened(value)
        units = max(_WIDE_UNITS if limits.bits >= 32 else 1, math.sqrt(terms) / 2)
        share = min(max(units * float(limits.eps), least), 0.5) * (-1) ** self._run_number
        noise = self._generator.random(wide.shape, wide.real.dtype) * (2 * share) - share
        with np.errstate(all="ignore"):
            moved = wide + wide * noise
            largest = wide.real.dtype.type(limits.max)
            if wide.dtype.kind == "f":
                # XLA may flush what is subnormal, and rewrite what would overflow.
                kept = np.clip(wide, -largest, largest) if self._run_number == 1 else wide
                moved = np.where(np.isinf(wide), kept, moved)
                if self._run_number == 2:
                    moved = np.where(np.abs(moved) < np.finfo(wide.dtype).tiny, 0 * moved, moved)
            return convert(np.asarray(moved), value.dtype)

    def _product_error(self, op: Instruction) -> float:
        if self._platform == "cpu" or op.opcode not in _PRODUCTS or op.shape.element_type != "f32":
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


def _terms(op: Instruction) -> int:
    """How many times a running total may be rounded to the result's own type."""
    if op.opcode == "reduce-window":
        return math.prod(dimension.size for dimension in op.attributes["window"])
    if op.opcode not in ("reduce", "scatter"):
        return 1
    terms = op.operands[-1 if op.opcode == "scatter" else 0].shape.element_count
    return terms // max(op.shape.leaves()[0].element_count, 1)


def compare(
    plans: Mapping[Computation, Plan],
    run: Callable[[Disturbed], Value],
    actual: Sequence[Array],
    platform: str,
    max_iterations: int = MAX_ITERATIONS,
) -> Verdict:
    """`run` computes on a machine what XLA, on that platform, found to be `actual`."""
    expected = flatten(run(Disturbed(plans, 0, platform, max_iterations)))
    with np.errstate(all="ignore"):
        doubtful = {
            number: _Spread(ours)
            for number, (ours, theirs) in enumerate(zip(expected, actual, strict=True))
            if not _are_close(ours, theirs, 0.0).all()
        }
        for number in range(1, _RUNS + 1) if doubtful else ():
            try:
                results = flatten(run(Disturbed(plans, number, platform, max_iterations)))
            except HloError:  # a loop that waits for an exact value does not end
                continue
            for position, spread in doubtful.items():
                spread.add(results[position])
        for position, spread in doubtful.items():
            if (differs := spread.unexplained(actual[position])) is not None:
                what = f"result {position}" if len(expected) > 1 else "its result"
                return Verdict(
                    False, _in_words(what, expected[position], actual[position], differs)
                )
    return Verdict(not doubtful)


class _Spread:
    """Where the disturbed runs have put one result."""

    def __init__(self, expected: Array) -> None:
        self._expected = expected
        self._distance = np.zeros(expected.shape, np.float64)
        self._flipped = np.zeros(expected.shape, bool)  # to another integer, or to or from infinity

    def add(self, result: Array) -> None:
        ours, other = widened(self._expected), widened(result)
        if not _is_inexact(result):
            self._flipped |= ours != other
            return
        is_finite = np.isfinite(ours) & np.isfinite(other)
        self._flipped |= ~is_finite & ~_are_close(self._expected, result, 0.0)
        self._distance = np.maximum(self._distance, np.where(is_finite, np.abs(ours - other), 0))

    def unexplained(self, actual: Array) -> Array | None:
        """The elements that differ. What happened to one element in our runs may happen to any."""
        ours, reach, flips = self._expected, _MARGIN * self._distance, self._flipped
        if _is_inexact(ours):
            amplified = reach[reach > _MARGIN * _tolerance(ours)]
            reach = np.maximum(reach, amplified.max(initial=0.0))
            flips = flips & np.isfinite(widened(ours))
        differs = np.asarray(~_are_close(ours, actual, reach) & ~self._flipped)
        return differs if np.count_nonzero(differs) > 2 * np.count_nonzero(flips) else None


def _is_inexact(array: Array) -> bool:
    return type_row(array.dtype).kind in ("float", "complex")


def _tolerance(array: Array) -> Array:
    """The last third of its digits, and whatever is subnormal."""
    limits = float_limits(array.dtype)
    return np.asarray(float(limits.eps) ** (2 / 3) * np.abs(widened(array)) + float(limits.tiny))


def _are_close(ours: Array, theirs: Array, reach: Array | float) -> Array:
    a, b = widened(ours), widened(theirs)
    if not _is_inexact(ours):
        return np.asarray(a == b)
    is_near = np.isfinite(a) & np.isfinite(b) & (np.abs(a - b) <= _tolerance(ours) + reach)
    if a.dtype.kind == "c":
        return np.asarray(is_near | ~(np.isfinite(a) | np.isfinite(b)))
    return np.asarray(is_near | (a == b) | (np.isnan(a) & np.isnan(b)))


def _in_words(what: str, ours: Array, theirs: Array, differs: Array) -> str:
    index = np.unravel_index(differs.argmax(), ours.shape)
    place = f" at [{commas(map(int, index))}]" if ours.ndim else ""
    return (
        f"{what}{place} is {widened(theirs)[index]!s} on XLA, and {widened(ours)[index]!s} in the"
        f" interpreter ({np.count_nonzero(differs):,} of {ours.size:,} elements differ)"
    )
