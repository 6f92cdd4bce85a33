"""Brings a module into a form that JAX can hand to XLA.

JAX compiles only StableHLO, which has neither a schedule nor layouts, and passes only arrays.
"""

from typing import NamedTuple

from hlo_opt.analysis.legality import hazards_of
from hlo_opt.analysis.partitioning import Partitioning, is_fused
from hlo_opt.ir.copying import copy_module
from hlo_opt.ir.edit import Editor
from hlo_opt.ir.graph import Computation, Instruction
from hlo_opt.ir.module import Module
from hlo_opt.ir.parts import array_paths, attributes_for, through_tuples, tuple_of, zeros
from hlo_opt.ir.schedule import HloSchedule
from hlo_opt.ir.shapes import Ints, Shape, array_shape
from hlo_opt.passes.extract import Cut, set_entry
from hlo_opt.text.printer import print_module


class Prepared(NamedTuple):
    text: str
    stand_in: str | None  # for a module that runs as written: one with only its signature
    replicas: int
    is_pending: bool
    devices: int
    platform: str | None
    result_sizes: list[Ints]


def runs_as_written(module: Module) -> bool:
    """A schedule alone is not enough: our own pass gives one to any module."""
    return module.schedule is not None and bool(module.platform or is_fused(module))


def prepare(module: Module, is_as_written: bool) -> Prepared:
    runnable = runnable_copy(module, is_as_written)
    partitioning = Partitioning(module)
    root = module.entry.root.shape
    return Prepared(
        print_module(runnable),
        print_module(_stand_in(runnable)) if is_as_written else None,
        _replicas(module, partitioning),
        partitioning.is_pending,
        partitioning.devices,
        module.platform if is_as_written else None,
        [root.at(path).dimensions for path in array_paths(root)],
    )


def runnable_copy(module: Module, is_as_written: bool) -> Module:
    copy, _ = copy_module(module, keep_schedule=False)
    if not is_as_written:
        _undo_compiling(copy)
    # An extract may overwrite or return an argument, which a compiler would have copied first.
    needs_copies = is_as_written and bool(hazards_of(module))
    entry, result = copy.entry, copy.entry.root.shape
    shapes = [p.shape for p in entry.parameters] + [*(result.elements or [result])]
    # JAX drops a tuple around a single result.
    if needs_copies or len(result.elements) == 1 or not all(shape.is_array for shape in shapes):
        _flatten_entry(copy, needs_copies)
    if is_as_written:
        copy.schedule = HloSchedule.as_written(copy)
    return copy


def _replicas(module: Module, partitioning: Partitioning) -> int:
    header = module.attributes
    if "replica_count" in header or "num_partitions" in header or partitioning.is_pending:
        return int(header["replica_count"])
    has_channels = any("channel_id" in i.attributes for c in module.computations for i in c)
    return 1 if has_channels else partitioning.devices


def _undo_compiling(module: Module) -> None:
    """XLA would keep a fusion as it is, but give it other layouts than its bitcasts rely on."""
    editor = Editor(module)
    for computation in module.computations:
        for old in computation.instructions:
            if old.opcode == "fusion":
                old.opcode, old.attributes = "call", attributes_for("call")
            elif old.opcode == "bitcast" and _is_rearrangement(old):
                computation.replace(old, _without_layouts(editor, old))


def _is_rearrangement(bitcast: Instruction) -> bool:
    old, new = bitcast.operands[0].shape, bitcast.shape
    return old.element_count == new.element_count and old.plain.byte_size == new.plain.byte_size


def _without_layouts(editor: Editor, bitcast: Instruction) -> Instruction:
    """The operand in the order of its memory, reshaped, and then in the order of the result."""
    value, result = bitcast.operands[0], bitcast.shape
    kind, old, new = value.shape.element_type, _major_to_minor(value.shape), _major_to_minor(result)
    steps = [
        ("transpose", kind, [value.shape.dimensions[axis] for axis in old], old),
        ("reshape", kind, [result.dimensions[axis] for axis in new], None),
        ("transpose", kind, result.dimensions, tuple(map(new.index, range(len(new))))),
        ("bitcast-convert", result.element_type, result.dimensions, None),
    ]
    for opcode, element_type, sizes, order in steps:
        attributes = attributes_for(opcode, dimensions=order)
        value = editor.add(bitcast, opcode, array_shape(element_type, sizes), [value], attributes)
    return value


def _major_to_minor(shape: Shape) -> Ints:
    return shape.layout.minor_to_major[::-1] if shape.layout else tuple(range(shape.rank))


def _flatten_entry(module: Module, with_copies: bool) -> None:
    """A parameter for each array that it takes, and a flat tuple if it gives several."""
    editor, old = Editor(module), module.entry
    cut = Cut(editor, old, set(old), old.name)
    entry, paths = cut.computation, array_paths(old.root.shape)
    places = [(n, path) for n, p in enumerate(old.parameters) for path in array_paths(p.shape)]
    olds = old.parameters
    arguments = {(n, path): cut.value(olds[n], path) for n, path in places}
    outputs = {path: cut.value(*through_tuples(old.root, path)) for path in paths}
    cut.number_parameters()
    if with_copies:
        aliases = module.attributes["input_output_alias"]
        donated = {(alias.operand, alias.operand_index) for alias in aliases}
        in_place = {alias.output_index for alias in aliases}
        for path, output in outputs.items():
            if path not in in_place:
                outputs[path] = editor.add(output, "copy", output.shape, [output])
    values = list(outputs.values())
    entry.root = values[0] if len(values) == 1 else tuple_of(editor, old.root, values, entry)
    for place, parameter in arguments.items() if with_copies else ():
        if place not in donated:
            parameter.replace_uses_with(editor.add(parameter, "copy", parameter.shape, [parameter]))
    numbers = {place: (n, ()) for n, place in enumerate(places)}
    set_entry(module, entry, numbers, {p: (n,) * (len(paths) > 1) for n, p in enumerate(paths)})


def _stand_in(module: Module) -> Module:
    editor, old = Editor(module), module.entry
    entry = Computation(old.name)
    for number, parameter in enumerate(old.parameters):
        attributes = attributes_for("parameter", number=number)
        editor.add(parameter, "parameter", parameter.shape, (), attributes, into=entry)
    entry.root = zeros(editor, old.root, old.root.shape, entry)
    for instruction in entry:
        instruction.metadata = None
    stand_in = Module(module.name, entry)
    stand_in.attributes = module.attributes.replace(frontend_attributes=None)
    return stand_in
