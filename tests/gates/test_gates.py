import json
import re
from contextlib import nullcontext
from fractions import Fraction

import numpy as np
import pytest
from support import TESTDATA, entry, hlo_opt_command

import hlo_opt
from hlo_opt.gates.baseline import Baseline
from hlo_opt.gates.check import Gates
from hlo_opt.gates.options import parse_limit, parse_tolerance, tolerance_for
from hlo_opt.passes.framework.analyses import Analyses
from hlo_opt.reports.summary import Summary

STEP = (TESTDATA / "gates" / "step.hlo").read_text()
STORED = TESTDATA / "gates" / "stored-0.1.json"
# The new matmul is as small as the smallest, so blaming the largest would miss it.
GROWN = STEP.replace(
    "  g = f32[64,64] dot(x, h)",
    "  e = f32[8,8] dot(h, h), lhs_contracting_dims={1}, rhs_contracting_dims={1},"
    ' metadata={op_name="jit(step)/extra/dot_general" source_file="model.py" source_line=9}\n'
    "  g = f32[64,64] dot(x, h)",
)
UNDONATED = STEP.replace(", input_output_alias={ {}: (0, {}, may-alias) }", "")
KERNEL = entry('x = f32[4] parameter(0)\nk = f32[4] custom-call(x), custom_call_target="mine"')
GATHER = "all-gather(v), dimensions={0}, replica_groups={{0,1}}"


def summary(text):
    return Summary(Analyses(hlo_opt.parse(text)))


def counts(text):
    return {name.removeprefix("count."): n for name, n in summary(text).counts.items()}


def failures(text, *limits, since=None, tolerances=(), allow_unknown=False):
    baseline = since and Baseline.from_json("base.json", summary(since).to_dict())
    parsed = list(map(parse_limit, limits)), baseline, dict(map(parse_tolerance, tolerances))
    found = Gates(*parsed, allow_unknown).failures(summary(text))
    return "\n".join(line for lines in found for line in lines)


def fault(name):
    return (TESTDATA / "gates" / f"{name}.hlo").read_text()


def scheduled(text):
    return re.sub(r"HloModule \w+", r"\g<0>, is_scheduled=true", text)


def loop(trips):
    before = (
        "body {\np = f32[4] parameter(0)\nROOT c = f32[4] copy(p)\n}\n"
        "test {\np = f32[4] parameter(0)\nz = f32[4] constant({0,0,0,0})\n"
        "l = pred[4] compare(p, z), direction=LT\ns = pred[1] slice(l), slice={[0:1]}\n"
        "ROOT r = pred[] reshape(s)\n}"
    )
    known = f', backend_config={{"known_trip_count":{{"n":"{trips}"}}}}' if trips else ""
    body = f"x = f32[4] parameter(0)\nw = f32[4] while(x), condition=test, body=body{known}"
    return entry(body, before=before)


def test_the_metrics_are_those_of_the_other_reports():
    path = TESTDATA / "dumps" / "fit.dump-after.hlo"
    run = hlo_opt_command(path, "--emit=summary-json", "--emit=cost-json", "--emit=memory-json")
    document, cost, memory = map(json.loads, run.stdout.splitlines())
    assert (document["context"], document["complete"]) == (cost["context"], cost["complete"])
    metrics = document["metrics"]
    for name in "flops", "matmul_flops", "bytes_accessed", "collective_bytes":
        assert metrics[name] == cost["totals"][name]
    assert metrics["peak_bytes"] == memory["peak_bytes"]
    fusions = [row["executions"] for row in cost["instructions"] if row["opcode"] == "fusion"]
    assert metrics["count.fusion"] == sum(fusions) > len(fusions)


def test_counts_multiply_loops_and_look_into_fusions():
    assert counts(loop(7))["copy"] == 7
    fused = "f {\np = f32[4] parameter(0)\nROOT c = f32[4] copy(p)\n}"
    text = entry("x = f32[4] parameter(0)\ny = f32[4] fusion(x), kind=kLoop, calls=f", before=fused)
    assert counts(text) == {"copy": 1, "fusion": 1, "parameter": 1}


