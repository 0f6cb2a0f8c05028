"""Which metrics two records are compared by."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

from steelyard.analysis.comparing.pairing import class_places
from steelyard.analysis.rescoring import built_in
from steelyard.analysis.scoring import condensed_rows
from steelyard.errors import InputError
from steelyard.metrics.protocol import Metric, options_of
from steelyard.metrics.registry import Metrics, named, resolve, split_options
from steelyard.record.record import Record

Pairs: TypeAlias = dict[str, tuple[Metric, Metric]]


def suited(metric: Metric, record: Record) -> Any:
    """The metric with the positive class and the threshold that the record's own metrics have, if it has none."""
    for option in ("positive", "threshold"):
        used = {getattr(own, option) for own in built_in(record).values() if hasattr(own, option)}
        if hasattr(metric, option) and option not in options_of(metric) and len(used) == 1:
            metric = dataclasses.replace(metric, **{option: used.pop()})  # type: ignore[type-var]
    return metric


def _by_name(name: str, a: Record, b: Record) -> tuple[Metric, Metric]:
    ours, theirs = built_in(a).get(name), built_in(b).get(name)
    either = ours or theirs or named(name)
    return ours or suited(either, a), theirs or suited(either, b)


def _shared(a: Record, b: Record, notes: list[str]) -> Pairs:
    chosen = {}
    for name in {**a.metrics, **b.metrics}:
        if name not in built_in(a) and name not in built_in(b):
            notes.append(f"a record holds no code, so {name} was left out; pass it in metrics= to compare it")
            continue
        both = _by_name(name, a, b)
        try:
            for metric, record in zip(both, (a, b), strict=True):
                condensed_rows(record, {} if name in record.metrics else {name: metric})
            chosen[name] = both
        except InputError:
            notes.append(f"{name} was left out: {'b' if name in a.metrics else 'a'} does not hold what it needs")
    return chosen


def _asked(metrics: Metrics) -> Mapping[str, Any]:
    if isinstance(metrics, Mapping):
        return metrics
    items = list(metrics) if isinstance(metrics, Iterable) and not isinstance(metrics, str) else [metrics]
    objects = resolve([item for item in items if not isinstance(item, str)])
    names = {item: split_options(item)[0] for item in items if isinstance(item, str)}
    uses = Counter(names.values())
    return {name if uses[name] == 1 else item: item for item, name in names.items()} | objects


def choose_metrics(a: Record, b: Record, metrics: Metrics | None, more: Iterable[str], notes: list[str]) -> Pairs:
    """For each name, a's metric and b's. A name means what the record was made for under that name, if anything.

    Without `metrics`, they are all that either was made for and both can serve, and the names in `more`.
    """
    chosen = _shared(a, b, notes) if metrics is None else {}
    for name, item in _asked([name for name in more if name not in chosen] if metrics is None else metrics).items():
        chosen[name] = _by_name(item, a, b) if isinstance(item, str) else (resolve({name: item})[name],) * 2
    if class_places(a, b) is None:
        differing = {name: both for name, both in chosen.items() if _differences(*both)}
        notes += [f"{name} is {ours.key} in a, and {theirs.key} in b" for name, (ours, theirs) in differing.items()]
        return chosen
    return {name: (ours, _same_positive(ours, theirs, a, b)) for name, (ours, theirs) in chosen.items()}


def _differences(ours: Metric, theirs: Metric) -> set[str]:
    """The options other than the direction in which two metrics differ, and "class" if that does."""
    first, second = ({"class": type(metric), **options_of(metric)} for metric in (ours, theirs))
    return {option for option in first | second if first.get(option) != second.get(option)} - {"greater_is_better"}


def check_same_metric(name: str, metrics: tuple[Metric, Metric], a: Record, b: Record) -> None:
    """Refuse a verdict on two different measures under one name. A threshold belongs to the model, and may differ."""
    positives = {isinstance(getattr(metric, "positive", None), str) for metric in metrics}
    renamed = class_places(a, b) is not None or len(positives) > 1
    if _differences(*metrics) - {"threshold", *(["positive"] if renamed else [])}:
        raise InputError(
            f"{name} is {metrics[0].key} in a, and {metrics[1].key} in b, so their difference can have no verdict; "
            "evaluate both with the same metric"
        )


def _same_positive(ours: Metric, theirs: Metric, a: Record, b: Record) -> Metric:
    """Where b numbers the classes differently, its metric with a's positive class."""
    positive, places = getattr(ours, "positive", None), class_places(a, b)
    if places is None or not hasattr(theirs, "positive") or not isinstance(positive, int) or positive not in places:
        return theirs
    return dataclasses.replace(theirs, positive=places.tolist().index(positive))  # type: ignore[type-var]
