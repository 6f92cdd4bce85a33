"""What the benchmarks share: timing two commands side by side, as whole processes."""

import argparse
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

PEER = str(Path(__file__).resolve().with_name("xla-peer"))
COMMAND = str(Path(sys.executable).with_name("hlo-opt"))
MIXTRAL = "models/mixtral_8x7b.hlo"


class Usage(NamedTuple):
    seconds: float
    megabytes: float


class Comparison(NamedTuple):
    ours: Usage
    peer: Usage
    ratio: Usage


def corpus_and_rounds(description: str | None, rounds: int) -> tuple[Path, int]:
    """From the command line."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("corpus", type=Path, help=f"real modules, such as {MIXTRAL}")
    parser.add_argument("--rounds", type=int, default=rounds)
    arguments = parser.parse_args()
    if not (arguments.corpus / MIXTRAL).is_file():
        parser.error(f"there is no {arguments.corpus / MIXTRAL}; see benchmarks/README.md")
    return arguments.corpus, arguments.rounds


def verdict(what: str, figure: float, most: float) -> None:
    print(
        f"{what}: {figure:.3f} (target {most}: {'met' if figure <= most else 'MISSED'})", flush=True
    )


def time_report(kind: str, corpus: Path, rounds: int) -> None:
    """A report should take no longer than the main job."""
    command = [COMMAND, str(corpus / MIXTRAL)]
    main_job = [*command, "--passes=cse,schedule"]
    ratio = compare([*command, f"--emit={kind}"], main_job, rounds).ratio
    verdict(f"--emit={kind} on Mixtral, over cse,schedule", ratio.seconds, 1.0)


def run_once(command: Sequence[str]) -> Usage:
    started = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, resources = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - started
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return Usage(seconds, resources.ru_maxrss / 1024)


def compare(ours: Sequence[str], peer: Sequence[str], rounds: int) -> Comparison:
    """Medians over alternating runs. A ratio is taken within each round, so that drift cancels."""
    for command in ours, peer:
        run_once(command)  # fills the caches
    pairs = [(run_once(ours), run_once(peer)) for _ in range(rounds)]
    ratios = [Usage(a.seconds / b.seconds, a.megabytes / b.megabytes) for a, b in pairs]
    return Comparison(
        _median([a for a, _ in pairs]), _median([b for _, b in pairs]), _median(ratios)
    )


def _median(usages: Sequence[Usage]) -> Usage:
    return Usage(*map(statistics.median, zip(*usages, strict=True)))
