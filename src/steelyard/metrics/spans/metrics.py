"""Precision, recall and F1 over the spans that tags mark, as for named entities and chunks."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

from steelyard.arrays import Array
from steelyard.errors import InputError
from steelyard.metrics.counts import (
    PREDICTED,
    SUPPORT,
    TRUE_POSITIVES,
    Counts,
    average_score,
    pooled,
    rare_class_loss,
    score_each,
    trials_of_classes,
    trials_of_f_score,
)
from steelyard.metrics.evidence import ExampleErrors
from steelyard.metrics.protocol import Metric, Statistic, check_choice, ratio, spell_metric
from steelyard.metrics.registry import FAMILIES, Family, register
from steelyard.metrics.resamples import Resamples
from steelyard.metrics.sample_size import SampleSize, Trials, effective_size, unweighted
from steelyard.metrics.spans.statistics import (
    MAY_BE_SUFFIXED,
    PREFIXED,
    SCHEMES,
    Spans,
    resampled_span_counts,
    span_counts,
    with_type_ids,
)
from steelyard.record.exact import Exact
from steelyard.record.rows import PARTIAL, Rows

_SUFFIXES = {"micro": "", "macro": "_macro", "weighted": "_weighted", None: "_per_class"}
_NO_TARGET_SPANS = "no span is in the targets"
_NO_SPANS = "no span is in the targets or the predictions"


def _types(rows: Rows) -> dict[str, Counts]:
    return {kind: Counts.of(totals) for kind, totals in sorted(rows.totals(span_counts).items())}


@dataclass(frozen=True, kw_only=True)
class SpanMetric(Metric):
    """A quotient of counts of spans. A predicted span is right if the target has one of the same type and bounds.

    An example is a sentence: `target` and `preds` are lists of tags, or ids (or `logits`) with the tags in `classes`.
    Positions that are masked or hold `ignore_index` are taken out first, so a span runs on across them.

    Attributes:
        scheme: under `"conlleval"` any tag but O starts a span if it cannot go on with one, so a stray I-PER counts.
            Under `"iob2"` a span must start with B. Under `"iobes"` it must be an S, or run from B to E.
        average: `"micro"` pools all spans; `"macro"` or `"weighted"` (by target spans) is the mean over the types that
            occur, where 0/0 counts as 0; None gives a dict by type.
        suffix: whether a tag has its role after its type, as in PER-B. By default it stands before it, and a set whose
            every tag can be read from either end, such as S-B and S-I, is refused.
    """

    average: str | None = "micro"
    scheme: str = "conlleval"
    suffix: bool | None = None
    folds = (span_counts,)
    _empty: ClassVar[str]  # why the quotient is 0/0
    greater_is_better = True
    bounds = (0, 1)
    target_kind = "tags"

    def __post_init__(self) -> None:
        if isinstance(self.scheme, str):
            object.__setattr__(self, "scheme", self.scheme.lower())
        check_choice(self, "average", _SUFFIXES)
        check_choice(self, "scheme", SCHEMES)
        check_choice(self, "suffix", (None, True, False))

    @property
    def statistic(self) -> Statistic:
        return Spans(self.scheme, bool(self.suffix))

    @property
    def default_name(self) -> str:
        return (
            super().default_name + ("" if self.scheme == "conlleval" else f"_{self.scheme}") + _SUFFIXES[self.average]
        )

    @abstractmethod
    def _fraction(self, counts: Counts) -> tuple[Exact, Exact]:
        """Return the numerator and the denominator."""

    def condense(self, rows: Rows) -> Rows:
        if PARTIAL not in rows.facts and (doubts := self.notes(rows)):
            raise InputError(doubts[0])
        return with_type_ids(rows)

    def notes(self, rows: Rows) -> list[str]:
        if self.suffix is not None or MAY_BE_SUFFIXED not in rows.facts or PREFIXED in rows.facts:
            return []
        suffixed = spell_metric(f"{self.default_name}(suffix=True)")
        return [
            f"every tag can be read from either end; use {suffixed} if the role stands after the type, as in PER-B, "
            "or suffix=False if it stands before it, as in B-PER"
        ]

    def score(self, rows: Rows) -> Any:
        types = _types(rows)
        if self.average is None:
            return score_each(self._fraction, types)
        if self.average == "micro":
            return ratio(*self._fraction(pooled(types.values())), self._empty)
        return average_score(self._fraction, types.values(), self.average, _NO_TARGET_SPANS if types else _NO_SPANS)

    def score_resamples(self, resamples: Resamples) -> Array | None:
        if self.average is None:
            return None
        return resamples.shared(resampled_span_counts).average(self._fraction, self.average)

    def _trials(self, counts: Counts) -> Exact:
        """Return how many trials a score of these counts is worth."""
        return self._fraction(counts)[1]

    def sample_size(self, rows: Rows) -> SampleSize:
        plain = unweighted(rows)
        if self.average == "macro":
            trials = trials_of_classes(self._fraction, self._trials, _types, rows, "macro", independent=False)
            types = list(_types(plain).values())
        else:
            trials = Trials(effective_size(rows, lambda own: self._trials(pooled(_types(own).values()))), False)
            types = [pooled(_types(plain).values())]
        return SampleSize(trials, rare_class_loss(self._fraction, types, "macro", lambda _: len(plain)))

    def example_errors(self, rows: Rows) -> ExampleErrors:
        return ExampleErrors("spans wrong", rows[SUPPORT] + rows[PREDICTED] - 2 * rows[TRUE_POSITIVES])


@dataclass(frozen=True, kw_only=True)
class SpanPrecision(SpanMetric):
    """The share of predicted spans that are in the target, with the same type, start and end."""

    _empty = "no span was predicted"

    def _fraction(self, counts: Counts) -> tuple[Exact, Exact]:
        return counts.true_positives, counts.predicted


@dataclass(frozen=True, kw_only=True)
class SpanRecall(SpanMetric):
    """The share of the target's spans that were predicted, with the same type, start and end."""

    _empty = _NO_TARGET_SPANS

    def _fraction(self, counts: Counts) -> tuple[Exact, Exact]:
        return counts.true_positives, counts.support


@dataclass(frozen=True, kw_only=True)
class SpanF1(SpanMetric):
    """The harmonic mean of span precision and span recall.

    >>> import steelyard as sy
    >>> sy.evaluate([SpanF1()], target=[["B-PER", "I-PER", "B-LOC"]], preds=[["B-PER", "O", "B-LOC"]])["span_f1"]
    0.5
    """

    _empty = _NO_SPANS

    def _fraction(self, counts: Counts) -> tuple[Exact, Exact]:
        return 2 * counts.true_positives, counts.support + counts.predicted

    def _trials(self, counts: Counts) -> Exact:
        return trials_of_f_score(counts)


for _kind in (SpanF1, SpanPrecision, SpanRecall):
    for _metric in (*(_kind(average=average) for average in _SUFFIXES), _kind(scheme="iob2"), _kind(scheme="iobes")):
        register(**{_metric.default_name: _metric})
FAMILIES["tags"] = Family(defaults=("span_f1", "span_precision", "span_recall", "span_f1_per_class"))
