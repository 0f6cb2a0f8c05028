"""Precision, recall and F1 over the spans that tags mark, as for named entities and chunks."""

from __future__ import annotations

import math
from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

from steelyard.errors import InputError
from steelyard.metrics.classification.rare_classes import unseen_change
from steelyard.metrics.confidence import Trials
from steelyard.metrics.evidence import ExampleErrors
from steelyard.metrics.intervals import effective_size, effective_sizes, share_of, size_of_f_score, trials_of_average
from steelyard.metrics.protocol import Metric, Statistic, check_choice, ratio
from steelyard.metrics.registry import FAMILIES, Family, register
from steelyard.metrics.spans.statistics import MAY_BE_SUFFIXED, PREFIXED, SCHEMES, Spans, span_counts, with_type_ids
from steelyard.record.exact import Exact, quotient, sum_of_quotients
from steelyard.record.rows import PARTIAL, Rows

_SUFFIXES = {"micro": "", "macro": "_macro", "weighted": "_weighted", None: "_per_class"}
_NO_SPANS = "no span is in the targets or the predictions"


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
    def _fraction(self, hit: Exact, true: Exact, said: Exact) -> tuple[Exact, Exact]:
        """The numerator and the denominator."""

    def condense(self, rows: Rows) -> Rows:
        if PARTIAL not in rows.facts and (doubts := self.notes(rows)):
            raise InputError(doubts[0])
        return with_type_ids(rows)

    def notes(self, rows: Rows) -> list[str]:
        if self.suffix is not None or MAY_BE_SUFFIXED not in rows.facts or PREFIXED in rows.facts:
            return []
        return [
            f'every tag can be read from either end; use the metric "{self.default_name}(suffix=True)" if the role '
            "stands after the type, as in PER-B, or suffix=False if it stands before it, as in B-PER"
        ]

    def score(self, rows: Rows) -> Any:
        counts = dict(sorted(rows.totals(span_counts).items()))
        fractions = {kind: self._fraction(**own) for kind, own in counts.items()}
        if self.average is None:
            return {kind: quotient(above, below) if below else math.nan for kind, (above, below) in fractions.items()}
        if self.average == "micro":
            return ratio(sum(a for a, _ in fractions.values()), sum(b for _, b in fractions.values()), self._empty)
        shares = {kind: 1 if self.average == "macro" else own["true"] for kind, own in counts.items()}
        weighed = sum_of_quotients((shares[kind] * above, below) for kind, (above, below) in fractions.items())
        return ratio(weighed, sum(shares.values()), SpanRecall._empty if counts else _NO_SPANS)

    def example_errors(self, rows: Rows) -> ExampleErrors:
        return ExampleErrors("spans wrong", rows["true"] + rows["said"] - 2 * rows["hit"])

    def _unseen_in_rare_classes(self, rows: Rows) -> float:
        types = list(rows.totals(span_counts).values())
        if self.average != "macro":
            types = [{name: sum(own[name] for own in types) for name in ("hit", "true", "said")}]
        return max(unseen_change(self._fraction, **own, others=len(rows)) for own in types) / len(types)

    def _size(self, hit: Exact, true: Exact, said: Exact) -> Exact:
        """Return how many trials a score of these counts is worth."""
        return self._fraction(hit, true, said)[1]

    def _trials(self, rows: Rows) -> Trials | None:
        def pooled(own: Rows) -> Exact:
            counts = own.totals(span_counts).values()
            return self._size(*(sum(c[name] for c in counts) for name in ("hit", "true", "said")))

        if self.average != "macro":
            return Trials(effective_size(rows, pooled), independent=False)
        sizes = effective_sizes(rows, lambda own: {k: self._size(**c) for k, c in own.totals(span_counts).items()})
        counts = rows.totals(span_counts)
        parts = [(1, share_of(*self._fraction(**own)), sizes.get(kind, 0)) for kind, own in counts.items()]
        return trials_of_average(parts, independent=False)


@dataclass(frozen=True, kw_only=True)
class SpanPrecision(SpanMetric):
    """Of the predicted spans, the share that the target has with the same type and bounds."""

    _empty = "no span was predicted"

    def _fraction(self, hit: Exact, true: Exact, said: Exact) -> tuple[Exact, Exact]:
        return hit, said


@dataclass(frozen=True, kw_only=True)
class SpanRecall(SpanMetric):
    """Of the target's spans, the share that were predicted with the same type and bounds."""

    _empty = "no span is in the targets"

    def _fraction(self, hit: Exact, true: Exact, said: Exact) -> tuple[Exact, Exact]:
        return hit, true


@dataclass(frozen=True, kw_only=True)
class SpanF1(SpanMetric):
    """The harmonic mean of span precision and span recall.

    >>> import steelyard as sy
    >>> sy.evaluate([SpanF1()], target=[["B-PER", "I-PER", "B-LOC"]], preds=[["B-PER", "O", "B-LOC"]])["span_f1"]
    0.5
    """

    _empty = _NO_SPANS

    def _fraction(self, hit: Exact, true: Exact, said: Exact) -> tuple[Exact, Exact]:
        return 2 * hit, true + said

    def _size(self, hit: Exact, true: Exact, said: Exact) -> Exact:
        return size_of_f_score(hit, true, said)


for _kind in (SpanF1, SpanPrecision, SpanRecall):
    for _metric in (*(_kind(average=average) for average in _SUFFIXES), _kind(scheme="iob2"), _kind(scheme="iobes")):
        register(**{_metric.default_name: _metric})
FAMILIES["tags"] = Family(defaults=("span_f1", "span_precision", "span_recall", "span_f1_per_class"))
