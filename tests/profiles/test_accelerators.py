"""Made-up profiles of GPUs and TPUs, for what the real ones do not show."""

import pytest
from support import entry
from support.profiles import H100, xplane

import hlo_opt
from hlo_opt.cost.profiled_device import profiled_device

US = 1e-6
STEP = """HloModule step, is_scheduled=true
negated {
  p = f32[1024] parameter(0)
  ROOT inner = f32[1024] negate(p), metadata={source_file="f.py" source_line=1}
}
doubled {
  q = f32[1024] parameter(0)
  ROOT sum = f32[1024] add(q, q), metadata={source_file="f.py" source_line=2}
}
squared {
  r = f32[1024] parameter(0)
  ROOT product = f32[1024] multiply(r, r), metadata={source_file="f.py" source_line=3}
}
body {
  s = f32[1024] parameter(0)
  ROOT again = f32[1024] fusion(s), kind=kLoop, calls=doubled
}
condition {
  t = f32[1024] parameter(0)
  ROOT go = pred[] custom-call(t), custom_call_target="test"
}
ENTRY main {
  x = f32[1024] parameter(0)
  first = f32[1024] fusion(x), kind=kLoop, calls=negated
  start = (f32[1024], f32[2048]) all-gather-start(x), dimensions={0}, replica_groups={{0,1}}
  library = f32[1024] custom-call(first), custom_call_target="solver"
  done = f32[2048] all-gather-done(start)
  loop = f32[1024] while(library), body=body, condition=condition
  last = f32[1024] fusion(loop), kind=kLoop, calls=squared
  ROOT both = (f32[1024], f32[2048]) tuple(last, done)
}
"""
# An instruction, a kernel, a start and a duration. The device is idle from 50 to 52.
RUN = [
    ("inner", "first", 0, 10),
    ("start", "nccl", 20, 20),
    *[("library", "solve", 10 + 5 * n, 5) for n in range(3)],
    *[("again", "again", 40 + 2 * n, 2) for n in range(5)],
    ("last", "last", 52, 8),
]


def kernels(runs, run=RUN, program=7):
    """The runs follow each other without a pause."""
    return [
        (kernel, start + 60 * n, duration, {"hlo_op": name, "program_id": program})
        for n in range(runs)
        for name, kernel, start, duration in run
    ]


def gpu(events, program=7):
    lines = {"Stream #1": [], "Stream #2": [], "XLA Ops": events}
    for event in events:
        lines["Stream #2" if event[0] == "nccl" else "Stream #1"].append(event)
    planes = {"/device:GPU:0": (H100, lines), "/host:CPU": ({}, {"launches": events})}
    return xplane(planes, {f"step({program})": STEP})


@pytest.fixture
def cost(tmp_path):
    def of(*hosts, **options):
        for number, data in enumerate(hosts):
            (tmp_path / f"host{number}.xplane.pb").write_bytes(data)
        return hlo_opt.cost(tmp_path, **options)

    return of


def microseconds(report):
    rows = report.to_dict()["instructions"]
    return {row["name"]: round(row["measured_seconds"] / US, 6) for row in rows if row["events"]}


def whole(report):
    profile = report.to_dict()["profile"]
    times = [round(profile[f"{key}_seconds"] / US, 6) for key in ("step", "idle", "unattributed")]
    return profile["runs"], *times


TIMES = {"first": 10, "start": 20, "library": 15, "again": 10, "last": 8}


@pytest.mark.parametrize("runs", [1, 2, 5])
def test_kernels_add_up_to_instructions_and_runs(runs, cost):
    report = cost(gpu(kernels(runs)))
    assert (microseconds(report), whole(report)) == (TIMES, (runs, 60, 2, 0))
    document = report.to_dict()
    assert document["profile"]["trip_counts"] == {"loop": 5}
    assert document["collectives"][0]["overlapped_share"] == pytest.approx(0.25)


@pytest.mark.parametrize("begin", [0, 12, 45, 51])
@pytest.mark.parametrize("end", [185, 200, 225, 231])
def test_a_profile_that_starts_or_stops_within_a_run(begin, end, cost):
    with pytest.warns(hlo_opt.HloWarning, match="is cut.*wait for the result"):
        report = cost(gpu([event for event in kernels(4) if begin <= event[1] < end]))
    assert (microseconds(report), whole(report)) == (TIMES, (2 if begin else 3, 60, 2, 0))


def test_runs_are_counted_without_a_fusion(cost):
    text = entry(
        'x = f32[4] parameter(0)\ny = f32[4] custom-call(x), custom_call_target="solver"',
        "HloModule step, is_scheduled=true",
    )
    run = [("y", "prepare", 0, 1), ("y", "solve", 1, 2), ("y", "solve", 3, 2), ("y", "end", 5, 1)]
    planes = {"/device:GPU:0": (H100, {"Stream #1": kernels(3, run)})}
    assert whole(cost(xplane(planes, {"step(7)": text}))) == (3, 6, 0, 0)


