"""The extract pass."""

import random

import pytest
from support import TESTDATA, entry, hlo_opt_command
from support.random_modules import random_module

import hlo_opt

GRAPH = TESTDATA / "canonical" / "graph.hlo"
DEVICES = TESTDATA / "canonical" / "devices.hlo"


def extracted(source, options):
    module = hlo_opt.parse(source) if isinstance(source, str) else hlo_opt.load(source)
    hlo_opt.optimize(module, f"extract:{options}")
    return hlo_opt.parse(hlo_opt.to_text(module))


def contents(module):
    return {member.name: member.opcode for member in module.entry.instructions}


@pytest.mark.parametrize(
    "depth, expected",
    [
        (":depth=0", {"b": "parameter", "c": "tanh"}),
        (":depth=1", {"a": "parameter", "b": "abs", "c": "tanh"}),
        ("", {"x": "parameter", "a": "negate", "b": "abs", "c": "tanh"}),
    ],
)
def test_depth(depth, expected):
    lines = "x = f32[] parameter(0)", "a = negate(x)", "b = abs(a)", "c = tanh(b)", "d = sine(c)"
    module = extracted(entry("\n".join(lines)), f"root=%c{depth}")
    assert (contents(module), module.entry.root.name) == (expected, "c")


def test_inside_a_loop_each_array_that_is_read_is_a_parameter():
    module = extracted(GRAPH, "root=step/out")
    assert [p.shape.text for p in module.entry.parameters] == ["s32[]", "f32[4]{0}"]
    assert len(module.computations) == 1
    assert "get-tuple-element" not in contents(module).values()


def test_a_whole_tuple_is_rebuilt_and_callees_come_along():
    module = extracted(GRAPH, "root=loop:depth=0")
    assert list(contents(module).values()) == ["constant", "constant", "tuple", "while"]
    assert {c.name for c in module.computations} == {"step", "goes_on", "main.3"}


CONSTANTS = """
f {
  p = f32[4] parameter(0)
  q = f32[] parameter(1)
  two = f32[4] broadcast(q), dimensions={}
  ROOT scaled = multiply(p, two)
}
step {
  state = (f32[], f32[]) parameter(0)
  total = get-tuple-element(state), index=0
  rate = get-tuple-element(state), index=1
  grown = multiply(total, rate)
  ROOT next = tuple(grown, rate)
}
goes_on {
  state = (f32[], f32[]) parameter(0)
  ROOT never = pred[] constant(false)
}
ENTRY main {
  x = f32[4] parameter(0)
  two = f32[] constant(2)
  twos = f32[4] broadcast(two), dimensions={}
  power = power(x, twos)
  weights = f32[4] constant({...})
  weighted = multiply(x, weights)
  fused = f32[4] fusion(x, two), kind=kLoop, calls=f
  first = tuple(two, two)
  ROOT loop = while(first), condition=goes_on, body=step
}"""


@pytest.mark.parametrize(
    ("options", "argument", "result"),
    [
        ("root=power:depth=0", [1, -2, 3, 4], [1, 4, 9, 16]),
        ("root=scaled", [1, -2, 3, 4], [2, -4, 6, 8]),
        ("root=grown", 5, 10),  # only the slot that the loop never changes is a constant
    ],
)
def test_constants_stay_constants(options, argument, result):
    assert hlo_opt.evaluate(extracted(CONSTANTS, options), argument).tolist() == result


def test_a_hidden_constant_that_is_cut_off_has_no_value_to_keep():
    assert contents(extracted(CONSTANTS, "root=weighted:depth=0"))["weights"] == "parameter"


def test_a_token_is_made_afresh_and_lost_control_edges_go():
    module = extracted(GRAPH, "root=log_y:depth=0")
    assert contents(module) == {"y": "parameter", "tok": "after-all", "log_y": "outfeed"}
    assert not module.entry.root.control_predecessors


def test_the_header_fits_the_new_entry():
    assert "input_output_alias" not in extracted(GRAPH, "root=first").attributes
    module = extracted(DEVICES, "root=product")
    assert set(module.attributes) == {"entry_computation_layout", "num_partitions"}
    assert module.attributes["entry_computation_layout"] == module.entry.program_shape
    sequence = module.schedule.sequence(module.entry)
    assert [member.name for member in sequence] == ["x", "once", "twice", "product"]


@pytest.mark.parametrize("root", ["begun", "ended"])
def test_an_async_pair_stays_whole(root):
    module = extracted(DEVICES, f"root={root}:depth=0")
    assert contents(module) == {"v": "parameter", "begun": "async-start", "ended": "async-done"}


def test_parameters_keep_their_order():
    lines = "y = f32[] parameter(1)", "x = f32[] parameter(0)", "d = subtract(x, y)", "n = abs(d)"
    module = extracted(entry("\n".join(lines)), "root=d")
    assert [parameter.name for parameter in module.entry.parameters] == ["x", "y"]


@pytest.mark.parametrize(
    "options, message",
    [
        ("", "needs an instruction"),
        (":root=secnod", "no instruction 'secnod'; did you mean 'second'?"),
        (":root=stepp/i", "no computation 'stepp'; did you mean 'step'?"),
        (":root=out", "such as step/out, main.3/out"),
    ],
)
def test_a_root_that_is_not_one_instruction(options, message):
    result = hlo_opt_command(f"--passes=extract{options}", GRAPH)
    assert (result.returncode, result.stdout) == (1, "")
    assert message in result.stderr


def test_random_roots_give_valid_modules(jaxlib):
    for seed in range(30):
        chance = random.Random(seed)
        module = random_module(chance)
        root = chance.choice([m for c in module.computations for m in c.instructions])
        depth = chance.choice(["", ":depth=0", ":depth=2"])
        hlo_opt.optimize(module, f"extract:root={root.name}{depth}")
        assert all(parameter.shape.is_array for parameter in module.entry.parameters), seed
        assert root.name in jaxlib.reprint(hlo_opt.to_text(module)), seed
