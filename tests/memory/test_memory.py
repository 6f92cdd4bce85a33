"""`peak_bytes`: the rules one by one, on modules small enough to count by hand."""

import random

import pytest
from support import TESTDATA, entry
from support.random_modules import random_module

import hlo_opt
from hlo_opt.memory.dataflow import Numbering, flatten
from hlo_opt.memory.footprint import Footprint
from hlo_opt.memory.live_ranges import MemoryModel
from hlo_opt.memory.peak import Peak

CASES = TESTDATA / "memory"
A = "f32[1000]"
ARRAY = 4000
DONATED = "HloModule test, input_output_alias={ {}: (0, {}) }"
# `touch(x)` updates an array in place.
TOUCH = "dynamic-update-slice({}, f32[1] constant({{1}}), s32[] constant(0))".format
NEVER = f"never {{ s = ({A}, {A}) parameter(0)  ROOT no = pred[] constant(false) }}"


def memory(text, **options):
    return hlo_opt.memory(hlo_opt.parse(text, **options)).to_dict()


def arrays(*lines, **options):
    """How many large arrays the peak holds. All else in these modules is a few scalars."""
    count, scalars = divmod(memory(entry("\n".join(lines), **options))["peak_bytes"], ARRAY)
    assert scalars < 100
    return count


def loop_body(first, second):
    return f"""{NEVER}
    body {{
      s = ({A}, {A}) parameter(0)
      a = {A} get-tuple-element(s), index=0
      b = {A} get-tuple-element(s), index=1
      c = {A} {first}
      d = {A} {second}
      ROOT t = ({A}, {A}) tuple(c, d)
    }}"""


def loop(first, second):
    return f"w = ({A}, {A}) while(tuple({first}, {second})), condition=never, body=body"


def test_the_given_order_is_judged_and_kept():
    module = hlo_opt.load(CASES / "schedule_fanout.hlo")
    text = hlo_opt.to_text(module)
    report = hlo_opt.memory(module).to_dict()
    assert (report["peak_bytes"], report["peak_instruction"]) == (1053696, "small_a")
    assert hlo_opt.to_text(module) == text
    order = [*"abcd", *(f"{size}_{n}" for n in "abcd" for size in ("big", "small")), "out"]
    module.schedule.set_sequence(module.entry, [module.entry[name] for name in order])
    assert hlo_opt.memory(module).peak_bytes == 270336


def test_a_merge_can_raise_the_peak():
    module = hlo_opt.load(TESTDATA / "cases" / "cse_raises_peak.hlo")
    before = hlo_opt.memory(module)
    hlo_opt.optimize(module, "cse")
    assert (before.peak_bytes, hlo_opt.memory(module).peak_bytes) == (265216, 526336)
    assert module.schedule is None


def test_the_source_is_the_users_line():
    report = memory((CASES / "stack_frames.hlo").read_text())
    assert (report["peak_bytes"], report["peak_instruction"]) == (1085440, "pooled")
    assert [
        (row["instruction"], row["kind"], row["bytes"], row["source"]) for row in report["live"]
    ] == [
        ("scores", "temporary", 1048576, "model.py:17"),
        ("x", "parameter", 16384, None),
        ("w", "parameter", 16384, None),
        ("u", "parameter", 2048, None),
        ("pooled", "output", 2048, "train.py:41"),
    ]


def test_tile_padding_counts():
    report = memory((CASES / "tiled_padding.hlo").read_text())
    assert (report["peak_bytes"], report["xla_peak_bytes"]) == (2162688, 98304)
    sizes = [(row["bytes"], row["unpadded_bytes"]) for row in report["live"]]
    assert sizes == [(2097152, 49152), (65536, 49152)]


def test_a_donated_buffer_that_a_loop_updates_counts_once():
    text = (CASES / "donated_loop.hlo").read_text()
    table, row = 1 << 20, 4096
    report = memory(text)
    # Four constants, the counter and the condition's answer.
    assert report["peak_bytes"] == table + row + 4 * 4 + 4 + 1
    assert report["aliased_bytes"] == report["output_bytes"] == table
    assert [r["kind"] for r in report["live"] if r["bytes"] == table] == ["parameter"]
    kept = memory(text.replace(", input_output_alias={ {}: (0, {}, may-alias) }", ""))
    assert (kept["peak_bytes"] - report["peak_bytes"], kept["aliased_bytes"]) == (table, 0)


