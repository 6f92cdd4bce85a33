"""Finds the stacks that one loop writes slice by slice, and that another reads slice by slice.

Whatever cannot be proved to have exactly this pattern is not reported, and so is left alone.
"""

import re
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from hlo_opt.analysis.trip_counts import terms
from hlo_opt.analysis.trip_counts.infer import infer_trips
from hlo_opt.analysis.trip_counts.scalars import LOOP_STATE, Scalars
from hlo_opt.analysis.trip_counts.terms import Input, Term
from hlo_opt.ir.graph import Computation, Instruction
from hlo_opt.ir.shapes import Layout, Shape, array_shape
from hlo_opt.ir.traversal import post_order

_MOST_TRIPS = 1 << 20
_EDITABLE_KINDS = "kLoop", "kInput"


class Access(NamedTuple):
    """A write or a read of one slice in each trip."""

    step: Instruction  # in the loop's body: the operation, or the fusion that holds it
    operation: Instruction  # the dynamic-update-slice or the dynamic-slice
    stack: Instruction  # the operand of the step that is the stack
    is_ascending: bool


class Write(NamedTuple):
    access: Access
    result: Instruction  # the step, or its element that is the stack
    moved: Instruction | None  # the array that the slice is, if the step computes nothing


class Loop:
    """A `while` whose state is only taken apart and put together again."""

    def __init__(self, instruction: Instruction, scalars: Scalars) -> None:
        self.instruction = instruction
        self.body, self.condition = instruction.callees
        self.initial = instruction.operands[0]
        self._scalars = scalars
        self._directions: dict[Term, bool | None] = {}
        self.trips, self.counter, self.first = 0, 0, 0  # the counter's slot, and where it starts
        if self._is_plain():
            self._count()

    def slots(self, holder: Instruction, slot: int) -> list[Instruction]:
        """The reads of one slot of the loop, or of a parameter of its callees."""
        return [user for user in holder.users if user.attributes["index"] == slot]

    def slot_of(self, instruction: Instruction) -> int | None:
        """If it is an element of the body's parameter."""
        is_element = instruction.opcode == "get-tuple-element"
        if is_element and instruction.operands[0] is self.state:
            return int(instruction.attributes["index"])
        return None

    def is_invariant(self, slot: int) -> bool:
        return self.slot_of(self.body.root.operands[slot]) == slot

    def may_drop(self, slot: int) -> bool:
        """The slots after it get other numbers, so its compiler must have noted none of them."""
        noted = re.findall(r'"tuple_index":"?(\d+)', self.instruction.attributes["backend_config"])
        is_tested = any(read.users for read in self.slots(self.condition.parameters[0], slot))
        return not is_tested and all(int(number) < slot for number in noted)

    @cached_property
    def state(self) -> Instruction:
        return self.body.parameters[0]

    @cached_property
    def writes(self) -> dict[int, Write]:
        found = {slot: self._write(slot) for slot in range(len(self.body.root.operands))}
        return {slot: write for slot, write in found.items() if write}

    def reads(self, slot: int) -> list[Access] | None:
        """None unless these are all that the loop does with the slot."""
        if not self.is_invariant(slot) or self.slots(self.instruction, slot):
            return None
        found = []
        for stack, step in _uses(self.slots(self.state, slot)):
            if step is self.body.root and step.operands.count(stack) == 1:
                if step.operands[slot] is stack:
                    continue
                return None
            operations = [(stack, step)]
            if _is_editable(step):
                given = zip(step.operands, step.callees[0].parameters, strict=True)
                inside = [parameter for operand, parameter in given if operand is stack]
                operations = list(_uses(inside))
                if step.callees[0].root in _views(inside):
                    return None
            for view, operation in operations:
                if operation.opcode != "dynamic-slice" or operation.operands[0] is not view:
                    return None
                found.append(self._access(step, operation, stack))
        return None if None in found else [*filter(None, found)]

    def _is_plain(self) -> bool:
        loop, callees = self.instruction, self.instruction.callees
        holders = [loop, *(callee.parameters[0] for callee in callees)]
        tuples = self.initial, self.body.root
        return (
            all(i.opcode == "tuple" and len(i.users) == (i is self.initial) for i in tuples)
            and all(u.opcode == "get-tuple-element" for holder in holders for u in holder.users)
            and not any("sharding" in i.attributes for i in (*holders, *tuples))
            and not any(holder is holder.parent.root for holder in holders)
        )

    def _count(self) -> None:
        given = map(self._scalars.term, self.initial.operands)
        self._numbers = numbers = tuple([t if terms.is_number(t) else None for t in given])
        updated, test = (self._scalars.term(callee.root) for callee in self.instruction.callees)
        trips = infer_trips(numbers, test, updated).exact or 0
        for slot, first in enumerate(numbers if 2 <= trips <= _MOST_TRIPS else ()):
            shape = self.initial.operands[slot].shape
            if isinstance(first, int) and shape.element_type in ("s32", "s64") and not shape.rank:
                self.trips, self.counter, self.first = trips, slot, first
                following = [*range(first + 1, first + trips + 1)]
                if self._in_each_trip(terms.part_of(updated, (slot,))) == following:
                    return
        self.trips = 0

    def _in_each_trip(self, term: Term) -> list[Term]:
        known = {
            Input((*LOOP_STATE, slot)): number
            for slot, number in enumerate(self._numbers)
            if self.is_invariant(slot)
        }
        values = []
        for trip in range(self.trips):
            known[Input((*LOOP_STATE, self.counter))] = self.first + trip
            values.append(terms.substitute(term, known.get))
        return values

    def _access(
        self, step: Instruction, operation: Instruction, stack: Instruction
    ) -> Access | None:
        is_write = operation.opcode == "dynamic-update-slice"
        whole, part = (
            operation.operands[0].shape,
            (operation.operands[1] if is_write else operation).shape,
        )
        shapes = whole, stack.shape, *[operation.shape] * is_write
        if not all(is_stack(shape, self.trips) for shape in shapes) or (
            (part.dimensions, _order(part)) != (slice_of(whole).dimensions, _order(slice_of(whole)))
            or part.element_type != whole.element_type
        ):
            return None
        index = self._scalars.term(operation.operands[1 + is_write])
        if operation is not step:
            index = terms.bind(index, tuple(map(self._scalars.term, step.operands)))
        if index not in self._directions:
            indices, ascending = self._in_each_trip(index), [*range(self.trips)]
            is_known = indices in (ascending, ascending[::-1])
            self._directions[index] = indices == ascending if is_known else None
        is_ascending = self._directions[index]
        return None if is_ascending is None else Access(step, operation, stack, is_ascending)

    def _write(self, slot: int) -> Write | None:
        root, reads = self.body.root, self.slots(self.state, slot)
        uses, result = list(_uses(reads)), behind_views(root.operands[slot])
        if len(uses) != 1 or list(_uses([result])) != [(root.operands[slot], root)]:
            return None
        stack, step = uses[0]
        operation, target = step, stack
        if result is not step:
            is_element = result.opcode == "get-tuple-element" and result.operands[0] is step
            if not is_element or len(self.slots(step, result.attributes["index"])) != 1:
                return None
        if root.operands.count(root.operands[slot]) != 1 or step.operands.count(stack) != 1:
            return None
        if _is_editable(step):
            output = output_of(step, result)
            operation = behind_views(output)
            inside = list(_uses([step.callees[0].parameters[step.operands.index(stack)]]))
            others = [user for _, user in _uses([operation]) if user is not step.callees[0].root]
            if [user for _, user in inside] != [operation] or others:
                return None
            target = inside[0][0]
        if operation.opcode != "dynamic-update-slice" or operation.operands[0] is not target:
            return None
        if operation.operands[1] is target or not (access := self._access(step, operation, stack)):
            return None
        moved: Instruction | None = behind_views(operation.operands[1])
        if moved and step is not operation:
            number = moved.attributes.get("number")
            moved = None if number is None else behind_views(step.operands[number])
        return Write(access, result, moved)


