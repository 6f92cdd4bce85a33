"""Rewrites a scan's two loops so that they stack what was chosen, and recompute the rest."""

from collections.abc import Container, Mapping

from hlo_opt.ir.edit import OWNERS, Editor
from hlo_opt.ir.graph import Instruction
from hlo_opt.ir.module import callees_first
from hlo_opt.ir.opcodes import CONTROL_FLOW_OPCODES, IDLE_OPCODES
from hlo_opt.ir.schedule import running_order
from hlo_opt.ir.shapes import tuple_shape
from hlo_opt.ir.traversal import post_order
from hlo_opt.rematerialization.fusing import MOST_ARRAYS, is_elementwise
from hlo_opt.rematerialization.rewrite import mark_recomputed
from hlo_opt.rematerialization.scans.choose import Choice, slice_maker
from hlo_opt.rematerialization.scans.kernels import (
    Kernels,
    drop_unused,
    forget_offsets,
    fuse_operand,
    give_slice,
    return_slices,
)
from hlo_opt.rematerialization.scans.loops import Access, Loop, Scan, Write, behind_views


def restack(editor: Editor, scan: Scan, choice: Choice, shared: Container[Instruction]) -> int:
    """Returns the number of clones. `shared` are the arrays whose storage is written twice."""
    return _Restack(editor, scan, choice, shared).clones


class _State:
    """Adds and drops the slots of a loop."""

    def __init__(self, editor: Editor, loop: Loop) -> None:
        self.loop = loop
        self.outside = Kernels(editor, loop.instruction.parent, loop.instruction)
        self.inside = Kernels(editor, loop.body, loop.instruction)
        self.order = list(running_order(editor.module.schedule, loop.body))
        self._editor = editor

    def add(self, initial: Instruction) -> int:
        """A slot that keeps its value, until `set` says otherwise."""
        loop = self.loop
        loop.initial.set_operands([*loop.initial.operands, initial])
        self._follow_initial()
        slot = len(loop.initial.operands) - 1
        loop.body.root.set_operands(
            [*loop.body.root.operands, self.inside.element(loop.state, slot)]
        )
        return slot

    def set(self, slot: int, result: Instruction) -> None:
        root = self.loop.body.root
        root.set_operands([result if n == slot else o for n, o in enumerate(root.operands)])

    def holding(self, array: Instruction) -> Instruction:
        """Inside the body: an array from outside the loop."""
        operands = enumerate(self.loop.initial.operands)
        slots = (n for n, o in operands if _is_same(o, array) and self.loop.is_invariant(n))
        slot = next(slots, None)
        return self.inside.element(self.loop.state, self.add(array) if slot is None else slot)

    def drop(self, slots: Container[int]) -> None:
        loop = self.loop
        kept = [n for n in range(len(loop.initial.operands)) if n not in slots]
        numbers = {old: new for new, old in enumerate(kept)}
        for whole in loop.initial, loop.body.root:
            whole.set_operands([whole.operands[n] for n in kept])
        for holder in loop.instruction, loop.state, loop.condition.parameters[0]:
            for read in list(holder.users):
                if read.attributes["index"] in numbers:
                    read.attributes = read.attributes.replace(
                        index=numbers[read.attributes["index"]]
                    )
                else:
                    _remove_with_users(read)
        self._follow_initial()

    def _follow_initial(self) -> None:
        loop, shape = self.loop, tuple_shape(o.shape for o in self.loop.initial.operands)
        for holder in (
            loop.instruction,
            loop.initial,
            loop.body.root,
            loop.state,
            *loop.condition.parameters,
        ):
            holder.shape, holder.attributes = shape, holder.attributes.replace(origin=None)