@pytest.mark.parametrize(
    ("shape", "size"),
    [
        ("f32[3,5]", 60),
        ("f32[3,5]{1,0:T(8,128)}", 4096),
        ("f32[130,5]{0,1:T(8,128)}", 8 * 256 * 4),
        ("bf16[2,9,130]{2,1,0:T(8,128)(2,1)}", 2 * 16 * 256 * 2),
        ("f32[]{:T(128)}", 512),
        ("f32[5]{0:T(8,128)}", 4096),
        ("f32[2,7,8,11,10]{4,3,2,1,0:T(*,*,2,*,3)}", 112 * 111 * 4),
        ("f32[5]{0:T(4)L(16)}", 64),
        ("f32[5]{0:L(16)}", 20),
        ("s4[101]", 101),
        ("s4[101]{0:E(4)}", 51),
        ("s4[3,5]{1,0:T(8,128)(8,1)E(4)}", 512),
        ("f32[<=10]{0:M(16)}", 56),
        ("f32[0,5]{1,0:T(8,128)}", 0),
        ("token[]", 0),
        ("(f32[2], (s8[3], pred[]))", 12),
    ],
)
def test_sizes(shape, size):
    assert memory(entry(f"p = {shape} parameter(0)"))["parameter_bytes"] == size


def test_an_elementwise_result_overwrites_a_dying_temporary_but_not_a_parameter():
    p = f"p = {A} parameter(0)"
    assert arrays(p, "r = negate(negate(negate(p)))") == 2
    assert arrays(p, "r = reverse(negate(p)), dimensions={0}") == 3
    assert arrays(p, "r = negate(p)", header=DONATED) == 1
    assert arrays(p, "r = reverse(p), dimensions={0}", header=DONATED) == 2


def test_a_copy_onto_itself_is_free_unless_it_changes_the_layout():
    p = "p = f32[10,100]{1,0} parameter(0)"
    assert arrays(p, "r = f32[10,100]{1,0} copy(p)", header=DONATED) == 1
    assert arrays(p, "r = f32[10,100]{0,1} copy(p)", header=DONATED) == 2


def test_an_output_overwrites_what_came_out_of_a_tuple():
    pair = f'pair = ({A}, f32[]) custom-call(), custom_call_target="f"'
    assert arrays(pair, "x = get-tuple-element(pair), index=0", "r = negate(x)") == 1


def test_an_update_is_in_place_only_after_the_other_readers():
    x = f"x = {A} iota(), iota_dimension=0"
    update, read = f"y = {A} {TOUCH('x')}", "z = f32[1] slice(x), slice={[0:1]}"
    assert arrays(x, read, update, "r = tuple(y, z)") == 1
    assert arrays(x, update, read, "r = tuple(y, z)") == 2


def test_an_update_copies_what_it_may_not_overwrite():
    p, update = f"p = {A} parameter(0)", f"y = {A} {TOUCH('p')}"
    assert arrays(p, update) == 2
    assert arrays(p, update, header=DONATED) == 1
    assert arrays(f"p = {A} constant({{...}})", update) == 2
    assert arrays(p, f"y = {A} dynamic-update-slice(p, p, s32[] constant(0))", header=DONATED) == 2


def test_a_buffer_donor_is_paired_with_an_output_of_its_size():
    header = "HloModule test, buffer_donor={ (0, {}), (1, {}) }"
    body = f"p = {A} parameter(0)  q = f32[2] parameter(1)  r = negate(p)"
    report = memory(entry(body, header))
    assert (report["peak_bytes"], report["aliased_bytes"]) == (ARRAY + 8, ARRAY)


def test_every_output_has_storage_of_its_own():
    report = memory(entry(f"p = {A} parameter(0)  n = negate(p)  r = tuple(p, n, n)"))
    assert (report["peak_bytes"], report["output_bytes"]) == (4 * ARRAY, 3 * ARRAY)
    assert [row["kind"] for row in report["live"]] == ["parameter", "output", "output", "output"]
    assert arrays(f"p = {A} parameter(0)", header=DONATED) == 1


def test_loop_state_counts_once():
    x, y = (f"{name} = {A} iota(), iota_dimension=0" for name in "xy")
    assert arrays(x, y, loop("x", "y"), before=loop_body(TOUCH("a"), "negate(b)")) == 2
    not_in_place = loop_body("reverse(a), dimensions={0}", "negate(b)")
    assert arrays(x, y, loop("x", "y"), before=not_in_place) == 3


def test_one_array_in_two_slots_is_copied_if_either_changes():
    x, first = f"x = {A} iota(), iota_dimension=0", "r = get-tuple-element(w), index=0"
    for a, b, count in (
        (TOUCH("a"), TOUCH("b"), 2),
        (TOUCH("a"), "bitcast(b)", 2),
        ("bitcast(a)", "bitcast(b)", 1),
    ):
        assert arrays(x, loop("x", "x"), first, before=loop_body(a, b)) == count


def test_a_loop_takes_its_state_only_after_the_other_readers():
    x, y = (f"{name} = {A} iota(), iota_dimension=0" for name in "xy")
    read, root = "z = f32[1] slice(x), slice={[0:1]}", "r = tuple(w, z)"
    body = loop_body(TOUCH("a"), TOUCH("b"))
    assert arrays(x, y, read, loop("x", "y"), root, before=body) == 2
    assert arrays(x, y, loop("x", "y"), read, root, before=body) == 3


