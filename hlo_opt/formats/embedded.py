"""Finds the modules within other text: a log, a dump to standard output, a page or a notebook.

A module starts at its header, wherever on a line that is. It ends, once its brackets have closed
after its entry, before the first line that cannot be more of it. What stands before its entry on
that line is a log's prefix, and is taken off each line. A quoted module is unescaped first.

Nothing within a module is ever skipped, and one that does not close is still handed to its reader.
So a module that is cut short, or mixed with other lines, is refused.
"""

import re
from collections.abc import Callable, Iterator
from itertools import chain
from typing import NamedTuple

from hlo_opt.diagnostics import TRUNCATED, HloError, Source
from hlo_opt.ir.module import Module
from hlo_opt.ir.names import NAME
from hlo_opt.ir.opcodes import OPCODES
from hlo_opt.sources import unfenced


class _Language(NamedTuple):
    start: str  # a pattern for its header
    name: str  # for the module's name, in its first group
    entry: str  # for what every whole module has at the start of a line
    more: str  # for a line that goes on after the brackets have closed
    piece: str  # for what shows that text outside any module is a piece of one
    comment: str = "//"


_ENTRY = rf"ENTRY[ \t]+%?{NAME}"
# With a shape or an opcode, which `loss = Array(2.5)` has not.
_INSTRUCTION = rf"{NAME} ?= ?(?:(?:b?\(| )*+(?:\w+\[|\)).*[a-z]|{'|'.join(OPCODES)})\("
_LANGUAGES = {
    "hlo": _Language(
        start=rf"HloModule[ \t]+{NAME}",
        name=rf"HloModule[ \t]+({NAME})",
        entry=r"ENTRY\b",
        more=rf"[,}}]|->|({NAME}:?\s*|.*->.*)?\{{$|\{{\s*(ROOT|%?{NAME} ?=)"
        rf"|{_ENTRY}|ROOT |%{NAME}\s*([=({{]|$)|{_INSTRUCTION}"
        rf"|{NAME}\s*(\{{\s*(ROOT|%?{NAME} ?=)|\((\) ->|%?{NAME}: ?\(*\w+\[))",
        piece=rf"{_ENTRY}.*\{{[ \t]*$| = \(*\w+\[.*\n[^{{\n]*\}}[ \t]*$",
    ),
    "stablehlo": _Language(
        start=r"#[\w.]+ = (?:loc\(|[#\w.]+<)|module(?: @\S+)?(?: attributes \{|\s*\{)"
        r'|"builtin\.module"\(|func\.func (?:public |private )?@',
        name=r'module @"?([^\s"{]+)',
        entry=r'"?func\.func\b',
        more=r"[#!][\w.]+ = |func\.func|sdy\.mesh|\{-#|\}|%\w+(:\d+)? = |return\b",
        piece=r"func\.func (public )?@main\(|= \"?stablehlo\..*\n.*\breturn %",
    ),
    "pbtxt": _Language(
        start=r"hlo \{(?=[^{]{0,300}hlo_module \{)|hlo_module \{(?=[^{]{0,300}name: \\?\")"
        r'|name: "[^"\n]*"\s(?=.{0,300}entry_computation_name: ")',
        name=r'name: "([^"\n]*)"',
        entry=r'entry_computation_name: "',
        more=r'\}|(?!hlo |hlo_module |name:)[a-z_]+(:? ?\{|: ("|-?\d|true|false|[A-Z_]+$))',
        piece=r"\b(computations|instructions|schedule|input_output_alias|buffer_donor) \{$",
        comment="#",
    ),
}
_STARTS = "|".join(f"(?P<{name}>{row.start})" for name, row in _LANGUAGES.items())
# Other dialects of MLIR are in XLA's logs too.
_STABLEHLO_MARK = r"\b(stablehlo|[mcv]hlo)\.|@main\b"
_OPENS_AS_MLIR = r'(?:\s|//.*)*+(#loc|module\s*[@{]|module attributes|func\.func|"?builtin\.module)'
_STRING = r'"(?:[^"\\\n]|\\.)*+"'
_COMMENT = r"/\*.*?\*/|//.*"
_BLOCK_COMMENT = r"/\*(?:[^*/]++|/(?!\*)|\*(?!/))*+\*/"
_LEADING_COMMENT = rf"^[ \t]*(?:{_BLOCK_COMMENT}|//.*)| // .*"  # or one after a prefix
_LONGEST_PREFIX = 500
# Whole strings, or else the quote that opens one. An apostrophe within a word does neither.
_QUOTES = r"""(?<!\w)[bru]?(?:"(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'|(['"]))"""
_ESCAPES = {"n": "\n", "t": "\t", "r": "", "'": "'", '"': '"', "\\": "\\", "/": "/"}
# As XLA writes it above each file that it dumps to standard output.
_DUMP_LABEL = r"\*\*\* Begin (\S+) \*\*\*\s*$"

