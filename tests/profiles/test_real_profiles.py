"""Profiles that real profilers wrote. `tests/oracle/make_profile.py` made the one in testdata/."""

import gzip
import json
import re
import shutil
from functools import cache
from statistics import median

import pytest
from support import CORPUS, TESTDATA, hlo_opt_command

import hlo_opt

PROFILES, OURS = CORPUS / "profiles", TESTDATA / "profiles"
SESSION = OURS / "cpu/plugins/profile/run"
XPLANE, TRACE = SESSION / "host.xplane.pb.gz", SESSION / "host.trace.json.gz"
NAMES = "h100_maxtext", "tpu_v6e_offload", "mi355_attention", "cpu_scan"
needs_profiles = pytest.mark.skipif(not PROFILES.is_dir(), reason="the corpus is not here")
pytestmark = pytest.mark.filterwarnings("ignore:.*CollectiveDeviceListProto")


@cache
def report_of(name, module):
    return hlo_opt.cost(hlo_opt.load(PROFILES / name, module=module))


def ours(module, **options):
    return hlo_opt.cost(hlo_opt.load(OURS / "cpu", module=module), **options).to_dict()


def times_in(document):
    return {row["name"]: row["measured_seconds"] for row in document["instructions"]}


@needs_profiles
@pytest.mark.parametrize("name", NAMES)
def test_the_figures_are_xprofs(name):
    for facts in json.loads((PROFILES / "facts.json").read_text())[name]["modules"]:
        document = report_of(name, facts["module"]).to_dict()
        profile, rows = document["profile"], document["instructions"]
        assert (profile["runs"], profile["devices"]) == (facts["runs"], facts["devices"])
        assert (profile["unattributed"], profile["warnings"]) == ([], [])
        slowest = sorted(rows, key=lambda row: -row["profiled_seconds"])
        assert [(r["name"], r["events"], r["profiled_seconds"]) for r in slowest][
            : len(facts["slowest"])
        ] == [
            (each["instruction"], each["events"], pytest.approx(each["seconds"], 1e-3))
            for each in facts["slowest"]
        ]
        total = sum(row["profiled_seconds"] for row in rows)
        assert total == pytest.approx(facts["total_seconds"], 1e-6)
        runs = [
            run
            for each in facts["per_device"].values()
            for run in zip(each["span_seconds"], each["busy_seconds"], strict=True)
        ]
        assert profile["step_seconds"] == pytest.approx(median(span for span, _ in runs), 1e-6)
        assert profile["idle_seconds"] == pytest.approx(median(a - b for a, b in runs), abs=1e-8)
        for key in "measured_seconds", "predicted_seconds":
            assert sum(row[key] or 0 for row in rows) == pytest.approx(document["totals"][key] or 0)


@needs_profiles
def test_maxtexts_scatter_comes_first():
    report = report_of("h100_maxtext", "jit_train_step")
    assert re.search(r"\nsource .*\n\S*embeddings.py:84 +fused scatter +55", str(report))
    assert re.search(r"\ninstruction .*\ninput_scatter_fusion .* embeddings.py:84", str(report))
    assert report.to_dict()["hfu"] == pytest.approx(0.142, abs=0.002)


@needs_profiles
def test_the_predictions_are_near():
    document = report_of("h100_maxtext", "jit_train_step").to_dict()
    apart = {"input_scatter_fusion", *(row["instruction"] for row in document["collectives"])}
    kernels = [row for row in document["instructions"] if row["name"] not in apart]
    predicted, measured = (
        sum(row[key] for row in kernels) for key in ("predicted_seconds", "measured_seconds")
    )
    assert predicted == pytest.approx(measured, 0.1)
    for row in document["collectives"]:
        if row["bytes"] > 2**27:
            assert row["predicted_seconds"] == pytest.approx(row["measured_seconds"], 0.35)
    offload = report_of("tpu_v6e_offload", "jit_f").to_dict()["totals"]
    assert offload["predicted_seconds"] == pytest.approx(offload["measured_seconds"], 0.05)


