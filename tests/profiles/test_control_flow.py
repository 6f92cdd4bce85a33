"""What a profile's events say of loops and branches, on made-up profiles of a CPU and a GPU."""

import pytest
from support.profiles import H100, xplane

import hlo_opt

FLOPS = 2 * 8**3
PRODUCT = "f32[8,8] dot(x, x), lhs_contracting_dims={1}, rhs_contracting_dims={0}"
STEP = f"""HloModule step, is_scheduled=true
multiply {{
  x = f32[8,8] parameter(0)
  ROOT product = {PRODUCT}
}}
skip {{
  ROOT same = f32[8,8] parameter(0)
}}
inner_body {{
  a = f32[8,8] parameter(0)
  p = pred[] custom-call(a), custom_call_target="test"
  ROOT either = f32[8,8] conditional(p, a, a), true_computation=multiply, false_computation=skip
}}
inner_condition {{
  b = f32[8,8] parameter(0)
  ROOT more = pred[] custom-call(b), custom_call_target="test"
}}
outer_body {{
  c = f32[8,8] parameter(0)
  ROOT inner = f32[8,8] while(c), body=inner_body, condition=inner_condition
}}
outer_condition {{
  d = f32[8,8] parameter(0)
  ROOT go = pred[] custom-call(d), custom_call_target="test"
}}
ENTRY main {{
  e = f32[8,8] parameter(0)
  first = f32[8,8] negate(e)
  outer = f32[8,8] while(first), body=outer_body, condition=outer_condition
  ROOT last = f32[8,8] negate(outer)
}}
"""
KNOWN_CALLS = {"kernels": {"test": {"flops": 1}}}


def names_in_run(trips):
    """`trips` has a word for each outer trip. Its letters are the inner ones: `x` multiplies."""
    names = ["first", "go"]
    for word in trips.split():
        names.append("more")
        for letter in word:
            names += ["p", *["product"] * (letter == "x"), "more"]
        names.append("go")
    return [*names, "last"]


@pytest.fixture(params=["cpu", "gpu"])
def profile(request, tmp_path):
    def of(*runs, text=STEP):
        events = [
            (name, 1000 * run + n, 1, {"hlo_op": name, "program_id": 7, "run_id": run})
            for run, names in enumerate(runs, 1)
            for n, name in enumerate(names)
        ]
        planes = {"/host:CPU": ({}, {"thread": events})}
        if request.param == "gpu":
            planes = {"/device:GPU:0": (H100, {"Stream #1": events})}
        (path := tmp_path / "host.xplane.pb").write_bytes(xplane(planes, {"step(7)": text}))
        return path

    return of


@pytest.mark.parametrize(
    ("runs", "products", "trips"),
    [
        (["x xx xxx xxxx"] * 2, 10, {"outer": 4, "inner": 2.5}),
        (["x.. .x. ..."], 2, {"outer": 3, "inner": 3}),
        (["..", ".."], 0, {"outer": 1, "inner": 2}),
        (["xxxxxxx", "x. x", "x. x", ".", "x. x"], 2, {"outer": 2, "inner": 1.5}),
        (["x", ".", "."], 0, {"outer": 1, "inner": 1}),
        (["x", ".", "x"], 1, {"outer": 1, "inner": 1}),
    ],
)
def test_the_cost_is_that_of_a_typical_run(runs, products, trips, profile):
    report = hlo_opt.cost(profile(*map(names_in_run, runs)), assume=KNOWN_CALLS)
    document = report.to_dict()
    assert document["complete"] and document["profile"]["trip_counts"] == trips
    assert document["totals"]["matmul_flops"] == products * FLOPS
    for figure in "flops", "bytes_accessed":
        assert sum(row[figure] for row in document["instructions"]) == document["totals"][figure]
    for row in document["instructions"]:
        if row["events"]:
            assert row["measured_seconds"] == pytest.approx(row["executions"] * 1e-6)
    assert ("Runs differ" in str(report)) == (len(set(runs)) > 1)


def test_a_command_buffer_may_hide_a_branch(profile):
    names = [name.replace("product", "command_buffer_1") for name in names_in_run("xx.")]
    with pytest.warns(hlo_opt.HloWarning, match="command buffers"):
        report = hlo_opt.cost(profile(names))
    assert report.to_dict()["totals"]["matmul_flops"] == 3 * FLOPS
    assert "the branch with the most flops counts" in str(report)


def test_a_gate_does_not_take_a_count_for_a_bound(profile):
    with pytest.raises(hlo_opt.GateError, match="trip count is unknown"):
        hlo_opt.check(profile(names_in_run(".")), limits={"flops": 10**9}, assume=KNOWN_CALLS)


@pytest.mark.parametrize(("stated", "problem"), [(2, "ran 3 times.*not 2"), (4, "has fewer")])
def test_a_compile_with_another_trip_count(stated, problem, profile):
    fusion = "fusion(c), kind=kLoop, calls=multiply"
    known = f'backend_config={{"known_trip_count":{{"n":"{stated}"}}}}'
    text = STEP.replace("while(c), body=inner_body, condition=inner_condition", fusion)
    text = text.replace("true_computation=multiply", "true_computation=skip")
    text = text.replace("=outer_condition", f"=outer_condition, {known}")
    with pytest.warns(hlo_opt.HloWarning, match=f"(?=.*another compile).*'inner' {problem}"):
        hlo_opt.cost(profile(["first", *["inner"] * 3, "last"], text=text))
