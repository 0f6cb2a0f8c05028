"""The rendezvous of all ranks through the group's key-value store, which carries their arrival and their errors.

A collective that times out names no rank and breaks its group for good, so no rank enters one until the store shows
that all will. A rendezvous serves one exchange, and has steps. At each step every rank leaves a message. The first
*outcome* that is written then stands for all: the leader's reply to the messages, one rank's error, or a list of the
ranks that never came.
"""

from __future__ import annotations

import atexit
import contextlib
import math
import time
from collections.abc import Callable, Iterator
from typing import Any, Self, TypeVar

from steelyard.distributed.background import BackgroundCall, pauses
from steelyard.distributed.framing import pack, unpack
from steelyard.distributed.heartbeat import BEAT_SECONDS, Silence, heartbeat
from steelyard.distributed.transport import KeyValueStore, LostRankError, Transport, first_line
from steelyard.errors import InputError, RankError

T = TypeVar("T")

LEADER = 0
_GRACE_SECONDS = 10.0  # the most that is spent on reporting an error, or on keeping the store up for its readers
_LONGEST_CAUSE = 4000
_REPORTED = "_steelyard_reported"  # an attribute of an exception: when it last ended a rendezvous, by group
_ADVICE = (
    "Every rank of the group must make this call, so it cannot sit under `if rank == 0`; for one rank's examples "
    "alone, pass local=True. Otherwise the rank was killed, is stuck, or is slow and needs a longer `timeout`"
)


class MismatchError(InputError, RankError):
    """The ranks came to one exchange with different calls or settings."""


_ERRORS = {kind.__name__: kind for kind in (RankError, InputError, MismatchError)}


def name_ranks(ranks: list[int]) -> str:
    """Return `rank 3`, or `rank 1, rank 2 and rank 5`, cut short where there are many."""
    names = [f"rank {rank}" for rank in ranks[:8]]
    if len(ranks) > 8:
        names.append(f"{len(ranks) - 8} more")
    return names[0] if len(names) == 1 else f"{', '.join(names[:-1])} and {names[-1]}"


def report_failure(transport: Transport, error: BaseException, topic: str, since: float | None) -> None:
    """Report this rank's error at the next rendezvous, so that the other ranks raise it too.

    An exception may leave several `with` blocks, but it takes the other ranks out of all of theirs at one rendezvous.
    So an exception that has ended a rendezvous after `since` is not reported again.
    """
    if vars(error).get(_REPORTED, {}).get(transport.name, -1) < (since or 0):
        Rendezvous(transport, topic, _GRACE_SECONDS, since).__enter__().__exit__(type(error), error, None)


