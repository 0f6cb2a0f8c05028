"""The rendezvous of all ranks through the group's key-value store, which carries their arrival and their errors.

A collective that times out names no rank and breaks its group for good, so no rank enters one until the store shows
that all will. A rendezvous serves one exchange, and has steps. At each step every rank leaves a message. The first
*outcome* that is written then stands for all: the leader's reply to the messages, one rank's error, or a list of the
ranks that never came. This module has the waits and their limits, and `rendezvous_keys` has what is stored.
"""

from __future__ import annotations

import atexit
import contextlib
import math
import time
from collections.abc import Callable, Iterator
from typing import Any, Self

from steelyard.distributed.background import BackgroundCall, pauses
from steelyard.distributed.guarded_store import GuardedStore
from steelyard.distributed.heartbeat import BEAT_SECONDS, Silence, heartbeat
from steelyard.distributed.outcomes import MismatchError, failure, is_failure, name_ranks, reply_of, success
from steelyard.distributed.rendezvous_keys import LEADER, RendezvousKeys
from steelyard.distributed.transport import LostRankError, Transport
from steelyard.errors import InputError, RankError

_GRACE_SECONDS = 10.0  # the most that is spent on reporting an error, or on keeping the store up for its readers
_LONGEST_CAUSE = 4000
_POLLS_A_SECOND = 500  # from all ranks together, while data moves
_LOOKS = 8  # how often in each timeout a waiting rank asks the store for heartbeats
_REPORTED = "_steelyard_reported"  # an attribute of an exception: when it last ended a rendezvous, by group
_ADVICE = (
    "Every rank of the group must make this call, so it cannot sit under `if rank == 0`; for one rank's examples "
    "alone, pass local=True. Otherwise the rank was killed, is stuck, or is slow and needs a longer `timeout`"
)


def report_failure(transport: Transport, error: BaseException, topic: str, since: float | None) -> None:
    """Report this rank's error at the next rendezvous, so that the other ranks raise it too.

    An exception may leave several `with` blocks, but it takes the other ranks out of all of theirs at one rendezvous.
    So an exception that has ended a rendezvous after `since` is not reported again.
    """
    if vars(error).get(_REPORTED, {}).get(transport.name, -1) < (since or 0):
        _mark_reported(error, transport)
        Rendezvous(transport, topic, _GRACE_SECONDS, since).__enter__().__exit__(type(error), error, None)


def _mark_reported(error: BaseException, transport: Transport) -> None:
    vars(error).setdefault(_REPORTED, {})[transport.name] = time.time()


