"""Peak memory, as Linux counts it."""

import contextlib
import ctypes
import gc
import os
import re
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import psutil
import pyarrow as pa


def _high_water(process="self"):
    found = re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{process}/status").read_text())
    return 1024 * int(found[1]) if found else 0


@contextlib.contextmanager
def extra_memory():
    """Yield a function that gives the peak of this process's resident bytes, less those at the start of the block."""
    gc.collect()
    pa.default_memory_pool().release_unused()
    ctypes.CDLL(None).malloc_trim(0)  # or the block would reuse freed pages, and seem to need none
    if (reset := Path("/proc/self/clear_refs")).exists():  # the sandboxes in which GPUs are rented may lack it
        reset.write_text("5")
    before = _high_water()
    yield lambda: max(0, _high_water() - before)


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


def run_python(*arguments):
    """Run Python with the whole machine. Gives what it printed, and its peak bytes with those of its descendants."""
    variables = {name: value for name, value in os.environ.items() if not name.endswith("_NUM_THREADS")}
    peaks, done = [0], threading.Event()

    def watch():
        due = time.monotonic() + 1
        while not done.wait(0.02):
            with contextlib.suppress(psutil.Error, OSError):
                peaks.append(_high_water(process.pid))
                if time.monotonic() > due:  # counting shared pages once takes milliseconds, so it is done rarely
                    due = time.monotonic() + 1
                    if family := process.children(recursive=True):
                        peaks.append(sum(each.memory_full_info().pss for each in [process, *family]))

    with tempfile.TemporaryFile("w+") as errors:
        command = [sys.executable, *map(str, arguments)]
        process = psutil.Popen(command, stdout=subprocess.PIPE, stderr=errors, env=variables, text=True)
        threading.Thread(target=watch, daemon=True).start()
        printed, _ = process.communicate()
        done.set()
        if process.returncode:
            errors.seek(0)
            raise RuntimeError(f"{command} ended with {process.returncode}:\n{errors.read()}")
    return printed, max(peaks)
