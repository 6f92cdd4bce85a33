"""What a pass may merge, remove, rewrite, inline, move or clone. Every built-in pass asks here.

In any module, side effects, control edges and annotations must survive. In a compiled one, so must
every layout, and so must the copies and the order that keep values which share a buffer apart.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import pairwise
from operator import attrgetter
from typing import TYPE_CHECKING

from hlo_opt.analysis.ordering import DependencyOrdering
from hlo_opt.diagnostics import HloError
from hlo_opt.ir import custom_calls
from hlo_opt.ir.creation import site_of
from hlo_opt.ir.edit import OWNERS, WIDE
from hlo_opt.ir.effects import with_communication, with_effects
from hlo_opt.ir.element_types import kind_of
from hlo_opt.ir.graph import Computation, Instruction
from hlo_opt.ir.module import Module, callees_first
from hlo_opt.ir.opcodes import (
    COLLECTIVE,
    COMMUNICATES,
    CONTINUING_OPCODES,
    CONTROL_FLOW_OPCODES,
    IDLE_OPCODES,
    OPCODES,
    READS_LAYOUT,
    SAME_STORAGE_OPCODES,
    STARTING_OPCODES,
    opcode_row,
    with_trait,
)
from hlo_opt.ir.shape_rules import check_shape
from hlo_opt.ir.shapes import Shape
from hlo_opt.ir.traversal import post_order

if TYPE_CHECKING:
    from hlo_opt.memory.dataflow import Frame, Values
    from hlo_opt.memory.hazards import Hazard, Storage
    from hlo_opt.memory.live_ranges import Orders

Edges = dict[int, list[int]]  # by instruction: those that must stay before it

RECOMPUTED = "recomputed"  # the frontend attribute of a clone that saves memory

# A back end matches the computations of these by their form.
_RUNS_KERNEL = OWNERS | {"custom-call"}
# The partitioners find the body of a `shard_map` by its name.
_MANUAL_NAMES = "xla.sdy.manual_computation_body", "shmap_body"
# Others without operands are cheap to make again, and would only be kept alive for longer.
_MERGED_WITHOUT_OPERANDS = frozenset({"constant", "partition-id", "replica-id"})
_MIXES_TYPES = frozenset({"convert", "bitcast-convert", "dot", "tuple", "conditional", "reduce"})
_INLINEABLE = "frontend_attributes", (("inlineable", "true"),)
_COMMUNICATING = with_trait(COMMUNICATES) | with_trait(COLLECTIVE)
_NEVER_CLONED = IDLE_OPCODES | STARTING_OPCODES | CONTINUING_OPCODES
_SHAPE = attrgetter("shape")


class Legality:
    """Answers for a module as it was when this was made, and after any edits that it allowed."""

    def __init__(self, module: Module, values: "Values | None" = None) -> None:
        """`values` spares following them again, if the caller has them."""
        self._module = module
        self.is_compiled = module.is_compiled
        self._values = values
        self._plain: dict[Hashable, bool] = {}
        self._layout_is_read: dict[Instruction, bool] = {}
        self._signatures: dict[Computation, list[Shape] | None] = {}

    def look_at_storage(self) -> "Legality":
        """Call this before any edit, if you will ask what may be replaced."""
        _ = self.storage
        return self

    @cached_property
    def storage(self) -> "Storage | None":
        return _storage_of(self._module, self._values) if self.is_compiled else None

    @cached_property
    def effects(self) -> set[Instruction]:
        return with_effects(self._module)

    @cached_property
    def kernels(self) -> dict[Computation, Instruction]:
        """The computations whose form a back end depends on, each with a caller."""
        return {
            callee: site
            for computation in self._module.computations
            for site in computation.call_sites
            if site.opcode in _RUNS_KERNEL or site.opcode not in OPCODES
            for callee in site.callees
        }

    # Merging and replacing.

    def why_never_merged(self, instruction: Instruction) -> str | None:
        """The reason that it can neither be merged into a duplicate, nor take one's users."""
        if instruction in self.effects:
            return "side effect"
        if instruction.has_control_edges or instruction.opcode in ("after-all", "add-dependency"):
            return "control dependency"
        if _holds_buffer(instruction.shape):
            return "mutable buffer"
        marks = dict(instruction.attributes["frontend_attributes"])
        if "MUST_FUSE" in marks:
            return "MUST_FUSE"
        if RECOMPUTED in marks:
            return "recomputed"
        if not (
            instruction.operands
            or instruction.opcode in _MERGED_WITHOUT_OPERANDS
            or "_xla_cse_safe_zero_operand" in marks
        ):
            return "no operands"
        return None

    def why_not_replaced(
        self,
        old: Instruction,
        new: Instruction,
        made: Sequence[Instruction] = (),
        tiles: bool = True,
    ) -> str | None:
        """The reason that the users of `old` cannot read `new`, which has the same value.

        `made` are instructions that are to run where `old` does. Without `tiles`, those may differ.
        """
        if not self.layout_may_change(old, new, tiles):
            return "layout"
        storage = self.storage
        if storage is None:
            return None
        if kernel := self.kernels.get(old.parent):
            return "kernel" if self._kernel_needs(kernel, old) else None
        arrays = storage.arrays_of(old)
        if arrays is not None and arrays == storage.arrays_of(new):
            return None
        # A new instruction can write wherever the old one did.
        takes_its_place = new in made and new.opcode not in IDLE_OPCODES
        if storage.is_shared(old) and not takes_its_place:
            return "written in place"
        if storage.is_output(old) and not (takes_its_place or storage.could_be_output(old, new)):
            return "separate output"
        # A back end has chosen a kernel for each step, and may have none for a new one.
        if (
            arrays is not None
            and self._module.platform
            and any(i.opcode != "constant" for i in made)
        ):
            return "kernel"
        reasons = map(self.why_not_read_later, [new, *(o for part in made for o in part.operands)])
        return next(filter(None, reasons), None)

    def are_interchangeable(self, a: Instruction, b: Instruction) -> bool:
        """Whether any user of one may read the other, which has the same value."""
        is_output = self.storage and any(map(self.storage.is_output, (a, b)))
        return not (is_output or self.why_not_replaced(a, b) or self.why_not_replaced(b, a))

    def note_replaced(self, old: Instruction, new: Instruction) -> None:
        """Call this for each replacement, since `new` inherits what `old` was bound by."""
        if self.storage:
            self.storage.note_replaced(old, new)

    def why_not_read_later(self, instruction: Instruction) -> str | None:
        """The reason that its value may be gone after its present users."""
        if self.storage and self.storage.is_shared(instruction):
            return "written in place"
        # The compiler has given out the addresses in such a space for these very live ranges.
        if self.storage and self.storage.is_in_other_space(instruction):
            return "memory space"
        return None

    def layout_may_change(self, old: Instruction, new: Instruction, tiles: bool = True) -> bool:
        """Whether the users of `old` can take the layout of `new`. Ask about operands first."""
        return new.shape is old.shape or not (
            self.is_compiled
            or new.shape.plain is not old.shape.plain
            or _placement(new.shape, tiles) != _placement(old.shape, tiles)
            or READS_LAYOUT in opcode_row(old.opcode).traits
            or old is old.parent.root
            or self._has_reader_of_layout(old)
        )

    def can_merge_parameters(self, fusion: Instruction) -> bool:
        """Whether a fusion may take a repeated operand once."""
        # A custom kernel, and an alias, refer to operands by position.
        is_fixed = "output_to_operand_aliasing" in fusion.attributes or _is_custom(fusion)
        return not (is_fixed or (self.storage and self.storage.is_shared(fusion)))

    def can_merge_outputs(self, fusion: Instruction) -> bool:
        """Whether the users of two equal results of a fusion may all read the first."""
        storage = self.storage
        if storage and (storage.is_output(fusion) or self.why_not_read_later(fusion)):
            return False
        return "output_to_operand_aliasing" not in fusion.attributes

    def can_share(self, computation: Computation) -> bool:
        """Whether it may have several callers."""
        return not (
            computation is self._module.entry
            or computation in self.kernels
            or _is_manual_body(computation)
            or computation in self._with_own_buffers
        )

    # Removing.

    def can_remove(self, instruction: Instruction) -> bool:
        """For one that has no users and is no root."""
        if instruction.has_control_edges or _takes_buffer(instruction):
            return False
        target = instruction.attributes.get("custom_call_target")
        if instruction in self.effects:
            marks = dict(instruction.attributes["frontend_attributes"])
            allowed = marks.get("xla_allow_dce_side_effecting_op") == "true"
            return allowed and target == "tpu_custom_call"
        if instruction.opcode == "after-all":
            operands = instruction.operands
            sources = [o.operands[0] if o.opcode == "get-tuple-element" else o for o in operands]
            return self.effects.isdisjoint(sources)
        if target == "Sharding" and instruction.operands:
            # It says how its operand is laid out, which matters while that stays.
            operand = instruction.operands[0]
            stays = operand is operand.parent.root or operand.opcode == "parameter"
            return not stays and len(operand.users) == 1
        return True

    # Rewriting and inlining.

    def can_rewrite(self, instruction: Instruction) -> bool:
        """Whether it is well formed, and means no more than its opcode and operands say."""
        if instruction.has_control_edges:
            return False
        key: Hashable = instruction  # a wide one may be asked about once for each operand
        if instruction.opcode == "constant":  # without its value, which may be large
            attributes = instruction.attributes
            key = instruction.shape, attributes["literal"].shape, attributes.leftovers, *attributes
        elif len(instruction.operands) <= WIDE:
            shapes = map(_SHAPE, instruction.operands)
            key = instruction.opcode, instruction.attributes, instruction.shape, *shapes
            if instruction.callees:
                key = key, instruction.callees
        if (known := self._plain.get(key)) is None:
            known = self._plain[key] = _is_plain(instruction)
        return known

    def can_inline(self, site: Instruction) -> bool:
        """Whether it is a call that says no more than "run this"."""
        if site.opcode != "call" or not _is_bare(site):
            return False
        callee = site.callees[0]
        if callee not in self._signatures:  # a large callee may have many callers
            self._signatures[callee] = _plain_signature(callee)
        return (
            site.parent not in self.kernels
            and callee not in self.kernels
            and callee.attributes.key == site.parent.attributes.key
            and self._signatures[callee] == [i.shape.plain for i in (*site.operands, site)]
        )

    # Cloning.

    def can_clone(self, instruction: Instruction, with_loops: bool = False) -> bool:
        """Whether a second run, at any later step, gives the same result and does nothing else.

        Whoever clones it must see to it that its operands have not been overwritten by then.
        Only `with_loops` is the answer ever yes for a call, a loop or a conditional.
        """
        from hlo_opt.memory.sizes import DEFAULT_SPACE, memory_space

        if instruction in self.effects or instruction.has_control_edges:
            return False
        shapes = [leaf for i in (instruction, *instruction.operands) for leaf in i.shape.leaves()]
        # Another memory space must not grow, and its compiler may have given out the addresses.
        if not all(shape.is_array and memory_space(shape) == DEFAULT_SPACE for shape in shapes):
            return False
        inside = [i for callee in callees_first(instruction.callees) for i in callee]
        refused = _NEVER_CLONED if with_loops else _NEVER_CLONED | CONTROL_FLOW_OPCODES
        if self._module.platform in ("gpu", None) and any(map(_races, (instruction, *inside))):
            return False
        return instruction.opcode not in refused and all(map(_is_pure, (instruction, *inside)))

    def can_add_steps(self, caller: Instruction) -> bool:
        """Whether its callees may get other instructions than they have."""
        return caller.opcode not in _RUNS_KERNEL and caller.callees[0] not in self.kernels

    # Moving.

    def required_order(
        self, values: "Values", orders: "Orders", of_writes: bool = True
    ) -> dict[Computation, Edges]:
        """What a new schedule must keep of these orders, besides operand and control edges.

        Without `of_writes`, the caller sees to the order of accesses to shared buffers.
        """
        edges: dict[Computation, Edges] = defaultdict(lambda: defaultdict(list))
        for frame, chains in _chains_in_other_spaces(values, orders).items():
            for chain in chains:
                _link(pairwise(chain), edges[frame.graph.computation])
        if storage := self.storage:
            # Every device must meet its collectives in one order, or they wait for each other.
            ordered = self.effects | with_communication(self._module)
            for frame in storage.values.frames:
                computation, instructions = frame.graph.computation, frame.graph.instructions
                order, found = orders[computation], edges[computation]
                is_fixed = computation in storage.unfollowed
                _link(pairwise(n for n in order if is_fixed or instructions[n] in ordered), found)
                _link(_around_writes(storage, frame, order) if of_writes else (), found)
                _link(_around_groups(instructions, order), found)
        return {computation: dict(found) for computation, found in edges.items() if found}

    def add_storage_edges(self) -> None:
        """Some copies were left out because of the order. Let control edges say so too."""
        ordering = DependencyOrdering(self._module)
        pairs = [pair for pair in self._order_of_accesses() if not ordering.executes_before(*pair)]
        for earlier, later in pairs:
            later.add_control_predecessor(earlier)

    def storage_edges(self) -> Iterator[tuple[Instruction, Instruction]]:
        """The control edges from what uses a shared buffer to what overwrites it."""
        has_edges = any(i.has_control_edges for c in self._module.computations for i in c)
        storage = self.storage if has_edges else None
        for frame in storage.values.frames if storage else ():
            assert storage
            graph, accesses = frame.graph, storage.accesses(frame)
            for later, earlier_ones in graph.control_predecessors.items():
                writes = set(accesses[later].writes if later in accesses else ())
                for earlier in earlier_ones:
                    held = tuple([frame.held[n] for n in (earlier, *graph.inputs[earlier])])
                    if not writes.isdisjoint(map(storage.buffer_of.get, storage.arrays(held))):
                        yield graph.instructions[earlier], graph.instructions[later]

    def _order_of_accesses(self) -> Iterator[tuple[Instruction, Instruction]]:
        """Pairs that must run in this order, as they do now, since one overwrites a buffer."""
        from hlo_opt.memory.live_ranges import current_orders

        if storage := self.storage:
            orders = current_orders(self._module, storage.values)
            for frame in storage.values.frames:
                instructions = frame.graph.instructions
                for earlier, later in _around_writes(
                    storage, frame, orders[frame.graph.computation]
                ):
                    yield instructions[earlier], instructions[later]

    @cached_property
    def _with_own_buffers(self) -> set[Computation]:
        """Once there is an order or a buffer assignment to come, each step has its own."""
        module = self._module
        if not self.is_compiled and module.schedule is None:
            return set()
        sites = [site for computation in module.computations for site in computation.call_sites]
        return {c for site in sites if site.opcode in CONTROL_FLOW_OPCODES for c in site.callees}

    def _kernel_needs(self, kernel: Instruction, old: Instruction) -> bool:
        """A back end emits each output of a fusion from an instruction of its own."""
        if kernel.opcode != "fusion" or _is_custom(kernel):
            return True
        root = old.parent.root
        is_output = old is root or (root.opcode == "tuple" and root in old.users)
        return is_output and bool(self._module.platform or not self.can_merge_outputs(kernel))

    def _has_reader_of_layout(self, instruction: Instruction) -> bool:
        """Whether its storage reaches something that reads the layout, or a caller."""
        known, computation = self._layout_is_read, instruction.parent
        returned = None if computation is self._module.entry else computation.root

        def next_holders(holder: Instruction) -> list[Instruction]:
            return [
                user
                for user in holder.users
                if not _reads_layout(user)
                and user.opcode in SAME_STORAGE_OPCODES
                and user not in known
            ]

        for holder in post_order([instruction], next_holders):
            known[holder] = holder is returned or any(
                _reads_layout(user) or (user.opcode in SAME_STORAGE_OPCODES and known[user])
                for user in holder.users
            )
        return known[instruction]


