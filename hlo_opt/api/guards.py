"""What every API function does around its work."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

from hlo_opt.diagnostics import require_type
from hlo_opt.ir.module import Module


def require_count(name: str, value: int) -> None:
    if not hasattr(value, "__index__"):  # numpy's integers are no `int`
        raise TypeError(f"{name} must be a whole number, not {type(value).__name__}")
    if value < 0:
        raise ValueError(f"{name} must be 0 or more, not {value}")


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
