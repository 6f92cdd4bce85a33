"""Makes and alters the kernels that write and read the slices of a stack.

A new kernel is a loop fusion in a compiled module, and bare instructions in a lowered one.
"""

from collections.abc import Callable, Sequence
from typing import Any

from hlo_opt.ir.attributes import Attributes
from hlo_opt.ir.edit import Editor
from hlo_opt.ir.fusions import keep_operands
from hlo_opt.ir.graph import Computation, Instruction
from hlo_opt.ir.literals import Literal
from hlo_opt.ir.module import callees_first
from hlo_opt.ir.opcodes import IDLE_OPCODES, OPCODES
from hlo_opt.ir.shapes import Layout, Shape, array_shape, tuple_shape
from hlo_opt.rematerialization.scans.loops import behind_views, slice_of

SLICING = "dynamic-slice", "dynamic-update-slice"


class Kernels:
    """Adds to one computation. `place` then says where all that is new runs."""

    def __init__(self, editor: Editor, into: Computation, like: Instruction) -> None:
        self.like = like  # what is new gets its metadata
        self.made: list[Instruction] = []
        self._editor, self._into = editor, into
        self._is_compiled = editor.module.is_compiled

    def place(self, before: Instruction) -> None:
        self._editor.schedule_before(before, self.made)
        self.made = []

    def add(self, opcode: str, shape: Shape, *operands: Instruction, **given: Any) -> Instruction:
        attributes = Attributes(OPCODES[opcode].schema, given)
        new = self._editor.add(self.like, opcode, shape, operands, attributes, into=self._into)
        self.made.append(new)
        return new

    def element(self, whole: Instruction, index: int) -> Instruction:
        return self.add("get-tuple-element", whole.shape.elements[index], whole, index=index)

    def view(self, array: Instruction, shape: Shape) -> Instruction:
        """The same elements in the same order, in another shape."""
        if self._is_compiled:
            while array.opcode == "bitcast":
                array = array.operands[0]
        else:
            array = behind_views(array)
        opcode = "bitcast" if self._is_compiled else "reshape"
        return array if array.shape is shape else self.add(opcode, shape, array)

    def copy(self, array: Instruction) -> Instruction:
        return self.kernel(lambda k, inner: k.add("copy", inner.shape, inner), array)

    def line(self, counter: Instruction, start: int, rises: bool, shape: Shape) -> Instruction:
        """`start + counter`, or `start - counter`."""

        def build(k: Kernels, inner: Instruction) -> Instruction:
            inner = inner if inner.shape is shape else k.add("convert", shape, inner)
            return k.add("add" if rises else "subtract", shape, k._number(start, shape), inner)

        return self.kernel(build, counter)

    def empty_stack(self, trips: int, array: Shape) -> Instruction:
        assert array.layout
        layout = Layout((*[axis + 1 for axis in array.layout.minor_to_major], 0))
        shape = array_shape(array.element_type, (trips, *array.dimensions), layout)
        return self.kernel(lambda k: k.add("broadcast", shape, k._number(0, array)))

    def write(self, stack: Instruction, index: Instruction, array: Instruction) -> Instruction:
        def build(
            k: Kernels, whole: Instruction, at: Instruction, part: Instruction
        ) -> Instruction:
            part, others = k.view(part, slice_of(whole.shape)), k._zeros(at, whole.shape)
            return k.add("dynamic-update-slice", whole.shape, whole, part, at, *others)

        return self.kernel(build, stack, index, array)

    def read(self, stack: Instruction, index: Instruction, shape: Shape) -> Instruction:
        def build(k: Kernels, whole: Instruction, at: Instruction) -> Instruction:
            part, indices = slice_of(whole.shape), (at, *k._zeros(at, whole.shape))
            sizes = part.dimensions
            return k.view(
                k.add("dynamic-slice", part, whole, *indices, dynamic_slice_sizes=sizes), shape
            )

        return self.kernel(build, stack, index)

    def kernel(self, build: Callable[..., Instruction], *operands: Instruction) -> Instruction:
        """`build` gets a `Kernels` to add to, and what stands there for each operand."""
        if not self._is_compiled:
            return build(self, *operands)
        inside = Kernels(self._editor, self._editor.add_computation("fused_computation"), self.like)
        parameters = [inside.add("parameter", o.shape, number=n) for n, o in enumerate(operands)]
        inside._into.root = root = build(inside, *parameters)
        fusion = self.add("fusion", root.shape, *operands, kind="kLoop")
        fusion.set_callees([inside._into])
        return fusion

    def _number(self, value: int, like: Shape) -> Instruction:
        literal = Literal.from_array(value, like.element_type)
        return self.add("constant", literal.shape, literal=literal)

    def _zeros(self, index: Instruction, stack: Shape) -> list[Instruction]:
        return [self._number(0, index.shape)] * (stack.rank - 1) if stack.rank > 1 else []


def forget_offsets(instruction: Instruction) -> None:
    """A GPU's compiler notes where each trip's slice lies. That holds only in the place it was."""
    for inner in instruction, *[i for c in callees_first(instruction.callees) for i in c]:
        is_copy = inner.opcode == "fusion" and "memcpy" in inner.attributes["backend_config"]
        if is_copy or inner.opcode in SLICING:
            inner.attributes = inner.attributes.replace(backend_config=None)


def give_slice(editor: Editor, fusion: Instruction, read: Instruction, part: Instruction) -> None:
    """Let a fusion take as an operand the slice that it read."""
    inside = Kernels(editor, read.parent, read)
    read.parent.replace(read, inside.add("parameter", read.shape, number=len(fusion.operands)))
    fusion.set_operands([*fusion.operands, part])
    if "memcpy" in fusion.attributes["backend_config"]:
        forget_offsets(fusion)