class Stack(NamedTuple):
    """One that only the backward loop reads, so it is ours to drop."""

    write: Write
    slots: list[int]  # in the backward loop
    reads: list[Access]


class Scan(NamedTuple):
    forward: Loop
    backward: Loop
    is_reversed: bool  # whether the backward loop's first trip reads the forward loop's last
    stacks: dict[int, Stack]  # by slot of the forward loop


def scans_in(computation: Computation, scalars: Scalars) -> Iterator[Scan]:
    loops = [Loop(site, scalars) for site in computation.call_sites if site.opcode == "while"]
    readers = {loop.initial: loop for loop in loops if loop.trips}
    for forward in readers.values():
        found: dict[tuple[Loop, bool], dict[int, Stack]] = {}
        for slot, write in forward.writes.items():
            results = forward.slots(forward.instruction, slot)
            uses = list(_uses(results))
            backward = readers.get(uses[0][1]) if len({user for _, user in uses}) == 1 else None
            if backward and backward.trips == forward.trips and forward.may_drop(slot):
                given = set(_views(results))
                slots = [n for n, o in enumerate(backward.initial.operands) if o in given]
                each = [backward.reads(n) if backward.may_drop(n) else None for n in slots]
                reads = [read for accesses in each for read in accesses or ()]
                turns = {read.is_ascending != write.access.is_ascending for read in reads}
                if None not in each and len(turns) == 1 and computation.root not in given:
                    found.setdefault((backward, turns.pop()), {})[slot] = Stack(write, slots, reads)
        yield from (Scan(forward, *key, stacks) for key, stacks in found.items())


