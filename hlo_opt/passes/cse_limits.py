"""Where CSE must leave two equal instructions apart: domains and async pairs."""

from collections.abc import Callable, Container, Sequence

from hlo_opt.ir.asynchronous import LEAVES_OPEN, TAKES_UP
from hlo_opt.ir.graph import Instruction
from hlo_opt.ir.traversal import post_order


def have_the_same_end(
    duplicate: Instruction,
    survivor: Instruction,
    merged: Container[Instruction],
    will_merge: Callable[[Instruction, Instruction], bool],
) -> bool:
    """Two starts may merge only if their ends will, since a start has exactly one."""
    while duplicate.opcode.endswith(LEAVES_OPEN):
        ends = [user for user in survivor.users if user not in merged]
        if len(duplicate.users) != 1 or len(ends) != 1:
            return not duplicate.users
        (duplicate,), (survivor,) = duplicate.users, ends
        if not (duplicate.opcode.endswith(TAKES_UP) and will_merge(duplicate, survivor)):
            return False
    return True


def domain_regions(instructions: Sequence[Instruction]) -> dict[Instruction, Instruction]:
    """For each instruction, the first of those that it is joined to without crossing a `domain`."""
    regions: dict[Instruction, Instruction] = {}
    if "domain" not in [instruction.opcode for instruction in instructions]:
        return regions

    def unseen_neighbours(member: Instruction) -> list[Instruction]:
        found = [n for n in (*member.operands, *member.users) if n.opcode != "domain"]
        found = [neighbour for neighbour in dict.fromkeys(found) if neighbour not in regions]
        regions.update(dict.fromkeys(found, regions[member]))
        return found

    for first in instructions:
        if first.opcode != "domain" and regions.setdefault(first, first) is first:
            post_order([first], unseen_neighbours)
    return regions
