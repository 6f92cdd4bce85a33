"""A change to a program, and what the memory model says of the module that it would give."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from hlo_opt.ir.copying import copy_module
from hlo_opt.ir.module import Module
from hlo_opt.ir.shapes import Shape, tuple_shape
from hlo_opt.passes.framework.analyses import Analyses
from hlo_opt.passes.rematerialize import rematerializer
from hlo_opt.rematerialization.donation import can_drop_donation, drop_donation, would_lose_donation
from hlo_opt.rematerialization.driver import Rematerializer
from hlo_opt.rematerialization.plan import Plan
from hlo_opt.rematerialization.planner import Plans, Region
from hlo_opt.reports.memory.origins import Origins

_NEGLIGIBLE_PARTS = 100  # of the peak


class Change(NamedTuple):
    kind: str
    text: str
    source: str | None = None
    function: str | None = None
    repeats: Mapping[Region, Callable[[Plan], Plan]] = {}
    # Of a copy, in which instructions have the same names. It need not stay valid HLO.
    edit: Callable[[Module], None] | None = None
    seconds: float = 0.0  # what the edit adds


class Effect(NamedTuple):
    saves_bytes: int
    extra_time: float
    next_peak: str | None  # where the peak then is


class Judge:
    """Its module is the one that `rematerialize` would start from."""

    def __init__(self, analyses: Analyses) -> None:
        self._as_given = rematerializer(analyses)
        self.given = self._as_given.given
        self.search = self._as_given.search(self.given)
        self.device, self.framework = analyses.device, analyses.provenance.framework
        self.analyses = Analyses(self.given.module, device=analyses.device)
        self.needed = needed_bytes(self.analyses)
        self.least_bytes = max(self.needed // _NEGLIGIBLE_PARTS, 1)  # that are worth a mention

    @cached_property
    def rematerializer(self) -> Rematerializer:
        """What the hook would search with."""
        if not (would_lose_donation(self.given.module) and can_drop_donation(self.given.module)):
            return self._as_given
        module, _ = copy_module(self.given.module)
        drop_donation(module)
        return Rematerializer(module, self.given.tools)

    @cached_property
    def origins(self) -> Origins:
        return Origins(self.analyses.provenance, self.analyses.peak)

    def plans(self, changes: Sequence[Change]) -> Plans:
        plans = dict(self.search.planner.given)
        for change in changes:
            plans |= {region: repeat(plans[region]) for region, repeat in change.repeats.items()}
        return plans

    def effect(self, changes: Sequence[Change]) -> Effect:
        """Of all of them together."""
        plans = self.plans(changes)
        module = self.search.rewritten(plans, 0).module
        for change in changes:
            if change.edit:
                change.edit(module)
        after = Analyses(module, device=self.device)
        seconds = self.search.planner.extra_seconds(plans) + sum(c.seconds for c in changes)
        saved = self.needed - needed_bytes(after)
        if self.analyses.peak.other_spaces:  # a compiler would spill what no longer fits there
            spaces = [sum(a.peak.other_spaces.values()) for a in (self.analyses, after)]
            saved -= max(spaces[1] - spaces[0], 0)
        return Effect(saved, self.share_of_time(seconds), _place_of_peak(after))

    def share_of_time(self, seconds: float) -> float:
        return round(seconds / (self.given.seconds or 1), 4) + 0.0


def needed_bytes(analyses: Analyses) -> int:
    """On the device. A lowered module's own peak would overstate what a change saves there."""
    expected = analyses.expected_peak
    return expected.peak_bytes if expected else analyses.peak.bytes


def _place_of_peak(analyses: Analyses) -> str | None:
    if not analyses.module.is_compiled:
        return None
    running = analyses.peak.moment[1].instruction
    trail = analyses.provenance.trail(running)
    place = trail.source or f"%{running.name.partition('.remat')[0]}"
    return f"{place} ({trail.phase})" if trail.phase else place


def with_nodes(shape: Shape, nodes: Sequence[Shape]) -> Shape:
    """The shape with other arrays. `nodes` are as `Shape.nodes` lists them."""
    built: list[Shape] = []
    for old, new in zip(reversed(shape.nodes()), reversed(nodes), strict=True):
        built.append(tuple_shape([built.pop() for _ in old.elements]) if old.is_tuple else new)
    return built[0]
