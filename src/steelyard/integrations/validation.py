"""Validation over named sets, with logging, stopping and checkpoints. Every trainer's adapter is built on it."""

from __future__ import annotations

import inspect
import logging
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

from steelyard.analysis.report import Report
from steelyard.analysis.scoring import check_level
from steelyard.errors import InputError, suggest
from steelyard.evaluator import Evaluator
from steelyard.integrations.head_evaluator import evaluator_for
from steelyard.integrations.heads import Heads, metrics_by_name
from steelyard.integrations.loaders import LoaderInfo
from steelyard.integrations.naming import logged_values, named
from steelyard.integrations.passes import ValidationPass, refuse_omission
from steelyard.stopping import BestCheckpoints, Decision, EarlyStopper
from steelyard.stopping.monitor import Monitor, float_to_json
from steelyard.stopping.ranks import RankGroup, exact_mean
from steelyard.stopping.timestamps import Timestamp

FORMAT = 1
TRAIN = "train"  # the dataloader_label of training metrics
_UNCHECKED = Decision(False, False, "nothing has been checked")


class Validation:
    """Exact metrics over named validation sets, for a training loop in torch, Paddle or anything else.

    - `metrics` is what `Evaluator` takes or `Heads`, or a dict of those by set. Further keywords go to `Evaluator`.
    - `stopper` is stepped, and `checkpoints` is offered the model, after each evaluation. A stopper whose
      `dataloader_label` is `"train"` is stepped by `after_batch` and `after_epoch` instead.
    - `log` is a TensorBoard writer, or a function of `(values, step=)` such as `wandb.log`. Only rank 0 calls it.
    - A set that was not scored whole is an error, unless `partial`. `distinct` says that each rank has a dataset of its
      own, or that a stream repeats no example.
    - `interval` and `local` are those of `Evaluator.compute`.

    `reports` holds each set's latest report, and `decision` the stopper's latest. A loop of your own calls `run`. The
    adapter of a trainer that owns the loop calls `begin`, `check` and `should_stop` in its place.
    """

    decision: Decision
    _epoch_total: float
    _epoch_batches: int
    _announced: bool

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
        _check_options(stopper, checkpoints, log, options)
        self.stopper, self.checkpoints = stopper, checkpoints
        self.reports: dict[str, Report] = {}
        self._metrics, self._options, self._logger, self.partial = metrics, options, log, partial
        self._by_set = isinstance(metrics, Mapping) and all(
            isinstance(entry, list | tuple | Mapping | Heads) for entry in metrics.values()
        )
        self._interval = interval
        check_level(interval)
        self._ranks = RankGroup(options.get("group"), options.get("timeout", 600), local)
        self._resumes_folder = checkpoints is not None and checkpoints.resume
        self._start_run()
        for entry in metrics.values() if self._by_set else [metrics]:
            evaluator_for(entry, **options)  # a misspelt metric is refused now, not after an epoch

    @property
    def stopped(self) -> bool:
        """Whether the latest check calls for a stop, including one in a state that was loaded."""
        return self.stopper is not None and self.stopper.stopped

    @property
    def watches_training(self) -> bool:
        """Whether the stopper watches a training value, and so needs `after_batch` and `after_epoch`."""
        return self.stopper is not None and self.stopper.dataloader_label == TRAIN

    @property
    def monitors(self) -> list[Monitor]:
        """What the stopper and the checkpoints watch. Each has a metric's `name`, and a set's `label` or None."""
        return [watcher.monitored for watcher in (self.stopper, self.checkpoints) if watcher is not None]

    def run(self, sets: Any, step: Callable[[Any], Any], *, epoch: Any = None, batch: Any = None) -> Decision:
        """Score `sets`, a loader or a list or dict of them, then log and check. Every rank must call it.

        `step(batch)` runs the model, and returns the keywords of `Evaluator.update` as a dict, with no need of `ids`.
        """
        self._claim_folder()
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
        evaluator = evaluator_for(self._metrics_of(name), partial=limited, **self._options)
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
        self._claim_folder()
        everything, timestamp = {**(logged or {}), **reports}, Timestamp.of(epoch, batch)
        self._log(reports, timestamp)
        if self.stopper is not None and not self.watches_training:
            in_reports = self.stopper.monitored.find(reports) is not None
            sync = not in_reports or bool(self.stopper.beyond_noise)
            self._step(self.stopper, reports if in_reports else everything, timestamp, sync)
        if self.checkpoints is not None:
            in_reports = self.checkpoints.monitored.find(reports) is not None
            self.checkpoints.offer(reports if in_reports else everything, epoch=epoch, batch=batch)
        return self.decision

    def should_stop(self) -> bool:
        """Return `stopped`, and log the reason once, since the user of a trainer sees no decision."""
        if not self.stopped:
            return False
        if not self._announced and self._ranks.is_first:
            logging.getLogger("steelyard").warning("Steelyard stops training: %s", self.decision.reason)
        self._announced = True
        return True

    def check_start(self, sets: Any = None, *, scheduled: bool = True) -> None:
        """Refuse, before training starts, what would fail later or be ignored. Every rank must call it.

        Call it after `load_state_dict`, if there is a state. `sets` are those that are scored during training, if
        evaluations are `scheduled` at all, in any form that `run` takes. A dict may have None for a loader. Metrics may
        be given for further sets, which are scored after training.
        """
        self._claim_folder()
        self._require_directions()
        if sets is None:
            return
        sets = named(sets)
        if self._by_set and TRAIN in self._metrics and TRAIN not in sets:
            raise InputError(
                f"metrics are given for the set {TRAIN!r}, which is never evaluated: the validation sets are"
                f" {list(sets)}, and training batches are not scored. Add a validation set of that name, or take it"
                " out of the dict"
            )
        needs_checks = self.checkpoints is not None or (self.stopper is not None and not self.watches_training)
        if needs_checks and not (sets and scheduled):
            raise InputError(
                "the stopper and the checkpoints act after each evaluation, and this trainer runs none; give it a"
                " validation set and a schedule of evaluations (in transformers, eval_strategy)"
            )
        for name in sets:
            self._metrics_of(name)
        if not self.partial and self._options.get("expect") is None:

            def require_whole_sets() -> None:
                for name, loader in sets.items():
                    refuse_omission(name, LoaderInfo(loader).omission)

            self._ranks.reduce("Validation.check_start", require_whole_sets)

    def directions(self, names: Iterable[str], pattern: str = "{set}/{metric}") -> dict[str, bool | None]:
        """Return whether higher is better for each metric of these sets, by the name under which it is logged."""
        return {
            pattern.format(set=name, metric=key): metric.greater_is_better
            for name in names
            for key, metric in metrics_by_name(self._metrics_of(name)).items()
        }

    def after_batch(self, values: Any, *, epoch: Any = None, batch: Any = None) -> Decision:
        """Take a training batch's metrics, on every rank. They are checked now if the patience is in batches."""
        self._claim_folder()
        stopper = self.stopper
        if stopper is None or not self.watches_training:
            return self.decision
        if stopper.patience.counter == "batch":
            return self._step(stopper, values, Timestamp.of(epoch, batch), sync=True)
        # Averaged over ranks at once, so that a checkpoint in mid-epoch, which one rank writes, holds all there is.
        self._epoch_total += self._ranks.reduce("after_batch", lambda: stopper.monitored.read(values).value, exact_mean)
        self._epoch_batches += 1
        return self.decision

    def after_epoch(self, values: Any = None, *, epoch: Any = None, batch: Any = None) -> Decision:
        """Check the mean of the epoch's `after_batch` values, or else `values` if there were none."""
        stopper = self.stopper
        if stopper is None or not self.watches_training or stopper.patience.counter == "batch":
            return self.decision
        if self._epoch_batches:
            values = self._epoch_total / self._epoch_batches
            self._epoch_total, self._epoch_batches = 0.0, 0
        return self._step(stopper, {} if values is None else values, Timestamp.of(epoch, batch), sync=True)

    def state_dict(self) -> dict[str, Any]:
        """Return the state as plain JSON, to be saved with the model and the optimizer."""
        return {
            "format": FORMAT,
            "stopper": self.stopper and self.stopper.state_dict(),
            "epoch_total": float_to_json(self._epoch_total),
            "epoch_batches": self._epoch_batches,
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Continue the run whose `state_dict()` this is, in its folder of checkpoints too."""
        if not isinstance(state, Mapping) or state.get("format") != FORMAT or "stopper" not in state:
            raise InputError(f"this is not a validation's state in format {FORMAT}; pass what state_dict() returned")
        if self.stopper is not None and state["stopper"] is not None:
            self.stopper.load_state_dict(state["stopper"])
        self._epoch_total, self._epoch_batches = float(state["epoch_total"]), state["epoch_batches"]
        self._announced = False
        if self.checkpoints is not None:
            self.checkpoints.resume = True
        cause = self.stopper and self.stopper.stop_reason
        reason = f"this run had already stopped: {cause}; to train on, loosen the stopper's settings"
        self.decision = Decision(self.stopped, False, reason if cause else "as loaded from a checkpoint")

    def reset(self) -> None:
        """Begin a new training run."""
        if self.stopper is not None:
            self.stopper.reset()
        if self.checkpoints is not None:
            self.checkpoints.resume = self._resumes_folder
        self._start_run()

    def _start_run(self) -> None:
        self.decision = _UNCHECKED
        self._epoch_total, self._epoch_batches = 0.0, 0
        self._announced = False

    def _claim_folder(self) -> None:
        """Refuse a new run whose folder holds another run's checkpoints. From then on the folder is this run's."""
        checkpoints = self.checkpoints
        if checkpoints is None or checkpoints.resume:
            return
        if self._ranks.reduce("Validation.claim_folder", lambda: None, lambda _: bool(checkpoints.kept)):
            raise InputError(
                f"{checkpoints.folder} holds checkpoints of an earlier run, and no saved state was restored; give a new"
                " run a new folder, resume the earlier run from its checkpoint, or pass BestCheckpoints(resume=True)"
            )
        checkpoints.resume = True

    def _require_directions(self) -> None:
        """Refuse a stopper or checkpoints that do not know which way is better, and that no report will tell."""
        entries = self._metrics.values() if self._by_set else [self._metrics]
        names = [
            name
            for entry in entries
            for name, metric in metrics_by_name(entry).items()
            if metric.greater_is_better is not None
        ]
        for watcher in (self.stopper, self.checkpoints):
            if watcher is not None and not any(name in watcher.monitored.name for name in names):
                watcher.direction.require()

    def _metrics_of(self, name: str) -> Any:
        if self._by_set and name not in self._metrics:
            raise InputError(
                f"no metrics are given for the set {name!r}, only for {', '.join(self._metrics)}; add it to the dict"
            )
        return self._metrics[name] if self._by_set else self._metrics

    def _log(self, reports: Mapping[str, Report], timestamp: Timestamp) -> None:
        if self._logger is None or not self._ranks.is_first:
            return
        step = timestamp.epoch if timestamp.batch is None else timestamp.batch
        if hasattr(self._logger, "add_scalar"):
            for key, value in logged_values(reports).items():
                self._logger.add_scalar(key, value, step)
        else:
            self._logger(logged_values(reports), step=step)

    def _step(self, stopper: EarlyStopper, values: Any, timestamp: Timestamp, sync: bool) -> Decision:
        # Trainers repeat the evaluation at which they resume; that is no new check.
        if timestamp.batch is not None and timestamp == stopper.last_step:
            self.decision = replace(self.decision, improved=False)
        else:
            self.decision = stopper.step(values, **timestamp._asdict(), sync=sync and not self._ranks.local)
        return self.decision


def _check_options(stopper: Any, checkpoints: Any, log: Any, options: Mapping[str, Any]) -> None:
    for option, value, kind in (("stopper", stopper, EarlyStopper), ("checkpoints", checkpoints, BestCheckpoints)):
        if not (value is None or isinstance(value, kind)):
            raise InputError(
                f"{option}= takes a steelyard.{kind.__name__}, not {type(value).__name__}; a trainer's own callback"
                " stays in its list of callbacks, where it can watch the logged values"
            )
    if not (log is None or callable(log) or hasattr(log, "add_scalar")):
        raise InputError(f"log= takes a TensorBoard writer or a function of (values, step=), not {log!r}")
    known = [
        name
        for owner in (Validation, Evaluator)
        for name, parameter in inspect.signature(owner).parameters.items()
        if parameter.kind is parameter.KEYWORD_ONLY
    ]
    for option in options:
        if option not in known:
            raise InputError(f"there is no option {option}=; {suggest(option, known)}")