def test_counts_look_into_what_a_fusion_calls():
    before = (
        "g {\np = f32[4] parameter(0)\nROOT c = f32[4] copy(p)\n}\n"
        "f {\np = f32[4] parameter(0)\na = call(p), to_apply=g\nROOT b = call(a), to_apply=g\n}"
    )
    body = "x = f32[4] parameter(0)\ny = f32[4] fusion(x), kind=kLoop, calls=f"
    assert counts(entry(body, before=before))["copy"] == 2


def test_a_count_is_a_lower_bound_if_an_unknown_kernel_calls_the_opcode():
    before = f"f {{\nv = f32[4] parameter(0)\nROOT g = f32[8] {GATHER}\n}}"
    call = 'k = f32[4] custom-call(), custom_call_target="mine", called_computations={f}'
    text = entry(call, before=before)
    assert "lower bound for count.all-gather" in failures(text, "count.all-gather=0")
    assert failures(text, "count.copy=0") == ""


def test_a_start_and_its_done_count_once():
    text = entry(
        "v = f32[4] parameter(0)\n"
        f"s = (f32[4], f32[8]) {GATHER.replace('(v)', '-start(v)')}\n"
        "d = f32[8] all-gather-done(s)\n"
        "a = ((f32[8]), f32[8]) all-to-all-start(d), dimensions={0}, replica_groups={{0,1}}\n"
        "b = f32[8] all-to-all-done(a)"
    )
    found = counts(text)
    del found["parameter"]
    assert found == {"all-gather": 1, "all-to-all": 1}


def test_a_cheap_branch_does_not_hide_a_collective():
    before = (
        f"cheap {{\nv = f32[4] parameter(0)\nROOT g = f32[8] {GATHER}\n}}\n"
        "dear {\nv = f32[4] parameter(0)\nc = f32[8] concatenate(v, v), dimensions={0}\n"
        "ROOT a = f32[8] add(c, c)\n}"
    )
    body = (
        "p = pred[] parameter(0)\nx = f32[4] parameter(1)\n"
        "c = f32[8] conditional(p, x, x), true_computation=cheap, false_computation=dear"
    )
    assert "all-gather f32[8]: %g" in failures(entry(body, before=before), "count.all-gather=0")
    found = failures(entry(body, before=before), "collective_bytes=15")
    assert "collective_bytes is 16 B" in found and "all-gather f32[8]: %g" in found


def test_each_cost_has_its_own_worst_branch_at_any_depth():
    before = """
    product {
      v = f32[2,2] parameter(0)
      ROOT d = f32[2,2] dot(v, v), lhs_contracting_dims={1}, rhs_contracting_dims={0}
    }
    sums {
      v = f32[2,2] parameter(0)
      ROOT a = f32[2,2] add(add(add(add(add(v, v), v), v), v), v)
    }
    moves {
      v = f32[2,2] parameter(0)
      wide = f32[100,2,2] broadcast(v), dimensions={1,2}
      ROOT c = f32[2,2] copy(v)
    }
    choose {
      v = f32[2,2] parameter(0)
      n = s32[] parameter(1)
      ROOT c = f32[2,2] conditional(n, v, v, v), branch_computations={product, sums, moves}
    }"""
    body = """
      x = f32[2,2] parameter(0)
      n = s32[] parameter(1)
      y = f32[2,2] call(x, n), to_apply=choose
      z = f32[2,2] call(y, n), to_apply=choose"""
    found = summary(entry(body, before=before))
    worst = [found.metric(name) for name in ("flops", "matmul_flops", "bytes_accessed")]
    assert worst == [2 * 20, 2 * 16, 2 * (1616 + 32)]
    assert found.analysis.total.matmul_flops == 0


@pytest.mark.parametrize(
    ("text", "amount"),
    [
        ("flops=2.5e16", 25 * 10**15),
        ("flops=9007199254740993", 2**53 + 1),
        ("matmul_flops=1.5T", 15 * 10**11),
        ("peak_bytes=80GiB", 80 * 2**30),
        ("peak_bytes=80GB", 80 * 10**9),
        ("count.all-gather=0", 0),
    ],
)
def test_limits_are_read_exactly(text, amount):
    assert parse_limit(text)[1] == amount


