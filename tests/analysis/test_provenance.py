"""An instruction's phase, scope and source."""

import pytest
from support import TESTDATA, entry, hlo_opt_command

import hlo_opt
from hlo_opt.analysis.provenance import Provenance

STACK_FRAMES = (TESTDATA / "memory/stack_frames.hlo").read_text()


def scope_of(provenance, instruction):
    return "/".join(provenance.trail(instruction).scope) or None


def sources(text):
    rows = hlo_opt.cost(hlo_opt.parse(text)).to_dict()["instructions"]
    return {row["name"]: row["source"] for row in rows if row["source"]}


def test_stack_frames():
    assert sources(STACK_FRAMES) == {"scores": "model.py:17", "pooled": "train.py:41"}


def test_a_stack_of_library_frames_gives_its_innermost():
    text = STACK_FRAMES.replace(
        "location_id=3 parent_frame_id=3", "location_id=3 parent_frame_id=1"
    )
    assert sources(text)["scores"] == "/opt/env/site-packages/somelib/layers.py:250"


@pytest.mark.parametrize("parent", [4, 99])
def test_a_frame_whose_parent_is_itself_or_missing(parent):
    broken = f"location_id=3 parent_frame_id={parent}"
    text = STACK_FRAMES.replace("location_id=3 parent_frame_id=3", broken)
    assert sources(text)["scores"].endswith("layers.py:250")


def test_inline_source():
    body = 'x = f32[] parameter(0)\ny = negate(x), metadata={source_file="a.py" source_line=7}'
    assert sources(entry(body)) == {"y": "a.py:7"}


@pytest.mark.parametrize(
    ("op_name", "phase", "scope"),
    [
        ("jit(f)/mul", None, None),
        ("jit(f)/jit(main)/body/transpose", None, "body"),
        ("jit(f)/jvp(encoder)/mlp/dot_general", "forward", "encoder/mlp"),
        ("jit(f)/transpose(jvp(encoder))/while/body/mlp/mul", "backward", "encoder/mlp"),
        ("jit(f)/transpose(jvp())/checkpoint/rematted_computation/mlp/mul", "recompute", "mlp"),
        # JAX repeats the forward scopes for a checkpoint, and for a custom derivative.
        ("jit(f)/transpose(jvp(net))/a/jvp(net)/a/checkpoint/mlp/mul", "backward", "net/a/mlp"),
        ("jit(f)/top/transpose(top)/jvp(net)/a/top/jvp(net)/a/mul", "backward", "top/net/a"),
        ("jit(f)/transpose(jvp(net))/while/body/a/b/a/b/checkpoint/mul", "backward", "net/a/b"),
        ("jit(f)/transpose(jvp(a))/a/jvp(a)/a/checkpoint/b/b/mul", "backward", "a/a/b/b"),
        ("jit(f)/transpose(jvp(net))/mlp/mlp/mul", "backward", "net/mlp/mlp"),
        ("jit(f)/jvp(jit(silu))/vmap(jit(_where))/add;other/mul", "forward", "silu"),
        ("jit(f)/cond/branch_1_fun/a/pjit[name=x/y]", None, "a"),
        ("jit(f)/transpose[permutation=(1, 0)]", None, None),
    ],
)
def test_names(op_name, phase, scope):
    module = hlo_opt.parse(
        entry(f'x = f32[] parameter(0)\ny = negate(x), metadata={{op_name="{op_name}"}}')
    )
    provenance, root = Provenance(module), module.entry.root
    assert provenance.op_name(root) == op_name
    assert (provenance.phase(root), scope_of(provenance, root)) == (phase, scope)


def calls(*op_names):
    callee = 'f { x = f32[] parameter(0)  ROOT y = negate(x), metadata={op_name="inner/neg"} }'
    lines = [
        f'c{n} = f32[] call(x), to_apply=f, metadata={{op_name="{name}"}}'
        for n, name in enumerate(op_names)
    ]
    module = hlo_opt.parse(entry("\n".join(["x = f32[] parameter(0)", *lines]), before=callee))
    provenance, inner = Provenance(module), module["f"].root
    return provenance.phase(inner), scope_of(provenance, inner)


def test_a_name_in_a_callee_continues_its_callers():
    assert calls("jit(g)/transpose(jvp(a))/closed_call") == ("backward", "a/inner")


def test_several_callers_give_what_they_have_in_common():
    assert calls("jit(g)/jvp(a)/b/call", "jit(g)/transpose(jvp(a))/c/call") == (None, "a/inner")


def test_a_fusion_without_metadata_has_its_roots():
    body = 'f { x = f32[] parameter(0)  ROOT y = negate(x), metadata={op_name="jit(g)/a/neg"} }'
    text = entry("x = f32[] parameter(0)\nr = f32[] fusion(x), kind=kLoop, calls=f", before=body)
    module = hlo_opt.parse(text)
    assert Provenance(module).group(module.entry.root, "scope") == "a"


def test_a_combined_collective_has_the_scope_of_its_first_part():
    name = "jit(step)/(decoder/dot_general:encoder/dot_general)"
    body = f"""x = f32[] parameter(0)
               y = abs(x), metadata={{op_name="jit(step)/loss/abs"}}
               z = abs(y), metadata={{op_name="{name}"}}"""
    module = hlo_opt.parse(entry(body))
    assert scope_of(Provenance(module), module.entry.root) == "decoder"


