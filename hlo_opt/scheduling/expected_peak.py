"""What a lowered module can be expected to need once it is compiled.

This does roughly what a compiler does, to a scratch copy: it inlines calls, merges duplicates,
fuses cheap producers into their users, and schedules. The memory model then judges that copy.
"""

from collections.abc import Hashable, Iterator
from typing import NamedTuple

from hlo_opt.ir.custom_calls import SAME_STORAGE, custom_call_row, moves_to_host
from hlo_opt.ir.effects import with_effects
from hlo_opt.ir.equality import instruction_key
from hlo_opt.ir.graph import Computation, Instruction
from hlo_opt.ir.module import Module
from hlo_opt.ir.opcodes import (
    CONTROL_FLOW_OPCODES,
    ELEMENTWISE_OPCODES,
    JOINS,
    REARRANGES,
    TRANSCENDENTAL,
    with_trait,
)
from hlo_opt.ir.traversal import post_order
from hlo_opt.memory.dataflow import Numbering, flatten
from hlo_opt.memory.footprint import Footprint
from hlo_opt.memory.live_ranges import MemoryModel, Orders, current_orders
from hlo_opt.memory.sizes import DEFAULT_SPACE, leaf_bytes
from hlo_opt.scheduling.xla.list import most_freed_first

_UPDATES = frozenset({"dynamic-update-slice", "scatter"})
_MOVES = with_trait(REARRANGES) | with_trait(JOINS) | {"gather"}
_FUSES = (ELEMENTWISE_OPCODES | _MOVES | {"iota"}) - _UPDATES
_TAKES_FUSED = _FUSES | _UPDATES | {"reduce"}
_EXPENSIVE = with_trait(TRANSCENDENTAL) | {"divide", "remainder", "gather"}
_MOST_OPERANDS = 64  # of a fusion

Copies = dict[Instruction, Instruction]


class Expected(NamedTuple):
    peak_bytes: int
    host_bytes: int  # the most that is offloaded at one time


def expected_peak(module: Module, platform: str | None) -> Expected:
    """Every call is expanded, so ask only where the memory model follows them all."""
    # A CPU's compiler fuses least, so an unknown platform gets its rules, as the more cautious.
    copies = _Sketch(module, repeats_expensive=platform in ("gpu", "tpu")).computations
    scratch = Module(module.name, copies[0], copies)
    scratch.attributes = module.attributes
    model = MemoryModel(scratch, Numbering())
    footprint, on_host = Footprint(model), _offloaded(model)
    device, host = (
        [size * ((value in on_host) == is_host) for value, size in enumerate(footprint.sizes)]
        for is_host in (False, True)
    )

    def judged(orders: Orders) -> Expected:
        ranges = footprint.ranges(orders)
        live, offloaded = (footprint.usage_in(DEFAULT_SPACE, ranges, s) for s in (device, host))
        return Expected(max(live), max(offloaded[:-1]))  # the last step only copies outputs

    found = judged({f.graph.computation: most_freed_first(f.graph) for f in model.values.frames})
    # The scheduler does not see that offloading frees memory, but the written order may.
    return min(found, judged(current_orders(scratch, model.values))) if on_host else found


