"""What a target with the shape of the outputs means, when the caller did not pass `multilabel=`.

Its rows may be sequences, labels that apply together, or one class each in one-hot form. A batch is measured as its
shapes suggest, and notes what it proves. The facts of batches and ranks are united, and a fact here is only ever noted
as true, so the whole set has the same facts however it was split. Slices inherit them. Metrics then ask `layout_doubt`.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Literal, TypeAlias

import numpy as np

from steelyard.arrays import Array, widen
from steelyard.errors import InputError, option
from steelyard.inputs.batch import Batch, Positions
from steelyard.inputs.keywords import is_uneven
from steelyard.metrics.protocol import spell_metric
from steelyard.record.rows import Rows

LAYOUT = "the layout (multilabel=False reads a 2-D target as sequences)"
_ASSUMED = "the layout assumed for {}"
_LENGTH = "the target has rows of length "
_SEQUENCES = "the target's rows cannot be multilabel"
_GAPS = "the target has positions that do not count"
_NOT_ONE_HOT = "the target is not one-hot along axis {}"
_FORMAT_1_ASSUMED = "how a 2-D target was read without multilabel="
_CHANNELS = "an axis of the target's images is as short as one of channels"
_NOT_MASKS = "the target's images hold labels other than 0 and 1"
_MOST_CHANNELS = 16  # beyond this, an axis is taken for the depth of a volume
_FEW_PIXELS = 16  # masks of up to this size may be one-hot by chance

RowsMatter: TypeAlias = Literal["no", "yes", "only as positions"]
"""Whether a metric's value depends on rows being read as labels or as positions, or its name asks for positions."""


def read_as_multilabel(batch: Batch, kind: str) -> bool:
    """Return whether to measure the rows of this batch's target as labels that apply together."""
    target, values = batch["target"], batch[kind]
    alike = values.shape == target.shape and kind not in batch.inputs.reduced
    fits = target.ndim == 2 and alike and "target" not in batch.present
    if batch.inputs.multilabel and not fits:
        raise InputError(
            f"{option('multilabel', True)} needs target and {kind} of one shape, (examples, labels); for masks that "
            f"may overlap, leave it out and use {spell_metric('dice(channels=first)')}"
        )
    if batch.inputs.multilabel is not None:
        return batch.inputs.multilabel
    if fits and target.shape[1] > 1 and batch.inputs.missing:
        return True
    if not (fits and target.shape[1] > 1 and batch.mask is None):
        return False
    if kind == "preds" and not target.dtype == values.dtype == bool:
        return False
    batch.assume_columns()
    return True


def note_evidence(positions: Positions, kind: str, labels: Array, multilabel: bool) -> None:
    """Note what a batch proves about the layout, if it has one output for each of its target's `labels`."""
    batch, shape, keep = positions.batch, positions.shape, positions.keep
    if batch.inputs.multilabel is not None or len(shape) < 2 or (multilabel and batch.inputs.missing):
        return
    sides = ("target", "preds") if kind == "preds" else ("target",)
    classes = batch.inputs.classes
    if "target" in batch.present or not _are_flags(labels) or (classes and len(classes) not in (shape[1], shape[-1])):
        batch.note(_SEQUENCES, True)
        return
    if len(shape) == 2:
        batch.note(f"{_LENGTH}{shape[1]}", True)
        if not all(_are_flags(positions.take(side)) for side in sides):
            batch.note(_SEQUENCES, True)
        if keep is not None and (keep.any(axis=1) != keep.all(axis=1)).any():
            batch.note(_GAPS, True)
    if not len(labels):
        return
    batch.note(_ASSUMED.format("preds" if kind == "preds" else "scores"), "multilabel" if multilabel else "positions")
    small, ones = kind == "preds" and len(shape) > 2 and np.prod(shape[1:]) <= _FEW_PIXELS, np.count_nonzero(labels)
    for axis in (1, -1):
        could_be = not small and shape[axis] > 1 and ones * shape[axis] == len(labels)
        if not (could_be and all(_is_one_hot(batch[side].reshape(shape), keep, axis) for side in sides)):
            batch.note(_NOT_ONE_HOT.format(axis), True)


