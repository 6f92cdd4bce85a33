"""A flow network and its minimum cut.

SciPy has one too, but it takes only 32-bit capacities, and importing it takes as long as all the
cuts of a large model.
"""

from collections import defaultdict
from collections.abc import Iterable

SOURCE, SINK = 0, 1
# Real computations need under ten. A limit keeps the time linear, at worst for a dearer cut.
_MAX_WAVES = 100


class Network:
    def __init__(self) -> None:
        self._spare: dict[int, dict[int, int]] = defaultdict(dict)  # capacity, by tail and head
        self._excess: dict[int, int] = defaultdict(int)  # flow that has come no further

    def link(self, tail: int, head: int, capacity: int) -> None:
        if tail == SINK or head in (SOURCE, tail):
            return
        if tail == SOURCE:
            self._excess[head] += capacity
        else:
            self._spare[tail][head] = self._spare[tail].get(head, 0) + capacity
            self._spare[head].setdefault(tail, 0)

    def source_side(self, preferred: Iterable[int]) -> set[int]:
        """Of the minimum cuts, the smallest side that has all that it can of `preferred`."""
        ranks = self._ranks()
        for _ in range(_MAX_WAVES):
            if not self._push(ranks):
                break
            ranks = self._ranks()
        stuck = [node for node, excess in self._excess.items() if excess]
        side = {SOURCE, *preferred, *stuck} - ranks.keys()
        pending = list(side)
        while pending:
            for head, spare in self._spare[pending.pop()].items():
                if spare and head not in side:
                    side.add(head)
                    pending.append(head)
        return side

    def _ranks(self) -> dict[int, int]:
        """The nodes from which more can flow to the sink, numbered from the nearest."""
        spare, queue, ranks = self._spare, [SINK], {SINK: 0}
        for head in queue:
            for tail in spare[head]:
                if tail not in ranks and spare[tail][head]:
                    ranks[tail] = len(queue)
                    queue.append(tail)
        return ranks

    def _push(self, ranks: dict[int, int]) -> bool:
        """One wave: from the furthest on, each hands its excess to nearer ones. Did any move?"""
        spare, excess, moved = self._spare, self._excess, False
        for tail, rank in reversed(ranks.items()):
            for head, room in spare[tail].items() if excess[tail] else ():
                if room and ranks.get(head, rank) < rank and (amount := min(room, excess[tail])):
                    spare[tail][head] -= amount
                    spare[head][tail] += amount
                    excess[tail] -= amount
                    excess[head] += amount
                    moved = True
        return moved
