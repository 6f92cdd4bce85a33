"""Memory that can be had for no time: arguments to donate, copies in loops, and tile padding."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial

from hlo_opt.analysis.frameworks import HOW_TO_DONATE, JAX
from hlo_opt.diagnostics import counted
from hlo_opt.ir.attributes import Alias
from hlo_opt.ir.edit import Editor
from hlo_opt.ir.graph import Instruction
from hlo_opt.ir.module import Module
from hlo_opt.ir.parts import leaf_paths
from hlo_opt.ir.shapes import Shape, array_shape
from hlo_opt.memory.sizes import DEFAULT_SPACE, memory_space, stored_bytes
from hlo_opt.reports.advice.changes import Change, Judge, with_nodes
from hlo_opt.units import format_bytes

_MOST_NAMED = 6
_MOST_OF_A_KIND = 3


def donations(judge: Judge) -> Iterator[Change]:
    """Of the arguments that have the shape of an output."""
    entry, footprint = judge.given.module.entry, judge.analyses.peak.footprint
    buffers = footprint.entry_buffers
    places = [(n, path) for n, p in enumerate(entry.parameters) for path in leaf_paths(p.shape)]
    arguments = dict(zip(buffers.parameters, places, strict=False))
    outputs = leaf_paths(entry.root.shape)
    pairs = buffers.possible_donations(buffers.parameters, exactly=True)
    pairs = {output: value for output, value in pairs.items() if footprint.sizes[value]}
    if sum(footprint.sizes[value] for value in pairs.values()) < judge.least_bytes:
        return
    aliases = [Alias(outputs[output], *arguments[value]) for output, value in pairs.items()]
    parameters = [entry.parameters[n] for n in sorted({alias.operand for alias in aliases})]
    known = [judge.analyses.provenance.argument_name(parameter) for parameter in parameters]
    # JAX names an array by its path in the argument, as in `state.params['w']`.
    names = [re.split(r"[.\[]", name)[0] or name for name in known if name]
    names = list(dict.fromkeys(names if all(known) else [f"%{p.name}" for p in parameters]))
    listed = ", ".join(names[:_MOST_NAMED]) + ", ..." * (len(names) > _MOST_NAMED)
    how = HOW_TO_DONATE[judge.framework]
    if judge.framework == JAX and all(known) and len(names) <= _MOST_NAMED:
        how = "name them in jax.jit's donate_argnames or donate_argnums"
    text = f"Donate {listed}, if the caller is done with them: {how}."
    yield Change("donate", text, edit=partial(_alias, aliases))


def _alias(aliases: Sequence[Alias], module: Module) -> None:
    given = module.attributes["input_output_alias"]
    module.attributes = module.attributes.replace(input_output_alias=(*given, *aliases))


def copies(judge: Judge) -> Iterator[Change]:
    """Of a loop's state, on each trip. Only a compiler places them."""
    module, times = judge.given.module, judge.given.times
    found: dict[tuple[Instruction, Shape], list[Instruction]] = defaultdict(list)
    for computation in module.computations if module.is_compiled else ():
        for loop in (site for site in computation.call_sites if site.opcode == "while"):
            for copy in filter(_copies_state, loop.callees[0]):
                if memory_space(copy.shape) == DEFAULT_SPACE:
                    found[loop, copy.shape].append(copy)
    sizes = {key: len(each) * stored_bytes(key[1]) for key, each in found.items()}
    for loop, shape in sorted(found, key=lambda key: -sizes[key])[:_MOST_OF_A_KIND]:
        if sizes[loop, shape] >= judge.least_bytes:
            each, trail = found[loop, shape], judge.analyses.provenance.trail(loop)
            where = f"at {trail.source}" if trail.source else f"%{loop.name}"
            text = (
                f"The loop {where} copies {counted(len(each), 'array')} of {shape.plain}"
                f" ({format_bytes(sizes[loop, shape])}) on every trip, since it needs the old value"
                " beside the new. Update in place: read the old value before the update, and carry"
                " the array through an inner scan in place of scanning over it."
            )
            yield Change(
                *("copy", text, trail.source, trail.function),
                edit=partial(_read_through, loop.callees[0].name, {copy.name for copy in each}),
                seconds=-sum(map(times.of, each)) * times.executions(loop.callees[0]),
            )


def _copies_state(instruction: Instruction) -> bool:
    inner = instruction.callees[0].root if instruction.opcode == "fusion" else instruction
    if inner.opcode != "copy" or not instruction.shape.is_array or len(instruction.operands) != 1:
        return False
    source, body = instruction.operands[0], instruction.parent
    if source.shape != instruction.shape or (
        inner is not instruction and inner.operands[0].opcode != "parameter"
    ):
        return False
    is_state = source.opcode == "get-tuple-element" and source.operands[0].opcode == "parameter"
    return is_state or body.root in instruction.users


def _read_through(body: str, names: set[str], module: Module) -> None:
    editor = Editor(module)
    for copy in [instruction for instruction in module[body] if instruction.name in names]:
        editor.replace(copy, copy.operands[0])
    editor.finish()
    assert module.schedule
    module.schedule.update()


def paddings(judge: Judge) -> Iterator[Change]:
    by_shape = defaultdict(list)
    for array in judge.analyses.peak.live_arrays:
        if array.padding:
            by_shape[array.shape].append(array)
    wasted = {shape: sum(array.padding for array in each) for shape, each in by_shape.items()}
    for shape in sorted(wasted, key=lambda shape: -wasted[shape])[:_MOST_OF_A_KIND]:
        if wasted[shape] >= judge.least_bytes and shape.layout and shape.layout.tiles:
            array, tile = by_shape[shape][0], shape.layout.tiles[0]
            axes = zip(shape.layout.minor_to_major, reversed(tile), strict=False)
            steps = [
                f"axis {axis} ({shape.dimensions[axis]}) a multiple of {extent}"
                for axis, extent in axes
                if extent > 0 and shape.dimensions[axis] % extent
            ]
            text = (
                f"Tiles pad {shape.plain} to {array.size / max(shape.byte_size, 1):.1f} times its"
                f" size, as in {judge.origins.description(array)}. Make"
                f" {' and '.join(steps) or 'it fill its tiles'}, or merge axes."
            )
            trail = judge.origins.trail(array)
            yield Change(
                "padding", text, trail.source, trail.function, edit=partial(_untile, shape)
            )


def _untile(padded: Shape, module: Module) -> None:
    assert padded.layout
    bare = array_shape(padded.element_type, padded.dimensions, padded.layout._replace(tiles=()))

    def untiled(shape: Shape) -> Shape:
        nodes = shape.nodes()
        if padded not in nodes:
            return shape
        return with_nodes(shape, [bare if node == padded else node for node in nodes])

    for computation in module.computations:
        for instruction in computation:
            instruction.shape = untiled(instruction.shape)
    if declared := module.attributes["entry_computation_layout"]:
        parameters = tuple(map(untiled, declared.parameters))
        declared = declared._replace(parameters=parameters, result=untiled(declared.result))
        module.attributes = module.attributes.replace(entry_computation_layout=declared)
