"""What `jax.checkpoint` does to a function, a line or a scope, as a plan of the planner's.

Each call keeps only its inputs, and runs again just before the backward pass first needs it.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from hlo_opt.analysis.frameworks import HOW_TO_RECOMPUTE, JAX
from hlo_opt.analysis.provenance import Provenance
from hlo_opt.ir.graph import Instruction
from hlo_opt.ir.module import Module
from hlo_opt.ir.opcodes import CONTROL_FLOW_OPCODES
from hlo_opt.rematerialization.plan import Plan
from hlo_opt.rematerialization.planner import Region
from hlo_opt.reports.advice.changes import Change, Judge
from hlo_opt.scheduling.search.view import BEFORE

_MOST_PLANNED = 40  # of the parts that hold the most
_NEARLY_ALL = 0.9  # what XLA hoists out of a loop may lose the frames of its callers
_MOST_JUDGED = 5  # of those, by what their plans save


class Part(NamedTuple):
    """Of a program: a function, one of its lines, or a scope."""

    name: str | None
    file: str | None = None  # None for a scope
    line: int | None = None


class Place(NamedTuple):
    """Where a step is in a part."""

    caller: Hashable
    line: int = 0
    end: tuple[int, int] = (0, 0)  # of its expression. Python evaluates in that order.


class Call(NamedTuple):
    """One run of a part."""

    steps: list[int]
    inner: set[int]  # the arrays that it does not return


class Calls(NamedTuple):
    """Of one part, in one computation."""

    calls: list[Call]
    lines: set[int]
    is_loop: bool  # whether they are the trips of a loop inside the part
    runs: int  # as the source has it. One run may give several calls that share no array


def undoes_checkpoints(module: Module) -> bool:
    """Outside a scan, these compilers merge what is recomputed with its original."""
    return module.platform == "cpu" and module.is_from_jax_before(0, 11, 1)


def checkpoints(judge: Judge) -> list[Change]:
    if undoes_checkpoints(judge.analyses.module):
        return []
    planner = judge.search.planner
    forwards = [_Forward(region, judge.analyses.provenance) for region in planner.given]
    held: Counter[Part] = Counter()
    for forward in forwards:
        held.update(forward.saved_bytes())
    # Of parts that have the same calls, the first is the outermost function.
    changes: dict[Hashable, tuple[int, Change]] = {}
    everything = max(held.values(), default=0)
    for part, size in held.most_common(_MOST_PLANNED):
        if size >= judge.least_bytes and (part.line or not _is_anonymous(part)):
            found = {forward: forward.calls(part) for forward in forwards}
            key = tuple([tuple([tuple(c.steps) for c in each.calls]) for each in found.values()])
            # To repeat the whole forward pass at once gains nothing, and its callers cannot be.
            is_once = found[forwards[0]].runs == 1 or part in forwards[0].differentiating
            is_whole = size >= _NEARLY_ALL * everything and is_once and not part.line
            if key not in changes and not is_whole:
                changes[key] = size, _change(judge, part, found)
    before = planner.peak(planner.given)
    # A plan knows nothing of cuts. With any, all that the part holds may go.
    savings = [
        (size if change.edit else before - planner.peak(judge.plans([change])), change)
        for size, change in changes.values()
    ]
    savings.sort(key=lambda pair: -pair[0])
    return [change for saved, change in savings[:_MOST_JUDGED] if saved >= judge.least_bytes]


def how_to_recompute(judge: Judge, function: str | None) -> str:
    """A body that has no function of the user's may be one of Flax's, as the cell of an RNN is."""
    tables = judge.given.module.stack_tables
    has_flax = any("flax" in re.split(r"[/\\]", f) for f in (tables.file_names if tables else ()))
    is_layer = judge.framework == JAX and (function.endswith(".__call__") if function else has_flax)
    hint = " (for a Flax module, nn.remat or nnx.remat)"
    return HOW_TO_RECOMPUTE[judge.framework] + hint * is_layer


def short_name(function: str) -> str:
    return function.rpartition("<locals>.")[2]


class _Forward:
    """The forward pass of one computation, and the parts of the program that its steps are in."""

    def __init__(self, region: Region, provenance: Provenance) -> None:
        self.region, self.steps = region, region.steps
        steps = region.steps
        self._makers = [[steps.makers[array] for array in read] for read in steps.reads]
        self._readers: list[list[int]] = [[] for _ in steps.makers]  # by array
        self._backward = {steps.end}
        self.places: dict[Part, dict[int, Place]] = defaultdict(dict)
        self.differentiating: set[Part] = set()  # they go on with what the backward pass gives
        found: dict[int, dict[Part, Place]] = {}
        for step, instruction in enumerate(steps.instructions):
            read = steps.reads[step]
            for array in read:
                self._readers[array].append(step)
            # XLA may run early what the backward pass makes of one array, such as its transpose.
            is_marked = len(read) > 1 and provenance.phase(instruction) == "backward"
            if is_marked or not self._backward.isdisjoint(self._makers[step]):
                self._backward.add(step)
                if provenance.phase(instruction) is None:
                    self.differentiating.update(_places(instruction, provenance))
                continue
            found[step] = _places(instruction, provenance)
            if not found[step] and read:  # a compiler's copy belongs to what it copies
                found[step] = found.get(steps.makers[max(read, key=steps.sizes.__getitem__)], {})
            for part, place in found[step].items():
                self.places[part][step] = place
        for array in steps.reads[steps.end]:
            self._readers[array].append(BEFORE)

    def saved_bytes(self) -> dict[Part, int]:
        """By part: the arrays that it leaves to the backward pass, or to a copy made for it."""
        steps, first = self.steps, min(self._backward)
        saved = [
            sum(steps.sizes[a] for a in made if max(self._readers[a], default=0) >= first)
            for made in steps.makes
        ]
        return {part: sum(map(saved.__getitem__, inside)) for part, inside in self.places.items()}

    def calls(self, part: Part) -> Calls:
        places = self.places.get(part, {})
        rounds = self._rounds(places)
        by_line = defaultdict(set)
        for step, place in places.items():
            readers = [r for array in self.steps.makes[step] for r in self._readers[array]]
            # Nothing tells the round of a constant that is made for the backward pass.
            if any(other in places for other in (*self._makers[step], *readers)):
                by_line[place.caller, place.line].add(rounds[step])
        repeated = [line for (_, line), seen in by_line.items() if len(seen) > 1]
        is_loop = any(line > max(repeated) for _, line in by_line) if repeated else False
        if is_loop:
            places = {s: p for s, p in places.items() if min(repeated) <= p.line <= max(repeated)}
        neighbours = defaultdict(list)
        for step, place in places.items():
            for maker in filter(places.__contains__, self._makers[step]):
                if (rounds[maker], places[maker].caller) == (rounds[step], place.caller):
                    neighbours[step].append(maker)
                    neighbours[maker].append(step)
        calls, seen = [], set()
        for step in places:
            if step not in seen:
                seen.update(inside := _connected(step, neighbours))
                calls.append(self._call(inside))
        runs = {(place.caller, rounds[step]) for step, place in places.items()}
        return Calls(calls, {place.line for place in places.values()}, is_loop, len(runs))

    def _rounds(self, places: Mapping[int, Place]) -> dict[int, int]:
        """Calls from one line have the same stack. A new one starts where the lines go back."""

        def goes_back(maker: int, step: int) -> bool:
            before, now = places[maker], places[step]
            return before.caller == now.caller and now.end < before.end

        rounds: dict[int, int] = {}
        for step in places:
            earlier = [rounds[m] + goes_back(m, step) for m in self._makers[step] if m in places]
            rounds[step] = max(earlier, default=0)
        # What no earlier call feeds, such as a dropout mask, belongs to the call that reads it.
        for step in reversed([*places]):
            readers = [r for a in self.steps.makes[step] for r in self._readers[a] if r in places]
            rounds[step] = min([rounds[r] - goes_back(step, r) for r in readers] or [rounds[step]])
        return rounds

    def _call(self, inside: set[int]) -> Call:
        repeatable = [
            step for step in sorted(inside) if _is_recomputed(self.steps.instructions[step])
        ]
        inner = {
            array
            for step in repeatable
            for array in self.steps.makes[step]
            if all(r in inside or r in self._backward for r in self._readers[array])
        }
        return Call(repeatable, inner)

    def repeated(self, calls: Sequence[Call], plan: Plan) -> Plan:
        added: dict[int, list[int]] = defaultdict(list)
        for call in calls:
            reads = [p for array in call.inner for copy in plan.copies[array] for p in copy.reads]
            if late := [p for p in reads if plan.sequence[p] in self._backward]:
                # All of the call has run by then, unless XLA has put some of it off.
                done = [s for s in call.steps if self._first_run(plan, s) < min(late)]
                added[min(late)] += done
        return plan.changed({position: sorted(steps) for position, steps in added.items()}, set())

    def cuts(self, calls: Sequence[Call]) -> dict[tuple[str, str], set[str]]:
        """XLA may fuse the backward passes of many calls into one, but not across a checkpoint.

        By fusion: the steps whose results it would no longer read.
        """
        steps, found = self.steps, {}
        owners = {array: call.steps[0] for call in calls for array in call.inner}
        first_read_for: dict[int, int] = {}  # by array: the call whose backward pass that was
        for step in sorted(self._backward - {steps.end}):
            if not (seen := {owners[array] for array in steps.reads[step] if array in owners}):
                continue
            own, fusion = min(seen), steps.instructions[step]
            made_here = [array for array in steps.reads[step] if steps.makers[array] != BEFORE]
            stale = [array for array in made_here if first_read_for.setdefault(array, own) != own]
            if len(seen) > 1 and stale and fusion.opcode == "fusion":
                makers = {steps.instructions[steps.makers[array]].name for array in stale}
                found[fusion.parent.name, fusion.name] = makers
        return found

    def _first_run(self, plan: Plan, step: int) -> int:
        copies = [copy for array in self.steps.makes[step] for copy in plan.copies[array][:1]]
        return copies[0].start if copies else len(plan.sequence)


def _is_anonymous(part: Part) -> bool:
    """As `<lambda>` and `<module>` are."""
    return (part.name or "").endswith(">")


def _is_recomputed(instruction: Instruction) -> bool:
    """The program is compiled afresh, so this is more than `rematerialize` may clone."""
    is_array_only = all(leaf.is_array for leaf in instruction.shape.leaves())
    return is_array_only and instruction.opcode not in {*CONTROL_FLOW_OPCODES, "opt-barrier"}


def _connected(start: int, neighbours: Mapping[int, list[int]]) -> set[int]:
    found, waiting = {start}, [start]
    for step in waiting:
        waiting += [other for other in neighbours.get(step, ()) if other not in found]
        found.update(neighbours.get(step, ()))
    return found


def _places(instruction: Instruction, provenance: Provenance) -> dict[Part, Place]:
    """By its call stack; or by its scopes, where the metadata has no functions."""
    stack, found = provenance.stack(instruction)[::-1], dict[Part, Place]()
    if any(frame.function for frame in stack):
        for depth, frame in enumerate(stack):
            place = Place(tuple(stack[:depth]), frame.line or 0, frame.end)
            found.setdefault(Part(frame.function, frame.file), place)
        found[Part(frame.function, frame.file, frame.line)] = place
        return found
    scope = provenance.trail(instruction).scope
    for depth in range(1, len(scope) + 1):
        found[Part(re.sub(r"\d+", "*", "/".join(scope[:depth])))] = Place(scope[:depth])
    return found


def _change(judge: Judge, part: Part, found: Mapping[_Forward, Calls]) -> Change:
    repeats = {f.region: partial(f.repeated, each.calls) for f, each in found.items() if each.calls}
    lines = {line for each in found.values() for line in each.lines}
    is_loop = any(each.is_loop for each in found.values())
    how = how_to_recompute(judge, part.name)
    cuts = {key: cut for f, each in found.items() for key, cut in f.cuts(each.calls).items()}
    edit = partial(_cut, cuts) if cuts else None
    if part.file is None:
        text = f"Recompute each {part.name} in the backward pass: wrap it in {how}."
        return Change("recompute", text, repeats=repeats, edit=edit)
    first, last, name = min(lines), max(lines), short_name(part.name or "its function")
    source = f"{part.file}:{first}"
    if part.line or is_loop:
        what = f"line {first}" if first == last else f"lines {first} to {last}"
        what += "" if _is_anonymous(part) else f" of {name}"
        work = "the body of each loop there" if is_loop else "that work"
        text = (
            f"Recompute {what} in the backward pass: move {work} into a function, and wrap it in"
            f" {how}."
        )
    else:
        text = f"Recompute {name} in the backward pass: wrap it in {how}."
        # A stack cannot tell a function that a loop calls from one that is nothing but a loop.
        if any(each.runs > 1 for each in found.values()):
            text += " If it has a loop over layers inside, wrap that loop's body instead."
    return Change("recompute", text, source, part.name, repeats, edit)


def _cut(cuts: Mapping[tuple[str, str], set[str]], module: Module) -> None:
    """By name, since the plan has given those fusions other operands, or joined them to others."""

    def maker(operand: Instruction) -> str:
        while operand.opcode in ("bitcast", "get-tuple-element"):
            operand = operand.operands[0]
        return operand.name.partition(".remat")[0]

    for fusion in [i for c in module.computations for i in c if (c.name, i.name) in cuts]:
        stale = cuts[fusion.parent.name, fusion.name]
        if kept := [operand for operand in fusion.operands if maker(operand) not in stale]:
            fusion.set_operands([o if o in kept else kept[0] for o in fusion.operands])
