"""The cuts that each make one change. Each function offers all of its kind, the boldest first."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from hlo_opt.diagnostics import HloError
from hlo_opt.ir.creation import site_of
from hlo_opt.ir.graph import Computation, Instruction
from hlo_opt.ir.module import callees_first
from hlo_opt.ir.opcodes import CONTINUING_OPCODES, MANY, STARTING_OPCODES, opcode_row
from hlo_opt.ir.parts import attributes_for, zeros
from hlo_opt.ir.shape_rules import infer_shape
from hlo_opt.ir.shapes import tuple_shape
from hlo_opt.passes.extract import arguments_of, set_entry
from hlo_opt.passes.framework.registry import pass_named
from hlo_opt.reduce.candidate import Candidate, Draft
from hlo_opt.reduce.narrowing import make_entry, narrow, narrowable, steering, with_their_steps

Build = Callable[[], Candidate]  # raises HloError where the cut gives no valid module
Cuts = Iterator[Build]

_PASSES = "tuple-simplifier", "dce", "computation-deduplicator", "cse"
_LARGE_CONSTANT = 16  # elements. A longer one may be someone's weights.
# Their operand counts follow from a callee or a rank.
_FIXED_OPERANDS = "call", "conditional", "dynamic-slice", "dynamic-update-slice", "fusion"
_PAIRED = STARTING_OPCODES | CONTINUING_OPCODES


def narrowed(
    base: Candidate, computation: Computation, kept: Sequence[Instruction], **ways: bool
) -> Candidate:
    draft = Draft(base)
    narrow(draft, draft.copy_of(computation), [draft.copies[i] for i in kept], **ways)
    return draft.finish()


def as_entry(base: Candidate, computation: Computation, run: int = 0) -> Candidate:
    draft = Draft(base)
    copy = draft.copy_of(computation)
    make_entry(draft, copy, copy.instructions)
    return draft.finish(run)


def callees_as_entry(base: Candidate, computation: Computation) -> Cuts:
    """From the entry, those that nothing calls are offered too."""
    module = base.module
    callees = [callee for site in computation.call_sites for callee in site.callees]
    if computation is module.entry:
        called = {c for own in module.computations for site in own.call_sites for c in site.callees}
        callees += [c for c in module.computations if c not in called and c is not computation]
    return (partial(as_entry, base, callee) for callee in dict.fromkeys(callees))


def unwrapped(base: Candidate, computation: Computation) -> Cuts:
    """A call or a fusion is inlined, a loop runs its body once, and a conditional one branch."""

    def inline(site: Instruction, position: int, draft: Draft) -> None:
        callee = site.callees[position]
        given = dict(zip(callee.parameters, arguments_of(site, callee), strict=True))
        _replace(site, draft.editor.copy_into(site.parent, callee, given)[callee.root])

    callers = [
        s for c in base.module.computations for s in c.call_sites if computation in s.callees
    ]
    if any(caller.opcode == "async-start" for caller in callers):
        return
    for site in computation.call_sites:
        if site.opcode in ("call", "conditional", "fusion", "while"):
            for position in range(1 if site.opcode == "while" else len(site.callees)):
                yield _edit(
                    base, site, partial(lambda n, new, draft: inline(new, n, draft), position)
                )


def signatures(base: Candidate) -> Cuts:
    """The entry takes arrays in place of a tuple, and a loop gets a counter or a smaller state."""
    for computation, site in narrowable(base.module).items():
        whole = partial(narrowed, base, computation, computation.instructions)
        if site is None:
            yield partial(whole, unpacks=True)
        elif site.opcode == "while":
            yield partial(whole, counts_trips=True)
            yield partial(whole, compacts=True)


def after_passes(base: Candidate) -> Cuts:
    def run(name: str) -> Candidate:
        draft = Draft(base)
        pass_named(name)().run(draft.module)
        return draft.finish()

    return (partial(run, name) for name in _PASSES)


def emptied_callees(base: Candidate, computation: Computation) -> Cuts:
    """A reducer, a branch or a loop's condition returns zeros. A loop's body would never end."""
    for site in computation.call_sites:
        for callee in site.callees[site.opcode == "while" :]:
            if site.opcode not in ("async-start", "call", "fusion"):
                yield _edit(base, callee.root, _zero)


def prunable(base: Candidate, computation: Computation) -> list[Instruction]:
    fixed = _fixed(base)
    return [i for i in computation.instructions if i not in fixed and i.opcode != "parameter"]


def pruned(base: Candidate, computation: Computation, kept: Sequence[Instruction]) -> Candidate:
    """The others give way to zeros. That needs no new signature, and so suits any callee."""
    dropped = set(prunable(base, computation)) - with_their_steps(kept)
    draft = Draft(base)
    for old in (draft.copies[i] for i in reversed(computation.instructions) if i in dropped):
        if old.users or old is old.parent.root:
            old.replace_uses_with(zeros(draft.editor, old, old.shape, old.parent))
        _remove(old)
    return draft.finish()


def replaced_values(base: Candidate) -> Cuts:
    """An instruction gives way to an operand, and an input to an earlier one, of its shape."""
    module, fixed = base.module, _fixed(base)
    for computation in reversed(callees_first([module.entry])):
        first: dict[object, Instruction] = {}
        inputs = {i: first.setdefault(i.shape, i) for i in computation.instructions if _is_input(i)}
        for old in reversed(computation.instructions):
            if old in fixed or old.opcode in _PAIRED or not (old.users or old is computation.root):
                continue
            alike = [operand for operand in old.operands if operand.shape is old.shape]
            for new in dict.fromkeys([*alike[:2], inputs.get(old, old)]):
                if new is not old:
                    yield _edit(base, old, partial(_bypass, new))


def without_large_constants(base: Candidate) -> Cuts:
    """Each becomes a parameter. So does one whose values are hidden, with which nothing can run."""

    def ask_for(old: Instruction, draft: Draft) -> None:
        attributes = attributes_for("parameter", number=len(old.parent.parameters))
        new = draft.editor.add(old, "parameter", old.shape, (), attributes)
        draft.note_origin((new, ()), (old, ()))
        _replace(old, new)

    for computation in narrowable(base.module):
        for old in computation.instructions:
            if old.opcode != "constant" or not old.shape.is_array:
                continue
            if old.shape.element_count > _LARGE_CONSTANT or old.attributes["literal"].is_hidden:
                yield _edit(base, old, ask_for)


def variadic(base: Candidate) -> list[Instruction]:
    """The instructions of the entry that might do with fewer operands."""
    entry = base.module.entry
    return [
        instruction
        for instruction in entry.instructions
        if opcode_row(instruction.opcode).most_operands == MANY and len(instruction.operands) > 1
        if instruction.opcode not in _FIXED_OPERANDS
        if instruction.opcode != "tuple" or any(not user.callees for user in instruction.users)
    ]


def with_operands(base: Candidate, instruction: Instruction, positions: Sequence[int]) -> Candidate:
    """What follows it gets the shapes that result."""
    positions = sorted(positions)

    def trim(old: Instruction, draft: Draft) -> None:
        dropped, count = old.operands, len(old.operands)
        old.set_operands(dropped[position] for position in positions)
        constraints = old.attributes.get("operand_layout_constraints")
        if constraints:
            kept = tuple(constraints[position] for position in positions)
            old.attributes = old.attributes.replace(operand_layout_constraints=kept)
        changed: set[Instruction] = set()
        for later in old.parent.instructions:
            if later is old or not changed.isdisjoint(later.operands):
                if later.opcode == "get-tuple-element" and later.operands[0].shape.depth == 1:
                    if later.attributes["index"] not in positions:
                        raise HloError("what it read is gone")
                    index = positions.index(later.attributes["index"])
                    later.attributes = later.attributes.replace(index=index)
                declared = later.shape
                if (
                    later is old
                    and later.opcode != "custom-call"
                    and len(declared.elements) == count
                ):
                    declared = tuple_shape(declared.elements[position] for position in positions)
                parts = later.operands, later.attributes, later.callees, declared
                shape = infer_shape(site_of(later.opcode, *parts))
                if shape.plain is not later.shape.plain:
                    later.shape, later.attributes = (
                        shape,
                        later.attributes.replace(sharding=None, origin=None),
                    )
                    changed.add(later)
        _remove_unused(dropped)

    return _edit(base, instruction, trim)()


def tuples_as_parameters(base: Candidate) -> Cuts:
    """A tuple of parameters, as a loop's first state is, becomes one."""

    def take_whole(instruction: Instruction) -> Candidate:
        draft = Draft(base)
        old, entry = draft.copies[instruction], draft.module.entry
        number = min(operand.attributes["number"] for operand in old.operands)
        new = draft.editor.add(
            old, "parameter", old.shape, (), attributes_for("parameter", number=number)
        )
        for position, operand in enumerate(old.operands):
            draft.note_origin((new, (position,)), (operand, ()))
        entry.replace(old, new)
        for operand in dict.fromkeys(old.operands):
            entry.remove(operand)
        for number, parameter in enumerate(entry.parameters):
            parameter.attributes = parameter.attributes.replace(number=number)
        set_entry(draft.module, entry)
        return draft.finish()

    for old in base.module.entry.instructions:
        are_parameters = [o.opcode == "parameter" and o.shape.is_array for o in old.operands]
        if old.opcode == "tuple" and old.users and old.operands and all(are_parameters):
            yield partial(take_whole, old)


