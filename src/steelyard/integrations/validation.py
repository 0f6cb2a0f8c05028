"""Validation over named sets, with logging, stopping and checkpoints. Every trainer's adapter is built on it."""

from __future__ import annotations

import contextlib
import inspect
import logging
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

from steelyard.analysis.report import Report
from steelyard.analysis.scoring import check_level
from steelyard.errors import InputError, suggest
from steelyard.evaluator import Evaluator
from steelyard.integrations.naming import named, scalars
from steelyard.integrations.passes import Pass, omission_error
from steelyard.integrations.samplers import Feed
from steelyard.metrics.registry import resolve
from steelyard.stopping import BestCheckpoints, Decision, EarlyStopper
from steelyard.stopping.clock import Moment
from steelyard.stopping.ranks import Ranks, mean
from steelyard.stopping.watch import Watch, to_json

FORMAT = 1
TRAIN = "train"  # the dataloader_label of training metrics
_UNCHECKED = Decision(False, False, "nothing has been checked")


class Validation:
    """Exact metrics over named validation sets, for a training loop in torch, Paddle or anything else.

    - `metrics` is what `Evaluator` takes, or a dict of that by set. Further keywords go to `Evaluator`.
    - `stopper` is stepped, and `checkpoints` is offered the model, after each evaluation. A stopper whose
      `dataloader_label` is `"train"` is stepped by `after_batch` and `after_epoch` instead.
    - `log` is a TensorBoard writer, or a function of `(values, step=)` such as `wandb.log`. Only rank 0 calls it.
    - A set that was not scored whole is an error, unless `partial`. `distinct` says that each rank has a dataset of its
      own, or that a stream repeats no example.
    - `interval` and `local` are those of `Evaluator.compute`.

    `reports` holds each set's latest report, and `decision` the stopper's latest.
    """

    decision: Decision
    _epoch_total: float
    _epoch_batches: int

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
            isinstance(entry, list | tuple | Mapping) for entry in metrics.values()
        )
        self._interval = interval
        check_level(interval)
        self._ranks = Ranks(options.get("group"), options.get("timeout", 600), local)
        self._resumes_folder = checkpoints is not None and checkpoints.resume
        self._start_run()
        for entry in metrics.values() if self._by_set else [metrics]:
            Evaluator(entry, **options)  # a misspelt metric is refused now, not after an epoch

    @property
    def stopped(self) -> bool:
        """Whether training should stop; after `load_state_dict` too."""
        return self.stopper is not None and self.stopper.stopped

    def run(self, sets: Any, step: Callable[[Any], Any], *, epoch: Any = None, batch: Any = None) -> Decision:
        """Score `sets`, a loader or a list or dict of them, then log and check. Every rank must call it.

        `step(batch)` runs the model, and returns the keywords of `Evaluator.update` as a dict, with no need of `ids`.
        """
        self._claim_folder()
        reports = self.score(sets, step)
        self._log(reports, Moment.of(epoch, batch))
        return self._check(reports, epoch=epoch, batch=batch)

    def score(self, sets: Any, step: Callable[[Any], Any]) -> dict[str, Report]:
        """As `run`, but only the reports: nothing is logged or checked. For a test set."""
        reports = {}
        for name, loader in named(sets).items():
            with contextlib.closing(Feed(loader)) as feed, self._begin(name, feed) as current:
                for batch in loader:
                    feed.next_batch(batch)
                    current.update(step(batch))
                reports[name] = self._finish(current)
        return reports

    def check_start(self, sets: Mapping[str, Any] | None = None, *, scheduled: bool = True) -> None:
        """Refuse, before training starts, what would fail later or be ignored. Every rank must call it.

        Call it after `load_state_dict`, if there is a state. `sets` holds the loader, or None, of each set that is
        scored during training, if evaluations are `scheduled` at all. Metrics may be given for one further kind of set:
        one with "test" in its name.
        """
        self._claim_folder()
        self._require_directions()
        if sets is None:
            return
        for name in self._metrics if self._by_set else ():
            if name not in sets and "test" not in name.lower():
                raise InputError(
                    f"metrics are given for the set {name!r}, which is never evaluated: the validation sets are"
                    f" {list(sets)}, and training batches are not scored. Add a validation set of that name, or take it"
                    " out of the dict; a set that is scored only after training needs 'test' in its name"
                )
        needs_checks = self.checkpoints is not None or (self.stopper is not None and not self._watches_training)
        if needs_checks and not (sets and scheduled):
            raise InputError(
                "the stopper and the checkpoints act after each evaluation, and this trainer runs none; give it a"
                " validation set and a schedule of evaluations (in transformers, eval_strategy)"
            )
        for name, loader in sets.items():
            self._metrics_of(name)
            if not self.partial and self._options.get("expect") is None:
                with contextlib.closing(Feed(loader)) as feed:
                    omission = self._ranks.settle("Validation.check_start", lambda: feed.omission, _first_given)
                if omission:
                    raise omission_error(name, omission)

    def directions(self, names: Iterable[str], pattern: str = "{set}/{metric}") -> dict[str, bool | None]:
        """Return whether higher is better for each metric of these sets, by the name under which it is logged."""
        return {
            pattern.format(set=name, metric=key): metric.greater_is_better
            for name in names
            for key, metric in resolve(self._metrics_of(name)).items()
        }

    def after_batch(self, values: Any, *, epoch: Any = None, batch: Any = None) -> Decision:
        """Take a training batch's metrics, on every rank. They are checked now if the patience is in batches."""
        self._claim_folder()
        stopper = self.stopper
        if stopper is None or not self._watches_training:
            return self.decision
        if stopper.patience.counter == "batch":
            return self._step(stopper, values, Moment.of(epoch, batch), sync=True)
        # Averaged over ranks at once, so that a checkpoint in mid-epoch, which one rank writes, holds all there is.
        self._epoch_total += self._ranks.settle("after_batch", lambda: stopper._watch.read(values).value, mean)
        self._epoch_batches += 1
        return self.decision

    def after_epoch(self, values: Any = None, *, epoch: Any = None, batch: Any = None) -> Decision:
        """Check the mean of the epoch's `after_batch` values; `values`, if there were none."""
        stopper = self.stopper
        if stopper is None or not self._watches_training or stopper.patience.counter == "batch":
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
        self._announced = False
        if self.checkpoints is not None:
            self.checkpoints.resume = True
        cause = self.stopper and self.stopper._cause_to_stop()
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
        if self._ranks.settle("Validation.claim_folder", lambda: None, lambda _: bool(checkpoints.kept)):
            raise InputError(
                f"{checkpoints.folder} holds checkpoints of an earlier run, and no saved state was restored; give a new"
                " run a new folder, resume the earlier run from its checkpoint, or pass BestCheckpoints(resume=True)"
            )
        checkpoints.resume = True

    def _require_directions(self) -> None:
        """Refuse a stopper or checkpoints that do not know which way is better, and that no report will tell."""
        entries = self._metrics.values() if self._by_set else [self._metrics]
        names = [
            name for entry in entries for name, metric in resolve(entry).items() if metric.greater_is_better is not None
        ]
        for watcher in (self.stopper, self.checkpoints):
            if watcher is not None and not any(name in watcher._watch.monitor for name in names):
                watcher.direction.require()

    def _metrics_of(self, name: str) -> Any:
        if self._by_set and name not in self._metrics:
            raise InputError(
                f"no metrics are given for the set {name!r}, only for {', '.join(self._metrics)}; add it to the dict"
            )
        return self._metrics[name] if self._by_set else self._metrics

    # From here on, the steps of `run`. The adapters call them too, for trainers that own the loop.

    @property
    def _watches_training(self) -> bool:
        return self.stopper is not None and self.stopper.dataloader_label == TRAIN

    @property
    def _watches(self) -> list[Watch]:
        return [watcher._watch for watcher in (self.stopper, self.checkpoints) if watcher is not None]

    def _begin(self, name: str, feed: Feed, limited: bool = False) -> Pass:
        whole = not (limited or self.partial)
        return Pass(name, feed, self._metrics_of(name), self._options, self._ranks, whole=whole, limited=limited)

    def _finish(self, current: Pass) -> Report:
        self.reports[current.name] = current.finish(self._interval, self._ranks.local)
        return self.reports[current.name]

    def _log(self, reports: Mapping[str, Report], moment: Moment) -> None:
        if self._logger is None or not self._ranks.leads:
            return
        step = moment.epoch if moment.batch is None else moment.batch
        if hasattr(self._logger, "add_scalar"):
            for key, value in scalars(reports).items():
                self._logger.add_scalar(key, value, step)
        else:
            self._logger(scalars(reports), step=step)

    def _check(
        self, reports: Mapping[str, Report], logged: Mapping[str, Any] | None = None, *, epoch: Any, batch: Any
    ) -> Decision:
        """Step the stopper and offer the model. `logged` are the trainer's own values, which may be watched too."""
        everything, moment = {**(logged or {}), **reports}, Moment.of(epoch, batch)
        if self.stopper is not None and not self._watches_training:
            ours = self.stopper._watch.find(reports) is not None
            sync = not ours or bool(self.stopper.beyond_noise)
            self._step(self.stopper, reports if ours else everything, moment, sync)
        if self.checkpoints is not None:
            ours = self.checkpoints._watch.find(reports) is not None
            self.checkpoints.offer(reports if ours else everything, epoch=epoch, batch=batch)
        return self.decision

    def _step(self, stopper: EarlyStopper, values: Any, moment: Moment, sync: bool) -> Decision:
        # Trainers repeat the evaluation at which they resume; that is no new check.
        if moment.batch is not None and moment == stopper._history.moment:
            self.decision = replace(self.decision, improved=False)
        else:
            self.decision = stopper.step(values, **moment._asdict(), sync=sync and not self._ranks.local)
        return self.decision

    def _ends_training(self) -> bool:
        """`stopped`, for a trainer that is about to obey it. Its user sees no decision, so is told why, once."""
        if not self.stopped:
            return False
        if not self._announced and self._ranks.leads:
            logging.getLogger("steelyard").warning("Steelyard stops training: %s", self.decision.reason)
        self._announced = True
        return True


def _first_given(values: list[Any]) -> Any:
    return next(filter(None, values), None)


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
