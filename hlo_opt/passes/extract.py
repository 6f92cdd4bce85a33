"""Cuts a small module out of a large one.

The new entry holds one instruction and what feeds it within its computation, with all that they
call. Each array that comes from further away becomes a parameter, unless it is a constant.
`hlo-reduce` and `hlo-run --compare` make their cuts with the same `Cut`.
"""

from collections import Counter, deque
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass

from hlo_opt.diagnostics import HloError, did_you_mean
from hlo_opt.ir.asynchronous import continues, next_steps
from hlo_opt.ir.attributes import Alias, Attributes
from hlo_opt.ir.edit import Editor
from hlo_opt.ir.graph import Computation, Instruction
from hlo_opt.ir.module import Module, remove_unreachable
from hlo_opt.ir.opcodes import CONTROL_FLOW_OPCODES, OPCODES
from hlo_opt.ir.parts import Part, element_of, through_tuples
from hlo_opt.ir.schedule import running_order
from hlo_opt.ir.shapes import Ints, ProgramShape, Shape, tuple_shape
from hlo_opt.ir.shardings import TupleSharding
from hlo_opt.passes.framework.base import Outcome, Pass, option

_PROPAGATION = [f"allow_spmd_sharding_propagation_to_{side}" for side in ("parameters", "output")]
# What the header says about the old entry's parameters and result.
_OUTDATED = (
    *("input_output_alias", "buffer_donor", "alias_passthrough_params", "entry_computation_layout"),
    *_PROPAGATION,
    *("origin_recovery_table", "debug_attributes"),
)
_OUTDATED_NOTES = (
    *("arg_layout_modes", "arg_memory_spaces", "out_layout_modes", "out_memory_spaces"),
    *("xla.sdy.use_tuple_args", "xla.sdy.tuple_args_shardings", "xla.sdy.tuple_results_shardings"),
)

# Of a constant, these make another.
_KEEP_CONSTANT = "broadcast", "copy"

Argument = tuple[int, Ints]  # the number of an entry's parameter, and a path within it


@dataclass(frozen=True)
class Extract(Pass):
    """Keep only one instruction and what feeds it."""

    name = "extract"
    keeps_program = False
    root: str = option("", "The instruction, as NAME or COMPUTATION/NAME.")
    depth: int | None = option(None, "How many edges to go back. Default: all the way.")

    def run(self, module: Module) -> Outcome:
        before = module.instruction_count
        root = _find(module, self.root)
        while later := next_steps(root):  # a start has no value until its done
            root = later[0]
        kept = within_reach(root, self.depth)
        callers = sole_callers(module) if kept else {}  # a parameter alone stays one
        cut = Cut(Editor(module), root.parent, kept, module.entry.name, callers, root)
        entry = cut.computation
        entry.root = cut.value(root)
        cut.number_parameters()
        set_entry(module, entry)
        if module.schedule is not None:
            module.schedule.set_sequence(entry, entry.instructions)
            module.schedule.update()
        removed = max(before - module.instruction_count, 0)
        return Outcome(True, {"removed": removed, "parameters": len(entry.parameters)})


def _find(module: Module, path: str) -> Instruction:
    if not path:
        raise HloError("extract needs an instruction: extract:root=[COMPUTATION/]NAME")
    place, _, name = path.replace("%", "").rpartition("/")
    computations = [c for c in module.computations if c.name == place or not place]
    if not computations:
        near = did_you_mean(place, [computation.name for computation in module.computations])
        raise HloError(f"extract: there is no computation '{place}'{near}", source=module.source)
    instructions = [
        instruction for computation in computations for instruction in computation.instructions
    ]
    found = [instruction for instruction in instructions if instruction.name == name]
    if not found:
        near = did_you_mean(name, [m.name for m in instructions if m.name[:2] == name[:2]])
        where = f" in '{place}'" if place else ""
        raise HloError(f"extract: there is no instruction '{name}'{where}{near}")
    if len(found) > 1:
        paths = ", ".join(f"{instruction.parent.name}/{name}" for instruction in found[:5])
        problem = f"{len(found)} computations have a '{name}'"
        raise found[0].error(f"extract: {problem}; name one, such as {paths}")
    return found[0]


