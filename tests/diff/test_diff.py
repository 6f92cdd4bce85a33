"""hlo-diff."""

import json
import random

import pytest
from support import TESTDATA, entry, hlo_opt_command
from support.random_modules import random_module
from support.variants import canonical, edit, scrambled

import hlo_opt
from hlo_opt.diff.changes import compare

A, B = (TESTDATA / "canonical" / f"golden_{side}.hlo" for side in "ab")


def hlo_diff(*arguments, **options):
    return hlo_opt_command(*arguments, entry_point="diff", **options)


def changes(old, new):
    comparison = compare(hlo_opt.parse(old), hlo_opt.parse(new))
    return [(c.kind, (c.new or c.old).name, *c.differences) for c in comparison.changes]


def layers(count=30):
    lines = ["v0 = f32[4] parameter(0)"]
    for n in range(1, count):
        lines += [
            f"c{n} = f32[] constant(2)",
            f"b{n} = f32[4] broadcast(c{n})",
            f"m{n} = f32[4] multiply(v{n - 1}, b{n})",
            f"t{n} = f32[4] tanh(m{n})",
            f"v{n} = f32[4] subtract(t{n}, v{n - 1})",
        ]
    return entry("\n".join(lines))


def test_the_same_program():
    result = hlo_diff(A, B)
    assert (result.returncode, result.stdout, result.stderr) == (0, "same program\n", "")


def test_a_difference_is_shown_with_its_source_and_its_cost():
    result = hlo_diff(A, "-", stdin=B.read_text().replace("cosine(", "negate("))
    assert result.returncode == 1
    lines = result.stdout.splitlines()
    assert lines[lines.index("", 9) + 1 :][:3] == [
        "@@ main.57: opcode changed  /srv/app/loss.py:9 jit(loss)/cos",
        "- %cos.3 = f32[32]{0} cosine(%x.1)",
        "+ %cosine.33 = f32[32]{0} negate(%Arg_0.30)",
    ]
    assert lines[2] == "flops             63 -> 95 (+32, +50.79%)"
    assert "count.negate      0 -> 1 (+1)" in lines


def test_json():
    result = hlo_diff("--json", A, "-", stdin=B.read_text().replace("constant(0)", "constant(1)"))
    document = json.loads(result.stdout)
    (row,) = document["instructions"]
    assert (result.returncode, document["same"], document["schema"]) == (1, False, 1)
    assert (row["change"], row["differences"]) == ("changed", ["literal"])
    assert (row["old"]["name"], row["new"]["name"]) == ("zero.9", "constant.31")
    assert document["metrics"]["flops"] == {"old": 63, "new": 63}
    same = json.loads(hlo_diff("--json", A, B).stdout)
    assert same.keys() == document.keys() and same["same"] and not same["instructions"]


@pytest.mark.parametrize("arguments", [(A, "missing.hlo"), (A, "-"), (A,), ("-", "-")])
def test_trouble(arguments):
    result = hlo_diff(*arguments, stdin="HloModule m\nENTRY e {")
    assert (result.returncode, result.stdout) == (2, "")
    assert "error" in result.stderr.lower()


def test_hidden_values_are_not_called_the_same(tmp_path):
    (path := tmp_path / "a.hlo").write_text(entry("ROOT c = f32[20] constant({...})"))
    result = hlo_diff(path, path)
    assert result.returncode == 2 and "apart from" in result.stdout
    assert "error: {...} hides" in result.stderr and "--allow-unknown" in result.stderr
    assert json.loads(hlo_diff(path, path, "--json").stdout)["same"] is None
    allowed = hlo_diff(path, path, "--json", "--allow-unknown")
    assert (allowed.returncode, json.loads(allowed.stdout)["same"]) == (0, True)
    different = hlo_diff(path, "-", stdin=entry("ROOT c = f32[21] constant({...})"))
    assert different.returncode == 1 and "warning: {...} hides" in different.stderr


@pytest.mark.parametrize(
    ("old", "new", "is_undecided"),
    [
        ("({...}, 1)", "({...}, 1)", True),
        ("({...}, 1)", "({3, 4}, 1)", True),
        ("({3, 4}, 1)", "({...}, 1)", True),
        ("({...}, 1)", "({...}, 2)", False),
        ("({3, 4}, 1)", "({3, 5}, 1)", False),
        ("({3, 4}, 1)", "({3, 4}, 1)", False),
    ],
)
def test_hidden_values_on_either_side_leave_it_undecided(old, new, is_undecided):
    modules = [hlo_opt.parse(entry(f"c = (f32[2], f32[]) constant({v})")) for v in (old, new)]
    assert compare(*modules).is_undecided == is_undecided