class Rendezvous:
    """This rank's part in the group's next exchange. An exception that leaves the `with` block reaches the others."""

    def __init__(self, transport: Transport, topic: str, timeout: float, since: float | None) -> None:
        self.transport = transport
        self._topic = topic
        self._timeout = timeout
        self._since = since
        self._name = f"rank {transport.members[transport.rank]}"
        self._number = 0
        self._step = 0
        self._ended = False  # an error has ended it for all ranks, or the store is gone
        self._store_error: BaseException | None = None

    def __enter__(self) -> Self:
        self._with_store(self._take_number)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is not None:
            vars(error).setdefault(_REPORTED, {})[self.transport.name] = time.time()
        with contextlib.suppress(RankError):
            if error is not None and not self._ended:
                self._timeout = self._grace
                self._fail(error)
            self._leave(cleanly=error is None)

    def meet(self, message: bytes = b"", reply: Callable[[list[bytes]], bytes] = lambda messages: b"") -> memoryview:
        """Wait for every rank, and return what `reply` makes of their messages. Only the leader calls `reply`."""

        def arrive(store: KeyValueStore) -> None:
            store.put(self._key(self.transport.rank), message)
            store.add(self._key("arrived"), 1)

        self._with_store(arrive)
        for _ in self._until_silence():
            if self.transport.rank == LEADER and self._count(self._key("arrived")) == self.transport.size:
                return self._accept(self._peek("outcome") or self._propose(self._reply(reply)))
            if outcome := self._peek("outcome"):
                return self._accept(outcome)
        return self._accept(self._propose(self._timeout_failure()))

    def move(self, work: Callable[[], None]) -> None:
        """Move one piece of bulk data by calling `work`, and give up as soon as any rank has."""
        call = BackgroundCall(work)
        for _ in self._until_silence(wait=call.wait):
            if call.done:
                break
            if outcome := self._peek("outcome"):
                self._accept(outcome)
            if self._peek("broken"):
                break
        try:
            call.result()
        except LostRankError as error:
            lost = f"rank {self.transport.members[error.rank]} was killed or cut off while data moved"
            self._accept(self._propose(_failure(f"{self._topic}: {lost} ({error.__cause__})")))
        except (RuntimeError, OSError, ValueError) as error:
            self._raise_for_lost_ranks(f"moving data failed on {self._name}: {error}")
        self._with_store(self._beat)

    def busy(self) -> contextlib.AbstractContextManager[None]:
        """Return a block in which this rank gives heartbeats, for local work that may outlast the timeout."""
        self._with_store(self._beat)
        return heartbeat(lambda: self._beat(self.transport.store), min(BEAT_SECONDS, self._timeout / 4))

    @property
    def _grace(self) -> float:
        return min(self._timeout, _GRACE_SECONDS)

    def _take_number(self, store: KeyValueStore) -> None:
        """Find this rank's next rendezvous. One that gave up on it before its work began was never meant for it."""
        while True:
            self._number = store.add(f"number/{self.transport.rank}", 1)
            outcome = store.peek(self._key("outcome")) if self._since is not None else None
            if not outcome or unpack(outcome)[0].get("gave_up", math.inf) > self._since:
                return

    def _reply(self, reply: Callable[[list[bytes]], bytes]) -> bytes:
        """Return the leader's outcome of this step. An InputError in `reply` becomes one on every rank."""
        with self.busy():
            messages = [message or b"" for message in self._with_store(self._messages)]
            try:
                return pack({}, reply(messages))
            except InputError as error:
                self._propose(_failure(str(error), MismatchError if isinstance(error, MismatchError) else InputError))
                self._ended = True
                raise

    def _propose(self, outcome: bytes) -> bytes:
        """Propose this step's outcome, and return the one that stands."""
        if self._with_store(lambda store: store.add(self._key("proposals"), 1)) == 1:
            self._with_store(lambda store: store.put(self._key("outcome"), outcome))
            return outcome
        for _ in pauses(self._grace):
            if standing := self._peek("outcome"):
                return standing
        return _failure(f"{self._topic}: a rank was killed or cut off in the middle of the exchange")

    def _accept(self, outcome: bytes) -> memoryview:
        """Go on to the next step and return the leader's reply, or raise the error that the outcome holds."""
        failure, reply = unpack(outcome)
        if failure:
            self._ended = True
            raise _ERRORS[failure["error"]](failure["message"])
        self._step += 1
        return reply[0]

    def _fail(self, error: BaseException) -> None:
        """End the rendezvous for every rank, with this rank's error as the cause."""
        cause = f"{type(error).__name__}: {error}".removesuffix(": ")[:_LONGEST_CAUSE]
        failure = _failure(f"{self._topic}: {self._name} failed with {cause}")
        if isinstance(error, MismatchError):  # which is no single rank's fault
            failure = _failure(str(error), MismatchError)
        while not unpack(self._propose(failure))[0]:
            self._step += 1  # the others have passed this step, so they are told at the next
        self._ended = True

    def _raise_for_lost_ranks(self, problem: str) -> None:
        """Find the ranks behind a failure that names none: every rank that is alive sees the flag and answers."""

        def answer(store: KeyValueStore) -> None:
            if store.peek(self._key("broken")) is None:
                store.put(self._key("broken"), problem.encode()[:_LONGEST_CAUSE])
            store.put(self._key(self.transport.rank), b"")

        self._with_store(answer)
        for _ in pauses(self._grace / 2):
            if outcome := self._peek("outcome"):
                self._accept(outcome)
        cause = (self._peek("broken") or b"").decode(errors="replace")
        if absent := self._absent():
            cause = f"{name_ranks(absent)} was killed, stuck or cut off; {cause}"
        self._accept(self._propose(_failure(f"{self._topic}: {cause}")))

    def _timeout_failure(self) -> bytes:
        absent = self._absent()
        waited = f"{self._timeout:g} s"
        if absent and self._step == 0:
            message = f"{self._topic}: {name_ranks(absent)} never came; {self._name} waited {waited}. {_ADVICE}."
            return _failure(message, gave_up=time.time())
        silent = name_ranks(absent or [self.transport.members[LEADER]])
        return _failure(f"{self._topic}: {silent} came, then gave no sign for {waited}: killed, stuck or cut off")

    def _leave(self, *, cleanly: bool) -> None:
        """Leave the rendezvous. The store may end with the leader, which therefore waits for the others to leave."""
        left, size = f"{self._number}/left", self.transport.size

        def linger() -> None:
            with contextlib.suppress(RuntimeError, OSError):  # no thread can start at exit; the store is our own
                any(self.transport.store.add(left, 0) == size for _ in pauses(self._grace))

        self._with_store(lambda store: store.add(left, 1))
        if cleanly and self.transport.rank == LEADER:
            if any(self._count(left) == size for _ in pauses(self._timeout)):
                self._with_store(self._drop_keys)
        elif not cleanly and self.transport.hosts_store:
            _at_exit[:] = [linger]

    def _drop_keys(self, store: KeyValueStore) -> None:
        for step in range(self._step):
            for name in (*range(self.transport.size), "arrived", "proposals", "outcome"):
                store.drop(f"{self._number}/{step}/{name}")
        for name in ("left", "heartbeats"):
            store.drop(f"{self._number}/{name}")

    def _until_silence(self, wait: Callable[[float], object] = time.sleep) -> Iterator[None]:
        """Yield, with pauses, until no rank has given a heartbeat for the length of the timeout."""
        beats, silence = 0, Silence(self._timeout)
        for _ in pauses(wait=wait):
            yield
            if (latest := self._count(f"{self._number}/heartbeats")) != beats:
                beats = latest
                silence.reset(self._timeout)
            elif silence.is_too_long():
                return

    def _beat(self, store: KeyValueStore) -> None:
        store.add(f"{self._number}/heartbeats", 1)

    def _messages(self, store: KeyValueStore) -> list[bytes | None]:
        return [store.peek(self._key(rank)) for rank in range(self.transport.size)]

    def _absent(self) -> list[int]:
        messages = self._with_store(self._messages)
        return [member for member, message in zip(self.transport.members, messages, strict=True) if message is None]

    def _peek(self, name: str) -> bytes | None:
        return self._with_store(lambda store: store.peek(self._key(name)))

    def _count(self, key: str) -> int:
        return self._with_store(lambda store: store.add(key, 0))

    def _key(self, name: object) -> str:
        return f"{self._number}/{self._step}/{name}"

    def _with_store(self, use: Callable[[KeyValueStore], T]) -> T:
        """Use the store from another thread, since over a cut link its calls block far beyond our timeout."""
        if self._store_error is None:
            call = BackgroundCall(lambda: use(self.transport.store))
            call.wait(max(self._timeout, 1.0))
            try:
                return call.result()
            except (TimeoutError, RuntimeError, OSError, ValueError) as error:
                self._store_error, self._ended = error, True
        raise RankError(
            f"{self._topic}: {self._name} lost the group's store, which rank 0 or its launcher hosts: rank 0 has "
            f"exited, was killed or is cut off ({first_line(self._store_error)}). If it only skipped this "
            "call: every rank must make it, or pass local=True."
        ) from self._store_error


def _failure(message: str, kind: type[Exception] = RankError, **more: Any) -> bytes:
    """Return the outcome that raises this error on every rank."""
    return pack({"message": message, "error": kind.__name__, **more})


# After a failure, the process that hosts the store stays a moment at exit, so that the others learn the cause.
_at_exit: list[Callable[[], None]] = []
atexit.register(lambda: [linger() for linger in _at_exit])
