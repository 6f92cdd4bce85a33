"""What every API function does around its work."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

from hlo_opt.diagnostics import require_type
from hlo_opt.ir.module import Module
from hlo_opt.reports.view import CUT_SCOPE, GROUP_KEYS, View, is_group_key


def require_count(name: str, value: int, least: int = 0) -> None:
    if not hasattr(value, "__index__"):  # numpy's integers are no `int`
        raise TypeError(f"{name} must be a whole number, not {type(value).__name__}")
    if value < least:
        raise ValueError(f"{name} must be {least} or more, not {value}")


def size_of(name: str, given: int | float | str | None) -> int | None:
    """Bytes, from a number or from a size such as `40GiB`."""
    from hlo_opt.units import parse_bytes  # it needs `fractions`, which the main job does not

    if isinstance(given, str):
        if (size := parse_bytes(given)) is None:
            raise ValueError(f"{name} must be a size such as '40GiB', not {given!r}")
        return size
    if given is None:
        return None
    if isinstance(given, float) and not 1 <= given < float("inf"):
        raise ValueError(f"{name} must be a number of bytes, not {given}")
    size = int(given) if isinstance(given, float) else given
    require_count(name, size)
    return int(size)


def view_of(group_by: str | None, top: int | None) -> View:
    require_type("group_by", group_by, str | None, "a string")
    if group_by is not None and not is_group_key(group_by):
        keys = ", ".join([*GROUP_KEYS, CUT_SCOPE])
        raise ValueError(f"group_by must be one of {keys}, not {group_by!r}")
    if top is not None:
        require_count("top", top, least=1)
    return View(group_by, top)


@contextmanager
def collector_paused() -> Iterator[None]:
    """A module is a million live objects, which the collector would scan again and again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@contextmanager
def working_on(module: Module) -> Iterator[None]:
    """Locates errors, and refuses a schedule that an edit has outdated."""
    require_type("module", module, Module, "a Module, as parse and load return")
    with collector_paused(), module.locating_errors():
        if module.schedule is not None:
            module.schedule.verify()
        yield
