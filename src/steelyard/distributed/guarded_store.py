"""Using a group's store within a time limit. Over a cut link its own calls block far beyond our timeout."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from steelyard.distributed.background import BackgroundCall
from steelyard.distributed.transport import first_line
from steelyard.errors import RankError

T = TypeVar("T")

_WAKE_SECONDS = 1.0


class GuardedStore:
    """Makes calls to a store on other threads. Once a call has failed or taken `timeout` seconds, all raise RankError.

    `user` names the call and the rank in that error.
    """

    def __init__(self, user: str, timeout: float) -> None:
        self._user, self.timeout = user, timeout
        self._error: BaseException | None = None
        self._waiting: BackgroundCall[Any] | None = None

    def use(self, work: Callable[[], T]) -> T:
        """Return what `work` returns. Ctrl-C cannot cut it short, so its calls are all made or none is."""
        if self._error is not None:
            raise self._lost(self._error) from self._error
        call = BackgroundCall(work)
        call.wait(max(self.timeout, 1.0))
        return self.result(call)

    def start_wait(self, wait: Callable[[str], T], key: str) -> BackgroundCall[T]:
        """Start a wait for a key. It has no limit, so a caller that gives up must see to it that the key is put."""
        self._waiting = call = BackgroundCall(lambda: wait(key))
        return call

    def result(self, call: BackgroundCall[T]) -> T:
        """Return the value of a call to the store, which should have ended."""
        try:
            return call.result()
        except (TimeoutError, RuntimeError, OSError, ValueError) as error:
            self._error = error
            raise self._lost(error) from error

    def close(self) -> None:
        """Let the last wait end. A thread that comes back from torch while Python exits would abort the process."""
        if self._waiting is not None:
            self._waiting.wait(_WAKE_SECONDS)

    def _lost(self, error: BaseException) -> RankError:
        return RankError(
            f"{self._user} lost the group's store, which rank 0 or its launcher hosts: rank 0 has exited, was killed "
            f"or is cut off ({first_line(error)}). If it only skipped this call: every rank must make it, or pass "
            "local=True."
        )
