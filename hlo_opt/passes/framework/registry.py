"""The passes by name, and the syntax of `--passes`: `cse:layout-sensitive=true,schedule`."""

import dataclasses
from collections.abc import Callable
from importlib import import_module
from types import NoneType
from typing import Any, get_args

from hlo_opt.diagnostics import HloError, did_you_mean
from hlo_opt.passes.framework.base import Bytes, File, Pass, Share

# Each pass's file in `passes/`, and its class. A pass is imported only when it is asked for.
PASSES = {
    "algsimp": ("algsimp.rules", "Algsimp"),
    "call-inliner": ("call_inliner", "CallInliner"),
    "computation-deduplicator": ("computation_deduplicator", "ComputationDeduplicator"),
    "constant-folding": ("constant_folding", "ConstantFolding"),
    "cost": ("cost", "PrintCost"),
    "cse": ("cse", "Cse"),
    "dce": ("dce", "Dce"),
    "deschedule": ("deschedule", "Deschedule"),
    "extract": ("extract", "Extract"),
    "flatten-call-graph": ("flatten_call_graph", "FlattenCallGraph"),
    "rematerialize": ("rematerialize", "Rematerialize"),
    "schedule": ("schedule", "Schedule"),
    "simplify": ("simplify", "Simplify"),
    "tuple-simplifier": ("tuple_simplifier", "TupleSimplifier"),
}
XLA_NAMES = {
    "constant_folding": "constant-folding",
    "hlo-descheduler": "deschedule",
    "hlo-memory-scheduler": "schedule",
    "rematerialization": "rematerialize",
}
_PLACEHOLDERS: dict[object, str] = {
    bool: "true|false",
    int: "N",
    float: "X",
    str: "NAME",
    Bytes: "SIZE",
    Share: "N%",
    File: "FILE",
}


def parse_passes(text: str, read_file: Callable[[str], bytes]) -> list[Pass]:
    return [_parse_pass(item.strip(), read_file) for item in text.split(",") if item.strip()]


def pass_named(name: str) -> type[Pass]:
    place = PASSES.get(XLA_NAMES.get(name, name))
    if place is None:
        near = did_you_mean(name, [*PASSES, *XLA_NAMES]) or f"; the passes are {', '.join(PASSES)}"
        raise HloError(f"unknown pass '{name}'{near}")
    kind: type[Pass] = getattr(import_module(f"hlo_opt.passes.{place[0]}"), place[1])
    return kind


def options_of(kind: type[Pass]) -> dict[str, "dataclasses.Field[Any]"]:
    """A pass's options, as they are spelled in `--passes`."""
    dataclass: Any = kind
    return {f.name.rstrip("_").replace("_", "-"): f for f in dataclasses.fields(dataclass)}


def values_of(field: "dataclasses.Field[Any]") -> str:
    """What an option takes, for people to read."""
    return "|".join(field.metadata["choices"] or [_PLACEHOLDERS[kind] for kind in _types_of(field)])


def _types_of(field: "dataclasses.Field[Any]") -> list[object]:
    return [kind for kind in get_args(field.type) or [field.type] if kind is not NoneType]


def _value(kind: object, word: str, read_file: Callable[[str], bytes]) -> object:
    """None if the word is not of that type."""
    if kind is bool:
        return {"true": True, "false": False}.get(word)
    if kind is int:
        return int(word) if word.isdecimal() and len(word) < 19 else None
    if kind is str or kind is File:
        return (word if kind is str else File(word, read_file(word))) if word else None
    from hlo_opt import units  # it needs `fractions`, which the main job does not

    if kind is Bytes:
        return units.parse_bytes(word)
    number = units.parse_share(word) if kind is Share else units.parse_number(word)
    return None if number is None else float(number)


def _parse_pass(text: str, read_file: Callable[[str], bytes]) -> Pass:
    name, *settings = text.split(":")
    kind = pass_named(name)
    options = options_of(kind)
    values: dict[str, object] = {}
    for setting in settings:
        key, has_value, word = setting.partition("=")
        field = options.get(key.replace("_", "-"))
        if field is None:
            known = f"; it has {', '.join(options) or 'none'}"
            raise HloError(f"{name} has no option '{key}'{did_you_mean(key, options) or known}")
        word = "true" if field.type is bool and not has_value else word
        parsed = (_value(each, word, read_file) for each in _types_of(field))
        value = next((each for each in parsed if each is not None), None)
        if value is None or word not in (field.metadata["choices"] or [word]):
            near = did_you_mean(word, values_of(field).split("|"))
            raise HloError(f"{name}:{key} takes {values_of(field)}, not '{word}'{near}")
        values[field.name] = value
    return kind(**values)
