"""Replaces a checkpoint many times over, each time with a kill or a full disk at the next call to the file system."""

import errno
import itertools
import os
import signal
import sys
from pathlib import Path

import steelyard as sy


def offer(folder, loss):
    def save(path):
        for name in ("shard0", "shard1"):
            (path / name).write_text(str(loss))

    sy.BestCheckpoints(folder, "loss", comp="less", save=save, resume=True).offer(loss)


def suffer(mishap, folder, moment):
    """Exits with 0 only if the offer was over before the moment came."""
    calls = itertools.count()

    def hook(event, _):
        if event in ("open", "os.mkdir", "os.rename", "os.remove", "os.rmdir") and next(calls) == moment:
            if mishap == "kill":
                os.kill(os.getpid(), signal.SIGKILL)
            raise OSError(errno.ENOSPC, "No space left on device")

    sys.addaudithook(hook)
    try:
        offer(folder, 0.25)
    finally:
        os._exit(next(calls) > moment)


if __name__ == "__main__":
    for moment in itertools.count():
        folder = Path(sys.argv[2], str(moment))
        offer(folder, 0.5)
        if (child := os.fork()) == 0:
            suffer(sys.argv[1], folder, moment)
        if os.waitpid(child, 0)[1] == 0:
            print(moment + 1)
            break