def _edit(
    base: Candidate, target: Instruction, change: Callable[[Instruction, Draft], None]
) -> Build:
    """After the change, signatures lose what has become unused."""

    def build() -> Candidate:
        draft = Draft(base)
        computation = draft.copies[target].parent
        change(draft.copies[target], draft)
        if computation in narrowable(draft.module):
            root = computation.root
            kept = [i for i in computation if i.opcode != "parameter" or i.users or i is root]
            narrow(draft, computation, kept)
        return draft.finish()

    return build


def _fixed(base: Candidate) -> set[Instruction]:
    """A loop must still end, and XLA lets an async start wrap only a single instruction.

    A loop's whole condition can go, in `emptied_callees`.
    """
    found: set[Instruction] = set()
    for site in (site for c in base.module.computations for site in c.call_sites):
        if site.opcode == "while":
            found |= steering(site)
        elif site.opcode == "async-start":
            found.update(site.callees[0])
    return found


def _is_input(instruction: Instruction) -> bool:
    source = instruction.operands[0] if instruction.opcode == "get-tuple-element" else instruction
    return source.opcode == "parameter"


def _bypass(earlier: Instruction, old: Instruction, draft: Draft) -> None:
    _replace(old, draft.copies[earlier])


def _zero(old: Instruction, draft: Draft) -> None:
    _replace(old, zeros(draft.editor, old, old.shape, old.parent))


def _replace(old: Instruction, new: Instruction) -> None:
    old.replace_uses_with(new)
    _remove_unused([old])


def _remove_unused(suspects: Sequence[Instruction]) -> None:
    for old in (pending := list(suspects)):
        home = old.parent
        if old in home and not old.users and old is not home.root and old.opcode != "parameter":
            _remove(old)
            pending += old.operands


def _remove(old: Instruction) -> None:
    """Whatever its effects and control edges: the test decides whether those matter."""
    for earlier in old.control_predecessors:
        old.remove_control_predecessor(earlier)
    for later in old.control_successors:
        later.remove_control_predecessor(old)
    old.parent.remove(old)
