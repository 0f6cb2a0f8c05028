"""Several outputs and losses of one step, each with its own metrics."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from steelyard.analysis.head_reports import name_in_set
from steelyard.analysis.values import blaming
from steelyard.errors import InputError
from steelyard.metrics.aggregates import Mean
from steelyard.metrics.protocol import Metric
from steelyard.metrics.registry import Metrics, resolve

SHARED = ("ids", "groups", "cluster", "weight", "mask", "inputs")
"""The keywords of `Evaluator.update` that a step may give once, for all heads."""


class Heads:
    """The metrics of a model with several outputs. It stands wherever one set's list of metrics does.

    >>> list(Heads({"intent": ["accuracy"], "slots": ["span_f1"]}, losses=["kl"]).resolved)
    ['intent/accuracy', 'slots/span_f1', 'kl']

    A step then returns a dict with an entry for each head: the keywords of `Evaluator.update`, or None if this batch
    has nothing for that head. The entry of a loss is one of these:

    - an array with one value an example;
    - `{"values": ..., "mask": ...}`, with a value for each position;
    - `{"mean": ..., "count": ...}`, with the batch's mean and the number of terms in it.

    Args:
        metrics: each head's metrics, by its name.
        losses: the names of losses. Each is a head whose one score is its mean over the set, under its own name.
    """

    def __init__(self, metrics: Mapping[str, Metrics] | None = None, *, losses: Iterable[str] = ()) -> None:
        if not isinstance(metrics, Mapping | None):
            raise InputError(f'Heads takes a dict such as {{"intent": ["accuracy"]}}, not {metrics!r:.80}')
        self.losses = (losses,) if isinstance(losses, str) else tuple(losses)
        _check_names([*(metrics or {}), *self.losses])
        self.metrics = {head: _resolve_head(head, own) for head, own in (metrics or {}).items()}
        self.metrics |= {loss: {loss: Mean(greater_is_better=False)} for loss in self.losses}

    def __repr__(self) -> str:
        return f"<Heads: {', '.join(self.resolved)}>"

    @property
    def resolved(self) -> dict[str, Metric]:
        """Every head's metrics, by their names in the set's report."""
        return {
            name_in_set(head, name, self.losses): metric
            for head, metrics in self.metrics.items()
            for name, metric in metrics.items()
        }


def metrics_by_name(metrics: Metrics | Heads) -> dict[str, Metric]:
    """Return one set's metrics by their names in its report, whether or not it has heads."""
    return metrics.resolved if isinstance(metrics, Heads) else resolve(metrics)


def _check_names(names: list[Any]) -> None:
    if not names:
        raise InputError('name at least one head or loss, as in Heads({"intent": ["accuracy"]}, losses=["kl"])')
    for name in names:
        if not (isinstance(name, str) and name) or "/" in name:
            raise InputError(f"{name!r} cannot name a head or a loss; use a text without a slash")
        if name in SHARED:
            raise InputError(f"{name!r} cannot name a head or a loss, since a step gives {name} for all; rename it")
        if names.count(name) > 1:
            raise InputError(f"{name!r} names two heads or losses; give each a name of its own")


def _resolve_head(head: str, metrics: Metrics) -> dict[str, Metric]:
    with blaming(head):
        resolved = resolve(metrics)
    if not resolved:
        raise InputError(f'{head}: name at least one metric, such as ["accuracy"]')
    return resolved
