"""Where XLA and the interpreter differ: the test of `--mismatch`, and the search of `--compare`.

A module differs if its results do. To find the instruction, XLA is asked for every value of a
computation, and the interpreter repeats each step on XLA's own operands, so that no rounding adds
up. A suspect counts only once a cut around it differs too. Returning every value keeps XLA from
fusing, so where that hides the fault, a bisection finds the shortest start that shows it.
"""

import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import count, islice, pairwise
from typing import NamedTuple

import numpy as np

from hlo_opt.analysis.legality import hazards_of
from hlo_opt.diagnostics import HloError, Source, counted, warn
from hlo_opt.interpreter import rounding
from hlo_opt.interpreter.arrays import Array, Value, flatten, part_of, unflatten, widened
from hlo_opt.interpreter.machine import Machine, array_bytes
from hlo_opt.interpreter.program import Program, arguments_from
from hlo_opt.interpreter.rounding import Disturbed, Verdict
from hlo_opt.interpreter.rules.control_flow import MAX_ITERATIONS
from hlo_opt.ir.graph import Computation, Instruction
from hlo_opt.ir.module import Module
from hlo_opt.ir.opcodes import CONTINUING_OPCODES, CONTROL_FLOW_OPCODES, STARTING_OPCODES
from hlo_opt.ir.parts import array_paths, element_of, tuple_of
from hlo_opt.ir.schedule import running_order
from hlo_opt.passes.extract import Cut, set_entry, within_reach
from hlo_opt.reduce import edits
from hlo_opt.reduce.candidate import Candidate, Draft
from hlo_opt.reduce.trials import Answer
from hlo_opt.text.reader import read
from hlo_opt.xla.prepare import runnable_copy, runs_as_written
from hlo_opt.xla.process import Xla

AGREEMENT = "XLA and the interpreter agree, apart from rounding"

_WINDOW_BYTES = 1 << 28  # of values that XLA is asked for at once
_DEPTHS = 0, 2, 8  # of the cuts around a suspect
_MOST_SUSPECTS = 8  # in a computation. More that are all innocent are only rounding.
_NO_WORK = frozenset({"after-all", "constant", "get-tuple-element", "parameter", "tuple"})


class Finding(NamedTuple):
    instruction: Instruction  # a copy, with the original's name and place in the text
    difference: str
    reproducer: Candidate

    def __str__(self) -> str:
        opcode, name = self.instruction.opcode, self.instruction.name
        return f"XLA and the interpreter first differ at {opcode} '{name}': {self.difference}"


