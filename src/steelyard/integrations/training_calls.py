"""The calls that a loop or an adapter makes during training, and the state of the run."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from steelyard.analysis.report import Report
from steelyard.errors import InputError
from steelyard.integrations.loggers import Loggers
from steelyard.integrations.naming import TRAIN
from steelyard.integrations.stored_state import FORMAT, in_current_format
from steelyard.integrations.training_checks import TrainingChecks
from steelyard.integrations.training_metrics import TrainingMetrics
from steelyard.integrations.watchers import Watchers
from steelyard.stopping import BestCheckpoints, Decision, EarlyStopper
from steelyard.stopping.monitor import Monitor
from steelyard.stopping.ranks import RankGroup
from steelyard.stopping.timestamps import Timestamp


class TrainingCalls:
    """The part of `Validation` that needs no validation set: training metrics, logging, stopping and saving.

    Attributes:
        reports: each set's latest report.
    """

    def __init__(
        self,
        train_metrics: TrainingMetrics | None,
        train_every: int | None,
        stopper: EarlyStopper | None,
        checkpoints: BestCheckpoints | None,
        loggers: Loggers,
        ranks: RankGroup,
        *,
        distinct: bool,
    ) -> None:
        self.reports: dict[str, Report] = {}
        self.train_every, self.stopper, self.checkpoints = train_every, stopper, checkpoints
        self._loggers, self._ranks, self._distinct = loggers, ranks, distinct
        self._watchers = Watchers(stopper, checkpoints, ranks)
        self._training = TrainingChecks(train_metrics, train_every, self._watchers, ranks, self._publish_training)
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
    def is_synchronized(self) -> bool:
        """Whether this rank has had no training batch since the last exchange. Ranks that step together agree on it."""
        return not self._training.has_unshared

    @property
    def monitors(self) -> list[Monitor]:
        """What the stopper and the checkpoints watch. Each has a metric's `name`, and a set's `label` or None."""
        return [watcher.monitored for watcher in self._watchers.present]

    def add_train_batch(self, fields: Any, loader: Any = None, *, batch: Any = None) -> None:
        """Add a training batch to `train_metrics`. `fields` holds the keywords of `Evaluator.update`.

        It never communicates, and holds on to no tensor. With several ranks it needs the `loader` that gave the batch,
        to leave out the repeats with which its sampler pads the epoch. `batch` is the loader's batch, which is needed
        only to count the examples of `Heads` that give nothing but means.
        """
        if loader is None and not self._distinct and self._ranks.size > 1:
            raise InputError(
                "with several ranks, a sampler such as DistributedSampler pads the epoch with repeats. Pass the loader,"
                " as in add_train_batch(fields, loader), or use Validation(distinct=True) if nothing pads"
            )
        self._training.add(fields, loader, batch)

    def start_train_batch(self) -> None:
        """Remember `train_metrics` as they are, before a batch that may be run again. It waits for the device."""
        if self._training.metrics is not None:
            self._training.metrics.start_batch()

    def restart_train_batch(self) -> None:
        """Take back the microbatches that were added since `start_train_batch`. It never communicates."""
        if self._training.metrics is not None:
            self._training.metrics.restart_batch()

    def running(self) -> dict[str, Any]:
        """Return the training metrics of the epoch so far, as far as this rank knows it. It never communicates.

        Between an epoch's end and the next batch, they are that epoch's.
        """
        metrics = self._training.metrics
        if metrics is None:
            return {}
        return dict(self.reports[TRAIN]) if metrics.is_fresh and TRAIN in self.reports else metrics.running()

    def after_batch(self, values: Any = None, *, epoch: Any = None, batch: Any = None, defer: bool = False) -> Decision:
        """End an optimizer step, on every rank. `values` holds the stopper's, if it `watches_training`.

        A patience in batches is checked now, after an exchange. With `defer`, the ranks exchange only at the batches at
        which training could stop, and make the earlier checks then.
        """
        self._watchers.claim_folder()
        self._training.after_batch(values, Timestamp.of(epoch, batch), defer)
        return self.decision

    def after_epoch(self, values: Any = None, *, epoch: Any = None, batch: Any = None, defer: bool = False) -> Decision:
        """Report the epoch's training metrics and check them, after one exchange. Every rank must call it.

        A stopper that `watches_training` gets the mean of the `after_batch` values, or `values` if there were none.
        If those are known only later, pass `defer`, and then give them in a second call.
        """
        self._watchers.claim_folder()
        self._training.after_epoch(values, Timestamp.of(epoch, batch), defer)
        return self.decision

    def after_training(self, *, epoch: Any = None, batch: Any = None) -> None:
        """Report the training metrics of an epoch that was cut short, on every rank. A resumed run continues it."""
        self._training.after_training(Timestamp.of(epoch, batch))

    def synchronize(self) -> None:
        """Give every rank all ranks' training values so far, so that one rank's `state_dict()` holds the whole run.

        Every rank calls it, before a checkpoint in mid-epoch. The ranks may have had different numbers of batches.
        """
        self._training.synchronize()

    def pop_train_report(self) -> Report | None:
        """Return the report of the training metrics if one was made since the last call, for a trainer to log."""
        report, self._new_train_report = self._new_train_report, None
        return report

    def logged_values(
        self, reports: Mapping[str, Mapping[str, Any]], pattern: str = "{set}/{metric}"
    ) -> dict[str, float]:
        """Return the values of these sets that are to be logged, named by the pattern."""
        return self._loggers.values(reports, pattern)

    def for_mlflow(self, values: Mapping[str, Any], *, ascii_only: bool = False) -> dict[str, Any]:
        """Return the values, with those from `logged_values` under names that MLflow accepts."""
        return self._loggers.for_mlflow(values, ascii_only=ascii_only)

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
