"""The parts of values that may be tuples: finding them, reading them and putting them together."""

from collections.abc import Sequence

from hlo_opt.ir.attributes import Attributes
from hlo_opt.ir.edit import Editor
from hlo_opt.ir.graph import Computation, Instruction
from hlo_opt.ir.literals import Literal
from hlo_opt.ir.opcodes import OPCODES
from hlo_opt.ir.shapes import Ints, Shape, array_shape, tuple_shape

Part = tuple[Instruction, Ints]  # the path has a position for each level of tuples


def attributes_for(opcode: str, **values: object) -> Attributes:
    return Attributes(OPCODES[opcode].schema, values)


def element_of(editor: Editor, whole: Instruction, path: Ints) -> Instruction:
    """The instruction that holds that part of a tuple. Reads are added where there is none."""
    for index in path:
        if whole.opcode == "tuple":
            whole = whole.operands[index]
        else:
            attributes = attributes_for("get-tuple-element", index=index)
            shape = whole.shape.elements[index]
            whole = editor.add(whole, "get-tuple-element", shape, [whole], attributes)
    return whole


def tuple_of(
    editor: Editor, like: Instruction, elements: Sequence[Instruction], into: Computation
) -> Instruction:
    return editor.add(like, "tuple", tuple_shape(e.shape for e in elements), elements, into=into)


def zeros(editor: Editor, like: Instruction, shape: Shape, into: Computation) -> Instruction:
    if shape.is_tuple:
        return tuple_of(editor, like, [zeros(editor, like, e, into) for e in shape.elements], into)
    if not shape.is_array:
        return editor.add(like, "after-all", shape, into=into)
    scalar = array_shape(shape.element_type) if shape.rank else shape
    attributes = attributes_for("constant", literal=Literal(scalar, bytes(scalar.plain.byte_size)))
    zero = editor.add(like, "constant", scalar, (), attributes, into=into)
    return editor.add(like, "broadcast", shape, [zero], into=into) if shape.rank else zero


def leaf_paths(shape: Shape) -> list[Ints]:
    """Where each of `shape.leaves()` is."""
    if not shape.is_tuple:
        return [()]
    return [(n, *path) for n, element in enumerate(shape.elements) for path in leaf_paths(element)]


def array_paths(shape: Shape) -> list[Ints]:
    return [path for path in leaf_paths(shape) if shape.at(path).is_array]


def through_tuples(instruction: Instruction, path: Ints) -> Part:
    """The same part of a value, before it was put into tuples and read from them."""
    while True:
        if instruction.opcode == "tuple" and path:
            instruction, path = instruction.operands[path[0]], path[1:]
        elif instruction.opcode == "get-tuple-element":
            instruction, path = instruction.operands[0], (instruction.attributes["index"], *path)
        else:
            return instruction, path
