"""The passes on real modules, and inside real compiles."""

import hashlib
import json
import subprocess
import sys
import warnings
from pathlib import Path

import pytest
from support import TESTDATA, corpus_file, corpus_files, corpus_id, modules_in, needs_jax

import hlo_opt

REAL = [path for path in corpus_files() if path.parent.name not in ("xla-tests", "cases")]


@needs_jax
def test_results_inside_real_compiles_equal_the_untouched_ones(jaxlibs):
    script = Path(__file__).with_name("generated_programs.py")
    run = subprocess.run(
        [sys.executable, script, "0", "13"], capture_output=True, text=True, timeout=400
    )
    assert run.returncode == 0, run.stderr
    changed = json.loads(run.stdout)
    # XLA leaves no dead code. Everything else must have had something to do.
    # Before 0.11.1 it also merges across barriers, and so leaves no duplicates.
    idle = (" dce", " cse") if jaxlibs[0].version < (0, 11, 1) else " dce"
    assert [name for name, count in changed.items() if not count and not name.endswith(idle)] == []


@pytest.mark.parametrize("path", REAL, ids=corpus_id)
def test_the_stage_and_the_main_job(path):
    module = hlo_opt.load(path)
    if path.parent.name in ("jax", "accelerators", "models"):
        platform = corpus_id(path).split(".")[-2]
        if platform in ("cpu", "gpu", "tpu"):
            assert (module.stage, module.platform) == ("compiled", platform)
        else:
            assert module.stage == "lowered"
    hlo_opt.optimize(module, "cse,dce,schedule:algorithm=xla")
    again = hlo_opt.parse(hlo_opt.to_text(module))
    assert again.instruction_count == module.instruction_count
    assert not any(row.changed for row in hlo_opt.optimize(again, "cse,dce"))


@pytest.mark.parametrize("path", corpus_files("accelerators/*"), ids=corpus_id)
def test_the_main_job_raises_no_peak_of_a_real_module(path):
    module = hlo_opt.load(path)
    before = hlo_opt.memory(module).to_dict()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*async pair")
        hlo_opt.optimize(module, "cse,schedule")
    now = hlo_opt.memory(module).to_dict()
    assert now["peak_bytes"] <= before["peak_bytes"]
    assert all(now["other_spaces"][space] <= size for space, size in before["other_spaces"].items())


@pytest.mark.parametrize("path", corpus_files("jax/*", "accelerators/*"), ids=corpus_id)
def test_scheduling_makes_no_real_module_worse(path):
    module = hlo_opt.load(path)
    is_compiled = module.schedule is not None
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*async pair")
        (row,) = hlo_opt.optimize(module, "schedule")
    assert (
        hlo_opt.memory(module).to_dict()["peak_bytes"]
        == row.facts["ours"]
        <= row.facts["peak before"]
    )
    assert is_compiled or row.facts["ours"] <= row.facts["XLA's"]


@pytest.mark.filterwarnings("ignore::hlo_opt.HloWarning")
@pytest.mark.parametrize("path", corpus_files("cases/*", "jax/*.before.hlo"), ids=corpus_id)
def test_simplify_reaches_a_fixed_point_that_reads_again(path):
    for text in modules_in(path):
        module = hlo_opt.parse(text, verify=False)
        hlo_opt.optimize(module, "simplify", verify=False)
        again = hlo_opt.parse(hlo_opt.to_text(module), verify=False)
        assert not hlo_opt.optimize(again, "simplify", verify=False)[0].changed


XLA_SCHEDULES = json.loads((TESTDATA / "xla_schedules.json").read_text())


@pytest.mark.parametrize("name", XLA_SCHEDULES)
def test_real_modules_get_xlas_orders_and_peaks(name):
    """The file has a digest of each order that XLA gave the flattened module, and its peak."""
    module = hlo_opt.load(corpus_file(name))
    module.stage = "lowered"  # XLA's scheduler takes no care of copies that are already placed
    hlo_opt.optimize(module, "flatten-call-graph")
    for algorithm, expected in XLA_SCHEDULES[name].items():
        (row,) = hlo_opt.optimize(module, f"schedule:algorithm={algorithm}")
        assert [digest(module), row.facts["xla_peak_bytes"]] == expected


def digest(module):
    schedule = module.schedule
    rows = sorted((c.name, [i.name for i in schedule.sequence(c)]) for c in schedule.computations)
    return hashlib.sha256(json.dumps(rows).encode()).hexdigest()[:16]
