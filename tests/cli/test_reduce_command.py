"""`hlo-reduce` with a test command, as users run it."""

import os
import signal
import subprocess
import sys

import numpy as np
import pytest
from support import entry, hlo_opt_command

import hlo_opt

MODULE = entry("x = f32[4] parameter(0)\n e = exponential(x)\n l = log(e)\n ROOT t = tanh(l)")
SMALLEST = ["parameter", "log"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (tmp_path / "in.hlo").write_text(MODULE)
    (tmp_path / "a $(b) c").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "a $(b) c"))
    monkeypatch.chdir(tmp_path)
    yield tmp_path
    assert os.listdir(os.environ["TMPDIR"]) == []


def reduce(*arguments, **options):
    return hlo_opt_command(*arguments, entry_point="reduce", **options)


def script(text):
    with open("test.sh", "w") as file:
        file.write(text)
    return "--test=bash test.sh {}"


def opcodes(path):
    return [instruction.opcode for instruction in hlo_opt.load(path).entry.instructions]


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", pid], capture_output=True, text=True).stdout
    return state.strip()[:1] not in ("", "Z")


def test_from_a_pipe_to_a_pipe_with_the_arguments():
    np.savez("args.npz", [0, 1, 2, 3])
    files = "--input=args.npz", "--save-inputs=small.npz", "-o", "-"
    result = reduce("-", r"--test=grep -q 'f32\[4\].* log('", *files, stdin=MODULE)
    assert result.stderr.endswith(r"to run it: grep -q 'f32\[4\].* log(' OUT" + "\n")
    with np.load("small.npz") as saved:
        found = hlo_opt.evaluate(hlo_opt.parse(result.stdout), *saved.values())
    np.testing.assert_allclose(found, [0, 1, 2, 3], 1e-6)


def test_the_test_gets_the_format_of_the_output(folder):
    (folder / "in.pb").write_bytes(hlo_opt.to_proto(hlo_opt.parse(MODULE)))
    test = """--test=grep -q 'opcode: "log"' {}"""
    assert reduce("in.pb", test, "-o", "small.txtpb.gz", "-j2").returncode == 0
    assert opcodes("small.txtpb.gz") == SMALLEST


def test_a_test_that_hangs_crashes_prints_and_leaves_children(folder):
    test = script("""
        sleep 1000 & echo $! >> children
        head -c 3000000 /dev/zero
        grep -q ' log(' "$1" && rm "$1" && exit 0
        grep -q ' exponential(' "$1" && ! test -e hung && touch hung && wait
        kill -SEGV $$""")
    result = reduce("in.hlo", test, "--timeout=2", "-o", "small.hlo")
    assert (result.returncode, result.stdout, opcodes("small.hlo")) == (0, "", SMALLEST)
    assert "timed out" in result.stderr
    assert not is_running(",".join((folder / "children").read_text().split()))


def test_an_interrupt_ends_the_tests_and_keeps_the_best(folder):
    test = script("""
        grep -q ' log(' "$1" || exit 1
        test -e small.hlo && ! grep -q tanh small.hlo || exit 0
        echo $$ > pid; kill -INT $PPID; exec sleep 1000""")
    start = (
        "import signal; signal.signal(2, signal.SIG_DFL); import hlo_opt.__main__ as m; m.reduce()"
    )
    command = [sys.executable, "-c", start, "in.hlo", test, "-o", "small.hlo"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == -signal.SIGINT and "interrupted" in result.stderr
    assert "log" in opcodes("small.hlo") and "tanh" not in opcodes("small.hlo")
    assert not is_running((folder / "pid").read_text().strip())


@pytest.mark.parametrize(("command", "options"), [("reduce", ["--test=grep log"]), ("run", [])])
def test_the_module_of_a_folder_is_not_replaced(command, options, folder):
    result = hlo_opt_command(".", *options, "-o", "in.hlo", entry_point=command)
    assert (result.returncode, "in.hlo is an input" in result.stderr) == (2, True)
    assert (folder / "in.hlo").read_text() == MODULE


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (["--test=sh -c 'echo no luck; exit 7'"], 1, "the test exited 7\nno luck"),
        (["--test=true ; touch small.hlo"], 2, "passes on anything"),
        (["--test=./missing {}"], 2, "cannot run the test './missing'"),
        (["--test=grep 'log"], 2, "no closing quotation"),
        (["--test=grep log", "--mismatch"], 2, "either"),
        (["--test=grep log", "-o", "./in.hlo"], 2, "in.hlo is an input"),
        (["--test=grep log", "-o", "small.json"], 2, "names no format of modules"),
        (["--test=grep log", "--input=in.hlo", "--save-inputs=a.npz"], 2, "not an .npz file"),
        (["--test=grep log", "--save-inputs=small.hlo"], 2, "the same file"),
    ],
)
def test_nothing_is_written(arguments, code, message, folder):
    result = reduce("in.hlo", "-o", "small.hlo", *arguments)
    assert (result.returncode, message in result.stderr) == (code, True), result.stderr
    assert not (folder / "small.hlo").exists() and (folder / "in.hlo").read_text() == MODULE
