"""From a path to bytes, and from bytes to text."""

import io
import json

from hlo_opt.diagnostics import HloError, Source
from hlo_opt.ir.limits import MAX_INPUT_BYTES

_GZIP_MARK = b"\x1f\x8b"


def read_bytes(path: str | int, name: str | None = None) -> bytes:
    """A file's contents, unpacked if it is gzip. `path` may be the number of an open file."""
    place = Source(name or str(path), "")
    try:
        with open(path, "rb", closefd=isinstance(path, str)) as file:
            data = _within_limit(file, place)
    except OSError as error:
        raise HloError(f"cannot read it: {error.strerror}", source=place) from None
    return _unpacked(data, place) if data.startswith(_GZIP_MARK) else data


def decode(name: str, data: bytes) -> Source:
    """HLO's strings are bytes, so those that are not text pass through unchanged."""
    try:
        text = io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data), "surrogateescape")
        return Source(name, text.read())
    except UnicodeError:
        raise HloError("this is not text", source=Source(name, "")) from None


def _unpacked(data: bytes, place: Source) -> bytes:
    import gzip
    import zlib

    try:
        return _within_limit(gzip.GzipFile(fileobj=io.BytesIO(data)), place)
    except (OSError, EOFError, zlib.error):
        raise HloError("this gzip file is truncated or damaged", source=place) from None


def _within_limit(stream: io.BufferedIOBase, place: Source) -> bytes:
    collected = io.BytesIO()
    while block := stream.read(1 << 24):
        collected.write(block)
        if collected.tell() > MAX_INPUT_BYTES:
            raise HloError(f"an input may hold at most {MAX_INPUT_BYTES >> 20} MiB", source=place)
    return collected.getvalue()
