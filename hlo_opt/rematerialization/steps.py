"""One computation as the planner sees it: steps that read, make and overwrite arrays.

Tuples, their elements and bitcasts are only names for arrays, so they are no steps. All of this is
derived from the memory model and from `Legality`, which have the last word on any result.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence

from hlo_opt.analysis.legality import Legality
from hlo_opt.ir.graph import Instruction
from hlo_opt.ir.traversal import post_order
from hlo_opt.memory.dataflow import Frame, Tree, flatten
from hlo_opt.memory.footprint import Footprint
from hlo_opt.memory.hazards import Storage
from hlo_opt.memory.sizes import DEFAULT_SPACE, memory_space
from hlo_opt.scheduling.search.view import BEFORE

_NAMES = frozenset({"bitcast", "get-tuple-element", "tuple"})
_GIVEN = frozenset({"constant", "parameter"})


class Steps:
    """Step `n` is the nth in the computation's own order. The last, `end`, reads its result."""

    def __init__(
        self,
        frame: Frame,
        order: Sequence[int],
        footprint: Footprint,
        legality: Legality,
        edges: Mapping[int, Sequence[int]],
        seconds_of: Callable[[Instruction], float],
    ) -> None:
        """`edges` say what must stay before what, by the numbers of the frame."""
        self.computation = frame.graph.computation
        self._frame, self._footprint = frame, footprint
        self._same_as = footprint.model.buffers.same_as
        running = [frame.graph.instructions[number] for number in order]
        self._elements: dict[Instruction, Instruction] = {}
        for instruction in running:
            if instruction.opcode == "get-tuple-element" and not instruction.has_control_edges:
                whole = self.source(instruction.operands[0])
                if whole.opcode == "tuple" and not whole.has_control_edges:
                    element = whole.operands[instruction.attributes["index"]]
                    self._elements[instruction] = self.source(element)
        self.instructions = [*filter(self._is_step, running)]
        self.given = [i for i in running if i.opcode in _GIVEN and not self._is_step(i)]
        self.number = {instruction: n for n, instruction in enumerate(self.instructions)}
        self.end = len(self.instructions)
        # By array:
        self.sizes: list[int] = []
        self.makers: list[int] = []
        self.values: list[int | None] = []  # None where it only orders a step before its readers
        self._arrays: dict[int, int] = {}
        self._tokens: dict[int, int] = {}
        # By step:
        self.makes = [self._made_by(n) for n in range(self.end)] + [[]]
        self.may_repeat = [*map(legality.can_clone, self.instructions), False]
        operands = [*(i.operands for i in self.instructions), [self.computation.root]]
        self.reads = [*map(self._read_through, operands)]
        self.seconds = [*map(seconds_of, self.instructions), 0.0]
        self.destroys: list[list[int]] = [[] for _ in self.reads]
        self.follows: dict[int, list[int]] = {}  # holds between the first runs of the two
        self._add_edges(edges)
        self._add_edges(frame.graph.control_predecessors)
        if legality.storage:
            self._add_overwrites(legality.storage)
        # Each saving, with the arrays of which it can overwrite any one that dies there.
        self.reuses = [self._reuses(made) for made in self.makes]
        self.is_fixed = [not may_repeat for may_repeat in self.may_repeat]  # its first run stays
        for later, earlier in self.follows.items():
            for step in later, *earlier:
                self.is_fixed[step] = True

    @property
    def needs(self) -> list[int]:
        """By step: the bytes that it reads and makes."""
        return [
            sum(self.sizes[array] for array in (*read, *made)) - sum(size for size, _ in reuses)
            for read, made, reuses in zip(self.reads, self.makes, self.reuses, strict=True)
        ]

    def source(self, instruction: Instruction) -> Instruction:
        """Itself, or for an element of a tuple that is made here, what was put there."""
        return self._elements.get(instruction, instruction)

    def names_between(self, operands: Iterable[Instruction]) -> list[Instruction]:
        """From the steps and the given instructions that hold their arrays, to the operands."""
        return post_order(
            map(self.source, operands),
            lambda i: () if i in self.number else [*map(self.source, i.operands)],
        )

    def _is_step(self, instruction: Instruction) -> bool:
        if instruction.has_control_edges:
            return True
        if instruction.opcode in _NAMES:  # in another space, they have a say in the live ranges
            is_elsewhere = any(memory_space(s) != DEFAULT_SPACE for s in instruction.shape.leaves())
            return is_elsewhere and instruction not in self._elements
        return instruction.opcode not in _GIVEN

    def _held(self, instruction: Instruction) -> Tree:
        return self._frame.held[self._frame.graph.number[instruction]]

    def _values(self, instruction: Instruction) -> list[int]:
        shapes, real = self._footprint.model.values.shapes, self._same_as.get
        values = [real(value, value) for value in flatten(self._held(instruction))]
        return [value for value in values if not shapes[value].is_tuple]

    def _new_array(self, value: int | None, maker: int) -> int:
        self.sizes.append(0 if value is None else self._footprint.temporary_sizes[value])
        self.makers.append(maker)
        self.values.append(value)
        return len(self.sizes) - 1

    def _made_by(self, step: int) -> list[int]:
        if self.instructions[step].opcode in _GIVEN:
            return []  # only its control edges make it a step; its arrays are there from the start
        frame, definers = self._frame, self._footprint.model.values.definers
        number = frame.graph.number[self.instructions[step]]
        inside = frame.points_under(number) if number in frame.callees else ()
        made = []
        for value in self._values(self.instructions[step]):
            is_new = definers[value] == frame.base + number or definers[value] in inside
            if is_new and value not in self._arrays:
                self._arrays[value] = self._new_array(value, step)
                made.append(self._arrays[value])
        return made

    def _array(self, value: int) -> int:
        if value not in self._arrays:
            self._arrays[value] = array = self._new_array(value, BEFORE)
            # Only a loop's state and a donated argument can end before the computation does.
            frame, footprint = self._frame, self._footprint
            constants = footprint.model.buffers.constants
            is_own = frame.base <= footprint.model.values.definers[value] < frame.start
            if not is_own or value in footprint.reuse.uses.kept or value in constants:
                self.sizes[array] = 0
        return self._arrays[value]

    def _read_through(self, operands: Sequence[Instruction]) -> list[int]:
        arrays = {self._array(v): None for operand in operands for v in self._values(operand)}
        holders = [self.number[i] for i in self.names_between(operands) if i in self.number]
        makers = {self.makers[array] for array in arrays}
        for holder in holders:
            # A loop or a barrier hands on arrays that it did not make. Those must stay the same.
            for value in self._values(self.instructions[holder]):
                array = self._arrays.get(value)
                if array in arrays and array is not None and self.makers[array] != holder:
                    self.may_repeat[self.makers[array]] = False
            if holder not in makers:
                if holder not in self._tokens:
                    self._tokens[holder] = self._new_array(None, holder)
                    self.makes[holder].append(self._tokens[holder])
                arrays[self._tokens[holder]] = None
        return list(arrays)

    def _add_edges(self, edges: Mapping[int, Sequence[int]]) -> None:
        """An edge to something that is no step passes on to what that must follow."""
        steps = [self.number.get(instruction) for instruction in self._frame.graph.instructions]
        for later, step in enumerate(steps):
            if step is not None and later in edges:
                reached = post_order(
                    edges[later], lambda n: edges.get(n, ()) if steps[n] is None else ()
                )
                found = [earlier for n in reached if (earlier := steps[n]) is not None]
                self.follows.setdefault(step, []).extend(found)

    def _add_overwrites(self, storage: Storage) -> None:
        """In a compiled module, a write to a shared buffer destroys what the buffer held."""
        buffers = [None if v is None else storage.buffer_of.get(v) for v in self.values]
        holds: dict[int | None, list[int]] = {}
        for array, buffer in enumerate(buffers):
            if self.makers[array] == BEFORE:
                holds.setdefault(buffer, []).append(array)
        accesses, last_writers = storage.accesses(self._frame), dict[int, int]()
        for step, instruction in enumerate(self.instructions):
            access = accesses.get(self._frame.graph.number[instruction])
            for buffer in access.writes if access else ():
                self.destroys[step] += holds.get(buffer, ())
                holds[buffer] = [array for array in self.makes[step] if buffers[array] == buffer]
                if buffer in storage.fixed_buffers:
                    self.may_repeat[step] = False
                    if buffer in last_writers:
                        self.follows.setdefault(step, []).append(last_writers[buffer])
                    last_writers[buffer] = step

    def _reuses(self, made: list[int]) -> list[tuple[int, list[int]]]:
        found = []
        for array in made:
            if self.sizes[array] and (value := self.values[array]) is not None:
                old = [self._arrays.get(v) for v in self._footprint.overwritable(value)]
                if usable := [a for a in old if a is not None and self.sizes[a]]:
                    found.append((min(self.sizes[array], self.sizes[usable[0]]), usable))
        return found
