"""Waiting, with a limit, for calls that have none of their own."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Callable, Iterator
from typing import Generic, TypeVar

T = TypeVar("T")


class BackgroundCall(Generic[T]):
    """A call in a daemon thread. Unlike an executor's, it cannot hold up the process's exit if it never returns."""

    def __init__(self, work: Callable[[], T]) -> None:
        self._finished = threading.Event()
        self._error: BaseException | None = None
        threading.Thread(target=self._run, args=(work,), name="steelyard", daemon=True).start()

    def _run(self, work: Callable[[], T]) -> None:
        try:
            self._value = work()
        except BaseException as error:
            self._error = error
        self._finished.set()

    @property
    def done(self) -> bool:
        return self._finished.is_set()

    def wait(self, seconds: float) -> None:
        self._finished.wait(min(seconds, threading.TIMEOUT_MAX))

    def result(self) -> T:
        """Return the call's value or raise its error. Raise TimeoutError if it is still running."""
        if not self.done:
            raise TimeoutError("no answer in time")
        if self._error is not None:
            raise self._error
        return self._value


def pauses(limit: float = math.inf, wait: Callable[[float], object] = time.sleep, pollers: int = 1) -> Iterator[None]:
    """Yield at once, then after each pause, for `limit` seconds. Pauses grow, so polling adds little delay or load.

    `pollers` is the number of processes that poll one server. The more there are, the longer each of them pauses.
    """
    shortest, longest = min(pollers * 0.0002, 1.0), min(max(pollers * 0.001, 0.1), 1.0)
    start = time.monotonic()
    yield
    while (waited := time.monotonic() - start) < limit:
        wait(min(max(waited / 8, shortest), longest))
        yield
