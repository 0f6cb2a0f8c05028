"""Arrival and errors, through the group's key-value store.

A collective that times out names no rank and breaks its group for good, so no rank enters one until the store
says that all will. A *meeting* is one exchange, and has steps. At each step every rank leaves a note, and the
first verdict written stands for all: the leader's answer to the notes, a rank's failure, or a list of the ranks
that never came.
"""

from __future__ import annotations

import atexit
import contextlib
import json
import time
from collections.abc import Callable, Iterator
from typing import Any, Self, TypeVar

from steelyard.distributed.background import Job, pauses, repeating
from steelyard.distributed.transport import LostRankError, Store, Transport, first_line
from steelyard.errors import InputError, RankError

T = TypeVar("T")
Judge = Callable[[list[bytes]], bytes]

LEADER = 0
_GRACE = 10.0  # seconds to spend on a courtesy: posting a failure, or keeping the store up for those who read it
_LONGEST_CAUSE = 4000
_SHARED = "_steelyard_shared"  # on an exception: when it last ended a meeting, by group
_ADVICE = (
    "Every rank of the group must make this call, so it cannot sit under `if rank == 0`; for one rank's examples "
    "alone, pass local=True. Otherwise the rank was killed, is stuck, or is slow and needs a longer `timeout`"
)


class MismatchError(InputError, RankError):
    """The ranks came to one exchange with different calls or settings."""


def name_ranks(ranks: list[int]) -> str:
    """`rank 3`, or `rank 1, rank 2 and rank 5`, cut short where there are many."""
    names = [f"rank {rank}" for rank in ranks[:8]] + [f"{len(ranks) - 8} more"] * (len(ranks) > 8)
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def report_failure(transport: Transport, error: BaseException, topic: str, since: float | None) -> None:
    """Attend the next meeting only to fail it.

    One exception ends one meeting, however many `with` blocks it leaves: the other ranks, which it takes out of their
    own blocks too, will come to no more than that. So an exception that has ended one since `since` is left alone.
    """
    if vars(error).get(_SHARED, {}).get(transport.name, -1) < (since or 0):
        Meeting(transport, topic, _GRACE, since).__enter__().__exit__(type(error), error, None)


