import functools
import http.server
import os
import re
import shutil
import subprocess
import threading
from collections import Counter
from html.parser import HTMLParser
from itertools import pairwise

import pytest
from support import CORPUS, TESTDATA, entry, hlo_opt_command, needs_corpus, text_of

import hlo_opt
from hlo_opt.cost.hardware import Device
from hlo_opt.passes.framework.analyses import Analyses
from hlo_opt.reports.html import page as page_module
from hlo_opt.reports.html.charts import HEIGHT, WIDTH, frontier, sampled_steps, timeline
from hlo_opt.reports.html.live_rows import LiveRows
from hlo_opt.reports.html.page import html_page, page_with
from hlo_opt.reports.memory.origins import Origins
from hlo_opt.reports.view import GROUP_KEYS, View
from hlo_opt.units import format_bytes

STEP = (TESTDATA / "gates" / "step.hlo").read_text()
MARKUP = "<img src=x.png onerror=alert>"
MARKED_UP = STEP.replace("encoder", MARKUP).replace("model.py", f"{MARKUP}\\377.py")
CHROMIUM = shutil.which("chromium")
SCAN = TESTDATA / "corpus/accelerators/gpt_scan_remat.gpu.hlo.gz"
CHANGE_KEYS = "kind", "saves_bytes", "extra_time", "source", "function", "text", "next_peak"
ADVICE = {
    "peak_bytes": 8 << 30,
    "expected_peak_bytes": None,
    "fit_bytes": None,
    "advice": [
        dict(zip(CHANGE_KEYS, change, strict=True))
        for change in [
            (
                "recompute",
                4 << 30,
                0.052,
                "model.py:7",
                "Block.__call__",
                "Checkpoint it.",
                "a.py:3",
            ),
            ("copy", 2 << 30, -0.02, "model.py:9", None, "Update it in place.", None),
            *[("donate", 1 << 30, None, None, None, f"Donate {n}.", None) for n in range(4)],
        ]
    ],
    "frontier": [
        {"peak_bytes": size << 30, "extra_time": extra}
        for size, extra in [(8, 0), (6, -0.01), (3, 0.2)]
    ],
    "floor_bytes": 2 << 30,
}


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.texts.append(data.strip())


def page_of(text, device=None, advice=None, **view):
    return page_with(Analyses(hlo_opt.parse(text), device=device), View(**view), advice)


def section(page, name):
    return re.search(rf'(?s)<section id="{name}".*?</section>', page)[0]


def words(markup):
    return " ".join(" ".join(Page(markup).texts).split())


def tags_of(markup, style):
    return [tag for _, tag in Page(markup).tags if style in tag.get("class", "").split()]


def with_memory(size):
    return Device("chip", {"default": 1e12}, 1e12, memory_bytes=size)


def many_shapes(count):
    """Each negation has a shape and a cost of its own, and all are live at the end."""
    lines = [
        f"p{n} = f32[{n}] parameter({n - 1})\nn{n} = f32[{n}] negate(p{n})"
        for n in range(1, count + 1)
    ]
    return entry("\n".join([*lines, f"t = tuple({', '.join(f'n{n + 1}' for n in range(count))})"]))


def live_rows(analyses, key=None, in_sight=3, listed=10_000):
    origins = Origins(analyses.provenance, analyses.peak)
    return LiveRows(analyses.peak, origins, key, in_sight, listed).rows()


def all_rows(rows):
    return [each for row in rows for each in [row, *all_rows(row.rows)]]


@pytest.fixture(scope="module")
def scan():
    return Analyses(hlo_opt.load(SCAN))


def test_the_page_has_the_figures_and_the_charts():
    page = Page(hlo_opt_command("--emit=html", "--device=a100", stdin=STEP).stdout)
    expected = "131 k", "Optimal time on A100", "Cost by scope", "encoder", "Live at the peak"
    assert set(expected) <= set(page.texts)
    dots = [tag for _, tag in page.tags if tag.get("class", "").startswith("dot")]
    assert len(dots) == 3
    assert all(0 < float(dot["cx"]) < WIDTH and 0 < float(dot["cy"]) < HEIGHT for dot in dots)


