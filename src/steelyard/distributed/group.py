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
from steelyard.distributed.transport import Transport, first_line
from steelyard.errors import InputError, RankError, require

_LOOPBACK = "127.0.0.1"
_TOKEN_BYTES = 32
_CONNECT_SECONDS = 30.0


@contextlib.contextmanager
def launched_group(timeout: float) -> Iterator[None]:
    """Join the group that torchrun or a scheduler has described in the environment, if there is one."""
    if os.environ.get("WORLD_SIZE", "").strip() in ("", "0", "1") or not {"RANK", "MASTER_ADDR"} <= os.environ.keys():
        yield
        return
    dist = require("torch.distributed", "text")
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

    All ranks make this call. Rank 0 listens only until they have connected, and only on loopback if that is how they
    reach it. It knows each by a random token that has passed through the group's store.
    """
    exchange = functools.partial(gather, topic="starting the workers", group=transport, timeout=timeout)
    token = secrets.token_bytes(_TOKEN_BYTES)
    parts = exchange(lambda: pack(socket.gethostname(), token), since=time.time())
    names, tokens = zip(*map(unpack, parts), strict=True)
    host = transport.store_host() or (_LOOPBACK if len(set(names)) == 1 else names[0])
    if transport.rank:
        return {0: exchange(bytes, lambda ports: _connect(host, int(bytes(ports[0])), token))}
    with _listen(host) as listener:
        exchange(lambda: b"%d" % listener.getsockname()[1])
        return _accept(listener, {bytes(each): rank for rank, (each,) in enumerate(tokens) if rank})


def _listen(host: str) -> socket.socket:
    if host in (_LOOPBACK, "localhost"):
        return socket.create_server((_LOOPBACK, 0), backlog=socket.SOMAXCONN)
    both = socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if both else socket.AF_INET
    return socket.create_server(("", 0), family=family, dualstack_ipv6=both, backlog=socket.SOMAXCONN)


def _connect(host: str, port: int, token: bytes) -> socket.socket:
    try:
        stream = socket.create_connection((host, port), _CONNECT_SECONDS)
        stream.sendall(token)
    except OSError as error:
        raise RankError(
            f"rank 0 cannot be reached at {host}, port {port} ({error}); the hosts must accept each other's "
            "connections on any port"
        ) from error
    stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return stream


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
