"""Sorts one host's events by program and device. Each platform lays them out in its own way."""

import math
import re
from array import array
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from hlo_opt.profiles.planes import Event, Host, Line, Plane, Stats, name_and_id, unsigned

# A row for each event, in these columns. Times are in picoseconds.
Events: TypeAlias = NDArray[np.float64]
# The duration leaves out nested events on a TPU, and asynchronous work on a CPU. The end has both.
START, END, DURATION, RUN = range(4)
NO_RUN = -1
_END_MARK = "end: "
PICOSECOND = 1e-12


class Kernel(NamedTuple):
    instruction: str  # empty if its events name none
    name: str


@dataclass
class Program:
    """An executable that ran."""

    platform: str
    name: str
    id: int | None
    file: str
    hlo: bytes | None = None
    device_stats: Stats = field(default_factory=dict)
    is_from_trace: bool = False
    warnings: list[str] = field(default_factory=list)
    events: dict[str, dict[Kernel, Events]] = field(default_factory=dict)  # by device
    # Events of no program, such as transfers, that came before or during its own. By device.
    strays: dict[str, dict[str, Events]] = field(default_factory=dict)

    @property
    def label(self) -> str:
        return self.name if self.id is None else f"{self.name}({self.id})"

    @property
    def seconds(self) -> float:
        """Of all its events, on all devices."""
        each = [rows for kernels in self.events.values() for rows in kernels.values()]
        return math.fsum([rows[:, DURATION].sum() for rows in each]) * PICOSECOND


# A program's name and id, an instruction, a kernel and a device's number, as the file gives them.
_Key: TypeAlias = tuple[object, object, object, str, object]
_Table: TypeAlias = "defaultdict[_Key, array[float]]"
Name = TypeVar("Name")


def programs_on(host: Host, file: str) -> list[Program]:
    programs: dict[tuple[str, str, int | None], Program] = {}
    has_accelerator = any(plane.lines and _platform(plane) != "cpu" for plane in _known(host))
    for plane in _known(host):
        platform = _platform(plane)
        if platform == "gpu":
            table = _on_streams(plane)
        else:
            table = _on_tpu(plane) if platform == "tpu" else _on_threads(plane, has_accelerator)
        here: dict[int, Program] = {}
        strays: dict[str, Events] = {}
        for (module, number, instruction, kernel, ordinal), columns in table.items():
            rows = _checked(columns)
            name, program_id = _identity(host, str(module or ""), number)
            if not name:
                _add(strays, str(instruction or kernel), rows)
                continue
            if (key := (platform, name, program_id)) not in programs:
                _, hlo = host.modules.get(-1 if program_id is None else program_id, (name, None))
                programs[key] = Program(*key, file, hlo, plane.stats, warnings=[*host.warnings])
            here[id(programs[key])] = program = programs[key]
            kernels = program.events.setdefault(f"{file} {plane.name} {ordinal}", {})
            _add(kernels, Kernel(str(instruction or ""), kernel), rows)
        if strays and here and platform != "cpu":
            _hand_out(strays, list(here.values()), f"{file} {plane.name} None")
    return list(programs.values())


def _known(host: Host) -> list[Plane]:
    return [plane for plane in host.planes if _platform(plane)]


def _platform(plane: Plane) -> str:
    found = re.search(r"/(?:device:(GPU|TPU):\d+|host:(CPU))(?: \(pid \d+\))?$", plane.name)
    return (found[1] or found[2]).lower() if found else ""


def _table() -> _Table:
    return defaultdict(lambda: array("d"))


def _on_streams(plane: Plane) -> _Table:
    """A GPU's other lines are summaries of its streams."""
    table = _table()
    for line in plane.lines:
        for name, start, duration, stats in line.events if line.name.startswith("Stream") else ():
            stat = stats.get
            key = stat("hlo_module"), stat("program_id"), stat("hlo_op"), name, None
            table[key].extend((start, start + duration, duration, NO_RUN))
    return table


def _on_threads(plane: Plane, has_accelerator: bool) -> _Table:
    """The launches of an accelerator's kernels name instructions too, but no run."""
    table = _table()
    runs: dict[object, int] = {None: NO_RUN}
    marks: defaultdict[str, list[float]] = defaultdict(list)
    for line in plane.lines:
        for name, start, duration, stats in line.events:
            if "hlo_op" in stats and ("run_id" in stats or not has_accelerator):
                stat = stats.get
                device = stat("device_ordinal")
                key = stat("hlo_module"), stat("program_id"), stats["hlo_op"], "", device
                run = runs.setdefault(stat("run_id"), len(runs))
                table[key].extend((start, start + duration, duration, run))
            elif name.startswith(_END_MARK):
                marks[name].append(start)
    namesakes: defaultdict[str, list[Events]] = defaultdict(list)
    for (_, _, instruction, _, _), columns in table.items():
        namesakes[f"{_END_MARK}{instruction}"].append(_checked(columns))
    for name in namesakes.keys() & marks.keys():
        _extend_to_marks(namesakes[name], marks[name])
    return table


