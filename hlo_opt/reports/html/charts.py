"""The geometry of the page's charts. The templates draw it."""

import math
from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

from hlo_opt.cost.hardware import Device
from hlo_opt.reports.cost.groups import Group
from hlo_opt.units import format_bytes, format_count

WIDTH, HEIGHT = 440, 220  # of the area inside the axes
_MOST_TICKS = 6
_MOST_DOTS = 200
_NUMBER_RADIUS = 6
_LEAST_SHARE = 0.01  # of the longest time; what is below it would only stretch the axes
_MOST_HEADROOM = 2.5  # a capacity of more peaks than this would flatten the curve

Point = tuple[float, float]


class Tick(NamedTuple):
    at: float
    label: str


class Dot(NamedTuple):
    x: float
    y: float
    radius: float
    rank: int  # its row in the table
    group: Group


class Roofline(NamedTuple):
    x_ticks: list[Tick]
    y_ticks: list[Tick]
    roof: list[Point]
    roof_rate: int
    dots: list[Dot]
    numbered: list[Dot]


class Timeline(NamedTuple):
    x_ticks: list[Tick]
    y_ticks: list[Tick]
    areas: dict[str, list[Point]]
    peak: Point
    capacity: float | None  # its height, if it is on the scale


class Frontier(NamedTuple):
    x_ticks: list[Tick]
    y_ticks: list[Tick]
    points: list[Point]
    floor: float | None
    capacity: float | None


