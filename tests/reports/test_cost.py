"""The cost reports, and the options that they take."""

import csv
import io
import json

import pytest
from rich.cells import cell_len
from support import TESTDATA, entry, hlo_opt_command

import hlo_opt
from hlo_opt.cost.hardware import DEVICES
from hlo_opt.passes.framework.analyses import Analyses
from hlo_opt.reports.cost.csv import cost_csv
from hlo_opt.reports.cost.table import cost_table
from hlo_opt.reports.view import GROUP_KEYS, View
from hlo_opt.units import format_bytes, format_count, format_seconds

SCAN, KERNELS = TESTDATA / "cost/nested_scan.hlo", TESTDATA / "cost/kernel_cost_unknown.hlo"
LSTM = TESTDATA / "dumps/lstm.before.hlo"
HOSTILE = entry(
    "x = f32[4] parameter(0)\n"
    r'y = negate(x), metadata={op_name="=cmd()/[red]\033[2J' + "long" * 60 + r'/neg"}'
)


def table(module, device=None, key=None, top=None):
    return cost_table(Analyses(module, device=DEVICES.get(device)), View(key, top))


def words(text):
    return " ".join(text.split())


def rows_of(text):
    return list(csv.DictReader(io.StringIO(text)))


def test_the_command_and_the_api_give_one_document():
    result = hlo_opt_command("--emit=cost-json", "--device=TPU v5e", SCAN)
    document = hlo_opt.cost(hlo_opt.load(SCAN), device="v5e").to_dict()
    assert json.loads(result.stdout) == document
    assert list(document)[:4] == ["schema", "file", "module", "context"]
    assert document["totals"]["optimal_seconds"] > 0


def test_a_report_outlives_edits():
    module = hlo_opt.parse(entry("x = f32[4] parameter(0)\ndead = negate(x)\nROOT y = abs(x)"))
    report = hlo_opt.cost(module)
    report.to_dict()["totals"].clear()
    hlo_opt.optimize(module, "dce,cost")
    assert report.to_dict()["totals"]["flops"] == 8
    assert report.to_dict()["totals"]["optimal_seconds"] is None


def test_the_cost_pass_prints_totals_and_changes_nothing():
    text = entry("x = f32[4] parameter(0)\na = negate(x)\nb = negate(x)\nROOT c = add(a, b)")
    result = hlo_opt_command("--passes=cost,cse,cost", stdin=text)
    first, second = result.stderr.splitlines()
    assert "12 flops" in first and "8 flops" in second
    assert result.stdout == hlo_opt_command("--passes=cse", stdin=text).stdout


def test_the_piped_table_is_plain_and_says_what_it_lacks():
    text = hlo_opt_command("--emit=cost", KERNELS).stdout
    assert text.isascii() and "\033" not in text
    for phrase in "whole program's", "not fused", "lower bounds", "silent:", "grouped by shape":
        assert phrase in words(text)


def test_the_table_says_whose_figures_and_how_convolutions_count():
    assert "one device's" in table(hlo_opt.load(TESTDATA / "cases/replica_group_spellings.hlo"))
    assert "module is fused" in table(hlo_opt.load(TESTDATA / "dumps/fit.dump-after.hlo"))
    body = """x = f32[1,1,4] parameter(0)
    y = convolution(x, x), window={size=4}, dim_labels=bf0_oi0->bf0"""
    assert "padding" in table(hlo_opt.parse(entry(body)))


@pytest.mark.parametrize("key", GROUP_KEYS)
def test_groups_fit_and_add_up(key):
    module = hlo_opt.load(LSTM)
    assert max(map(len, table(module, "h100", key).splitlines())) <= 100
    analysis = Analyses(module)
    groups = rows_of(cost_csv(analysis, View(key, None)))
    assert len(groups) > 1
    for figure, total in analysis.cost.total.figures().items():
        assert sum(int(group[figure]) for group in groups) == total


def test_a_shared_callee_is_split_between_its_callers():
    callee = "f { x = f32[8] parameter(0)  ROOT y = negate(x) }"
    body = """x = f32[8] parameter(0)
    a = f32[8] call(x), to_apply=f, metadata={op_name="jit(g)/jvp()/call"}
    b = f32[8] call(a), to_apply=f, metadata={op_name="jit(g)/transpose(jvp())/call"}
    c = f32[8] call(b), to_apply=f, metadata={op_name="jit(g)/transpose(jvp())/call"}"""
    analysis = Analyses(hlo_opt.parse(entry(body, before=callee)))
    groups = rows_of(cost_csv(analysis, View("phase", None)))
    assert [(g["phase"], g["flops"]) for g in groups] == [("backward", "16"), ("forward", "8")]


