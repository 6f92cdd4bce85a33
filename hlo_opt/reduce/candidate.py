"""A module that may be tested, and the draft in which the next one is made."""

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from functools import cached_property, partial

import numpy as np

from hlo_opt.diagnostics import HloError
from hlo_opt.interpreter.arrays import Array, Steps, Value, part_of
from hlo_opt.interpreter.machine import Machine
from hlo_opt.interpreter.program import (
    Program,
    arguments_from,
    input_shapes,
    random_arguments,
    random_array,
)
from hlo_opt.ir.copying import copy_module
from hlo_opt.ir.edit import Editor
from hlo_opt.ir.fusions import remove_unused_in_fusions, separate_bodies
from hlo_opt.ir.graph import Computation, Instruction
from hlo_opt.ir.module import Module, remove_unreachable
from hlo_opt.ir.names import Names
from hlo_opt.ir.parts import Part, array_paths
from hlo_opt.ir.schedule import HloSchedule
from hlo_opt.ir.shapes import UNBOUNDED, Ints
from hlo_opt.text.printer import print_module
from hlo_opt.verifier import verify, verify_fusions

MAX_ARGUMENT_BYTES = 1 << 32

Arguments = Sequence[Array] | None  # None where they would be too large


class Candidate:
    """Its module is never changed. Without `arguments`, no values are followed from cut to cut."""

    def __init__(self, module: Module, arguments: Callable[[], Arguments] | None = None) -> None:
        self.module = module
        self.has_values = arguments is not None
        self._find_arguments = arguments

    @cached_property
    def arguments(self) -> Arguments:
        find, self._find_arguments = self._find_arguments, None  # it holds the earlier candidate
        return find() if find else None

    @cached_property
    def text(self) -> str:
        return print_module(self.module)

    @cached_property
    def size(self) -> tuple[int, ...]:
        """Each step of a reduction lowers this, so that it ends."""
        instructions = [i for c in self.module.computations for i in c]
        edges = sum([len(instruction.operands) for instruction in instructions])
        elements = sum([leaf.element_count for i in instructions for leaf in i.shape.leaves()])
        constants = [i.shape.element_count for i in instructions if i.opcode == "constant"]
        return len(instructions), edges, elements, sum(constants)

    def values(self, wanted: Collection[Instruction], run: int = 0) -> dict[Instruction, Value]:
        """What these hold when they run for that time. One that never does is left out."""
        entry, arrays = self.module.entry, self.arguments
        if arrays is None:
            return {}
        found = dict(zip(entry.parameters, arguments_from(entry, arrays), strict=True))
        if missing := set(wanted) - found.keys():
            with suppress(HloError, _AllFound):
                program = Program(self.module)
                program.run_on(_Recorder(program, missing, run, found), arrays)
        return found


class _AllFound(Exception):
    pass


class _Recorder(Machine):
    def __init__(
        self, program: Program, wanted: set[Instruction], run: int, found: dict[Instruction, Value]
    ) -> None:
        super().__init__(program.plans, lambda: np.random.default_rng(0))
        self._runs_to_skip, self._found = dict.fromkeys(wanted, run), found

    def execute(self, op: Instruction, operands: Sequence[Value]) -> Steps:
        value = yield from self._step(op, operands)
        if op in self._runs_to_skip:
            self._runs_to_skip[op] -= 1
            if self._runs_to_skip[op] < 0:
                self._found[op] = value
                del self._runs_to_skip[op]
                if not self._runs_to_skip:
                    raise _AllFound
        return value


class Draft:
    """A copy of a candidate's module to edit, which remembers where each value came from."""

    def __init__(self, base: Candidate) -> None:
        self.module, self.copies = copy_module(base.module, keep_schedule=False)
        self.editor = Editor(self.module)
        self.is_scheduled = base.module.schedule is not None
        self.signature = base.module.entry.program_shape  # of which the header speaks
        self._base = base
        self._originals = {new: old for old, new in self.copies.items()}
        self._origins: dict[Part, Part | None] = {}

    def copy_of(self, computation: Computation) -> Computation:
        return self.copies[computation.root].parent

    def origin(self, instruction: Instruction, path: Ints) -> Part | None:
        """The part of a value of the base that this one stands for."""
        if instruction in self._originals:
            return self._originals[instruction], path
        return self._origins.get((instruction, path))

    def note_origin(self, new: Part, old: Part) -> None:
        self._origins[new] = self.origin(*old)

    def finish(self, run: int = 0) -> Candidate:
        """Raises HloError if it is not valid. Values are those of that `run` of their origins."""
        module = self.module
        remove_unreachable(module, [module.entry])
        names = Names()
        for computation in module.entry, *(c for c in module.computations if c is not module.entry):
            computation.name = names.fresh(computation.name)
        separate_bodies(module)
        remove_unused_in_fusions(module)
        verify(module)
        verify_fusions(module)
        if self.is_scheduled:
            module.schedule = HloSchedule.as_written(module)
        if not self._base.has_values:
            return Candidate(module)
        parameters = module.entry.parameters
        origins = [self.origin(p, path) for p in parameters for path in array_paths(p.shape)]
        return Candidate(module, partial(_arguments, module, self._base, origins, run))


def seeded_arguments(module: Module, seed: int) -> Arguments:
    """Those that `hlo-run --seed` makes."""
    return random_arguments(module, np.random.default_rng(seed)) if _fit(module) else None


def _fit(module: Module) -> bool:
    shapes = input_shapes(module)
    is_bounded = not any(UNBOUNDED in shape.dimensions for shape in shapes)
    return is_bounded and sum(shape.plain.byte_size for shape in shapes) <= MAX_ARGUMENT_BYTES


def _arguments(
    module: Module, base: Candidate, origins: Sequence[Part | None], run: int
) -> Arguments:
    """The values that flowed there. Where none did, or it cannot be computed, random ones."""
    if not _fit(module):
        return None
    values = base.values({origin[0] for origin in origins if origin}, run)
    arrays, generator = [], np.random.default_rng(0)
    for shape, origin in zip(input_shapes(module), origins, strict=True):
        if origin is None or origin[0] not in values:
            arrays.append(random_array(shape, generator))
            continue
        value = part_of(values[origin[0]], origin[1])
        # Where dimensions have shrunk, the first elements stay.
        arrays.append(value[(*map(slice, shape.dimensions), ...)].copy())
    return arrays
