"""Which source line of an older version is which of a newer one.

An edit moves the lines below it, and another checkout has other paths. Without this, each of those
lines would seem to have gone, and another to have come.
"""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from itertools import takewhile

Lines = Mapping[str, str]  # for each `file:line`, hashes of what it asks for, with blanks between
_File = dict[int, set[str]]  # the same by line number

_MOST_COMPARED = 1_000_000  # pairs of lines of one file
_CLEARLY_BETTER = 0.25  # of one line's likeness; a compiler alone changes each a little


def moved_lines(old: Lines, new: Lines) -> dict[str, str]:
    """The name that each old line has now. One that is gone is kept apart from its successor."""
    old_files, new_files = _by_file(old), _by_file(new)
    moved = {
        f"{old_path}:{before}": f"{new_path}:{after}"
        for old_path, new_path in _paired_files(old_files, new_files)
        for before, after in _paired_lines(old_files[old_path], new_files[new_path]).items()
    }
    gone = [source for source in old if source not in moved and _split(source)]
    return moved | {source: f"{source} (old)" for source in gone if source in new}


def short_names(sources: Collection[str]) -> dict[str, str]:
    """Each with only as many folders as tell its file apart, so no machine's paths are stored."""
    paths = {source: (_split(source) or (source,))[0] for source in sources}
    folders = {path: _from_the_end(path) for path in paths.values()}
    namesakes = defaultdict(list)
    for names in folders.values():
        namesakes[names[0]].append(names)
    short = {}
    for path, names in folders.items():
        shared = [_agreeing(names, n) for n in namesakes[names[0]] if n is not names]
        short[path] = "/".join(reversed(names[: max(shared, default=0) + 1]))
    return {source: short[path] + source[len(path) :] for source, path in paths.items()}


def _split(source: str) -> tuple[str, int] | None:
    found = re.fullmatch(r"(?s)(.*):([1-9][0-9]{0,17})", source)
    return (found[1], int(found[2])) if found else None


def _from_the_end(path: str) -> list[str]:
    return re.split(r"[/\\]", path)[::-1]


def _agreeing(a: list[str], b: list[str]) -> int:
    return len(list(takewhile(lambda pair: pair[0] == pair[1], zip(a, b, strict=False))))


def _by_file(lines: Lines) -> dict[str, _File]:
    files: defaultdict[str, _File] = defaultdict(dict)
    places = [(place, operations) for s, operations in lines.items() if (place := _split(s))]
    for (path, number), operations in sorted(places):
        files[path][number] = set(operations.split())
    return files


def _paired_files(old: dict[str, _File], new: dict[str, _File]) -> Iterator[tuple[str, str]]:
    """By how much of their paths' ends agree; a renamed file, by keeping half of its operations."""
    both = old.keys() & new.keys()
    yield from ((path, path) for path in old if path in both)
    olds, news = (
        {
            path: (_from_the_end(path), set().union(*file.values()))
            for path, file in side.items()
            if path not in both
        }
        for side in (old, new)
    )
    candidates = []
    for old_path, (old_names, had) in olds.items():
        for new_path, (new_names, has) in news.items():
            names, kept = _agreeing(old_names, new_names), len(had & has)
            if names or 2 * kept >= len(had):
                candidates.append((-names, -kept, old_path, new_path))
    for *_, old_path, new_path in sorted(candidates):
        if old_path in olds and new_path in news:
            del olds[old_path], news[new_path]
            yield old_path, new_path


def _paired_lines(old: _File, new: _File) -> dict[int, int]:
    """Lines stay where they are, unless moving them explains more."""
    unmoved = {number: number for number in old if number in new}
    if old.keys() == new.keys() or len(old) * len(new) > _MOST_COMPARED:
        return unmoved
    pairs = _aligned(old, new)
    moved_score, unmoved_score = (
        sum(_likeness(old[a], new[b]) for a, b in choice.items()) for choice in (pairs, unmoved)
    )
    if moved_score < unmoved_score + _CLEARLY_BETTER:
        return unmoved
    # A line that was rewritten has moved as far as one of its neighbours.
    anchors, free = list(pairs), new.keys() - pairs.values()
    shifts = [0, *(pairs[anchor] - anchor for anchor in anchors)]
    for number in [number for number in old if number not in pairs]:
        place = bisect_left(anchors, number)
        for shift in shifts[place : place + 2]:
            if number + shift in free:
                pairs[number] = number + shift
                free.remove(number + shift)
                break
    return pairs


def _aligned(old: _File, new: _File) -> dict[int, int]:
    """The pairs that keep their order, and are the most alike in all."""
    olds, news = list(old), list(new)
    best = [[0.0] * (len(news) + 1)]  # for so many old lines, and so many new ones
    for hashes in old.values():
        above, row = best[-1], [0.0]
        for n, others in enumerate(new.values()):
            row.append(max(above[n] + _likeness(hashes, others), above[n + 1], row[n]))
        best.append(row)
    pairs, a, b = [], len(olds), len(news)
    while best[a][b]:
        if best[a][b] == best[a][b - 1]:
            b -= 1
        elif best[a][b] == best[a - 1][b]:
            a -= 1
        else:
            a, b = a - 1, b - 1
            pairs.append((olds[a], news[b]))
    return dict(reversed(pairs))


def _likeness(a: set[str], b: set[str]) -> float:
    return len(a & b) / len(a | b) if not a.isdisjoint(b) else 0.0
