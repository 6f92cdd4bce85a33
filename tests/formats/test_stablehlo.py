"""StableHLO in each of its forms, and JAX's objects."""

import gzip
import importlib.util
import runpy
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from support import REPOSITORY, TESTDATA, hlo_opt_command
from support.variants import canonical

import hlo_opt
from hlo_opt import HloError
from hlo_opt.api.reading import find_modules, parse_bytes

BLEND = TESTDATA / "input" / "stablehlo.mlir"
X = np.arange(4096, dtype="f")
PROGRAMS = "gpt", "gpt_scan_remat", "resnet", "unet", "randomly_wired", "lstm", "experts", "solver"


@pytest.fixture(scope="module")
def jax():
    return pytest.importorskip("jax")


@pytest.fixture(scope="module")
def lowered(jax):
    return jax.jit(lambda x, w: jax.numpy.tanh(x @ w)).lower(np.ones((2, 3), "f"), np.ones(3, "f"))


@pytest.fixture(scope="module")
def programs(jax):
    found = runpy.run_path(str(REPOSITORY / "benchmarks" / "dump_models.py"))["PROGRAMS"]
    jax.config.update("jax_hlo_source_file_canonicalization_regex", None)  # the script sets it
    return found


def by_line(module):
    rows = hlo_opt.cost(module).to_dict()["instructions"]
    return sorted((row["source"] or "", row["opcode"], row["flops"]) for row in rows)


@pytest.mark.parametrize("name", PROGRAMS)
def test_it_has_the_flops_and_source_lines_of_lowered_hlo(jax, programs, name):
    function, specs = programs[name]()
    lowered = jax.jit(function).lower(*specs)
    hlo = hlo_opt.parse(lowered.as_text("hlo", debug_info=True))
    stablehlo = hlo_opt.parse(lowered.as_text(debug_info=True))
    assert by_line(stablehlo) == by_line(hlo)
    assert any("dump_models.py:" in source for source, _, _ in by_line(stablehlo))


def test_each_form_is_the_same_program(jax, lowered):
    from jax.interpreters import mlir

    text = lowered.as_text(debug_info=True)
    forms = [
        mlir.module_to_bytecode(lowered.compiler_ir()),
        lowered.compiler_ir().operation.get_asm(print_generic_op_form=True).encode(),
        f"Mine:\n```mlir\n{text}```\nThanks".replace("\n", "\r\n").encode("utf-16"),
        "".join(f"I{n} a.cc:1] {line}\n" for n, line in enumerate(text.split("\n"))).encode(),
        repr(text).encode(),
    ]
    assert {canonical(parse_bytes("in", form)) for form in forms} == {canonical(lowered)}
    assert canonical(lowered) == canonical(lowered.as_text("hlo"))
    assert len(find_modules("in", f"first\n{text}\nsecond\n{text}".encode())) == 2


def test_modules_in_a_row_keep_their_own_locations(jax, lowered):
    other = jax.jit(lambda x: x * x).lower(X)
    texts = [lowered.as_text(), lowered.as_text(debug_info=True), other.as_text(debug_info=True)]
    _, *found = find_modules("in", "".join(texts).encode())
    assert [by_line(each.read()) for each in found] == [by_line(lowered), by_line(other)]


def test_a_module_that_is_cut_above_its_header_is_refused(jax, lowered):
    text = lowered.as_text(debug_info=True)
    for whole in text, lowered.as_text("hlo"):
        _, cut = find_modules("in", (whole + text.partition("module")[0]).encode())
        with pytest.raises(HloError, match="truncated"):
            cut.read()
    assert canonical(hlo_opt.parse(text + '#loc999 = loc("unused")\n')) == canonical(lowered)


def test_weights_below_the_module_are_its_constants(jax):
    text = """module {
      func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
        %w = stablehlo.constant dense_resource<torch_tensor_2_torch.float32> : tensor<2xf32>
        %y = stablehlo.add %x, %w : tensor<2xf32>
        return %y : tensor<2xf32>
      }
    }
    {-#
      dialect_resources: {
        builtin: {
          torch_tensor_2_torch.float32: "0x040000000000803F00000040"
        }
      }
    #-}
    """
    assert hlo_opt.evaluate(hlo_opt.parse(text), np.float32([10, 20])).tolist() == [11, 22]


def test_a_serialized_exported_gives_the_function_and_not_its_gradient(jax):
    module = hlo_opt.load(TESTDATA / "input" / "exported.bin")
    assert (module.name, str(module.entry.root.shape.plain)) == ("jit_f", "f32[16,8]")


def test_operations_without_a_location_get_their_line(jax, tmp_path):
    assert hlo_opt.memory(BLEND).to_dict()["peak_bytes"] == 3145728
    (tmp_path / "m.mlir.gz").write_bytes(gzip.compress(b"A title\n\n" + BLEND.read_bytes()))
    fields = hlo_opt.load(tmp_path).entry.root.metadata.fields
    assert (fields["source_file"], fields["source_line"]) == (str(tmp_path / "m.mlir.gz"), 6)


