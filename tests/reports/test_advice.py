"""Advice, by the memory model. tests/oracle/test_advice.py follows it in real programs."""

import json

import pytest
from support import CORPUS, TESTDATA, corpus_file, entry, hlo_opt_command, needs_corpus

import hlo_opt

LSTM = "accelerators/lstm.gpu.hlo"
MIB = 1 << 20


def advice(source, **options):
    return hlo_opt.advice(source, **options).to_dict()


def kinds(document):
    return [piece["kind"] for piece in document["advice"]]


def test_the_document_and_the_frontier():
    module = hlo_opt.load(corpus_file(LSTM))
    text, document = hlo_opt.to_text(module), advice(module)
    assert hlo_opt.to_text(module) == text
    assert document["peak_bytes"] == hlo_opt.memory(module).peak_bytes
    assert kinds(document) == ["recompute", "donate"]
    assert document["advice"][0]["function"].endswith("cell")
    peaks, times = zip(
        *[(p["peak_bytes"], p["extra_time"]) for p in document["frontier"]], strict=True
    )
    assert (peaks[0], times[0]) == (document["peak_bytes"], 0)
    assert list(peaks) == sorted(peaks, reverse=True) and list(times[1:]) == sorted(times[1:])
    assert 0 < document["floor_bytes"] <= peaks[-1] < peaks[0] * 0.6
    hlo_opt.optimize(module, f"rematerialize:limit={peaks[-1]}")  # it fails if that is not met


@pytest.mark.parametrize(
    ("fit", "expected", "fits"),
    [
        (300, [], True),
        (255, ["donate"], True),
        (200, ["recompute"], True),
        (10, ["recompute", "donate"], False),
    ],
)
def test_fit_takes_the_cheapest_that_is_enough(fit, expected, fits):
    document = advice(corpus_file(LSTM), fit=f"{fit}MiB")
    left = document["peak_bytes"] - sum(piece["saves_bytes"] for piece in document["advice"])
    assert (kinds(document), document["fits"], left <= fit * MIB) == (expected, fits, fits)


def test_donating_is_not_advised_where_it_gains_nothing():
    """The output's space holds a temporary until the last step."""
    header = "HloModule jit_step, is_scheduled=true"
    body = """w = f32[512,1024] parameter(0)
a = f32[512,1024] reverse(w), dimensions={0}
b = f32[512,1024] reverse(a), dimensions={1}
ROOT c = f32[512,1024] add(w, b)"""
    module = hlo_opt.parse(entry(body, header))
    assert "donate" not in kinds(advice(module))
    assert "donate" not in str(hlo_opt.memory(module))


@needs_corpus
def test_a_copy_on_every_trip():
    first = advice(CORPUS / "faults/memory/cache_copied.hlo")["advice"][0]
    assert (first["kind"], first["source"]) == ("copy", "progs.py:50")
    assert first["saves_bytes"] > 50 * MIB and first["extra_time"] < 0


def test_padding():
    path = TESTDATA / "memory/tiled_padding.hlo"
    live = hlo_opt.memory(path).to_dict()["live"]
    first = advice(path)["advice"][0]
    assert first["kind"] == "padding" and "a multiple of 128" in first["text"]
    assert 0 < first["saves_bytes"] <= sum(row["bytes"] - row["unpadded_bytes"] for row in live)


@pytest.mark.parametrize("body", ["ROOT x = f32[] constant(1)", "ROOT x = () tuple()"])
def test_a_module_with_nothing_to_save(body):
    report = hlo_opt.advice(hlo_opt.parse(entry(body)))
    assert kinds(report.to_dict()) == [] and "No change saves much." in str(report)


def test_a_lowered_module_is_judged_by_what_to_expect():
    document = advice(corpus_file("jax/gpt_scan_remat.before.hlo"))
    assert document["frontier"][0]["peak_bytes"] < document["peak_bytes"]
    assert document["frontier"][0]["peak_bytes"] == pytest.approx(
        document["expected_peak_bytes"], rel=0.05
    )


def test_the_command():
    path = corpus_file(LSTM)
    result = hlo_opt_command("--emit=advice-json", "--fit=200MiB", path)
    assert json.loads(result.stdout)["advice"] == advice(path, fit=200 * MIB)["advice"]
    result = hlo_opt_command("--fit=200MiB", path)
    assert result.returncode == 2 and "--fit needs --emit=advice" in result.stderr


def test_the_function_that_takes_the_gradient_is_not_to_be_wrapped():
    functions = [p["function"] for p in advice(corpus_file("jax/gpt_scan_remat.cpu.hlo"))["advice"]]
    assert any(functions) and not any(name and name.endswith("train_step") for name in functions)


def test_a_limit_that_it_names_can_be_used_as_it_stands():
    header = "HloModule other, is_scheduled=true"
    body = """x = f32[] parameter(0)
a = f32[1000,1001] broadcast(x), dimensions={}
b = f32[1000,1002] broadcast(x), dimensions={}
c = f32[1,1] slice(a), slice={[0:1], [0:1]}
d = f32[1,1] slice(b), slice={[0:1], [0:1]}
ROOT e = f32[1,1] add(c, d)"""
    module = hlo_opt.parse(entry(body, header))
    document = advice(module)
    (piece,) = document["advice"]
    hlo_opt.optimize(module, piece["text"].partition("--passes=")[2].removesuffix("."))
    assert hlo_opt.memory(module).peak_bytes == document["peak_bytes"] - piece["saves_bytes"]


def test_assumptions_that_only_advice_needs_do_not_fail_the_memory_report(tmp_path):
    (tmp_path / "other.json").write_text('{"trip_counts": {"missing": 3}}')
    result = hlo_opt_command("--emit=memory", f"--assume={tmp_path}/other.json", corpus_file(LSTM))
    assert result.returncode == 0 and "run with --emit=advice" in result.stdout
