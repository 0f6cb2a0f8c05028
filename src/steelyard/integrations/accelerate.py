"""Steelyard in a loop run by Accelerate."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from steelyard.integrations.loggers import is_mlflow
from steelyard.integrations.stored_state import with_own_training
from steelyard.integrations.validation import Validation
from steelyard.utils.atomic import atomic_write


def attach(accelerator: Any, metrics: Any, **options: Any) -> Validation:
    """Return a `Validation` that logs to the accelerator's trackers, and that `save_state` and `load_state` carry.

    Give its `run` loaders from `accelerator.prepare`, and gather nothing. Keywords are those of `Validation`.
    """

    def log(values: dict[str, float], step: int | None) -> None:
        for tracker in accelerator.trackers:
            tracker.log(validation.for_mlflow(values) if is_mlflow(tracker) else values, step=step)

    validation = Validation(metrics, **{"log": log, **options})
    states = _RankStates(validation, accelerator)
    accelerator.register_for_checkpointing(states)
    accelerator.register_save_state_pre_hook(states.write_own)
    accelerator.register_load_state_pre_hook(states.read_own)
    return validation


class _RankStates:
    """The validation's state for Accelerate, which saves the first rank's, and a file for each other rank's.

    In mid-epoch each rank has training values of its own. They cannot be exchanged here, since many scripts call
    `save_state` on the first rank alone.
    """

    def __init__(self, validation: Validation, accelerator: Any) -> None:
        self._validation, self._rank = validation, accelerator.process_index
        self._own: Mapping[str, Any] | None = None

    def state_dict(self) -> dict[str, Any]:
        return self._validation.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._validation.load_state_dict(state if self._own is None else with_own_training(state, self._own))

    def write_own(self, models: Any, weights: Any, folder: str) -> None:
        if self._rank and (self._validation.scores_training or self._validation.watches_training):
            with atomic_write(self._path(folder)) as scratch:
                scratch.write_text(json.dumps(self.state_dict()))

    def read_own(self, models: Any, folder: str) -> None:
        path = self._path(folder)
        self._own = json.loads(path.read_text()) if path.exists() else None

    def _path(self, folder: str) -> Path:
        return Path(folder, f"steelyard_state_{self._rank}.json")
