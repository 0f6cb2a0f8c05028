"""What happens after a training batch or epoch: when the ranks exchange, and what is then reported and checked."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Mapping
from typing import Any

from steelyard.analysis.report import Report
from steelyard.errors import InputError, warn
from steelyard.integrations.naming import TRAIN, logged_values
from steelyard.integrations.training_metrics import TrainingMetrics
from steelyard.integrations.watchers import Watchers
from steelyard.stopping import BestCheckpoints, EarlyStopper
from steelyard.stopping.monitor import Monitor
from steelyard.stopping.ranks import RankGroup
from steelyard.stopping.timestamps import Timestamp
from steelyard.stopping.training_values import DeferredChecks, EpochMean

_MOST_DEFERRED = 1000  # checks, so that memory stays constant however long the patience is
_INCOMPLETE = (
    "the training values of this epoch are neither reported nor checked, because the run was resumed from a state that"
    " lacks some of its batches. To resume in mid-epoch, keep the same train_metrics, and call validation.synchronize()"
    " on every rank before one rank saves state_dict()"
)
_UNCHECKED = (
    "the stopper has not checked the last batches before the restart, because the state lacks some ranks' values; call"
    " validation.synchronize() on every rank before one rank saves state_dict()"
)


class TrainingChecks:
    """Reports the training metrics, and steps a stopper that watches training.

    Values are gathered over a *period*: an epoch, or `every` optimizer steps. Each rank keeps its own, and one exchange
    at the period's end brings them together. `publish` is then given the report of the training metrics.

    Attributes:
        resolved: each training metric by its name.
        stopper: the run's stopper, if it watches training.
        watches_value: whether it watches a value that the caller gives, and not one of the `metrics`.
        has_unshared: whether this rank has had a batch since the last exchange.
    """

    _periods: int

    def __init__(
        self,
        metrics: TrainingMetrics | None,
        every: int | None,
        watchers: Watchers,
        ranks: RankGroup,
        publish: Callable[[Report, Timestamp], None],
    ) -> None:
        self.metrics, self.every = metrics, every
        self._watchers, self._ranks, self._publish = watchers, ranks, publish
        self.resolved = {} if metrics is None else metrics.metrics
        stopper = watchers.stopper
        on_metric = stopper is not None and self._is_metric(stopper.monitored)
        self.watches_value = stopper is not None and stopper.dataloader_label == TRAIN and not on_metric
        self.stopper = stopper if on_metric or self.watches_value else None
        self._by_batch = self.stopper is not None and self.stopper.patience.counter == "batch"
        self._has_totals = metrics is not None or (self.watches_value and not self._by_batch)
        self._mean, self._deferred = EpochMean(), DeferredChecks()
        _check_settings(self, on_metric)
        self.reset()

    def watches(self, watcher: EarlyStopper | BestCheckpoints) -> bool:
        """Return whether this watcher acts on training values, and so not after an evaluation."""
        return watcher is self.stopper or self._is_metric(watcher.monitored)

    def add(self, fields: Any, loader: Any, batch: Any) -> None:
        if self.metrics is None:
            raise InputError('there are no training metrics; name them with train_metrics=, as in ["accuracy"]')
        self.metrics.add(fields, loader, batch)
        self.has_unshared = True

    def after_batch(self, values: Any, timestamp: Timestamp, defer: bool) -> None:
        stopper = self.stopper
        self.has_unshared |= self._has_totals  # also on a rank that added nothing in this step, so that all ranks agree
        if stopper is not None and self.watches_value:
            if self._by_batch:
                self._check_value(stopper, values, timestamp, defer)
            else:
                self._mean.add(stopper.monitored.read(values).value)
        elif self._by_batch and self.every is None:
            self._exchange()
            self._check_metric(timestamp, latest=True)
        if self.every is not None:
            if timestamp.batch is None:
                raise InputError("train_every counts optimizer steps, so it needs after_batch(..., batch=)")
            if timestamp.batch // self.every > self._periods:
                self._periods = timestamp.batch // self.every
                self._end_period({}, timestamp)

    def after_epoch(self, values: Any, timestamp: Timestamp, defer: bool) -> None:
        if self.metrics is not None:
            self.metrics.start_epoch()
        if self.every is None and self._has_totals:
            fallback = {} if values is None else values
            self._end_period(None if defer else fallback, timestamp)
        else:
            self.synchronize()

    def after_training(self, timestamp: Timestamp) -> None:
        self.synchronize()
        if self._complete and self.metrics is not None and (report := self.metrics.report(partial=True)):
            self._announce(report, timestamp)

    def synchronize(self) -> None:
        """Exchange, if any rank may hold something. One that has had no batch cannot tell whether the others have."""
        if self.has_unshared or (self._has_totals and self._ranks.size > 1):
            self._exchange()

    def reset(self) -> None:
        self._deferred.restart()
        self._restart_period()
        self._periods, self.has_unshared = 0, False
        if self.metrics is not None:
            self.metrics.start_epoch()

    def state_dict(self) -> dict[str, Any]:
        if self._ranks.size == 1:  # this costs no communication, and lets the run go on with more ranks
            self.synchronize()
        return {
            # What has not been shared belongs to one rank, so the state says whose it is.
            "unshared_of": [self._ranks.rank, self._ranks.size] if self.has_unshared else None,
            "complete": self._complete,
            "steps": self._periods * (self.every or 0),
            "mean": self._mean.state_dict(),
            "deferred": self._deferred.state_dict(),
            "metrics": self.metrics and self.metrics.state_dict(),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.reset()
        owner = state["unshared_of"]
        is_own = owner is None or list(owner) == [self._ranks.rank, self._ranks.size]
        self.has_unshared, self._complete = owner is not None, state["complete"] and is_own
        self._periods = state["steps"] // self.every if self.every else 0
        self._mean.load_state_dict(state["mean"])
        self._deferred.load_state_dict(state["deferred"] if self._by_batch else [], is_own=is_own)
        if self.metrics is not None and state["metrics"] is not None:
            self._complete &= self.metrics.load_state_dict(state["metrics"])

    def _is_metric(self, monitor: Monitor) -> bool:
        """Return whether a monitor names a training metric, or one class or slice of it."""
        on_train = monitor.label == TRAIN or (monitor.label is None and monitor.name.startswith(f"{TRAIN}/"))
        return on_train and any(f"/{name}/" in f"/{monitor.name}/" for name in self.resolved)

    def _check_value(self, stopper: EarlyStopper, values: Any, timestamp: Timestamp, defer: bool) -> None:
        """Check one batch's value, or hold it back while no value could stop training."""
        if not (self._deferred.timestamps or (defer and self._ranks.size > 1)):
            self._watchers.step(values, timestamp, sync=True)
            return
        self._deferred.add(stopper.monitored.read(values).value, timestamp)
        self.has_unshared = True
        self._watchers.skip()
        if not defer or stopper.may_stop_at(timestamp.batch) or len(self._deferred.timestamps) >= _MOST_DEFERRED:
            self._exchange()

    def _check_metric(self, timestamp: Timestamp, *, latest: bool, report: Report | None = None) -> None:
        """Step the stopper on the report of the period, or of only the `latest` exchange."""
        assert self.stopper is not None and self.metrics is not None
        report = report or self.metrics.report(latest=latest, partial=True)
        if report is None:
            self._watchers.skip()
        elif self.stopper.stop_on_nan and self.metrics.left_out_any(latest=latest):
            self._watchers.step(math.nan, timestamp, sync=False)
        else:
            self._watchers.step(_watched(self.stopper, report), timestamp, sync=False)

    def _end_period(self, fallback: Any, timestamp: Timestamp) -> None:
        """Exchange, report and check. `fallback` holds the stopper's value if no batch gave one, unless it is None."""
        self._exchange()
        try:
            if self._complete:
                self._report_and_check(fallback, timestamp)
            elif self._ranks.is_first:
                warn(_INCOMPLETE)
        finally:
            self._restart_period()

    def _report_and_check(self, fallback: Any, timestamp: Timestamp) -> None:
        report = None if self.metrics is None else self.metrics.report()
        checkpoints = self._watchers.checkpoints
        if report is not None:
            self._announce(report, timestamp)
            if checkpoints is not None and self.watches(checkpoints):
                checkpoints.offer(_watched(checkpoints, report), **timestamp._asdict())
        if self.watches_value and not self._by_batch:
            if (mean := self._mean.value) is not None:
                self._watchers.step(mean, timestamp, sync=False)
            elif fallback is not None:
                self._watchers.step(fallback, timestamp, sync=True)
        elif self.stopper is not None and not self.watches_value and not (self._by_batch and self.every is None):
            self._check_metric(timestamp, latest=False, report=report)

    def _announce(self, report: Report, timestamp: Timestamp) -> None:
        for message in report.warnings if self._ranks.is_first else ():
            warn(f"{TRAIN}: {message}")
        self._publish(report, timestamp)

    def _exchange(self) -> None:
        """Bring together everything that the ranks hold, and make the checks that were deferred."""
        parts: dict[str, Any] = {"mean": self._mean, "deferred": self._deferred}
        if self.metrics is not None:
            parts["metrics"] = self.metrics

        def share() -> dict[str, Any]:
            return {"complete": self._complete, **{name: part.share() for name, part in parts.items()}}

        def merge(shares: list[dict[str, Any]]) -> dict[str, Any]:
            merged = {name: part.merge([own[name] for own in shares]) for name, part in parts.items()}
            return {"complete": all(own["complete"] for own in shares), **merged}

        waiting = self._deferred.timestamps
        settings = [list(self.resolved), len(waiting), waiting[-1:]]
        agree = json.dumps([*settings, self.stopper and [repr(self.stopper), self.stopper.state_dict()]])
        merged = self._ranks.reduce("Validation.synchronize", share, merge, agree)
        self.has_unshared, self._complete = False, merged["complete"]
        self._mean.receive(merged["mean"])
        if self.metrics is not None:
            self.metrics.receive(merged["metrics"])
        if None in merged["deferred"] and self._ranks.is_first:
            warn(_UNCHECKED)
        for value, timestamp in self._deferred.receive(merged["deferred"]):
            self._watchers.step(value, timestamp, sync=False)

    def _restart_period(self) -> None:
        self._complete = True  # whether the period's totals have all its batches
        self._mean.restart()
        if self.metrics is not None:
            self.metrics.restart()


def _watched(watcher: EarlyStopper | BestCheckpoints, report: Report) -> Mapping[str, Any]:
    """Return the values among which a watcher finds its training metric. Only logged values name a slice's."""
    reports = {TRAIN: report}
    return reports if watcher.monitored.find(reports) else logged_values(reports, slices=True)


def _check_settings(training: TrainingChecks, stops_on_metric: bool) -> None:
    every = training.every
    if every is not None and (isinstance(every, bool) or not hasattr(every, "__index__") or every < 1):
        raise InputError(f"train_every must be a number of optimizer steps, such as 500, not {every!r}")
    if every is not None and training.metrics is None and training.stopper is None:
        raise InputError("train_every says how often training values are reported; pass train_metrics= as well")
    if training.stopper is not None and stops_on_metric and training.stopper.beyond_noise:
        raise InputError("beyond_noise compares examples, and no row of training is kept; watch a validation set")