@pytest.mark.parametrize(
    ("parse", "text", "message"),
    [
        (parse_limit, "flop=1", "did you mean 'flops'"),
        (parse_limit, "count.all_gather=0", "did you mean 'count.all-gather'"),
        (parse_limit, "count.all-gather-start=0", "did you mean 'count.all-gather'"),
        (parse_limit, "peak_bytes.vmem=1", "a memory space is a number"),
        (parse_limit, "flops", "is not METRIC=VALUE"),
        (parse_limit, "flops=nan", "is not an amount"),
        (parse_limit, "flops=-1", "is not an amount"),
        (parse_limit, "flops=1GiB", "is not an amount"),
        (parse_limit, "peak_bytes=80G", "is not an amount"),
        (parse_tolerance, "2", "is not a percentage"),
        (parse_tolerance, "off", "is not a percentage"),
        (parse_tolerance, "peak=2%", "unknown metric 'peak'"),
    ],
)
def test_a_mistyped_gate_is_an_error(parse, text, message):
    with pytest.raises(hlo_opt.HloError, match=message):
        parse(text)


def test_a_limit_may_be_reached_but_not_passed():
    assert failures(STEP, "matmul_flops=131072") == ""
    assert "over its limit of 131 k (131,071) by 1 " in failures(STEP, "matmul_flops=131071")
    assert "in encoder at model.py:3: %h" in failures(STEP, "count.dot=1")


def test_growth_fails_and_shrinking_passes():
    assert failures(STEP, since=STEP) == failures(STEP, since=GROWN) == ""
    message = failures(GROWN, since=STEP)
    assert "matmul_flops grew by 8.19 k (6.25%)" in message
    assert "+8.19 k  dot f32[8,8] in extra at model.py:9: %e" in message
    assert "encoder" not in message
    assert "count.add grew by 1, from 0" in failures(STEP.replace("subtract", "add"), since=STEP)


def test_tolerances():
    assert "matmul_flops" not in failures(GROWN, since=STEP, tolerances=["6.25%"])
    assert "matmul_flops" in failures(GROWN, since=STEP, tolerances=["6.24%"])
    assert failures(GROWN, since=STEP, tolerances=["count.*=off", "10%"]) == ""
    tolerances = dict(map(parse_tolerance, ["count.dot=0", "count.*=off", "2%"]))
    found = [tolerance_for(metric, tolerances) for metric in ("count.dot", "count.add", "flops")]
    assert found == [0, None, Fraction(1, 50)]


def test_a_lost_donation_fails_whatever_the_peak_does():
    message = failures(UNDONATED, since=STEP)
    assert "a donation was lost: 16.0 KiB" in message
    assert "named weights" in message
    assert failures(STEP.replace("64", "32"), since=STEP) == ""


def test_a_gate_on_a_lower_bound_fails_unless_that_is_allowed():
    assert "lower bound for flops" in failures(KERNEL, "flops=1e9")
    assert "lower bound for flops" in failures(KERNEL, since=KERNEL)
    assert failures(KERNEL, "flops=1e9", allow_unknown=True) == ""
    assert failures(scheduled(KERNEL), "peak_bytes=1GiB", "count.copy=0") == ""
    assert "lower bound for count.copy" in failures(loop(None), "count.copy=5")
    assert failures(loop(None), "count.all-gather=0") == ""
    assert "cannot be determined" in failures(entry("x = f32[?] parameter(0)"), "peak_bytes=1GiB")


def test_collectives_cannot_be_gated_before_partitioning():
    text = fault("gate_before_partitioning")
    for limit in "collective_bytes", "count.all-reduce", "count.collective-permute":
        assert f"lower bound for {limit}: the module is sharded" in failures(text, f"{limit}=0")
        assert failures(text, f"{limit}=0", allow_unknown=True) == ""
    assert failures(text, "flops=1e9", "count.dot=1") == ""
    assert "lower bound for collective_bytes" in failures(text, since=text)
    assert "for count.all-" in failures(text, since=text, tolerances=["collective_bytes=off"])
    assert failures(text, since=text, tolerances=["collective_bytes=off", "count.*=off"]) == ""
    unstated = text.replace(", num_partitions=4", "")
    assert "sharded over 4 devices" in failures(unstated, "collective_bytes=0")


