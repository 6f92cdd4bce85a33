"""A module's measured time: for each instruction, and for a run as a whole."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hlo_opt.diagnostics import counted
from hlo_opt.ir.graph import Computation, Instruction
from hlo_opt.ir.module import Module
from hlo_opt.ir.opcodes import CONTROL_FLOW_OPCODES
from hlo_opt.ir.schedule import running_order
from hlo_opt.profiles.matching import is_command_buffer, running_computations, steps_by_name
from hlo_opt.profiles.programs import DURATION, END, PICOSECOND, START, Events, Program
from hlo_opt.profiles.runs import Numbers, Series, Times, executions_shown, number_runs
from hlo_opt.profiles.timeline import busy_until, pauses_by_run, pool_alone_until, runs_around
from hlo_opt.profiles.trace import HOW_NOT_TO_CUT

_MOST_UNJOINED = 0.03  # of the time; more than this is worth a warning


class Measured(NamedTuple):
    seconds: float = 0.0  # in one run on one device: the median
    total_seconds: float = 0.0  # in all runs on all devices
    events: int = 0
    async_seconds: float = 0.0  # of the idle time, in which a CPU's thread pool works for it


class _Device(NamedTuple):
    """One device's events. The matrices have a row for each series, and a column for each run."""

    series: Sequence[Series]
    counts: Numbers
    seconds: Times
    async_seconds: Times
    runs: Sequence[Numbers]  # the column of each event, by series
    strays: Mapping[str, Events]


