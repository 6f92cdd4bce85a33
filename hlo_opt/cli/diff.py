"""The command `hlo-diff`."""

import json
import os
import sys

import click

from hlo_opt.canonical.form import hidden_values_in_words
from hlo_opt.cli.common.command import COUNT, NO_VERIFY, Command, argument, flag, option
from hlo_opt.cli.common.grouping import GROUP_BY
from hlo_opt.cli.common.inputs import read_module
from hlo_opt.cli.common.messages import reporting
from hlo_opt.cli.common.process import DIFFERENT, TROUBLE
from hlo_opt.cli.common.writing import STANDARD_STREAM, encode, stdout_is_terminal, write_stdout
from hlo_opt.diagnostics import HloError, Source, warn
from hlo_opt.diff.pairing import Pairing, pair_modules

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
    folders = [path for path in (old, new) if path != STANDARD_STREAM and os.path.isdir(path)]
    with reporting(on_error=lambda: sys.exit(TROUBLE)):
        files, lacking = _files_of([old, new], folders, module, dump_stage)
        olds, news = ([read_module(path, not no_verify) for path in side] for side in files)
        pairing = pair_modules(olds, news, mask_kernels)
        write_stdout(encode(_output(pairing, allow_unknown, as_json, group_by, top)))
        same = pairing.verdict(allow_unknown)
        if not allow_unknown:
            _tell_of_hidden_values(pairing, same)
        if same and lacking and not allow_unknown:
            advice = "dump it again, leave it out with --module, or add --allow-unknown"
            raise HloError(
                f"this module could not be compared; {advice}", source=Source(lacking[0], "")
            )
    sys.exit(0 if same else DIFFERENT)


def _files_of(
    inputs: list[str], folders: list[str], pattern: str | None, stage: str | None
) -> tuple[list[list[str]], list[str]]:
    """Each input's modules, and those that lack the stage."""
    if not folders:
        if (pattern or stage) and all(os.path.exists(p) or p == STANDARD_STREAM for p in inputs):
            raise click.UsageError(f"{'--module' if pattern else '--dump-stage'} needs a folder")
        return [[path] for path in inputs], []
    from hlo_opt.cli.opt.folders import lack_in_words, listing, modules_in

    found = {folder: modules_in(folder, pattern, stage) for folder in folders}
    lacking = [path for _, paths in found.values() for path in paths]
    for path in lacking:
        warn(f"{lack_in_words(stage)}, so it is left out", source=Source(path, ""))
    if len(folders) == 1 and len(paths := found[folders[0]][0]) > 1:
        raise click.UsageError(
            f"a file compares with one module, and there are {len(paths)}."
            f" Choose with --module:\n{listing(paths)}"
        )
    return [found[path][0] if path in found else [path] for path in inputs], lacking


def _output(
    pairing: Pairing, allow_unknown: bool, as_json: bool, group_by: str | None, top: int | None
) -> str:
    if pairing.verdict(allow_unknown) is not False and not as_json:
        is_undecided = any(pair.is_undecided for pair in pairing.pairs)
        caveat = ", apart from any values that {...} hides" * is_undecided
        return f"same program{'s' * (len(pairing.pairs) > 1)}{caveat}\n"
    from hlo_opt.diff.folders import documents, lines

    if as_json:
        return "".join(json.dumps(d) + "\n" for d in documents(pairing, allow_unknown, group_by))
    has_colour = stdout_is_terminal() and not os.environ.get("NO_COLOR")
    return "".join(
        (click.style(text, fg=colour) if has_colour and colour else text) + "\n"
        for text, colour in lines(pairing, allow_unknown, group_by, top)
    )


def _tell_of_hidden_values(pairing: Pairing, same: bool | None) -> None:
    for pair in pairing.pairs:
        if same is None and pair.is_undecided:
            form = pair.new if pair.new.hidden_constants else pair.old
            hidden = form.hidden_constants
            problem = f"{hidden_values_in_words(hidden)}, or add --allow-unknown"
            raise HloError(problem, hidden[0].offset, form.module.source)
        pair.old.warn_of_hidden_values()
        pair.new.warn_of_hidden_values()


command = Command(_run, [argument("old"), argument("new")], _GROUPS, _EXAMPLES)
