"""The ranks that a launcher has started: joining their process group, and connecting each of them to rank 0."""

from __future__ import annotations

import contextlib
import functools
import os
import secrets
import socket
import sys
import time
from collections.abc import Iterator
from datetime import timedelta

from steelyard.distributed.exchange import gather
from steelyard.distributed.framing import pack, unpack
from steelyard.distributed.torch_store import is_hosted_by_torchrun
from steelyard.distributed.transport import Transport, first_line
from steelyard.errors import InputError, RankError, require

_LOOPBACK = "127.0.0.1"
_TOKEN_BYTES = 32
_CONNECT_SECONDS = 10.0


@contextlib.contextmanager
def launched_group(timeout: float) -> Iterator[None]:
    """Join the group that torchrun or a scheduler has described in the environment, if there is one."""
    if os.environ.get("WORLD_SIZE", "").strip() in ("", "0", "1") or not {"RANK", "MASTER_ADDR"} <= os.environ.keys():
        yield
        return
    dist = require("torch.distributed", "text")
    if is_hosted_by_torchrun():
        # After a restart, gloo would connect at once to the dead ranks' addresses, which are still in torchrun's store.
        os.environ.setdefault("TORCH_GLOO_LAZY_INIT", "1")
    hook = sys.excepthook  # torch replaces it, for good, with one that prefixes the rank
    try:
        dist.init_process_group("gloo", timeout=timedelta(seconds=timeout))
    except ValueError as error:
        raise InputError(
            f"the environment describes a group of ranks only in part ({first_line(error)}); start the command with "
            "torchrun, or unset WORLD_SIZE to run it alone"
        ) from error
    except RuntimeError as error:
        raise RankError(
            f"the ranks could not form a group ({first_line(error)}); check that every rank started, and can reach "
            "MASTER_ADDR at MASTER_PORT"
        ) from error
    finally:
        sys.excepthook = hook
    yield
    dist.destroy_process_group()


def connect_ranks(transport: Transport, timeout: float) -> dict[int, socket.socket]:
    """Connect rank 0 with every other rank by TCP, and return this rank's sockets by the rank at their other end.

    All ranks make this call. Rank 0 listens only until they have connected, and only on loopback if all are on its
    host. It knows each by a random token that has passed through the group's store.
    """
    exchange = functools.partial(gather, topic="starting the workers", group=transport, timeout=timeout)
    token = secrets.token_bytes(_TOKEN_BYTES)
    parts = exchange(lambda: pack([socket.gethostname(), transport.store_host()], token), since=time.time())
    headers, tokens = zip(*map(unpack, parts), strict=True)
    names, store_hosts = zip(*headers, strict=True)
    on_loopback = len(set(names)) == 1 and set(store_hosts) <= {None, _LOOPBACK, "localhost"}
    if transport.rank:

        def connect(announcements: list[memoryview]) -> socket.socket:
            (address, port), _ = unpack(announcements[0])
            # The store's name may belong to a proxy that forwards only the store's own port.
            return _connect([_LOOPBACK] if on_loopback else [transport.store_host(), address], port, token)

        return {0: exchange(bytes, connect)}
    with _listen(on_loopback) as listener:
        exchange(lambda: pack([_LOOPBACK if on_loopback else _own_address(), listener.getsockname()[1]]))
        return _accept(listener, {bytes(each): rank for rank, (each,) in enumerate(tokens) if rank})


def _own_address() -> str | None:
    """Return the address that this host's name stands for, which is also what gloo uses by default."""
    try:
        return socket.gethostbyname(socket.gethostname())
    except OSError:
        return None


def _listen(on_loopback: bool) -> socket.socket:
    if on_loopback:
        return socket.create_server((_LOOPBACK, 0), backlog=socket.SOMAXCONN)
    both = socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if both else socket.AF_INET
    return socket.create_server(("", 0), family=family, dualstack_ipv6=both, backlog=socket.SOMAXCONN)


def _connect(hosts: list[str | None], port: int, token: bytes) -> socket.socket:
    """Connect to rank 0 by the first of its names that answers."""
    failures = []
    for host in dict.fromkeys(filter(None, hosts)):
        try:
            stream = socket.create_connection((host, port), _CONNECT_SECONDS)
        except OSError as error:
            failures.append(f"{host}: {error}")
            continue
        stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        stream.sendall(token)
        return stream
    raise RankError(
        f"rank 0 cannot be reached at port {port} ({'; '.join(failures) or 'its host name has no address'}); the hosts "
        "must accept each other's connections on any port"
    )


def _accept(listener: socket.socket, ranks: dict[bytes, int]) -> dict[int, socket.socket]:
    """Accept the ranks' connections, which are all waiting by now, and close any other."""
    streams = {}
    listener.settimeout(_CONNECT_SECONDS)
    while ranks:
        try:
            stream, _ = listener.accept()
        except TimeoutError:
            raise RankError(f"rank {min(ranks.values())} did not connect to rank 0; see its log") from None
        stream.settimeout(_CONNECT_SECONDS)
        try:
            with stream.makefile("rb") as file:
                streams[ranks.pop(file.read(_TOKEN_BYTES))] = stream
        except (KeyError, OSError):
            stream.close()
        else:
            stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return streams
