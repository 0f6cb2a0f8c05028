"""Private memory while the Collector takes 5 GB under a 256 MB budget: `python benchmarks/spilling.py [GB]`.

Linux only. It needs three times that much free space in the temporary folder.
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from memory import private_memory

import steelyard as sy

ROWS, CLASSES = 16, 256


def length_of(example):
    return 96 + example // ROWS % 33


def main(gigabytes):
    batches = round(gigabytes * 1e9 / (ROWS * 112 * CLASSES * 4))
    collector, total = sy.Collector(budget=256e6), 0
    with private_memory() as peak, tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()

        def report(step):
            print(f"{step}: peak {peak[0] / 1e6:.0f} MB private, at {time.perf_counter() - start:.1f} s", flush=True)

        for batch in np.random.default_rng(0).permutation(batches):
            ids = batch * ROWS + np.arange(ROWS)
            logits = np.empty((ROWS, length_of(ids[0]), CLASSES), np.float32)
            logits[:] = ids[:, None, None]
            collector.add({"logits": logits}, ids)
            total += logits.nbytes
        result = collector.gather(total=batches * ROWS)
        report(f"add and gather {total / 1e9:.2f} GB")
        for index, example in enumerate(result.to_list()):
            assert len(example["logits"]) == length_of(index) and (example["logits"] == index).all()
        report("to_list, every value checked")
        padded = result.padded()["logits"]
        assert np.array_equal(padded[:, 95, -1], result.ids) and padded[0, -1, 0] == -100
        del padded
        report("padded")
        result.save(Path(folder, "all.parquet"))
        assert pq.read_metadata(Path(folder, "all.parquet")).num_rows == len(result)
        report("save")
        print(f"goal, under 1000 MB: {'met' if peak[0] < 1e9 else 'MISSED'}")


if __name__ == "__main__":
    main(float(sys.argv[1]) if len(sys.argv) > 1 else 5)
