"""Where a metric grew, in hlo-diff and under a failed baseline."""

import json
import re

import pytest
from support import TESTDATA, corpus_file, entry, hlo_opt_command, text_of

import hlo_opt
from hlo_opt.diff.changes import compare
from hlo_opt.diff.report import DiffReport
from hlo_opt.gates.baseline import Baseline
from hlo_opt.gates.check import Gates
from hlo_opt.passes.framework.analyses import Analyses
from hlo_opt.reports.growth.layers import folded
from hlo_opt.reports.growth.moved_lines import short_names
from hlo_opt.reports.summary import Summary


def program(*steps, file="model.py"):
    """Each step is an opcode, its number of elements, which are its flops, a line and a scope."""
    lines = []
    for n, (opcode, size, line, scope) in enumerate(steps):
        name = "/".join(filter(None, ["jit(test)", scope, opcode]))
        metadata = f'op_name="{name}" source_file="{file}" source_line={line}'
        lines += [
            f"p{n} = f32[{size}] parameter({n})",
            f"v{n} = {opcode}(p{n}), metadata={{{metadata}}}",
        ]
    return entry(
        "\n".join([*lines, f"ROOT r = tuple({', '.join(f'v{n}' for n in range(len(steps)))})"])
    )


def report(old, new, key=None):
    return DiffReport(compare(hlo_opt.parse(old), hlo_opt.parse(new)), group_by=key)


def changed(old, new, key=None):
    rows = report(old, new, key).to_dict()["growth"]["flops"]
    return [tuple(row.values()) for row in rows if row["old"] != row["new"]]


def summary(text):
    return Summary(Analyses(hlo_opt.parse(text)))


def blame(document, text, metric="flops"):
    gates = Gates([], Baseline.from_json("base.json", document), {}, True)
    (lines,) = [found for found in gates.failures(summary(text)) if found[0].startswith(metric)]
    return [" ".join(line.split()) for line in lines[1:]]


BASE = ("negate", 100, 3, ""), ("abs", 2000, 4, ""), ("floor", 30, 5, ""), ("ceil", 400, 6, "")


def test_the_largest_change_comes_first():
    new = program(("negate", 110, 3, ""), ("abs", 1000, 4, ""), *BASE[2:], ("sign", 50, 9, ""))
    assert changed(program(*BASE), new) == [
        ("model.py:4", 2000, 1000),
        ("model.py:9", 0, 50),
        ("model.py:3", 100, 110),
    ]
    lines = [" ".join(text.split()) for text, _ in report(program(*BASE), new).lines(top=2)]
    start = lines.index("flops by source")
    assert lines[2].startswith("flops 2.53 k -> 1.59 k")
    assert lines[start + 1 : start + 4] == [
        "-1.00 k model.py:4 abs f32[2000]: %v1",
        "+50 model.py:9 sign f32[50]: %v4",
        "+10 1 more (see --top)",
    ]


@pytest.mark.parametrize("file", ["model.py", "/ci/checkout/model.py", "renamed.py"])
def test_lines_that_only_moved_have_not_changed(file):
    moved = [(opcode, size, line + 1, scope) for opcode, size, line, scope in BASE[1:]]
    old, new = program(*BASE), program(BASE[0], ("sign", 7, 4, ""), *moved, file=file)
    assert changed(old, new) == [(f"{file}:4", 0, 7)]
    assert blame(summary(old).to_dict(), new) == [f"+7 sign f32[7] at {file}:4: %v1"]
    assert changed(new, old) == [(f"{file}:4" + " (old)" * (file == "model.py"), 7, 0)]


def test_sizes_tell_a_new_line_from_a_like_one_below_it():
    old = program(("negate", 5, 2, ""), ("abs", 100, 3, ""), ("ceil", 9, 4, ""))
    new = program(
        ("negate", 5, 2, ""), ("abs", 700, 3, ""), ("abs", 100, 4, ""), ("ceil", 9, 5, "")
    )
    assert changed(old, new) == [("model.py:3", 0, 700)]


def test_lines_are_found_though_all_sizes_have_changed():
    new = program(*[(opcode, 2 * size, line + 1, scope) for opcode, size, line, scope in BASE])
    assert [(old, new) for _, old, new in changed(program(*BASE), new)] == [
        (size, 2 * size) for size in (2000, 400, 100, 30)
    ]