def _extend_to_marks(namesakes: list[Events], marks: list[float]) -> None:
    """A CPU's event may only hand its work to a thread pool. A mark says when that is done.

    Marks name neither a program nor a device, so each event takes the first free one in its time.
    """
    events, times = np.concatenate(namesakes), np.sort(marks)
    order, ranks = np.argsort(events[:, END], kind="stable"), np.arange(len(events))
    firsts = np.searchsorted(times, events[order, START])
    taken = np.maximum.accumulate(firsts - ranks) + ranks
    ends, marked = events[:, END], taken < len(times)
    # In separate steps, since mypy takes a minute over numpy's overloads in one nested expression.
    extended, chosen = order[marked], taken[marked]
    own_ends, mark_times = ends[extended], times[chosen]
    ends[extended] = np.maximum(own_ends, mark_times)
    for rows in namesakes:
        rows[:, END], ends = np.split(ends, [len(rows)])


def _on_tpu(plane: Plane) -> _Table:
    """The host's clock places an event in its run, and the device's clock measures it."""
    runs = sorted(_events_on(plane.lines, "XLA Modules"), key=lambda event: event[1])
    starts, programs = [run[1] for run in runs], [name_and_id(run[0]) for run in runs]
    timed = []
    for name, start, duration, stats in _events_on(plane.lines, "XLA Ops"):
        run = bisect_right(starts, start) - 1
        module, number = programs[run] if run >= 0 else ("", None)
        if "program_id" in stats and unsigned(int(stats["program_id"])) != number:
            module, number = "", stats["program_id"]
        # Without a display name, the name is the instruction's whole text.
        key = module, number, name.partition(" = ")[0].removeprefix("%"), "", None
        start = float(stats.get("device_offset_ps", start))
        duration = float(stats.get("device_duration_ps", duration))
        timed.append((key, [start, start + duration, duration, run + 1 if runs else NO_RUN]))
    timed.sort(key=lambda pair: (pair[1][START], -pair[1][END]))
    around: list[list[float]] = []
    for _, row in timed:
        while around and (around[-1][END] < row[END] or around[-1][END] <= row[START]):
            around.pop()
        if around:
            around[-1][DURATION] = max(around[-1][DURATION] - row[DURATION], 0)
        around.append(row)
    table = _table()
    for key, row in timed:
        table[key].extend(row)
    return table


def _events_on(lines: Iterable[Line], name: str) -> Iterable[Event]:
    return (event for line in lines if line.name == name for event in line.events)


def _checked(columns: "array[float]") -> Events:
    rows = np.frombuffer(columns).reshape(-1, 4)
    if not (np.abs(rows) < 1e30).all() or (rows[:, DURATION] < 0).any():
        raise ValueError("an event's time is negative, or is no number")
    return rows


def _identity(host: Host, name: str, number: object) -> tuple[str, int | None]:
    """Events may give only one of a program's name and its id."""
    if number is None:
        named = [key for key, (other, _) in host.modules.items() if other == name]
        return name, named[0] if len(named) == 1 else None
    program_id = unsigned(int(str(number)))
    if program_id in host.modules:
        return host.modules[program_id][0], program_id
    return name or "program", program_id


def _add(events: dict[Name, Events], name: Name, rows: Events) -> None:
    events[name] = np.concatenate([events[name], rows]) if name in events else rows


def _hand_out(strays: dict[str, Events], programs: list[Program], device: str) -> None:
    """Each goes to the program that runs next, so that just one report has it."""
    each = [np.concatenate([rows[:, END] for rows in p.events[device].values()]) for p in programs]
    ends = np.concatenate(each)
    order = np.argsort(ends, kind="stable")
    ends, owners = ends[order], np.repeat(np.arange(len(each)), list(map(len, each)))[order]
    for name, rows in strays.items():
        following = owners[np.minimum(np.searchsorted(ends, rows[:, START]), len(ends) - 1)]
        for owner in np.unique(following).tolist():
            programs[owner].strays.setdefault(device, {})[name] = rows[following == owner]
