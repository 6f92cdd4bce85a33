"""No pass breaks a module whose layouts, copies and order a compiler has settled."""

from dataclasses import dataclass

import pytest
from support import TESTDATA, entry

import hlo_opt
from hlo_opt.analysis.legality import hazards_of

COMPILED = TESTDATA / "compiled"
SCHEDULED = "HloModule m, is_scheduled=true"
DONATED = SCHEDULED + ", input_output_alias={ {0}: (0, {}, may-alias) }"
ALGORITHMS = "best", "xla", "list", "dfs", "post-order"
X = "x = f32[4] parameter(0)\n zero = s32[] constant(0)\n one = f32[1] constant({1})\n"


def after(passes, source):
    module = hlo_opt.load(COMPILED / source) if source.endswith(".hlo") else hlo_opt.parse(source)
    return module, hlo_opt.optimize(module, passes)[-1].facts


def order(module):
    return [instruction.name for instruction in module.schedule.sequence(module.entry)]


@dataclass(frozen=True)
class Edit(hlo_opt.Pass):
    name = "edit"
    change: object

    def run(self, module):
        self.change(module.entry)
        return hlo_opt.Outcome(True)


def bypass(name):
    return Edit(lambda main: main.replace(main[name], main[name].operands[0]))


def merge(old, new):
    return Edit(lambda main: main.replace(main[old], main[new]))


LAYOUT = "HloModule m, entry_computation_layout={(f32[4]{0})->f32[4]{0}}"
NEGATE = "f { p = f32[4] parameter(0)  ROOT n = f32[4] negate(p) }"
FUSION = "f32[4] fusion(x), kind=kLoop, calls=f"


@pytest.mark.parametrize(
    ("text", "stage", "platform"),
    [
        (entry(X + "ROOT y = negate(x)"), "lowered", None),
        (entry(X + "ROOT y = negate(x)", SCHEDULED), "compiled", None),
        (entry(X + "ROOT y = copy(x)", LAYOUT), "compiled", None),
        (entry(X + "c = copy(x)\n ROOT y = negate(c)", LAYOUT), "lowered", None),
        (entry(X + "copy.1 = copy(x)\n ROOT y = negate(copy.1)", LAYOUT), "compiled", None),
        (entry(X + f"ROOT y = {FUSION}", before=NEGATE), "compiled", None),
        (entry(X + f"ROOT wrapped_negate = {FUSION}", LAYOUT, NEGATE), "compiled", "cpu"),
        (entry(X + f"ROOT loop_negate_fusion = {FUSION}", LAYOUT, NEGATE), "compiled", "gpu"),
        (entry(X + "ROOT y = f32[4]{0:T(128)} bitcast(x)"), "compiled", "tpu"),
        (
            entry(X + 'ROOT y = f32[4] custom-call(x), custom_call_target="Sharding"', SCHEDULED),
            "lowered",
            None,
        ),
    ],
)
def test_stage_and_platform(text, stage, platform):
    module = hlo_opt.parse(text)
    assert (module.stage, module.platform) == (stage, platform)


def test_our_own_schedule_compiles_nothing():
    module, _ = after("schedule,simplify", entry(X + "c = copy(x)\n ROOT y = negate(c)"))
    assert (module.stage, order(module)) == ("lowered", ["x", "y"])


TWICE = "a = sine(x)\n b = sine(x)\n"
KEPT = {
    "merged_copies.hlo": "written in place",
    "merged_fusions.hlo": "written in place",
    "cse_layout_result.hlo": "layout",
    "two_pins.hlo": "mutable buffer",
    entry(X + TWICE + "ROOT t = tuple(a, b)", SCHEDULED): "separate output",
    # The survivor would be read after the update.
    entry(
        X
        + "a = sine(x)\n u = dynamic-update-slice(a, one, zero)\n b = sine(x)\n ROOT y = add(u, b)",
        SCHEDULED,
    ): "written in place",
    # The update would overwrite the survivor.
    entry(
        X + TWICE + "u = dynamic-update-slice(b, one, zero)\n ROOT y = add(u, a)", SCHEDULED
    ): "written in place",
    entry(
        X + "a = f32[4]{0:S(1)} sine(x)\n b = f32[4]{0:S(1)} sine(x)\n ROOT y = f32[4] add(a, b)",
        SCHEDULED,
    ): "memory space",
    entry(
        X + "ROOT y = f32[4] fusion(x), kind=kCustom, calls=f",
        before="f { x = f32[4] parameter(0)\n" + TWICE + "ROOT y = add(a, b) }",
    ): "kernel",
    entry(
        X + "ROOT y = (f32[4], f32[4]) fusion(x), kind=kLoop, calls=f",
        before="f { x = f32[4] parameter(0)\n" + TWICE + "ROOT y = tuple(a, b) }",
    ): "kernel",
}


