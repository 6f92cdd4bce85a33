"""`--emit=memory`, `--emit=memory-json` and the figures of `--stats`."""

import json
import os
import re
from unittest import mock

import pytest
from support import TESTDATA, entry, hlo_opt_command

import hlo_opt
from hlo_opt.passes.framework.analyses import Analyses
from hlo_opt.reports.memory.origins import Origins
from hlo_opt.reports.memory.table import memory_table, plot
from hlo_opt.reports.view import View

CASES = TESTDATA / "memory"


def table(text, key=None, top=None, width=None):
    with mock.patch.dict(os.environ, COLUMNS=str(width)):
        return memory_table(Analyses(hlo_opt.parse(text)), View(key, top, width is not None))


def case(name):
    return (CASES / f"{name}.hlo").read_text()


def squeezed(text):
    return [" ".join(line.split()) for line in text.splitlines()]


def test_the_first_screen():
    lines = squeezed(hlo_opt_command("--emit=memory", CASES / "stack_frames.hlo").stdout)
    assert lines[:4] == [
        "stack_frames needs 1.04 MiB (1,085,440 bytes) at its peak",
        "Expect about 1.04 MiB once it is fused and scheduled.",
        "at %pooled (step 5 of 5, train.py:41)",
        "= parameters 34.0 KiB + outputs 2.00 KiB + temporaries 1.00 MiB",
    ]
    assert "unscheduled and unfused" in lines[4]
    assert "1.00 MiB 97% 1 temporary f32[512,512] model.py:17 dot_general" in lines
    assert not any("layers.py" in line for line in lines)


def test_arrays_of_one_shape_are_one_row_and_the_rest_is_added_up():
    result = hlo_opt_command("--emit=memory", "--top=1", CASES / "schedule_fanout.hlo")
    assert squeezed(result.stdout)[-3:-1] == [
        "1.00 MiB 100% 4 temporary f32[256,256] %big_a",
        "5.00 KiB 0% 5 2 more see --top",
    ]
    assert "unscheduled" not in result.stdout


@pytest.mark.parametrize(
    ("key", "label"),
    [
        ("opcode", "dot"),
        ("scope", "forward/dense"),
        ("scope:1", "forward"),
        ("source", "model.py:17"),
        ("phase", "(none)"),
        ("shape", "f32[512,512]"),
        ("computation", "main"),
        ("instruction", "scores"),
    ],
)
def test_group_by(key, label):
    lines = squeezed(table(case("stack_frames"), key))
    assert any(line.startswith(f"1.00 MiB 97% 1 temporary {label} ") for line in lines)


def test_a_shared_callee_is_traced_through_the_caller_that_is_running():
    def call(name, phase, line):
        metadata = f'op_name="jit(f)/{phase}/jit(g)" source_file="model.py" source_line={line}'
        return f"{name} = f32[999] call(), to_apply=g, metadata={{{metadata}}}\n"

    body = call("a", "jvp(x)", 1) + call("b", "transpose(jvp(x))", 2) + "r = dot(a, b)"
    body += ", lhs_contracting_dims={0}, rhs_contracting_dims={0}"
    text = entry(body, before="g { i = f32[999] iota(), iota_dimension=0 }")
    live = hlo_opt.memory(hlo_opt.parse(text)).to_dict()["live"]
    assert [(row["phase"], row["source"]) for row in live[:2]] == [
        ("forward", "model.py:1"),
        ("backward", "model.py:2"),
    ]
    assert "temporaries by phase: forward 3.90 KiB, backward 3.90 KiB" in table(text)


def test_padding_is_pointed_out():
    text = table(case("tiled_padding"))
    assert "2.00 MiB 48.0 KiB 97% 1 output f32[4096,3] %rows" in squeezed(text)
    assert "2.00 MiB for 48.0 KiB of data (42.7x)" in text
    assert "donate" not in text  # the layouts differ in size


def test_a_missed_donation_is_pointed_out():
    donated = case("donated_loop")
    assert "donate them" not in table(donated)
    kept = re.sub(", input_output_alias=.*", "", donated)
    assert "1.00 MiB of outputs have the shapes of parameters that are not donated" in table(kept)


def report(name, **options):
    return hlo_opt.memory(hlo_opt.parse(case(name)), **options).to_dict()


def test_other_memory_spaces_have_their_names():
    p = "p = f32[1024] parameter(0)"
    assert "4.00 KiB in host memory" in table(entry(f"{p} r = f32[1024]{{0:S(5)}} copy(p)"))
    assert "4.00 KiB in VMEM" in table(entry(f"{p} r = f32[1024]{{0:T(1024)S(1)}} copy(p)"))


