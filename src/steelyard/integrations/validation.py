"""Validation over named sets, with logging, stopping and checkpoints. Every trainer's adapter is built on it."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from steelyard.analysis.levels import check_level
from steelyard.analysis.report import Report
from steelyard.errors import InputError, suggest
from steelyard.evaluator import Evaluator
from steelyard.integrations.head_evaluator import evaluator_for
from steelyard.integrations.heads import metrics_by_name
from steelyard.integrations.loaders import LoaderInfo
from steelyard.integrations.loggers import Loggers
from steelyard.integrations.naming import TRAIN, named
from steelyard.integrations.passes import ValidationPass, refuse_omission
from steelyard.integrations.sets import MetricsBySet
from steelyard.integrations.training_calls import TrainingCalls
from steelyard.integrations.training_metrics import TrainingMetrics
from steelyard.stopping import BestCheckpoints, Decision, EarlyStopper
from steelyard.stopping.ranks import RankGroup
from steelyard.stopping.timestamps import Timestamp


class Validation(TrainingCalls):
    """Exact metrics over named validation sets and training batches, for a loop in torch, Paddle or anything else.

    - `metrics` is what `Evaluator` takes or `Heads`, or a dict of those by set. Further keywords go to `Evaluator`.
    - `train_metrics` are those of the training batches, whose set is named `train`. They are reported after each epoch,
      or else after every `train_every` optimizer steps.
    - `stopper` is stepped, and `checkpoints` is offered the model, after each evaluation. One that watches the set
      `train` acts in `after_batch` and `after_epoch` instead.
    - `log` is a TensorBoard writer, or a function of `(values, step=)` such as `wandb.log`. Only rank 0 calls it.
      `log_slices` and `log_intervals` add those to what is logged, there and by a trainer.
    - A set that was not scored whole is an error, unless `partial`. `distinct` says that each rank has a dataset of its
      own, or that a stream repeats no example.
    - `interval` and `local` are those of `Evaluator.compute`.

    `reports` holds each set's latest report. A loop of your own calls `run`. The adapter of a trainer that owns the
    loop calls `begin`, `check` and `should_stop` in its place. The calls during training are those of `TrainingCalls`.
    """

    def __init__(
        self,
        metrics: Any,
        *,
        train_metrics: Any = None,
        train_every: int | None = None,
        stopper: EarlyStopper | None = None,
        checkpoints: BestCheckpoints | None = None,
        log: Any = None,
        log_slices: bool = False,
        log_intervals: bool = False,
        partial: bool = False,
        interval: float | None = None,
        local: bool = False,
        **options: Any,
    ) -> None:
        _check_options(options, interval, log_intervals)
        self.partial = partial
        self._metrics, self._options, self._interval = MetricsBySet(metrics), options, interval
        for entry in self._metrics.entries:
            evaluator_for(entry, **options)  # a misspelt metric is refused now, not after an epoch
        super().__init__(
            None if train_metrics is None else TrainingMetrics(train_metrics, options.get("ignore_index", -100)),
            train_every,
            stopper,
            checkpoints,
            Loggers(log, slices=log_slices, intervals=log_intervals),
            RankGroup(options.get("group"), options.get("timeout", 600), local),
            distinct=options.get("distinct", False),
        )

    def run(self, sets: Any, step: Callable[[Any], Any], *, epoch: Any = None, batch: Any = None) -> Decision:
        """Score `sets`, a loader or a list or dict of them, then log and check. Every rank must call it.

        `step(batch)` runs the model, and returns the keywords of `Evaluator.update` as a dict, with no need of `ids`.
        """
        self._watchers.claim_folder()
        return self.check(self.score(sets, step), epoch=epoch, batch=batch)

    def score(self, sets: Any, step: Callable[[Any], Any]) -> dict[str, Report]:
        """Return the reports that `run` would make, without logging or checking them, as suits a test set."""
        reports = {}
        for name, loader in named(sets).items():
            with self.begin(name, loader) as current:
                for batch in loader:
                    current.add(batch, step(batch))
                reports[name] = current.finish()
        return reports

    def begin(self, name: str, loader: Any, *, limited: bool = False) -> ValidationPass:
        """Start a pass over the set of this name, before its loader is iterated. Every rank must call it.

        `limited` says that the trainer cuts the pass short on purpose, as in a sanity check.
        """
        evaluator = evaluator_for(self.metrics_of(name), partial=limited, **self._options)
        return ValidationPass(
            name, loader, evaluator, self._ranks, whole=not self.partial, interval=self._interval, reports=self.reports
        )

    def check(
        self,
        reports: Mapping[str, Report],
        logged: Mapping[str, Any] | None = None,
        *,
        epoch: Any = None,
        batch: Any = None,
    ) -> Decision:
        """Log an evaluation's reports, step the stopper, and offer the model to the checkpoints, on every rank.

        `logged` holds the trainer's own values, which the stopper and the checkpoints may watch in place of a metric.
        """
        self._watchers.claim_folder()
        self.synchronize()  # since a checkpoint often follows an evaluation
        timestamp = Timestamp.of(epoch, batch)
        values = self._log(reports, timestamp)
        for watcher in self._watchers.present:
            if not self._training.watches(watcher):
                self._watchers.check(watcher, reports, {**(logged or {}), **values}, timestamp)
        return self.decision

    def has_metrics(self, name: str) -> bool:
        """Return whether metrics are given for the set of this name."""
        return name in self._metrics

    def metrics_of(self, name: str) -> Any:
        """Return the metrics of the validation set of this name, as they were given."""
        if name == TRAIN and self.scores_training:
            raise InputError(f"{TRAIN!r} names the set of train_metrics; give this validation set another name")
        return self._metrics[name]

    def directions(self, names: Iterable[str], pattern: str = "{set}/{metric}") -> dict[str, bool | None]:
        """Return whether higher is better for each metric of these sets, by the name under which it is logged."""
        found: dict[str, bool | None] = {}
        for name in names:
            is_training = name == TRAIN and self.scores_training
            metrics = self._training.resolved if is_training else metrics_by_name(self.metrics_of(name))
            found |= {pattern.format(set=name, metric=key): own.greater_is_better for key, own in metrics.items()}
        return found

    def check_start(self, sets: Any = None, *, scheduled: bool = True) -> None:
        """Refuse, before training starts, what would fail later or be ignored. Every rank must call it.

        Call it after `load_state_dict`, if there is a state. `sets` are those that are scored during training, if
        evaluations are `scheduled` at all, in any form that `run` takes. A dict may have None for a loader. Metrics may
        be given for further sets, which are scored after training.
        """
        self._watchers.claim_folder()
        metrics = [*self._metrics.resolved(), *self._training.resolved.items()]
        self._watchers.require_directions([name for name, metric in metrics if metric.greater_is_better is not None])
        if sets is None:
            return
        sets = named(sets)
        self._metrics.refuse_unused_train(list(sets))
        if not (sets and scheduled) and not all(map(self._training.watches, self._watchers.present)):
            raise InputError(
                "the stopper and the checkpoints act after each evaluation, and this trainer runs none; give it a"
                " validation set and a schedule of evaluations (in transformers, eval_strategy)"
            )
        for name in sets:
            self.metrics_of(name)
        if not self.partial and self._options.get("expect") is None:

            def require_whole_sets() -> None:
                for name, loader in sets.items():
                    refuse_omission(name, LoaderInfo(loader).omission)

            self._ranks.reduce("Validation.check_start", require_whole_sets)


def _check_options(options: Mapping[str, Any], interval: float | None, log_intervals: bool) -> None:
    known = [
        name
        for owner in (Validation, Evaluator)
        for name, parameter in inspect.signature(owner).parameters.items()
        if parameter.kind is parameter.KEYWORD_ONLY
    ]
    for option in options:
        if option not in known:
            raise InputError(f"there is no option {option}=; {suggest(option, known)}")
    check_level(interval)
    if log_intervals and interval is None:
        raise InputError("log_intervals needs a confidence level; pass interval=0.95 as well")
