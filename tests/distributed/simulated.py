"""Ranks as threads of one process, which run the real exchange over a store and a wire held in memory."""

import collections
import threading
from concurrent.futures import ThreadPoolExecutor

from steelyard.distributed.torch_store import TorchStore
from steelyard.distributed.transport import Transport


class MemoryStore:
    def __init__(self):
        self.values = {}
        self._counters = collections.Counter()
        self._lock = threading.Lock()

    def put(self, key, value):
        self.values[key] = value

    def peek(self, key):
        return self.values.get(key)

    def add(self, key, amount):
        with self._lock:
            self._counters[key] += amount
            return self._counters[key]

    def drop(self, key):
        self.values.pop(key, None)


class ThreadTransport(Transport):
    def __init__(self, rank, store, wire, barrier):
        super().__init__(rank, range(len(wire)), store)
        self._wire, self._barrier = wire, barrier

    def collect(self, piece, into, root, width):
        assert piece.size <= width
        self._wire[self.rank] = piece
        self._barrier.wait()
        for place, sent in zip(into or (), self._wire, strict=False):
            place[:] = sent
        self._barrier.wait()

    def spread(self, piece, root):
        self._wire[self.rank] = piece
        self._barrier.wait()
        if self.rank != root:
            piece[:] = self._wire[root]
        self._barrier.wait()


def simulate(function, size, stores=None):
    """Call `function(rank, group)` on `size` threads; pass `group=` on. Returns each rank's value, or its exception.

    `stores` holds a torch store for each rank, to use in place of one in memory.
    """
    memory, wire, barrier = MemoryStore(), [None] * size, threading.Barrier(size)
    groups = [ThreadTransport(rank, memory, wire, barrier) for rank in range(size)]
    for group, client in zip(groups, stores or (), strict=False):
        group.store = TorchStore(client, group.rank, size)
        group.mailbox, group.attempt = group.store.mailbox, group.store.attempt
    with ThreadPoolExecutor(size) as pool:
        futures = [pool.submit(function, group.rank, group) for group in groups]
        results = [future.exception() or future.result() for future in futures]
    for group in groups:
        if group.attempt is not None:
            group.attempt.close(linger=0)
    return results
