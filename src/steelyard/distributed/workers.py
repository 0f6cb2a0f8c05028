"""Local workers: processes on this machine that form a torch.distributed group, on loopback, with the caller as 0."""

from __future__ import annotations

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any

from steelyard.distributed.background import pauses
from steelyard.distributed.transport import first_line
from steelyard.errors import InputError, RankError, require

_LOOPBACK = "127.0.0.1"
_START_SECONDS = 600
_JOIN = timedelta(seconds=60)
# Each of these would start a thread at import, and a process with threads cannot safely fork.
_NO_THREADS = {
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "JE_ARROW_MALLOC_CONF": "background_thread:false",
    "PYTORCH_NVML_BASED_CUDA_CHECK": "1",
}


def describe_exit(status: int) -> str:
    """How a process ended, for a message."""
    if status >= 0:
        return f"exited with status {status}"
    hint = " (out of memory? then use fewer --workers)" if -status == signal.SIGKILL else ""
    return f"was killed by signal {-status}{hint}"


def _init_group(**options: Any) -> None:
    hook = sys.excepthook  # torch replaces it, for good, with one that prefixes the rank
    try:
        require("torch.distributed", "text").init_process_group("gloo", **options)
    finally:
        sys.excepthook = hook


def join_group(
    rank: int, size: int, port: int, listener: int | None = None, check: Callable[[], None] = lambda: None
) -> None:
    """Form the group. Rank 0 hosts its store on the socket `listener`, and calls `check` while it waits."""
    dist = require("torch.distributed", "text")
    store = dist.TCPStore(_LOOPBACK, port, size, rank == 0, _JOIN, wait_for_workers=False, master_listen_fd=listener)
    store.add("arrived", 1)
    for _ in pauses(_START_SECONDS):
        check()
        if store.add("arrived", 0) == size:
            break
    else:
        raise RankError(f"the workers did not start within {_START_SECONDS} s; try fewer --workers")
    before = os.environ.pop("GLOO_SOCKET_IFNAME", None)
    os.environ["GLOO_SOCKET_IFNAME"] = "lo" if sys.platform == "linux" else "lo0"
    try:
        _init_group(store=store, rank=rank, world_size=size, timeout=_JOIN)
    except RuntimeError as error:
        check()
        raise RankError(f"the workers could not form a group ({first_line(error)}); try --workers 1") from error
    finally:
        del os.environ["GLOO_SOCKET_IFNAME"]
        os.environ.update({} if before is None else {"GLOO_SOCKET_IFNAME": before})


@contextlib.contextmanager
def launched_group(timeout: float) -> Iterator[None]:
    """Join the group that torchrun or a scheduler has described in the environment, if there is one."""
    if os.environ.get("WORLD_SIZE", "").strip() in ("", "0", "1") or not {"RANK", "MASTER_ADDR"} <= os.environ.keys():
        yield
        return
    try:
        _init_group(timeout=timedelta(seconds=timeout))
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
    yield
    require("torch.distributed", "text").destroy_process_group()


class LocalWorkers:
    """Ranks 1 and up of a group on this machine, each calling `job`, which is named as `module:function`.

    Make this early: the modules in `preload` are imported at once, in the background, and how many workers there
    are can be decided later. No worker outlives `close`, or this process.
    """

    def __init__(self, job: str, preload: Sequence[str] = ()) -> None:
        path = os.pathsep.join(entry or str(Path.cwd()) for entry in sys.path)
        self._starter = subprocess.Popen(
            [sys.executable, "-P", "-m", "steelyard.distributed.starter", str(os.getpid()), job, *preload],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            env={**os.environ, **_NO_THREADS, "PYTHONPATH": path},
        )
        self._orders: Any = self._starter.stdin
        self._reports: Any = self._starter.stdout
        self._started = self._joined = False

    def start(self, size: int) -> None:
        """Make this process rank 0 of a group of `size`."""
        listener = socket.create_server((_LOOPBACK, 0), backlog=max(size, 128))
        port = listener.getsockname()[1]
        with contextlib.suppress(BrokenPipeError):  # `check` will say why
            self._orders.write(json.dumps([size, port]).encode() + b"\n")
        self._started = True
        join_group(0, size, port, listener.detach(), self.check)
        self._joined = True

    def check(self) -> None:
        """Raise RankError if a worker has died."""
        status = self._starter.poll()
        if status is not None:
            raise RankError(self._reports.readline().decode().strip() or f"the workers' parent {describe_exit(status)}")

    def close(self) -> None:
        """End the workers, wait until they are gone, and dissolve the group."""
        self._orders.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._starter.wait(10 if self._joined else 0.5 if self._started else 0)
        self._starter.kill()
        self._starter.wait()
        self._reports.close()
        if self._joined:
            require("torch.distributed", "text").destroy_process_group()
