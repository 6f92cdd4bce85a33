"""A report prints what its command prints, and shows the same in a notebook."""

import json
import pickle
from html.parser import HTMLParser

import pytest
from support import TESTDATA, entry, hlo_opt_command

import hlo_opt

STEP = TESTDATA / "gates" / "step.hlo"
FIT = TESTDATA / "dumps" / "fit.dump-after.hlo"
MARKUP = "<img src=x onerror=alert(1)>&amp;[bold]"


class Page(HTMLParser):
    def __init__(self, report):
        super().__init__()
        self.tags, self.words = set(), []
        self.feed(report._repr_html_())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)

    def handle_data(self, data):
        self.words += data.split()


def hlo_diff(*arguments):
    return hlo_opt_command(*arguments, entry_point="diff")


@pytest.mark.parametrize("kind", ["cost", "memory"])
@pytest.mark.parametrize("options", [{}, {"group_by": "opcode", "top": 2, "device": "h100"}])
def test_it_prints_the_table_of_the_command(kind, options):
    flags = [f"--{key.replace('_', '-')}={value}" for key, value in options.items()]
    path = STEP if "device" in options else FIT  # which is compiled for a CPU
    printed = hlo_opt_command(path, f"--emit={kind}", *flags).stdout
    report = pickle.loads(pickle.dumps(getattr(hlo_opt, kind)(path, **options)))
    assert f"{report}\n" == f"{report!r}\n" == printed
    assert Page(report).words == printed.split() and "table" in Page(report).tags


def test_in_a_notebook_it_has_the_same_text(monkeypatch):
    expected = str(hlo_opt.memory(STEP))
    shell = type("ZMQInteractiveShell", (), {})  # how rich knows that it is in Jupyter
    monkeypatch.setattr("builtins.get_ipython", shell, raising=False)
    assert str(hlo_opt.memory(STEP)) == expected


def test_it_stays_as_it_is_when_the_module_is_edited():
    module, expected = hlo_opt.load(STEP), str(hlo_opt.cost(STEP))
    report = hlo_opt.cost(module)
    hlo_opt.Builder(module.entry).negate(module.entry["x"])
    assert str(report) == expected != str(hlo_opt.cost(module))


def test_names_stay_text_in_a_notebook():
    metadata = f'metadata={{source_file="{MARKUP}" source_line=1}}'
    old, new = (
        hlo_opt.parse(entry(f"x = f32[{n}] parameter(0)\ny = f32[{n}] abs(x), {metadata}"))
        for n in (2, 3)
    )
    for report in (
        hlo_opt.cost(old, group_by="source"),
        hlo_opt.memory(old, group_by="source"),
        hlo_opt.diff(old, new),
    ):
        assert MARKUP in " ".join(Page(report).words) and MARKUP in str(report)
        assert "img" not in Page(report).tags


def test_a_module_without_a_peak_says_why():
    report = hlo_opt.memory(hlo_opt.parse(entry("x = f32[?] parameter(0)")))
    assert report.to_dict()["peak_bytes"] is None and "bound" in str(report)


def test_a_diff_is_that_of_the_command(tmp_path):
    new = tmp_path / "new.hlo"
    new.write_text(STEP.read_text().replace("64", "128"))
    report = pickle.loads(pickle.dumps(hlo_opt.diff(STEP, new, group_by="scope", top=1)))
    flags = STEP, new, "--group-by=scope", "--top=1"
    assert report.same is False
    assert f"{report}\n" == hlo_diff(*flags).stdout
    assert report.to_dict() == json.loads(hlo_diff(*flags, "--json").stdout)
    assert Page(report).words == str(report).split()
    same = hlo_opt.diff(hlo_opt.load(STEP), STEP)
    assert (same.same, same.to_dict()["same"], str(same)) == (True, True, "same program")


def test_a_diff_that_cannot_tell_says_so():
    module = hlo_opt.parse(entry("c = f32[20] constant({...})"))
    with pytest.warns(hlo_opt.HloWarning, match="--allow-unknown"):
        assert hlo_opt.diff(module, module).same is None
    assert hlo_opt.diff(module, module, allow_unknown=True).same is True


def test_a_diff_of_folders(tmp_path):
    for side, names in ("old", "fg"), ("new", "fh"):
        (tmp_path / side).mkdir()
        for name in names:
            text = entry("x = f32[] parameter(0)", f"HloModule {name}")
            (tmp_path / side / f"{name}.hlo").write_text(text)
    folders = tmp_path / "old", tmp_path / "new"
    report = hlo_opt.diff(*folders)
    assert f"{report}\n" == hlo_diff(*folders).stdout
    assert [document["same"] for document in report.to_dicts()] == [True, False, False]
    with pytest.raises(ValueError, match="use to_dicts"):
        report.to_dict()
    assert hlo_opt.diff(*folders, module="f").to_dict()["same"] is True
