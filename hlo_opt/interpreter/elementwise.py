"""Elementwise opcodes. Narrow types are computed in a wider one, and the result rounded once."""

from collections.abc import Callable
from typing import Any

import numpy as np

from hlo_opt.interpreter import arithmetic
from hlo_opt.interpreter.values import Array, Rule, dense, type_row, widened
from hlo_opt.ir.graph import Instruction
from hlo_opt.ir.opcodes import TRANSCENDENTAL, with_trait

_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "abs": np.abs,
    "acos": np.arccos,
    "acosh": np.arccosh,
    "add": np.add,
    "and": np.bitwise_and,
    "asin": np.arcsin,
    "asinh": np.arcsinh,
    "atan2": arithmetic.atan2,
    "atanh": np.arctanh,
    "cbrt": np.cbrt,
    "ceil": np.ceil,
    "clamp": lambda low, a, high: arithmetic.minimum(arithmetic.maximum(a, low), high),
    "complex": arithmetic.make_complex,
    "cosh": np.cosh,
    "cosine": np.cos,
    "divide": arithmetic.divide,
    "erf": lambda a: arithmetic.special("erf", a),
    "exp2": np.exp2,
    "exponential": np.exp,
    "exponential-minus-one": np.expm1,
    "floor": np.floor,
    "fma": arithmetic.fused_multiply_add,
    "imag": np.imag,
    "is-finite": np.isfinite,
    "log": np.log,
    "log-plus-one": np.log1p,
    "log2": np.log2,
    "logistic": lambda a: np.reciprocal(np.exp(-a) + a.dtype.type(1)),
    "maximum": arithmetic.maximum,
    "minimum": arithmetic.minimum,
    "multiply": np.multiply,
    "negate": np.negative,
    "not": np.invert,
    "or": np.bitwise_or,
    "power": arithmetic.power,
    "real": np.real,
    "remainder": arithmetic.remainder,
    "round-nearest-afz": arithmetic.round_away_from_zero,
    "round-nearest-even": np.rint,
    "rsqrt": arithmetic.reciprocal_root,
    "sign": arithmetic.sign,
    "sine": np.sin,
    "sinh": np.sinh,
    "sqrt": np.sqrt,
    "subtract": np.subtract,
    "tan": np.tan,
    "tanh": np.tanh,
    "xor": np.bitwise_xor,
}

_DIRECTIONS: dict[str, np.ufunc] = {
    "EQ": np.equal,
    "NE": np.not_equal,
    "LT": np.less,
    "LE": np.less_equal,
    "GT": np.greater,
    "GE": np.greater_equal,
}


def _rule(opcode: str, function: Callable[..., Any]) -> Rule:
    if opcode in with_trait(TRANSCENDENTAL):
        return lambda op, *arrays: function(*[dense(widened(array)) for array in arrays])
    return lambda op, *arrays: function(*map(widened, arrays))


def _weak_order_key(array: Array) -> Array:
    wide = widened(array)
    return arithmetic.total_order_key(np.where(np.isnan(wide), np.nan, np.where(wide, wide, 0)))


def _compare(op: Instruction, a: Array, b: Array) -> Any:
    key: Callable[[Array], Array] = widened
    order = op.attributes["order"]
    if order in ("TOTAL", "WEAK") and type_row(a.dtype).kind == "float":
        key = arithmetic.total_order_key if order == "TOTAL" else _weak_order_key
    return _DIRECTIONS[op.attributes["direction"]](key(a), key(b))


RULES: dict[str, Rule] = {
    **{opcode: _rule(opcode, function) for opcode, function in _FUNCTIONS.items()},
    "compare": _compare,
    "select": lambda op, choice, a, b: (
        np.where(choice, a, b) if choice.ndim else a if choice else b
    ),
}
