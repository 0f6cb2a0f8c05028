"""Running a model over sets and scoring it: the whole job of `eval`, from the files to the run folder."""

from __future__ import annotations

import itertools
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from steelyard.analysis.report import report_from_bytes, report_to_bytes
from steelyard.analysis.run import Run
from steelyard.distributed.exchange import reduce
from steelyard.distributed.pool import WorkerPool, assign
from steelyard.errors import InputError, warn
from steelyard.models import hub
from steelyard.models.protocol import Model
from steelyard.record import codec
from steelyard.record.columns import Table
from steelyard.runner import running, worker
from steelyard.runner.model_checks import ModelCheck, make_model_check
from steelyard.runner.outputs import sort_into_sets
from steelyard.runner.plan import Plan, make_plan
from steelyard.runner.running import ProgressListener, is_named
from steelyard.runner.scorer import Scorer, make_scorer
from steelyard.runner.sets import read_sets
from steelyard.runner.settings import Settings
from steelyard.runner.task import Examples
from steelyard.runs.folder import claim
from steelyard.runs.journal import FinishedBatch, Journal
from steelyard.runs.shards import Shard, shard_files
from steelyard.runs.writing import write_run


def evaluate(
    model: Any,
    data: Any,
    *,
    processor: Any = None,
    out: str | os.PathLike[str] | None = None,
    local: bool = False,
    progress: Callable[[int, int], None] | None = None,
    **options: Any,
) -> Run:
    """Do what `steelyard eval` does, for any task. `steelyard.text.evaluate` describes the arguments.

    `processor` is the tokenizer or processor of a module, or a name or folder to take one from.
    """
    if is_named(processor):
        processor, options = None, {**options, "tokenizer": processor}
    settings, in_memory = Settings.of(**options), not is_named(model)
    if in_memory and processor is None:
        processor = _load_processor(model, settings)
    if processor is not None and not in_memory:
        name = settings.task.head.processor_name
        raise InputError(f"a {name} in memory goes with a model in memory; give both as objects, or both by name")
    pool, run = running.make_pool(settings, alone=in_memory, local=local), None
    shared = pool.size > 1
    with pool:
        if pool.leading:
            sets, listener = read_sets(data, settings), running.ProgressCallback(progress)
            run = lead_evaluation(pool, model, sets, settings, listener, processor=processor, out=out)
        else:
            running.follow(pool, settings, (model, processor) if in_memory else None)
    for warning in run.warnings if run is not None else ():
        warn(warning)
    return run if run is not None and not shared else _share(run, settings.workers.timeout)


def _load_processor(module: Any, settings: Settings) -> Any:
    """Return the processor of a module that came without one."""
    head, source = settings.task.head, settings.model.tokenizer or getattr(module, "name_or_path", None)
    if not source:
        raise InputError(f"a model in memory needs its {head.processor_name}; pass {head.processor_name}=")
    return hub.load_processor(head, source, trust_remote_code=settings.model.trust_remote_code)


def _share(run: Run | None, timeout: float) -> Run:
    """Return rank 0's run on every rank. The others get it without its records and predictions."""

    def encode(_: object) -> bytes:
        if run is None:
            return b""
        reports = {name: report_to_bytes(report).decode() for name, report in run.sets.items()}
        return codec.encode([reports, run.signature, run.timing, run.warnings, run.details])

    reports, *rest = codec.decode(reduce(bytes, encode, topic="evaluate", timeout=timeout))
    return run or Run({name: report_from_bytes(state.encode()) for name, state in reports.items()}, *rest)


