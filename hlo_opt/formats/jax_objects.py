"""The module of a JAX `Lowered`, `Compiled` or `Exported`. Whoever has one has imported JAX."""

import hashlib
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from hlo_opt.diagnostics import HloError, Source
from hlo_opt.formats import stablehlo
from hlo_opt.ir.module import Module
from hlo_opt.ir.stage import COMPILED, platform_named
from hlo_opt.text import reader

_CONSTANTS_KEY = "hlo_opt.hoisted_constants"


def read(given: Any) -> Module | None:
    """None if it is none of these."""
    jax = sys.modules.get("jax")
    if jax is None:
        return None
    if isinstance(given, jax.stages.Lowered):
        data = given.compiler_ir("hlo").as_serialized_hlo_module_proto()
        module = stablehlo.read_lowered("<Lowered>", data)
        _bind_constants(module, given._lowering.const_args, jax)
    elif isinstance(given, jax.stages.Compiled):
        module = _compiled(given, jax)
        _bind_constants(module, given._params.const_args, jax)
    elif hasattr(given, "mlir_module_serialized"):
        module = stablehlo.read_binary("<Exported>", bytes(given.mlir_module_serialized))
    else:
        return None
    return module


def _compiled(compiled: Any, jax: Any) -> Module:
    name, executable = "<Compiled>", compiled.runtime_executable()
    try:
        (theirs,) = executable.hlo_modules()
    except (AttributeError, RuntimeError, ValueError) as error:
        problem = f"its back end does not give out its module: {error}"
        raise HloError(problem, source=Source(name, "")) from None
    # Only the proto has the large constants, and only the text says how many devices there are.
    module = stablehlo.read_jaxlibs_proto(name, theirs.as_serialized_hlo_module_proto())
    module.attributes = reader.read_header(Source(name, theirs.to_string()))
    module.stage, module.jax_version = COMPILED, jax.__version_info__
    if hasattr(executable, "client"):
        owners = [executable.client]
    else:  # it was compiled for devices that are not there
        shardings = jax.tree.leaves((compiled.output_shardings, compiled.input_shardings))
        owners = [device for sharding in shardings[:1] for device in sharding.device_set]
    module.platform = (platform_named(owners[0].platform) if owners else None) or module.platform
    return module


def _bind_constants(module: Module, constants: Sequence[Any], jax: Any) -> None:
    """JAX 0.12 passes a large constant as a leading parameter, whose value is not in the module.

    It stays one, since that is how the program takes its memory. A digest in the header lets a
    diff or a golden file see that a value has changed.
    """
    if not constants:
        return

    def arrays() -> list[Any]:
        is_key = [jax.dtypes.issubdtype(c.dtype, jax.dtypes.prng_key) for c in constants]
        pairs = zip(constants, is_key, strict=True)
        return [np.asarray(jax.random.key_data(c) if key else c) for c, key in pairs]

    digest = hashlib.sha256()
    for array in arrays():
        digest.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    notes = *module.attributes["frontend_attributes"], (_CONSTANTS_KEY, digest.hexdigest()[:16])
    module.attributes = module.attributes.replace(frontend_attributes=tuple(sorted(notes)))
    module.given_arguments = arrays
