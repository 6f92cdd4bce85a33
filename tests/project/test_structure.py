"""Rules of the package's layout that the import linter cannot state."""

import ast
import subprocess
import sys

from support import REPOSITORY

PACKAGE = REPOSITORY / "hlo_opt"


def test_only_the_readers_the_writers_and_the_ir_touch_a_hint():
    """A hint says how something was spelled, so no result may depend on it."""
    folders = {
        path.relative_to(PACKAGE).parts[0]
        for path in PACKAGE.rglob("*.py")
        if "hint" in (text := path.read_text())
        if any(getattr(node, "attr", None) == "hint" for node in ast.walk(ast.parse(text)))
    }
    assert folders == {"ir", "proto", "text"}


def test_cost_memory_and_diff_stay_functions_once_their_folders_are_imported():
    code = """
import hlo_opt.cost.model, hlo_opt.memory.peak, hlo_opt.diff.report, hlo_opt.diff
from hlo_opt import cost, memory, parse
module = parse("y = f32[4] negate(f32[4] x)")
print(cost(module).to_dict()["totals"]["flops"], hlo_opt.memory(module).to_dict()["peak_bytes"])
print(cost is hlo_opt.cost, memory is hlo_opt.memory, hlo_opt.diff(module, module).same)
"""
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert run.stdout == "4 32\nTrue True True\n", run.stderr


def test_the_main_job_imports_no_library_that_it_does_not_use():
    command = [sys.executable, "-X", "importtime", "-m", "hlo_opt", "--passes=cse,schedule"]
    text = "HloModule m\n\nENTRY e {\n  x = f32[4] parameter(0)\n  ROOT y = f32[4] negate(x)\n}\n"
    run = subprocess.run([*command, "-"], input=text, capture_output=True, text=True, check=True)
    loaded = {line.rpartition("|")[2].strip() for line in run.stderr.splitlines()}
    assert "click" in loaded
    assert not loaded & {"decimal", "fractions", "google", "jinja2", "lark", "numpy", "rich"}
