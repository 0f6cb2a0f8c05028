"""How well scores order the candidates of each query: NDCG, MRR, MAP, and precision, recall and hit rate at k."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from steelyard.arrays import Array
from steelyard.errors import InputError
from steelyard.metrics.confidence import wilson
from steelyard.metrics.evidence import ExampleErrors
from steelyard.metrics.protocol import Metric, Undefined, check_choice, check_number, ratio
from steelyard.metrics.ranking import kernels
from steelyard.metrics.ranking.statistics import PAST_EVERY_RANK, Candidates, Places, by_query
from steelyard.metrics.registry import FAMILIES, Family, register, register_numbered
from steelyard.metrics.resamples import Resamples
from steelyard.metrics.sample_size import SampleSize, trials_of_flags
from steelyard.record.exact import total
from steelyard.record.rows import Rows, offsets_of

_HIGHEST_EXPONENT = 900  # sums of gains stay inside float64
_NOTHING_RELEVANT = "no query has a relevant candidate"


@dataclass(frozen=True)
class RankingMetric(Metric):
    """The mean over queries of a score from 0 to 1. A candidate is relevant if its `target` is above 0.

    `scores` and `target` are flat, with `query` beside them, so that a query may span batches and ranks; or an example
    is a query, and they are (queries, candidates), masked or ragged; or `target` is the index of each query's one
    relevant candidate. A weight or a cluster belongs to a query, and an interval resamples queries. A score of
    minus infinity marks a candidate that was not retrieved, which has no rank. In place of `scores`, `ranks` may give
    each judged candidate's rank from 1, as `judge_run` makes them from a run.

    Attributes:
        k: how many of the highest ranks count, or None for all.
        empty: for a query with nothing relevant, `"zero"` scores it 0, with a warning; `"skip"` leaves it out.
    """

    k: int | None = None
    empty: str = field(default="zero", kw_only=True)
    statistic = Candidates()
    _stem: ClassVar[str]
    _needs_k: ClassVar[bool] = False
    _needs_relevant: ClassVar[bool] = False  # whether it is 0/0 for a query with nothing relevant
    greater_is_better = True
    bounds = (0, 1)
    target_kind = "relevance"

    def __post_init__(self) -> None:
        if self.k is not None or self._needs_k:
            check_number(self, "k", 1, PAST_EVERY_RANK, whole=True)
        check_choice(self, "empty", ("zero", "skip"))

    @property
    def default_name(self) -> str:
        return self._stem if self.k is None else f"{self._stem}@{self.k}"

    @abstractmethod
    def _of_queries(self, places: Places) -> Array:
        """Return each query's score."""

    def _are_relevant(self, grades: Array) -> Array:
        return grades > 0

    def condense(self, rows: Rows) -> Rows:
        """Return one row a query: its `value`, and whether anything in it is `relevant`."""
        queries = by_query(rows)
        assert queries.offsets is not None
        some, real = np.diff(queries.offsets) > 0, self._are_relevant(queries["relevance"])
        counts = np.diff(offsets_of(real)[queries.offsets])[some]
        relevant = counts > 0
        above, tied = (queries[name][real].astype(np.int64, copy=False) for name in ("above", "tied"))
        relevance = queries["relevance"][real].astype(np.float64, copy=False)
        values = np.zeros(len(relevant))
        values[relevant] = self._of_queries(
            Places(relevance, above, tied, offsets_of(counts[relevant]), self.k or PAST_EVERY_RANK)
        )
        columns = {"value": np.minimum(values, 1), "relevant": relevant.view(np.int8)}
        return Rows(columns, None if some.all() else offsets_of(some), queries.weight, cluster=queries.cluster)

    def _counted(self, rows: Rows) -> Array:
        """Return 1 for each query that is in the mean, and 0 for the others."""
        return rows["relevant"] if self.empty == "skip" else np.ones_like(rows["relevant"])

    def score(self, rows: Rows) -> Any:
        if (self._needs_relevant or self.empty == "skip") and not rows["relevant"].any():
            raise Undefined(_NOTHING_RELEVANT)
        return ratio(total(rows["value"], rows.entry_weight), total(self._counted(rows), rows.entry_weight))

    def score_resamples(self, resamples: Resamples) -> Array:
        rows = resamples.rows
        scores: Array = resamples.total(rows["value"]) / resamples.total(self._counted(rows))
        if self._needs_relevant:
            scores[~resamples.entry_times.any(axis=1, where=rows["relevant"] > 0)] = np.nan
        return scores

    def influences(self, rows: Rows) -> Array | None:
        if rows.offsets is not None:
            return None
        counted = self._counted(rows).astype(np.float64)
        influences: Array = counted * (rows["value"] - rows["value"].sum() / counted.sum()) / counted.sum()
        return influences

    def notes(self, rows: Rows) -> list[str]:
        queries = len(rows["relevant"])
        if self.empty == "skip" or not (empty := queries - np.count_nonzero(rows["relevant"])):
            return []
        grade = getattr(self, "min_grade", None)
        what = "nothing relevant" if grade is None else f"nothing relevant from grade {grade:g} up"
        return [f'{empty:,} of {queries:,} queries have {what} and score 0; empty="skip" leaves them out']

    def sample_size(self, rows: Rows) -> SampleSize:
        counted = self._counted(rows)
        return SampleSize(trials_of_flags(rows, rows["value"], counted), value_counts=counted)

    def example_errors(self, rows: Rows) -> ExampleErrors | None:
        if rows.query is not None:  # an example is then one candidate, and only its query has a score
            return None
        offsets = by_query(rows).offsets
        assert offsets is not None
        queries, sizes = self.condense(rows), np.zeros(offsets[-1])
        sizes[offsets[:-1][np.diff(offsets) > 0]] = (1 - queries["value"]) * queries["relevant"]
        return ExampleErrors(f"1 - {self.default_name}", sizes)