@pytest.mark.parametrize("key", [None, "scope"])
def test_names_stay_text(key):
    text = MARKED_UP.replace("weights", f"w{MARKUP}").replace("/dot_general", f"/op{MARKUP}")
    names = dict.fromkeys(["kind", "source", "function", "text"], MARKUP)
    advice = {**ADVICE, "advice": [{**ADVICE["advice"][0], **names}]}
    device = with_memory(1 << 30)._replace(name="<img>")
    markup = page_of(text, device, advice, group_by=key).encode().decode()
    page = Page(markup)
    assert {MARKUP, f"w{MARKUP}", f"op{MARKUP}", f"{MARKUP} in {MARKUP}"} <= set(page.texts)
    assert not {"img", "script"} & {name for name, _ in page.tags}
    assert [tag["href"] for _, tag in page.tags if tag.keys() & {"href", "src"}] == ["data:,"]


@pytest.mark.parametrize(
    ("text", "device", "remark"),
    [
        (entry("t = () tuple()"), None, "Nothing to draw"),
        (STEP, Device("half", {"default": 1e12}, None), "Nothing to draw"),
        (STEP, None, "Add --device for the time"),
        (entry("x = f32[?] parameter(0)"), None, "an array has no bound"),
        (entry('k = f32[4] custom-call(), custom_call_target="mine"'), None, "lower bounds"),
    ],
)
def test_the_page_says_what_it_lacks(text, device, remark):
    assert remark in page_of(text, device)


def test_a_spike_of_one_step_is_drawn():
    usage = [10] * 100_000
    usage[54_321] = 1000
    usage[10_000] = 500
    sampled = sampled_steps(usage, 54_321)
    assert {10_000, 54_321} <= set(sampled)
    chart = timeline({"other": [usage[step] for step in sampled]}, len(usage), 54_321, 1000, None)
    x, y = min(chart.areas["other"], key=lambda point: point[1])
    assert (x, y) == pytest.approx(chart.peak, abs=1)
    assert 0 < y < HEIGHT / 4


def test_functions_in_a_call_stack_stay_text():
    text = text_of(SCAN).replace('"gpt.<locals>.block"', f'"{MARKUP}"')
    live = section(page_of(text), "live")
    assert f"dump_models.py:75 in {MARKUP} dump_models.py:" in words(live)
    assert "<img" not in live


def test_rows_open_from_function_to_line_to_array(scan):
    (block,) = [row for row in live_rows(scan) if row.label == "gpt.<locals>.block"]
    assert block.rows[0].label == "dump_models.py:75"
    (stacked,) = [row for row in all_rows(block.rows) if row.label == "bf16[12,8,512,1024]"]
    assert stacked.roles == {"saved": 96 << 20}
    assert [frame.function for frame in stacked.stack[:2]] == [block.label, "gpt.<locals>.loss"]
    # It is written before the forward loop, and the peak is in the backward one.
    values, (array,) = scan.peak.model.values, stacked.arrays
    steps = scan.peak.footprint.assigned_ranges(scan.peak.orders).steps
    bodies = sorted(steps[frame.start] for frame in values.frames if len(frame.graph.number) > 30)
    assert array.first_step < bodies[1] < bodies[2] <= scan.peak.moment[0] <= array.last_step


def test_an_array_shows_its_size_role_lifetime_and_stack():
    live = words(section(page_of(STEP), "live"))
    assert "At step 4 of 5." in live
    assert "[8,64] dot_general other 1 2.00 KiB 5.6% model.py:3 %h 2.00 KiB, steps 3 to 4" in live
    assert "batch 2.00 KiB, steps 1 to 5" in live


@pytest.mark.parametrize("listed", [5, 10_000])
@pytest.mark.parametrize("key", [None, *GROUP_KEYS, "scope:1"])
def test_rows_add_up_at_every_level(scan, key, listed):
    rows = live_rows(scan, key, listed=listed)
    assert sum(row.size for row in rows) == scan.peak.bytes
    for row in all_rows(rows):
        if row.rows:
            assert sum((Counter(inner.roles) for inner in row.rows), Counter()) == row.roles
    named = [array.size for row in all_rows(rows) for array in row.arrays]
    held = [array.size for array in scan.peak.live_arrays[:listed] if array.kind != "idle"]
    assert sorted(named) == sorted(held)