def flops_by(name, key):
    run = hlo_opt_command(TESTDATA / f"memory/{name}.hlo", "--emit=cost-csv", f"--group-by={key}")
    rows = [line.split(",") for line in run.stdout.splitlines()[1:]]
    return {row[0]: int(row[1]) for row in rows if int(row[1])}


def test_a_fusion_whose_root_has_no_metadata_has_that_of_its_insides():
    module = hlo_opt.load(TESTDATA / "memory/fusion_without_scope.hlo")
    trail = Provenance(module).trail(module.entry.root)
    assert trail[:3] == ("backward", ("Net", "mixer"), "mixer.py:12")


@pytest.mark.parametrize(
    ("inside", "scope"),
    [
        ("a = negate(x), FAR  b = abs(a), NEAR  ROOT c = copy(b)", "near"),
        ("a = dot(x, x), DIMS, NEAR  b = abs(a), FAR  ROOT c = copy(b)", "near"),
        ("a = f32[] constant(0), FAR  ROOT b = f32[4,4] broadcast(a), dimensions={}", None),
        ("a = f32[4,4] fusion(x), kind=kLoop, calls=g  ROOT b = copy(a)", "near"),
    ],
    ids=["the nearest", "a matmul", "not a constant", "nested"],
)
def test_which_instruction_speaks_for_a_fusion(inside, scope):
    start = "x = f32[4,4] parameter(0)"
    before = f"g {{ {start}  a = abs(x), NEAR  ROOT b = copy(a) }}  f {{ {start}  {inside} }}"
    text = entry(f"{start}  r = f32[4,4] fusion(x), kind=kLoop, calls=f", before=before)
    text = text.replace("DIMS", "lhs_contracting_dims={1}, rhs_contracting_dims={0}")
    for word in "NEAR", "FAR":
        text = text.replace(word, f'metadata={{op_name="jit(test)/{word.lower()}/op"}}')
    module = hlo_opt.parse(text)
    assert scope_of(Provenance(module), module.entry.root) == scope


def test_tensorflows_gradients_are_the_backward_phase():
    assert flops_by("tensorflow_phase", "phase") == {"backward": 8192, "(none)": 8192}
    assert flops_by("tensorflow_phase", "scope") == {"net/dense": 16384}
    assert flops_by("tensorflow_phase", "scope:1") == {"net": 16384}


@pytest.mark.parametrize(
    ("module_name", "phase", "scope"),
    [("cluster_0", "backward", "net"), ("jit_f", None, "gradients/net/MatMul_grad")],
)
def test_only_tensorflow_marks_a_phase_with_such_a_scope(module_name, phase, scope):
    body = 'x = f32[] parameter(0)  y = abs(x), metadata={op_name="gradients/net/MatMul_grad/Abs"}'
    module = hlo_opt.parse(entry(body, f"HloModule {module_name}"))
    provenance, root = Provenance(module), module.entry.root
    assert (provenance.phase(root), scope_of(provenance, root)) == (phase, scope)


@pytest.mark.parametrize(
    ("name", "framework"),
    [
        ("tensorflow_phase", "tensorflow"),
        ("parameter_labels", "pytorch"),
        ("fusion_without_scope", "jax"),
        ("tiled_padding", None),
    ],
)
def test_metadata_tells_the_framework(name, framework):
    module = hlo_opt.load(TESTDATA / f"memory/{name}.hlo")
    module.name = "renamed"
    assert Provenance(module).framework == framework


def test_the_function_is_that_of_the_users_line():
    assert set(flops_by("nested_calls", "function")) == {"inner", "f"}
    body = 'x = f32[] parameter(0)  y = abs(x), metadata={source_file="forward@net.py"}'
    module = hlo_opt.parse(entry(body))
    assert Provenance(module).group(module.entry.root, "function") == "forward"


@pytest.mark.parametrize("key", ["scope:0", "scope:", "scope:x", "source:2", "layer"])
def test_a_mistyped_key_is_bad_usage(key):
    assert hlo_opt_command("--emit=cost", f"--group-by={key}", stdin=STACK_FRAMES).returncode == 2


def test_a_stack_continues_with_that_of_each_call():
    module = hlo_opt.load(TESTDATA / "memory/nested_calls.hlo")
    provenance, everything = Provenance(module), [i for c in module.computations for i in c]
    sine, cosine = (next(i for i in everything if i.opcode == op) for op in ("sine", "cosine"))
    through_a, through_b, loop = module.entry.call_sites

    def lines(*arguments):
        return [frame.line for frame in provenance.stack(*arguments)]

    assert [frame[:3] for frame in provenance.stack(sine)] == [("/srv/app/st.py", 4, "inner")]
    assert (lines(sine, [through_a]), lines(sine, [through_b])) == ([4, 6, 12, 15], [4, 8, 13, 15])
    assert lines(sine, [loop, *loop.callees[0].call_sites]) == [4, 8, 10, 14, 15]
    assert lines(cosine) == [10, 14, 15]


def test_a_stack_leaves_out_libraries():
    module = hlo_opt.parse(STACK_FRAMES)
    (scores,) = [instruction for instruction in module.entry if instruction.name == "scores"]
    assert [frame.file for frame in Provenance(module).stack(scores)] == ["model.py", "train.py"]
