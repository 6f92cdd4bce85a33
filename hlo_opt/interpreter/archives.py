"""Arrays in `.npz` files, where they are named arr_0, arr_1, ..."""

import io
from collections.abc import Sequence

import numpy as np

from hlo_opt.diagnostics import HloError
from hlo_opt.interpreter.arrays import Array, widened


def from_npz(data: bytes) -> list[Array]:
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


def as_npz(arrays: Sequence[Array]) -> bytes:
    archive = io.BytesIO()
    # The format has no names for the types of ml_dtypes; their working types hold them exactly.
    np.savez(archive, *[a if a.dtype.type.__module__ == "numpy" else widened(a) for a in arrays])
    return archive.getvalue()
