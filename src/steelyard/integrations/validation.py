"""Validation over named sets, with logging, stopping and checkpoints. Every trainer's adapter is built on it."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from steelyard.analysis.report import Report
from steelyard.analysis.scoring import check_level
from steelyard.errors import InputError, suggest
from steelyard.evaluator import Evaluator
from steelyard.integrations.head_evaluator import evaluator_for
from steelyard.integrations.heads import metrics_by_name
from steelyard.integrations.loaders import LoaderInfo
from steelyard.integrations.loggers import Loggers
from steelyard.integrations.naming import TRAIN, named
from steelyard.integrations.passes import ValidationPass, refuse_omission
from steelyard.integrations.sets import MetricsBySet
from steelyard.integrations.stored_state import FORMAT, in_current_format
from steelyard.integrations.training import Training
from steelyard.integrations.training_metrics import TrainingMetrics
from steelyard.integrations.watchers import Watchers
from steelyard.stopping import BestCheckpoints, Decision, EarlyStopper
from steelyard.stopping.monitor import Monitor
from steelyard.stopping.ranks import RankGroup
from steelyard.stopping.timestamps import Timestamp


class Validation:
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
    loop calls `begin`, `check` and `should_stop` in its place.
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
        self.reports: dict[str, Report] = {}
        self.stopper, self.checkpoints, self.partial, self.train_every = stopper, checkpoints, partial, train_every
        self._metrics, self._options, self._interval = MetricsBySet(metrics), options, interval
        self._ranks = RankGroup(options.get("group"), options.get("timeout", 600), local)
        self._watchers = Watchers(stopper, checkpoints, self._ranks)
        self._loggers = Loggers(log, slices=log_slices, intervals=log_intervals)
        for entry in self._metrics.entries:
            evaluator_for(entry, **options)  # a misspelt metric is refused now, not after an epoch
        scored = None if train_metrics is None else TrainingMetrics(train_metrics, options.get("ignore_index", -100))
        self._training = Training(scored, train_every, self._watchers, self._ranks, self._publish_training)
        self._new_train_report: Report | None = None

    @property
    def decision(self) -> Decision:
        """The stopper's latest decision."""
        return self._watchers.decision

    @property
    def stopped(self) -> bool:
        """Whether the latest check calls for a stop, including one in a state that was loaded."""
        return self._watchers.stopped

    @property
    def scores_training(self) -> bool:
        """Whether there are `train_metrics`, which need `add_train_batch`."""
        return self._training.metrics is not None

    @property
    def watches_training(self) -> bool:
        """Whether the stopper watches a training value that is no metric, such as the loss, from `after_batch`."""
        return self._training.watches_value

    @property
    def monitors(self) -> list[Monitor]:
        """What the stopper and the checkpoints watch. Each has a metric's `name`, and a set's `label` or None."""
        return [watcher.monitored for watcher in self._watchers.present]

    # Validation sets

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

    # Training

    def add_train_batch(self, fields: Any, loader: Any = None, *, batch: Any = None) -> None:
        """Add a training batch to `train_metrics`. `fields` holds the keywords of `Evaluator.update`.

        It never communicates, and holds on to no tensor. With several ranks it needs the `loader` that gave the batch,
        to leave out the repeats with which its sampler pads the epoch. `batch` is the loader's batch, which is needed
        only to count the examples of `Heads` that give nothing but means.
        """
        if loader is None and not self._options.get("distinct") and self._ranks.size > 1:
            raise InputError(
                "with several ranks, a sampler such as DistributedSampler pads the epoch with repeats. Pass the loader,"
                " as in add_train_batch(fields, loader), or use Validation(distinct=True) if nothing pads"
            )
        self._training.add(fields, loader, batch)

    def running(self) -> dict[str, Any]:
        """Return the training metrics of the epoch so far, as far as this rank knows it. It never communicates."""
        return {} if self._training.metrics is None else self._training.metrics.running()

    def after_batch(self, values: Any = None, *, epoch: Any = None, batch: Any = None, defer: bool = False) -> Decision:
        """End an optimizer step, on every rank. `values` holds the stopper's, if it `watches_training`.

        A patience in batches is checked now, after an exchange. With `defer`, the ranks exchange only at the batches at
        which training could stop, and make the earlier checks then.
        """
        self._watchers.claim_folder()
        self._training.after_batch(values, Timestamp.of(epoch, batch), defer)
        return self.decision

    def after_epoch(self, values: Any = None, *, epoch: Any = None, batch: Any = None) -> Decision:
        """Report the epoch's training metrics and check them, after one exchange. Every rank must call it.

        A stopper that `watches_training` gets the mean of the `after_batch` values, or `values` if there were none.
        """
        self._watchers.claim_folder()
        self._training.after_epoch(values, Timestamp.of(epoch, batch))
        return self.decision

    def after_training(self, *, epoch: Any = None, batch: Any = None) -> None:
        """Report the training metrics of an epoch that was cut short, on every rank. A resumed run continues it."""
        self._training.after_training(Timestamp.of(epoch, batch))

    def synchronize(self) -> None:
        """Give every rank all ranks' training values so far, so that one rank's `state_dict()` holds the whole run.

        Every rank calls it, before a checkpoint in mid-epoch. It does nothing if no batch has come since an exchange.
        """
        self._training.synchronize()

    def pop_train_report(self) -> Report | None:
        """Return the report of the training metrics if one was made since the last call, for a trainer to log."""
        report, self._new_train_report = self._new_train_report, None
        return report

    # Logging

    def logged_values(
        self, reports: Mapping[str, Mapping[str, Any]], pattern: str = "{set}/{metric}"
    ) -> dict[str, float]:
        """Return the values of these sets that are to be logged, named by the pattern."""
        return self._loggers.values(reports, pattern)

    def for_mlflow(self, values: Mapping[str, Any], *, ascii_only: bool = False) -> dict[str, Any]:
        """Return the values, with those from `logged_values` under names that MLflow accepts."""
        return self._loggers.for_mlflow(values, ascii_only=ascii_only)

    def directions(self, names: Iterable[str], pattern: str = "{set}/{metric}") -> dict[str, bool | None]:
        """Return whether higher is better for each metric of these sets, by the name under which it is logged."""
        found = {}
        for name in names:
            is_training = name == TRAIN and self.scores_training
            metrics = self._training.resolved if is_training else metrics_by_name(self.metrics_of(name))
            found |= {pattern.format(set=name, metric=key): own.greater_is_better for key, own in metrics.items()}
        return found

    # The run

    def check_start(self, sets: Any = None, *, scheduled: bool = True) -> None:
        """Refuse, before training starts, what would fail later or be ignored. Every rank must call it.

        Call it after `load_state_dict`, if there is a state. `sets` are those that are scored during training, if
        evaluations are `scheduled` at all, in any form that `run` takes. A dict may have None for a loader. Metrics may
        be given for further sets, which are scored after training.
        """
        self._watchers.claim_folder()
        metrics = [
            *self._metrics.resolved(),
            *(self._training.metrics.metrics if self._training.metrics else {}).items(),
        ]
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

    def should_stop(self) -> bool:
        """Return `stopped`, and log the reason once, since the user of a trainer sees no decision."""
        return self._watchers.should_stop()

    def state_dict(self) -> dict[str, Any]:
        """Return the state as plain JSON, to be saved with the model and the optimizer. It never communicates."""
        stopper = self.stopper and self.stopper.state_dict()
        return {"format": FORMAT, "stopper": stopper, "training": self._training.state_dict()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Continue the run whose `state_dict()` this is, in its folder of checkpoints too."""
        current = in_current_format(state, self._ranks.size)
        self._watchers.resume(current["stopper"])
        self._training.load_state_dict(current["training"])

    def reset(self) -> None:
        """Begin a new training run."""
        self._watchers.reset()
        self._training.reset()

    def _publish_training(self, report: Report, timestamp: Timestamp) -> None:
        self.reports[TRAIN] = self._new_train_report = report
        self._log({TRAIN: report}, timestamp)

    def _log(self, reports: Mapping[str, Report], timestamp: Timestamp) -> dict[str, float]:
        values = self.logged_values(reports)
        if self._ranks.is_first:
            self._loggers.send(values, timestamp.epoch if timestamp.batch is None else timestamp.batch)
        return values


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
