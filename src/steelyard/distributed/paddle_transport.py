"""paddle.distributed as a transport."""

from __future__ import annotations

import contextlib
import functools
import os
import socket
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np
import psutil

from steelyard.arrays import Array, from_numpy, to_numpy
from steelyard.distributed.transport import Transport, outside_group

# All groups share one connection to the store, which has no lock of its own.
_CONNECTION = threading.Lock()


def _store_endpoint() -> str:
    return os.environ.get("PADDLE_MASTER") or os.environ.get("PADDLE_TRAINER_ENDPOINTS", "").split(",")[0]


@functools.cache
def _send_without_delay() -> None:
    """Turn off Nagle's algorithm, which holds up for 40 ms each request that Paddle writes to its store in pieces."""
    with contextlib.suppress(OSError, psutil.Error):
        for connection in psutil.Process().net_connections("tcp"):
            if connection.raddr and _store_endpoint().endswith(f":{connection.raddr.port}"):
                with socket.fromfd(connection.fd, connection.family, connection.type) as link:
                    link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


class _PaddleStore:
    """Paddle's store can neither test for a key nor delete one, so a counter beside each value says it is there."""

    def __init__(self, store: Any, prefix: str) -> None:
        self._store = store
        self._prefix = prefix

    def put(self, key: str, value: bytes) -> None:
        self._set(key, b"=" + value)
        self.add(f"{key}?", 1)

    def peek(self, key: str) -> bytes | None:
        if not self.add(f"{key}?", 0):
            return None
        with _CONNECTION:
            return bytes(self._store.get(self._prefix + key))[1:]

    def add(self, key: str, amount: int) -> int:
        with _CONNECTION:
            return int(self._store.add(self._prefix + key, amount))

    def drop(self, key: str) -> None:
        self._set(key, b"0")

    def _set(self, key: str, value: bytes) -> None:
        with _CONNECTION:
            self._store.set(self._prefix + key, value)


class PaddleTransport(Transport):
    """Collectives on pieces padded to one size, since Paddle aborts, or returns garbage, when sizes differ."""

    def __init__(self, dist: Any, group: Any) -> None:
        store = _PaddleStore(dist.collective._default_store, f"steelyard/{group.id}/{min(group.ranks)}/")
        rank = dist.get_rank()
        super().__init__(group.ranks.index(rank), group.ranks, store, name=f"paddle {group.id}", hosts_store=rank == 0)
        self._dist = dist
        self._group = group

    def store_host(self) -> str | None:
        return _store_endpoint().rpartition(":")[0] or None

    def collect(self, piece: Array, into: Sequence[Array] | None, root: int, width: int) -> None:
        everyone: list[Any] = []
        self._run(self._dist.all_gather, everyone, from_numpy(np.pad(piece, (0, width - piece.size)), "paddle"))
        for place, tensor in zip(into or (), everyone, strict=False):
            place[:] = to_numpy(tensor)[: place.size]

    def spread(self, piece: Array, root: int) -> None:
        tensor = from_numpy(piece, "paddle")
        self._run(self._dist.broadcast, tensor, self.members[root])
        if self.rank != root:
            piece[:] = to_numpy(tensor)

    def _run(self, collective: Any, *arguments: Any) -> None:
        # Device backends use the store while they launch their first collective.
        with contextlib.nullcontext() if self._group.backend == "GLOO" else _CONNECTION:
            task = collective(*arguments, group=self._group, sync_op=False)
        task.wait()


def connect(dist: Any, group: Any) -> Transport | None:
    """Return the transport of a group; None if it is not Paddle's, or none is running."""
    if not dist.is_initialized():
        return None
    if group is None:
        group = dist.get_group()
    if not isinstance(group, dist.communication.group.Group):
        return None
    if dist.get_rank() not in group.ranks:
        raise outside_group()
    _send_without_delay()
    return PaddleTransport(dist, group)
