"""Runs the examples of the README, the manual and `--help`, on files that have their names."""

import importlib.metadata
import re
import runpy
import shutil
import textwrap

import click
import numpy as np
import pytest
from support import REPOSITORY, TESTDATA, needs_jax
from support.commands_on_path import shell

import hlo_opt
from hlo_opt.api.outputs import KINDS
from hlo_opt.api.reports import read_assumptions, read_device
from hlo_opt.cli import diff, reduce, run
from hlo_opt.cli.opt import command as opt
from hlo_opt.memory.peak import Peak

PAGES = {path.name: path for path in [REPOSITORY / "README.md", *REPOSITORY.glob("docs/*.md")]}
PAGES |= {name: REPOSITORY / name for name in ("CONTRIBUTING.md", "benchmarks/README.md")}
COMMANDS = {"hlo-opt": opt.command, "hlo-run": run.command, "hlo-diff": diff.command}
COMMANDS["hlo-reduce"] = reduce.command

# The lines that are left out: they install, build or measure, or they need Graphviz.
NOT_RUN = r"(?m)^(pip |make |\S*python benchmarks/|.*\| dot ).*$"
# The kinds of block that no test of this file runs.
NOT_RUN_HERE = {
    "": "a synopsis or an excerpt of output",
    "hlo": "tests/passes/test_simplify.py runs those of passes.md",
    "yaml": "it needs GitHub",
}

MODULE = """HloModule jit_train_step
ENTRY main {
  weights = f32[4] parameter(0)
  batch = f32[4] parameter(1)
  gradient = f32[4] multiply(weights, batch)
  dot.42 = f32[] dot(gradient, batch), lhs_contracting_dims={0}, rhs_contracting_dims={0}
  ROOT both = tuple(dot.42, gradient)
}
"""
BAD = """HloModule bad
ENTRY main {
  x = f32[4] parameter(0)
  n = s32[4] parameter(1)
  y = f32[5] negate(x)
  ROOT z = s32[4] exponential(n)
}
"""
ARRAYS = {"weights": np.ones(4, "f"), "batch": np.arange(4, dtype="f")}


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "testdata").symlink_to(TESTDATA)
    (tmp_path / "profile").symlink_to(TESTDATA / "profiles/cpu")
    (tmp_path / "dump").mkdir()
    dumped = "dump/module_0000.jit_train_step.cpu_after_optimizations.txt"
    for name in "in.hlo", "model.hlo", "step.hlo", "old.hlo", "new.hlo", dumped:
        (tmp_path / name).write_text(MODULE)
    (tmp_path / "bad.hlo").write_text(BAD)
    proto = tmp_path / "module_0004.jit_f.cpu_after_optimizations.hlo.pb"
    shutil.copy(TESTDATA / "protos" / "stored-0.1.pb", proto)
    np.savez(tmp_path / "args.npz", *ARRAYS.values())
    return tmp_path


def blocks(page):
    """Each fenced block's language and text. One that starts with a prompt is a session."""
    for _, language, text in re.findall(
        r"(?ms)^( *)```(\w*)\n(.*?)^\1```", PAGES[page].read_text()
    ):
        yield "console" if text.startswith("$ ") else language, textwrap.dedent(text)


def code(page, language):
    return [text for kind, text in blocks(page) if kind == language]


def pages_with(language, but=()):
    return sorted(page for page in PAGES if code(page, language) and page not in but)


def assert_runs(script, folder):
    result = shell(re.sub(NOT_RUN, "", script), folder)
    assert result.returncode == 0, f"{script}\n{result.stdout}"
    assert "has no effect" not in result.stdout


def test_no_kind_of_block_is_overlooked():
    languages = {language for page in PAGES for language, _ in blocks(page)}
    assert languages <= {"sh", "console", "python", "json", *NOT_RUN_HERE}


@pytest.mark.parametrize("page", pages_with("sh", but=["ci.md"]))
def test_shell_examples(page, folder):
    assert_runs("".join(code(page, "sh")), folder)


