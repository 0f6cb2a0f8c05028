"""Checking a trainer's own checkpoint, stopping and scheduler settings against the direction of what they watch."""

from __future__ import annotations

from collections.abc import Mapping

from steelyard.errors import InputError
from steelyard.metrics.direction import direction_of_name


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
