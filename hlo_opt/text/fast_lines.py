"""Reads lines in XLA's own layout without running the grammar over each.

A line is only cut into fragments here. Each distinct fragment is parsed once, by `FastValues` or
else by the grammar, and a fragment that parses whole proves the cut that made it. Any other line is
left to the full grammar, which alone reports errors.
"""

import re
from collections.abc import Callable, Hashable
from functools import cache

from hlo_opt.diagnostics import HloError
from hlo_opt.ir.attributes import Attributes
from hlo_opt.ir.graph import Computation, Instruction
from hlo_opt.ir.literals import Literal
from hlo_opt.ir.names import NAME
from hlo_opt.ir.shapes import Shape
from hlo_opt.text.metadata import WrittenMetadata
from hlo_opt.text.resolve import Assembler, PendingComputation
from hlo_opt.text.statements import Statement, Written
from hlo_opt.text.syntax.fast_values import METADATA, STRING, FastValues

# `*+` never gives back what it took, which spares the matcher much bookkeeping.
_NAME = f"{NAME}+"
_BLANKS = r"[ \t\n]*+"
# A statement ends with its line only if what follows could not continue it.
_END = rf"\n(?={_BLANKS}(?![^%A-Za-z_}}]))"
_TUPLE = r"\([^)\n]*+\)(?:(?! )[^)\n]*+\))*"  # only its last parenthesis has a blank after it
_HEADER = rf"HloModule ({NAME})(.*){_END}"
_HEAD = rf"{_BLANKS}(ENTRY )?(%?({_NAME}))(?: \(([^>\n]*)\) -> (.+))? \{{{_END}"
_TAIL = rf"{_BLANKS}\}}{_END}"
# It ends in `|`, so that a search stops with an empty match where it would skip ahead.
_LINE = (
    rf"{_BLANKS}(ROOT |)(%|(?!ROOT ))({_NAME}) = ([a-z][^ \n]*+|{_TUPLE}) ([a-z][-a-z0-9]*+)"
    rf"\((?>([^)\n]*+(?:|\).*?))\)(, [-a-z_]++=.*+|(?=\n))){_END}|"
)
_PARAMETER_NAME = rf"(?:^|(?!^), )%?{_NAME}: "
_OPERAND = (
    rf"(?:/\*index=[0-9]+\*/)?(?:([a-z][^ ]*[\]}}]|{_TUPLE}) )?"
    rf"(%?{NAME})((?:#[0-9]{{1,9}})*)(?:, (?!$)|$)"
)
# Runs to the next `, key=` that is not within a string.
_ATTRIBUTE = rf""", ({NAME})=(?![\s/])((?:[^,"/]+|{STRING}|/(?!/)|,(?! [-\w]+=)|, device_ids=)*)"""
_NOTES = rf"({METADATA})((?:, backend_config=.*)?)"
_PLAIN_NOTES = _NOTES.replace(STRING, '"[^"]*+"')  # without escapes, and much faster
# What tells thousands of lines apart that are otherwise alike.
_CHANNEL_AND_CALLEE = (
    r"(?:, channel_id=([1-9][0-9]{0,9})\b)?"
    rf"""(?:([^"/]*?, (?:to_apply|calls)=)%?({NAME}))?((?:, .*)?)"""
)

_BLOB_KEYS = "backend_config", "frontend_attributes"

_compiled: Callable[[str], re.Pattern[str]] = cache(re.compile)

# The opcode, attributes and callees that a text of attributes stands for.
_Meaning = tuple[str, Attributes, tuple[Computation, ...]]


class NeedsGrammar(Exception):
    pass


