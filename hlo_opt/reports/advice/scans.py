"""What `jax.checkpoint` does to the body of a scan: the loop then stacks nothing but its carry."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

from hlo_opt.analysis.stack_frames import StackFrame
from hlo_opt.ir.module import Module
from hlo_opt.ir.shapes import Shape, array_shape
from hlo_opt.memory.dataflow import ProgramPoint, flatten
from hlo_opt.memory.peak import LiveArray
from hlo_opt.memory.sizes import stored_bytes
from hlo_opt.reports.advice.changes import Change, Judge, with_nodes
from hlo_opt.reports.advice.checkpoints import how_to_recompute, short_name
from hlo_opt.reports.memory.origins import SAVED

# Trips through memory. The forward loop writes an array out, and copies it into the stack.
_FORWARD_PASSES = 3
_OTHER_PASSES = 3  # the stack is cleared, and the backward loop copies the array out of it

Node = tuple[str, str, int]  # a computation, an instruction, and a node of its shape


def scan_bodies(judge: Judge) -> Iterator[Change]:
    origins, by_loop = judge.origins, defaultdict(list)
    for array in judge.analyses.peak.live_arrays:
        loop = array.kind == "temporary" and origins.stacking_loop(array)
        if loop and origins.role(array) == SAVED and not origins.is_used_forward(array, loop):
            by_loop[loop].append(array)
    for loop, stacks in by_loop.items():
        yield _change(judge, loop, stacks)


def _change(judge: Judge, loop: ProgramPoint, stacks: Sequence[LiveArray]) -> Change:
    model, times = judge.analyses.peak.model, judge.given.times
    trips = max(stacks[0].shape.dimensions[0], 1) if stacks[0].shape.rank else 1
    sizes = [stack.size // trips for stack in stacks]  # the backward loop makes a slice of each
    sizes[0] += trips * _carried_bytes(judge, loop)
    shapes: dict[Node, Shape] = {}
    for stack, size in zip(stacks, sizes, strict=True):
        for value in judge.origins.values_of(stack):
            place = model.values.place(model.values.definers[value])
            node = flatten(place.frame.held[place.number]).index(value)
            definer = place.instruction
            shapes[definer.parent.name, definer.name, node] = array_shape("u8", [size])
    unstacked = sum(stack.size for stack in stacks) - sum(sizes)
    forward, one_pass = times.with_callees(loop.instruction), times.of_moving(max(unstacked, 0))
    without_stacks = max(forward - _FORWARD_PASSES * one_pass, forward / _FORWARD_PASSES)
    seconds = 2 * without_stacks - forward - _OTHER_PASSES * one_pass
    line, body = judge.analyses.provenance.source(loop.instruction), _body(judge, loop, stacks)
    scan = f"the scan at {line}" if line else f"the loop %{loop.instruction.name}"
    function = body and body.function
    what = f"{short_name(function)}, the body of {scan}," if function else f"the body of {scan}"
    text = (
        f"Recompute {what} in the backward pass: wrap it in"
        f" {how_to_recompute(function, judge.framework)}, with no policy that saves more."
    )
    return Change(
        *("recompute", text, body.source if body else line, function),
        edit=partial(_reshape, shapes),
        seconds=seconds * times.executions(loop.instruction.parent),
    )


def _carried_bytes(judge: Judge, loop: ProgramPoint) -> int:
    """Of the state that each trip replaces."""
    model, is_stack = judge.analyses.peak.model, judge.origins.is_stack
    state = [v for v in flatten(loop.frame.held[loop.number]) if v not in model.buffers.same_as]
    return sum(stored_bytes(model.values.shapes[value]) for value in state if not is_stack(value))


def _body(judge: Judge, loop: ProgramPoint, stacks: Sequence[LiveArray]) -> StackFrame | None:
    """The first line of the outermost function with a name that computes most of the stacks."""
    outside = {(f.file, f.function) for f in judge.analyses.provenance.stack(loop.instruction)}
    sizes: Counter[tuple[str, str | None]] = Counter()
    frames = defaultdict(list)
    for stack in stacks:
        for frame in reversed(judge.origins.stack(stack)):
            key = frame.file, frame.function
            if key not in outside and frame.function and not frame.function.endswith("<lambda>"):
                sizes[key] += stack.size
                frames[key].append(frame)
                break
    for key, size in sizes.most_common(1):
        if 2 * size > sum(stack.size for stack in stacks):
            return min(frames[key], key=lambda frame: frame.line or 0)
    return None


def _reshape(shapes: Mapping[Node, Shape], module: Module) -> None:
    named = {(c.name, i.name): i for c in module.computations for i in c}
    for (computation, name, node), shape in shapes.items():
        if instruction := named.get((computation, name)):
            nodes = instruction.shape.nodes()
            nodes[node] = shape
            instruction.shape = with_nodes(instruction.shape, nodes)
