"""Checking, before training, what stoppers, checkpoints and schedulers watch, and in which direction."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from steelyard.errors import InputError, suggest
from steelyard.integrations.heads import metrics_by_name
from steelyard.integrations.naming import TRAIN
from steelyard.integrations.validation import Validation
from steelyard.metrics.direction import direction_of_name


def check_monitors(validation: Validation, sets: Iterable[str], own: Iterable[str] = ()) -> None:
    """Refuse a stopper or checkpoints that watch neither a metric of these sets nor one of the trainer's `own` values.

    Call it only if `own` is complete. Detection metrics and a user's own may give values under further names, so with
    any of those nothing is refused.
    """
    metrics = [item for name in sets for item in metrics_by_name(validation.metrics_of(name)).items()]
    if any(metric.target_kind in (None, "objects") for _, metric in metrics):
        return
    known = [*(name for name, _ in metrics), *own]
    for monitor in validation.monitors:
        is_of_training = TRAIN in (monitor.label, monitor.name.partition("/")[0])
        if not is_of_training and not any(_may_mean(monitor.name, name) for name in known):
            raise InputError(f"no evaluation gives {monitor} to watch; {suggest(monitor.name, known)}")


def _may_mean(monitor: str, name: str) -> bool:
    """Return whether a monitor holds a metric's name, perhaps after a set or a head, or before a class."""
    return f"_{name.rpartition('/')[2]}_" in f"_{monitor.replace('/', '_')}_"


def check_direction(
    owner: str,
    monitor: str,
    maximises: bool,
    *,
    remedy: str,
    is_default: bool,
    directions: Mapping[str, bool | None],
) -> None:
    """Refuse a setting of the trainer that takes the worst value of `monitor` for the best.

    `directions` holds Steelyard's metrics, by the names under which they are logged. Any other value has only its name
    to go by, so it is refused only if the setting may be the trainer's default and not the user's choice.
    """
    ours = next((key for key in (monitor, monitor.rpartition("/")[0]) if key in directions), None)  # or one class of it
    by_name = direction_of_name(monitor) if is_default else None
    higher = by_name if ours is None else directions[ours]
    if higher is not None and higher != maximises:
        sought, better = ("highest", "lower") if maximises else ("lowest", "higher")
        raise InputError(f"{owner} takes the {sought} {monitor} for the best, but {better} is better; {remedy}")


def check_mode(
    owner: str, monitor: str, mode: str, directions: Mapping[str, bool | None], option: str = "mode={!r}"
) -> None:
    """Check a callback or scheduler whose `mode` is "min" by default, or "max". `option` shows how to pass a mode."""
    remedy = "pass " + option.format("min" if mode == "max" else "max")
    check_direction(owner, monitor, mode == "max", remedy=remedy, is_default=mode != "max", directions=directions)