def hazards_of(module: Module) -> "list[Hazard]":
    """Under the module's schedule. Without one, any order that the edges allow may run."""
    from hlo_opt.memory.live_ranges import current_orders

    storage = _storage_of(module, None)
    runs_before = None if module.schedule else DependencyOrdering(module).executes_before
    return storage.hazards(current_orders(module, storage.values), runs_before)


def _storage_of(module: Module, values: "Values | None") -> "Storage":
    from hlo_opt.memory.dataflow import Numbering, Values
    from hlo_opt.memory.hazards import Storage

    return Storage(module, values or Values(module.entry, Numbering()))


def _is_pure(instruction: Instruction) -> bool:
    opcode, traits = instruction.opcode, custom_calls.custom_call_row(instruction).traits
    if opcode == "custom-call":
        is_marker = traits >= {custom_calls.SAME_VALUE, custom_calls.SAME_STORAGE}
        return is_marker or custom_calls.PURE in traits
    return opcode in OPCODES and opcode not in _COMMUNICATING


def _races(instruction: Instruction) -> bool:
    """Whether it overwrites at indices that may repeat. On a GPU, any of the updates may win."""
    if instruction.opcode != "scatter" or instruction.attributes["unique_indices"]:
        return False
    root = instruction.callees[0].root
    results = root.operands if root.opcode == "tuple" else [root]
    return any(result.opcode == "parameter" for result in results)