def test_commands_within_sentences(folder):
    """Those without an input read `in.hlo`, and those with a placeholder are left out."""
    text = "".join(path.read_text() for path in PAGES.values())
    found = sorted(set(re.findall(r"`(hlo-(?:opt|run|diff) [^`A-Z\n]+)`", text)))
    assert found
    assert_runs("".join(f"{command} < in.hlo\n" for command in found), folder)


@pytest.mark.parametrize(
    "session",
    [pytest.param(text, id=page) for page in sorted(PAGES) for text in code(page, "console")],
)
def test_output_is_as_shown(session, folder):
    for step in re.split(r"(?m)^\$ ", session)[1:]:
        command, _, shown = step.partition("\n")
        assert shell(command, folder).stdout.split() == shown.split()  # a page wraps long lines


def run_python(page, folder, names):
    """A page's blocks are one program."""
    (folder / "page.py").write_text("\n".join(code(page, "python")))
    return runpy.run_path(str(folder / "page.py"), names)


@pytest.mark.parametrize(
    "page",
    pages_with(
        "python", but=["architecture.md", "ci.md", "fitting.md", "scheduling.md", "README.md"]
    ),
)
def test_python_examples(page, folder, monkeypatch):
    monkeypatch.chdir(folder)
    hlo_opt.verify(run_python(page, folder, {"hlo_opt": hlo_opt, **ARRAYS})["module"])


@needs_jax
def test_the_example_of_the_readme(folder):
    (folder / "page.py").write_text("\n".join(code("README.md", "python")))
    printed = shell("JAX_PLATFORMS=cpu python page.py", folder).stdout
    assert re.match(r"jit\w+ needs .* at its peak\n", printed) and "f32[1024,1024]" in printed


@needs_jax
def test_the_tutorial(folder):
    (folder / "page.py").write_text("\n".join(code("fitting.md", "python")))
    printed = shell("JAX_PLATFORMS=cpu python page.py", folder).stdout
    (shown,) = code("fitting.md", "")
    assert "is saved for the backward pass" in printed
    # Each release of XLA gives other figures.
    assert re.sub(r"[\d.]+", "", printed).endswith(re.sub(r"[\d.]+", "", shown))


def test_the_examples_for_maintainers():
    fragments = code("architecture.md", "python")
    (example,) = [text for text in fragments if "class DropCopies" in text]
    exec(example, names := {})
    module = hlo_opt.parse(MODULE.replace("multiply(weights, batch)", "copy(weights)"))
    assert hlo_opt.optimize(module, names["DropCopies"]())[0].facts == {"dropped": 1}
    # It keeps the copies that a compiler placed, without which the storage check would fail it.
    kept = 0
    for path in [*TESTDATA.glob("compiled/*.hlo"), *TESTDATA.glob("corpus/*/lstm.*.gz")]:
        module = hlo_opt.load(path)
        hlo_opt.optimize(module, names["DropCopies"]())
        kept += hlo_opt.to_text(module).count(" copy(")
    assert kept > 10
    # The others are the lines that this test adds to a copy of the package.
    source = (REPOSITORY / "tests/ir/test_new_opcode.py").read_text()
    assert [text for text in fragments if text != example and text.strip() not in source] == []


@needs_jax
def test_the_example_of_the_jax_hook(folder):
    (folder / "page.py").write_text("\n".join(code("scheduling.md", "python")))
    assert_runs("python page.py", folder)


@needs_jax
def test_the_examples_for_ci(folder):
    for name, text in zip(["train.py", "test_step.py"], code("ci.md", "python"), strict=True):
        (folder / name).write_text(text)
    (workflow,) = code("ci.md", "yaml")
    gate = " ".join(re.search(r"(?s)run: >\n(.*?)\n *- ", workflow)[1].split())
    # test_packaging.py checks that pytest finds the plugin by itself.
    plugin = "PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 PYTEST_PLUGINS=hlo_opt.pytest_plugin"
    script = [f"export JAX_PLATFORMS=cpu {plugin}", *code("ci.md", "sh"), gate]
    assert_runs("\n".join(script), folder)
    assert (folder / "report.html").exists()