def test_each_of_many_callers_gets_its_share():
    callee = "f { x = f32[8] parameter(0)  ROOT y = negate(x) }"
    call = 'c{0} = f32[8] call(x), to_apply=f, metadata={{op_name="jit(g)/layer{0}/call"}}\n'
    body = "x = f32[8] parameter(0)\n" + "".join(map(call.format, range(1500)))
    analysis = Analyses(hlo_opt.parse(entry(body, before=callee)))
    groups = rows_of(cost_csv(analysis, View("scope", None)))
    assert [group["flops"] for group in groups] == ["8"] * 1500


def test_calls_that_multiply_still_add_up_and_keep_their_scopes_short():
    call = '{0} = f32[] call({1}), to_apply=f{2}, metadata={{op_name="jit({0})"}}\n'.format
    levels = ["f0 { x = f32[] parameter(0)  r = negate(x) }"] + [
        f"f{n + 1} {{ x = f32[] parameter(0) {call('a', 'x', n)} {call('b', 'a', n)} }}"
        for n in range(100)
    ]
    text = entry(f"x = f32[] parameter(0) {call('c', 'x', 100)}", before="\n".join(levels))
    groups = rows_of(cost_csv(Analyses(hlo_opt.parse(text)), View("scope", None)))
    assert sum(int(group["flops"]) for group in groups) == 2**100
    assert max(len(group["scope"].split("/")) for group in groups) <= 64


def test_wide_characters_leave_room_for_the_figures():
    text = table(hlo_opt.parse(HOSTILE.replace("long", "层")), "h100")
    (row,) = [line for line in text.splitlines() if "层" in line]
    assert cell_len(row) <= 100
    assert words(row).endswith("negate 4 32 B 0.01 ns 100.0% memory")


def test_a_partitioned_proto_is_one_devices_though_it_names_no_others():
    text = "HloModule m\nENTRY main.3_spmd { x = f32[8] parameter(0) }"
    module = hlo_opt.from_proto(hlo_opt.to_proto(hlo_opt.parse(text)))
    assert "These figures are one device's" in table(module)


def test_top_keeps_the_dearest_and_sums_the_rest():
    lines = table(hlo_opt.load(SCAN), "h100", "opcode", 1).splitlines()
    heading = next(n for n, line in enumerate(lines) if line.startswith("opcode"))
    assert lines[heading + 1].startswith("dot") and lines[heading + 1].endswith("memory")
    assert lines[heading + 2].startswith("3 more")
    (row,) = rows_of(hlo_opt_command("--emit=cost-csv", "--top=1", SCAN).stdout)
    assert (row["opcode"], row["executions"], row["flops"]) == ("dot", "60", "245760")


def test_names_stay_text():
    module = hlo_opt.parse(HOSTILE)
    text = table(module)
    assert "\033" not in text
    assert "[red]" in text and max(map(len, text.splitlines())) <= 100
    row = rows_of(cost_csv(Analyses(module), View(None, None)))[-1]
    assert row["op_name"].startswith("'=cmd()/[red]\\x1b")


def test_csv_marks_what_is_unknown():
    rows = rows_of(cost_csv(Analyses(hlo_opt.load(KERNELS)), View(None, None)))
    assert [row["name"] for row in rows if row["unknown"]] == ["silent"]


def test_csv_and_stats_mark_each_lower_bound():
    before = """
    test { a = f32[] parameter(0)  ROOT again = pred[] compare(a, a), direction=EQ }
    body { a = f32[] parameter(0)  ROOT step = f32[] negate(a) }
    f { a = f32[] parameter(0)  ROOT k = f32[] custom-call(a), custom_call_target="mine" }"""
    body = """x = f32[] parameter(0)
    wide = f32[99] broadcast(x), dimensions={}
    dear = f32[99] abs(wide)
    loop = f32[] while(x), condition=test, body=body
    fused = f32[] fusion(loop), kind=kCustom, calls=f"""
    text = entry(body, before=before)
    analysis = Analyses(hlo_opt.parse(text))

    def marked(key, top):
        rows = rows_of(cost_csv(analysis, View(key, top)))
        return {row[key or "name"]: row["unknown"] for row in rows}

    every = marked(None, None)
    assert {name for name in every if not every[name]} == {"x", "wide", "dear"}
    assert "lower bound, because of %loop" in every["step"] and "of %k" in every["fused"]
    assert set(marked(None, 1)) == {"dear", "loop", "fused"}
    groups = marked("opcode", None)
    assert {key for key in groups if groups[key]} == {"compare", "negate", "while", "fusion"}
    assert set(marked("opcode", 1)) == {"abs", "while", "fusion"}
    stats = hlo_opt_command("--passes=cse", "--stats", stdin=text).stderr
    assert " >=101 " in stats and ">= marks a lower bound" in stats
    assert ">=" not in hlo_opt_command("--passes=cse", "--stats", SCAN).stderr


