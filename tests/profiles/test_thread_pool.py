"""On a CPU, an event may end long before its instruction's work does."""

import pytest
from support import entry, hlo_opt_command
from support.profiles import xplane

import hlo_opt

DOT = "f32[8,8] dot(x, x), lhs_contracting_dims={1}, rhs_contracting_dims={0}"
STEP = entry(
    f"""x = f32[8,8] parameter(0)
    first = {DOT}
    second = {DOT}
    sum = f32[8,8] add(x, x)""",
    "HloModule step, is_scheduled=true",
)


def write(path, run, programs=(7,)):
    """Each of `run` is a name, a start, a duration, and the time of its mark, if any."""
    events, marks = [], []
    for number, program in enumerate(3 * programs):
        stats, at = {"program_id": program, "run_id": number}, 1000 * number
        for name, start, duration, done in run:
            events.append((name, at + start, duration, {"hlo_op": name, **stats}))
            marks += [(f"end: {name}", at + done, 0, {})] if done else []
    planes = {"/host:CPU": ({}, {"caller": events, "pool": marks})}
    path.write_bytes(xplane(planes, {f"step({program})": STEP for program in programs}))
    return path


@pytest.mark.parametrize("programs", [(7,), (7, 8)])
@pytest.mark.parametrize(
    ("run", "in_pool", "step", "idle"),
    [
        # The last work counts towards the step.
        ([("sum", 0, 9, 8), ("first", 10, 1, 50), ("second", 11, 1, 12)], (38, 0, 0), 50, 39),
        # Two tasks share their time, and have none beside an event.
        ([("first", 0, 1, 42), ("second", 1, 1, 22), ("sum", 2, 10, 11)], (25, 5, 0), 42, 30),
        ([("first", 0, 1, 0), ("second", 5, 1, 0), ("sum", 6, 4, 0)], (0, 0, 0), 10, 4),
    ],
)
def test_idle_time_goes_to_the_work_in_the_pool(run, in_pool, step, idle, programs, tmp_path):
    path = write(tmp_path / "host.xplane.pb", run, programs)
    document = hlo_opt.cost(hlo_opt.load(path, module="step(7)")).to_dict()
    rows, profile = document["instructions"][1:], document["profile"]
    assert [row["async_seconds"] * 1e6 for row in rows] == pytest.approx(in_pool)
    assert {r["name"]: round(r["measured_seconds"] * 1e6) for r in rows} == {
        e[0]: e[2] for e in run
    }
    assert [profile["step_seconds"] * 1e6, profile["idle_seconds"] * 1e6] == pytest.approx(
        [step, idle]
    )


def test_the_slowest_comes_first_though_its_event_is_short(tmp_path):
    old, new = (
        write(
            tmp_path / f"{n}.xplane.pb",
            [("sum", 0, 9, 8), ("first", 9, 1, 9), ("second", 10, 1, n)],
        )
        for n in (21, 51)
    )
    lines = [" ".join(line.split()) for line in str(hlo_opt.cost(new)).splitlines()]
    first = lines[lines.index("instruction mostly measured async both share flops bytes") + 1]
    assert first.startswith("second dot 1.00 us 40.0 us 41.0 us 80.4%")
    assert "<span>async</span><span>both</span>" in hlo_opt_command(new, "--emit=html").stdout
    growth = hlo_opt.diff(old, new, group_by="instruction").to_dict()["profile"]["growth"]
    assert growth[0] == {"group": "second", "old": 11e-6, "new": 41e-6}
