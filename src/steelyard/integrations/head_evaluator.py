"""Evaluating all heads of a set together, with one exchange."""

from __future__ import annotations

import collections
import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from steelyard.analysis.head_reports import HeadsReport, join_heads
from steelyard.analysis.report import Report
from steelyard.analysis.values import blaming
from steelyard.errors import InputError, suggest
from steelyard.evaluator import Evaluator, compute_all
from steelyard.integrations.fields import count_examples, first_examples, is_scalar
from steelyard.integrations.heads import SHARED, Heads
from steelyard.metrics.aggregates import Max
from steelyard.metrics.registry import Metrics
from steelyard.stopping.monitor import as_number

BY_EXAMPLE = "give one value an example, as reduction='none' does"
_RUN_AGAIN = f"some examples were run again, and they cannot be taken out of a batch's mean; {BY_EXAMPLE}"
_PADDED = (
    "the sampler repeats some examples, as it does to pad its shards, and they cannot be taken out of a batch's mean;"
    f" {BY_EXAMPLE}, or share the set out with steelyard.ShardSampler, which does not pad"
)


def evaluator_for(metrics: Metrics | Heads, **options: Any) -> Evaluator:
    """Return the evaluator of one set's metrics, whether or not it has heads."""
    return HeadsEvaluator(metrics, **options) if isinstance(metrics, Heads) else Evaluator(metrics, **options)


def compute_set(name: str, evaluator: Evaluator, interval: float | None = None, local: bool = False) -> Report:
    """Return the report of an evaluator from `evaluator_for`. Errors and warnings begin with the set's name."""
    if not isinstance(evaluator, HeadsEvaluator):
        return compute_all({name: evaluator}, interval, local)[name]
    paths = {head: f"{name}/{head}" if name else head for head in evaluator.heads}
    for head in evaluator.heads.values():
        head.repeats_are_padding = evaluator.repeats_are_padding
    # The set's own name sorts first, so a wrong number of examples is the error that is raised.
    reports = compute_all({name: evaluator, **{paths[head]: evaluator.heads[head] for head in paths}}, interval, local)
    with blaming(name):
        return evaluator.join(reports[name], {head: reports[path] for head, path in paths.items()})