def test_reports_name_the_stage_and_the_platform():
    path = TESTDATA / "gates/compiled_called_unfused.hlo"
    text = hlo_opt_command(path, "--emit=cost", "--emit=memory").stdout
    page = hlo_opt_command(path, "--emit=html").stdout
    assert (text + page).count("Stage: compiled. Platform: tpu.") == 3
    assert "estimate" not in text + page and "ompiled HLO" not in text + page
    untold = entry("x = f32[4] parameter(0)", "HloModule m, is_scheduled=true")
    text = hlo_opt_command("--emit=memory", stdin=untold).stdout
    assert "Stage: compiled. Platform: not stated." in text
    assert "Only an estimate if the module is really a lowered one" in text


def test_a_stale_trip_count_is_named():
    text = table(hlo_opt.load(TESTDATA / "gates/wrong_known_trip_count.hlo"))
    assert "The known_trip_count of w (10) is provably wrong" in text


@pytest.mark.parametrize(
    ("device", "kind", "extra", "rate"),
    [
        ("h100", "bf16", "", 989e12),
        ("H100", "f8e4m3fn", "", 1979e12),
        ("h100", "f32", "", 495e12),
        ("h100", "f32", ", operand_precision={highest,highest}", 67e12),
        ("a100", "f8e4m3fn", "", 312e12),
        ("tpu-v5e", "s8", "", 394e12),
        ("tpu-v5e", "f32", "", 197e12),
        ({"flops_per_second": {"bf16": 4e12, "f32": 1e12}}, "bf16", "", 4e12),
        ({"flops_per_second": {"bf16": 4e12, "f32": 1e12}}, "f32", "", 1e12),
        ({"flops_per_second": {"bf16": 4e12, "default": 2e12}}, "f64", "", 2e12),
    ],
)
def test_rates_go_by_the_operands_type(device, kind, extra, rate):
    dot = f"f32[8192,8192] dot(x, x), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}{extra}"
    module = hlo_opt.parse(entry(f"x = {kind}[8192,8192] parameter(0)\ny = {dot}"))
    row = hlo_opt.cost(module, device=device).to_dict()["instructions"][-1]
    assert (row["optimal_seconds"], row["bound"]) == (pytest.approx(2 * 8192**3 / rate), "compute")


@pytest.mark.parametrize(
    ("option", "text", "message"),
    [
        ("device", '{"flop_per_second": 1}', "did you mean 'flops_per_second'"),
        ("device", '{"flops_per_second": {"bf61": 1}}', "unknown key 'bf61'"),
        ("device", '{"flops_per_second": null}', "above 0"),
        ("device", '{"bytes_per_second": 0}', "above 0"),
        ("device", '{"bytes_per_second": NaN}', "above 0"),
        ("device", "{}", "at least one"),
        ("device", "[]", "JSON object"),
        ("device", '{\n"a" 1}', ":2:5: error: this is not JSON"),
        ("assume", "[" * 100_000, "too large"),
        ("assume", '{"kernel": {}}', "did you mean 'kernels'"),
        ("assume", '{"kernels": {"silent": {"flop": 1}}}', "did you mean 'flops'"),
        ("assume", '{"kernels": {"silent": {"flops": -1}}}', "whole number"),
        ("assume", '{"kernels": {"silent": {"flops": true}}}', "whole number"),
        ("assume", '{"kernels": {"silent": {"flops": 1, "matmul_flops": 2}}}', "is larger"),
        ("assume", '{"kernels": {"silent": {}, "silent": {}}}', "given twice"),
        ("assume", '{"kernels": {"silnet": {"flops": 1}}}', "did you mean 'silent'"),
        ("assume", '{"trip_counts": {"loop": 1.5}}', "whole number"),
        ("assume", '{"trip_counts": {"loop": 1}}', "a loop 'loop'"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_file_is_an_error(tmp_path, option, text, message):
    (path := tmp_path / "given.json").write_text(text)
    with pytest.raises(hlo_opt.HloError) as caught:
        hlo_opt.cost(hlo_opt.load(KERNELS), **{option: path})
    assert message in str(caught.value)


def test_a_mistyped_device_is_an_error():
    result = hlo_opt_command("--emit=cost", "--device=h1000", SCAN)
    assert result.returncode and not result.stdout
    assert "did you mean 'h100'" in result.stderr


def test_units():
    assert list(map(format_count, [999, 1500, 999_999, 25 * 10**15])) == [
        *("999", "1.50 k", "1.00 M", "25.0 P")
    ]
    assert list(map(format_bytes, [0, 1536, 80 << 30])) == ["0 B", "1.50 KiB", "80.0 GiB"]
    assert list(map(format_seconds, [0, 1.2e-5, 35.4])) == ["0 s", "12.0 us", "35.4 s"]
