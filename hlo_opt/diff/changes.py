"""What differs between two modules, once their instructions are paired.

Whether they differ is decided by their canonical forms alone. The pairing only explains it.
"""

from bisect import bisect_left
from collections.abc import Hashable, Iterator
from typing import NamedTuple

from hlo_opt.canonical.form import CanonicalBody, CanonicalForm, CanonicalOperation, spelled
from hlo_opt.diff.matching import Matching
from hlo_opt.ir.attributes import Attributes
from hlo_opt.ir.graph import Instruction
from hlo_opt.ir.literals import Literal
from hlo_opt.ir.module import Module


class Change(NamedTuple):
    kind: str  # added, removed, changed, or moved within the schedule
    old: Instruction | None
    new: Instruction | None
    differences: tuple[str, ...] = ()  # `opcode`, `shape`, `operands`, or an attribute's key


class HeaderChange(NamedTuple):
    key: str
    old: str | None  # its `key=value`
    new: str | None


class Comparison:
    def __init__(self, old: CanonicalForm, new: CanonicalForm) -> None:
        self.old, self.new = old, new
        self.header = _header_changes(_header(old), _header(new))
        self.same = not self.header and old.entry.digest == new.entry.digest
        self.changes: list[Change] = []
        pairs = [(old.entry, new.entry)]
        seen = set()
        for a, b in pairs:
            if a.digest == b.digest or (a.digest, b.digest) in seen:
                continue
            seen.add((a.digest, b.digest))
            if spelled(a.attributes) != spelled(b.attributes):
                self.header += _header_changes(_texts(a.attributes), _texts(b.attributes))
            matching = Matching(a, b)
            callees = [
                (old.bodies[x], new.bodies[y])
                for site in b.order
                if site.callees and site in matching.old_of
                for x, y in zip(matching.old_of[site].callees, site.callees, strict=False)
            ]
            changes = list(_changes(a, b, matching, strict=False))
            if not changes and all(x.digest == y.digest for x, y in callees):
                changes = list(_changes(a, b, matching, strict=True))
            self.changes += changes
            pairs += callees

    def verdict(self, allow_unknown: bool = False) -> bool | None:
        """Whether they are the same program. None if that depends on hidden values."""
        return (allow_unknown or None) if self.is_undecided else self.same

    @property
    def is_undecided(self) -> bool:
        """Whether values that `{...}` hides, on either side, are all that could differ."""
        if self.same:
            return bool(self.new.hidden_constants)
        return not self.header and bool(self.changes) and all(map(_is_unseen, self.changes))


def _is_unseen(change: Change) -> bool:
    if change.differences != ("literal",) or not (change.old and change.new):
        return False
    old, new = change.old.attributes["literal"], change.new.attributes["literal"]
    return bool(old and new and (old.is_hidden or new.is_hidden) and _could_be_equal(old, new))


def _could_be_equal(a: Literal, b: Literal) -> bool:
    if a.shape.plain is not b.shape.plain:
        return False
    if isinstance(a.contents, tuple) and isinstance(b.contents, tuple):
        return all(map(_could_be_equal, a.contents, b.contents))
    return a.is_hidden or b.is_hidden or a == b


def compare(old: Module, new: Module, mask_kernels: bool = False) -> Comparison:
    known: dict[Hashable, CanonicalOperation] = {}
    return Comparison(*[CanonicalForm(module, mask_kernels, known) for module in (old, new)])


def _texts(attributes: Attributes) -> dict[str, str]:
    return {key: text or key for key, text in attributes.spelling or ()}


def _header(form: CanonicalForm) -> dict[str, str]:
    scheduled = {"is_scheduled": "is_scheduled=true"} if form.module.schedule is not None else {}
    return scheduled | _texts(form.attributes)


def _header_changes(old: dict[str, str], new: dict[str, str]) -> list[HeaderChange]:
    changes = [HeaderChange(key, old.get(key), new.get(key)) for key in old | new]
    return [change for change in changes if change.old != change.new]


def _changes(
    old: CanonicalBody, new: CanonicalBody, matching: Matching, strict: bool
) -> Iterator[Change]:
    """With `strict`, an operand also differs if it is another copy of the same value."""
    new_of, old_of = matching.new_of, matching.old_of
    moved = _moved(old, new, matching) if old.is_sequence and new.is_sequence else set()
    is_renumbered = len(old.computation.parameters) != len(new.computation.parameters)
    old_root, new_root = old.computation.root, new.computation.root
    for instruction in old.order:
        if instruction not in new_of:
            yield Change("removed", instruction, None)
    for b in new.order:
        a = old_of.get(b)
        if a is None:
            yield Change("added", None, b)
            continue
        found = []
        if old.operations[a].own_label != new.operations[b].own_label:
            found += ["opcode"] * (a.opcode != b.opcode) + ["shape"] * (a.shape is not b.shape)
            texts = _texts(old.operations[a].attributes), _texts(new.operations[b].attributes)
            if a.opcode == b.opcode:
                found += [change.key for change in _header_changes(*texts)]
            if is_renumbered and found == ["number"]:  # the parameter that came or went is shown
                found = []
        olds, news = old.operands[a], new.operands[b]
        if tuple(map(new_of.get, olds)) != news and (
            strict or len(olds) != len(news) or not all(map(matching.are_alike, olds, news))
        ):
            found.append("operands")
        if len(a.callees) != len(b.callees) and a.opcode == b.opcode:
            found.append("callees")
        if set(map(new_of.get, a.control_predecessors)) != set(b.control_predecessors):
            found.append("control-predecessors")
        if b is new_root and a is not old_root:
            found.append("root")
        if found or b in moved:
            yield Change("changed" if found else "moved", a, b, tuple(found))


def _moved(old: CanonicalBody, new: CanonicalBody, matching: Matching) -> set[Instruction]:
    """The fewest instructions whose moving explains the new schedule."""
    position = {instruction: n for n, instruction in enumerate(old.order)}
    # A tuple read has no place of its own: it goes with its first user.
    steps = [m for m in new.order if m in matching.old_of and m.opcode != "get-tuple-element"]
    # The rest are a longest subsequence that is still in the old order.
    ends: list[int] = []
    lengths = []
    for step in steps:
        place = position[matching.old_of[step]]
        lengths.append(length := bisect_left(ends, place))
        ends[length : length + 1] = [place]
    moved, wanted = set(), len(ends) - 1
    for step, length in zip(reversed(steps), reversed(lengths), strict=True):
        if length == wanted:
            wanted -= 1
        else:
            moved.add(step)
    return moved
