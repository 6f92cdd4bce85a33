"""How often a loop's body runs."""

import operator

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import entry, hlo_opt_command

import hlo_opt

DIRECTIONS = {
    name: getattr(operator, name.lower()) for name in ("LT", "LE", "GT", "GE", "EQ", "NE")
}
BELOW = "go = pred[] compare(i, n), direction=LT"
BELOW_AND_DATA = """below = pred[] compare(i, n), direction=LT
      same = pred[] compare(x, x), direction=EQ
      go = pred[] and(below, same)"""
KNOWN = ', backend_config={"known_trip_count":{"n":"%d"}}'
UP = "next = T[] add(i, one)"
HELPERS = """
increment { a = T[] parameter(0)  one = T[] constant(1)  ROOT b = T[] add(a, one) }
less { a = T[] parameter(0)  b = T[] parameter(1)  ROOT c = pred[] compare(a, b), direction=LT }
"""


def loop(start=0, bound=10, test=BELOW, update=UP, kind="s32", config="", main=None):
    """A loop on (i, n, x) whose body negates x, within a function `repeat` of that state."""
    state = """s = (T[], T[], f32[]) parameter(0)
      i = T[] get-tuple-element(s), index=0
      n = T[] get-tuple-element(s), index=1
      x = f32[] get-tuple-element(s), index=2
      one = T[] constant(1)"""
    bound_after = "m" if "m = " in update else "n"
    before = f"""{HELPERS}
    test {{ {state}\n {test} }}
    body {{ {state}\n {update}
      work = f32[] negate(x)
      ROOT t = tuple(next, {bound_after}, work) }}
    repeat {{
      i = T[] parameter(0)  n = T[] parameter(1)  x = f32[] parameter(2)
      s = tuple(i, n, x)
      ROOT loop = (T[], T[], f32[]) while(s), condition=test, body=body{config}
    }}"""
    values = [f"constant({v})" if v is not None else "parameter(1)" for v in (start, bound)]
    body = f"x = f32[] parameter(0)\n i = T[] {values[0]}\n n = T[] {values[1]}\n"
    body += main or "r = (T[], T[], f32[]) call(i, n, x), to_apply=repeat"
    return entry(body, before=before).replace("T[]", f"{kind}[]")


def report_of(text, **options):
    return hlo_opt.cost(hlo_opt.parse(text), **options).to_dict()


def trips(text, **options):
    report = report_of(text, **options)
    (count,) = (row["executions"] for row in report["instructions"] if row["name"] == "work")
    assert report["complete"] or count == 1
    return count if report["complete"] else None


@settings(max_examples=120)
@given(
    st.sampled_from(["s8", "u8"]),
    *[st.integers(0, 255)] * 2,
    st.sampled_from([1, 2, 3, 7, 100, -1, -2, -5]),
    st.sampled_from(sorted(DIRECTIONS)),
    st.booleans(),
)
def test_any_counter_agrees_with_running_it(kind, start, bound, step, direction, is_swapped):
    def wrap(n):
        return (n + 128) % 256 - 128 if kind == "s8" else n % 256

    values = [wrap(start + step * trip) for trip in range(257)]
    pairs = [(wrap(bound), value) if is_swapped else (value, wrap(bound)) for value in values]
    expected = next((n for n, pair in enumerate(pairs) if not DIRECTIONS[direction](*pair)), None)
    test = f"go = pred[] compare({'n, i' if is_swapped else 'i, n'}), direction={direction}"
    update = f"step = T[] constant({wrap(step)})\n next = T[] add(i, step)"
    assert trips(loop(wrap(start), wrap(bound), test, update, kind)) == expected


