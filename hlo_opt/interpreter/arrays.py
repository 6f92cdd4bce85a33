"""What flows along the edges: arrays, tuples of values, and tokens. None is ever modified."""

from collections.abc import Callable, Generator, Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hlo_opt.ir.element_types import ELEMENT_TYPES, ElementType
from hlo_opt.ir.graph import Computation
from hlo_opt.ir.literals import Literal, numpy_dtype
from hlo_opt.ir.shapes import Shape

Array = NDArray[Any]
DType = np.dtype[Any]
Value = Any  # an Array, a tuple of values, or TOKEN
TOKEN = None


class Call(NamedTuple):
    """What a rule yields to have a computation run, so that deep calls need no recursion."""

    computation: Computation
    arguments: Sequence[Value]
    per_element: bool = False  # it takes scalars, and is to run on each element of the arguments


Steps = Generator[Call, Value, Value]
Rule = Callable[..., Any]  # from an instruction and its operands' values to a Value, or to Steps

dtype_of = cache(numpy_dtype)
_ROWS = {row.dtype: row for row in ELEMENT_TYPES.values()}


@cache
def type_row(dtype: DType) -> ElementType:
    return _ROWS[dtype.name]


@cache
def working_dtype(dtype: DType) -> DType:
    """The type in which numpy does the arithmetic for this one."""
    kind, bits, _ = type_row(dtype)
    if kind == "float" and bits < 32:
        return np.dtype(np.float32)
    return np.dtype(np.int8 if kind == "signed" else np.uint8) if bits < 8 else dtype


def widened(array: Array) -> Array:
    return array.astype(working_dtype(array.dtype), copy=False)


def dense(array: Array) -> Array:
    """In row-major memory, since numpy's rounding can depend on the strides."""
    return np.asarray(array, order="C")


def bits_of(array: Array) -> Array:
    unsigned = array.view(f"u{array.itemsize}")
    bits = type_row(array.dtype).bits
    return np.asarray(unsigned & np.uint8((1 << bits) - 1)) if bits < 8 else unsigned


def as_tuple(value: Value) -> tuple[Value, ...]:
    return value if isinstance(value, tuple) else (value,)


def shaped_like(shape: Shape, arrays: Sequence[Value]) -> Value:
    """The result of an operation that gives a tuple only when it has several."""
    return tuple(arrays) if shape.is_tuple else arrays[0]


def part_of(value: Value, path: Sequence[int]) -> Value:
    for index in path:
        value = value[index]
    return value


def flatten(value: Value) -> list[Array]:
    if isinstance(value, tuple):
        return [array for element in value for array in flatten(element)]
    return [] if value is TOKEN else [value]


def unflatten(shape: Shape, arrays: Iterator[Array]) -> Value:
    if shape.is_tuple:
        return tuple([unflatten(element, arrays) for element in shape.elements])
    return next(arrays) if shape.is_array else TOKEN


def from_literal(literal: Literal) -> Value:
    if isinstance(literal.contents, tuple):
        return tuple(map(from_literal, literal.contents))
    return literal.to_array()


def to_literal(shape: Shape, value: Value) -> Literal:
    if shape.is_tuple:
        return Literal(shape, tuple(map(to_literal, shape.elements, value)))
    is_narrow = type_row(value.dtype).bits < 8
    return Literal(shape, (bits_of(value) if is_narrow else value).tobytes())