def test_what_to_expect_of_a_lowered_module():
    fused, offloaded = report("unfused_broadcast"), report("offload_lowered")
    assert (fused["peak_bytes"] > 30 << 20, fused["expected_peak_bytes"]) == (True, 36_004)
    assert offloaded["expected_peak_bytes"] == pytest.approx(2 << 20, abs=8192)
    assert offloaded["expected_host_bytes"] == 1 << 20
    assert "and 1.00 MiB on the host" in table(case("offload_lowered"))
    assert report("scan_residuals")["expected_peak_bytes"] is None


def test_an_output_overwrites_a_dying_temporary():
    assert report("output_in_place")["peak_bytes"] == pytest.approx(1 << 20, abs=1024)


@pytest.mark.parametrize(("size", "fits"), [(159_121_620, True), (159_121_619, False)])
def test_whether_it_fits(size, fits, tmp_path):
    """The allocation is 159,121,592 bytes, and the constants take another 28."""
    assert report("scan_residuals", device={"memory_bytes": size})["fits"] is fits
    (device := tmp_path / "chip.json").write_text(json.dumps({"memory_bytes": size}))
    result = hlo_opt_command("--emit=memory", "--device", device, CASES / "scan_residuals.hlo")
    assert result.stdout.splitlines()[1].startswith("It fits" if fits else "It does not fit")


def test_another_platforms_allocation_only_probably_fits():
    assert report("scan_residuals", device="h100")["fits"] is None
    text = hlo_opt_command("--emit=memory", "--device=h100", CASES / "scan_residuals.hlo").stdout
    assert text.splitlines()[1].startswith("It probably fits")
    assert "It was compiled for a CPU, and may need more on H100." in text


def test_what_a_compiler_made_belongs_to_the_line_that_it_feeds():
    def at(name, line):
        return f'metadata={{op_name="jit(test)/{name}" source_file="m.py" source_line={line}}}'

    text = entry(f"""
    w = bf16[64,64] parameter(0)  wide = f32[64,64] convert(w)  turned = f32[64,64] copy(wide)
    large = f32[9,64,64] broadcast(turned), dimensions={{1,2}}, {at("jvp()/broadcast", 3)}
    one = f32[1,64,64] slice(large), slice={{[0:1], [0:64], [0:64]}}, {at("jvp()/slice", 4)}
    ROOT r = f32[1,64,64] custom-call(one, wide), custom_call_target="k",
      {at("transpose(jvp())/mul", 5)}
    """)
    rows = {
        row["instruction"]: row for row in hlo_opt.memory(hlo_opt.parse(text)).to_dict()["live"]
    }
    assert (rows["wide"]["source"], rows["turned"]["source"]) == ("m.py:5", "m.py:3")
    assert (rows["w"]["source"], rows["wide"]["role"]) == (None, "other")
    assert "feeds mul (backward) f32[64,64]" in table(text, "source")


def test_a_stack_belongs_to_the_line_that_computes_its_slices():
    stacks = [row for row in report("scan_residuals")["live"] if "[16,2048,512]" in row["shape"]]
    assert [(row["source"], row["role"]) for row in stacks] == [("model.py:9", "saved")] * 2
    assert "138 MiB is saved for the backward pass" in table(case("scan_residuals"))


STACKED = """
body {
  s = (s32[], f32[64], f32[9,64]) parameter(0)
  i = s32[] get-tuple-element(s), index=0
  x = f32[64] get-tuple-element(s), index=1
  stack = f32[9,64] get-tuple-element(s), index=2
  y = f32[64] tanh(x), metadata={op_name="tanh" source_file="m.py" source_line=3}
  row = f32[1,64] reshape(SLICE), metadata={op_name="reshape" source_file="m.py" source_line=7}
  zero = s32[] constant(0)
  new = f32[9,64] dynamic-update-slice(stack, row, i, zero)
  ROOT t = tuple(i, y, new)
}
go { s = (s32[], f32[64], f32[9,64]) parameter(0)  ROOT c = pred[] constant(true) }
"""


@pytest.mark.parametrize("stacked", ["x", "y"], ids=["the carry", "a result"])
def test_a_stack_has_its_line_before_the_loop_writes_to_it(stacked):
    main = """
    v = f32[] parameter(0)  i = s32[] constant(0)  empty = f32[9,64] broadcast(v), dimensions={}
    large = f32[999,64] broadcast(v), dimensions={}  x = f32[64] custom-call(large), TARGET
    t = tuple(i, x, empty)  ROOT w = while(t), condition=go, body=body
    """.replace("TARGET", 'custom_call_target="k"')
    module = hlo_opt.parse(entry(main, before=STACKED.replace("SLICE", stacked)))
    sources = {
        row["instruction"]: row["source"] for row in hlo_opt.memory(module).to_dict()["live"]
    }
    assert sources["empty"] == "m.py:3"