@needs_profiles
@pytest.mark.parametrize(
    ("name", "module", "device"),
    [("tpu_v6e_offload", "jit_f", "TPU v6e"), ("mi355_attention", "jit_loss_fn", "MI355X")],
)
def test_a_trace_gives_the_xplanes_times(name, module, device):
    whole = report_of(name, module).to_dict()
    apart = hlo_opt.parse(hlo_opt.to_text(hlo_opt.load(PROFILES / name, module=module)))
    trace = PROFILES / name / "plugins/profile/run/host.trace.json.gz"
    traced = hlo_opt.cost(apart, profile=trace).to_dict()
    assert times_in(traced) == pytest.approx(times_in(whole))
    assert (whole["device"], traced["device"]) == (device, None)


def test_several_devices_and_runs():
    document = ours("jit_train_step")
    assert (document["profile"]["runs"], document["profile"]["devices"]) == (3, 2)
    ran = [row for row in document["instructions"] if row["events"]]
    assert {row["events"] / row["executions"] for row in ran} == {6}
    assert {row["opcode"] for row in ran} == {"all-reduce", "copy", "fusion"}  # and no `while`
    assert (document["device"], document["mfu"]) == (None, None)
    (collective,) = document["collectives"]
    assert (collective["group_size"], collective["executions"]) == (2, 4)


def test_events_count_the_trips_of_a_loop():
    document = ours("jit_solve")
    assert list(document["profile"]["trip_counts"].values()) == [7]
    assert document["totals"]["matmul_flops"] == 2 * 2 * 128**3  # two trips take that branch
    # The small loop is one call, which keeps its time and cannot be counted.
    assert len(document["unknown"]) == 1
    assert [row["events"] for row in document["instructions"] if row["opcode"] == "call"] == [3]
    assert {r["events"] / r["executions"] for r in document["instructions"] if r["events"]} == {3}
    (loop,) = document["profile"]["trip_counts"]
    assumed = ours("jit_solve", assume={"trip_counts": {loop: 14}})
    assert assumed["totals"]["matmul_flops"] == 4 * 2 * 128**3


@pytest.mark.parametrize("profile", [OURS / "cpu", SESSION, XPLANE, TRACE])
def test_a_module_that_is_given_apart(profile):
    module = hlo_opt.load(OURS / "solve.hlo")
    report = hlo_opt.cost(module, profile=profile)
    assert times_in(report.to_dict()) == pytest.approx(times_in(ours("jit_solve")))
    assert ("does not tell a function's compiles apart" in str(report)) == (profile == TRACE)
    assert hlo_opt.cost(module).to_dict()["profile"] is None


@pytest.mark.parametrize("key", ["source", "function", "scope:1", "instruction", "opcode"])
def test_groups_add_up(key):
    text = hlo_opt_command(XPLANE, "--module=*solve", "--emit=cost-csv", f"--group-by={key}").stdout
    headings, *rows = (line.split(",") for line in text.splitlines())
    seconds = [float(row[headings.index("measured_seconds")]) for row in rows]
    assert sum(seconds) == pytest.approx(ours("jit_solve")["totals"]["measured_seconds"])
    assert seconds == sorted(seconds, reverse=True)


def test_the_modules_that_ran_are_the_inputs():
    def names(*arguments, **options):
        result = hlo_opt_command("--emit=cost-json", *arguments, **options)
        return [json.loads(line)["module"] for line in result.stdout.splitlines()]

    assert names(OURS / "cpu") == ["jit_train_step", "jit_solve"]
    assert names(OURS / "cpu", "--module=jit_s*") == ["jit_solve"]
    assert names("--module=2", stdin=XPLANE.read_bytes()) == ["jit_solve"]
    with pytest.raises(hlo_opt.HloError, match=r"holds 2(.|\n)*jit_solve"):
        hlo_opt.load(OURS / "cpu")


def test_only_the_last_session_is_read(tmp_path):
    for name in "2026_01_09", "2026_01_10":
        shutil.copytree(SESSION, tmp_path / "plugins/profile" / name)
    with pytest.warns(hlo_opt.HloWarning, match="last of its 2 sessions, 2026_01_10"):
        module = hlo_opt.load(tmp_path, module="jit_solve")
    assert hlo_opt.cost(module).to_dict()["profile"]["runs"] == 3


