"""Starts the commands."""

from hlo_opt.cli.common.process import TROUBLE, run_and_exit


def main() -> None:
    run_and_exit("opt", "opt.command")


def diff() -> None:
    run_and_exit("diff", "diff", TROUBLE)


def reduce() -> None:
    run_and_exit("reduce", "reduce", TROUBLE)


def run() -> None:
    run_and_exit("run", "run")


if __name__ == "__main__":
    main()
