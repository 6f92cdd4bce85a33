"""What `jax.checkpoint` does to the body of a scan: the loop then stacks nothing but its carry."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from math import prod
from typing import NamedTuple

from hlo_opt.analysis.stack_frames import StackFrame
from hlo_opt.ir.graph import Instruction
from hlo_opt.ir.module import Module
from hlo_opt.ir.opcodes import IDLE_OPCODES
from hlo_opt.ir.shapes import array_shape
from hlo_opt.memory.dataflow import ProgramPoint, flatten, top
from hlo_opt.memory.peak import LiveArray
from hlo_opt.memory.sizes import stored_bytes
from hlo_opt.reports.advice.changes import Change, Judge, with_nodes
from hlo_opt.reports.advice.checkpoints import how_to_recompute, short_name
from hlo_opt.reports.memory.origins import SAVED

# Trips through memory. The forward loop writes an array out, and copies it into the stack.
_FORWARD_PASSES = 3
_OTHER_PASSES = 3  # the stack is cleared, and the backward loop copies the array out of it
_SLICES = frozenset({"bitcast", "copy", "dynamic-slice", "parameter", "reshape", "slice"})

Node = tuple[str, str, int]  # a computation, an instruction, and a node of its shape


class Scan(NamedTuple):
    loop: ProgramPoint
    stacks: list[LiveArray]  # that it leaves to the backward pass
    runs: int  # that they hold. A scan around it stacks its stacks again
    calls: int  # of its body, in all of those runs
    unrolled: int  # how many of those make one trip


def scan_bodies(judge: Judge) -> Iterator[Change]:
    # To wrap a function changes every scan that has it for a body.
    by_body: dict[object, list[Scan]] = defaultdict(list)
    for scan in _scans(judge):
        line = judge.analyses.provenance.source(scan.loop.instruction)
        body = _body(judge, scan)
        by_body[body.source if body else line or scan.loop, scan.runs > 1].append(scan)
    for scans in by_body.values():
        carried = sum(scan.calls * _carried_bytes(judge, scan.loop) for scan in scans)
        yield _checkpointed(judge, scans)
        if 2 * carried > sum(stack.size for scan in scans for stack in scan.stacks):
            yield from _nested(judge, scans)


def _scans(judge: Judge) -> Iterator[Scan]:
    origins, by_loop = judge.origins, defaultdict(list)
    for array in judge.analyses.peak.live_arrays:
        loop = array.kind == "temporary" and origins.stacking_loop(array)
        if loop and origins.role(array) == SAVED and not origins.is_used_forward(array, loop):
            by_loop[loop, False].append(array)
            if (inner := _inner_loop(judge, array)) and _inner_stacks(judge, array):
                by_loop[inner, True].append(array)
    for (loop, is_inner), stacks in by_loop.items():
        first, second, *_ = *[max(n, 1) for n in stacks[0].shape.dimensions], 1, 1
        if is_inner:
            yield Scan(loop, stacks, first, first * second, 1)
        else:
            unrolled = second if _is_unrolled(judge, stacks) else 1
            yield Scan(loop, stacks, 1, first * unrolled, unrolled)


def _is_unrolled(judge: Judge, stacks: Sequence[LiveArray]) -> bool:
    """Whether each trip joins what several calls of the body made, along the second axis."""
    joined = 0
    for stack in stacks:
        made, dimensions = judge.origins.origin(stack).instruction.shape, stack.shape.dimensions
        if made.is_array and made.element_count == prod(dimensions[2:]):
            joined += stack.size * (not _inner_loop(judge, stack))
    return 2 * joined > sum(stack.size for stack in stacks)


def _inner_loop(judge: Judge, stack: LiveArray) -> ProgramPoint | None:
    """The outermost one between the loop that stacks it and what computes its elements."""
    outer = judge.origins.stacking_loop(stack)
    found, caller = None, judge.origins.origin(stack).place.frame.caller
    while caller and caller != outer:
        found = caller if caller.instruction.opcode == "while" else found
        caller = caller.frame.caller
    return found if caller else None


def _inner_stacks(judge: Judge, stack: LiveArray) -> list[LiveArray]:
    """Those of an inner loop that could be a slice of this one."""
    shapes, loop = judge.analyses.peak.model.values.shapes, _inner_loop(judge, stack)
    return [
        stack._replace(value=value)
        for value in (flatten(loop.frame.held[loop.number]) if loop else ())
        if judge.origins.is_stack(value) and shapes[value].dimensions == stack.shape.dimensions[1:]
    ]


def _checkpointed(judge: Judge, scans: Sequence[Scan]) -> Change:
    times, sizes, seconds = judge.given.times, dict[Node, int](), 0.0
    for loop, stacks, runs, calls, unrolled in scans:
        # An unrolled trip holds the arrays of all its calls, but only in order to stack them.
        for step in loop.instruction.callees[0] if unrolled > 1 else ():
            if step.shape.is_array and step.opcode not in IDLE_OPCODES:
                sizes[step.parent.name, step.name, 0] = stored_bytes(step.shape) // unrolled
        left = [stack.size // calls for stack in stacks]  # the backward loop makes a slice
        left[0] += calls * _carried_bytes(judge, loop)
        for stack, size in zip(stacks, left, strict=True):
            for inner in _inner_stacks(judge, stack):
                sizes |= _resized(judge, inner, 0)
            sizes |= _resized(judge, stack, size)
        unstacked = max(sum(stack.size for stack in stacks) - sum(left), 0) // runs
        forward, one_pass = times.with_callees(loop.instruction), times.of_moving(unstacked)
        without_stacks = max(forward - _FORWARD_PASSES * one_pass, forward / _FORWARD_PASSES)
        more = 2 * without_stacks - forward - _OTHER_PASSES * one_pass
        seconds += more * times.executions(loop.instruction.parent)
    body, loop = _body(judge, scans[0]), scans[0].loop
    function, named = body and body.function, _named(judge, scans)
    what = f"{short_name(function)}, the body of {named}," if function else f"the body of {named}"
    text = (
        f"Recompute {what} in the backward pass: wrap it in {how_to_recompute(judge, function)},"
        " with no policy that saves more."
    )
    source = body.source if body else judge.analyses.provenance.source(loop.instruction)
    edit = partial(_resize, sizes)
    return Change("recompute", text, source, function, edit=edit, seconds=seconds)


def _nested(judge: Judge, scans: Sequence[Scan]) -> Iterator[Change]:
    """Where the stacks are mostly the carry, only fewer trips make them smaller."""
    times, (loop, stacks, runs, trips, _) = judge.given.times, scans[0]
    carried, each = _carried_bytes(judge, loop), sum(stack.size for stack in stacks) // trips
    divisors = [n for n in range(2, min(trips, 1 << 16)) if trips % n == 0]
    if not divisors or runs > 1 or any(scan.calls != trips for scan in scans):
        return
    inner = min(divisors, key=lambda n: n * each + trips // n * carried)
    sizes, seconds = dict[Node, int](), 0.0
    for scan in scans:
        kept = trips // inner * _carried_bytes(judge, scan.loop)
        for stack in scan.stacks:
            # One slice more, for those that the backward loop copies out.
            size = stack.size // trips * (inner + 1) + kept * (stack is scan.stacks[0])
            sizes |= _resized(judge, stack, size)
        instruction = scan.loop.instruction
        seconds += times.with_callees(instruction) * times.executions(instruction.parent)
    text = (
        f"Split {_named(judge, scans)}, which keeps its carry for each of {trips:,} trips, into a"
        f" scan of {trips // inner:,} trips whose body is a scan of {inner:,}. Wrap the outer body"
        f" in {how_to_recompute(judge, None)}, and leave the inner one as it is."
    )
    source = judge.analyses.provenance.source(loop.instruction)
    yield Change("recompute", text, source, edit=partial(_resize, sizes), seconds=seconds)


def _named(judge: Judge, scans: Sequence[Scan]) -> str:
    loops = [scan.loop.instruction for scan in scans]
    lines = dict.fromkeys(filter(None, map(judge.analyses.provenance.source, loops)))
    return f"the scan at {' and at '.join(lines)}" if lines else f"the loop %{loops[0].name}"


def _carried_bytes(judge: Judge, loop: ProgramPoint) -> int:
    """Of the state that each trip replaces."""
    model, is_stack = judge.analyses.peak.model, judge.origins.is_stack
    state = [v for v in flatten(loop.frame.held[loop.number]) if v not in model.buffers.same_as]
    return sum(stored_bytes(model.values.shapes[value]) for value in state if not is_stack(value))


def _body(judge: Judge, scan: Scan) -> StackFrame | None:
    """The first line of the outermost function with a name that computes most of the stacks."""
    outside = {(f.file, f.function) for f in judge.analyses.provenance.stack(scan.loop.instruction)}
    sizes: Counter[tuple[str, str | None]] = Counter()
    frames = defaultdict(list)
    for stack in scan.stacks:
        for frame in reversed(judge.origins.stack(stack)):
            key = frame.file, frame.function
            if key not in outside and frame.function and not frame.function.endswith("<lambda>"):
                sizes[key] += stack.size
                frames[key].append(frame)
                break
    for key, size in sizes.most_common(1):
        if 2 * size > sum(stack.size for stack in scan.stacks):
            return min(frames[key], key=lambda frame: frame.line or 0)
    return None


def _resized(judge: Judge, stack: LiveArray, size: int) -> dict[Node, int]:
    """The size counts a slice that is in use, so the copies of that slice go."""
    model, sizes = judge.analyses.peak.model, {}
    held = set(judge.origins.values_of(stack))
    for value in held:
        place = model.values.place(model.values.definers[value])
        node = flatten(place.frame.held[place.number]).index(value)
        sizes[place.instruction.parent.name, place.instruction.name, node] = size
    for frame in model.values.frames:  # callers first
        graph = frame.graph
        for instruction, tree in zip(graph.instructions, frame.held, strict=True):
            is_read = instruction.opcode == "get-tuple-element" and instruction.shape.is_array
            if is_read and model.buffers.same_as.get(top(tree), top(tree)) in held:
                for user in instruction.users:
                    if is_rejoined := _rejoins(user, stack):
                        held.add(top(frame.held[graph.number[user]]))
                    if is_rejoined or _only_slices(user):
                        sizes[user.parent.name, user.name, 0] = 0
    return sizes


def _opcodes(step: Instruction) -> set[str]:
    """But for those on scalars, which compute indices."""
    inside = step.callees[0].instructions if step.opcode == "fusion" else [step]
    return {inner.opcode for inner in inside if not inner.shape.is_array or inner.shape.rank}


def _rejoins(step: Instruction, stack: LiveArray) -> bool:
    """Where `unroll` leaves trips over, the backward loop gets other trips than the forward one."""
    is_join = {"concatenate", "slice"} <= _opcodes(step)
    return is_join and step.shape == stack.shape and "dynamic-update-slice" not in _opcodes(step)


def _only_slices(step: Instruction) -> bool:
    opcodes = _opcodes(step)
    return step.shape.is_array and opcodes <= _SLICES and bool(opcodes & {"dynamic-slice", "slice"})


def _resize(sizes: Mapping[Node, int], module: Module) -> None:
    named = {(c.name, i.name): i for c in module.computations for i in c}
    for (computation, name, node), size in sizes.items():
        if instruction := named.get((computation, name)):
            nodes = instruction.shape.nodes()
            nodes[node] = array_shape("u8", [size])
            instruction.shape = with_nodes(instruction.shape, nodes)