def test_json_examples(tmp_path):
    assumptions, device = paths = tmp_path / "assume.json", tmp_path / "device.json"
    assert pages_with("json") == ["cost.md"]
    for path, text in zip(paths, code("cost.md", "json"), strict=True):
        path.write_text(text)
    assert read_assumptions(assumptions).trip_counts
    assert read_device(device).flops_per_second


@pytest.mark.parametrize(
    ("name", "groups"),
    [
        ("hlo-opt", "Input Passes Output Gates"),
        ("hlo-run", "Input Running Output"),
        ("hlo-diff", "Input Output"),
        ("hlo-reduce", "Test Input Output"),
    ],
)
def test_help_has_groups_and_examples_that_run(name, groups, folder):
    text = shell(f"{name} --version; {name} --help", folder).stdout
    assert text.startswith(f"{name} {importlib.metadata.version('hlo-opt')}\nUsage: {name} ")
    assert re.findall(r"(?m)^(\w+):$", text) == [*groups.split(), "Other", "Examples"]
    examples = text.partition("Examples:\n")[2]
    assert f"  {name} " in examples
    assert_runs(examples, folder)


@pytest.mark.parametrize(
    ("name", "page"),
    [
        ("hlo-opt", "cli.md"),
        ("hlo-run", "interpreter.md"),
        ("hlo-diff", "comparing.md"),
        ("hlo-reduce", "reducing.md"),
    ],
)
def test_the_manual_lists_every_flag(name, page):
    listed = set(re.findall(r"`(--?[\w-]+)", PAGES[page].read_text() + "`--version"))
    options = [one for one in COMMANDS[name].params if isinstance(one, click.Option)]
    assert [one.opts for one in options if listed.isdisjoint(one.opts)] == []


def test_the_manual_lists_every_kind_of_output():
    text = PAGES["cli.md"].read_text()
    words = [word for name, kind in KINDS.items() for word in (name, kind.ending)]
    assert [word for word in words if f"`{word}`" not in text] == []


@pytest.mark.parametrize("page", sorted(PAGES))
def test_links_lead_somewhere(page):
    path = PAGES[page]
    for file, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", path.read_text()):
        target = path.parent / file if file else path
        assert target.exists()
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text().lower())
            assert anchor in [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings]
    assert path.parent.name != "docs" or f"docs/{page}" in PAGES["README.md"].read_text()


def test_the_example_of_the_concepts():
    (text,) = code("concepts.md", "hlo")
    module = hlo_opt.parse(text)
    steps = [instruction.name for instruction in module.schedule.sequence(module.entry)]
    usage = dict(zip(steps, Peak(module).usage, strict=False))
    shown = re.findall(r"(?m)^\| `(\w+)` \| ([\d,]+) \|", PAGES["concepts.md"].read_text())
    assert shown == [(name, f"{usage[name]:,}") for name in steps[2:]]
    assert module.stage == "compiled"


@pytest.mark.parametrize("page", sorted(PAGES))
def test_the_files_that_a_page_names_are_in_the_repository(page):
    text = PAGES[page].read_text()
    assert not re.search(r"(?<!\]\()\.\./", text)
    roots = REPOSITORY, REPOSITORY / "hlo_opt", PAGES[page].parent
    folders = {path.name for root in roots[:2] for path in root.iterdir()} - {"corpus", "build"}
    paths = [
        path for path in re.findall(r"`([\w.]+/[\w./-]*)`", text) if path.split("/")[0] in folders
    ]
    assert [path for path in paths if not any((root / path).exists() for root in roots)] == []


def test_the_architecture_has_a_row_for_each_folder():
    text = PAGES["architecture.md"].read_text()
    folders = [path.parent.name for path in REPOSITORY.glob("hlo_opt/*/__init__.py")]
    assert [name for name in folders if f"| `{name}/` |" not in text] == []