def test_a_group_of_replicas_spans_their_partitions():
    text = fault("one_replica_group")
    assert summary(text).metric("collective_bytes") == 6144
    assert summary(text.replace("{{0}}", "{{0,1}}")).metric("collective_bytes") == 7168
    untold = re.sub(", sharding=.*", "", text)
    for variant in untold, untold.replace("_spmd", ""), untold.replace("{{0}}", "{{0,1}}"):
        assert "how many devices take part" in failures(variant, "collective_bytes=1GiB")
    for variant in text, untold:
        with pytest.raises(hlo_opt.HloError, match="several devices"):
            hlo_opt.evaluate(hlo_opt.parse(variant), np.ones((32, 16)), np.ones((16, 32)))


def test_a_stale_trip_count_hides_no_work():
    assert "flops is 2.00 k (2,001), over" in failures(fault("wrong_known_trip_count"), "flops=100")


def test_a_limit_on_the_peak_needs_an_order():
    assert "peak_bytes is only an estimate" in failures(STEP, "peak_bytes=1GiB")
    assert failures(STEP, "peak_bytes=1GiB", allow_unknown=True) == ""
    assert failures(scheduled(STEP), "peak_bytes=1GiB") == failures(STEP, since=STEP) == ""
    run = hlo_opt_command("--passes=schedule", "--limit=peak_bytes=1GiB", stdin=STEP)
    assert (run.returncode, run.stderr) == (0, "")


def test_a_kernels_declared_flops_may_be_matmul_flops():
    text = fault("compiled_called_unfused")
    assert "lower bound for matmul_flops" in failures(text, "matmul_flops=65535")
    assert failures(text, "matmul_flops=65536") == failures(text, since=text) == ""


def in_vmem(size):
    space = "{0:S(1)}" * bool(size)
    lines = f"z = f32[] parameter(0)\nb = f32[{size}]{space} broadcast(z), dimensions={{}}"
    return scheduled(entry(f"{lines}\nROOT c = f32[] copy(z)"))


def test_other_memory_spaces_are_limited_and_compared():
    assert failures(in_vmem(256), "peak_bytes.1=1KiB", "peak_bytes.5=0", "peak_bytes.0=8") == ""
    assert "peak_bytes.1 is 1.00 KiB (1,024), over" in failures(in_vmem(256), "peak_bytes.1=1023")
    costs = ["bytes_accessed=off"]
    assert "peak_bytes.1 grew by 4 B" in failures(in_vmem(101), since=in_vmem(100))
    assert "peak_bytes.1 grew by 4 B, from 0" in failures(in_vmem(1), since=in_vmem(0))
    for tolerance in "peak_bytes=1%", "peak_bytes.1=1%", "peak_bytes.*=off":
        assert failures(in_vmem(101), since=in_vmem(100), tolerances=[*costs, tolerance]) == ""
    assert "only a compiler puts arrays" in failures(STEP, "peak_bytes.5=1GiB")


def as_first_release(document):
    del document["context"]["stage"], document["context"]["platform"]
    document["metrics"].pop("peak_bytes.1", None)
    return document


def test_a_baseline_without_memory_spaces_guards_the_rest():
    baseline = Baseline.from_json("old.json", as_first_release(summary(in_vmem(4)).to_dict()))
    with pytest.warns(hlo_opt.HloWarning, match="too old to guard peak_bytes.1"):
        assert Gates([], baseline, {}, False).failures(summary(in_vmem(4))) == []


