"""The public API is frozen. A change to what this file pins breaks a user's program."""

import ast
import inspect
import json
import pickle
import pkgutil
import re
from operator import attrgetter

import pytest
from support import REPOSITORY, entry, hlo_opt_command

import hlo_opt
import hlo_opt.jax

CALLS = """
parse(text, verify=True)
load(path, verify=True, *, module=None)
optimize(module, passes, *, verify=True)
verify(module)
to_text(module, style='default', *, mask_kernels=False)
to_proto(item)
from_proto(data, *, verify=True, schedule_of=None)
cost(module, *, device=None, assume=None, profile=None, step_time=None, group_by=None, top=None)
memory(module, *, device=None, group_by=None, top=None)
advice(module, *, fit=None, device=None, assume=None)
diff(old, new, *, group_by=None, top=None, module=None, dump_stage=None, mask_kernels=False, \
allow_unknown=False)
check(module, *, limits=None, forbid=None, baseline=None, tolerance=None, expect=None, \
update=False, allow_unknown=False, assume=None, style='canonical', mask_kernels=False, top=None)
evaluate(module, *arrays, seed=0, max_iterations=100000)
jax.install(*, memory_limit=None, slowdown=None, passes=None, platforms=None, effort=2)
jax.uninstall()
Builder(computation='main', *, before=None)
Builder.parameter(shape, **keywords)
Builder.constant(values, shape=None, **keywords)
Builder.op(opcode, *operands, shape=None, name=None, metadata=None, **attributes)
Builder.build(root=None)
Builder.build_module(root=None, *, name=None)
Module.add(computation)
Module.remove(computation)
Computation.remove(instruction)
Computation.replace(old, new)
Instruction.replace_uses_with(new)
Instruction.set_operands(operands)
Instruction.set_callees(callees)
Instruction.add_control_predecessor(earlier)
Instruction.remove_control_predecessor(earlier)
HloSchedule(module)
HloSchedule.sequence(computation)
HloSchedule.get_or_create_sequence(computation)
HloSchedule.set_sequence(computation, instructions)
HloSchedule.verify()
HloSchedule.update()
DependencyOrdering(module)
DependencyOrdering.executes_before(a, b)
SequentialOrdering(schedule)
SequentialOrdering.executes_before(a, b)
Pass.run(module)
Outcome(changed, facts={})
""".strip().split("\n")
OTHER_NAMES = {"GateError", "HloError", "HloWarning", "Shape"}
MANUAL = (REPOSITORY / "docs" / "python.md").read_text()
TEXT = entry('x = f32[2] parameter(0)\ny = f32[2] abs(x), metadata={op_name="f"}')


@pytest.fixture
def module():
    return hlo_opt.parse(TEXT)


def error_of(text):
    with pytest.raises(hlo_opt.HloError) as caught:
        hlo_opt.parse(text)
    return caught.value


def test_the_names():
    names = {call.split("(")[0].split(".")[0] for call in CALLS} - {"jax"} | OTHER_NAMES
    assert sorted(hlo_opt.__all__) == dir(hlo_opt) == sorted(names)
    assert hlo_opt.jax.__all__ == ["Compile", "Hook", "install", "uninstall"]
    assert [name for name in names if f"`{name}" not in MANUAL] == []
    # Type checkers read the imports, and Python the table beside them.
    imports = ast.walk(ast.parse(inspect.getsource(hlo_opt)))
    homes = {n.names[0].asname: n.module for n in imports if isinstance(n, ast.ImportFrom)}
    del homes[None]
    assert homes == {name: getattr(hlo_opt, name).__module__ for name in names}


@pytest.mark.parametrize("call", CALLS)
def test_the_signatures(call):
    name = call.split("(")[0]
    parameters = inspect.signature(pkgutil.resolve_name(f"hlo_opt:{name}")).parameters.values()
    bare = [one.replace(annotation=one.empty) for one in parameters if one.name != "self"]
    assert f"{name}{inspect.Signature(bare)}" == call
    is_function = name[0].islower()
    assert (call.replace("'", '"') if is_function else name.split(".")[-1]) in MANUAL


def test_the_attributes(module):
    row = hlo_opt.optimize(module, "schedule")[0]
    root = module["main"]["y"]
    for owner, row_start, names in [
        (module, "| `Module`", "name entry computations instruction_count attributes schedule"),
        (module, "| `Module`", "stage platform"),
        (module.entry, "| `Computation`", "name instructions root parameters call_sites"),
        (root, "| `Instruction`", "name opcode shape operands users callees parent attributes"),
        (root, "| `Instruction`", "control_predecessors control_successors metadata.fields"),
        (root.shape, "| `Shape`", "element_type dimensions rank is_tuple elements"),
        (root.shape, "| `Shape`", "element_count plain"),
        (module.schedule, "| `sequence(", "computations"),
        (row, "| `optimize(", "name changed instructions_before instructions_after facts seconds"),
        (hlo_opt.HloError("x"), "| `HloError`", "message file line column others"),
        (hlo_opt.HloWarning("x"), "| `HloWarning`", "message file line column"),
    ]:
        (line,) = [line for line in MANUAL.splitlines() if line.startswith(row_start)]
        assert set(names.split()) <= set(re.findall(r"`([\w.]+)[`\[]", line))
        attrgetter(*names.split())(owner)  # raises AttributeError for one that is missing


