"""The search and its cuts, with tests that are functions of a module."""

import itertools
import random
import time

import numpy as np
import pytest
from support import CHECKED_IN, entry
from support.random_modules import random_module

import hlo_opt
from hlo_opt.reduce.candidate import Candidate, seeded_arguments
from hlo_opt.reduce.search import Search, check_test
from hlo_opt.reduce.subsets import fewest
from hlo_opt.reduce.trials import Answer, Trials


class Predicate:
    """It sees each candidate as another tool would: read from its text, and verified."""

    reads_arguments, timeout = False, None

    def __init__(self, holds):
        self.holds, self.texts = holds, []

    def __call__(self, candidate, cancelled):
        self.texts.append(candidate.text)
        module = hlo_opt.parse(candidate.text)
        hlo_opt.verify(module)
        return Answer(bool(self.holds(module)))

    def close(self):
        pass


def reduced(source, holds, jobs=1, values=False):
    module = hlo_opt.parse(source) if isinstance(source, str) else source
    start = Candidate(module, (lambda: seeded_arguments(module, 0)) if values else None)
    trials = Trials(Predicate(holds), jobs)
    search = Search(start, trials, keeps_values=values)
    assert holds(module) and holds(hlo_opt.parse(search.run().text))
    trials.close()
    return search.best, trials


def opcodes(module, within=None):
    sites = [site for c in module.computations for site in c.call_sites if site.opcode == within]
    homes = [site.callees[0] for site in sites] if within else module.computations
    return [instruction.opcode for home in homes for instruction in home.instructions]


def has(*texts):
    return lambda module: all(text in hlo_opt.to_text(module) for text in texts)


def test_each_candidate_verifies_and_the_result_passes():
    texts, sizes = [], []
    for seed in range(12):
        chance = random.Random(seed)
        module = random_module(chance)
        if seed % 3 == 0:
            hlo_opt.optimize(module, "schedule:algorithm=xla")
        places = None, "while", "fusion", "conditional", "call"
        facts = sorted({(place or "", op) for place in places for op in opcodes(module, place)})
        wanted = chance.sample(facts, 2)
        best, trials = reduced(module, lambda m, w=wanted: all(o in opcodes(m, p) for p, o in w))
        texts += trials.test.texts
        sizes.append(best.module.instruction_count)
    assert len(texts) > 250 and np.median(sizes) <= 10


@pytest.mark.parametrize(
    ("name", "within", "opcode", "smallest"),
    [
        ("jax/gpt_scan_remat.before", None, "rsqrt", 2),
        ("jax/lstm.cpu", "fusion", "tanh", 4),
        ("accelerators/lstm.gpu", "while", "custom-call", 6),
        ("accelerators/offloading.tpu", None, "copy-done", 3),
    ],
)
def test_real_modules_come_near_the_smallest(name, within, opcode, smallest):
    module = hlo_opt.load(CHECKED_IN / f"{name}.hlo.gz")
    best, trials = reduced(module, lambda m: opcode in opcodes(m, within))
    assert smallest <= best.module.instruction_count <= smallest + 5
    assert trials.count < 150
    assert not any(word in best.text for word in ("metadata", ".py", "jit_", "is_scheduled"))


def test_several_jobs_give_the_same_result():
    """Even where the test is no simple function of what a module holds, and takes any time."""

    def holds(module):
        time.sleep(random.random() / 500)
        return "log" in opcodes(module, "while") and module.instruction_count % 5 != 2

    one, four = (reduced(LOOP, holds, jobs)[0] for jobs in (1, 4))
    assert one.text == four.text


DONATING = entry(
    """
    p = (f32[8,4], f32[8,4], s32[]) parameter(0)
    a = get-tuple-element(p), index=0
    b = get-tuple-element(p), index=1
    c = sine(a)
    d = tanh(b)
    ROOT t = tuple(c, d)""",
    "HloModule m, input_output_alias={ {0}: (0, {0}), {1}: (0, {1}) }, entry_computation_layout="
    "{((f32[8,4], f32[8,4]{0,1}, s32[]))->(f32[8,4], f32[8,4]{0,1})}",
)


def test_an_alias_and_a_layout_follow_their_array():
    best, _ = reduced(DONATING, has("tanh", "input_output_alias", "{0,1}"))
    assert best.text.partition("\n")[0] == (
        "HloModule reduced, input_output_alias={ {}: (0, {}, may-alias) },"
        " entry_computation_layout={(f32[1,1]{0,1})->f32[1,1]{0,1}}"
    )


def test_a_tuple_parameter_stays_if_it_is_needed():
    best, _ = reduced(DONATING, has("tanh", "get-tuple-element("))
    assert [p.shape.plain.text for p in best.module.entry.parameters] == ["(f32[1,1])"]


PRIVATE = entry(
    """
    secret_x = f32[8] parameter(0), sharding={devices=[2]<=[2] metadata={op_name="secret"}}
    secret_w = f32[20] constant({7,7,7,7,7,7,7,7,7,7,7,7,7,7,7,7,7,7,7,7})
    secret_y = f32[8] custom-call(secret_x, secret_w), custom_call_target="secret_kernel",
      backend_config="/secret/path", frontend_attributes={secret="1", wanted="2"},
      metadata={op_name="secret/wanted" source_file="/secret/a.py" source_line=3}
    ROOT secret_z = tanh(secret_y)""",
    "HloModule secret, is_scheduled=true, num_partitions=2",
)


@pytest.mark.parametrize(
    "needed",
    ["[20]", "secret_y", "secret_kernel", "/secret/path", "secret/wanted", "wanted=", "devices="],
)
def test_only_what_the_test_needs_is_published(needed):
    best, _ = reduced(PRIVATE, has(needed, "custom-call("))
    rest = best.text.replace(needed, "")
    assert "secret" not in rest and "7" not in rest and "is_scheduled" not in rest


