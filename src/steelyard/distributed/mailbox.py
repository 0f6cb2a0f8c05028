"""Messages between rank 0 and each other rank, for work that is handed out piece by piece.

They go through the group's store, so a rank never waits for another to be ready, and results reach rank 0 as they are
made. One thread does all the talking: over a cut link the store blocks for minutes, and the caller must not.
"""

from __future__ import annotations

import collections
import queue
import threading
import time
from collections.abc import Callable, Iterator

from steelyard.distributed.background import Job
from steelyard.distributed.transport import Transport, first_line
from steelyard.errors import RankError

_PIECE_BYTES = 4 << 20  # torch's store refuses values over 8 MiB
_POLL_SECONDS = 0.01
_PULSE_SECONDS = 1.0
_SILENCE_SECONDS = 60.0
_NEXT = "see its log, then start all ranks again"


class Mailbox:
    """One rank's end. Every rank of the group must make one, equally often.

    A rank may take `timeout` seconds to arrive. From then on it may work for as long as it likes, but is given up for
    lost once it has shown no sign of life for a minute, or for `timeout` if that is less.
    """

    def __init__(self, transport: Transport, timeout: float, check: Callable[[], None] = lambda: None) -> None:
        self._store, self._rank, self._check = transport.store, transport.rank, check
        self._timeout, self._silence = timeout, max(min(timeout, _SILENCE_SECONDS), 3 * _PULSE_SECONDS)
        self._peers = list(range(1, transport.size)) if self._rank == 0 else [0]
        # Silence is counted only while this process runs, so a job that is suspended and resumed loses no rank.
        self._pulses = dict.fromkeys(self._peers, (0, -_PULSE_SECONDS))  # each count, and seconds since it rose
        self._stalled, self._looked = 0.0, time.monotonic()  # seconds since the store answered
        self._outgoing: collections.deque[tuple[int, bytes]] = collections.deque()
        self._incoming: queue.SimpleQueue[tuple[int, bytes]] = queue.SimpleQueue()
        self._wake, self._closing, self._prefix = threading.Event(), False, ""
        self._courier = Job(self._carry)

    def send(self, rank: int, message: bytes) -> None:
        """Queue a message. Those to one rank arrive in order."""
        self._outgoing.append((rank, message))
        self._wake.set()

    def receive(self, *, wait: bool) -> Iterator[tuple[int, bytes]]:
        """The messages that have come, with their senders; with `wait`, at least one. RankError if a rank is lost."""
        while wait:
            try:
                yield self._incoming.get(timeout=0.1)
                wait = False
            except queue.Empty:
                self._raise_if_lost()
        if self._incoming.empty():
            self._raise_if_lost()
        while not self._incoming.empty():
            yield self._incoming.get()

    def close(self) -> None:
        """Send what is queued, if that can be done in a moment, and stop."""
        self._closing = True
        self._wake.set()
        self._courier.wait(2.0)

    def _raise_if_lost(self) -> None:
        self._check()
        now = time.monotonic()
        self._stalled, self._looked = self._stalled + min(now - self._looked, _PULSE_SECONDS), now
        if self._courier.done or self._stalled > self._silence:
            cause = f"no answer for {self._silence:g} s"
            try:
                self._courier.result()
            except TimeoutError:
                pass
            except RuntimeError as error:
                cause = first_line(error)
            raise RankError(
                f"rank {self._rank} lost the group's store: its host has exited or is cut off ({cause}); {_NEXT}"
            )
        for rank, (count, quiet) in list(self._pulses.items()):
            if count == 0 and quiet > self._timeout:
                raise RankError(
                    f"rank {rank} did not come within {self._timeout:g} s; every rank must make this call, "
                    "or pass local=True"
                )
            if count and quiet > self._silence:
                raise RankError(
                    f"rank {rank} has been silent for {self._silence:g} s: it was killed, or its link is cut; {_NEXT}"
                )

    def _carry(self) -> None:
        store = self._store
        self._prefix = f"mail/{store.add(f'mail/opened/{self._rank}', 1)}"
        taken, last_pulse = 0, -_PULSE_SECONDS
        while True:
            closing = self._closing
            self._wake.clear()
            while self._outgoing:
                self._post(*self._outgoing.popleft())
                self._stalled = 0.0
            if closing:
                return
            while (letter := self._take(taken + 1)) is not None:
                taken += 1
                self._incoming.put(letter)
            self._stalled, now = 0.0, time.monotonic()
            if now - last_pulse >= _PULSE_SECONDS:
                last_pulse = now
                store.add(f"{self._prefix}/pulse/{self._rank}", 1)
                for rank in self._peers:
                    count, (before, quiet) = store.add(f"{self._prefix}/pulse/{rank}", 0), self._pulses[rank]
                    self._pulses[rank] = count, quiet + _PULSE_SECONDS if count == before else 0.0
            self._wake.wait(_POLL_SECONDS)

    def _post(self, rank: int, message: bytes) -> None:
        key = f"{self._prefix}/{rank}/{self._store.add(f'{self._prefix}/{rank}', 1)}"
        more = range(_PIECE_BYTES, len(message), _PIECE_BYTES)
        for index, start in enumerate(more):
            self._store.put(f"{key}/{index}", message[start : start + _PIECE_BYTES])
        self._store.put(key, b"%d %d " % (self._rank, len(more)) + message[:_PIECE_BYTES])

    def _take(self, number: int) -> tuple[int, bytes] | None:
        key = f"{self._prefix}/{self._rank}/{number}"
        first = self._store.peek(key)
        if first is None:
            return None
        sender, more, body = first.split(b" ", 2)
        keys = [f"{key}/{index}" for index in range(int(more))]
        message = b"".join([body, *(self._store.peek(piece) or b"" for piece in keys)])
        for used in (key, *keys):
            self._store.drop(used)
        return int(sender), message
