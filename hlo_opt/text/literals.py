"""Prints a literal from its values, as XLA does."""

import io
from collections.abc import Iterator
from itertools import chain, islice

from hlo_opt.ir.element_types import COMPLEX_PARTS, ELEMENT_TYPES
from hlo_opt.ir.literals import Literal, check_literal_shape
from hlo_opt.ir.shapes import Ints
from hlo_opt.text import elements

# A word takes twenty times the memory of its element, so only this many exist at a time.
_BATCH = 4096


def write_literal(literal: Literal, with_shape: bool = False) -> str:
    shape, contents = literal.shape, literal.contents
    if contents is None:
        return "{...}"
    if isinstance(contents, tuple):
        return f"( {', '.join(write_literal(element, with_shape) for element in contents)} )"
    check_literal_shape(shape)  # a pass can make an empty one of any shape
    out = io.StringIO()
    out.write(f"{shape.with_default_layouts()} " if with_shape else "")
    words = chain.from_iterable(_batches(shape.element_type, contents))
    if shape.rank:
        _write_rows(out, words, shape.dimensions, 0, 0)
    elif shape.element_type == "pred":
        out.write("false" if next(words) == "0" else "true")
    else:
        out.write(next(words))
    return out.getvalue()


def _batches(element_type: str, data: bytes) -> Iterator[list[str]]:
    step = _BATCH * ELEMENT_TYPES[element_type].width
    for start in range(0, len(data), step):
        part_type = COMPLEX_PARTS.get(element_type, element_type)
        words = elements.spell(part_type, data[start : start + step])
        if element_type in COMPLEX_PARTS:
            words = [f"({a}, {b})" for a, b in zip(words[::2], words[1::2], strict=True)]
        yield words


def _write_rows(out: io.StringIO, words: Iterator[str], sizes: Ints, axis: int, index: int) -> None:
    """One pair of braces, which is item `index` of the pair around it."""
    size, rank, is_innermost = sizes[axis], len(sizes), axis == len(sizes) - 1
    pad = " " if not is_innermost or (rank > 1 and size > 1) else ""
    out.write("{" + pad)
    if rank > 3 and axis and not is_innermost:
        out.write(f"/*i{axis - 1}={index}*/" + (" " if size else ""))
    for start in range(0, size, _BATCH if is_innermost else 1):
        out.write(", " if start else "")
        if is_innermost:
            out.write(", ".join(islice(words, min(_BATCH, size - start))))
        else:
            _write_rows(out, words, sizes, axis + 1, start)
    out.write(pad + "}")
