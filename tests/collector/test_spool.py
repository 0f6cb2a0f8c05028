import contextlib
import errno
import gc
import resource
import subprocess
import sys
import tracemalloc

import numpy as np
import psutil
import pytest

import steelyard as sy

ROW = np.arange(1 << 14, dtype=np.float32)


def fill(collector, batches, start=0):
    for index in range(start, start + batches):
        collector.add(ROW[None] + index, [index])


def files_in(folder):
    process = psutil.Process()
    paths = [entry.path for entry in process.memory_maps()] + [str(path) for path in folder.iterdir()]
    return [path for path in paths if path.startswith(str(folder))]


@contextlib.contextmanager
def files_limited_to(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def test_past_the_budget_values_live_in_files_that_go_with_their_last_user(tmp_path):
    warm = sy.Collector()
    fill(warm, 1)
    warm.gather().padded()
    gc.collect()
    descriptors = psutil.Process().num_fds()
    tracemalloc.start()
    collector = sy.Collector(budget=1 << 20, spill_to=tmp_path)
    fill(collector, 256)
    result = collector.gather()
    items, padded = result.to_list(), result.padded()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3 << 20  # of 16 MiB collected
    del collector, result
    assert np.array_equal(items, padded)
    assert np.array_equal(padded, ROW + np.arange(256)[:, None])
    assert files_in(tmp_path) or sys.platform != "linux"
    del items, padded
    gc.collect()
    assert (files_in(tmp_path), psutil.Process().num_fds()) == ([], descriptors)


def test_a_write_that_fails_refuses_one_batch_and_loses_none(tmp_path):
    collector, added = sy.Collector(budget=1 << 18, spill_to=tmp_path), 0
    with files_limited_to(1 << 20), pytest.raises(OSError, match=r"could not spill .*spill_to") as caught:
        while added < 100:
            fill(collector, 1, added)
            added += 1
    assert caught.value.errno == errno.EFBIG
    fill(collector, 100 - added, added)
    result = collector.gather()
    assert (result.repeats, result.padded()[:, 0].tolist()) == (0, list(range(100)))
    with files_limited_to(1 << 20), pytest.raises(OSError, match="could not spill"):
        result.padded()


@pytest.mark.heavy
def test_a_full_disk_gets_a_clear_error(tmp_path):
    code = f"""
import numpy as np, pytest, steelyard as sy
collector = sy.Collector(budget=0, spill_to={str(tmp_path)!r})
collector.add(np.ones((1, 3 << 20), np.uint8))
result = collector.gather()
for work in (result.padded, lambda: [collector.reset(), collector.add(np.ones(1 << 20)), collector.gather()]):
    with pytest.raises(OSError, match="No space left on device. Free some space"):
        work()
"""
    script = 'mount -t tmpfs -o size=4m none "$1" && exec "$2" -c "$3"'
    subprocess.run(["unshare", "-rm", "sh", "-c", script, "sh", tmp_path, sys.executable, code], check=True)
