"""The process that starts local workers and watches over them. `workers.py` runs it, and holds its standard input.

It imports what the workers need while the command is busy with its own start, and then reads one line that says how
many to make. Having no threads and no CUDA, it can fork them: the imports are paid for once, and their memory is
shared. It ends, and takes the workers with it, when one of them dies or its standard input closes.
"""

from __future__ import annotations

import contextlib
import ctypes
import gc
import importlib
import json
import multiprocessing
import multiprocessing.connection
import os
import signal
import sys
import threading
from typing import Any

import psutil

from steelyard.distributed.workers import describe_exit, join_group

_PR_SET_PDEATHSIG = 1


def _end_with_parent(parent: int) -> None:
    """Have Linux end this process with its parent, even in the middle of an import. Elsewhere a thread watches."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the command's to handle
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        if os.getppid() != parent:
            os._exit(1)


def _work(job: str, rank: int, size: int, port: int) -> None:
    parent: Any = multiprocessing.parent_process()
    _end_with_parent(parent.pid)

    def watch() -> None:
        parent.join()
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
    gc.enable()
    module, function = job.split(":")
    join_group(rank, size, port)
    getattr(importlib.import_module(module), function)()
    parent.join()  # so that any exit of a worker is a death


def _main(parent: str, job: str, *preload: str) -> None:
    _end_with_parent(int(parent))
    report = os.dup(1)
    os.dup2(2, 1)  # what a model's code prints must not end up among the results
    if sys.platform == "linux":
        gc.disable()
        for module in (*preload, job.split(":")[0]):
            with contextlib.suppress(ImportError):  # the command will say what is missing
                importlib.import_module(module)
        gc.freeze()
    order = sys.stdin.buffer.readline()
    if not order:
        return
    size, port = json.loads(order)
    may_fork = sys.platform == "linux" and psutil.Process().num_threads() == 1
    context: Any = multiprocessing.get_context("fork" if may_fork else "spawn")
    workers = {rank: context.Process(target=_work, args=(job, rank, size, port)) for rank in range(1, size)}
    for worker in workers.values():
        worker.start()
    closed, closing = multiprocessing.Pipe(duplex=False)

    def watch() -> None:
        os.read(0, 1)
        closing.close()

    threading.Thread(target=watch, daemon=True).start()
    ended = multiprocessing.connection.wait([closed, *(worker.sentinel for worker in workers.values())])
    for rank, worker in workers.items():
        worker.kill()
        worker.join()
        if worker.sentinel in ended:
            os.write(report, f"worker {rank} {describe_exit(worker.exitcode)}\n".encode())


if __name__ == "__main__":
    _main(*sys.argv[1:])
    os._exit(0)  # taking torch apart would cost a second
