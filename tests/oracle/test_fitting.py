"""Memory limits inside real compiles on the CPU, by XLA's own figures and results."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from support import REPOSITORY, needs_jax

PRELUDE = """
import os, sys, warnings
os.environ["XLA_FLAGS"] = "--xla_backend_optimization_level=0"  # LLVM takes most of the time
import jax, jax.numpy as jnp, numpy as np
import hlo_opt, hlo_opt.jax
sys.path.insert(0, benchmarks)
from compile_for import WRAPS, Target, allocated_bytes, limit_at, run
warnings.simplefilter("error", hlo_opt.HloWarning)
"""

SMALL_STEP = """
def loss(w, x):
    for _ in range(12):
        y = x @ w
        x = x + jnp.tanh(y)
    return x.sum()

step = jax.jit(lambda w, x: w - jax.grad(loss)(w, x))
arguments = np.random.default_rng(0).random((64, 64), "f") / 64, np.ones((512, 64), "f")
default = step.lower(*arguments).compile()
expected, before = np.asarray(default(*arguments)).tobytes(), allocated_bytes(default)

def compiled_step():
    compiled = step.lower(*arguments).compile()
    assert np.asarray(compiled(*arguments)).tobytes() == expected
    return compiled
"""

SCRIPTS = {
    "meets a limit, says so, and ends with its block": """
with hlo_opt.jax.install(memory_limit=f"{before // 2048}KiB") as hook:
    assert allocated_bytes(compiled_step()) <= before // 2
record = hook.compiles[-1]
assert record.fits and record.platform == "cpu" and record.extra_time > 0
assert abs(record.peak_bytes_before / before - 1) < 0.02 and record.peak_bytes <= before // 2
assert " -> " in str(record) and "fits" in str(record) and "\\n" not in str(record)
assert allocated_bytes(compiled_step()) <= before // 2  # a step that fits must not compile afresh
jax.clear_caches()
assert allocated_bytes(compiled_step()) == before
""",
    "keeps each instruction's source line": """
def sources(compiled):
    rows = hlo_opt.cost(hlo_opt.parse(compiled.as_text())).to_dict()["instructions"]
    return {row["name"]: row["source"] for row in rows if row["opcode"] == "fusion"}
