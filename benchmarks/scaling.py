"""How the time and memory of each pass and report grow with the module. Run it with `make bench`.

A row is what a user sees: reading the module and then one step, in a fresh fork, without Python's
start-up and imports. The step's own time is beside it, so that it cannot hide behind the reading.
Times are CPU seconds. A machine's speed drifts, so each large run stands between small ones.
"""

import argparse
import fnmatch
import gc
import multiprocessing
import resource
import statistics
import tempfile
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeVar

from large_modules import SHAPES, module_text
from measure import verdict

import hlo_opt
from hlo_opt.api.outputs import KINDS
from hlo_opt.diff.changes import compare
from hlo_opt.diff.report import DiffReport
from hlo_opt.ir.module import Module
from hlo_opt.passes.framework.analyses import Analyses
from hlo_opt.passes.framework.registry import PASSES
from hlo_opt.reports.html.page import page_with
from hlo_opt.reports.view import View

TARGET = 1.3  # times the growth in size
DOUBTFUL = 1.15  # from here on, a row is the median of several rounds
SMALL_RUNS = 2  # on each side of a large one
ALGORITHMS = "best", "xla", "list", "dfs", "post-order"

Result = TypeVar("Result")
Step = Callable[[Module, Path], object]  # given a module, and the file that it came from


class Usage(NamedTuple):
    seconds: float
    megabytes: float
    own_seconds: float


class Round(NamedTuple):
    small: Usage
    large: Usage
    ratio: Usage


def run_pass(text: str, module: Module, _: Path) -> object:
    return hlo_opt.optimize(module, text)


def emit(kind: str, style: str, module: Module, _: Path) -> object:
    return KINDS[kind].emit(Analyses(module), View(style=style))


def diff(old: Module, path: Path) -> object:
    """Against a version with one constant and one opcode changed, which it has to read too."""
    text = path.read_text().replace("constant(3.5)", "constant(-3.5)")
    new = hlo_opt.parse(text.replace(" tanh(%scaled.7)", " cosine(%scaled.7)"))
    return list(DiffReport(compare(old, new)).lines())


def all_steps() -> dict[str, Step]:
    steps: dict[str, Step] = {"read": lambda *_: None}
    apart = "cost", "extract", "rematerialize", "schedule"  # rematerialize.py times its growth
    passes = [name for name in PASSES if name not in apart]
    passes += ["extract:root=result", *[f"schedule:algorithm={name}" for name in ALGORITHMS]]
    steps |= {text: partial(run_pass, text) for text in passes}
    steps |= {
        f"emit={kind}": partial(emit, kind, "default") for kind in KINDS if "advice" not in kind
    }
    # Only the smaller module's page would have advice.
    steps["emit=html"] = lambda module, _: page_with(Analyses(module), View(), advice=None)
    steps |= {f"style={style}": partial(emit, "hlo", style) for style in ("short", "canonical")}
    return steps | {"diff": diff}


STEPS = all_steps()


def in_fork(function: Callable[[], Result]) -> Result:
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(function).result()


def peak_megabytes() -> float:
    """Of this process. A fork's starts at what is resident when it is made."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def run_job(name: str, path: Path) -> Usage:
    idle, started = peak_megabytes(), time.process_time()
    module = hlo_opt.load(path)
    if name == "deschedule" or name.startswith("emit=schedule"):
        module.schedule = hlo_opt.HloSchedule.as_written(module)
    read = time.process_time()
    STEPS[name](module, path)
    ended = time.process_time()
    return Usage(ended - started, peak_megabytes() - idle, ended - read)


def one_round(name: str, small: Path, large: Path) -> Round:
    paths = [small] * SMALL_RUNS + [large] + [small] * SMALL_RUNS
    runs = [in_fork(partial(run_job, name, path)) for path in paths]
    after = runs.pop(SMALL_RUNS)
    before = Usage(*map(statistics.mean, zip(*runs, strict=True)))
    ratio = Usage(*(b / max(a, 0.01) for a, b in zip(before, after, strict=True)))
    return Round(before, after, ratio)


def measure(name: str, small: Path, large: Path, growth: float, rounds: int) -> Round:
    results = [one_round(name, small, large)]
    if results[0].ratio.seconds > DOUBTFUL * growth:
        results += [one_round(name, small, large) for _ in range(rounds - 1)]
    return sorted(results, key=lambda result: result.ratio.seconds)[len(results) // 2]


def write_module(path: Path, shape: str, size: int) -> None:
    path.write_text(module_text(shape, size))


def print_row(label: str, small: Usage, large: Usage, ratio: Usage) -> None:
    print(
        f"{label:38}{small.seconds:7.2f}{large.seconds:7.2f}{ratio.seconds:6.1f}"
        f"{small.megabytes:8.0f}{large.megabytes:7.0f}{ratio.megabytes:6.1f}"
        f"{small.own_seconds:8.2f}{large.own_seconds:7.2f}{ratio.own_seconds:6.1f}",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", nargs="?", help="not used: the modules are generated")
    parser.add_argument("--steps", nargs="+", default=["*"], metavar="GLOB", help=" ".join(STEPS))
    parser.add_argument("--shapes", nargs="+", default=list(SHAPES), choices=SHAPES)
    parser.add_argument("--sizes", nargs=2, type=int, default=[40_000, 400_000], metavar="N")
    parser.add_argument("--rounds", type=int, default=5, help="for a row near the target")
    arguments = parser.parse_args()
    names = [n for n in STEPS if any(fnmatch.fnmatch(n, glob) for glob in arguments.steps)]
    if not names:
        parser.error(f"no step matches; the steps are {', '.join(STEPS)}")

    gc.disable()  # as in the commands
    warnings.simplefilter("ignore", hlo_opt.HloWarning)
    first, second = arguments.sizes
    growth, ratios = second / first, []
    print(f"{first:,} -> {second:,} instructions")
    print(
        f"{'':38}{'seconds':>14} ratio{'megabytes':>15} ratio{'step alone':>15} ratio", flush=True
    )
    with tempfile.TemporaryDirectory() as folder:
        small, large = Path(folder, "small.hlo"), Path(folder, "large.hlo")
        write_module(small, "chain", 200)
        for name in names:
            run_job(name, small)  # so that all that it imports is in place
        for shape in arguments.shapes:
            for path, size in (small, first), (large, second):
                in_fork(partial(write_module, path, shape, size))
            for name in names:
                result = measure(name, small, large, growth, arguments.rounds)
                print_row(f"{shape:6}{name}", *result)
                ratios.append(result.ratio)
    verdict("growth in time, worst", max(r.seconds for r in ratios), TARGET * growth)
    verdict("growth in memory, worst", max(r.megabytes for r in ratios), TARGET * growth)


if __name__ == "__main__":
    main()
