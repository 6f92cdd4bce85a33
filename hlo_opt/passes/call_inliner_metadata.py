"""The metadata of inlined instructions.

A name inside a callee is relative to the call, and may lack the user's source line.
"""

import re

from hlo_opt.analysis.provenance import Provenance, Trail
from hlo_opt.ir.graph import Instruction
from hlo_opt.ir.metadata import Metadata
from hlo_opt.ir.module import Module

_SOURCE_KEYS = "source_", "stack_frame_id"
_LONGEST_NAME = 1024  # or the names in a deep chain of calls would grow without bound


class InlinedMetadata:
    def __init__(self, module: Module) -> None:
        self._provenance = Provenance(module)
        self._trails: dict[Metadata | None, Trail] = {}  # only their sources are looked at

    def extend(self, call: Instruction, copies: list[Instruction]) -> None:
        """Let the copies of a callee's instructions say what the call said about them."""
        outer = call.metadata.fields if call.metadata else {}
        prefix = self._provenance.op_name(call) or ""
        # Older JAX gives full names, which start as the call's does.
        top = re.match(r"(p?jit|pmap)\([^/]*\)/", prefix)
        source = {key: value for key, value in outer.items() if key.startswith(_SOURCE_KEYS)}
        calls_trail = self._own_trail(call)
        for copy in copies:
            if copy.metadata is None:
                continue
            fields = dict(copy.metadata.fields)
            name = self._provenance.op_name(copy)
            if prefix and name and not (top and name.startswith(top[0])):
                fields["op_name"] = _shortened(f"{prefix}/{name}")
            trail = self._own_trail(copy)
            if trail.source is None or (trail.in_library and not calls_trail.in_library):
                fields = {k: v for k, v in fields.items() if not k.startswith(_SOURCE_KEYS)}
                fields, trail = fields | source, calls_trail
            copy.metadata = Metadata(fields)
            if copy.opcode == "call":
                self._trails[copy.metadata] = trail

    def _own_trail(self, instruction: Instruction) -> Trail:
        if instruction.metadata not in self._trails:
            self._trails[instruction.metadata] = self._provenance.trail(instruction, Trail())
        return self._trails[instruction.metadata]


def _shortened(name: str) -> str:
    """The middle goes: the start tells the phase, and the end the operation."""
    half = _LONGEST_NAME // 2
    return name if len(name) <= _LONGEST_NAME else f"{name[: half - 3]}...{name[-half:]}"
