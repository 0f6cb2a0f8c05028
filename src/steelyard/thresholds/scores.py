"""A record's class scores, as the values that a threshold is compared with."""

from __future__ import annotations

import dataclasses
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from steelyard.analysis.bootstrap import example_hashes
from steelyard.analysis.values import anything_scored
from steelyard.arrays import Array
from steelyard.errors import InputError, on_command_line, option
from steelyard.metrics.classification.classes import class_name
from steelyard.metrics.classification.label_statistics import lowest_positive_score
from steelyard.metrics.classification.softmax_kernels import sigmoid
from steelyard.metrics.classification.sweep_statistics import KIND, ClassScores
from steelyard.metrics.evidence import CLASS_NAMES
from steelyard.record.columns import to_column
from steelyard.record.context import CLUSTER, GROUP, ID
from steelyard.record.hashing import hash_column
from steelyard.record.merging import deduplicate
from steelyard.record.record import Record
from steelyard.record.rows import Rows
from steelyard.runs.classes import thresholded_class

_SCORES = ClassScores()
_RESOLUTION = 2.0**-46  # relative; a probability cannot tell apart logits whose sigmoids are closer than this


@dataclass(frozen=True, eq=False)
class LabelScores:
    """The scores and targets of a set, with a row for each entry and a column for each label.

    Attributes:
        record: the examples, in an order that does not depend on how they came. It holds only the class scores.
        values: what `threshold=` is compared with: the probability of class 1, or else its score as it was given.
        truth: 1, 0, or -1 where the target is missing.
    """

    record: Record
    rows: Rows
    values: Array
    truth: Array

    @classmethod
    def of(cls, record: Record) -> LabelScores:
        """Read a record, or refuse it if no threshold can be applied to it."""
        record = _in_fixed_order(_with_thresholded_class_as_1(_only_scores(record)))
        rows = record.rows(_SCORES)
        target, scores, kind = rows["target"], rows["scores"], rows.facts[KIND]
        if scores.ndim > target.ndim:
            if scores.shape[1] != 2:
                raise InputError(
                    f"a threshold decides between two classes, and the scores have {scores.shape[1]}; to have one for"
                    f" each class against the rest, evaluate one-hot targets with {option('multilabel', True)}"
                )
            scores = scores[:, 1].astype(np.float64) - scores[:, 0] if kind == "logits" else scores[:, 1]
        values = scores.astype(np.float64).ravel()
        if kind == "logits":
            values = sigmoid(values)
            _refuse_saturated(values[target.ravel() == 0])
        return cls(record, rows, values.reshape(len(target), -1), target.reshape(len(target), -1))

    @property
    def multilabel(self) -> bool:
        return self.rows["target"].ndim == 2

    @property
    def kind(self) -> str:
        return str(self.rows.facts[KIND])

    @property
    def labels(self) -> list[Any]:
        """The name of each column's label; for two classes, the names of both."""
        return [class_name(at, self.rows) for at in range(self.truth.shape[1] if self.multilabel else 2)]

    def limit(self, threshold: float) -> float:
        """Return the lowest of the `values` that this threshold counts as class 1."""
        if self.kind == "logits":
            return threshold
        return lowest_positive_score(threshold, self.kind, self.rows["scores"].dtype == np.float32)

    def can_part(self, upper: Array, lower: Array) -> Array:
        """Return for each pair of neighbouring values whether a threshold can lie between them."""
        return np.asarray(lower < upper * (1 - _RESOLUTION) if self.kind == "logits" else lower < upper)

    def threshold_between(self, upper: float, lower: float) -> float:
        """Return a threshold that `upper` reaches and `lower` does not. An infinity stands for no such value.

        It has the fewest digits that keep it in the middle half of the gap, so that it can be typed as it is shown,
        and rounding in a model's outputs does not move an example across it.
        """
        if math.isinf(upper) or math.isinf(lower):
            return upper if upper == math.inf or self.kind == "scores" else 0.0
        middle, reach = upper / 2 + lower / 2, upper / 4 - lower / 4
        short = (float(f"{middle:.{digits}g}") for digits in range(1, 18))
        return next((own for own in short if abs(own - middle) <= reach and lower < self.limit(own) <= upper), upper)

    def folds(self, count: int) -> Array:
        """Return each entry's fold. Clusters stay whole, and the folds get nearly equal numbers of positives.

        The examples or clusters are sorted by their number of positives and then by their hash, and dealt in turn.
        """
        table = self.record.table
        if CLUSTER in table.column_names:
            hashes, unit = np.unique(hash_column(table[CLUSTER]), return_inverse=True)
        else:
            hashes = hash_column(table[ID]) if self.record.has_ids else example_hashes(self.rows)
            unit = np.arange(len(hashes))
        unit = self.rows.spread(unit)
        sides = self.truth == 1, self.truth >= 0
        positives, known = (np.bincount(unit, flags.sum(axis=1), len(hashes)) for flags in sides)
        order = np.lexsort((hashes, known > 0, positives))
        fold = np.empty(len(order), np.intp)
        fold[order] = np.arange(len(order)) % count
        return np.asarray(fold[unit])

    def with_decisions(self, decisions: Array) -> Record:
        """Return the record with these flags as its probabilities, so that any threshold above 0 gives them."""
        probs = decisions.astype(np.float32).reshape(self.rows["target"].shape)
        record = _with_columns(self.record, self.rows, scores=probs)
        return dataclasses.replace(record, facts={**record.facts, KIND: "probs"})


