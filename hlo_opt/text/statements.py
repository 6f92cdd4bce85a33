"""What the grammar makes of a statement, before any name in it is looked up."""

from typing import NamedTuple

from hlo_opt.ir.shapes import Shape

Span = tuple[int, int]


class Written(NamedTuple):
    """`key=value`, with the value not yet decoded. `offset` is where the value starts."""

    key: str
    text: str
    offset: int


class Reference(NamedTuple):
    """An operand given by name: `f32[2] %t#1` has all three parts."""

    shape: Shape | None
    name: str
    indices: tuple[int, ...]
    offset: int


class Operation(NamedTuple):
    shape: Shape | None
    opcode: str
    operands: "list[Reference | Operation]"
    payload: Span | None  # a parameter's number, or a constant's literal
    offset: int


class Statement(NamedTuple):
    """A header, a computation's head or tail, or an instruction."""

    name: str
    offset: int
    attributes: list[tuple[str, Span]]
    marked: bool = False  # ENTRY or ROOT
    result: Shape | None = None  # of a signature
    operation: Operation | None = None


class Brackets(NamedTuple):
    """Part of a literal. Among `parts`, a string is a run of elements."""

    opener: str
    parts: "list[Brackets | tuple[str, int]]"
    offset: int
