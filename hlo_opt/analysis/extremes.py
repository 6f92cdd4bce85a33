"""The least and the most memory in use while a frame runs, its callees included."""

from typing import NamedTuple

from hlo_opt.analysis.values import Frame
from hlo_opt.ir.traversal import post_order


class Span(NamedTuple):
    bottom: int
    top: int


class Extremes(dict[Frame, Span]):
    """Each frame's is worked out when first asked for, from its own steps and its callees'."""

    def __init__(self, usage: list[int], steps: list[int]) -> None:
        self._usage, self._steps = usage, steps

    def tops(self, frame: Frame) -> list[int]:
        """By instruction: the most that is in use while it runs."""
        usage = self._own_usage(frame)
        for number, callees in frame.callees.items():
            usage[number] = max([usage[number], *[self[callee].top for callee in callees]])
        return usage

    def __missing__(self, outermost: Frame) -> Span:
        for frame in post_order([outermost], lambda f: [c for c in _callees(f) if c not in self]):
            usage = self._own_usage(frame)
            usage += [used for callee in _callees(frame) for used in self[callee]]
            self[frame] = Span(min(usage), max(usage))
        return self[outermost]

    def _own_usage(self, frame: Frame) -> list[int]:
        return [*map(self._usage.__getitem__, self._steps[frame.base : frame.start])]


def _callees(frame: Frame) -> list[Frame]:
    return [callee for callees in frame.callees.values() for callee in callees]
