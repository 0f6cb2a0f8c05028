"""What a Lightning trainer and its module say of their sets, their progress and their labels."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from steelyard.inputs.keywords import OUTPUTS
from steelyard.integrations.naming import named, numbered


def sets_of(trainer: Any, stage: str) -> dict[str, Any]:
    """Return the loaders of the stage "val" or "test" by name."""
    loaders = getattr(trainer, f"{stage}_dataloaders")
    return numbered(loaders, stage) if isinstance(loaders, list | tuple) else named(loaders, stage)


def is_limited(trainer: Any, stage: str) -> bool:
    limit = getattr(trainer, f"limit_{stage}_batches")
    return not (isinstance(limit, float) and limit == 1)


def is_multilabel(module: Any) -> bool:
    """Return whether the module's loss functions, or the config of a transformers model in it, say multilabel."""
    parts = list(module.modules())
    losses = {type(part).__name__ for part in parts if type(part).__name__.endswith("Loss")}
    if losses and losses <= {"BCELoss", "BCEWithLogitsLoss", "MultiLabelSoftMarginLoss"}:
        return True
    configs = (getattr(part, "config", None) for part in parts)
    return any(getattr(config, "problem_type", None) == "multi_label_classification" for config in configs)


def has_label_columns(fields: Any) -> bool:
    """Return whether a batch has one output for each column of a 2-D target, with no mask to suggest sequences."""
    if not isinstance(fields, Mapping) or fields.get("mask") is not None:
        return False
    shape = tuple(getattr(fields.get("target"), "shape", ()))
    outputs = [fields[key] for key in ("preds", *OUTPUTS) if fields.get(key) is not None]
    alike = all(tuple(getattr(output, "shape", ())) == shape for output in outputs)
    return len(shape) == 2 and shape[1] > 1 and alike


def timestamp(trainer: Any) -> dict[str, Any]:
    """Return the numbers of completed epochs and optimizer steps."""
    # After a restart at an epoch's last batch, Lightning does not count the next epoch as started.
    epochs = max(trainer.fit_loop.epoch_progress.current.started - 1, trainer.current_epoch) + at_epoch_end(trainer)
    return {"epoch": epochs, "batch": trainer.global_step}


def at_epoch_end(trainer: Any) -> bool:
    progress = trainer.fit_loop.epoch_loop.batch_progress
    return bool(progress.is_last_batch or progress.current.ready >= trainer.num_training_batches)


def is_logging_step(trainer: Any) -> bool:
    return bool(trainer.log_every_n_steps and (logging_step(trainer) + 1) % trainer.log_every_n_steps == 0)


def logging_step(trainer: Any) -> int:
    """Return the step under which Lightning logs. It has no public name, and `global_step` counts each optimizer."""
    return int(trainer.fit_loop.epoch_loop._batches_that_stepped)
