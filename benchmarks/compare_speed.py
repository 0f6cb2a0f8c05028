"""How long `compare` takes on a million rows, beside SciPy's paired bootstrap of a single metric."""

import argparse
import functools
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import scipy.stats
from harness import OURS, race, show

import steelyard as sy

GOAL_SECONDS = 10


def records(rows: int) -> dict[str, list[sy.Record]]:
    """For each job, a model's record and that of a slightly noisier variant."""
    random = np.random.default_rng(0)
    target, value = random.integers(0, 2, rows), random.normal(size=rows)
    logits = (random.normal(size=(rows, 2)) + 2 * np.eye(2)[target]).astype(np.float32)
    preds = (value + random.normal(size=rows) / 2).astype(np.float32)
    shard = {"shard": random.integers(0, 20, rows)}
    jobs = {
        "accuracy": ("logits", logits, target, None),
        "accuracy,f1,auroc,cross_entropy": ("logits", logits, target, shard),
        "mse,mae,r2,pearson": ("preds", preds, value, None),
        "cross_entropy": ("logits", logits, target, None),
        "average_precision": ("logits", logits, target, None),
        "spearman": ("preds", preds, value, None),
    }
    return {
        job: [
            sy.evaluate(job.split(","), **{kind: side}, target=truth, ids=np.arange(rows), groups=groups).record
            for side in (outputs, outputs + random.normal(size=outputs.shape).astype(np.float32) / 10)
        ]
        for job, (kind, outputs, truth, groups) in jobs.items()
    }


def with_scipy(pair: list[sy.Record]) -> object:
    """One mean is all that it has to take: of the differences in loss."""
    a, b = (record.table["loss.sum"].to_numpy() for record in pair)
    return scipy.stats.bootstrap((b - a,), np.mean, n_resamples=1000, batch=4, method="percentile")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    for pair in records(40_000).values():  # compile the kernels
        sy.compare(*pair)
    pairs = records(options.rows)
    sides = {job: functools.partial(sy.compare, *pair, margin=0.01) for job, pair in pairs.items()}
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, name) for name in ("a.parquet", "b.parquet")]
        for record, file in zip(pairs["accuracy,f1,auroc,cross_entropy"], files, strict=True):
            record.save(file)
        command = [sys.executable, "-m", "steelyard", "compare", *files]
        sides["the command, with those four metrics"] = lambda: subprocess.run(command, check=True, capture_output=True)
        sides["scipy"] = functools.partial(with_scipy, pairs["cross_entropy"])
        seconds = race(sides, rounds=options.rounds, warm_up=False)
    peer = seconds.pop("scipy")
    for job, taken in seconds.items():
        print(f"{job}: {taken:.2f} s (goal {GOAL_SECONDS} s: {'met' if taken <= GOAL_SECONDS else 'MISSED'})")
    show("cross_entropy", {OURS: seconds["cross_entropy"], "scipy.stats.bootstrap": peer})


if __name__ == "__main__":
    main()