def staged(name):
    fusion = "x = f32[4] parameter(0)\ny = f32[4] fusion(x), kind=kLoop, calls=f"
    fused = entry(fusion, before="f {\np = f32[4] parameter(0)\nROOT c = f32[4] abs(p)\n}")
    text = {
        "lowered": STEP,
        "ordered": STEP,
        "copying": entry("x = f32[4] parameter(0)\ny = f32[4] copy(x)"),
        "reread": scheduled(STEP),
        "kernel": fault("compiled_called_unfused"),
        "unscheduled": fused,
        "fused": scheduled(fused),
        "gpu": scheduled(
            fused.replace("calls=f", 'calls=f, backend_config={"operation_queue_id":0}')
        ),
    }[name]
    module = hlo_opt.parse(text)
    hlo_opt.optimize(module, "schedule" if name == "ordered" else "cost")
    return Summary(Analyses(module)).to_dict()


@pytest.mark.parametrize(
    ("old", "new", "refusal", "refusal_without_stage"),
    [
        ("fused", "kernel", None, None),
        ("kernel", "fused", None, None),
        ("ordered", "reread", None, None),
        ("reread", "ordered", None, None),
        ("lowered", "copying", None, None),
        ("copying", "copying", None, None),
        ("gpu", "kernel", '\'platform\' was "gpu" and is "tpu"', None),
        ("ordered", "kernel", "'stage' was \"lowered\"", None),
        ("fused", "ordered", "'stage' was \"compiled\"", "'stage'"),
        ("lowered", "unscheduled", "'stage'", "'stage'"),
    ],
)
def test_a_baseline_compares_by_stage_and_platform(old, new, refusal, refusal_without_stage):
    stored = staged(old), as_first_release(staged(old))
    for document, message in zip(stored, (refusal, refusal_without_stage), strict=True):
        with pytest.raises(hlo_opt.HloError, match=message) if message else nullcontext():
            Baseline.from_json("base.json", document).require_context(staged(new)["context"])


@pytest.mark.parametrize("content", [STEP, '{"learning_rate": 0.1}', "\x00\x01"])
def test_update_replaces_only_a_baseline(tmp_path, content):
    (path := tmp_path / "mine").write_text(content)
    run = hlo_opt_command(f"--baseline={path}", "--update", stdin=STEP)
    assert (run.returncode, path.read_text()) == (1, content)
    assert "--update replaces only a baseline" in run.stderr


@pytest.mark.parametrize("content", ["", STORED.read_text()])
def test_update_replaces_a_baseline_and_says_if_it_cannot_pass(tmp_path, content):
    (path := tmp_path / "base.json").write_text(content)
    run = hlo_opt_command(f"--baseline={path}", "--update", stdin=fault("gate_before_partitioning"))
    assert (run.returncode, json.loads(path.read_text())["module"]) == (0, "m")
    assert "warning: this gate will fail" in run.stderr


@pytest.mark.parametrize(
    ("flag", "code"),
    [("--style=default", 3), ("--style=canonical", 3), ("--emit=hlo-pb", 3), ("--emit=cost", 0)],
)
def test_a_golden_file_cannot_guard_hidden_values(tmp_path, flag, code):
    def run(*more):
        text = fault("expect_hidden_constant")
        return hlo_opt_command("--expect=golden", flag, *more, stdin=text, cwd=tmp_path)

    assert run("--update").returncode == run("--allow-unknown").returncode == 0
    checked = run()
    assert (checked.returncode, "error: {...} hides" in checked.stderr) == (code, code == 3)


def test_a_gate_does_not_pass_on_what_may_be_the_start_of_a_dump():
    text = "HloModule m\n%sum.1 (a: f32[]) -> f32[] {\n  ROOT %a = f32[] parameter(0)\n}\n"
    run = hlo_opt_command("--limit=flops=1", stdin=text)
    assert run.returncode == 3 and "may be a truncated dump" in run.stderr
    assert hlo_opt_command("--limit=flops=1", "--allow-unknown", stdin=text).returncode == 0


