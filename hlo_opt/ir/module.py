"""A module: computations, one of them the entry, and what the header says about them."""

from collections.abc import Callable, Container, Hashable, Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, cast

from hlo_opt.diagnostics import HloError, Source
from hlo_opt.ir.attributes import Attributes
from hlo_opt.ir.graph import Computation
from hlo_opt.ir.metadata import StackTables
from hlo_opt.ir.opcodes import MODULE_SCHEMA
from hlo_opt.ir.stage import COMPILED, LOWERED, stage_and_platform
from hlo_opt.ir.traversal import CycleError, post_order

if TYPE_CHECKING:
    from hlo_opt.ir.schedule import HloSchedule
    from hlo_opt.profiles.programs import Program


class Module:
    def __init__(self, name: str, entry: Computation, computations: Iterable[Computation] = ()):
        """A module of `computations` in that order, or else of `entry` and all that it calls."""
        self.name = name
        self.entry = entry
        self.attributes = Attributes(MODULE_SCHEMA, {})
        self.schedule: HloSchedule | None = None
        self.stage = LOWERED
        self.platform: str | None = None  # cpu, gpu or tpu
        self.jax_version: tuple[int, ...] | None = None  # of its compiler. No dump says it
        self.stack_tables: StackTables | None = None
        self.source: Source | None = None
        # Gives the arrays that came with it for its first parameters, as a snapshot's do.
        self.given_arguments: Callable[[], list[Any]] | None = None
        self.profile: Program | None = None  # its runs, as a profiler saw them
        self.hint: Hashable = None  # what its reader keeps for the matching writer alone
        self._computations: dict[Computation, None] = {}
        self._next_id = 0
        self._recorded: tuple[int, Hashable] | None = None
        self._profiled: Hashable = None
        for computation in tuple(computations) or callees_first([entry]):
            self.add(computation)

    @property
    def computations(self) -> tuple[Computation, ...]:
        """In written order, followed by those added since."""
        return tuple(self._computations)

    @property
    def instruction_count(self) -> int:
        return sum(map(len, self._computations))

    @property
    def is_compiled(self) -> bool:
        return self.stage == COMPILED

    def is_from_jax_before(self, *version: int) -> bool:
        return self.jax_version is not None and self.jax_version < version

    def infer_stage(self, is_placed: bool = False) -> None:
        """Whoever makes a module calls this once it is whole. Passes change neither."""
        self.stage, self.platform = stage_and_platform(self, is_placed)

    @property
    def recorded_allocation(self) -> int | None:
        """The bytes of the compiler's own buffer assignment, while that still holds."""
        return self._recorded[0] if self._recorded and self._recorded[1] == self._state() else None

    def record_allocation(self, size: int) -> None:
        self._recorded = size, self._state()

    @property
    def is_as_profiled(self) -> bool:
        return self.profile is not None and self._profiled == self._state()

    def record_profile(self, profile: "Program") -> None:
        self.profile, self._profiled = profile, self._state()

    def _state(self) -> Hashable:
        sequences = self.schedule and [*map(self.schedule.sequence, self.schedule.computations)]
        instructions = [i for c in (*(sequences or ()), *self._computations) for i in c]
        rows = [(i, i.opcode, i.shape, i.attributes, i.operands, i.callees) for i in instructions]
        return self.attributes, *[computation.root for computation in self._computations], *rows

    def add(self, computation: Computation) -> None:
        if computation not in self._computations:
            self._computations[computation] = None
            computation.module, computation.id = self, self._next_id
            self._next_id += 1

    def remove(self, computation: Computation) -> None:
        """Delete a computation. Verification fails if anything still calls it."""
        if computation is self.entry or computation not in self._computations:
            reason = "the entry" if computation is self.entry else "not in the module"
            raise HloError(f"cannot remove '{computation.name}': it is {reason}")
        del self._computations[computation]

    @contextmanager
    def locating_errors(self) -> Iterator[None]:
        """Let errors raised within show the text that this module was read from."""
        try:
            yield
        except HloError as error:
            error.source = error.source or self.source
            raise

    def __getitem__(self, name: str) -> Computation:
        """The computation of that name."""
        for computation in self._computations:
            if computation.name == name:
                return computation
        raise KeyError(name)

    def __contains__(self, computation: Computation) -> bool:
        return computation in self._computations

    def __repr__(self) -> str:
        return f"<Module {self.name}>"


def callees_first(
    computations: Iterable[Computation], skip: Container[Computation] = ()
) -> list[Computation]:
    """These computations and all that they call, each after its callees and otherwise in order."""

    def callees(caller: Computation) -> list[Computation]:
        sites = caller.call_sites
        return [c for site in sites for c in site.callees if c not in skip] if sites else []

    try:
        return post_order(computations, callees)
    except CycleError as cycle:
        nodes = cast("list[Computation]", cycle.nodes)
        path = " -> ".join(computation.name for computation in nodes)
        raise HloError(f"computations call each other: {path}", nodes[0].offset) from None


def remove_unreachable(module: Module, kept: Iterable[Computation]) -> int:
    """Delete all computations but these and what they call. Returns how many went."""
    reached = set(callees_first(kept))
    unreachable = [computation for computation in module.computations if computation not in reached]
    for computation in unreachable:
        module.remove(computation)
    return len(unreachable)