def test_an_edited_line_moves_with_its_neighbours():
    moved = [(opcode, size, line + 10, scope) for opcode, size, line, scope in BASE]
    moved[1] = "sign", 2001, 14, ""
    assert changed(program(*BASE), program(*moved)) == [("model.py:14", 2000, 2001)]


def layers(sizes):
    return program(*[("abs", size, 1, f"net/layer_{n}/mlp") for n, size in enumerate(sizes)])


def test_layers_that_went_the_same_way_are_one_row():
    old = layers([10] * 12)
    assert changed(old, layers([20] * 12)) == [("net/layer_{0-11}/mlp", 120, 240)]
    assert changed(old, layers([10] * 7 + [11] + [10] * 4)) == [("net/layer_7/mlp", 10, 11)]
    assert changed(old, layers([10] * 14), "scope:2") == [("net/layer_{12-13}", 0, 20)]
    (line,) = blame(summary(old).to_dict(), layers([20] * 12))
    assert line == "+120 abs f32[20] in net/layer_{0-11}/mlp at model.py:1: %v0 and 11 more"
    assert folded([f"h{n}" for n in range(0, 20, 2)]) == "h{0,2,4,...,18}"


def test_a_module_without_metadata_goes_by_shape():
    bare = re.sub(", metadata=.*", "", program(*BASE))
    assert changed(bare, program(*BASE, ("sign", 7, 9, ""))) == [("f32[7]", 0, 7)]
    assert any("gives no source" in text for text, _ in report(bare, bare, "source").lines())


@pytest.mark.parametrize("key", [None, "scope:1", "function", "phase", "opcode", "instruction"])
def test_the_rows_add_up_to_the_totals(key):
    names = "jax/lstm.cpu.hlo", "accelerators/lstm.gpu.hlo"
    document = report(*[text_of(corpus_file(name)) for name in names], key).to_dict()
    assert list(document["growth"]) == ["flops", "bytes_accessed", "collective_bytes", "peak_bytes"]
    for metric, rows in document["growth"].items():
        sums = {side: sum(row[side] for row in rows) for side in ("old", "new")}
        assert sums == document["metrics"][metric]
    assert "(holds nothing at the peak)" in [
        row["group"] for row in document["growth"]["peak_bytes"]
    ]


def test_an_unknown_figure_has_no_growth():
    texts = [entry(f"x = f32[{size}] parameter(0)") for size in "4?"]
    assert report(*texts).to_dict()["growth"]["peak_bytes"] is None


def test_a_baseline_explains_all_that_grew_on_one_line():
    more = [("sign", 1000 + n, 9, "") for n in range(40)]
    stored = summary(program(*BASE)).to_dict()
    of_first_release = {k: v for k, v in stored.items() if k not in ("group_by", "groups", "lines")}
    for document in stored, of_first_release:
        assert blame(document, program(*BASE, *more)) == [
            "+40.8 k sign f32[1039] at model.py:9: %v43 and 39 more"
        ]


def test_a_baselines_rows_add_up():
    new = program(("negate", 900, 3, ""), ("abs", 1500, 4, ""), ("floor", 31, 5, ""), BASE[3])
    assert blame(summary(program(*BASE)).to_dict(), new) == [
        "+800 negate f32[900] at model.py:3: %v0",
        "-500 less in model.py:4",
        "+1 everything else",
    ]


def test_a_stored_baseline_with_groups_still_blames():
    stored = json.loads((TESTDATA / "gates/stored-groups.json").read_text())
    new = (TESTDATA / "gates/step.hlo").read_text().replace("subtract(w, g)", "add(abs(w), g)")
    assert blame(stored, new) == ["+4.10 k abs f32[64,64] near model.py:5: %abs.anon"]


def test_the_parts_of_the_first_release_have_the_same_hashes():
    """Fusions without metadata have a scope since, and that must not look like growth."""
    stored = json.loads((TESTDATA / "gates/stored-0.1-gpu.json").read_text())
    text = text_of(corpus_file("accelerators/gpt_scan_remat.gpu.hlo"))
    assert summary(text).to_dict()["parts"] == stored["parts"]
    lines = blame(stored, text, "peak_bytes")
    assert "idle" in lines[0] and "see --update" in lines[-1]


