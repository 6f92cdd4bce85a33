"""The pass, by the memory model and the interpreter. tests/oracle/test_fitting.py asks XLA."""

import os
import random
import re
from collections import Counter

import numpy as np
import pytest
from support import corpus_file, entry, hlo_opt_command
from support.random_modules import random_module

import hlo_opt
from hlo_opt.analysis.legality import Legality, hazards_of
from hlo_opt.jax.transform import Settings, transform
from hlo_opt.rematerialization.versions import remove_barriers

ARRAY = "f32[64,64]"
SIZE = 64 * 64 * 4
DOT = "lhs_contracting_dims={1}, rhs_contracting_dims={0}"
ADD = "sum {\n a = f32[] parameter(0)\n b = f32[] parameter(1)\n ROOT c = f32[] add(a, b)\n}"


def layers(count=12, activation="tanh({})"):
    """From `a0` and `w` to `g0`. The backward pass reads each activation again."""
    lines = []
    for n in range(1, count + 1):
        lines.append(f"d{n} = {ARRAY} dot(a{n - 1}, w), {DOT}")
        lines.append(f"a{n} = {ARRAY} {activation.replace('{}', f'd{n}', 1)}")
    lines.append(f"g{count} = {ARRAY} negate(a{count})")
    for n in reversed(range(count)):
        lines.append(f"m{n} = {ARRAY} multiply(g{n + 1}, a{n + 1})")
        lines.append(f"g{n} = {ARRAY} dot(m{n}, w), {DOT}")
    return "\n".join(lines)


def step(**options):
    parameters = f"a0 = {ARRAY} parameter(0)\nw = {ARRAY} parameter(1)\n"
    return entry(parameters + layers(**options), "HloModule step, is_scheduled=true", ADD)


def in_a_loop():
    state = f"(s32[], {ARRAY}, {ARRAY})"
    callees = f"""
body {{
  state = {state} parameter(0)
  i = s32[] get-tuple-element(state), index=0
  a0 = {ARRAY} get-tuple-element(state), index=1
  w = {ARRAY} get-tuple-element(state), index=2
  {layers()}
  one = s32[] constant(1)
  next = s32[] add(i, one)
  ROOT after = {state} tuple(next, g0, w)
}}
condition {{
  now = {state} parameter(0)
  j = s32[] get-tuple-element(now), index=0
  three = s32[] constant(3)
  ROOT goes_on = pred[] compare(j, three), direction=LT
}}"""
    body = f"""x = {ARRAY} parameter(0)
y = {ARRAY} parameter(1)
zero = s32[] constant(0)
start = {state} tuple(zero, x, y)
loop = {state} while(start), condition=condition, body=body
ROOT result = {ARRAY} get-tuple-element(loop), index=1"""
    return entry(body, before=callees)


def peak(module):
    return hlo_opt.memory(module).to_dict()["peak_bytes"]


def rematerialized(text, options):
    module = hlo_opt.parse(text)
    (row,) = hlo_opt.optimize(module, f"rematerialize:{options}")
    return module, row.facts


def clones(module):
    return [i for c in module.computations for i in c if ".remat" in i.name]


def results(module):
    arguments = np.random.default_rng(0).standard_normal((2, 64, 64), np.float32) / 6
    return hlo_opt.evaluate(module, *arguments).tobytes()


@pytest.mark.parametrize("text", [step(), in_a_loop()], ids=["entry", "loop"])
@pytest.mark.parametrize("share", [80, 60])
def test_a_limit_is_met_with_the_same_results(text, share):
    original = hlo_opt.parse(text)
    module, facts = rematerialized(text, f"limit={share}%")
    assert facts["peak_bytes_before"] == peak(original)
    assert facts["peak_bytes"] == peak(module) <= peak(original) * share // 100
    assert facts["clones"] == len(clones(module)) > 0 and facts["extra_time"] > 0
    assert results(module) == results(original)


def test_a_looser_limit_costs_less():
    found = [rematerialized(step(), f"limit={n * SIZE}")[1] for n in (13, 11, 9)]
    assert found[0]["clones"] <= 4
    for key in "clones", "extra_time":
        assert found[0][key] < found[1][key] < found[2][key]


def test_what_fits_is_left_alone():
    module, facts = rematerialized(step(), "limit=1GiB")
    assert hlo_opt.to_text(module) == hlo_opt.to_text(hlo_opt.parse(step()))
    assert (facts["clones"], facts["peak_bytes"]) == (0, facts["peak_bytes_before"])


def test_a_slowdown_bounds_the_time():
    (_, little), (_, more) = (rematerialized(step(), f"slowdown={n}%") for n in (10, 30))
    assert 0 < little["extra_time"] <= 0.1 < more["extra_time"] <= 0.3
    assert more["peak_bytes"] < little["peak_bytes"] < little["peak_bytes_before"]


