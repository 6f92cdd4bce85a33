"""The cost of library calls, kernels and collectives, and whose figures a module holds."""

import json

import pytest
from support import TESTDATA, entry, hlo_opt_command

import hlo_opt

SUM = "sum { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = f32[] add(a, b) }\n"


def cost(text, **options):
    return hlo_opt.cost(hlo_opt.parse(text), **options).to_dict()


def case(path, **options):
    return cost((TESTDATA / path).read_text(), **options)


def call(target, operands, result, attributes=""):
    shapes = operands.split()
    lines = [f"p{n} = {shape} parameter({n})" for n, shape in enumerate(shapes)]
    names = ", ".join(f"p{n}" for n in range(len(shapes)))
    line = f'r = {result} custom-call({names}), custom_call_target="{target}"'
    return entry("\n".join([*lines, f"{line}, {attributes}" if attributes else line]))


def test_cublas_gemm():
    report = case("cost/cublas_gemm.hlo")
    totals = report["totals"]
    assert (totals["flops"], totals["matmul_flops"]) == (108864, 107520)
    assert totals["bytes_accessed"] == 34304
    assert report["xla_totals"] == {"flops": 1344, "transcendentals": 0, "bytes_accessed": 16128}
    assert report["complete"]


def test_kernel_cost_unknown():
    report = case("cost/kernel_cost_unknown.hlo")
    totals = report["totals"]
    assert (totals["flops"], totals["transcendentals"]) == (8388608, 32768)
    assert totals["bytes_accessed"] == 131072
    assert [unknown["instruction"] for unknown in report["unknown"]] == ["silent"]
    assert not report["complete"]


def test_assumptions_by_name_come_before_those_by_target():
    kernels = {
        "silent": {"matmul_flops": 1e3},
        "tpu_custom_call": {"flops": 7, "bytes_accessed": 1},
    }
    report = case("cost/kernel_cost_unknown.hlo", assume={"kernels": kernels})
    totals = report["totals"]
    assert (totals["flops"], totals["matmul_flops"]) == (1007, 1000)
    assert totals["bytes_accessed"] == 1 + 4 * 32768
    assert report["complete"]


