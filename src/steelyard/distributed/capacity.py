"""The cores and the memory that this process may use, inside a container too."""

from __future__ import annotations

import os
from pathlib import Path

import psutil


def _cgroup(name: str) -> list[int]:
    """The numbers in one of this container's limits; none if there is no such limit."""
    try:
        return [int(word) for word in Path("/sys/fs/cgroup", name).read_text().split()]
    except (OSError, ValueError):
        return []


def usable_cores() -> int:
    """Physical cores, as far as this process's affinity and its container's quota allow."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quota = _cgroup("cpu.max")
    return max(1, min(allowed, psutil.cpu_count(logical=False) or allowed, quota[0] // quota[1] if quota else allowed))


def usable_memory() -> int:
    """Bytes that more processes could take."""
    limits = [limit - psutil.Process().memory_info().rss for limit in _cgroup("memory.max")]
    return max(0, min([psutil.virtual_memory().available, *limits]))