@pytest.mark.parametrize("kind", ["unrolled", "joined", "peeled"])
def test_a_stack_keeps_its_line_where_trips_are_unrolled(kind):
    loop = 'metadata={op_name="while" source_file="m.py" source_line=7}'
    update = "  new = f32[9,64] dynamic-update-slice(stack, row, i, zero)"
    edited = {
        "unrolled": update.replace("new", "half") + "\n" + update.replace("stack", "half"),
        "joined": f"  rows = f32[2,64] concatenate(row, row), dimensions={{0}}, {loop}\n"
        + update.replace("row", "rows"),
        "peeled": update,
    }[kind]
    first = "dynamic-update-slice(zeros, one, i, i)" if kind == "peeled" else "copy(zeros)"
    main = f"""
    v = f32[] parameter(0)  x = f32[64] parameter(1)  one = f32[1,64] parameter(2)
    i = s32[] constant(0)  zeros = f32[9,64] broadcast(v), dimensions={{}}
    start = f32[9,64] {first}
    t = tuple(i, x, start)  w = while(t), condition=go, body=body, {loop}
    full = f32[9,64] get-tuple-element(w), index=2
    last = f32[9,64] dynamic-update-slice(full, one, i, i)
    large = f32[999,64] broadcast(v), dimensions={{}}  ROOT r = tuple(last, large)"""
    text = entry(main, before=STACKED.replace("SLICE", "y").replace(update, edited))
    live = hlo_opt.memory(hlo_opt.parse(text)).to_dict()["live"]
    assert [row["source"] for row in live if row["shape"].startswith("f32[9,64]")] == ["m.py:3"]


def test_each_output_of_a_fusion_without_metadata_has_its_own_line():
    outputs = [row for row in report("fusion_without_scope")["live"] if row["kind"] == "output"]
    assert sorted((row["source"], row["phase"]) for row in outputs) == [
        ("mixer.py:12", "backward"),
        ("mixer.py:13", "backward"),
    ]
    assert "output Net/mixer" in " ".join(table(case("fusion_without_scope"), "scope").split())


def test_parameters_that_share_one_name_go_by_their_own():
    text = table(case("parameter_labels"))
    assert "%p0.1 (fit.py:21)" in text and "%p1.2 (fit.py:22)" in text
    text += table(case("tensorflow_phase"))
    assert "%x\n" in text and "xla__device_data" not in text and "XLA_Args" not in text


def test_what_tensorflow_keeps_for_its_gradients_is_saved():
    roles = {row["instruction"]: row["role"] for row in report("tensorflow_phase")["live"]}
    assert roles == {"x": "argument", "w": "argument", "y": "saved", "dw": "output"}


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("jit_step", "donate_argnums"),
        ("a_inference_step_78__.16", "tf.Variable"),
        ("SyncTensorsGraph.4", "tensors in place"),
        ("step", "input_output_alias"),
    ],
)
def test_advice_names_only_the_users_framework(name, advice):
    text = table(entry("p = f32[999] parameter(0)  ROOT r = negate(p)", f"HloModule {name}"))
    assert advice in text and ("donate_argnums" in text) == (name == "jit_step")


def test_an_array_has_the_stack_of_the_call_that_made_it():
    analyses = Analyses(hlo_opt.parse(case("nested_calls")))
    origins = Origins(analyses.provenance, analyses.peak)
    made = [
        array for array in analyses.peak.live_arrays if origins.trail(array).function == "inner"
    ]
    stacks = {tuple(frame.function for frame in origins.stack(array)) for array in made}
    assert stacks == {("inner", "a", "f", "<module>"), ("inner", "b", "body", "f", "<module>")}


SLICED = "(bf16[64]{0}), bf16[32]{0:S(1)}, s32[]{:S(2)}"
FETCHES = [
    """fetch = (bf16[64]{0:S(1)}, bf16[64]{0}, u32[]{:S(2)}) copy-start(kept)
       back = bf16[64]{0:S(1)} copy-done(fetch)""",
    f"""fetch = ({SLICED}) slice-start(kept), slice={{[0:32]}}
        half = bf16[32]{{0:S(1)}} slice-done(fetch)
        back = bf16[32]{{0:S(1)}} custom-call(half), custom_call_target="ConcatBitcast\"""",
]


