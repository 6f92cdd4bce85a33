"""Turns literals and the other values of attributes into Python's, as Lark reduces them."""

from typing import Any

from lark import Token

from hlo_opt.diagnostics import HloError
from hlo_opt.ir.shapes import (
    Ints,
    Shape,
    tuple_shape,
)
from hlo_opt.ir.values import Alias, Origin, SliceDimension
from hlo_opt.text.statements import Brackets
from hlo_opt.text.strings import unquote
from hlo_opt.text.tokens import Children, all_children, integer, integers, only_child


class ValueRules:
    metadata = only_child
    int_lists = slice = aliases = donors = record = shaped_literal = all_children

    def literal(self, children: Children) -> Brackets:
        parts: Children = [(str(c), c.start_pos) if isinstance(c, Token) else c for c in children]
        return Brackets("", parts, 0)

    def literal_braces(self, children: Children) -> Brackets:
        opener = children[0]
        return Brackets(str(opener), self.literal(children[1:-1]).parts, opener.start_pos)

    literal_parentheses = literal_braces

    def shaped_literal_body(self, children: Children) -> Any:
        return children[0] if len(children) == 1 else self.literal_braces(children)

    def shaped_literal_tuple(self, children: Children) -> tuple[Shape, Brackets]:
        shape = tuple_shape(shape for shape, _ in children)
        return shape, Brackets("(", self.literal([body for _, body in children]).parts, 0)

    def integer(self, children: Children) -> int:
        return integer(children[0])

    def real(self, children: Children) -> float:
        return float(children[0])

    def word(self, children: Children) -> str:
        return str(children[0])

    dim_labels = word

    def string(self, children: Children) -> str:
        return unquote(children[0])

    def ints(self, children: Children) -> Ints:
        return integers(children[0])

    def words(self, children: Children) -> tuple[str, ...]:
        return tuple(map(str, children))

    def padding(self, children: Children) -> tuple[Ints, ...]:
        (token,) = children
        return tuple(integers(token.update(value=part), "_") for part in token.split("x"))

    def slice_dimension(self, children: Children) -> SliceDimension:
        return SliceDimension(*[integer(child) for child in children if child is not None])

    def alias(self, children: Children) -> Alias:
        output_index, operand, operand_index, kind = children
        if kind not in (None, "may-alias", "must-alias"):
            raise HloError(f"expected may-alias or must-alias, found '{kind}'", kind.start_pos)
        return Alias(output_index, integer(operand), operand_index, str(kind or "may-alias"))

    def donor(self, children: Children) -> tuple[int, Ints]:
        return integer(children[0]), children[1]

    def record_field(self, children: Children) -> tuple[str, object]:
        key, value = children
        match getattr(value, "type", None):
            case "PADDING":
                value = self.padding([value])
            case "SIZES" | "INTEGERS":
                value = integers(value, "x" if value.type == "SIZES" else ",")
            case "NUMBER":
                value = integer(value) if value.removeprefix("-").isdecimal() else float(value)
            case "STRING" | "NAME":
                value = unquote(value) if value.type == "STRING" else str(value)
        return str(key), value

    records = all_children

    def origin(self, children: Children) -> Origin:
        arrays, call_hierarchy = children
        return Origin(arrays, call_hierarchy and unquote(call_hierarchy))

    def synthetic_origin(self, children: Children) -> Origin:
        return Origin((), "")

    def origin_tree(self, children: Children) -> tuple[str, Ints] | None:
        name, index = children
        return None if name is None else (unquote(name), index or ())

    origin_tuple = all_children