def _refuse_saturated(negatives: Array) -> None:
    """Refuse logits if most examples of class 0 have the probability 1, so that no threshold can leave them out."""
    if 2 * np.count_nonzero(negatives >= 1 - _RESOLUTION) > len(negatives):
        raise InputError(
            "most of these logits are so large that their probability is 1, and a threshold for logits is a"
            f" probability; evaluate them as {option('scores')}, for which it is in their own units"
        )


def _only_scores(record: Record) -> Record:
    """Return the record without its slices and its other statistics, whose labels were decided by another threshold."""
    if record.folded is not None:
        raise InputError('this record was made with keep="totals", which keeps no scores; evaluate again without it')
    if not record.holds(_SCORES):
        remedy = (
            "score a file that has them, named with --probs, --logits or --scores"
            if on_command_line()
            else 'evaluate logits, probs or scores again, with "auroc" among the metrics'
        )
        raise InputError(f"this record keeps no class scores, to which a threshold could be applied; {remedy}")
    rows = record.rows(_SCORES)
    if "target" not in rows.columns or not anything_scored(rows):
        raise InputError("this record has no targets, by which a threshold could be judged; evaluate a labelled set")
    others = (GROUP, *(f"{key}." for key in record.statistics if key != _SCORES.key))
    record = deduplicate(record)
    table = record.table.select([name for name in record.table.column_names if not name.startswith(others)])
    return dataclasses.replace(record, table=table, statistics={_SCORES.key: _SCORES.version})


def _with_thresholded_class_as_1(record: Record) -> Record:
    """Return the record with its two classes swapped, if each has a score and a threshold is for that of class 0."""
    rows = record.rows(_SCORES)
    of_two_columns = rows["scores"].shape[1:] == (2,) and rows["target"].ndim == 1
    if not of_two_columns or thresholded_class(record, rows) == 1:
        return record
    record = _with_columns(record, rows, target=1 - rows["target"], scores=rows["scores"][:, ::-1].copy())
    names = {CLASS_NAMES: tuple(reversed(rows.facts[CLASS_NAMES]))} if CLASS_NAMES in rows.facts else {}
    return dataclasses.replace(record, metrics={}, facts={**record.facts, **names})


def _with_columns(record: Record, rows: Rows, **columns: Array) -> Record:
    table = record.table
    for name, values in columns.items():
        key = f"{_SCORES.key}.{name}"
        table = table.set_column(table.column_names.index(key), key, to_column(values, rows.offsets))
    return dataclasses.replace(record, table=table)


def _in_fixed_order(record: Record) -> Record:
    """Return the examples by id or else by hash, so that sums of their weights are always rounded alike."""
    return record if record.has_ids else record.take(np.argsort(example_hashes(record.rows(_SCORES))))