@pytest.mark.parametrize("fetch", FETCHES)
@pytest.mark.parametrize(("reader", "role"), [("transpose(jvp())", "saved"), ("jvp()", "other")])
def test_an_array_that_leaves_vmem_keeps_its_line_and_its_role(fetch, reader, role):
    text = entry(
        f"""
        x = bf16[64]{{0}} parameter(0)
        h = bf16[64]{{0:S(1)}} tanh(x),
            metadata={{op_name="jit(f)/jvp()/tanh" source_file="model.py" source_line=3}}
        evict = (bf16[64]{{0}}, bf16[64]{{0:S(1)}}, u32[]{{:S(2)}}) copy-start(h)
        kept = bf16[64]{{0}} copy-done(evict)
        large = f32[9999]{{0}} iota(), iota_dimension=0
        small = f32[1]{{0}} slice(large), slice={{[0:1]}}
        {fetch}
        g = bf16[1]{{0}} slice(back), slice={{[0:1]}}, metadata={{op_name="jit(f)/{reader}/slice"}}
        ROOT r = tuple(small, g)""",
        "HloModule jit_f, is_scheduled=true",
    )
    live = hlo_opt.memory(hlo_opt.parse(text)).to_dict()["live"]
    (kept,) = [a for a in live if a["instruction"] == "evict" and a["shape"].startswith("bf16")]
    assert (kept["source"], kept["phase"], kept["role"]) == ("model.py:3", "forward", role)


def test_a_combined_collective_goes_by_its_first_operation():
    name = "jit(test)/(transpose(jvp(mlp))/add_any:jvp()/transpose)"
    text = entry(f'r = f32[999] iota(), iota_dimension=0, metadata={{op_name="{name}"}}')
    assert "mlp add_any (backward)\n" in table(text)


def test_names_stay_text_in_a_terminal():
    name = r"\033]0;x\007[red]a\nb"
    text = table(entry(f'p = f32[9] parameter(0), metadata={{op_name="{name}"}}'), width=200)
    assert r"\x1b]0;x\x07[red]a\nb" in text
    assert "\x1b]" not in text


def test_long_names_are_cut_only_in_a_terminal():
    path, file = "state" + "['layer']" * 12 + "['kernel']", "/home/user" * 9 + "/model.py"
    text = entry(f"""
        p = f32[999] parameter(0), metadata={{op_name="{path}"}}
        r = f32[9] slice(p), slice={{[0:9]}}, metadata={{source_file="{file}" source_line=7}}""")
    assert f"{path}\n" in table(text)
    assert f"{file}:7 slice\n" in table(text)
    *_, first, second = table(text, width=80).splitlines()
    assert (len(first), first[-10:]) == (80, "['kernel']")
    assert second.endswith("  model.py:7 slice")


def test_a_module_that_needs_nothing():
    assert "needs 0 B" in table(entry("r = token[] after-all()"))


def test_a_spike_of_one_step_is_plotted():
    usage = [1] * 10_000
    usage[5_000] = 100
    top, *_, axis = plot(usage, 5_000)
    assert top.count("█") == 1
    assert top.index("█") == axis.index("^")


def test_json_is_the_apis_document():
    path = CASES / "donated_loop.hlo"
    output = hlo_opt_command("--emit=memory-json", path).stdout
    assert output.count("\n") == 1
    assert json.loads(output) == hlo_opt.memory(hlo_opt.load(path)).to_dict()


def test_an_unbounded_dimension_is_a_located_error():
    result = hlo_opt_command("--emit=memory", stdin=entry("p = f32[?] parameter(0)"))
    assert result.returncode == 1
    assert re.search(r":4:\d+: error: 'p' has an unbounded dimension", result.stderr)


def test_stats_show_what_a_merge_saves_and_what_it_costs():
    path = TESTDATA / "cases" / "cse_raises_peak.hlo"
    lines = squeezed(hlo_opt_command("--stats", "--passes=cse,dce", path).stderr)
    assert lines[2].startswith("cse 7 6 786 k -> 655 k 259 KiB -> 514 KiB ")
    assert lines[3].startswith("dce 6 6 655 k 514 KiB ")


def test_stats_do_not_fail_a_run():
    result = hlo_opt_command("--stats", "--passes=cse", stdin=entry("p = f32[?] parameter(0)"))
    assert result.returncode == 0
    assert re.match(r"cse 1 1 \S+ \? ", squeezed(result.stderr)[2])