_UNENDED = f"; other text comes before the end of an ENTRY{TRUNCATED}"
_UNENDED_STRING = "; the module does not end within this quoted string, so print() it and save that"
_NO_MODULE = "; no module was found in this text"
_NO_HEADER = "; text around a module is skipped only if the module starts with HloModule"


class Excerpt(NamedTuple):
    source: Source
    language: str
    names: tuple[str, ...] = ()  # none if there is nothing else in the file but comments
    stage: str | None = None
    cause: str = ""  # what explains a syntax error in a line that is not HLO
    problem: str = ""  # why it cannot be read at all
    doubtful_line: int | None = None  # the first that only looks like more of it, after its entry

    @staticmethod
    def whole(source: Source, language: str | None) -> "Excerpt":
        bare = unfenced(source)
        if language == "stablehlo" or (not language and re.match(_OPENS_AS_MLIR, bare.text)):
            return Excerpt(bare, "stablehlo")
        if not re.search(rf"HloModule|(?<![-\w.])(?:{_ENTRY}|{_INSTRUCTION})", source.text):
            return Excerpt(source, language or "hlo", cause=_NO_MODULE)
        lacks_header = "HloModule" not in source.text and "{" in source.text
        return Excerpt(source, language or "hlo", cause=_NO_HEADER * lacks_header)

    def read_with(self, read: Callable[[Source], Module]) -> Module:
        if self.problem:
            raise HloError(self.problem, 0, self.source)
        try:
            return read(self.source)
        except HloError as error:
            text, offset = self.source.text, error.offset or 0
            line = text[text.rfind("\n", 0, offset) + 1 :].partition("\n")[0]
            is_foreign = self.names or self.cause == _NO_MODULE or not re.search("[={}]", line)
            is_syntax = error.message.startswith("unexpected") and TRUNCATED not in error.message
            if self.cause == _UNENDED_STRING or (self.cause and is_syntax and is_foreign):
                message = error.message.removesuffix(TRUNCATED) + self.cause
                raise HloError(message, error.offset, error.source) from None
            if is_syntax and self.doubtful_line and (error.line or 0) >= self.doubtful_line:
                advice = f"if the module ends before line {self.doubtful_line}, remove the rest"
                raise HloError(f"{error.message}; {advice}", error.offset, error.source) from None
            raise


def excerpts(source: Source) -> list[Excerpt]:
    """In the order of the text. If any module is found, so are pieces of ones without a start."""
    text, found = source.text, list[Excerpt]()
    position = end = next_header = 0  # `end` is that of the last module
    is_alone = False
    while start := next(_starts(text, position, _STARTS), None):
        if is_quoted := _is_quoted(start):
            first, position, new = _in_string(source, start)
        else:
            if next_header <= start.start():
                next_header = _next_header(text, start.end())
            first = start.start()
            position, excerpt = _module_at(source, start, next_header)
            if start["stablehlo"] and not re.search(_STABLEHLO_MARK, excerpt.source.text):
                new = _cut_in_locations(start[0], excerpt, found)
            else:
                new = [_labelled(excerpt, text[max(end, first - 2000) : first])]
        if new:
            is_alone = not (found or is_quoted) and _is_blank(text[:first], new[0].language)
            found += [*_piece_in(source, end, first), *new]
            end = position
    if is_alone and _is_blank(text[end:], found[0].language):
        return [found[0]._replace(source=unfenced(source), names=(), stage=None)]
    return found and [*found, *_piece_in(source, end, len(text))]


def _cut_in_locations(header: str, excerpt: Excerpt, earlier: list[Excerpt]) -> list[Excerpt]:
    """Of MLIR without StableHLO. Another dialect is skipped, as are a module's unused locations."""
    above = earlier[-1].source.text if earlier and earlier[-1].language == "stablehlo" else header
    if header not in above or not header.startswith("#loc") or "{" in excerpt.source.text:
        return []
    return [excerpt._replace(problem=f"no module follows these locations{TRUNCATED}")]


