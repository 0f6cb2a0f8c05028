"""How a step of a rendezvous ends for all ranks: with the leader's reply, or with an error."""

from __future__ import annotations

import math
from typing import Any

from steelyard.distributed.framing import pack, unpack
from steelyard.errors import InputError, RankError


class MismatchError(InputError, RankError):
    """The ranks came to one exchange with different calls or settings."""


_ERRORS = {kind.__name__: kind for kind in (RankError, InputError, MismatchError)}


def success(reply: bytes = b"") -> bytes:
    """Return the outcome that gives this reply to every rank."""
    return pack({}, reply)


def failure(message: str, kind: type[Exception] = RankError, **more: Any) -> bytes:
    """Return the outcome that raises this error on every rank."""
    return pack({"message": message, "error": kind.__name__, **more})


def is_failure(outcome: bytes) -> bool:
    return bool(unpack(outcome)[0])


def gave_up_before(outcome: bytes, moment: float) -> bool:
    """Return whether this is the outcome of ranks that had stopped waiting for the others by this `time.time()`."""
    return bool(unpack(outcome)[0].get("gave_up", math.inf) <= moment)


def reply_of(outcome: bytes) -> memoryview:
    """Return the leader's reply, or raise the error that the outcome holds."""
    error, reply = unpack(outcome)
    if error:
        raise _ERRORS[error["error"]](error["message"])
    return reply[0]


def name_ranks(ranks: list[int]) -> str:
    """Return `rank 3`, or `rank 1, rank 2 and rank 5`, cut short where there are many."""
    names = [f"rank {rank}" for rank in ranks[:8]]
    if len(ranks) > 8:
        names.append(f"{len(ranks) - 8} more")
    return names[0] if len(names) == 1 else f"{', '.join(names[:-1])} and {names[-1]}"