def note_channels(batch: Batch, labels: Array) -> None:
    """Note whether a target with these distinct labels may hold a mask for each class, or is sure to be a volume."""
    target = batch["target"]
    if batch.inputs.multilabel is not None or (target.ndim < 4 and not is_uneven(target)):
        return
    for shape in {np.shape(image) for image in batch.examples("target")}:
        sides = [side for side in shape if side > 1]
        shortest_at_an_end = len(sides) > 2 and (sides[0] < min(sides[1:]) or sides[-1] < min(sides[:-1]))
        if shortest_at_an_end and min(sides) <= _MOST_CHANNELS:
            batch.note(_CHANNELS, True)
    if len(labels) and (labels.dtype.kind == "O" or not _are_flags(labels)):
        batch.note(_NOT_MASKS, True)


def channel_doubt(facts: Mapping[str, Any]) -> str | None:
    """Return what the caller must say if the whole set may hold overlapping masks as well as volumes of two classes."""
    if _CHANNELS not in facts or _NOT_MASKS in facts:
        return None
    return (
        "the target holds only 0 and 1, and has a short axis; if that has a mask for each class, give the metric "
        "channels=first or channels=last; if the examples are volumes of two classes, pass "
        f"{option('multilabel', False)}"
    )


def _are_flags(values: Array) -> bool:
    if values.dtype.kind in "biu":
        return bool(values.max(initial=0) <= 1 and values.min(initial=0) >= 0)
    return bool(((widen(values) == 0) | (widen(values) == 1)).all())


def _is_one_hot(flags: Array, keep: Array | None, axis: int) -> bool:
    """Return whether each row along the axis has a single 1, or is left out as a whole."""
    if keep is None:
        return bool(((flags == 1).sum(axis=axis) == 1).all())
    return bool((((flags == 1) & keep).sum(axis=axis) == keep.all(axis=axis)).all())


def layout_doubt(facts: Mapping[str, Any], *, reads_preds: bool, rows_matter: RowsMatter, one_hot: bool) -> str | None:
    """Return what the caller must say before a metric has a single value, or None if the whole set leaves no doubt.

    Args:
        facts: those of the whole set.
        reads_preds: whether the metric takes `preds` where they were given, rather than class scores.
        rows_matter: how the metric depends on the reading of a 2-D target.
        one_hot: whether it would have another value if one-hot rows were given as class ids.
    """
    of_preds = reads_preds and _ASSUMED.format("preds") in facts
    assumed = facts.get(_ASSUMED.format("preds" if of_preds else "scores"))
    lengths = [int(fact.removeprefix(_LENGTH)) for fact in facts if fact.startswith(_LENGTH)]
    if assumed is None or _SEQUENCES in facts or len(lengths) > 1 or lengths == [1]:
        return None
    labels, sequences = option("multilabel", True), option("multilabel", False)
    axes = [axis for axis in (-1, 1) if _NOT_ONE_HOT.format(axis) not in facts]
    if one_hot and axes and not (of_preds and assumed == "multilabel"):
        if not lengths:
            return (
                f"the target is one-hot along axis {axes[0]}; pass its class ids, such as target.argmax({axes[0]}), "
                f"or {sequences} if each value is a position with two classes"
            )
        return (
            "every row of the target has a single 1; if an example has one class, pass class ids, such as "
            f"target.argmax(1); if labels may apply together, pass {labels}; if the rows are sequences of two "
            f"classes, pass {sequences}"
        )
    if assumed == "positions":
        doubtful = rows_matter == "yes"
    else:
        doubtful = rows_matter == "only as positions" or (rows_matter == "yes" and _GAPS in facts)
    if not (doubtful and lengths):
        return None
    return (
        f"the target's rows of {lengths[0]} values, all 0 or 1, can be read in two ways; pass {labels} if each "
        f"column is a label, or {sequences} if the rows are sequences of two classes"
    )


def layout_notes(rows: Rows) -> list[str]:
    """Return the warning for a record of version 0.1, which took a reading without noting any evidence for it."""
    assumed, target = rows.facts.get(_FORMAT_1_ASSUMED), rows.columns.get("target", np.zeros(0))
    if assumed is None or (assumed == "positions" and not (len(target) and _are_flags(target))):
        return []
    return [f"a 2-D target was read as {assumed} without proof; evaluate again with {option('multilabel')}"]