WINDOW = "window={size=3x3 stride=2x2}, dim_labels=b01f_o01i->b01f, feature_group_count=2"
IMAGE, FILTER, OUTPUT = "f32[4,9,9,6]", "f32[8,3,3,3]", "f32[4,4,4,8]"
CONVOLUTION = 2 * (4 * 4 * 4 * 8) * (3 * 3 * 3)
QUERY, KEY = "bf16[2,16,4,8]", "bf16[2,32,2,8]"
ATTENTION = 2 * 2 * (2 * 4 * 16 * 32) * 8
FMHA = (
    'backend_config={"cudnn_fmha_backend_config":'
    '{"intermediate_tensor_shape":{"dimensions":["2","4","16","32"]}}}'
)
TE = (
    "backend_config={attn_heads = 4 : i64, input_batch = 2 : i64, kv_max_seqlen = 32 : i64,"
    " q_max_seqlen = 16 : i64, qk_head_dim = 8 : i64, v_head_dim = 8 : i64}"
)
OLD_GEMM = (
    r'backend_config="{\"dot_dimension_numbers\":'
    r'{\"lhs_contracting_dimensions\":[\"1\"],\"lhs_batch_dimensions\":[\"0\"]}}"'
)
GROUPED = (
    'backend_config={"grouped_gemm_backend_config":{"ragged_dot_dimension_numbers":'
    '{"dot_dimension_numbers":{"lhs_contracting_dimensions":["1"],'
    '"rhs_contracting_dimensions":["1"]},"rhs_group_dimensions":["0"]}}}'
)
TRANSPOSED = 'backend_config={"onednn_matmul_config":{"transpose_a":true}}'
MATMULS = [
    ("__cublas$lt$groupedMatmul", "f16[9,5] f16[2,5,7] s32[2]", "f16[9,7]", GROUPED, 630),
    ("__onednn$matmul", "f32[2,5,3] f32[2,5,7]", "f32[2,3,7]", TRANSPOSED, 420),
    ("__cublas$gemm", "f32[2,5,3] f32[2,5,7]", "f32[2,3,7]", OLD_GEMM, 420),
    ("__cublas$lt$matmul$f8", "f8e5m2[2,5,3] f8e5m2[2,5,7]", "f16[2,3,7]", OLD_GEMM, 420),
    ("__op$block_scaled_dot", "f8e5m2[1,3,32] f8e5m2[1,7,32]", "f32[1,3,7]", "", 1344),
    ("cusolver_syrk_ffi", "f32[4,6] f32[4,4]", "f32[4,4]", "", 192),
    ("__cudnn$convForward", f"{IMAGE} {FILTER}", f"({OUTPUT}, u8[0])", WINDOW, CONVOLUTION),
    ("__cudnn$convBackwardInput", f"{OUTPUT} {FILTER}", f"({IMAGE}, u8[0])", WINDOW, CONVOLUTION),
    ("__cudnn$convBackwardFilter", f"{IMAGE} {OUTPUT}", f"({FILTER}, u8[0])", WINDOW, CONVOLUTION),
    (
        "__cudnn$convBiasActivationForward",
        "s8[1,2,1,1,4] s8[12,2,1,1,4]",
        "(s8[1,3,1,1,4], u8[0])",
        "window={size=1x1}, dim_labels=bf01?_oi01?->bf01?",
        2 * 8 * 12,
    ),
    ("__cudnn$fmhaSoftmax", f"{QUERY} {KEY} {KEY}", QUERY, FMHA, ATTENTION),
    ("__cudnn$fmhaSoftmaxBackward", f"{QUERY} {KEY} {KEY}", QUERY, FMHA, 2 * ATTENTION),
    ("te_fused_attn_forward_ffi", f"{QUERY} {KEY} {KEY}", QUERY, TE, ATTENTION),
    ("te_fused_attn_backward_ffi", f"{QUERY} {KEY} {KEY}", QUERY, TE, 2 * ATTENTION),
]
ONLY_VALUES = "backend_config={mode = 78 : ui8, uplo = 76 : ui8}"
MOSAIC = r'backend_config={cost_estimate_json = "{\22flops\22: 77, \22bytes_accessed\22: 5}"}'
OTHERS = [
    ("lapack_sorgqr_ffi", "f32[9,3] f32[3]", "f32[9,3]", "", 144),
    ("cusolver_orgqr", "f32[2,9,9] f32[2,3]", "(f32[2,9,9], s32[2])", "", 2 * 684),
    ("lapack_sormqr_ffi", "f32[9,6] f32[2] f32[9,5]", "f32[9,5]", "", 5 * (72 - 8)),
    ("lapack_sormqr_ffi", "f32[4,9] f32[4] f32[5,4]", "f32[5,4]", "", 5 * (64 - 32)),
    ("lapack_sgesdd_ffi", "f32[9,3]", "(f32[9,3], f32[3], f32[9,3], f32[3,3])", "", 486 + 540),
    ("lapack_sgesdd_ffi", "f32[9,3]", "(f32[9,3], f32[3], f32[9,9], f32[3,3])", "", 972 + 594),
    ("oneapisolver_potrf_ffi", "f32[6,6]", "(f32[6,6], s32[])", "", 72),
    ("cu_cholesky_update_ffi", "f32[6,6] f32[6]", "(f32[6,6], f32[6])", "", 108),
    ("tridiagonal_solve_perturbed_ffi", "f32[6] f32[6] f32[6] f32[6,2]", "f32[6,2]", "", 96),
    ("__onednn$softmax", "f32[2,5]", "f32[2,5]", "", 40),
    ("__cudnn$norm", "f32[2,5] f32[5] f32[5]", "(f32[2,5], u8[64])", "", 70),
    ("lapack_spotrf_ffi", "f32[2,6,6]", "(f32[2,6,6], s32[2])", "", 2 * 72),
    ("lapack_dpotrf", "s32[] s32[] f64[6,6]", "(f64[6,6], s32[])", "", 72),
    ("cusolver_getrf_ffi", "f32[6,6]", "(f32[6,6], s32[6], s32[])", "", 144),
    ("cusolver_geqrf_ffi", "f32[9,3]", "(f32[9,3], f32[3])", "", 144),
    ("lapack_ssyevd_ffi", "f32[6,6]", "(f32[6,6], f32[6], s32[])", "", 9 * 216),
    ("lapack_ssyevd_ffi", "f32[6,6]", "(f32[6,6], f32[6], s32[])", ONLY_VALUES, 288),
    ("cuhybrid_eig_real", "f32[6,6]", "(f32[6], f32[6])", "", 25 * 216),
    ("lapack_strsm_ffi", "f32[6,6] f32[6,2]", "f32[6,2]", "", 144),
    (
        "xla.gpu.ext.cub_sort_keys",
        "f32[32]",
        "f32[32]",
        "backend_config={batch_size = 4 : i64}",
        96,
    ),
    ("TopK", "f32[4,100]", "(f32[4,3], s32[4,3])", "", 800),
    ("mosaic_gpu_v2", "f32[4]", "f32[4]", MOSAIC, 77),
    ("Sharding", "f32[4]", "f32[4]", "", 0),
]


