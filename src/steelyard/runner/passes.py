"""How `verify` runs its two models over their plans, and resumes: one model after the other, or in a paired pass."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from steelyard.analysis.comparing.outputs import Outputs
from steelyard.analysis.run import POOLED
from steelyard.analysis.values import blaming
from steelyard.distributed.pool import WorkerPool
from steelyard.record.columns import Table
from steelyard.runner.distances import run_paired
from steelyard.runner.evaluation import Evaluation
from steelyard.runner.model_checks import ModelCheck, make_model_check
from steelyard.runner.paired import PairedPass, Tally, side_outputs
from steelyard.runner.running import ProgressListener
from steelyard.runner.sets import pooled_sets
from steelyard.runner.worker import Job, run_batch
from steelyard.runs.journal import FinishedBatch, Journal, name_of_run

_SIDES = ("the baseline", "the candidate")
_CHECKED_BATCHES = 3


class Passes:
    """Runs each of two evaluations on its own.

    Args:
        parts: the folder in which finished batches are saved, and from which they are taken up again; or None.
    """

    def __init__(self, sides: tuple[Evaluation, Evaluation], parts: Path | None) -> None:
        self._sides, self._parts = sides, parts
        self._journals: list[Journal] = []

    def resume(self) -> None:
        """Take up the saved batches among each evaluation's `numbers` now, and not only at the first `run`."""
        _ = self._journal_of_each_side

    def run(self, pool: WorkerPool, progress: ProgressListener) -> None:
        """Run those of each evaluation's `numbers` that are not finished yet."""
        journals = self._journal_of_each_side
        for side, journal, name in zip(self._sides, journals, _SIDES, strict=True):
            progress.step(f"running {name}")
            with blaming(name), contextlib.nullcontext() if journal is None else journal.saving():
                side.run(pool, progress, journal)

    def distance(self, name: str, level: float) -> Outputs | None:
        """Return how far the models' outputs on a set were apart, if that had to be measured during the pass."""
        return None

    @property
    def timing(self) -> dict[str, float]:
        """The seconds that the models ran for, the processes, and how many batches were run and resumed."""
        old, new = (side.timing for side in self._sides)
        return {key: value if key == "workers" else value + new[key] for key, value in old.items()}

    def discard(self) -> None:
        """Delete the saved batches."""
        for journal in self._journals:
            journal.discard()

    @functools.cached_property
    def _journal_of_each_side(self) -> list[Journal | None]:
        """Open the journals, once a batch has shown that both models run, and take up what they hold."""
        journals = []
        for side, label in zip(self._sides, "ab", strict=True):
            costs = side.plan.costs
            run_batch(side.plan.task, side.model, side.plan.take(min(costs, key=costs.__getitem__)))
            code = self._code_check(side)
            journals.append(journal := self._open_journal(label, [side], [code]))
            if journal is not None:
                side.resume(journal, code, [each[0] for each in journal.fingerprints])
        return journals

    def _code_check(self, side: Evaluation) -> ModelCheck | None:
        return make_model_check(side.model, side.plan) if self._parts else None

    def _open_journal(
        self, label: str, sides: Sequence[Evaluation], codes: Sequence[ModelCheck | None]
    ) -> Journal | None:
        """Return the journal of what these evaluations make. Other models or data have another, in its own folder."""
        if self._parts is None:
            return None
        identity = {"what": label, "sides": [side.lasting_identity for side in sides]}
        folder = self._parts / name_of_run(identity)
        self._journals.append(Journal(folder, identity, lambda: [code and code.fingerprint() for code in codes]))
        return self._journals[-1]


