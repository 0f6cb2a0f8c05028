"""Finding the monitored value in whatever the caller passes."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

from steelyard.arrays import is_array, is_float, to_numpy
from steelyard.errors import InputError
from steelyard.stopping.direction import Comp, Direction, from_comp, from_name


@dataclass(frozen=True)
class MonitoredValue:
    """A monitored value, with the report or dict that contains it and its key there.

    `from_report` says whether a report gave the value, which is then the same on every rank.
    """

    value: float
    container: Any = None
    key: str = ""
    from_report: bool = False

    @property
    def greater_is_better(self) -> bool | None:
        """The metric's direction according to its report, or None for a plain number."""
        higher: bool | None = getattr(self.container, "greater_is_better", {}).get(self.key)
        return higher


class Monitor:
    """The metric `name` on the set `label`, as a stopper or a keeper of checkpoints monitors it."""

    def __init__(self, monitor: Any, label: str | None, comp: Comp) -> None:
        self.metric: Any = None
        if hasattr(monitor, "greater_is_better"):
            from steelyard.metrics.registry import resolve

            ((monitor, self.metric),) = resolve([monitor]).items()
        if not isinstance(monitor, str) or not monitor:
            raise InputError(f"monitor must be a metric or its name, such as 'accuracy', not {monitor!r}")
        if label is not None and not isinstance(label, str):
            raise InputError(f"dataloader_label must be the name of a set, such as 'dev', not {label!r}")
        self.name: str = monitor
        self.label: str | None = label
        self.comp = None if comp is None else from_comp(comp)
        self._own_direction: Direction | None = None
        if self.metric is not None and self.metric.greater_is_better is not None:
            self._own_direction = Direction.of(self.metric.greater_is_better, f"the metric {monitor}")

    def __str__(self) -> str:
        return self.name if self.label is None else f"{self.name} on {self.label}"

    def direction(self, reported: bool | None) -> Direction:
        """Return the direction of `comp`, or else the `reported` one, or else that of the metric or its name."""
        if self.comp is not None:
            return self.comp
        if reported is not None:
            return Direction.of(reported, "the report")
        self._own_direction = self._own_direction or from_name(self.name)
        return self._own_direction

    def read(self, source: Any) -> MonitoredValue:
        """Return the value from a number, a 0-d tensor, a dict or report of values, or a dict of those by set."""
        if not isinstance(source, Mapping):
            return MonitoredValue(as_number(str(self), source))
        found = self.find(source)
        if found is not None:
            container, key = found
            in_set = source.get(key.partition("/")[0])  # the value of one class is keyed by its path
            return MonitoredValue(
                as_number(str(self), container[key]), container, key, any(map(_is_report, (container, source, in_set)))
            )
        sets = _sets(source)
        holding = [str(name) for name, values in sets.items() if self.name in values]
        if self.label is None and len(holding) > 1:
            raise InputError(f"several sets have {self.name}; pass one as dataloader_label: {', '.join(holding)}")
        advice = f"pass dataloader_label={holding[0]!r}" if holding else "pass one of them as monitor"
        names = ", ".join(_by_path(source))
        raise InputError(
            f"there is no {self} to watch; the names present are: " + (f"{names}; {advice}" if names else "none")
        )

    def find(self, source: Mapping[str, Any]) -> tuple[Mapping[str, Any], str] | None:
        """Return the mapping that contains the monitored value and its key there, or None."""
        sets, monitor, label = _sets(source), self.name, self.label
        if label is None:
            name, _, key = monitor.partition("/")
            holding = [values for values in sets.values() if monitor in values]
            places = [(sets.get(name, {}), key), (source, monitor), (holding[0] if len(holding) == 1 else {}, monitor)]
        else:
            flat = (f"{label}/{monitor}", f"{label}_{monitor}", f"eval_{label}_{monitor}", f"metrics/{label}/{monitor}")
            places = [(sets.get(label, {}), monitor), *((source, key) for key in flat)]
            # The values of one set need not repeat its name.
            if label in sets or not any(monitor in values for values in sets.values()):
                places.append((source, monitor))
        found = next(
            ((container, key) for container, key in places if key in container and key not in _sets(container)), None
        )
        return found or (self._find_class(source) if "/" in monitor else None)

    def _find_class(self, source: Mapping[str, Any]) -> tuple[Mapping[str, Any], str] | None:
        """Find one class's value, such as `f1_per_class/2`, in a report or in the reports of several sets."""
        values = _by_path(source)
        wanted = self.name if self.label is None or _is_report(source) else f"{self.label}/{self.name}"
        keys = [key for key in values if f"/{key}".endswith(f"/{wanted}")]
        return (values, keys[0]) if len(keys) == 1 else None


def _is_report(source: object) -> bool:
    return hasattr(source, "greater_is_better")


def _sets(source: Mapping[str, Any]) -> dict[str, Mapping[str, Any]]:
    return {name: values for name, values in source.items() if isinstance(values, Mapping)}


def _by_path(source: Mapping[Any, Any], above: str = "") -> dict[str, Any]:
    """Return every value under its path, such as `dev/accuracy` or `dev/f1_per_class/2`."""
    values: dict[str, Any] = {}
    for key, value in source.items():
        values.update(_by_path(value, f"{above}{key}/") if isinstance(value, Mapping) else {f"{above}{key}": value})
    return values


def as_number(what: str, value: Any) -> float:
    """Convert a real number, or an array of any framework that holds just one, to a float."""
    if is_array(value):
        array = to_numpy(value)
        if array.size == 1 and (array.dtype.kind in "iu" or is_float(array.dtype)):
            return float(array.item())
        raise InputError(f"{what} must be one number, not an array of shape {array.shape} and dtype {array.dtype}")
    if isinstance(value, Real) and not isinstance(value, bool):
        return float(value)
    raise InputError(f"{what} must be a number, not {value!r}")


def float_to_json(value: float | None) -> float | str | None:
    """Return a finite float as it is, and any other as text, which strict JSON can hold and `float` reads back."""
    return value if value is None or math.isfinite(value) else str(value)