class _Restack:
    def __init__(
        self, editor: Editor, scan: Scan, choice: Choice, shared: Container[Instruction]
    ) -> None:
        self._editor, self._scan, self._shared = editor, scan, shared
        self._forward = forward = _State(editor, scan.forward)
        self._backward = backward = _State(editor, scan.backward)
        self._indices: dict[bool, Instruction] = {}
        self._again: dict[Instruction, Instruction] = {}  # in the backward body
        self._slice_makers: set[Instruction] = set()
        self.clones = 0
        # An array that is stacked already stays in its stack, the scan's own results first.
        writes = sorted(scan.forward.writes.items(), key=lambda pair: pair[0] in scan.stacks)
        slots = {slice_maker(write): slot for slot, write in reversed(writes)}
        kept = {slots[array] for array in choice.stacked if array in slots}
        dropped = {slot: stack for slot, stack in scan.stacks.items() if slot not in kept}
        read_again = {o for instruction in choice.recomputed for o in instruction.operands}
        read_again |= {slice_maker(stack.write) for stack in dropped.values()}
        for array in filter(read_again.__contains__, choice.stacked):
            self._again[array] = self._from_stack(array, slots.get(array))
        slices = self._recompute(set(choice.recomputed), {s.write for s in dropped.values()})
        for stack in dropped.values():
            for read in stack.reads:
                self._redirect(read, slices[stack.write])
        backward.inside.place(before=backward.order[0])
        for step in dict.fromkeys(r.step for stack in dropped.values() for r in stack.reads):
            self._simplify(step)
        backward.outside.place(before=scan.backward.initial)
        forward.outside.place(before=scan.forward.initial)
        backward.drop({slot for stack in dropped.values() for slot in stack.slots})
        for step, outputs in _outputs_by_step([s.write for s in dropped.values()]).items():
            if step.opcode == "fusion" and step.shape.is_tuple:
                return_slices(step, outputs)
        forward.drop(dropped)

    def _index(self, is_ascending: bool) -> Instruction:
        """In the backward body: where the matching forward trip wrote, in that order."""
        if is_ascending not in self._indices:
            self._indices[is_ascending] = self._forward_trip(0, is_ascending)
        return self._indices[is_ascending]

    def _forward_trip(self, first: int, is_ascending: bool = True) -> Instruction:
        """In the backward body: `first` plus the number of the matching forward trip."""
        loop, kernels = self._scan.backward, self._backward.inside
        rises = is_ascending != self._scan.is_reversed
        start = first - loop.first if rises else first + loop.trips - 1 + loop.first
        shape = self._scan.forward.state.shape.elements[self._scan.forward.counter]
        return kernels.line(kernels.element(loop.state, loop.counter), start, rises, shape)

    def _from_stack(self, array: Instruction, slot: int | None) -> Instruction:
        loop, shape, is_ascending = self._scan.forward, array.shape, True
        if slot is None:
            slot = self._new_stack(array)
        else:
            write = loop.writes[slot]
            is_ascending = write.access.is_ascending
            shape = shape if write.moved else write.access.operation.operands[1].shape
        stack = self._backward.holding(self._backward.outside.element(loop.instruction, slot))
        self._backward.inside.like = array
        return self._backward.inside.read(stack, self._index(is_ascending), shape)

    def _new_stack(self, array: Instruction) -> int:
        forward, loop, kernels = self._forward, self._scan.forward, self._forward.inside
        forward.outside.like = kernels.like = array
        slot = forward.add(forward.outside.empty_stack(loop.trips, array.shape))
        # The counter may be overwritten before the array is made.
        counter = kernels.element(loop.state, loop.counter)
        index = kernels.line(counter, -loop.first, True, counter.shape)
        kernels.place(before=forward.order[0])
        forward.set(slot, kernels.write(loop.body.root.operands[slot], index, array))
        kernels.place(before=forward.order[forward.order.index(array) + 1])
        return slot

    def _recompute(self, chosen: set[Instruction], wanted: set[Write]) -> dict[Write, Instruction]:
        """In the forward body's order, which keeps each read ahead of any overwrite."""
        forward, kernels = self._scan.forward, self._backward.inside
        outputs = _outputs_by_step([*forward.writes.values()])
        writes = {write: slice_maker(write) for write in forward.writes.values() if write in wanted}
        slices = {}
        for old in self._forward.order:
            if old in chosen:
                kernels.like = old
                self._again[old] = self._copy_of(old, outputs)
            for write in [write for write, maker in writes.items() if maker is old]:
                is_overwritten = write.moved in self._shared and self._editor.module.is_compiled
                slices[write] = (
                    kernels.copy(self._again[old]) if is_overwritten else self._again[old]
                )
        return slices

    def _copy_of(self, old: Instruction, outputs: Mapping[Instruction, list[int]]) -> Instruction:
        forward, kernels, editor = self._scan.forward, self._backward.inside, self._editor
        if (slot := forward.slot_of(old)) is not None:
            if slot == forward.counter:
                return self._forward_trip(forward.first)
            return self._backward.holding(forward.initial.operands[slot])
        # The stacks that it wrote are not needed. Any operand stands in, until those are dropped.
        operands = [self._again.get(o) or self._index(True) for o in old.operands]
        new = editor.clone(old, operands, name=f"{old.name}.remat", into=self._scan.backward.body)
        if old.opcode in CONTROL_FLOW_OPCODES:
            editor.unshare([new], set(callees_first(old.callees)), OWNERS | CONTROL_FLOW_OPCODES)
        if old.opcode == "get-tuple-element":
            new.shape = operands[0].shape.elements[old.attributes["index"]]
        if old in outputs:
            return_slices(new, outputs[old])
            self._slice_makers.add(new)
        if old.opcode not in IDLE_OPCODES:
            forget_offsets(new)
            mark_recomputed(new)
            self.clones += 1
        kernels.made.append(new)
        return new

    def _redirect(self, read: Access, part: Instruction) -> None:
        step, operation = read.step, read.operation
        part = self._backward.inside.view(part, operation.shape)
        if operation is step:
            self._editor.replace_all(step.parent, {step: self._own(part, step)})
        else:
            give_slice(self._editor, step, operation, part)

    def _simplify(self, step: Instruction) -> None:
        """A fusion that only read its slice goes. Others compute cheap slices themselves."""
        if step.opcode != "fusion":
            return
        drop_unused(step)
        if behind_views(step.callees[0].root).opcode == "parameter":
            kernels = self._backward.inside
            part = self._own(kernels.view(step.operands[0], step.shape), step)
            kernels.place(before=step)
            self._editor.replace_all(step.parent, {step: part})
            return
        for operand in dict.fromkeys(step.operands):
            producer = operand.operands[0] if operand.opcode == "bitcast" else operand
            if producer in self._slice_makers and _is_worth_fusing(producer, step):
                for fused in dict.fromkeys([operand, producer]):
                    if fused in step.operands:
                        fuse_operand(self._editor, step, fused)

    def _own(self, part: Instruction, old: Instruction) -> Instruction:
        """Where the storage of `old` is written again, others that read the slice need it whole."""
        return self._backward.inside.copy(part) if old in self._shared else part


def _is_worth_fusing(producer: Instruction, reader: Instruction) -> bool:
    """As a compiler would have it: the reader reads no more than before, and no element twice."""
    size, results = producer.shape.byte_size, reader.shape.leaves()
    return (
        producer.shape.is_array
        and is_elementwise(producer)
        and sum(o.shape.byte_size for o in producer.operands if o not in reader.operands) < 2 * size
        and all(result.element_count <= producer.shape.element_count for result in results)
        and len(reader.operands) + len(producer.operands) <= MOST_ARRAYS
    )


def _outputs_by_step(writes: list[Write]) -> dict[Instruction, list[int]]:
    found: dict[Instruction, list[int]] = {}
    for access, result, _ in writes:
        found.setdefault(access.step, []).append(result.attributes.get("index") or 0)
    return found


def _is_same(a: Instruction, b: Instruction) -> bool:
    if a.opcode == b.opcode == "get-tuple-element":
        return (a.operands, a.attributes["index"]) == (b.operands, b.attributes["index"])
    return a is b


def _remove_with_users(instruction: Instruction) -> None:
    for dead in post_order([instruction], lambda i: list(i.users)):
        dead.parent.remove(dead)