def test_state_that_the_body_reads_after_replacing_it_counts_twice():
    x, y = (f"{name} = {A} iota(), iota_dimension=0" for name in "xy")
    assert arrays(x, y, loop("x", "y"), before=loop_body("negate(a)", "add(a, b)")) == 3


@pytest.mark.parametrize("branches", ["touch, touch2", "touch, keep", "keep, touch"])
def test_only_one_branch_runs(branches):
    before = f"keep {{ p = {A} parameter(0) }}\n" + "".join(
        f"{name} {{ p = {A} parameter(0)  r = {A} {TOUCH('p')} }}\n" for name in ("touch", "touch2")
    )
    x = f"x = {A} iota(), iota_dimension=0"
    choice = f"c = {A} conditional(s32[] constant(0), x, x), branch_computations={{{branches}}}"
    assert arrays(x, choice, before=before) == 1
    assert arrays(x, choice, "r = tuple(c, x)", before=before) == 2


def test_a_later_branch_still_has_what_a_nested_branch_overwrote():
    def choice(branches):
        return f"r = {A} conditional(s32[] constant(0), p, p), branch_computations={{{branches}}}"

    p = f"p = {A} parameter(0)"
    before = f"""
        touch {{ {p}  r = {A} {TOUCH("p")} }}
        flip {{ {p}  r = reverse(p), dimensions={{0}} }}
        keep {{ {p} }}
        inner {{ {p}  {choice("touch, INNER")} }}"""
    for inner, outer, count in ("keep", "keep", 1), ("flip", "keep", 2), ("keep", "flip", 2):
        lines = f"p = {A} iota(), iota_dimension=0", choice(f"inner, {outer}")
        assert arrays(*lines, before=before.replace("INNER", inner)) == count


def test_an_async_pair_holds_its_operand_and_its_result_from_start_to_done():
    x, start = f"x = {A} iota(), iota_dimension=0", f"s = ({A}, {A}, u32[]) copy-start(x)"
    other = f"o = f32[1] slice({A} broadcast(f32[] constant(0))), slice={{[0:1]}}"
    done, root = f"d = {A} copy-done(s)", "r = tuple(d, o)"
    assert arrays(x, start, other, done, root) == 3
    assert arrays(x, start, done, other, root) == 2


def test_an_async_update_is_in_place_unless_another_reads_meanwhile():
    x = f"x = {A} iota(), iota_dimension=0  u = f32[1] constant({{1}})  i = s32[] constant(0)"
    start = f"s = (({A}, f32[1], s32[]), {A}, u32[]) dynamic-update-slice-start(x, u, i)"
    done, read = f"d = {A} dynamic-update-slice-done(s)", "z = f32[1] slice(x), slice={[0:1]}"
    assert arrays(x, read, start, done, "r = tuple(d, z)") == 1
    assert arrays(x, start, read, done, "r = tuple(d, z)") == 2


def test_each_memory_space_has_its_own_peak():
    report = memory(
        entry(f"""
        p = {A} parameter(0)
        host = {A}{{0:S(5)}} copy(p)
        twice = f32[2000]{{0:S(5)}} concatenate(host, host), dimensions={{0}}
        r = f32[2]{{0:S(1)}} slice(twice), slice={{[0:2]}}""")
    )
    assert (report["peak_bytes"], report["output_bytes"]) == (ARRAY, 0)
    assert report["other_spaces"] == {"1": 8, "5": 3 * ARRAY}


def test_the_header_places_parameters_and_outputs():
    header = f"HloModule test, entry_computation_layout={{({A}{{0:S(5)}})->{A}{{0:T(1024)}}}}"
    report = memory(entry(f"p = {A} parameter(0)  r = negate(p)", header))
    assert (report["peak_bytes"], report["other_spaces"]) == (4096, {"5": ARRAY})


def doubling_calls(depth):
    text = f"f0 {{ p = {A} parameter(0)  ROOT r = reverse(negate(p)), dimensions={{0}} }}\n"
    for n in range(1, depth + 1):
        call = f"to_apply=f{n - 1}"
        text += f"f{n} {{ p = {A} parameter(0) a = call(p), {call} b = call(a), {call} }}\n"
    return f"HloModule doubling\n{text}"


def test_a_computation_with_several_callers_counts_at_each():
    report = memory(doubling_calls(4))
    assert (report["peak_bytes"], report["calls_summarized"]) == (3 * ARRAY, False)


def test_calls_too_many_to_follow_give_an_estimate_and_say_so():
    report = memory(doubling_calls(60))
    assert report["calls_summarized"]
    assert report["peak_bytes"] == sum(row["bytes"] for row in report["live"])
    # A summary cannot tell that an operand dies inside the call, once for each level.
    assert 3 * ARRAY <= report["peak_bytes"] <= (3 + 60) * ARRAY


