"""Predicted labels beside their targets, and the counts that they fold into."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from steelyard.arrays import Array, widen
from steelyard.errors import InputError, option
from steelyard.inputs.batch import Batch
from steelyard.metrics.classification.classes import CLASS_COUNT, MISSING, read_labels
from steelyard.metrics.classification.label_kernels import confusions
from steelyard.metrics.classification.layouts import note_channels
from steelyard.metrics.classification.outputs import ClassOutputs
from steelyard.metrics.counts import PREDICTED, SUPPORT, TRUE_POSITIVES, Counts
from steelyard.metrics.dtypes import narrow
from steelyard.metrics.evidence import CLASS_NAMES
from steelyard.metrics.protocol import Statistic
from steelyard.record.columns import distinct, to_column
from steelyard.record.exact import total, totals_by
from steelyard.record.rows import Rows, Totals, offsets_of, once_for_rows

TEXT_LABELS = "the labels are text, and classes= did not give their order"
ONE_SCORE = "labels were decided by one score, which is higher for the positive class"


@dataclass(frozen=True)
class Labels(Statistic):
    """The columns `target`, `pred` and `count`: each distinct pair in an example, and how often it occurs there.

    Multilabel examples have `target` and `pred` as rows of 0 and 1. Of equal class scores the first wins; one value a
    position means class 1 if it reaches the threshold, which for logits too is given as a probability. Without a
    threshold it must be above 0.5, so that a tie goes to the first class here too. Multilabel targets may have a
    threshold for each label.
    """

    threshold: float | Sequence[float] | None = None

    @property
    def reductions(self) -> tuple[str, ...] | None:
        return ("top",) if self.threshold is None else None

    def measure(self, batch: Batch) -> Rows:
        outputs = ClassOutputs.read(batch, *(("preds",) if self.threshold is None else ()), "logits", "probs", "scores")
        if outputs.kind == "preds":
            pred = _read_preds(outputs)
            if len(pred) and pred.dtype.kind == "O":
                batch.note(TEXT_LABELS, True)
        else:
            outputs = outputs.with_class_ids()
            if outputs.width and self.threshold is None:
                pred = narrow(*outputs.summary("top"))
            else:
                pred = self._is_class_one(outputs).astype(np.int8)
        if outputs.multilabel:
            return outputs.by_label("pred", pred, MISSING)
        rows = _count_pairs(outputs.target, pred, outputs.positions.offsets)
        if not outputs.width:
            note_channels(batch, rows["target"])
        return rows

    def _is_class_one(self, outputs: ClassOutputs) -> Array:
        given = self.threshold
        if outputs.kind == "scores" and given is None:
            raise InputError(
                f"{option('scores')} has no natural threshold; give the metric {option('threshold')}, "
                f"or pass {option('probs')} or {option('logits')}"
            )
        if outputs.width > 2:
            raise InputError(
                f"a threshold decides between two classes, and {outputs.kind} has {outputs.width}; "
                f"leave out {option('threshold')}"
            )
        if given is None:
            return outputs.of_class_one() > (0 if outputs.kind == "logits" else 0.5)
        limit = _limits_by_position(given, outputs) if isinstance(given, Sequence) else _limit(given, outputs)
        if outputs.kind == "scores" and not outputs.width:
            outputs.positions.batch.note(ONE_SCORE, True)
        return np.asarray(outputs.of_class_one() >= limit)


def _limit(threshold: float, outputs: ClassOutputs) -> np.float64:
    """Return the lowest of these outputs that reaches the threshold."""
    if outputs.kind != "scores" and not (0 <= threshold <= 1 or threshold == math.inf):
        raise InputError(f"{option('threshold', threshold)} must be a probability, for logits too")
    single_precision = widen(outputs.positions.batch[outputs.kind][:0]).dtype == np.float32
    return np.float64(lowest_positive_score(threshold, outputs.kind, single_precision))


def _limits_by_position(thresholds: Sequence[float], outputs: ClassOutputs) -> Array:
    """Return for each position that counts the limit of its label."""
    shape, keep = outputs.positions.shape, outputs.positions.keep
    if not outputs.multilabel:
        raise InputError(
            f"a threshold for each label needs multilabel targets; give one threshold, or {option('multilabel', True)}"
        )
    if len(thresholds) != shape[1]:
        raise InputError(f"there are {len(thresholds)} thresholds for {shape[1]} labels; give one for each")
    limits = np.broadcast_to([_limit(threshold, outputs) for threshold in thresholds], shape)
    return limits.reshape(-1) if keep is None else limits[keep]


def lowest_positive_score(threshold: float, kind: str, single_precision: bool) -> float:
    """Return the lowest logit, probability or score that this `threshold=` counts as class 1."""
    if kind == "logits":
        return _lowest_logit(threshold)
    if single_precision and 1e-37 < abs(threshold) < 1e38:
        return min(threshold, float(np.float32(threshold)))  # a score of 0.7 in float32 is a little less than 0.7
    return threshold


def _lowest_logit(probability: float) -> float:
    """Return the lowest logit that has this probability, allowing for the last bits that sigmoids differ in."""
    if not 0 < probability <= 1:
        return math.copysign(math.inf, probability - 0.5)
    probability *= 1 - 2**-51
    logit = math.log(probability) - math.log1p(-probability)
    return logit - 4 * math.ulp(logit)


def _read_preds(outputs: ClassOutputs) -> Array:
    pred = read_labels(outputs.positions, "preds", named=not outputs.multilabel)
    if (pred.dtype.kind == "O") != (outputs.target.dtype.kind == "O") and len(pred):
        raise InputError(f"of target and preds, one holds text and one numbers; pass {option('classes')} to match them")
    if outputs.multilabel:
        outputs.positions.flag(
            (pred != 0) & (pred != 1),
            lambda at, who: f"preds {pred[at]} of {who} is not 0 or 1; multilabel preds take one flag a label",
        )
    return pred


def _span(target: Array, pred: Array) -> range | None:
    """Return all whole numbers from the lowest label to the highest, if the labels are such and these are few."""
    if not (len(target) and target.dtype.kind == pred.dtype.kind == "i"):
        return None
    low, high = int(min(target.min(), pred.min())), int(max(target.max(), pred.max()))
    return range(low, high + 1) if high - low < 1024 else None


def encode_labels(target: Array, pred: Array) -> tuple[list[Any], Array, Array]:
    """Return labels in order, perhaps with some that do not occur, and the index of each target and prediction."""
    if not len(target):
        return [], np.zeros(0, np.intp), np.zeros(0, np.intp)
    if span := _span(target, pred):
        return list(span), np.subtract(target, span[0], dtype=np.intp), np.subtract(pred, span[0], dtype=np.intp)
    labels, codes = distinct(to_column(np.concatenate([target, pred])))
    return labels, codes[: len(target)].astype(np.intp), codes[len(target) :].astype(np.intp)


def _tally(keys: Array, size: int) -> tuple[Array, Array]:
    """Return the distinct keys, all below `size`, and their counts."""
    if size > 4 * len(keys):
        return np.unique(keys, return_counts=True)
    counts = np.bincount(keys)
    found = np.flatnonzero(counts)
    return found, counts[found]


def _count_pairs(target: Array, pred: Array, offsets: Array | None) -> Rows:
    if not len(target):  # no label says whether labels are numbers or text, and null goes with both
        return Rows(
            {"target": target.astype(object), "pred": pred.astype(object), "count": np.ones(0, np.int8)}, offsets
        )
    if offsets is None or np.diff(offsets).max() == 1:
        return Rows({"target": target, "pred": pred, "count": np.ones(len(target), np.int8)}, offsets)
    examples, span = len(offsets) - 1, _span(target, pred)
    if span and examples * len(span) ** 2 <= 4 * len(target):
        labels, size = list(span), len(span)
        counts = confusions(target, pred, offsets, span[0], size).reshape(-1)
        keys = np.flatnonzero(counts)
        counts = counts[keys]
    else:
        labels, keys, predicted = encode_labels(target, pred)
        size = len(labels)
        keys = keys * size + predicted + np.repeat(np.arange(examples) * size**2, np.diff(offsets))
        keys, counts = _tally(keys, examples * size**2)
    names = np.array(labels, object) if target.dtype.kind == "O" else narrow(np.array(labels))
    columns = {"target": names[keys // size % size], "pred": names[keys % size], "count": narrow(counts)}
    return Rows(columns, offsets_of(np.bincount(keys // size**2, minlength=examples)))


def is_multilabel(rows: Rows) -> bool:
    """Return whether each example has a row of labels."""
    return rows["target"].ndim == 2


def _weight_factors(rows: Rows) -> list[Array]:
    """Return the arrays whose product is each entry's weight; none if all count once."""
    count = rows["count"] if rows["count"].max(initial=1) > 1 else None
    return [factor for factor in (count, rows.entry_weight) if factor is not None]


