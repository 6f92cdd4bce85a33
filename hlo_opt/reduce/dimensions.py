"""Makes dimensions smaller. All that have one size get the same new one, so most shapes still fit.

A size that is a product or a sum of others follows them. The verifier refuses the rest.
"""

import math
from contextlib import suppress
from functools import partial

from hlo_opt.diagnostics import HloError
from hlo_opt.interpreter.arrays import to_literal
from hlo_opt.ir.attributes import Attributes, SliceDimension
from hlo_opt.ir.creation import site_of
from hlo_opt.ir.custom_calls import SAME_VALUE, custom_call_row
from hlo_opt.ir.graph import Instruction
from hlo_opt.ir.literals import Literal
from hlo_opt.ir.module import Module
from hlo_opt.ir.opcodes import COMMUNICATES, opcode_row
from hlo_opt.ir.shape_rules import infer_shape
from hlo_opt.ir.shapes import Ints, ProgramShape, Shape, array_shape, tuple_shape
from hlo_opt.reduce.candidate import Candidate, Draft
from hlo_opt.reduce.edits import Cuts

Sizes = dict[int, int]  # the new size for each old one that changes

_ROUNDS = 4  # in which a size may follow one that has followed another
_DERIVED = "concatenate", "convolution", "pad", "reduce-window"


