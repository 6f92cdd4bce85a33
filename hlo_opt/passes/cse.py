"""Common subexpression elimination.

Two instructions are the same if all but their names and metadata is equal, and their operands are
the same. The later one's users then move to the earlier one, so whole repeated expressions fold in
one sweep. Nothing merges across computations, effects or control edges.
"""

from collections import Counter
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass
from functools import cache

from hlo_opt.analysis.legality import Legality
from hlo_opt.ir.attributes import Attributes
from hlo_opt.ir.equality import Structures, instruction_key
from hlo_opt.ir.fusions import fusions_by_body, keep_operands
from hlo_opt.ir.graph import Computation, Instruction
from hlo_opt.ir.module import Module, callees_first
from hlo_opt.ir.opcodes import CONTINUING_OPCODES, SAME_STORAGE_OPCODES, STARTING_OPCODES
from hlo_opt.ir.schedule import running_order
from hlo_opt.ir.traversal import post_order
from hlo_opt.passes.framework.base import Outcome, Pass, option, rounds

KEPT = "kept for "  # starts the facts that count the duplicates which stay
# Instructions that differ only in these do not merge, but users think of them as duplicates.
_LABELS = "channel_id", "sharding", "frontend_attributes"


@dataclass(frozen=True)
class Cse(Pass):
    """Merge instructions that compute the same value."""

    name = "cse"
    layout_sensitive: bool = option(False, "Keep instructions whose layouts differ.")

    def run(self, module: Module) -> Outcome:
        counts: Counter[str] = Counter()
        for _ in rounds(module, self.name):
            legality = Legality(module).look_at_storage()
            sweep = _Sweep(legality, self.layout_sensitive)
            # Callees first, so that callers are compared by what their callees have become.
            for computation in callees_first(module.computations):
                sweep.run(computation, running_order(module.schedule, computation))
            counts += sweep.counts
            # A body with fewer parameters may hold new duplicates.
            fusions = set(filter(legality.can_merge_parameters, sweep.fusions_with_merged_operands))
            if not (merged := _merge_parameters(module, fusions)):
                break
            counts["merged"] += merged
            if module.schedule is not None:
                module.schedule.update()
        changed, facts = Outcome.of_counts(counts)
        return Outcome(changed, {**facts, **{KEPT + why: n for why, n in sweep.kept.most_common()}})


