"""Where in the user's program an instruction came from, by its metadata.

JAX lowers a function once, however often it is called, so a name inside a callee is relative to
the call. An instruction's trail is therefore that of its callers, followed by its own name.
"""

import re
from collections.abc import Mapping
from functools import cached_property
from itertools import takewhile
from typing import Any, NamedTuple

from hlo_opt.analysis.op_names import read_name, read_path
from hlo_opt.analysis.source_lines import stack_of, users_line
from hlo_opt.ir.graph import Computation, Instruction
from hlo_opt.ir.module import Module, callees_first

NO_GROUP = "(none)"
METADATA_KEYS = "scope", "source", "phase"  # the `--group-by` keys that need metadata

_PHASES = None, "forward", "backward", "recompute"  # within a trail, the later one wins
_MAX_SCOPES = 64  # inner ones are dropped, or each row of a deep call would repeat all its callers


class Trail(NamedTuple):
    """What the metadata on the way to an instruction says."""

    phase: str | None = None
    scope: tuple[str, ...] = ()  # named scopes and functions, without JAX's transformations
    source: str | None = None
    in_library: bool = True  # whether no frame of the user's has been seen


class Provenance:
    """A callee with several callers has only what their trails have in common."""

    def __init__(self, module: Module) -> None:
        self._module = module
        self._frames: dict[int, tuple[str | None, bool]] = {}

    @cached_property
    def has_metadata(self) -> bool:
        """Whether any operation has a name or a source. A parameter's name does not count."""
        return any(
            self.op_name(member) or self._own_source(member)[0]
            for computation in self._module.computations
            for member in computation.instructions
            if member.metadata and member.opcode != "parameter"
        )

    def op_name(self, instruction: Instruction) -> str | None:
        """As written; for a fusion without one, that of its root."""
        name = _fields(instruction).get("op_name")
        return name if name and isinstance(name, str) else None

    def phase(self, instruction: Instruction) -> str | None:
        """None outside a differentiated function, as in an optimizer's update."""
        return self.trail(instruction).phase

    def source(self, instruction: Instruction) -> str | None:
        """`file:line` of the innermost frame outside installed packages, or else the innermost."""
        return self.trail(instruction).source

    def group(self, instruction: Instruction, key: str, within: Trail | None = None) -> str:
        """The row of a report that it belongs to under `--group-by=key`."""
        if key in METADATA_KEYS:
            trail = self.trail(instruction, within)
            label = {"scope": "/".join(trail.scope), "source": trail.source, "phase": trail.phase}
            return label[key] or NO_GROUP
        if key == "shape":
            return instruction.shape.plain.text
        if key == "computation":
            return instruction.parent.name
        return {"opcode": instruction.opcode, "instruction": instruction.name}[key]

    def trail(self, instruction: Instruction, within: Trail | None = None) -> Trail:
        """`within` is the trail of its computation for one caller, from `callee_trail`."""
        if within is None:
            within = self._trails.get(instruction.parent, Trail())
        if instruction.metadata is None and not instruction.callees:
            return within
        # A parameter's name is an argument's, and says nothing of scopes.
        name = "" if instruction.opcode == "parameter" else self.op_name(instruction) or ""
        phase, scope = read_name(name, instruction.opcode == "call")
        if name.startswith(self._top):
            scope = scope[len(read_path(self._top)[1]) :]
        else:
            phase, scope = max(phase, within.phase, key=_PHASES.index), within.scope + scope
        source, in_library = self._own_source(instruction)
        if source is None or (in_library and not within.in_library):
            source, in_library = within.source, within.in_library
        return Trail(phase, scope[:_MAX_SCOPES], source, in_library)

    def callee_trail(self, site: Instruction, within: Trail) -> Trail:
        """Only a call starts names afresh: those in a loop or a branch repeat its scopes."""
        trail = self.trail(site, within)
        # The operation in an `X-start` has its name on the start.
        wraps = site.opcode == "async-start" and site.callees[0].root.metadata is None
        return trail if site.opcode == "call" or wraps else trail._replace(scope=within.scope)

    @cached_property
    def _top(self) -> str:
        """What a name starts with if it is not relative, such as `jit(train_step)/`."""
        for member in reversed(self._module.entry.instructions):
            if found := re.match(r"(p?jit|pmap)\([^/]*\)/", self.op_name(member) or ""):
                return found[0]
        return f"jit({self._module.name.removeprefix('jit_')})/"

    @cached_property
    def _trails(self) -> dict[Computation, Trail]:
        trails = {self._module.entry: Trail()}
        for caller in reversed(callees_first([self._module.entry])):
            for site in caller.call_sites:
                trail = self.callee_trail(site, trails[caller])
                for callee in site.callees:
                    trails[callee] = _in_common(trails.get(callee, trail), trail)
        return trails

    def _own_source(self, instruction: Instruction) -> tuple[str | None, bool]:
        """Its place, and whether that is in a library."""
        fields = _fields(instruction)
        frame = fields.get("stack_frame_id")
        if isinstance(frame, int) and self._module.stack_tables:
            if frame not in self._frames:
                self._frames[frame] = users_line(stack_of(self._module.stack_tables, frame))
            if self._frames[frame][0]:
                return self._frames[frame]
        file = fields.get("source_file")
        return users_line([(str(file), fields.get("source_line"))] if file else [])


def _fields(instruction: Instruction) -> Mapping[str, Any]:
    fields = instruction.metadata.fields if instruction.metadata else {}
    if "op_name" not in fields and instruction.opcode in ("fusion", "async-start"):
        for root in [callee.root for callee in instruction.callees[:1]]:
            if root.metadata and root.opcode != "parameter":
                return {**root.metadata.fields, **fields}
    return fields


def _in_common(a: Trail, b: Trail) -> Trail:
    if a == b:
        return a
    shared = takewhile(lambda pair: pair[0] == pair[1], zip(a.scope, b.scope, strict=False))
    scope = tuple([part for part, _ in shared])
    place = (a.source, a.in_library) if a.source == b.source else (None, True)
    return Trail(a.phase if a.phase == b.phase else None, scope, *place)
