"""Predicted time, MFU and collectives, without a profile."""

import json

import pytest
from support import TESTDATA, corpus_file, entry, hlo_opt_command

import hlo_opt

FOR_A_CPU = TESTDATA / "dumps/fit.dump-after.hlo"
GIB = 2**30
ARRAY = "f32[268435456]"  # 1 GiB


def cost(body, header="HloModule m, is_scheduled=true", before="", **options):
    return hlo_opt.cost(hlo_opt.parse(entry(body, header, before)), **options).to_dict()


def predicted(document):
    return {row["name"]: row["predicted_seconds"] for row in document["instructions"]}


def test_a_kernel_pays_for_its_launch_and_attains_less_than_the_peak():
    body = f"x = {ARRAY} parameter(0)\ny = {ARRAY} negate(x)"
    totals = cost(body, device="h100")["totals"]
    assert totals["optimal_seconds"] == pytest.approx(2 * GIB / 3.35e12)
    assert totals["predicted_seconds"] == pytest.approx(1.9e-6 + totals["optimal_seconds"] / 0.72)
    assert cost(body)["totals"]["predicted_seconds"] is None


def test_the_host_link_carries_only_what_is_moved():
    body = f"""x = {ARRAY}{{0:S(5)}} parameter(0)
    i = s32[] parameter(1)
    all = {ARRAY} copy(x)
    half = f32[134217728] dynamic-slice(x, i), dynamic_slice_sizes={{134217728}}
    back = {ARRAY}{{0:S(5)}} dynamic-update-slice(x, half, i)"""
    seconds = predicted(cost(body, device={"bytes_per_second": 1e12, "host_bytes_per_second": 1e9}))
    whole = GIB / 0.87e9
    assert [seconds[name] for name in ("all", "half", "back")] == pytest.approx(
        [whole, whole / 2, whole / 2], 1e-4
    )


GATHER = f"""x = {ARRAY} parameter(0)
start = ({ARRAY}, f32[536870912]) all-gather-start(x), dimensions={{0}}, replica_groups={{{{0,1}}}}
BETWEEN
done = f32[536870912] all-gather-done(start)"""
WORK = f"y = {ARRAY} negate(x)"


def test_a_tpu_waits_only_for_what_work_does_not_hide():
    alone, hidden = (
        predicted(cost(GATHER.replace("BETWEEN", between), device="v5e")) for between in ("", WORK)
    )
    assert alone["done"] == pytest.approx(GIB / 90e9 / 0.55, 0.01)
    assert hidden["done"] == pytest.approx(alone["done"] - hidden["y"])


@pytest.mark.parametrize(
    ("body", "header", "overlapped"),
    [
        (GATHER.replace("BETWEEN", WORK), "HloModule m, is_scheduled=true", True),
        (GATHER.replace("BETWEEN", "t = () tuple()"), "HloModule m, is_scheduled=true", False),
        (
            GATHER.replace("\nBETWEEN", ', backend_config={"is_sync":true}\n' + WORK),
            "HloModule m, is_scheduled=true",
            False,
        ),
        (GATHER.replace("BETWEEN", WORK), "HloModule m", None),
    ],
)
def test_whether_a_collective_is_overlapped(body, header, overlapped):
    (row,) = cost(body, header)["collectives"]
    figures = [row[key] for key in ("instruction", "kind", "group_size", "executions", "bytes")]
    assert figures == ["start", "all-gather", 2, 1, GIB] and row["overlapped"] is overlapped


def test_a_collective_of_unknown_size_is_listed():
    path = TESTDATA / "cost/all_replicas.hlo"
    assert {row["bytes"] for row in hlo_opt.cost(path).to_dict()["collectives"]} == {None}
    known = hlo_opt.cost(path, assume={"devices": 8}).to_dict()
    assert {row["group_size"] for row in known["collectives"]} == {8}
    assert sum(row["bytes"] for row in known["collectives"]) == known["totals"]["collective_bytes"]


def test_mfu_leaves_out_recomputation():
    path = corpus_file("jax/gpt_scan_remat.before.hlo")
    result = hlo_opt_command(path, "--emit=cost-json", "--device=h100", "--step-time=12ms")
    document = json.loads(result.stdout)
    assert (document["mfu"], document["hfu"]) == pytest.approx((0.356, 0.434), abs=5e-4)


@pytest.mark.parametrize("time", ["12", "0ms", "fast"])
def test_a_step_time_needs_a_unit(time):
    assert hlo_opt_command(FOR_A_CPU, "--emit=cost", f"--step-time={time}").returncode == 2


def test_time_on_another_platform_only_if_asked_and_with_a_remark():
    totals = hlo_opt.cost(FOR_A_CPU).to_dict()["totals"]
    assert (totals["optimal_seconds"], totals["predicted_seconds"]) == (None, None)
    with pytest.warns(hlo_opt.HloWarning, match="compiled for a CPU, so its times on H100"):
        report = hlo_opt.cost(FOR_A_CPU, device="h100")
    assert report.to_dict()["totals"]["optimal_seconds"] and "may be far off" in str(report)


def test_a_share_is_of_the_column_that_sorts():
    module = hlo_opt.parse(entry(f"x = {ARRAY} parameter(0)\n{WORK}\nz = {ARRAY} copy(y)"))
    assert str(hlo_opt.cost(module, group_by="opcode")).count(" 100.0%") == 1
    assert str(hlo_opt.cost(module, group_by="opcode", device="h100")).count(" 50.0%") == 2


def test_mfu_is_a_lower_bound_beside_an_unknown_cost():
    body = """x = bf16[64,64] parameter(0)
    y = bf16[64,64] dot(x, x), lhs_contracting_dims={1}, rhs_contracting_dims={0}"""
    for more, said in ("", False), ('\nz = f32[] custom-call(y), custom_call_target="k"', True):
        report = hlo_opt.cost(hlo_opt.parse(entry(body + more)), device="h100", step_time="1us")
        assert ("MFU: at least 0.1%" if said else "MFU: 0.1%") in str(report)


@pytest.mark.parametrize("space", [0, 5])
def test_the_report_says_that_the_optimum_lacks_the_host_link(space):
    module = hlo_opt.parse(entry(f"x = {ARRAY}{{0:S({space})}} parameter(0)\ny = {ARRAY} copy(x)"))
    assert ("link to the host" in str(hlo_opt.cost(module, device="v6e"))) == (space == 5)


@pytest.mark.parametrize(
    ("device", "name"), [("h100", "tf32"), ("v5e", "f32"), ({"flops_per_second": 1e11}, "f32")]
)
def test_the_peak_is_named_as_its_device_knows_it(device, name):
    body = """x = f32[64,64] parameter(0)
    y = f32[64,64] dot(x, x), lhs_contracting_dims={1}, rhs_contracting_dims={0}"""
    report = hlo_opt.cost(hlo_opt.parse(entry(body)), device=device, step_time=1)
    assert f"flop/s in {name} for" in str(report)
