"""`hlo-opt --passes=simplify` beside XLA's simplifying passes. Run it with `make bench`."""

import json
import statistics
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from measure import COMMAND, PEER, compare, corpus_and_rounds, verdict

XLA_PASSES = "call-inliner" + 2 * ",tuple-simplifier,algsimp,constant-folding,cse,dce"
OURS = [COMMAND, "--passes=simplify"]


def peer_report(passes: str, path: Path) -> Any:
    return json.loads(subprocess.run([PEER, passes, str(path)], capture_output=True).stdout)


def main() -> None:
    corpus, rounds = corpus_and_rounds(__doc__, rounds=5)
    paths = sorted(corpus.glob("models/*.hlo")) + sorted(corpus.glob("jax/*.before.hlo"))
    sizes, times, refused = [], [], 0
    print(f"{'module':24}  before    ours     XLA  ratio   ours s   XLA s  ratio  XLA's verifier")
    for path in paths:
        with tempfile.TemporaryDirectory() as folder:
            result = Path(folder) / path.name
            subprocess.run([*OURS, str(path), "-o", str(result)], check=True)
            ours = peer_report("verify", result)
        xla = peer_report(XLA_PASSES, path)
        peer = [PEER, "--print", XLA_PASSES, str(path)]
        timing = compare([*OURS, str(path)], peer, rounds)
        refused += "error" in ours
        count = ours.get("instructions_in", xla["instructions_in"])
        sizes.append(count / xla["instructions"])
        times.append(timing.ratio.seconds)
        print(
            f"{path.stem:24}{xla['instructions_in']:8,}{count:8,}{xla['instructions']:8,}"
            f"{sizes[-1]:7.2f}{timing.ours.seconds:9.2f}{timing.peer.seconds:8.2f}{times[-1]:7.2f}"
            f"  {ours.get('error', 'accepts')}",
            flush=True,
        )
    print()
    verdict("instructions over XLA's, geometric mean", statistics.geometric_mean(sizes), 1.0)
    verdict("time over XLA's, geometric mean", statistics.geometric_mean(times), 3.0)
    verdict("time over XLA's, worst", max(times), 3.0)
    print(f"XLA's verifier accepts {len(paths) - refused} of {len(paths)} results")


if __name__ == "__main__":
    main()
