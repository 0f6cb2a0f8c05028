"""What a job is, and how it is measured."""

import dataclasses
import gc
import statistics
import time
from collections.abc import Callable

import numpy as np
from memory import extra_memory

OURS = "steelyard"
FLOOR = "floor"


def close(ours, theirs):
    """The peers add up in float32."""
    np.testing.assert_allclose(theirs, ours, rtol=2e-3, atol=1e-5)


@dataclasses.dataclass(frozen=True)
class Job:
    """One row of the table.

    `sides(scale)` makes the data at that multiple of the job's size, and gives each side's function by name. A side
    returns its answer, which must `agree` with ours. The side named `FLOOR` is no peer: it does only what no
    implementation could leave out, and `floor` says what that is.
    """

    title: str
    sides: Callable[[float], dict[str, Callable[[], object]]]
    goal: float | None = 1
    floor: str = ""
    rounds: int = 5
    scale: float | None = 10  # the second size; a tenth where ten times would take minutes or gigabytes
    agree: Callable[[object, object], None] | None = close
    ranks: int = 1


@dataclasses.dataclass(frozen=True)
class Outcome:
    """What a side returns if it ran in processes of its own: their peak bytes, and the seconds in the model, if any."""

    answer: object
    memory: int
    model_seconds: float | None = None


def timed(work):
    gc.collect()
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def race(sides, rounds):
    """Each side's median seconds, and its outcome. The sides take turns, so that drift in the machine hits all alike.

    The first turn is a warm-up and the last measures memory, unless there is one round: that is for jobs so long that
    neither matters.
    """
    seconds, outcomes = {name: [] for name in sides}, {}
    turns = ["both"] if rounds == 1 else ["warm-up", *["time"] * rounds, "memory"]
    for turn in turns:
        for name, work in sides.items():
            if turn in ("memory", "both"):
                with extra_memory() as peak:
                    taken, result = timed(work)
                outcomes[name] = result if isinstance(result, Outcome) else Outcome(result, peak())
            else:
                taken, _ = timed(work)
            if turn in ("time", "both"):
                seconds[name].append(taken)
    return {name: statistics.median(times) for name, times in seconds.items()}, outcomes


def measure(job):
    """The job's rows, as plain values: one, and another for the time in the model where the sides report it."""
    sides = job.sides(1)
    if job.scale:
        sides = {"scaled": job.sides(job.scale)[OURS], **sides}
    if job.rounds == 1:
        job.sides(0.1)[OURS]()  # kernels are compiled and files are cached before anything is timed
    seconds, outcomes = race(sides, job.rounds)
    peers = [name for name in sides if name not in (OURS, FLOOR, "scaled")]
    if job.agree:
        for name in peers:
            job.agree(outcomes[OURS].answer, outcomes[name].answer)
    if outcomes[OURS].model_seconds is None:
        return [_row(job, peers, seconds, outcomes)]
    in_model = {name: outcome.model_seconds for name, outcome in outcomes.items()}
    return [
        _row(dataclasses.replace(job, title=f"{job.title}, model time"), peers, in_model, outcomes),
        _row(dataclasses.replace(job, title=f"{job.title}, whole process", goal=None), peers, seconds, outcomes),
    ]


def _row(job, peers, seconds, outcomes):
    best = min(peers, key=seconds.get, default=None)
    row = {"job": job.title, "seconds": seconds[OURS], "memory": outcomes[OURS].memory}
    if best:
        row |= {"peer": best, "ratio": seconds[best] / seconds[OURS], "goal": job.goal}
        row |= {"peer_memory": outcomes[best].memory}
    if job.scale:
        small, large = (OURS, "scaled") if job.scale > 1 else ("scaled", OURS)
        row |= {"growth": seconds[large] / seconds[small], "from_a_tenth": job.scale < 1}
        row |= {"memories": [outcomes[small].memory, outcomes[large].memory]}
    if FLOOR in seconds:
        row |= {"floor": job.floor, "over_floor": seconds[OURS] / seconds[FLOOR]}
    return row
