"""How far two models' outputs are apart: the paired pass over some batches, and the distance on chosen items."""

from __future__ import annotations

import contextlib
import itertools
import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import numpy as np
import pyarrow as pa

from steelyard.analysis.comparing.estimates import LEVEL
from steelyard.analysis.comparing.outputs import Outputs, compare_outputs
from steelyard.arrays import Array
from steelyard.distributed.pool import WorkerPool
from steelyard.models.protocol import Model
from steelyard.models.turns import OutputLayerOnly, WaitingModel
from steelyard.record.columns import Table, from_column, take, to_column
from steelyard.runner import running
from steelyard.runner.batching import make_batches
from steelyard.runner.outputs import numeric_outputs
from steelyard.runner.paired import HIDDEN
from steelyard.runner.plan import Plan
from steelyard.runner.task import Task, with_columns
from steelyard.runner.worker import Job, run_batch
from steelyard.runs.journal import FinishedBatch, Journal


def run_paired(
    pool: WorkerPool,
    job: Job,
    costs: Mapping[int, int],
    items_of: Callable[[int], Table],
    keep: running.Keep,
    *,
    progress: running.ProgressListener | None = None,
    stored: Journal | None = None,
) -> float:
    """Run these batches through the paired pass of a job's two models, and return the seconds that they took.

    If the models take turns in memory, the baseline runs first, and its final hidden states wait on disk: in the
    journal `stored`, or else in a temporary folder.
    """
    (baseline, candidate), progress = job.models, progress or running.ProgressCallback()
    if not (costs and isinstance(baseline, WaitingModel)):
        progress.step("running both models")
        running.start_workers(pool, job, len(costs))
        return running.run_batches(pool, job, costs, items_of, keep)
    with _temporary_journal() if stored is None else stored.saving() as journal:

        def store(number: int, states: Table, hardware: str) -> None:
            journal.add(FinishedBatch(str(number), states, hardware))
            progress(next(done), len(costs))

        def with_states(number: int) -> Table:
            return with_columns(items_of(number), **{HIDDEN: journal.saved[str(number)].outputs[HIDDEN]})

        progress.step("running the baseline")
        first, left = Job(job.task, (baseline,), "store"), [n for n in costs if str(n) not in journal.saved]
        done = itertools.count(len(costs) - len(left) + 1)
        running.start_workers(pool, first, len(costs))
        seconds = running.run_batches(pool, first, {number: costs[number] for number in left}, items_of, store)
        journal.save()
        progress.step("running the candidate")
        second = Job(job.task, (OutputLayerOnly(baseline), candidate), "compare_stored")
        running.start_workers(pool, second, len(costs))
        return seconds + running.run_batches(pool, second, costs, with_states, keep)


@contextlib.contextmanager
def _temporary_journal() -> Iterator[Journal]:
    with tempfile.TemporaryDirectory(prefix="steelyard-") as folder:
        yield Journal(Path(folder), {})


def compare_logits(task: Task, a: Table, b: Table, level: float) -> Outputs | None:
    """Return the distance of two models' rows from `Task.predict`, in order and with the column `example`.

    It is None unless both hold `logits` of one shape.
    """
    if "logits" not in a.column_names:
        return None
    (old, rows), (new, _) = numeric_outputs(a), numeric_outputs(b)
    if old.shape != new.shape or not len(old):
        return None
    return compare_outputs(old, new, (task.output_kind,) * 2, from_column(a["example"])[0][rows], level=level)


def measure_outputs(
    baseline: Model, candidate: Model, plan: Plan, name: str, indices: Array, level: float = LEVEL
) -> Outputs | None:
    """Run the items of one set that have these indices through both models, in this process, and return their distance.

    It is None if the task's outputs have no distance. Windows in which a language model gives NaN are left out.
    """
    task, items, indices = plan.task, plan.items[name], np.unique(indices)
    made = make_batches(items.costs[indices], items.buckets[indices], items.budget)
    batches = [indices[batch] for batch in made]
    if (paired := task.paired_pass()) is not None:
        tally = paired.tally([items], baseline.info, candidate.info)
        run_paired(
            WorkerPool("", alone=True, local=True),
            Job(task, (baseline, candidate), "compare"),
            dict(enumerate(made.costs.tolist())),
            lambda number: items.take(batches[number]),
            lambda number, rows, _: tally.add(batches[number], rows),
        )
        return tally.result(level)
    sides = []
    for model in (baseline, candidate):
        rows = pa.concat_tables(run_batch(task, model, items.take(batch)) for batch in batches)
        sides.append(with_columns(take(rows, np.argsort(made.order)), example=to_column(items.examples[indices])))
    return compare_logits(task, sides[0], sides[1], level)