def _holds_buffer(shape: Shape) -> bool:
    """A value of XLA's buffer type may have one writer, so each is a thing of its own."""
    return bool(shape.elements) and any(leaf.element_type == "buffer" for leaf in shape.leaves())


def _takes_buffer(instruction: Instruction) -> bool:
    return instruction.opcode == "custom-call" and any(
        _holds_buffer(operand.shape) for operand in instruction.operands
    )


def _is_custom(fusion: Instruction) -> bool:
    return bool(fusion.attributes["kind"] == "kCustom")


def _is_manual_body(computation: Computation) -> bool:
    return any(name in computation.name for name in _MANUAL_NAMES)


def _reads_layout(user: Instruction) -> bool:
    return READS_LAYOUT in opcode_row(user.opcode).traits or "constrain_layout" in user.attributes


def _placement(shape: Shape, tiles: bool) -> list[object]:
    """All that the layouts say beyond the order of dimensions, or else just the memory spaces."""
    layouts = [leaf.layout for leaf in shape.leaves()]
    if tiles:
        return [layout and layout[1:] for layout in layouts]
    return [layout.memory_space for layout in layouts if layout]


def _is_plain(instruction: Instruction) -> bool:
    opcode, attributes, operands = instruction.opcode, instruction.attributes, instruction.operands
    if attributes.has_annotations:
        return False
    if opcode == "get-tuple-element":
        # Spelled out, since a check of the whole tuple for each of its reads is quadratic.
        parts, index = operands[0].shape.elements, attributes["index"]
        return bool(0 <= index < len(parts) and parts[index].plain is instruction.shape.plain)
    shapes = [instruction.shape, *map(_SHAPE, operands)]
    if opcode not in ("tuple", "conditional", "reduce") and not all(s.is_array for s in shapes):
        return False
    if opcode != "tuple" and any(leaf.dynamic for shape in shapes for leaf in shape.leaves()):
        return False
    try:
        check_shape(site_of(opcode, operands, attributes, instruction.callees, instruction.shape))
    except HloError:
        return False  # only without verification; it is left as it is
    # XLA lets an instruction mix float types, and it then rounds on the way.
    floats = {shape.element_type for shape in shapes if kind_of(shape.element_type) == "float"}
    return len(floats) < 2 or opcode in _MIXES_TYPES