def test_hosts_that_number_a_program_differently(cost):
    slower = [(*event[:3], 20) if event[0] == "last" else event for event in RUN]
    report = cost(gpu(kernels(3)), gpu(kernels(1, slower, 9), 9), gpu(kernels(3, program=8), 8))
    assert (microseconds(report), report.to_dict()["profile"]["devices"]) == (TIMES, 3)
    (last,) = (row for row in report.to_dict()["instructions"] if row["name"] == "last")
    assert last["profiled_seconds"] == pytest.approx((6 * 8 + 20) * US)


def test_what_does_not_join_is_a_row(cost):
    transfers = [("MemcpyH2D", -30, 6, {}), *[("Memset", 50 + 60 * n, 1, {}) for n in range(3)]]
    report = cost(gpu(kernels(3) + transfers), top=50)
    assert (microseconds(report), whole(report)) == (TIMES, (3, 60, 1, 3))
    assert "\n(MemcpyH2D, between runs) " in str(report) and "\n(Memset) " in str(report)


@pytest.mark.parametrize("outside", [(), ("library",), ("inner", "last")])
def test_command_buffers(outside, cost):
    run = [e if e[0] in outside else ("command_buffer_1", *e[1:]) for e in RUN if e[0] != "start"]
    run = [event for event in run if event[1] != "solve" or event[2] == 10]
    events = [(k, start + start // 60 * 100, d, stats) for k, start, d, stats in kernels(3, run)]
    with pytest.warns(hlo_opt.HloWarning, match="--xla_gpu_enable_command_buffer="):
        report = cost(gpu(events))
    runs, step, idle, hidden = whole(report)
    assert (runs, step, idle, hidden + sum(microseconds(report).values())) == (3, 60, 27, 33)
    assert "(command_buffer_1)" in str(report)


def test_a_tpus_nested_events_and_its_two_clocks(cost):
    def op(name, start, duration):
        on_device = {"device_offset_ps": start * 10**6, "device_duration_ps": duration * 10**6}
        return f"%{name} = f32[] x()", 1000 + start * 2, 1, on_device

    run = [("first", 0, 10), ("start", 10, 1), ("library", 11, 9), ("x", 12, 4), ("done", 20, 20)]
    run += [("loop", 40, 12), ("again", 41, 5), ("again", 46, 5), ("last", 52, 8)]
    ops = [op(name, start + 100 * n, duration) for n in range(2) for name, start, duration in run]
    lines = {
        "XLA Modules": [("step(7)", 1000 + 200 * n, 150, {}) for n in range(2)],
        "XLA Ops": ops,
        "Async XLA Ops": ops,
    }
    stats = {"device_type_string": "TPU v5 Lite", "peak_hbm_bw_gigabytes_per_second": 800.0}
    report = cost(
        xplane({"/device:TPU:0": (stats, lines)}, {"step(7)": STEP}), group_by="instruction"
    )
    expected = {"x": 4, "first": 10, "start": 1, "library": 5, "done": 20, "again": 10, "last": 8}
    assert (microseconds(report), whole(report)) == (expected, (2, 60, 2, 0))
    assert "\nstart/done " in str(report) and report.to_dict()["device"] == "TPU v5e"


def test_two_profiles_compare(tmp_path):
    slower = [(*event[:3], 5) if event[0] == "last" else event for event in RUN]
    for name, run in ("old", RUN), ("new", slower):
        (tmp_path / name).mkdir()
        (tmp_path / name / "host.xplane.pb").write_bytes(gpu(kernels(3, run)))
    report = hlo_opt.diff(tmp_path / "old", tmp_path / "new", module="step")
    profile = report.to_dict()["profile"]
    assert report.same and profile["step_seconds"] == pytest.approx({"old": 60e-6, "new": 57e-6})
    assert profile["growth"][0] == {"group": "f.py:3", "old": 8e-6, "new": 5e-6}
    assert "60.0 us -> 57.0 us" in str(report) and "-3.00 us  f.py:3" in str(report)


AMD = {"device_vendor": "AMD", "compute_cap_major": 9, "compute_cap_minor": 4, "core_count": 304}


@pytest.mark.parametrize(
    ("stats", "name", "teraflops", "terabytes"),
    [
        (H100, "H100", 989, 3.352),
        (H100 | {"memory_size": 150 * 10**9, "memory_bandwidth": 4.8e12}, "H200", 989, 4.8),
        # NVIDIA states 756 for the PCIe form.
        (
            H100 | {"core_count": 114, "clock_rate": 1_755_000, "memory_bandwidth": 2.039e12},
            "H100 with 114 cores",
            756,
            2.039,
        ),
        (H100 | {"compute_cap_major": 12, "gpu_device_name": "RTX"}, "RTX", 0, 3.352),
        (AMD | {"memory_size": 192 << 30, "memory_bandwidth": 2.66e12}, "MI300X", 1307, 5.3),
    ],
)
def test_the_device_of_a_profile(stats, name, teraflops, terabytes):
    device = profiled_device("gpu", stats)
    rates = (device.flops_rate("bf16") or 0) / 1e12, device.bytes_per_second / 1e12
    assert (device.name, rates) == (name, pytest.approx((teraflops, terabytes), 2e-3))
