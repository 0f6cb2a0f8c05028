"""The processes that run batches: this one alone, this one with local workers, or the ranks of a running group."""

from __future__ import annotations

import collections
import contextlib
import heapq
import pkgutil
import queue
import socket
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import loky
import psutil
import pyarrow as pa
import threadpoolctl

from steelyard.distributed import worker
from steelyard.distributed.exchange import check_timeout
from steelyard.distributed.group import connect_ranks
from steelyard.distributed.heartbeat import BEAT_SECONDS, heartbeat
from steelyard.distributed.link import Link, Message
from steelyard.distributed.transport import find
from steelyard.errors import InputError, RankError, option

_QUEUED_BATCHES = 4  # that a worker holds, so that it has work while rank 0 runs a batch of its own
_EARLY_SIZE = 8  # the most processes that start before it is known how many are needed
_WORKER_BYTES = 600 << 20  # torch and a batch's activations, beside the weights
_SILENCE_SECONDS = 60.0


def assign(costs: Mapping[int, int], workers: int) -> list[list[int]]:
    """Assign batches to workers, costliest first, each to the worker with the least work.

    `costs` holds the cost of each batch by its number. No two shares differ by more than the cost of one batch.

    >>> assign({0: 5, 1: 4, 2: 3, 3: 2}, workers=2)
    [[0, 3], [1, 2]]
    """
    shares: list[list[int]] = [[] for _ in range(workers)]
    loads = [(0, index) for index in range(workers)]
    for number in sorted(costs, key=lambda number: -costs[number]):
        load, index = loads[0]
        shares[index].append(number)
        heapq.heapreplace(loads, (load + int(costs[number]), index))
    return [sorted(share) for share in shares]


def usable_cores() -> int:
    """Return the number of physical cores, as far as this process's affinity and its container's quota allow."""
    allowed = int(loky.cpu_count())
    return min(allowed, psutil.cpu_count(logical=False) or allowed)


