"""The command `hlo-reduce`."""

import gc
import os
import shlex
import signal
import sys
import time
from contextlib import ExitStack, closing
from functools import partial
from itertools import count

import click

from hlo_opt.api.outputs import KINDS
from hlo_opt.api.writing import encode, is_replaceable, write_files
from hlo_opt.cli.common import writing
from hlo_opt.cli.common.command import COUNT, Command, argument, flag, option
from hlo_opt.cli.common.inputs import read_module
from hlo_opt.cli.common.messages import as_bad_usage, reporting, tell
from hlo_opt.cli.common.process import BAD_INPUT, TROUBLE
from hlo_opt.cli.common.running import ARGUMENTS, SECONDS, WHOLE, given_arguments
from hlo_opt.cli.common.writing import STANDARD_STREAM
from hlo_opt.cli.opt.outputs import fits_ending
from hlo_opt.diagnostics import HloError, Source, counted, printable, warn
from hlo_opt.interpreter.archives import as_npz
from hlo_opt.passes.framework.analyses import Analyses
from hlo_opt.reduce.candidate import Candidate, seeded_arguments
from hlo_opt.reduce.command import INPUTS, MODULE, CommandTest, filled_in, words_of
from hlo_opt.reduce.mismatch import AGREEMENT, Comparison, MismatchTest
from hlo_opt.reduce.search import NotInteresting, Search, check_test
from hlo_opt.reduce.stripping import private_kinds
from hlo_opt.reduce.trials import Test, Trials
from hlo_opt.reports.view import View
from hlo_opt.text.printer import print_module
from hlo_opt.text.reader import read
from hlo_opt.xla.process import Xla

_QUIET_SECONDS = 15
_OBJECTS_BETWEEN_COLLECTIONS = 200_000
_SHELL_WORDS = frozenset({"!", "&&", "2>&1", ";", "<", ">", "|", "||"})
_GROUPS = {
    "Test": [
        option("--test command", "COMMAND", "Exits 0 where the module at {} shows the problem."),
        flag("--mismatch", "In place of --test: XLA and our interpreter give different results."),
        option(
            "--timeout",
            "SECONDS",
            "A test that takes longer fails. Default: 10 times the input's, and at least 30.",
            type=SECONDS,
        ),
        option("-j --jobs", "N", "How many tests to run at once.", type=COUNT, default=1),
    ],
    "Input": [
        ARGUMENTS,
        option("--seed", "N", "For random arguments. Default: 0.", type=WHOLE, default=0),
    ],
    "Output": [
        option("-o --output target", "OUT", "The smallest module so far.", required=True),
        option("--save-inputs saved", "ARGS.npz", "Write its arguments too."),
    ],
}
_EXAMPLES = [
    "hlo-reduce in.hlo --test='grep -q multiply {}' -o small.hlo",
    "hlo-reduce in.hlo --test='grep -q dot' -j 4 -o small.hlo --save-inputs=small.npz",
]


def _run(
    path: str,
    command: str | None,
    mismatch: bool,
    timeout: float | None,
    jobs: int,
    arguments: str | None,
    seed: int,
    target: str,
    saved: str | None,
) -> None:
    """Find a small module that still shows a problem, to put into a bug report.

    INPUT is a file, or - for standard input. COMMAND is run without a shell. In it, {} stands for
    a candidate's path, and {inputs} for an .npz file of its arguments. The exit code is 0 if OUT
    was written, 1 if the input does not show the problem, and 2 for other trouble.
    """
    if (command is not None) == mismatch:
        raise click.UsageError("give either --test=COMMAND or --mismatch")
    output = _Output(target, saved)
    with as_bad_usage("--test"):
        words = [] if command is None else words_of(command)
    if arguments is not None and not (mismatch or saved or INPUTS in (command or "")):
        raise click.UsageError(f"--input needs --mismatch, --save-inputs, or {INPUTS} in the test")
    writing.refuse_overwriting([arguments, *words], [target, saved])
    _prepare_process()
    with reporting(on_error=lambda: sys.exit(TROUBLE)), ExitStack() as stack:
        for word in sorted(_SHELL_WORDS.intersection(words))[:1]:
            warn(f"no shell runs the test, so it gets '{word}' as an argument; use a script")
        module = read_module(path, True, [target, saved])
        start = Candidate(
            module, lambda: given_arguments(module, arguments) or seeded_arguments(module, seed)
        )
        try:
            if mismatch:
                xla = stack.enter_context(Xla(timeout))
                start = _as_text(_mismatching_part(start, xla), has_values=True)
                test: Test = MismatchTest(start, timeout, xla)
            else:
                test = CommandTest(words, output.kind.ending, output.encode, timeout)
                start = _as_text(start, has_values=test.reads_arguments or saved is not None)
            _Reduction(start, test, jobs, output, module.instruction_count, words).run()
        except NotInteresting as error:
            tell(HloError(f"the input does not show the problem: {error}"))
            sys.exit(BAD_INPUT)


command = Command(_run, [argument("path", "INPUT")], _GROUPS, _EXAMPLES)


def _prepare_process() -> None:
    gc.enable()  # each candidate is a copy of the module
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    # Tests have sessions of their own, so a terminal that closes would leave them running.
    if signal.getsignal(signal.SIGHUP) == signal.SIG_DFL:
        signal.signal(signal.SIGHUP, lambda number, _: sys.exit(-number))


def _mismatching_part(start: Candidate, xla: Xla) -> Candidate:
    with start.module.locating_errors():
        finding = Comparison(xla).first_difference(start)
    if finding is None:
        raise NotInteresting(AGREEMENT)
    _say(str(finding))
    return finding.reproducer


