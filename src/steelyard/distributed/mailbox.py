"""The two uses of a group's store that grow with its size: a message from every rank, and waiting for a key."""

from __future__ import annotations

from typing import Protocol

from steelyard.distributed.background import pauses


class KeyValueStore(Protocol):
    """A key-value store that every rank of a group reaches. No call waits for another rank."""

    def put(self, key: str, value: bytes) -> None: ...

    def peek(self, key: str) -> bytes | None:
        """Return the value, or None if nobody has put one yet."""

    def add(self, key: str, amount: int) -> int:
        """Add to a counter that starts at 0, atomically, and return its new value."""

    def drop(self, key: str) -> None: ...


class Mailbox:
    """Works on any store, with a key for each rank and by polling. A store that can do better has a subclass."""

    def __init__(self, store: KeyValueStore, size: int) -> None:
        self._store, self._size = store, size

    def post(self, key: str, rank: int, message: bytes) -> None:
        """Leave a rank's message under a key."""
        self._store.put(f"{key}/{rank}", message)

    def messages(self, key: str) -> list[bytes | None]:
        """Return each rank's message, or None where it has left none. The caller must have left its own."""
        return [self._store.peek(f"{key}/{rank}") for rank in range(self._size)]

    def clear(self, key: str) -> None:
        """Delete the messages under a key."""
        for rank in range(self._size):
            self._store.drop(f"{key}/{rank}")

    def wait(self, key: str) -> None:
        """Return once a value has been put at a key, however long that takes."""
        self.read(key)

    def read(self, key: str) -> bytes:
        """Wait for a value, and return it."""
        values = (self._store.peek(key) for _ in pauses(pollers=self._size))
        return next(value for value in values if value is not None)