class SizeAxis:
    """Bytes, from zero at the bottom. It reaches a device's capacity, unless that is far above."""

    def __init__(self, highest: int, capacity: int | None) -> None:
        if capacity and capacity > highest * _MOST_HEADROOM:
            capacity = None
        highest = max(highest, capacity or 0)
        self._unit = 1 << ((highest - 1) // (_MOST_TICKS - 1)).bit_length()
        self._top = self._unit * (highest * 21 // 20 // self._unit + 1)
        self.capacity = self.at(capacity) if capacity else None

    def at(self, size: int) -> float:
        return HEIGHT * (1 - size / self._top)

    def ticks(self) -> list[Tick]:
        return [Tick(self.at(n), format_bytes(n)) for n in range(0, self._top + 1, self._unit)]


class LogAxis:
    """Whole decades, from 0 to `length`."""

    def __init__(self, values: Sequence[float], length: int) -> None:
        self.first = math.floor(math.log10(min(values)) - 0.1)
        self.last = math.ceil(math.log10(max(values)) + 0.1)
        self._length = length

    def at(self, value: float) -> float:
        return self._length * (math.log10(value) - self.first) / (self.last - self.first)

    def ticks(self) -> list[Tick]:
        powers = range(self.first, self.last + 1, math.ceil((self.last - self.first) / _MOST_TICKS))
        return [Tick(self.at(10.0**power), _power_of_ten(power)) for power in powers]


def roofline(
    groups: Sequence[Group], device: Device | None, element_type: str, is_measured: bool
) -> Roofline | None:
    """None if there is nothing to draw. Only measured dots say anything without a roof."""
    rate = device.flops_rate(element_type) if device else None
    bandwidth = device.bytes_per_second if device else None
    times = [group.taken_seconds if is_measured else group.seconds for group in groups]
    timed = [
        (n, g, times[n - 1]) for n, g in enumerate(groups, 1) if g.total.flops and times[n - 1]
    ]
    longest = max([seconds for _, _, seconds in timed], default=0)
    points = [
        (rank, group, seconds, group.total.flops / group.total.bytes_accessed)
        for rank, group, seconds in timed[:_MOST_DOTS]
        if group.total.bytes_accessed and seconds >= longest * _LEAST_SHARE
    ]
    if not (points and (is_measured or (rate and bandwidth))):
        return None
    ridge = [rate / bandwidth] if rate and bandwidth else []
    across = LogAxis([*ridge, *(intensity for *_, intensity in points)], WIDTH)
    bends = 10.0**across.first, *ridge, 10.0**across.last
    corners = [(x, min(rate, x * bandwidth)) for x in bends] if rate and bandwidth else []
    rates = [group.total.flops / seconds for _, group, seconds, _ in points]
    heights = [y for _, y in corners]
    up = LogAxis([*rates, *heights, *(1.5 * y for y in heights[-1:])], HEIGHT)
    dots = [
        Dot(across.at(x), HEIGHT - up.at(y), 2.5 + 10 * (seconds / longest) ** 0.5, n, group)
        for (n, group, seconds, x), y in zip(points, rates, strict=True)
    ]
    return Roofline(
        across.ticks(),
        [Tick(HEIGHT - at, label) for at, label in up.ticks()],
        [(across.at(x), HEIGHT - up.at(y)) for x, y in corners],
        int(rate or 0),
        dots,
        _with_room_for_a_number(dots),
    )


def _with_room_for_a_number(dots: Sequence[Dot]) -> list[Dot]:
    chosen: list[Dot] = []
    for dot in dots:
        is_apart = all(math.dist(dot[:2], other[:2]) > 2 * _NUMBER_RADIUS for other in chosen)
        if dot.radius >= _NUMBER_RADIUS and is_apart:
            chosen.append(dot)
    return chosen


def sampled_steps(usage: Sequence[int], peak_step: int) -> list[int]:
    """A step for each column: its highest, so that no spike is lost, or else the peak's."""
    return [
        peak_step if peak_step in column else max(column, key=usage.__getitem__)
        for column in _columns(len(usage))
    ]


def timeline(
    layers: Mapping[str, Sequence[int]],
    steps: int,
    peak_step: int,
    peak_bytes: int,
    capacity: int | None,
) -> Timeline:
    """`layers` has the bytes at the sampled steps, from the lowest layer upwards."""
    columns = _columns(steps)
    up = SizeAxis(max(peak_bytes, *map(sum, zip(*layers.values(), strict=True)), 1), capacity)
    edges = [WIDTH * column.start / steps for column in columns] + [WIDTH]
    below, areas = [0] * len(columns), {}
    for name, sizes in layers.items():
        above = [low + size for low, size in zip(below, sizes, strict=True)]
        if any(sizes):
            areas[name] = _stairs(edges, above, up) + _stairs(edges, below, up)[::-1]
        below = above
    strides = (digit * 10**power for power in range(len(str(steps))) for digit in (1, 2, 5))
    stride = next(stride for stride in strides if stride * _MOST_TICKS > steps)
    return Timeline(
        [Tick(WIDTH * step / steps, f"{step:,}") for step in range(0, steps + 1, stride)],
        up.ticks(),
        areas,
        (WIDTH * (peak_step + 0.5) / steps, up.at(peak_bytes)),
        up.capacity,
    )


def _columns(steps: int) -> list[range]:
    count = min(steps, WIDTH)
    return [range(n * steps // count, (n + 1) * steps // count) for n in range(count)]


def _stairs(edges: Sequence[float], sizes: Sequence[int], up: SizeAxis) -> list[Point]:
    points, column = [], 0
    for y, run in groupby(round(up.at(size), 1) for size in sizes):
        start, column = column, column + len(list(run))
        points += [(edges[start], y), (edges[column], y)]
    return points


def frontier(
    plans: Sequence[tuple[int, float]], floor_bytes: int | None, capacity: int | None
) -> Frontier:
    """Each plan is a peak and its extra time, where 0.05 is 5% more. The present one is first."""
    up = SizeAxis(max(floor_bytes or 1, *(size for size, _ in plans)), capacity)
    percents = [0, *(100 * extra for _, extra in plans)]
    least, most = min(percents), max(*percents, min(percents) + 1)
    power = math.floor(math.log10((most - least) / _MOST_TICKS))
    strides = (digit * 10.0**power for digit in (1, 2, 5, 10, 20))
    stride = next(stride for stride in strides if stride * (_MOST_TICKS - 1) >= most - least)
    first, last = math.floor(least / stride), math.ceil(most / stride)

    def across(percent: float) -> float:
        return WIDTH * (percent / stride - first) / (last - first)

    ticks = [stride * n for n in range(first, last + 1)]
    return Frontier(
        [Tick(across(percent), f"{percent:+g}%" if percent else "0") for percent in ticks],
        up.ticks(),
        [(across(100 * extra), up.at(size)) for size, extra in plans],
        up.at(floor_bytes) if floor_bytes else None,
        up.capacity,
    )


def _power_of_ten(power: int) -> str:
    if power < 0:
        return f"{10.0**power:g}"
    number, _, unit = format_count(10**power).partition(" ")
    return f"{number.split('.')[0]} {unit}".strip()