class Measurement:
    def __init__(self, module: Module, program: Program, fixed: Mapping[Computation, int]) -> None:
        """`fixed` has the computations that every run goes through equally often, and how often."""
        self.program = program
        self._module, self._fixed = module, fixed
        self._running = running_computations(module)
        steps, places = steps_by_name(module), self._places()
        series = {
            name: [
                Series(steps.get(kernel.instruction), kernel.instruction or kernel.name, events)
                for kernel, events in kernels.items()
            ]
            for name, kernels in program.events.items()
        }
        self._containers = self._find_containers(chain.from_iterable(series.values()))
        self._devices = [
            self._tabulated(name, each, number_runs(each, places, fixed))
            for name, each in series.items()
        ]
        self._whole = self._whole_runs()
        self.runs = max(int(whole.sum()) for whole in self._whole)
        self.devices = len(self._devices)
        self._cut_runs = sum(int((~whole).sum()) for whole in self._whole)
        self._count = sum(int(whole.sum()) for whole in self._whole)
        self.instructions: dict[Instruction, Measured] = {}
        self.unattributed: dict[str, Measured] = {}
        for row, measured in self._rows().items():
            if isinstance(row, str):
                self.unattributed[row] = measured
            else:
                self.instructions[row] = measured
        self._time_runs()
        self.warnings = [*program.warnings, *self._what_is_missing()]

    @property
    def seconds(self) -> float:
        """The sum of its instructions' times. It passes the step's where they overlap."""
        return math.fsum([measured.seconds for measured in self.instructions.values()])

    @property
    def async_seconds(self) -> float:
        return math.fsum([measured.async_seconds for measured in self.instructions.values()])

    @property
    def unattributed_seconds(self) -> float:
        return math.fsum([measured.seconds for measured in self.unattributed.values()])

    def of(self, instruction: Instruction) -> Measured:
        return self.instructions.get(instruction, _NOTHING)

    @cached_property
    def typical_executions(self) -> dict[Computation, int]:
        """How often computations ran in the run with the median amount of work, if events tell."""
        counts = np.array(list(self._executions.values()))
        events = np.array([len(computation) for computation in self._executions]) @ counts
        typical = np.lexsort([*counts, events])[self._count // 2]
        return dict(zip(self._executions, counts[:, typical].tolist(), strict=True))

    @property
    def runs_differ(self) -> bool:
        """In their trip counts or their branches."""
        return any(counts.min() != counts.max() for counts in self._executions.values())

    def overlapped_shares(self, steps: Collection[Instruction]) -> dict[Instruction, float]:
        """The share of each one's time in which a GPU also runs a kernel that is none of these."""
        if self.program.platform != "gpu":
            return {}
        overlapped: defaultdict[Instruction, float] = defaultdict(float)
        for device in self._devices:
            work = [each.events for each in device.series if each.step not in steps]
            times, busy = busy_until(np.concatenate([np.zeros((1, 4)), *work]))
            for step, _, events in device.series:
                if step is not None and step in steps:
                    ends, starts = (np.interp(events[:, n], times, busy) for n in (END, START))
                    overlapped[step] += float((ends - starts).sum()) * PICOSECOND
        return {s: min(n / (self.of(s).total_seconds or 1), 1.0) for s, n in overlapped.items()}

    def _places(self) -> dict[Instruction, int]:
        """Where in the entry's schedule each step runs, or else the loop or call that it is in."""
        entry = self._module.entry
        places = {step: n for n, step in enumerate(running_order(self._module.schedule, entry))}
        for computation in self._running:
            for site in _control_flow_in(computation):
                for callee in site.callees:
                    places |= dict.fromkeys(callee, places[site])
        return places

    def _find_containers(self, series: Iterable[Series]) -> set[Instruction]:
        """Loops and calls whose events only span those of what they run.

        A GPU's are kernels of their own, and a CPU compiles a small loop into one call.
        """
        if self.program.platform == "gpu":
            return set()
        busy = {each.step.parent for each in series if each.step}
        containers = set()
        for computation in reversed(self._running):
            for site in _control_flow_in(computation):
                if not busy.isdisjoint(site.callees):
                    containers.add(site)
                    busy.add(computation)
        return containers

    def _tabulated(self, device: str, series: Sequence[Series], runs: Sequence[Numbers]) -> _Device:
        numbers = np.unique(np.concatenate(runs))
        columns = [np.searchsorted(numbers, each) for each in runs]

        def by_run(row: int, picoseconds: Times) -> Times:
            return np.asarray(
                np.bincount(columns[row], picoseconds, len(numbers)) * PICOSECOND, np.float64
            )

        counts = np.array([np.bincount(each, minlength=len(numbers)) for each in columns])
        seconds = np.array([by_run(n, each.events[:, DURATION]) for n, each in enumerate(series)])
        async_seconds = np.zeros_like(seconds)
        if self.program.platform == "cpu":
            work = {n: e.events for n, e in enumerate(series) if e.step not in self._containers}
            times, shares = pool_alone_until(np.concatenate(list(work.values())))
            for row, events in work.items():
                before = np.interp(events[:, START] + events[:, DURATION], times, shares)
                async_seconds[row] = by_run(row, np.interp(events[:, END], times, shares) - before)
        strays = self.program.strays.get(device, {})
        return _Device(series, counts, seconds, async_seconds, columns, strays)

    def _whole_runs(self) -> list[NDArray[np.bool_]]:
        """A profile may start or stop within a run, which then lacks events that others have."""
        covered = []
        for device in self._devices:
            due = [self._fixed.get(e.step.parent, 0) if e.step else 0 for e in device.series]
            by_step: dict[Instruction, Numbers] = {}
            for each, counts, executions in zip(device.series, device.counts, due, strict=True):
                if each.step and executions:
                    seen = np.minimum(counts, executions)
                    by_step[each.step] = np.maximum(by_step.get(each.step, seen), seen)
            covered.append(sum(by_step.values(), np.zeros(device.counts.shape[1], np.int64)))
        # A device may skip instructions, as one that a permute sends nothing to does.
        return [each == each.max() for each in covered]

    def _rows(self) -> dict[Instruction | str, Measured]:
        samples: defaultdict[Instruction | str, Times]
        samples = defaultdict(lambda: np.zeros((2, self._count)))
        totals: defaultdict[Instruction | str, float] = defaultdict(float)
        events: defaultdict[Instruction | str, int] = defaultdict(int)
        start = 0
        for device, whole in zip(self._devices, self._whole, strict=True):
            stop = start + int(whole.sum())
            times = np.stack([device.seconds, device.async_seconds], axis=1)
            for each, both in zip(device.series, times, strict=True):
                if each.step not in self._containers:
                    row = each.step or each.label
                    samples[row][:, start:stop] += both[:, whole]
                    totals[row] += float(both[0].sum())
                    events[row] += len(each.events)
            start = stop
        medians = np.median(list(samples.values()), axis=2).tolist()
        return {
            row: Measured(seconds, totals[row], events[row], async_seconds)
            for row, (seconds, async_seconds) in zip(samples, medians, strict=True)
        }

    def _time_runs(self) -> None:
        spans, pauses, intervals = [], [], []
        for device, whole in zip(self._devices, self._whole, strict=True):
            kept = [n for n, each in enumerate(device.series) if each.step not in self._containers]
            events = np.concatenate([np.empty((0, 4)), *(device.series[n].events for n in kept)])
            runs = np.concatenate([np.empty(0, np.int64), *(device.runs[n] for n in kept)])
            starts, ends = np.full(len(whole), np.inf), np.full(len(whole), -np.inf)
            np.minimum.at(starts, runs, events[:, START])
            np.maximum.at(ends, runs, events[:, END])
            for name, strays in device.strays.items():
                inside, their_runs = runs_around(strays, starts, ends)
                self._add_strays(name, strays[inside])
                self._add_strays(f"{name}, between runs", strays[~inside])
                events = np.concatenate([events, strays[inside]])
                runs = np.concatenate([runs, their_runs[inside]])
            timed = whole & (ends >= starts)
            spans += (ends - starts)[timed].tolist()
            in_pool = device.async_seconds.sum(0) / PICOSECOND
            pauses += (pauses_by_run(events, runs, len(whole)) + in_pool)[timed].tolist()
            intervals += np.diff(np.sort(starts[timed])).tolist()
        self.step_seconds = _median(spans) or 0.0
        self.idle_seconds = _median(pauses) or 0.0
        self.interval_seconds = _median(intervals)  # from one run's start to the next one's

    def _add_strays(self, label: str, events: Events) -> None:
        """They come now and then, so a median would hide them. Their row has the mean."""
        if len(events):
            _, total, count, _ = self.unattributed.get(label, _NOTHING)
            total += float(events[:, DURATION].sum()) * PICOSECOND
            self.unattributed[label] = Measured(total / self._count, total, count + len(events))

    @cached_property
    def _executions(self) -> dict[Computation, Numbers]:
        """How often each computation ran in each whole run, where events tell."""
        shown = self._executions_with_events()
        found = {self._module.entry: np.ones(self._count, np.int64)}
        sites = [site for computation in self._running for site in _control_flow_in(computation)]
        callers = Counter(callee for site in sites for callee in site.callees)
        for site in sites:
            # Events do not say which caller they ran for.
            if site.parent not in found or any(callers[callee] > 1 for callee in site.callees):
                continue
            entered, first, last = found[site.parent], site.callees[0], site.callees[-1]
            if site.opcode == "conditional":
                found |= self._branches(site, entered, shown) if site.parent in shown else {}
            elif site.opcode != "while":
                found[first] = entered
            elif first in shown or last in shown:
                # The condition runs once more than the body.
                trips = shown[first] if first in shown else np.maximum(shown[last] - entered, 0)
                found |= {first: trips, last: trips + entered}
        return found

    def _branches(
        self, conditional: Instruction, entered: Numbers, shown: Mapping[Computation, Numbers]
    ) -> dict[Computation, Numbers]:
        """What events do not account for went to a branch that has none, if there can be one."""
        counts = {branch: shown.get(branch, 0 * entered) for branch in conditional.callees}
        if not (rest := entered - sum(counts.values())).any():
            return counts
        silent = [b for b in counts if b not in shown and not any(map(_is_kernel, b))]
        if not silent or rest.min() < 0 or self._hidden_seconds:
            return {}
        return counts | {silent[0]: rest}

    def _executions_with_events(self) -> dict[Computation, Numbers]:
        shown: defaultdict[Computation, Numbers]
        shown = defaultdict(lambda: np.zeros(self._count, np.int64))
        start = 0
        for device, whole in zip(self._devices, self._whole, strict=True):
            stop = start + int(whole.sum())
            inside = defaultdict(list)
            for index, each in enumerate(device.series):
                # A GPU's loop has an event for each time that it reads its condition.
                if each.step and (each.step.opcode != "while" or self.program.platform != "gpu"):
                    inside[each.step.parent].append(index)
            for computation, indices in inside.items():
                series, totals = [device.series[n] for n in indices], device.counts[indices].sum(1)
                typical = totals.tolist().index(executions_shown(series, totals.tolist()))
                shown[computation][start:stop] = device.counts[indices[typical]][whole]
            start = stop
        return dict(shown)

    @property
    def _hidden_seconds(self) -> float:
        """In command buffers, in all runs."""
        rows = [*((i.name, m) for i, m in self.instructions.items()), *self.unattributed.items()]
        return sum(measured.total_seconds for name, measured in rows if is_command_buffer(name))

    def _what_is_missing(self) -> Iterator[str]:
        rows = [*self.instructions.values(), *self.unattributed.values()]
        total = sum(measured.total_seconds for measured in rows) or 1
        if hidden := self._hidden_seconds:
            yield (
                f"{hidden / total:.1%} of the time is in command buffers, which hide their"
                " instructions; profile again with XLA_FLAGS=--xla_gpu_enable_command_buffer="
            )
        if doubt := self._sign_of_another_compile(total):
            yield f"{doubt}; was another compile of it profiled?"
        advice = "profile again, and wait for the result before the profile stops"
        advice = HOW_NOT_TO_CUT if self.program.is_from_trace else advice
        if self._cut_runs:
            runs = counted(self._cut_runs, "run")
            yield f"the profile is cut: the medians leave out {runs} with missing events; {advice}"
        elif not (hidden or doubt) and (lacking := self._lacking()):
            others = f" and {len(lacking) - 1} more have" if len(lacking) > 1 else " has"
            yield (
                f"the profile is cut, or is of another compile: '{lacking[0].name}'{others} fewer"
                f" events than executions, so the times are too low; {advice}"
            )

    def _sign_of_another_compile(self, total_seconds: float) -> str | None:
        named = {e.label for device in self._devices for e in device.series if e.step is None}
        unjoined = [name for name in sorted(named) if not is_command_buffer(name)]
        share = sum(self.unattributed[name].total_seconds for name in unjoined) / total_seconds
        if share > _MOST_UNJOINED:
            return (
                f"{share:.1%} of the time is in events that name no instruction of the module,"
                f" such as '{unjoined[0]}'"
            )
        # A library may launch a kernel several times in a call, so only a fusion's count tells.
        for step in self.instructions:
            stated, ran = self._fixed.get(step.parent), self.typical_executions.get(step.parent, 0)
            if step.opcode == "fusion" and stated is not None and ran > stated:
                return f"'{step.name}' ran {ran:,} times in a run, and not {stated:,}"
        return None

    def _lacking(self) -> list[Instruction]:
        """Those with too few events in every run. A loop's condition may have none at all."""
        entry = self._module.entry
        return [
            step
            for computation, executions in self._fixed.items()
            for step in computation
            if self.of(step).events < executions * self.runs
            if self.of(step).events or (computation is entry and _is_kernel(step))
        ]


_NOTHING = Measured()


def _is_kernel(step: Instruction) -> bool:
    """Whether it surely has events when it runs."""
    has_elements = any(leaf.element_count for leaf in step.shape.leaves())
    return step.opcode in ("convolution", "dot", "fusion") and has_elements


def _control_flow_in(computation: Computation) -> list[Instruction]:
    return [site for site in computation.call_sites if site.opcode in CONTROL_FLOW_OPCODES]


def _median(picoseconds: Sequence[float]) -> float | None:
    return float(np.median(picoseconds)) * PICOSECOND if picoseconds else None
