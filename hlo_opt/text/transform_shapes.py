"""Turns the grammar's shapes and layouts into the IR's, as Lark reduces them."""

from lark import Token

from hlo_opt.diagnostics import HloError
from hlo_opt.ir.element_types import ELEMENT_TYPES
from hlo_opt.ir.shapes import (
    COMBINED,
    UNBOUNDED,
    Ints,
    Layout,
    ProgramShape,
    Shape,
    array_shape,
    buffer_shape,
    tuple_shape,
)
from hlo_opt.text.tokens import Children, integer, integers, list_items, without_comments

_LAYOUT_FIELDS = {
    "L": "tail_alignment",
    "E": "element_bits",
    "S": "memory_space",
    "M": "metadata_prefix_bytes",
    "#": "index_type",
    "*": "pointer_type",
}


class ShapeRules:
    """An array has no layout unless one was written."""

    def array_shape(self, children: Children) -> Shape:
        element_type, dimensions, layout = children
        sizes, dynamic = [], []
        for axis, word in enumerate(list_items(dimensions)):
            if not word.isdecimal():
                dynamic.append(axis)
            sizes.append(
                UNBOUNDED if word == "?" else integer(dimensions, word.lstrip("<= \t\r\n"))
            )
        try:
            shape = array_shape(str(element_type), sizes, layout, dynamic)
        except HloError as error:
            raise HloError(error.message, element_type.start_pos) from None
        return shape if layout else shape.plain

    def tuple_shape(self, children: Children) -> Shape:
        return tuple_shape(children)

    def buffer_shape(self, children: Children) -> Shape:
        return buffer_shape(children[1])

    def layout(self, children: Children) -> Layout:
        _, order, *extras = children
        return Layout(integers(order), **{key: value for extra in extras for key, value in extra})

    def layout_extra(self, children: Children) -> list[tuple[str, object]]:
        key, *written = children
        arguments = [a.update(value=without_comments(a)) for a in written]
        if key == "D":  # sparse levels, which XLA reads and drops
            return []
        if key == "T":
            return [("tiles", tuple(map(_tile, arguments)))]
        if key == "SC":
            return [("splits", tuple(map(_split, arguments)))]
        words = list_items(arguments[0])
        if (
            len(arguments) != 1
            or len(words) != 1
            or (key in "#*" and words[0] not in ELEMENT_TYPES)
        ):
            wanted = "element type" if key in "#*" else "integer"
            raise HloError(f"{key}(...) takes one {wanted}", key.start_pos)
        return [(_LAYOUT_FIELDS[key], str(words[0]) if key in "#*" else integers(arguments[0])[0])]

    def shapes(self, children: Children) -> tuple[Shape, ...]:
        return tuple(shape.with_default_layouts() for shape in children)

    def program_shape(self, children: Children) -> ProgramShape:
        parameters, result = children
        if not parameters.is_tuple:
            raise HloError("expected the parameters' shapes in parentheses")
        return ProgramShape(parameters.elements, result)


def _tile(token: Token) -> Ints:
    return tuple(COMBINED if word == "*" else integer(token, word) for word in list_items(token))


def _split(token: Token) -> tuple[int, Ints]:
    dimension, colon, indices = token[1:-1].partition(":")
    if not colon:
        raise HloError("expected a split such as SC(0:4,8)", token.start_pos)
    return integer(token, dimension.strip()), integers(token.update(value=indices))