@pytest.mark.parametrize(
    "name",
    [
        "accelerators/gpt_sharded.gpu",
        "accelerators/lstm.tpu",
        "jax/lstm.cpu",
        "jax/gpt_scan_remat.before",
    ],
)
def test_the_curve_has_the_roles_of_the_memory_report(name):
    module = hlo_opt.load(TESTDATA / f"corpus/{name}.hlo.gz")
    report, roles = hlo_opt.memory(module).to_dict(), Counter()
    for array in report["live"]:
        roles["idle" if array["kind"] == "idle" else array["role"]] += array["bytes"]
    curve = section(html_page(Analyses(module), View()), "curve")
    x, y = (float(tags_of(curve, "peak")[0][key]) for key in ("cx", "cy"))
    drawn = {}
    for area in tags_of(curve, "area"):
        points = [tuple(map(float, point.split(","))) for point in area["points"].split()]
        edges = [a[1] for a, b in pairwise(points) if min(a[0], b[0]) <= x < max(a[0], b[0])]
        drawn[area["class"].split()[1]] = (edges[1] - edges[0]) / (HEIGHT - y)
    assert "saved" in drawn and roles.keys() <= drawn.keys()
    shares = {role: roles[role] / report["peak_bytes"] for role in drawn}
    assert drawn == pytest.approx(shares, abs=0.002)
    assert f"saved for the backward pass: {format_bytes(roles['saved'])}" in words(curve)


def test_the_capacity_is_drawn_unless_it_would_flatten_the_curve():
    def drawn(device, text=STEP):
        curve = section(page_of(text, device), "curve")
        heights = [HEIGHT - float(line["y1"]) for line in tags_of(curve, "capacity")]
        return words(curve), heights, HEIGHT - float(tags_of(curve, "peak")[0]["cy"])

    peak = hlo_opt.memory(hlo_opt.parse(STEP)).peak_bytes
    for share in 0.5, 2:
        text, (line,), dot = drawn(with_memory(int(peak * share)))
        assert line / dot == pytest.approx(share, rel=0.01) and max(line, dot) < HEIGHT
        assert ("does not fit" in text) == (share < 1)
    text, lines, dot = drawn(with_memory(80 << 30))
    assert "chip: 80.0 GiB, off the scale" in text and not lines and dot > HEIGHT / 2
    assert "H100" not in drawn(None)[0]
    not_yet_split = STEP.replace("HloModule step,", "HloModule step, num_partitions=4,").replace(
        "parameter(1),", "parameter(1), sharding={devices=[4,1]<=[4]},"
    )
    assert "chip" not in drawn(with_memory(peak), not_yet_split)[0]


def test_the_rest_of_each_table_opens():
    page = page_of(many_shapes(20), top=5)
    assert "see --top" not in page
    for name in "cost", "live":
        in_sight, rest = section(page, name).split('<details class="rest">')
        assert ">f32[17]<" in in_sight and ">f32[15]<" not in in_sight
        assert re.match("1[56] more", words(rest)) and ">f32[15]<" in rest and ">f32[1]<" in rest


def test_all_that_is_unknown_is_listed():
    calls = [f'k{n} = f32[4] custom-call(), custom_call_target="mine"' for n in range(30)]
    page = page_of(entry("\n".join(calls)))
    assert "<li>  k29" in page and "see --top" not in page


def test_the_smallest_rows_of_a_huge_module_are_summed(monkeypatch):
    monkeypatch.setattr(page_module, "MOST_LISTED", 16)
    few, many = page_of(many_shapes(50)), page_of(many_shapes(500))
    assert all(len(section(many, s)) < 1.1 * len(section(few, s)) for s in ("cost", "live"))
    assert "485 smaller --emit=cost-csv lists them" in words(section(many, "cost"))
    assert "492 smaller --emit=memory-json lists them" in words(section(many, "live"))
    assert "f32[1]" in section(page_of(many_shapes(50), top=100), "live")


def test_the_advice_and_the_curve_of_memory_against_time():
    assert "What to change" not in page_of(STEP)
    page = page_of(STEP, with_memory(4 << 30), ADVICE)
    in_sight, rest = map(words, section(page, "advice").split("<details>"))
    assert "Saves 4.00 GiB , in 5.2% more time recompute Checkpoint it." in in_sight
    assert "model.py:7 in Block.__call__" in in_sight and "2.0% less time" in in_sight
    assert "Saves 1.00 GiB donate Donate 0." in in_sight and "None" not in in_sight
    assert "The peak is then 4.00 GiB, at a.py:3." in in_sight
    assert rest.startswith("2 more") and "Donate 3." in rest
    curve = section(page, "frontier")
    assert "from 8.00 GiB down to 3.00 GiB, in 20.0% more time" in words(curve)
    assert "floor: 2.00 GiB" in words(curve) and "chip: 4.00 GiB" in words(curve)
    now, faster, least = [(float(t["cx"]), HEIGHT - float(t["cy"])) for t in tags_of(curve, "plan")]
    assert (least[0] - now[0]) / (now[0] - faster[0]) == pytest.approx(20, rel=0.01)
    assert least[1] / now[1] == pytest.approx(3 / 8, rel=0.01)


