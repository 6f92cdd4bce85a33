"""Two ways to improve an order by moving only the instructions that cannot do harm."""

from collections.abc import Iterable, Iterator, Sequence

from hlo_opt.scheduling.items import Items


def lazy(items: Items, order: Sequence[int]) -> list[int]:
    """Put off each instruction that makes at least as much as it would keep alive by waiting.

    The order is rebuilt from its end.
    """
    sizes, users, uses, made = items.sizes, items.users, items.uses, items.made
    predecessors, fixed = items.predecessors, items.keeps_its_turn
    is_live = items.escapes.copy()
    margins = made.copy()  # less the items that nothing later keeps alive
    for size, item_users, live in zip(sizes, users, is_live, strict=True):
        for user in () if live else item_users:
            margins[user] -= size
    waiting = [*map(len, items.successors)]
    ready: list[int] = []
    result = []
    for number in _in_turn(reversed(order), ready, items.count):
        result.append(number)
        for item in uses[number]:
            if not is_live[item]:
                is_live[item] = True
                for user in users[item]:
                    margins[user] += sizes[item]
                    if not waiting[user] and margins[user] >= 0 and user not in fixed:
                        ready.append(user)
        for earlier in predecessors[number]:
            waiting[earlier] -= 1
            if not waiting[earlier] and margins[earlier] >= 0 and earlier not in fixed:
                ready.append(earlier)
    result.reverse()
    return result


def eager(items: Items, order: Sequence[int]) -> list[int]:
    """Run at once each instruction that frees at least as much as it makes."""
    sizes, uses, escapes = items.sizes, items.uses, items.escapes
    successors, fixed = items.successors, items.keeps_its_turn
    users_left = [*map(len, items.users)]
    user_sums = [*map(sum, items.users)]  # once one user is left, this is that user
    margins = [-made for made in items.made]
    for size, left, user, stays in zip(sizes, users_left, user_sums, escapes, strict=True):
        if left == 1 and not stays:
            margins[user] += size
    waiting = [*map(len, items.predecessors)]
    ready: list[int] = []
    result = []
    # Parameters and constants go first, or their users would have to wait for their turns.
    free = [number for number in order if not waiting[number] and not items.made[number]]
    for number in _in_turn((*free, *order), ready, items.count):
        result.append(number)
        for later in successors[number]:
            waiting[later] -= 1
            if not waiting[later] and margins[later] >= 0 and later not in fixed:
                ready.append(later)
        for item in uses[number]:
            users_left[item] -= 1
            user_sums[item] -= number
            if users_left[item] == 1 and not escapes[item]:
                user = user_sums[item]
                margins[user] += sizes[item]
                if not waiting[user] and margins[user] >= 0 and user not in fixed:
                    ready.append(user)
    return result


def _in_turn(turns: Iterable[int], ready: list[int], count: int) -> Iterator[int]:
    """Each instruction once: in its turn, or as soon as the caller adds it to `ready`."""
    placed = [False] * count
    for next_in_turn in turns:
        ready.append(next_in_turn)
        while ready:
            number = ready.pop()
            if not placed[number]:
                placed[number] = True
                yield number