def usable_memory() -> int:
    """Return the bytes that this process and its workers may take in all."""
    memory = psutil.virtual_memory().available + psutil.Process().memory_info().rss
    with contextlib.suppress(OSError, ValueError):  # psutil does not know a container's limit, and there may be none
        memory = min(memory, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return int(memory)


class WorkerPool:
    """Runs batches on rank 0 and on its workers, for one job after another: `start`, `wait_ready`, then `run`.

    Enter it before torch is imported, so that local workers start up meanwhile. No worker outlives the block or this
    process. In a running process group every rank enters one, and each that is not `leading` calls `follow`.

    Args:
        loader: `module:function`. On a worker, the function takes a job and returns `predict(table) -> table` with a
            description of what it has loaded. The job and the description are plain JSON values.
        preload: modules that local workers import while they wait for the first job.
        workers: the number of processes, this one included. None leaves it to `start`.
        timeout: the seconds that a rank may take to arrive. From then on it may work for as long as it likes, but is
            lost once it has given no heartbeat for a minute, or for `timeout` if that is less.
        alone: start no local workers, as for a model in memory.
        local: leave a running group out of it.
        forks: start no local workers on entering, as the caller will call `fork_workers`.
    """

    def __init__(
        self,
        loader: str,
        *,
        preload: Sequence[str] = (),
        workers: int | None = None,
        timeout: float = 600,
        alone: bool = False,
        local: bool = False,
        forks: bool = False,
    ) -> None:
        running = find()
        self._group = running if running is not None and running.size > 1 and not local else None
        self._loader, self._preload, self._workers, self._timeout = loader, preload, workers, check_timeout(timeout)
        self._size_is_open = running is None and not alone
        self.forks = forks and self._size_is_open
        self._links: dict[int, Link] = {}
        self._processes: dict[int, psutil.Process] = {}
        self._inbox: queue.SimpleQueue[Message] = queue.SimpleQueue()
        self._descriptions: list[Any] = []
        self._cleanup = contextlib.ExitStack()
        if not self._size_is_open and workers not in (None, 1, self.size):
            reason = f"this job's ranks ({self.size}) do the work"
            if running is None:
                reason = "a model in memory cannot be sent to workers"
            raise InputError(f"{option('workers', workers)}: {reason}; leave the option out")

    @property
    def leading(self) -> bool:
        """Whether this is rank 0."""
        return self._group is None or self._group.rank == 0

    @property
    def size(self) -> int:
        """The number of processes, this one included. Local workers count from the first `start` on."""
        if self._group is not None:
            return self._group.size
        return 1 if self._size_is_open else 1 + len(self._links)

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as stack:
            stack.enter_context(heartbeat(self._beat))
            stack.push(lambda kind, error, trace: self.stop(error))
            if self._group is not None:
                for rank, stream in connect_ranks(self._group, self._timeout).items():
                    self._add_link(rank, stream)
            elif self._size_is_open:
                self._memory = usable_memory()  # before the early workers take any
                if not self.forks:
                    self._resize(self._workers or min(_EARLY_SIZE, self._room_for(threads=1, weight_bytes=0)))
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, kind: Any, error: BaseException | None, trace: Any) -> None:
        self._cleanup.__exit__(kind, error, trace)

    def follow(self, load: worker.Loader | None = None) -> None:
        """On a rank that is not leading, work until rank 0 leaves the pool. Its error is raised here too.

        `load` stands in for the pool's loader, as for a model that this rank holds in memory.
        """
        worker.serve(self._links[0], self._inbox, load or pkgutil.resolve_name(self._loader))

    def fork_workers(self, reset: Callable[[], None]) -> None:
        """Import what the workers need, and fork as many as may be of use. They share the memory of those imports.

        Each calls `reset` first, to undo what it should not inherit.
        """
        self.forks = False
        worker.import_modules(self._loader, self._preload)
        ranks = range(1, self._workers or self._room_for(threads=1, weight_bytes=0))
        # The workers inherit this limit. If each set its own, OpenBLAS would first start a thread there for each core.
        with threadpoolctl.threadpool_limits(1):
            forked = {rank: worker.fork_process(rank, self._loader, reset) for rank in ranks}
        for rank, (process, stream) in forked.items():  # Links have threads, so they come after the last fork.
            self._processes[rank] = process
            self._add_link(rank, stream)

    def reserve(self, batches: int, *, devices: int = 0, threads: int = 1, weight_bytes: int = 0) -> None:
        """Fix the number of local workers, unless an earlier call has.

        If that number was not given, there is a process for each of the `devices` (GPUs), or else for each `threads`
        cores. There are never more than `batches`, nor than the host has room for, if each needs `weight_bytes` there.
        """
        if self._size_is_open:
            most = min(devices, self._memory_for(weight_bytes)) if devices else self._room_for(threads, weight_bytes)
            size = self._workers or min(batches, most)
            self._resize(size if batches else 1)
            self._size_is_open = False

    def start(self, job: Any, batches: int, **needs: int) -> None:
        """Have every worker begin to load a job, and return at once. It first calls `reserve` with the rest."""
        self.reserve(batches, **needs)
        for link in self._links.values():
            link.send("job", job)

    def wait_ready(self, description: Any) -> list[Any]:
        """Wait until every worker has loaded the job. Return all descriptions by rank, starting with the one given."""
        descriptions = {0: description}
        while len(descriptions) < self.size:
            # Batches may still come from a run that rank 0 has given up.
            descriptions |= {each.rank: each.value for each in self._receive(wait=True) if each.kind == "ready"}
        self._descriptions = [descriptions[rank] for rank in range(self.size)]
        return self._descriptions

    def run(
        self,
        predict: worker.Predict,
        costs: Mapping[int, int],
        take: Callable[[int], pa.Table],
        finished: Callable[[int, pa.Table, Any], None],
    ) -> None:
        """Run batches of the job that is ready, each on whichever process is free. All calls are on this thread.

        Args:
            predict: rank 0's own function.
            costs: the cost of each batch by its number, in the order in which to run them.
            take: gives a batch's table of items.
            finished: is called with each batch's number, its outputs, and the description from the process that ran it.
        """
        waiting = collections.deque(costs)
        held: dict[int, dict[int, int]] = {rank: {} for rank in self._links}
        unfinished = sum(costs.values())

        def wants_more(batches: dict[int, int]) -> bool:
            # Near the end, a worker gets no more than its share of what is left, so that all finish together.
            return not batches or (len(batches) < _QUEUED_BATCHES and sum(batches.values()) < unfinished / self.size)

        while waiting or any(held.values()):
            own = waiting.popleft() if waiting else None
            while waiting and (ranks := [rank for rank, batches in held.items() if wants_more(batches)]):
                for rank in ranks[: len(waiting)]:
                    number = waiting.popleft()
                    held[rank][number] = costs[number]
                    self._links[rank].send("batch", number, take(number))
            if own is not None:
                finished(own, predict(take(own)), self._descriptions[0])
                unfinished -= costs[own]
            for message in self._receive(wait=own is None):
                unfinished -= held[message.rank].pop(message.value)
                finished(message.value, message.table, self._descriptions[message.rank])

    def stop(self, error: BaseException | None = None) -> None:
        """End the local workers, or release the group's other ranks, which raise `error` if there is one."""
        if self._group is None:
            self._resize(1)
        links, self._links = self._links, {}
        for link in links.values():
            if error is not None:
                link.send_error(error)
            elif self.leading:
                link.send("stop")
        for link in links.values():
            link.close()

    def _room_for(self, threads: int, weight_bytes: int) -> int:
        return min(usable_cores() // threads, self._memory_for(weight_bytes))

    def _memory_for(self, weight_bytes: int) -> int:
        free = self._memory - int(psutil.Process().memory_info().rss)
        return free // (weight_bytes + _WORKER_BYTES)

    def _resize(self, size: int) -> None:
        """Start or kill local workers, so that there are `size` processes with this one."""
        for rank in range(len(self._processes) + 1, size):
            self._processes[rank], stream = worker.start_process(rank, self._loader, self._preload)
            self._add_link(rank, stream)
        surplus = [rank for rank in self._processes if rank >= size]
        for rank in surplus:
            with contextlib.suppress(psutil.NoSuchProcess):
                self._processes[rank].kill()
        for rank in surplus:
            self._processes.pop(rank).wait()
            self._links.pop(rank).close()

    def _add_link(self, rank: int, stream: socket.socket) -> None:
        silence = max(min(self._timeout, _SILENCE_SECONDS), 3 * BEAT_SECONDS)
        self._links[rank] = Link(stream, rank, self._inbox.put, silence)
        self._links[rank].beat()

    def _beat(self) -> None:
        for link in list(self._links.values()):
            link.beat()

    def _receive(self, *, wait: bool) -> Iterator[Message]:
        """Yield the messages that have come, after waiting for one if asked to. Raise if a worker has failed."""
        while wait or not self._inbox.empty():
            message, wait = self._inbox.get(), False
            if message.rank not in self._links:  # a worker that was not needed
                continue
            if message.kind == "lost" and message.rank in self._processes:
                raise RankError(f"worker {message.rank} {worker.describe_loss(self._processes[message.rank], message)}")
            message.raise_if_failure()
            yield message
