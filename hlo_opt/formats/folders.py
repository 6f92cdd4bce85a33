"""Finds the modules in a folder."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple, NoReturn

from hlo_opt.diagnostics import HloError, Source, printable, warn
from hlo_opt.formats.table import COMPRESSIONS, FORMATS, PROFILE_ENDINGS


def _any_of(endings: Iterable[str]) -> str:
    return "|".join(map(re.escape, sorted(endings, key=len, reverse=True)))


_PACKED = f"(?:{_any_of(COMPRESSIONS)})?"
_STEM = r"(?P<stem>(?P<number>(?:\d+\.)?module_\d+)\.(?P<name>.+?))"
# The best first: only text says how many devices there are.
_ENDINGS = "txt", "hlo.pb", "hlo.pbtxt", "riegeli"
_DUMPED = re.compile(
    rf"{_STEM}\.(?:[\w.]*?_)??(?P<stage>before|after)_optimizations"
    rf"\.(?P<ending>{_any_of(_ENDINGS)}){_PACKED}"
)
# XLA writes one for each run of a module. A run's number may be a random one, with a sign.
_SNAPSHOT = re.compile(
    rf"{_STEM}\.(?:snapshot\.-?\d+|(?:execution_\d+\.)?hlo_(?P<before>unoptimized)_snapshot)"
    rf"\.(?:pb|pbtxt|txt){_PACKED}"
)
_ENDINGS_IN_SUBFOLDERS = [ending for row in FORMATS.values() for ending in row.nested_endings]
_NESTED = re.compile(rf"(?!\.)(?P<name>.*?)\.?(?:{_any_of(_ENDINGS_IN_SUBFOLDERS)}){_PACKED}")
_PLAIN_ENDINGS = [ending for row in FORMATS.values() for ending in row.endings]
_PLAIN = re.compile(rf"(?P<name>[^.].*?)(?P<ending>{_any_of(_PLAIN_ENDINGS)}){_PACKED}")
_HOST = re.compile(rf"(?P<host>[^.].*?)(?P<ending>{_any_of(PROFILE_ENDINGS)}){_PACKED}")
_MOST_LISTED = 40


class File(NamedTuple):
    path: str
    names: tuple[str, ...]  # what `--module` may match; the module's own comes first
    stage: str | None
    compilation: tuple[str, ...] = ()  # the same for both stages of a dump
    is_snapshot: bool = False


def modules_in(folder: str, pattern: str | None, stage: str | None) -> tuple[list[str], list[str]]:
    """A file for each compilation that has the stage, and one for each that has only the other.

    A folder without such files gives its profiles, whose modules are chosen once they are read.
    """
    place, everything = Source(folder, ""), list(_walk(folder))
    if not everything:
        if profiles := profiles_in(folder):
            return profiles, []
        # A gate would pass on nothing.
        problem = "this folder holds no dumped module and no *.hlo file, nor a profile"
        raise HloError(problem, source=place)
    if stage is None and all(found.is_snapshot and found.stage == "before" for found in everything):
        stage = "before"  # with such snapshots, XLA writes no other stage
    # Files that are no dump have no stage, and asking for one leaves them out.
    staged = [found for found in everything if found.stage in (stage, stage or "after")]
    if not staged:
        problem = f"no module here was dumped {stage or 'after'} optimizations; see --dump-stage"
        raise HloError(problem, source=place)
    complete = {found.compilation for found in staged}
    others = [found for found in everything if found.stage and found.compilation not in complete]
    chosen, lacking = _matching(staged, pattern), _matching(others, pattern)
    if lacking and not chosen:
        raise HloError(f"{lack_in_words(stage)}; see --dump-stage", source=Source(lacking[0], ""))
    if not chosen:
        names = listing(list(dict.fromkeys(found.names[0] for found in staged)))
        raise HloError(f"no module matches '{pattern}'. There are:\n{names}", source=place)
    for path in chosen:
        if path.endswith(".riegeli"):
            problem = "this form of dump cannot be read; add --xla_dump_hlo_as_text to XLA_FLAGS"
            raise HloError(problem, source=Source(path, ""))
    return chosen, lacking


def profiles_in(top: str) -> list[str]:
    """A file for a session of one host, and the folder for a session of several."""
    sessions: dict[str, list[str]] = {}
    for folder, subfolders, _ in os.walk(top, onerror=_refuse):
        subfolders.sort(key=_by_number)
        if host_files(folder):
            # Each call of the profiler adds a folder to `plugins/profile`, named by its time.
            parent = os.path.dirname(folder)
            is_dated = os.path.abspath(parent).endswith(os.path.join(os.sep, "plugins", "profile"))
            sessions.setdefault(parent if is_dated else folder, []).append(folder)
    for place, (*older, newest) in sessions.items():
        if older:
            which = f"only the last of its {len(older) + 1} sessions, {os.path.basename(newest)}"
            warn(f"{which}, is read; name another's folder to read that", source=Source(place, ""))
    hosts = {each[-1]: host_files(each[-1]) for each in sessions.values()}
    return [files[0] if len(files) == 1 else folder for folder, files in hosts.items()]


def host_files(session: str) -> list[str]:
    """One for each host. A trace repeats the xplane beside it, as a packed copy does."""
    try:
        found = list(
            filter(None, map(_HOST.fullmatch, sorted(os.listdir(session), key=_by_number)))
        )
    except OSError as error:
        _refuse(error)
    best = min([PROFILE_ENDINGS.index(match["ending"]) for match in found], default=0)
    files: dict[str, str] = {}
    for match in sorted(found, key=lambda match: match.end() - match.end("ending")):
        if match["ending"] == PROFILE_ENDINGS[best]:
            files.setdefault(match["host"], os.path.join(session, match[0]))
    return list(files.values())


def lack_in_words(stage: str | None) -> str:
    if stage == "before":
        return "this module has no before_optimizations dump"
    return "this module has no after_optimizations dump, as when its compile fails"


def _matching(candidates: list[File], pattern: str | None) -> list[str]:
    return [found.path for found in candidates if matches(found.names, pattern)]


def matches(names: Sequence[str], pattern: str | None) -> bool:
    return pattern is None or any(fnmatchcase(name, pattern) for name in names)


def listing(names: list[str]) -> str:
    rest = [f"and {len(names) - _MOST_LISTED} more"] if len(names) > _MOST_LISTED else []
    return "\n".join(f"  {printable(name)}" for name in [*names[:_MOST_LISTED], *rest])


def _walk(top: str) -> Iterator[File]:
    for folder, subfolders, files in os.walk(top, onerror=_refuse):
        subfolders.sort(key=_by_number)
        files.sort(key=_by_number)
        dumped = _dumped(folder, files) or _snapshots(folder, files)
        yield from dumped
        if not dumped:
            for match in filter(None, map(_NESTED.fullmatch, files)):
                names = os.path.basename(folder), match["name"], match[0]
                yield File(os.path.join(folder, match[0]), names, None)
        if folder == top and not dumped:
            plain = list(filter(None, map(_PLAIN.fullmatch, files)))
            # StableHLO beside HLO is what that was made from.
            own = [match for match in plain if match["ending"] not in FORMATS["stablehlo"].endings]
            for match in own or plain:
                yield File(os.path.join(folder, match[0]), (match["name"], match[0]), None)


def _dumped(folder: str, files: list[str]) -> list[File]:
    forms: dict[tuple[str, str], list[re.Match[str]]] = {}
    for match in filter(None, map(_DUMPED.fullmatch, files)):
        forms.setdefault((match["stem"], match["stage"]), []).append(match)
    return [
        _file(folder, min(each, key=lambda m: (_ENDINGS.index(m["ending"]), len(m[0]))), stage)
        for (_, stage), each in forms.items()
    ]


def _snapshots(folder: str, files: list[str]) -> list[File]:
    """One run of each module: the first, if their numbers tell."""
    firsts: dict[tuple[str, str], File] = {}
    for match in filter(None, map(_SNAPSHOT.fullmatch, files)):
        stage = "before" if match["before"] else "after"
        firsts.setdefault((match["stem"], stage), _file(folder, match, stage))
    return [file._replace(is_snapshot=True) for file in firsts.values()]


def _file(folder: str, match: re.Match[str], stage: str) -> File:
    # Past a name's first dot, its own end and the platform cannot be told apart.
    compilation = folder, match["number"], match["name"].partition(".")[0]
    names = match["name"], match["stem"], match[0]
    return File(os.path.join(folder, match[0]), names, stage, compilation)


def stem_of(name: str) -> str:
    """A file's name without the endings of its format and its compression."""
    endings = [".txt", ".pb", ".pbtxt", *_PLAIN_ENDINGS, *PROFILE_ENDINGS]
    return re.sub(rf"(?:{_any_of(endings)}){_PACKED}$", "", name)


def _by_number(name: str) -> str:
    """`module_10000` comes after `module_9999`."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name) + name


def _refuse(error: OSError) -> NoReturn:
    raise HloError(f"cannot read it: {error.strerror}", source=Source(error.filename, ""))
