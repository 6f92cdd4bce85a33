"""The modules that the search compares. Each is a copy, so the user's changes only at the end."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

from hlo_opt.analysis.legality import Legality
from hlo_opt.cost.timing import Times
from hlo_opt.ir.edit import Editor
from hlo_opt.ir.graph import Instruction
from hlo_opt.ir.module import Module
from hlo_opt.memory.dataflow import Numbering
from hlo_opt.memory.footprint import Footprint
from hlo_opt.memory.live_ranges import MemoryModel, current_orders


class Tools(NamedTuple):
    """What the search needs from the passes and analyses above it."""

    tidy: Callable[[Module], None]  # removes dead code, and updates the schedule
    times: Callable[[Module], Times]


class Version:
    """A scheduled module that is no longer edited, and what the models say of it."""

    def __init__(self, module: Module, tools: Tools, clones: int = 0) -> None:
        self.module = module
        self.tools = tools
        self.clones = clones

    @cached_property
    def footprint(self) -> Footprint:
        return Footprint(MemoryModel(self.module, Numbering()))

    @cached_property
    def peak_bytes(self) -> int:
        return self.footprint.peak(current_orders(self.module, self.footprint.model.values))

    @cached_property
    def times(self) -> Times:
        return self.tools.times(self.module)

    @property
    def seconds(self) -> float:
        return self.times.total


def remove_barriers(module: Module) -> None:
    """Once a compiler has scheduled a module, they have done their work, and it drops them too."""
    editor = Editor(module)
    for computation in module.computations if module.platform and module.schedule else ():
        for barrier in [i for i in computation if i.opcode == "opt-barrier"]:
            held = barrier.operands[0]
            editor.replace(barrier, held)
            for read in list(held.users) if held.opcode == "tuple" else ():
                if read.opcode == "get-tuple-element":
                    editor.replace(read, held.operands[read.attributes["index"]])
            if held.opcode == "tuple" and not held.users and held is not computation.root:
                _bridge_control_edges(held)
                computation.remove(held)
    editor.finish()


def _bridge_control_edges(instruction: Instruction) -> None:
    """Takes them off it, and keeps the order that they gave its neighbours."""
    before, after = instruction.control_predecessors, instruction.control_successors
    for earlier in before:
        instruction.remove_control_predecessor(earlier)
    for later in after:
        later.remove_control_predecessor(instruction)
        for earlier in before:
            later.add_control_predecessor(earlier)


def remove_storage_edges(module: Module) -> bool:
    """Drops the control edges that only keep a read ahead of an overwrite. True if there were any.

    The planner keeps that order by itself, and could not clone what has such an edge.
    """
    edges = list(Legality(module).storage_edges())
    for earlier, later in edges:
        later.remove_control_predecessor(earlier)
    return bool(edges)
