"""Before JAX 0.11, XLA forgets which arguments are donated when a hook gives it a module."""

from hlo_opt.analysis.legality import Legality
from hlo_opt.ir.edit import Editor
from hlo_opt.ir.module import Module


def would_lose_donation(module: Module) -> bool:
    return module.is_from_jax_before(0, 11) and bool(module.attributes["input_output_alias"])


def can_drop_donation(module: Module) -> bool:
    """Only a CPU runs a plain copy that is added this late, and only one of an array."""
    return module.platform == "cpu" and not any(p.shape.is_tuple for p in module.entry.parameters)


def drop_donation(module: Module) -> None:
    """Makes the module what XLA will run. What it overwrote or returned is then a copy."""
    module.attributes = module.attributes.replace(input_output_alias=(), buffer_donor=())
    entry, storage, editor = module.entry, Legality(module).storage, Editor(module)
    assert storage and module.schedule
    position = {step: n for n, step in enumerate(module.schedule.sequence(entry))}
    for parameter in [p for p in entry.parameters if storage.is_shared(p) or storage.is_output(p)]:
        first = min(parameter.users, key=position.__getitem__, default=None)
        copy = editor.add(parameter, "copy", parameter.shape, [parameter], before=first)
        parameter.replace_uses_with(copy)
    module.schedule.update()