def test_a_baseline_from_the_command_line(tmp_path):
    path, page = tmp_path / "new" / "base.json", tmp_path / "cost.json"
    flag = f"--baseline={path}"
    missing = hlo_opt_command(flag, stdin=STEP)
    assert missing.returncode == 1
    assert "--update" in missing.stderr
    assert hlo_opt_command(flag, "--update", stdin=STEP).returncode == 0
    recorded = path.read_text()
    assert hlo_opt_command(flag, "--update", "--limit=flops=1", stdin=GROWN).returncode == 3
    failed = hlo_opt_command(flag, f"--emit=cost-json={page}", stdin=GROWN)
    assert (failed.returncode, failed.stdout, path.read_text()) == (3, "", recorded)
    assert json.loads(page.read_text())["module"] == "step"
    refused = hlo_opt_command(flag, "--passes=schedule", stdin=STEP)
    assert refused.returncode == 1
    assert "'scheduled' was false and is true" in refused.stderr
    path.write_bytes(recorded.replace("\n", "\r\n").encode("utf-8-sig"))
    passed = hlo_opt_command(flag, stdin=STEP)
    assert (passed.returncode, passed.stdout, passed.stderr) == (0, "", "")


def test_a_baseline_of_the_first_release_still_guards_and_blames():
    assert hlo_opt_command(f"--baseline={STORED}", stdin=STEP).returncode == 0
    run = hlo_opt_command(f"--baseline={STORED}", stdin=GROWN)
    assert run.returncode == 3
    assert "+8.19 k  dot f32[8,8] in extra" in run.stderr
    assert "encoder" not in run.stderr


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"metrics"', '"totals"', "not a summary-json"),
        ('"schema": 1', '"schema": 2', "its schema is not 1"),
        ('"flops"', '"flop"', "unknown metric 'flop'"),
        ('"collective_bytes": 0,', "", "lacks 'collective_bytes'"),
        ('"count.dot": 2', '"count.dot": NaN', "must be a whole number"),
    ],
)
def test_a_damaged_baseline_is_refused(old, new, message):
    with pytest.raises(hlo_opt.HloError, match=message):
        Baseline.from_json("base.json", json.loads(STORED.read_text().replace(old, new)))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--limit=flop=1", "unknown metric"),
        ("--baseline=", "it is empty"),
        ("--baseline=a --baseline=b", "only once"),
        ("--update", "needs --expect or --baseline"),
        ("--limit=flops=1 --tolerance=2%", "needs --baseline"),
        ("--baseline=b --emit=summary-json -o ./b", "written only by --update"),
        ("--expect=g --emit=hlo=out", "--expect would get nothing"),
    ],
)
def test_bad_usage(tmp_path, arguments, message):
    run = hlo_opt_command(*arguments.split(), stdin=STEP, cwd=tmp_path)
    assert (run.returncode, list(tmp_path.iterdir())) == (2, [])
    assert message in run.stderr


def test_a_golden_file(tmp_path):
    golden, copy = tmp_path / "golden.hlo", tmp_path / "copy.hlo"
    flag = f"--expect={golden}"
    assert hlo_opt_command(flag, stdin=STEP).returncode == 1
    assert hlo_opt_command(flag, "--update", stdin=STEP).returncode == 0
    text = golden.read_text()
    assert text == hlo_opt.to_text(hlo_opt.parse(STEP))
    assert hlo_opt_command(flag, "--update", stdin="nonsense").returncode == 1
    run = hlo_opt_command(flag, "-o", copy, stdin=GROWN)
    assert (run.returncode, run.stdout, golden.read_text()) == (3, "", text)
    assert [line[:7] for line in run.stderr.split("\n")[3:] if line[:1] in "+-"] == ["+  %e =", ""]
    assert "%e =" in copy.read_text()
    golden.write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    run = hlo_opt_command(flag, stdin=STEP)
    assert (run.returncode, run.stdout, run.stderr) == (0, "", "")


def test_instructions_that_do_no_work_may_grow_unless_they_are_named():
    body = "x = f32[4] parameter(0)\ny = f32[4] abs(x)"
    old, new = entry(body), entry(f"c = f32[0] constant({{}})\n{body}\nb = f32[4] opt-barrier(y)")
    for tolerances in [], ["2%"], ["count.*=0%"]:
        assert failures(new, since=old, tolerances=tolerances) == ""
    assert "count.constant grew" in failures(new, since=old, tolerances=["count.constant=0%"])
    assert "over its limit" in failures(new, "count.opt-barrier=0")
