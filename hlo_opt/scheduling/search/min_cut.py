"""Chooses what runs before the peak, so that the fewest bytes are live across it.

That is a minimum cut. SciPy can find one too, but it takes only 32-bit capacities, and importing it
takes as long as all the cuts of a large model.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from hlo_opt.ir.traversal import post_order
from hlo_opt.scheduling.search.view import BEFORE, BufferView

SOURCE, SINK = 0, 1
# Real computations need under ten. A limit keeps the time linear, at worst for a larger cut.
_MAX_WAVES = 100


class Cut:
    """Around the instruction at `position` of `order`."""

    def __init__(self, view: BufferView, order: Sequence[int], position: int) -> None:
        self._view, self._order, self._position = view, order, position
        # Its ancestors must have finished and it must not. The others each get a node.
        self._nodes = nodes = [*range(2, view.count + 2), SOURCE]  # the last is BEFORE's
        pivot = order[position]
        for side, edges, others in (
            (SOURCE, view.predecessors, reversed(order[: position + 1])),
            (SINK, view.successors, iter(order[position:])),
        ):
            nodes[pivot] = side
            for number in others:
                if nodes[number] == side:
                    for neighbour in edges[number]:
                        nodes[neighbour] = side
        self._finished = {BEFORE, *order[:position]}

    def most_to_gain(self) -> int:
        """The bytes that are live at the instruction, and that some other order would not hold."""
        view, nodes, finished = self._view, self._nodes, self._finished
        total = 0
        for size, definer, users, escapes in zip(
            view.sizes, view.definers, view.users, view.escapes, strict=True
        ):
            if definer in finished and (escapes or not finished.issuperset(users)):
                is_needed_later = escapes or SINK in map(nodes.__getitem__, users)
                if not (nodes[definer] == SOURCE and is_needed_later):
                    total += size
        return total

    def reordered(self) -> list[int]:
        """The order with the cheapest set first, moved as little as it can be."""
        view, order, position = self._view, self._order, self._position
        finished = self._cheapest()
        early = [number for number in order[:position] if number in finished]
        late = [number for number in order[position:] if number not in finished]
        delayed = [number for number in order[:position] if number not in finished]
        advanced = [number for number in order[position:] if number in finished]
        # What is delayed waits for its first user; what is advanced follows its last operand.
        head = _weave(early[::-1], advanced[::-1], view.successors)[::-1]
        return head + _weave(late, delayed, view.predecessors)

    def _cheapest(self) -> set[int]:
        view, nodes, network = self._view, self._nodes, Network()
        unbounded = sum(view.sizes) + 1
        # An instruction needs its predecessors.
        for node, predecessors in zip(nodes, view.predecessors, strict=False):
            for earlier in () if node in (SOURCE, SINK) else predecessors:
                network.link(node, nodes[earlier], unbounded)
        # A buffer costs its size if its definer has finished and a user has not.
        for buffer, (size, definer, users, escapes) in enumerate(
            zip(view.sizes, view.definers, view.users, view.escapes, strict=True), len(nodes) + 1
        ):
            needs = [nodes[user] for user in users]
            if escapes or SINK in needs:
                network.link(nodes[definer], SINK, size)
            elif len(needs) == 1:
                network.link(nodes[definer], needs[0], size)
            elif nodes[definer] != SINK:
                network.link(nodes[definer], buffer, size)
                for user in needs:
                    network.link(buffer, user, unbounded)
        side = network.source_side(map(nodes.__getitem__, self._finished))
        return {number for number in range(view.count) if nodes[number] in side}


def _weave(fixed: list[int], loose: list[int], needs: Sequence[Sequence[int]]) -> list[int]:
    """`fixed` in order, each of `loose` just before the first that needs it, and the rest last."""
    if not loose:
        return fixed
    ranks = {number: rank for rank, number in enumerate(loose)}
    return post_order(
        fixed + loose, lambda number: sorted(ranks.keys() & needs[number], key=ranks.__getitem__)
    )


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
