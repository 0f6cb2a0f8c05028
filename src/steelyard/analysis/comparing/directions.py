"""Which way is better for each number of a comparison."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from steelyard.analysis.comparing.measuring import Measured
from steelyard.errors import InputError
from steelyard.metrics.direction import direction_of, given_directions, with_direction
from steelyard.metrics.protocol import Metric
from steelyard.record.record import Record


def _agreed(name: str, metrics: tuple[Metric, Metric], records: tuple[Record, Record]) -> bool | None:
    """Return the direction that either side's metric or record states."""
    stated = [
        record.metrics.get(name, {}).get("options", {}).get("greater_is_better")
        if metric.greater_is_better is None
        else metric.greater_is_better
        for metric, record in zip(metrics, records, strict=True)
    ]
    if True in stated and False in stated:
        in_a, in_b = ("higher" if higher else "lower" for higher in stated)
        raise InputError(
            f"for {name}, a says that {in_a} is better and b that {in_b} is; "
            "evaluate the one that is wrong again, with the other direction"
        )
    return next((higher for higher in stated if higher is not None), None)


def find_directions(
    found: Mapping[str, Measured],
    records: tuple[Record, Record],
    higher: str | Sequence[str],
    lower: str | Sequence[str],
) -> dict[str, bool | None]:
    """Return whether higher is better for each number, or None if nothing says.

    The caller's `higher` and `lower` may name a metric, or one of several values that it returns.
    """
    chosen = {each.name: each.metrics for each in found.values()}
    stated = dict.fromkeys(found) | {name: _agreed(name, both, records) for name, both in chosen.items()}
    given = given_directions(stated, *([names] if isinstance(names, str) else names for names in (higher, lower)))
    metrics = {name: with_direction(ours, given[name]) for name, (ours, _) in chosen.items()}
    return {
        key: direction_of(metrics[each.name], each.name, key) if given[key] is None else given[key]
        for key, each in found.items()
    }