def test_an_error_has_its_place(jax):
    text = "Title\n" + BLEND.read_text().replace("multiply", "times").replace("\n", "\n> ")
    with pytest.raises(HloError, match=r"'stablehlo\.times' is unknown") as caught:
        hlo_opt.parse(text)
    assert (caught.value.line, caught.value.column) == (5, 12)


def test_what_cannot_be_converted_says_why(jax, lowered):
    with pytest.raises(HloError, match="truncated"):
        hlo_opt.parse(lowered.as_text()[:-4])
    size = jax.ShapeDtypeStruct(jax.export.symbolic_shape("b"), "f")
    exported = jax.export.export(jax.jit(lambda x: x + 1))(size)
    with pytest.raises(HloError, match="symbolic sizes"):
        hlo_opt.load(exported)
    with pytest.raises(HloError, match="jaxlib cannot convert"):
        parse_bytes("in", exported.mlir_module_serialized[:200])


def test_without_jax_it_says_what_to_install(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(HloError, match=r"StableHLO.*pip install 'hlo-opt\[jax\]'"):
        hlo_opt.load(BLEND)


def test_hlo_does_not_replace_its_stablehlo(tmp_path):
    (path := tmp_path / "m.txt").write_text(BLEND.read_text())
    assert hlo_opt_command(path, "-o", path).returncode == 2


@pytest.mark.parametrize("name", ["out.mlir", "out.mlirbc", "out.stablehlo.gz"])
def test_hlo_is_not_written_under_the_name_of_stablehlo(tmp_path, name):
    result = hlo_opt_command(BLEND, "-o", tmp_path / name)
    assert (result.returncode, "names StableHLO" in result.stderr) == (2, True)


def stages(jax, function, *arguments):
    jitted = jax.jit(function)
    lowered = jitted.lower(*arguments)
    return lowered, lowered.compile(), jax.export.export(jitted)(*arguments)


def test_every_function_takes_jaxs_objects_with_their_large_constants(jax):
    weights = np.sin(X)
    ours, others = (stages(jax, lambda x, w=w: x * w + 1, X) for w in (weights, weights + 1))
    for given, other in zip(ours, others, strict=True):
        module = hlo_opt.load(given)
        np.testing.assert_allclose(hlo_opt.evaluate(module, X), X * weights + 1, 1e-5, 1e-3)
        assert canonical(module) != canonical(other)
    given = ours[0]
    assert hlo_opt.cost(given).to_dict()["totals"]["flops"] == 2 * X.size
    assert hlo_opt.memory(given).to_dict()["peak_bytes"] >= 2 * X.nbytes
    assert hlo_opt.optimize(given, "cse")[0].name == "cse"
    assert hlo_opt.from_proto(hlo_opt.to_proto(given)).name == "jit__lambda"
    assert hlo_opt.evaluate(given, X)[0] == 1
    hlo_opt.verify(given)


def test_a_compiled_knows_its_stage_and_platform(jax):
    # Its text would tell neither: nothing in it is fused.
    lowered, compiled, _ = map(hlo_opt.load, stages(jax, lambda x: x, X))
    assert (lowered.stage, compiled.stage) == ("lowered", "compiled")
    assert compiled.platform == jax.default_backend()


def test_a_compile_for_absent_devices_has_no_client(jax, monkeypatch):
    compiled = jax.jit(lambda x: x).lower(X).compile()
    executable = SimpleNamespace(hlo_modules=compiled.runtime_executable().hlo_modules)
    monkeypatch.setattr(type(compiled), "runtime_executable", lambda self: executable)
    assert hlo_opt.load(compiled).platform == jax.default_backend()


def test_a_compiled_is_the_program_of_its_text(jaxlib):
    code = """
import subprocess, sys
result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout
"""
    program = """
import jax, hlo_opt, numpy as np
jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 4)
mesh = jax.sharding.Mesh(jax.devices(), "d")
x = jax.device_put(np.ones((8, 8), "f"), jax.NamedSharding(mesh, jax.P("d")))
compiled = jax.jit(lambda x: jax.lax.top_k((x.T @ x).sum(0), 2)).lower(x).compile()
printed = hlo_opt.parse(compiled.as_text())
ours, text = (hlo_opt.to_text(module, "canonical") for module in (compiled, printed))
print(ours == text, hlo_opt.cost(compiled).to_dict()["context"]["devices"])
"""
    assert jaxlib.run(code, program=program) == "True 4\n"


def test_a_function_that_is_not_lowered_is_named(jax):
    with pytest.raises(TypeError, match=r"call its lower\(...\) first"):
        hlo_opt.cost(jax.jit(abs))


def test_using_hlo_opt_does_not_import_jax():
    code = f"""
import sys, hlo_opt
hlo_opt.cost({str(TESTDATA / "input" / "log_prefix.txt")!r})
try:
    hlo_opt.load(3)
except TypeError:
    print([name for name in sys.modules if name.startswith("jax")])
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"
