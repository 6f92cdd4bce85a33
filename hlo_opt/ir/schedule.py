"""The order in which each computation's instructions run."""

import heapq
from collections import deque
from collections.abc import Iterable, Sequence

from hlo_opt.diagnostics import HloError, require_type
from hlo_opt.ir.graph import Computation, Insertions, Instruction, is_in_order, with_insertions
from hlo_opt.ir.module import Module


class HloSchedule:
    """A sequence of instructions for each computation of a module, except the bodies of fusions.

    Assign it to `module.schedule` to make it the module's own.
    """

    def __init__(self, module: Module) -> None:
        require_type("module", module, Module, "a Module")
        self.module = module
        self._lists: dict[Computation, list[Instruction]] = {}
        self._insertions: dict[Computation, Insertions] = {}

    @property
    def _sequences(self) -> dict[Computation, list[Instruction]]:
        while self._insertions:
            computation, insertions = self._insertions.popitem()
            sequence = self._lists[computation]
            sequence[:] = with_insertions(sequence, insertions, computation)
        return self._lists

    def insertions(self, computation: Computation) -> Insertions:
        """For `ir/edit.py` to add to. Once it has asked, deleted instructions go by themselves."""
        return self._insertions.setdefault(computation, {})

    @classmethod
    def as_written(cls, module: Module) -> "HloSchedule":
        """The schedule that runs each computation's instructions in their written order."""
        schedule = cls(module)
        fused, _ = schedule._callees()
        schedule._lists = {c: list(c.instructions) for c in module.computations if c not in fused}
        return schedule

    def __contains__(self, computation: Computation) -> bool:
        return computation in self._lists

    @property
    def computations(self) -> tuple[Computation, ...]:
        """Those that have a sequence."""
        return tuple(self._sequences)

    def sequence(self, computation: Computation) -> list[Instruction]:
        if computation not in self._sequences:
            raise HloError(f"computation '{computation.name}' has no sequence")
        return self._sequences[computation]

    def get_or_create_sequence(self, computation: Computation) -> list[Instruction]:
        """The sequence, started empty if there was none. Changing the list changes the schedule."""
        self._require(computation)
        return self._sequences.setdefault(computation, [])

    def set_sequence(self, computation: Computation, instructions: Iterable[Instruction]) -> None:
        self._require(computation)
        self._sequences[computation] = list(instructions)

    def verify(self) -> None:
        """Raise HloError unless each computation that runs has a complete and valid sequence."""
        fused, called = self._callees()
        for computation, sequence in self._sequences.items():
            if computation not in self.module or computation in fused:
                reason = "is a fusion's body" if computation in fused else "is not in the module"
                raise HloError(f"computation '{computation.name}' has a sequence, but {reason}")
            _verify_sequence(computation, sequence)
        for computation in self.module.computations:
            runs = computation in called or computation is self.module.entry
            if runs and computation not in fused:
                self.sequence(computation)

    def update(self) -> None:
        """Follow edits to the module, then verify.

        What was deleted goes. What survives keeps its order, where the edges allow. What is new
        follows its last predecessor, or comes first if it has none.
        """
        fused, _ = self._callees()
        self._lists = {
            computation: _updated(computation, self._sequences.get(computation, ()))
            for computation in self.module.computations
            if computation not in fused
        }
        self.verify()

    def __str__(self) -> str:
        lines = ["HloSchedule"]
        for computation in sorted(self._sequences, key=lambda computation: computation.id):
            sequence = self._sequences[computation]
            if computation in self.module:
                lines.append(f"computation {computation.name}:")
                lines += [f"  {instruction.name}" for instruction in sequence]
            else:
                lines.append(f"computation with id {computation.id} (no longer in HLO module):")
                local_ids = {i: n for n, i in enumerate(computation.instructions)}
                ids = [computation.id << 32 | local_ids[i] for i in sequence if i in local_ids]
                lines += [f"  {number}" for number in ids]
        return "\n".join(lines)

    def _require(self, computation: Computation) -> None:
        if computation not in self.module:
            raise HloError(f"computation '{computation.name}' is not in '{self.module.name}'")

    def _callees(self) -> tuple[set[Computation], set[Computation]]:
        """The computations that fusions call, and those that anything else calls."""
        fused: set[Computation] = set()
        called: set[Computation] = set()
        for computation in self.module.computations:
            for site in computation.call_sites:
                (fused if site.opcode == "fusion" else called).update(site.callees)
        return fused - called, called


def running_order(schedule: HloSchedule | None, computation: Computation) -> Sequence[Instruction]:
    """A computation's sequence if it has one, and otherwise its written order."""
    if schedule is not None and computation in schedule:
        return schedule.sequence(computation)
    return computation.instructions


def _verify_sequence(computation: Computation, sequence: list[Instruction]) -> None:
    if tuple(sequence) == computation.instructions:
        return
    instructions = set(computation.instructions)
    if (
        len(instructions) == len(sequence)
        and not instructions.difference(sequence)
        and is_in_order(sequence)
    ):
        return

    def fail(instruction: Instruction, problem: str) -> HloError:
        return instruction.error(f"bad schedule for '{computation.name}': {problem}")

    for instruction in sequence:
        if instruction not in instructions:
            raise fail(instruction, f"'{instruction.name}' is not in that computation")
    missing = instructions.difference(sequence)
    if missing:
        first = next(filter(missing.__contains__, computation.instructions))
        others = f", and {len(missing) - 1} more" if len(missing) > 1 else ""
        raise fail(first, f"'{first.name}' is missing{others}")
    placed: set[Instruction] = set()
    for instruction in sequence:
        if instruction in placed:
            raise fail(instruction, f"'{instruction.name}' is listed twice")
        if not placed.issuperset(instruction.predecessors):
            late = next(earlier for earlier in instruction.predecessors if earlier not in placed)
            role = "operand" if late in instruction.operands else "control predecessor"
            raise fail(instruction, f"'{instruction.name}' comes before its {role} '{late.name}'")
        placed.add(instruction)


def _updated(computation: Computation, old: Sequence[Instruction]) -> list[Instruction]:
    survivors = [instruction for instruction in old if instruction in computation]
    position = {instruction: index for index, instruction in enumerate(survivors)}
    # Both ends of a control edge that the old order breaks are placed as if they were new.
    broken = [
        (earlier, later)
        for later in survivors
        for earlier in later.control_predecessors
        if position.get(earlier, -1) > position[later]
    ]
    for edge in broken:
        for instruction in edge:
            position.pop(instruction, None)

    waiting = {
        instruction: len(set(instruction.operands)) + len(instruction.control_predecessors)
        for instruction in computation.instructions
    }
    ready_new = deque(i for i in waiting if not waiting[i] and i not in position)
    overdue: list[int] = []  # a heap of the survivors that had to wait past their turn
    turn = 0
    order: list[Instruction] = []
    while ready_new or overdue or turn < len(survivors):
        if ready_new:
            instruction = ready_new.popleft()
        elif overdue:
            instruction = survivors[heapq.heappop(overdue)]
        else:
            instruction = survivors[turn]
            turn += 1
            if waiting[instruction] or position.get(instruction) != turn - 1:
                continue
        order.append(instruction)
        for successor in (*instruction.users, *instruction.control_successors):
            waiting[successor] -= 1
            if not waiting[successor]:
                if successor not in position:
                    ready_new.append(successor)
                elif position[successor] < turn:
                    heapq.heappush(overdue, position[successor])
    return order