def test_a_limit_that_cannot_be_met_says_what_was_reached_and_changes_nothing():
    module = hlo_opt.parse(step())
    with pytest.raises(hlo_opt.HloError, match="does not fit 48") as caught:
        hlo_opt.optimize(module, "rematerialize:limit=48KiB")
    assert hlo_opt.to_text(module) == hlo_opt.to_text(hlo_opt.parse(step()))
    assert "Arguments and outputs take" in str(caught.value)
    assert "f32[64,64] of 16.0 KiB from %" in str(caught.value)
    with pytest.warns(hlo_opt.HloWarning, match="does not fit"):
        hlo_opt.optimize(module, "rematerialize:limit=48KiB:strict=false")
    assert f"({peak(module):,} bytes)" in str(caught.value)


def test_a_missed_limit_pays_no_time_for_a_negligible_gain():
    text = step().replace("a0 = ", "weights = f32[4096,4096] parameter(2)\na0 = ", 1)
    with pytest.warns(hlo_opt.HloWarning, match="does not fit"):
        assert rematerialized(text, "limit=50%:strict=false")[1]["clones"] == 0


def test_with_both_the_slowdown_wins():
    with pytest.raises(hlo_opt.HloError, match=r"within 1\.0% more time"):
        rematerialized(step(), "limit=60%:slowdown=1%")


def test_the_command_needs_a_limit_and_writes_nothing_if_it_is_missed(tmp_path):
    result = hlo_opt_command("--passes=rematerialization", stdin=step())
    assert result.returncode == 2 and "needs a limit or a slowdown" in result.stderr
    path = tmp_path / "out.hlo"
    result = hlo_opt_command("--passes=rematerialize:limit=1KiB", "-o", path, stdin=step())
    assert result.returncode == 1 and not path.exists()


def test_clones_are_the_phase_recompute_and_survive_text_and_cse():
    module, facts = rematerialized(step(), "limit=60%")
    module = hlo_opt.parse(hlo_opt.to_text(module))
    hlo_opt.optimize(module, "cse,dce")
    assert (len(clones(module)), peak(module)) == (facts["clones"], facts["peak_bytes"])
    rows = hlo_opt.cost(module).to_dict()["instructions"]
    assert {row["phase"] for row in rows if ".remat" in row["name"]} == {"recompute"}


@pytest.mark.parametrize(
    "activation",
    [
        "all-reduce({}), replica_groups={}, to_apply=sum",
        'custom-call({}), custom_call_target="anything"',
        'custom-call({}), custom_call_target="__cublas$gemm", custom_call_has_side_effect=true',
    ],
)
def test_what_may_not_run_twice_is_not_cloned(activation):
    with pytest.warns(hlo_opt.HloWarning, match="does not fit"):
        module, _ = rematerialized(step(activation=activation), "limit=60%:strict=false")
    opcode = activation.partition("(")[0]
    names = [i.name for i in module.schedule.sequence(module.entry) if i.opcode == opcode]
    assert names == [f"a{n}" for n in range(1, 13)]


def test_a_missed_limit_names_the_call_that_holds_the_rest():
    text = step(activation='custom-call({}), custom_call_target="kernel"')
    with pytest.raises(hlo_opt.HloError, match="Results of kernel, which is never recomputed"):
        rematerialized(text, "limit=60%")


@pytest.mark.parametrize(
    ("platform", "result", "promise", "is_cloned"),
    [
        ("gpu", "add(old, new)", "", True),
        ("gpu", None, "", False),
        ("gpu", None, "unique_indices=true,", True),
        ("cpu", None, "", True),
    ],
)
def test_a_gpu_may_pick_another_update_each_time(platform, result, promise, is_cloned):
    root = f"c = f32[] {result}" if result else ""
    combiner = f"f {{\n old = f32[] parameter(0)\n new = f32[] parameter(1)\n {root}\n}}"
    body = f"""x = f32[8] parameter(0)
at = s32[8,1] parameter(1)
s = f32[8] scatter(x, at, x), update_window_dims={{}}, inserted_window_dims={{0}}, {promise}
  scatter_dims_to_operand_dims={{0}}, index_vector_dim=1, to_apply=f"""
    module = hlo_opt.parse(entry(body, before=combiner))
    module.platform = platform
    assert Legality(module).can_clone(module.entry.root) == is_cloned


def test_the_hook_leaves_a_cudnn_calls_clone_the_text_by_which_xla_finds_its_graph():
    module = hlo_opt.parse(step(activation='custom-call({}), custom_call_target="__cudnn$fmha"'))
    module.name = "jit_step"
    data, _ = transform(hlo_opt.to_proto(module), Settings("gpu", [], 10 * SIZE, None, None))
    marks = {
        (clone.opcode, clone.attributes["frontend_attributes"])
        for clone in clones(hlo_opt.from_proto(data))
    }
    assert marks == {("custom-call", ()), ("dot", (("recomputed", "true"),))}


