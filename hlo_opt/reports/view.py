"""How the user wants an output shown."""

import re
from typing import NamedTuple

GROUP_KEYS = "opcode", "scope", "source", "function", "phase", "shape", "computation", "instruction"
CUT_SCOPE = "scope:N"  # only the outer N names


class View(NamedTuple):
    group_by: str | None = None
    top: int | None = None
    to_terminal: bool = False
    style: str = "default"
    mask_kernels: bool = False
    fit: int | None = None  # the bytes that advice aims for


def is_group_key(key: str) -> bool:
    return key in GROUP_KEYS or re.fullmatch(r"scope:[1-9][0-9]{0,8}", key) is not None
