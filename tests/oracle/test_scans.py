"""Scans whose compiled form hides the pattern, restacked inside real compiles on the CPU."""

import pytest
from support import REPOSITORY

COMPARE = """
import sys
import jax, jax.numpy as jnp, numpy as np
from jax import lax
import hlo_opt.jax
sys.path.insert(0, benchmarks)
from compile_for import allocated_bytes, limit_at
{program}
def compiled_and_results():
    compiled = step.lower(*arguments).compile({{"xla_backend_optimization_level": 0}})
    return compiled, jax.tree.leaves(compiled(*map(jnp.array, arguments)))

arguments = [np.random.default_rng(0).random(shape, "f") / 8 for shape in shapes]
default, expected = compiled_and_results()
limit = limit_at(0.6, default)
with hlo_opt.jax.install(memory_limit=limit):
    compiled, results = compiled_and_results()
for ours, wanted in zip(results, expected):
    np.testing.assert_allclose(ours, wanted, rtol=1e-4, atol=1e-6)
result = default.as_text(), allocated_bytes(compiled) <= limit
"""

# Each with what its compiled text must have, to be the case that it is meant for.
PROGRAMS = {
    "a loop that XLA makes one kernel of": (
        """
def loss(k, u):
    def trip(_, u):
        return u + 0.1 * jnp.tanh(k * jnp.sin(u)) * jnp.exp(-u)
    return lax.fori_loop(0, 20, trip, u).sum()
step, shapes = jax.jit(jax.grad(loss, (0, 1))), [(64, 32), (64, 32)]
""",
        "xla_cpu_small_call",
    ),
    "an input that is overwritten between the two loops": (
        """
def loss(w, xs):
    def cell(h, x):
        for _ in range(3):
            h = jnp.tanh(jnp.concatenate([jnp.sin(h), x], -1) @ w)
        return h, h
    return jnp.sin(lax.scan(cell, jnp.zeros_like(xs[0]), xs)[1]).sum()
step = jax.jit(lambda w, xs: (xs * 2, jax.grad(loss, (0, 1))(w, xs)), donate_argnums=1)
shapes = (64, 32), (12, 64, 32)
""",
        "input_output_alias={ {0}: (1,",
    ),
}


@pytest.mark.parametrize(("program", "mark"), PROGRAMS.values(), ids=PROGRAMS)
def test_it_meets_a_limit_with_the_same_gradients(jaxlibs, program, mark):
    code = COMPARE.format(program=program)
    text, fits = jaxlibs[0].run(code, benchmarks=str(REPOSITORY / "benchmarks"))
    assert fits
    if mark != "xla_cpu_small_call" or jaxlibs[0].version >= (0, 12):  # the first with such kernels
        assert mark in text
