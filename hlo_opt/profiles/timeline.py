"""What goes on at the same time on one device, and when nothing does."""

import numpy as np
from numpy.typing import NDArray

from hlo_opt.profiles.programs import DURATION, END, START, Events
from hlo_opt.profiles.runs import Numbers, Times


def runs_around(events: Events, starts: Times, ends: Times) -> tuple[NDArray[np.bool_], Numbers]:
    """Whether each starts during a run, and which run that is."""
    order = np.argsort(starts)
    before = np.searchsorted(starts[order], events[:, START], "right") - 1
    return (before >= 0) & (events[:, START] < ends[order[before]]), order[before]


def pauses_by_run(events: Events, runs: Numbers, count: int) -> Times:
    """For each run, how long none of its events was going on."""
    # An end comes after a start at the same time, and each run's last end closes all its events.
    times = np.concatenate([events[:, START], events[:, END]])
    runs = np.concatenate([runs, runs])
    order = np.lexsort((times, runs))
    times, runs = times[order], runs[order]
    going_on = np.cumsum(np.where(order < len(events), 1, -1))
    is_pause = (going_on[:-1] == 0) & (runs[:-1] == runs[1:])
    return np.bincount(runs[1:][is_pause], np.diff(times)[is_pause], count).astype(np.float64)


def busy_until(events: Events) -> tuple[Times, Times]:
    """Each start and end in order, and for how long until then some event was going on."""
    times = np.unique(events[:, [START, END]])
    is_busy = _going_on(times, events[:, START], events[:, END]) > 0
    return times, np.append(0, np.cumsum(np.diff(times) * is_busy))


def pool_alone_until(events: Events) -> tuple[Times, Times]:
    """The same for the time in which only a thread pool works, shared between its tasks.

    Beside an event, a task may just be waiting for a free thread.
    """
    starts, ends = events[:, START], events[:, END]
    handed_over = starts + events[:, DURATION]
    times = np.unique([starts, handed_over, ends])
    is_alone = _going_on(times, starts, handed_over) == 0
    tasks = np.maximum(_going_on(times, handed_over, ends), 1)
    return times, np.append(0, np.cumsum(np.diff(times) * is_alone / tasks))


def _going_on(times: Times, starts: Times, ends: Times) -> Numbers:
    """How many are, from each of the times to the next."""
    begun, over = (np.searchsorted(np.sort(each), times[:-1], "right") for each in (starts, ends))
    return begun - over