with hlo_opt.jax.install(memory_limit=before * 3 // 4):
    compiled = compiled_step()
assert sources(default).items() <= sources(compiled).items()
assert len(set(sources(default).values())) > 1 and "stack_frames" not in compiled.as_text()
""",
    "meets a limit, or needs no more, whether or not this JAX keeps donation": """
def update(w, x, log, same):
    log = jax.lax.fori_loop(0, 3, lambda n, log: log.at[n].set(x[n, 0]), log)
    return step(w, x), log, same

def donating_step(size):
    given = [*map(jnp.array, (*arguments, np.zeros(size, "f"), np.ones(3, "f")))]
    compiled = jax.jit(update, donate_argnums=(0, 2, 3)).lower(*given).compile()
    return allocated_bytes(compiled), [np.asarray(r).tobytes() for r in compiled(*given)]

for size in 40_000, 4_000_000:  # the loss of the second is more than recomputing saves
    total, results = donating_step(size)
    limit = total - before // 4
    for options in {"memory_limit": limit}, {}:
        with hlo_opt.jax.install(**options) as hook, warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            jax.clear_caches()
            ours, our_results = donating_step(size)
        (record,) = [each for each in hook.compiles if each.module == "jit_update"]
        assert our_results == results and ours <= total and abs(record.peak_bytes - ours) < 256
        if options:
            can_fit = size == 40_000 or jax.__version_info__ >= (0, 11)
            assert record.fits == (ours <= limit) == can_fit
            assert can_fit != any("and stays at" in str(each.message) for each in caught)
    with hlo_opt.jax.install(passes="schedule", memory_limit=total + 256) as hook:
        assert donating_step(size)[0] <= total and not any(each.clones for each in hook.compiles)
    jax.clear_caches()
""",
    "leaves alone what fits": """
with hlo_opt.jax.install(memory_limit="auto") as hook:
    assert allocated_bytes(compiled_step()) == before
assert (hook.compiles[-1].fits, hook.compiles[-1].clones) == (True, 0)
""",
    "meets a limit just under the peak of a step with tuples": """
def looping(w, x):
    w, x, _ = jax.lax.while_loop(lambda s: s[2] < 1, lambda s: (*s[:2], s[1].max()), (w, x, 0.0))
    return step(jax.lax.cond(x[0, 0] > 0, lambda: (w @ w, x), lambda: (w, x))[0], x)
limit = allocated_bytes(jax.jit(looping).lower(*arguments).compile()) - 1
with hlo_opt.jax.install(memory_limit=limit) as hook:
    assert allocated_bytes(jax.jit(looping).lower(*arguments).compile()) <= limit
assert hook.compiles[-1].fits
""",
    "refuses what it cannot hook, and keeps the hook that it had": """
with hlo_opt.jax.install(passes="rematerialize:limit=80%,dce", memory_limit=before // 2) as hook:
    for options, problem in [
        ({"platforms": ["cpu", "rocm"]}, "no hook for rocm"),
        ({"passes": "extract:root=x"}, "makes another program"),
    ]:
        np.testing.assert_raises_regex(Exception, problem, hlo_opt.jax.install, **options)
    clones = compiled_step().as_text().count("recomputed=")
assert hook.compiles[-1].clones >= clones > 0  # of both passes
""",
    "stops XLA's own pass for as long as a GPU has a limit": """
from unittest import mock
from jax.extend import xla
stubs = "register_hlo_module_transformation", "clear_hlo_module_transformation"
with mock.patch.multiple(xla, **{name: mock.Mock() for name in stubs}):
    for platforms, limit in ("cuda", 1), ("cuda", None), ("cpu", 1), (["cuda", "tpu"], 1):
        with hlo_opt.jax.install(memory_limit=limit, slowdown=1, platforms=platforms):
            assert jax.config.jax_compiler_enable_remat_pass == ((platforms, limit) != ("cuda", 1))
        assert jax.config.jax_compiler_enable_remat_pass
""",
    "leaves the compile alone if a pass breaks the module": """
class Misshapes(hlo_opt.Pass):
    name = "misshapes"
    def run(self, module):
        tanh = next(i for c in module.computations for i in c if i.opcode == "tanh")
        tanh.set_operands([hlo_opt.Builder(tanh.parent, before=tanh).constant(np.float32(1))])
        return hlo_opt.Outcome(True)
for broken, problem in (Misshapes(), "its shape is"), ("deschedule", "removed the schedule"):
    hlo_opt.jax.install(passes=broken, memory_limit="1GiB")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert allocated_bytes(compiled_step()) == before
    assert problem in str(caught[-1].message)
""",
    "saves what a slowdown buys": """
with hlo_opt.jax.install(slowdown=0.1) as hook:
    assert allocated_bytes(compiled_step()) < 0.9 * before
assert hook.compiles[-1].extra_time <= 0.1 and hook.compiles[-1].fits is None
""",
    "warns of a limit that it misses, and keeps the lowest": """
with hlo_opt.jax.install(memory_limit=1) as hook, warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    assert allocated_bytes(compiled_step()) < before // 2
assert hook.compiles[-1].fits is False and "the lowest peak found is" in str(caught[-1].message)
""",
    "keeps apart in the persistent cache what a pass's text does not show": """
class Scales(hlo_opt.Pass):
    __module__, name = "compile_for", "scales"  # a module that has a file
    def run(self, module):
        return hlo_opt.Outcome(False)
scales, keys = Scales(), set()
for scales.factor in 1, 2:
    with hlo_opt.jax.install(passes=scales):
        keys.add(jax._src.cache_key.custom_hook())
assert len(keys) == 2
""",
    "runs a user's own pass": """
class TanhToSine(hlo_opt.Pass):
    name = "tanh-to-sine"
    def run(self, module):
        found = [i for c in module.computations for i in c if i.opcode == "tanh"]
        for old in found:
            old.parent.replace(old, hlo_opt.Builder(old.parent, before=old).sine(*old.operands))
        return hlo_opt.Outcome(bool(found))
with hlo_opt.jax.install(passes=[TanhToSine(), "dce"]):
    assert np.allclose(jax.jit(lambda x: 2 * jnp.tanh(x))(np.ones(3, "f")), 2 * np.sin(1))
""",
}


def assert_passes(jaxlib, script, **variables):
    code = f"{PRELUDE}{script}\nresult = 'passed'"
    assert jaxlib.run(code, benchmarks=str(REPOSITORY / "benchmarks"), **variables) == "passed"


@pytest.mark.parametrize("script", SCRIPTS.values(), ids=SCRIPTS)
def test_the_hook(jaxlib, script):
    assert_passes(jaxlib, SMALL_STEP + script)


@pytest.mark.parametrize(
    ("name", "fraction", "distance"),
    [("experts_small", 0.35, 0), ("gpt_scan_small", 0.25, 1e-5), ("lstm", 0.5, 1e-5)],
)
def test_training_steps(jaxlibs, name, fraction, distance):
    script = """
target = Target(None)
default = target.compile(name, WRAPS["default"])
compiled, record = target.compile_by_hook(name, limit_at(fraction, default))
assert record.fits and allocated_bytes(compiled) <= limit_at(fraction, default)
ours, expected = (run(each, name, rounds=1)[1] for each in (compiled, default))
assert np.linalg.norm(ours - expected) <= distance * np.linalg.norm(expected)
"""
    assert_passes(jaxlibs[0], script, name=name, fraction=fraction, distance=distance)


@needs_jax
@pytest.mark.parametrize("seeds", [("0", "1"), ("4", "7")], ids="-".join)
def test_generated_steps_at_tight_limits(seeds):
    script = Path(__file__).with_name("generated_steps.py")
    run = subprocess.run(
        [sys.executable, script, *seeds], capture_output=True, text=True, timeout=400
    )
    assert run.returncode == 0, run.stderr
    counts = json.loads(run.stdout)
    assert all(counts[key] for key in ("fits", "clones", "restacked", "lowered")), counts
