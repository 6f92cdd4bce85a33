"""Where in the user's program an instruction came from, by its metadata.

JAX lowers a function once, however often it is called, so a name inside a callee is relative to
the call. An instruction's trail is therefore that of its callers, followed by its own name.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, lru_cache
from itertools import groupby, takewhile
from typing import Any, NamedTuple

from hlo_opt.analysis.frameworks import TENSORFLOW, UNNAMED_ARGUMENT, framework_of
from hlo_opt.analysis.stack_frames import StackFrame, frames_in, users_frame
from hlo_opt.ir.graph import Computation, Instruction
from hlo_opt.ir.module import Module, callees_first

NO_GROUP = "(none)"

_METADATA_KEYS = "scope", "source", "function", "phase"
_PHASES = None, "forward", "backward", "recompute"  # within a trail, the later one wins
_MAX_SCOPES = 64  # inner ones are dropped, or each row of a deep call would repeat all its callers
_PHASE_MARKS = {
    "recompute": r"\brematted_computation\b",
    "backward": r"\btranspose\(",
    "forward": r"\bjvp\(",
}
# Parts of a name that JAX adds for its own constructs.
_MACHINERY = (
    r"(?<![^/])(while(/(body|cond|body_pred))?|cond/branch_\d+_fun|checkpoint|remat\d*|closed_call"
    r"|rematted_computation|core_call|shard_map|shmap_body|custom_(jvp|vjp)_call\w*"
    r"|<lambda>)(?![^/])"
)
# What `tf.GradientTape` and `tf.gradients` add to the name of the forward operation.
_TENSORFLOW_GRADIENT = (
    r"(?s)(?<![^/])(?:gradient_tape(?:_\d+)?/(.*)|gradients(?:_\d+)?/(.*?)[^/]+_grad(?:_\d+)?/)"
)
_FRAME_KEYS = "stack_frame_id", "source_file", "source_line", "source_column", "source_end_column"
_WRAPPERS = "fusion", "async-start"
_MATMULS = "dot", "convolution", "ragged-dot", "scaled-dot"


class Trail(NamedTuple):
    """What the metadata on the way to an instruction says."""

    phase: str | None = None
    scope: tuple[str, ...] = ()  # named scopes and functions, without JAX's transformations
    source: str | None = None
    function: str | None = None  # the one that `source` is in
    in_library: bool = True  # whether no frame of the user's has been seen

    def label(self, key: str) -> str | None:
        """Under a `--group-by` key that needs metadata."""
        name, _, depth = key.partition(":")
        if name == "scope":
            return "/".join(self.scope[: int(depth) if depth else None]) or None
        return {"source": self.source, "function": self.function, "phase": self.phase}[name]


def needs_metadata(key: str) -> bool:
    """For a key of `--group-by`."""
    return key.partition(":")[0] in _METADATA_KEYS


def own_label(instruction: Instruction, key: str) -> str:
    """Under a `--group-by` key that needs no metadata."""
    if key == "shape":
        return instruction.shape.plain.text
    if key == "computation":
        return instruction.parent.name
    return {"opcode": instruction.opcode, "instruction": instruction.name}[key]


class Provenance:
    """A callee with several callers has only what their trails have in common."""

    def __init__(self, module: Module) -> None:
        self._module = module
        self._frames: dict[object, StackFrame | None] = {}
        self._inner: dict[Instruction, Instruction | None] = {}

    @cached_property
    def framework(self) -> str | None:
        """`jax`, `tensorflow` or `pytorch`, if the module tells."""
        return framework_of(self._module)

    @cached_property
    def has_metadata(self) -> bool:
        """Whether any operation has a name or a source. A parameter's name does not count."""
        return any(
            self._is_telling(instruction)
            for computation in self._module.computations
            for instruction in computation.instructions
            if instruction.metadata and instruction.opcode != "parameter"
        )

    def op_name(self, instruction: Instruction) -> str | None:
        """As written; for a fusion without one, that of the instruction that speaks for it."""
        return _name_in(self._fields(instruction))

    def argument_name(self, parameter: Instruction) -> str | None:
        """What the user's program calls it, if the framework says."""
        name = self.op_name(parameter)
        return None if name is None or re.fullmatch(UNNAMED_ARGUMENT, name) else name

    def phase(self, instruction: Instruction) -> str | None:
        """None outside a differentiated function, as in an optimizer's update."""
        return self.trail(instruction).phase

    def source(self, instruction: Instruction) -> str | None:
        """`file:line` of the innermost frame outside installed packages, or else the innermost."""
        source = self.trail(instruction).source
        if source is None and instruction.opcode == "while":  # XLA rebuilds some loops
            return self.trail(instruction.callees[1].root).source
        return source

    def frame(self, instruction: Instruction) -> StackFrame | None:
        """The one that its own metadata gives for its source."""
        return self._frame(self._fields(instruction))

    def stack(
        self, instruction: Instruction, callers: Sequence[Instruction] | None = None
    ) -> list[StackFrame]:
        """The user's frames, from the innermost outwards.

        `callers` are the instructions that it runs within, from the entry's on. Without them, the
        stack ends at a computation that has several callers.
        """
        if callers is None:
            callers = self._only_callers(instruction.parent)
        stack: list[StackFrame] = []
        outer: list[StackFrame] = []
        for step in (*callers, instruction):
            fields = self._fields(step)
            own = [f for f in frames_in(fields, self._module.stack_tables) if not f.in_library]
            is_whole = (_name_in(fields) or "").startswith(self._top) or own[-1:] == outer[-1:]
            if own:
                stack = own if is_whole else own + outer
            if step.opcode == "call":
                outer = stack
        # JAX repeats the line of a loop for each of its own levels.
        return [next(repeats) for _, repeats in groupby(stack, lambda frame: frame.source)]

    def group(self, instruction: Instruction, key: str, within: Trail | None = None) -> str:
        """The row of a report that it belongs to under `--group-by=key`."""
        if needs_metadata(key):
            return self.trail(instruction, within).label(key) or NO_GROUP
        return own_label(instruction, key)

    def trail(self, instruction: Instruction, within: Trail | None = None) -> Trail:
        """`within` is the trail of its computation for one caller, from `callee_trail`."""
        if within is None:
            within = self._trails.get(instruction.parent, _NO_TRAIL)
        return self._trail(instruction, within, self._fields(instruction), as_written=False)

    def written_trail(self, instruction: Instruction, within: Trail | None = None) -> Trail:
        """From its own metadata or its root's, read as JAX's. Baselines store hashes of these."""
        if within is None:
            within = self._written_trails.get(instruction.parent, _NO_TRAIL)
        root = instruction.callees[0].root if _lacks_name(instruction) else None
        speaker = root if root and root.opcode != "parameter" else None
        return self._trail(instruction, within, _merged(instruction, speaker), as_written=True)

    def callee_trail(self, site: Instruction, within: Trail) -> Trail:
        return _below(site, self.trail(site, within), within)

    def speaker(self, result: Instruction) -> Instruction | None:
        """Of a fused instruction and those that feed it, the one whose metadata stands for it.

        That is itself, or else a matmul, or else the nearest that has any, on the way to the
        largest operand first. A constant's does not count: one zero serves many lines.
        """
        if self._is_telling(result) and result.opcode != "parameter":
            return result
        reached, seen = [result], {result}
        for instruction in reached:
            inner = [instruction.callees[0].root] if _lacks_name(instruction) else []
            for operand in inner + sorted(instruction.operands, key=_larger_first):
                if operand not in seen and operand.opcode not in ("parameter", "constant"):
                    seen.add(operand)
                    reached.append(operand)
        telling = filter(self._is_telling, sorted(reached[1:], key=_matmuls_first))
        return next(telling, None)

    def _trail(
        self,
        instruction: Instruction,
        within: Trail,
        fields: Mapping[str, Any],
        as_written: bool,
    ) -> Trail:
        if not fields:
            return within
        # A parameter's name is an argument's, and says nothing of scopes.
        name = "" if instruction.opcode == "parameter" else _name_in(fields) or ""
        gradients = 0
        if not as_written and self.framework == TENSORFLOW:
            name, gradients = re.subn(_TENSORFLOW_GRADIENT, r"\1\2", name)
        path = _path_in(name, instruction.opcode == "call")
        phase, scope = read_path(path)
        if not as_written and not {phase, within.phase}.isdisjoint(("backward", "recompute")):
            scope = _without_repeats(path)
        phase = "backward" if gradients else phase
        if name.startswith(self._top):
            scope = scope[len(read_path(self._top)[1]) :]
        else:
            phase, scope = max(phase, within.phase, key=_PHASES.index), within.scope + scope
        frame = self._frame(fields)
        if frame is None or (frame.in_library and not within.in_library):
            return within._replace(phase=phase, scope=scope[:_MAX_SCOPES])
        return Trail(phase, scope[:_MAX_SCOPES], frame.source, frame.function, frame.in_library)

    @cached_property
    def _top(self) -> str:
        """What a name starts with if it is not relative, such as `jit(train_step)/`."""
        for instruction in reversed(self._module.entry.instructions):
            if found := re.match(r"(p?jit|pmap)\([^/]*\)/", self.op_name(instruction) or ""):
                return found[0]
        return f"jit({self._module.name.removeprefix('jit_')})/"

    @cached_property
    def _trails(self) -> dict[Computation, Trail]:
        return self._common_trails(self.trail)

    @cached_property
    def _written_trails(self) -> dict[Computation, Trail]:
        return self._common_trails(self.written_trail)

    def _common_trails(
        self, trail_of: Callable[[Instruction, Trail], Trail]
    ) -> dict[Computation, Trail]:
        trails = {self._module.entry: Trail()}
        for caller in reversed(callees_first([self._module.entry])):
            for site in caller.call_sites:
                trail = _below(site, trail_of(site, trails[caller]), trails[caller])
                for callee in site.callees:
                    trails[callee] = _in_common(trails.get(callee, trail), trail)
        return trails

    @cached_property
    def callers(self) -> dict[Computation, list[Instruction]]:
        found = defaultdict(list)
        for computation in callees_first([self._module.entry]):
            for site in computation.call_sites:
                for callee in dict.fromkeys(site.callees):
                    found[callee].append(site)
        return found

    def _only_callers(self, computation: Computation) -> list[Instruction]:
        chain = []
        while len(sites := self.callers.get(computation, [])) == 1:
            chain.append(sites[0])
            computation = sites[0].parent
        return chain[::-1]

    def _fields(self, instruction: Instruction) -> Mapping[str, Any]:
        if not _lacks_name(instruction):
            return _own_fields(instruction)
        if instruction not in self._inner:
            body = instruction.callees[0]
            has_any = any(inner.metadata or inner.callees for inner in body.instructions)
            self._inner[instruction] = self.speaker(body.root) if has_any else None
        return _merged(instruction, self._inner[instruction])

    def _is_telling(self, instruction: Instruction) -> bool:
        fields = _own_fields(instruction)
        return bool(fields and (_name_in(fields) or self._frame(fields)))

    def _frame(self, fields: Mapping[str, Any]) -> StackFrame | None:
        key = tuple(map(fields.get, _FRAME_KEYS))
        if key not in self._frames:
            self._frames[key] = users_frame(frames_in(fields, self._module.stack_tables))
        return self._frames[key]


