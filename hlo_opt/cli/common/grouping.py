"""The `--group-by` option."""

from typing import Any

import click

from hlo_opt.cli.common.command import option
from hlo_opt.reports.view import CUT_SCOPE, GROUP_KEYS, is_group_key


class _GroupKey(click.Choice):  # type: ignore[type-arg]
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if is_group_key(value):
            return value
        if value.startswith("scope:"):
            self.fail(f"in {CUT_SCOPE}, N is a depth of 1 or more, as in scope:2", param, ctx)
        return super().convert(value, param, ctx)


GROUP_BY = option(
    "--group-by",
    "KEY",
    f"What a report's rows add up: {', '.join(GROUP_KEYS)}, or {CUT_SCOPE} for N levels.",
    type=_GroupKey(GROUP_KEYS),
)
