"""Times `hlo-diff` on one edit in Mixtral, and has XLA verify what `extract` cuts out of models."""

import gc
import json
import random
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from measure import MIXTRAL, PEER, corpus_and_rounds

import hlo_opt
from hlo_opt.ir.module import Module, callees_first

ROOTS_PER_MODEL = 20
DEPTHS = 0, 1, 2, 3, 5, 10, None
# As the commands do it: with the collector off, and without taking the objects apart at the end.
READ_BOTH = """
import gc, os, sys
gc.disable()
import hlo_opt
modules = [hlo_opt.load(path) for path in sys.argv[1:]]
os._exit(0)
"""


def timed(*command: str | Path) -> tuple[float, "subprocess.CompletedProcess[str]"]:
    started = time.perf_counter()
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    return time.perf_counter() - started, result


def time_one_edit(original: Path, folder: Path, count: int) -> None:
    text = original.read_text()
    places = list(re.finditer(r" multiply\(", text))
    place = places[len(places) // 2]
    edited = folder / "edited.hlo"
    edited.write_text(f"{text[: place.start()]} divide({text[place.end() :]}")
    rounds = []
    for _ in range(count):
        ours, result = timed(Path(sys.executable).with_name("hlo-diff"), original, edited)
        reading, read = timed(sys.executable, "-P", "-c", READ_BOTH, original, edited)
        read.check_returncode()
        if result.returncode != 1 or result.stderr:
            sys.exit(f"hlo-diff did not find the edit: {result.stderr}")
        rounds.append((ours, reading, ours / reading))
    ours, reading, ratio = map(statistics.median, zip(*rounds, strict=True))
    print(f"hlo-diff {ours:.2f} s, reading both {reading:.2f} s: {ratio:.2f}x (target: 3x)")
    print(f"it prints {len(result.stdout.splitlines())} lines (target: under 30)")


def extracts(path: Path, folder: Path) -> list[tuple[Path, bool]]:
    """Each file, and whether its root was inside a loop. Half are, where the model has loops."""
    module = hlo_opt.load(path)
    chance = random.Random(path.name)
    loops = [site for c in module.computations for site in c.call_sites if site.opcode == "while"]
    looped = dict.fromkeys(callees_first([c for loop in loops for c in loop.callees]))
    pools = [[m for c in where for m in c.instructions] for where in (module.computations, looped)]
    files = []
    for number in range(ROOTS_PER_MODEL):
        root = chance.choice(pools[number % 2] or pools[0])
        depth = chance.choice(DEPTHS)
        option = f"root={root.parent.name}/{root.name}" + (f":depth={depth}" * (depth is not None))
        # The pass edits no instruction, so the models need not be read again for each root.
        part = Module(module.name, module.entry, module.computations)
        part.attributes, part.stack_tables = module.attributes, module.stack_tables
        part.schedule = module.schedule and hlo_opt.HloSchedule.as_written(part)
        hlo_opt.optimize(part, f"extract:{option}")
        files.append((folder / f"{path.stem}.{number}.hlo", root.parent in looped))
        files[-1][0].write_text(hlo_opt.to_text(part))
    return files


def verify_extracts(corpus: Path, folder: Path) -> None:
    files = []
    for path in sorted(corpus.glob("models/*.hlo")):
        files += extracts(path, folder)
        gc.collect()
    _, result = timed(PEER, "verify", *(f for f, _ in files))
    rows = [json.loads(line) for line in result.stdout.splitlines()]
    refused = [row for row in rows if "error" in row]
    in_loops = sum(is_looped for _, is_looped in files)
    print(f"XLA accepts {len(rows) - len(refused)} of {len(files)} extracts, {in_loops} from loops")
    for row in refused:
        print(json.dumps(row)[:300])
    if refused or len(rows) < len(files):
        sys.exit(1)


def main() -> None:
    corpus, rounds = corpus_and_rounds(__doc__, rounds=5)
    gc.disable()
    with tempfile.TemporaryDirectory() as folder:
        time_one_edit(corpus / MIXTRAL, Path(folder), rounds)
        verify_extracts(corpus, Path(folder))


if __name__ == "__main__":
    main()