def _plain_signature(callee: Computation) -> list[Shape] | None:
    """The shapes of its parameters and its result, or None if it has to stay a computation."""
    parameters = callee.parameters
    if _is_manual_body(callee) or not all(map(_is_bare, parameters)):
        return None
    return [instruction.shape.plain for instruction in (*parameters, callee.root)]


def _is_bare(instruction: Instruction) -> bool:
    """For a call or a parameter: whether nothing is lost with it."""
    attributes = instruction.attributes
    return not (instruction.has_control_edges or attributes.leftovers) and all(
        key == "number" or (key, value) == _INLINEABLE or attributes.is_note(key)
        for key, value in attributes.items()
    )


def _link(pairs: Iterable[tuple[int, int]], edges: Edges) -> None:
    for earlier, later in pairs:
        edges[later].append(earlier)


def _around_writes(
    storage: "Storage", frame: "Frame", order: Sequence[int]
) -> Iterator[tuple[int, int]]:
    """Each write to a shared buffer keeps its place among that buffer's other reads and writes."""
    accesses = storage.accesses(frame)
    last_writers: dict[int, int] = {}
    readers: dict[int, list[int]] = defaultdict(list)
    for number in filter(accesses.__contains__, order):
        reads, writes = accesses[number]
        for buffer in sorted({*writes, *map(storage.buffer_of.__getitem__, reads)}):
            if buffer in last_writers:
                yield last_writers[buffer], number
            if buffer in writes:
                yield from ((reader, number) for reader in readers.pop(buffer, ()))
                last_writers[buffer] = number
            else:
                readers[buffer].append(number)