def smaller_dimensions(base: Candidate) -> Cuts:
    """All sizes at once, and then each, from the largest."""
    instructions = _instructions(base.module)
    present = {n for i in instructions for leaf in i.shape.leaves() for n in leaf.dimensions}
    free = sorted((n for n in present - _fixed_sizes(instructions) if n > 1), reverse=True)
    yield partial(_resized, base, dict.fromkeys(free, 1))
    yield partial(_resized, base, dict.fromkeys(free, 2))
    for size in free:
        for new in dict.fromkeys([1, 2, math.isqrt(size), size // 2]):
            if new < size:
                yield partial(_resized, base, {size: new})


def _instructions(module: Module) -> list[Instruction]:
    return [i for computation in module.computations for i in computation.instructions]


def _fixed_sizes(instructions: list[Instruction]) -> set[int]:
    """Those that depend on the number of devices or on padding, which the verifier cannot check."""
    fixed: set[int] = set()
    for instruction in instructions:
        given, taken = (
            instruction.shape.leaves(),
            [s for o in instruction.operands for s in o.shape.leaves()],
        )
        results, operands = ({n for s in side for n in s.dimensions} for side in (given, taken))
        traits = opcode_row(instruction.opcode).traits | custom_call_row(instruction).traits
        if instruction.opcode == "bitcast" and any(
            s.layout and s.layout.tiles for s in given + taken
        ):
            fixed |= results | operands
        elif instruction.opcode == "all-to-all":
            fixed |= {taken[0].dimensions[axis] for axis in instruction.attributes["dimensions"]}
        elif COMMUNICATES in traits or SAME_VALUE in traits:
            for result, operand in zip(reversed(given), reversed(taken), strict=False):
                pairs = zip(result.dimensions, operand.dimensions, strict=False)
                fixed.update(n for pair in pairs if pair[0] != pair[1] for n in pair)
    return fixed


def _resized(base: Candidate, sizes: Sizes) -> Candidate:
    olds, sizes = _instructions(base.module), dict(sizes)
    for _ in range(_ROUNDS):
        for old in olds:
            _follow(old, sizes)
    fixed = _fixed_sizes(olds)
    if any(new > size or (new < size and size in fixed) for size, new in sizes.items()):
        raise HloError("a size cannot change so")
    draft = Draft(base)
    for old, new in draft.copies.items():
        new.shape, new.attributes = _shape(old.shape, sizes), _attributes(old, sizes)
        if old.opcode == "bitcast" and _growth(new) != _growth(old):
            raise HloError("a bitcast must keep its size")  # which the verifier cannot check
    module = draft.module
    if declared := module.attributes["entry_computation_layout"]:
        parameters = tuple(_shape(shape, sizes) for shape in declared.parameters)
        layout = ProgramShape(parameters, _shape(declared.result, sizes))
        module.attributes = module.attributes.replace(entry_computation_layout=layout)
    return draft.finish()


def _growth(bitcast: Instruction) -> int:
    return bitcast.shape.plain.byte_size - bitcast.operands[0].shape.plain.byte_size


def _follow(old: Instruction, sizes: Sizes) -> None:
    """Change what else must change for this instruction to be valid."""
    if old.opcode in ("bitcast", "reshape") and old.shape.is_array:
        sides = sorted(
            [old.shape, old.operands[0].shape], key=lambda s: _shape(s, sizes).element_count
        )
        fewer, more = (_shape(side, sizes).element_count for side in sides)
        shared = set(sides[0].dimensions)
        # The sizes that only one side has are those that were merged or split.
        for size in sorted(sides[1].dimensions, key=lambda n: (n in shared, n in sizes, -n)):
            common = math.gcd(sizes.get(size, size), more // math.gcd(fewer, more)) if more else 1
            if common > 1:
                sizes[size], more = sizes.get(size, size) // common, more // common
    elif old.opcode in _DERIVED:
        site = site_of(
            old.opcode, old.operands, old.attributes, old.callees, _shape(old.shape, sizes)
        )
        with suppress(HloError):
            operands = tuple(_shape(shape, sizes) for shape in site.operands)
            result = infer_shape(site._replace(operands=operands)).leaves()[0]
            for size, new in zip(old.shape.leaves()[0].dimensions, result.dimensions, strict=True):
                if sizes.get(size, size) != new:
                    sizes[size] = new


def _mapped(dimensions: Ints, sizes: Sizes) -> Ints:
    return tuple(sizes.get(size, size) for size in dimensions)


def _shape(shape: Shape, sizes: Sizes) -> Shape:
    if shape.is_tuple:
        return tuple_shape(_shape(element, sizes) for element in shape.elements)
    if not shape.is_array or (dimensions := _mapped(shape.dimensions, sizes)) == shape.dimensions:
        return shape
    return array_shape(shape.element_type, dimensions, shape.layout, shape.dynamic)


def _attributes(old: Instruction, sizes: Sizes) -> Attributes:
    attributes = old.attributes
    changes: dict[str, object] = {}
    if old.opcode == "constant":
        changes["literal"] = _literal(attributes["literal"], sizes)
    elif old.opcode == "slice":
        limits = _mapped(old.operands[0].shape.dimensions, sizes)
        parts = zip(attributes["slice"], _mapped(old.shape.dimensions, sizes), limits, strict=True)
        changes["slice"] = tuple(_slice(*part) for part in parts)
    elif old.opcode in ("dynamic-slice", "gather"):
        key = "slice_sizes" if old.opcode == "gather" else "dynamic_slice_sizes"
        changes[key] = _mapped(attributes[key], sizes)
    elif old.opcode == "topk":
        changes["k"] = sizes.get(attributes["k"], attributes["k"])
    elif constraints := attributes.get("operand_layout_constraints"):
        changes["operand_layout_constraints"] = tuple(_shape(s, sizes) for s in constraints)
    changes = {key: value for key, value in changes.items() if value != attributes[key]}
    return attributes.replace(**changes) if changes else attributes


def _slice(old: SliceDimension, length: int, size: int) -> SliceDimension:
    if length == len(range(*old)) and old.limit <= size:
        return old
    span = max((length - 1) * old.stride + 1, 0)
    start = max(min(old.start, size - span), 0)
    return SliceDimension(start, start + span, old.stride)


def _literal(literal: Literal, sizes: Sizes) -> Literal:
    shape = _shape(literal.shape, sizes)
    if shape is literal.shape:
        return literal
    if isinstance(literal.contents, tuple):
        return Literal(shape, tuple(_literal(element, sizes) for element in literal.contents))
    if literal.is_hidden:
        return Literal(shape, None)
    return to_literal(shape, literal.to_array()[tuple(map(slice, shape.dimensions))])