@pytest.mark.parametrize(("source", "reason"), KEPT.items(), ids=range(len(KEPT)))
def test_a_duplicate_stays_and_the_statistics_say_why(source, reason):
    assert after("cse", source)[1] == {f"kept for {reason}": 1}
    assert "merged" not in after("simplify", source)[1]


def test_the_statistics_name_labels_and_effects():
    facts = after("cse", "kept_duplicates.hlo")[1]
    assert facts == {"kept for channel_id": 1, "kept for side effect": 1}


def test_duplicates_that_nothing_overwrites_still_merge():
    text = entry(X + TWICE + "c = sine(x)\n d = cosine(a)\n ROOT t = tuple(d, b, c)", SCHEDULED)
    module, facts = after("cse", text)
    assert facts == {"merged": 1, "kept for separate output": 1}
    assert [operand.name for operand in module.entry.root.operands] == ["d", "a", "c"]


def test_equal_iotas_that_are_two_outputs_stay_two():
    iota = "f32[4] iota(), iota_dimension=0"
    text = entry(f"a = {iota}\n b = {iota}\n ROOT t = tuple(a, b)", SCHEDULED)
    assert after("cse", text)[1] == {"kept for no operands": 1}


def test_a_fusion_that_works_in_place_keeps_its_parameters():
    body = """f { p = f32[4] parameter(0)  q = f32[4] parameter(1)  i = s32[] constant(0)
    head = f32[1] slice(q), slice={[0:1]}  ROOT u = dynamic-update-slice(p, head, i) }"""
    lines = """c = copy(x)  a = f32[4] bitcast(c)  b = f32[4] bitcast(c)
    ROOT y = f32[4] fusion(a, b), kind=kLoop, calls=f"""
    module, facts = after("cse", entry(X + lines, SCHEDULED, body))
    assert (facts, len(module.entry.root.operands)) == ({"merged": 1}, 2)


def test_the_last_writer_of_a_mutable_buffer_is_not_dead():
    text = (
        (COMPILED / "two_pins.hlo").read_text().replace("(f32[4], f32[4]) tuple(a, c)", "tuple(a)")
    )
    assert after("dce", text)[1] == {}


def test_each_call_in_a_compiled_module_keeps_its_own_computation():
    callees = NEGATE + NEGATE.replace("f {", "g {")
    text = entry(
        X + "a = call(x), to_apply=f\n b = call(a), to_apply=g\n ROOT y = f32[4] bitcast(b)",
        before=callees,
    )
    assert after("computation-deduplicator", text)[1] == {}


def test_calls_that_are_too_many_to_follow_may_overwrite_anything():
    callees = f"f0 {{ {X} ROOT u = dynamic-update-slice(x, one, zero) }}" + "".join(
        f"f{n} {{ x = f32[4] parameter(0)  a = call(x), to_apply=f{n - 1}"
        f"  ROOT b = call(a), to_apply=f{n - 1} }}"
        for n in range(1, 20)
    )
    lines = "s = copy(x)\n a = call(s), to_apply=f19\n c = sine(x)\n d = sine(x)\n"
    lines += "u = call(c), to_apply=f0\n v = add(a, u)\n ROOT y = add(v, d)"
    assert after("cse", entry(X + lines, SCHEDULED, callees))[1] == {"kept for written in place": 1}


