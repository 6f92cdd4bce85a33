"""Modules inside other text."""

import json

import pytest
from support import TESTDATA, corpus_files, entry, hlo_opt_command, text_of

import hlo_opt
from hlo_opt import HloError
from hlo_opt.api.reading import find_modules
from hlo_opt.formats import embedded

INPUT = TESTDATA / "input"
DUMP = (TESTDATA / "dumps" / "fit.dump-after.hlo").read_text()
SMALL = r"""HloModule small, entry_computation_layout={(f32[2]{0})->f32[2]{0}}

%f.1 (p: f32[2]) -> f32[2] {
  %p = f32[2]{0} parameter(0)
  ROOT %n = f32[2]{0} negate(%p)
}

ENTRY %main.2 (x: f32[2]) -> f32[2] {
  %x = f32[2]{0} parameter(0), metadata={op_name="x['é'] } HloModule in, a=\"b\"\n"}
  %c = f32[2]{0} call(%x), to_apply=%f.1
  ROOT %y = f32[2]{0} abs(%c)
}
"""
PBTXT = (TESTDATA / "protos" / "stored-0.1.pbtxt").read_text()


def prefixed(prefix, first=""):
    def form(text):
        lines = enumerate((first + text).splitlines(), 1)
        return "".join(f"{prefix.format(n=n)}{line}".rstrip() + "\n" for n, line in lines)

    return form


def logged(text):
    return f"step 1\n{text}I0102 03:04:05 loop.cc:7] done {{ok}}\n"


FORMS = {
    "title": lambda text: f"Here is HloModule small\nThe HloModule below, it's slow:\n\n{text}",
    "remark": lambda text: f'{text}\nflops = 8192\n%timeit f(x)\nNote (new): {{"a": 1}}',
    "json remark": lambda text: f'{text}{{"step": 1}}\n',
    "printed values": lambda text: f"{text}loss = Array(2.5, dtype=float32)\nsizes = {{\n}}\n",
    "printed json": lambda text: text + json.dumps({"flops": 1}, indent=1) + "\n",
    "page": lambda text: f"# Help\n\nSee:\n```text\n{text}```\nThanks!\n",
    "source": lambda text: f'const char* text = R"(\n{text.rstrip()})";\nint x;\n',
    "python": lambda text: f'text = """{text.rstrip()}"""\n',
    "glog": lambda text: logged(prefixed("I0102 03:04:{n:02}.1 {n:5} dump.cc:98] ")(text)),
    "glog, once": lambda text: logged(f"I0102 03:04:05.1 77 dump.cc:98] Module: {text}"),
    "words on the first line": prefixed("[rank0]: ", "Optimized: "),
    "ray": prefixed("\x1b[36m(worker pid=12, ip=10.0.0.1)\x1b[0m "),
    "ci": prefixed("2026-01-02T03:04:05.{n:07}Z "),
    "numbered": prefixed("{n:6}\t"),
    "mail": prefixed("> "),
    "pytest": prefixed("E       "),
    "repr": lambda text: f"Out[3]: {text!r}\n",
    "repr without quotes": lambda text: repr(text)[1:-1],
    "repr of an object": lambda text: f"Result(shape=(2, 3), text={text!r})\n",
    "json log": lambda text: json.dumps({"level": "it's I", "message": f"Module:\n{text}"}) + "\n",
}


def modules_of(text):
    return [found.read() for found in find_modules("in", text.encode())]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("clean", [DUMP, SMALL, PBTXT], ids=["dump", "small", "pbtxt"])
def test_each_form_reads_as_the_clean_text(clean, form):
    (wanted,) = map(hlo_opt.to_text, modules_of(clean))
    assert list(map(hlo_opt.to_text, modules_of(FORMS[form](clean)))) == [wanted]
    if clean is SMALL:
        twice = FORMS[form](clean) + "\n" + FORMS[form](clean)
        assert list(map(hlo_opt.to_text, modules_of(twice))) == [wanted, wanted]


@pytest.mark.filterwarnings("ignore::hlo_opt.HloWarning")
@pytest.mark.parametrize(
    "path", corpus_files("accelerators/lstm*", "jax-0.12/*.dump-*", "dumps-2022/*"), ids=str
)
def test_real_dumps_in_a_log(path):
    clean = text_of(path)
    if "ENTRY" in clean and len(clean) < 200_000:
        (module,) = modules_of(FORMS["glog"](clean))
        assert module.source.text.strip() == clean.strip()