MANY = 10**9  # too many to simulate


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"bound": 10**18, "kind": "s64"}, 10**18),
        ({"start": 10}, 0),
        (
            {
                "start": MANY,
                "bound": 0,
                "kind": "u32",
                "test": "go = pred[] compare(i, n), direction=GT",
                "update": "down = T[] constant(4294967295)\n next = T[] add(down, i)",
            },
            MANY,
        ),
        (
            {
                "bound": MANY,
                "test": "c = T[] copy(i)\n go = pred[] fusion(c, n), kind=kLoop, calls=less",
                "update": "f = T[] fusion(i), kind=kLoop, calls=increment\n next = T[] copy(f)",
            },
            MANY,
        ),
        (
            {
                "bound": MANY,
                "update": "s1 = (T[], T[], u32[]) copy-start(i)\n d = T[] copy-done(s1)\n"
                " next = T[] call(d), to_apply=increment",
            },
            MANY,
        ),
        ({"bound": MANY, "test": "s1 = compare(i, n), direction=GE\n go = pred[] not(s1)"}, MANY),
        ({"bound": MANY, "test": "j = add(i, one)\n go = compare(j, n), direction=LT"}, MANY - 1),
        ({"bound": MANY, "update": f"{UP}\n m = T[] subtract(n, one)"}, MANY // 2),
        ({"start": 1, "bound": 1000, "update": "next = T[] add(i, i)"}, 10),
        ({"start": 0.5, "bound": 4, "kind": "f32"}, 4),
        ({"start": -200, "bound": -1, "update": "next = shift-right-arithmetic(i, one)"}, 8),
        ({"start": -200, "bound": 0, "update": "next = shift-right-logical(i, one)"}, 1),
        (
            {"kind": "u8", "start": 200, "bound": 255}
            | {"update": "next = shift-right-arithmetic(i, one)"},
            6,
        ),
        ({"bound": None}, None),
        ({"start": None}, None),
        ({"update": f"{UP}\n m = T[] convert(x)"}, None),
        ({"update": "d = T[] convert(x)\n next = T[] add(i, d)"}, None),
        ({"update": "next = T[] copy(i)"}, None),
        ({"bound": 2**31 - 1, "test": "go = pred[] compare(i, n), direction=LE"}, None),
        ({"bound": None, "config": ', backend_config={"known_trip_count":{"n":"7"}}'}, 7),
        ({"bound": None, "config": ', backend_config={"known_trip_count":{}}'}, 0),
        ({"config": ', backend_config={"known_trip_count":{"n":"-3"}}'}, 10),
        ({"config": KNOWN % 7}, 10),
        ({"config": KNOWN % 70}, 10),
        ({"test": BELOW_AND_DATA, "config": KNOWN % 7}, 7),
        ({"test": BELOW_AND_DATA, "config": KNOWN % 70}, None),
        ({"config": r', backend_config="{\"known_trip_count\":"'}, 10),
    ],
)
def test_trip_count(options, expected):
    assert trips(loop(**options)) == expected


def test_each_caller_passes_its_own_bound():
    main = """a = (T[], T[], f32[]) call(i, n, x), to_apply=repeat
    twice = T[] add(n, n)
    b = (T[], T[], f32[]) call(i, twice, x), to_apply=repeat"""
    assert trips(loop(main=main)) == 30


def test_a_loop_that_may_stop_early_is_unknown_with_its_bound():
    test = f"{BELOW}\n finite = pred[] is-finite(x)\n both = pred[] and(go, finite)"
    (unknown,) = report_of(loop(test=test))["unknown"]
    assert (unknown["instruction"], unknown["computation"]) == ("loop", "repeat")
    assert "at most 10" in unknown["reason"]


def test_an_assumed_count_fills_in_and_overrides():
    assume = {"trip_counts": {"loop": 33}}
    assert trips(loop(bound=None), assume=assume) == trips(loop(), assume=assume) == 33


def test_the_condition_runs_once_more_than_the_body():
    rows = report_of(loop())["instructions"]
    assert [row["executions"] for row in rows if row["name"] == "go"] == [11]


AT_A_LINE = ', metadata={source_file="/srv/app/solver.py" source_line=12}'


def test_an_unknown_loop_is_named_by_its_line():
    text = loop(bound=None, config=AT_A_LINE)
    assert report_of(text)["unknown"][0]["source"] == "/srv/app/solver.py:12"
    run = hlo_opt_command("--emit=cost", "--limit=flops=1e9", stdin=text)
    assert "loop in repeat at /srv/app/solver.py:12: its trip count" in run.stdout
    assert "%loop at /srv/app/solver.py:12: its trip count" in run.stderr


@pytest.mark.parametrize("line", ["/srv/app/solver.py:12", "app/solver.py:12", "solver.py:12"])
def test_a_count_may_be_assumed_for_a_line(line):
    for bound in None, 10:
        assert trips(loop(bound=bound, config=AT_A_LINE), assume={"trip_counts": {line: 33}}) == 33
    both = {"trip_counts": {"loop": 5, line: 33}}
    assert trips(loop(config=AT_A_LINE), assume=both) == 5


def test_a_loop_without_metadata_has_the_line_of_its_condition():
    text = loop(bound=None, test=BELOW + AT_A_LINE)
    assert trips(text, assume={"trip_counts": {"solver.py:12": 33}}) == 33


def with_a_known_loop(metadata):
    main = f"""ten = T[] constant(10)  s = tuple(i, ten, x)
      known = (T[], T[], f32[]) while(s), condition=test, body=body{metadata}
      r = (T[], T[], f32[]) call(i, n, x), to_apply=repeat"""
    return loop(bound=None, config=AT_A_LINE, main=main)


def test_a_line_leaves_the_known_loops_beside_an_unknown_one():
    assert trips(with_a_known_loop(AT_A_LINE), assume={"trip_counts": {"solver.py:12": 33}}) == 43


@pytest.mark.parametrize(
    ("line", "message"),
    [("solver.py:12", "could be /srv/app/"), ("olver.py:12", "it has loops at /srv/app/")],
)
def test_a_line_must_name_one_place(line, message):
    text = with_a_known_loop(AT_A_LINE.replace("app", "lib"))
    with pytest.raises(hlo_opt.HloError, match=message):
        report_of(text, assume={"trip_counts": {line: 1}})
