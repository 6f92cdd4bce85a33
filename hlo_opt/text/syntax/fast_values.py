"""Reads values in the form that XLA prints, without Lark.

Importing Lark takes as long as reading 10,000 lines, and most dumps need no more than this. A value
is checked by one pattern, and a long list is cut into its items, of which few are distinct. What
is not recognized here goes to the grammar, against which each of these readers is tested.
"""

import re
from collections.abc import Callable
from typing import Any

from hlo_opt.diagnostics import HloError
from hlo_opt.ir.attributes import Alias, SliceDimension
from hlo_opt.ir.limits import MAX_BRACKETS, MAX_TUPLE_PARTS
from hlo_opt.ir.names import NAME
from hlo_opt.ir.shapes import Layout, ProgramShape, Shape, array_shape, tuple_shape
from hlo_opt.ir.shardings import Iota, TupleSharding
from hlo_opt.text import syntax
from hlo_opt.text.statements import Brackets
from hlo_opt.text.values.shardings import iota_groups, tiled_sharding
from hlo_opt.text.values.strings import unquote

# Possessive, or the matcher would keep a way back for each escape of a kernel's payload.
STRING = r'"[^"\\\n]*+(?:\\.[^"\\\n]*+)*+"'
METADATA = rf"\{{(?:[a-z_]++=(?:{STRING}|[0-9]{{1,18}}+)(?: |(?=\}})))*\}}"
_INDEX_COMMENT = r"/\*index=[0-9]+\*/"
_NUMBER = "[0-9]{1,18}"
_LIST = f"{_NUMBER}(?:,{_NUMBER})*"
_IOTA = rf"\[({_LIST})\]<=\[({_LIST})\](?:T\(({_LIST})\))?"
_SLICE = rf"\[({_NUMBER}):({_NUMBER})(?::({_NUMBER}))?\]"
_PADDING = f"-?{_NUMBER}(?:_-?{_NUMBER}){{1,2}}"
_ALIAS = r"(\{[0-9]{0,9}\}): \(([0-9]{1,9}), (\{[0-9]{0,9}\}), (may-alias|must-alias)\)"


class OversizedShape(Exception):
    """Holds its text. As an HloError it would send the line to Lark, for minutes."""


class FastValues:
    def __init__(self) -> None:
        self._parsed: dict[tuple[str, str], Any] = {}
        self._by_rule: dict[str, Callable[[str], Any]] = {
            "aliases": self._aliases,
            "backend_config": _blob,
            "integer": lambda text: int(text) if re.fullmatch("[0-9]{1,18}", text) else None,
            "ints": _ints,
            "layout": lambda text: Layout(order) if (order := _ints(text)) else None,
            "literal": _literal,
            "frontend_attributes": _frontend_attributes,
            "padding": _padding,
            "record": _window,
            "replica_groups": _replica_groups,
            "shapes": self._shapes,
            "slice": _slice,
            "string": lambda text: unquote(text) if re.fullmatch(STRING, text) else None,
            "metadata": lambda text: text == "{}" or re.fullmatch(METADATA, text),
            "program_shape": self._program_shape,
            "shape": self._shape,
            "sharding": self._sharding,
            "word": lambda text: text if re.fullmatch(f"%?{NAME}", text) else None,
            "words": _words,
        }

    def parse(self, rule: str, text: str) -> Any:
        """Like `syntax.parse`, except that plain metadata is only checked."""
        value = self._parsed.get((rule, text))
        if value is None:
            try:
                value = self._by_rule[rule](text) if rule in self._by_rule else None
            except HloError:
                value = None
            if value is None:
                value = syntax.parse(rule, text)
            self._parsed[rule, text] = value
        return value

    def _shape(self, text: str) -> Shape | None:
        if not text.startswith("("):
            return self._array_shape(text)
        if text.count("[") > MAX_TUPLE_PARTS:
            raise OversizedShape(text)
        items = _items(text, "(", ", ", ")")
        if (not items and text != "()") or any(item.startswith("(") for item in items):
            return None
        return tuple_shape([self.parse("shape", item) for item in items])

    def _shapes(self, text: str) -> tuple[Shape, ...] | None:
        items = _items(text, "{", ", ", "}") if "(" not in text else []
        return tuple([self.parse("shape", item).with_default_layouts() for item in items]) or None

    def _array_shape(self, text: str) -> Shape | None:
        """A name and a list of sizes are a token each, and layouts recur under other sizes."""
        parts = re.fullmatch(r"([a-z][a-z0-9]*)\[([0-9,]*)\](\{[0-9:][^/]*)?", text)
        sizes = parts and _ints(f"{{{parts[2]}}}")
        if parts is None or sizes is None:
            return None
        if parts[3] is None:
            return array_shape(parts[1], sizes).plain
        return array_shape(parts[1], sizes, self.parse("layout", parts[3]))

    def _program_shape(self, text: str) -> ProgramShape | None:
        sides = _items(text, "{", "->", "}")
        if len(sides) != 2 or not sides[0].startswith("("):
            return None
        parameters, result = (self.parse("shape", side) for side in sides)
        return ProgramShape(parameters.elements, result)

    def _sharding(self, text: str) -> Any:
        if text in ("{replicated}", "{manual}"):
            return tiled_sharding({text[1:-1]: None})
        if tiled := re.fullmatch(rf"\{{devices={_IOTA}( last_tile_dim_replicate)?\}}", text):
            last = {"last_tile_dim_replicate": None} if tiled[4] else {}
            return tiled_sharding({"devices": _tiles_and_devices(tiled), **last})
        items = _items(text, "{", r"(?<=\}), (?=\{[a-z])", "}") if text.startswith("{{") else []
        if not items or any(item.startswith("{{") for item in items):
            return None
        return TupleSharding([self.parse("sharding", item) for item in items])

    def _aliases(self, text: str) -> tuple[Alias, ...] | None:
        if not re.fullmatch(rf"\{{ (?:{_ALIAS}(?:, (?=\{{)| (?=\}})))+\}}", text):
            return None
        return tuple(
            Alias(self.parse("ints", output), int(number), self.parse("ints", index), kind)
            for output, number, index, kind in re.findall(_ALIAS, text)
        )