class Meeting:
    """This rank's part in the group's next exchange. An exception that leaves the `with` block reaches the others."""

    def __init__(self, transport: Transport, topic: str, timeout: float, since: float | None) -> None:
        self.transport = transport
        self._topic = topic
        self._timeout = timeout
        self._since = since
        self._name = f"rank {transport.members[transport.rank]}"
        self._number = 0
        self._step = 0
        self._ended = False  # a verdict has ended the meeting for all, or the store is gone
        self._store_error: BaseException | None = None

    def __enter__(self) -> Self:
        self._ask(self._take_turn)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is not None:
            vars(error).setdefault(_SHARED, {})[self.transport.name] = time.time()
        with contextlib.suppress(RankError):
            if error is not None and not self._ended:
                self._timeout = min(self._timeout, _GRACE)
                self._fail(error)
            self._leave(cleanly=error is None)

    def meet(self, note: bytes = b"", judge: Judge = lambda notes: b"") -> bytes:
        """Wait for every rank, and return what `judge` makes of their notes. Only the leader runs it."""

        def arrive(store: Store) -> None:
            store.put(self._key(self.transport.rank), note)
            store.add(self._key("came"), 1)

        self._ask(arrive)
        leads = self.transport.rank == LEADER
        for _ in self._patience():
            if leads and self._ask(lambda store: store.add(self._key("came"), 0)) == self.transport.size:
                return self._accept(self._verdict() or self._settle(self._judge(judge)))
            if verdict := self._verdict():
                return self._accept(verdict)
        return self._accept(self._settle(self._absence()))

    def move(self, work: Callable[[], None]) -> None:
        """Move one piece, and give up as soon as any rank has."""
        job = Job(work)
        for _ in self._patience(wait=job.wait):
            if job.done:
                break
            if verdict := self._verdict():
                self._accept(verdict)
            if self._ask(lambda store: store.peek(self._key("roll call"))):
                break
        try:
            job.result()
        except LostRankError as error:
            lost = f"rank {self.transport.members[error.rank]} was killed or cut off while data moved"
            self._accept(self._settle(_failure(f"{self._topic}: {lost} ({error.__cause__})")))
        except (RuntimeError, OSError, ValueError) as error:
            # The backend names no rank, so hold a roll call: the ranks that are alive notice it and answer.
            self._call_roll(f"moving data failed on {self._name}: {error}")
        self._ask(self._beat)

    def busy(self) -> contextlib.AbstractContextManager[None]:
        """A block of local work that may outlast the timeout, during which this rank shows that it is alive."""
        self._ask(self._beat)
        return repeating(lambda: self._beat(self.transport.store), min(1.0, self._timeout / 4))

    def _fail(self, error: BaseException) -> None:
        """End the meeting for every rank, with this rank's error as the cause."""
        cause = f"{type(error).__name__}: {error}".removesuffix(": ")[:_LONGEST_CAUSE]
        failure = _failure(f"{self._topic}: {self._name} failed with {cause}")
        if isinstance(error, MismatchError):  # no one rank's fault
            failure = _failure(str(error), "mismatch")
        while self._settle(failure).startswith(b"+"):
            self._step += 1  # the others have passed this step, so they are told at the next
        self._ended = True

    def _call_roll(self, problem: str) -> None:
        def answer(store: Store) -> None:
            if store.peek(self._key("roll call")) is None:
                store.put(self._key("roll call"), problem.encode()[:_LONGEST_CAUSE])
            store.put(self._key(self.transport.rank), b"")

        self._ask(answer)
        for _ in pauses(min(self._timeout, _GRACE) / 2):
            if verdict := self._verdict():
                self._accept(verdict)
        cause = (self._ask(lambda store: store.peek(self._key("roll call"))) or b"").decode(errors="replace")
        if absent := self._absent():
            cause = f"{name_ranks(absent)} was killed, stuck or cut off; {cause}"
        self._accept(self._settle(_failure(f"{self._topic}: {cause}")))

    def _take_turn(self, store: Store) -> None:
        # A meeting that gave up on this rank before its work began was a call that it never meant to make.
        while True:
            self._number = store.add(f"turn/{self.transport.rank}", 1)
            verdict = store.peek(self._key("verdict")) if self._since is not None else None
            if not verdict or json.loads(verdict[1:]).get("gave_up", float("inf")) > self._since:
                return

    def _judge(self, judge: Judge) -> bytes:
        with self.busy():
            notes = [note or b"" for note in self._ask(self._notes)]
            try:
                return b"+" + judge(notes)
            except InputError as error:
                self._settle(_failure(str(error), "mismatch" if isinstance(error, MismatchError) else "input"))
                self._ended = True
                raise

    def _absent(self) -> list[int]:
        notes = self._ask(self._notes)
        return [member for member, note in zip(self.transport.members, notes, strict=True) if note is None]

    def _absence(self) -> bytes:
        absent = self._absent()
        waited = f"{self._timeout:g} s"
        if absent and self._step == 0:
            message = f"{self._topic}: {name_ranks(absent)} never came; {self._name} waited {waited}. {_ADVICE}."
            return _failure(message, gave_up=time.time())
        silent = name_ranks(absent or [self.transport.members[LEADER]])
        return _failure(f"{self._topic}: {silent} came, then gave no sign for {waited}: killed, stuck or cut off")

    def _accept(self, verdict: bytes) -> bytes:
        if verdict.startswith(b"+"):
            self._step += 1
            return verdict[1:]
        self._ended = True
        failure = json.loads(verdict[1:])
        raise {"rank": RankError, "input": InputError, "mismatch": MismatchError}[failure["kind"]](failure["message"])

    def _settle(self, verdict: bytes) -> bytes:
        """Propose this step's verdict, and return the one that stands."""
        if self._ask(lambda store: store.add(self._key("claim"), 1)) == 1:
            self._ask(lambda store: store.put(self._key("verdict"), verdict))
            return verdict
        for _ in pauses(min(self._timeout, _GRACE)):
            if standing := self._verdict():
                return standing
        return _failure(f"{self._topic}: a rank was killed or cut off in the middle of the exchange")

    def _leave(self, *, cleanly: bool) -> None:
        def count_left(store: Store, amount: int = 0) -> int:
            return store.add(f"{self._number}/left", amount)

        def linger() -> None:
            with contextlib.suppress(RuntimeError, OSError):  # no thread can start at exit; the store is our own
                any(count_left(self.transport.store) == self.transport.size for _ in pauses(min(self._timeout, _GRACE)))

        self._ask(lambda store: count_left(store, 1))
        if cleanly and self.transport.rank == LEADER:
            # The store may end with this process, and the last verdict with it.
            if any(self._ask(count_left) == self.transport.size for _ in pauses(self._timeout)):
                self._ask(self._tidy)
        elif not cleanly and self.transport.hosts_store:
            _at_exit[:] = [linger]

    def _tidy(self, store: Store) -> None:
        for step in range(self._step):
            for name in (*range(self.transport.size), "came", "claim", "verdict"):
                store.drop(f"{self._number}/{step}/{name}")
        for name in ("left", "pulse"):
            store.drop(f"{self._number}/{name}")

    def _patience(self, wait: Callable[[float], object] = time.sleep) -> Iterator[None]:
        """Yield, with pauses, until no rank has shown progress for the length of the timeout."""
        pulse, heard = 0, time.monotonic()
        for _ in pauses(wait=wait):
            yield
            if (latest := self._ask(lambda store: store.add(f"{self._number}/pulse", 0))) != pulse:
                pulse, heard = latest, time.monotonic()
            elif time.monotonic() - heard >= self._timeout:
                return

    def _beat(self, store: Store) -> None:
        store.add(f"{self._number}/pulse", 1)

    def _notes(self, store: Store) -> list[bytes | None]:
        return [store.peek(self._key(rank)) for rank in range(self.transport.size)]

    def _verdict(self) -> bytes | None:
        return self._ask(lambda store: store.peek(self._key("verdict")))

    def _key(self, name: object) -> str:
        return f"{self._number}/{self._step}/{name}"

    def _ask(self, question: Callable[[Store], T]) -> T:
        """Use the store from another thread, since over a cut link its calls block far beyond our timeout."""
        if self._store_error is None:
            job = Job(lambda: question(self.transport.store))
            job.wait(max(self._timeout, 1.0))
            try:
                return job.result()
            except (TimeoutError, RuntimeError, OSError, ValueError) as error:
                self._store_error, self._ended = error, True
        raise RankError(
            f"{self._topic}: {self._name} lost the group's store, which rank 0 or its launcher hosts: rank 0 has "
            f"exited, was killed or is cut off ({first_line(self._store_error)}). If it only skipped this "
            "call: every rank must make it, or pass local=True."
        ) from self._store_error


def _failure(message: str, kind: str = "rank", **more: Any) -> bytes:
    return b"-" + json.dumps({"message": message, "kind": kind, **more}).encode()


# After a failure, the process that hosts the store stays a moment at exit, so that the others learn the cause.
_at_exit: list[Callable[[], None]] = []
atexit.register(lambda: [linger() for linger in _at_exit])