def within_reach(root: Instruction, depth: int | None) -> set[Instruction]:
    kept: set[Instruction] = set()
    pending = deque([(root, 0)])
    while pending:
        instruction, distance = pending.popleft()
        if instruction in kept or instruction.opcode == "parameter":
            continue
        kept.add(instruction)
        pending.extendleft((later, distance) for later in next_steps(instruction))
        for operand in instruction.operands:
            if continues(instruction, operand):
                pending.appendleft((operand, distance))
            elif depth is None or distance < depth:
                pending.append((operand, distance + 1))
    return kept


class Cut:
    """A new computation with copies of the kept instructions, in the order in which they run.

    Ask `value` for what it is to return, make that its root, and then call `number_parameters`.
    The old computation stays as it is, and the two share their callees.
    """

    def __init__(
        self,
        editor: Editor,
        old: Computation,
        kept: Container[Instruction],
        name: str,
        callers: Mapping[Computation, Instruction] = {},
        root: Instruction | None = None,
    ) -> None:
        """The constants that `callers` pass in are copied too. `root` is copied whatever it is."""
        self.computation = Computation(name)
        self.computation.attributes = old.attributes
        self.copies: dict[Instruction, Instruction] = {}
        self.sources: dict[Instruction, Part] = {}  # what each new parameter stands for
        self._editor, self._callers = editor, callers
        self._inputs: dict[Part, Instruction] = {}
        self._reads: dict[Instruction, Part] = {}  # the tuple reads that an input stands for
        self._models: dict[Part, Instruction] = {}  # what gives a part its name and notes
        order = running_order(editor.module.schedule, old)
        self._positions = {i: n for n, i in enumerate(dict.fromkeys([*old.parameters, *order]))}
        for instruction in order:
            if instruction not in kept or instruction.opcode == "parameter":
                continue
            if instruction.opcode == "get-tuple-element" and instruction is not root:
                whole = instruction.operands[0]
                if whole not in self.copies:
                    source, path = self._reads.get(whole, (whole, ()))
                    part = source, (*path, instruction.attributes["index"])
                    self._reads[instruction] = part
                    self._models.setdefault(part, instruction)
                    continue
            self._copy(instruction)

    def value(self, old: Instruction, path: Ints = ()) -> Instruction:
        """What stands for that part of an old instruction's value."""
        if old in self.copies:
            return element_of(self._editor, self.copies[old], path)
        source, start = self._reads.get(old, (old, ()))
        return self._input(source, (*start, *path))

    def number_parameters(self) -> list[Instruction]:
        """The old parameters keep their order, so that the same arguments fit."""
        places = {new: (self._positions[old], path) for new, (old, path) in self.sources.items()}
        parameters = sorted(places, key=places.__getitem__)
        for number, parameter in enumerate(parameters):
            parameter.attributes = parameter.attributes.replace(number=number)
        return parameters

    def _copy(self, old: Instruction) -> None:
        operands = [self.value(operand) for operand in old.operands]
        new = self.copies[old] = self._editor.take(old, operands, self.computation)
        for earlier in old.control_predecessors:
            if earlier in self.copies:
                new.add_control_predecessor(self.copies[earlier])

    def _input(self, source: Instruction, path: Ints) -> Instruction:
        if (source, path) not in self._inputs:
            new = self._constant(source, path) or self._new_input(source, path)
            self._inputs[source, path] = new
        return self._inputs[source, path]

    def _constant(self, source: Instruction, path: Ints) -> Instruction | None:
        first, path = _producer((source, path), self._callers)
        chain = [first]
        while chain[-1].opcode in _KEEP_CONSTANT:
            chain.append(chain[-1].operands[0])
        if chain[-1].opcode != "constant" or chain[-1].attributes["literal"].is_hidden:
            return None
        for old in reversed(chain):
            if old not in self.copies:
                operands = [self.copies[operand] for operand in old.operands]
                # A caller's names may be taken here.
                copy = self._editor.take if old.parent is source.parent else self._editor.clone
                self.copies[old] = copy(old, operands, into=self.computation)
        return element_of(self._editor, self.copies[first], path)

    def _new_input(self, source: Instruction, path: Ints) -> Instruction:
        shape = source.shape.at(path)
        model = self._models.get((source, path)) if path else source
        operands: tuple[Instruction, ...] = ()
        values: dict[str, object] = {}
        if shape.is_tuple:
            opcode = "tuple"
            operands = tuple(self._input(source, (*path, n)) for n in range(len(shape.elements)))
        elif shape.element_type == "token":
            opcode = "after-all"
        else:
            opcode, values["number"] = "parameter", 0
            if model and model.opcode == "parameter":
                values.update(model.attributes.items())
            elif model and not isinstance(model.attributes["sharding"], TupleSharding):
                values["sharding"] = model.attributes["sharding"]
        name = (
            model.name
            if model
            else self._editor.names.fresh("_".join([source.name, *map(str, path)]))
        )
        attributes = Attributes(OPCODES[opcode].schema, values)
        parts = model or source, opcode, shape, operands, attributes
        new = self._editor.add(*parts, name=name, into=self.computation)
        if opcode == "parameter":
            self.sources[new] = source, path
        return new