def agreement(rows: Rows) -> Totals:
    """Return the `right` and `all` decisions, Hamming's `wrong_cells` and `cells`, and the examples with `several`."""
    wrong = rows["target"] != rows["pred"]
    if is_multilabel(rows):
        width = wrong.shape[1]
        missed, asked = wrong.sum(axis=1), (rows["target"] != MISSING).sum(axis=1)
        by_missed, by_asked = (totals_by(keys, width + 1, rows.entry_weight) for keys in (missed, asked))
        wrong_cells, cells = (sum(at * weight for at, weight in enumerate(each)) for each in (by_missed, by_asked))
        right, everything = by_missed[0] - by_asked[0], sum(by_asked[1:])
        return {"right": right, "all": everything, "wrong_cells": wrong_cells, "cells": cells, "several": 0}
    factors = _weight_factors(rows)
    errors = total(wrong, *factors) if factors else int(np.count_nonzero(wrong))
    everything = total(*factors) if factors else len(wrong)
    several = 0 if rows.offsets is None else int((np.diff(rows.offsets) > 1).sum())
    several += int(np.count_nonzero(rows["count"] > 1))
    right = everything - errors
    return {"right": right, "all": everything, "wrong_cells": errors, "cells": everything, "several": several}


def _multilabel_counts(rows: Rows) -> Totals:
    target, width = rows["target"], rows["target"].shape[1]
    outcomes = np.where(target == MISSING, 4, 2 * target + rows["pred"]) + 5 * np.arange(width)
    weight = rows.entry_weight
    weights = totals_by(outcomes.ravel(), 5 * width, None if weight is None else np.repeat(weight, width))
    cells = [weights[5 * label : 5 * label + 4] for label in range(width)]
    return {
        label: {TRUE_POSITIVES: tp, SUPPORT: fn + tp, PREDICTED: fp + tp, "all": tn + fp + fn + tp}
        for label, (tn, fp, fn, tp) in enumerate(cells)
    }


