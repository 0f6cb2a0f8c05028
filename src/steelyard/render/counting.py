"""Counts from long loops deep in the scoring, which reach the display of progress if a command has one open.

Scoring lies many calls below a command, so the display is found through a context variable. Calls from Python have
none, and show nothing. This module loads no terminal library.
"""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import TypeAlias

Listener: TypeAlias = Callable[[int, int, str], None]  # is given how many are done, of how many, and of what

_LONG_SECONDS = 1.0
_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)


@contextlib.contextmanager
def counts_shown_by(listener: Listener | None) -> Iterator[None]:
    """Pass the counts of the long loops in the block to this listener, or to none."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


@contextlib.contextmanager
def counting(total: int, unit: str) -> Iterator[Callable[[int], None]]:
    """Give a function that notes so many more units as done. They are shown once the block has taken a second.

    Loops within the block are not counted.
    """
    listener, started, done = _listener.get(), time.monotonic(), 0

    def advance(count: int) -> None:
        nonlocal done
        done += count
        if listener is not None and time.monotonic() - started >= _LONG_SECONDS:
            listener(done, total, unit)

    with counts_shown_by(None):
        yield advance
