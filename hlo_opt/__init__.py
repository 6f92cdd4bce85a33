"""An optimizer for XLA's HLO text.

The names imported here are the public API. Every submodule is private.

PYTEST_DONT_REWRITE: without this, pytest warns if the package was imported before its plugin.
"""

import sys
from importlib import import_module

TYPE_CHECKING = False  # importing `typing` for this would slow every start
if TYPE_CHECKING:
    from hlo_opt.analysis.ordering import DependencyOrdering as DependencyOrdering
    from hlo_opt.analysis.ordering import SequentialOrdering as SequentialOrdering
    from hlo_opt.api.comparing import diff as diff
    from hlo_opt.api.evaluation import evaluate as evaluate
    from hlo_opt.api.gates import check as check
    from hlo_opt.api.modules import optimize as optimize
    from hlo_opt.api.modules import to_text as to_text
    from hlo_opt.api.modules import verify as verify
    from hlo_opt.api.protos import from_proto as from_proto
    from hlo_opt.api.protos import to_proto as to_proto
    from hlo_opt.api.reading import load as load
    from hlo_opt.api.reading import parse as parse
    from hlo_opt.api.reports import advice as advice
    from hlo_opt.api.reports import cost as cost
    from hlo_opt.api.reports import memory as memory
    from hlo_opt.builder import Builder as Builder
    from hlo_opt.diagnostics import GateError as GateError
    from hlo_opt.diagnostics import HloError as HloError
    from hlo_opt.diagnostics import HloWarning as HloWarning
    from hlo_opt.ir.graph import Computation as Computation
    from hlo_opt.ir.graph import Instruction as Instruction
    from hlo_opt.ir.module import Module as Module
    from hlo_opt.ir.schedule import HloSchedule as HloSchedule
    from hlo_opt.ir.shapes import Shape as Shape
    from hlo_opt.passes.framework.base import Outcome as Outcome
    from hlo_opt.passes.framework.base import Pass as Pass
else:
    # Each name is imported on first use, so that the command loads only what it runs.
    _NAMES_BY_HOME = {
        "analysis.ordering": "DependencyOrdering SequentialOrdering",
        "api.reports": "advice cost memory",
        "api.comparing": "diff",
        "api.evaluation": "evaluate",
        "api.gates": "check",
        "api.modules": "optimize to_text verify",
        "api.protos": "from_proto to_proto",
        "api.reading": "load parse",
        "builder": "Builder",
        "diagnostics": "GateError HloError HloWarning",
        "ir.graph": "Computation Instruction",
        "ir.module": "Module",
        "ir.schedule": "HloSchedule",
        "ir.shapes": "Shape",
        "passes.framework.base": "Outcome Pass",
    }
    _HOMES = {name: home for home, names in _NAMES_BY_HOME.items() for name in names.split()}
    __all__ = sorted(_HOMES)

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'hlo_opt' has no attribute '{name}'")
        return getattr(import_module(f"hlo_opt.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__

    class _Package(type(sys)):
        def __setattr__(self, name: str, value: object) -> None:
            """Importing the folder `cost`, `memory` or `diff` must not hide that function."""
            if name not in _HOMES or not isinstance(value, type(sys)):
                super().__setattr__(name, value)

    sys.modules[__name__].__class__ = _Package
