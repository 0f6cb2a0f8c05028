"""Validation over named sets, with logging, stopping and checkpoints. Every trainer's adapter is built on it."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

from steelyard.analysis.report import Report
from steelyard.analysis.scoring import check_level
from steelyard.errors import InputError
from steelyard.evaluator import Evaluator
from steelyard.integrations.passes import Pass
from steelyard.integrations.samplers import Feed
from steelyard.stopping import BestCheckpoints, Decision, EarlyStopper
from steelyard.stopping.clock import Moment
from steelyard.stopping.ranks import Ranks, mean
from steelyard.stopping.watch import to_json

FORMAT = 1
TRAIN = "train"  # the dataloader_label of training metrics
SOLE_SET = "val"  # the name of a set that was given none


class Validation:
    """Exact metrics over named validation sets, for a training loop in torch, Paddle or anything else.

    - `metrics` is what `Evaluator` takes, or a dict of that by set. Further keywords go to `Evaluator`.
    - `stopper` is stepped, and `checkpoints` is offered the model, after each evaluation. A stopper whose
      `dataloader_label` is `"train"` is stepped by `after_batch` and `after_epoch` instead.
    - `log` is a TensorBoard writer, or a function of `(values, step=)` such as `wandb.log`. Only rank 0 calls it.
    - A set that was not scored whole is an error, unless `partial`.
    - `interval` and `local` are those of `Evaluator.compute`.

    `reports` holds each set's latest report, and `decision` the stopper's latest.
    """

    def __init__(
        self,
        metrics: Any,
        *,
        stopper: EarlyStopper | None = None,
        checkpoints: BestCheckpoints | None = None,
        log: Any = None,
        partial: bool = False,
        interval: float | None = None,
        local: bool = False,
        **options: Any,
    ) -> None:
        self.stopper, self.checkpoints = stopper, checkpoints
        self.reports: dict[str, Report] = {}
        self.decision = Decision(False, False, "nothing has been checked")
        self._metrics, self._options, self._log, self._partial = metrics, options, log, partial
        self._by_set = isinstance(metrics, Mapping) and all(
            isinstance(entry, list | tuple | Mapping) for entry in metrics.values()
        )
        self._interval = interval
        check_level(interval)
        self._ranks = Ranks(options.get("group"), options.get("timeout", 600), local)
        self._epoch_total, self._epoch_batches = 0.0, 0
        for entry in metrics.values() if self._by_set else [metrics]:
            Evaluator(entry, **options)  # a misspelt metric is refused now, not after an epoch

    @property
    def stopped(self) -> bool:
        """Whether training should stop; after `load_state_dict` too."""
        return self.stopper is not None and self.stopper.stopped

    @property
    def watches_training(self) -> bool:
        return self.stopper is not None and self.stopper.dataloader_label == TRAIN

    def run(self, sets: Any, step: Callable[[Any], Any], *, epoch: Any = None, batch: Any = None) -> Decision:
        """Score `sets`, a loader or a dict of them by name, then log and check. Every rank must call it.

        `step(batch)` runs the model, and returns the keywords of `Evaluator.update` as a dict, with no need of `ids`.
        """
        reports = self.score(sets, step)
        self.log(reports, Moment.of(epoch, batch))
        return self.check(reports, epoch=epoch, batch=batch)

    def score(self, sets: Any, step: Callable[[Any], Any]) -> dict[str, Report]:
        """As `run`, but only the reports: nothing is logged or checked. For a test set."""
        reports = {}
        for name, loader in named(sets).items():
            with contextlib.closing(Feed(loader)) as feed, self.begin(name, feed) as current:
                for batch in loader:
                    feed.next_batch()
                    current.update(step(batch))
                reports[name] = self.finish(current)
        return reports

    def after_batch(self, values: Any, *, epoch: Any = None, batch: Any = None) -> Decision:
        """Take a training batch's metrics, on every rank. They are checked now if the patience is in batches."""
        stopper = self.stopper
        if stopper is None or not self.watches_training:
            return self.decision
        if stopper.patience.counter == "batch":
            return self._step(stopper, values, Moment.of(epoch, batch), sync=True)
        # Averaged over ranks at once, so that a checkpoint in mid-epoch, which one rank writes, holds all there is.
        self._epoch_total += self._ranks.settle("after_batch", lambda: stopper.watch.read(values).value, mean)
        self._epoch_batches += 1
        return self.decision

    def after_epoch(self, values: Any = None, *, epoch: Any = None, batch: Any = None) -> Decision:
        """Check the mean of the epoch's `after_batch` values; `values`, if there were none."""
        stopper = self.stopper
        if stopper is None or not self.watches_training or stopper.patience.counter == "batch":
            return self.decision
        if self._epoch_batches:
            values = self._epoch_total / self._epoch_batches
            self._epoch_total, self._epoch_batches = 0.0, 0
        return self._step(stopper, {} if values is None else values, Moment.of(epoch, batch), sync=True)

    def state_dict(self) -> dict[str, Any]:
        """Plain JSON, to be saved with the model and the optimizer."""
        return {
            "format": FORMAT,
            "stopper": self.stopper and self.stopper.state_dict(),
            "epoch_total": to_json(self._epoch_total),
            "epoch_batches": self._epoch_batches,
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if not isinstance(state, Mapping) or state.get("format") != FORMAT or "stopper" not in state:
            raise InputError(f"this is not a validation's state in format {FORMAT}; pass what state_dict() returned")
        if self.stopper is not None and state["stopper"] is not None:
            self.stopper.load_state_dict(state["stopper"])
        self._epoch_total, self._epoch_batches = float(state["epoch_total"]), state["epoch_batches"]
        self.decision = Decision(self.stopped, False, "as loaded from a checkpoint")

    def reset(self) -> None:
        """Begin a new training run."""
        self.load_state_dict({"format": FORMAT, "stopper": None, "epoch_total": 0, "epoch_batches": 0})
        if self.stopper is not None:
            self.stopper.reset()
        self.decision = Decision(False, False, "nothing has been checked")

    # The steps of `run`, for trainers that own the loop.

    def begin(self, name: str, feed: Feed, whole: bool = True) -> Pass:
        if self._by_set and name not in self._metrics:
            raise InputError(f"no metrics are given for the set {name!r}, only for {', '.join(self._metrics)}")
        metrics = self._metrics[name] if self._by_set else self._metrics
        return Pass(name, feed, metrics, whole and not self._partial, self._options)

    def finish(self, current: Pass) -> Report:
        self.reports[current.name] = current.finish(self._interval, self._ranks.local)
        return self.reports[current.name]

    def log(self, reports: Mapping[str, Report], moment: Moment) -> None:
        if self._log is None or not self._ranks.leads:
            return
        step = moment.epoch if moment.batch is None else moment.batch
        if hasattr(self._log, "add_scalar"):
            for key, value in scalars(reports).items():
                self._log.add_scalar(key, value, step)
        else:
            self._log(scalars(reports), step=step)

    def check(
        self, reports: Mapping[str, Report], logged: Mapping[str, Any] | None = None, *, epoch: Any, batch: Any
    ) -> Decision:
        """Step the stopper and offer the model. `logged` are the trainer's own values, which may be watched too."""
        everything, moment = {**(logged or {}), **reports}, Moment.of(epoch, batch)
        if self.stopper is not None and not self.watches_training:
            ours = self.stopper.watch.find(reports) is not None
            sync = not ours or bool(self.stopper.beyond_noise)
            self._step(self.stopper, reports if ours else everything, moment, sync)
        if self.checkpoints is not None:
            ours = self.checkpoints.watch.find(reports) is not None
            self.checkpoints.offer(reports if ours else everything, epoch=epoch, batch=batch)
        return self.decision

    def _step(self, stopper: EarlyStopper, values: Any, moment: Moment, sync: bool) -> Decision:
        # Trainers repeat the evaluation at which they resume; that is no new check.
        if moment.batch is not None and moment == stopper.last_checked:
            self.decision = replace(self.decision, improved=False)
        else:
            self.decision = stopper.step(values, **moment._asdict(), sync=sync and not self._ranks.local)
        return self.decision


def named(sets: Any, sole: str = SOLE_SET) -> dict[str, Any]:
    """Loaders by name, from a dict of them or from one."""
    return {str(name): loader for name, loader in sets.items()} if isinstance(sets, Mapping) else {sole: sets}


def scalars(reports: Mapping[str, Report], pattern: str = "{set}/{metric}") -> dict[str, float]:
    """The values that a logger can take: a confusion matrix or a value by class stays in the report."""
    return {
        pattern.format(set=name, metric=metric): float(value)
        for name, report in reports.items()
        for metric, value in report.items()
        if isinstance(value, Real)
    }
