"""One rank sends more than 2 GiB to another: `python benchmarks/large_exchange.py [GB]`. Linux only.

Shows the time, and the memory that each rank needs beyond the bytes it sends and receives.
"""

import os
import sys
import time
import zlib

import numpy as np
from launch import launch
from memory import private_memory

from steelyard.distributed import exchange


def on_each_rank(size):
    import torch.distributed as dist

    dist.init_process_group("gloo")
    rank = dist.get_rank()
    mine = np.arange(size // 8 if rank else 1000, dtype=np.int64)
    mine.flags.writeable = False  # as a mapped file is
    checksums = [int(bytes(part)) for part in exchange.gather(lambda: b"%d" % zlib.crc32(mine), topic="checksums")]
    with private_memory() as peak:
        time.sleep(0.1)
        dist.barrier()
        before, start = peak[0], time.perf_counter()
        parts = exchange.gather(lambda: mine.data, topic="large", to=0)
        seconds = time.perf_counter() - start
    assert rank or list(map(zlib.crc32, parts)) == checksums
    received = sum(map(len, parts or ()))
    print(
        f"rank {rank}: sent {mine.nbytes / 1e9:.2f} GB, received {received / 1e9:.2f} GB, in {seconds:.1f} s, "
        f"with {(peak[0] - before - received) / 1e6:.0f} MB more"
    )
    dist.barrier()


if __name__ == "__main__":
    if "RANK" in os.environ:
        on_each_rank(int(float(sys.argv[1] if len(sys.argv) > 1 else 2.5) * 1e9))
    else:
        launch(2)
