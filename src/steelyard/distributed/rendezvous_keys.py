"""What the ranks of a rendezvous write to their group's store, and read from it.

| Key | Holds |
|---|---|
| `number/RANK` | The number N of the rank's latest rendezvous |
| `N/STEP/messages`, `N/STEP/arrived` | The messages, and how many ranks beside the leader have left one |
| `N/STEP/ready` | What the leader waits for: the last of those has arrived, or the step has failed |
| `N/STEP/proposals`, `N/STEP/outcome` | The counter that picks the first outcome, and that outcome |
| `N/STEP/broken` | That the ranks must stop moving data, perhaps with the cause |
| `N/heartbeats` | How many signs of life the ranks have given |
| `N/left`, `N/closed` | How many ranks beside the leader have left, and that all have |
"""

from __future__ import annotations

from collections.abc import Callable

from steelyard.distributed.outcomes import gave_up_before, is_failure
from steelyard.distributed.transport import Transport

LEADER = 0


class RendezvousKeys:
    """One rank's use of the keys of the rendezvous `number`, at its current `step`. No call waits for another rank."""

    def __init__(self, transport: Transport) -> None:
        self._transport, self._store, self._mailbox = transport, transport.store, transport.mailbox
        self.number = self.step = 0

    def of_step(self, name: str) -> str:
        """Return one of the current step's keys."""
        return f"{self.number}/{self.step}/{name}"

    @property
    def closed(self) -> str:
        """The key that is put once all ranks beside the leader have left."""
        return f"{self.number}/closed"

    def peek(self, name: str) -> bytes | None:
        """Return the value of one of the current step's keys, or None if it has none yet."""
        return self._store.peek(self.of_step(name))

    def take_number(self, missed: int, since: float | None) -> None:
        """Find this rank's next rendezvous. One that gave up on it before `since` was never meant for it."""
        key = f"number/{self._transport.rank}"
        self.number = self._store.add(key, 1 + missed)
        while since is not None and (outcome := self.peek("outcome")) and gave_up_before(outcome, since):
            self.number = self._store.add(key, 1)

    def arrive(self, message: bytes) -> None:
        """Leave this rank's message. The last rank to do so wakes the leader."""
        self._mailbox.post(self.of_step("messages"), self._transport.rank, message)
        if self._transport.rank != LEADER and self._is_last_to_count(self.of_step("arrived")):
            self._store.put(self.of_step("ready"), b"")

    def mark_broken(self, cause: bytes) -> None:
        """Tell the other ranks to stop moving data, and leave a message to show that this rank is alive."""
        if self.peek("broken") is None:
            self._store.put(self.of_step("broken"), cause)
        self._mailbox.post(self.of_step("messages"), self._transport.rank, b"")

    def messages(self) -> list[bytes | None]:
        """Return each rank's message, or None where it has left none."""
        return self._mailbox.messages(self.of_step("messages"))

    def absent(self) -> list[int]:
        """Return the ranks that have left no message, by their numbers in the whole job."""
        members = self._transport.members
        return [member for member, message in zip(members, self.messages(), strict=True) if message is None]

    def propose(self, outcome: bytes | Callable[[], bytes]) -> bytes | None:
        """Write this step's outcome and return it. Return None if another rank was first."""
        if self._store.add(self.of_step("proposals"), 1) > 1:
            return None
        made = outcome() if callable(outcome) else outcome
        self._store.put(self.of_step("outcome"), made)
        if is_failure(made):  # the leader must stop waiting, and so must the ranks that move data
            self._store.put(self.of_step("ready"), b"")
            self._store.put(self.of_step("broken"), b"")
        return made

    def add_heartbeats(self, count: int) -> int:
        """Add to the heartbeats of all ranks, and return how many there have been."""
        return self._store.add(f"{self.number}/heartbeats", count)

    def leave(self, *, cleanly: bool) -> None:
        """Count out a rank that is not the leader. The last deletes the keys, unless they may hold an error."""
        if self._is_last_to_count(f"{self.number}/left"):
            if cleanly:
                self._drop_all()
            self._store.put(self.closed, b"")

    def _is_last_to_count(self, key: str) -> bool:
        return self._store.add(key, 1) == self._transport.size - 1

    def _drop_all(self) -> None:
        for step in range(self.step):
            self._mailbox.clear(f"{self.number}/{step}/messages")
            for name in ("arrived", "ready", "proposals", "outcome"):
                self._store.drop(f"{self.number}/{step}/{name}")
        for name in ("left", "heartbeats"):
            self._store.drop(f"{self.number}/{name}")
