"""One run of `hlo-opt`: each input goes through the passes and the gates, and into the outputs."""

import gc
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

import click

from hlo_opt.api.outputs import KINDS, module_text
from hlo_opt.api.reading import (
    chosen,
    files_of,
    is_chosen_inside,
    lacking_in,
    modules_at,
    read_checked,
    warn_of_lacking,
)
from hlo_opt.api.writing import encode, make_folder, update_files, write_files
from hlo_opt.cli.common import writing
from hlo_opt.cli.common.inputs import is_folder, named_bytes
from hlo_opt.cli.common.messages import reporting, showing_progress, tell
from hlo_opt.cli.common.process import BAD_INPUT, CHECK_FAILED
from hlo_opt.cli.common.writing import IN_OUTPUT_DIR, STANDARD_STREAM, refuse_overwriting
from hlo_opt.cli.opt.outputs import emits_for_each, fits_ending, numbered_emits
from hlo_opt.cli.opt.settings import Piece, Result, Settings, Task
from hlo_opt.diagnostics import HloError, Source, printable, warn
from hlo_opt.formats.table import Found
from hlo_opt.ir.module import Module
from hlo_opt.passes.framework.analyses import Analyses
from hlo_opt.passes.framework.pipeline import run_passes
from hlo_opt.reports.view import View
from hlo_opt.verifier import verify_fusions

if TYPE_CHECKING:
    from hlo_opt.profiles.programs import Program


class Job:
    """A bad module does not stop the others, but no file that it has a part in is replaced."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._exit_codes: list[int] = []
        self._files: dict[str, list[bytes]] = {}
        self._modules_done = 0
        self._is_whole = True
        self._own_files: set[str] = set()  # those in `--output-dir` that have been written

    def run(self, inputs: Sequence[str]) -> int:
        settings = self._settings
        has_folder = any(map(is_folder, inputs))
        tasks = self._tasks(self._files_of(inputs))
        must_choose = bool(settings.module or settings.dump_stage) and not has_folder
        named = set(inputs)
        tasks = [
            task._replace(is_from_folder=task.path not in named, must_choose=must_choose)
            for task in tasks
        ]
        each: Iterable[Iterable[Result]] = map(results_of, tasks)
        if len(tasks) > 1:
            from hlo_opt.cli.opt.workers import results_of_each

            each = results_of_each(results_of, tasks, self._settings.jobs)
        rows = []
        for task, results in zip(tasks, each, strict=True):
            outcomes = [(self._accept(result), result.row) for result in results]
            is_written = self._write_own_files(task, all(is_whole for is_whole, _ in outcomes))
            rows += [r if is_written else r._replace(page=None) for _, r in outcomes if r]
        if rows:
            from hlo_opt.cli.opt.overview import write_overview

            failures = self._exit_codes.count(BAD_INPUT)
            with reporting(self._fail):
                self._files |= write_overview(rows, failures, has_folder, settings)
        if self._is_whole:
            with reporting(self._fail):
                self._finish()
        return min(filter(None, self._exit_codes), default=0)

    def _files_of(self, inputs: Sequence[str]) -> list[str]:
        files = []
        for path in inputs:
            if is_folder(path):
                with reporting(self._fail):
                    files += self._files_in(path)
            else:
                files.append(path)
        return files

    def _files_in(self, folder: str) -> list[str]:
        from hlo_opt.formats.folders import modules_in

        settings = self._settings
        paths, lacking = modules_in(folder, settings.module, settings.dump_stage)
        self._exit_codes.append(_tell_of_lacking(lacking, settings))
        return paths

    def _tasks(self, files: list[str]) -> list[Task]:
        settings = self._settings
        needing_one = ["--baseline"] * bool(settings.baseline) + [
            f"--emit={kind}"
            for kind, path in settings.emits
            if KINDS[kind].between_modules is None and path != IN_OUTPUT_DIR
        ]
        refuse_overwriting(files, _paths_apart_from_inputs(settings))
        if needing_one and len(files) > 1:
            from hlo_opt.formats.folders import listing

            raise click.UsageError(
                f"{needing_one[0]} takes one module, and there are {len(files)}."
                f" Choose with --module{'' if settings.baseline else ', or use --output-dir'}:\n"
                f"{listing(files)}"
            )
        if settings.output_dir is None or not files:
            return [Task(file, settings) for file in files]
        each = emits_for_each(files, settings.emits, settings.output_dir)
        shared = {path for _, path in settings.emits}
        return [
            Task(file, settings._replace(emits=emits), frozenset(p for _, p in emits) - shared)
            for file, emits in zip(files, each, strict=True)
        ]

    def _accept(self, result: Result) -> bool:
        """Whether all of the module's output is there."""
        self._exit_codes.append(result.exit_code)
        if result.pieces is not None:
            with reporting(self._fail):
                self._add(result.pieces)
                return True
        self._is_whole = False
        return False

    def _add(self, pieces: Sequence[Piece]) -> None:
        self._modules_done += 1
        if self._settings.baseline and self._modules_done > 1:
            raise HloError("--baseline takes one module, and this is a second")
        additions: dict[str, bytes] = {}
        for kind, path, data in pieces:
            if path in self._files and path not in additions:
                separator = KINDS[kind].between_modules
                if separator is None:
                    problem = f"{kind} output holds one module, and this is a second"
                    raise HloError(f"{problem}; choose with --module, or use --output-dir")
                additions[path] = separator
            additions[path] = additions.get(path, b"") + data
        for path, data in additions.items():
            parts = self._files.setdefault(path, [])
            if path != STANDARD_STREAM or self._settings.expect:
                parts.append(data)
            if path == STANDARD_STREAM:
                writing.write_stdout(data)

    def _write_own_files(self, task: Task, is_whole: bool) -> bool:
        """Those in `--output-dir`, which no other input has a part in. Says whether it did."""
        shared = {self._settings.baseline, *(path for _, path in self._settings.emits)}
        paths = self._files.keys() - shared if task.own_paths else set()
        contents = {path: b"".join(self._files.pop(path)) for path in sorted(paths)}
        if contents and is_whole:
            with reporting(self._fail):
                for path in sorted(paths & self._own_files):
                    raise HloError("two inputs have this output file", source=Source(path, ""))
                self._own_files |= paths
                make_folder(os.path.dirname(min(paths)))
                write_files(contents)
                return True
        return False

    def _finish(self) -> None:
        settings = self._settings
        contents = {path: b"".join(parts) for path, parts in self._files.items()}
        if settings.expect:
            result = contents[settings.default_path]
            contents.pop(settings.expect, None)
            if not settings.update:
                self._compare(settings.expect, result)
            elif not any(self._exit_codes):
                contents[settings.expect] = result
        contents.pop(STANDARD_STREAM, None)
        if settings.baseline and any(self._exit_codes):
            contents.pop(settings.baseline, None)
        updated = [p for p in (settings.expect, settings.baseline) if p and p in contents]
        update_files(contents, updated)
        for path in updated:
            tell(f"wrote {printable(path)}", "note")

    def _compare(self, golden: str, result: bytes) -> None:
        from hlo_opt.api.gates import difference_from_golden

        settings = self._settings
        kinds = [KINDS[kind] for kind, path in settings.emits if path == settings.default_path]
        if error := difference_from_golden(golden, result, kinds[0].is_binary):
            tell(error)
            self._exit_codes.append(CHECK_FAILED)

    def _fail(self) -> None:
        self._exit_codes.append(BAD_INPUT)
        self._is_whole = False