class Rendezvous:
    """This rank's part in the group's next exchange. An exception that leaves the `with` block reaches the others."""

    def __init__(self, transport: Transport, topic: str, timeout: float, since: float | None) -> None:
        self.transport = transport
        self._topic = topic
        self._timeout = timeout
        self._since = since
        self._name = f"rank {transport.members[transport.rank]}"
        self._keys = RendezvousKeys(transport)
        self._ended = False  # whether an error has ended it for all ranks
        self._store = GuardedStore(f"{topic}: {self._name}", timeout)
        self._beat_seconds, self._last_beat = min(BEAT_SECONDS, timeout / 4), time.monotonic()

    def __enter__(self) -> Self:
        missed = self._join_attempt()
        self._store.use(lambda: self._keys.take_number(missed, self._since))
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is not None:
            _mark_reported(error, self.transport)
        with contextlib.suppress(RankError):
            if error is not None and not self._ended:
                self._timeout = self._store.timeout = self._grace
                self._fail(error)
            self._leave(cleanly=error is None)
        self._store.close()

    def meet(self, message: bytes | None = None, reply: Callable[[list[bytes]], bytes] | None = None) -> memoryview:
        """Wait for every rank, and return what `reply` makes of their messages. Only the leader calls `reply`.

        Either all ranks bring a message or none does, and then `reply` gets an empty list.
        """
        self._store.use(lambda: self._keys.arrive(message or b""))
        if self.transport.rank == LEADER:
            call: BackgroundCall[Any] = self._store.start_wait(self.transport.mailbox.wait, self._keys.of_step("ready"))
        else:
            call = self._store.start_wait(self.transport.mailbox.read, self._keys.of_step("outcome"))
        if not any(call.done for _ in self._until_silence(call)):
            return self._accept(self._propose(self._timeout_failure))
        outcome = self._store.result(call)
        if self.transport.rank != LEADER:
            return self._accept(outcome)
        if reply is None:
            return self._accept(self._propose(success()))
        return self._accept(self._peek("outcome") or self._propose(self._reply(reply, message is not None)))

    def move(self, work: Callable[[], None]) -> None:
        """Move one piece of bulk data by calling `work`, and give up soon after any rank has."""
        call = BackgroundCall(work)
        # Each look at the store is one request from every rank, so large groups look less often.
        pause = min(max(self._beat_seconds, self.transport.size / _POLLS_A_SECOND), self._grace / 4)
        for _ in self._until_silence(call, pause):
            if call.done or self._peek("broken") is not None:
                break
        if not call.done and (outcome := self._peek("outcome")):
            self._accept(outcome)
        try:
            call.result()
        except LostRankError as error:
            lost = f"rank {self.transport.members[error.rank]} was killed or cut off while data moved"
            self._accept(self._propose(failure(f"{self._topic}: {lost} ({error.__cause__})")))
        except (RuntimeError, OSError, ValueError) as error:
            self._raise_for_lost_ranks(f"moving data failed on {self._name}: {error}")
        if time.monotonic() - self._last_beat >= self._beat_seconds:
            self._store.use(self._beat)

    def busy(self) -> contextlib.AbstractContextManager[None]:
        """Return a block in which this rank gives heartbeats, for local work that may outlast the timeout."""
        return heartbeat(self._beat, self._beat_seconds)

    @property
    def _grace(self) -> float:
        return min(self._timeout, _GRACE_SECONDS)

    def _join_attempt(self) -> int:
        """Wait until the keys of earlier attempts can be told from ours. Return the exchanges missed until then."""
        attempt = self.transport.attempt
        if attempt is None:
            return 0
        attempt.missed += 1
        polls = pauses(self._timeout, pollers=self.transport.size)
        if not any(self._store.use(attempt.join) for _ in polls):
            raise RankError(self._never_came([self.transport.members[attempt.founder]]))
        missed, attempt.missed = attempt.missed - 1, 0
        return missed

    def _reply(self, reply: Callable[[list[bytes]], bytes], with_messages: bool) -> bytes:
        """Return the leader's outcome of this step. An InputError in `reply` becomes one on every rank."""
        if self._keys.step == 0:  # the first rank to arrive may have used up nearly all of its timeout
            self._store.use(self._beat)
        with self.busy():
            messages = [message or b"" for message in self._store.use(self._keys.messages)] if with_messages else []
            try:
                return success(reply(messages))
            except InputError as error:
                self._propose(failure(str(error), MismatchError if isinstance(error, MismatchError) else InputError))
                self._ended = True
                raise

    def _propose(self, outcome: bytes | Callable[[], bytes]) -> bytes:
        """Propose this step's outcome, and return the one that stands.

        An outcome that is costly to make is given as a function, which only the first rank to propose one calls.
        """
        if standing := self._store.use(lambda: self._keys.propose(outcome)):
            return standing
        for _ in pauses(self._grace, pollers=self.transport.size):
            if standing := self._peek("outcome"):
                return standing
        return failure(f"{self._topic}: a rank was killed or cut off in the middle of the exchange")

    def _accept(self, outcome: bytes) -> memoryview:
        """Go on to the next step and return the leader's reply, or raise the error that the outcome holds."""
        self._ended = is_failure(outcome)
        reply = reply_of(outcome)
        self._keys.step += 1
        return reply

    def _fail(self, error: BaseException) -> None:
        """End the rendezvous for every rank, with this rank's error as the cause."""
        cause = f"{type(error).__name__}: {error}".removesuffix(": ")[:_LONGEST_CAUSE]
        outcome = failure(f"{self._topic}: {self._name} failed with {cause}")
        if isinstance(error, MismatchError):  # which is no single rank's fault
            outcome = failure(str(error), MismatchError)
        while not is_failure(self._propose(outcome)):
            self._keys.step += 1  # the others have passed this step, so they are told at the next
        self._ended = True

    def _raise_for_lost_ranks(self, problem: str) -> None:
        """Find the ranks behind a failure that names none: every rank that is alive sees the flag and answers."""

        def blame() -> bytes:
            cause = (self._keys.peek("broken") or b"").decode(errors="replace")
            if absent := self._keys.absent():
                cause = f"{name_ranks(absent)} was killed, stuck or cut off; {cause}"
            return failure(f"{self._topic}: {cause}")

        self._store.use(lambda: self._keys.mark_broken(problem.encode()[:_LONGEST_CAUSE]))
        for _ in pauses(self._grace / 2, pollers=self.transport.size):
            if outcome := self._peek("outcome"):
                self._accept(outcome)
        self._accept(self._propose(blame))

    def _timeout_failure(self) -> bytes:
        absent = self._keys.absent()
        if absent and self._keys.step == 0:
            return failure(self._never_came(absent), gave_up=time.time())
        silent = name_ranks(absent or [self.transport.members[LEADER]])
        return failure(
            f"{self._topic}: {silent} came, then gave no sign for {self._timeout:g} s: killed, stuck or cut off"
        )

    def _never_came(self, absent: list[int]) -> str:
        return f"{self._topic}: {name_ranks(absent)} never came; {self._name} waited {self._timeout:g} s. {_ADVICE}."

    def _leave(self, *, cleanly: bool) -> None:
        """Leave the rendezvous. The store may end with the leader, which therefore waits for the others to leave."""
        store, closed = self.transport.store, self._keys.closed

        def linger() -> None:
            with contextlib.suppress(RuntimeError, OSError):  # no thread can start at exit; the store is our own
                any(store.peek(closed) is not None for _ in pauses(self._grace))

        if self.transport.rank != LEADER:
            self._store.use(lambda: self._keys.leave(cleanly=cleanly))
        elif cleanly:
            call = self._store.start_wait(self.transport.mailbox.wait, closed)
            call.wait(self._timeout)
            # If a rank has died since the last outcome, the key is put only to end the wait.
            self._store.use(lambda: store.drop(closed) if call.done else store.put(closed, b""))
        if not cleanly and self.transport.hosts_store:
            _at_exit[:] = [linger]

    def _until_silence(self, call: BackgroundCall[Any], pause: float = math.inf) -> Iterator[None]:
        """Yield when a call ends, and after each `pause` until then. Stop if no rank gives a heartbeat in time."""
        beats, silence, next_look = 0, Silence(self._timeout), Silence(self._timeout / _LOOKS)
        due = time.monotonic() + pause
        while True:
            call.wait(self._beat_seconds)
            if call.done or time.monotonic() >= due:
                yield
                due = time.monotonic() + pause
            expired = silence.is_too_long()
            if expired or next_look.is_too_long():
                next_look.reset(next_look.limit)
                if (latest := self._store.use(lambda: self._keys.add_heartbeats(0))) != beats:
                    beats = latest
                    silence.reset(self._timeout)
                elif expired:
                    return

    def _beat(self) -> None:
        self._last_beat = time.monotonic()
        self._keys.add_heartbeats(1)

    def _peek(self, name: str) -> bytes | None:
        return self._store.use(lambda: self._keys.peek(name))


# After a failure, the process that hosts the store stays a moment at exit, so that the others learn the cause.
_at_exit: list[Callable[[], None]] = []
atexit.register(lambda: [linger() for linger in _at_exit])