def test_dropping_a_schedule_leaves_its_order_as_the_written_one():
    module = hlo_opt.parse(entry(X + TWICE + "ROOT y = add(a, b)", SCHEDULED))
    names = ["one", "zero", "x", "b", "a", "y"]
    module.schedule.set_sequence(module.entry, [module.entry[name] for name in names])
    hlo_opt.optimize(module, "deschedule")
    assert [instruction.name for instruction in module.entry.instructions] == names


def test_dropping_a_schedule_ties_each_read_before_its_overwrite():
    module, _ = after("deschedule", "xla_order_in_place.hlo")
    assert module.entry["w"].control_predecessors == (module.entry["old"],)
    assert hazards_of(module) == []


def test_inlined_instructions_keep_the_written_place_of_their_call():
    lines = X + "a = sine(x)  r = call(a), to_apply=f  u = dynamic-update-slice(a, one, zero)"
    text = entry(lines + "  b = f32[4] bitcast(u)  ROOT y = add(b, r)", before=NEGATE)
    opcodes = [
        instruction.opcode for instruction in after("call-inliner", text)[0].entry.instructions
    ]
    assert opcodes.index("negate") < opcodes.index("dynamic-update-slice")


def test_extract_may_cut_an_update_off_from_its_copy():
    assert after("extract:root=a:depth=0", "merged_copies.hlo")[1]["parameters"] == 1


def test_two_reads_of_one_fusion_output_stay_two_outputs():
    body = "f { p = f32[4] parameter(0)  n = negate(p)  ROOT t = tuple(n, n) }"
    lines = """both = (f32[4], f32[4]) fusion(x), kind=kLoop, calls=f
    a = get-tuple-element(both), index=0
    b = get-tuple-element(both), index=1
    ROOT t = tuple(a, b)"""
    assert after("cse", entry(X + lines, SCHEDULED, body))[1] == {}


@pytest.mark.parametrize(
    "lines",
    [
        "n = negate(x)\n m = negate(n)\n ROOT t = tuple(m)",  # the argument itself
        "c = f32[4] constant({1,2,3,4})\n n = negate(c)\n ROOT t = tuple(n)",  # a constant
        "a = sine(x)\n n = negate(a)\n m = negate(n)\n u = dynamic-update-slice(m, one, zero)\n"
        "ROOT t = add(u, a)",
        "a = sine(x)\n n = negate(a)\n u = dynamic-update-slice(a, one, zero)\n m = negate(n)\n"
        "ROOT t = add(u, m)",
    ],
)
def test_a_rewrite_that_would_share_storage_is_not_made(lines):
    assert "rewritten" in after("simplify", entry(X + lines))[1]
    assert "rewritten" not in after("simplify", entry(X + lines, SCHEDULED))[1]


@pytest.mark.parametrize(("platform", "opcode"), [(None, "reshape"), ("cpu", "broadcast")])
def test_a_known_back_end_gets_no_step_that_it_has_no_kernel_for(platform, opcode):
    module = hlo_opt.parse(entry(X + "ROOT y = f32[4,1] broadcast(x), dimensions={0}", SCHEDULED))
    module.platform = platform
    hlo_opt.optimize(module, "algsimp")
    assert module.entry.root.opcode == opcode


