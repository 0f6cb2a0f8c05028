"""torch.distributed as a transport."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from steelyard.arrays import Array, from_numpy
from steelyard.distributed.torch_store import is_hosted_by_torchrun, store_of
from steelyard.distributed.transport import LostRankError, Transport, outside_group

_TAG = 0x53544C59  # sets our messages apart from the program's own


class _TorchTransport(Transport):
    def __init__(self, dist: Any, group: Any) -> None:
        store = store_of(group)
        super().__init__(
            dist.get_rank(group),
            dist.get_process_group_ranks(group),
            store,
            name=f"torch {group.group_name}",
            hosts_store=dist.get_rank() == 0 and not is_hosted_by_torchrun(),
        )
        self.mailbox, self.attempt, self._host = store.mailbox, store.attempt, store.host
        self._dist = dist
        self._group = group

    def store_host(self) -> str | None:
        return self._host

    def working_alone(self, error: Exception) -> contextlib.AbstractContextManager[Any]:
        from steelyard.distributed.torch_collectives import CollectiveGuard

        return CollectiveGuard(set(self.members) - {self.members[self.rank]}, error)


class TaggedTransport(_TorchTransport):
    """For gloo: tagged messages between pairs, which take no place in the order of the group's collectives."""

    def collect(self, piece: Array, into: Sequence[Array] | None, root: int, width: int) -> None:
        if into is None:
            self._move(self._group.send, {root: piece})
        else:
            into[root][:] = piece
            self._move(self._group.recv, {rank: place for rank, place in enumerate(into) if rank != root})

    def spread(self, piece: Array, root: int) -> None:
        # Down a binary tree, so that no rank sends more than two copies.
        node = (self.rank - root) % self.size
        if node:
            self._move(self._group.recv, {((node - 1) // 2 + root) % self.size: piece})
        below = [child for child in (2 * node + 1, 2 * node + 2) if child < self.size]
        self._move(self._group.send, {(child + root) % self.size: piece for child in below})

    @staticmethod
    def _move(start: Any, pieces: dict[int, Array]) -> None:
        tensors = {rank: from_numpy(piece, "torch") for rank, piece in pieces.items() if piece.size}
        started = {}
        for rank, tensor in tensors.items():
            with _blaming(rank):
                started[rank] = start([tensor], rank, _TAG)
        for rank, work in started.items():
            with _blaming(rank):
                work.wait()


class CollectiveTransport(_TorchTransport):
    """For NCCL and other backends that move only device memory, and pay dearly for each pair that talks."""

    def __init__(self, dist: Any, group: Any, device: Any) -> None:
        """`device` may be of a kind with no index, and `own_accelerator` then picks one when data first moves."""
        super().__init__(dist, group)
        self._asked = device

    @functools.cached_property
    def _device(self) -> Any:
        is_known = self._asked.type == "cpu" or self._asked.index is not None
        return self._asked if is_known else own_accelerator(self._asked.type, self._dist.get_rank())

    def collect(self, piece: Array, into: Sequence[Array] | None, root: int, width: int) -> None:
        mine = self._upload(np.pad(piece, (0, width - piece.size)))
        everyone = mine.new_empty((self.size, width))
        self._dist.all_gather(list(everyone), mine, group=self._group)
        if into is not None:
            for place, row in zip(into, everyone.cpu().numpy(), strict=True):
                place[:] = row[: place.size]

    def spread(self, piece: Array, root: int) -> None:
        tensor = self._upload(piece)
        self._dist.broadcast(tensor, src=self.members[root], group=self._group)
        if self.rank != root:
            piece[:] = tensor.cpu().numpy()

    def _upload(self, piece: Array) -> Any:
        import torch

        if self._device.type != "cpu":  # pieces move in a thread of their own, which starts on device 0
            torch.get_device_module(self._device).set_device(self._device)
        return from_numpy(piece, "torch").to(self._device)


def own_accelerator(kind: str, rank: int) -> Any:
    """Return the device of a rank that has not said which is its own, as after `model.to(rank)` with no `set_device`.

    It is the one on which the rank holds memory. If that is none or several, its number on its host decides.
    """
    import torch

    module = torch.get_device_module(kind)
    held = [module.memory_reserved(index) for index in range(module.device_count())]
    usual = int(os.environ.get("LOCAL_RANK") or rank) % len(held)
    return torch.device(kind, usual if held[usual] or not any(held) else held.index(max(held)))


@contextlib.contextmanager
def _blaming(rank: int) -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise LostRankError(rank) from error


def connect(dist: Any, group: Any) -> Transport | None:
    """Return the transport of a group or a one-dimensional device mesh; None unless torch is running it."""
    import torch

    if not (dist.is_available() and dist.is_initialized()):
        return None
    if group is None:
        group = dist.group.WORLD
    elif hasattr(group, "get_group"):
        group = group.get_group()
    elif isinstance(group, int) and group == dist.GroupMember.NON_GROUP_MEMBER:
        raise outside_group()
    if not isinstance(group, dist.ProcessGroup):
        return None
    backends = dict(pair.split(":") for pair in dist.get_backend_config(group).split(","))
    if backends.get("cpu") == "gloo":
        return TaggedTransport(dist, group)
    kind = "cpu" if "cpu" in backends else next(iter(backends))
    # Device 0 is current in every process that has set none, so only another shows what the program has chosen.
    index = None if kind == "cpu" else torch.get_device_module(kind).current_device() or None
    return CollectiveTransport(dist, group, group.bound_device_id or torch.device(kind, index))