class _Sweep:
    def __init__(self, legality: Legality, layout_sensitive: bool) -> None:
        self.counts: Counter[str] = Counter()
        self.kept: Counter[str] = Counter()  # by reason
        self.fusions_with_merged_operands: dict[Instruction, None] = {}
        self._legality = legality
        self._layout_sensitive = layout_sensitive
        self._structure = Structures().number
        self._unlabelled = cache(_unlabelled)
        self._iotas: dict[Instruction, Hashable] = {}
        # For one computation:
        self._firsts: dict[Hashable, Instruction] = {}  # by a key without layouts and labels
        self._survivors: dict[Hashable, Instruction] = {}  # of those that have duplicates
        self._merged: dict[Instruction, Instruction] = {}
        self._regions: dict[Instruction, Instruction] = {}

    def run(self, computation: Computation, order: Sequence[Instruction]) -> None:
        candidates = [instruction for instruction in order if instruction.opcode != "parameter"]
        if len(candidates) < 2:
            return
        self._firsts, self._survivors, self._merged = {}, {}, {}
        self._regions = _domain_regions(candidates)
        iotas, merged = self._iotas, self._merged
        # The sole user of a value cannot have a duplicate, until that value gains users. This
        # spares most instructions, and most callees, from being compared at all.
        only_users: dict[Instruction, Instruction] = {}
        for instruction in candidates:
            # Each user is rewired once, in its turn, however many of its operands have merged.
            for operand in instruction.operands:
                if operand in merged:
                    self._rewire(instruction, merged)
                    for gainer in filter(only_users.__contains__, instruction.operands):
                        sole_user = only_users.pop(gainer)
                        self._firsts.setdefault(self._key(sole_user), sole_user)
                    break
            opcode, operands = instruction.opcode, instruction.operands
            if opcode == "fusion" and instruction.shape.is_tuple:
                self._read_first_of_equal_outputs(instruction)
            elif opcode == "iota" and not instruction.has_control_edges:
                iotas[instruction] = instruction_key(instruction, (), self._structure)
            takes_iota = bool(iotas) and not iotas.keys().isdisjoint(operands)
            for operand in () if takes_iota else operands:
                if len(operand.users) == 1:
                    only_users[operand] = instruction
                    break
            else:
                key = self._key(instruction)
                first = self._firsts.setdefault(key, instruction)
                if first is not instruction and (why := self._merge(instruction, first, key)):
                    self.kept[why] += 1
                if takes_iota and instruction not in merged:
                    self._share_iotas(instruction)
        computation.root = merged.get(computation.root, computation.root)
        for duplicate in merged:
            computation.remove(duplicate)
            self._drop_unused_iotas(duplicate.operands)
        self.counts["merged"] += len(merged)

    def _rewire(self, user: Instruction, merged: dict[Instruction, Instruction]) -> None:
        old = user.operands
        user.set_operands(map(merged.get, old, old))
        if user.opcode == "fusion" and len(set(user.operands)) < len(set(old)):
            self.fusions_with_merged_operands[user] = None

    def _key(self, instruction: Instruction) -> Hashable:
        # Iotas stay apart, but equal ones count as one operand.
        operands: tuple[Hashable, ...] = instruction.operands
        if not self._iotas.keys().isdisjoint(operands):
            operands = (*map(self._iotas.get, instruction.operands, operands),)
        attributes = self._unlabelled(instruction.attributes)
        return instruction_key(instruction, operands, self._structure, False, True, attributes)

    def _merge(self, duplicate: Instruction, first: Instruction, key: Hashable) -> str | None:
        """Merge it into an earlier one with that key, or return the reason that it stays."""
        legality = self._legality
        if why := legality.why_never_merged(duplicate):
            return why
        self._offer(first, key)
        for exact_key in self._exact_keys(duplicate, key):
            if survivor := self._survivors.get(exact_key):
                why = legality.why_not_replaced(duplicate, survivor, tiles=False)
                if not (why := why or self._why_ends_differ(duplicate, survivor)):
                    self._merged[duplicate] = survivor
                    legality.note_replaced(duplicate, survivor)
                    return None
        self._offer(duplicate, key)
        return why or self._difference(duplicate, first)

    def _offer(self, survivor: Instruction, key: Hashable) -> None:
        legality = self._legality
        if legality.why_never_merged(survivor):
            return
        # One that only names storage can still take the place of another name for the same.
        if survivor.opcode in SAME_STORAGE_OPCODES or not legality.why_not_read_later(survivor):
            for exact_key in self._exact_keys(survivor, key):
                self._survivors.setdefault(exact_key, survivor)

    def _exact_keys(self, instruction: Instruction, key: Hashable) -> list[Hashable]:
        """In any layout, if that is allowed, and then in its own."""
        region = None if instruction.operands else self._regions.get(instruction)
        exact = key, instruction.attributes.key, region
        return [exact] * (not self._layout_sensitive) + [(exact, instruction.shape)]

    def _difference(self, duplicate: Instruction, first: Instruction) -> str:
        labels = (k for k in _LABELS if duplicate.attributes.get(k) != first.attributes.get(k))
        return (
            next(labels, None)
            or self._legality.why_never_merged(first)
            or self._legality.why_not_read_later(first)
            or ("domain" if duplicate.shape is first.shape else "layout")
        )

    def _why_ends_differ(self, duplicate: Instruction, survivor: Instruction) -> str | None:
        """Two starts may merge only if their ends will, since a start has exactly one."""
        while duplicate.opcode in STARTING_OPCODES and duplicate.users:
            ends = [user for user in survivor.users if user not in self._merged]
            if len(duplicate.users) != 1 or len(ends) != 1:
                return "async pair"
            (duplicate,), (survivor,) = duplicate.users, ends
            pair = duplicate, survivor
            keys = {instruction_key(end, end.operands[1:], self._structure) for end in pair}
            if duplicate.opcode not in CONTINUING_OPCODES or len(keys) > 1:
                return "async pair"
            if any(map(self._legality.why_never_merged, pair)):
                return "async pair"
        return None

    def _share_iotas(self, instruction: Instruction) -> None:
        """Of equal iotas that feed one instruction, use the leftmost."""
        legality, old = self._legality, instruction.operands
        leftmost: dict[Hashable, Instruction] = {}
        new = tuple(leftmost.setdefault(self._iotas.get(o, o), o) for o in old)
        if new == old or legality.why_never_merged(instruction):
            return
        if all(a is b or legality.are_interchangeable(a, b) for a, b in zip(old, new, strict=True)):
            instruction.set_operands(new)
            self.counts["iotas shared"] += 1
            self._drop_unused_iotas(old)

    def _drop_unused_iotas(self, operands: Sequence[Instruction]) -> None:
        for operand in operands:
            if operand in self._iotas and not operand.users and operand is not operand.parent.root:
                operand.parent.remove(operand)
                del self._iotas[operand]

    def _read_first_of_equal_outputs(self, fusion: Instruction) -> None:
        """Where a fusion returns one value twice, read the first. DCE drops the other."""
        root = fusion.callees[0].root
        if root.opcode != "tuple" or not self._legality.can_merge_outputs(fusion):
            return
        firsts: dict[Hashable, int] = {}
        outputs = zip(root.operands, fusion.shape.elements, strict=False)
        first_of = {n: firsts.setdefault(output, n) for n, output in enumerate(outputs)}
        for read in [user for user in fusion.users if user.opcode == "get-tuple-element"]:
            index = read.attributes["index"]
            if first_of.get(index, index) != index:
                read.attributes = read.attributes.replace(index=first_of[index])
                self.counts["fusion outputs shared"] += 1


