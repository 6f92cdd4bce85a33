"""The cheapest set of instructions to have finished when a given one runs, as a minimum cut."""

from collections.abc import Sequence

from hlo_opt.ir.traversal import post_order
from hlo_opt.scheduling.items import BEFORE, Items
from hlo_opt.scheduling.network import SINK, SOURCE, Network


class Cut:
    """Around the instruction at `position` of `order`."""

    def __init__(self, items: Items, order: Sequence[int], position: int) -> None:
        self._items, self._order, self._position = items, order, position
        # Its ancestors must have finished and it must not. The others each get a node.
        self._nodes = nodes = [*range(2, items.count + 2), SOURCE]  # the last is BEFORE's
        pivot = order[position]
        for side, edges, others in (
            (SOURCE, items.predecessors, reversed(order[: position + 1])),
            (SINK, items.successors, iter(order[position:])),
        ):
            nodes[pivot] = side
            for number in others:
                if nodes[number] == side:
                    for neighbour in edges[number]:
                        nodes[neighbour] = side
        self._finished = {BEFORE, *order[:position]}

    def most_to_gain(self) -> int:
        """The bytes that are live at the instruction, and that some other order would not hold."""
        items, nodes, finished = self._items, self._nodes, self._finished
        total = 0
        for size, maker, users, escapes in zip(
            items.sizes, items.makers, items.users, items.escapes, strict=True
        ):
            if maker in finished and (escapes or not finished.issuperset(users)):
                is_needed_later = escapes or SINK in map(nodes.__getitem__, users)
                if not (nodes[maker] == SOURCE and is_needed_later):
                    total += size
        return total

    def reordered(self) -> list[int]:
        """The order with the cheapest set first, moved as little as it can be."""
        items, order, position = self._items, self._order, self._position
        finished = self._cheapest()
        early = [number for number in order[:position] if number in finished]
        late = [number for number in order[position:] if number not in finished]
        delayed = [number for number in order[:position] if number not in finished]
        advanced = [number for number in order[position:] if number in finished]
        # What is delayed waits for its first user; what is advanced follows its last operand.
        head = _weave(early[::-1], advanced[::-1], items.successors)[::-1]
        return head + _weave(late, delayed, items.predecessors)

    def _cheapest(self) -> set[int]:
        items, nodes, network = self._items, self._nodes, Network()
        unbounded = sum(items.sizes) + 1
        # An instruction needs its predecessors.
        for node, predecessors in zip(nodes, items.predecessors, strict=False):
            for earlier in () if node in (SOURCE, SINK) else predecessors:
                network.link(node, nodes[earlier], unbounded)
        # An item costs its size if its maker has finished and a user has not.
        for item, (size, maker, users, escapes) in enumerate(
            zip(items.sizes, items.makers, items.users, items.escapes, strict=True), len(nodes) + 1
        ):
            needs = [nodes[user] for user in users]
            if escapes or SINK in needs:
                network.link(nodes[maker], SINK, size)
            elif len(needs) == 1:
                network.link(nodes[maker], needs[0], size)
            elif nodes[maker] != SINK:
                network.link(nodes[maker], item, size)
                for user in needs:
                    network.link(item, user, unbounded)
        side = network.source_side(map(nodes.__getitem__, self._finished))
        return {number for number in range(items.count) if nodes[number] in side}


def _weave(fixed: list[int], loose: list[int], needs: Sequence[Sequence[int]]) -> list[int]:
    """`fixed` in order, each of `loose` just before the first that needs it, and the rest last."""
    if not loose:
        return fixed
    ranks = {number: rank for rank, number in enumerate(loose)}
    return post_order(
        fixed + loose, lambda number: sorted(ranks.keys() & needs[number], key=ranks.__getitem__)
    )