class _Sketch:
    """Its instructions keep their opcodes, and read what their fusion would read."""

    def __init__(self, module: Module, repeats_expensive: bool) -> None:
        self._effects = with_effects(module)
        self._waiting = [(module.entry, Computation(module.entry.name))]
        for original, copy in self._waiting:
            _fuse(copy, self._inline(original, copy), repeats_expensive)
        self.computations = [copy for _, copy in self._waiting]  # the entry first

    def _inline(self, original: Computation, copy: Computation) -> list[Instruction]:
        """Returns the instructions that must stay, whether or not anything uses them."""
        known: dict[Hashable, Instruction] = {}
        kept = []
        stack: list[tuple[Iterator[Instruction], Copies, Instruction | None]]
        stack = [(iter(original.instructions), {}, None)]
        while stack:
            rest, copies, call = stack[-1]
            for old in rest:
                if old in copies:
                    continue
                operands = tuple([copies[operand] for operand in old.operands])
                if old.opcode == "call":
                    arguments = dict(zip(old.callees[0].parameters, operands, strict=True))
                    stack.append((iter(old.callees[0].instructions), arguments, old))
                    break
                if old.opcode == "get-tuple-element" and operands[0].opcode == "tuple":
                    copies[old] = operands[0].operands[old.attributes["index"]]
                elif len(operands) == 1 and SAME_STORAGE in custom_call_row(old).traits:
                    copies[old] = operands[0]
                elif old.opcode == "parameter" or old in self._effects:
                    copies[old] = self._copy(old, operands, copy)
                    kept.append(copies[old])
                else:
                    key = instruction_key(old, operands, id)
                    copies[old] = known[key] = known.get(key) or self._copy(old, operands, copy)
            else:
                stack.pop()
                if call:
                    stack[-1][1][call] = copies[call.callees[0].root]
        copy.root = copies[original.root]
        return kept

    def _copy(
        self, old: Instruction, operands: tuple[Instruction, ...], into: Computation
    ) -> Instruction:
        callees = old.callees
        if old.opcode in CONTROL_FLOW_OPCODES:
            callees = tuple([Computation(callee.name) for callee in old.callees])
            self._waiting += zip(old.callees, callees, strict=True)
        return Instruction(into, old.name, old.opcode, old.shape, operands, old.attributes, callees)


def _fuse(computation: Computation, kept: list[Instruction], repeats_expensive: bool) -> None:
    live = set(post_order([computation.root, *kept], lambda instruction: instruction.operands))
    instructions = computation.instructions
    for instruction in reversed(instructions):
        if instruction not in live:
            computation.remove(instruction)
    # By fused instruction: the arrays in memory that it is made from.
    sources: dict[Instruction, list[Instruction]] = {}
    expensive: set[Instruction] = set()
    operands: dict[Instruction, list[Instruction]] = {}
    for instruction in filter(live.__contains__, instructions):
        given = instruction.operands
        if instruction.opcode not in _TAKES_FUSED:
            continue
        read = list(dict.fromkeys([s for o in given for s in sources.get(o, (o,))]))
        if instruction.opcode in _EXPENSIVE or not expensive.isdisjoint(given):
            expensive.add(instruction)
        if _is_fused(instruction, read, repeats_expensive or instruction not in expensive):
            sources[instruction] = read
        else:
            expensive.discard(instruction)
            operands[instruction] = read
    for instruction, read in operands.items():
        if instruction.opcode in ("reshape", "transpose") and read == list(instruction.operands):
            instruction.opcode = "bitcast"
        instruction.set_operands(read)
    for instruction in reversed(sources):
        computation.remove(instruction)


def _is_fused(producer: Instruction, read: list[Instruction], may_repeat: bool) -> bool:
    if producer.opcode not in _FUSES or producer is producer.parent.root:
        return False
    users = producer.users
    for user in users:
        targets = user.operands[: len(user.shape.leaves())] if user.opcode in _UPDATES else ()
        if user.opcode not in _TAKES_FUSED or producer in targets:
            return False
    if len(users) == 1:
        return len(read) <= _MOST_OPERANDS
    # Each user computes it again, which must not cost more than to read it.
    return may_repeat and sum([leaf_bytes(s.shape) for s in read]) < 2 * producer.shape.byte_size


def _offloaded(model: MemoryModel) -> set[int]:
    """The values in the host's memory: from a move there, through data movement, to a move back."""
    follows: dict[int, list[int]] = {}
    starts = []
    for frame in model.values.frames:
        for number, instruction in enumerate(frame.graph.instructions):
            if moves_to_host(instruction):
                starts += flatten(frame.held[number])
            elif instruction.opcode in _MOVES:
                for operand in flatten(tuple([frame.held[n] for n in frame.graph.inputs[number]])):
                    follows.setdefault(operand, []).extend(flatten(frame.held[number]))
    pairs = [(buffer[0], value) for buffer in model.buffers.shared for value in buffer]
    for a, b in (*pairs, *model.buffers.same_as.items()):
        follows.setdefault(a, []).append(b)
        follows.setdefault(b, []).append(a)
    found = set(starts)
    for value in starts:
        starts += [other for other in follows.get(value, ()) if other not in found]
        found.update(follows.get(value, ()))
    return found
