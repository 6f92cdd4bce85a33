"""The messages of `grammar/hlo.proto`, and their binary and text encodings."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError, EncodeError

from hlo_opt.diagnostics import TRUNCATED, HloError, Source
from hlo_opt.grammar_files import read_grammar_file
from hlo_opt.proto.detection import DEBUG_MARKER

# The classes are made at run time, so there are no types for their fields.
Message = Any


@cache
def pool(schema: str = "hlo.binpb") -> Any:
    """Our own, since jaxlib and TensorFlow may define the same names in the default one."""
    ours = descriptor_pool.DescriptorPool()
    ours.Add(descriptor_pb2.FileDescriptorSet.FromString(read_grammar_file(schema)).file[0])
    return ours


@cache
def message_class(name: str) -> Any:
    return class_in(pool(), f"xla.{name}")


def class_in(schema: Any, full_name: str) -> Any:
    return message_factory.GetMessageClass(schema.FindMessageTypeByName(full_name))


def from_binary(name: str, data: bytes) -> Message | None:
    """None if the bytes are no such message."""
    message = message_class(name)()
    return message if merge_binary(message, data) else None


def merge_binary(message: Message, data: bytes) -> bool:
    try:
        message.MergeFromString(data)
    except (DecodeError, UnicodeDecodeError):
        return False
    return True


def from_text(name: str, source: Source) -> Message:
    from google.protobuf import text_format

    # protobuf raises SystemError on some of these. In a string, they have to be escaped.
    if stray := re.search(r"[\ud800-\udfff]", source.text):
        raise HloError(f"bad {name}: this byte is not UTF-8", stray.start(), source)
    if marker := re.match(rf"((?:\s|#.*)*+){DEBUG_MARKER}", source.text):
        source = source._replace(text=marker[1].ljust(marker.end()) + source.text[marker.end() :])
    try:
        message = text_format.Parse(source.text, message_class(name)())
    except text_format.ParseError as error:
        problem = re.sub(r"(?s)^\d+:\d+ : (?:'.*?': )?", "", str(error))
        lines_before = source.text.split("\n")[: (error.GetLine() or 1) - 1]
        offset = sum(len(line) + 1 for line in lines_before) + (error.GetColumn() or 1) - 1
        offset = min(offset, len(source.text.rstrip()))
        suffix = "" if "\n" in source.text[offset:].rstrip() else TRUNCATED
        raise HloError(f"bad {name}: {problem[:200]}{suffix}", offset, source) from None
    except ValueError:
        raise HloError(f"bad {name}: it is not valid text format", source=source) from None
    except RecursionError:
        message = None
    # The binary parser limits the nesting and the text parser does not, so go through both.
    if message is None or from_binary(name, message.SerializeToString()) is None:
        raise HloError("a proto may be nested at most 100 deep", source=source)
    return message


def to_binary(message: Message) -> bytes:
    with within_limits():
        data: bytes = message.SerializeToString(deterministic=True)
    return data


def to_text(message: Message) -> str:
    from google.protobuf import text_format

    return text_format.MessageToString(message, as_utf8=False)


@contextmanager
def within_limits() -> Iterator[None]:
    try:
        yield
    except (DecodeError, EncodeError):
        raise HloError("a proto can hold at most 2 GiB, nested at most 100 deep") from None


def to_string(data: bytes) -> str:
    """HLO's strings are bytes, so those that are not text pass through unchanged."""
    return data.decode(errors="surrogateescape")


def to_bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")
