"""Seeded training steps, rematerialized to tight limits inside real compiles.

    python generated_steps.py FIRST_SEED LAST_SEED

Their layers update arrays in place, loop and branch, and their weights are donated. With an odd
seed, the layers are in scans. It prints a JSON object that counts what was exercised.
"""

import gc
import json
import random
import sys
import warnings
from collections import Counter

import jax
import jax.numpy as jnp
import numpy as np
from generated_programs import QUICKLY, SIDE, block
from jax import lax
from jax.extend import backend, mlir

import hlo_opt
import hlo_opt.jax


def scanned(rng, depth):
    """A function of an array and a weight that runs a generated body several times."""
    length, reverse, unroll = rng.randint(2, 7), rng.random() < 0.5, rng.choice([1, 1, 1, 2])
    body = (
        scanned(rng, depth - 1) if depth and rng.random() < 0.4 else layer(rng, rng.random() < 0.3)
    )
    if rng.random() < 0.25:
        body = jax.checkpoint(body, policy=jax.checkpoint_policies.dots_saveable)
    uses_outputs, uses_counter, has_two = (rng.random() < 0.5 for _ in range(3))

    def run(x, w):
        def trip(carry, inputs):
            (x, other), (scale, number) = carry, inputs
            y = body(x + other * has_two, w * scale + jnp.sin(number) * uses_counter)
            return (y, jnp.cos(x) * y if has_two else other), y

        inputs = w[:length], jnp.arange(length) / 3
        (x, _), ys = lax.scan(trip, (x, w), inputs, reverse=reverse, unroll=unroll)
        return x + jnp.sin(ys).mean(0) if uses_outputs else x

    return run


def layer(rng, depth):
    inner = block(rng, 2, 1, depth)
    return lambda x, w: jnp.tanh(inner(x, w)[0] @ w / SIDE) + jnp.sin(x)


def program(seed):
    rng = random.Random(seed)
    if seed % 2:
        layers = [scanned(rng, 1) for _ in range(rng.choice([1, 1, 2]))]
    else:
        layers = [layer(rng, rng.random() < 0.25) for _ in range(rng.randint(4, 7))]

    def loss(weights, x):
        for n, function in enumerate(layers):
            x = function(x, weights[n % len(weights)])
        return jnp.square(x).sum()

    def step(weights, x):
        value, (gradients, by_x) = jax.value_and_grad(loss, (0, 1))(weights, x)
        return [w - g for w, g in zip(weights, gradients, strict=True)], x.at[1].add(by_x[0]), value

    x, *weights = np.random.default_rng(seed).standard_normal((3, SIDE, SIDE), np.float32) / 2
    return jax.jit(step, donate_argnums=(0, 1)), (weights, x)


def compiled_and_results(step, arguments):
    compiled = step.lower(*arguments).compile(QUICKLY)
    results = compiled(*jax.tree.map(jnp.array, arguments))
    return compiled, [*map(np.asarray, jax.tree.leaves(results))]


def allocated(compiled):
    m = compiled.memory_analysis()
    held = m.argument_size_in_bytes + m.output_size_in_bytes - m.alias_size_in_bytes
    return held, held + m.temp_size_in_bytes


def assert_close(results, expected, what):
    for result, wanted in zip(results, expected, strict=True):
        largest = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
        np.testing.assert_allclose(result, wanted, rtol=0, atol=2e-3 * largest, err_msg=what)


def lowered_results(step, arguments):
    """The pass on lowered HLO, and the rest of the compile left to XLA."""
    lowered = step.lower(*arguments)
    module = hlo_opt.from_proto(lowered.compiler_ir("hlo").as_serialized_hlo_module_proto())
    # JAX passes the arrays that a function closes over ahead of its arguments.
    arguments = getattr(lowered._lowering, "const_args", ()), arguments
    (row, _) = hlo_opt.optimize(module, "rematerialize:limit=60%:strict=false,deschedule")
    client = backend.get_backend()
    code = mlir.hlo_to_stablehlo(hlo_opt.to_proto(module))
    options = backend.get_compile_options(1, 1)
    options.executable_build_options.debug_options.xla_backend_optimization_level = 0
    executable = client.compile_and_load(code, client.devices()[:1], options)
    return row, [
        *map(np.asarray, executable.execute([*map(jnp.array, jax.tree.leaves(arguments))]))
    ]


def compare(seed, counts):
    step, arguments = program(seed)
    default, expected = compiled_and_results(step, arguments)
    held, total = allocated(default)
    for share in 0.7, 0:
        limit, what = held + int(share * (total - held)), f"seed {seed} at {share}"
        with hlo_opt.jax.install(memory_limit=limit) as hook:
            compiled, results = compiled_and_results(step, arguments)
        record = next(each for each in hook.compiles if each.module == "jit_step")
        assert allocated(compiled)[1] <= (limit if record.fits else total), what
        loops = [loop_states(each) for each in (default, compiled)]
        if loops[0] == loops[1]:
            assert [r.tobytes() for r in results] == [r.tobytes() for r in expected], what
        assert_close(results, expected, what)
        counts.update(fits=record.fits, clones=record.clones > 0, restacked=loops[0] != loops[1])
    row, results = lowered_results(step, arguments)
    assert_close(results, expected, f"seed {seed}, lowered")
    counts["lowered"] += row.facts["clones"] > 0


def loop_states(compiled):
    module = hlo_opt.parse(compiled.as_text())
    return sorted(str(i.shape) for c in module.computations for i in c if i.opcode == "while")


if __name__ == "__main__":
    warnings.simplefilter("error", hlo_opt.HloWarning)
    warnings.filterwarnings("ignore", "(?s).*does not fit")
    warnings.filterwarnings("ignore", "Some donated buffers")
    warnings.showwarning = lambda message, *_: failures.append(str(message))
    gc.freeze()  # or the collector would scan all of JAX again and again
    counts, failures = Counter(), []
    for seed in range(int(sys.argv[1]), int(sys.argv[2]) + 1):
        compare(seed, counts)
        assert not failures, f"seed {seed}: {failures}"
    print(json.dumps(counts))
