"""Memory for rows and for totals, and the cost of `compute` as ranks are added.

Run `python benchmarks/scale.py rows`, `... totals [EXAMPLES]`, `... ranks` or `... simulated`.
"""

import os
import statistics
import sys
import time

import numpy as np
from launch import launch
from memory import private_memory

import steelyard as sy

NAMES = ["accuracy", "f1_macro", "mcc"]
BATCH = 500
TARGET, PREDS = np.random.default_rng(0).integers(0, 10, (2, BATCH))


def filled(count, keep, rank=0, size=1):
    """An evaluator with this rank's share of `count` examples, dealt in turn as samplers deal them."""
    evaluator, own = sy.Evaluator(NAMES, keep=keep, expect=count), range(rank, count, size)
    for start in range(0, len(own), BATCH):
        part = own[start : start + BATCH]
        ids = np.arange(part.start, part.stop, size)
        evaluator.update(preds=PREDS[: len(ids)], target=TARGET[: len(ids)], ids=ids)
    return evaluator


def peak_during(work):
    with private_memory() as peak:
        result = work()
        time.sleep(0.02)
    return peak[0], result


def rows():
    count = 10_000_000
    filled(100_000, "rows").compute()
    before, _ = peak_during(lambda: None)
    held, evaluator = peak_during(lambda: filled(count, "rows"))
    peak, _ = peak_during(evaluator.compute)
    print(f"{count:,} rows: {(held - before) / count:.1f} bytes each, {(peak - before) / count:.1f} during compute")


def totals(most=1_000_000_000):
    for count in (int(most) // 100, int(most) // 10, int(most)):
        start = time.process_time()
        peak, report = peak_during(lambda count=count: filled(count, "totals").compute())
        seconds = time.process_time() - start
        print(f"{report.examples:,} rows as totals: peak {peak / 2**20:.0f} MB, {seconds:.1f} s of CPU")


def on_this_rank():
    import torch.distributed as dist

    dist.init_process_group("gloo")
    rank, size = dist.get_rank(), dist.get_world_size()
    for keep in ("rows", "totals"):
        for count in (1_000_000, 10_000_000):
            evaluator, seconds = filled(count, keep, rank, size), []
            for _ in range(4):
                dist.barrier()
                start = time.perf_counter()
                evaluator.compute()
                seconds.append(time.perf_counter() - start)
            if rank == 0:
                sent = len(evaluator.state_dict()["record"]) / 2**20
                print(
                    f"{size} ranks, {count:,} as {keep}: {statistics.median(seconds[1:]):.3f} s, {sent:.2f} MB a rank"
                )
    dist.barrier()


def ranks():
    for size in (2, 4, 8):
        launch(size)


def simulated(size=1024):
    """The first rank's work in `compute`, on the bytes that each of many ranks would send it."""
    filled(100_000, "rows").compute()
    for keep in ("rows", "totals"):
        for count in (4_000_000, 40_000_000):
            payloads = [filled(count, keep, rank, size).state_dict()["record"] for rank in range(size)]
            start = time.process_time()
            sy.score(sy.merge(*map(sy.Record.from_bytes, payloads)), expect=count)
            seconds, sent = time.process_time() - start, sum(map(len, payloads)) / 2**20
            print(f"{size} simulated ranks, {count:,} as {keep}: {seconds:.2f} s of CPU, {sent:.1f} MB in all")


if __name__ == "__main__":
    if "RANK" in os.environ:
        on_this_rank()
    else:
        {"rows": rows, "totals": totals, "ranks": ranks, "simulated": simulated}[sys.argv[1]](*sys.argv[2:])
