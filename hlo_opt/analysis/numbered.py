"""A computation as lists of integers, which is what the memory model and the schedulers read."""

from hlo_opt.ir.graph import Computation, Instruction


class Numbered:
    """Instruction `n` is the nth as written. Users and successors are in that order too."""

    __slots__ = (
        "computation",
        "control_predecessors",
        "control_successors",
        "inputs",
        "instructions",
        "number",
        "operands",
        "root",
        "users",
    )

    def __init__(self, computation: Computation) -> None:
        self.computation = computation
        self.instructions = computation.instructions
        self.number: dict[Instruction, int] = {}
        self.operands: list[list[int]] = []
        self.inputs: list[list[int]] = []  # the operands without repeats
        self.users: list[list[int]] = []
        self.control_predecessors: dict[int, list[int]] = {}
        self.control_successors: dict[int, list[int]] = {}
        number, users = self.number, self.users
        for user, member in enumerate(self.instructions):
            number[member] = user
            users.append([])
            operands: list[int] = []
            has_repeats = False
            for operand in member.operands:
                operands.append(used := number[operand])
                others = users[used]
                if others and others[-1] == user:
                    has_repeats = True
                else:
                    others.append(user)
            self.operands.append(operands)
            self.inputs.append(list(dict.fromkeys(operands)) if has_repeats else operands)
            if member.has_control_edges:
                for earlier in map(number.__getitem__, member.control_predecessors):
                    self.control_predecessors.setdefault(user, []).append(earlier)
                    self.control_successors.setdefault(earlier, []).append(user)
        self.root = number[computation.root]

    def __len__(self) -> int:
        return len(self.instructions)


class Numbering(dict[Computation, Numbered]):
    """Numbers each computation when it is first asked for. Drop it after an edit."""

    def __missing__(self, computation: Computation) -> Numbered:
        self[computation] = Numbered(computation)
        return self[computation]
