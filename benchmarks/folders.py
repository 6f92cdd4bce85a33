"""How much faster `-j 2` takes a folder than `-j 1`."""

import tempfile

from measure import COMMAND, compare, corpus_and_rounds

TARGET = 1.6


def main() -> None:
    corpus, rounds = corpus_and_rounds(__doc__, rounds=3)
    folder = corpus / "models"
    modules = list(folder.glob("*.hlo"))
    for passes in "cse,schedule", "cse":
        with tempfile.TemporaryDirectory() as results:
            command = [COMMAND, str(folder), f"--passes={passes}", f"--output-dir={results}"]
            one, two, ratio = compare([*command, "-j1"], [*command, "-j2"], rounds)
        print(
            f"{passes} on {len(modules)} models: {one.seconds:.2f} s with -j 1,"
            f" {two.seconds:.2f} s with -j 2, {ratio.seconds:.2f} times as fast"
            f" (target {TARGET}: {'met' if ratio.seconds >= TARGET else 'MISSED'})",
            flush=True,
        )


if __name__ == "__main__":
    main()
