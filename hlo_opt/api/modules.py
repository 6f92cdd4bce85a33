"""Optimizing, verifying and printing a module."""

from collections.abc import Iterable

from hlo_opt import verifier
from hlo_opt.api.files import read_bytes
from hlo_opt.api.guards import working_on
from hlo_opt.api.outputs import module_text
from hlo_opt.api.reading import Loadable, load
from hlo_opt.diagnostics import require_type
from hlo_opt.passes.framework.analyses import Analyses
from hlo_opt.passes.framework.base import Pass
from hlo_opt.passes.framework.pipeline import PassStatistics, run_passes
from hlo_opt.passes.framework.registry import parse_passes


def optimize(
    module: Loadable, passes: str | Pass | Iterable[str | Pass], *, verify: bool = True
) -> list[PassStatistics]:
    """Run passes in place: a string as `--passes` takes it, or a list of those and of passes."""
    steps = passes_of(passes)
    module = load(module, verify)
    with working_on(module):
        return list(run_passes(Analyses(module), steps, verify))


def passes_of(passes: str | Pass | Iterable[str | Pass]) -> list[Pass]:
    steps: list[Pass] = []
    for item in (
        passes if isinstance(passes, Iterable) and not isinstance(passes, str) else [passes]
    ):
        require_type("a pass", item, str | Pass, "a string or an instance of Pass")
        if isinstance(item, str):
            steps += parse_passes(item, read_bytes)
        elif hasattr(item, "name"):
            steps.append(item)
        else:
            raise TypeError(f"the pass {type(item).__name__} needs a class attribute 'name'")
    return steps


def verify(module: Loadable) -> None:
    """Raise HloError unless the module's structure, shapes and schedule are valid."""
    module = load(module)
    with working_on(module):
        verifier.verify(module)
        verifier.verify_fusions(module)


def to_text(module: Loadable, style: str = "default", *, mask_kernels: bool = False) -> str:
    """HLO text in the `default`, `short` or `canonical` style.

    `mask_kernels` leaves kernel payloads, which hold file paths, out of canonical text.
    """
    require_type("style", style, str, "a string")
    if mask_kernels and style != "canonical":
        raise ValueError("mask_kernels needs style='canonical'")
    module = load(module)
    with working_on(module):
        return module_text(module, style, mask_kernels)
