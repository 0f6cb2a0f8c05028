"""The mean of grades that were given elsewhere, such as 1 for a right answer and 0 for a wrong one."""

from __future__ import annotations

from dataclasses import dataclass

from steelyard.arrays import Array
from steelyard.metrics.confidence import paired_proportions, wilson
from steelyard.metrics.evidence import Estimate, Interval, Scale
from steelyard.metrics.means import MeanOfValues, Values
from steelyard.metrics.protocol import Statistic
from steelyard.record.rows import Rows


class Grades(Values):
    """Each `value` as it came. Two models may earn the same grades with other outputs."""

    continuous = False


def is_right_or_wrong(rows: Rows) -> bool:
    """Return whether every example has one grade, which is 0 or 1."""
    return rows.offsets is None and bool(((rows["value"] == 0) | (rows["value"] == 1)).all())


@dataclass(frozen=True, kw_only=True)
class MeanGrade(MeanOfValues):
    """The mean grade. If every grade is right or wrong, it has an accuracy's interval and paired test."""

    greater_is_better: bool | None = True

    @property
    def statistic(self) -> Statistic:  # type: ignore[override]
        return Grades()

    def scale(self, rows: Rows) -> Scale:
        """Return the bounds of a share, if higher is better and the grades lie within them."""
        is_share = self.greater_is_better and 0 <= rows["value"].min() <= rows["value"].max() <= 1
        return Scale((0, 1)) if is_share else super().scale(rows)

    def grades(self, rows: Rows) -> Array | None:
        is_plain = rows.offsets is None and rows.weight is None
        return rows["value"] if is_plain and self.greater_is_better and self.scale(rows).bounds == (0, 1) else None

    def interval(self, rows: Rows, level: float) -> Interval | None:
        return wilson(float(rows["value"].sum()), len(rows), level) if is_right_or_wrong(rows) else None

    def paired_test(self, a: Rows, b: Rows, difference: float) -> Estimate | None:
        return paired_proportions(a["value"], b["value"]) if is_right_or_wrong(a) and is_right_or_wrong(b) else None
