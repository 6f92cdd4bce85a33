import re
from contextlib import nullcontext

import pytest
from support import corpus_file, entry, hlo_opt_command, needs_jax

import hlo_opt

F32_MATMUL, CALLBACK = "opcode=dot dtype=f32", "target=*callback*"
DIMENSIONS = "lhs_contracting_dims={1}, rhs_contracting_dims={0}"
ADD = "add {\na = f32[] parameter(0)\nb = f32[] parameter(1)\nROOT c = f32[] add(a, b)\n}"
KERNEL = entry('x = f32[4] parameter(0)\nk = f32[4] custom-call(x), custom_call_target="mine"')


def said(module, rule, **options):
    """The failure's message, or nothing if the rule holds."""
    module = hlo_opt.parse(module) if isinstance(module, str) else module
    try:
        hlo_opt.check(module, forbid=rule, top=1000, **options)
    except hlo_opt.GateError as error:
        return str(error)
    return ""


def matches(module, rule):
    found = re.search(r"is forbidden, and (\d+) ", message := said(module, rule))
    assert found or not message, message
    return int(found[1]) if found else 0


def dot(operands, result):
    return entry(f"x = {operands}[8,8] parameter(0)\ny = {result}[8,8] dot(x, x), {DIMENSIONS}")


def test_the_command():
    run = hlo_opt_command("--forbid=dtype=f64", f"--forbid={F32_MATMUL}", stdin=dot("f32", "f32"))
    assert (run.returncode, run.stdout) == (3, "")
    assert run.stderr == (
        "<stdin>: error: 'test' fails its gates\n"
        "  'opcode=dot dtype=f32' is forbidden, and 1 instruction matches\n"
        "    dot of f32 by f32 to f32[8,8]: %y\n"
    )
    run = hlo_opt_command("--forbid=opcode=dot", "--allow-unknown", stdin=KERNEL)
    assert (run.returncode, run.stdout, run.stderr) == (0, "", "")
    assert hlo_opt_command("--forbid=", stdin=KERNEL).returncode == 2


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ("f64", "not a term"),
        ("type=f64", "did you mean 'dtype'"),
        ("dtype=fp64", "did you mean 'f64'"),
        ("opcode=matmul", "did you mean 'dot'"),
        ("opcode=allgather", "did you mean 'all-gather'"),
        ("opcode=dot,dtype=f32", "with blanks between"),
        ("target=a,dtype=f32", "with blanks between"),
        ("target=a f32", "needs a name"),
        ("target=a|b", "needs a name"),
        ("target=", "not a term"),
        ("dtype!=f32", "not a term"),
        ("dtype=f32 dtype=f64", "twice"),
        ("bytes=5", "not a term"),
        ("bytes>=5", "not a term"),
        ("bytes>5 gigs", "not a size"),
    ],
)
def test_a_mistyped_rule_is_no_pass(rule, message):
    with pytest.raises(hlo_opt.HloError, match=message):
        said(KERNEL, rule)


@pytest.mark.parametrize(
    ("operands", "result", "rule", "count"),
    [
        ("f32", "bf16", F32_MATMUL, 1),
        ("bf16", "f32", F32_MATMUL, 0),
        ("bf16", "f32", "dtype=f32", 1),
        ("f64", "f64", "opcode=convolution,dot dtype=float32,float64", 1),
        ("c128", "c128", "dtype=f64", 2),
        ("bf16", "bf16", "dtype=f*", 0),
        ("f32", "f32", " opcode = dot  bytes > 255 B ", 1),
        ("f32", "f32", "opcode=dot bytes>256", 0),
        ("bf16", "f32", "dtype=bf16 bytes>128", 0),
    ],
)
def test_types_and_sizes(operands, result, rule, count):
    assert matches(dot(operands, result), rule) == count