def test_a_changed_module_has_no_measured_time():
    module = hlo_opt.load(XPLANE, module="jit_solve")
    hlo_opt.optimize(module, "deschedule")
    with pytest.warns(hlo_opt.HloWarning, match="has changed since it ran"):
        assert hlo_opt.cost(module).to_dict()["totals"]["measured_seconds"] is None


def test_a_trace_that_was_cut(tmp_path):
    document = json.loads(gzip.decompress(TRACE.read_bytes()))
    events = document["traceEvents"]
    starts = sorted(e["ts"] for e in events if e.get("args", {}).get("hlo_module") == "jit_solve")
    for kept, runs in (starts[-10], 2), (starts[12], 1):
        document["traceEvents"] = [event for event in events if event.get("ts", 0) < kept]
        (path := tmp_path / "cut.trace.json").write_text(json.dumps(document))
        with pytest.warns(hlo_opt.HloWarning, match="is cut.*TF_PROFILER_TRACE_VIEWER_MAX_EVENTS"):
            report = hlo_opt.cost(OURS / "solve.hlo", profile=path)
        assert report.to_dict()["profile"]["runs"] == runs and "is cut" in str(report)


@pytest.mark.parametrize(
    ("name", "contents", "problem"),
    [
        ("a.xplane.pb", lambda: b"", "no xplane"),
        ("a.xplane.pb", lambda: gzip.decompress(XPLANE.read_bytes())[:50_000], "truncated"),
        ("a.xplane.pb", lambda: b"\n\x0b\x12\t/host:CPU", "no XLA program ran"),
        ("a.xplane.pb.gz", lambda: XPLANE.read_bytes()[:999], "truncated or damaged"),
        ("a.trace.json", lambda: gzip.decompress(TRACE.read_bytes())[:999], "truncated"),
        ("a.trace.json", lambda: b'{"events": []}', "no trace"),
        ("a.trace.json", lambda: b'{"traceEvents": [3]}', "damaged"),
        (
            "a.trace.json",
            lambda: gzip.decompress(TRACE.read_bytes()).replace(b'"dur":', b'"dur":-'),
            "damaged",
        ),
    ],
)
def test_a_broken_profile(name, contents, problem, tmp_path):
    (path := tmp_path / name).write_bytes(contents())
    for read in hlo_opt.load, lambda path: hlo_opt.cost(OURS / "solve.hlo", profile=path):
        with pytest.raises(hlo_opt.HloError, match=problem) as caught:
            read(path)
        assert caught.value.file == str(path)


def test_a_profile_of_something_else():
    text = (OURS / "solve.hlo").read_text()
    for wrong, profile, problem in [
        (text.replace("jit_solve", "jit_other"), TRACE, "did not run.*jit_solve"),
        (text.replace("128", "64"), XPLANE, "another compile"),
        (text.replace("f32", "f16"), XPLANE, "another compile"),
        (re.sub(r"%(wrapped|copy|\w*fusion)", r"%my_\1", text), TRACE, "another compile"),
    ]:
        with pytest.raises(hlo_opt.HloError, match=problem):
            hlo_opt.cost(hlo_opt.parse(wrong), profile=profile)
    with pytest.raises(hlo_opt.HloError, match=r"holds no HLO.*--profile"):
        hlo_opt.load(TRACE)


def test_no_output_replaces_a_profile(tmp_path):
    shutil.copy(XPLANE, path := tmp_path / XPLANE.name)
    for inputs in [tmp_path, "--module=1"], [OURS / "solve.hlo", f"--profile={tmp_path}"]:
        assert hlo_opt_command(*inputs, "-o", path).returncode == 2
    assert path.read_bytes() == XPLANE.read_bytes()


def test_the_page_shows_what_was_measured():
    page = hlo_opt_command(XPLANE, "--module=jit_train_step", "--emit=html").stdout
    assert "really ran" in page and '<circle class="dot' in page and "Collectives" in page
    assert "H100" not in page and 'class="roof"' not in page
