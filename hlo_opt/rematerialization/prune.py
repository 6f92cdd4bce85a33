"""Drops the repeats that a target does not need, the slowest for their bytes first."""

from collections import Counter
from heapq import heappop, heappush
from typing import NamedTuple

from hlo_opt.rematerialization.evict import Change
from hlo_opt.rematerialization.plan import Copy, Plan, Profile


class _Removal(NamedTuple):
    runs: list[int]  # a repeat, and the earlier ones that only it needed
    seconds: float
    changes: list[Change]


def pruned(plan: Plan, usage: Profile, weights: Profile, target: float) -> Plan:
    """One round. `usage` and `target` count all that is live, in callers too."""
    steps, usage = plan.steps, usage.copy()
    weight_before = [0.0, *weights.cumsum().tolist()]

    def worth(removal: _Removal) -> float:
        added = sum(size * (weight_before[b] - weight_before[a]) for size, a, b in removal.changes)
        return removal.seconds / max(added, 1e-9)

    repeats = filter(plan.is_repeat, range(len(plan.sequence)))
    removals = filter(None, [_removal(plan, run) for run in repeats])
    dropped: set[int] = set()
    touched: set[int] = set()
    for runs, _, changes in sorted(removals, key=worth, reverse=True):
        removed = [plan.sequence[run] for run in runs]
        made = {array for step in removed for array in steps.makes[step]}
        if not touched.isdisjoint(made):
            continue
        first, stop = min(a for _, a, _ in changes), max(b for _, _, b in changes)
        now = usage[first:stop].copy()
        for size, start, end in changes:
            now[start - first : end - first] += size
        now[[run - first for run in runs if first <= run < stop]] = 0
        if ((now <= target) | (now <= usage[first:stop])).all():
            usage[first:stop] = now
            dropped.update(runs)
            touched.update(made, [array for step in removed for array in steps.reads[step]])
    return plan.changed({}, dropped) if dropped else plan


def _removal(plan: Plan, run: int) -> _Removal | None:
    """The readers of the run take the copies before it, unless those are overwritten."""
    changes: list[Change] = []
    for copy in plan.made[run]:
        earlier = plan.copy_at(copy.array, run)
        if copy.reads and earlier.destroyed < run:
            return None
        if copy.reads:
            changes.append((copy.size, earlier.end + 1, run))
    runs, waiting = [], [-run]
    unread: Counter[Copy] = Counter()
    while waiting:
        runs.append(position := -heappop(waiting))
        unread.update(plan.read[position])
        for maker in dict.fromkeys([copy.start for copy in plan.read[position]]):
            if plan.is_repeat(maker) and all(unread[c] == len(c.reads) for c in plan.made[maker]):
                heappush(waiting, -maker)
    gone = set(runs)
    for copy in unread:
        last = max([read for read in copy.reads if read not in gone], default=copy.start)
        changes.append((-copy.size, last + 1, copy.end + 1))
    seconds = sum(plan.steps.seconds[plan.sequence[position]] for position in runs)
    return _Removal(runs, seconds, changes) if changes else None
