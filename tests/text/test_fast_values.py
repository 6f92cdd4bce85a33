"""Each of the fast reader's shortcuts gives what its grammar rule gives, or the same error."""

import random

import pytest
from support.damage import damaged

import hlo_opt
from hlo_opt.ir.literals import LONG_ELEMENTS
from hlo_opt.text import syntax
from hlo_opt.text.syntax.fast_values import FastValues, simple_fields
from hlo_opt.text.values.literals import read_literal, read_long_literal

SAMPLES = {
    "aliases": ["{ {0}: (0, {}, may-alias), {}: (12, {1}, must-alias) }"],
    "backend_config": ['{"a":{"b":[1,"}\\""]},"c":{}}', '"a\\"b\\n"', "{k = 1 : i64}"],
    "frontend_attributes": ['{a="x\\"y",b.c={"k":[1,"}"]},_d=""}'],
    "integer": ["0", "123456789012345678"],
    "ints": ["{}", "{3,0,12}"],
    "layout": ["{1,0}", "{2,0,1:T(8,128)S(1)}"],
    "literal": [
        "{1, -2.5e+3}",
        "{ { 1, inf }, { nan, -0 } }",
        "(1, 2)",
        "({1, 2}, 3)",
        "7",
        "{...}",
    ],
    "metadata": ['{op_name="a/b\\"c" source_line=12 stack_frame_id=3}', "{}"],
    "padding": ["1_2x-3_0_4", "0_0"],
    "program_shape": ["{(f32[2]{0}, /*index=1*/s32[])->(f32[2,3]{0,1}, pred[])}", "{()->u8[]}"],
    "record": ["{size=3x3 stride=2x1 pad=1_1x-1_0 lhs_dilate=1x2}", "{size=4 pad=3_0}"],
    "replica_groups": ["[2,4]<=[4,2]T(1,0)", "[1,8]<=[8]"],
    "shape": ["f32[2,3]{1,0}", "bf16[]", "(s32[4]{0}, /*index=1*/token[], u8[0])", "()"],
    "shapes": ["{f32[2,3]{1,0}, s32[], u8[4]}"],
    "sharding": [
        "{devices=[2,1,4]<=[4,2]T(1,0) last_tile_dim_replicate}",
        "{{replicated}, {manual}, /*index=2*/{devices=[2]<=[2]}}",
    ],
    "slice": ["{[0:4], [1:9:2]}"],
    "string": ['"a\\"b\\\\c\\n\\303\\251"', '""'],
    "word": ["%add.1-b", "kLoop"],
    "words": ["{%a, b.1,%c}"],
}
SCRAPS = [*" \t\n,(){}[]\"'%=/\\*-_.:<>019xeT", ", ", "/*c*/", "//", "->", "...", "9" * 19]
LITERAL_SHAPES = "f32[]", "f32[2]", "f32[2,2]", "c64[]", "(f32[2], f32[])"


def outcome(function, *arguments):
    try:
        return function(*arguments)
    except hlo_opt.HloError as error:
        return "error", error.message


def contents(literal):
    """A hidden literal equals only itself, so two readings are compared by what they hold."""
    held = literal.contents
    return literal.shape, [*map(contents, held)] if isinstance(held, tuple) else held


def meaning(parse, rule, text):
    value = parse(rule, text)
    if rule == "literal":  # the two may group the elements differently
        shapes = [syntax.parse("shape", shape) for shape in LITERAL_SHAPES]
        return [outcome(lambda s: contents(read_literal(s, value)), shape) for shape in shapes]
    if rule in ("backend_config", "frontend_attributes"):  # the grammar also says where it stands
        return value[1]
    if rule == "metadata" and parse is not syntax.parse:  # it is checked now, and decoded later
        value = simple_fields(text) or syntax.parse(rule, text)
    return dict(value) if rule == "metadata" else (value, type(value))


def test_each_shortcut_has_samples():
    assert SAMPLES.keys() == FastValues()._by_rule.keys()


@pytest.mark.parametrize("rule", SAMPLES)
def test_a_shortcut_agrees_with_its_rule(rule):
    rng, samples = random.Random(0), SAMPLES[rule]
    assert all(syntax.parse(rule, text) is not None for text in samples)
    slips = [damaged(rng.choice(samples), rng, SCRAPS) for _ in range(500)]
    for text in dict.fromkeys(samples + slips):
        fast = outcome(meaning, FastValues().parse, rule, text)
        assert fast == outcome(meaning, syntax.parse, rule, text), text


@pytest.mark.parametrize(
    ("shape", "row"),
    [("f32[{},2]", "{ 1.5, -inf }"), ("s8[{},2]", "{-3, 127}"), ("c64[{}]", "(1e+20, -0)")],
)
def test_the_reader_of_long_literals_agrees_with_the_grammar(shape, row):
    rng, count = random.Random(0), LONG_ELEMENTS // 2 if shape.startswith("f32") else 250
    shape, accepted = syntax.parse("shape", shape.format(count)), 0
    for _ in range(150):
        text = f"{{{damaged(f'{row}, ', rng, SCRAPS)}{', '.join([row] * (count - 1))}}}"
        fast = outcome(read_long_literal, shape, text)
        if fast is not None and accepted < 5:  # the grammar is slow on these
            accepted += 1
            assert fast == outcome(lambda t=text: read_literal(shape, syntax.parse("literal", t)))
    assert accepted == 5
