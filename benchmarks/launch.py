"""Run the calling benchmark again on several ranks, and watch a process's private memory."""

import contextlib
import sys
import threading
from pathlib import Path

import psutil

sys.path.append(str(Path(__file__).resolve().parents[1]))

from tests.ranks import run_script


def launch(size):
    """Run this script with its arguments on `size` gloo ranks on loopback, and pass on what they print."""
    for process in run_script(sys.argv, size, timeout=1800):
        print(process.stdout, end="", flush=True)
        if process.returncode:
            sys.exit(process.stderr)


@contextlib.contextmanager
def private_memory():
    """Yield a list whose one item is the peak, so far in the block, of resident bytes that no file backs."""
    process, peak, done = psutil.Process(), [0], threading.Event()

    def watch():
        while not done.wait(0.002):
            memory = process.memory_info()
            peak[0] = max(peak[0], memory.rss - memory.shared)

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield peak
    finally:
        done.set()
