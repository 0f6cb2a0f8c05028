"""Which way is better for each number of a comparison."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from steelyard.analysis.comparing.choosing import Pairs
from steelyard.errors import InputError
from steelyard.metrics.aggregates.scores import Mean
from steelyard.metrics.direction import direction_of, with_directions
from steelyard.metrics.protocol import Metric
from steelyard.record.record import Record


def _agreed(name: str, metrics: tuple[Metric, Metric], records: tuple[Record, Record]) -> Metric:
    """a's metric, with the direction that either side's metric or record states."""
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
    return with_directions({name: metrics[0]}, [name] if True in stated else [], [name] if False in stated else [])[
        name
    ]


def find_directions(
    numbers: Mapping[str, str],
    chosen: Pairs,
    records: tuple[Record, Record],
    higher: str | Sequence[str],
    lower: str | Sequence[str],
) -> dict[str, bool | None]:
    """Whether higher is better for each of the `numbers`, which map to their metrics' names; None if nothing says.

    The caller's `higher` and `lower` may name a metric, or one of several values that it returns.
    """
    metrics = dict.fromkeys(numbers, Mean()) | {name: _agreed(name, both, records) for name, both in chosen.items()}
    metrics = with_directions(metrics, *([names] if isinstance(names, str) else names for names in (higher, lower)))
    given = {key: metrics[key].greater_is_better for key in numbers}
    return {
        key: direction_of(metrics[name], name, key) if given[key] is None else given[key]
        for key, name in numbers.items()
    }
