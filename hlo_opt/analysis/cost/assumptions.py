"""What the user tells us with `--assume`, since the text cannot."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from hlo_opt.analysis.cost.checks import fields_of, whole_number
from hlo_opt.analysis.cost.collectives import TRANSFERS
from hlo_opt.analysis.cost.figures import FIGURES, Cost, usual_bytes
from hlo_opt.diagnostics import HloError, did_you_mean
from hlo_opt.ir.graph import Instruction
from hlo_opt.ir.module import Module
from hlo_opt.ir.opcodes import OPCODES


class Assumptions(NamedTuple):
    kernels: Mapping[str, Mapping[str, int]] = {}  # the figures of one execution
    trip_counts: Mapping[str, int] = {}

    @classmethod
    def from_json(cls, document: object) -> "Assumptions":
        top = fields_of(document, "the assumptions", cls._fields)
        kernels, loops = (_by_name(top.get(key, {}), f"'{key}'") for key in cls._fields)
        return cls(
            {name: _figures(name, given) for name, given in kernels.items()},
            {name: whole_number(n, f"the trip count of '{name}'") for name, n in loops.items()},
        )

    def check_names(self, module: Module) -> None:
        """A name that matches nothing is most likely mistyped."""
        if not self.kernels and not self.trip_counts:
            return
        members = [i for computation in module.computations for i in computation.instructions]
        loops = {member.name for member in members if member.opcode == "while"}
        kernels = {name for member in members for name in _kernel_names(member)}
        sections = ("kernel", self.kernels, kernels), ("loop", self.trip_counts, loops)
        for what, given, present in sections:
            for name in given:
                if name not in present:
                    problem = f"the assumptions name a {what} '{name}' that '{module.name}' lacks"
                    raise HloError(problem + did_you_mean(name, sorted(present)))

    def cost_of(self, instruction: Instruction) -> Cost | None:
        for name in _kernel_names(instruction) if self.kernels else ():
            if (given := self.kernels.get(name)) is not None:
                defaults = Cost(given.get("matmul_flops", 0)).with_bytes(usual_bytes(instruction))
                return Cost._make([*{**defaults.figures(), **given}.values(), ""])
        return None


def _kernel_names(instruction: Instruction) -> tuple[str, ...]:
    """What it answers to, if its cost may be assumed."""
    if instruction.opcode == "custom-call":
        return instruction.name, instruction.attributes["custom_call_target"]
    if instruction.opcode in TRANSFERS or instruction.opcode not in OPCODES:
        return instruction.name, instruction.opcode
    return ()


def _by_name(document: object, what: str) -> dict[str, object]:
    """A name may have the `%` that it has in the text."""
    fields = fields_of(document, what)
    for name in fields:
        if f"%{name}" in fields:
            raise HloError(f"{what} has both '{name}' and '%{name}'")
    return {name.removeprefix("%"): value for name, value in fields.items()}


def _figures(name: str, document: object) -> dict[str, int]:
    given = fields_of(document, f"kernel '{name}'", FIGURES)
    figures = {key: whole_number(n, f"'{key}' of kernel '{name}'") for key, n in given.items()}
    if figures.get("matmul_flops", 0) > figures.get("flops", math.inf):
        raise HloError(f"'matmul_flops' of kernel '{name}' is a part of 'flops', but is larger")
    return figures
