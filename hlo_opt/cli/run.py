"""The command `hlo-run`."""

import gc
import sys
from collections.abc import Callable, Sequence

import click
import numpy as np

from hlo_opt.api.writing import encode, write_files
from hlo_opt.cli.common import writing
from hlo_opt.cli.common.command import NO_VERIFY, Command, argument, flag, option
from hlo_opt.cli.common.inputs import read_module
from hlo_opt.cli.common.messages import reporting, tell
from hlo_opt.cli.common.process import BAD_INPUT, CHECK_FAILED
from hlo_opt.cli.common.running import ARGUMENTS, SECONDS, WHOLE, given_arguments
from hlo_opt.cli.common.writing import STANDARD_STREAM, refuse_overwriting, require_writable
from hlo_opt.diagnostics import HloError
from hlo_opt.interpreter.archives import as_npz
from hlo_opt.interpreter.arrays import Array, flatten, widened
from hlo_opt.interpreter.program import Program, random_arguments
from hlo_opt.interpreter.rules.control_flow import MAX_ITERATIONS
from hlo_opt.ir.module import Module
from hlo_opt.ir.shapes import Shape

_RUNNING = [
    option(
        "--backend",
        None,
        "Our interpreter, which is the default, or the real XLA of the installed JAX.",
        type=click.Choice(["interpreter", "xla"]),
    ),
    flag("--compare", "Run on both, and name the first instruction at which they differ."),
    option("--timeout", "SECONDS", "For each compile and run on XLA. Default: 600.", type=SECONDS),
    option("--seed", "N", "For random arguments and rng. Default: 0.", type=WHOLE, default=0),
    option(
        "--max-iterations",
        "N",
        f"Where a loop is stopped. Default: {MAX_ITERATIONS}.",
        type=WHOLE,
        default=MAX_ITERATIONS,
    ),
]
_GROUPS = {
    "Input": [ARGUMENTS, NO_VERIFY],
    "Running": _RUNNING,
    "Output": [option("-o --output target", "RESULT.npz", "Default: print the results.")],
}
_EXAMPLES = [
    "hlo-run in.hlo",
    "hlo-run in.hlo --input=args.npz -o results.npz",
    "hlo-opt --passes=simplify in.hlo | hlo-run - --seed=7",
]


def _run(
    path: str,
    arguments: str | None,
    seed: int,
    target: str | None,
    max_iterations: int,
    no_verify: bool,
    backend: str | None,
    compare: bool,
    timeout: float | None,
) -> None:
    """Evaluate a module's entry computation.

    INPUT is a file, or - for standard input. In .npz files the arrays are arr_0, arr_1, ...,
    with tuples flattened in order. The exit code is 3 if --compare finds a difference.
    """
    if compare and (backend or target is not None):
        raise click.UsageError("--compare runs on both back ends, and writes no results")
    if timeout is not None and not compare and backend != "xla":
        raise click.UsageError("--timeout is for --backend=xla and --compare")
    if target == STANDARD_STREAM and writing.stdout_is_terminal():
        raise click.UsageError("an .npz file is binary; give -o a path")
    if target == "":
        raise click.UsageError("the path of -o is empty")
    require_writable(target or "")
    refuse_overwriting([arguments], [target])
    with reporting(on_error=lambda: sys.exit(BAD_INPUT)):
        module = read_module(path, not no_verify, [target])
        generator = np.random.default_rng(seed)

        def arrays() -> list[Array]:
            """Called only once the module is known to fit in memory."""
            return given_arguments(module, arguments) or random_arguments(module, generator)

        with module.locating_errors():
            if compare:
                sys.exit(_compare(module, arrays, timeout, max_iterations))
            elif backend == "xla":
                results = _run_on_xla(module, arrays, timeout)
            else:
                results = flatten(Program(module).run(arrays(), lambda: generator, max_iterations))
        if target is None:
            writing.write_stdout(encode(as_text(results, module.entry.root.shape)))
        elif target == STANDARD_STREAM:
            writing.write_stdout(as_npz(results))
        else:
            write_files({target: as_npz(results)})


command = Command(_run, [argument("path", "INPUT")], _GROUPS, _EXAMPLES)


def _run_on_xla(
    module: Module, arrays: Callable[[], list[Array]], timeout: float | None
) -> list[Array]:
    from hlo_opt.xla.process import Xla, require_runnable

    with Xla(timeout) as xla:
        xla.compile(module)
        require_runnable(module)
        return xla.run(module, arrays())


def _compare(
    module: Module, arrays: Callable[[], list[Array]], timeout: float | None, max_iterations: int
) -> int:
    from hlo_opt.reduce.candidate import Candidate
    from hlo_opt.reduce.mismatch import AGREEMENT, Comparison
    from hlo_opt.xla.process import Xla

    gc.enable()  # each cut is a copy of the module
    with Xla(timeout) as xla:
        finding = Comparison(xla, max_iterations).first_difference(Candidate(module, arrays))
    if finding is None:
        writing.write_stdout(f"{AGREEMENT}\n".encode())
        return 0
    tell(HloError(str(finding), finding.instruction.offset, module.source))
    return CHECK_FAILED


def as_text(results: Sequence[Array], shape: Shape) -> str:
    shapes = [leaf.plain for leaf in shape.leaves() if leaf.is_array]
    texts = [np.array2string(widened(a), separator=", ", floatmode="unique") for a in results]
    return "".join(f"arr_{n}: {shapes[n]}\n{text}\n" for n, text in enumerate(texts))
