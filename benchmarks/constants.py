"""How time and memory grow with a constant, from 10 to 100 MB of text. Run it with `make bench`."""

import tempfile
from pathlib import Path
from random import Random

from measure import COMMAND, compare, corpus_and_rounds, verdict

JOBS = "--emit=hlo", "--passes=cse,schedule", "--emit=hlo-pb"
COLUMNS = 100_000  # a row takes about 1 MB


def write_module(path: Path, rows: int) -> None:
    """Row by row, since a command's peak memory starts at this process's."""
    random = Random(0)
    with path.open("w") as file:
        file.write(
            f"HloModule m\n\nENTRY %main {{\n  %c = f32[{rows},{COLUMNS}]{{1,0}} constant({{ "
        )
        for row in range(rows):
            elements = ", ".join(f"{random.random():.6f}" for _ in range(COLUMNS))
            file.write(f"{', ' if row else ''}{{ {elements} }}")
        file.write(f" }})\n  ROOT %r = f32[{rows},{COLUMNS}]{{1,0}} add(%c, %c)\n}}\n")


def main() -> None:
    _, rounds = corpus_and_rounds(__doc__, rounds=3)
    with tempfile.TemporaryDirectory() as folder:
        small, large = Path(folder, "small.hlo"), Path(folder, "large.hlo")
        write_module(small, 10)
        write_module(large, 100)
        for job in JOBS:
            result = compare([COMMAND, job, str(large)], [COMMAND, job, str(small)], rounds)
            print(f"{job} at 100 MB: {result.ours.seconds:.1f} s, {result.ours.megabytes:.0f} MB")
            verdict("  growth in time", result.ratio.seconds, 13)
            verdict("  growth in memory", result.ratio.megabytes, 13)


if __name__ == "__main__":
    main()
