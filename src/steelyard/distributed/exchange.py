"""One exchange of bytes between the ranks of a group. It ends on every rank, with a result or with the cause.

Small payloads travel through the store, with the messages of the rendezvous. Large ones move in bounded pieces through
the transport, once every rank has arrived and found room for them.

Arguments that the functions share:

- `payload` makes this rank's bytes. If it raises, that is raised here at once, and a RankError on the other ranks.
- `topic` names the call in messages. It and `agree` must be equal on all ranks, or all raise a MismatchError.
- `timeout` is the seconds to wait for the other ranks to arrive, and after that for any sign of progress.
- `since` is the `time.time()` at which this rank began the work that it now brings. An exchange that gave up on
  this rank before then is passed over, as a call it never meant to make. Otherwise the rank is late, and is told so.
"""

from __future__ import annotations

import collections
import contextlib
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from steelyard.arrays import Array
from steelyard.distributed.framing import Buffer, aligned, pack, unpack
from steelyard.distributed.outcomes import MismatchError, name_ranks
from steelyard.distributed.rendezvous import Rendezvous, report_failure
from steelyard.distributed.rendezvous_keys import LEADER
from steelyard.distributed.transport import find
from steelyard.errors import InputError

Allocate: TypeAlias = Callable[[int], Array]

PIECE_BYTES = 16 << 20  # the most that one move carries, over all ranks
_MESSAGE_BYTES = 32 << 10  # the most that one rank sends through the store,
_STORE_BYTES = 4 << 20  # and all ranks together; torch's store refuses values over 8 MiB


def position(group: Any = None) -> tuple[int, int]:
    """Return this process's rank in the group and the group's size, or (0, 1) without a process group."""
    transport = find(group)
    return (0, 1) if transport is None else (transport.rank, transport.size)


def members(group: Any = None) -> Sequence[int]:
    """Return the rank in the whole job of each member of the group, which is how messages name it."""
    transport = find(group)
    return [0] if transport is None else transport.members


def check_timeout(timeout: float) -> float:
    """Return the timeout, which must be a positive number of seconds."""
    if isinstance(timeout, bool) or not isinstance(timeout, int | float | np.number) or not timeout > 0:
        raise InputError(f"timeout must be a positive number of seconds, not {timeout!r}")
    return float(timeout)


def _in_memory(size: int) -> Array:
    return np.empty(size, np.uint8)


def gather(
    payload: Callable[[], Buffer],
    read: Callable[[list[memoryview]], Any] = list,
    *,
    topic: str,
    agree: str = "",
    group: Any = None,
    timeout: float = 600,
    to: int | None = None,
    since: float | None = None,
    allocate: Allocate = _in_memory,
) -> Any:
    """Return `read` of every rank's bytes in rank order: on all ranks, or on the group's rank `to` (None elsewhere).

    An error in `read` reaches every rank. `allocate(size)` gives the uint8 array that receives the bytes, which may be
    a mapped file.
    """
    transport = find(group)
    if transport is None or transport.size == 1:
        _check_destination(to, 1)
        return read([_view(payload()).data])
    with Rendezvous(transport, topic, check_timeout(timeout), since) as rendezvous:
        _check_destination(to, transport.size)
        call = topic if to is None else f"{topic}(to={to})"
        parts = _collect(rendezvous, _view(payload()), call, agree, to, allocate)
        with rendezvous.busy():
            result = None if parts is None else read(parts)
        rendezvous.meet()
        return result


def reduce(
    payload: Callable[[], Buffer],
    combine: Callable[[list[memoryview]], bytes],
    *,
    topic: str,
    agree: str = "",
    group: Any = None,
    timeout: float = 600,
    since: float | None = None,
) -> bytes:
    """Return what `combine` makes of every rank's bytes, on every rank. Only the group's rank 0 calls `combine`.

    `combine` may take longer than the timeout. An InputError in it is raised as one on every rank; anything else
    as itself on rank 0, and as a RankError elsewhere.
    """
    transport = find(group)
    if transport is None or transport.size == 1:
        return combine([_view(payload()).data])
    with Rendezvous(transport, topic, check_timeout(timeout), since) as rendezvous:
        parts = _collect(rendezvous, _view(payload()), topic, agree, LEADER, _in_memory)
        result = b""

        def reply(messages: list[bytes]) -> bytes:
            nonlocal result
            result = bytes(combine(parts or []))
            return pack(len(result), result if len(result) <= _MESSAGE_BYTES else b"")

        size, (attached,) = unpack(rendezvous.meet(reply=reply))
        if len(attached) == size:
            return bytes(attached)
        whole = _view(result) if transport.rank == LEADER else _in_memory(size)
        rendezvous.meet()
        _spread(rendezvous, whole)
        rendezvous.meet()
        return whole.tobytes()