def sole_callers(module: Module) -> dict[Computation, Instruction]:
    """For each computation that is called in just one place."""
    calls = [
        (c, site) for own in module.computations for site in own.call_sites for c in site.callees
    ]
    counts = Counter(callee for callee, _ in calls)
    return {callee: site for callee, site in calls if counts[callee] == 1}


def arguments_of(site: Instruction, callee: Computation) -> Sequence[Instruction]:
    """The operands that the callee's parameters get, at first. A reducer gets none whole."""
    if site.opcode == "conditional":
        return [site.operands[1 + site.callees.index(callee)]]
    return site.operands if site.opcode in CONTROL_FLOW_OPCODES or site.opcode == "fusion" else ()


def _producer(part: Part, callers: Mapping[Computation, Instruction]) -> Part:
    """Follows a value back through tuples, and out of callees to which it is always passed."""
    while True:
        source, path = part = through_tuples(*part)
        site = callers.get(source.parent) if source.opcode == "parameter" else None
        arguments = arguments_of(site, source.parent) if site else ()
        if site is None or source.attributes["number"] >= len(arguments):
            return part
        if site.opcode == "while":
            body = site.callees[0]
            kept, place = through_tuples(body.root, path)
            if kept.opcode != "parameter" or place != path:
                return part
        part = arguments[source.attributes["number"]], path


def set_entry(
    module: Module,
    entry: Computation,
    parameters: Mapping[Argument, Argument] = {},
    outputs: Mapping[Ints, Ints] = {},
) -> None:
    """Also drops what the new entry does not call, and what the header says of the old one.

    Layouts, aliases and donors stay for the arrays whose new places the two mappings give.
    """
    module.add(entry)
    module.entry = entry
    remove_unreachable(module, [entry])
    old = module.attributes
    values = {key: value for key, value in old.items() if key not in _OUTDATED}
    notes = old["frontend_attributes"]
    values["frontend_attributes"] = tuple(note for note in notes if note[0] not in _OUTDATED_NOTES)
    donors = [parameters[donor] for donor in old["buffer_donor"] if donor in parameters]
    values["buffer_donor"] = tuple(donors)
    values["input_output_alias"] = tuple(
        Alias(outputs[output], *parameters[number, path], kind)
        for output, number, path, kind in old["input_output_alias"]
        if output in outputs and (number, path) in parameters
    )
    if parameters or outputs:
        values |= {key: old[key][:1] for key in _PROPAGATION if len(set(old[key])) == 1}
        if declared := old["entry_computation_layout"]:
            taken = {(n, *p): declared.parameters[m].at(q) for (m, q), (n, p) in parameters.items()}
            given = {new: declared.result.at(path) for path, new in outputs.items()}
            shapes = [_laid_out(p.shape, (n,), taken) for n, p in enumerate(entry.parameters)]
            result = _laid_out(entry.root.shape, (), given)
            values["entry_computation_layout"] = ProgramShape(tuple(shapes), result)
    module.attributes = Attributes(old.schema, values)


def _laid_out(shape: Shape, path: Ints, declared: Mapping[Ints, Shape]) -> Shape:
    if shape.is_tuple:
        return tuple_shape(_laid_out(e, (*path, n), declared) for n, e in enumerate(shape.elements))
    return declared[path] if path in declared and declared[path].plain is shape.plain else shape
