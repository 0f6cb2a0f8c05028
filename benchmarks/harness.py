"""What every benchmark shares: interleaved timing, and one line a result."""

from __future__ import annotations

import gc
import statistics
import time
from collections.abc import Callable, Mapping

OURS = "steelyard"


def race(sides: Mapping[str, Callable[[], object]], *, rounds: int = 5, warm_up: bool = True) -> dict[str, float]:
    """Median wall seconds of each side. The sides take turns, so that drift in the machine hits all alike."""
    seconds: dict[str, list[float]] = {name: [] for name in sides}
    for _ in range(rounds + warm_up):
        for name, work in sides.items():
            gc.collect()
            start = time.perf_counter()
            work()
            seconds[name].append(time.perf_counter() - start)
    return {name: statistics.median(times[warm_up:]) for name, times in seconds.items()}


def show(job: str, seconds: Mapping[str, float], goal: float | None = None) -> float:
    """Print how many times as fast as the fastest peer the side named `OURS` was, and return that ratio."""
    peer = min((name for name in seconds if name != OURS), key=seconds.__getitem__)
    ratio = seconds[peer] / seconds[OURS]
    verdict = "" if goal is None else f" (goal {goal:g}x: {'met' if ratio >= goal else 'MISSED'})"
    times = ", ".join(f"{name} {value:.4g} s" for name, value in seconds.items())
    print(f"{job}: {ratio:.2f}x {peer}{verdict}; {times}", flush=True)
    return ratio
