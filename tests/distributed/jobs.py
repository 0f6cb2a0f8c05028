"""A job for worker pools that needs no model: it gives the length of each cell, or misbehaves as it is told to."""

import os
import signal
import time

import pyarrow as pa
import pyarrow.compute as pc

from steelyard.distributed.worker import local_rank
from steelyard.errors import InputError, option

LOADER = "tests.distributed.jobs:load"


def measure(table):
    return table.append_column("length", pc.binary_length(table["data"]))


def load(job):
    def predict(table):
        if job == "refuse":
            raise InputError(f"raise {option('max_length')}")
        if job == "raise":
            raise RuntimeError("out of luck")
        if job in ("SIGKILL", "SIGSTOP"):
            os.kill(os.getpid(), getattr(signal, job))
        if job == "slow":
            time.sleep(0.2)
        if job == "stuck":
            print(os.getpid())
            sum(range(10**12))  # which lets no other thread run
        return measure(table)

    return predict, {"job": job, "rank": local_rank()}


def run(pool, job, batches=12, size=10):
    """Run a job, check every batch's outputs, and return the rank that ran each."""
    ranks = {}

    def take(number):
        return pa.table({"data": [bytes([number]) * (size + number)]})

    def finished(number, table, description):
        assert (table, description["job"], number in ranks) == (measure(take(number)), job, False)
        ranks[number] = description["rank"]

    pool.start(job, batches)
    assert [each["rank"] for each in pool.wait_ready({"job": job, "rank": 0})] == list(range(pool.size))
    pool.run(measure, dict.fromkeys(range(batches), 1), take, finished)
    return [ranks[number] for number in range(batches)]
