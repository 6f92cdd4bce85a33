"""Chooses among the changes: all that are worth making, or enough to fit a size."""

from functools import cached_property
from typing import NamedTuple

from hlo_opt.analysis.frameworks import HOW_TO_RECOMPUTE, JAX
from hlo_opt.passes.framework.analyses import Analyses
from hlo_opt.reports.advice import waste
from hlo_opt.reports.advice.changes import Change, Effect, Judge, needed_bytes
from hlo_opt.reports.advice.checkpoints import checkpoints, undoes_checkpoints
from hlo_opt.reports.advice.frontier import Floor, Point, floor, frontier, is_out_of_reach, point_of
from hlo_opt.reports.advice.scans import scan_bodies
from hlo_opt.units import format_bytes, parse_bytes

_LEAST_TIME = 0.01  # a change that saves no memory is listed if it saves this share of the time
_WORST_TRADE = 5  # percent of the time, for each percent of the peak


class Piece(NamedTuple):
    change: Change
    effect: Effect


class Advice:
    """Each part is worked out when it is first asked for."""

    def __init__(self, analyses: Analyses) -> None:
        self.needed = needed_bytes(analyses)
        self._judge = Judge(analyses)
        self._fitting: dict[int, list[Piece]] = {}

    @cached_property
    def changes(self) -> list[Piece]:
        """Each with what it saves alone, the largest saving first."""
        judge = self._judge
        kinds = waste.donations, waste.copies, waste.paddings, scan_bodies, checkpoints
        pieces = [Piece(change, judge.effect([change])) for kind in kinds for change in kind(judge)]
        return _largest_first(
            [
                Piece(change, effect._replace(saves_bytes=max(effect.saves_bytes, 0)))
                for change, effect in pieces
                if self._is_worth_making(change, effect)
            ]
        )

    def _is_worth_making(self, change: Change, effect: Effect) -> bool:
        if effect.saves_bytes < self._judge.least_bytes:
            return change.kind == "copy" and effect.extra_time <= -_LEAST_TIME
        return effect.extra_time <= _WORST_TRADE * effect.saves_bytes / self.needed

    @cached_property
    def frontier(self) -> list[Point]:
        return frontier(self._judge)

    @cached_property
    def floor(self) -> Floor:
        savings = [e.saves_bytes for change, e in self.changes if change.kind == "recompute"]
        return floor(self._judge, self.needed - max([self.frontier[-1].saves_bytes, *savings]))

    def pieces(self, fit: int | None) -> list[Piece]:
        if fit is not None:
            if fit not in self._fitting:
                self._fitting[fit] = self._enough_for(fit)
            return self._fitting[fit]
        if any(piece.change.kind == "recompute" for piece in self.changes):
            return self.changes
        # The metadata shows no call to wrap, so name the lines that the planner chooses.
        best = max(self.frontier, key=lambda p: p.saves_bytes / max(self.needed, 1) - p.extra_time)
        return _largest_first([*self.changes, *([self._lines(best)] if best.saves_bytes else [])])

    def _enough_for(self, fit: int) -> list[Piece]:
        """Each with what it saves on top of those chosen before it, so that the savings add up."""
        wanted, total = self.needed - fit, Effect(0, 0.0, None)
        chosen: list[Piece] = []
        left = [piece.change for piece in self.changes]
        while total.saves_bytes < wanted and left:
            made = [piece.change for piece in chosen]
            if made:
                options = [Piece(change, self._judge.effect([*made, change])) for change in left]
            else:
                options = self.changes
            least = total.saves_bytes + min(self._judge.least_bytes, wanted - total.saves_bytes)
            options = [option for option in options if option.effect.saves_bytes >= least]
            if not options:
                break
            enough = [option for option in options if option.effect.saves_bytes >= wanted]
            if enough:
                change, effect = min(enough, key=lambda option: option.effect.extra_time)
            else:
                change, effect = _largest_first(options)[0]
            more = effect.saves_bytes - total.saves_bytes
            time = round(effect.extra_time - total.extra_time, 4)
            chosen.append(Piece(change, Effect(more, time, effect.next_peak)))
            total, left = effect, [other for other in left if other is not change]
        if total.saves_bytes < wanted and not is_out_of_reach(self._judge, fit):
            point = point_of(self._judge, self._judge.rematerializer.within(self._own_limit(fit)))
            if point.saves_bytes >= wanted:
                return [self._hook(point, fit)]
        return _largest_first(chosen)

    def _lines(self, point: Point) -> Piece:
        judge = self._judge
        why = f"No call was found to wrap in {HOW_TO_RECOMPUTE[judge.framework]}"
        if not judge.analyses.provenance.has_metadata:
            why = "The module has no metadata to name a line by"
        elif undoes_checkpoints(judge.analyses.module):
            why = "On a CPU, this release of JAX undoes a jax.checkpoint outside a scan"
        mostly = f", most by recomputing {', '.join(point.sources)}" if point.sources else ""
        limit = (self.needed - point.saves_bytes) * 101 // 100  # it will be rounded down
        text = f"{why}, but rematerialize saves this{mostly}: {self._how(limit)}."
        change = Change("recompute", text, next(iter(point.sources), None))
        return Piece(change, Effect(point.saves_bytes, point.extra_time, None))

    def _hook(self, point: Point, fit: int) -> Piece:
        text = f"No change to the source was enough, but rematerialize is: {self._how(fit)}."
        return Piece(Change("recompute", text), Effect(point.saves_bytes, point.extra_time, None))

    def _how(self, limit: int) -> str:
        """Only JAX has the hook. The pass counts a lowered module's own peak."""
        if self._judge.framework == JAX:
            return f'call hlo_opt.jax.install(memory_limit="{_as_option(limit)}")'
        return f"run --passes=rematerialize:limit={_as_option(self._own_limit(limit))}"

    def _own_limit(self, limit: int) -> int:
        return self._judge.given.peak_bytes * limit // self._judge.needed


def _as_option(limit: int) -> str:
    """Rounded to three digits, but never up."""
    sizes = [format_bytes(size).replace(" ", "") for size in (limit, limit * 995 // 1000)]
    return next((size for size in sizes if (parse_bytes(size) or 0) <= limit), sizes[-1])


def _largest_first(pieces: list[Piece]) -> list[Piece]:
    return sorted(pieces, key=lambda piece: (-piece.effect.saves_bytes, piece.effect.extra_time))