class PairedPasses(Passes):
    """Runs two evaluations of one plan in the task's paired pass, and keeps a tally of each set and of all pooled."""

    def __init__(self, sides: tuple[Evaluation, Evaluation], parts: Path | None, paired: PairedPass) -> None:
        super().__init__(sides, parts)
        self._plan, (old, new) = sides[0].plan, (side.model.info for side in sides)
        items = self._plan.items
        self._tallies: dict[str, Tally] = {name: paired.tally([each], old, new) for name, each in items.items()}
        pooled = pooled_sets(self._plan.sets, self._plan.task)
        if pooled:
            self._tallies[POOLED] = paired.tally([items[name] for name in pooled], old, new)
        sizes = (len(items[name].costs) for name in pooled)
        self._first_in_pooled = dict(zip(pooled, itertools.accumulate(sizes, initial=0), strict=False))

    def resume(self) -> None:
        """Do nothing, since a tally must hold no batch before it is asked for. Each `run` takes up its own."""

    def run(self, pool: WorkerPool, progress: ProgressListener) -> None:
        (old, new), plan = self._sides, self._plan
        journal, stored = self._journal_and_stored_states

        def keep(number: int, rows: Table, hardware: str) -> None:
            batch = FinishedBatch(plan.key(number), rows, hardware)
            if journal is not None:
                journal.add(batch)
            self._add(number, batch)
            progress(len(old.finished), len(old.numbers))

        old.dry_run()
        if journal is not None:
            for number, key in self._saved_keys(journal, [n for n in old.numbers if n not in old.finished]).items():
                self._add(number, journal.saved[key])
        costs = {number: plan.costs[number] for number in old.numbers if number not in old.finished}
        job = Job(plan.task, (old.model, new.model), "compare")
        with contextlib.nullcontext() if journal is None else journal.saving():
            seconds = run_paired(pool, job, costs, plan.take, keep, progress=progress, stored=stored)
        for side in self._sides:
            side.note_run(seconds, pool.size, len(costs))

    def distance(self, name: str, level: float) -> Outputs | None:
        return self._tallies[name].result(level)

    @property
    def timing(self) -> dict[str, float]:
        return self._sides[0].timing

    def _saved_keys(self, journal: Journal, numbers: Iterable[int]) -> dict[int, str]:
        """Return the key of each of these batches that is saved, in the order of the journal's files."""
        places = {key: place for place, key in enumerate(journal.saved)}
        keys = [(number, key) for number in numbers if (key := self._plan.key(number)) in places]
        return dict(sorted(keys, key=lambda pair: places[pair[1]]))

    def _add(self, number: int, batch: FinishedBatch) -> None:
        name, indices = self._plan.locate(number)
        self._tallies[name].add(indices, batch.outputs)
        if name in self._first_in_pooled:
            self._tallies[POOLED].add(indices + self._first_in_pooled[name], batch.outputs)
        for side, label in zip(self._sides, "ab", strict=True):
            side.finished[number] = _of_side(batch, label)

    @functools.cached_property
    def _journal_and_stored_states(self) -> tuple[Journal | None, Journal | None]:
        """Open the journal of the pass and that of the baseline's hidden states, without what may be out of date."""
        old, codes = self._sides[0], [self._code_check(side) for side in self._sides]
        journal, stored = self._open_journal("paired", self._sides, codes), self._open_journal("hidden", [old], [])
        if journal is not None and stored is not None:
            if codes[0] is not None:  # Hidden states are no outputs by which the code could be proved unchanged.
                stored.discard()
            keys = self._saved_keys(journal, range(len(self._plan)))
            if keys and (changed := _why_changed(journal, keys, codes)):
                journal.discard(changed)
            old.warnings += [*journal.warnings, *stored.warnings]
        return journal, stored


def _of_side(batch: FinishedBatch, label: str) -> FinishedBatch:
    return FinishedBatch(batch.key, side_outputs(batch.outputs, label), batch.hardware)


def _why_changed(journal: Journal, keys: Mapping[int, str], codes: Sequence[ModelCheck | None]) -> str | None:
    """Return why a model may not be the one that made the batches of a paired pass, unless both are proved to be."""
    numbers = list(keys)[:: max(len(keys) // _CHECKED_BATCHES, 1)]
    for at, (code, label) in enumerate(zip(codes, "ab", strict=True)):
        if code is not None:
            batches = {number: _of_side(journal.saved[keys[number]], label) for number in numbers}
            if not code.unchanged([each[at] for each in journal.fingerprints], batches):
                return code.reason
    return None


def have_same_batches(sides: tuple[Evaluation, Evaluation]) -> bool:
    """Return whether both models are given the same inputs, in the same batches."""
    old, new = (side.plan.signature for side in sides)
    return all(old.get(key) == new.get(key) for key in ("sha256", "processor"))


def make_passes(sides: tuple[Evaluation, Evaluation], parts: Path | None) -> Passes:
    """Return the task's paired pass, if it has one and both models get the same batches, and else separate ones."""
    paired = sides[0].plan.task.paired_pass() if have_same_batches(sides) else None
    return Passes(sides, parts) if paired is None else PairedPasses(sides, parts, paired)