@pytest.mark.parametrize("row", MATMULS + OTHERS, ids=lambda row: row[0])
def test_library_call(row):
    report = cost(call(*row[:-1]))
    assert report["unknown"] == []
    assert report["totals"]["flops"] == row[-1]
    assert report["totals"]["matmul_flops"] == (row[-1] if row in MATMULS else 0)
    assert (report["totals"]["bytes_accessed"] == 0) == (row[0] == "Sharding")


@pytest.mark.parametrize(
    ("name", "figure", "amount"),
    [
        ("onednn_matmul", "matmul_flops", 524_288),
        ("neuron_costs", "matmul_flops", 524_288),
        ("paged_attention", "matmul_flops", 8_388_608),
        ("orgqr_few_reflectors", "flops", 2_032_298),
        ("slice_of_update", "bytes_accessed", 8192 + 4),
    ],
)
def test_a_case_has_the_cost_that_it_states(name, figure, amount):
    report = case(f"cost/{name}.hlo")
    assert (report["totals"][figure], report["complete"]) == (amount, True)


def test_a_slice_of_a_concatenate_reads_only_its_own_size():
    text = (TESTDATA / "cost/slice_of_update.hlo").read_text()
    joined = "f32[16,1024] concatenate(all, all), dimensions={0}"
    text = text.replace("f32[8,1024]{1,0} dynamic-update-slice(all, new, i, zero)", joined)
    assert cost(text)["totals"]["bytes_accessed"] == 8192
    text = text.replace(joined, "f32[9,1024] concatenate(all, new), dimensions={0}")
    assert cost(text)["totals"]["bytes_accessed"] == pytest.approx(8192, abs=4)


@pytest.mark.parametrize(
    ("algorithm", "teraflops"),
    [
        ("dot_bf16_bf16_f32", 989),
        ("dot_bf16_bf16_f32_x6", 989 / 6),
        ("dot_tf32_tf32_f32_x3", 495 / 3),
        ("dot_any_f8_any_f8_f32_fast_accum", 1979),
        ("dot_f32_f32_f32", 67),
        ("unset", 495),
    ],
)
def test_a_matmul_runs_at_the_rate_of_its_algorithm(algorithm, teraflops):
    dot = (TESTDATA / "cost/dot_algorithm.hlo").read_text().replace("dot_bf16_bf16_f32", algorithm)
    config = {
        "dot_dimension_numbers": {"lhs_contracting_dimensions": ["1"]},
        "precision_config": {"algorithm": f"ALG_{algorithm.upper()}"},
    }
    shape = "f32[8192,8192]"
    gemm = call("__cublas$gemm", f"{shape} {shape}", shape, f"backend_config={json.dumps(config)}")
    for text in dot, gemm:
        seconds = cost(text, device="h100")["totals"]["optimal_seconds"]
        assert seconds == pytest.approx(2 * 8192**3 / (teraflops * 1e12))


@pytest.mark.parametrize("added", [0, 1], ids=["as written now", "by older releases"])
def test_onednns_convolution_costs_what_the_opcode_does(added):
    def numbers(*values):
        return [str(value + added) for value in values]

    data = {"data": {"feature_dim": "3", "spatial_dims": numbers(1, 2)}}
    kernel = {"input_feature_dim": "2", "output_feature_dim": "3", "spatial_dims": numbers(0, 1)}
    window = {
        "strides": numbers(2, 1),
        "pad_left": numbers(1, 0),
        "window_dilations": numbers(1, 2),
    }
    config = {"input": data, "kernel": {"filter": kernel}, "output": data, "window": window}
    attributes = f"backend_config={json.dumps({'onednn_conv_config': config})}"
    library = call("__onednn$convolution", f"{IMAGE} f32[3,3,3,8]", "f32[4,5,5,8]", attributes)
    plain = entry(f"""x = {IMAGE} parameter(0)  k = f32[3,3,3,8] parameter(1)
      r = f32[4,5,5,8] convolution(x, k), dim_labels=b01f_01io->b01f, feature_group_count=2,
        window={{size=3x3 stride=2x1 pad=1_1x0_0 rhs_dilate=1x2}}""")
    assert cost(library)["totals"] == cost(plain)["totals"]