def _starts(text: str, position: int, pattern: str) -> Iterator[re.Match[str]]:
    """The headers that are neither in a comment, nor in a short string, nor words of a sentence."""
    word_start = r"(?:(?<![-\w.%/])|(?<=\\n))"
    search = re.compile(rf"(?m){_LEADING_COMMENT}|{word_start}(?:{pattern})").finditer
    for start in search(text, position):
        if start.lastgroup is None:
            continue
        before = _before(start).replace('"""', "")
        if _is_quoted(start):
            yield start
        elif before.count('"') % 2 or before.rfind("/*") > before.rfind("*/"):
            continue
        elif not (start["hlo"] and before.strip()) or _goes_on_as_a_header(start):
            yield start


def _next_header(text: str, position: int) -> int:
    """Where the next HLO module's line starts. A module that never closes was cut off there."""
    starts = _starts(text, position, f"(?P<hlo>{_LANGUAGES['hlo'].start})")
    header = next((start for start in starts if not _is_quoted(start)), None)
    if header is None:
        return len(text)
    line = _line_start(text, header.start())
    return line if line >= position else header.start()


def _goes_on_as_a_header(start: re.Match[str]) -> bool:
    near = r"(?:(?!.*HloModule).*\n){0,3}?(?!.*HloModule).*(?:\{|FileNames)[ \t]*$"
    rest = rf"(?m):?(?:,\s*\w+=|[ \t]+ENTRY|[ \t]*\n(?:{near}|\s*\Z))"
    return re.compile(rest).match(start.string, start.end()) is not None


def _module_at(source: Source, start: re.Match[str], limit: int) -> tuple[int, Excerpt]:
    """Where it ends, and the module without its lines' prefixes."""
    text, language = source.text, start.lastgroup or ""
    row, prefix = _LANGUAGES[language], _prefix(start, limit)
    has_entry, is_more = re.compile(row.entry).search, re.compile(row.more).match
    uncounted = re.compile(f"{_STRING}|{_COMMENT if row.comment == '//' else '#.*'}")
    lines: list[tuple[int, str]] = []
    position, depth, is_entered, is_in_comment = start.start(), 0, False, False
    last_code, doubtful_line, locations = "", None, _Locations()
    while position < limit:
        end = text.find("\n", position, limit) + 1 or limit
        if lines and prefix and (lead := prefix.match(text, position, end)):
            position = lead.end()
        line = text[position:end]
        code = uncounted.sub('""', line).strip()
        if is_in_comment or code.startswith("/*"):
            is_in_comment = "*/" not in line
        elif line.strip() and not (code == '""' and line.lstrip().startswith((row.comment, "/*"))):
            is_closed = is_entered and depth <= 0
            if is_closed and not (is_more(code) or _opens_next(code, text, end)):
                break
            if is_closed and last_code == "}":
                if code == "{":  # a dictionary, since a computation has a name
                    break
                doubtful_line = doubtful_line or source.line_at(position)
            if language == "stablehlo":
                if is_closed and locations.starts_others(code):
                    break
                locations.note(code)
            last_code = code
            depth += code.count("{") + code.count("(") - code.count("}") - code.count(")")
            is_entered = is_entered or bool(has_entry(line if row.comment == "#" else code))
            is_entered = is_entered or line.lstrip().startswith('"func.func"')
            if is_entered and depth <= 0:  # a fence or a string may close on the same line
                line = re.sub(r"""\}[`~"');]+\s*$""", "}\n", line)
        lines.append((position, line))
        position = end
    module = source.joined(lines)
    name = re.search(row.name, module.text)
    cause = "" if is_entered and depth <= 0 else _UNENDED * (language == "hlo")
    names = (name[1] if name else "main",)
    return position, Excerpt(module, language, names, cause=cause, doubtful_line=doubtful_line)


class _Locations:
    """MLIR defines some of a module's locations above it, and the others below it."""

    def __init__(self) -> None:
        self._defined: set[str] = set()
        self._wanted: set[str] = set()

    def note(self, code: str) -> None:
        names = re.findall(r"#loc\d*\b", code)
        if names and code.startswith(names[0]):
            self._defined.add(names[0])
            self._wanted.discard(names[0])
        self._wanted.update(name for name in names if name not in self._defined)

    def starts_others(self, code: str) -> bool:
        """Whether this line defines one of the next module's, since this one has all its own."""
        return not self._wanted and bool(re.match(r"#loc\d* = ", code))


def _opens_next(code: str, text: str, position: int) -> bool:
    """Whether this line is a computation's name, whose brace is on the next."""
    return bool(re.fullmatch(NAME, code) and re.compile(r"\s*\{").match(text, position))