class Comparison:
    def __init__(self, xla: Xla, max_iterations: int = MAX_ITERATIONS) -> None:
        self._xla, self._max_iterations = xla, max_iterations
        self._searched: set[str] = set()

    def difference(self, candidate: Candidate) -> str | None:
        """In its results. Raises HloError if either side cannot run it."""
        return self._compare(candidate)[0]

    def first_difference(self, start: Candidate) -> Finding | None:
        difference, results = self._compare(start)
        stack = [self._search(start, difference)]
        while stack:
            step = next(stack[-1], None)
            if step is None:
                stack.pop()
            elif isinstance(step, Finding):
                return step
            else:
                stack.append(self._search(*step))
        if lost := sum(bool(r.size and np.isnan(widened(r)).all()) for r in results):
            warn(
                f"{lost} of {counted(len(results), 'result')} came out all NaN, which can hide"
                " a fault; give real arguments with --input"
            )
        return None

    def _compare(self, candidate: Candidate) -> tuple[str | None, list[Array]]:
        """The difference, and XLA's results."""
        program, arrays = Program(candidate.module), candidate.arguments
        if arrays is None:
            raise HloError("its arguments are too large")
        actual = self._xla.run(candidate.module, arrays)
        run = partial(program.run_on, arrays=arrays)
        limits = self._xla.platform, self._max_iterations
        return rounding.compare(program.plans, run, actual, *limits).difference, actual

    def _search(
        self, whole: Candidate, difference: str | None
    ) -> Iterator[Finding | tuple[Candidate, str | None]]:
        """In order: what differs, and the callees that are to be searched before going on."""
        entry, suspects = whole.module.entry, 0
        for instruction, verdict in self._steps(whole):
            # A step's operands are disturbed, and in a narrow type that would excuse any product.
            # On its own, it has exact ones.
            depths: tuple[int, ...] = (0,) if instruction.opcode in rounding.PRODUCTS else ()
            if verdict.difference and (suspects := suspects + 1) <= _MOST_SUSPECTS:
                depths = _DEPTHS
            cuts = (within_reach(instruction, depth) for depth in depths)
            finding = next(filter(None, (self._finding(whole, instruction, c) for c in cuts)), None)
            # A long call may blur its results so much that a fault within it passes for rounding.
            if finding or instruction.opcode in CONTROL_FLOW_OPCODES:
                yield from self._callees(whole, instruction, is_known=finding is not None)
            if finding:
                yield finding
        if difference:
            finding = self._bisect(whole, Finding(entry.root, difference, whole))
            yield from self._callees(whole, finding.instruction, is_known=True)
            yield finding

    def _finding(
        self, whole: Candidate, culprit: Instruction, kept: set[Instruction]
    ) -> Finding | None:
        with suppress(HloError):
            part = edits.narrowed(whole, whole.module.entry, list(kept), unpacks=True)
            if difference := self.difference(part):
                return Finding(culprit, difference, part)
        return None

    def _bisect(self, whole: Candidate, finding: Finding) -> Finding:
        order = _running(whole)
        work = [n for n, instruction in enumerate(order) if instruction.opcode not in _NO_WORK]
        agreeing, differing = -1, len(work)
        while differing - agreeing > 1:
            middle = (agreeing + differing) // 2
            if found := self._finding(whole, order[work[middle]], set(order[: work[middle] + 1])):
                differing, finding = middle, found
            else:
                agreeing = middle
        return finding

    def _callees(
        self, whole: Candidate, site: Instruction, is_known: bool
    ) -> Iterator[tuple[Candidate, str | None]]:
        """Those that run, as modules. Of a loop that `is_known` to differ, later trips too."""
        if site.opcode not in CONTROL_FLOW_OPCODES and site.opcode != "fusion":
            return
        with suppress(HloError):
            alone = edits.narrowed(whole, site.parent, [site], unpacks=True)
            copy = alone.module.entry[site.name]
            for callee in copy.callees:
                if is_known or callee.name not in self._searched:
                    self._searched.add(callee.name)
                    yield from self._runs(alone, callee, is_known and site.opcode == "while")

    def _runs(
        self, alone: Candidate, callee: Computation, repeats: bool
    ) -> Iterator[tuple[Candidate, str | None]]:
        """The first, and then those that differ among the later ones, at growing distances."""
        for run in (n if n < 4 else 1 << n - 2 for n in islice(count(), None if repeats else 1)):
            if callee.root not in alone.values([callee.root], run):
                return
            with suppress(HloError):
                part = edits.as_entry(alone, callee, run)
                if (difference := self.difference(part)) or not run:
                    yield part, difference

    def _steps(self, whole: Candidate) -> Iterator[tuple[Instruction, Verdict]]:
        """The instructions whose value on XLA is not what we make of their operands on XLA."""
        entry, program = whole.module.entry, Program(whole.module)
        assert whole.arguments is not None
        values = dict(zip(entry.parameters, arguments_from(entry, whole.arguments), strict=True))
        order = [i for i in _running(whole) if i.opcode != "parameter"]
        last_readers = {operand: i for i in order for operand in i.operands}
        exact = Machine(program.plans, max_iterations=self._max_iterations)
        for window in _windows(order):
            try:
                actual = self._values_on_xla(whole, window, values)
            except HloError:  # XLA cannot return just any value. The results are still compared.
                actual = {}
            for instruction in window:
                operands = tuple([values[operand] for operand in instruction.operands])
                if instruction not in actual:
                    values[instruction] = exact.apply(instruction, operands)
                else:
                    values[instruction] = value = actual.pop(instruction)
                    run = partial(_apply, instruction, operands)
                    limits = self._xla.platform, self._max_iterations
                    verdict = rounding.compare(program.plans, run, flatten(value), *limits)
                    if not verdict.is_close:
                        yield instruction, verdict
                for operand in dict.fromkeys(instruction.operands):
                    if last_readers[operand] is instruction:
                        del values[operand]

    def _values_on_xla(
        self, whole: Candidate, window: Sequence[Instruction], values: dict[Instruction, Value]
    ) -> dict[Instruction, Value]:
        asked = [i for i in window if i.opcode not in _NO_WORK and i.opcode not in STARTING_OPCODES]
        if not asked:
            return {}
        draft = Draft(Candidate(whole.module))
        editor, old = draft.editor, draft.module.entry
        cut = Cut(editor, old, {draft.copies[i] for i in window}, old.name)
        entry, outputs = cut.computation, []
        following = dict(pairwise(entry.instructions))
        for new in (cut.copies[draft.copies[instruction]] for instruction in asked):
            for path in array_paths(new.shape):
                output = element_of(editor, new, path)
                if runs_as_written(whole.module):  # a later step may overwrite it
                    before = following.get(new)
                    output = editor.add(new, "copy", output.shape, [output], before=before)
                outputs.append(output)
        entry.root = tuple_of(editor, old.root, outputs, entry)
        arrays = []
        for parameter in cut.number_parameters():
            source, path = draft.origin(*cut.sources[parameter])  # type: ignore[misc]
            arrays.append(part_of(values[source], path))
        set_entry(draft.module, entry)
        results = iter(self._xla.run(draft.finish().module, arrays))
        return {instruction: unflatten(instruction.shape, results) for instruction in asked}


