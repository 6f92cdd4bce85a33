"""The flops of the linear algebra in LAPACK and its counterparts on accelerators.

A factorization counts the leading terms of the textbook algorithm. Those that iterate (eigenvalues,
SVD) have the customary estimate.
"""

import re
from collections.abc import Callable
from typing import NamedTuple

from hlo_opt.cost.figures import size_at
from hlo_opt.cost.xla import triangular_solve_flops
from hlo_opt.ir import backend_config
from hlo_opt.ir.graph import Instruction


class _Problem(NamedTuple):
    long: int  # the first matrix's longer side
    short: int
    has_vectors: bool
    is_full: bool  # whether a result is a square of the longer side
    reflectors: int  # how many it applies, if it takes any


def _tripled_svd(p: _Problem) -> int:
    if not p.has_vectors:
        return 12 * p.long * p.short**2 - 4 * p.short**3
    if p.is_full:
        return 12 * p.long**2 * p.short + 66 * p.short**3
    return 18 * p.long * p.short**2 + 60 * p.short**3


def _tripled_forming_q(p: _Problem) -> int:
    k = p.reflectors
    return 12 * p.long * p.short * k - 6 * (p.long + p.short) * k**2 + 4 * k**3


# Three times the flops for one matrix, which keeps the thirds exact.
_TRIPLED: dict[str, Callable[[_Problem], int]] = {
    "potrf|Cholesky": lambda p: p.short**3,
    "getrf|LuDecomposition": lambda p: 3 * p.long * p.short**2 - p.short**3,
    "geqrf|geqp3|Qr|QrDecompositionBlock": lambda p: 6 * p.long * p.short**2 - 2 * p.short**3,
    "orgqr|ungqr|ProductOfElementaryHouseholderReflectors": _tripled_forming_q,
    "syevd|heevd|syevj|Eigh|EighTpu": lambda p: (27 if p.has_vectors else 4) * p.short**3,
    "gesdd|gesvd|gesvdj|gesvdp": _tripled_svd,
    "geev|gees|eig_real|eig_comp": lambda p: (75 if p.has_vectors else 30) * p.short**3,
    "cholesky_update": lambda p: 9 * p.short**2,
    "gehrd": lambda p: 10 * p.short**3,
    "sytrd|hetrd": lambda p: 4 * p.short**3,
    "InvertDiagBlocksLowerTriangular|InvertDiagBlocksUpperTriangular": lambda p: p.short**3,
}
_TRIDIAGONAL = "gtsv", "gtsv2", "tridiagonal_solve_perturbed"
_ROUTINES = "|".join([*_TRIPLED, *_TRIDIAGONAL, "trsm|triangularSolve|ormqr|unmqr"])
_LIBRARIES = (
    r"(?:lapack|blas)_[sdcz]|(?:cu|hip|oneapi)(?:solver|blas|sparse|hybrid)?_"
    r"|__cu(?:blas|solver)\$"
)
TARGETS = rf"(?:{_LIBRARIES})?({_ROUTINES}|cholesky)(?:_batched)?(?:_ffi)?"

_VECTOR_SWITCHES = "mode", "compute_uv", "compute_left", "compute_right", "left", "right"
_NO = ord("N")  # how LAPACK is told to leave the vectors out


def factorization_flops(call: Instruction) -> int:
    """For a custom call whose target matches TARGETS."""
    (routine,) = re.findall(f"^{TARGETS}$", call.attributes["custom_call_target"])
    # Older calls pass their sizes first, as scalars.
    arrays = [operand.shape for operand in call.operands if operand.shape.rank]
    matrices = [shape for shape in arrays if shape.rank > 1]
    first, last = matrices[0], matrices[-1]
    rows = size_at(first, -2)
    short, long = sorted([rows, size_at(first, -1)])
    reflectors = size_at(arrays[1], -1) if len(arrays) > 1 else short
    if routine in ("trsm", "triangularSolve"):
        return triangular_solve_flops(first, matrices[1])
    if routine in ("ormqr", "unmqr"):
        return last.element_count * reflectors * (4 * rows - 2 * reflectors) // max(rows, 1)
    if routine in _TRIDIAGONAL:
        return 8 * last.element_count
    settings = backend_config.mlir_integers(call)
    switches = [settings[key] for key in _VECTOR_SWITCHES if key in settings]
    has_vectors = not switches or not set(switches) <= {0, _NO}
    results = [leaf for leaf in call.shape.leaves() if leaf.rank == first.rank]
    is_full = any(tuple(leaf.dimensions[-2:]) == (long, long) for leaf in results)
    problem = _Problem(long, short, has_vectors, is_full, reflectors)
    tripled = next(f for names, f in _TRIPLED.items() if re.fullmatch(names, routine, re.I))
    return first.element_count // max(short * long, 1) * tripled(problem) // 3
