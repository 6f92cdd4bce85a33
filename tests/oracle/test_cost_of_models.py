"""The cost of real programs."""

import json
import warnings
from functools import cache

import pytest
from support import CHECKED_IN, corpus_file, corpus_files, corpus_id, facts_of

import hlo_opt


@cache
def report(name):
    """Without its rows, once they are found to add up."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*may be far off")
        document = hlo_opt.cost(corpus_file(name), device="h100").to_dict()
    rows = document.pop("instructions")
    for figure, total in document["totals"].items():
        amounts = [row[figure] for row in rows]
        if total is None:
            assert set(amounts) == {None}
        else:
            assert sum(amounts) == (pytest.approx(total) if figure.endswith("seconds") else total)
    return document


def matmul_flops(name):
    return report(name)["totals"]["matmul_flops"]


COUNTED = json.loads((CHECKED_IN / "accelerators/matmul_flops.json").read_text())


@pytest.mark.parametrize("name", COUNTED)
@pytest.mark.parametrize("platform", ["gpu", "tpu"])
def test_matmul_flops_are_the_programs(name, platform):
    is_halved = (name, platform) == ("lstm", "tpu")  # its compiler halves one matmul
    expected = 67_108_864_000 if is_halved else COUNTED[name]
    assert matmul_flops(f"accelerators/{name}.{platform}.hlo") == expected


@pytest.mark.parametrize("path", corpus_files("jax/*.cpu.hlo"), ids=corpus_id)
def test_compiling_keeps_the_matmul_flops(path):
    name = corpus_id(path)
    assert matmul_flops(name) == matmul_flops(name.replace(".cpu.", ".before.")) > 0


def test_unet_differs_only_by_the_padding_that_each_compiler_adds():
    lowered = matmul_flops("jax/unet.before.hlo")
    # For cuDNN, three strided convolutions and their two gradients each get a padded image.
    padding = 3 * (3 * 603_979_776 - 597_704_704 - 591_462_400 - 579_076_096)
    assert matmul_flops("accelerators/unet.gpu.hlo") == lowered + padding
    assert matmul_flops("accelerators/unet.tpu.hlo") == 41_059_761_152


@pytest.mark.parametrize(
    "path", corpus_files("jax/*", "accelerators/*", "cuda-calls/*"), ids=corpus_id
)
def test_only_the_unknowable_is_unknown(path):
    prefixes = {
        "solver": ["while"],
        "flash_attention": ["flash_mha_bwd_dkv", "flash_mha_bwd_dq"],
    }.get(path.name.partition(".")[0], [])
    document = report(corpus_id(path))
    names = [unknown["instruction"] for unknown in document["unknown"]]
    assert len(names) == len(prefixes) and all(map(str.startswith, names, prefixes))
    assert document["complete"] == (not prefixes)


@pytest.mark.parametrize("path", corpus_files("jax/*.cpu.hlo"), ids=corpus_id)
def test_xla_flops_are_those_that_xla_recorded(path):
    flops = report(corpus_id(path))["xla_totals"]["flops"]
    assert flops == pytest.approx(facts_of(path)["xla_flops"], rel=1e-5)


def test_llama_405b():
    document = report("models/llama31_405b.hlo")
    assert document["xla_totals"]["flops"] == pytest.approx(3.7e14, rel=0.01)
    assert document["totals"]["flops"] == pytest.approx(2.69e16, rel=0.001)
    assert document["complete"]


@pytest.mark.parametrize(
    ("name", "devices", "per_device"),
    [
        ("accelerators/lstm.tpu.hlo", 1, False),
        ("accelerators/gpt_sharded.gpu.hlo", 4, True),
        ("jax-0.12/spmd_train.lowered.hlo", 8, False),
        ("jax-0.12/spmd_train.dump-before.hlo", 8, False),
        ("jax-0.12/spmd_train.dump-after.hlo", 8, True),
        ("models/llama31_405b.hlo", 128, True),
        ("models/llama3_8b_offloading.hlo", 8, True),
    ],
)
def test_whose_figures(name, devices, per_device):
    context = report(name)["context"]
    assert (context["devices"], context["per_device"]) == (devices, per_device)


@pytest.mark.parametrize("name", ["spmd_train", "ring_matmul"])
def test_the_whole_program_is_its_devices_together(name):
    whole = matmul_flops(f"jax-0.12/{name}.lowered.hlo")
    assert whole == 8 * matmul_flops(f"jax-0.12/{name}.dump-after.hlo")
