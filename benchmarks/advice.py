"""The time of `--emit=advice`, beside one run of `rematerialize`."""

from measure import COMMAND, compare, corpus_and_rounds, verdict

MODULES = "jax/gpt.cpu.hlo", "jax/experts.cpu.hlo", "models/deepseek.hlo"


def main() -> None:
    corpus, rounds = corpus_and_rounds(__doc__, rounds=5)
    for name in MODULES:
        path = str(corpus / name)
        result = compare(
            [COMMAND, "--emit=advice", path],
            [COMMAND, "--passes=rematerialize:limit=60%:strict=false", path],
            rounds,
        )
        seconds = f"{result.ours.seconds:.1f} s over {result.peer.seconds:.1f} s"
        verdict(f"{name}: {seconds}", result.ratio.seconds, 3)


if __name__ == "__main__":
    main()
