"""A stored `summary-json` document. Every later release must open what this one wrote."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from hlo_opt.cost.assumptions import fields_of, whole_number
from hlo_opt.diagnostics import HloError, Source, did_you_mean
from hlo_opt.gates.options import require_metric
from hlo_opt.ir.stage import LOWERED
from hlo_opt.reports.document import SCHEMA_VERSION, certain_stage
from hlo_opt.reports.summary import COSTS, COUNT, PEAK, TELLING_KEYS

_CONTEXT = "devices", "per_device", "scheduled"
_DONATION = {"aliased_bytes", "output_bytes"}


class Baseline(NamedTuple):
    file: str
    module: object
    context: Mapping[str, object]
    metrics: Mapping[str, int | None]
    output_bytes: int | None
    aliased_bytes: int | None
    parts: Mapping[str, Mapping[str, int]]
    key: str | None  # what `groups` go by, if it has any that this release can use
    groups: Mapping[str, Mapping[str, int]]
    lines: Mapping[str, str]

    @classmethod
    def from_json(cls, file: str, document: object) -> "Baseline":
        fields = fields_of(document, "a baseline")
        if not fields.keys() >= {"schema", "context", "metrics"}:
            raise HloError("this is not a summary-json document")
        if whole_number(fields["schema"], "'schema'") != SCHEMA_VERSION:
            raise HloError(f"its schema is not {SCHEMA_VERSION}, the only one that we know")
        metrics = fields_of(fields["metrics"], "'metrics'")
        for name in metrics:
            if not name.startswith(COUNT):  # a module may hold opcodes that we do not know
                require_metric(name)
        if missing := [name for name in (*COSTS, PEAK) if name not in metrics]:
            raise HloError(f"'metrics' lacks '{missing[0]}'")
        # Later releases may add keys, but a mistyped one of these would turn a gate off.
        for key in sorted(fields.keys() - _DONATION):
            if not fields.keys() >= _DONATION and (near := did_you_mean(key, _DONATION)):
                raise HloError(f"unknown key '{key}'{near}")
        return cls(
            file,
            fields.get("module"),
            fields_of(fields["context"], "'context'"),
            {name: _amount(value, name) for name, value in metrics.items()},
            _amount(fields.get("output_bytes"), "output_bytes"),
            _amount(fields.get("aliased_bytes"), "aliased_bytes"),
            _by_metric(fields.get("parts", {}), "part"),
            next((key for key in TELLING_KEYS if key == fields.get("group_by")), None),
            _by_metric(fields.get("groups", {}), "group"),
            {k: str(asked) for k, asked in fields_of(fields.get("lines", {}), "'lines'").items()},
        )

    @property
    def has_spaces(self) -> bool:
        """Other memory spaces are recorded by the releases that record a stage."""
        return "stage" in self.context

    def require_context(self, context: Mapping[str, Any]) -> None:
        stored = self.context
        pairs = {key: (stored.get(key), context[key]) for key in _CONTEXT}
        stage = certain_stage(stored)
        # Without a stored stage, what had no schedule and no fusion is not like what is fused.
        if not (stage or "stage" in stored or stored.get("scheduled")) and context["fused"]:
            stage = LOWERED
        for key, old, new in (
            ("stage", stage, certain_stage(context)),
            ("platform", stored.get("platform"), context["platform"]),
        ):
            if old and new:
                pairs[key] = old, new
        changes = [
            f"'{key}' was {json.dumps(old)} and is {json.dumps(new)}"
            for key, (old, new) in pairs.items()
            if old != new
        ]
        if changes:
            raise HloError(
                f"the figures cannot be compared, since the context differs: {', '.join(changes)}."
                " Use the same stage, passes and devices, or start afresh with --update",
                source=Source(self.file, ""),
            )


def _amount(value: object, name: str) -> int | None:
    return None if value is None else whole_number(value, f"'{name}'")


def _by_metric(value: object, noun: str) -> dict[str, dict[str, int]]:
    what = f"a {noun}"
    return {
        metric: {name: whole_number(n, what) for name, n in fields_of(amounts, what).items()}
        for metric, amounts in fields_of(value, f"'{noun}s'").items()
    }
