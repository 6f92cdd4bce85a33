"""Shapes and layouts. Equal shapes are one object, so they compare and hash by identity."""

import math
import weakref
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from hlo_opt.diagnostics import HloError, did_you_mean
from hlo_opt.ir.element_types import ELEMENT_TYPES, kind_of
from hlo_opt.ir.limits import MAX_DIMENSION, MAX_NESTING, MAX_RANK, MAX_TUPLE_PARTS

UNBOUNDED = -1  # a dimension written `?`
COMBINED = -(2**63)  # a tile dimension written `*`, as protos hold it
POINTER_BYTES = 8
TOO_MANY_PARTS = f"a tuple may hold at most {MAX_TUPLE_PARTS} shapes, at all depths together"

Ints = tuple[int, ...]


class Layout(NamedTuple):
    minor_to_major: Ints
    tiles: tuple[Ints, ...] = ()
    tail_alignment: int = 1
    index_type: str = ""
    pointer_type: str = ""
    element_bits: int = 0
    memory_space: int = 0
    splits: tuple[tuple[int, Ints], ...] = ()
    metadata_prefix_bytes: int = 0

    @classmethod
    def row_major(cls, rank: int) -> "Layout":
        return cls(tuple(range(rank - 1, -1, -1)))

    @lru_cache(maxsize=1024)  # noqa: B019
    def __str__(self) -> str:
        tiles = (",".join("*" if n == COMBINED else str(n) for n in tile) for tile in self.tiles)
        splits = (f"{dimension}:{commas(indices)}" for dimension, indices in self.splits)
        extras = (
            f"T({')('.join(tiles)})" if self.tiles else "",
            f"L({self.tail_alignment})" if self.tail_alignment != 1 else "",
            f"#({self.index_type})" if self.index_type else "",
            f"*({self.pointer_type})" if self.pointer_type else "",
            f"E({self.element_bits})" if self.element_bits else "",
            f"S({self.memory_space})" if self.memory_space else "",
            f"SC({')('.join(splits)})" if self.splits else "",
            f"M({self.metadata_prefix_bytes})" if self.metadata_prefix_bytes else "",
        )
        inside = commas(self.minor_to_major) + (":" + "".join(extras) if any(extras) else "")
        return f"{{{inside}}}" if inside else ""


class Shape:
    """An array, a tuple or a buffer. Make one with `array_shape` or `tuple_shape`."""

    __slots__ = (
        "__weakref__",
        "_laid_out",
        "byte_size",
        "depth",
        "dimensions",
        "dynamic",
        "element_count",
        "element_type",
        "elements",
        "is_array",
        "is_tuple",
        "layout",
        "part_count",
        "plain",
        "text",
    )
    element_type: str
    dimensions: Ints
    dynamic: Ints  # the dimensions whose size is only a bound, or unbounded
    layout: Layout | None
    elements: tuple["Shape", ...]
    is_array: bool
    is_tuple: bool
    depth: int
    part_count: int  # the shapes within it, at any depth
    element_count: int  # an unbounded dimension counts as 1
    byte_size: int  # as XLA counts it: no tile padding, and a tuple is only its pointers
    plain: "Shape"  # the same without layouts
    text: str
    _laid_out: "Shape | None"

    @property
    def rank(self) -> int:
        return len(self.dimensions)

    def nodes(self) -> list["Shape"]:
        """This shape and all that it holds, a tuple before its elements."""
        if not self.is_tuple:
            return [self]
        return [self, *(node for element in self.elements for node in element.nodes())]

    def leaves(self) -> list["Shape"]:
        return [node for node in self.nodes() if not node.is_tuple]

    def at(self, index: Sequence[int]) -> "Shape":
        """The part that a path of tuple positions leads to."""
        shape = self
        for position in index:
            if not shape.is_tuple or not 0 <= position < len(shape.elements):
                raise HloError(f"{self.plain} has no element {{{commas(index)}}}")
            shape = shape.elements[position]
        return shape

    def with_default_layouts(self) -> "Shape":
        if self._laid_out is None:
            elements = tuple([element.with_default_layouts() for element in self.elements])
            layout = self.layout or (Layout.row_major(self.rank) if self.is_array else None)
            self._laid_out = _intern(
                self.element_type, self.dimensions, self.dynamic, layout, elements
            )
        return self._laid_out

    def __str__(self) -> str:
        return self.text

    def __repr__(self) -> str:
        return f"Shape({self.text!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        fields = self.element_type, self.dimensions, self.dynamic, self.layout, self.elements
        return _intern, fields


class ProgramShape(NamedTuple):
    """What a computation takes and returns."""

    parameters: tuple[Shape, ...]
    result: Shape


