"""The arguments and results of `hlo-run`, in `.npz` files and as text."""

import io
from collections.abc import Sequence

import numpy as np

from hlo_opt.api.files import read_bytes
from hlo_opt.diagnostics import HloError, Source
from hlo_opt.interpreter.arguments import checked_arguments
from hlo_opt.interpreter.values import Array, widened
from hlo_opt.ir.shapes import Shape


def read_arguments(path: str, shapes: Sequence[Shape]) -> list[Array]:
    data = read_bytes(path)
    try:
        return checked_arguments(shapes, _unpack(data))
    except HloError as error:
        raise HloError(error.message, source=Source(path, "")) from None


def _unpack(data: bytes) -> list[Array]:
    if not data.startswith(b"PK"):
        raise HloError("this is not an .npz file; make one with numpy.savez")
    try:
        with np.load(io.BytesIO(data), allow_pickle=False) as archive:
            arrays = dict(archive)
    except Exception as error:  # zipfile, zlib and numpy each have their own for a damaged file
        raise HloError(f"cannot read its arrays: {error}") from None
    names = [f"arr_{number}" for number in range(len(arrays))]
    if others := [name for name in arrays if name not in names]:
        raise HloError(f"its arrays must be named arr_0, arr_1, ...; found {others[0]!r}")
    return [arrays[name] for name in names]


def as_npz(results: Sequence[Array]) -> bytes:
    archive = io.BytesIO()
    # The format has no names for the types of ml_dtypes; their working types hold them exactly.
    np.savez(archive, *[a if a.dtype.type.__module__ == "numpy" else widened(a) for a in results])
    return archive.getvalue()


def as_text(results: Sequence[Array], shape: Shape) -> str:
    shapes = [leaf.plain for leaf in shape.leaves() if leaf.is_array]
    texts = [np.array2string(widened(a), separator=", ", floatmode="unique") for a in results]
    return "".join(f"arr_{n}: {shapes[n]}\n{text}\n" for n, text in enumerate(texts))
