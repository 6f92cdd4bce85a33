"""The changes to a header and to instructions, as coloured lines."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from hlo_opt.analysis.provenance import Provenance
from hlo_opt.canonical.form import CanonicalForm
from hlo_opt.diagnostics import printable
from hlo_opt.diff.changes import Change, Comparison, HeaderChange
from hlo_opt.ir.graph import Instruction

Line = tuple[str, str | None]

_WIDTH = 90  # of one part of a line, such as its shape
_MARKS = ("-", "red"), ("+", "green")
# One real change brings many of these with it, so they are the first to be left out.
_PLUMBING = "parameter", "constant", "broadcast", "tuple", "get-tuple-element", "bitcast", "reshape"
_SERIAL_NUMBERS = {"channel_id", "index", "number"}


def listing(comparison: Comparison, origins: Sequence[Provenance], top: int) -> Iterator[Line]:
    if comparison.header:
        yield "@@ header", "cyan"
        for change in comparison.header:
            yield from _header_lines(change)
    changes, forms = comparison.changes, (comparison.old, comparison.new)
    for number in sorted(sorted(range(len(changes)), key=lambda n: _rank(changes[n]))[:top]):
        for text, colour in _change_lines(changes[number], forms, origins):
            yield printable(text), colour


def tally(changes: Sequence[Change], top: int) -> str:
    kinds = Counter(change.kind for change in changes)
    counts = [f"{kinds[k]:,} {k}" for k in ("changed", "added", "removed", "moved") if kinds[k]]
    rest = f" ({top} shown; --top=N shows more)" if len(changes) > top else ""
    return f"{', '.join(counts) or 'the same'}{rest}"


def _rank(change: Change) -> int:
    instruction = change.new or change.old
    assert instruction is not None
    if change.kind == "moved" or (change.differences and {*change.differences} <= _SERIAL_NUMBERS):
        return 3
    if instruction.opcode in _PLUMBING and change.differences != ("literal",):
        return 2
    return int(change.differences in (("operands",), ("shape",)))


def _header_lines(change: HeaderChange) -> Iterator[Line]:
    old, new = change.old or "", change.new or ""
    if change.key in ("input_output_alias", "buffer_donor"):
        # Of hundreds of entries, show those that came or went.
        entries = [dict.fromkeys(re.findall(r"(?:\{[\d,]*\}: )?\(.*?\)", t)) for t in (old, new)]
        only = [[e for e in a if e not in b] for a, b in (entries, entries[::-1])]
        old, new = (_excerpt(f"{change.key} {', '.join(part)}", 0) if part else "" for part in only)
    elif max(len(old), len(new)) > _WIDTH:
        values = _around_difference([t.removeprefix(f"{change.key}=") for t in (old, new)])
        old, new = (value and f"{change.key}={value}" for value in values)
    for (mark, colour), text in zip(_MARKS, (old, new), strict=True):
        if text:
            yield printable(f"{mark} {text}"), colour


def _change_lines(
    change: Change, forms: Sequence[CanonicalForm], origins: Sequence[Provenance]
) -> Iterator[Line]:
    sides = [(n, one) for n, one in enumerate((change.old, change.new)) if one]
    side, instruction = sides[-1]
    what = f"{', '.join(change.differences)} changed" if change.differences else change.kind
    origin = origins[side]
    place = " ".join(filter(None, [origin.source(instruction), origin.op_name(instruction)]))
    yield f"@@ {instruction.parent.name}: {what}" + (place and f"  {place}"), "cyan"
    if change.kind == "moved":
        sides = sides[1:]
    parts = [_parts(instruction, forms[n], change.differences) for n, instruction in sides]
    columns = {key: _around_difference([p.get(key, "") for p in parts]) for p in parts for key in p}
    for row, (side, instruction) in enumerate(sides):
        texts = {key: column[row] for key, column in columns.items()}
        shape, operands = texts.pop(" shape"), texts.pop(" operands")
        head = f"%{instruction.name} = {shape} {instruction.opcode}({operands})"
        tail = [f"{key}={text}" for key, text in texts.items() if text]
        root = "ROOT " if instruction is instruction.parent.root else ""
        mark, colour = ("~", "yellow") if change.kind == "moved" else _MARKS[side]
        yield f"{mark} {root}{', '.join([head, *tail])}", colour


def _parts(
    instruction: Instruction, form: CanonicalForm, differences: Sequence[str]
) -> dict[str, str]:
    """Its shape, its parentheses and its attributes. No attribute's key starts with a blank."""
    parts = {" shape": instruction.shape.text, " operands": _names(instruction.operands)}
    attributes = form.bodies[instruction.parent].operations[instruction].attributes
    for key, text in attributes.spelling or ():
        if (instruction.opcode, key) in (("parameter", "number"), ("constant", "literal")):
            parts[" operands"] = text or ""
        elif text and (key in differences or key not in ("backend_config", "frontend_attributes")):
            written_key, _, value = text.partition("=")
            parts[written_key] = value
    if "control-predecessors" in differences:
        parts["control-predecessors"] = f"{{{_names(instruction.control_predecessors)}}}"
    return parts


def _names(instructions: Sequence[Instruction]) -> str:
    return ", ".join([f"%{instruction.name}" for instruction in instructions])


def _around_difference(texts: Sequence[str]) -> list[str]:
    """Long texts, shortened to where they first differ."""
    first, last = texts[0], texts[-1]
    if first == last or max(len(first), len(last)) <= _WIDTH:
        return [_excerpt(text, 0) for text in texts]
    unequal = (n for n, (a, b) in enumerate(zip(first, last, strict=False)) if a != b)
    start = max(next(unequal, min(len(first), len(last))) - _WIDTH // 3, 0)
    return [_excerpt(text, start) for text in texts]


def _excerpt(text: str, start: int) -> str:
    return "..." * bool(start) + text[start : start + _WIDTH] + "..." * (len(text) > start + _WIDTH)
