"""Runs the test on candidates, several at once, and remembers its answers."""

import hashlib
import threading
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple, Protocol

from hlo_opt.reduce.candidate import Candidate


class Answer(NamedTuple):
    is_interesting: bool
    reason: str = ""  # why not, for the user


class Test(Protocol):
    reads_arguments: bool
    timeout: float | None

    def __call__(self, candidate: Candidate, cancelled: threading.Event) -> Answer:
        """Called from several threads. Once `cancelled` is set, the answer is not looked at."""

    def close(self) -> None:
        """Ends whatever is still running."""


class _Trial(NamedTuple):
    position: int
    candidate: Candidate
    key: bytes
    answer: "Future[bool] | bool"
    cancelled: threading.Event


class Trials:
    def __init__(
        self, test: Test, jobs: int = 1, on_answer: Callable[[], None] = lambda: None
    ) -> None:
        self.test = test
        self.count = 0
        self.repeats = 1  # how many times in a row a candidate must pass
        self._jobs, self._on_answer = jobs, on_answer
        self._threads = ThreadPoolExecutor(jobs)
        self._known: dict[bytes, bool] = {}
        self._counting = threading.Lock()

    def ask(self, candidate: Candidate, cancelled: threading.Event | None = None) -> Answer:
        """One run, whatever earlier ones have said."""
        with self._counting:
            self.count += 1
        return self.test(candidate, cancelled or threading.Event())

    def first(self, candidates: Iterable[Candidate | None]) -> tuple[int, Candidate] | None:
        """The first that passes, and its position. None stands for one that could not be made.

        Later ones are started early, in case the earlier ones fail. Their answers are used only
        then, so the number of jobs changes nothing but the time.
        """
        waiting, started = enumerate(candidates), deque[_Trial]()
        try:
            while True:
                while len(started) < self._jobs and not (started and started[-1].answer is True):
                    position, candidate = next(waiting, (-1, None))
                    if position < 0:
                        break
                    if candidate is not None:
                        started.append(self._start(position, candidate))
                if not started:
                    return None
                position, candidate, key, answer, _ = started[0]
                self._known[key] = answer if isinstance(answer, bool) else answer.result()
                started.popleft()
                self._on_answer()
                if self._known[key]:
                    return position, candidate
        finally:
            for trial in started:
                trial.cancelled.set()

    def forget(self) -> None:
        self._known = {}

    def close(self) -> None:
        self.test.close()
        self._threads.shutdown(wait=False, cancel_futures=True)

    def _start(self, position: int, candidate: Candidate) -> _Trial:
        digest = hashlib.sha256(candidate.text.encode(errors="surrogateescape"))
        for array in (candidate.arguments or ()) if self.test.reads_arguments else ():
            digest.update(array.tobytes())
        key, cancelled = digest.digest(), threading.Event()
        if key in self._known:
            return _Trial(position, candidate, key, self._known[key], cancelled)
        future = self._threads.submit(self._passes, candidate, cancelled)
        return _Trial(position, candidate, key, future, cancelled)

    def _passes(self, candidate: Candidate, cancelled: threading.Event) -> bool:
        return all(
            not cancelled.is_set() and self.ask(candidate, cancelled).is_interesting
            for _ in range(self.repeats)
        )
