"""Shapes and layouts, to and from their protos."""

from functools import lru_cache

from hlo_opt.diagnostics import HloError
from hlo_opt.ir.element_types import ELEMENT_TYPES
from hlo_opt.ir.shapes import (
    UNBOUNDED,
    Layout,
    ProgramShape,
    Shape,
    array_shape,
    buffer_shape,
    tuple_shape,
)
from hlo_opt.proto.messages import Message, message_class, pool

_NO_SIZE = -(2**63)  # a dimension `?`
_TYPE_NAMES: dict[int, str] = {
    value.number: value.name.lower().removesuffix("_type")
    for value in pool().FindEnumTypeByName("xla.PrimitiveType").values
    if value.number
}
_TYPE_NUMBERS = {name: number for number, name in _TYPE_NAMES.items()}
_REMEMBERED = 4096  # a module repeats a few hundred shapes


def read_shape(proto: Message) -> Shape:
    """An array has no layout unless the proto gives one."""
    return _decode(proto.SerializeToString())


def write_shape(proto: Message, shape: Shape) -> None:
    proto.MergeFromString(_encode(shape))


def read_program_shape(proto: Message) -> ProgramShape:
    if len(proto.parameter_names) != len(proto.parameters):
        raise HloError("it needs a name for each parameter")
    return ProgramShape(tuple(map(read_shape, proto.parameters)), read_shape(proto.result))


def write_program_shape(proto: Message, shape: ProgramShape, names: list[str]) -> None:
    for parameter in shape.parameters:
        write_shape(proto.parameters.add(), parameter)
    proto.parameter_names.extend(names)
    write_shape(proto.result, shape.result)


@lru_cache(_REMEMBERED)
def _decode(data: bytes) -> Shape:
    proto = message_class("ShapeProto").FromString(data)
    element_type = _type_name(proto.element_type)
    if not element_type:
        raise HloError("the shape is missing, or has no element type")
    if element_type == "tuple":
        return tuple_shape(map(read_shape, proto.tuple_shapes))
    if element_type == "buffer":
        if len(proto.tuple_shapes) != 1:
            raise HloError("a buffer holds one shape")
        return buffer_shape(read_shape(proto.tuple_shapes[0]))
    sizes, flags = proto.dimensions[:], proto.is_dynamic_dimension[:]
    if flags and len(flags) != len(sizes):
        raise HloError("a shape needs a dynamic flag for each dimension, or none")
    if UNBOUNDED in sizes:
        raise HloError(f"a dimension cannot have the size {UNBOUNDED}")
    dimensions = [UNBOUNDED if size == _NO_SIZE else size for size in sizes]
    dynamic = [axis for axis, flag in enumerate(flags) if flag]
    layout = _read_layout(proto.layout) if proto.HasField("layout") else None
    if layout and not ELEMENT_TYPES[element_type].dtype and layout != Layout(()):
        raise HloError(f"{element_type} has no layout")
    shape = array_shape(element_type, dimensions, layout, dynamic)
    return shape if layout else shape.plain


@lru_cache(_REMEMBERED)
def _encode(shape: Shape) -> bytes:
    proto = message_class("ShapeProto")(
        element_type=_TYPE_NUMBERS[shape.element_type],
        dimensions=[_NO_SIZE if size == UNBOUNDED else size for size in shape.dimensions],
        is_dynamic_dimension=[axis in shape.dynamic for axis in range(shape.rank)],
    )
    for element in shape.elements:
        write_shape(proto.tuple_shapes.add(), element)
    if shape.layout:
        _write_layout(proto.layout, shape.layout)
    data: bytes = proto.SerializeToString()
    return data


def _read_layout(proto: Message) -> Layout:
    index_type = _type_name(proto.index_primitive_type)
    pointer_type = _type_name(proto.pointer_primitive_type)
    if {index_type, pointer_type} & {"tuple", "buffer"}:
        raise HloError("a layout's index and pointer types must be element types")
    return Layout(
        tuple(proto.minor_to_major),
        tuple(tuple(tile.dimensions) for tile in proto.tiles),
        proto.tail_padding_alignment_in_elements or 1,
        index_type,
        pointer_type,
        proto.element_size_in_bits,
        proto.memory_space,
        tuple((split.dimension, tuple(split.split_indices)) for split in proto.split_configs),
        proto.dynamic_shape_metadata_prefix_bytes,
    )


def _write_layout(proto: Message, layout: Layout) -> None:
    proto.minor_to_major.extend(layout.minor_to_major)
    for tile in layout.tiles:
        proto.tiles.add(dimensions=tile)
    proto.tail_padding_alignment_in_elements = layout.tail_alignment
    proto.index_primitive_type = _TYPE_NUMBERS.get(layout.index_type, 0)
    proto.pointer_primitive_type = _TYPE_NUMBERS.get(layout.pointer_type, 0)
    proto.element_size_in_bits = layout.element_bits
    proto.memory_space = layout.memory_space
    for dimension, indices in layout.splits:
        proto.split_configs.add(dimension=dimension, split_indices=indices)
    proto.dynamic_shape_metadata_prefix_bytes = layout.metadata_prefix_bytes


def _type_name(number: int) -> str:
    if number and number not in _TYPE_NAMES:
        raise HloError(f"unknown element type {number}")
    return _TYPE_NAMES.get(number, "")
