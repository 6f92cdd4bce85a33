"""Snapshots, as JAX writes them."""

import lzma
import os
import subprocess
import sys

import numpy as np
import pytest
from support import hlo_opt_command, needs_jax

import hlo_opt
from hlo_opt.api.reading import parse_bytes

PROGRAM = """
import jax, numpy as np
from jax import numpy as jnp
def f(x, w, mask, small, half):
    return x @ w + 1, mask, small.astype("i4"), half.astype("f4")
x = np.arange(6, dtype="f4").reshape(2, 3)
others = np.arange(11) % 3 == 0, np.array([-8, 1, 7], jnp.int4), np.array([1.5, -2], jnp.bfloat16)
for name, options in {
    "compiled": {"xla_dump_hlo_snapshots": True},
    "binary": {"xla_dump_hlo_unoptimized_snapshots": True},
    "text": {"xla_dump_hlo_unoptimized_snapshots": True, "xla_dump_hlo_as_text": True},
    "raw": {"xla_dump_hlo_unoptimized_snapshots": True, "xla_dump_hlo_as_proto": True},
}.items():
    step = jax.jit(f, compiler_options={"xla_dump_to": name, **options})
    for _ in range(2):
        jax.block_until_ready(step(x, np.ones((3, 4), "f4"), *others))
"""
RESULTS = [[4] * 4, [13] * 4], np.arange(11) % 3 == 0, [-8, 1, 7], [1.5, -2]
FORMS = "compiled", "binary", "text", "raw"
pytestmark = needs_jax


@pytest.fixture(scope="module")
def dumps(tmp_path_factory):
    folder = tmp_path_factory.mktemp("snapshots")
    environment = {**os.environ, "JAX_PLATFORMS": "cpu"}
    subprocess.run([sys.executable, "-c", PROGRAM], cwd=folder, env=environment, check=True)
    return folder


def snapshot_in(folder):
    return min(folder.glob("*snapshot*"), default=None) or pytest.skip("this JAX writes none")


@pytest.mark.parametrize("form", FORMS)
def test_the_file_and_its_folder_give_the_module_and_its_arguments(dumps, form):
    path = snapshot_in(dumps / form)
    for module in hlo_opt.load(path), hlo_opt.load(path.parent):
        assert hlo_opt.cost(module).to_dict()["totals"]["matmul_flops"] == 48
        assert module.stage == ("compiled" if form == "compiled" else "lowered")
        for result, wanted in zip(hlo_opt.evaluate(module), RESULTS, strict=True):
            np.testing.assert_array_equal(result, wanted)


@pytest.mark.parametrize("form", FORMS)
def test_a_cut_snapshot_is_refused(dumps, form):
    data = snapshot_in(dumps / form).read_bytes()
    for length in 40, len(data) // 2, len(data) - 3:
        with pytest.raises(hlo_opt.HloError, match="truncated"):
            parse_bytes("in", data[:length])


def test_a_text_snapshot_as_people_save_it(dumps, tmp_path):
    text = f"From the run:\n{snapshot_in(dumps / 'text').read_text()}Thanks\n"
    (tmp_path / "in").write_bytes(lzma.compress(text.replace("\n", "\r\n").encode("utf-16")))
    np.testing.assert_array_equal(hlo_opt.evaluate(tmp_path / "in")[0], RESULTS[0])


def test_hlo_run_takes_the_arguments(dumps, tmp_path):
    path = snapshot_in(dumps / "compiled")
    own = hlo_opt_command(path, entry_point="run")
    assert "[13., 13., 13., 13.]" in own.stdout
    other = hlo_opt_command("-", f"--input={path}", entry_point="run", stdin=hlo_opt.to_text(path))
    assert other.stdout == own.stdout


def test_a_module_does_not_replace_its_snapshot(dumps):
    path = snapshot_in(dumps / "compiled")
    assert hlo_opt_command(path, "-o", path).returncode == 2


def test_hlo_reduce_starts_from_the_arguments(dumps, tmp_path):
    test = r"--test=grep -q 'f32\[2,4\].* add(' {}"
    arguments = snapshot_in(dumps / "binary"), test, "-o", "small.hlo", "--save-inputs=small.npz"
    assert hlo_opt_command(*arguments, entry_point="reduce", cwd=tmp_path).returncode == 0
    with np.load(tmp_path / "small.npz") as saved:
        assert saved["arr_0"].tolist() == [[3] * 4, [12] * 4]


@pytest.mark.parametrize("run", [7, -1403891685])
def test_a_folder_gives_a_snapshot_whatever_its_number(dumps, tmp_path, run):
    path = tmp_path / f"module_0000.jit_f.snapshot.{run}.pb"
    path.write_bytes(snapshot_in(dumps / "compiled").read_bytes())
    assert hlo_opt.load(tmp_path).name == "jit_f"