LOOP = """
test { s = (f32[4], s32[]) parameter(0)  ROOT go = pred[] constant(false) }
step {
  s = (f32[4], s32[]) parameter(0)
  v = get-tuple-element(s), index=0
  i = get-tuple-element(s), index=1
  w = sine(v)
  ROOT next = tuple(w, i)
}"""
LOOPED = X + "c = copy(x)\n s = tuple(c, zero)\n ROOT w = while(s), condition=test, body=step"
FLIPPED = X + "c = copy(x)\n r = reverse(c), dimensions={0}\n ROOT t = tuple(r)"
READ_FIRST = X + "r = sine(x)\n u = dynamic-update-slice(x, one, zero)\n ROOT t = tuple(u, r)"
SHIFT = """f { t = f32[4] parameter(0)  s = f32[4] parameter(1)  i = s32[] constant(1)
v = f32[3] slice(s), slice={[0:3]}  ROOT d = dynamic-update-slice(t, v, i) }"""
SHIFTED = X + "a = sine(x)  c = copy(a)  ROOT w = f32[4] fusion(c, a), kind=kLoop, calls=f"
TWO_SLOTS = (
    X + 'c = copy(x)  d = copy(x)  w = (f32[4], f32[4]) custom-call(c, d), custom_call_target="t",'
    " output_to_operand_aliasing={{0}: (0, {}), {1}: (1, {})}"
)
TURNED = "m = f32[2,2]{1,0} parameter(0)  c = f32[2,2]{0,1} copy(m)\n"
BRANCH = "f { p = f32[2,2]{0,1} parameter(0)  ROOT n = f32[2,2]{0,1} negate(p) }"
BRANCHES = "i = s32[] constant(0)  b = f32[2,2]{0,1} conditional(i, c), branch_computations={f}"
NEAR = (
    X + "n = f32[4]{0:S(1)} sine(x)  c = f32[4] copy(n)  y = f32[4] fusion(c), kind=kLoop, calls=f"
)
READ_AGAIN = Edit(
    lambda main: main.replace(
        main["r"], hlo_opt.Builder(main).add(main["x"], main["u"], name="late")
    )
)


@pytest.mark.parametrize(
    ("source", "edit", "message"),
    [
        ("merged_copies.hlo", merge("c2", "c1"), "'b' writes to 'c1' after 'a' has overwritten it"),
        ("merged_copies.hlo", bypass("c1"), "'a' overwrites 'x', which is a constant or an arg"),
        (
            entry(X + TWICE + "ROOT t = tuple(a, b)", SCHEDULED),
            merge("b", "a"),
            "returns 'a' twice",
        ),
        (entry(X + "ROOT c = copy(x)", SCHEDULED), bypass("c"), "returns 'x' itself"),
        ("cse_layout_result.hlo", merge("columns", "rows"), "'r' takes 'rows' in another layout"),
        (entry(SHIFTED, SCHEDULED, SHIFT), bypass("c"), "'w' overwrites 'a' while it reads it"),
        (entry(TWO_SLOTS, SCHEDULED), merge("d", "c"), "'w' writes two results into one buffer"),
        (entry(TURNED + "b = f32[4] bitcast(c)", SCHEDULED), bypass("c"), "'b' now gets 'm' in"),
        (entry(TURNED + BRANCHES, SCHEDULED, BRANCH), bypass("c"), "'b' takes 'm' in another lay"),
        (entry(NEAR, SCHEDULED, NEGATE), bypass("c"), "'y' takes 'n' from another memory space"),
        (entry(LOOPED, SCHEDULED, LOOP), bypass("c"), "'w' overwrites 'x'"),
        (entry(FLIPPED, DONATED), bypass("c"), "'r' overwrites 'x' while it reads it"),
        (entry(READ_FIRST, DONATED), READ_AGAIN, "'late' reads 'x' after 'u' has overwritten it"),
    ],
)
def test_the_storage_check_fails_a_users_pass(source, edit, message):
    with pytest.raises(hlo_opt.HloError, match="after pass 'edit'") as raised:
        after(edit, source)
    assert message in str(raised.value)


def test_without_a_schedule_a_read_must_be_tied_before_the_write():
    lines = """c = copy(x)
    d = copy(x)
    r = reverse(d), dimensions={0}
    u = dynamic-update-slice(c, one, zero)
    ROOT t = tuple(u, r)"""
    text = entry(X + lines)
    with pytest.raises(hlo_opt.HloError, match="nothing makes 'r' read 'c' before 'u' overw"):
        after(merge("d", "c"), text)