@pytest.mark.parametrize(
    ("fit", "changes", "verdict"),
    [
        (8, 0, "It fits 8.00 GiB already."),
        (3, 2, "To fit 3.00 GiB, do all of this, which leaves 2.00 GiB."),
        (1, 2, "Nothing was found that fits 1.00 GiB."),
    ],
)
def test_the_advice_says_whether_it_is_enough_to_fit(fit, changes, verdict):
    advice = {**ADVICE, "fit_bytes": fit << 30, "advice": ADVICE["advice"][:changes]}
    said = words(section(page_of(STEP, advice=advice), "advice"))
    assert verdict in said and "The peak is then" not in said


@pytest.mark.parametrize(
    ("times", "remark"),
    [([0], "found no way to lower"), ([None, None], "with an unknown change in time")],
)
def test_advice_with_nothing_to_draw(times, remark):
    points = [{"peak_bytes": 100 - n, "extra_time": time} for n, time in enumerate(times)]
    advice = {**ADVICE, "advice": [], "frontier": points, "floor_bytes": None}
    page = page_of(STEP, advice=advice)
    assert "No change saves much" in page
    assert remark in words(section(page, "frontier")) and "<svg" not in section(page, "frontier")


@pytest.mark.parametrize("extra", [0, 1e-9, -0.004, -0.3, 0.05, 0.07, 12.5])
def test_any_extra_time_lies_within_the_axes(extra):
    chart = frontier([(100, 0), (50, extra)], None, None)
    assert all(0 <= round(x, 3) <= WIDTH and 0 < y < HEIGHT for x, y in chart.points)
    assert "0" in [tick.label for tick in chart.x_ticks] and 2 <= len(chart.x_ticks) <= 8


@needs_corpus
def test_mixtral_makes_a_small_page():
    run = hlo_opt_command("--emit=html", CORPUS / "models" / "mixtral_8x7b.hlo")
    assert "Memory over time" in run.stdout
    assert len(run.stdout.encode()) < 2_000_000


@pytest.mark.skipif(not CHROMIUM, reason="Chromium is not installed")
def test_a_browser_finds_no_error_and_makes_no_request(tmp_path):
    """The page's policy turns any request into a console error, as the second page shows."""
    page = page_of(MARKED_UP, with_memory(1 << 30), ADVICE)
    (tmp_path / "good.html").write_text(page, encoding="utf-8")
    (tmp_path / "bad.html").write_text(
        page.replace("<h1>", "<img src=a.png><h1>"), encoding="utf-8"
    )
    requests = []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_request(self, *_):
            requests.append(self.path)

    def console_of(name):
        flags = ["--headless", "--no-first-run", "--dump-dom", "--enable-logging=stderr"]
        unwanted = "gpu", "quic", "sync", "background-networking", "component-update"
        flags += [f"--disable-{feature}" for feature in unwanted]
        flags += ["--no-sandbox"] * (os.geteuid() == 0) + [f"--user-data-dir={tmp_path / name}"]
        address = f"http://127.0.0.1:{server.server_port}/{name}.html"
        run = subprocess.run([CHROMIUM, *flags, address], capture_output=True, timeout=120)
        assert b"Live at the peak" in run.stdout
        return re.findall(rb":CONSOLE.*", run.stderr)

    handler = functools.partial(Handler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            assert (console_of("good"), requests) == ([], ["/good.html"])
            assert b"a.png" in b"".join(console_of("bad"))
        finally:
            server.shutdown()


def test_a_very_large_module_gets_advice_only_with_fit(monkeypatch):
    monkeypatch.setattr(page_module, "MOST_ADVISED", 1)
    pages = [html_page(Analyses(hlo_opt.parse(STEP)), View(fit=fit)) for fit in (None, 1 << 30)]
    assert ["--emit=advice" in section(page, "advice") for page in pages] == [True, False]
