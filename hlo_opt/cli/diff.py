"""The command `hlo-diff`."""

import json
import os
import sys

import click

from hlo_opt.api.comparing import differences_of, read_sides
from hlo_opt.api.writing import encode
from hlo_opt.cli.common.command import COUNT, NO_VERIFY, Command, argument, flag, option
from hlo_opt.cli.common.grouping import GROUP_BY
from hlo_opt.cli.common.inputs import is_folder, named_bytes
from hlo_opt.cli.common.messages import reporting
from hlo_opt.cli.common.process import DIFFERENT, TROUBLE
from hlo_opt.cli.common.writing import STANDARD_STREAM, stdout_is_terminal, write_stdout
from hlo_opt.diagnostics import HloError
from hlo_opt.diff.differences import Differences
from hlo_opt.reports.view import View

_GROUPS = {
    "Input": [
        option("--module", "GLOB", "Which modules of a folder to take."),
        option(
            "--dump-stage",
            None,
            "Take a folder's modules before or after XLA's optimizations. Default: after.",
            type=click.Choice(["before", "after"]),
        ),
        flag("--mask-kernels", "Ignore kernel payloads, which hold file paths."),
        flag(
            "--allow-unknown",
            "Take what cannot be seen, such as the values that {...} hides, to be the same.",
        ),
        NO_VERIFY,
    ],
    "Output": [
        flag("--json as_json", "Print every difference as JSON."),
        GROUP_BY,
        option(
            "--top",
            "N",
            "How many to show. Default: 5 rows of growth, 20 instructions.",
            type=COUNT,
        ),
    ],
}
_EXAMPLES = [
    "hlo-diff old.hlo new.hlo",
    "hlo-diff old.hlo new.hlo --group-by=scope:2 --json > changes.json",
    "hlo-diff old.hlo dump --module=jit_train_step",
    "hlo-opt --passes=simplify old.hlo | hlo-diff old.hlo - --top=5",
]


def _run(
    old: str,
    new: str,
    module: str | None,
    dump_stage: str | None,
    as_json: bool,
    mask_kernels: bool,
    allow_unknown: bool,
    group_by: str | None,
    top: int | None,
    no_verify: bool,
) -> None:
    """Compare two HLO modules by structure, whatever their names, order and metadata.

    It shows the totals, where each grew, and the instructions that differ. OLD and NEW are files,
    dump folders, or - for standard input. The exit code is 0 for the same programs, 1 for
    different ones, and 2 for trouble, or if it depends on values that {...} hides.
    """
    if old == new == STANDARD_STREAM:
        raise click.UsageError("only one of OLD and NEW can be standard input")
    with reporting(on_error=lambda: sys.exit(TROUBLE)):
        try:
            sides, lacking = read_sides(
                [old, new], module, dump_stage, not no_verify, named_bytes, is_folder
            )
        except HloError as error:
            raise error if error.source else click.UsageError(error.message) from None
        view = View(group_by, top, mask_kernels=mask_kernels)
        differences = differences_of(sides, lacking, view, allow_unknown)
        write_stdout(encode(_output(differences, as_json)))
        if doubt := differences.doubt():
            raise doubt
    sys.exit(0 if differences.same else DIFFERENT)


def _output(differences: Differences, as_json: bool) -> str:
    if as_json:
        return "".join(json.dumps(document) + "\n" for document in differences.documents())
    has_colour = stdout_is_terminal() and not os.environ.get("NO_COLOR")
    return "".join(
        (click.style(text, fg=colour) if has_colour and colour else text) + "\n"
        for text, colour in differences.lines()
    )


command = Command(_run, [argument("old"), argument("new")], _GROUPS, _EXAMPLES)
