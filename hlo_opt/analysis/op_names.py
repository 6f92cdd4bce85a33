"""Reads the phase and the scopes from an `op_name` that JAX wrote."""

import re
from functools import lru_cache

_PHASE_MARKS = {
    "recompute": r"\brematted_computation\b",
    "backward": r"\btranspose\(",
    "forward": r"\bjvp\(",
}
# Parts of a name that JAX adds for its own constructs.
_MACHINERY = (
    r"(?<![^/])(while(/(body|cond|body_pred))?|cond/branch_\d+_fun|checkpoint|remat\d*|closed_call"
    r"|rematted_computation|core_call|shard_map|shmap_body|custom_(jvp|vjp)_call\w*"
    r"|<lambda>)(?![^/])"
)


def read_name(op_name: str, is_call: bool) -> tuple[str | None, tuple[str, ...]]:
    """The phase and the scopes in a name."""
    # XLA joins the names of merged operations with `;`. Older JAX adds `[parameters]`.
    path = re.sub(r"(?s)\[ ?\w+=.*", "", op_name.partition(";")[0])
    # A combined collective is named `prefix/(first:second)`.
    path = re.sub(r"(?s)(^|/)\(([^:]*):.*", r"\1\2", path)
    # The last part is the primitive, or the function that a call calls.
    return read_path(path if is_call and path.endswith(")") else path.rpartition("/")[0])


@lru_cache(maxsize=4096)
def read_path(path: str) -> tuple[str | None, tuple[str, ...]]:
    phase = next((phase for phase, mark in _PHASE_MARKS.items() if re.search(mark, path)), None)
    # `vmap(jit(f))` stands for `f`. Private functions are mostly JAX's own, such as `_where`.
    bare = re.sub(r"\bp?jit\((_\w*|main\b)|\w*\(|\)", "", path)
    return phase, tuple(filter(None, re.sub(_MACHINERY, "", bare).split("/")))