def test_all_that_can_run_is_checked_and_nothing_else():
    before = f"""
    unused {{
      ROOT c = s8[] constant(1)
    }}
    fused {{
      p = f32[8,8] parameter(0)
      b = f32[100,8,8] broadcast(p), dimensions={{1,2}}
      wide = f64[100,8,8] convert(b)
      ROOT s = f32[1,8,8] slice(f32[100,8,8] convert(wide)), slice={{[0:1], [0:8], [0:8]}}
    }}
    cheap {{
      p = f32[8,8] parameter(0)
      ROOT f = f32[1,8,8] fusion(p), kind=kLoop, calls=fused
    }}
    dear {{
      p = f32[8,8] parameter(0)
      d = f32[8,8] dot(p, p), {DIMENSIONS}
      e = f32[8,8] dot(d, d), {DIMENSIONS}
      ROOT r = f32[1,8,8] reshape(e)
    }}"""
    body = (
        "p = pred[] parameter(0)\nx = f32[8,8] parameter(1)\n"
        "c = f32[1,8,8] conditional(p, x, x), true_computation=cheap, false_computation=dear"
    )
    text = entry(body, before=before)
    rules = "dtype=f64", "dtype=s8", "bytes>1KiB", "opcode=broadcast bytes>1KiB", "opcode=dot"
    assert [matches(text, rule) for rule in rules] == [2, 0, 0, 1, 2]


def test_a_collective_has_the_bytes_of_its_done():
    text = entry(
        "v = f32[4] parameter(0)\n"
        "s = (f32[4], f32[8]) all-gather-start(v), dimensions={0}, replica_groups={{0,1}}\n"
        "d = f32[8] all-gather-done(s)\n"
        "r = (f32[8], f32[4]) all-reduce(d, v), replica_groups={{0,1}}, to_apply=add",
        before=ADD,
    )
    for opcode, size in ("all-gather", 32), ("all-reduce", 48):
        assert [matches(text, f"opcode={opcode} bytes>{n}") for n in (size - 1, size)] == [1, 0]


def test_a_scope_follows_each_caller():
    before = (
        'f {\np = f32[4] parameter(0)\nROOT e = f32[4] exponential(p), metadata={op_name="exp"}\n}'
    )
    text = entry(
        "x = f32[4] parameter(0)\n"
        'a = call(x), to_apply=f, metadata={op_name="jit(test)/layer_0/mlp/jit(act)"}\n'
        'b = call(a), to_apply=f, metadata={op_name="jit(test)/head/jit(act)"}',
        before=before,
    )
    for scope in "mlp", "layer_*/mlp", "head", "act", "layer_0/", "other,head":
        assert matches(text, f"opcode=exponential scope={scope}") == 1
    for scope in "ml", "head/mlp":
        with pytest.warns(hlo_opt.HloWarning, match="a scope that nothing is in"):
            assert matches(text, f"opcode=exponential scope={scope}") == 0
    assert matches(text, "scope=debug") == 0


@pytest.mark.parametrize(
    ("text", "rule", "reason"),
    [
        (KERNEL, F32_MATMUL, "a kernel may hold a matmul"),
        (dot("f32", "f32"), "opcode=dot scope=mlp", "metadata that would give a scope"),
        (dot("f32", "f32"), "scope=mlp", "metadata that would give a scope"),
        (entry("x = f32[?] parameter(0)"), "bytes>1GiB", "no bound"),
        (
            entry("x = f32[4] parameter(0), sharding={devices=[2]0,1}"),
            "opcode=all-gather",
            "the partitioner has yet",
        ),
    ],
)
def test_it_does_not_pass_on_what_it_cannot_see(text, rule, reason):
    assert re.search(f"cannot be ruled out, since .*{reason}", said(text, rule))
    assert said(text, rule, allow_unknown=True) == ""


def test_a_kernel_does_what_it_is_assumed_to():
    assert said(KERNEL, F32_MATMUL, assume={"kernels": {"mine": {"matmul_flops": 0}}}) == ""
    assume = {"kernels": {"mine": {"matmul_flops": 8}}}
    assert "is forbidden" in said(KERNEL, F32_MATMUL, assume=assume)
    assert said(KERNEL, [CALLBACK, "opcode=while"]) == ""
    with pytest.warns(hlo_opt.HloWarning, match="no types inside kernels"):
        assert said(KERNEL, "dtype=f64") == ""


@pytest.mark.parametrize(
    ("handler", "count"), [("pjrt_rendezvous", 1), ("xla_megascale_runtime", 0)]
)
def test_a_callback_on_a_tpu_is_a_transfer(handler, count):
    notes = f'frontend_attributes={{_xla_host_transfer_handler_name="{handler}"}}'
    text = entry(
        "x = f32[4] parameter(0)\nt = token[] after-all()\n"
        f"s = (f32[4], u32[], token[]) send(x, t), channel_id=2, is_host_transfer=true, {notes}\n"
        "d = token[] send-done(s), channel_id=2, is_host_transfer=true"
    )
    for rule in CALLBACK, "opcode=custom-call target=xla_python_cpu_callback":
        assert matches(text, rule) == count


