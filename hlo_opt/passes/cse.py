"""Common subexpression elimination.

Two instructions are the same if all but their names and metadata is equal, and their operands are
the same. The later one's users then move to the earlier one, so whole repeated expressions fold in
one sweep. Nothing merges across computations, effects or control edges.
"""

from collections import Counter
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass

from hlo_opt.analysis.effects import with_effects
from hlo_opt.ir.equality import Structures, instruction_key
from hlo_opt.ir.fusions import fusions_by_body, keep_operands
from hlo_opt.ir.graph import Computation, Instruction
from hlo_opt.ir.module import Module, callees_first
from hlo_opt.ir.schedule import running_order
from hlo_opt.passes.base import Outcome, Pass, option
from hlo_opt.passes.cse_limits import domain_regions, have_the_same_end
from hlo_opt.passes.layouts import Layouts
from hlo_opt.passes.rounds import rounds

_NEVER_MERGED = frozenset({"after-all", "add-dependency"})
# Others without operands are cheap to make again, and would only be kept alive for longer.
_MERGED_WITHOUT_OPERANDS = frozenset({"constant", "partition-id", "replica-id"})


@dataclass(frozen=True)
class Cse(Pass):
    """Merge instructions that compute the same value."""

    name = "cse"
    layout_sensitive: bool = option(False, "Keep instructions whose layouts differ.")

    def run(self, module: Module) -> Outcome:
        effects = with_effects(module)
        counts: Counter[str] = Counter()
        for _ in rounds(module, self.name):
            sweep = _Sweep(module, effects, self.layout_sensitive)
            # Callees first, so that callers are compared by what their callees have become.
            for computation in callees_first(module.computations):
                order = running_order(module.schedule, computation)
                sweep.run(computation, [i for i in order if i in computation] if counts else order)
            counts += sweep.counts
            # A body with fewer parameters may hold new twins.
            if not (merged := _merge_parameters(module, sweep.fusions_with_merged_operands)):
                break
            counts["merged"] += merged
        return Outcome.of_counts(counts)


class _Sweep:
    def __init__(self, module: Module, effects: set[Instruction], layout_sensitive: bool) -> None:
        self.counts: Counter[str] = Counter()
        self.fusions_with_merged_operands: dict[Instruction, None] = {}
        self._layouts = Layouts(module, keeps_tiles=False)
        self._effects = effects
        self._layout_sensitive = layout_sensitive
        self._structure = Structures().number
        self._iotas: dict[Instruction, Hashable] = {}
        self._survivors: dict[Hashable, Instruction] = {}
        self._regions: dict[Instruction, Instruction] = {}

    def run(self, computation: Computation, order: Sequence[Instruction]) -> None:
        candidates = [member for member in order if member.opcode != "parameter"]
        if len(candidates) < 2:
            return
        self._survivors = {}
        self._regions = domain_regions(candidates)
        iotas = self._iotas
        merged: dict[Instruction, Instruction] = {}
        # An operand's only user has no twin yet, so it needs no key until that operand gains users.
        # This spares most instructions, and most callees, from being compared at all.
        only_users: dict[Instruction, Instruction] = {}
        for instruction in candidates:
            # Each user is rewired once, in its turn, however many of its operands have merged.
            for operand in instruction.operands:
                if operand in merged:
                    self._rewire(instruction, merged)
                    for gainer in filter(only_users.__contains__, instruction.operands):
                        self._survivor_for(only_users.pop(gainer))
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
                survivor = self._survivor_for(instruction)
                if survivor is not instruction and have_the_same_end(
                    instruction, survivor, merged, self._merge_if_their_operand_does
                ):
                    merged[instruction] = survivor
                elif takes_iota and self._may_merge(instruction):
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

    def _survivor_for(self, instruction: Instruction) -> Instruction:
        """The first that is the same as `instruction`, which may be itself."""
        if not self._may_merge(instruction):
            return instruction
        # Iotas stay apart, but equal ones count as one operand.
        operands: tuple[Hashable, ...] = instruction.operands
        if not self._iotas.keys().isdisjoint(operands):
            operands = (*map(self._iotas.get, instruction.operands, operands),)
        key = instruction_key(
            instruction, operands, self._structure, self._layout_sensitive, commutative=True
        )
        if self._regions and not operands:
            key = key, self._regions.get(instruction)
        survivor = self._survivors.setdefault(key, instruction)
        if survivor is not instruction and not self._layouts.can_replace(instruction, survivor):
            return self._survivors.setdefault((key, instruction.shape), instruction)
        return survivor

    def _may_merge(self, instruction: Instruction) -> bool:
        if (
            instruction.opcode in _NEVER_MERGED
            or instruction.has_control_edges
            or instruction in self._effects
        ):
            return False
        marks = instruction.attributes["frontend_attributes"]
        if marks and "MUST_FUSE" in dict(marks):
            return False
        return (
            bool(instruction.operands)
            or instruction.opcode in _MERGED_WITHOUT_OPERANDS
            or "_xla_cse_safe_zero_operand" in dict(marks)
        )

    def _merge_if_their_operand_does(self, a: Instruction, b: Instruction) -> bool:
        first, second = (instruction_key(i, i.operands[1:], self._structure) for i in (a, b))
        return first == second and self._may_merge(a) and self._may_merge(b)

    def _share_iotas(self, instruction: Instruction) -> None:
        """Of equal iotas that feed one instruction, use the leftmost."""
        leftmost: dict[Hashable, Instruction] = {}
        old = instruction.operands
        new = tuple(leftmost.setdefault(self._iotas.get(o, o), o) for o in old)
        if new != old:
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
        if root.opcode != "tuple" or "output_to_operand_aliasing" in fusion.attributes:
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
        # A custom kernel, and an alias, refer to operands by position.
        is_custom = fusion.attributes["kind"] == "kCustom"
        is_fixed = is_custom or "output_to_operand_aliasing" in fusion.attributes
        if fusion in fusions and not is_fixed:
            parameters = body.parameters
            firsts: dict[Hashable, int] = {}
            twins: dict[Instruction, Instruction] = {}
            for number, pair in enumerate(zip(fusion.operands, parameters, strict=True)):
                operand, parameter = pair
                attributes = parameter.attributes.replace(number=0).key
                key = (
                    number
                    if parameter.has_control_edges
                    else (operand, parameter.shape, attributes)
                )
                if firsts.setdefault(key, number) != number:
                    twins[parameter] = parameters[firsts[key]]
            count += len(twins)
            body.redirect(twins)
            keep_operands(fusion, list(firsts.values()))
    return count
