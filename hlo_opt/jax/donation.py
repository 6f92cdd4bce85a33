"""Before JAX 0.11, XLA forgets which arguments are donated when a hook gives it a module."""

from dataclasses import dataclass

from hlo_opt.analysis.legality import Legality
from hlo_opt.diagnostics import HloError
from hlo_opt.ir.edit import Editor
from hlo_opt.ir.module import Module
from hlo_opt.passes.framework.base import Outcome, Pass

PROBLEM = "JAX before 0.11 ignores donation in a compile that a hook has changed"


def would_be_lost(module: Module) -> bool:
    return module.is_from_jax_before(0, 11) and bool(module.attributes["input_output_alias"])


@dataclass(frozen=True)
class DropDonation(Pass):
    """Makes the module what XLA will run, so that the memory model judges the right one."""

    name = "drop-donation"

    def run(self, module: Module) -> Outcome:
        entry, storage, editor = module.entry, Legality(module).storage, Editor(module)
        assert storage and module.schedule
        taken = [p for p in entry.parameters if storage.is_shared(p) or storage.is_output(p)]
        # Only a CPU runs a plain copy that comes this late, and only one of an array.
        if module.platform != "cpu" or any(parameter.shape.is_tuple for parameter in taken):
            raise HloError(PROBLEM)
        position = {step: n for n, step in enumerate(module.schedule.sequence(entry))}
        for parameter in taken:
            first = min(parameter.users, key=position.__getitem__, default=None)
            copy = editor.add(parameter, "copy", parameter.shape, [parameter], before=first)
            parameter.replace_uses_with(copy)
        module.attributes = module.attributes.replace(input_output_alias=(), buffer_donor=())
        return Outcome(True)