_NO_TRAIL = Trail()


def _own_fields(instruction: Instruction) -> Mapping[str, Any]:
    return instruction.metadata.fields if instruction.metadata else {}


def _name_in(fields: Mapping[str, Any]) -> str | None:
    name = fields.get("op_name")
    return name if name and isinstance(name, str) else None


def _lacks_name(instruction: Instruction) -> bool:
    """Whether it only wraps other instructions, and does not say where they came from."""
    is_wrapper = instruction.opcode in _WRAPPERS and bool(instruction.callees)
    return is_wrapper and "op_name" not in _own_fields(instruction)


def _merged(wrapper: Instruction, inner: Instruction | None) -> Mapping[str, Any]:
    return {**_own_fields(inner), **_own_fields(wrapper)} if inner else _own_fields(wrapper)


def _larger_first(instruction: Instruction) -> int:
    return -instruction.shape.byte_size


def _matmuls_first(instruction: Instruction) -> bool:
    return instruction.opcode not in _MATMULS


def _below(site: Instruction, trail: Trail, within: Trail) -> Trail:
    """Only a call starts names afresh: those in a loop or a branch repeat its scopes."""
    # The operation in an `X-start` has its name on the start.
    wraps = site.opcode == "async-start" and site.callees[0].root.metadata is None
    return trail if site.opcode == "call" or wraps else trail._replace(scope=within.scope)


