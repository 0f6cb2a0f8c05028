"""The stopper and the best checkpoints of one run."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from steelyard.analysis.report import Report
from steelyard.errors import InputError
from steelyard.stopping import BestCheckpoints, Decision, EarlyStopper
from steelyard.stopping.ranks import RankGroup
from steelyard.stopping.timestamps import Timestamp


class Watchers:
    """Steps a stopper and offers the model to the checkpoints. Either may be None.

    Attributes:
        decision: the stopper's latest.
    """

    _announced: bool

    def __init__(self, stopper: Any, checkpoints: Any, ranks: RankGroup) -> None:
        for option, value, kind in (("stopper", stopper, EarlyStopper), ("checkpoints", checkpoints, BestCheckpoints)):
            if not (value is None or isinstance(value, kind)):
                raise InputError(
                    f"{option}= takes a steelyard.{kind.__name__}, not {type(value).__name__}; a trainer's own callback"
                    " stays in its list of callbacks, where it can watch the logged values"
                )
        self.stopper: EarlyStopper | None = stopper
        self.checkpoints: BestCheckpoints | None = checkpoints
        self._ranks = ranks
        self._resumes_folder = checkpoints is not None and checkpoints.resume
        self._start_run()

    @property
    def present(self) -> list[EarlyStopper | BestCheckpoints]:
        return [watcher for watcher in (self.stopper, self.checkpoints) if watcher is not None]

    @property
    def stopped(self) -> bool:
        return self.stopper is not None and self.stopper.stopped

    def step(self, values: Any, timestamp: Timestamp, *, sync: bool) -> None:
        """Step the stopper. `sync` says that the values may differ between the ranks."""
        assert self.stopper is not None
        # Trainers repeat the evaluation at which they resume; that is no new check.
        if timestamp.batch is not None and timestamp == self.stopper.last_step:
            self.skip()
        else:
            self.decision = self.stopper.step(values, **timestamp._asdict(), sync=sync and not self._ranks.local)

    def skip(self) -> None:
        """Keep the latest decision, but for its gain, where no new check is made."""
        if self.decision.improved:
            self.decision = replace(self.decision, improved=False)

    def check(
        self,
        watcher: EarlyStopper | BestCheckpoints,
        reports: Mapping[str, Report],
        logged: Mapping[str, Any],
        timestamp: Timestamp,
    ) -> None:
        """Give one watcher the reports, or the logged values too if the reports lack what it watches."""
        in_reports = watcher.monitored.find(reports) is not None
        values = reports if in_reports else {**logged, **reports}
        if isinstance(watcher, EarlyStopper):
            self.step(values, timestamp, sync=not in_reports or bool(watcher.beyond_noise))
        else:
            watcher.offer(values, **timestamp._asdict())

    def should_stop(self) -> bool:
        """Return `stopped`, and log the reason once."""
        if not self.stopped:
            return False
        if not self._announced and self._ranks.is_first:
            logging.getLogger("steelyard").warning("Steelyard stops training: %s", self.decision.reason)
        self._announced = True
        return True

    def claim_folder(self) -> None:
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

    def require_directions(self, directed: list[str]) -> None:
        """Refuse a watcher that does not know which way is better, unless it watches one of the `directed` metrics."""
        for watcher in self.present:
            if not any(name in watcher.monitored.name for name in directed):
                watcher.direction.require()

    def resume(self, stopper_state: Mapping[str, Any] | None) -> None:
        """Continue the run whose stopper had this state, in its folder of checkpoints too."""
        if self.stopper is not None and stopper_state is not None:
            self.stopper.load_state_dict(stopper_state)
        if self.checkpoints is not None:
            self.checkpoints.resume = True
        self._announced = False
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
        self.decision = Decision(False, False, "nothing has been checked")
        self._announced = False
