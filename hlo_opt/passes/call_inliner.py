"""Replaces each call with a copy of what it calls.

A call stays if it says more than "run this": if it is composite or has control edges, a sharding,
frontend attributes or a backend config, or if its callee is a manual computation, runs on another
thread, or says such things about its parameters.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

from hlo_opt.ir.attributes import Attributes
from hlo_opt.ir.cloning import Cloner, require_room
from hlo_opt.ir.graph import Computation, Instruction
from hlo_opt.ir.module import Module, callees_first, remove_unreachable
from hlo_opt.ir.opcodes import OPCODES
from hlo_opt.ir.schedule import running_order, splice
from hlo_opt.ir.shapes import Shape
from hlo_opt.passes.base import Outcome, Pass
from hlo_opt.passes.call_inliner_metadata import InlinedMetadata
from hlo_opt.passes.layouts import Layouts, is_compiled
from hlo_opt.passes.special_bodies import is_manual_body, kernel_bodies

_WITHOUT_MEANING = frozenset({"number", "origin", "statistics"})
_INLINEABLE = (("inlineable", "true"),)


@dataclass(frozen=True)
class CallInliner(Pass):
    """Replace calls with the instructions that they run."""

    name = "call-inliner"

    def run(self, module: Module) -> Outcome:
        computations = callees_first(module.computations)
        may_inline = _Eligibility(module).allows
        sites = [site for computation in computations for site in computation.call_sites]
        calls = {site for site in sites if may_inline(site)}
        if not calls:
            return Outcome(False)
        still_called = {callee for site in sites if site not in calls for callee in site.callees}
        spent = {call.callees[0] for call in calls} - still_called - {module.entry}
        require_room(computations, calls.__contains__, "inlining")
        inliner = _Inliner(module, may_inline)
        # Only what stays is expanded, and callers first, so nothing is copied twice on its way up.
        for computation in reversed(computations):
            if computation not in spent:
                inliner.expand(computation)
        remove_unreachable(module, [c for c in computations if c not in spent])
        return Outcome.of_counts({"inlined": inliner.count})


class _Inliner:
    def __init__(self, module: Module, may_inline: Callable[[Instruction], bool]) -> None:
        self.count = 0
        self._may_inline = may_inline
        self._module = module
        self._cloner = Cloner(module)
        self._layouts = Layouts(module, fixed=is_compiled(module))
        self._notes = InlinedMetadata(module)
        self._made: list[Instruction] = []

    def expand(self, computation: Computation) -> None:
        results: dict[Instruction, Instruction] = {}
        insertions: dict[Instruction, list[Instruction]] = {}
        sites = list(computation.call_sites)
        for site in sites:
            if self._may_inline(site):
                self._made = insertions[site] = []
                results[site] = self._copied_result(site)
                sites += [new for new in self._made if new.opcode == "call"]
        # Users move once, at the end, however deep the calls were nested.
        computation.redirect(results)
        for call in results:
            computation.remove(call)
        splice(self._module.schedule, computation, insertions)
        self.count += len(results)

    def _copied_result(self, call: Instruction) -> Instruction:
        callee = call.callees[0]
        arguments = {
            parameter: self._laid_out_like(parameter, operand)
            for parameter, operand in zip(callee.parameters, call.operands, strict=True)
        }
        copies = self._cloner.copy_into(call.parent, callee, arguments)
        order = running_order(self._module.schedule, callee)
        made = [copies[old] for old in order if old not in arguments]
        self._made += made
        if call.metadata:
            self._notes.extend(call, made)
        return self._laid_out_like(call, copies[callee.root])

    def _laid_out_like(self, old: Instruction, new: Instruction) -> Instruction:
        """`new`, or where the users of `old` depend on its layout, a copy that has it."""
        if self._layouts.can_replace(old, new):
            return new
        name = self._cloner.instruction_names.fresh("copy")
        attributes = Attributes(OPCODES["copy"].schema, {})
        copy = Instruction(new.parent, name, "copy", old.shape, (new,), attributes)
        copy.metadata, copy.offset = old.metadata, old.offset
        self._made.append(copy)
        return copy


class _Eligibility:
    def __init__(self, module: Module) -> None:
        self._kernels = kernel_bodies(module)
        self._signature = cache(_plain_signature)  # a large callee may have many callers

    def allows(self, site: Instruction) -> bool:
        if site.opcode != "call" or not _is_bare(site):
            return False
        callee = site.callees[0]
        return (
            self._kernels.isdisjoint((site.parent, callee))
            and callee.attributes.key == site.parent.attributes.key
            and self._signature(callee) == [i.shape.plain for i in (*site.operands, site)]
        )


def _plain_signature(callee: Computation) -> list[Shape] | None:
    """The shapes of its parameters and its result, or None if it has to stay a computation."""
    parameters = callee.parameters
    if is_manual_body(callee) or not all(map(_is_bare, parameters)):
        return None
    return [member.shape.plain for member in (*parameters, callee.root)]


def _is_bare(instruction: Instruction) -> bool:
    return not (instruction.has_control_edges or instruction.attributes.leftovers) and all(
        key in _WITHOUT_MEANING or (key, value) == ("frontend_attributes", _INLINEABLE)
        for key, value in instruction.attributes.items()
    )
