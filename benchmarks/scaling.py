"""How the time and memory of each pass and report grow with the module. Run it with `make bench`.

A row is what a user sees: reading the module and then one step, without Python's start-up and
imports. The step's own time is beside it, so that it cannot hide behind the reading. Each module
is read once, and each step runs in a fork of that process. Times are CPU seconds.
"""

import argparse
import fnmatch
import gc
import multiprocessing
import resource
import statistics
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeVar

from large_modules import SHAPES, module_text

import hlo_opt
from hlo_opt.analysis.matching_changes import compare
from hlo_opt.cli.emitters import KINDS
from hlo_opt.cli.settings import Settings
from hlo_opt.ir.module import Module
from hlo_opt.passes.registry import PASSES
from hlo_opt.reports.diff import figures_of
from hlo_opt.reports.diff_text import diff_lines

TARGET = 1.3  # times the growth in size
ALGORITHMS = "best", "xla", "list", "dfs", "post-order"
SETTINGS = Settings(**dict.fromkeys(Settings._fields))

Result = TypeVar("Result")
Step = Callable[[Module, Path], object]  # given a module, and the file that it came from


class Usage(NamedTuple):
    seconds: float
    megabytes: float
    own_seconds: float


def run_pass(text: str, module: Module, _: Path) -> object:
    return hlo_opt.optimize(module, text)


def emit(kind: str, style: str, module: Module, _: Path) -> object:
    return KINDS[kind].emit(module, SETTINGS._replace(style=style))


def diff(old: Module, path: Path) -> object:
    """Against a version with one constant and one opcode changed, which it has to read too."""
    text = path.read_text().replace("constant(3.5)", "constant(-3.5)")
    new = hlo_opt.parse(text.replace(" tanh(%scaled.7)", " cosine(%scaled.7)"))
    return list(diff_lines(compare(old, new), figures_of(old), figures_of(new), top=20))


def all_steps() -> dict[str, Step]:
    steps: dict[str, Step] = {"read": lambda *_: None}
    passes = [name for name in PASSES if name not in ("cost", "extract", "schedule")]
    passes += ["extract:root=result", *[f"schedule:algorithm={name}" for name in ALGORITHMS]]
    steps |= {text: partial(run_pass, text) for text in passes}
    steps |= {f"emit={kind}": partial(emit, kind, "default") for kind in KINDS}
    steps |= {f"style={style}": partial(emit, "hlo", style) for style in ("short", "canonical")}
    return steps | {"diff": diff}


STEPS = all_steps()


def in_fork(function: Callable[[], Result]) -> Result | None:
    """None if it fails, which it has then said on standard error."""
    receiver, sender = multiprocessing.Pipe(duplex=False)
    process = multiprocessing.get_context("fork").Process(target=lambda: sender.send(function()))
    process.start()
    sender.close()
    try:
        return receiver.recv()
    except EOFError:
        return None
    finally:
        process.join()


def peak_megabytes() -> float:
    """Of this process. A fork's starts at what is resident when it is made."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def run_step(name: str, module: Module, path: Path) -> tuple[float, float]:
    """The step's seconds, and the process's peak."""
    if name == "deschedule" or name.startswith("emit=schedule"):
        module.schedule = hlo_opt.HloSchedule.as_written(module)
    started = time.process_time()
    STEPS[name](module, path)
    return time.process_time() - started, peak_megabytes()


def measure(names: list[str], path: Path, limit: int) -> dict[str, Usage]:
    """Of the steps that end within `limit` seconds."""
    idle, started = peak_megabytes(), time.process_time()
    module = hlo_opt.load(path)
    reading, reading_peak = time.process_time() - started, peak_megabytes()
    resource.setrlimit(resource.RLIMIT_CPU, (limit + round(reading),) * 2)
    usages = {}
    for name in names:
        if result := in_fork(partial(run_step, name, module, path)):
            seconds, peak = result
            usages[name] = Usage(reading + seconds, max(peak, reading_peak) - idle, seconds)
    return usages


def measure_at(
    shape: str, size: int, names: list[str], rounds: int, limit: int
) -> dict[str, Usage]:
    """Medians over the rounds."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "large.hlo"
        in_fork(lambda: path.write_text(module_text(shape, size)))
        runs = [in_fork(partial(measure, names, path, limit)) or {} for _ in range(rounds)]
    return {
        name: Usage(*map(statistics.median, zip(*[run[name] for run in runs], strict=True)))
        for name in names
        if all(name in run for run in runs)
    }


def warm_up(names: list[str]) -> None:
    """Run each step on a small module, so that all that it imports is in place."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "small.hlo"
        path.write_text(module_text("chain", 200))
        for name in names:
            run_step(name, hlo_opt.load(path), path)


def print_row(label: str, small: Usage | None, large: Usage | None, target: float) -> bool:
    """Whether the target is met."""
    if small is None or large is None:
        print(f"{label:38}failed, or ran out of time")
        return False
    seconds, megabytes, own = (b / max(a, 0.01) for a, b in zip(small, large, strict=True))
    is_met = max(seconds, megabytes) <= target
    print(
        f"{label:38}{small.seconds:7.2f}{large.seconds:7.2f}{seconds:6.1f}"
        f"{small.megabytes:8.0f}{large.megabytes:7.0f}{megabytes:6.1f}"
        f"{small.own_seconds:8.2f}{large.own_seconds:7.2f}{own:6.1f}{'' if is_met else '  MISSED'}"
    )
    return is_met


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", nargs="?", help="not used: the modules are generated")
    parser.add_argument("--steps", nargs="+", default=["*"], metavar="GLOB", help=" ".join(STEPS))
    parser.add_argument("--shapes", nargs="+", default=list(SHAPES), choices=SHAPES)
    parser.add_argument("--sizes", nargs=2, type=int, default=[40_000, 400_000], metavar="N")
    parser.add_argument("--rounds", nargs=2, type=int, default=[3, 1], help="at each size")
    parser.add_argument("--limit", type=int, default=300, help="the most seconds for one step")
    arguments = parser.parse_args()
    names = [n for n in STEPS if any(fnmatch.fnmatch(n, glob) for glob in arguments.steps)]
    if not names:
        parser.error(f"no step matches; the steps are {', '.join(STEPS)}")

    gc.disable()  # as in the commands
    warnings.simplefilter("ignore", hlo_opt.HloWarning)
    warm_up(names)
    first, second = arguments.sizes
    target, met = TARGET * second / first, 0
    print(f"{first:,} -> {second:,} instructions")
    print(f"{'':38}{'seconds':>14} ratio{'megabytes':>15} ratio{'step alone':>15} ratio")
    for shape in arguments.shapes:
        sys.stdout.flush()
        small, large = (
            measure_at(shape, size, names, rounds, arguments.limit)
            for size, rounds in zip(arguments.sizes, arguments.rounds, strict=True)
        )
        for name in names:
            met += print_row(f"{shape:6}{name}", small.get(name), large.get(name), target)
    total = len(names) * len(arguments.shapes)
    print(f"\n{met} of {total} take at most {target:g} times the time and the memory")


if __name__ == "__main__":
    main()
