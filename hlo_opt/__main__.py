"""Starts the commands."""

from hlo_opt.cli.process import TROUBLE, run_and_exit


def main() -> None:
    run_and_exit("opt")


def diff() -> None:
    run_and_exit("diff", TROUBLE)


def run() -> None:
    run_and_exit("run")


if __name__ == "__main__":
    main()
