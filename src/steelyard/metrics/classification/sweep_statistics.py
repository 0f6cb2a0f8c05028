"""Class scores kept whole, and the sweep of a threshold through them."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from steelyard.arrays import Array
from steelyard.errors import InputError, option
from steelyard.inputs.batch import Batch
from steelyard.inputs.keywords import Inputs
from steelyard.metrics.classification.classes import MISSING
from steelyard.metrics.classification.outputs import ClassOutputs
from steelyard.metrics.classification.sweep_kernels import doubled_wins, merge_sorted, partition
from steelyard.metrics.evidence import RawOutputs
from steelyard.metrics.protocol import Statistic
from steelyard.metrics.replay import inputs_from
from steelyard.metrics.sample_size import scaled_weights
from steelyard.metrics.sum_kernels import running, sums_by_example
from steelyard.record.exact import Exact, quotient, rounded, total
from steelyard.record.rows import Rows

KIND = "the kind of class scores"


@dataclass(frozen=True)
class ClassScores(Statistic):
    """The `target` and the `scores` at each position, as they came. Any metric of classes can be made from them.

    Without targets only the scores are kept, and their last axis holds the classes.
    """

    folds = False
    continuous = True

    def measure(self, batch: Batch) -> Rows:
        if "target" not in batch:
            outputs = ClassOutputs.without_target(batch, "scores", "logits", "probs")
            batch.note(KIND, outputs.kind)
            return outputs.positions.rows(scores=outputs.reduce(lambda block, *_: block))
        outputs = ClassOutputs.read(batch, "scores", "logits", "probs")
        batch.note(KIND, outputs.kind)
        scores = outputs.reduce(lambda block, *_: block) if outputs.width else outputs.single()
        if outputs.multilabel:
            return outputs.by_label("scores", scores, 0)
        if not len(scores):  # nothing says how many classes there are, and null goes with any number
            return outputs.positions.rows(target=np.zeros(0, object), scores=np.zeros(0, object))
        return outputs.positions.rows(target=outputs.target, scores=scores)

    def raw_outputs(self, rows: Rows) -> RawOutputs:
        target = rows.columns.get("target")
        known = target != MISSING if target is not None and target.ndim == 2 else None
        return RawOutputs(rows.facts[KIND], rows["scores"], target, rows.offsets, known)

    def replay(self, rows: Rows) -> Inputs:
        outputs = self.raw_outputs(rows)
        if outputs.target is None:
            raise InputError(f"needs targets, and the record has none; evaluate again with {option('target')}")
        keywords = {"target": outputs.target, outputs.kind: outputs.values}
        return inputs_from(rows, keywords, outputs.known, multilabel=outputs.known is not None)


@dataclass(frozen=True, eq=False)
class Sweep:
    """The scores of the positives and of the negatives, each sorted, with their weights or None."""

    positives: Array
    negatives: Array
    weights: tuple[Array, Array] | None = None

    @classmethod
    def of(cls, scores: Array, positive: Array, weight: Array | None) -> Sweep:
        """Sort the scores of each class. Examples of weight zero are left out."""
        if weight is None:
            positives, negatives = partition(
                np.ascontiguousarray(scores), np.ascontiguousarray(positive).view(np.uint8)
            )
            positives.sort()
            negatives.sort()
            return cls(positives, negatives)
        # Whole weights add exactly. Others are put in order within a tie, so that their sum does not depend on ours.
        order = np.argsort(scores) if weight.dtype.kind == "i" else np.lexsort((weight, scores))
        scores, positive, weight = scores[order], positive[order], scaled_weights(weight[order])
        sides = [side & (weight > 0) for side in (positive, ~positive)]
        return cls(scores[sides[0]], scores[sides[1]], (weight[sides[0]], weight[sides[1]]))

    @cached_property
    def steps(self) -> tuple[Array, Array, Array]:
        """The distinct scores from the highest down, and the weight of positives and of negatives at each."""
        values, *starts = merge_sorted(self.positives, self.negatives)
        if self.weights is None:
            totals = [np.diff(start) for start in starts]
        else:
            totals = [sums_by_example(weight, start) for weight, start in zip(self.weights, starts, strict=True)]
        return values[::-1], totals[0][::-1].astype(np.float64), totals[1][::-1].astype(np.float64)

    def area(self) -> Exact:
        """Return the area under the ROC curve. Both classes must occur."""
        if self.weights is None:
            return quotient(doubled_wins(self.positives, self.negatives), 2 * len(self.positives) * len(self.negatives))
        _, positives, negatives = self.steps
        above = running(positives)
        return quotient(total(negatives, above - positives / 2), total(negatives) * total(above[-1:]))

    def area_variance(self) -> float:
        """Return DeLong's variance of that area, for unweighted examples, two or more of each class."""
        (_, positives, negatives), area, variance = self.steps, rounded(self.area()), 0.0
        count, other = len(self.positives), len(self.negatives)
        beaten = 1 - (running(negatives) - negatives / 2) / other
        beating = (running(positives) - positives / 2) / count
        for weight, share, size in ((positives, beaten, count), (negatives, beating, other)):
            variance += rounded(total(weight, share - area, share - area)) / (size * (size - 1))
        return variance

    def average_precision(self) -> Exact:
        """Return the mean, over the positives, of the precision at their score. A positive must occur."""
        _, positives, negatives = self.steps
        found = running(positives)
        return quotient(total(positives, found / (found + running(negatives))), total(positives))