def test_a_baseline_holds_no_more_of_a_path_than_it_needs():
    assert "/home" not in json.dumps(summary(program(*BASE, file="/home/me/model.py")).to_dict())
    sources = ["/x/a/util.py:1", "/x/b/util.py:2", r"C:\x\main.py:3"]
    assert list(short_names(sources).values()) == ["a/util.py:1", "b/util.py:2", "main.py:3"]


def dump(folder, *modules):
    folder.mkdir()
    for number, (name, opcode, size) in enumerate(modules):
        text = program((opcode, size, 3, "")).replace("HloModule test", f"HloModule {name}")
        (folder / f"module_{number:04}.{name}.cpu_after_optimizations.txt").write_text(text)
    return folder


def hlo_diff(*arguments):
    return hlo_opt_command(*arguments, entry_point="diff")


def test_two_dump_folders(tmp_path):
    old = dump(
        tmp_path / "old",
        ("jit_f", "abs", 4),
        ("jit_f", "abs", 8),
        ("jit_g", "abs", 4),
        ("jit_h", "abs", 4),
    )
    new = dump(
        tmp_path / "new",
        ("jit_k", "abs", 4),
        ("jit_f", "sine", 8),
        ("jit_g", "abs", 999),
        ("jit_f", "abs", 4),
    )
    run = hlo_diff(old, new)
    assert run.returncode == 1
    assert [line.partition(":")[0].split() for line in run.stdout.splitlines()[:5]] == [
        ["changed", "jit_g"],
        ["changed", "jit_f"],
        ["added", "jit_k"],
        ["removed", "jit_h"],
        ["same", "1", "module"],
    ]
    documents = list(map(json.loads, hlo_diff(old, new, "--json").stdout.splitlines()))
    assert [(d["old"] and d["old"]["module"], d["module"], d["same"]) for d in documents] == [
        ("jit_f", "jit_f", False),
        ("jit_g", "jit_g", False),
        ("jit_f", "jit_f", True),
        ("jit_h", None, False),
        (None, "jit_k", False),
    ]
    assert len({tuple(document) for document in documents}) == 1
    same = hlo_diff(old, old)
    assert (same.returncode, same.stdout) == (0, "same programs\n")


def test_a_file_compares_with_one_module_of_a_folder(tmp_path):
    folder = dump(tmp_path / "dump", ("jit_f", "abs", 4), ("jit_g", "abs", 8))
    (file := tmp_path / "golden.hlo").write_text(program(("abs", 8, 3, "")))
    assert "Choose with --module" in hlo_diff(file, folder).stderr
    assert hlo_diff(file, folder, "--module=jit_g").returncode == 0
    assert hlo_diff(file, file, "--module=jit_g").returncode == 2


def test_folders_are_not_the_same_on_what_was_not_compared(tmp_path):
    folder = dump(tmp_path / "dump", ("jit_f", "abs", 4))
    (folder / "module_0007.jit_g.before_optimizations.txt").write_text(program(*BASE))
    assert hlo_diff(folder, folder).returncode == 2
    assert hlo_diff(folder, folder, "--allow-unknown").returncode == 0


def test_lowered_modules_are_also_compared_by_what_to_expect():
    """The new one is larger as written, but its broadcast will be fused."""
    start = "add { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT s = add(a, b) }"
    total = "z = f32[] constant(0)  ROOT r = f32[] reduce(y, z), dimensions={0,1}, to_apply=add"
    old, new = (
        entry(f"x = f32[256,1] parameter(0)  {middle}  {total}", before=start)
        for middle in (
            "y = f32[256,256] dot(x, x), lhs_contracting_dims={1}, rhs_contracting_dims={1}",
            "v = f32[256] reshape(x)  y = f32[256,1024] broadcast(v), dimensions={0}",
        )
    )
    found = report(old, new)
    document = found.to_dict()
    written, expected = document["metrics"]["peak_bytes"], document["expected_peak_bytes"]
    assert written["old"] < 1 << 20 < written["new"]
    assert expected["old"] > 256 << 10 > 2 << 10 > expected["new"]
    assert any(text.startswith("expected peak     257 KiB -> 1.0") for text, _ in found.lines())
