"""Modules on the real XLA, in which a cube root is compiled as a square root."""

import os
import shutil

import numpy as np
import pytest
from support import REPOSITORY, TESTDATA, entry, hlo_opt_command, needs_jax

import hlo_opt
from hlo_opt.interpreter.arrays import flatten
from hlo_opt.reduce.candidate import Candidate, seeded_arguments
from hlo_opt.reduce.mismatch import Comparison
from hlo_opt.xla.process import Xla

pytestmark = needs_jax

# The fault is within a call within a loop, and matters only from the second trip on.
LOOP = """
root {
  a = f32[8] parameter(0)
  e = exponential(a)
  ROOT culprit = cbrt(e)
}
step {
  s = (s32[], f32[8], f32[8]) parameter(0)
  i = get-tuple-element(s), index=0
  v = get-tuple-element(s), index=1
  w = get-tuple-element(s), index=2
  one = s32[] constant(1)
  j = add(i, one)
  r = call(v), to_apply=root
  u = multiply(r, w)
  ROOT n = tuple(j, u, w)
}
goes_on {
  s = (s32[], f32[8], f32[8]) parameter(0)
  i = get-tuple-element(s), index=0
  end = s32[] constant(3)
  ROOT c = compare(i, end), direction=LT
}
ENTRY main {
  x = f32[8] parameter(0)
  zero = s32[] constant(0)
  zeros = subtract(x, x)
  first = tuple(zero, zeros, x)
  ROOT loop = while(first), condition=goes_on, body=step
}"""
TUPLES = entry(
    """
    p = (f32[2,3], token[], (s64[2], bf16[2])) parameter(0)
    x = get-tuple-element(p), index=0
    k = get-tuple-element(p), index=1
    rest = get-tuple-element(p), index=2
    y = negate(x)
    ROOT t = tuple(k, rest, y)""",
    "HloModule m, input_output_alias={ {2}: (0, {0}) }, entry_computation_layout={((f32[2,3]{0,1},"
    " token[], (s64[2], bf16[2])))->(token[], (s64[2], bf16[2]), f32[2,3]{0,1})}",
)
UNSCHEDULED = entry(
    "x = f32[2,3]{0,1} parameter(0)\n ROOT y = f32[6] fusion(x), kind=kLoop, calls=f",
    before="f { p = f32[2,3]{0,1} parameter(0)  b = f32[6] bitcast(p)  ROOT n = negate(b) }",
)
SHARDED = entry(
    """
    x = f32[4,6] parameter(0), sharding={devices=[2,1]<=[2]}
    ROOT y = f32[6,4] transpose(x), dimensions={1,0}, sharding={devices=[2,1]<=[2]}"""
)


@pytest.fixture(scope="module", autouse=True)
def planted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("planted")
    shutil.copy(REPOSITORY / "tests/support/faulty_xla.py", folder / "sitecustomize.py")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)
        patch.setenv("JAX_PLATFORMS", "cpu")
        yield


@pytest.fixture(scope="module")
def xla(planted):
    with Xla() as child:
        yield child


def difference(xla, module):
    return Comparison(xla).first_difference(Candidate(module, lambda: seeded_arguments(module, 0)))


def test_results_are_the_interpreters(xla):
    extract = hlo_opt.load(TESTDATA / "compiled" / "merged_copies.hlo")
    hlo_opt.optimize(extract, "extract:root=a:depth=0")  # which overwrites its argument
    for module in *map(hlo_opt.parse, [SHARDED, TUPLES, UNSCHEDULED]), extract:
        arrays = seeded_arguments(module, 0)
        ours, theirs = flatten(hlo_opt.evaluate(module, *arrays)), xla.run(module, arrays)
        assert [(a.dtype, a.tolist()) for a in theirs] == [(a.dtype, a.tolist()) for a in ours]


def test_a_compiled_module_runs_as_it_is_written(xla):
    """Without one of its copies, an update overwrites what another is yet to read."""
    module = hlo_opt.load(TESTDATA / "compiled" / "merged_copies.hlo")
    assert difference(xla, module) is None
    module.entry.replace(module.entry["c2"], module.entry["c1"])
    module.schedule.update()
    assert difference(xla, module).instruction.name == "r"


def test_the_first_difference_is_followed_into_loops_and_calls(xla):
    assert difference(xla, hlo_opt.parse(LOOP)).instruction.name == "culprit"


def test_a_difference_that_the_result_hides_is_found(xla):
    body = "x = f32[8] parameter(0)\n a = abs(x)\n r = cbrt(a)\n ROOT s = sign(r)"
    assert difference(xla, hlo_opt.parse(entry(body))).instruction.name == "r"


@pytest.mark.parametrize("name", ["transposes", "m"])
def test_a_product_of_8_bit_floats_is_checked(xla, name):
    body = """
        x = f32[16,16] parameter(0)
        a = f8e4m3fn[16,16] convert(x)
        d = f32[16,16] dot(a, a), lhs_contracting_dims={1}, rhs_contracting_dims={0}
        ROOT t = tanh(d)"""
    finding = difference(xla, hlo_opt.parse(entry(body, f"HloModule {name}")))
    assert (finding and finding.instruction.name) == ("d" if name == "transposes" else None)


def test_results_that_are_all_nan_get_a_warning(xla):
    body = "x = f32[8] parameter(0)\n a = abs(x)\n n = negate(a)\n ROOT l = log(n)"
    with pytest.warns(hlo_opt.HloWarning, match="1 of 1 result came out all NaN"):
        assert difference(xla, hlo_opt.parse(entry(body))) is None


def test_an_abort_and_a_hang_are_errors(xla, monkeypatch):
    def compile_(name):
        xla.compile(hlo_opt.parse(entry("ROOT x = f32[] parameter(0)", f"HloModule {name}")))

    with pytest.raises(hlo_opt.HloError, match=r"crashed while compiling, with SIGABRT\n.*planted"):
        compile_("aborts")
    monkeypatch.setattr(xla, "timeout", 0.2)
    with pytest.raises(hlo_opt.HloError, match="timed out: it was still compiling"):
        compile_("hangs")


def test_a_miscompile_is_reduced_and_its_inputs_reproduce_it(tmp_path):
    files = "-o", "small.hlo", "--save-inputs=small.npz"
    result = hlo_opt_command(
        "-", "--mismatch", *files, stdin=LOOP, entry_point="reduce", cwd=tmp_path
    )
    small = hlo_opt.load(tmp_path / "small.hlo")
    assert [i.opcode for i in small.entry.instructions] == ["parameter", "cbrt"]
    with np.load(tmp_path / "small.npz") as saved:  # the exponential of the second trip
        (x,) = seeded_arguments(hlo_opt.parse(LOOP), 0)
        np.testing.assert_allclose(saved["arr_0"], np.exp(x[:1]), 1e-6)
    line = result.stderr.rpartition("to run it: hlo-run ")[2].split()
    again = hlo_opt_command(*line, entry_point="run", cwd=tmp_path)
    assert again.returncode == 3 and "first differ at cbrt" in again.stderr