def test_a_hazard_that_came_with_the_module_fails_no_pass():
    callee = f"g {{ {X} ROOT u = dynamic-update-slice(x, one, zero) }}"
    text = entry(X + "y = call(x), to_apply=g\n ROOT z = add(x, y)", SCHEDULED, callee)
    assert hazards_of(hlo_opt.parse(text))
    assert after("call-inliner", text)[1] == {"inlined": 1}


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize("start", ["", "deschedule,"])
class TestEveryAlgorithm:
    @pytest.mark.parametrize("name", ["xla_order_in_place.hlo", "update_behind_reshape.hlo"])
    def test_a_read_stays_before_the_update(self, name, start, algorithm):
        names = order(after(f"{start}schedule:algorithm={algorithm}", name)[0])
        assert names.index("old") < names.index("w")

    def test_a_collective_stays_out_of_a_transfer(self, start, algorithm):
        source = "collective_between_send_recv.hlo"
        names = order(after(f"{start}schedule:algorithm={algorithm}", source)[0])
        assert names.index("g") < names.index("s")

    def test_no_other_memory_space_grows(self, start, algorithm):
        module, _ = after(f"{start}schedule:algorithm={algorithm}", "schedule_overfills_vmem.hlo")
        assert hlo_opt.memory(module).to_dict()["other_spaces"] == {"1": 100 << 20}

    def test_a_scheduling_group_stays_together(self, start, algorithm):
        group = 'frontend_attributes={_scheduling_group_id="0"}'
        lines = f"""a = f32[1000] iota(), iota_dimension=0, {group}
        b = f32[2000] iota(), iota_dimension=0, {group}
        c = f32[3000] iota(), iota_dimension=0
        {"".join(f"{n}1 = f32[1] slice({n}), slice={{[0:1]}} " for n in "abc")}
        ROOT t = tuple(a1, b1, c1)"""
        names = order(after(f"{start}schedule:algorithm={algorithm}", entry(lines, SCHEDULED))[0])
        assert names.index("b") == names.index("a") + 1


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_an_order_stays_if_the_peak_does_not_fall(algorithm):
    module, _ = after(f"schedule:algorithm={algorithm}", "schedule_no_gain.hlo")
    assert order(module) == order(hlo_opt.load(COMPILED / "schedule_no_gain.hlo"))


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_only_the_overlap_that_costs_memory_is_given_up(algorithm):
    def pair(name, size, work):
        return f"""{name} = f32[{size}] parameter({int(name == "big")})
        {name}_start = (f32[{size}], f32[{size}], u32[]) copy-start({name})
        {name}_work = f32[{work}] iota(), iota_dimension=0
        {name}_kept = f32[1] slice({name}_work), slice={{[0:1]}}
        {name}_done = f32[{size}] copy-done({name}_start)
        {name}_end = f32[1] slice({name}_done), slice={{[0:1]}}\n"""

    root = "ROOT t = tuple(small_kept, small_end, big_kept, big_end)"
    text = entry(pair("small", 10, 10) + pair("big", 1000, 1000) + root, SCHEDULED)
    with pytest.warns(hlo_opt.HloWarning, match="1 async pair, such as 'big_start'"):
        names = order(after(f"schedule:algorithm={algorithm}", text)[0])
    assert names.index("small_start") < names.index("small_work")
    assert names.index("small_kept") < names.index("small_done")


def bodies(module):
    sites = [site for computation in module.computations for site in computation.call_sites]
    return [site.callees[0] for site in sites if site.opcode == "fusion"]


def test_each_inlined_fusion_gets_a_body_of_its_own():
    module, _ = after("call-inliner", "inline_fusion_twice.hlo")
    assert len(set(bodies(module))) == 2


def test_a_file_whose_fusions_share_a_body_opens_with_one_for_each():
    module = hlo_opt.parse(
        entry(X + f"a = {FUSION}\n b = {FUSION}\n ROOT y = add(a, b)", before=NEGATE)
    )
    assert len(set(bodies(module))) == 2
    hlo_opt.verify(module)
    module.entry["b"].set_callees(module.entry["a"].callees)
    with pytest.raises(hlo_opt.HloError, match="has another caller"):
        hlo_opt.verify(module)


@pytest.mark.parametrize("passes", ["cse", "schedule", "flatten-call-graph"])
def test_no_pass_leaves_an_unused_instruction_in_a_fusion(passes):
    module = hlo_opt.load(COMPILED / "dead_in_fusion.hlo")
    with pytest.raises(hlo_opt.HloError, match="nothing uses 'dead'"):
        hlo_opt.verify(module)
    hlo_opt.optimize(module, passes)
    hlo_opt.verify(module)
    assert [instruction.name for instruction in module["f"].instructions] == ["p", "n"]
