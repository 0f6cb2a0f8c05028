"""How a busy process shows that it is alive, and how long the others wait for such a sign."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Callable, Iterator

from steelyard.distributed.background import BackgroundCall

BEAT_SECONDS = 1.0


@contextlib.contextmanager
def heartbeat(beat: Callable[[], object], seconds: float = BEAT_SECONDS) -> Iterator[None]:
    """Call `beat` at this interval on another thread, until the block ends or the call fails."""
    stop = threading.Event()

    def repeat() -> None:
        while not stop.wait(seconds):
            beat()

    call = BackgroundCall(repeat)
    try:
        yield
    finally:
        stop.set()
        call.wait(seconds)


class Silence:
    """The time since a sign of life, for a caller that checks it at least once a beat.

    A longer gap between checks counts as one beat, so a job that is suspended and resumed loses no rank.
    """

    def __init__(self, limit: float) -> None:
        self.reset(limit)

    def reset(self, limit: float) -> None:
        """Note a sign of life, and allow `limit` seconds until the next."""
        self.limit = limit
        self._seconds, self._checked = 0.0, time.monotonic()

    def is_too_long(self) -> bool:
        """Return whether the limit has been reached."""
        now = time.monotonic()
        self._seconds += min(now - self._checked, BEAT_SECONDS)
        self._checked = now
        return self._seconds >= self.limit
