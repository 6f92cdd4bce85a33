"""Finds the fastest module within a limit, or the smallest within a slowdown."""

from collections.abc import Iterator
from functools import cached_property

from hlo_opt.analysis.legality import Legality, hazards_of
from hlo_opt.analysis.trip_counts.scalars import Scalars
from hlo_opt.ir.copying import copy_module
from hlo_opt.ir.edit import Editor
from hlo_opt.ir.graph import Computation
from hlo_opt.ir.module import Module
from hlo_opt.ir.traversal import post_order
from hlo_opt.memory.dataflow import running_callees
from hlo_opt.rematerialization.scans.choose import choose
from hlo_opt.rematerialization.scans.kernels import free_loops, loop_of, take_apart
from hlo_opt.rematerialization.scans.loops import Scan, scans_in
from hlo_opt.rematerialization.scans.restack import restack
from hlo_opt.rematerialization.search import Search
from hlo_opt.rematerialization.versions import Tools, Version, remove_barriers, remove_storage_edges

# What a byte of a stack costs, in units of the time to move one.
_PRICES = 0, 1, 3, 8, 24, 100, 10_000
_DEEPEST_NESTING = 4
_FRONTIER_POINTS = 5
_NEGLIGIBLE_SHARE = 0.005  # of the peak. Where the limit is missed anyway, that is worth no time


class Rematerializer:
    def __init__(self, module: Module, tools: Tools) -> None:
        """The module becomes ours. It must be scheduled, with one caller for each computation."""
        remove_barriers(module)
        self._has_storage_edges = remove_storage_edges(module)
        tools.tidy(module)
        self.given = Version(module, tools)
        self._searches: dict[Version, Search] = {}

    def within(self, limit: int, slowdown: float | None = None) -> Version:
        """The fastest that fits, or else the smallest. Neither is slower than `slowdown` allows."""
        allowed = float("inf") if slowdown is None else self.given.seconds * (1 + slowdown)
        found: list[Version] = []
        for start in sorted(self.starts, key=lambda version: version.seconds):
            fitting = [version.seconds for version in found if version.peak_bytes <= limit]
            if start.seconds <= min([allowed, *fitting]):
                found += self.search(start).within(limit)
        if slowdown is None and all(version.peak_bytes > limit for version in found):
            found += self.search(self.starts[-1]).lowest()
        fast_enough = [version for version in found if version.seconds <= allowed]
        if fitting_versions := [version for version in fast_enough if version.peak_bytes <= limit]:
            return min(fitting_versions, key=lambda version: version.seconds)
        if slowdown is not None:
            return self.as_slow_as(slowdown)
        lowest = min(version.peak_bytes for version in found) * (1 + _NEGLIGIBLE_SHARE)
        close = [version for version in (self.given, *found) if version.peak_bytes <= lowest]
        return min(close, key=lambda version: (version.seconds, version.peak_bytes))

    def as_slow_as(self, slowdown: float) -> Version:
        allowed = self.given.seconds * (1 + slowdown)
        starts = [start for start in self.starts if start.seconds <= allowed]
        found = [
            version
            for start in sorted(starts, key=lambda version: version.peak_bytes)[:2]
            for version in self.search(start).as_slow_as(allowed)
            if version.seconds <= allowed
        ]
        return min(found or [self.given], key=lambda version: (version.peak_bytes, version.seconds))

    def frontier(self) -> list[Version]:
        """Versions that need less and less. Some may be both larger and slower than another."""
        points = _FRONTIER_POINTS if len(self.starts) == 1 else 2
        return [*self.starts[1:], *self.search(self.starts[-1]).descent(points)]

    def search(self, start: Version) -> Search:
        if start not in self._searches:
            self._searches[start] = Search(start, self._has_storage_edges)
        return self._searches[start]

    @cached_property
    def starts(self) -> list[Version]:
        """The given module, and each with other stacks that needs less."""
        found = [self.given]
        if _may_have_scans(self.given.module):
            plain, _ = copy_module(self.given.module)
            editor = Editor(plain)
            for computation in post_order([plain.entry], running_callees)[:-1]:
                take_apart(editor, computation)
            for computation in post_order([plain.entry], running_callees):
                free_loops(editor, computation)
            self.given.tools.tidy(plain)
            for version in _restacked(Version(plain, self.given.tools)):
                if version.peak_bytes < found[-1].peak_bytes:
                    found.append(version)
        return found


def _may_have_scans(module: Module) -> bool:
    """A TPU's kernels need settings that only its compiler can choose."""
    loops = (sum(bool(loop_of(site)) for site in c.call_sites) for c in module.computations)
    return module.platform != "tpu" and max(loops) > 1


def _restacked(given: Version) -> Iterator[Version]:
    """From the lowest price for a byte to the highest."""
    known_hazards, seen = len(_hazards(given.module)), set()
    for factor in _PRICES:
        price = factor * (given.times.of_moving(1 << 30) - given.times.of_moving(0)) / (1 << 30)
        version, done, story = given, set[str](), []
        for _ in range(_DEEPEST_NESTING):
            if not (step := _restack_next(version, price, done)):
                break
            version, stacked = step
            story.append(stacked)
        if story and tuple(story) not in seen and len(_hazards(version.module)) <= known_hazards:
            seen.add(tuple(story))
            yield version


def _hazards(module: Module) -> list[object]:
    return [*hazards_of(module)] if module.is_compiled else []


def _restack_next(
    given: Version, price: float, done: set[str]
) -> tuple[Version, tuple[str, ...]] | None:
    """The outermost scans that are not `done`. Their backward loops may then hold new ones."""
    module, _ = copy_module(given.module)
    legality, times, scalars = Legality(module), given.tools.times(module), Scalars()
    scans: list[Scan] = []
    taken: set[Computation] = set()
    for computation in reversed(post_order([module.entry], running_callees)):
        for scan in () if computation in taken else scans_in(computation, scalars):
            bodies = [scan.forward.body, scan.backward.body]
            if scan.forward.instruction.name not in done and taken.isdisjoint(bodies):
                done.add(scan.forward.instruction.name)
                taken.update(post_order(bodies, running_callees))
                scans.append(scan)
    if not scans:
        return None
    storage = legality.storage
    shared = {i for c in taken for i in c if storage and storage.is_shared(i)}
    choices = [
        choose(
            scan, legality, times, price * scan.forward.trips / times.executions(scan.forward.body)
        )
        for scan in scans
    ]
    editor, clones = Editor(module), given.clones
    stacked = tuple([array.name for choice in choices for array in choice.stacked])
    for scan, choice in zip(scans, choices, strict=True):
        clones += restack(editor, scan, choice, shared)
    given.tools.tidy(module)
    return Version(module, given.tools, clones), stacked
