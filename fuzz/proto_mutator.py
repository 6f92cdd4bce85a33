"""Changes one field of a proto, so that the result gets past protobuf and reaches our reader."""

from collections.abc import Mapping
from random import Random
from typing import Any

from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import Message

from hlo_opt.ir.opcodes import OPCODES

_SMALL = [0, 1, 2, 3, 4, 5, 8, 11, 13, 17, 100, 65536, 2**31 - 1]
_STRINGS = ["", "a", "a b", "a.1", "ROOT", "f32", "é", '"', "}", "{", "{}", "a=b", "\n", "\0", "//"]
_VALUES: dict[int, list[Any]] = {
    FieldDescriptor.CPPTYPE_BOOL: [False, True],
    FieldDescriptor.CPPTYPE_ENUM: [-1, *range(40)],
    FieldDescriptor.CPPTYPE_INT32: [*_SMALL, -1, -2, -(2**31)],
    FieldDescriptor.CPPTYPE_INT64: [*_SMALL, -1, -2, 2**32, 2**63 - 1, -(2**63)],
    FieldDescriptor.CPPTYPE_UINT32: _SMALL,
    FieldDescriptor.CPPTYPE_UINT64: [*_SMALL, 2**64 - 1],
    FieldDescriptor.CPPTYPE_FLOAT: [0.0, -0.0, 0.1, 1e30, float("inf"), float("nan")],
    FieldDescriptor.CPPTYPE_DOUBLE: [0.0, -0.0, 0.1, 1e300, float("inf"), float("nan")],
    FieldDescriptor.CPPTYPE_STRING: _STRINGS,
}


def mutate(root: Message, random: Random) -> None:
    # Pick the type first, or nearly every change would fall on a shape.
    message = random.choice(random.choice(_by_type(root)))
    present = [field for field, _ in message.ListFields()]
    field = random.choice(random.choice([present, present, []]) or message.DESCRIPTOR.fields or [0])
    if not field:
        return
    value = getattr(message, field.name)
    if random.random() < 0.15:
        message.ClearField(field.name)
    elif isinstance(value, Message):
        value.SetInParent()
    elif isinstance(value, Mapping):
        _add_entry(value, field.message_type.fields_by_name, random)
    elif isinstance(value, int | float | str | bytes):
        setattr(message, field.name, _value(field, random))
    elif value and random.random() < 0.3:
        del value[random.randrange(len(value))]
    elif field.message_type:
        value.add().MergeFrom(random.choice(value))
    else:
        start = random.randint(0, len(value))
        value[:] = [*value[:start], _value(field, random), *value[start + 1 :]]


def _add_entry(entries: Any, fields: Any, random: Random) -> None:
    key = _value(fields["key"], random)
    if fields["value"].message_type:
        entries[key].SetInParent()
    else:
        entries[key] = _value(fields["value"], random)


def _value(field: Any, random: Random) -> Any:
    if field.name == "opcode":
        return random.choice([*OPCODES, *_STRINGS, "slice-start", "tuple-select", "less-than"])
    value = random.choice(_VALUES[field.cpp_type])
    return value.encode() if field.type == FieldDescriptor.TYPE_BYTES else value


def _by_type(root: Message) -> list[list[Any]]:
    """Every message within `root`."""
    found: dict[type, list[Any]] = {}
    pending = [root]
    while pending:
        message = pending.pop()
        found.setdefault(type(message), []).append(message)
        for field, value in message.ListFields():
            if field.message_type:
                items = value.values() if isinstance(value, Mapping) else value
                items = [value] if isinstance(value, Message) else items
                pending += [item for item in items if isinstance(item, Message)]
    return [*found.values()]
