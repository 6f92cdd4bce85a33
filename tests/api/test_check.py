"""`hlo_opt.check`, and the pytest fixture that calls it."""

import os
import pickle
import subprocess
import sys

import pytest
from support import TESTDATA, entry, hlo_opt_command

import hlo_opt

STEP = TESTDATA / "gates" / "step.hlo"
LARGER = STEP.read_text().replace("64", "128")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "larger.hlo").write_text(LARGER)
    return tmp_path


def failure(*arguments, **options):
    with pytest.raises(hlo_opt.GateError) as caught:
        hlo_opt.check(*arguments, **options)
    assert isinstance(caught.value, AssertionError)
    return str(pickle.loads(pickle.dumps(caught.value)))


def test_it_writes_the_files_of_the_command_and_fails_with_its_message(folder):
    flags = "--baseline=a/step.json", "--expect=a/step.hlo.gz", "--style=canonical"
    files = {"baseline": folder / "b/step.json", "expect": "b/step.hlo.gz"}
    assert hlo_opt_command(STEP, *flags, "--update").returncode == 0
    hlo_opt.check(STEP, **files, update=True)
    for name in "step.json", "step.hlo.gz":
        assert (folder / "a" / name).read_bytes() == (folder / "b" / name).read_bytes()
    hlo_opt.check(hlo_opt.load(STEP), **files)

    more = "--limit=flops=1e3", "--forbid=opcode=dot", "--tolerance=2%", "--top=1"
    run = hlo_opt_command("larger.hlo", *flags, *more)
    options = {"limits": {"flops": 1e3}, "forbid": "opcode=dot", "tolerance": "2%", "top": 1}
    said = failure("larger.hlo", baseline="a/step.json", expect="a/step.hlo.gz", **options)
    assert (run.returncode, run.stderr) == (3, f"{said}\n")
    assert all(word in said for word in ("limit", "forbidden", "grew", "differs"))


def test_tolerances_by_metric():
    hlo_opt.check(STEP, baseline="step.json", update=True)
    hlo_opt.check("larger.hlo", baseline="step.json", tolerance={"*": "900%"})
    said = failure("larger.hlo", baseline="step.json", tolerance={"*": "900%", "flops": "1%"})
    assert said.count("grew") == 1


def test_an_update_writes_nothing_if_a_gate_fails(folder):
    failure(STEP, limits={"flops": 0}, baseline="a.json", expect="a.hlo", update=True)
    with pytest.raises(hlo_opt.HloError, match="replaces only a baseline"):
        hlo_opt.check(STEP, baseline="larger.hlo", update=True)
    assert os.listdir() == ["larger.hlo"] and (folder / "larger.hlo").read_text() == LARGER


def test_it_does_not_pass_on_what_it_cannot_see(folder):
    kernel = hlo_opt.parse(entry('k = f32[4] custom-call(), custom_call_target="mine"'))
    assert "lower bound" in failure(kernel, limits={"flops": 5})
    hlo_opt.check(kernel, limits={"flops": 5}, allow_unknown=True)
    hlo_opt.check(kernel, limits={"flops": 5}, assume={"kernels": {"mine": {"flops": 5}}})

    hidden = hlo_opt.parse(entry("c = f32[20] constant({...})"))
    with pytest.warns(hlo_opt.HloWarning):
        hlo_opt.check(hidden, expect="c.hlo", update=True)
        assert "{...}" in failure(hidden, expect="c.hlo")

    (folder / "dump").mkdir()
    for name in "0001.f.cpu_after", "0002.g.before":
        (folder / f"dump/module_{name}_optimizations.txt").write_text(LARGER)
    with pytest.warns(hlo_opt.HloWarning):
        assert "no after_optimizations dump" in failure("dump", forbid="dtype=f64")


@pytest.mark.parametrize(
    ("options", "kind", "message"),
    [
        ({}, ValueError, "needs a gate"),
        ({"limits": {}, "forbid": []}, ValueError, "needs a gate"),
        ({"limits": {"flop": 1}}, hlo_opt.HloError, "did you mean 'flops'"),
        ({"limits": {"flops": None}}, hlo_opt.HloError, "not an amount"),
        ({"limits": 5}, TypeError, "limits must be"),
        ({"forbid": {"opcode": "dot", "dtype": "f32"}}, TypeError, "forbid must be"),
        ({"forbid": "dtype=f64", "tolerance": "2%"}, ValueError, "needs baseline"),
        ({"forbid": "dtype=f64", "baseline": ""}, ValueError, "a file of its own"),
        ({"expect": "larger.hlo", "update": True}, ValueError, "a file of its own"),
        ({"expect": "a", "baseline": "./a", "update": True}, ValueError, "a file of its own"),
        ({"expect": "a.xz", "update": True}, hlo_opt.HloError, "cannot be written"),
        ({"baseline": "missing.json"}, hlo_opt.HloError, "no such baseline"),
        ({"expect": "missing.hlo"}, hlo_opt.HloError, "no such golden file"),
    ],
)
def test_a_wrong_argument_is_no_pass(options, kind, message):
    with pytest.raises(kind, match=message):
        hlo_opt.check("larger.hlo", **options)


def run_pytest(*arguments):
    plugin = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTEST_PLUGINS": "hlo_opt.pytest_plugin"}
    command = [sys.executable, "-m", "pytest", "-q", *arguments]
    return subprocess.run(command, env=os.environ | plugin, capture_output=True, text=True)


def test_the_fixture(folder):
    test = "def test_it(hlo):\n    hlo.check('step.hlo', baseline='step.json', tolerance='2%')\n"
    (folder / "test_it.py").write_text(test)
    (folder / "step.hlo").write_text(STEP.read_text())
    run = run_pytest("--hlo-update")
    assert run.returncode == 0 and "hlo-opt wrote step.json" in run.stdout
    (folder / "step.hlo").write_text(LARGER)
    run = run_pytest()
    assert run.returncode == 1
    assert "flops grew by" in run.stdout and "run pytest --hlo-update" in run.stdout
    assert "api/gates.py" not in run.stdout


def test_two_tests_may_not_record_different_programs_in_one_file(folder):
    (folder / "test_it.py").write_text(
        "import pytest\n"
        "@pytest.mark.parametrize('name', ['step', 'step', 'larger'])\n"
        "def test_it(hlo, name):\n"
        "    hlo.check(f'{name}.hlo', baseline='step.json')\n"
    )
    (folder / "step.hlo").write_text(STEP.read_text())
    (folder / "larger.hlo").write_text(LARGER)
    run = run_pytest("--hlo-update")
    assert "1 failed, 2 passed" in run.stdout and "give each test its own file" in run.stdout


def test_a_run_that_does_not_use_the_fixture_imports_nothing_for_it(folder):
    (folder / "test_it.py").write_text(
        "import sys\n"
        "def test_it():\n"
        "    roots = 'hlo_opt', 'jax', 'numpy', 'rich', 'click', 'lark'\n"
        "    loaded = {name for name in sys.modules if name.split('.')[0] in roots}\n"
        "    assert loaded == {'hlo_opt', 'hlo_opt.pytest_plugin'}\n"
    )
    run = run_pytest()
    assert run.returncode == 0, run.stdout
