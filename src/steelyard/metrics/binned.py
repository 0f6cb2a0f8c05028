"""AUROC from counts in bins, for streams whose scores are too many to keep."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from steelyard.core.batch import Batch
from steelyard.core.exact import Exact, rounded, totals_by
from steelyard.core.protocol import Metric, Statistic, Undefined, ratio
from steelyard.core.rows import Rows, Totals
from steelyard.errors import InputError
from steelyard.metrics.classes import Outputs
from steelyard.metrics.registry import check_number, register
from steelyard.metrics.scores import KIND


@dataclass(frozen=True)
class ScoreBins(Statistic):
    """The `target`, 0 or 1, and the `bin` of its score: the score's sign, exponent and first `bits` binary digits.

    So no range has to be known beforehand. Probabilities are binned by their odds, which tell 0.9999 from 0.99999.
    """

    bits: int = 8

    def measure(self, batch: Batch) -> Rows:
        outputs = Outputs.read(batch, "scores", "logits", "probs").with_class_ids()
        if outputs.width > 2 or outputs.multilabel:
            raise InputError("the binned form is for two classes; use auroc, which keeps the rows")
        batch.note(KIND, outputs.kind)
        scores = outputs.of_class_one().astype(np.float64, copy=False)
        with np.errstate(divide="ignore"):
            scores = scores / (1 - scores) if outputs.kind == "probs" else scores
        size = (np.abs(scores).view(np.int64) >> (52 - self.bits)).astype(np.int32)
        return outputs.positions.rows(target=outputs.target, bin=np.where(scores < 0, -size, size))


def bin_counts(rows: Rows) -> Totals:
    """The mass in each bin that has some, under twice the bin's number, plus one for the positives."""
    keys, place = np.unique(2 * rows["bin"].astype(np.int64) + rows["target"], return_inverse=True)
    return dict(zip(keys.tolist(), totals_by(place, len(keys), rows.entry_weight), strict=True))


@dataclass(frozen=True, kw_only=True)
class BinnedAUROC(Metric):
    """AUROC for two classes in constant memory, with the scores in one bin taken as tied.

    It is off by at most half the share of pairs of a positive and a negative that have one bin. The report states
    that bound; one more of the `bits` about halves it.
    """

    bits: int = 8
    folds = (bin_counts,)

    def __post_init__(self) -> None:
        check_number(self, "bits", 0, 19, whole=True)

    @property
    def statistic(self) -> Statistic:
        return ScoreBins(self.bits)

    def area_and_bound(self, rows: Rows) -> tuple[Exact, Exact]:
        """The binned area, and how far from it the exact one can be."""
        counts = rows.totals(bin_counts)
        positives = negatives = wins = ties = 0
        for key in sorted(counts):
            if key % 2:
                positives += counts[key]
                wins += counts[key] * negatives
                ties += counts[key] * counts.get(key - 1, 0)
            else:
                negatives += counts[key]
        reason = f"no target is {'negative' if positives else 'positive'}"
        return ratio(2 * wins - ties, 2 * positives * negatives, reason), ratio(ties, 2 * positives * negatives)

    def score(self, rows: Rows) -> Exact:
        return self.area_and_bound(rows)[0]

    def notes(self, rows: Rows) -> list[str]:
        try:
            return [f"the binned AUROC is within {rounded(self.area_and_bound(rows)[1]) * 1.05:.2g} of the exact one"]
        except Undefined:
            return []


register(auroc_binned=BinnedAUROC())
