"""Controlling how soon the memory that a batch on the CPU has freed goes back to the system.

For each new shape of batch, torch keeps a few small objects, which land between the freed activations. glibc can then
neither join those gaps nor shrink its heap, so a worker would grow by megabytes with every shape.
"""

from __future__ import annotations

import ctypes
import sys
import time

_LIBC = ctypes.CDLL(None) if sys.platform == "linux" else None
_TRIM = getattr(_LIBC, "malloc_trim", None)  # only glibc has it
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_PAUSE_SECONDS = 2.0  # The next batch must fault its pages in again, so this is not done after each.
_TIME_SHARE = 0.01  # the most that is spent on it in a process with a large heap, such as a training job
_due = 0.0


def keep_freed_pages() -> None:
    """Have glibc keep the memory that one layer frees, so that the next layer reuses it without page faults.

    This holds for the rest of the process and for its forks, so it is for the command and not for a caller's program.
    """
    if _LIBC is not None and _TRIM is not None:
        _LIBC.mallopt(_M_TRIM_THRESHOLD, 1 << 30)
        _LIBC.mallopt(_M_MMAP_THRESHOLD, 32 << 20)  # the most that it takes; larger blocks are still released at once


def trim_now_and_then() -> None:
    """Release the heap's free pages, unless that was done a moment ago."""
    global _due
    if _TRIM is not None and (start := time.monotonic()) >= _due:
        _TRIM(0)
        _due = start + max(_PAUSE_SECONDS, (time.monotonic() - start) / _TIME_SHARE)