def test_the_number_of_devices_may_be_given():
    path = TESTDATA / "cost/all_replicas.hlo"
    assert "see --devices" in case(path)["unknown"][0]["reason"]
    report = json.loads(hlo_opt_command(path, "--emit=cost-json", "--devices=8").stdout)
    assert (report["totals"]["collective_bytes"], report["complete"]) == (7175, True)
    assert report["context"]["devices"] == 8
    alone = case(path, assume={"devices": 1})
    assert (alone["totals"]["collective_bytes"], alone["complete"]) == (0, True)
    stated = path.read_text().replace("Graph.8", "Graph.8, replica_count=2")
    assert cost(stated, assume={"devices": 8})["totals"]["collective_bytes"] == 4100


def test_lgamma_is_transcendental():
    assert cost(call("cpu_lgamma_ffi", "f32[6]", "f32[6]"))["totals"]["transcendentals"] == 6


@pytest.mark.parametrize(
    ("target", "config"),
    [
        ("__cublas$gemm", '"{not json"'),
        ("__cublas$gemm", '{"dot_dimension_numbers":{"lhs_contracting_dimensions":["9"]}}'),
        ("__cublas$gemm", '{"dot_dimension_numbers":[]}'),
        ("__cudnn$convForward", "{}"),
        ("te_fused_attn_forward_ffi", "{attn_heads = 4 : i64}"),
        ("tpu_custom_call", '{"cost_estimate":{"flops":-1}}'),
        ("tpu_custom_call", '{"cost_estimate":{}}'),
        ("__onednn$convolution", '{"onednn_conv_config":{}}'),
        ("AwsNeuronCustomNativeKernel", '"e30="'),
        ("AwsNeuronCustomNativeKernel", '"not base64"'),
        ("my_kernel", "{}"),
    ],
)
def test_what_cannot_be_read_is_unknown(target, config):
    report = cost(call(target, "f32[4,4] f32[4,4]", "f32[4,4]", f"backend_config={config}"))
    (unknown,) = report["unknown"]
    assert unknown["instruction"] == "r" and target in unknown["reason"]
    assert report["totals"]["flops"] == 0


def test_replica_group_spellings():
    report = case("cases/replica_group_spellings.hlo")
    gathers = [row for row in report["instructions"] if row["opcode"] == "all-gather"]
    assert [row["collective_bytes"] for row in gathers] == [1536] * 3
    assert (report["totals"]["collective_bytes"], report["totals"]["flops"]) == (4608, 0)
    assert report["xla_totals"]["bytes_accessed"] == 7704
    assert (report["context"]["devices"], report["context"]["per_device"]) == (8, True)


def test_an_asynchronous_collective_counts_once():
    assert case("cases/async_all_reduce.hlo")["totals"]["collective_bytes"] == 2 * 384


FOURS = "replica_groups={{0,1,2,3},{4,5,6,7}}"
GLOBAL = "channel_id=1, use_global_device_ids=true"
REDUCE = "r = f32[64] all-reduce(x), to_apply=sum"
PAIRS = "source_target_pairs={{0,1},{1,0}}"


@pytest.mark.parametrize(
    ("header", "body", "received", "flops"),
    [
        ("num_partitions=8", f"{REDUCE}, {GLOBAL}, {FOURS}", 384, 48),
        ("num_partitions=8", f"{REDUCE}, {GLOBAL}, replica_groups=[2,4]<=[4,2]T(1,0)", 384, 48),
        (
            "num_partitions=8",
            f"{REDUCE}, {GLOBAL}, replica_groups=mesh['a'=2,'b'=4] {{'a'}}",
            256,
            32,
        ),
        ("replica_count=8", f"{REDUCE}, replica_groups={{}}", 448, 56),
        ("num_partitions=4", f"{REDUCE}, channel_id=1, replica_groups={{{{0}}}}", 384, 48),
        ("num_partitions=4", f"{REDUCE}, replica_groups={{}}", 0, 0),
        ("", f"r = f32[16] reduce-scatter(x), dimensions={{0}}, {FOURS}, to_apply=sum", 192, 48),
        ("", "r = f32[256] all-gather(x), dimensions={0}, replica_groups={}", 768, 0),
        (
            "",
            f"s = (f32[64], f32[256]) all-gather-start(x), dimensions={{0}}, {FOURS}\n"
            "r = f32[256] all-gather-done(s)",
            768,
            0,
        ),
        ("", f"r = f32[64] all-to-all(x), dimensions={{0}}, {FOURS}", 192, 0),
        ("", "r = (f32[64], f32[64]) all-to-all(x, x), replica_groups={{0,1}}", 256, 0),
        ("", f"r = f32[64] collective-broadcast(x), {FOURS}", 256, 0),
        ("", f"r = f32[64] collective-permute(x), {PAIRS}", 256, 0),
        ("", "r = f32[64] collective-permute(x), source_target_pairs={{0,0}}", 0, 0),
        (
            "",
            f"s = (f32[64], f32[64]) collective-permute-start(x), {PAIRS}\n"
            "r = f32[64] collective-permute-done(s)",
            256,
            0,
        ),
    ],
)
def test_collective(header, body, received, flops):
    header = f"HloModule test, {header}" if header else "HloModule test"
    report = cost(entry(f"x = f32[64] parameter(0)\n{body}", header, SUM))
    assert (report["totals"]["collective_bytes"], report["totals"]["flops"]) == (received, flops)
    assert report["complete"]


