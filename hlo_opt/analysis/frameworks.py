"""Which framework made a module, so that advice names only what its user can do."""

import re
from itertools import chain

from hlo_opt.ir.module import Module

JAX, TENSORFLOW, PYTORCH = "jax", "tensorflow", "pytorch"

HOW_TO_DONATE = {
    JAX: "see donate_argnums",
    TENSORFLOW: "keep them in a tf.Variable, and assign to it",
    PYTORCH: "update the tensors in place",
    None: "see input_output_alias",
}
HOW_TO_RECOMPUTE = {
    JAX: "jax.checkpoint",
    TENSORFLOW: "tf.recompute_grad",
    PYTORCH: "torch_xla.utils.checkpoint.checkpoint",
    None: "your framework's checkpoint function",
}
# TensorFlow and PyTorch give this one name to every argument.
UNNAMED_ARGUMENT = r"(?s)(.*/)?(XLA_Args|xla__device_data)"

_MODULE_NAMES = {
    JAX: r"(p?jit|pmap|xla_computation|primitive_computation)_",
    TENSORFLOW: r"(a_|__)inference_|cluster_\d",
    PYTORCH: r"SyncTensorsGraph|IrToHlo",
}
# Each is tried on an instruction's `op_type` and `op_name`, with a blank between them.
_OPERATIONS = {
    PYTORCH: r"(aten|xla|prim)__",
    JAX: r"\S* (p?jit|pmap)\(",
    TENSORFLOW: r"[A-Z]| XLA_(Args|Retvals)",
}


def framework_of(module: Module) -> str | None:
    """Its name comes first, since one framework can run what another has lowered."""
    for framework, pattern in _MODULE_NAMES.items():
        if re.match(pattern, module.name):
            return framework
    for instruction in chain(module.entry, *module.computations):
        if instruction.metadata:
            fields = instruction.metadata.fields
            operation = f"{fields.get('op_type', '')} {fields.get('op_name', '')}"
            for framework, pattern in _OPERATIONS.items():
                if re.match(pattern, operation):
                    return framework
    return None
