"""Does in a program's source what the first piece of advice says, and asks XLA what that saved."""

import re
import shutil

import pytest
from support import REPOSITORY

import hlo_opt

COMPILE = """
import os, sys
os.environ["XLA_FLAGS"] = "--xla_backend_optimization_level=0"  # LLVM takes most of the time
import jax
sys.dont_write_bytecode = True
sys.path.insert(0, folder)
from compile_for import PROGRAMS, WRAPS, allocated_bytes
step, specs = PROGRAMS[name](WRAPS[wrap])
compiled = jax.jit(step, donate_argnames=donated).lower(*specs).compile()
result = compiled.as_text(), allocated_bytes(compiled)
"""
STATE = "params", "first", "second"


def require_checkpoints_outside_scans(jaxlib):
    if jaxlib.version < (0, 11, 1):
        pytest.skip("this compiler merges what a checkpoint recomputes with its original")


@pytest.fixture
def compile_program(jaxlibs, tmp_path):
    for name in "compile_for.py", "dump_models.py", "training_steps.py":
        shutil.copy(REPOSITORY / "benchmarks" / name, tmp_path)
    return lambda name, donated=STATE, wrap="default": jaxlibs[0].run(
        COMPILE, folder=str(tmp_path), name=name, donated=donated, wrap=wrap
    )


def advice_for(text):
    return hlo_opt.advice(hlo_opt.parse(text)).to_dict()["advice"]


def add_checkpoint(folder, piece):
    file, line = piece["source"].split(":")
    lines = (folder / file).read_text().splitlines(keepends=True)
    start = f"def {piece['function'].rpartition('.')[2]}("
    at = max(n for n in range(int(line)) if lines[n].lstrip().startswith(start))
    lines.insert(at, lines[at].partition("def ")[0] + "@jax.checkpoint\n")
    (folder / file).write_text("".join(lines))


@pytest.mark.parametrize(
    "name", ["gpt_small", "gpt_scan_small", "resnet_small", "experts_small", "lstm"]
)
def test_a_checkpoint_saves_what_was_promised(name, compile_program, jaxlibs, tmp_path):
    if name not in ("gpt_scan_small", "lstm"):
        require_checkpoints_outside_scans(jaxlibs[0])
    text, before = compile_program(name)
    first = advice_for(text)[0]
    assert first["kind"] == "recompute" and "wrap it in jax.checkpoint" in first["text"]
    add_checkpoint(tmp_path, first)
    assert before - compile_program(name)[1] == pytest.approx(first["saves_bytes"], rel=0.3)


def test_donating_saves_what_was_promised(compile_program):
    text, before = compile_program("lstm", donated=())
    (piece,) = [piece for piece in advice_for(text) if piece["kind"] == "donate"]
    names = re.match(r"Donate (.*), if the caller", piece["text"])[1].split(", ")
    saved = before - compile_program("lstm", donated=names)[1]
    assert saved == pytest.approx(piece["saves_bytes"], rel=0.3)


def test_a_checkpoint_is_advised_only_if_this_jax_keeps_it(jaxlib):
    code = """
import hlo_opt, jax
def layer(x, w):
    return x + jax.nn.gelu(x @ w) @ w.T
def compiled(layer):
    def loss(ws, x):
        for w in ws:
            x = layer(x, w)
        return (x * x).sum()
    ws, x = [jax.ShapeDtypeStruct((32, 128), "f")] * 8, jax.ShapeDtypeStruct((4096, 32), "f")
    return jax.jit(jax.grad(loss)).lower(ws, x).compile({"xla_backend_optimization_level": 0})
plain, wrapped = compiled(layer), compiled(jax.checkpoint(layer))
sizes = [each.memory_analysis().temp_size_in_bytes for each in (plain, wrapped)]
result = hlo_opt.advice(plain).to_dict()["advice"][0]["text"], sizes[1] < 0.9 * sizes[0]
"""
    text, saves = jaxlib.run(code)
    assert ("wrap it in jax.checkpoint" if saves else "undoes a jax.checkpoint") in text


def test_the_hook_reaches_what_the_advice_shows_for_a_step_that_donates(jaxlib):
    code = """
import hlo_opt, hlo_opt.jax, jax
def loss(ws, x):
    for w in ws:
        x = x + jax.nn.gelu(x @ w) @ w.T
    return (x * x).sum()
def step(ws, x):
    return [w - g for w, g in zip(ws, jax.grad(loss)(ws, x))]
def compiled():
    ws, x = [jax.ShapeDtypeStruct((128, 512), "f")] * 6, jax.ShapeDtypeStruct((256, 128), "f")
    lowered = jax.jit(step, donate_argnums=0).lower(ws, x)
    return lowered.compile({"xla_backend_optimization_level": 0})
_, *points = hlo_opt.advice(compiled()).to_dict()["frontier"]
with hlo_opt.jax.install(memory_limit=points[-1]["peak_bytes"] * 101 // 100) as hook:
    compiled()
result = hook.compiles[-1].fits
"""
    assert jaxlib.run(code)


SMALL_PROGRAM = """
import jax, jax.numpy as jnp
from jax import lax

def layer(x, w):
    return x + jax.nn.gelu(x @ w) @ w.T, None

def figures(wrap):
{}
    specs = [jax.ShapeDtypeStruct(s, "float32") for s in [(24, 32, 32), (4096, 32)]]
    step = jax.jit(jax.grad(lambda w, x: jnp.square(model(w, x)).sum()))
    compiled = step.lower(*specs).compile({{"xla_backend_optimization_level": 0}})
    return compiled.as_text(), compiled.memory_analysis().temp_size_in_bytes

result = figures(lambda f: f), figures(jax.checkpoint)
"""
# By what the first piece says. `wrap` stands where that puts a checkpoint.
CHANGES = {
    "Recompute gated": """
    @wrap
    def gated(x, w):  # XLA fuses the backward passes of all these calls
        h = x @ w
        return jax.nn.gelu(h) * jnp.cos(x)
    def model(ws, x):
        for n in range(8):
            x = gated(x, ws[n])
        return x
""",
    "Recompute layer, the body": """
    def model(w, x):
        def group(x, w):
            return lax.scan(wrap(layer), jnp.tanh(x), w)
        return lax.scan(group, x, w.reshape(2, 12, 32, 32))[0]
""",
    "Recompute layer": """
    def model(w, x):
        return lax.scan(wrap(layer), x, w, unroll=12)[0]
""",
    "Recompute layer,": """
    def model(w, x):
        return lax.scan(wrap(layer), x, w, unroll=11)[0]
""",
    "into a scan of 4 trips whose body is a scan of 6": """
    def group(x, w):
        return lax.scan(jax.checkpoint(layer), x, w)
    def model(w, x):
        if wrap is not jax.checkpoint:
            return group(x, w)[0]
        return lax.scan(wrap(group), x, w.reshape(4, 6, 32, 32))[0]
""",
}


@pytest.mark.parametrize(("words", "model"), CHANGES.items(), ids=CHANGES)
def test_the_promise_and_the_floor_hold_where_xla_compiles_other_steps(jaxlibs, words, model):
    if "lax.scan" not in model:
        require_checkpoints_outside_scans(jaxlibs[0])
    (text, before), (_, after) = jaxlibs[0].run(SMALL_PROGRAM.format(model))
    document = hlo_opt.advice(hlo_opt.parse(text)).to_dict()
    first = document["advice"][0]
    assert words in first["text"]
    assert before - after == pytest.approx(first["saves_bytes"], rel=0.3)
    assert document["floor_bytes"] < document["peak_bytes"] - (before - after)
