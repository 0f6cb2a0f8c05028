"""One exchange of bytes between the ranks of a group. It ends on every rank, with a result or with the cause.

Small payloads travel with the notes of arrival, through the store. Large ones move in bounded pieces through the
transport, once every rank has arrived and found room for them.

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
import json
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from steelyard.arrays import Array
from steelyard.distributed.meeting import LEADER, Meeting, MismatchError, name_ranks, report_failure
from steelyard.distributed.transport import find
from steelyard.errors import InputError

Buffer: TypeAlias = Any  # bytes, memoryview, pyarrow.Buffer: anything contiguous that has the buffer protocol
Allocate: TypeAlias = Callable[[int], Array]

PIECE_BYTES = 16 << 20  # the most that one move carries, over all ranks
_NOTE_BYTES = 32 << 10  # the most that one rank sends through the store,
_STORE_BYTES = 4 << 20  # and all ranks together; torch's store refuses values over 8 MiB
_ALIGNMENT = 64  # Arrow reads in place only what is aligned


def position(group: Any = None) -> tuple[int, int]:
    """This process's rank in the group, and the group's size; (0, 1) without a process group."""
    transport = find(group)
    return (0, 1) if transport is None else (transport.rank, transport.size)


def members(group: Any = None) -> Sequence[int]:
    """The rank in the whole job of each member of the group, which is how messages name it."""
    transport = find(group)
    return [0] if transport is None else transport.members


def check_timeout(timeout: float) -> float:
    """The timeout, if it is a positive number of seconds."""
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
    """`read` of every rank's bytes in rank order: on all ranks, or on the group's rank `to` with None elsewhere.

    An error in `read` reaches every rank. `allocate(size)` gives the uint8 array that receives the bytes, which may be
    a mapped file.
    """
    transport = find(group)
    if transport is None or transport.size == 1:
        _check_destination(to, 1)
        return read([_view(payload()).data])
    with Meeting(transport, topic, check_timeout(timeout), since) as meeting:
        _check_destination(to, transport.size)
        call = topic if to is None else f"{topic}(to={to})"
        parts = _bring(meeting, _view(payload()), call, agree, to, allocate)
        with meeting.busy():
            result = None if parts is None else read(parts)
        meeting.meet()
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
    """What `combine` makes of every rank's bytes, on every rank. Only the group's rank 0 receives and combines them.

    `combine` may take longer than the timeout. An InputError in it is raised as one on every rank; anything else
    as itself on rank 0, and as a RankError elsewhere.
    """
    transport = find(group)
    if transport is None or transport.size == 1:
        return combine([_view(payload()).data])
    with Meeting(transport, topic, check_timeout(timeout), since) as meeting:
        parts = _bring(meeting, _view(payload()), topic, agree, LEADER, _in_memory)
        result = b""

        def judge(notes: list[bytes]) -> bytes:
            nonlocal result
            result = bytes(combine(parts or []))
            return _pack(len(result), result if len(result) <= _NOTE_BYTES else b"")

        size, attached = _unpack(meeting.meet(judge=judge))
        if len(attached) == size:
            return bytes(attached)
        whole = _view(result) if transport.rank == LEADER else _in_memory(size)
        meeting.meet()
        _spread(meeting, whole)
        meeting.meet()
        return whole.tobytes()


def post_failure(error: BaseException, *, topic: str, group: Any = None, since: float | None = None) -> bool:
    """Take this rank's part in the coming exchange by failing it: the ranks that reach it raise RankError.

    Returns whether there were other ranks to tell. Waits for none of them, and never raises.
    """
    with contextlib.suppress(Exception):
        transport = find(group)
        if transport is not None and transport.size > 1:
            report_failure(transport, error, topic, since)
            return True
    return False


def _bring(
    meeting: Meeting, mine: Array, call: str, agree: str, to: int | None, allocate: Allocate
) -> list[memoryview] | None:
    transport = meeting.transport
    small = min(_NOTE_BYTES, _STORE_BYTES // transport.size)
    attachments: list[memoryview] = []

    def judge(notes: list[bytes]) -> bytes:
        headers, attachments[:] = zip(*map(_unpack, notes), strict=True)
        calls, settings, sizes = zip(*headers, strict=True)
        _require_equal(calls, f"{call}: the ranks are in different calls", transport.members)
        _require_equal(settings, f"{call}: the ranks are configured differently", transport.members)
        return _pack(sizes, b"".join(attachments) if max(sizes) <= small and to != LEADER else b"")

    note = _pack([call, agree, mine.size], mine.tobytes() if mine.size <= small else b"")
    sizes, attached = _unpack(meeting.meet(note, judge))
    receives = to is None or to == transport.rank
    if max(sizes) <= small:
        if receives and not attachments:
            attachments = [
                attached[end - size : end] for size, end in zip(sizes, itertools.accumulate(sizes), strict=True)
            ]
        return [memoryview(bytes(part)) for part in attachments] if receives else None

    starts = [0, *itertools.accumulate(size + -size % _ALIGNMENT for size in sizes)]
    whole = allocate(starts[-1]) if receives else _in_memory(0)
    places = [whole[start : start + size] for start, size in zip(starts, sizes, strict=False)]
    meeting.meet()
    root = LEADER if to is None else to
    width = max(PIECE_BYTES // transport.size, 1)
    for start in range(0, max(sizes), width):
        span = slice(start, start + width)
        into = [place[span] for place in places] if transport.rank == root else None
        meeting.move(functools.partial(transport.collect, mine[span], into, root, min(width, max(sizes) - start)))
    if to is None:
        for place, start, end in zip(places, starts, starts[1:], strict=False):
            whole[start + place.size : end] = 0  # or the gaps would carry whatever was in this memory before
        _spread(meeting, whole)
    return [place.data for place in places] if receives else None


def _spread(meeting: Meeting, whole: Array) -> None:
    for start in range(0, whole.size, PIECE_BYTES):
        meeting.move(functools.partial(meeting.transport.spread, whole[start : start + PIECE_BYTES], LEADER))


def _require_equal(texts: Sequence[str], problem: str, ranks: Sequence[int]) -> None:
    holders = collections.defaultdict(list)
    for member, text in zip(ranks, texts, strict=True):
        holders[text].append(member)
    if len(holders) == 1:
        return
    shared = sum(1 for _ in itertools.takewhile(lambda letters: len(set(letters)) == 1, zip(*holders, strict=False)))
    start = max(shared - 150, 0)  # show long texts from near where they part
    shown = [
        f"{name_ranks(holding)}: {'...' * (start > 0)}{text[start : start + 400]}{'...' * (len(text) > start + 400)}"
        for text, holding in itertools.islice(holders.items(), 4)
    ]
    raise MismatchError(f"{problem}; make them the same on every rank.\n  " + "\n  ".join(shown))


def _check_destination(to: int | None, size: int) -> None:
    if to is not None and (isinstance(to, bool) or not isinstance(to, int | np.integer) or not 0 <= to < size):
        raise InputError(f"to={to!r} is not a rank of the group, whose ranks are 0 to {size - 1}")


def _view(buffer: Buffer) -> Array:
    return np.frombuffer(buffer, np.uint8)


def _pack(header: object, attachment: bytes) -> bytes:
    return json.dumps(header).encode() + b"\n" + attachment


def _unpack(message: bytes) -> tuple[Any, memoryview]:
    end = message.index(b"\n")
    return json.loads(message[:end]), memoryview(message)[end + 1 :]
