"""Turns a plan into instructions and a sequence."""

from collections.abc import Mapping, Sequence
from itertools import groupby

from hlo_opt.analysis.legality import RECOMPUTED
from hlo_opt.ir.attributes import Attributes
from hlo_opt.ir.edit import Editor
from hlo_opt.ir.graph import Instruction
from hlo_opt.ir.metadata import Metadata
from hlo_opt.ir.opcodes import OPCODES
from hlo_opt.ir.shapes import tuple_shape
from hlo_opt.rematerialization.fusing import can_join, join, with_neighbours
from hlo_opt.rematerialization.plan import Plan, Profile

Copies = Mapping[Instruction, Instruction]


def mark_recomputed(clone: Instruction) -> None:
    """So that `cse` leaves it alone, and reports show it in the phase `recompute`."""
    marks = dict(clone.attributes["frontend_attributes"]) | {RECOMPUTED: "true"}
    clone.attributes = clone.attributes.replace(frontend_attributes=tuple(sorted(marks.items())))
    inside = [callee.root for callee in clone.callees if clone.opcode == "fusion"]
    named = [i.metadata for i in (clone, *inside) if i.metadata and "op_name" in i.metadata.fields]
    fields = dict(named[0].fields if named else clone.metadata.fields if clone.metadata else {})
    # JAX marks what `jax.checkpoint` recomputes in this way. XLA joins several names with `;`.
    name = str(fields.get("op_name") or clone.opcode).partition(";")[0]
    scope, slash, operation = name.rpartition("/")
    fields["op_name"] = f"{scope}{slash}rematted_computation/{operation}"
    clone.metadata = Metadata(fields)


def apply_plan(plan: Plan, usage: Profile, target: float, editor: Editor, copies: Copies) -> int:
    """To a copy of the plan's module. Returns the number of clones, and leaves dead code behind."""
    firsts: set[int] = set()
    if editor.module.is_compiled and editor.module.platform == "gpu":
        plan, firsts = with_neighbours(plan, usage, target)
    rewrite = _Rewrite(plan, editor, copies)
    for position in sorted(firsts):
        first, second = rewrite.runs[position : position + 2]
        if can_join(first, second):
            join(editor, first, second, like=first if second in rewrite.clones else second)
    return len(rewrite.clones)


class _Rewrite:
    def __init__(self, plan: Plan, editor: Editor, copies: Copies) -> None:
        self._steps = steps = plan.steps
        self._editor, self._copies = editor, copies
        self._latest = {instruction: copies[instruction] for instruction in steps.given}
        self._sequence = list(self._latest.values())
        self._names: dict[tuple[Instruction, ...], Instruction] = {}
        self._named: set[Instruction] = set()
        self.clones: set[Instruction] = set()
        self.runs: list[Instruction] = []  # by position
        runs = [steps.instructions[step] for step in plan.sequence[:-1]]
        firsts = {instruction: n for n, instruction in reversed(list(enumerate(runs)))}
        for is_first, group in groupby(enumerate(runs), lambda run: firsts[run[1]] == run[0]):
            originals = [instruction for _, instruction in group]
            if is_first:
                self._run(originals)
            else:
                self._repeat(originals)
        (root,) = self._operands([steps.computation.root])
        root.parent.root = root
        assert editor.module.schedule
        editor.module.schedule.set_sequence(root.parent, self._sequence)

    def _run(self, originals: Sequence[Instruction]) -> None:
        for original in originals:
            self._latest[original] = own = self._copies[original]
            if (operands := self._operands(original.operands)) != own.operands:
                own.set_operands(operands)
            self._sequence.append(own)
            self.runs.append(own)

    def _repeat(self, originals: Sequence[Instruction]) -> None:
        guarded = {} if self._editor.module.is_compiled else self._behind_barrier(originals)
        for original in originals:
            operands = [guarded.get(o, o) for o in self._operands(original.operands)]
            name = f"{original.name}.remat"
            clone = self._editor.clone(self._copies[original], operands, name=name)
            mark_recomputed(clone)
            self._latest[original] = clone
            self.clones.add(clone)
            self._sequence.append(clone)
            self.runs.append(clone)

    def _behind_barrier(self, originals: Sequence[Instruction]) -> dict[Instruction, Instruction]:
        """A compiler would merge the clones back, or run them early, without a barrier."""
        previous, steps, again = self._sequence[-1], self._steps, set(originals)
        outside = [
            operand
            for original in originals
            for operand in original.operands
            if again.isdisjoint(steps.names_between([operand])) and operand.opcode != "constant"
        ]
        operands = [o for o in dict.fromkeys(self._operands(outside)) if o not in self.clones]
        if not operands:
            return {}
        like, add = self._copies[originals[0]], self._editor.add
        held = list(dict.fromkeys([*operands, previous]))
        whole = add(like, "tuple", tuple_shape(o.shape for o in held), held)
        barrier = add(like, "opt-barrier", whole.shape, [whole])
        index = Attributes(OPCODES["get-tuple-element"].schema, {})
        guarded = {
            operand: add(
                like, "get-tuple-element", operand.shape, [barrier], index.replace(index=n)
            )
            for n, operand in enumerate(operands)
        }
        self._sequence += whole, barrier, *guarded.values()
        return guarded

    def _operands(self, originals: Sequence[Instruction]) -> tuple[Instruction, ...]:
        """The latest copy of each, under tuples and bitcasts that are made as they are needed."""
        steps, found = self._steps, {}
        for original in steps.names_between(originals):
            if original in self._latest:
                found[original] = self._latest[original]
                continue
            operands = [found[steps.source(operand)] for operand in original.operands]
            if (key := (original, *operands)) not in self._names:
                own = self._copies[original]
                if original in self._named:
                    own = self._editor.clone(own, operands)
                own.set_operands(operands)
                self._named.add(original)
                self._names[key] = own
                self._sequence.append(own)
            found[original] = self._names[key]
        return tuple([found[steps.source(original)] for original in originals])
