"""Tells a program's runs apart on one device, where its events do not name them, as on a GPU."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from hlo_opt.ir.graph import Computation, Instruction
from hlo_opt.profiles.programs import END, NO_RUN, RUN, START, Events

Numbers: TypeAlias = NDArray[np.int64]
Times: TypeAlias = NDArray[np.float64]


class Series(NamedTuple):
    """The events of one kernel on one device."""

    step: Instruction | None  # None if the module has no such instruction
    label: str
    events: Events


def number_runs(
    series: Sequence[Series], places: Mapping[Instruction, int], fixed: Mapping[Computation, int]
) -> list[Numbers]:
    """The run of each event. Only which numbers are equal means anything.

    `places` are positions in the entry's schedule. `fixed` has the executions that every run has.
    """
    if all((each.events[:, RUN] != NO_RUN).all() for each in series):
        return [each.events[:, RUN].astype(np.int64) for each in series]
    numbers = _by_schedule(series, places, fixed) or _by_rarest(series)
    if len(numbers) < len(series):
        cuts, runs = _cuts(series, numbers)
        for index, each in enumerate(series):
            if index not in numbers:
                numbers[index] = runs[np.searchsorted(cuts, each.events[:, START], "right")]
    return [numbers[index] for index in range(len(series))]


def executions_shown(series: Sequence[Series], counts: Sequence[int]) -> int:
    """How often a computation ran, from the number of events of each of its kernels.

    A library may launch one kernel several times in a call, and a fusion does not.
    """
    fused = [n for each, n in zip(series, counts, strict=True) if _is_fusion(each)]
    votes = Counter(fused or counts)
    return min(votes, key=lambda count: (-votes[count], count))


def _is_fusion(series: Series) -> bool:
    return series.step is not None and series.step.opcode == "fusion"


def _by_schedule(
    series: Sequence[Series], places: Mapping[Instruction, int], fixed: Mapping[Computation, int]
) -> dict[int, Numbers]:
    """For the series of instructions, by two kernels that mark each run's start and end."""
    counted = [
        (fixed[e.step.parent], e.step, e) for e in series if e.step and e.step.parent in fixed
    ]
    executions = min([n for n, _, _ in counted if n], default=0)
    candidates = [(places[step], each) for n, step, each in counted if n == executions]
    if not executions:
        return {}
    count = executions_shown([e for _, e in candidates], [len(e.events) for _, e in candidates])
    markers = [(place, each) for place, each in candidates if len(each.events) == count]
    markers.sort(key=lambda marker: (marker[0], _first_start(marker[1])))
    (first_place, first), (last_place, last) = markers[0], markers[-1]
    firsts = np.sort(first.events[:, START])[::executions]
    lasts = np.sort(last.events[:, START])[executions - 1 :: executions]
    head = int(np.searchsorted(lasts, firsts[0]))  # 1 if the profile starts within a run
    # Streams overlap within a run, and runs do not. So a kernel is compared with the marker that
    # is far from it in its own run.
    numbers: dict[int, Numbers] = {}
    for index, each in enumerate(series):
        if each.step is None:
            continue
        place, starts = places[each.step], each.events[:, START]
        is_early = 2 * place < first_place + last_place
        if place == first_place == last_place:
            is_early = _first_start(each) <= _first_start(last)
        if is_early:
            numbers[index] = np.searchsorted(lasts, starts)
        else:
            numbers[index] = np.searchsorted(firsts, starts, "right") - 1 + head
    return numbers


def _by_rarest(series: Sequence[Series]) -> dict[int, Numbers]:
    """Where nothing says how often a kernel runs, the rarest ones are taken to run once."""
    count = min(len(each.events) for each in series)
    rarest = [index for index, each in enumerate(series) if len(each.events) == count]
    return {index: np.argsort(np.argsort(series[index].events[:, START])) for index in rarest}


def _first_start(series: Series) -> float:
    return float(series.events[:, START].min())


def _cuts(series: Sequence[Series], numbers: Mapping[int, Numbers]) -> tuple[Times, Numbers]:
    """The runs, and when each but the first starts: after the longest pause that it could."""
    known = np.concatenate([series[index].events[:, START] for index in numbers])
    runs, ranks = np.unique(np.concatenate(list(numbers.values())), return_inverse=True)
    earliest, latest = np.full(len(runs), np.inf), np.full(len(runs), -np.inf)
    np.minimum.at(earliest, ranks, known)
    np.maximum.at(latest, ranks, known)
    events = np.concatenate([each.events for each in series])
    events = events[np.argsort(events[:, START], kind="stable")]
    starts = events[:, START]
    pauses = np.append(0, starts[1:] - np.maximum.accumulate(events[:-1, END]))
    lows, highs = (np.searchsorted(starts, times, "right") for times in (latest[:-1], earliest[1:]))
    cuts = [
        starts[low + pauses[low:high].argmax()] if low < high else starts[high - 1]
        for low, high in zip(lows, highs, strict=True)
    ]
    return np.array(cuts, np.float64), runs