def simple_fields(text: str) -> dict[str, Any] | None:
    """Metadata or a table's row, if each field is one token."""
    if not re.fullmatch(METADATA, text):
        return None
    fields = re.findall(rf"([a-z_]+)=({STRING}|[0-9]+)", text)
    return {key: unquote(value) if value[0] == '"' else int(value) for key, value in fields}


def _items(text: str, opener: str, separator: str, closer: str) -> list[str]:
    if not (text.startswith(opener) and text.endswith(closer)):
        return []
    inside = re.sub(f"(?<=, ){_INDEX_COMMENT}", "", text[len(opener) : -len(closer)])
    return re.split(separator, inside) if inside and "/" not in inside else []


def _ints(text: str) -> Any:
    if not re.fullmatch(r"\{(?:[0-9]{1,18}(?:,[0-9]{1,18})*)?\}", text):
        return None
    return tuple(map(int, text[1:-1].split(","))) if text != "{}" else ()


def _tiles_and_devices(found: re.Match[str]) -> tuple[tuple[int, ...], Iota]:
    tiles, sizes, order = (_ints(f"{{{found[n] or ''}}}") for n in (1, 2, 3))
    return tiles, Iota(sizes, order or tuple(range(len(sizes))))


def _replica_groups(text: str) -> Any:
    found = re.fullmatch(_IOTA, text)
    return found and iota_groups(*_tiles_and_devices(found))


def _slice(text: str) -> tuple[SliceDimension, ...] | None:
    if not re.fullmatch(rf"\{{{_SLICE}(?:, {_SLICE})*\}}", text):
        return None
    return tuple(SliceDimension(*map(int, filter(None, row))) for row in re.findall(_SLICE, text))


def _padding(text: str) -> tuple[tuple[int, ...], ...] | None:
    if not re.fullmatch(f"{_PADDING}(?:x{_PADDING})*", text):
        return None
    return tuple(tuple(map(int, part.split("_"))) for part in text.split("x"))


def _window(text: str) -> tuple[tuple[str, object], ...] | None:
    if not re.fullmatch(r"\{size=[0-9x]++(?: [a-z_]++=[-0-9x_]++)*\}", text):
        return None
    fields: list[tuple[str, object]] = []
    for key, value in re.findall(r"([a-z_]+)=([^ }]+)", text):
        if (sizes := _padding(value) or _ints(f"{{{value.replace('x', ',')}}}")) is None:
            return None
        fields.append((key, int(value) if value.isdecimal() else sizes))
    return tuple(fields)


def _literal(text: str) -> Brackets | None:
    """Runs of elements, in braces and parentheses, or the mark of a hidden constant."""
    if text == "{...}":
        return Brackets("", [(text, 0)], 0)
    if not re.fullmatch(r"[-+.,0-9a-z {}()]++", text) or "nan(" in text or "..." in text:
        return None
    open_now = [Brackets("", [], 0)]
    for token in re.finditer(r"[{}()]|[^ {}()][^{}()]*+", text):
        if token[0] in ("{", "("):
            open_now[-1].parts.append(inner := Brackets(token[0], [], token.start()))
            open_now.append(inner)
        elif token[0] not in ("}", ")"):
            open_now[-1].parts.append((token[0], token.start()))
        elif open_now.pop().opener + token[0] not in ("{}", "()"):
            return None
        if len(open_now) > MAX_BRACKETS:
            return None
    return open_now[0] if len(open_now) == 1 and open_now[0].parts else None


def _frontend_attributes(text: str) -> tuple[None, tuple[tuple[str, str], ...]] | None:
    """Each value is a string, or braces with none inside."""
    pair = rf"""([\w.]++)=({STRING}|\{{(?:[^{{}}"'/\0]|{STRING})*+\}})"""
    if not re.fullmatch(rf"\{{{pair}(?:,{pair})*\}}", text):
        return None
    pairs = {key: unquote(v) if v[0] == '"' else v for key, v in re.findall(pair, text)}
    return None, tuple(sorted(pairs.items()))


def _words(text: str) -> tuple[str, ...] | None:
    if not re.fullmatch(rf"\{{%?{NAME}(?:, ?%?{NAME})*\}}", text):
        return None
    return tuple(text[1:-1].replace(" ", "").split(","))


def _blob(text: str) -> tuple[None, str] | None:
    """A backend config that is a string, or one pair of balanced braces."""
    if re.fullmatch(STRING, text):
        return None, unquote(text)
    # An open string must not be tried again from each escaped quote within it.
    braces = re.sub(rf'(?<!\\){STRING}|[^{{}}"\0]+', "", text)
    if not (text.startswith("{") and text.endswith("}") and braces.endswith("}")):
        return None
    inside = braces[1:-1]
    for _ in range(20):
        inside = inside.replace("{}", "")
    return None if inside else (None, text)
