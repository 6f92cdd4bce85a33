"""Where a value may arrive in another layout than it did."""

from hlo_opt.ir.asynchronous import LEAVES_OPEN
from hlo_opt.ir.graph import Instruction
from hlo_opt.ir.module import Module
from hlo_opt.ir.opcodes import CONTROL_FLOW_OPCODES, OPCODES
from hlo_opt.ir.shapes import Shape
from hlo_opt.ir.traversal import post_order

# What these do depends on how their operands lie in memory, or may in what they call.
_READS_LAYOUT = CONTROL_FLOW_OPCODES | {"bitcast", "custom-call", "fusion", "outfeed", "send"}
_PASSES_STORAGE_ON = {"add-dependency", "domain", "get-tuple-element", "opt-barrier", "tuple"}


def is_compiled(module: Module) -> bool:
    """Once a backend has been at work, every layout and copy is there on purpose."""
    return module.schedule is not None or any(
        member.opcode in ("bitcast", "fusion")
        for computation in module.computations
        for member in computation.instructions
    )


class Layouts:
    """For one sweep, operands first: what it learns about later instructions is remembered."""

    def __init__(self, module: Module, fixed: bool = False, keeps_tiles: bool = True) -> None:
        """With `fixed`, no layout may change. A memory space never does."""
        self._entry = module.entry
        self._fixed = fixed
        self._keeps_tiles = keeps_tiles
        self._seen: dict[Instruction, bool] = {}

    def can_replace(self, old: Instruction, new: Instruction) -> bool:
        return new.shape is old.shape or not (
            self._fixed
            or new.shape.plain is not old.shape.plain
            or self._storage(new.shape) != self._storage(old.shape)
            or old.opcode in _READS_LAYOUT
            or old is old.parent.root
            or self._is_seen(old)
        )

    def _storage(self, shape: Shape) -> list[object]:
        """What must stay of all that the layouts say beyond the order of dimensions."""
        layouts = [leaf.layout for leaf in shape.leaves()]
        if self._keeps_tiles:
            return [layout and layout[1:] for layout in layouts]
        return [layout.memory_space for layout in layouts if layout]

    def _is_seen(self, instruction: Instruction) -> bool:
        """Whether its storage reaches something that reads the layout, or a caller."""
        seen, computation = self._seen, instruction.parent
        returned = None if computation is self._entry else computation.root

        def next_holders(holder: Instruction) -> list[Instruction]:
            return [u for u in holder.users if u.opcode in _PASSES_STORAGE_ON and u not in seen]

        for holder in post_order([instruction], next_holders):
            seen[holder] = holder is returned or any(
                seen[user] if user.opcode in _PASSES_STORAGE_ON else _reads_layout(user)
                for user in holder.users
            )
        return seen[instruction]


def _reads_layout(user: Instruction) -> bool:
    opcode = user.opcode
    return (
        opcode in _READS_LAYOUT
        or opcode not in OPCODES
        or opcode.endswith(LEAVES_OPEN)
        or "constrain_layout" in user.attributes
    )
