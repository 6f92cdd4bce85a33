"""Comparing two programs, for `hlo_opt.diff` and for `hlo-diff`."""

import os
from collections.abc import Callable, Sequence

from hlo_opt.api.guards import collector_paused, view_of, working_on
from hlo_opt.api.reading import (
    Loadable,
    Reader,
    chosen,
    is_chosen_inside,
    lacking_in,
    load,
    modules_at,
    named_file,
    path_of,
    read_checked,
    warn_of_lacking,
)
from hlo_opt.diagnostics import HloError, warn
from hlo_opt.diff.differences import Differences, DifferencesReport
from hlo_opt.diff.pairing import pair_modules
from hlo_opt.ir.module import Module
from hlo_opt.reports.view import View


def diff(
    old: Loadable,
    new: Loadable,
    *,
    group_by: str | None = None,
    top: int | None = None,
    module: str | None = None,
    dump_stage: str | None = None,
    mask_kernels: bool = False,
    allow_unknown: bool = False,
) -> DifferencesReport:
    """How two modules, or two dump folders, differ. The options are those of `hlo-diff`."""
    view = view_of(group_by, top)._replace(mask_kernels=mask_kernels)
    if dump_stage not in (None, "before", "after"):
        raise ValueError(f"dump_stage must be 'before' or 'after', not {dump_stage!r}")
    with collector_paused():
        sides, lacking = read_sides([old, new], module, dump_stage)
        differences = differences_of(sides, lacking, view, allow_unknown)
        if doubt := differences.doubt():
            warn(doubt.message, doubt.offset, doubt.source)
        return DifferencesReport(differences)


def differences_of(
    sides: Sequence[Sequence[Module]], lacking: Sequence[str], view: View, allow_unknown: bool
) -> Differences:
    olds, news = sides
    return Differences(pair_modules(olds, news, view.mask_kernels), lacking, view, allow_unknown)


def read_sides(
    inputs: Sequence[Loadable],
    pattern: str | None,
    stage: str | None,
    verify: bool = True,
    read: Reader = named_file,
    is_folder: Callable[[str], bool] = os.path.isdir,
) -> tuple[list[list[Module]], list[str]]:
    """Each input's modules, and the files of those that lack the stage.

    An error without a place is in what was asked for, and not in an input.
    """
    paths = list(map(path_of, inputs))
    folders = [path for path in paths if path and is_folder(path)]
    files, lacking = _files_in(folders, pattern, stage) if folders else ({}, [])
    sides: list[list[Module]] = []
    has_choice = bool(folders)
    for given, path in zip(inputs, paths, strict=True):
        if path is None:
            with working_on(module := load(given)):
                sides.append([module])
            continue
        sides.append([])
        for file in files.get(path, [path]):
            name, found = modules_at(file, read)
            has_choice |= bool(found[0].names)
            # A folder's modules were chosen by their files' names, and a log's are chosen here.
            is_chosen = len(folders) == 2 and not is_chosen_inside(file)
            taken = found if is_chosen else chosen(name, found, pattern, stage)
            lacking += lacking_in(name, found, pattern, stage)
            sides[-1] += [read_checked(name, each.read, verify) for each in taken]
    warn_of_lacking(lacking, stage)
    if (pattern or stage) and not has_choice:
        flag = "--module" if pattern else "--dump-stage"
        raise HloError(f"{flag} needs a folder, or a file of modules")
    return sides, lacking


def _files_in(
    folders: list[str], pattern: str | None, stage: str | None
) -> tuple[dict[str, list[str]], list[str]]:
    from hlo_opt.formats.folders import listing, modules_in

    found = {folder: modules_in(folder, pattern, stage) for folder in folders}
    lacking = [path for _, paths in found.values() for path in paths]
    if len(folders) == 1 and len(paths := found[folders[0]][0]) > 1:
        raise HloError(
            f"a file compares with one module, and there are {len(paths)}."
            f" Choose with --module:\n{listing(paths)}"
        )
    return {folder: paths for folder, (paths, _) in found.items()}, lacking
