"""The base of the metrics of classes, which refuses a target whose layout is in doubt."""

from __future__ import annotations

from steelyard.errors import InputError
from steelyard.metrics.classification.layouts import RowsMatter, layout_doubt, layout_notes
from steelyard.metrics.protocol import Metric
from steelyard.record.rows import PARTIAL, Rows


class ClassificationMetric(Metric):
    """A metric that is refused if the whole set has two readings which give it different values.

    A part of the set cannot settle that, so it is scored as its shapes suggest, with a warning.
    """

    target_kind = "classes"

    @property
    def _rows_matter(self) -> RowsMatter:
        return "no"

    @property
    def _reads_preds(self) -> bool:
        return False

    def _one_hot_matters(self, rows: Rows) -> bool:
        return True

    def _doubt(self, rows: Rows) -> str | None:
        one_hot = self._one_hot_matters(rows)
        return layout_doubt(rows.facts, reads_preds=self._reads_preds, rows_matter=self._rows_matter, one_hot=one_hot)

    def condense(self, rows: Rows) -> Rows:
        if PARTIAL not in rows.facts and (doubt := self._doubt(rows)):
            raise InputError(doubt)
        return rows

    def notes(self, rows: Rows) -> list[str]:
        doubt = self._doubt(rows)
        return layout_notes(rows) if doubt is None else [f"in this part of the set, {doubt}"]
