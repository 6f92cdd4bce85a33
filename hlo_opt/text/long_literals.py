"""Long arrays in XLA's own layout, whose nesting one pattern checks in place of the grammar."""

import re
from collections.abc import Iterator
from functools import cached_property

from hlo_opt.ir.element_types import COMPLEX_PARTS
from hlo_opt.ir.literals import Literal, check_literal_shape, is_long_float
from hlo_opt.ir.shapes import Shape
from hlo_opt.text.literal_reader import encode_run, pieces

_LEAST_CHARACTERS = 2000  # below this, compiling the pattern costs more than it saves
_ANY_WORD = r"[-0-9a-z][-+.0-9a-z]*+"
# Below 1e38, and so a value of each type that `is_long_float` allows, without a closer look.
_SAFE_FLOAT = r"-?(?:[0-9]{1,9}+(?:\.[0-9]++|)(?:e-[0-9]++|e\+[0-2][0-9]|)|inf|nan)"
_INDEX_COMMENT = r"/\*i[0-9]+=[0-9]+\*/ "
_NO_BRACKETS = str.maketrans("{}()", "    ")


class WrittenLiteral(Literal):
    """Text that is known to be valid. Floats are slow to decode, and most passes never ask."""

    def __init__(self, shape: Shape, text: str) -> None:
        self.shape = shape
        self._text = text

    @cached_property
    def contents(self) -> bytes:  # type: ignore[override]
        return b"".join(_decoded(self.shape, self._text))

    @property
    def is_hidden(self) -> bool:
        return False

    def leading_bytes(self, count: int) -> bytes:
        data, rest = b"", _decoded(self.shape, self._text)
        while len(data) < count:
            data += next(rest)
        return data[:count]


def read_long_literal(shape: Shape, text: str) -> Literal | None:
    """None for any text that is left to the grammar."""
    if len(text) < _LEAST_CHARACTERS or not shape.rank or not 0 < shape.element_count < len(text):
        return None
    check_literal_shape(shape)
    if is_long_float(shape) and re.fullmatch(_pattern(shape, _SAFE_FLOAT), text):
        return WrittenLiteral(shape, text)
    if re.fullmatch(_pattern(shape, _ANY_WORD), text):
        return Literal(shape, b"".join(_decoded(shape, text)))
    return None


def _pattern(shape: Shape, element: str) -> str:
    item = rf"\({element}, {element}\)" if shape.element_type in COMPLEX_PARTS else element
    for size in reversed(shape.dimensions):
        # Possessive, or the matcher would keep a way back for each element.
        item = rf"\{{ ?(?:{_INDEX_COMMENT})?(?:{item}(?:, ?| ?(?=\}}))){{{size}}}+\}}"
    return item


def _decoded(shape: Shape, text: str) -> Iterator[bytes]:
    for piece, offset in pieces((text, 0)):
        # Blanks keep the offsets, for errors.
        bare = re.sub(_INDEX_COMMENT, lambda comment: " " * len(comment[0]), piece)
        yield encode_run(shape, (bare.translate(_NO_BRACKETS), offset))