def is_stack(shape: Shape, trips: int) -> bool:
    """Whether its slices lie one after the other, so that any view of it has the same ones."""
    return is_plain_array(shape) and shape.dimensions[:1] == (trips,) and _order(shape)[-1] == 0


def is_plain_array(shape: Shape) -> bool:
    layout = shape.layout
    return bool(layout and layout == Layout(layout.minor_to_major) and not shape.dynamic)


def slice_of(stack: Shape) -> Shape:
    return array_shape(stack.element_type, (1, *stack.dimensions[1:]), stack.layout)


def output_of(fusion: Instruction, holder: Instruction) -> Instruction:
    """What computes the result that `holder` has: the fusion itself, or an element of it."""
    root = fusion.callees[0].root
    return root if holder is fusion else root.operands[holder.attributes["index"]]


def behind_views(instruction: Instruction) -> Instruction:
    while _is_view(instruction):
        instruction = instruction.operands[0]
    return instruction


def _is_view(instruction: Instruction) -> bool:
    """Whether it has its operand's elements, lying in the same order."""
    if instruction.opcode not in ("bitcast", "broadcast", "reshape"):
        return False
    old, new = instruction.operands[0].shape, instruction.shape
    if (old.element_type, old.element_count) != (new.element_type, new.element_count):
        return False
    dimensions = instruction.attributes.get("dimensions") or ()
    are_row_major = all(_order(s) == sorted(_order(s), reverse=True) for s in (old, new))
    return instruction.opcode == "bitcast" or (
        are_row_major and [*dimensions] == sorted(dimensions)
    )


def _views(arrays: list[Instruction]) -> list[Instruction]:
    return post_order(arrays, lambda array: [*filter(_is_view, array.users)])


def _uses(arrays: list[Instruction]) -> Iterator[tuple[Instruction, Instruction]]:
    """Each view of them, with each of its users that is no view."""
    return ((view, user) for view in _views(arrays) for user in view.users if not _is_view(user))


def _is_editable(step: Instruction) -> bool:
    """A custom fusion's back end matches its form, and an alias names operands by position."""
    if step.opcode != "fusion" or "output_to_operand_aliasing" in step.attributes:
        return False
    has_outputs = step.shape.is_array or step.callees[0].root.opcode == "tuple"
    is_taken_apart = step.shape.is_array or all(u.opcode == "get-tuple-element" for u in step.users)
    return step.attributes["kind"] in _EDITABLE_KINDS and has_outputs and is_taken_apart


def _order(shape: Shape) -> list[int]:
    """Its axes from minor to major, but for those of size one."""
    layout = shape.layout or Layout.row_major(shape.rank)
    return [axis for axis in layout.minor_to_major if shape.dimensions[axis] != 1]
