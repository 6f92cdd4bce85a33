"""Pass options, the owner of analyses, and the `cost` pass."""

import json
from collections import Counter
from dataclasses import dataclass

import pytest
from support import TESTDATA, entry

import hlo_opt
from hlo_opt.analysis.partitioning import Partitioning
from hlo_opt.analysis.provenance import Provenance
from hlo_opt.cli.opt.command import command
from hlo_opt.cost.model import CostAnalysis
from hlo_opt.memory.peak import Peak
from hlo_opt.passes.framework import registry
from hlo_opt.passes.framework.base import Bytes, Share, option

TWICE = entry("x = f32[100] parameter(0)\n a = add(x, x)\n b = add(x, x)\n c = multiply(a, b)")


@dataclass(frozen=True)
class Probe(hlo_opt.Pass):
    name = "probe"
    size: Bytes = option(0, "A size.")
    share: Share = option(0.0, "A share.")
    factor: float = option(1.0, "A number.")
    limit: Bytes | Share | None = option(None, "Either.")

    def run(self, module):
        return hlo_opt.Outcome(False, vars(self))


@pytest.fixture
def options(monkeypatch):
    """What the pass is given for some text of `--passes`."""
    monkeypatch.setattr(registry, "pass_named", {"probe": Probe}.get)
    return lambda text: hlo_opt.optimize(hlo_opt.parse(TWICE), f"probe:{text}")[0].facts


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("size=4096", 4096),
        ("size=80GB", 80 * 10**9),
        ("size=1.5GiB", 3 << 29),
        ("size=0", 0),
        ("share=5%", 0.05),
        ("share=0", 0.0),
        ("factor=2", 2.0),
        ("factor=1e-3", 0.001),
        ("limit=40GiB", 40 << 30),
        ("limit=60%", 0.6),
    ],
)
def test_sizes_shares_and_floats(text, expected, options):
    value = options(text)[text.partition("=")[0]]
    assert (value, type(value)) == (expected, type(expected))


@pytest.mark.parametrize(
    ("text", "takes"),
    [
        ("size=5%", "SIZE"),
        ("size=-1", "SIZE"),
        ("size=", "SIZE"),
        ("share=0.05", "N%"),
        ("factor=nan", "X"),
        ("factor=2GiB", "X"),
        ("limit=much", "SIZE|N%"),
    ],
)
def test_a_value_of_another_kind_is_refused(text, takes, options):
    key, _, word = text.partition("=")
    with pytest.raises(hlo_opt.HloError) as caught:
        options(text)
    assert caught.value.message.startswith(f"probe:{key} takes {takes}, not '{word}'")


def test_a_built_in_pass_takes_a_size():
    text = entry("i = s32[1024] iota(), iota_dimension=0\n n = multiply(i, i)")
    rows = [
        hlo_opt.optimize(hlo_opt.parse(text), f"constant-folding:max-bytes={size}")[0]
        for size in ("4KB", "4KiB")
    ]
    assert [row.changed for row in rows] == [False, True]


def test_the_cost_pass_from_python(capsys):
    before, _, after = hlo_opt.optimize(hlo_opt.parse(TWICE), "cost,cse,cost")
    assert (before.facts["flops"], after.facts["flops"], before.changed) == (300, 200, False)
    assert [line.split()[1] for line in capsys.readouterr().err.splitlines()] == ["300", "200"]


@pytest.fixture
def built(monkeypatch):
    """How often each analysis is built for the job's module. Advice also judges changed copies."""
    counts, modules = Counter(), []
    for kind in CostAnalysis, Partitioning, Peak, Provenance:

        def counting(self, module, *arguments, build=kind.__init__, **keywords):
            modules.append(module)
            counts[type(self).__name__] += module is modules[0]
            build(self, module, *arguments, **keywords)

        monkeypatch.setattr(kind, "__init__", counting)
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")  # the command would set it for good
    return counts


def run_in_this_process(*arguments):
    with pytest.raises(SystemExit) as caught:
        command.main(list(map(str, arguments)))
    assert caught.value.code == 0


@pytest.mark.parametrize(
    "name", ["dumps/fit.dump-after.hlo", "corpus/accelerators/lstm.tpu.hlo.gz"]
)
def test_reports_and_gates_share_one_of_each_analysis(name, built, tmp_path):
    emits = "--emit=html", "--emit=cost-json", "--emit=memory-json"
    limits = "--limit=peak_bytes=80GiB", "--limit=flops=1e18", "--allow-unknown"
    run_in_this_process(*emits, *limits, "--output-dir", tmp_path, TESTDATA / name)
    assert len(list(tmp_path.iterdir())) == 3
    assert built == {"CostAnalysis": 1, "Partitioning": 1, "Peak": 1, "Provenance": 1}


def test_only_a_pass_that_changes_the_module_drops_the_analyses(built, tmp_path):
    source, report = tmp_path / "in.hlo", tmp_path / "out.cost.json"
    source.write_text(TWICE)
    run_in_this_process("--passes=cost,dce,cost,cse,cost", source, "-o", report)
    assert built["CostAnalysis"] == 2
    assert json.loads(report.read_text())["totals"]["flops"] == 200
