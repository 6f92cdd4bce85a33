"""What the commands that run a module share: its arguments, and their flags' types."""

import math
from typing import Any

import click

from hlo_opt.api.files import read_bytes
from hlo_opt.api.reading import parse_bytes
from hlo_opt.cli.common.command import option
from hlo_opt.diagnostics import HloError, Source
from hlo_opt.formats.table import format_of
from hlo_opt.interpreter.archives import from_npz
from hlo_opt.interpreter.arrays import Array
from hlo_opt.interpreter.program import checked_arguments, input_shapes
from hlo_opt.ir.module import Module


class _Seconds(click.FloatRange):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        seconds = super().convert(value, param, ctx)
        return self.fail("nan is no time", param, ctx) if math.isnan(seconds) else seconds


SECONDS = _Seconds(0, 1e9, min_open=True)
WHOLE = click.IntRange(0)
ARGUMENTS = option(
    "--input arguments", "ARGS.npz", "The arguments. Default: a snapshot's own, or random."
)


def given_arguments(module: Module, path: str | None) -> list[Array] | None:
    """Those of `--input`, or else those that came with the module, as in a snapshot."""
    shapes = input_shapes(module)
    if path is None:
        return module.given_arguments and checked_arguments(shapes, module.given_arguments())
    data = read_bytes(path)
    is_proto = format_of(data) not in ("hlo", "stablehlo")
    of_snapshot = parse_bytes(path, data).given_arguments if is_proto else None
    try:
        return checked_arguments(shapes, of_snapshot() if of_snapshot else from_npz(data))
    except HloError as error:
        raise HloError(error.message, source=Source(path, "")) from None