def test_a_collective_over_an_unstated_number_of_devices_is_unknown():
    report = cost(entry(f"x = f32[64] parameter(0)\n{REDUCE}, replica_groups={{}}", before=SUM))
    assert "how many devices" in report["unknown"][0]["reason"]


def test_a_collective_that_a_tpu_spreads_over_fusions_counts_once():
    gather = f'all-gather(x), dimensions={{0}}, {FOURS}, frontend_attributes={{chain_id="0"}}'
    parts = "".join(
        f"""{name} {{
          x = f32[64] parameter(0)
          g = f32[256] {gather}
          ROOT r = f32[256] custom-call(g), custom_call_target="AsyncCollective{name}"
        }}"""
        for name in ("Start", "Done")
    )
    body = """x = f32[64] parameter(0)
    s = f32[256] fusion(x), kind=kCustom, calls=Start
    d = f32[256] fusion(x), kind=kCustom, calls=Done"""
    totals = cost(entry(body, before=parts))["totals"]
    assert (totals["collective_bytes"], totals["bytes_accessed"]) == (768, 256 + 1024)


def test_an_unpartitioned_shard_map_counts_every_device():
    report = case("dumps/ring_matmul.dump-before.hlo")
    assert (report["context"]["devices"], report["context"]["per_device"]) == (8, False)
    assert report["totals"]["matmul_flops"] == 8 * 4 * (2 * 8 * 8 * 32)


def manual_call(callee, outside, inside, has_operand=True):
    """A `shard_map` of `x`, as JAX writes it without Shardy."""
    mark = '= f32[8] custom-call({}), custom_call_target="{}", sharding={{{}}}\n'.format
    before = f"a {mark('x', 'Sharding', outside)} b {mark('a', 'SPMDFullToShardShape', inside)}"
    after = f"d {mark('c', 'Sharding', inside)} e {mark('d', 'SPMDShardToFullShape', outside)}"
    call = f"c = f32[8] call({'b' * has_operand}), to_apply={callee}"
    return f"x = f32[8] parameter(0)\n {before * has_operand} {call}\n {after}"


def test_a_shard_map_without_shardy_counts_every_device_once():
    work = """work { x = f32[8] parameter(0)\n y = negate(x) }
    source { x = f32[8] iota(), iota_dimension=0\n y = negate(x) }"""
    inner = manual_call("work", "devices=[4,2]<=[8] last_tile_dims={manual}", "manual")
    half = "devices=[1,2,4]<=[8] last_tile_dims={manual, replicated}"
    outer = manual_call("inner", "devices=[2,4]<=[8] last_tile_dim_replicate", half)
    assert cost(entry(outer, before=f"{work}\ninner {{ {inner} }}"))["totals"]["flops"] == 64
    without_operands = manual_call("source", "devices=[8]<=[8]", "manual", has_operand=False)
    assert cost(entry(without_operands, before=work))["totals"]["flops"] == 64
    (unknown,) = cost(entry(manual_call("work", "replicated", "manual"), before=work))["unknown"]
    assert "how many devices" in unknown["reason"]


@pytest.mark.parametrize("passes", ["schedule", "simplify"])
def test_our_passes_do_not_make_a_module_look_partitioned(passes):
    module = hlo_opt.load(TESTDATA / "dumps/ring_matmul.dump-before.hlo")
    hlo_opt.optimize(module, passes)
    report = hlo_opt.cost(module).to_dict()
    assert not report["context"]["per_device"]
    assert report["totals"]["matmul_flops"] == 8 * 4 * (2 * 8 * 8 * 32)
