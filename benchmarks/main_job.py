"""`hlo-opt --passes=cse,schedule` beside the real XLA. Run it with `make bench`."""

import json
import statistics
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from measure import COMMAND, PEER, Usage, compare, corpus_and_rounds, verdict

SMALL = Path(__file__).resolve().with_name("ten_lines.hlo")
LIKE_XLA = "cse,schedule:algorithm=xla"
LEAST_INSTRUCTIONS = 10_000


def flattened(models: Path, folder: Path) -> Iterator[Path]:
    """The large models, with flat call graphs: XLA's scheduler crashes on any other."""
    for model in sorted(models.glob("*.hlo")):
        flat = folder / model.name
        with flat.open("wb") as file:
            command = [PEER, "--print", "flatten-call-graph", str(model)]
            report = subprocess.run(command, stdout=file, stderr=subprocess.PIPE, check=True).stderr
        if json.loads(report.splitlines()[-1])["instructions"] >= LEAST_INSTRUCTIONS:
            yield flat


def measure(path: Path, passes: str, rounds: int) -> Usage:
    ours, peer = [COMMAND, f"--passes={passes}"], [PEER, "--print", "cse,schedule"]
    result = compare([*ours, str(path)], [*peer, str(path)], rounds)
    print(
        f"{path.stem:14}"
        f"{result.ours.seconds:9.2f}{result.peer.seconds:8.2f}{result.ratio.seconds:7.2f}"
        f"{result.ours.megabytes:9.0f}{result.peer.megabytes:8.0f}{result.ratio.megabytes:7.2f}",
        flush=True,
    )
    return result.ratio


def main() -> None:
    corpus, rounds = corpus_and_rounds(__doc__, rounds=15)
    subprocess.run([PEER, "verify", str(SMALL)], stdout=subprocess.DEVNULL, check=True)
    with tempfile.TemporaryDirectory() as folder:
        models = list(flattened(corpus / "models", Path(folder)))
        for passes, target, worst in (LIKE_XLA, 0.6, 0.8), ("cse,schedule", 0.85, 1.3):
            print(f"{passes}\nmodule           ours s   XLA s  ratio  ours MB  XLA MB  ratio")
            times, memories = zip(*[measure(path, passes, rounds) for path in models], strict=True)
            verdict("time over XLA's, geometric mean", statistics.geometric_mean(times), target)
            verdict("time over XLA's, worst", max(times), worst)
            verdict("resident memory over XLA's, worst", max(memories), 1.5)
    verdict("time over XLA's on ten lines", measure(SMALL, LIKE_XLA, 3 * rounds).seconds, 0.6)


if __name__ == "__main__":
    main()
