"""Decides which cuts to try, and in which order: coarse before fine, and callers before callees."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import islice

from hlo_opt.diagnostics import HloError, Source, warn
from hlo_opt.ir.graph import Computation, Instruction
from hlo_opt.ir.module import callees_first
from hlo_opt.reduce import edits
from hlo_opt.reduce.candidate import Candidate, seeded_arguments
from hlo_opt.reduce.dimensions import smaller_dimensions
from hlo_opt.reduce.edits import Build, Cuts
from hlo_opt.reduce.narrowing import narrowable
from hlo_opt.reduce.stripping import Detail, anonymous, details_of, stripped
from hlo_opt.reduce.subsets import Item, fewest
from hlo_opt.reduce.trials import Trials
from hlo_opt.text.reader import read

_CHECKS = 3  # runs that must agree, on the input and on the result
_LEAST_TIMEOUT, _TIMEOUT_FACTOR = 30, 10
# They have no name, opcode or type in common. A test that passes on both looks at nothing.
_UNRELATED = (
    "HloModule a\nENTRY b {\n  ROOT c = u16[3] parameter(0)\n}\n",
    "HloModule x\nENTRY y {\n  ROOT z = pred[] constant(true)\n}\n",
)


class NotInteresting(HloError):
    """The input does not show the problem. The message says how the test failed."""


class _Flaky(Exception):
    pass


def check_test(start: Candidate, trials: Trials) -> None:
    """Raise HloError unless the test can tell the input from other modules, and does each time."""
    started = time.monotonic()
    answers = [trials.ask(start) for _ in range(_CHECKS)]
    seconds = (time.monotonic() - started) / _CHECKS
    failures = [answer for answer in answers if not answer.is_interesting]
    if len(failures) == _CHECKS:
        raise NotInteresting(failures[0].reason)
    if failures:
        raise HloError(
            f"the test is flaky: it failed {len(failures)} of {_CHECKS} times on the input."
            " Let it try several times, and pass if any try shows the problem"
        )
    trials.test.timeout = trials.test.timeout or max(_LEAST_TIMEOUT, _TIMEOUT_FACTOR * seconds)
    modules = [read(Source("", text)) for text in _UNRELATED]
    others = (Candidate(module, partial(seeded_arguments, module, 0)) for module in modules)
    if all(trials.ask(other).is_interesting for other in others):
        raise HloError(
            "the test passes on anything, even on modules of one instruction."
            " It must exit 0 only where the problem shows"
        )


class Search:
    def __init__(
        self,
        start: Candidate,
        trials: Trials,
        on_improvement: Callable[[Candidate], None] = lambda _: None,
        keeps_values: bool = False,
    ) -> None:
        """With `keeps_values`, no value is replaced by another."""
        self.best = self._confirmed = start
        self.kept_details: list[Detail] = []
        self._trials, self._on_improvement = trials, on_improvement
        self._keeps_values = keeps_values

    def run(self) -> Candidate:
        for repeats in 1, _CHECKS:
            self._trials.repeats = repeats
            try:
                self._reduce()
                break
            except _Flaky:
                self._trials.forget()
                self._accept(self._confirmed)
                self.kept_details = details_of(self.best)
                then = (
                    f"each cut must now pass {_CHECKS} times" if repeats == 1 else "stopping there"
                )
                warn(
                    "the test is flaky: it failed on a module that it had passed."
                    f" Going back to the last one that passed again, and {then}"
                )
        return self.best

    def _reduce(self) -> None:
        # Names go first too, so that what an interrupted run leaves seldom has any.
        if found := self._trials.first([_built(partial(anonymous, self.best))]):
            self._accept(found[1])
        self._shrink()
        self._strip()
        size = self.best.size
        self._exhaust(smaller_dimensions)
        if self.best.size < size:  # more values now have the same shape
            self._shrink()
        self._exhaust(edits.tuples_as_parameters)
        self._strip()
        self._confirm(_CHECKS)

    def _shrink(self) -> None:
        size = None
        while size != self.best.size:
            size = self.best.size
            self._narrow_each_computation()
            self._exhaust(edits.after_passes)
            self._exhaust(edits.signatures)
            self._trim_operands()
            self._exhaust(edits.without_large_constants)
            if not self._keeps_values:
                self._exhaust(edits.replaced_values)
                for callee in self._each_computation({self.best.module.entry.name}):
                    self._prune(callee)
            self._confirm()

    def _narrow_each_computation(self) -> None:
        done: set[str] = set()
        for computation in self._each_computation(done):
            name = computation.name
            if computation in (sites := narrowable(self.best.module)):
                self._narrow(computation, sites[computation])
            elif not self._keeps_values:
                self._prune(computation)
            self._confirm()
            if self._exhaust(partial(_within, name, edits.callees_as_entry), once=True):
                done.clear()
            elif self._exhaust(partial(_within, name, edits.unwrapped)):
                done.remove(name)
            elif not self._keeps_values:
                self._exhaust(partial(_within, name, edits.emptied_callees))

    def _each_computation(self, done: set[str]) -> Iterator[Computation]:
        """Callers first. Each is known by its name, which it keeps from candidate to candidate."""
        while left := [c for c in callees_first([self.best.module.entry]) if c.name not in done]:
            done.add(left[-1].name)
            yield left[-1]

    def _narrow(self, computation: Computation, site: Instruction | None) -> None:
        build = partial(edits.narrowed, self.best, computation)
        needed = self._fewest(computation.instructions, build, _nearest_first)
        # The slots that a cut adds to a loop's state may outweigh what it has removed.
        if needed and site is not None and site.opcode == "while":
            self._exhaust(lambda _: iter([partial(build, needed, compacts=True)]), once=True)

    def _prune(self, computation: Computation) -> None:
        if instructions := edits.prunable(self.best, computation):
            build = partial(edits.pruned, self.best, computation)
            self._fewest(instructions, build, _nearest_first)

    def _trim_operands(self) -> None:
        for name in [instruction.name for instruction in edits.variadic(self.best)]:
            for instruction in [i for i in edits.variadic(self.best) if i.name == name]:
                build = partial(edits.with_operands, self.best, instruction)
                self._fewest(range(len(instruction.operands)), build)

    def _strip(self) -> None:
        """Whatever the size, since a new name may be longer than the user's."""
        base = self.best

        def first(subsets: Iterable[list[Detail]]) -> int | None:
            builds = (partial(stripped, base, set(subset).__contains__) for subset in subsets)
            if found := self._trials.first(map(_built, builds)):
                self._accept(found[1])
            return found and found[0]

        details = details_of(base)
        needed = [] if first([[]]) is not None else fewest(details, first)
        self.kept_details = details if needed is None else needed

    def _fewest(
        self,
        items: Sequence[Item],
        build: Callable[[list[Item]], Candidate],
        likeliest_first: Callable[[list[Item], list[Item]], list[Item]] = lambda _, rest: rest,
    ) -> list[Item] | None:
        """On the way, a subset may give a larger module, by the parameters that it needs."""

        def first(subsets: Iterable[list[Item]]) -> int | None:
            found = self._trials.first(_built(partial(build, subset)) for subset in subsets)
            if found and found[1].size < self.best.size:
                self._accept(found[1])
            return found and found[0]

        return fewest(items, first, likeliest_first)

    def _exhaust(self, cuts: Callable[[Candidate], Cuts], once: bool = False) -> bool:
        """Make each cut that passes. After one, the search goes on from the same position."""
        start, before = 0, self.best
        while True:
            built = map(_built, islice(cuts(self.best), start, None))
            found = self._trials.first(c if c and c.size < self.best.size else None for c in built)
            if found:
                start += found[0]
                self._accept(found[1])
            if not found or once:
                return self.best is not before

    def _accept(self, candidate: Candidate) -> None:
        self.best = candidate
        self._on_improvement(candidate)

    def _confirm(self, times: int = 1) -> None:
        if self.best is not self._confirmed or times > 1:
            if not all(self._trials.ask(self.best).is_interesting for _ in range(times)):
                raise _Flaky
            self._confirmed = self.best


def _built(build: Build) -> Candidate | None:
    try:
        return build()
    except HloError:
        return None


def _within(name: str, cuts: Callable[[Candidate, Computation], Cuts], base: Candidate) -> Cuts:
    for computation in base.module.computations:
        if computation.name == name:
            yield from cuts(base, computation)


def _nearest_first(needed: list[Instruction], rest: list[Instruction]) -> list[Instruction]:
    """A fault is mostly a few neighbours."""
    left, reached = dict.fromkeys(rest), list(needed)
    for instruction in reached:
        for neighbour in (*instruction.operands, *instruction.users):
            if neighbour in left:
                del left[neighbour]
                reached.append(neighbour)
    return [*reached[len(needed) :], *left]