def test_reports_are_the_documents_of_the_command(module):
    run = hlo_opt_command("--emit=cost-json", "--emit=memory-json", stdin=TEXT)
    printed = [{**json.loads(line), "file": "<string>"} for line in run.stdout.splitlines()]
    reports = [hlo_opt.cost(module), hlo_opt.memory(module)]
    module.entry.root = module.entry["x"]
    assert [report.to_dict() for report in pickle.loads(pickle.dumps(reports))] == printed


def test_errors_and_rows_can_come_back_from_a_worker(module):
    error = error_of(entry("x = f32[2] parameter(0)\ny = f32[3] abs(x)\nz = f32[4] abs(x)"))
    copy = pickle.loads(pickle.dumps(error))
    assert (type(copy), str(copy), copy.line) == (hlo_opt.HloError, str(error), 5)
    assert [other.message for other in copy.others] == [error.others[0].message]
    with pytest.warns(hlo_opt.HloWarning) as caught:
        hlo_opt.parse(entry("x = f32[] frobnicate()"))
    assert pickle.loads(pickle.dumps(caught[0].message)).line == 4
    rows = hlo_opt.optimize(module, "cse,schedule")
    assert pickle.loads(pickle.dumps(rows)) == rows


def test_a_message_cannot_drive_the_terminal():
    assert str(hlo_opt.HloError("no 'a\x1b[2J'\n  here")) == "no 'a\\x1b[2J'\n  here"


def test_kernels_can_be_masked():
    call = 'k = f32[] custom-call(), custom_call_target="tpu_custom_call", backend_config="/a/b.py"'
    module = hlo_opt.parse(entry(call))
    assert "/a/b.py" in hlo_opt.to_text(module, "canonical")
    assert "/a/b.py" not in hlo_opt.to_text(module, "canonical", mask_kernels=True)


class Nameless(hlo_opt.Pass):
    def run(self, module):
        return hlo_opt.Outcome(False)


class Silent(hlo_opt.Pass):
    name = "silent"

    def run(self, module):
        return None


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        ("to_text(text)", TypeError, "module must be a Module"),
        ("to_text(module, None)", TypeError, "style must be a string"),
        ("to_text(module, mask_kernels=True)", ValueError, "needs style='canonical'"),
        ("optimize(text, 'cse')", TypeError, "module must be a Module"),
        ("optimize(module, None)", TypeError, "a pass must be"),
        ("optimize(module, ['cse', Nameless])", TypeError, "an instance of Pass"),
        ("optimize(module, Nameless())", TypeError, "needs a class attribute 'name'"),
        ("optimize(module, Silent())", TypeError, "'silent' must return an Outcome"),
        ("HloSchedule(text)", TypeError, "module must be a Module"),
        ("DependencyOrdering(text)", TypeError, "module must be a Module"),
        ("SequentialOrdering(text)", TypeError, "schedule must be an HloSchedule"),
        ("verify(None)", TypeError, "not NoneType"),
        ("cost(module, assume=[])", TypeError, "assume must be"),
        ("cost(module, group_by='layer')", ValueError, "group_by must be one of opcode, "),
        ("memory(module, top=0)", ValueError, "top must be 1 or more"),
        ("diff(module, text)", TypeError, "module must be a Module"),
        ("diff(module, module, dump_stage='late')", ValueError, "dump_stage must be"),
        ("memory(text)", TypeError, "module must be a Module"),
        ("evaluate(module, [1, 2], seed=-1)", ValueError, "seed must be 0 or more"),
        ("evaluate(module, [1, 2], max_iterations=None)", TypeError, "max_iterations must be"),
        ("to_proto(text)", TypeError, "module must be a Module"),
        ("from_proto(3)", TypeError, "data must be bytes"),
        ("from_proto(b'', schedule_of=text)", TypeError, "schedule_of must be a Module"),
        ("jax.install(effort='high')", TypeError, "effort must be a whole number"),
        ("Builder(module)", hlo_opt.HloError, "a name is a string"),
        ("Builder().parameter('f32[]', metadata='f')", hlo_opt.HloError, "metadata is a dict"),
        ("Builder().constant(1, ())", hlo_opt.HloError, "a shape is text"),
        ("Builder().build('x')", hlo_opt.HloError, "the root must be an instruction"),
    ],
)
def test_a_wrong_argument_is_named(call, kind, message, module):
    names = {**globals(), "module": module, "text": TEXT}
    with pytest.raises(kind, match=message):
        eval(f"hlo_opt.{call}", names)
