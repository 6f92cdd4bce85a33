"""Decides which arrays of a forward loop to stack, and which to recompute in the backward loop.

That is a minimum cut between what only the forward loop has and what the backward loop reads. A
stack costs the time to write and read it, and a price for each byte. All else costs its own time.
"""

from typing import NamedTuple

from hlo_opt.analysis.legality import Legality
from hlo_opt.cost.timing import Times
from hlo_opt.ir.graph import Instruction
from hlo_opt.ir.opcodes import IDLE_OPCODES
from hlo_opt.ir.traversal import post_order
from hlo_opt.memory.hazards import Storage
from hlo_opt.memory.sizes import stored_bytes
from hlo_opt.rematerialization.scans.loops import Scan, Write, is_plain_array
from hlo_opt.scheduling.search.min_cut import SINK, SOURCE, Network

_NANOSECONDS = 1e9
_UNBOUNDED = 1 << 100


class Choice(NamedTuple):
    stacked: list[Instruction]
    recomputed: list[Instruction]


def slice_maker(write: Write) -> Instruction:
    """What stands for the slice. A stack's own holder does, if its step computes the slice."""
    return write.moved or write.result


def choose(scan: Scan, legality: Legality, times: Times, price: float) -> Choice:
    """`price` is in seconds for each byte, both for one trip."""
    forward = scan.forward
    writes = forward.writes.values()
    slices = {write.result: write.access.operation.operands[1].shape for write in writes}
    targets = {write.access.stack for write in writes}
    # The stacks that are results of the scan are there anyway.
    paid_for = {slice_maker(w) for slot, w in forward.writes.items() if slot not in scan.stacks}

    overwritten = _overwritten(scan, legality.storage) if legality.storage else set()

    def inputs(instruction: Instruction) -> list[Instruction]:
        if forward.slot_of(instruction) is not None:
            return []
        return [operand for operand in instruction.operands if operand not in targets]

    def cost_to_recompute(instruction: Instruction) -> float:
        if (slot := forward.slot_of(instruction)) is not None:
            is_kept = forward.is_invariant(slot) and slot not in overwritten
            return 0 if slot == forward.counter or is_kept else _UNBOUNDED
        if instruction.opcode in IDLE_OPCODES and not instruction.has_control_edges:
            return _UNBOUNDED * (instruction.opcode == "add-dependency")
        if not legality.can_clone(instruction, with_loops=True):
            return _UNBOUNDED
        # One that only serves its stack moves from one loop to the other.
        is_moved = instruction in slices and instruction not in paid_for
        return 0 if is_moved else times.with_callees(instruction) * _NANOSECONDS

    def cost_to_stack(instruction: Instruction) -> float:
        shape = slices.get(instruction, instruction.shape)
        if not is_plain_array(shape):
            return _UNBOUNDED
        size = stored_bytes(shape)
        seconds = times.of_moving(2 * size) * (instruction not in slices)
        if instruction not in paid_for:
            seconds += times.of_moving(2 * size) * (instruction not in slices) + price * size
        return seconds * _NANOSECONDS + (instruction not in wanted)

    wanted = dict.fromkeys([slice_maker(stack.write) for stack in scan.stacks.values()])
    instructions = post_order(wanted, inputs)
    # Each has a node for being run, and the next one for its result being at hand.
    nodes = {instruction: 2 * n + 2 for n, instruction in enumerate(instructions)}
    network = Network()
    for instruction, node in nodes.items():
        network.link(SOURCE, node, int(cost_to_recompute(instruction)))
        network.link(node, node + 1, int(cost_to_stack(instruction)) + 1)
        for operand in inputs(instruction):
            network.link(nodes[operand] + 1, node, _UNBOUNDED)
        if instruction in wanted:
            network.link(node + 1, SINK, _UNBOUNDED)
    forward_only = network.source_side(())
    needed = post_order(wanted, lambda i: () if nodes[i] in forward_only else inputs(i))
    return Choice(
        [instruction for instruction in needed if nodes[instruction] in forward_only],
        [instruction for instruction in needed if nodes[instruction] not in forward_only],
    )


def _overwritten(scan: Scan, storage: Storage) -> set[int]:
    """The forward loop's slots whose arrays do not outlast the backward loop."""
    first, last = scan.forward.instruction, scan.backward.instruction
    order = first.parent.instructions
    between = order[order.index(first) + 1 : order.index(last) + 1]
    written: set[int | None] = set()
    for frame in storage.values.frames:
        if frame.graph.computation is first.parent:
            accesses = [storage.accesses(frame).get(frame.graph.number[i]) for i in between]
            written.update(buffer for access in accesses if access for buffer in access.writes)
    return {
        slot
        for slot, array in enumerate(scan.forward.initial.operands)
        if not written.isdisjoint(map(storage.buffer_of.get, storage.arrays_of(array) or ()))
    }
