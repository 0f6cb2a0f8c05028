"""Masks with one channel a class, which may overlap, counted in the form that `Labels` gives to a map of labels."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from steelyard.arrays import Array
from steelyard.errors import InputError, option
from steelyard.inputs.batch import BadValue, Batch
from steelyard.inputs.keywords import Inputs
from steelyard.metrics.classification.classes import CLASS_COUNT
from steelyard.metrics.classification.label_statistics import Labels
from steelyard.metrics.dtypes import narrow
from steelyard.metrics.evidence import CLASS_NAMES
from steelyard.metrics.protocol import Statistic
from steelyard.record.rows import Rows, offsets_of

NO_CLASS = -1  # the label of a pixel that is 0 in its channel


@dataclass(frozen=True)
class ChannelLabels(Statistic):
    """The columns `target`, `pred` and `count`, where a label is the channel of a pixel that is 1, and else `NO_CLASS`.

    Each class then has the true positives, support and predictions of its own channel, whatever the others hold.
    """

    channels: str
    threshold: float | Sequence[float] | None = None

    def measure(self, batch: Batch) -> Rows:
        kind = batch.choose(*(("preds",) if self.threshold is None else ()), "logits", "probs", "scores")
        examples = zip(batch.examples("target"), batch.examples(kind), strict=True)
        parts = [self._count(batch, at, kind, *map(np.asarray, both)) for at, both in enumerate(examples)]
        columns = {name: narrow(np.concatenate([part[name] for part in parts])) for name in parts[0]}
        return Rows(columns, offsets_of(np.array([len(part["count"]) for part in parts])))

    def _count(self, batch: Batch, at: int, kind: str, target: Array, outputs: Array) -> dict[str, Array]:
        """Return one example's columns. `Labels` counts each of its channels as an example with two classes."""
        who, axis = batch.who(at), 0 if self.channels == "first" else -1
        if target.shape != outputs.shape or target.ndim < 2 or not target.size:
            raise InputError(
                f"{who} has shape {outputs.shape} in {kind} and {target.shape} in target; with "
                f"channels={self.channels} both need one shape, which has a channel for each class"
            )
        count, arrays = target.shape[axis], {"target": target, kind: outputs}
        _note_classes(batch, count)
        if batch.mask is not None:
            arrays["mask"] = _mask_of(batch, at, target.shape, axis)
        by_channel = {name: np.moveaxis(array, axis, 0).reshape(count, -1) for name, array in arrays.items()}
        inputs = Inputs(by_channel, count, multilabel=False, missing=batch.inputs.missing)
        channels = _Channels(inputs, batch.ignore_index, who)
        rows = Labels(self.threshold).measure(channels)
        columns, channel = {"count": rows["count"]}, rows.spread(np.arange(count))
        for column, name in (("target", "target"), ("pred", kind)):
            for odd in rows[column][(rows[column] != 0) & (rows[column] != 1)][:1]:
                raise BadValue(f"{name} of {who} holds {odd}; with channels={self.channels}, a mask holds 0 and 1")
            columns[column] = np.where(rows[column] == 1, channel, NO_CLASS)
        return columns


class _Channels(Batch):
    """The channels of one example as a batch, whose messages name that example."""

    def __init__(self, inputs: Inputs, ignore_index: Any, name: str) -> None:
        self._name = name
        super().__init__(inputs, ignore_index=ignore_index, first=0)

    def who(self, example: int) -> str:
        return f"channel {example} of {self._name}"


def _note_classes(batch: Batch, count: int) -> None:
    if batch.facts.setdefault(CLASS_COUNT, count) != count:
        raise InputError(f"the examples have {batch.facts[CLASS_COUNT]} and {count} channels; check channels=")
    if (classes := batch.inputs.classes) is not None:
        batch.note(CLASS_NAMES, classes)
        if len(classes) != count:
            raise InputError(f"{option('classes')} has {len(classes)} names for {count} channels; name each one")


def _mask_of(batch: Batch, at: int, shape: tuple[int, ...], axis: int) -> Array:
    """Return an example's mask in the shape of its target. One without channels holds for all of them."""
    assert batch.mask is not None
    mask = np.asarray(batch.mask[at])
    mask = mask[batch.present["mask"][at]] if "mask" in batch.present else mask
    try:
        return np.broadcast_to(np.expand_dims(mask, axis) if mask.ndim < len(shape) else mask, shape)
    except ValueError:
        raise InputError(f"an example has shape {mask.shape} in mask and {shape} in target; give both one") from None
