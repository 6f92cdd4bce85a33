"""Attributes: what a key means, the immutable sets that instructions share, and their values."""

from collections.abc import Hashable, ItemsView, Iterator, Mapping
from typing import Any, NamedTuple

from hlo_opt.ir.shapes import Ints


class Field(NamedTuple):
    """One row of an attribute schema."""

    key: str
    type: str  # names a codec in `text/values/codecs.py`, or is one of HELD_TYPES
    default: Hashable = None
    required: bool = False
    always_printed: bool = False
    choices: tuple[str, ...] = ()
    callee: int = 0  # for a `computation`: its position among the callees
    # Its field in XLA's proto, if that is not named like the key: `a.b` within a message, `a b`
    # where it takes several, None where there is none.
    proto: str | None = ""
    proto_type: str = ""  # names a codec in `proto/codecs.py`, if `type` does not
    role: str = ""  # NOTE or ANNOTATION, unless it says what to compute


NOTE = "note"  # only describes, and may be dropped
ANNOTATION = "annotation"  # tells a compiler how to go about it


Schema = Mapping[str, Field]

# These are references or notes that the instruction or module holds itself. A schema lists them
# so that each key has one row, and one place in the printed order.
CALLEE_TYPES = frozenset({"computation", "computations"})
HELD_TYPES = CALLEE_TYPES | {"instructions", "metadata", "schedule"}

# The keys in the order they were read, each with its `key=value` text while that still holds.
Spelling = tuple[tuple[str, str | None], ...]


class Attributes:
    """An immutable mapping from key to value, in which absent equals default.

    A key that the schema lacks has its text as its value. `leftovers` are the fields of a proto
    that no key holds: they may change the meaning, so they count in `key`.
    """

    __slots__ = ("_values", "key", "leftovers", "schema", "spelling")

    def __init__(
        self,
        schema: Schema,
        values: Mapping[str, Any],
        spelling: Spelling | None = None,
        leftovers: tuple[Any, ...] = (),
    ) -> None:
        self.schema = schema
        self._values = {
            key: value
            for key, value in values.items()
            if value is not None and (key not in schema or value != schema[key].default)
        }
        self.key = frozenset(self._values.items())  # equal for attributes that mean the same
        self.spelling = spelling  # only the printer looks at it
        self.leftovers = leftovers
        if leftovers:
            self.key |= {("", leftovers)}

    def __getitem__(self, key: str) -> Any:
        return self._values[key] if key in self._values else self.schema[key].default

    def get(self, key: str) -> Any:
        """The value, or the default, or None if this opcode has no such key."""
        return self[key] if key in self._values or key in self.schema else None

    def __contains__(self, key: str) -> bool:
        """Whether `key` is set to something other than its default."""
        return key in self._values

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def items(self) -> ItemsView[str, Any]:
        return self._values.items()

    def is_note(self, key: str) -> bool:
        return key in self.schema and self.schema[key].role == NOTE

    @property
    def has_annotations(self) -> bool:
        """What we do not understand counts as one."""
        schema = self.schema
        return bool(self.leftovers) or any(
            key not in schema or schema[key].role == ANNOTATION for key in self._values
        )

    def replace(self, **changes: Any) -> "Attributes":
        """A copy with other values. None sets a key back to its default."""
        spelling = self.spelling and tuple(
            [(item[0], None) if item[0] in changes else item for item in self.spelling]
        )
        return Attributes(self.schema, {**self._values, **changes}, spelling, self.leftovers)

    def __repr__(self) -> str:
        return f"Attributes({self._values})"


class IntLists(tuple[Ints, ...]):
    """A record's field that is written `{{0},{1,2}}`. A plain tuple of tuples is a padding."""


class WindowDimension(NamedTuple):
    size: int
    stride: int = 1
    pad_low: int = 0
    pad_high: int = 0
    lhs_dilate: int = 1
    rhs_dilate: int = 1
    rhs_reversal: int = 0


class PaddingDimension(NamedTuple):
    low: int
    high: int
    interior: int = 0


class SliceDimension(NamedTuple):
    start: int
    limit: int
    stride: int = 1


class ConvolutionDimensions(NamedTuple):
    input_batch: int
    input_feature: int
    input_spatial: Ints
    kernel_input_feature: int
    kernel_output_feature: int
    kernel_spatial: Ints
    output_batch: int
    output_feature: int
    output_spatial: Ints


class Alias(NamedTuple):
    """Part of a result shares storage with part of an operand, or of an entry parameter."""

    output_index: Ints
    operand: int
    operand_index: Ints
    kind: str = "may-alias"


class Origin(NamedTuple):
    """Which arrays of the unoptimized module a result stands for.

    `arrays` is a list of such trees for a tuple, a (name, index) pair, or None if unknown.
    """

    arrays: object
    call_hierarchy: str | None = None


class UnknownCallees(NamedTuple):
    """An attribute that we don't know names `callees[first : first + length]`."""

    first: int
    length: int
    in_braces: bool
    bare: bool  # written without `%`, so the match with a computation may be a coincidence


# The `{key=value ...}` form: pairs in XLA's printed order, so that equal records are equal tuples.
Record = tuple[tuple[str, object], ...]