def array_shape(
    element_type: str,
    dimensions: Iterable[int] = (),
    layout: Layout | None = None,
    dynamic: Iterable[int] = (),
) -> Shape:
    """An array, row-major unless `layout` says otherwise."""
    dimensions, dynamic = tuple(dimensions), tuple(dynamic)
    if element_type not in ELEMENT_TYPES:
        near = did_you_mean(element_type, ELEMENT_TYPES)
        raise HloError(f"unknown element type '{element_type}'{near}")
    if len(dimensions) > MAX_RANK:
        raise HloError(f"an array may have at most {MAX_RANK} dimensions")
    for axis, size in enumerate(dimensions):
        if not 0 <= size <= MAX_DIMENSION and not (size == UNBOUNDED and axis in dynamic):
            raise HloError(f"a dimension cannot have the size {size}")
    if not ELEMENT_TYPES[element_type].dtype:
        if dimensions:
            raise HloError(f"{element_type} has no dimensions")
        return _intern(element_type, (), (), None, ())
    if layout is None:
        layout = Layout.row_major(len(dimensions))
    elif sorted(layout.minor_to_major) != list(range(len(dimensions))):
        order = commas(layout.minor_to_major)
        raise HloError(f"layout {{{order}}} does not fit a shape of rank {len(dimensions)}")
    elif any(size < 0 and size != COMBINED for tile in layout.tiles for size in tile):
        raise HloError("a tile cannot have a negative size")
    return _intern(element_type, dimensions, dynamic, layout, ())


def tuple_shape(elements: Iterable[Shape]) -> Shape:
    return _intern("tuple", (), (), None, tuple(elements))


def buffer_shape(contents: Shape) -> Shape:
    return _intern("buffer", (), (), None, (contents,))


def compatible(a: Shape, b: Shape, *, mixed_precision: bool = False) -> bool:
    """Whether two shapes agree apart from layouts and the marks of dynamic dimensions."""
    if a.plain is b.plain:
        return True
    if a.element_type != b.element_type and not (
        mixed_precision and kind_of(a.element_type) == kind_of(b.element_type) == "float"
    ):
        return False
    return (
        same_dimensions(a.dimensions, b.dimensions)
        and len(a.elements) == len(b.elements)
        and all(
            compatible(x, y, mixed_precision=mixed_precision)
            for x, y in zip(a.elements, b.elements, strict=True)
        )
    )


def same_dimensions(a: Sequence[int], b: Sequence[int]) -> bool:
    return len(a) == len(b) and all(
        x == y or UNBOUNDED in (x, y) for x, y in zip(a, b, strict=True)
    )


def commas(numbers: Iterable[int]) -> str:
    return ",".join(map(str, numbers))


def indexed_list(items: list[str]) -> str:
    """Join as XLA does in long lists, where every fifth item shows its position."""
    for index in range(5, len(items), 5):
        items[index] = f"/*index={index}*/{items[index]}"
    return ", ".join(items)


_SHAPES: "weakref.WeakValueDictionary[tuple[object, ...], Shape]" = weakref.WeakValueDictionary()


def _intern(
    element_type: str,
    dimensions: Ints,
    dynamic: Ints,
    layout: Layout | None,
    elements: tuple[Shape, ...],
) -> Shape:
    key = element_type, dimensions, dynamic, layout, elements
    shape = _SHAPES.get(key)
    if shape is not None:
        return shape
    shape = Shape()
    shape.element_type, shape.dimensions, shape.dynamic, shape.layout, shape.elements = key
    shape._laid_out = None
    shape.is_array = element_type not in ("tuple", "buffer", "token", "opaque")
    shape.is_tuple = element_type == "tuple"
    shape.depth = 1 + max([element.depth for element in elements], default=-1)
    if shape.depth > MAX_NESTING:
        raise HloError(f"tuples may be nested at most {MAX_NESTING} deep")
    shape.part_count = sum([1 + element.part_count for element in elements])
    if shape.part_count > MAX_TUPLE_PARTS:
        raise HloError(TOO_MANY_PARTS)
    shape.element_count = abs(math.prod(dimensions))
    shape.byte_size = _byte_size(shape)
    shape.text = _spell(shape)
    plain_elements = tuple([element.plain for element in elements])
    is_plain = layout is None and plain_elements == elements
    shape.plain = (
        shape if is_plain else _intern(element_type, dimensions, dynamic, None, plain_elements)
    )
    return _SHAPES.setdefault(key, shape)


def _byte_size(shape: Shape) -> int:
    if shape.is_tuple:
        return POINTER_BYTES * len(shape.elements)
    if shape.elements:
        return shape.elements[0].byte_size
    if shape.layout and shape.layout.element_bits:
        return -(-shape.element_count * shape.layout.element_bits // 8)
    return shape.element_count * ELEMENT_TYPES[shape.element_type].width


def _spell(shape: Shape) -> str:
    if shape.is_tuple:
        return f"({indexed_list([element.text for element in shape.elements])})"
    if shape.elements:
        return f"b({shape.elements[0].text})"
    sizes = [str(size) for size in shape.dimensions]
    for axis in shape.dynamic:
        sizes[axis] = "?" if shape.dimensions[axis] == UNBOUNDED else f"<={sizes[axis]}"
    return f"{shape.element_type}[{','.join(sizes)}]{shape.layout or ''}"