class HeadsEvaluator(Evaluator):
    """An evaluator whose `update` takes an entry for each head, and passes it on to that head's evaluator.

    Its own record has a row for every example. So it is the one that checks `expect`, and a head may leave examples
    out. For each loss that comes as a batch's mean, the row holds the size of that batch, which tells every rank of it.

    Attributes:
        heads: each head's evaluator.
        will_repeat: whether it is known beforehand that a sampler will pad the set.
    """

    def __init__(self, heads: Heads, **options: Any) -> None:
        self._losses, self.will_repeat = heads.losses, False
        of_head: dict[str, Any] = {**options, "expect": None, "distinct": True}
        self.heads = {name: Evaluator(metrics, **of_head) for name, metrics in heads.metrics.items()}
        sizes = {name: Max(column=name) for name in self._losses or list(self.heads)[:1]}
        super().__init__(sizes, **{**options, "also": ()})

    def reset(self) -> None:
        super().reset()
        for evaluator in self.heads.values():
            evaluator.reset()

    def count_examples(self, fields: Any) -> int | None:
        """Return the number of examples in what a step returned, or None if it has only batches' means."""
        self._check_keys(fields)
        counts = {}
        for name in (*self.heads, *SHARED):
            if fields.get(name) is not None and not self._is_batch_mean(name, fields[name]):
                with blaming(name):
                    counts[name] = count_examples(self._keywords(name, fields[name]))
        if len(set(counts.values())) > 1:
            found = ", ".join(f"{name} has {count}" for name, count in counts.items())
            raise InputError(f"every head needs one row for each example of the batch, but {found}")
        return next(iter(counts.values()), None)

    def batch_means(self, fields: Mapping[str, Any]) -> list[str]:
        """Return the names of the losses that a step gave as the mean of its batch."""
        return [name for name in self._losses if self._is_batch_mean(name, fields[name])]

    def first_examples(self, fields: Mapping[str, Any], count: int, skip: int = 0) -> dict[str, Any]:
        """Return what a step returned for only its first `count` examples, less the first `skip` of them."""
        cut = first_examples({key: fields[key] for key in SHARED if key in fields}, count, skip)
        for name in self.heads:
            if self._is_batch_mean(name, entry := fields[name]):
                raise InputError(f"{name}: {_RUN_AGAIN if skip else _PADDED}")
            cut[name] = None if entry is None else first_examples(self._keywords(name, entry), count, skip)
        return cut

    def update(self, /, **fields: Any) -> None:
        """Take one batch: an entry for each head, and any of the keywords in `SHARED`."""
        count = self.count_examples(fields)
        if count is None:
            raise InputError("nothing in this batch shows how many examples it has; return their ids as well")
        self.add(fields, count, collections.Counter())

    def add(self, fields: Mapping[str, Any], count: int, ahead: collections.Counter[str]) -> None:
        """Take one batch of `count` examples, after `count_examples` has checked it.

        If memory runs out between two heads, a trainer may run these examples again, in smaller parts. So `ahead`
        counts how many of the coming examples each head has taken already, and this method keeps it up to date.
        """
        if count == 0:
            return
        means = self.batch_means(fields)
        sizes = {name: np.full(count, count if name in means else 0, np.int32) for name in self.metrics}
        batches = {"": {"values": sizes, "ids": fields.get("ids"), "mask": fields.get("mask")}}
        batches |= self.by_head(fields, count)
        for name, whole in batches.items():
            if (taken := ahead[name]) < count:
                keywords = first_examples(whole, count, taken) if taken else whole
                with blaming(name):
                    Evaluator.update(self.heads[name] if name else self, **keywords)
                ahead[name] = count
        ahead -= collections.Counter(dict.fromkeys(ahead, count))

    def by_head(self, fields: Mapping[str, Any], count: int) -> dict[str, dict[str, Any]]:
        """Return the keywords of `Evaluator.update` for each head that has anything in a batch of `count` examples.

        Batches' means come last, since they cannot be cut if a later head runs out of memory.
        """
        shared, found = {key: fields[key] for key in SHARED if fields.get(key) is not None}, {}
        for name in sorted(self.heads, key=lambda name: self._is_batch_mean(name, fields[name])):
            with blaming(name):
                if self._is_batch_mean(name, fields[name]):
                    found[name] = self._spread(fields[name], shared, count)
                elif fields[name] is not None:
                    found[name] = _with_shared(self._keywords(name, fields[name]), shared)
        return found

    def compute(self, interval: float | None = None, local: bool = False) -> Report:
        return compute_set("", self, interval, local)

    def join(self, own: Report, heads: dict[str, Report]) -> HeadsReport:
        """Return the set's report, from this evaluator's own and those of its heads."""
        for name in self._losses:
            if own[name] > 1 and own.repeats:
                raise InputError(f"{name}: {_PADDED}")
            if own[name] > 0:
                heads[name] = _of_batch_means(heads[name], name)
        return join_heads(heads, self._losses, examples=own.examples, repeats=own.repeats)

    def state_dict(self) -> dict[str, Any]:
        return {**super().state_dict(), "heads": {name: head.state_dict() for name, head in self.heads.items()}}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if set(state.get("heads", ())) != set(self.heads):
            raise InputError(f"this state was not saved for the heads {', '.join(self.heads)}; start afresh")
        super().load_state_dict(state)
        for name, evaluator in self.heads.items():
            evaluator.load_state_dict(state["heads"][name])

    def _check_keys(self, fields: Any) -> None:
        if not isinstance(fields, Mapping) or not fields.keys() >= self.heads.keys():
            given = f"the keys {list(fields)}" if isinstance(fields, Mapping) else type(fields).__name__
            raise InputError(
                f"each batch must give a dict with the keys {list(self.heads)}, but gave {given}. For a head that has"
                " nothing in a batch, give None"
            )
        known = [*self.heads, *SHARED]
        for key in fields.keys() - {*known, "loss"}:  # a trainer may need the loss for itself
            raise InputError(f"{key!r} is neither a head nor a keyword that heads share; {suggest(str(key), known)}")

    def _is_batch_mean(self, name: str, entry: Any) -> bool:
        return name in self._losses and isinstance(entry, Mapping) and "mean" in entry

    def _keywords(self, name: str, entry: Any) -> Mapping[str, Any]:
        """Return an entry as keywords of `Evaluator.update`. A bare array is `values`, if its meaning is plain."""
        if name in SHARED:
            return {name: entry}
        if isinstance(entry, Mapping):
            return entry
        if is_scalar(entry):
            or_count = "; or give {'mean': loss, 'count': n}, where n counts the examples or tokens in that mean"
            advice = BY_EXAMPLE + (or_count if name in self._losses else "")
            raise InputError(f"a batch gave one number, which does not say how much that batch weighs; {advice}")
        if math.prod(getattr(entry, "shape", ())[1:]) > 1:
            raise InputError(
                f"a batch gave the shape {tuple(entry.shape)}, in which padding cannot be told; give {{'values': loss,"
                " 'mask': ...} with True for the positions that count, and no mask if all do"
            )
        return {"values": entry}

    def _spread(self, entry: Mapping[str, Any], shared: Mapping[str, Any], examples: int) -> dict[str, Any]:
        """Return a batch's mean as a value for each example. The first has all the weight, so none is rounded."""
        if entry.keys() != {"mean", "count"}:
            raise InputError(
                f"a batch's mean takes the keys mean and count (the examples or tokens in it), not {list(entry)}"
            )
        if clash := shared.keys() & {"mask", "weight"}:
            raise InputError(f"{min(clash)} cannot be applied to a batch's mean; {BY_EXAMPLE}")
        if self.will_repeat and examples > 1:
            raise InputError(_PADDED)
        weight = np.zeros(examples)
        weight[0] = as_number("count", entry["count"])
        mean = as_number("mean", entry["mean"]) if weight[0] else 0.0  # the mean of no terms is NaN
        return {"values": np.full(examples, mean), "weight": weight, "ids": shared.get("ids")}


def _with_shared(own: Mapping[str, Any], shared: Mapping[str, Any]) -> dict[str, Any]:
    """Return a head's keywords with those that all heads share. Its groups add to theirs."""
    own = {key: value for key, value in own.items() if value is not None}
    if "ids" in own:
        raise InputError("ids name the examples for all heads; put them beside the heads, at the top of the dict")
    if both := own.keys() & shared.keys() - {"groups"}:
        raise InputError(f"{min(both)} is given both for this head and for all heads; give it in one place")
    groups = {**shared.get("groups", {}), **own.get("groups", {})}
    return {**shared, **own, "groups": groups or None}


def _of_batch_means(report: Report, name: str) -> Report:
    """Return the report of a loss without its interval and its record, which would need each example's own value."""
    if report.level is not None:
        reason = "the loss was given as batches' means, and not by example"
        report = dataclasses.replace(report, intervals={name: (math.nan, math.nan)}, interval_reasons={name: reason})
    return dataclasses.replace(report, record=None)