def class_counts(rows: Rows) -> Totals:
    """Return the true positives, the support and the predictions of each class that occurs.

    A multilabel class also has `all`, the examples in which it counts.
    """
    if is_multilabel(rows):
        return _multilabel_counts(rows)
    target, pred, factors = rows["target"], rows["pred"], _weight_factors(rows)
    span = None if factors else _span(target, pred)
    if span and len(span) ** 2 < len(target):
        labels = list(span)
        [matrix] = confusions(target, pred, np.array([0, len(target)]), span[0], len(span))
        right, support, predicted = matrix.diagonal().tolist(), matrix.sum(axis=1).tolist(), matrix.sum(axis=0).tolist()
        occurs = matrix.any(axis=0) | matrix.any(axis=1)
    else:
        labels, target, pred = encode_labels(target, pred)
        size = len(labels)
        split, predicted = totals_by(2 * target + (target == pred), 2 * size, *factors), totals_by(pred, size, *factors)
        right, support = split[1::2], [missed + found for missed, found in zip(split[::2], split[1::2], strict=True)]
        occurs = np.zeros(size, bool)
        occurs[target], occurs[pred] = True, True
    return {
        labels[at]: {TRUE_POSITIVES: right[at], SUPPORT: support[at], PREDICTED: predicted[at]}
        for at in np.flatnonzero(occurs).tolist()
    }


@once_for_rows
def counts_by_class(rows: Rows) -> dict[Any, Counts]:
    """Return the counts of each class that occurs, in the order of the labels."""
    classes = rows.totals(class_counts)
    everything = sum(totals[SUPPORT] for totals in classes.values())
    return {label: Counts.of(totals, totals.get("all", everything)) for label, totals in sorted(classes.items())}


def classes_of(rows: Rows) -> list[Any]:
    """Return the labels in order: 0, 1, ... if their number is known, and any others that occur."""
    known = rows.facts.get(CLASS_COUNT) or len(rows.facts.get(CLASS_NAMES, ()))
    return sorted({*rows.totals(class_counts), *range(known)})


def pair_counts(rows: Rows) -> Totals:
    """Return how often each pair of target and prediction occurs."""
    if is_multilabel(rows):
        return {}
    labels, target, pred = encode_labels(rows["target"], rows["pred"])
    size = len(labels)
    keys = target * size + pred
    pairs, _ = _tally(keys, size**2)
    weights = totals_by(np.searchsorted(pairs, keys), len(pairs), *_weight_factors(rows))
    return {
        (labels[pair // size], labels[pair % size]): weight
        for pair, weight in zip(pairs.tolist(), weights, strict=True)
    }
