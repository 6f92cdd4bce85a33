"""Module protos: formats, what is kept, what is lost, and bad input."""

import os
import random
import subprocess
import sys
import warnings

import pytest
from support import REPOSITORY, TESTDATA, entry, hlo_opt_command

import hlo_opt
from hlo_opt import HloError, HloWarning
from hlo_opt.formats.table import format_of
from hlo_opt.ir.attributes import HELD_TYPES
from hlo_opt.ir.opcodes import COMPUTATION_SCHEMA, MODULE_SCHEMA, OPCODES
from hlo_opt.proto.messages import message_class, to_text

PROTOS = TESTDATA / "protos"
STORED = PROTOS / "stored.hlo"
TWINS = entry("""
  p = f32[2] parameter(0)
  a = f32[2] negate(p), sharding={replicated}, metadata={op_name="a"}
  b = f32[2] negate(p), sharding={replicated}
  ROOT r = f32[2] add(a, b)""")
FIELD_900 = b"\xa0\x38\x07"  # with the value 7


def proto_of(text):
    data = hlo_opt.to_proto(hlo_opt.parse(text, verify=False))
    return message_class("HloModuleProto").FromString(data)


def read(proto, **options):
    return hlo_opt.from_proto(proto.SerializeToString(), **options)


def member(proto, name):
    return next(i for c in proto.computations for i in c.instructions if i.name == name)


@pytest.mark.parametrize("name", ["hlo", "xplane"])
def test_the_descriptors_are_those_of_the_proto_file(name, tmp_path):
    pytest.importorskip("grpc_tools")
    made = tmp_path / "hlo.binpb"
    protoc = [sys.executable, "-m", "grpc_tools.protoc", "-Igrammar"]
    subprocess.run(
        [*protoc, f"--descriptor_set_out={made}", f"{name}.proto"], cwd=REPOSITORY, check=True
    )
    assert made.read_bytes() == (REPOSITORY / "grammar" / f"{name}.binpb").read_bytes()


def test_every_schema_row_names_a_field_that_exists():
    schemas = [("HloInstructionProto", row.schema) for row in OPCODES.values()]
    schemas += [("HloModuleProto", MODULE_SCHEMA), ("HloComputationProto", COMPUTATION_SCHEMA)]
    for message, schema in schemas:
        for field in schema.values():
            if field.type not in HELD_TYPES and field.proto is not None:
                for path in (field.proto or field.key).split():
                    descriptor = message_class(message).DESCRIPTOR
                    for name in path.split("."):
                        assert name in descriptor.fields_by_name, field
                        descriptor = descriptor.fields_by_name[name].message_type