def _tell_of_lacking(paths: Sequence[str], settings: Settings) -> int:
    """Of modules that a dump has only at the other stage. Returns the exit code."""
    if not (paths and settings.has_gates) or settings.allow_unknown:
        warn_of_lacking(paths, settings.dump_stage)
        return 0
    from hlo_opt.api.gates import lack_error

    for path in paths:
        tell(lack_error(path, settings.dump_stage))
    return CHECK_FAILED


def _paths_apart_from_inputs(settings: Settings) -> list[str | None]:
    """Only a module may replace the module that it came from, in the format that its name has."""
    emits = settings.emits
    paths = [p for kind, p in emits if not (KINDS[kind].is_module and fits_ending(kind, p))]
    return [*paths, settings.baseline, settings.list_path]


def results_of(task: Task, modules_before: int = 0) -> Iterator[Result]:
    """A bad module does not stop the next."""
    name, settings = task.path, task.settings
    found: list[Found] = []
    exit_code = 0
    with reporting():
        name, found, lacking = _modules_of(task)
        exit_code = _tell_of_lacking(lacking, settings)
    if not found:
        yield Result(BAD_INPUT)
    for number, each in enumerate(found, modules_before):
        if number:
            gc.collect(0)  # the collector is off, and the last module is full of cycles
        place = each.names[-1] if len(found) > 1 else ""
        if place:
            emits = numbered_emits(task.settings.emits, task.own_paths, place)
            settings = settings._replace(emits=emits)
        result = Result(BAD_INPUT)
        with reporting():
            module = read_checked(name, each.read, not settings.no_verify)
            if settings.profile:
                _attach_profile(module, settings.profile, task.is_from_folder or bool(place))
            result = _process(module, settings, number, place)
            del module
        yield result._replace(exit_code=result.exit_code or exit_code)


