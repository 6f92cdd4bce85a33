"""The table of formats: how each is told, what its files are called, and what finds its modules.

A row imports its reader only when it is used. The usual input, a plain dump, imports none.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from hlo_opt.diagnostics import HloError, Source, counted, printable, warn
from hlo_opt.ir.module import Module
from hlo_opt.sources import decode, unfenced
from hlo_opt.text import reader

if TYPE_CHECKING:
    from hlo_opt.formats.embedded import Excerpt


class Found(NamedTuple):
    """A module of an input. It is read apart, so that a bad one does not hide the next."""

    read: Callable[[], Module]
    names: tuple[str, ...] = ()  # what `--module` may match; none if the file is only this module
    stage: str | None = None  # `before` or `after` XLA's optimizations, if the input says
    is_whole_file: bool = True  # as HLO, so that writing it back over its file loses nothing


class Format(NamedTuple):
    detects: Callable[[bytes], bool]
    find: Callable[[str, bytes], list[Found]]  # from a file's name and contents
    endings: tuple[str, ...] = ()  # of the files that a folder without a dump gives
    nested_endings: tuple[str, ...] = ()  # of those that its subfolders give too


class Compression(NamedTuple):
    name: str
    mark: bytes
    library: str  # its `open` unpacks a stream


COMPRESSIONS = {
    ".gz": Compression("gzip", b"\x1f\x8b", "gzip"),
    ".xz": Compression("xz", b"\xfd7zXZ\0", "lzma"),
}
# What is only named: its mark, where that stands, and what to do about it.
_UNREADABLE = [
    (b"PK\3\4", 0, "a zip archive; unpack it first"),
    (b"ustar\0", 257, "a tar archive; unpack it first"),
    (b"ustar  \0", 257, "a tar archive; unpack it first"),
    (b"7z\xbc\xaf\x27\x1c", 0, "a 7z archive; unpack it first"),
    (b"Rar!\x1a\7", 0, "a RAR archive; unpack it first"),
    (b"\x28\xb5\x2f\xfd", 0, "compressed with zstd; pipe it through zstd -dc"),
    (b"1AY&SY", 4, "compressed with bzip2; pipe it through bzip2 -dc"),
    (b"\4\x22\x4d\x18", 0, "compressed with lz4; pipe it through lz4 -dc"),
    (b"\x5d\0\0", 0, "compressed with lzma; pipe it through xz -dc"),
    *[
        (row.mark, 0, f"compressed twice; pipe it through {row.name} -dc")
        for row in COMPRESSIONS.values()
    ],
    (b"\x83\xaf\x70\xd1", 0, "a Riegeli file; add --xla_dump_hlo_as_text to XLA_FLAGS"),
]
_SEPARATOR = r"(?m)^[ \t]*// -----.*$"
_NO_FIELD = r"\n(?!\w+ ?[:{])[^\s#}]"  # a line at the margin that no text proto has
PROFILE_ENDINGS = ".xplane.pb", ".trace.json"  # the better one first
# The first plane of an xplane, up to its name; or the first key of a trace.
_PROFILE = (
    rb"\x0a%(n)b(?:\x08%(n)b)?\x12%(n)b(?:/host:|/device:|#Chip|Host |Task Environment)"
    rb'|(?:\xef\xbb\xbf)?\s*\{\s*"(?:displayTimeUnit|traceEvents)"'
) % {b"n": rb"[\x80-\xff]{0,9}[\0-\x7f]"}


def modules_in_file(
    name: str, data: bytes, format_: str | None = None, is_split: bool = False
) -> list[Found]:
    """At least one. `is_split` takes each part between `// -----` lines alone."""
    for mark, offset, what in _UNREADABLE:
        if data.startswith(mark, offset):
            raise HloError(f"this is {what}", source=Source(name, ""))
    # A damaged profile may not start as one.
    row = format_ or ("profile" if is_profile_file(name) else format_of(data))
    if row != "hlo":
        return numbered(FORMATS[row].find(name, data))
    source = decode(name, data)
    parts = _split(unfenced(source)) if is_split else [source]
    return numbered([each for part in parts for each in modules_in_text(part, format_)])


def numbered(found: list[Found]) -> list[Found]:
    """Names may repeat, so each of several modules is also named by its place."""
    if len(found) == 1 and not found[0].names:
        return found
    return [each._replace(names=(*each.names, str(n))) for n, each in enumerate(found, 1)]


def format_of(data: bytes) -> str:
    """Text counts as `hlo` unless it starts as a proto, whatever modules are then found in it."""
    if data.startswith((b"HloModule", b"//")):
        return "hlo"
    return next(name for name, row in FORMATS.items() if row.detects(data))


def modules_in_text(source: Source, language: str | None = None) -> list[Found]:
    """Those of that language, or of any. Text in which none starts is taken for one module."""
    text = source.text
    if language in (None, "hlo") and _is_plain_dump(text):
        return [Found(partial(reader.read, source))]
    from hlo_opt.formats.embedded import Excerpt, excerpts

    # What stands between separators need have no header, so only a split can tell the parts apart.
    found = [] if re.search(_SEPARATOR, text) else excerpts(source)
    found = [each for each in found if language in (None, each.language)]
    return [_found(each) for each in found or [Excerpt.whole(source, language)]]


def _is_plain_dump(text: str) -> bool:
    """Whether it is seen at a glance to be one module and nothing else, which needs no search."""
    start = text.find("HloModule")
    if start < 0 or text[start - 1 : start].strip("\n") or text.find("HloModule", start + 1) > 0:
        return False
    entry = text.rfind("\nENTRY ")
    end = text.find("\n}", entry) + len("\n}")
    if entry < 0 or end < entry:
        return False
    # XLA prints the computations that nothing calls after the entry.
    if text[end : end + 3] == "\n\n%":
        end = text.rfind("\n}") + len("\n}")
    around = f"{text[:start]}\n{text[end:]}".split("\n")
    return all(line.lstrip().startswith("//") for line in around if line.strip())


def _found(excerpt: "Excerpt") -> Found:
    read: Callable[[Source], Module] = reader.read
    is_hlo = excerpt.language == "hlo"
    if excerpt.language == "stablehlo":
        from hlo_opt.formats import stablehlo

        read = stablehlo.read_text
    elif excerpt.language == "pbtxt":
        from hlo_opt.proto import modules, snapshots

        is_hlo = not snapshots.is_text_snapshot(excerpt.source.text)
        read = modules.read_text if is_hlo else snapshots.read_text
    is_whole_file = is_hlo and not excerpt.names
    return Found(partial(excerpt.read_with, read), excerpt.names, excerpt.stage, is_whole_file)


def _split(source: Source) -> Iterator[Source]:
    """The parts between separator lines, but for those that hold only comments."""
    edges = [0, *(n for line in re.finditer(_SEPARATOR, source.text) for n in line.span())]
    spans = zip(edges[::2], [*edges[1::2], len(source.text)], strict=True)
    parts = [source.joined([(start, source.text[start:end])]) for start, end in spans]
    yield from [part for part in parts if re.search(r"(?m)^[ \t]*(?!//)\S", part.text)] or [source]


def is_profile_file(name: str) -> bool:
    endings = [plain + packed for plain in PROFILE_ENDINGS for packed in ("", *COMPRESSIONS)]
    return name.endswith(tuple(endings))


def modules_in_profile(name: str, files: Iterable[tuple[str, bytes]]) -> list[Found]:
    """Those that ran, the longest first. `files` has a name and the contents for each host."""
    from hlo_opt.profiles.matching import module_of
    from hlo_opt.profiles.reading import read_programs

    programs, place = read_programs(name, files), Source(name, "")
    lacking = [program for program in programs if not program.hlo]
    advice = "give the compiled module as the input, and this as --profile"
    if len(lacking) == len(programs):
        beside = ", or read the *.xplane.pb beside it" * programs[0].is_from_trace
        raise HloError(f"this profile holds no HLO; {advice}{beside}", source=place)
    if lacking:
        others = f" and {counted(len(lacking) - 1, 'other program')}" * (len(lacking) > 1)
        warn(f"there is no HLO for {printable(lacking[0].label)}{others}; {advice}", source=place)
    return [
        Found(partial(module_of, program), (program.name, program.label), "after", False)
        for program in programs
        if program.hlo
    ]


def _is_stablehlo(data: bytes) -> bool:
    from hlo_opt.formats.stablehlo import is_binary

    return is_binary(data)


def _find_stablehlo(name: str, data: bytes) -> list[Found]:
    from hlo_opt.formats.stablehlo import is_binary, read_binary

    if is_binary(data):
        return [Found(partial(read_binary, name, data), is_whole_file=False)]
    return modules_in_text(decode(name, data), "stablehlo")


def _is_proto(format_: str, data: bytes) -> bool:
    from hlo_opt.proto.detection import proto_format

    return proto_format(data) == format_


def _find_snapshot(name: str, data: bytes) -> list[Found]:
    from hlo_opt.proto.snapshots import read_binary

    return [Found(partial(read_binary, name, data), is_whole_file=False)]


def _find_pb(name: str, data: bytes) -> list[Found]:
    from hlo_opt.proto.modules import read_binary

    return [Found(partial(read_binary, name, data))]


def _find_pbtxt(name: str, data: bytes) -> list[Found]:
    from hlo_opt.formats.embedded import Excerpt

    source = unfenced(decode(name, data))
    has_remark = re.search(_NO_FIELD, source.text)
    if source.text[-100:].rstrip().endswith("\n}") and not has_remark:
        return [_found(Excerpt(source, "pbtxt"))]
    return modules_in_text(source, "pbtxt")


# The first row that detects a file has it.
FORMATS = {
    "profile": Format(
        lambda data: re.match(_PROFILE, data) is not None,
        lambda name, data: modules_in_profile(name, [(name, data)]),
    ),
    "stablehlo": Format(_is_stablehlo, _find_stablehlo, (".mlir", ".mlirbc", ".stablehlo")),
    "snapshot": Format(partial(_is_proto, "snapshot"), _find_snapshot),
    # AWS Neuron's compile cache has a subfolder for each module.
    "pb": Format(partial(_is_proto, "pb"), _find_pb, (".hlo.pb",), ("hlo_module.pb",)),
    "pbtxt": Format(partial(_is_proto, "pbtxt"), _find_pbtxt, (".hlo.pbtxt",)),
    "hlo": Format(
        lambda data: True,
        lambda name, data: modules_in_text(decode(name, data), "hlo"),
        (".hlo", ".hlo.txt"),
    ),
}
