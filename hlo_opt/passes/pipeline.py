"""Runs passes in order, and keeps the module valid between them."""

import time
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from hlo_opt.analysis.verifier import verify
from hlo_opt.diagnostics import HloError
from hlo_opt.ir.module import Module
from hlo_opt.passes.base import Outcome, Pass


class PassStatistics(NamedTuple):
    name: str
    changed: bool
    instructions_before: int
    instructions_after: int
    facts: Mapping[str, int | str]
    seconds: float


def run_passes(
    module: Module, passes: Iterable[Pass], check_shapes: bool
) -> Iterator[PassStatistics]:
    """Yields after each pass, so that the caller can look at the module."""
    for step in passes:
        before, started = module.instruction_count, time.perf_counter()
        with module.locating_errors():
            outcome = step.run(module)
            if not isinstance(outcome, Outcome):
                raise TypeError(f"the pass '{step.name}' must return an Outcome")
            try:
                if outcome.changed and step.edits_graph:
                    verify(module, shapes=check_shapes)
                    if module.schedule is not None:
                        module.schedule.update()
                elif outcome.changed and module.schedule is not None:
                    module.schedule.verify()
            except HloError as error:
                raise error.prefixed(f"after pass '{step.name}': ") from None
        seconds, after = time.perf_counter() - started, module.instruction_count
        yield PassStatistics(step.name, outcome.changed, before, after, outcome.facts, seconds)
