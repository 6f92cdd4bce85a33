"""Turns the grammar's statements into ours, as Lark reduces them."""

from typing import Any

from lark import Token

from hlo_opt.diagnostics import HloError
from hlo_opt.text.statements import Operation, Reference, Span, Statement
from hlo_opt.text.strings import unquote
from hlo_opt.text.tokens import Children, all_children, integer, only_child


class StatementRules:
    next_header = next_table_row = only_child
    next_computation_head = next_instruction = next_computation_tail = only_child
    nested_operand = only_child
    computations = all_children

    def header(self, children: Children) -> Statement:
        name, attributes = children
        return Statement(_name(name), name.start_pos, attributes)

    def table_row(self, children: Children) -> str:
        return str(children[1])

    def computation_head(self, children: Children) -> Statement:
        entry, name, result = children
        return Statement(_name(name), name.start_pos, [], entry is not None, result)

    def signature(self, children: Children) -> Any:
        return children[-1]

    signature_parameter = signature

    def computation_tail(self, children: Children) -> Statement:
        return Statement("", 0, children[0])

    def instruction(self, children: Children) -> Statement:
        root, name, operation, attributes = children
        label, offset = (_name(name), name.start_pos) if name else ("", operation.offset)
        return Statement(label, offset, attributes, root is not None, None, operation)

    lone_instruction = instruction

    def operation(self, children: Children) -> Operation:
        shape, opcode, *operands = children
        if opcode.startswith("%"):
            raise HloError(f"expected an opcode, found '{opcode}'", opcode.start_pos)
        return Operation(shape, str(opcode), operands, None, opcode.start_pos)

    def parameter(self, children: Children) -> Operation:
        shape, opener, number = children
        return Operation(shape, "parameter", [], _span([number]), opener.start_pos)

    def constant(self, children: Children) -> Operation:
        shape, tokens = children
        inside = tokens[0].end_pos, tokens[-1].start_pos
        return Operation(shape, "constant", [], inside, tokens[0].start_pos)

    constant_body = all_children

    def operand(self, children: Children) -> Reference:
        shape, name, *indices = children
        return Reference(shape, str(name), tuple(map(integer, indices)), name.start_pos)

    def unnamed_operand(self, children: Children) -> Reference:
        return Reference(children[0], "", (), -1)

    def attributes(self, children: Children) -> Children:
        return children

    def attribute(self, children: Children) -> tuple[str, Span]:
        key, (span, _) = children
        return str(key), span

    def value(self, children: Children) -> tuple[Span, None]:
        return _span(children), None

    def computation_span(self, children: Children) -> Span:
        return _span(children)

    def backend_config(self, children: Children) -> tuple[Span, str]:
        return _span(children), unquote(children[0]) if len(children) == 1 else "".join(children)

    def frontend_attributes(self, children: Children) -> tuple[Span, tuple[tuple[str, str], ...]]:
        pairs: dict[str, str] = dict(child for child in children if isinstance(child, tuple))
        return _span(children), tuple(sorted(pairs.items()))

    def frontend_attribute(self, children: Children) -> tuple[str, str]:
        return str(children[0]), self.backend_config(children[2:])[1]


def _name(token: Token) -> str:
    return str(token).removeprefix("%")


def _span(tokens: Children) -> Span:
    return tokens[0].start_pos, tokens[-1].end_pos