def _apply(instruction: Instruction, operands: tuple[Value, ...], machine: Disturbed) -> Value:
    """XLA may have computed an operand again for this user, with other roundings."""
    return machine.apply(instruction, machine.disturb(operands))


def _running(whole: Candidate) -> list[Instruction]:
    """The instructions of the entry that its result depends on, in the order in which they run."""
    entry = whole.module.entry
    needed = within_reach(entry.root, None)
    return [i for i in running_order(whole.module.schedule, entry) if i in needed]


def _windows(order: Sequence[Instruction]) -> Iterator[list[Instruction]]:
    """None ends between the start of an asynchronous operation and its end."""
    window: list[Instruction] = []
    size = under_way = 0
    for instruction in order:
        window.append(instruction)
        size += 0 if instruction.opcode in _NO_WORK else array_bytes(instruction)
        under_way += (instruction.opcode in STARTING_OPCODES) - (
            instruction.opcode in CONTINUING_OPCODES
        )
        if size > _WINDOW_BYTES and not under_way:
            yield window
            window, size = [], 0
    yield window


class MismatchTest:
    """Each candidate is read from its text, so that it runs just as `hlo-run --compare` runs it."""

    reads_arguments = True

    def __init__(self, start: Candidate, timeout: float | None, xla: Xla) -> None:
        """More children join `xla` when several tests run at once."""
        self.timeout = timeout
        self._hazards = _hazard_count(start.module)
        self._children, self._idle = [xla], [xla]
        self._is_closed = False

    def __call__(self, candidate: Candidate, cancelled: threading.Event) -> Answer:
        module = read(Source("", candidate.text))
        # A cut that drops a copy makes XLA's result wrong, but that is no fault of XLA's.
        if self._is_closed or _hazard_count(module) > self._hazards:
            return Answer(False)
        try:
            xla = self._idle.pop()
        except IndexError:
            self._children.append(xla := Xla())
        xla.timeout, xla.warns = self.timeout or xla.timeout, False
        try:
            difference = Comparison(xla).difference(Candidate(module, lambda: candidate.arguments))
        except HloError as error:
            return Answer(False, error.message)
        finally:
            self._idle.append(xla)
        return Answer(difference is not None, AGREEMENT)

    def close(self) -> None:
        self._is_closed = True
        for child in self._children:
            child.kill()


def _hazard_count(module: Module) -> int:
    return len(hazards_of(runnable_copy(module, True))) if runs_as_written(module) else 0