def _as_text(start: Candidate, has_values: bool) -> Candidate:
    """A proto has fields that text does not show, and that could carry names into the output."""
    module = read(Source("<candidate>", print_module(start.module)))
    arguments = start.arguments if has_values else None
    return Candidate(module, (lambda: arguments) if has_values else None)


class _Reduction:
    """Runs the search, and tells how it goes. Without `words`, the test is that of `--mismatch`."""

    def __init__(
        self,
        start: Candidate,
        test: Test,
        jobs: int,
        output: "_Output",
        size: int,
        words: list[str],
    ) -> None:
        self._trials = Trials(test, jobs, self._show_progress)
        self._search = Search(start, self._trials, self._improve, keeps_values=not words)
        self._output, self._words = output, words
        self._first_size = self._shown_size = size
        self._shown_at = time.monotonic()

    def run(self) -> None:
        search, output = self._search, self._output
        with closing(self._trials):
            check_test(search.best, self._trials)
            self._improve(search.best)
            try:
                search.run()
            except SystemExit:
                output.finish()
                _say(f"interrupted; {output.name} has the smallest so far, perhaps with your names")
                raise
            if not self._words and output.saved is None and self._needs_its_arguments():
                output.save_arguments_beside()
            output.finish()
        self._sum_up()

    def _needs_its_arguments(self) -> bool:
        module = self._search.best.module
        seeded = Candidate(module, partial(seeded_arguments, module, 0))
        return not self._trials.ask(seeded).is_interesting

    def _improve(self, candidate: Candidate) -> None:
        self._output.update(candidate)
        self._show_progress()

    def _show_progress(self) -> None:
        """A line whenever instructions have gone, and now and then in between."""
        size = self._search.best.module.instruction_count
        if size != self._shown_size or time.monotonic() - self._shown_at > _QUIET_SECONDS:
            self._shown_size, self._shown_at = size, time.monotonic()
            _say(f"{size:,} instructions after {self._trials.count:,} tests")

    def _sum_up(self) -> None:
        best, output, test = self._search.best, self._output, self._trials.test
        if output.saved is not None and best.arguments is None:
            warn(f"{output.saved} was not written, since the arguments are too large")
        if isinstance(test, CommandTest) and test.timeouts:
            _say(f"{counted(test.timeouts, 'test')} timed out, and so failed")
        if kinds := private_kinds(self._search.kept_details):
            _say(f"it may still hold your {', '.join(kinds)}; read it before you publish it")
        sizes = f"{best.module.instruction_count:,} of {self._first_size:,} instructions"
        _say(f"{output.name} has {sizes}, after {self._trials.count:,} tests")
        inputs = [f"--input={INPUTS}"] if output.saved else []
        words = self._words or ["hlo-run", "--compare", MODULE, *inputs]
        _say(f"to run it: {shlex.join(filled_in(words, output.name, output.saved or 'ARGS.npz'))}")


def _say(text: str) -> None:
    print(f"hlo-reduce: {printable(text)}", file=sys.stderr, flush=True)


class _Output:
    """A file gets each improvement. A pipe can be written only once, and gets the last."""

    def __init__(self, target: str, saved: str | None) -> None:
        if "" in (target, saved) or saved == STANDARD_STREAM:
            raise click.UsageError("-o and --save-inputs need a path")
        for path in filter(None, (target, saved)):
            writing.require_writable(path)
            if os.path.isdir(path) or not os.path.isdir(os.path.dirname(path) or os.curdir):
                raise click.UsageError(f"{printable(path)} is a folder, or is in none that exists")
        if saved is not None and writing.real_path(saved) == writing.real_path(target):
            raise click.UsageError("-o and --save-inputs name the same file")
        self.target, self.saved = target, saved
        self.name = target if _is_file(target) else "OUT"
        kinds = [row for kind, row in KINDS.items() if row.is_module and fits_ending(kind, target)]
        if not kinds:
            raise click.UsageError(f"the ending of {printable(target)} names no format of modules")
        self.kind = kinds[0]
        self._latest: Candidate

    def encode(self, candidate: Candidate) -> bytes:
        if self.kind is KINDS["hlo"]:
            return encode(candidate.text)  # which is already printed
        data = self.kind.emit(Analyses(candidate.module), View())
        return data if isinstance(data, bytes) else encode(data)

    def update(self, candidate: Candidate) -> None:
        contents = self._contents(candidate)
        self._latest = candidate
        write_files({path: data for path, data in contents.items() if _is_file(path)})

    def finish(self) -> None:
        """The files too, since an interrupt may have come between the module and its arguments."""
        contents = self._contents(self._latest)
        if STANDARD_STREAM in contents:
            writing.write_stdout(contents.pop(STANDARD_STREAM))
        write_files(contents)

    def _contents(self, candidate: Candidate) -> dict[str, bytes]:
        contents = {self.target: self.encode(candidate)}
        if self.saved and candidate.arguments is not None:
            contents[self.saved] = as_npz(candidate.arguments)
        return contents

    def save_arguments_beside(self) -> None:
        """Under a name that no file has, since the user did not ask for this one."""
        stem = self.target if _is_file(self.target) else "hlo-reduce"
        names = (f"{stem}.{number}.npz" if number else f"{stem}.npz" for number in count())
        self.saved = next(name for name in names if not os.path.lexists(name))


def _is_file(path: str) -> bool:
    return path != STANDARD_STREAM and is_replaceable(path)
