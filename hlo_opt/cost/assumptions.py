"""What the user tells us with `--assume`, and the checks on the JSON that users write."""

import math
import re
from collections.abc import Collection, Mapping
from typing import NamedTuple

from hlo_opt.analysis.provenance import Provenance
from hlo_opt.cost.collectives import TRANSFERS
from hlo_opt.cost.figures import FIGURES, Cost, usual_bytes
from hlo_opt.diagnostics import HloError, did_you_mean
from hlo_opt.ir.graph import Instruction
from hlo_opt.ir.module import Module
from hlo_opt.ir.opcodes import OPCODES

_LARGEST = 1e100
_MOST_LISTED = 10


class Assumptions(NamedTuple):
    kernels: Mapping[str, Mapping[str, int]] = {}  # the figures of one execution
    trip_counts: Mapping[str, int] = {}  # by a loop's name, or by its `file:line`
    devices: int | None = None  # where the module does not say
    step_seconds: float | None = None  # only a flag gives this

    @classmethod
    def from_json(cls, document: object) -> "Assumptions":
        top = fields_of(document, "the assumptions", cls._fields[:3])
        kernels, loops = (_by_name(top.get(key, {}), f"'{key}'") for key in cls._fields[:2])
        devices = whole_number(top["devices"], "'devices'") if "devices" in top else None
        if devices == 0:
            raise HloError("'devices' must be 1 or more")
        return cls(
            {name: _figures(name, given) for name, given in kernels.items()},
            {name: whole_number(n, f"the trip count of '{name}'") for name, n in loops.items()},
            devices,
        )

    @property
    def names_lines(self) -> bool:
        return any(map(_is_line, self.trip_counts))

    def check_names(self, module: Module) -> None:
        """A name that matches nothing is most likely mistyped."""
        if not self.kernels and not self.trip_counts:
            return
        instructions = [i for computation in module.computations for i in computation.instructions]
        loops = {instruction.name for instruction in instructions if instruction.opcode == "while"}
        kernels = {name for instruction in instructions for name in _kernel_names(instruction)}
        named_loops = [name for name in self.trip_counts if not _is_line(name)]
        sections = ("kernel", self.kernels, kernels), ("loop", named_loops, loops)
        for what, given, present in sections:
            for name in given:
                if name not in present:
                    problem = f"the assumptions name a {what} '{name}' that '{module.name}' lacks"
                    raise HloError(problem + did_you_mean(name, sorted(present)))
        self._loops_by_line(module)

    def for_copy(self, module: Module) -> "Assumptions":
        """Without the names that an edited copy of the module no longer has."""
        if not self.kernels and not self.trip_counts:
            return self
        instructions = [i for computation in module.computations for i in computation.instructions]
        names = {name for i in instructions for name in (i.name, *_kernel_names(i))}
        return self._replace(
            kernels={name: cost for name, cost in self.kernels.items() if name in names},
            trip_counts={k: n for k, n in self.trip_counts.items() if k in names or _is_line(k)},
        )

    def trips_in(self, module: Module, unknown: Collection[Instruction]) -> dict[Instruction, int]:
        """A line stands for its `unknown` loops, or for all if none is. A name comes first.

        One line may call a library that has loops of its own, whose counts are known.
        """
        trips: dict[Instruction, int] = {}
        for line, loops in self._loops_by_line(module).items():
            meant = [loop for loop in loops if loop in unknown] or loops
            trips |= dict.fromkeys(meant, self.trip_counts[line])
        for loop in _loops(module) if self.trip_counts else ():
            if loop.name in self.trip_counts:
                trips[loop] = self.trip_counts[loop.name]
        return trips

    def _loops_by_line(self, module: Module) -> dict[str, list[Instruction]]:
        """A path may lack its first folders, which differ from one machine to the next."""
        if not self.names_lines:
            return {}
        provenance, found = Provenance(module), {}
        sources = {loop: source for loop in _loops(module) if (source := provenance.source(loop))}
        known = sorted(set(sources.values()))
        for line in filter(_is_line, self.trip_counts):
            ending = [s for s in known if s.endswith((f"/{line}", f"\\{line}"))]
            fitting = [line] if line in known else ending
            if len(fitting) > 1:
                raise HloError(f"the assumptions' '{line}' could be {' or '.join(fitting)}")
            if not fitting:
                problem = f"the assumptions name a loop at '{line}' that '{module.name}' lacks"
                listed = ", ".join(known[:_MOST_LISTED]) + ", ..." * (len(known) > _MOST_LISTED)
                raise HloError(f"{problem}; it has loops at {listed}" if known else problem)
            found[line] = [loop for loop, source in sources.items() if source == fitting[0]]
        return found

    def cost_of(self, instruction: Instruction) -> Cost | None:
        for name in _kernel_names(instruction) if self.kernels else ():
            if (given := self.kernels.get(name)) is not None:
                defaults = Cost(given.get("matmul_flops", 0)).with_bytes(usual_bytes(instruction))
                return Cost._make([*{**defaults.figures(), **given}.values(), ""])
        return None


def _is_line(name: str) -> bool:
    return re.search(r":\d+$", name) is not None


def _loops(module: Module) -> list[Instruction]:
    return [site for c in module.computations for site in c.call_sites if site.opcode == "while"]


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


def fields_of(value: object, what: str, keys: Collection[str] = ()) -> dict[str, object]:
    """An object's fields. If `keys` are given, it may have no others."""
    if not isinstance(value, Mapping):
        raise HloError(f"{what} must be a JSON object")
    fields = {str(key): field for key, field in value.items()}
    for key in fields:
        if keys and key not in keys:
            near = did_you_mean(key, keys) or f"; the keys are {', '.join(keys)}"
            raise HloError(f"unknown key '{key}' in {what}{near}")
    return fields


def whole_number(value: object, what: str) -> int:
    """It may be written as `2.5e12`."""
    number = _number(value)
    if number is None or not 0 <= number <= _LARGEST or number != int(number):
        raise HloError(f"{what} must be a whole number, 0 or more")
    return int(number)


def rate(value: object, what: str) -> float:
    number = _number(value)
    if number is None or not 1 / _LARGEST <= number <= _LARGEST:
        raise HloError(f"{what} must be a number above 0")
    return float(number)


def _number(value: object) -> float | None:
    return value if isinstance(value, int | float) and not isinstance(value, bool) else None
