"""Reads the JSON that users give us: devices, assumptions and baselines."""

import json
from collections.abc import Callable
from decimal import Decimal
from typing import TypeVar

from hlo_opt.api.files import decode, read_bytes
from hlo_opt.diagnostics import HloError
from hlo_opt.text.sources import unfenced

Value = TypeVar("Value")


def read_json(path: str, interpret: Callable[[object], Value]) -> Value:
    """What `interpret` makes of the file's document. Its errors get the file's name."""
    source = unfenced(decode(path, read_bytes(path)))
    try:
        document = json.loads(source.text, object_pairs_hook=_without_repeats, parse_float=_exact)
        return interpret(document)
    except json.JSONDecodeError as error:
        is_cut = source.text.count("{") > source.text.count("}")
        problem = "this JSON is truncated" if is_cut else f"this is not JSON: {error.msg}"
        raise HloError(problem, error.pos, source) from None
    except (RecursionError, ValueError):
        raise HloError("this JSON is too large to read", source=source) from None
    except HloError as error:
        raise HloError(error.message, source=source) from None


def _without_repeats(pairs: list[tuple[str, object]]) -> dict[str, object]:
    fields: dict[str, object] = {}
    for key, value in pairs:
        if key in fields:
            raise HloError(f"the key '{key}' is given twice")
        fields[key] = value
    return fields


def _exact(text: str) -> float:
    """As a float, `1e23` would not be 10**23."""
    number = float(text)
    return int(Decimal(text)) if number and number.is_integer() else number
