"""Steelyard in a loop run by Accelerate."""

from __future__ import annotations

from typing import Any

from steelyard.integrations.validation import Validation


def attach(accelerator: Any, metrics: Any, **options: Any) -> Validation:
    """Return a `Validation` that logs to the accelerator's trackers, and that `save_state` and `load_state` carry.

    Give its `run` loaders from `accelerator.prepare`, and gather nothing. Keywords are those of `Validation`.
    """
    validation = Validation(metrics, **{"log": accelerator.log, **options})
    accelerator.register_for_checkpointing(validation)
    return validation