def test_our_descriptors_do_not_clash_with_others():
    code = """
from google.protobuf import descriptor_pb2, descriptor_pool
theirs = descriptor_pb2.FileDescriptorProto(name="hlo.proto", package="xla")
theirs.message_type.add(name="HloModuleProto")
descriptor_pool.Default().Add(theirs)
import hlo_opt
module = hlo_opt.parse("ENTRY e { p = f32[] parameter(0) }")
print(hlo_opt.from_proto(hlo_opt.to_proto(module)).name)
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "module_e\n"


def test_reading_text_does_not_import_protobuf(tmp_path):
    (tmp_path / "in.hlo").write_text("\n" + TWINS)
    code = "import sys, hlo_opt; hlo_opt.load('in.hlo'); print('google.protobuf' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path) == b"False\n"


@pytest.mark.parametrize("name", ["0.1.pb", "0.1.pbtxt", "jaxlib-0.10.2.pb", "jaxlib-0.12.1.pb"])
def test_stored_protos_still_open(name):
    expected = hlo_opt.to_text(hlo_opt.load(STORED)).replace("{ {1, 2, 3}, {4, 5, -0.0} }", "")
    found = hlo_opt.to_text(hlo_opt.load(PROTOS / f"stored-{name}"))
    assert found.replace("{ { 1, 2, 3 }, { 4, 5, -0.0 } }", "") == expected


@pytest.mark.parametrize("container", ["HloProto", "HloModuleProto"])
@pytest.mark.parametrize("format_", ["pb", "pbtxt"])
def test_each_format_is_told_from_its_content_or_by_the_flag(container, format_):
    proto = proto_of(TWINS)
    if container == "HloProto":
        proto = message_class(container)(hlo_module=proto)
    data = proto.SerializeToString() if format_ == "pb" else f"\n# a\n{to_text(proto)}".encode()
    expected = hlo_opt.to_text(hlo_opt.parse(TWINS))
    assert hlo_opt.to_text(hlo_opt.from_proto(data)) == expected
    for flags in [], [f"--format={format_}"]:
        assert hlo_opt_command(*flags, stdin=data).stdout.decode() == expected
    assert hlo_opt_command("--format=hlo", stdin=data).returncode == 1


@pytest.mark.parametrize(
    "text",
    [
        "\nHloModule m",
        '\n\nHloModule m, backend_config="\x01"',
        "\nhlo_module { p = f32[] parameter(0) }",
        "name = f32[] constant(1)",
        "#loc = loc(unknown)\nmodule @jit_f {",
        "",
    ],
)
def test_text_is_not_taken_for_a_proto(text):
    assert format_of(text.encode()) == format_of(text.encode("utf-16-le")) == "hlo"


@pytest.mark.parametrize("name", ["", "HloModule", "x" * 10, "y" * 47, "z" * 3000])
def test_a_module_of_any_name_is_told_to_be_binary(name):
    proto = proto_of(TWINS)
    proto.name = name
    assert format_of(proto.SerializeToString()) == "pb"
    assert read(proto).name == (name or "_")


def test_emit_proto_is_hlo_pbtxt():
    result = hlo_opt_command("--emit-proto", STORED)
    assert result.stdout.startswith('hlo_module {\n  name: "stored"\n')
    assert result.stdout == hlo_opt_command("--emit=hlo-pbtxt", STORED).stdout


def test_the_bytes_are_the_same_on_every_run():
    def run(seed):
        arguments = "--no-verify", "--emit=hlo-pb", PROTOS / "attributes.hlo"
        return hlo_opt_command(*arguments, stdin=b"", env={**os.environ, "PYTHONHASHSEED": seed})

    first, second = run("1"), run("2")
    assert first.returncode == 0
    assert first.stdout == second.stdout


@pytest.mark.parametrize("kind", ["hlo-pb", "schedule-pb"])
def test_binary_output_to_a_terminal_is_refused(kind):
    pty = pytest.importorskip("pty")
    ours, terminal = pty.openpty()
    command = [sys.executable, "-m", "hlo_opt", f"--emit={kind}", STORED]
    result = subprocess.run(command, stdout=terminal, stderr=subprocess.PIPE, text=True)
    os.close(terminal)
    os.close(ours)
    assert result.returncode == 2
    assert f"{kind} is binary" in result.stderr


def test_literals_are_stored_in_the_order_of_their_layout():
    proto = proto_of(entry("c = s32[2,2]{0,1} constant({ {1, 2}, {3, 4} })"))
    assert member(proto, "c").literal.s32s == [1, 3, 2, 4]


def test_names_are_made_unique_in_the_module():
    proto = proto_of(entry("p = f32[] parameter(0)", before="f { p = f32[] parameter(0) }"))
    assert [c.instructions[0].name for c in proto.computations] == ["p", "p.1"]


def test_names_that_text_cannot_hold_are_respelled():
    proto = proto_of(TWINS)
    proto.name, proto.computations[0].name = "../up", "1 main"
    member(proto, "a").name, member(proto, "b").name = "x/y", "x_y"
    module = hlo_opt.parse(hlo_opt.to_text(read(proto)))
    assert (module.name, module.entry.name) == ("_._up", "__main")
    assert [i.name for i in module.entry.root.operands] == ["x_y.1", "x_y"]


def test_ids_survive_and_new_instructions_get_others():
    proto = proto_of(entry("p = f32[] parameter(0)\nn = f32[] negate(p)"))
    (main,) = proto.computations
    main.id = proto.entry_computation_id = 5
    main.instructions[0].id = main.instructions[1].operand_ids[0] = 11
    main.instructions[1].id = main.root_id = 17
    module = read(proto)
    builder = hlo_opt.Builder(module.entry)
    builder.build(builder.abs(module.entry.root))
    (main,) = type(proto).FromString(hlo_opt.to_proto(module)).computations
    assert (main.id, [i.id for i in main.instructions]) == (5, [11, 17, 5 << 32 | 18])


PLACES = {
    "module": lambda proto: proto,
    "computation": lambda proto: proto.computations[0],
    "instruction": lambda proto: member(proto, "a"),
    "layout": lambda proto: member(proto, "a").shape.layout,
    "sharding": lambda proto: member(proto, "a").sharding,
    "entry layout": lambda proto: proto.host_program_shape.parameters[0],
    "empty message": lambda proto: member(proto, "a").precision_config,
}


@pytest.mark.parametrize("place", PLACES)
def test_unknown_fields_survive_and_are_named(place):
    proto = proto_of(TWINS)
    PLACES[place](proto).MergeFromString(FIELD_900)
    with pytest.warns(HloWarning, match=r"field \w+\.(900|precision_config) of"):
        module = read(proto)
    hlo_opt.optimize(module, "dce")
    assert type(proto).FromString(hlo_opt.to_proto(module)) == proto


def test_unknown_metadata_and_the_fields_of_a_compiled_module_survive():
    proto = proto_of(TWINS)
    member(proto, "a").metadata.MergeFromString(FIELD_900)
    proto.device_assignment.replica_count = proto.id = 2
    proto.spmd_output_sharding.SetInParent()
    assert type(proto).FromString(hlo_opt.to_proto(read(proto))) == proto


def test_cse_keeps_apart_what_differs_in_an_unknown_field():
    proto = proto_of(TWINS)
    assert hlo_opt.optimize(read(proto), "cse")[0].changed
    member(proto, "a").MergeFromString(FIELD_900)
    with pytest.warns(HloWarning):
        assert not hlo_opt.optimize(read(proto), "cse")[0].changed


def test_an_unknown_opcode_keeps_its_fields_and_callees():
    proto = proto_of(entry("c = f32[] call(), to_apply=f", before="f { k = f32[] constant(1) }"))
    member(proto, "c").opcode, member(proto, "c").k = "future", 3
    with pytest.warns(HloWarning) as caught:
        module = read(proto)
    assert "unknown opcode 'future'" in caught[0].message.message
    assert "HloInstructionProto.k" in caught[1].message.message
    assert "future(), called_computations={%f}" in hlo_opt.to_text(module)
    assert type(proto).FromString(hlo_opt.to_proto(module)) == proto


def test_pbtxt_names_the_fields_that_it_loses():
    proto = proto_of(TWINS)
    member(proto, "a").metadata.MergeFromString(FIELD_900)
    result = hlo_opt_command("--emit=hlo-pbtxt", stdin=proto.SerializeToString())
    assert b"no known name: OpMetadata.900" in result.stderr


@pytest.mark.parametrize(("value", "is_lost"), [("nan", False), ("-nan", True), ("nan(0x1)", True)])
def test_pbtxt_warns_of_a_nan_that_it_cannot_spell(value, is_lost):
    result = hlo_opt_command("--emit=hlo-pbtxt", stdin=entry(f"c = f32[] constant({value})"))
    assert ("NaN in 'c'" in result.stderr) == is_lost


def test_pbtxt_keeps_every_other_value():
    text = (PROTOS / "attributes.hlo").read_text().replace("nan(0x1)", "nan").replace("-nan", "0.1")
    proto = proto_of(text)
    again = hlo_opt.from_proto(to_text(proto).encode(), verify=False)
    assert hlo_opt.to_proto(again) == proto.SerializeToString(deterministic=True)


def test_a_buffer_assignment_is_kept_only_while_it_is_true():
    container = message_class("HloProto")(hlo_module=proto_of(TWINS))
    container.buffer_assignment.logical_buffers.add(size=8)
    container.MergeFromString(FIELD_900)
    data = container.SerializeToString()
    kept = hlo_opt_command("--passes=dce", "--emit=hlo-pb", stdin=data)
    assert (type(container).FromString(kept.stdout), kept.stderr) == (container, b"")
    changed = hlo_opt_command("--passes=cse", "--emit=hlo-pb", stdin=data)
    assert not type(container).FromString(changed.stdout).HasField("buffer_assignment")
    assert changed.stdout.endswith(FIELD_900)
    assert b"without its buffer_assignment" in changed.stderr


def test_hidden_constants_have_no_literal_and_stay_distinct():
    text = entry("a = f32[20] constant({...})\nb = f32[20] constant({...})\nr = add(a, b)")
    with pytest.warns(HloWarning, match="constant 'a' is written without a literal.* 1 other"):
        proto = proto_of(text)
    assert not member(proto, "a").HasField("literal")
    module = read(proto)
    assert not hlo_opt.optimize(module, "cse")[0].changed
    assert hlo_opt.to_text(module).count("{...}") == 2


@pytest.mark.parametrize(
    ("header", "tail", "name"),
    [
        (", num_partitions=8", "", "num_partitions"),
        (", replica_count=2, alias_passthrough_params=true", "", "replica_count, alias_pass"),
        ("", ', metadata={op_name="a" colour="red"}', "colour"),
        ("", "\nr = f32[] collective-permute(p), channel_id=0, source_target_pairs={}", "channel"),
        ("", "\nr = f32[] collective-broadcast(p), has_dynamic_root=true", "has_dynamic_root"),
    ],
)
def test_a_loss_is_named(header, tail, name):
    with pytest.warns(HloWarning, match=name):
        proto_of(entry(f"p = f32[] parameter(0){tail}", f"HloModule m{header}"))


@pytest.mark.parametrize(
    ("tail", "problem"),
    [
        ("negate(p), colour=red", "the attribute 'colour' is unknown"),
        ("dot(p, p), algorithm=dot_future", "unknown value 'dot_future'"),
        ("dot(p, p), sparsity_config={lhs={colour=1}}", "no field for 'colour'"),
        ('negate(p), frontend_attributes={a="\\377"}', "not UTF-8"),
        ('negate(p), metadata={op_name="\\377"}', "not UTF-8"),
        ("reduce-precision(p), exponent_bits=9999999999, mantissa_bits=1", "exponent_bits"),
    ],
)
def test_what_a_proto_cannot_hold_is_refused(tail, problem):
    with pytest.raises(HloError, match=problem) as caught:
        proto_of(entry(f"p = f32[] parameter(0)\nr = f32[] {tail}"))
    assert caught.value.line == 5


def test_what_older_releases_wrote_is_read():
    before = "sum { a = f32[] parameter(0)\n b = f32[] parameter(1)\n s = add(a, b) }"
    body = """p = f32[] parameter(0)
      less = pred[] compare(p, p), direction=EQ
      all = f32[] all-reduce(p), to_apply=sum
      copy = (f32[], f32[], u32[]) copy-start(p)"""
    proto = proto_of(entry(body, before=before))
    less, all_, copy = (member(proto, name) for name in ("less", "all", "copy"))
    less.opcode = "less-than"
    less.comparison_direction = less.comparison_order = less.comparison_type = ""
    all_.ClearField("collective_device_list")
    all_.replica_groups.add(replica_ids=[1, 0])
    all_.all_reduce_id = 4
    copy.is_cross_program_prefetch = True
    text = hlo_opt.to_text(read(proto))
    assert "compare(%p, %p), direction=LT\n" in text
    assert "channel_id=4, replica_groups={{1,0}}" in text
    assert "cross_program_prefetch_index=0" in text


@pytest.mark.parametrize(("has_order", "is_stable"), [(True, False), (False, True)])
def test_a_topk_without_is_stable_is_unstable_only_from_a_newer_release(has_order, is_stable):
    proto = proto_of(STORED.read_text())
    member(proto, "top").ClearField("is_stable")
    if not has_order:
        member(proto, "lt").ClearField("comparison_order")
    assert read(proto).entry["top"].attributes["is_stable"] is is_stable


def test_payloads_are_looked_up():
    proto = proto_of(TWINS)
    proto.payloads.extend([b"note", b"config"])
    member(proto, "a").backend_config_payload.id = 1
    member(proto, "a").metadata.metadata_payload.id = 0
    assert 'metadata_payload="note"}, backend_config="config"' in hlo_opt.to_text(read(proto))


@pytest.mark.parametrize(
    ("damage", "problem"),
    [
        ("proto.ClearField('host_program_shape')", "no host_program_shape"),
        ("proto.host_program_shape.parameter_names.append('x')", "a name for each parameter"),
        ("proto.entry_computation_id = 9", "entry's id 9"),
        ("proto.entry_computation_id = 0", "the entry is 'main'"),
        ("main.id = 0", "repeats the id 0"),
        ("main.name = 'less'", "defined twice"),
        ("main.root_id = 99", "root's id 99"),
        ("main.instructions.reverse()", "not listed before it"),
        ("proto.computations.reverse()", "no earlier computation"),
        ("product.id = x.id", "repeats"),
        ("product.name = ''", "no name"),
        ("product.opcode = 'a b'", "no opcode"),
        ("product.ClearField('shape')", "'product' of 'main': the shape is missing"),
        ("product.shape.element_type = 99", "unknown element type 99"),
        ("product.shape.is_dynamic_dimension.pop()", "dynamic flag"),
        ("product.shape.dimensions[0] = 7", "multiply 'product'"),
        ("product.operand_ids.pop()", "takes 2 operands"),
        ("product.backend_config_payload.id = 3", "no payload 3"),
        ("x.parameter_number = 1", "cannot have the number 1"),
        ("x.sharding.tile_assignment_dimensions[0] = 3", "bad sharding"),
        ("x.sharding.named_sharding.mesh.device_ids[:] = [0, 1]", "at most one device"),
        ("weights.literal.f32s.pop()", "needs 6 elements, not 5"),
        ("weights.literal.shape.ClearField('layout')", "without a layout"),
        ("weights.shape.dimensions.reverse()", "its literal's is"),
        ("member(proto, 'lt').comparison_direction = 'UP'", "bad direction"),
        ("member(proto, 'lt').comparison_order = 'ODD'", "comparison order"),
    ],
)
def test_a_damaged_proto_is_refused(damage, problem):
    proto = proto_of(STORED.read_text())
    names = {name: member(proto, name) for name in ("x", "weights", "product")}
    exec(damage, {"proto": proto, "main": proto.computations[1], "member": member, **names})
    with pytest.raises(HloError, match=problem) as caught:
        read(proto)
    assert caught.value.file == "<bytes>"


def test_every_truncation_of_an_hlo_proto_is_refused():
    data = (PROTOS / "stored-0.1.pb").read_bytes()
    for length in range(len(data)):
        with pytest.raises(HloError, match="truncated"):
            hlo_opt.from_proto(data[:length])


def test_another_kind_of_proto_is_refused():
    result = hlo_opt_command(PROTOS / "stored-0.1.schedule.pb")
    assert result.returncode == 1
    assert "schedule.pb: error: this is no HloProto or HloModuleProto" in result.stderr


def test_an_error_in_pbtxt_is_located():
    result = hlo_opt_command(stdin='name: "m"\ncomputations {\n  colour: 1\n}\n')
    assert result.stderr.startswith("<stdin>:3:3: error: bad HloModuleProto:")
    assert 'no field named "colour"' in result.stderr


def test_random_damage_gives_an_error_or_a_module_that_can_be_written():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", HloWarning)
        data = proto_of((PROTOS / "attributes.hlo").read_text()).SerializeToString()
        chance, loaded = random.Random(0), 0
        for _ in range(150):
            damaged = bytearray(data)
            damaged[chance.randrange(len(data))] = chance.choice([0, 1, 2, 5, 127])
            try:
                module = hlo_opt.from_proto(damaged, verify=False)
            except HloError:
                continue
            loaded += 1
            assert hlo_opt.to_text(module)
            assert hlo_opt.to_proto(module)
    assert 10 < loaded < 140


@pytest.mark.parametrize("sizes", ["{{1,2},{3,4}}", "{{1},{2}}"])
def test_slice_sizes_that_a_proto_would_cut_differently_are_refused(sizes):
    text = entry(f"""m = f32[4,4] parameter(0)
        at = (s32[], s32[]) parameter(1)
        p = collective-permute(m, m, at, at), source_target_pairs={{{{0,1}}}}, slice_sizes={sizes}
    """)
    with pytest.raises(hlo_opt.HloError, match="do not fit its start indices"):
        hlo_opt.to_proto(hlo_opt.parse(text))
