"""`peak_bytes` against what compilers really allocated."""

from functools import cache

import pytest
from support import corpus_file, corpus_files, corpus_id, facts_of

import hlo_opt

ACCELERATORS = corpus_files("accelerators/*")
FOR_CPU = corpus_files("jax/*.cpu.hlo")


@cache
def report_and_facts(path):
    return hlo_opt.memory(hlo_opt.load(path)).to_dict(), facts_of(path)


def over_allocated(path):
    report, facts = report_and_facts(path)
    held = facts["argument_bytes"] + facts["output_bytes"] - facts.get("alias_bytes", 0)
    return report["peak_bytes"] / (held + facts["xla_temp_bytes"])


@pytest.mark.parametrize("path", ACCELERATORS, ids=corpus_id)
def test_parameters_donations_and_host_memory_are_exact(path):
    report, facts = report_and_facts(path)
    assert report["parameter_bytes"] == facts["argument_bytes"]
    assert report["aliased_bytes"] == facts["alias_bytes"]
    assert report["other_spaces"].get("5", 0) == facts["xla_host_temp_bytes"]
    assert report["peak_bytes"] == sum(row["bytes"] for row in report["live"])


@pytest.mark.parametrize("path", ACCELERATORS + FOR_CPU, ids=corpus_id)
def test_the_peak_is_what_the_compiler_allocates(path):
    least, most = (1, 1.06) if ".tpu." in path.name else (0.999, 1.001)
    assert least <= over_allocated(path) <= most


def test_what_to_expect_of_a_lowered_module_is_mostly_within_a_quarter():
    ratios = []
    for path in corpus_files("jax/*.before.hlo"):
        name, module = path.name.partition(".")[0], hlo_opt.load(path)
        expected = hlo_opt.memory(module, device="h100").to_dict()["expected_peak_bytes"]
        for compiled in corpus_files(f"accelerators/{name}.gpu.hlo"):
            ratios.append(expected / report_and_facts(compiled)[0]["peak_bytes"])
    assert sum(0.75 <= ratio <= 1.25 for ratio in ratios) >= 0.8 * len(ratios) > 0


def test_the_compilers_own_assignment_counts_until_a_pass_changes_the_module():
    path = corpus_file("dump-folder/module_0004.jit_fit.cpu_after_optimizations.hlo.pb")
    module = hlo_opt.load(path)
    assert hlo_opt.memory(module).peak_bytes == 1608  # XLA's memory-usage report, less constants
    hlo_opt.optimize(module, "deschedule")
    assert hlo_opt.memory(module).peak_bytes != 1608


PROGRAMS = """
import hlo_opt, jax, jax.numpy as jnp
from jax import lax

def cache_filled_in_a_loop(cache, row):
    return lax.fori_loop(0, 100, lambda i, c: c.at[i].set(row * c[i - 1]), cache)

def update_in_either_branch(cache, row):
    return lax.cond(row[0] > 0, lambda c: c.at[3].set(row), lambda c: c.at[5].add(row), cache)

def one_zero_in_two_slots(cache, row):
    zero = jnp.zeros_like(cache)
    step = lambda i, c: (c[0].at[i].set(row), c[1].at[i].add(cache[i]))
    return lax.fori_loop(0, 9, step, (zero, zero))

def output_over_a_temporary(cache, row):
    y = jnp.exp(cache)
    return y * lax.fori_loop(0, 8, lambda i, s: s + y[i, i], row[0])

def output_over_a_loops_state(cache, row):
    return jnp.sin(lax.fori_loop(0, 8, lambda _, y: jnp.cos(y), jnp.exp(cache + row)))

result = []
specs = [jax.ShapeDtypeStruct(shape, jnp.float32) for shape in ((512, 512), (512,))]
for function in (
    cache_filled_in_a_loop, update_in_either_branch, one_zero_in_two_slots,
    output_over_a_loops_state, output_over_a_temporary,
):
    for donated in (), (0,):
        lowered = jax.jit(function, donate_argnums=donated).lower(*specs)
        compiled = lowered.compile()
        m = compiled.memory_analysis()
        held = m.argument_size_in_bytes + m.output_size_in_bytes - m.alias_size_in_bytes
        peaks = [hlo_opt.memory(compiled).peak_bytes]
        # Text does not say which JAX made it.
        if function is not output_over_a_temporary or jax.__version_info__ >= (0, 11, 1):
            peaks.append(hlo_opt.memory(hlo_opt.parse(compiled.as_text())).peak_bytes)
        result.append((lowered.as_text("hlo"), peaks, held + m.temp_size_in_bytes))
"""


def test_updates_in_place_as_jax_compiles_them(jaxlib):
    programs = jaxlib.run(PROGRAMS)
    assert len(programs) == 10
    for _, peaks, allocated in programs:
        assert peaks == pytest.approx([allocated] * len(peaks), 0.02)
    # In the first six, we place only the copies that are needed, and a compiler may place more.
    for lowered, _, allocated in programs[:6]:
        assert hlo_opt.memory(hlo_opt.parse(lowered)).peak_bytes <= allocated * 1.02
