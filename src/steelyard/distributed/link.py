"""The connection between rank 0 of a worker pool and one other process."""

from __future__ import annotations

import contextlib
import os
import queue
import socket
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any

import pyarrow as pa

from steelyard.distributed.background import BackgroundCall
from steelyard.distributed.framing import pack, table_from_buffer, table_to_buffer, unpack
from steelyard.distributed.heartbeat import Silence
from steelyard.errors import InputError, RankError

_START_SECONDS = 600.0  # until the first heartbeat, which a new process gives only after its imports
_CLOSE_SECONDS = 5.0
_HEARTBEAT = b""


@dataclass(frozen=True)
class Message:
    """What a link has received from `rank`. The last message of every link has the kind `lost`, with the cause."""

    rank: int
    kind: str
    value: Any = None
    table: pa.Table | None = None

    def raise_if_failure(self) -> None:
        """Raise the error that the other process has reported, or RankError if that process is lost."""
        if self.kind == "lost":
            raise RankError(f"rank {self.rank} {self.value}; see its log, then start all ranks again")
        if self.kind == "error":
            raise (InputError if self.value["input"] else RankError)(f"rank {self.rank}: {self.value['message']}")


class Link:
    """Messages to and from `rank`, in order, over a connected socket.

    One thread sends and another receives, so neither end ever waits for the other to read, whatever the size of a
    message. `deliver` is called with each message, on the receiving thread. The other end is given up for lost after
    `silence` seconds without a message or a heartbeat.
    """

    def __init__(self, stream: socket.socket, rank: int, deliver: Callable[[Message], None], silence: float) -> None:
        stream.setblocking(True)
        self._stream, self._rank, self._deliver = stream, rank, deliver
        self._limit, self._silence = silence, Silence(max(silence, _START_SECONDS))
        self._cause = "has exited, was killed or is cut off"
        self._connection = Connection(os.dup(stream.fileno()))
        self._outbox: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._sender, self._receiver = BackgroundCall(self._send_all), BackgroundCall(self._receive_all)

    def send(self, kind: str, value: Any = None, table: pa.Table | None = None) -> None:
        """Queue a message, whose `value` is plain JSON."""
        buffers = [] if table is None else [table_to_buffer(table)]
        self._outbox.put(pack([kind, value], *buffers))

    def send_error(self, error: BaseException) -> None:
        """Have the other end raise this error: an InputError as one, and any other as a RankError."""
        message = str(error) if isinstance(error, InputError | RankError) else f"{type(error).__name__}: {error}"
        self.send("error", {"message": message, "input": isinstance(error, InputError)})

    def beat(self) -> None:
        """Send a heartbeat, and break the connection if the other end has been silent for too long."""
        self._outbox.put(_HEARTBEAT)
        if self._silence.is_too_long():
            self._cause = f"has been silent for {self._silence.limit:g} s: it is stuck, or its link is cut"
            self._disconnect()

    def close(self) -> None:
        """Send what is queued, if the other end takes it within a few seconds, and disconnect."""
        self._outbox.put(None)
        self._receiver.wait(_CLOSE_SECONDS)
        self._disconnect()
        for call in (self._sender, self._receiver):
            call.wait(_CLOSE_SECONDS)
        self._connection.close()
        self._stream.close()

    def _send_all(self) -> None:
        # If the connection breaks, the receiving thread reports it.
        while (data := self._outbox.get()) is not None:
            self._connection.send_bytes(data)
        self._stream.shutdown(socket.SHUT_WR)

    def _receive_all(self) -> None:
        try:
            while True:
                data = self._connection.recv_bytes()
                self._silence.reset(self._limit)
                if data != _HEARTBEAT:
                    (kind, value), buffers = unpack(data)
                    self._deliver(Message(self._rank, kind, value, *map(table_from_buffer, buffers)))
        finally:
            self._disconnect()
            self._deliver(Message(self._rank, "lost", self._cause))

    def _disconnect(self) -> None:
        with contextlib.suppress(OSError):
            self._stream.shutdown(socket.SHUT_RDWR)