def _in_common(a: Trail, b: Trail) -> Trail:
    if a == b:
        return a
    shared = takewhile(lambda pair: pair[0] == pair[1], zip(a.scope, b.scope, strict=False))
    scope = tuple([part for part, _ in shared])
    phase, function = (
        x if x == y else None for x, y in [(a.phase, b.phase), (a.function, b.function)]
    )
    if a.source == b.source:
        return Trail(phase, scope, a.source, function, a.in_library)
    return Trail(phase, scope, None, function)


def first_name(op_name: str) -> str:
    """The path of the first operation that it names."""
    # XLA joins the names of merged operations with `;`. Older JAX adds `[parameters]`.
    path = re.sub(r"(?s)\[ ?\w+=.*", "", op_name.partition(";")[0])
    # A combined collective is named `prefix/(first:second)`.
    return re.sub(r"(?s)(^|/)\(([^:]*):.*", r"\1\2", path)


def _path_in(op_name: str, is_call: bool) -> str:
    """The part of a name that holds its phase and its scopes."""
    path = first_name(op_name)
    # The last part is the primitive, or the function that a call calls.
    return path if is_call and path.endswith(")") else path.rpartition("/")[0]


@lru_cache(maxsize=4096)
def read_path(path: str) -> tuple[str | None, tuple[str, ...]]:
    phase = next((phase for phase, mark in _PHASE_MARKS.items() if re.search(mark, path)), None)
    # `vmap(jit(f))` stands for `f`. Private functions are mostly JAX's own, such as `_where`.
    bare = re.sub(r"\bp?jit\((_\w*|main\b)|\w*\(|\)", "", path)
    return phase, tuple(filter(None, re.sub(_MACHINERY, "", bare).split("/")))


@lru_cache(maxsize=4096)
def _without_repeats(path: str) -> tuple[str, ...]:
    """The scopes of a backward name, in which JAX may have written those of the forward pass again.

    It does so for a checkpoint and for a custom derivative, as in
    `transpose(jvp(net))/mlp/jvp(net)/mlp/checkpoint`. A user's own `mlp/mlp` stays, because a
    repeat counts only if it has a transformation in it, or ends at a checkpoint.
    """
    scope = list(read_path(path)[1])
    if len(set(scope)) == len(scope) or len(scope) > 2 * _MAX_SCOPES:
        return tuple(scope)
    marked = [False] * len(scope)
    for mark in re.finditer(r"\b(?:jvp|transpose)\(|/checkpoint(?![^/])", path):
        position = len(read_path(path[: mark.start()])[1]) - mark[0].startswith("/")
        if 0 <= position < len(scope):
            marked[position] = True
    for length in range(len(scope) // 2, 0, -1):
        for start in range(len(scope) - length, length - 1, -1):
            repeat = slice(start, start + length)
            if any(marked[repeat]) and scope[repeat] == scope[start - length : start]:
                del scope[repeat], marked[repeat]
    return tuple(scope)
