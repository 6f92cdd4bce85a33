"""Reads the values of `--limit` and `--tolerance`."""

import re
from collections.abc import Mapping
from fnmatch import fnmatchcase
from fractions import Fraction

from hlo_opt.cost.opcode_counts import plain_opcode
from hlo_opt.diagnostics import HloError, did_you_mean
from hlo_opt.ir.opcodes import IDLE_OPCODES, OPCODES
from hlo_opt.reports.summary import COSTS, COUNT, PEAK, SPACE
from hlo_opt.units import parse_bytes, parse_count, parse_share

Tolerances = Mapping[str, Fraction | None]  # by pattern; None lets a metric grow freely

METRICS = (*COSTS, PEAK, *sorted({COUNT + op for op in filter(None, map(plain_opcode, OPCODES))}))
_SOME_SPACES = [f"{SPACE}{number}" for number in range(1, 100)]  # for patterns to match
# These do no work, so more of them is no regression.
_IDLE_COUNTS = {COUNT + opcode for opcode in IDLE_OPCODES | {"after-all", "call"}}


def parse_limit(text: str) -> tuple[str, int]:
    metric, has_value, value = text.partition("=")
    if not has_value:
        raise HloError(f"'{text}' is not METRIC=VALUE, such as peak_bytes=80GiB")
    metric = PEAK if metric == f"{SPACE}0" else metric
    require_metric(metric)
    is_size = "bytes" in metric
    amount = parse_bytes(value) if is_size else parse_count(value)
    if amount is None:
        examples = "8e10, 80GB or 80GiB" if is_size else "0, 2.5e16 or 25P"
        raise HloError(f"'{value}' is not an amount of {metric}, such as {examples}")
    return metric, amount


def parse_tolerance(text: str) -> tuple[str, Fraction | None]:
    pattern, value = text.split("=", 1) if "=" in text else ("*", text)
    if not any(fnmatchcase(metric, pattern) for metric in (*METRICS, *_SOME_SPACES)):
        require_metric(pattern)
    if value == "off" and pattern != "*":
        return pattern, None
    if (share := parse_share(value)) is None:
        raise HloError(f"'{value}' is not a percentage, such as 2%")
    return pattern, share


def tolerance_for(metric: str, tolerances: Tolerances) -> Fraction | None:
    """The metric's own, or else that of the longest pattern that fits.

    A pattern that fits `peak_bytes` fits the other memory spaces too. A count of instructions
    that do no work is compared only if it has a tolerance of its own.
    """
    if metric in _IDLE_COUNTS:
        return tolerances.get(metric)
    names = (metric, PEAK) if metric.startswith(SPACE) else (metric,)
    fitting = [pattern for pattern in tolerances if any(fnmatchcase(n, pattern) for n in names)]
    if not fitting:
        return Fraction()
    return tolerances[metric if metric in fitting else max(fitting, key=len)]


def require_metric(name: str) -> None:
    if name.startswith(SPACE):
        if not re.fullmatch(r"[1-9][0-9]{0,8}", name.removeprefix(SPACE)):
            raise HloError(f"unknown metric '{name}'; a memory space is a number, as in {SPACE}1")
    elif name not in METRICS:
        near = did_you_mean(name, METRICS)
        everything = f"; the metrics are {', '.join([*COSTS, PEAK])}, {SPACE}N and {COUNT}OPCODE"
        raise HloError(f"unknown metric '{name}'{near or everything}")
