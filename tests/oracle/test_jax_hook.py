"""`hlo_opt.jax`, in each Python that has JAX."""

import os
import subprocess
import sys

import pytest
from support import needs_jax

PRELUDE = """
import os, warnings
os.environ["XLA_FLAGS"] = "--xla_backend_optimization_level=0"  # LLVM takes most of the time
import jax, jax.numpy as jnp, numpy as np
import hlo_opt, hlo_opt.jax

def fan_out(*vectors):
    pairs = zip(vectors, vectors[1:] + vectors[:1])
    return jnp.concatenate([jnp.tanh(jnp.outer(a, b) @ jnp.outer(b, a)) @ a for a, b in pairs])

arguments = list(np.random.default_rng(0).random((4, 256), np.float32))

def compile_and_run():
    jax.clear_caches()
    executable = jax.jit(fan_out).lower(*arguments).compile()
    result = np.asarray(executable(*arguments)).tobytes()
    return executable.memory_analysis().temp_size_in_bytes, result

default_bytes, expected = compile_and_run()
"""

SCRIPTS = {
    "needs less memory and gives the same bits, until it is uninstalled": """
warnings.simplefilter("error", hlo_opt.HloWarning)
hlo_opt.jax.install()
hlo_opt.jax.install()
our_bytes, result = compile_and_run()
assert our_bytes < 0.7 * default_bytes, (our_bytes, default_bytes)
assert result == expected
hlo_opt.jax.uninstall()
assert compile_and_run() == (default_bytes, expected)
""",
    "keeps a result in host memory": """
warnings.simplefilter("error", hlo_opt.HloWarning)
device = jax.sharding.SingleDeviceSharding(jax.devices()[0])
places = device, device.with_memory_kind("pinned_host")
hlo_opt.jax.install()
step = jax.jit(lambda *vectors: (fan_out(*vectors), vectors[0] * 2), out_shardings=places)
executable = step.lower(*arguments).compile()
assert executable.memory_analysis().temp_size_in_bytes < 0.7 * default_bytes
result, doubled = executable(*arguments)
assert (np.asarray(result).tobytes(), doubled.sharding.memory_kind) == (expected, "pinned_host")
assert np.array_equal(doubled, arguments[0] * 2)
""",
    "is part of the persistent cache's key": """
import tempfile
from jax.experimental.compilation_cache import compilation_cache
with tempfile.TemporaryDirectory() as folder:
    jax.config.update("jax_compilation_cache_dir", folder)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    compilation_cache.reset_cache()
    for _ in range(2):
        assert compile_and_run()[0] == default_bytes
        hlo_opt.jax.install()
        assert compile_and_run()[0] < 0.7 * default_bytes
        hlo_opt.jax.uninstall()
    assert len([name for name in os.listdir(folder) if name.endswith("-cache")]) == 2
""",
    "serves several threads": """
import gc
from concurrent.futures import ThreadPoolExecutor
warnings.simplefilter("error", hlo_opt.HloWarning)
hlo_opt.jax.install()
lowered = [jax.jit(lambda *vectors: fan_out(*vectors)).lower(*arguments) for _ in range(4)]
with ThreadPoolExecutor(4) as pool:
    executables = list(pool.map(lambda each: each.compile(), lowered))
(our_bytes,) = {each.memory_analysis().temp_size_in_bytes for each in executables}
assert our_bytes < 0.7 * default_bytes and gc.isenabled()
""",
    "warns of a failure and leaves the compile alone": """
import contextlib, io
warnings.simplefilter("error")
class Fails(hlo_opt.Pass):
    name = "fails"
    def run(self, module):
        return 1 / 0
hlo_opt.jax.install(passes=["schedule", Fails()], memory_limit=1)
with contextlib.redirect_stderr(io.StringIO()) as log:
    assert compile_and_run() == (default_bytes, expected)
assert "left a compile as it was" in log.getvalue() and "division by zero" in log.getvalue()
""",
}


@pytest.mark.parametrize("script", SCRIPTS.values(), ids=SCRIPTS)
def test_the_hook(jaxlib, script):
    assert jaxlib.run(f"{PRELUDE}{script}result = 'passed'") == "passed"


@needs_jax
def test_every_process_gets_the_same_schedule():
    script = """
hlo_opt.jax.install()
jax.clear_caches()
print(hlo_opt.parse(jax.jit(fan_out).lower(*arguments).compile().as_text()).schedule)
"""
    command = [sys.executable, "-c", PRELUDE + script]
    runs = [
        subprocess.Popen(command, stdout=subprocess.PIPE, env=os.environ | {"PYTHONHASHSEED": seed})
        for seed in "12"
    ]
    first, second = (run.communicate()[0] for run in runs)
    assert first == second and first.startswith(b"HloSchedule")