@pytest.mark.parametrize(
    "text", [doubling_calls(60), entry(f"p = {A} parameter(0)\nt = ({A}, {A}) tuple(p, p)")]
)
def test_usage_by_label_adds_up_with_unfollowed_calls_and_copied_outputs(text):
    peak = Peak(hlo_opt.parse(text))
    by_kind = peak.usage_by(lambda array: array.kind, range(len(peak.usage)))
    assert list(map(sum, zip(*by_kind.values(), strict=True))) == peak.usage
    assert by_kind["output"][-1] == peak.output_bytes
    assert set(by_kind["parameter"]) == {ARRAY}


def test_a_constant_is_stored_once_and_all_along():
    before = f"f {{ c = {A} constant({{...}})  r = f32[1] slice(c), slice={{[0:1]}} }}"
    calls = "a = call(), to_apply=f  b = call(), to_apply=f"
    assert arrays(calls, f"x = {A} iota(), iota_dimension=0", before=before) == 2


def test_the_peak_without_reuse_of_outputs():
    report = memory(
        entry(f"""
        x = {A} iota(), iota_dimension=0
        s = f32[] custom-call(x), custom_call_target="f"
        r = {A} broadcast(s), dimensions={{}}""")
    )
    assert (report["peak_bytes"], report["unlent_peak_bytes"]) == (ARRAY + 4, 2 * ARRAY + 4)


@pytest.mark.parametrize("sizes", ["?", f"{1 << 40},{1 << 40}"])
def test_an_array_without_bounds_gives_no_figure(sizes):
    report = memory(entry(f"p = f32[{sizes}] parameter(0)  r = negate(p)"))
    assert report["peak_bytes"] is report["xla_peak_bytes"] is None
    assert list(report) == list(memory(entry("p = f32[1] parameter(0)")))


@pytest.mark.parametrize(
    "header", ["input_output_alias={ {}: (3, {}) }", "buffer_donor={ (0, {2}) }"]
)
def test_a_donation_of_nothing_is_an_error(header):
    with pytest.raises(hlo_opt.HloError, match="not there"):
        memory(entry(f"p = {A} parameter(0)", f"HloModule test, {header}"), verify=False)


def shuffled(graph, rng):
    waiting = [
        {*graph.operands[n], *graph.control_predecessors.get(n, ())} for n in range(len(graph))
    ]
    order = []
    while len(order) < len(graph):
        done = set(order)
        order.append(rng.choice([n for n, w in enumerate(waiting) if n not in done and w <= done]))
    return order


@pytest.mark.parametrize("seed", range(120))
def test_no_order_gives_away_storage_that_is_still_to_be_read(seed):
    rng = random.Random(seed)
    model = MemoryModel(random_module(rng), Numbering())
    footprint, values = Footprint(model), model.values
    orders = {c: shuffled(frame.graph, rng) for c, frame in values.first_frames.items()}
    steps, starts, ends, gaps, old_values = footprint.ranges(orders)
    overwritten = {(old, starts[new]) for new, old in old_values.items()}
    assert len(overwritten) == len(old_values)
    same_as, usage = footprint.reuse.uses.same_as, footprint.usage(orders)
    for frame in values.frames:
        for number, instruction in enumerate(frame.graph.instructions):
            if number in frame.callees or instruction.opcode == "get-tuple-element":
                continue
            step = steps[frame.base + number]
            held = [frame.held[n] for n in (number, *frame.graph.operands[number])]
            touched = {same_as.get(value, value) for value in flatten(tuple(held))}
            stored = [v for v in touched if footprint.sizes[v] and (v, step) not in overwritten]
            for value in stored:
                assert starts[value] <= step <= ends[value]
                assert not any(v == value and first <= step <= last for v, first, last in gaps)
            assert usage[step] >= sum(footprint.sizes[value] for value in stored)


@pytest.mark.parametrize("width", [3, 300])
def test_each_output_of_a_fusion_overwrites_one_operand_that_dies(width):
    def listed(pattern, separator="\n"):
        return separator.join(pattern.format(n) for n in range(width))

    body = listed(f"p{{0}} = {A} parameter({{0}})  s{{0}} = sine(p{{0}})")
    before = f"f {{ {body}  t = tuple({listed('s{}', ', ')}) }}"
    made = listed(f"x{{}} = {A} iota(), iota_dimension=0")
    fusion = f"f = ({listed(A, ', ')}) fusion({listed('x{}', ', ')}), kind=kLoop, calls=f"
    assert arrays(made, fusion, before=before) == width
    assert arrays(made, fusion, "r = tuple(f, x0, x1)", before=before) == width + 2