@pytest.mark.parametrize("edge", ["", ", control-predecessors={w}"])
def test_no_clone_reads_a_donated_argument_after_its_update(edge):
    """Only the old `w` could give `big` again, and `updated` has overwritten it by then."""
    body = f"""w = {ARRAY} parameter(0)
big = f32[8,64,64] broadcast(w), dimensions={{1,2}}
zero = f32[] constant(0)
mean = {ARRAY} reduce(big, zero), dimensions={{0}}, to_apply=sum
updated = {ARRAY} subtract(w, mean)
other = f32[12,64,64] broadcast(updated), dimensions={{1,2}}
total = f32[] reduce(other, zero), dimensions={{0,1,2}}, to_apply=sum
late = f32[] reduce(big, total), dimensions={{0,1,2}}, to_apply=sum{edge}
ROOT both = tuple(updated, late)"""
    header = "HloModule step, is_scheduled=true"
    _, facts = rematerialized(entry(body, header, ADD), "limit=80%")
    assert facts["clones"] == 1
    donating = header + ", input_output_alias={ {0}: (0, {}, may-alias) }"
    with pytest.raises(hlo_opt.HloError, match="does not fit"):
        rematerialized(entry(body, donating, ADD), "limit=80%")


def test_a_barrier_with_control_edges_goes_whole_as_in_xla():
    body = f"""x = {ARRAY} parameter(0)
first = {ARRAY} negate(x)
both = tuple(x, x)
barrier = opt-barrier(both), control-predecessors={{first}}
y = {ARRAY} get-tuple-element(barrier), index=0
ROOT last = {ARRAY} add(y, y), control-predecessors={{barrier}}"""
    module = hlo_opt.parse(entry(body, "HloModule step, is_scheduled=true"))
    module.platform = "cpu"
    remove_barriers(module)
    assert [i.name for i in module.entry] == ["x", "first", "last"]
    assert [i.name for i in module.entry.root.control_predecessors] == ["first"]


def test_every_process_gives_the_same_text():
    path = corpus_file("jax/lstm.cpu.hlo")
    first, second = (
        hlo_opt_command(
            "--passes=rematerialize:limit=60%", path, env=os.environ | {"PYTHONHASHSEED": seed}
        ).stdout
        for seed in "12"
    )
    assert first == second and "rematted_computation" in first


@pytest.mark.filterwarnings("ignore:(?s).*does not fit")
def test_random_modules_stay_valid_and_get_no_larger():
    changed = 0
    for seed in range(40):
        module = random_module(random.Random(seed))
        before = peak(module)
        (row,) = hlo_opt.optimize(module, "rematerialize:limit=50%:strict=false")
        assert peak(module) == row.facts["peak_bytes"] <= before
        changed += row.changed
    assert changed > 10


def collectives(module):
    """In their order, each with whether other work overlaps it."""
    rows = hlo_opt.cost(module).to_dict()["collectives"]
    overlapped = {row["instruction"]: row["overlapped"] for row in rows}
    running = [i for c in module.schedule.computations for i in module.schedule.sequence(c)]
    return [(i.name, overlapped[i.name]) for i in running if i.name in overlapped]


@pytest.mark.filterwarnings("ignore:(?s).*does not fit")
@pytest.mark.parametrize(
    ("name", "most"),
    [
        ("accelerators/gpt_sharded.gpu.hlo", 0.9),
        ("accelerators/lstm.gpu.hlo", 0.6),
        ("accelerators/offloading.gpu.hlo", 1),
        ("accelerators/lstm.tpu.hlo", 1),
        ("accelerators/offloading.tpu.hlo", 1),
        ("jax/lstm.cpu.hlo", 0.6),
    ],
)
def test_compiled_modules_keep_their_storage_collectives_and_other_spaces(name, most):
    original, module = (hlo_opt.load(corpus_file(name)) for _ in range(2))
    hlo_opt.optimize(module, "rematerialize:limit=60%:strict=false")
    module = hlo_opt.parse(hlo_opt.to_text(module))
    before, after = (hlo_opt.memory(each).to_dict() for each in (original, module))
    assert after["peak_bytes"] <= most * before["peak_bytes"]
    assert after["other_spaces"].keys() == before["other_spaces"].keys()
    assert all(after["other_spaces"][n] <= size for n, size in before["other_spaces"].items())
    assert len([*hazards_of(module)]) <= len([*hazards_of(original)])
    assert collectives(module) == collectives(original)
    names = Counter(re.findall(r'scheduling_name="([^"]*)"', hlo_opt.to_text(module)))
    assert set(names.values()) <= {1}