@pytest.mark.parametrize(
    ("name", "count", "example"),
    [
        ("accelerators/lstm.gpu.hlo", 5, "__cublas$lt$matmul of f32 by f32"),
        ("accelerators/gpt_scan_remat.gpu.hlo", 0, ""),
        ("accelerators/gpt_sharded.gpu.hlo", 4, "dot of f32 by f32"),
        # Of a bf16 model, the same two in the backward pass of its attention.
        ("jax/gpt_scan_remat.before.hlo", 2, "(backward) at dump_models.py:72"),
        ("accelerators/gpt_scan_remat.tpu.hlo", 2, "(backward) at dump_models.py:72"),
    ],
)
def test_f32_matmuls_of_real_modules(name, count, example):
    module = hlo_opt.load(corpus_file(name))
    assert matches(module, F32_MATMUL) == count and example in said(module, F32_MATMUL)
    assert said(module, [CALLBACK, "scope=debug"]) == ""
    is_tpu = module.platform == "tpu"
    with pytest.warns(hlo_opt.HloWarning, match="32-bit halves") if is_tpu else nullcontext():
        assert said(module, "dtype=f64") == ""


def test_a_dot_of_long_vectors_whose_last_sum_alone_has_its_name():
    bodies = """
product {
  p = f32[128] parameter(0)
  ROOT m = f32[128] multiply(p, p)
}
last_sum {
  q = f32[4] parameter(0)
  z = f32[] constant(0)
  ROOT r = f32[] reduce(q, z), dimensions={0}, to_apply=add, metadata={op_name="f/dot_general"}
}"""
    text = entry(
        "x = f32[128] parameter(0)\nzero = f32[] constant(0)\n"
        "a = f32[128] fusion(x), kind=kLoop, calls=product\n"
        "b = f32[4] reduce-window(a, zero), window={size=32 stride=32}, to_apply=add\n"
        "c = f32[] fusion(b), kind=kLoop, calls=last_sum",
        before=ADD + bodies,
    )
    assert matches(text, F32_MATMUL) == 1
    assert matches(text.replace("dot_general", "reduce_sum"), F32_MATMUL) == 0
    misfit = text.replace("fusion(b)", "fusion()")
    run = hlo_opt_command("--no-verify", f"--forbid={F32_MATMUL}", stdin=misfit)
    assert (run.returncode, run.stderr) == (0, "")


def test_a_tpus_convolution_is_a_dot_unless_its_metadata_says_otherwise():
    line = "y = f32[1,8,8] convolution(x, x), window={size=1}, dim_labels=0bf_0io->0bf"
    text = entry(f"x = bf16[1,8,8] parameter(0)\n{line}\nz = f32[64]{{0:T(128)}} bitcast(y)")
    assert matches(text, "opcode=dot dtype=bf16") == 1
    assert "narrows the operands" in said(text, F32_MATMUL)
    named = text.replace(line, line + ', metadata={op_name="jit(f)/conv_general_dilated"}')
    assert [matches(named, f"opcode={opcode}") for opcode in ("dot", "convolution")] == [0, 1]


@needs_jax
def test_on_jaxs_own_programs_lowered_and_compiled():
    import jax

    def prints(x):
        jax.debug.print("{}", x)
        return x

    x = jax.numpy.ones((128, 128))
    for function, broken in [
        (lambda x: x @ x, [F32_MATMUL]),
        (lambda x: x[0] @ x[1], [F32_MATMUL]),
        (lambda x: x[:, :1] @ x[:1], [F32_MATMUL]),
        (lambda x: (x * x).sum(), []),
        (lambda x: (x[0] * x[1]).astype("int32") @ jax.numpy.ones(128, "int32"), []),
        (lambda x: jax.numpy.sin(x.astype("float64")).astype("float32"), ["dtype=f64"]),
        (prints, [CALLBACK]),
        (lambda x: jax.pure_callback(abs, x, x), [CALLBACK]),
    ]:
        with jax.enable_x64():
            lowered = jax.jit(function).lower(x)
        for module in map(hlo_opt.load, (lowered, lowered.compile())):
            assert [r for r in (F32_MATMUL, "dtype=f64", CALLBACK) if matches(module, r)] == broken