@dataclass(frozen=True)
class BinaryRankingMetric(RankingMetric):
    """A ranking metric for which a candidate is relevant or not, whatever its grade.

    Attributes:
        min_grade: the least grade that is relevant, as in `trec_eval -l`. By default any above 0 is.
    """

    min_grade: float | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.min_grade is not None:
            check_number(self, "min_grade", 0, PAST_EVERY_RANK)
            if not self.min_grade:
                raise InputError(f"{type(self).__name__}: a grade of 0 is never relevant; give a min_grade above it")

    def _are_relevant(self, grades: Array) -> Array:
        return grades > 0 if self.min_grade is None else grades >= self.min_grade


@dataclass(frozen=True)
class NDCG(RankingMetric):
    """Normalised discounted cumulative gain: the sum of relevance / log2(rank + 1), as a share of the best possible.

    Tied candidates share their ranks' discounts. With `gain="exponential"`, 2 ** relevance - 1 stands for relevance.
    """

    gain: str = field(default="linear", kw_only=True)
    _stem = "ndcg"
    _needs_relevant = True

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice(self, "gain", ("linear", "exponential"))

    def _of_queries(self, places: Places) -> Array:
        gains = places.relevance
        if self.gain == "exponential":
            if (highest := gains.max(initial=0)) > _HIGHEST_EXPONENT:
                raise InputError(f'2 to a relevance of {highest:g} is too large; use grades, or gain="linear"')
            gains = kernels.exponential_gains(gains)
        best = gains
        if (gains != gains[:1]).any():
            best = gains[np.lexsort((-gains, np.repeat(places.offsets[:-1], places.counts)))]
        # A power of two for each query changes no digit, and keeps the sums inside the range of float64.
        shift = np.repeat(-np.frexp(best[places.offsets[:-1]])[1], places.counts)
        found = np.ldexp(gains, shift) * kernels.discounts(places.above, places.tied, places.k)
        ideal = np.ldexp(best, shift) * kernels.discounts(places.index, np.ones_like(places.tied), places.k)
        values: Array = places.sums(found) / places.sums(ideal)
        return values


def _first_hits(places: Places, *, reciprocal: bool) -> Array:
    first = places.offsets[:-1]
    return kernels.first_hits(places.above[first], places.tied[first], places.ties()[1][first], places.k, reciprocal)


@dataclass(frozen=True)
class MRR(BinaryRankingMetric):
    """Mean reciprocal rank: 1 / the rank of the first relevant candidate, averaged over queries and orders of ties."""

    _stem = "mrr"

    def _of_queries(self, places: Places) -> Array:
        return _first_hits(places, reciprocal=True)


@dataclass(frozen=True)
class MAP(BinaryRankingMetric):
    """Mean average precision: the mean precision at the ranks of a query's relevant candidates, over all queries.

    Tied candidates take the precision at the end of their tie, as in scikit-learn's average precision. With `k`, those
    past it add 0 and still count in the mean, as in trec_eval; a tie that k cuts counts by the share that is inside.
    """

    _stem = "map"
    _needs_relevant = True

    def _of_queries(self, places: Places) -> Array:
        (before, together), chances = places.ties(), places.chances()
        precisions = (before + together * chances) / np.minimum(places.above + places.tied, places.k)
        values: Array = places.sums(chances * precisions) / places.counts
        return values


@dataclass(frozen=True)
class PrecisionAtK(BinaryRankingMetric):
    """The share of the `k` highest candidates that are relevant, averaged over queries and orders of ties.

    A query with fewer than k candidates is still divided by k.

    >>> import steelyard as sy
    >>> sy.evaluate([PrecisionAtK(1)], scores=[[0.5, 0.5, 0.5]], target=[[0, 1, 0]])["precision@1"]
    0.3333333333333333
    """

    k: int = 10
    _stem = "precision"
    _needs_k = True

    def _of_queries(self, places: Places) -> Array:
        return places.sums(places.chances()) / places.k


@dataclass(frozen=True)
class RecallAtK(BinaryRankingMetric):
    """The share of relevant candidates that are among the `k` highest, averaged over queries and orders of ties."""

    k: int = 10
    _stem = "recall"
    _needs_k = _needs_relevant = True

    def _of_queries(self, places: Places) -> Array:
        values: Array = places.sums(places.chances()) / places.counts
        return values


@dataclass(frozen=True)
class HitRate(BinaryRankingMetric):
    """The share of queries with a relevant candidate among the `k` highest, averaged over all orders of ties."""

    k: int = 10
    _stem = "hit_rate"
    _needs_k = True

    def _of_queries(self, places: Places) -> Array:
        return _first_hits(places, reciprocal=False)

    def interval(self, rows: Rows, level: float) -> tuple[float, float] | None:
        if (rows["value"] % 1).any():  # a tie at the cut is no longer a hit or a miss
            return None
        return wilson(total(rows["value"]), total(self._counted(rows)), level)


register(ndcg=NDCG(), mrr=MRR(), map=MAP())
for _kind in (NDCG, MRR, MAP, PrecisionAtK, RecallAtK, HitRate):
    register_numbered(_kind._stem + "@{}", _kind)
    register_numbered(_kind._stem + "_at_{}", _kind)
FAMILIES["relevance"] = Family(defaults=("ndcg", "mrr", "map"))