class FastLines:
    def __init__(self, text: str, assembler: Assembler, shortcuts: FastValues) -> None:
        self._text = text
        self._assembler = assembler
        self._shortcuts = shortcuts
        self._shapes: dict[str, Shape] = {}
        self._notes: dict[str, tuple[WrittenMetadata, str]] = {}
        self._meanings: dict[Hashable, _Meaning] = {}

    def header(self, position: int) -> tuple[str, list[Written], int] | None:
        line = _compiled(_HEADER).match(self._text, position)
        try:
            return line and (line[1], _cut_attributes(line[2], line.start(2)), line.end())
        except NeedsGrammar:
            return None

    def head(self, position: int) -> tuple[Statement, int] | None:
        line = _compiled(_HEAD).match(self._text, position)
        if line is None or line[2] == "ENTRY":
            return None
        entry, _, name, parameters, result = line.groups()
        before_first, *shapes = _compiled(_PARAMETER_NAME).split(parameters) if parameters else [""]
        try:
            for shape in shapes:
                self._shape(shape)
            result_shape = self._shape(result) if result else None
        except (NeedsGrammar, HloError):
            return None
        head = Statement(name, line.start(2), [], entry is not None, result_shape)
        return None if before_first else (head, line.end())

    def tail(self, position: int) -> int | None:
        line = _compiled(_TAIL).match(self._text, position)
        return line and line.end()

    def instructions(self, body: PendingComputation, position: int) -> int:
        """Read up to the first line that needs the grammar, and say where that starts."""
        shapes, notes, meanings = self._shapes, self._notes, self._meanings
        computation, scope, assembler = body.computation, body.scope, self._assembler
        operands: tuple[Instruction, ...]
        for line in _compiled(_LINE).finditer(self._text, position):
            root_mark, _, name, shape_text, opcode, inside, tail = line.groups()
            if name is None:
                break
            try:
                shape = shapes.get(shape_text) or self._shape(shape_text)
                metadata = config = None
                if ", metadata=" in tail:
                    tail, _, rest = tail.partition(", metadata=")
                    metadata, config = notes.get(rest) or self._cut_notes(rest)
                if opcode == "parameter":
                    key: Hashable = (opcode, tail, config, inside)
                    operands = ()
                elif opcode == "constant":
                    key = (opcode, tail, config, inside, shape)
                    operands = ()
                else:
                    key = (opcode, tail, config)
                    try:
                        names = inside[1:].split(", %") if inside[0] == "%" else inside.split(", ")
                        found = []
                        for operand in names:
                            found.append(scope[operand])
                        operands = tuple(found)
                        assembler.has_bare_operands = True
                    except LookupError:
                        operands = self._operands(body, inside, line.start(6))
                meaning = meanings.get(key) or self._by_analogy(key, line, tail, config)
                if meaning:
                    opcode, attributes, callees = meaning
                    instruction = Instruction(
                        computation, name, opcode, shape, operands, attributes, callees
                    )
                else:
                    instruction = self._decode(body, key, line, tail, config, shape, operands)
            except (NeedsGrammar, HloError):
                break
            instruction.metadata, instruction.offset = metadata, line.start(2)
            if root_mark or name in scope:
                body.define(instruction, root_mark != "")
            else:
                scope[name] = instruction
        return line.start()

    def _by_analogy(
        self, key: Hashable, line: re.Match[str], tail: str, config: str | None
    ) -> _Meaning | None:
        """From an earlier line that differs only in its number, channel or callee."""
        general_key, numbers, callee = _generalized(line, tail, config)
        model = self._meanings.get(general_key)
        if model is None:
            return None
        opcode, attributes, callees = model
        if callee:
            callees = (self._assembler.callee(callee[0], line.start(7) + callee[1]),)
        self._meanings[key] = (
            opcode,
            attributes.replace(**numbers) if numbers else attributes,
            callees,
        )
        return self._meanings[key]

    def _decode(
        self,
        body: PendingComputation,
        key: Hashable,
        line: re.Match[str],
        tail: str,
        config: str | None,
        shape: Shape,
        operands: tuple[Instruction, ...],
    ) -> Instruction:
        """Make the instruction the long way, and remember what its text meant."""
        name, opcode, inside = line.group(3, 5, 6)
        written = _cut_attributes(tail, line.start(7))
        if config is not None:
            written += [Written("metadata", "{}", 0), *_cut_attributes(config, 0)]
        payload = None
        if opcode in ("parameter", "constant"):
            if "//" in inside:
                raise NeedsGrammar
            payload = Written("number" if opcode == "parameter" else "literal", inside, 0)
        instruction = body.create(name, shape, opcode, operands, payload, written, line.start(2))
        if _means_the_same_anywhere(instruction):
            attributes, callees = instruction.attributes, instruction.callees
            self._meanings[key] = meaning = instruction.opcode, attributes, callees
            general_key, numbers, callee = _generalized(line, tail, config)
            if (not callee or [c.name for c in callees] == [callee[0]]) and all(
                attributes.get(field) == number for field, number in numbers.items()
            ):
                self._meanings[general_key or key] = meaning
        return instruction

    def _shape(self, text: str) -> Shape:
        shape = self._shapes.get(text)
        if shape is None:
            if "//" in text:
                raise NeedsGrammar
            shape = self._shapes[text] = self._shortcuts.parse("shape", text).with_default_layouts()
        return shape

    def _cut_notes(self, text: str) -> tuple[WrittenMetadata, str]:
        """Metadata, and the backend config after it, from the end of a line."""
        parts = _compiled(_NOTES if "\\" in text else _PLAIN_NOTES).fullmatch(text)
        if parts is None:
            raise NeedsGrammar
        notes = self._notes[text] = WrittenMetadata(parts[1]), parts[2]
        return notes

    def _operands(
        self, body: PendingComputation, text: str, offset: int
    ) -> tuple[Instruction, ...]:
        """Operands with shapes, `#` or index comments."""
        if "*/%" in text and "#" not in text and "[" not in text:
            names = _compiled(r", (?:/\*index=[0-9]+\*/)?%").split(text.removeprefix("%"))
            if body.scope.keys() >= set(names):
                self._assembler.has_bare_operands = True
                return tuple(map(body.scope.__getitem__, names))
        references = []
        position = 0
        while position < len(text):
            operand = _compiled(_OPERAND).match(text, position)
            if operand is None:
                raise NeedsGrammar
            shape = self._shape(operand[1]) if operand[1] else None
            path = [int(index) for index in operand[3].split("#")[1:]] if operand[3] else ()
            references.append((shape, operand[2], path, offset + operand.start(2)))
            position = operand.end()
        return tuple([body.operand(*reference) for reference in references])


