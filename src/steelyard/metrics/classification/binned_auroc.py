"""An approximate AUROC in constant memory, from the counts of scores in bins."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from steelyard.errors import InputError
from steelyard.inputs.batch import Batch
from steelyard.metrics.classification.delong import trials_of_area
from steelyard.metrics.classification.outputs import ClassOutputs
from steelyard.metrics.classification.sweep_metrics import class_sizes
from steelyard.metrics.classification.sweep_statistics import KIND
from steelyard.metrics.protocol import Metric, Statistic, Undefined, check_number, ratio
from steelyard.metrics.registry import register
from steelyard.metrics.sample_size import SampleSize, Trials, one_entry_each, unseen_share, unweighted
from steelyard.record.exact import Exact, rounded, totals_by
from steelyard.record.rows import Rows, Totals


@dataclass(frozen=True)
class ScoreBins(Statistic):
    """The `target`, 0 or 1, and the `bin` of its score: the score's sign, exponent and first `bits` binary digits.

    So no range has to be known beforehand. Probabilities are binned by their odds, which tell 0.9999 from 0.99999.
    """

    bits: int = 8

    def measure(self, batch: Batch) -> Rows:
        outputs = ClassOutputs.read(batch, "scores", "logits", "probs").with_class_ids()
        if outputs.width > 2 or outputs.multilabel:
            raise InputError("the binned form is for two classes; use auroc, which keeps the rows")
        batch.note(KIND, outputs.kind)
        scores = outputs.of_class_one().astype(np.float64, copy=False)
        with np.errstate(divide="ignore"):
            scores = scores / (1 - scores) if outputs.kind == "probs" else scores
        size = (np.abs(scores).view(np.int64) >> (52 - self.bits)).astype(np.int32)
        return outputs.positions.rows(target=outputs.target, bin=np.where(scores < 0, -size, size))


def bin_counts(rows: Rows) -> Totals:
    """Return the weight in each bin that has some, under twice the bin's number, plus one for the positives."""
    keys, place = np.unique(2 * rows["bin"].astype(np.int64) + rows["target"], return_inverse=True)
    return dict(zip(keys.tolist(), totals_by(place, len(keys), rows.entry_weight), strict=True))


@dataclass(frozen=True, kw_only=True)
class BinnedAUROC(Metric):
    """An approximate AUROC for two classes, which needs constant memory. Scores in the same bin count as tied.

    It is off by at most half the share of pairs of a positive and a negative that have one bin. The report states
    that bound; one more of the `bits` about halves it.
    """

    bits: int = 8
    folds = (bin_counts,)
    bounds = (0, 1)
    greater_is_better = True
    target_kind = "classes"

    def __post_init__(self) -> None:
        check_number(self, "bits", 0, 19, whole=True)

    @property
    def statistic(self) -> Statistic:
        return ScoreBins(self.bits)

    def _area_and_bound(self, rows: Rows) -> tuple[Exact, Exact]:
        """Return the binned area, and how far from it the exact one can be."""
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
        return self._area_and_bound(rows)[0]

    def notes(self, rows: Rows) -> list[str]:
        try:
            return [f"the binned AUROC is within {rounded(self._area_and_bound(rows)[1]) * 1.05:.2g} of the exact one"]
        except Undefined:
            return []

    def sample_size(self, rows: Rows) -> SampleSize:
        positives, negatives = class_sizes(rows, rows["target"][:, None])
        target = unweighted(rows)["target"]
        smaller = min(int(np.count_nonzero(target == side)) for side in (0, 1))
        return SampleSize(
            Trials(trials_of_area(positives[0], negatives[0]), one_entry_each(rows)), unseen_share(smaller)
        )


register(auroc_binned=BinnedAUROC())