def _prefix(start: re.Match[str], limit: int) -> re.Pattern[str] | None:
    """The form of what stands before the module's lines. Times and other numbers in it may vary."""
    text, entry = start.string, _LANGUAGES[start.lastgroup or ""].entry
    first_line = _line_start(text, start.start())
    entries = re.compile(rf"(?<![-\w.%]){entry}").finditer(text, start.start(), limit)
    for place in chain(entries, [start]):
        lead = _before(place).strip()
        if len(lead) > _LONGEST_PREFIX:
            return None
        if not lead or (place is not start and _line_start(text, place.start()) == first_line):
            return None
        words = re.findall(r"\w+|\S", lead)
        form = [r"[^\W\d]*+\d\w*+" if re.search(r"\d", word) else re.escape(word) for word in words]
        prefix = re.compile("".join(rf"[ \t]*+{word}" for word in form) + r"[ \t]?")
        if prefix.match(text, first_line, start.start()):
            return prefix
    return None


def _labelled(excerpt: Excerpt, above: str) -> Excerpt:
    """With the name and the stage that XLA's label gives it, as a dump's file would have them."""
    label = re.search(_DUMP_LABEL, above[: above.rfind("\n") + 1])
    if label is None:
        return excerpt
    stage = re.search(r"(before|after)_optimizations\.txt$", label[1])
    return excerpt._replace(names=(*excerpt.names, label[1]), stage=stage and stage[1])


def _is_quoted(start: re.Match[str]) -> bool:
    """Whether its line breaks are written `\\n`, as in a notebook's output or a JSON log."""
    end = start.string.find("\n", start.start())
    rest = start.string[start.start() : end if end >= 0 else None]
    if "\\n" not in rest:
        return False
    return bool(re.search("['\"]", _before(start)) or re.match(r"[^'\"]*\\n", rest))


def _in_string(source: Source, start: re.Match[str]) -> tuple[int, int, list[Excerpt]]:
    """Where a quoted module starts and ends, and the modules in it."""
    text, before = source.text, _before(start)
    opening = next((found for found in re.finditer(_QUOTES, before) if found[1]), None)
    quote, inside_from = (opening[1], opening.end()) if opening else ("", len(before))
    first = start.start() - len(before) + inside_from
    tokens = re.compile(rf"\\(x[0-9a-fA-F]{{2}}|u[0-9a-fA-F]{{4}}|.)|[^\\\n{quote}]+")
    parts, position = [], first
    while token := tokens.match(text, position):
        parts.append((position, _unescaped(token)))
        position = token.end()
    inside = source.joined(parts)
    outside_strings = re.sub(_QUOTES, "", before[:inside_from])
    is_attribute = re.search(rf"{_INSTRUCTION}.*\), \w+=|\bbackend_config=", outside_strings)
    if is_attribute or "\n" not in inside.text:
        return first, max(position, start.end()), []
    found = []
    for excerpt in excerpts(inside):
        name = re.search(_LANGUAGES[excerpt.language].name, excerpt.source.text)
        names = excerpt.names or (name[1] if name else "main",)
        found.append(excerpt._replace(names=names, cause=excerpt.cause and _UNENDED_STRING))
    return first, max(position, start.end()), found


def _unescaped(token: re.Match[str]) -> str:
    escape = token[1] or ""
    if len(escape) <= 1:
        return _ESCAPES.get(escape, token[0])
    return chr(int(escape[1:], 16)).encode(errors="replace").decode()  # a surrogate is no text


def _piece_in(source: Source, start: int, end: int) -> list[Excerpt]:
    """Text outside the modules that is the rest of one, as at the top of a log that was cut."""
    pieces = "|".join(row.piece for row in _LANGUAGES.values())
    search = re.compile(rf"(?m){_LEADING_COMMENT}|(?P<piece>{pieces})").finditer
    for found in search(source.text, start, end):
        if found["piece"]:
            line = _line_start(source.text, found.start())
            problem = f"this is a piece of a module, apart from its header{TRUNCATED}"
            place = source.joined([(line, source.text[line : found.end()])])
            return [Excerpt(place, "hlo", ("?",), problem=problem)]
    return []


def _is_blank(text: str, language: str) -> bool:
    comment = "#.*" if _LANGUAGES[language].comment == "#" else f"//.*|{_BLOCK_COMMENT}"
    return re.fullmatch(rf"(?:\s+|{comment})*+", text) is not None


def _before(found: re.Match[str]) -> str:
    """What its line has before it."""
    return found.string[_line_start(found.string, found.start()) : found.start()]


def _line_start(text: str, position: int) -> int:
    return text.rfind("\n", 0, position) + 1