def _generalized(
    line: re.Match[str], tail: str, config: str | None
) -> tuple[Hashable, dict[str, int], tuple[str, int] | None]:
    """A key without the line's number, channel and callee; those numbers; and that callee."""
    opcode, inside = line.group(5, 6)
    if opcode == "parameter" and len(inside) < 10 and inside.isascii() and inside.isdecimal():
        return (opcode, tail, config, None), {"number": int(inside)}, None
    is_candidate = opcode not in ("parameter", "constant") and "=" in tail
    parts = _compiled(_CHANNEL_AND_CALLEE).fullmatch(tail) if is_candidate else None
    if parts is None:
        return None, {}, None
    channel, before_callee, callee, rest = parts.groups()
    numbers = {"channel_id": int(channel)} if channel else {}
    place = (callee, parts.end(2)) if callee else None
    return (opcode, not channel, before_callee, rest, config), numbers, place


def _cut_attributes(text: str, offset: int) -> list[Written]:
    """`, key=value` items. A backend config comes last, and may hold anything."""
    written = []
    position = 0
    while position < len(text):
        item = _compiled(_ATTRIBUTE).match(text, position)
        if item is None:
            raise NeedsGrammar
        key = item[1]
        position = len(text) if key == "backend_config" else item.end()
        value = text[item.start(2) : position]
        is_inline_computation = " = " in value and key not in _BLOB_KEYS
        has_trailing_comment = value[-1:] in "/ \t\r" or "//" in value.rpartition('"')[2]
        if is_inline_computation or has_trailing_comment:
            raise NeedsGrammar
        written.append(Written(key, value, offset + item.start(2)))
    return written


def _means_the_same_anywhere(instruction: Instruction) -> bool:
    """Whether its text would mean the same with other operands, in another computation."""
    attributes, opcode = instruction.attributes, instruction.opcode
    keys = dict(attributes.spelling or ())
    return not (
        instruction.hint
        or "order" in keys
        or "control-predecessors" in keys
        or opcode.endswith(("-start", "-update", "-done"))
        or any(isinstance(v, Literal) and v.is_hidden for _, v in attributes.items())
    )
