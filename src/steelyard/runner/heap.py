"""Giving back to the system the memory that batches on the CPU have freed.

For each new shape of batch, torch keeps a few small objects, which land between the freed activations. glibc can then
neither join those gaps nor shrink its heap, so a worker would grow by megabytes with every shape.
"""

from __future__ import annotations

import ctypes
import sys
import time

_TRIM = getattr(ctypes.CDLL(None), "malloc_trim", None) if sys.platform == "linux" else None  # only glibc has it
_PAUSE_SECONDS = 2.0  # The next batch must fault its pages in again, so this is not done after each.
_TIME_SHARE = 0.01  # the most that is spent on it in a process with a large heap, such as a training job
_due = 0.0


def trim_now_and_then() -> None:
    """Release the heap's free pages, unless that was done a moment ago."""
    global _due
    if _TRIM is not None and (start := time.monotonic()) >= _due:
        _TRIM(0)
        _due = start + max(_PAUSE_SECONDS, (time.monotonic() - start) / _TIME_SHARE)
