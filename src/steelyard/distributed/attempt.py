"""Telling this attempt of a job from earlier ones, in a store that outlives a restart, as torchrun's does.

Nothing in the environment names an attempt: each of torchrun's agents counts only the restarts that its own workers
caused. So the first rank that uses the store, the *founder*, leaves a random name there, which then prefixes every key.
The name that another rank finds may be that of a dead attempt. It trusts the name only once the founder has answered a
request that it made itself. After a restart, the process with the founder's rank knows that the name is not its own,
and replaces it.
"""

from __future__ import annotations

import secrets
import threading
from typing import Any

from steelyard.distributed.background import BackgroundCall, pauses


class Attempt:
    """One process's view of the attempt that a group is in. `store` is the group's torch store.

    Attributes:
        name: the attempt's name, which may be used once `join` has returned True.
        founder: the rank in the group that chose the name.
        missed: the exchanges that this rank gave up before it had joined.
    """

    def __init__(self, store: Any, rank: int, size: int) -> None:
        self.name, self.founder, self.missed = "", 0, 0
        self._store, self._rank, self._size = store, rank, size
        self._own_name = f"{rank}-{secrets.token_hex(8)}"
        self._request = 0
        self._joined = False
        self._answering: BackgroundCall[None] | None = None
        self._closed = threading.Event()

    def join(self) -> bool:
        """Take the next step toward agreeing on the name, without waiting, and return whether it is agreed."""
        if self._joined:
            return True
        key = f"steelyard/attempt of {self._size} ranks"  # after a change of size, the founder's rank may be gone
        name = self._store.compare_set(key, "", self._own_name).decode()
        self.founder = int(name.partition("-")[0])
        if self.founder == self._rank:
            self.name, self._joined = self._own_name, True
            self._store.set(key, self.name)
            self._answering = BackgroundCall(self._answer)
        else:
            if name != self.name:
                self.name = name
                self._request = self._add("requests", 1)
            self._joined = self._add("answers", 0) >= self._request
        return self._joined

    def close(self, linger: float = 10.0) -> None:
        """Stop answering. A founder whose first exchange failed stays a moment, so that the others learn the cause."""
        if self._answering is not None:
            self._answering.wait(linger)
            self._closed.set()
            self._answering.wait(1.0)

    def _answer(self) -> None:
        answers = 0
        for _ in pauses(wait=self._closed.wait, pollers=self._size):
            if self._closed.is_set():
                return
            if (requests := self._add("requests", 0)) > answers:
                answers = self._add("answers", requests - answers)
            if answers >= self._size - 1:
                return

    def _add(self, counter: str, amount: int) -> int:
        return int(self._store.add(f"steelyard/{self.name}/{counter}", amount))