MESHES = entry(
    """
    x = f32[8] parameter(0), sharding={mesh['secret'=2,'secret_too'=2], [{'secret_too', ?}]}
    ROOT y = f32[16] all-gather(x), dimensions={0}, channel_id=1, use_global_device_ids=true,
      replica_groups=mesh['secret'=2,'secret_too'=2] {'secret_too'}""",
    "HloModule m, num_partitions=4",
)


def test_the_axes_of_a_mesh_are_numbered():
    best, _ = reduced(MESHES, has("all-gather(", "?"))
    mesh = "mesh['axis_0'=2,'axis_1'=2]"
    assert f"{mesh} {{'axis_1'}}" in best.text and f"{mesh}, [{{'axis_1', ?}}]" in best.text
    assert "secret" not in best.text


def test_of_the_stack_tables_only_the_needed_names_stay():
    module = hlo_opt.load(CHECKED_IN / "jax/lstm.cpu.hlo.gz")
    tables = module.stack_tables
    needed = tables.function_names[-1]
    best, _ = reduced(module, has(f'"{needed}"', "stack_frame_id"))
    names = *tables.file_names, *tables.function_names
    assert [name for name in names if f'"{name}"' in best.text] == [needed]


def test_a_schedule_and_its_order_stay_if_they_are_needed():
    lines = (
        "x = f32[4] parameter(0)",
        "c = sine(x)",
        "n = abs(x)",
        "b = tanh(x)",
        "ROOT t = add(b, c)",
    )
    source = entry("\n".join(lines), "HloModule m, is_scheduled=true")
    best, _ = reduced(source, has("is_scheduled", "sine(", "tanh("))
    assert opcodes(best.module) == ["parameter", "sine", "tanh", "tuple"]


def test_sizes_that_depend_on_others_follow_them():
    source = entry("""
        x = f32[6,10] parameter(0)
        flat = f32[60] reshape(x)
        twice = f32[120] concatenate(flat, flat), dimensions={0}
        ROOT part = f32[7] slice(twice), slice={[100:114:2]}""")
    whole = opcodes(hlo_opt.parse(source))
    best, _ = reduced(source, lambda m: opcodes(m) == whole and has("f32[6,")(m))
    shapes = [i.shape.plain.text for i in best.module.entry.instructions]
    assert shapes == ["f32[6,1]", "f32[6]", "f32[12]", "f32[1]"]


def test_operands_that_are_not_needed_go():
    lines = [f"p{n} = f32[{n + 1}] parameter({n})" for n in range(30)]
    lines += [f"all = tuple({', '.join(f'p{n}' for n in range(30))})", "ROOT b = opt-barrier(all)"]
    best, _ = reduced(entry("\n".join(lines)), has("opt-barrier(", "f32[17]"))
    assert best.module.entry.root.shape.plain.text == "(f32[17])"


LOOP = """
step {
  s = (s32[], f32[4], f32[4]) parameter(0)
  i = get-tuple-element(s), index=0
  v = get-tuple-element(s), index=1
  w = get-tuple-element(s), index=2
  one = s32[] constant(1)
  j = add(i, one)
  e = exponential(v)
  l = log(e)
  u = sine(w)
  ROOT n = tuple(j, l, u)
}
goes_on {
  s = (s32[], f32[4], f32[4]) parameter(0)
  i = get-tuple-element(s), index=0
  end = s32[] constant(3)
  ROOT c = compare(i, end), direction=LT
}
ENTRY main {
  x = f32[4] parameter(0)
  zero = s32[] constant(0)
  y = negate(x)
  first = tuple(zero, y, x)
  ROOT loop = while(first), condition=goes_on, body=step
}"""


@pytest.mark.parametrize("within", [None, "while"])
def test_a_new_parameter_gets_the_value_that_flowed_there(within):
    best, _ = reduced(LOOP, lambda m: "log" in opcodes(m, within) and has("f32[4]")(m), values=True)
    (x,) = seeded_arguments(hlo_opt.parse(LOOP), 0)
    assert "exponential" not in best.text and "sine" not in best.text
    np.testing.assert_allclose(best.arguments[-1], np.exp(-x), 1e-6)
    result = hlo_opt.evaluate(best.module, *best.arguments)  # so the loop still ends
    assert np.isfinite(np.hstack(result if within else [result])).any()


def test_a_test_that_turns_flaky_does_not_lose_the_problem():
    """It passes once on a module without the problem."""
    lies = iter([True])
    holds = lambda m: "tanh" in opcodes(m) or next(lies, False)  # noqa: E731
    with pytest.warns(hlo_opt.HloWarning, match="flaky"):
        best, _ = reduced(DONATING, holds)
    assert opcodes(best.module) == ["parameter", "tanh"]


@pytest.mark.parametrize(
    ("answers", "message"),
    [([True], "passes on anything"), ([True, False], "flaky"), ([False, True], "flaky")],
)
def test_a_useless_test_is_refused(answers, message):
    given = itertools.cycle(answers)
    with pytest.raises(hlo_opt.HloError, match=message):
        check_test(Candidate(hlo_opt.parse(LOOP)), Trials(Predicate(lambda _: next(given))))


@pytest.mark.parametrize(
    ("needed", "most"), [([], 25), ([777], 35), ([3, 500, 990], 70), (range(200, 260), 160)]
)
def test_the_needed_items_are_found_in_few_tests(needed, most):
    asked = []

    def first(subsets):
        for position, subset in enumerate(subsets):
            asked.append(subset)
            if set(needed) <= set(subset):
                return position

    assert sorted(fewest(range(1000), first)) == list(needed)
    assert len(asked) <= most
