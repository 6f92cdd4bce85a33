"""Our schedules' peaks beside the real XLA's. Part of `make bench`."""

import json
import statistics
import subprocess
import tempfile
from pathlib import Path

from measure import COMMAND, PEER, corpus_and_rounds, verdict


def working_peak(steps: str, path: Path) -> int:
    """By XLA's own heap simulator, less the parameters."""
    facts = json.loads(subprocess.run([PEER, steps, path], capture_output=True, check=True).stdout)
    return int(facts["peak_bytes"] - facts["parameter_bytes"])


def compare_peaks(corpus: Path, folder: Path) -> None:
    print("module                  XLA's bytes         our bytes  ratio")
    flat, ours = folder / "flat.hlo", folder / "ours.hlo"
    ratios = []
    for path in sorted([*corpus.glob("models/*.hlo"), *corpus.glob("jax/*.before.hlo")]):
        subprocess.run([COMMAND, "--passes=flatten-call-graph,dce", path, "-o", flat], check=True)
        subprocess.run([COMMAND, "--passes=schedule", flat, "-o", ours], check=True)
        theirs, found = working_peak("schedule,peak", flat), working_peak("peak", ours)
        ratios.append(found / theirs)
        print(f"{path.name.split('.')[0]:20}{theirs:17,}{found:17,}{ratios[-1]:7.3f}", flush=True)
    verdict("working peak over XLA's, geometric mean", statistics.geometric_mean(ratios), 0.86)
    verdict("working peak over XLA's, worst", max(ratios), 1.0)


def main() -> None:
    corpus, _ = corpus_and_rounds(__doc__, rounds=1)
    with tempfile.TemporaryDirectory() as folder:
        compare_peaks(corpus, Path(folder))


if __name__ == "__main__":
    main()
