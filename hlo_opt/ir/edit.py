"""Adding, cloning and replacing instructions, with the graph and the schedule kept in step.

`Builder` and the built-in passes all create instructions here.
"""

from collections.abc import Callable, Container, Mapping, Sequence
from functools import cached_property

from hlo_opt.diagnostics import HloError
from hlo_opt.ir.attributes import Attributes
from hlo_opt.ir.graph import Computation, Instruction
from hlo_opt.ir.metadata import Metadata
from hlo_opt.ir.module import Module, callees_first
from hlo_opt.ir.names import Names
from hlo_opt.ir.opcodes import OPCODES, OWNS_CALLEE, with_trait
from hlo_opt.ir.shapes import Shape

MAX_ADDED_INSTRUCTIONS = 1_000_000
WIDE = 16  # operands. To look at all of them for each one would be quadratic.
OWNERS = with_trait(OWNS_CALLEE)
_EDGES_PER_INSTRUCTION = 8  # that take about as much memory


def insert(
    computation: Computation,
    name: str,
    opcode: str,
    shape: Shape,
    operands: Sequence[Instruction],
    attributes: Attributes,
    callees: Sequence[Computation] = (),
    metadata: Metadata | None = None,
    before: Instruction | None = None,
) -> Instruction:
    """A new instruction that runs just before `before`.

    Without that it has no place in the schedule, until `HloSchedule.update` gives it one.
    """
    new = Instruction(
        computation, name, opcode, shape, tuple(operands), attributes, tuple(callees), metadata
    )
    if before is not None:
        schedule = computation.module.schedule if computation.module else None
        if schedule is not None and computation in schedule:
            schedule.insertions(computation).setdefault(before, []).append(new)
        else:
            computation.move_before(new, before)
    return new


