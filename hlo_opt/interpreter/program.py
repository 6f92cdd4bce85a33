"""A module that is able to run, and its arguments: the user's, checked, or seeded random ones."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from hlo_opt.analysis.partitioning import Partitioning
from hlo_opt.diagnostics import HloError, counted
from hlo_opt.interpreter.arrays import Array, Value, dtype_of, unflatten, widened, working_dtype
from hlo_opt.interpreter.machine import Machine, array_bytes, plans_for
from hlo_opt.interpreter.obstacles import obstacle
from hlo_opt.interpreter.rules.control_flow import MAX_ITERATIONS
from hlo_opt.interpreter.rules.conversions import convert
from hlo_opt.interpreter.rules.randomness import Entropy
from hlo_opt.ir.element_types import kind_of
from hlo_opt.ir.graph import Computation, Instruction
from hlo_opt.ir.module import Module
from hlo_opt.ir.shapes import Shape, commas

_INTEGER_END = 8  # small, as integers are mostly indices and trip counts
# The numpy kinds that may stand for each kind of element.
_ACCEPTED = {"pred": "biu", "signed": "biu", "unsigned": "biu", "float": "biuf", "complex": "biufc"}
_MOST_NAMED = 10
_CONTAINER_LIMITS = "/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"


class Program:
    """Making one raises HloError, before any work, for what cannot run or would not fit."""

    def __init__(self, module: Module) -> None:
        self._entry = module.entry
        self.plans = plans_for([module.entry])
        self.inputs = input_shapes(module)
        self._refuse_obstacles(module)
        self._refuse_excess()

    def run(
        self, arrays: Sequence[Array], entropy: Entropy, max_iterations: int = MAX_ITERATIONS
    ) -> Value:
        """The entry's result, given an array for each of `inputs`."""
        return self.run_on(Machine(self.plans, entropy, max_iterations), arrays)

    def run_on(self, machine: Machine, arrays: Sequence[Array]) -> Value:
        return machine.call(self._entry, arguments_from(self._entry, arrays))

    def _refuse_obstacles(self, module: Module) -> None:
        partitioning = Partitioning(module)
        is_one_device = partitioning.devices == 1 and not partitioning.per_device
        found: dict[tuple[str, str], list[Instruction]] = {}
        for computation in self.plans:
            for op in computation.instructions:
                if reason := obstacle(op, is_one_device):
                    found.setdefault((op.opcode, reason), []).append(op)
        problems = [
            f"{opcode} '{ops[0].name}'{f' and {len(ops) - 1} more' if ops[1:] else ''}: {reason}"
            for (opcode, reason), ops in found.items()
        ]
        if problems[_MOST_NAMED:]:
            problems[_MOST_NAMED:] = [counted(len(problems) - _MOST_NAMED, "other kind")]
        if problems:
            raise next(iter(found.values()))[0].error(f"cannot run {'; nor '.join(problems)}")

    def _refuse_excess(self) -> None:
        needed = self.plans[self._entry].peak_bytes + sum(map(array_bytes, self._entry.parameters))
        available = memory_bytes()
        if available is not None and needed > available:
            largest = max((plan.largest for plan in self.plans.values()), key=array_bytes)
            raise HloError(
                f"the run needs about {needed / 2**30:,.1f} GiB of memory, and this machine has"
                f" {available / 2**30:,.1f} GiB; its largest value is '{largest.name}'",
                largest.offset,
            )


def input_shapes(module: Module) -> list[Shape]:
    """The arrays that it takes, with tuples flattened in order and tokens left out."""
    return [leaf for p in module.entry.parameters for leaf in p.shape.leaves() if leaf.is_array]


def arguments_from(entry: Computation, arrays: Sequence[Array]) -> list[Value]:
    remaining = iter(arrays)
    return [unflatten(parameter.shape, remaining) for parameter in entry.parameters]


def checked_arguments(shapes: Sequence[Shape], given: Sequence[object]) -> list[Array]:
    if len(given) != len(shapes):
        raise HloError(f"the module takes {counted(len(shapes), 'array')}, not {len(given)}")
    return [_checked(number, shape, given[number]) for number, shape in enumerate(shapes)]


def _checked(number: int, shape: Shape, given: object) -> Array:
    """Floats are rounded to the parameter's type. Any other change of value is refused."""
    dtype, kind = dtype_of(shape.element_type), kind_of(shape.element_type)
    wanted = f"argument {number} must be {shape.plain}"
    try:
        array = np.asarray(given)
        array = array.astype(array.dtype.newbyteorder("="), copy=False)
        # An .npz file keeps the types of ml_dtypes only as raw bytes.
        if array.dtype.name == f"void{8 * dtype.itemsize}" and dtype.type.__module__ != "numpy":
            array = array.view(dtype)
        source_kind = working_dtype(array.dtype).kind
    except (KeyError, TypeError, ValueError):
        raise HloError(f"{wanted}, but is not an array of numbers") from None
    if array.shape != shape.dimensions or source_kind not in _ACCEPTED[kind]:
        raise HloError(f"{wanted}, not {array.dtype.name}[{commas(array.shape)}]")
    with np.errstate(all="ignore"):
        result = convert(array, dtype)
    if kind not in ("float", "complex") and not np.array_equal(widened(result), widened(array)):
        raise HloError(f"{wanted}, but holds values outside that type's range")
    return result


def random_array(shape: Shape, generator: np.random.Generator, signed: bool = False) -> Array:
    """Standard normal floats, and small integers that are negative only if `signed`."""
    kind, sizes, dtype = kind_of(shape.element_type), shape.dimensions, dtype_of(shape.element_type)
    values: Array
    if kind == "complex":
        values = generator.standard_normal((*sizes, 2)).view(np.complex128)[..., 0]
    elif kind == "float":
        values = generator.standard_normal(sizes, working_dtype(dtype))
    else:
        least = -_INTEGER_END if signed and kind == "signed" else 0
        values = generator.integers(least, 2 if kind == "pred" else _INTEGER_END, sizes, np.int8)
    return convert(np.asarray(values), dtype)


def random_arguments(module: Module, generator: np.random.Generator) -> list[Array]:
    return [random_array(shape, generator) for shape in input_shapes(module)]


def memory_bytes() -> int | None:
    if not hasattr(os, "sysconf"):
        return None
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for path in _CONTAINER_LIMITS:
        try:
            limits.append(int(Path(path).read_text()))
        except (OSError, ValueError):  # no container, or no limit
            continue
    return min(limits)
