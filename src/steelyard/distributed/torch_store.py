"""The store of a torch process group, as the rendezvous uses it."""

from __future__ import annotations

import collections
import os
import struct
import weakref
from collections.abc import Callable
from datetime import timedelta
from typing import Any

from steelyard.distributed.attempt import Attempt
from steelyard.distributed.background import BackgroundCall, pauses
from steelyard.distributed.mailbox import Mailbox

_FRAME = struct.Struct("<II")  # a message's rank and length
_CONNECT_SECONDS = 0.1
_EXIT_SECONDS = 10.0
_FOREVER = timedelta(days=24)  # torch counts milliseconds in 32 bits


def is_hosted_by_torchrun() -> bool:
    """Return whether the job's store belongs to a torchrun agent, and so outlives the ranks and their restarts."""
    return os.environ.get("TORCHELASTIC_USE_AGENT_STORE") == "True"


class TorchStore:
    """One rank's access to a group's store, which may be of any of torch's kinds."""

    def __init__(self, store: Any, rank: int, size: int) -> None:
        import torch.distributed as dist

        self.client = innermost = store
        while isinstance(innermost, dist.PrefixStore):
            innermost = innermost.underlying_store
        self.host = str(innermost.host) if isinstance(innermost, dist.TCPStore) else None
        self.mailbox = Mailbox(self, size) if self.host is None else _TCPMailbox(self, size)
        self.attempt = Attempt(store, rank, size) if is_hosted_by_torchrun() else None

    def full_key(self, key: str) -> str:
        """Return the key under which torch holds one of ours."""
        return f"steelyard/{self.attempt.name if self.attempt else 0}/{key}"

    def put(self, key: str, value: bytes) -> None:
        self.client.set(self.full_key(key), value)

    def peek(self, key: str) -> bytes | None:
        return bytes(self.client.get(self.full_key(key))) if self.client.check([self.full_key(key)]) else None

    def add(self, key: str, amount: int) -> int:
        return int(self.client.add(self.full_key(key), amount))

    def drop(self, key: str) -> None:
        self.client.delete_key(self.full_key(key))


class _TCPMailbox(Mailbox):
    """A TCPStore joins all messages into one value, and wakes those who wait, so no cost grows with the ranks."""

    _store: TorchStore

    def __init__(self, store: TorchStore, size: int) -> None:
        super().__init__(store, size)
        self._idle: collections.deque[BackgroundCall[Any]] = collections.deque()

    def post(self, key: str, rank: int, message: bytes) -> None:
        self._store.client.append(self._store.full_key(key), _FRAME.pack(rank, len(message)) + message)

    def messages(self, key: str) -> list[bytes | None]:
        joined, end = self._store.client.get(self._store.full_key(key)), 0
        found: list[bytes | None] = [None] * self._size
        while end < len(joined):
            rank, length = _FRAME.unpack_from(joined, end)
            end += _FRAME.size + length
            found[rank] = joined[end - length : end]
        return found

    def clear(self, key: str) -> None:
        self._store.drop(key)

    def wait(self, key: str) -> None:
        self._block(key, lambda client: client.wait([self._store.full_key(key)]))

    def read(self, key: str) -> bytes:
        return bytes(self._block(key, lambda client: client.get(self._store.full_key(key))))

    def _block(self, key: str, call: Callable[[Any], Any]) -> Any:
        """Wait on a second connection, since a wait on the group's own would hold up all its users, NCCL among them.

        This polls instead while that connection is being made, which takes seconds if torch's look-up of the host's
        name does. It also polls if the connection fails, as when a firewall has dropped it for being idle.
        """
        connection = self._idle.pop() if self._idle else self._start_connecting()
        connection.wait(_CONNECT_SECONDS)
        for _ in pauses(wait=connection.wait, pollers=self._size):
            if connection.done:
                try:
                    value = call(connection.result())
                except RuntimeError:  # If the store itself is gone, polling raises that.
                    return super().read(key)
                break
            if (value := self._store.peek(key)) is not None:
                break
        self._idle.append(connection)
        return value

    def _start_connecting(self) -> BackgroundCall[Any]:
        connection = BackgroundCall(self._connect)
        # A thread that comes back from torch while Python exits would abort the process.
        weakref.finalize(self, connection.wait, _EXIT_SECONDS)
        return connection

    def _connect(self) -> Any:
        client = self._store.client.clone()
        client.set_timeout(_FOREVER)
        return client


_STORES: weakref.WeakKeyDictionary[Any, TorchStore] = weakref.WeakKeyDictionary()


def store_of(group: Any) -> TorchStore:
    """Return this process's one `TorchStore` for a process group."""
    if group not in _STORES:
        store = _STORES[group] = TorchStore(group.get_group_store(), group.rank(), group.size())
        if store.attempt is not None:
            weakref.finalize(group, store.attempt.close)
    return _STORES[group]
