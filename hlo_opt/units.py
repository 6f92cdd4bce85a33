"""Sizes, counts, shares and times, as people read and write them."""

import re
from collections.abc import Mapping, Sequence
from fractions import Fraction

_BYTE_UNITS = " B", " KiB", " MiB", " GiB", " TiB", " PiB", " EiB"
_COUNT_UNITS = "", " k", " M", " G", " T", " P", " E"
_SECOND_UNITS = " ns", " us", " ms", " s"
_NUMBER = r"((?:[0-9]{1,40}(?:\.[0-9]{0,40})?|\.[0-9]{1,40})(?:[eE][-+]?[0-9]{1,2})?) ?"
_PREFIXES = list(enumerate("KMGTPE", 1))
_COUNT_FACTORS = {"": 1, "k": 1000, **{prefix: 1000**power for power, prefix in _PREFIXES}}
_BYTE_FACTORS = {
    "": 1,
    **{f"{prefix}B": size for prefix, size in _COUNT_FACTORS.items()},
    **{f"{prefix}iB": 1024**power for power, prefix in _PREFIXES},
}
_SECOND_FACTORS = {unit.strip(): Fraction(1000**n, 10**9) for n, unit in enumerate(_SECOND_UNITS)}


def parse_bytes(text: str) -> int | None:
    """`8e10`, `80GB` or `80GiB`. This and the next ones give None for anything else."""
    amount = _parse(text, _BYTE_FACTORS)
    return None if amount is None else int(amount)


def parse_count(text: str) -> int | None:
    """`0`, `2.5e16` or `25P`."""
    amount = _parse(text, _COUNT_FACTORS)
    return None if amount is None else int(amount)


def parse_share(text: str) -> Fraction | None:
    """`2%`. A bare 0.02 or 2 could mean either."""
    return _parse("0%" if text == "0" else text, {"%": Fraction(1, 100)})


def parse_seconds(text: str) -> float | None:
    """`12ms` or `1.5s`. A bare number could be either."""
    amount = _parse(text.replace("µ", "u"), _SECOND_FACTORS)
    return None if amount is None else float(amount)


def parse_number(text: str) -> Fraction | None:
    return _parse(text, {"": 1})


def _parse(text: str, factors: Mapping[str, int | Fraction]) -> Fraction | None:
    found = re.fullmatch(_NUMBER + r"([\w%]*)", text)
    return Fraction(found[1]) * factors[found[2]] if found and found[2] in factors else None


def format_bytes(n: int) -> str:
    """`512 B`, `1.50 KiB`, `80.0 GiB`."""
    return f"{n} B" if abs(n) < 1024 else _scaled(n, 1024, _BYTE_UNITS)


def format_count(n: int) -> str:
    """`512`, `1.50 k`, `25.0 P`."""
    return str(n) if abs(n) < 1000 else _scaled(n, 1000, _COUNT_UNITS)


def format_seconds(seconds: float) -> str:
    """`12.0 us`, `1.50 s`."""
    return _scaled(seconds * 1e9, 1000, _SECOND_UNITS) if seconds else "0 s"


def _scaled(amount: float, step: int, units: Sequence[str]) -> str:
    """Three digits or more, in the smallest unit that keeps the number under `step`."""
    if abs(amount) > 1e300:  # an exact integer may be too large for a float
        return f">1e300{units[0]}"
    for power, unit in enumerate(units):
        size = abs(amount) / step**power
        if size < step - 0.5:
            decimals = 2 if size < 9.995 else 1 if size < 99.95 else 0
            return f"{amount / step**power:.{decimals}f}{unit}"
    return f"{amount / step ** (len(units) - 1):.4g}{units[-1]}"
