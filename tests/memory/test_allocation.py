"""XLA's buffer assignment, on modules small enough to assign by hand."""

import pytest
from support import TESTDATA, entry

import hlo_opt


def kernels(*steps, platform="cpu"):
    """Each step is a name, a size in bytes, and operands. No kernel can overwrite its operand."""
    call = '{} = u8[{}] custom-call({}), custom_call_target="k"\n'.format
    body = "".join(call(name, size, ", ".join(operands)) for name, size, *operands in steps)
    module = hlo_opt.parse(entry(body, "HloModule m, is_scheduled=true"))
    module.platform = platform
    return module


def block(module):
    report = hlo_opt.memory(module).to_dict()
    assert sum(row["bytes"] for row in report["live"]) == report["peak_bytes"]
    return report["peak_bytes"] - report["output_bytes"]


CHAIN = ("a", 640), ("b", 128, "a"), ("c", 320, "b")


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        pytest.param([*CHAIN, ("r", 4, "c")], 640 + 128, id="c takes the space of a"),
        pytest.param([*CHAIN, ("r", 640, "c")], 128 + 320, id="a fits into the output"),
        pytest.param([("a", 65), ("b", 1), ("r", 4, "a", "b")], 128 + 1, id="each is aligned"),
    ],
)
def test_the_block(steps, expected):
    assert block(kernels(*steps)) == expected


def test_a_gpu_aligns_to_256_bytes_and_has_a_margin():
    module = kernels(("a", 65), ("b", 1), ("r", 4, "a", "b"), platform="gpu")
    assert block(module) == 256 + 1 + 1024


def test_a_tpu_puts_no_temporary_into_an_output():
    size = 1 << 30
    steps = ("a", size), ("b", 4, "a"), ("r", size, "b")
    assert block(kernels(*steps)) == 4
    assert size < block(kernels(*steps, platform="tpu")) < 1.1 * size


def test_space_that_holds_nothing_at_the_peak_is_a_row():
    report = hlo_opt.memory(kernels(*CHAIN, ("r", 100, "c"))).to_dict()
    rows = [(row["kind"], row["bytes"]) for row in report["live"]]
    assert rows == [("temporary", 640), ("temporary", 128), ("idle", 100)]


def test_an_order_is_replaced_by_one_that_is_allocated_less():
    large, small = [("a", 640), ("b", 640)], [("c", 64, "a"), ("d", 64, "b")]
    module = kernels(*large, *small, ("r", 4, "c", "d"))
    assert block(module) == 2 * 640 + 64
    hlo_opt.optimize(module, "schedule")
    assert block(module) == 640 + 2 * 64


def test_ties_in_the_packing_go_to_callees():
    """A step with branches and loops. XLA allocated one array more than the other order gives."""
    peak = hlo_opt.memory(TESTDATA / "memory/ties_with_callees.hlo.gz").peak_bytes
    assert peak == pytest.approx(590_480, abs=64)  # JAX 0.12.2's `memory_analysis()`


def test_a_gpu_sorts_a_fusions_operand_in_place():
    """As for `lax.top_k`: the block holds the sorted values and their indices, and no more."""
    text = """HloModule m, is_scheduled=true
    less {
      a = f32[] parameter(0)  b = f32[] parameter(1)  i = s32[] parameter(2)  j = s32[] parameter(3)
      ROOT c = pred[] compare(a, b), direction=LT
    }
    sorting {
      p = f32[65536] parameter(0)
      n = s32[65536] iota(), iota_dimension=0
      ROOT s = (f32[65536], s32[65536]) sort(p, n), dimensions={0}, to_apply=less
    }
    ENTRY e {
      x = f32[65536] custom-call(), custom_call_target="k"
      f = (f32[65536], s32[65536]) fusion(x), kind=kCustom, calls=sorting
      ROOT r = f32[] custom-call(f), custom_call_target="k"
    }"""
    module = hlo_opt.parse(text)
    module.platform = "gpu"
    assert block(module) // (4 * 65536) == 2
