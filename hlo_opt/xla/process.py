"""XLA in a child process, so that an abort or a hang is an error like any other."""

import os
import pickle
import re
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Sequence
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Self

from hlo_opt.canonical.form import hidden_constants
from hlo_opt.diagnostics import HloError, counted, warn
from hlo_opt.interpreter.arrays import Array
from hlo_opt.interpreter.program import input_shapes, memory_bytes
from hlo_opt.ir.module import Module, callees_first
from hlo_opt.xla.prepare import Prepared, prepare, runs_as_written

TIMEOUT_SECONDS = 600
_LOG_BYTES, _LOG_LINES = 1 << 16, 20
_COPIES_HELD = 4  # of each argument and result: ours, the child's, and one on its way in each


class Refusal(HloError):
    """XLA has answered with an error, and is still running."""


class Xla:
    """One child serves many modules. It is started again after it has crashed."""

    def __init__(self, timeout: float | None = None) -> None:
        if find_spec("jax") is None:
            raise HloError(
                "running on XLA needs JAX 0.10.2 or later, which the `jax` extra installs"
            )
        self.timeout = timeout or TIMEOUT_SECONDS
        self.platform = "cpu"  # on which the last module was compiled
        self._child: subprocess.Popen[bytes] | None = None
        self._resources = ExitStack()
        self.warns = True  # once, of a module that cannot run as it is written
        self._cpu_devices = 0
        self._loaded: Prepared | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def compile(self, module: Module) -> None:
        is_as_written = runs_as_written(module)
        prepared = prepare(module, is_as_written)
        if prepared == self._loaded:
            return
        self._loaded = None
        if self._child is None or prepared.devices > self._cpu_devices:
            self._start(prepared.devices)
        wanted = counted(prepared.devices, f"{prepared.platform or ''} device".strip())
        problem = f"the module needs {wanted}, which JAX cannot give"
        self.platform = self._ask(problem, "find_devices", prepared.platform, prepared.devices)
        try:
            self._load(prepared)
        except Refusal as refusal:
            if not is_as_written:
                raise
            # Each release's back end takes only what its own passes make.
            if self.warns:
                warn(f"compiling it afresh, since as it is written {refusal.message}")
            self.warns = False
            self._load(prepare(module, False))
        self._loaded = prepared

    def run(self, module: Module, arrays: Sequence[Array]) -> list[Array]:
        """The arrays that it gives, in order. It is compiled first, unless it just was."""
        self.compile(module)
        require_runnable(module)
        assert self._loaded is not None
        arguments = list(arrays), self._loaded.result_sizes
        results: list[Array] = self._ask("XLA cannot run it", "run", *arguments, doing="running")
        return results

    def kill(self) -> None:
        """Safe from any thread. Whoever waits for XLA then gets an error."""
        if (child := self._child) is not None:
            child.kill()

    def close(self) -> None:
        self.kill()
        self._child = self._loaded = None
        self._resources.close()

    def _load(self, prepared: Prepared) -> None:
        request = prepared.text, prepared.stand_in, prepared.replicas, prepared.is_pending
        self._ask("XLA cannot compile it", "compile", *request, doing="compiling")

    def _start(self, devices: int) -> None:
        self.close()
        hold = self._resources.enter_context
        self._log = hold(tempfile.TemporaryFile("a+b"))  # noqa: SIM115
        ours, theirs = socket.socketpair()
        self._socket, self._replies = hold(ours), hold(ours.makefile("rb"))
        # Several children may share one GPU.
        environment = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", **os.environ}
        environment |= {"JAX_ENABLE_X64": "1", "JAX_NUM_CPU_DEVICES": str(devices)}
        command = [sys.executable, "-P", str(Path(__file__).with_name("child.py"))]
        with theirs:
            child = subprocess.Popen(
                command, stdin=theirs.fileno(), stdout=self._log, stderr=self._log, env=environment
            )
        self._child, self._cpu_devices = hold(child), devices

    def _ask(self, problem: str, method: str, *arguments: object, doing: str = "") -> Any:
        """The time limit holds only while it is `doing` something with the module."""
        child, late = self._child, threading.Event()
        assert child is not None

        def give_up() -> None:
            late.set()
            child.kill()

        timer = threading.Timer(self.timeout, give_up)
        timer.daemon = True
        self._log.truncate(0)
        try:
            if doing:
                timer.start()
            # Without the flag, writing to a dead child would end this process too.
            self._socket.sendall(pickle.dumps((method, arguments)), socket.MSG_NOSIGNAL)
            has_worked, reply = pickle.load(self._replies)
        except (EOFError, OSError, pickle.UnpicklingError):
            ending, log = _ending(child.wait()), self._last_words()
            self.close()
            if late.is_set():
                problem = f"XLA timed out: it was still {doing} after {self.timeout:g} s"
            else:
                problem = f"XLA crashed while {doing or 'starting'}, with {ending}"
            raise HloError("\n".join([problem, *log])) from None
        finally:
            timer.cancel()
        if late.is_set():  # the reply came just before the end
            self._cpu_devices = 0
        if not has_worked:
            raise Refusal(f"{problem}: {reply}")
        return reply

    def _last_words(self) -> list[str]:
        """Without the frames of a stack trace, which would crowd out its reason."""
        self._log.seek(max(self._log.seek(0, os.SEEK_END) - _LOG_BYTES, 0))
        lines = self._log.read().decode(errors="replace").splitlines()
        return [line for line in lines if not line.lstrip().startswith("@ ")][-_LOG_LINES:]


def require_runnable(module: Module) -> None:
    """What only stops a run is checked after the compile, which may be all that a user wants."""
    if hidden := hidden_constants(callees_first([module.entry])):
        raise hidden[0].error(
            f"XLA compiled it, but cannot run it: {{...}} hides the values of '{hidden[0].name}';"
            " dump with --xla_dump_large_constants"
        )
    for site in (i for c in module.computations for i in c if i.opcode == "custom-call"):
        if re.fullmatch(r"xla_\w*python_\w+_callback", site.attributes["custom_call_target"]):
            problem = f"'{site.name}' calls a Python function, which is not in the module"
            raise site.error(f"XLA compiled it, but cannot run it: {problem}")
    shapes = [*input_shapes(module), *module.entry.root.shape.leaves()]
    needed, available = _COPIES_HELD * sum(s.plain.byte_size for s in shapes), memory_bytes()
    if available is not None and needed > available:
        raise HloError(
            f"XLA compiled it, but its arguments and results need about {needed / 2**30:,.1f} GiB"
            f" of memory, and this machine has {available / 2**30:,.1f} GiB"
        )


def _ending(code: int) -> str:
    return (
        signal.Signals(-code).name
        if -code in signal.Signals.__members__.values()
        else f"exit code {code}"
    )
