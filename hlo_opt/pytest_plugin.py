"""The fixture `hlo`. Every run of pytest imports this file, so it imports nothing more of ours."""

import os
from pathlib import Path
from typing import Any

import pytest

import hlo_opt

_WROTE = "hlo-opt wrote"  # a test's property, since those come back from the workers of xdist
_WRITERS = pytest.StashKey[dict[str, tuple[str, bytes]]]()  # for a file, its test and its contents


class HloFixture:
    def __init__(self, request: pytest.FixtureRequest) -> None:
        self._request = request

    def check(self, module: Any, **options: Any) -> None:
        """`hlo_opt.check`, with `--hlo-update` as its `update`."""
        __tracebackhide__ = True
        options.setdefault("update", self._request.config.getoption("--hlo-update"))
        files = [options[key] for key in ("baseline", "expect") if options.get(key)]
        try:
            hlo_opt.check(module, **options)
        except (hlo_opt.GateError, hlo_opt.HloError) as error:
            could_help = isinstance(error, hlo_opt.GateError) or "--update" in str(error)
            if files and could_help and not options["update"]:
                error.add_note("To record the module as it is now, run pytest --hlo-update.")
            raise error.with_traceback(None) from None  # our own frames would bury the message
        if options["update"]:
            self._request.node.user_properties += [(_WROTE, os.fspath(file)) for file in files]
            for file in files:
                self._refuse_sharing(file)

    def _refuse_sharing(self, file: str) -> None:
        """A smaller program would pass on the baseline of the larger one that wrote it last."""
        __tracebackhide__ = True
        writers = self._request.config.stash.setdefault(_WRITERS, {})
        ours = self._request.node.nodeid, Path(file).read_bytes()
        test, contents = writers.setdefault(os.path.realpath(file), ours)
        if (
            self._request.config.getoption("--hlo-update")
            and test != ours[0]
            and contents != ours[1]
        ):
            advice = "give each test its own file, or pass update=False where one only compares"
            pytest.fail(f"this test has replaced what {test} wrote to {file}; {advice}")


@pytest.fixture
def hlo(request: pytest.FixtureRequest) -> HloFixture:
    """Gates on a program: `hlo.check(compiled, baseline="step.json", tolerance="2%")`."""
    return HloFixture(request)


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("hlo-opt").addoption(
        "--hlo-update",
        action="store_true",
        help="write the baselines and golden files of hlo.check, in place of comparing with them",
    )


def pytest_terminal_summary(terminalreporter: Any, config: pytest.Config) -> None:
    if config.getoption("--hlo-update"):
        reports = [r for key in ("passed", "failed") for r in terminalreporter.stats.get(key, ())]
        notes = {note for report in reports for note in report.user_properties if note[0] == _WROTE}
        for words, file in sorted(notes):
            terminalreporter.write_line(f"{words} {file}")
