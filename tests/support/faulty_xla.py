"""As `sitecustomize.py`, this plants faults in the XLA of a child process, through JAX's hook."""

import os
import sys
import time


def miscompile(data):
    from jaxlib import _hlo

    text = _hlo.HloModule.from_serialized_hlo_module_proto(data).to_string()
    if "HloModule aborts" in text:
        print("Check failed: planted", flush=True)
        os.abort()
    if "HloModule hangs" in text:
        time.sleep(1000)
    wrong = text.replace(" cbrt(", " sqrt(")
    if "HloModule transposes" in text:
        wrong = text.replace("rhs_contracting_dims={0}", "rhs_contracting_dims={1}")
    if wrong == text:
        return None
    return _hlo.hlo_module_from_text(wrong).as_serialized_hlo_module_proto()


if sys.orig_argv[-1].endswith("child.py"):
    from jax.extend import xla

    xla.register_hlo_module_transformation(miscompile, name="planted", platforms="cpu")
