"""The base of metrics that split text into words, and that refuse scripts which their default tokenizer cannot read."""

from __future__ import annotations

import dataclasses
from abc import abstractmethod
from typing import Any, ClassVar

from steelyard.errors import InputError
from steelyard.metrics.means import MeanOverPositions, sums
from steelyard.metrics.protocol import Metric
from steelyard.metrics.resamples import Resamples
from steelyard.record.columns import ADVICE
from steelyard.record.rows import PARTIAL, Rows

NO_REFERENCES = "the references are empty"
_UNREAD = "the share of the references that the default tokenizer cannot read"
_TOLERATED_SHARE = 0.05
WORD_TOKENIZERS = (None, "none", "mixed")
NO_SPACES = "a script without spaces between words, such as Chinese, Japanese or Thai"


class TokenizingMetric(Metric):
    """A metric whose default tokenizer serves only some scripts. It refuses a set with much text in the others.

    The statistic's advice tells how much of each reference that is, in the unit of the column `_size`.
    """

    tokenize: str | None
    _size: ClassVar[str] = "count"
    target_kind = "texts"

    @abstractmethod
    def _remedy(self) -> str:
        """Return what kind of text the default tokenizer cannot read, and what to use for it."""

    def condense(self, rows: Rows) -> Rows:
        totals = rows.totals(sums)
        unread = totals.get(ADVICE, 0) if self.tokenize is None else 0
        share = min(1.0, float(unread / totals[self._size])) if unread else 0.0
        columns = {name: column for name, column in rows.columns.items() if name != ADVICE}
        return dataclasses.replace(rows, columns=columns, facts={**rows.facts, _UNREAD: share})

    def _check_script(self, rows: Rows) -> None:
        """Refuse while scoring, so that a slice in such a script has no value and the rest of the report stands."""
        if rows.facts.get(_UNREAD, 0) > _TOLERATED_SHARE and PARTIAL not in rows.facts:
            raise InputError(f"references are in {self._remedy()}")

    def notes(self, rows: Rows) -> list[str]:
        return [f"some references are in {self._remedy()}"] if rows.facts.get(_UNREAD) else []


class TokenizingMean(TokenizingMetric, MeanOverPositions):
    """Such a metric whose score is a mean. Its `score_resamples` must stand beside its `score`, or it is not used."""

    def score(self, rows: Rows) -> Any:
        self._check_script(rows)
        return super().score(rows)

    def score_resamples(self, resamples: Resamples) -> Any:
        self._check_script(resamples.rows)
        return super().score_resamples(resamples)