class Editor:
    """Names what it makes so that it is new to the whole module. Call `finish` at the end."""

    def __init__(self, module: Module) -> None:
        self.module = module
        self._unsettled: dict[Instruction, None] = {}  # replaced, but for their wide users

    @cached_property
    def names(self) -> Names:
        return Names(instruction.name for c in self.module.computations for instruction in c)

    @cached_property
    def _computation_names(self) -> Names:
        return Names(computation.name for computation in self.module.computations)

    def add(
        self,
        like: Instruction,
        opcode: str,
        shape: Shape,
        operands: Sequence[Instruction] = (),
        attributes: Attributes | None = None,
        callees: Sequence[Computation] = (),
        *,
        name: str | None = None,
        into: Computation | None = None,
        before: Instruction | None = None,
    ) -> Instruction:
        """A new instruction with the metadata of `like`, and by default in its computation."""
        attributes = attributes or Attributes(OPCODES[opcode].schema, {})
        name = self.names.fresh(opcode) if name is None else name
        home = into if into is not None else (before or like).parent
        new = insert(
            home, name, opcode, shape, operands, attributes, callees, like.metadata, before
        )
        new.offset = like.offset
        return new

    def clone(
        self,
        old: Instruction,
        operands: Sequence[Instruction],
        *,
        name: str | None = None,
        into: Computation | None = None,
        before: Instruction | None = None,
    ) -> Instruction:
        """A copy without control edges. A fusion or an async start gets a copy of its body too."""
        new = self._copy(old, operands, name and self.names.fresh(name), into, before)
        if old.opcode in OWNERS:
            self.unshare([new], set(callees_first(old.callees)), OWNERS)
        return new

    def take(
        self, old: Instruction, operands: Sequence[Instruction], into: Computation
    ) -> Instruction:
        """A copy with the name and the callees of `old`, whose computation is about to go."""
        return self._copy(old, operands, old.name, into, None)

    def add_computation(self, name: str) -> Computation:
        """An empty one. It needs a root."""
        computation = Computation(self._computation_names.fresh(name))
        self.module.add(computation)
        return computation

    def clone_computation(self, original: Computation) -> Computation:
        """A copy that shares the original's callees, and copies its sequence if it has one."""
        clone = self.add_computation(f"{original.name}.clone")
        clone.attributes, clone.offset = original.attributes, original.offset
        clone.hint = original.hint
        copies = self.copy_into(clone, original, {})
        clone.root = copies[original.root]
        schedule = self.module.schedule
        if schedule is not None and original in schedule:
            schedule.set_sequence(clone, [copies[old] for old in schedule.sequence(original)])
        return clone

    def copy_into(
        self, target: Computation, original: Computation, given: Mapping[Instruction, Instruction]
    ) -> dict[Instruction, Instruction]:
        """Maps each instruction to its copy in `target`, or to what `given` has in its place.

        The copies share the original's callees.
        """
        copies = dict(given)
        for old in original.instructions:
            if old not in given:
                copies[old] = self._copy(old, [copies[o] for o in old.operands], None, target, None)
                for earlier in old.control_predecessors:
                    copies[old].add_control_predecessor(copies[earlier])
        return copies

    def unshare(
        self, sites: list[Instruction], claimed: set[Computation], opcodes: Container[str]
    ) -> None:
        """Let each site call computations that no other has claimed, or else copies of them."""
        # A copy starts out sharing its callees, so its own sites with these opcodes join the list.
        for site in sites:
            callees = []
            for callee in site.callees:
                if callee in claimed:
                    callee = self.clone_computation(callee)
                    sites += [inner for inner in callee.call_sites if inner.opcode in opcodes]
                claimed.add(callee)
                callees.append(callee)
            site.set_callees(callees)

    def schedule_before(self, old: Instruction, made: Sequence[Instruction]) -> None:
        """Let new instructions run, in this order, where `old` does or did."""
        schedule = self.module.schedule
        if schedule is not None and old.parent in schedule:
            schedule.insertions(old.parent).setdefault(old, []).extend(made)
        elif self.module.is_compiled:  # its written order is all that it has
            for new in made:
                old.parent.move_before(new, old)

    def replace(self, old: Instruction, new: Instruction, made: Sequence[Instruction] = ()) -> None:
        """Give the users of `old` to `new`, and delete it. `made` are to run where it ran.

        To rewire a wide user once for each of its operands would be quadratic. So until `settle`
        or `finish`, such a user reads `new` through a barrier, which is what `old` becomes.
        """
        computation = old.parent
        self.schedule_before(old, made)
        narrow = [user for user in old.users if len(user.operands) <= WIDE]
        if len(narrow) == len(old.users) or old.has_control_edges:
            computation.replace(old, new)
            return
        for user in narrow:
            user.set_operands([new if operand is old else operand for operand in user.operands])
        if old is computation.root:
            computation.root = new
        old.opcode, old.attributes = "opt-barrier", Attributes(OPCODES["opt-barrier"].schema, {})
        old.set_callees(())
        old.set_operands([new])
        self._unsettled[old] = None

    def settle(self, user: Instruction) -> None:
        """Do this before looking at the operands of a wide instruction."""
        old, barriers = user.operands, self._unsettled
        if barriers.keys().isdisjoint(old):
            return
        user.set_operands([o.operands[0] if o in barriers else o for o in old])
        for operand in old:
            if operand in barriers and not operand.users:
                del barriers[operand]
                user.parent.remove(operand)

    def finish(self) -> None:
        left: dict[Computation, dict[Instruction, Instruction]] = {}
        for barrier in self._unsettled:
            if barrier in barrier.parent:
                left.setdefault(barrier.parent, {})[barrier] = barrier.operands[0]
        for computation, replacements in left.items():
            self.replace_all(computation, replacements)
        self._unsettled = {}

    def replace_all(
        self, computation: Computation, replacements: Mapping[Instruction, Instruction]
    ) -> None:
        """Replace and delete each key at once. Its replacement may be a key too."""
        computation.redirect(replacements)
        for old in replacements:
            self.schedule_before(old, ())
            computation.remove(old)

    def _copy(
        self,
        old: Instruction,
        operands: Sequence[Instruction],
        name: str | None,
        into: Computation | None,
        before: Instruction | None,
    ) -> Instruction:
        name = name or self.names.fresh(old.name)
        parts = old.opcode, old.shape, operands, old.attributes, old.callees
        new = self.add(old, *parts, name=name, into=into, before=before)
        new.hint = old.hint
        return new


def require_room(
    computations: Sequence[Computation], copies_callees: Callable[[Instruction], bool], job: str
) -> None:
    """Refuse to give each of some callers a copy of its own, if the copies would be too many.

    They are counted beforehand, since a tree of calls can be exponentially larger than its graph.
    `computations` come after their callees.
    """
    own_copies = dict.fromkeys(computations, 0)
    shared: set[Computation] = set()
    added = 0
    for computation in reversed(computations):
        copies = max(own_copies[computation] + (computation in shared), 1)
        if copies > 1:
            edges = [len(instruction.predecessors) for instruction in computation.instructions]
            added += (copies - 1) * sum(1 + count // _EDGES_PER_INSTRUCTION for count in edges)
        if added > MAX_ADDED_INSTRUCTIONS:
            raise HloError(
                f"{job} would add more than {MAX_ADDED_INSTRUCTIONS:,} instructions;"
                f" '{computation.name}' would be copied {copies:,} times",
                computation.offset,
            )
        for site in computation.call_sites:
            if copies_callees(site):
                for callee in site.callees:
                    own_copies[callee] += copies
            else:
                shared.update(site.callees)