def _modules_of(task: Task) -> tuple[str, list[Found], list[str]]:
    """Its name in messages, the chosen modules, and those that lack the chosen stage."""
    settings = task.settings
    name, found = modules_at(task.path, named_bytes, settings.format, settings.split_input_file)
    if task.must_choose and not found[0].names:
        flag = "--module" if settings.module else "--dump-stage"
        raise click.UsageError(f"{flag} needs a folder among the inputs, or a file of modules")
    taken = found
    if not task.is_from_folder or is_chosen_inside(task.path):
        taken = chosen(name, found, settings.module, settings.dump_stage)
    # What else the file holds would be lost: a log, arguments, StableHLO or the other modules.
    if len(taken) < len(found) or not all(each.is_whole_file for each in taken):
        refuse_overwriting(files_of(task.path), [path for _, path in settings.emits])
    return name, taken, lacking_in(name, found, settings.module, settings.dump_stage)


def _attach_profile(module: Module, programs: "Sequence[Program]", may_lack: bool) -> None:
    """Most modules of a dump do not run while it is profiled."""
    from hlo_opt.profiles.matching import NotProfiled, attach_profile

    try:
        attach_profile(module, programs)
    except NotProfiled as error:
        if not may_lack:
            raise
        warn(error.message, source=module.source)


def _process(module: Module, settings: Settings, number: int, place: str) -> Result:
    """`place` is the module's among several in its file."""
    analyses = Analyses(module, settings.assumptions, settings.device)
    with module.locating_errors():
        if not (settings.passes or settings.no_verify):
            _warn_of_faulty_fusions(module)
        if not _through_passes(analyses, settings, number):
            return Result(CHECK_FAILED)
        pieces = [_emit(kind, path, analyses, settings) for kind, path in settings.emits]
        result = Result(0, pieces)
        if settings.has_gates:
            from hlo_opt.cli.opt.gates import through_gates

            result = through_gates(analyses, pieces, settings)
        if settings.lists or settings.has_index:
            from hlo_opt.cli.opt.overview import row_for

            result = result._replace(row=row_for(analyses, settings, place))
        return result


def _warn_of_faulty_fusions(module: Module) -> None:
    try:
        verify_fusions(module)
    except HloError as error:
        warn(f"{error.message}; any pass removes it", error.offset, module.source)


def _through_passes(analyses: Analyses, settings: Settings, number: int) -> bool:
    """False if `--check-numerics` finds that one of them changed a result."""
    module, numerics, statistics = analyses.module, None, None
    if settings.check_numerics:
        from hlo_opt.interpreter.numerics import NumericsCheck

        numerics = NumericsCheck(module)
    if settings.stats:
        from hlo_opt.reports.statistics import Statistics

        statistics = Statistics(analyses)
    rows = run_passes(analyses, settings.passes, not settings.no_verify)
    for step, _ in enumerate(settings.passes, 1):
        with showing_progress():
            row = next(rows)
        if statistics:
            statistics.add(row)
        _show_after(row.name, step, module, number, settings)
        if numerics and row.changed and (problem := numerics.difference(module)):
            tell(HloError(f"pass '{row.name}' changed a result: {problem}", source=module.source))
            return False
    if statistics:
        sys.stderr.write(statistics.table(sys.stderr.isatty()))
    return True


def _show_after(name: str, step: int, module: Module, number: int, settings: Settings) -> None:
    if not settings.print_after_all and settings.dump_to is None:
        return
    text = encode(module_text(module, settings.style, settings.mask_kernels))
    if settings.print_after_all:
        writing.write_stderr(encode(f"// After {name}\n") + text)
    if settings.dump_to is not None:
        make_folder(settings.dump_to)
        file = f"module_{number:04}.{module.name[:100]}.{step:04}.after_{name}.hlo"
        write_files({os.path.join(settings.dump_to, file): text})


def _emit(kind: str, path: str, analyses: Analyses, settings: Settings) -> Piece:
    to_terminal = path == STANDARD_STREAM and writing.stdout_is_terminal() and not settings.expect
    how = settings.group_by, settings.top, to_terminal, settings.style, settings.mask_kernels
    view = View(*how, settings.fit)
    result = KINDS[kind].emit(analyses, view)
    return Piece(kind, path, encode(result) if isinstance(result, str) else result)