@pytest.mark.parametrize("form", FORMS)
def test_an_error_has_its_place_in_the_file(form):
    text = FORMS[form](SMALL.replace("abs(%c)", "abs(%typo)"))
    with pytest.raises(HloError, match="'typo' is not defined") as caught:
        hlo_opt.parse(text)
    line = text.split("\n")[caught.value.line - 1]
    assert line[caught.value.column - 1 :].startswith("%typo")
    _, shown, caret = str(caught.value).split("\n")
    assert shown[len(caret) - 1 :].startswith("%typo")


@pytest.mark.parametrize("form", FORMS)
def test_a_module_that_is_cut_anywhere_is_refused(form):
    for length in range(SMALL.index("entry_") + 26, len(SMALL) - 1, 3):
        for after in "", FORMS[form](SMALL):
            with pytest.raises(HloError):
                modules_of(f"{FORMS[form](SMALL[:length] + chr(10))}\n{after}")


@pytest.mark.parametrize("quoted", [repr, json.dumps])
def test_each_quoted_module_of_a_line_is_found(quoted):
    names = [hlo_opt.parse(text).name for text in (DUMP, SMALL)]
    assert [m.name for m in modules_of(quoted({"old": DUMP, "new": SMALL}))] == names


def test_a_remark_that_looks_like_more_of_the_module_is_named():
    for text in SMALL, f"A title\n{SMALL}":
        line = text.count("\n") + 1
        with pytest.raises(HloError, match=f"if the module ends before line {line}, remove"):
            hlo_opt.parse(text + "config {\n  steps: 1\n}\n")


def test_a_log_without_a_module_says_so():
    with pytest.raises(HloError, match="no module was found in this text"):
        hlo_opt.parse("I0102 03:04:05 client.cc:590] device count: total=1\n")


def test_a_cut_in_a_log_is_named():
    with pytest.raises(HloError, match="truncated"):
        hlo_opt.parse(FORMS["glog"](SMALL.partition("  ROOT %y")[0]))
    with pytest.raises(HloError, match=r"print\(\) it"):
        hlo_opt.parse(repr(SMALL)[:260] + "...")


@pytest.mark.parametrize("start", ["%f.1 (", "  %p =", "ENTRY", "  %c =", "  ROOT %y"])
@pytest.mark.parametrize("form", ["glog", "remark"])
def test_a_module_whose_start_is_missing_is_refused(form, start):
    text = FORMS[form](SMALL[SMALL.index(start) :]) + "\n" + FORMS[form](SMALL)
    piece, whole = find_modules("in", text.encode())
    assert whole.read().name == "small"
    with pytest.raises(HloError, match="apart from its header"):
        piece.read()


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("  ROOT %y", "}\n  ROOT %y"),
        ("  ROOT %y", "step 2 done\n  ROOT %y"),
        ("ENTRY", "step 2 done\nENTRY"),
        ("ENTRY ", ""),
    ],
)
def test_nothing_within_a_module_is_skipped(old, new):
    with pytest.raises(HloError):
        hlo_opt.parse(logged(SMALL.replace(old, new)))


@pytest.mark.parametrize(
    "text",
    [
        "// CHECK: HloModule other\n" + SMALL + "// CHECK: ENTRY e {\n",
        "/*\nHloModule old\nENTRY e { }\n*/\n" + SMALL + "/* a\n b */",
        SMALL.replace("call(%x),", "call(%x), // HloModule m, a=b }\n") + "//",
        SMALL + "unused\n{\n c = f32[] constant(1) }",
        SMALL + "unused (a: f32[],\n b: f32[]) -> f32[] { a = f32[] parameter(0) }",
        'f { c = f32[] custom-call(), custom_call_target="t",\n'
        ' backend_config="HloModule m\\nENTRY e {\\n}" }',
    ],
)
def test_hlo_alone_is_read_whole(text):
    (found,) = find_modules("in", text.encode())
    assert (found.names, found.read().source.text) == ((), text)