def fuse_operand(editor: Editor, fusion: Instruction, operand: Instruction) -> None:
    """Let a fusion compute an operand itself: a fusion with one result, or a bitcast."""
    body, inside = fusion.callees[0], Kernels(editor, fusion.callees[0], operand)
    operands, old = list(fusion.operands), body.parameters
    parameters = dict(zip(operands, old, strict=True))
    for source in operand.operands:
        if source not in parameters:
            parameters[source] = inside.add("parameter", source.shape, number=len(operands))
            operands.append(source)
    sources = [parameters[source] for source in operand.operands]
    if operand.opcode == "bitcast":
        result = inside.add("bitcast", operand.shape, *sources)
    else:
        producer = operand.callees[0]
        given = dict(zip(producer.parameters, sources, strict=True))
        result = editor.copy_into(body, producer, given)[producer.root]
    for parameter, source in zip(old, fusion.operands, strict=True):
        if source is operand:
            parameter.replace_uses_with(result)
    fusion.set_operands(operands)
    drop_unused(fusion)


def return_slices(fusion: Instruction, outputs: Sequence[int]) -> None:
    """Let a fusion return the slices that it wrote, in place of those of its outputs."""
    body = fusion.callees[0]
    results = list(body.root.operands) if fusion.shape.is_tuple else [body.root]
    for output in outputs:
        results[output] = behind_views(results[output]).operands[1]
    if fusion.shape.is_tuple:
        body.root.set_operands(results)
        body.root.shape = tuple_shape(result.shape for result in results)
    else:
        body.root = results[0]
    fusion.shape = body.root.shape
    for read in fusion.users if fusion.shape.is_tuple else ():
        read.shape = fusion.shape.elements[read.attributes["index"]]
    drop_unused(fusion)


def drop_unused(fusion: Instruction) -> None:
    body = fusion.callees[0]
    for inner in reversed(body.instructions):
        if not (inner.users or inner is body.root or inner.opcode == "parameter"):
            body.remove(inner)
    keep_operands(fusion, [n for n, p in enumerate(body.parameters) if p.users or p is body.root])


def take_apart(editor: Editor, computation: Computation) -> None:
    """A GPU's compiler wraps slices into library calls and async copies. Make them plain again."""
    for site in computation.call_sites:
        body = site.callees[0]
        if site.opcode == "async-start" and _is_slicing(body.root):
            _run_at_once(editor, site)
        elif _is_slicing(site) and any(inner.opcode == "custom-call" for inner in body):
            _unwrap(editor, site)


def loop_of(site: Instruction) -> Instruction | None:
    """Itself, or the loop that it calls. A CPU's compiler makes one kernel of a cheap loop."""
    is_kernel = "xla_cpu_small_call" in dict(site.attributes["frontend_attributes"])
    if site.opcode == "call" and is_kernel:
        callee = site.callees[0]
        is_alone = len(callee) == 2 and [*callee.root.operands] == callee.parameters
        site = callee.root if is_alone and not site.has_control_edges else site
    return site if site.opcode == "while" else None


def free_loops(editor: Editor, computation: Computation) -> None:
    """Takes out of their calls the loops of which one hands an array to another."""
    loops = {site: loop for site in computation.call_sites if (loop := loop_of(site))}
    readers = {site.operands[0]: site for site in loops}
    pairs = [
        (site, readers[user])
        for site in loops
        for element in site.users
        for user in element.users
        if user in readers
    ]
    for site in dict.fromkeys([site for pair in pairs for site in pair if site.opcode == "call"]):
        computation.replace(site, editor.clone(loops[site], site.operands, before=site))


def _is_slicing(step: Instruction) -> bool:
    return step.opcode == "fusion" and any(inner.opcode in SLICING for inner in step.callees[0])


def _run_at_once(editor: Editor, start: Instruction) -> None:
    wrapped, dones = start.callees[0], list(start.users)
    is_plain = [done.opcode for done in dones] == ["async-done"]
    if is_plain and len(wrapped) == len(start.operands) + 1 and not start.has_control_edges:
        operands = [start.operands[p.attributes["number"]] for p in wrapped.root.operands]
        fusion = editor.clone(wrapped.root, operands, before=start)
        fusion.metadata = fusion.metadata or start.metadata
        start.parent.replace(dones[0], fusion)
        start.parent.remove(start)


def _unwrap(editor: Editor, fusion: Instruction) -> None:
    """Each instruction of its body becomes a step of its own."""
    body, kernels = fusion.callees[0], Kernels(editor, fusion.parent, fusion)
    if fusion.has_control_edges:
        return
    outside = dict(zip(body.parameters, fusion.operands, strict=True))
    for inner in body.instructions:
        if inner not in outside:
            operands = [outside[operand] for operand in inner.operands]
            if inner.opcode == "custom-call" or inner.opcode in IDLE_OPCODES:
                outside[inner] = editor.clone(inner, operands, into=fusion.parent)
                kernels.made.append(outside[inner])
            else:
                outside[inner] = _alone(kernels, inner, operands)
    kernels.place(before=fusion)
    result = outside[body.root]
    reads = [user for user in fusion.users if user.opcode == "get-tuple-element"]
    parts = {r: result.operands[r.attributes["index"]] for r in reads if result.opcode == "tuple"}
    editor.replace_all(fusion.parent, parts)
    editor.replace_all(fusion.parent, {fusion: result})


def _alone(kernels: Kernels, inner: Instruction, operands: list[Instruction]) -> Instruction:
    def build(inside: Kernels, *parameters: Instruction) -> Instruction:
        return inside.add(inner.opcode, inner.shape, *parameters, **dict(inner.attributes.items()))

    return kernels.kernel(build, *operands)
