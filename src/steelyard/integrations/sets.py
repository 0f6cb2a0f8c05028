"""The metrics of each validation set, and the checks of the sets before training."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from steelyard.errors import InputError
from steelyard.integrations.heads import Heads, metrics_by_name
from steelyard.integrations.naming import TRAIN
from steelyard.metrics.protocol import Metric


class MetricsBySet:
    """The `metrics` of a `Validation`: the same for every set, or a dict of them by set.

    Attributes:
        entries: each distinct list of metrics.
    """

    def __init__(self, metrics: Any) -> None:
        self._metrics = metrics
        self._by_set = isinstance(metrics, Mapping) and all(
            isinstance(entry, list | tuple | Mapping | Heads) for entry in metrics.values()
        )
        self.entries = list(metrics.values()) if self._by_set else [metrics]

    def __contains__(self, name: str) -> bool:
        return not self._by_set or name in self._metrics

    def __getitem__(self, name: str) -> Any:
        if name not in self:
            raise InputError(
                f"no metrics are given for the set {name!r}, only for {', '.join(self._metrics)}; add it to the dict"
            )
        return self._metrics[name] if self._by_set else self._metrics

    def resolved(self) -> list[tuple[str, Metric]]:
        """Return the name and the metric of every metric of every set."""
        return [item for entry in self.entries for item in metrics_by_name(entry).items()]

    def refuse_unused_train(self, names: list[str]) -> None:
        """Refuse metrics under the key `train` that were meant for training batches, and not for one of these sets."""
        if self._by_set and TRAIN in self._metrics and TRAIN not in names:
            raise InputError(
                f"metrics are given for the set {TRAIN!r}, which is never evaluated: the validation sets are {names}."
                " To score training batches, pass those metrics as train_metrics="
            )