def _merge_parameters(module: Module, fusions: Collection[Instruction]) -> int:
    """Let each of these fusions take a repeated operand once."""
    count = 0
    for body, fusion in fusions_by_body(module).items() if fusions else ():
        if fusion in fusions:
            parameters = body.parameters
            firsts: dict[Hashable, int] = {}
            duplicates: dict[Instruction, Instruction] = {}
            for number, pair in enumerate(zip(fusion.operands, parameters, strict=True)):
                operand, parameter = pair
                attributes = parameter.attributes.replace(number=0).key
                key = (
                    number
                    if parameter.has_control_edges
                    else (operand, parameter.shape, attributes)
                )
                if firsts.setdefault(key, number) != number:
                    duplicates[parameter] = parameters[firsts[key]]
            count += len(duplicates)
            body.redirect(duplicates)
            keep_operands(fusion, list(firsts.values()))
    return count


def _unlabelled(attributes: Attributes) -> Hashable:
    if not any(label in attributes for label in _LABELS):
        return attributes.key
    return attributes.replace(**dict.fromkeys(_LABELS)).key


def _domain_regions(instructions: Sequence[Instruction]) -> dict[Instruction, Instruction]:
    """For each instruction, the first of those that it is joined to without crossing a `domain`."""
    regions: dict[Instruction, Instruction] = {}
    if "domain" not in [instruction.opcode for instruction in instructions]:
        return regions

    def unseen_neighbours(instruction: Instruction) -> list[Instruction]:
        found = [n for n in (*instruction.operands, *instruction.users) if n.opcode != "domain"]
        found = [neighbour for neighbour in dict.fromkeys(found) if neighbour not in regions]
        regions.update(dict.fromkeys(found, regions[instruction]))
        return found

    for first in instructions:
        if first.opcode != "domain" and regions.setdefault(first, first) is first:
            post_order([first], unseen_neighbours)
    return regions