@dataclass
class Evaluation:
    """One model's way through a plan, or through the batches of it that are in `numbers`."""

    model: Model
    plan: Plan
    scorer: Scorer
    numbers: Sequence[int]
    finished: dict[int, FinishedBatch] = field(default_factory=dict)
    timing: dict[str, float] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    @property
    def changeable(self) -> list[str]:
        """The entries of the run's identity that may change before it resumes, as when a damaged image is replaced."""
        return ["data"] if self.plan.is_undecoded else []

    @property
    def lasting_identity(self) -> dict[str, Any]:
        """What saved batches must have been made for."""
        return {key: value for key, value in self.scorer.identity.items() if key not in self.changeable}

    def resume(self, journal: Journal, code: ModelCheck | None, fingerprints: Sequence[Any]) -> None:
        """Take the batches that an earlier attempt saved, unless their `fingerprints` may be of other code."""
        saved = {
            number: journal.saved[key] for number in self.numbers if (key := self.plan.key(number)) in journal.saved
        }
        if code is not None and saved and not code.unchanged(fingerprints, saved):
            journal.discard(code.reason)
        else:
            self.finished = saved
        self.warnings += journal.warnings

    def run(self, pool: WorkerPool, progress: ProgressListener, journal: Journal | None = None) -> None:
        """Run the batches that are not finished yet."""
        left = [number for number in self.numbers if number not in self.finished]
        done = itertools.count(len(self.numbers) - len(left))

        def keep(number: int, outputs: Table, hardware: str) -> None:
            self.finished[number] = FinishedBatch(self.plan.key(number), outputs, hardware)
            if journal is not None:
                journal.add(self.finished[number])
            progress(next(done), len(self.numbers))

        job = worker.Job(self.plan.task, (self.model,))
        running.start_workers(pool, job, len(left))
        self.dry_run()
        progress(next(done), len(self.numbers))
        # The batch of the largest items stays first, so that a shortage of memory shows at once. After it the costliest
        # go first, since each batch then fits into the memory that the last has freed.
        order = left[:1] + sorted(left[1:], key=self.plan.costs.__getitem__, reverse=True)
        seconds = running.run_batches(pool, job, {n: self.plan.costs[n] for n in order}, self.plan.take, keep)
        self.note_run(seconds, pool.size, len(left))

    def dry_run(self) -> None:
        """Refuse unsuitable metrics, unless an earlier `run` has tried them."""
        if not self.timing:
            self.scorer.dry_run(self.model.info)

    def note_run(self, seconds: float, workers: int, batches_run: int) -> None:
        """Note how the batches were run, once all are finished. The figures of an earlier `run` are added."""
        seconds += self.timing.get("model_seconds", 0)
        batches_run += int(self.timing.get("batches_run", 0))
        counts = {"batches_run": batches_run, "batches_resumed": len(self.numbers) - batches_run}
        self.timing = {"model_seconds": seconds, "workers": workers, **counts}
        self.scorer, mixed = self.scorer.on_hardware({batch.hardware for batch in self.batches})
        self.warnings += mixed

    @property
    def batches(self) -> list[FinishedBatch]:
        """The finished batches, in the plan's order."""
        return [self.finished[number] for number in self.numbers]

    def outputs(self) -> dict[str, Table]:
        """Return each set's outputs, once all of the plan's batches are finished."""
        tables = [batch.outputs for batch in self.batches]
        return sort_into_sets(list(self.plan.sets), self.plan.places(self.numbers), tables)

    def score(self) -> Run:
        """Return the run, once all of the plan's batches are finished."""
        return self.scorer.score(self.outputs(), self.timing, self.warnings)


def lead_evaluation(
    pool: WorkerPool,
    source: Any,
    sets: Mapping[str, Examples],
    settings: Settings,
    progress: ProgressListener,
    *,
    processor: Any = None,
    out: str | os.PathLike[str] | None = None,
    shard: Shard | None = None,
) -> Run:
    """Do rank 0's part of an evaluation, from the sets to the results. A `shard` needs a folder `out`."""
    progress.step("loading the model")
    running.fork_workers(pool, settings)
    model = running.open_model(source, settings.task, settings.model, processor, autocast=True)
    progress.step("preparing the examples")
    plan = make_plan(settings.task, sets, model.info)
    numbers = range(len(plan)) if shard is None else assign(plan.costs, shard.count)[shard.index]
    evaluation = Evaluation(model, plan, make_scorer(model.info, sets, plan, settings), numbers)
    if out is not None:
        return _evaluate_into(out, evaluation, pool, progress, shard)
    progress.step("running the model")
    evaluation.run(pool, progress)
    progress.step("scoring")
    return evaluation.score()


def _evaluate_into(
    out: str | os.PathLike[str],
    evaluation: Evaluation,
    pool: WorkerPool,
    progress: ProgressListener,
    shard: Shard | None,
) -> Run:
    """Evaluate with a journal in the run folder, and finish the folder."""
    model, plan, identity = evaluation.model, evaluation.plan, evaluation.scorer.identity
    if shard is not None:
        identity |= {**evaluation.scorer.scoring_identity, "shard": str(shard)}
    with claim(out, identity, may_change=evaluation.changeable) as folder:
        code = make_model_check(model, plan)
        lasting = {key: value for key, value in identity.items() if key not in evaluation.changeable}
        journal = Journal(folder.parts, lasting, None if code is None else code.fingerprint, finished=folder.path)
        evaluation.resume(journal, code, journal.fingerprints)
        progress.step("resuming" if evaluation.finished else "running the model")
        with journal.saving_on_failure():
            evaluation.run(pool, progress, journal)
        # Outputs that cannot be scored would only keep the folder from the run that mends them.
        with journal.saving_on_failure(unless=InputError):
            progress.step("scoring")
            run, files = _score(evaluation) if shard is None else _describe_shard(evaluation, shard)
            progress.step(f"writing {out}")
            write_run(run, folder, {**files, **journal.outputs_file(evaluation.batches)})
    return run


def _score(evaluation: Evaluation) -> tuple[Run, Mapping[str, str | bytes]]:
    run = evaluation.score()
    return run, evaluation.scorer.further_files(run)


def _describe_shard(evaluation: Evaluation, shard: Shard) -> tuple[Run, Mapping[str, str | bytes]]:
    """Return a run without reports, and the files from which `merge` will score the shard's outputs."""
    scorer = evaluation.scorer
    description = {
        "task": {"name": scorer.task.name, **scorer.task.options},
        "label_mapping": scorer.label_mapping,
        "scoring": asdict(scorer.options),
        "signature": scorer.signature,
        "sets": {name: {"details": each.details, "warnings": each.warnings} for name, each in scorer.sets.items()},
    }
    tables, places = [each.table for each in scorer.sets.values()], evaluation.plan.places(evaluation.numbers)
    run = Run({}, scorer.signature, evaluation.timing, evaluation.warnings)
    return run, shard_files(shard, description, tables, places)