def _around_groups(
    instructions: Sequence[Instruction], order: Sequence[int]
) -> Iterator[tuple[int, int]]:
    """Nothing enters or leaves the span of a scheduling group, and the order within it stays."""
    spans: dict[str, list[int]] = {}
    for position, number in enumerate(order):
        marks = instructions[number].attributes["frontend_attributes"]
        if marks and (group := dict(marks).get("_scheduling_group_id")) is not None:
            spans.setdefault(group, [position, position])[1] = position
    done = 0
    for first, last in spans.values():
        yield from _between(order, done, first) if done < first else ()
        yield from pairwise(order[max(first, done - 1) : last + 1])
        done = max(done, last + 1)
    if spans:
        yield from _between(order, done, len(order))


def _between(order: Sequence[int], start: int, stop: int) -> Iterator[tuple[int, int]]:
    """Keeps `order[start:stop]` between its two neighbours."""
    for number in order[start:stop]:
        yield from ((earlier, number) for earlier in order[max(start - 1, 0) : start])
        yield from ((number, later) for later in order[stop : stop + 1])


def _chains_in_other_spaces(values: "Values", orders: "Orders") -> dict["Frame", list[list[int]]]:
    """For each memory space but the default, the instructions that make or use an array there.

    While they keep their order, the same arrays are live together. So that space's peak stays, and
    so do any addresses that the compiler has given out in it.
    """
    from hlo_opt.memory.dataflow import flatten
    from hlo_opt.memory.sizes import DEFAULT_SPACE, memory_space

    spaces = {s: space for s in set(values.shapes) if (space := memory_space(s)) != DEFAULT_SPACE}
    if not spaces:
        return {}
    space_of = {
        value: spaces[shape] for value, shape in enumerate(values.shapes) if shape in spaces
    }
    chains: dict[Frame, dict[int, list[int]]] = {}
    for frame in reversed(values.frames):
        own = chains[frame] = defaultdict(list)
        for number in orders[frame.graph.computation]:
            needed = *values.needed[frame.base + number], *flatten(frame.held[number])
            used = {space_of[value] for value in needed if value in space_of}
            for space in sorted(
                used.union(*map(chains.__getitem__, frame.callees.get(number, ())))
            ):
                own[space].append(number)
    return {frame: list(found.values()) for frame, found in chains.items()}
