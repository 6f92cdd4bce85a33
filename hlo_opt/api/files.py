"""From a path to bytes, and from bytes to text."""

import io
import os

from hlo_opt.diagnostics import HloError, Source, out_of_memory_refused
from hlo_opt.ir.limits import MAX_INPUT_BYTES
from hlo_opt.text.sources import decode

__all__ = ["decode", "read_bytes"]

_GZIP_MARK = b"\x1f\x8b"


def read_bytes(path: str | int, name: str | None = None) -> bytes:
    """A file's contents, unpacked if it is gzip. `path` may be the number of an open file."""
    place = Source(name or str(path), "")
    with out_of_memory_refused(place.name):
        try:
            with open(path, "rb", closefd=isinstance(path, str)) as file:
                data = _within_limit(file, place, os.fstat(file.fileno()).st_size)
        except OSError as error:
            raise HloError(f"cannot read it: {error.strerror}", source=place) from None
        return _unpacked(data, place) if data.startswith(_GZIP_MARK) else data


def _unpacked(data: bytes, place: Source) -> bytes:
    import gzip
    import zlib

    try:
        return _within_limit(gzip.GzipFile(fileobj=io.BytesIO(data)), place)
    except (OSError, EOFError, zlib.error):
        raise HloError("this gzip file is truncated or damaged", source=place) from None


def _within_limit(stream: io.BufferedIOBase, place: Source, likely_size: int = 0) -> bytes:
    _check_size(likely_size, place)
    collected = io.BytesIO(stream.read(likely_size))  # this makes no copy
    collected.seek(0, io.SEEK_END)
    while block := stream.read(1 << 20):
        collected.write(block)
        _check_size(collected.tell(), place)
    return collected.getvalue()


def _check_size(size: int, place: Source) -> None:
    if size > MAX_INPUT_BYTES:
        raise HloError(f"an input may hold at most {MAX_INPUT_BYTES >> 20} MiB", source=place)
