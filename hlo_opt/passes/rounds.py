"""A bound on the passes that repeat until nothing changes.

Real modules need a few rounds. But where each round only makes the next step of a long chain
possible, the work would grow with the square of the module.
"""

from collections.abc import Iterator

from hlo_opt.diagnostics import warn
from hlo_opt.ir.module import Module

_LEAST_ROUNDS = 25
_VISITS = 500_000  # of an instruction: a small module can afford more rounds


def rounds(module: Module, name: str) -> Iterator[None]:
    """Leave the loop when a round finds nothing to do. If it ends by itself, the user is warned."""
    count = 0
    while count < _LEAST_ROUNDS or count * module.instruction_count < _VISITS:
        count += 1
        yield
    warn(
        f"{name} stopped after {count:,} rounds, and may find more to do if it is run again",
        source=module.source,
    )