def test_a_lost_donation_and_a_hostile_name(tmp_path):
    body = 'x = f32[4] parameter(0)\nROOT y = f32[4] OP(x), metadata={op_name="a\\033[2J"}'
    header = "HloModule m, input_output_alias={ {}: (0, {}) }"
    (path := tmp_path / "a.hlo").write_text(entry(body.replace("OP", "abs"), header))
    output = hlo_diff(path, "-", stdin=entry(body.replace("OP", "negate"))).stdout
    assert "- input_output_alias {}: (0, {}, may-alias)\n" in output
    assert "a\\x1b[2J" in output and "\x1b" not in output


@pytest.mark.parametrize(
    "edits, expected",
    [
        ({"tanh(m9)": "sine(m9)"}, [("changed", "t9", "opcode")]),
        ({"c9 = f32[] constant(2)": "c9 = f32[] constant(3)"}, [("changed", "c9", "literal")]),
        ({"subtract(t9, v8)": "subtract(v8, t9)"}, [("changed", "v9", "operands")]),
        (
            {"tanh(m9)": "tanh(abs(m9))"},
            [("added", "abs.anon"), ("changed", "t9", "operands")],
        ),
        (
            {"tanh(m3)": "sine(m3)", "tanh(m20)": "tanh(abs(m20))", "tanh(m25)": "abs(m25)"},
            [
                ("changed", "t3", "opcode"),
                ("added", "abs.anon"),
                ("changed", "t20", "operands"),
                ("changed", "t25", "opcode"),
            ],
        ),
    ],
)
def test_only_the_edits_are_shown(edits, expected):
    old = new = layers()
    for before, after in edits.items():
        new = new.replace(before, after)
    assert changes(old, new) == expected
    assert len(changes(new, old)) == len(expected)


def test_a_new_parameter_does_not_change_the_others():
    old = "a = f32[2] parameter(0)\nb = f32[3] parameter(1)\nROOT t = (f32[2], f32[3]) tuple(a, b)"
    new = "n = s32[] parameter(0)\n" + old.replace("(1)", "(2)").replace("(0)", "(1)")
    assert changes(entry(old), entry(new)) == [("added", "n")]


def test_a_schedule_shows_what_moved():
    lines = [f"{name} = f32[] {name}(x)" for name in ("sine", "cosine", "tan", "abs")]
    root = "ROOT t = (f32[], f32[], f32[], f32[]) tuple(sine, cosine, tan, abs)"
    old, new = (
        entry("\n".join(["x = f32[] parameter(0)", *order, root]), "HloModule m, is_scheduled=true")
        for order in (lines, lines[1:] + lines[:1])
    )
    assert changes(old, new) == [("moved", "sine")]


def test_sharing_a_value_is_a_difference():
    start = "x = f32[] parameter(0)\na = f32[] abs(x)\nb = f32[] abs(x)\n"
    root = "ROOT t = (f32[], f32[], f32[]) tuple(a, b, {})"
    old, new = (entry(start + root.format(last)) for last in "ab")
    assert changes(old, new) == [("changed", "t", "operands")]


@pytest.mark.parametrize("kind", ["opcode", "operand", "attribute", "constant"])
def test_a_random_edit_is_found(kind):
    for seed in range(40):
        rng = random.Random(seed)
        old = random_module(rng)
        new = scrambled(old, rng)
        assert compare(old, new).same, seed
        if edited := edit(new, kind, rng):
            comparison = compare(old, new)
            assert not comparison.same and canonical(old) != canonical(new), seed
            assert 1 <= len(comparison.changes) <= 3, seed
            assert edited.opcode in [c.new.opcode for c in comparison.changes if c.new], seed


def test_the_layout_of_a_custom_calls_literal_counts(tmp_path):
    for layout in "0,1", "1,0":
        literal = f"f32[2,2]{{{layout}}} {{{{1, 2}}, {{3, 4}}}}"
        line = f'ROOT y = f32[] custom-call(), custom_call_target="t", literal={literal}'
        (tmp_path / layout).write_text(entry(line))
    result = hlo_opt_command(tmp_path / "0,1", tmp_path / "1,0", entry_point="diff")
    assert result.returncode == 1 and "literal changed" in result.stdout
