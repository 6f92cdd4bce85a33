"""Writes `testdata/profiles/`: a profile of two programs on a CPU, and their compiled HLO."""

import gzip
import os
import tempfile
from pathlib import Path

os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=2"

import jax
import jax.numpy as jnp
from jax.sharding import AxisType, NamedSharding, PartitionSpec

PROFILES = Path(__file__).resolve().parents[2] / "testdata/profiles"
RUNS, TRIPS = 3, 7


def loss(weights, x):
    x, _ = jax.lax.scan(lambda x, w: (jnp.tanh(x @ w), None), x, weights)
    return (x * x).mean()


@jax.jit
def train_step(weights, x):
    """On two devices."""
    return weights - 0.1 * jax.grad(loss)(weights, x)


@jax.jit
def solve(a, trips):
    """Two loops whose bound is data. The first is small enough to become one call."""

    def body(state):
        n, x = state
        return n + 1, jax.lax.cond(n % 4 == 0, lambda x: jnp.tanh(x @ a), jnp.sin, x)

    scale = jax.lax.fori_loop(0, trips, lambda _, x: x * 1.5 + 1, 1.0)
    return jax.lax.while_loop(lambda state: state[0] < trips, body, (0, a))[1] * scale


def main():
    jax.config.update("jax_hlo_source_file_canonicalization_regex", r".*/")
    mesh = jax.make_mesh((2,), ("data",), (AxisType.Auto,))
    weights = jax.device_put(jnp.ones((4, 256, 256)), NamedSharding(mesh, PartitionSpec()))
    x = jax.device_put(jnp.ones((512, 256)), NamedSharding(mesh, PartitionSpec("data")))
    calls = [(train_step, (weights, x)), (solve, (jnp.ones((128, 128)), TRIPS))]
    session = PROFILES / "cpu/plugins/profile/run"
    session.mkdir(parents=True, exist_ok=True)
    for function, arguments in calls:
        function(*arguments).block_until_ready()
        text = function.lower(*arguments).compile().as_text()
        (PROFILES / f"{function.__name__}.hlo").write_text(text)
    options = jax.profiler.ProfileOptions()
    options.python_tracer_level = 0
    with tempfile.TemporaryDirectory() as folder:
        with jax.profiler.trace(folder, profiler_options=options):
            for function, arguments in RUNS * calls:
                function(*arguments).block_until_ready()
        (xplane,), (trace,) = (Path(folder).rglob(p) for p in ("*.xplane.pb", "*.trace.json.gz"))
        (session / "host.xplane.pb.gz").write_bytes(gzip.compress(xplane.read_bytes(), mtime=0))
        (session / "host.trace.json.gz").write_bytes(trace.read_bytes())


if __name__ == "__main__":
    main()
