"""What another back end may give without being wrong, and what it may not."""

from functools import partial

import numpy as np
import pytest
from support import entry

import hlo_opt
from hlo_opt.interpreter import rounding
from hlo_opt.interpreter.program import Program

X = np.random.default_rng(0).standard_normal(100_000, np.float32)
CENTRED = (X - X.mean()).astype("f")
MASKED = np.where(np.arange(X.size) % 2, X, -1e30).astype("f")
SUM = "z = f32[] constant(0)\n ROOT y = f32[] reduce(x, z), dimensions={0}, to_apply=sum"
LOG_EXP = "e = exponential(x)\n ROOT y = log(e)"
THIRD = "t = f32[] constant(3)\n b = f32[100000] broadcast(t), dimensions={}\n d = divide(x, b)\n"
THREES = 3 * np.arange(X.size, dtype="f")


def one_changed(array):
    return np.where(np.arange(array.size) == 77, array * 1.01, array)


@pytest.mark.parametrize(
    ("body", "argument", "actual", "differs"),
    [
        (SUM, CENTRED, np.cumsum(CENTRED)[-1], False),  # it cancels, so no digit agrees
        (SUM, CENTRED, CENTRED[1:].sum(), True),
        (SUM, X * X, np.cumsum(X * X)[-1], False),
        (LOG_EXP, 100 * X, 100 * X, False),  # simplified, it does not overflow
        (LOG_EXP, X, np.where(X > 4, np.nan, X), True),
        (THIRD + "ROOT y = floor(d)", THREES, np.floor(THREES * np.float32(0.3333333)), False),
        ("ROOT y = add(x, x)", MASKED, one_changed(2 * MASKED), True),
        ("ROOT y = s32[100000] convert(x)", 9 * X, np.round(9 * X).astype("i4"), True),
    ],
)
def test_rounding_is_told_from_a_fault(body, argument, actual, differs):
    reducer = "sum { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = add(a, b) }"
    program = Program(hlo_opt.parse(entry(f"x = f32[100000] parameter(0)\n{body}", before=reducer)))
    run = partial(program.run_on, arrays=[argument])
    verdict = rounding.compare(program.plans, run, [np.asarray(actual)], "cpu")
    assert (verdict.difference is not None) == differs
