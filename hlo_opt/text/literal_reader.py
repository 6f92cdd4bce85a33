"""Reads a literal's nesting: braces for dimensions, parentheses for tuples and complex numbers."""

import re
from collections.abc import Iterator

from hlo_opt.diagnostics import HloError, counted
from hlo_opt.ir.element_types import COMPLEX_PARTS, kind_of
from hlo_opt.ir.limits import MAX_IMPLIED_ELEMENTS
from hlo_opt.ir.literals import Literal, check_literal_shape
from hlo_opt.ir.shapes import Shape
from hlo_opt.text import elements
from hlo_opt.text.statements import Brackets

Run = tuple[str, int]  # elements, and where they start
Part = Brackets | Run

# A word takes twenty times the memory of its element, so a long run is decoded in pieces.
_PIECE_CHARACTERS = 8192
_NEGATIVE_ZERO = r"-(?<![\w.]-)0+(?![\w.])"


def read_literal(shape: Shape, whole: Brackets) -> Literal:
    (part,) = _items(whole, 1)
    return _read(shape, part)


def is_lone_element(shape: Shape, text: str) -> bool:
    """Whether an array is given one element, without braces. XLA fills up with zeros."""
    return bool(shape.rank and shape.element_count) and "{" not in text


def zero_filled(shape: Shape, first: Literal) -> Literal:
    if shape.element_count > MAX_IMPLIED_ELEMENTS:
        raise HloError(f"a lone element may stand for at most {MAX_IMPLIED_ELEMENTS} elements")
    check_literal_shape(shape)
    assert isinstance(first.contents, bytes)
    return Literal(shape, first.contents.ljust(shape.element_count * len(first.contents), b"\0"))


def pieces(run: Run) -> Iterator[Run]:
    """A run, cut at commas."""
    (text, offset), start = run, 0
    while (end := text.find(",", start + _PIECE_CHARACTERS)) >= 0:
        yield text[start:end], offset + start
        start = end
    yield text[start:], offset + start


def encode_run(shape: Shape, run: Run) -> bytes:
    part_type = COMPLEX_PARTS.get(shape.element_type, shape.element_type)
    try:
        return elements.encode(part_type, _split(run))
    except elements.BadElement as bad:
        raise HloError(bad.problem, _words(run)[bad.index][1]) from None


def safe_spelling(shape: Shape, text: str) -> str | None:
    """`text` with each negative zero as XLA can read it back, or None if that takes a rewrite."""
    if "-0" not in text or not re.search(_NEGATIVE_ZERO, text):
        return text
    if shape.is_tuple:
        return None
    is_float = kind_of(shape.element_type) in ("float", "complex")
    return re.sub(_NEGATIVE_ZERO, "-0.0", text) if is_float else text


def _read(shape: Shape, part: Part) -> Literal:
    if not isinstance(part, Brackets) and part[0].startswith("{"):
        return Literal(shape, None)
    if shape.is_tuple:
        parts = _items(_expect(part, "("), len(shape.elements))
        return Literal(shape, tuple(map(_read, shape.elements, parts)))
    check_literal_shape(shape)
    levels = [("{", size) for size in shape.dimensions]
    if shape.element_type in COMPLEX_PARTS:
        levels.append(("(", 2))
    rows = [part]
    for opener, size in levels[:-1]:
        rows = [item for row in rows for item in _items(_expect(row, opener), size)]
    runs: list[Run] = []
    for row in rows:
        before = len(runs)
        for run in _expect(row, levels[-1][0]).parts if levels else [row]:
            if isinstance(run, Brackets):
                raise HloError(f"expected an element of {shape.plain}", run.offset)
            runs += pieces(run)
        found = sum([len(_split(run)) for run in runs[before:]])
        _require_count(row, found, levels[-1][1] if levels else 1)
    return Literal(shape, b"".join([encode_run(shape, run) for run in runs]))


def _split(run: Run) -> list[str]:
    return run[0].replace(",", " ").split()


def _words(run: Run) -> list[Run]:
    text, start = run
    if text.startswith("{"):
        return [run]
    return [(word[0], start + word.start()) for word in re.finditer(r"[^\s,]+", text)]


def _items(brackets: Brackets, count: int) -> list[Part]:
    items: list[Part] = []
    for part in brackets.parts:
        items += [part] if isinstance(part, Brackets) else _words(part)
    _require_count(brackets, len(items), count)
    return items


def _require_count(part: Part, found: int, wanted: int) -> None:
    if found != wanted:
        raise HloError(f"expected {counted(wanted, 'element')}, found {found}", _offset(part))


def _expect(part: Part, opener: str) -> Brackets:
    if not isinstance(part, Brackets) or part.opener != opener:
        raise HloError(f"expected '{opener}'", _offset(part))
    return part


def _offset(part: Part) -> int:
    return part.offset if isinstance(part, Brackets) else part[1]