def test_a_module_without_a_header_cannot_be_told_from_other_text():
    with pytest.raises(HloError, match="only if the module starts with HloModule"):
        hlo_opt.parse("My module:\n" + entry("c = f32[] constant(1)", header=""))


@pytest.mark.parametrize(
    ("name", "flops"),
    [
        ("log_prefix", [8192]),
        ("escaped_string", [8192]),
        ("torch_xla_saved_graphs", [8192, 12288]),
        ("debug_marker", [0]),
    ],
)
def test_the_files_that_users_have(name, flops):
    text = (INPUT / f"{name}.txt").read_text()
    for form in text, text.partition("\n")[2]:
        assert [hlo_opt.cost(m).to_dict()["totals"]["flops"] for m in modules_of(form)] == flops


def test_one_of_several_is_chosen_by_name_or_place():
    path = INPUT / "torch_xla_saved_graphs.txt"
    with pytest.raises(HloError, match=r"(?s)holds 2.*1: IrToHlo.5\n  2: IrToHlo.5"):
        hlo_opt.load(path)
    assert hlo_opt.load(path, module="2").entry.root.shape.elements[0].dimensions == (24, 8)
    with pytest.raises(HloError, match="no module matches 'jit_f'"):
        hlo_opt.load(path, module="jit_f")
    assert hlo_opt_command(path, "--module=1", "--limit=flops=9000").returncode == 0
    assert hlo_opt_command(path, "--limit=flops=9000").returncode == 3


def test_hlo_diff_pairs_the_modules_of_logs():
    graphs, log = INPUT / "torch_xla_saved_graphs.txt", INPUT / "log_prefix.txt"
    assert hlo_opt_command(graphs, graphs, entry_point="diff").stdout == "same programs\n"
    assert hlo_opt_command(graphs, log, entry_point="diff").returncode == 1
    assert hlo_opt_command(graphs, log, "--module=1", entry_point="diff").returncode == 0


def dumped(name, text, number=4):
    label = f"module_{number:04}.{name}.txt"
    return f"*** Begin {label} ***\n{text}\n*** End {label} ***\n"


def test_a_dump_to_standard_output_has_stages():
    text = dumped("small.before_optimizations", SMALL)
    text += dumped("fit.cpu_after_optimizations", DUMP)
    text += dumped("fit.kernel", "module {\n  func.func @kernel() {\n    return\n  }\n}")
    assert len(modules_of(text)) == 2
    assert hlo_opt_command("--dump-stage=after", stdin=text).stdout == DUMP


def test_no_gate_passes_on_a_dump_whose_compile_died(tmp_path):
    text = dumped("fit.before_optimizations", DUMP) + dumped("fit.cpu_after_optimizations", DUMP)
    (path := tmp_path / "log").write_text(text + dumped("small.before_optimizations", SMALL, 5))
    gate = path, "--dump-stage=after", "--limit=flops=1G"
    result = hlo_opt_command(*gate)
    assert (result.returncode, "log #3: error: this module has no" in result.stderr) == (3, True)
    for way_out in "--allow-unknown", "--module=jit_fit":
        assert hlo_opt_command(*gate, way_out).returncode == 0
    assert hlo_opt_command(path, path, "--dump-stage=after", entry_point="diff").returncode == 2


def test_load_does_not_ignore_a_choice(tmp_path):
    (path := tmp_path / "small.hlo").write_text(SMALL)
    for given in path, hlo_opt.parse(SMALL):
        with pytest.raises(HloError, match="needs a folder, or a file of modules"):
            hlo_opt.load(given, module="other")


def test_a_module_does_not_replace_the_log_that_it_is_in(tmp_path):
    (path := tmp_path / "log.txt").write_text(logged(SMALL))
    assert hlo_opt_command(path, "-o", path).returncode == 2
    assert path.read_text() == logged(SMALL)


def test_a_plain_dump_is_not_searched(monkeypatch):
    """A search would slow the main job by a third."""
    monkeypatch.setattr(embedded, "excerpts", None)
    unused = "\n%unused {\n  %c = f32[] constant(1)\n}\n"
    for text in DUMP, f"// A title\n\n{DUMP.rstrip()} // main\n", DUMP.rstrip() + "\n" + unused:
        assert len(modules_of(text)) == 1