def post_failure(error: BaseException, *, topic: str, group: Any = None, since: float | None = None) -> bool:
    """Report this rank's error at the coming exchange, so that the ranks that reach it raise RankError.

    Return whether there were other ranks to tell. This waits for none of them, and never raises.
    """
    with contextlib.suppress(Exception):
        transport = find(group)
        if transport is not None and transport.size > 1:
            report_failure(transport, error, topic, since)
            return True
    return False


def working_alone(error: Exception, group: Any = None) -> contextlib.AbstractContextManager[Any]:
    """Return a block for work that one rank does while the others wait. A collective in it raises `error`."""
    transport = find(group)
    return contextlib.nullcontext() if transport is None or transport.size == 1 else transport.working_alone(error)


def _collect(
    rendezvous: Rendezvous, mine: Array, call: str, agree: str, to: int | None, allocate: Allocate
) -> list[memoryview] | None:
    """Return every rank's bytes on the rank `to`, or on all ranks if that is None."""
    transport = rendezvous.transport
    small = min(_MESSAGE_BYTES, _STORE_BYTES // transport.size)
    attachments: list[memoryview] = []

    def reply(messages: list[bytes]) -> bytes:
        headers, buffers = zip(*map(unpack, messages), strict=True)
        calls, settings, sizes = zip(*headers, strict=True)
        _require_equal(calls, f"{call}: the ranks are in different calls", transport.members)
        _require_equal(settings, f"{call}: the ranks are configured differently", transport.members)
        if max(sizes) <= small:
            attachments.extend(attachment for (attachment,) in buffers)
        return pack(sizes) if to == LEADER else pack(sizes, *attachments)

    message = pack([call, agree, mine.size], mine if mine.size <= small else b"")
    sizes, attached = unpack(rendezvous.meet(message, reply))
    if max(sizes) > small:
        return _collect_pieces(rendezvous, mine, sizes, to, allocate)
    return (attachments or attached) if to in (None, transport.rank) else None


def _collect_pieces(
    rendezvous: Rendezvous, mine: Array, sizes: Sequence[int], to: int | None, allocate: Allocate
) -> list[memoryview] | None:
    """Do as `_collect` through the transport, once every receiver has found room."""
    transport = rendezvous.transport
    receives = to in (None, transport.rank)
    starts = [0, *itertools.accumulate(map(aligned, sizes))]
    whole = allocate(starts[-1]) if receives else _in_memory(0)
    places = [whole[start : start + size] for start, size in zip(starts, sizes, strict=False)]
    rendezvous.meet()
    root = LEADER if to is None else to
    width = max(PIECE_BYTES // transport.size, 1)
    for start in range(0, max(sizes), width):
        span = slice(start, start + width)
        into = [place[span] for place in places] if transport.rank == root else None
        rendezvous.move(functools.partial(transport.collect, mine[span], into, root, min(width, max(sizes) - start)))
    if to is None:
        for place, start, end in zip(places, starts, starts[1:], strict=False):
            whole[start + place.size : end] = 0  # or the gaps would carry whatever was in this memory before
        _spread(rendezvous, whole)
    return [place.data for place in places] if receives else None


def _spread(rendezvous: Rendezvous, whole: Array) -> None:
    for start in range(0, whole.size, PIECE_BYTES):
        rendezvous.move(functools.partial(rendezvous.transport.spread, whole[start : start + PIECE_BYTES], LEADER))


def _require_equal(texts: Sequence[str], problem: str, ranks: Sequence[int]) -> None:
    holders = collections.defaultdict(list)
    for member, text in zip(ranks, texts, strict=True):
        holders[text].append(member)
    if len(holders) == 1:
        return
    shared = sum(1 for _ in itertools.takewhile(lambda letters: len(set(letters)) == 1, zip(*holders, strict=False)))
    start = max(shared - 150, 0)  # show long texts from near where they part
    shown = [f"{name_ranks(holding)}: {_excerpt(text, start)}" for text, holding in list(holders.items())[:4]]
    raise MismatchError(f"{problem}; make them the same on every rank.\n  " + "\n  ".join(shown))


def _excerpt(text: str, start: int, length: int = 400) -> str:
    before = "..." if start else ""
    after = "..." if len(text) > start + length else ""
    return f"{before}{text[start : start + length]}{after}"


def _check_destination(to: int | None, size: int) -> None:
    if to is not None and (isinstance(to, bool) or not isinstance(to, int | np.integer) or not 0 <= to < size):
        raise InputError(f"to={to!r} is not a rank of the group, whose ranks are 0 to {size - 1}")


def _view(buffer: Buffer) -> Array:
    return np.frombuffer(buffer, np.uint8)
