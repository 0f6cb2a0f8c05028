"""What the exchange needs from a process group, and how the running one is found."""

from __future__ import annotations

import abc
import contextlib
import importlib
import sys
from collections.abc import Sequence
from typing import Any

from steelyard.arrays import Array
from steelyard.distributed.attempt import Attempt
from steelyard.distributed.mailbox import KeyValueStore, Mailbox
from steelyard.errors import InputError

# The framework's module, and ours. Ours is loaded only once the caller has loaded the framework's.
_FRAMEWORKS = {
    "torch.distributed": "steelyard.distributed.torch_transport",
    "paddle.distributed": "steelyard.distributed.paddle_transport",
}


class Transport(abc.ABC):
    """A process group, as a store and two ways to move a piece: a uint8 array of bounded size.

    `rank` and `root` count within the group. `members` holds each member's rank in the whole job, by which
    messages name it. The moves are called only once every rank is known to be about to call them.
    """

    def __init__(
        self, rank: int, members: Sequence[int], store: KeyValueStore, *, name: str = "", hosts_store: bool = False
    ) -> None:
        self.name = name  # tells this group from the process's others
        self.rank = rank
        self.members = members
        self.size = len(members)
        self.store = store
        self.mailbox = Mailbox(store, self.size)
        self.hosts_store = hosts_store  # whether the store ends with this process
        self.attempt: Attempt | None = None  # for a store that outlives a restart of the ranks

    def store_host(self) -> str | None:
        """Return the name by which this rank reaches the store, if that is served from the host of the job's rank 0."""
        return None

    def working_alone(self, error: Exception) -> contextlib.AbstractContextManager[Any]:
        """Return a block in which a collective that needs another member raises `error`, if the framework can tell."""
        return contextlib.nullcontext()

    @abc.abstractmethod
    def collect(self, piece: Array, into: Sequence[Array] | None, root: int, width: int) -> None:
        """Copy each rank's piece, of at most `width` bytes, into its place in `into`, which only the root has."""

    @abc.abstractmethod
    def spread(self, piece: Array, root: int) -> None:
        """Overwrite every other rank's piece with the root's."""


class LostRankError(RuntimeError):
    """The connection to one rank broke while a piece moved."""

    def __init__(self, rank: int) -> None:
        super().__init__(rank)
        self.rank = rank


def first_line(error: BaseException) -> str:
    """Return what a backend's error says, without the C++ stack that follows."""
    return str(error).partition("\n")[0] or type(error).__name__


def outside_group() -> InputError:
    """Return the error for a group that the calling rank is no member of."""
    return InputError("this rank is not a member of `group`; give each rank the group that it belongs to")


def find(group: Any = None) -> Transport | None:
    """Return the transport of a torch or Paddle group, by default the one that is running. None if none is."""
    if isinstance(group, Transport):
        return group
    for framework, module in _FRAMEWORKS.items():
        if framework in sys.modules:
            transport: Transport | None = importlib.import_module(module).connect(sys.modules[framework], group)
            if transport is not None:
                return transport
    if group is not None:
        raise InputError(f"`group` must be a running process group of torch or Paddle, not {group!r}")
    return None
