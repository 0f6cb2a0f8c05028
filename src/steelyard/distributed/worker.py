"""What every process of a worker pool does, but for rank 0: load each job, and run the batches that it is sent.

A local worker is a new interpreter that never imports the caller's script, which therefore needs no `__main__` guard.
Where that is safe, it is a fork of rank 0 instead, and shares the memory that importing torch and transformers takes.
"""

from __future__ import annotations

import collections
import contextlib
import ctypes
import gc
import importlib
import math
import os
import pkgutil
import queue
import signal
import socket
import subprocess
import sys
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import psutil
import pyarrow as pa

from steelyard.distributed.exchange import position
from steelyard.distributed.heartbeat import heartbeat
from steelyard.distributed.link import Link, Message
from steelyard.errors import command_line, on_command_line, option

Predict: TypeAlias = Callable[[pa.Table], pa.Table]
Loader: TypeAlias = Callable[[Any], tuple[Predict, Any]]

_RANK_VARIABLE = "STEELYARD_WORKER"
_PR_SET_PDEATHSIG = 1
_EXIT_SECONDS = 3.0
# Every worker would otherwise start a thread for each core as it imports. A job may ask for more.
_ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


def local_rank() -> int:
    """Return this process's number among the workers or ranks on its host, by which it picks a device.

    Local workers count on from the number of the process that started them, whose `LOCAL_RANK` they inherit.
    """
    return int(os.environ.get("LOCAL_RANK") or position()[0]) + int(os.environ.get(_RANK_VARIABLE, 0))


def serve(link: Link, inbox: queue.SimpleQueue[Message], load: Loader) -> None:
    """Obey rank 0 until it says stop. An error on either side is raised on both."""
    pending: collections.deque[Message] = collections.deque()
    predict: Any = None
    try:
        while True:
            # Look at all that has come, so that the end of the run does not wait behind queued batches.
            while not pending or not inbox.empty():
                message = inbox.get()
                message.raise_if_failure()
                if message.kind == "stop":
                    return
                pending.append(message)
            message = pending.popleft()
            if message.kind == "job":
                predict = None  # the last job's model must not take memory beside the next
                predict, description = load(message.value)
                link.send("ready", description)
            else:
                link.send("batch", message.value, predict(message.table))
    except BaseException as error:
        link.send_error(error)
        raise


def start_process(rank: int, loader: str, preload: Sequence[str]) -> tuple[psutil.Process, socket.socket]:
    """Start a local worker as a new interpreter, and return it with this end of its connection."""
    ours, theirs = socket.socketpair()
    terms = "flags" if on_command_line() else "keywords"
    path = os.pathsep.join(entry or str(Path.cwd()) for entry in sys.path)
    arguments = [str(os.getpid()), str(theirs.fileno()), terms, loader, *preload]
    with theirs:
        process = psutil.Popen(
            [sys.executable, "-P", "-c", f"import {__name__} as worker; worker.main()", *arguments],
            stdin=subprocess.DEVNULL,
            stdout=2,  # what a model's code prints must not end up among the results
            pass_fds=[theirs.fileno()],
            env={**os.environ, **_ONE_THREAD, "PYTHONPATH": path, "PYTHONUNBUFFERED": "1", _RANK_VARIABLE: str(rank)},
            start_new_session=True,  # Ctrl-C is for rank 0 to handle
        )
    return process, ours


def fork_process(rank: int, loader: str, reset: Callable[[], None]) -> tuple[psutil.Process, socket.socket]:
    """Start a local worker as a fork of this process, and return it with this end of its connection.

    This process must not have started a GPU or torch's threads, which do not survive a fork. The worker first calls
    `reset`, to undo what it should not inherit.
    """
    ours, theirs = socket.socketpair()
    parent = os.getpid()
    if child := os.fork():
        theirs.close()
        return psutil.Process(child), ours
    try:  # The child gets what `start_process` gives a new interpreter.
        os.setsid()
        ours.close()
        _end_with_parent(parent)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)
        sys.stdout = sys.stderr = os.fdopen(2, "w", buffering=1, errors="backslashreplace", closefd=False)
        os.environ.update({**_ONE_THREAD, _RANK_VARIABLE: str(rank)})
        _work(theirs, loader, reset)
    except Exception:
        traceback.print_exc()
    finally:
        os._exit(1)  # It must never return into rank 0's code.


def import_modules(loader: str, preload: Sequence[str]) -> None:
    """Import what a worker needs, and set it aside from garbage collection, which would write to every page of it."""
    gc.disable()  # imports make many objects and little garbage
    for module in (*preload, loader.partition(":")[0]):
        with contextlib.suppress(ImportError):  # rank 0 will say what is missing
            importlib.import_module(module)
    gc.freeze()
    gc.enable()


def describe_loss(process: psutil.Process, lost: Message) -> str:
    """Return how a local worker has ended, or else why its link was given up."""
    try:
        status = int(process.wait(_EXIT_SECONDS) or 0)
    except psutil.TimeoutExpired:
        return str(lost.value)
    if status >= 0:
        return f"exited with status {status}"
    if -status == signal.SIGKILL:
        return f"was killed by signal {-status} (out of memory? then lower {option('workers')})"
    if -status == signal.SIGBUS:
        return f"was killed by signal {-status} (were the model's files overwritten, or deleted by another host?)"
    return f"was killed by signal {-status}"


def main() -> None:
    """Be a local worker, with the arguments that `start_process` gives."""
    parent, descriptor, terms, loader, *preload = sys.argv[1:]
    _end_with_parent(int(parent))
    stream = socket.socket(fileno=int(descriptor))
    stream.set_inheritable(False)
    with command_line(terms == "flags"):
        _work(stream, loader, lambda: import_modules(loader, preload))


def _work(stream: socket.socket, loader: str, prepare: Callable[[], None]) -> None:
    inbox: queue.SimpleQueue[Message] = queue.SimpleQueue()

    def deliver(message: Message) -> None:
        if message.kind == "lost":
            os._exit(1)
        inbox.put(message)

    link = Link(stream, 0, deliver, math.inf)
    prepare()
    link.beat()
    with contextlib.suppress(BaseException), heartbeat(link.beat):
        serve(link, inbox, lambda job: pkgutil.resolve_name(loader)(job))  # which reports any error to rank 0
    link.close()


def _end_with_parent(parent: int) -> None:
    """Have Linux kill this process when its parent ends, even inside a call that lets no other thread run."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent:
        os._exit(1)
