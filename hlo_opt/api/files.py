"""Reads files: their bytes, and the JSON of devices, assumptions and baselines."""

import io
import json
import os
from collections.abc import Callable
from importlib import import_module
from typing import TypeVar

from hlo_opt.diagnostics import HloError, Source, out_of_memory_refused
from hlo_opt.formats.table import COMPRESSIONS, Compression
from hlo_opt.ir.limits import MAX_INPUT_BYTES
from hlo_opt.sources import decode, unfenced

__all__ = ["decode", "read_bytes"]

Value = TypeVar("Value")


def read_bytes(path: str | int, name: str | None = None) -> bytes:
    """A file's contents, unpacked if it is compressed. `path` may be the number of an open file."""
    place = Source(name or str(path), "")
    with out_of_memory_refused(place.name):
        try:
            with open(path, "rb", closefd=isinstance(path, str)) as file:
                data = _within_limit(file, place, os.fstat(file.fileno()).st_size)
        except OSError as error:
            raise HloError(f"cannot read it: {error.strerror}", source=place) from None
        packed = [row for row in COMPRESSIONS.values() if data.startswith(row.mark)]
        return _unpacked(data, packed[0], place) if packed else data


def _unpacked(data: bytes, compression: Compression, place: Source) -> bytes:
    library = import_module(compression.library)
    try:
        return _within_limit(library.open(io.BytesIO(data)), place)
    except (HloError, MemoryError):
        raise
    except Exception:  # each library has errors of its own
        problem = f"this {compression.name} file is truncated or damaged"
        raise HloError(problem, source=place) from None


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


def read_json(path: str, interpret: Callable[[object], Value]) -> Value:
    """What `interpret` makes of the file's document. Its errors get the file's name."""
    source = unfenced(decode(path, read_bytes(path)))
    try:
        document = json.loads(source.text, object_pairs_hook=_without_repeats, parse_float=_exact)
        return interpret(document)
    except json.JSONDecodeError as error:
        is_cut = source.text.count("{") > source.text.count("}")
        problem = "this JSON is truncated" if is_cut else f"this is not JSON: {error.msg}"
        raise HloError(problem, error.pos, source) from None
    except (RecursionError, ValueError):
        raise HloError("this JSON is too large to read", source=source) from None
    except HloError as error:
        raise HloError(error.message, source=source) from None


def _without_repeats(pairs: list[tuple[str, object]]) -> dict[str, object]:
    fields: dict[str, object] = {}
    for key, value in pairs:
        if key in fields:
            raise HloError(f"the key '{key}' is given twice")
        fields[key] = value
    return fields


def _exact(text: str) -> float:
    """As a float, `1e23` would not be 10**23."""
    from decimal import Decimal

    number = float(text)
    return int(Decimal(text)) if number and number.is_integer() else number
