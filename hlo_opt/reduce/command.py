"""The user's test: a command that is run on a file, without a shell."""

import os
import shlex
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO

from hlo_opt.diagnostics import HloError
from hlo_opt.interpreter.archives import as_npz
from hlo_opt.reduce.candidate import Candidate
from hlo_opt.reduce.trials import Answer

MODULE, INPUTS = "{}", "{inputs}"
_POLL_SECONDS = 0.02
_TAIL_BYTES, _TAIL_LINES = 4096, 10


def words_of(command: str) -> list[str]:
    """As a shell splits them. Without a `{}`, the candidate's path comes last."""
    try:
        words = shlex.split(command)
    except ValueError as error:
        raise HloError(f"cannot split it into words: {str(error).lower()}") from None
    if not words:
        raise HloError("it is empty")
    return words if any(MODULE in word for word in words) else [*words, MODULE]


def filled_in(words: list[str], module: str, inputs: str) -> list[str]:
    return [module.join(p.replace(INPUTS, inputs) for p in word.split(MODULE)) for word in words]


class CommandTest:
    def __init__(
        self,
        words: list[str],
        ending: str,
        encode: Callable[[Candidate], bytes],
        timeout: float | None,
    ) -> None:
        self.timeout = timeout
        self.timeouts = 0
        self.reads_arguments = any(INPUTS in word for word in words)
        self._words, self._ending, self._encode = words, ending, encode
        self._is_closed = False
        self._running = 0
        self._changed = threading.Condition()

    def __call__(self, candidate: Candidate, cancelled: threading.Event) -> Answer:
        with self._changed:
            if self._is_closed:
                return Answer(False)
            self._running += 1
        try:
            with tempfile.TemporaryDirectory(
                prefix="hlo-reduce-", ignore_cleanup_errors=True
            ) as folder:
                module, inputs = (
                    Path(folder, f"candidate{self._ending}"),
                    Path(folder, "inputs.npz"),
                )
                module.write_bytes(self._encode(candidate))
                if self.reads_arguments:
                    if candidate.arguments is None:
                        return Answer(False, "its arguments are too large to write")
                    inputs.write_bytes(as_npz(candidate.arguments))
                return self._run(filled_in(self._words, str(module), str(inputs)), cancelled)
        finally:
            with self._changed:
                self._running -= 1
                self._changed.notify_all()

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            self._changed.wait_for(lambda: not self._running)

    def _run(self, words: list[str], cancelled: threading.Event) -> Answer:
        try:
            # In a session of its own, it can be ended with all that it has started.
            process = subprocess.Popen(
                words,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        except OSError as error:
            raise HloError(f"cannot run the test '{words[0]}': {error.strerror}") from None
        tail = bytearray()
        reader = threading.Thread(target=_keep_tail, args=(process.stdout, tail), daemon=True)
        try:
            reader.start()
            code = self._wait(process, cancelled)
        finally:
            with suppress(OSError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        if code == 0:
            return Answer(True)
        reader.join(_POLL_SECONDS * 10)  # a daemon that it started may hold the pipe open
        if code is None:
            ending = f"was still running after {self.timeout or 0:g} s"
        else:
            ending = f"exited {code}" if code > 0 else f"was ended by signal {-code}"
        output = bytes(tail).decode(errors="replace").splitlines()[-_TAIL_LINES:]
        return Answer(False, "\n".join([f"the test {ending}", *output]))

    def _wait(self, process: "subprocess.Popen[bytes]", cancelled: threading.Event) -> int | None:
        started = time.monotonic()
        while not (cancelled.is_set() or self._is_closed):
            with suppress(subprocess.TimeoutExpired):
                return process.wait(_POLL_SECONDS)
            if self.timeout is not None and time.monotonic() - started > self.timeout:
                self.timeouts += 1
                break
        return None


def _keep_tail(stream: IO[bytes], tail: bytearray) -> None:
    with stream:
        while block := os.read(stream.fileno(), 1 << 16):
            tail[:] = (tail + block)[-_TAIL_BYTES:]
