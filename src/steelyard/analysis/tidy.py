"""Results as tidy pandas tables: one row for each set, slice and metric."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from steelyard.errors import require

if TYPE_CHECKING:
    from steelyard.analysis.comparing.results import Comparison, Difference
    from steelyard.analysis.report import Report

_PLACE = ("set", "group", "slice", "metric")
_OF_SCORE = ("examples", "value", "low", "high", "differs_from_rest")
_OF_DIFFERENCE = ("examples", "a", "b", "difference", "low", "high", "p", "corrected_p", "margin", "verdict")


def tidy_table(rows: Iterable[Mapping[str, Any]], columns: Iterable[str]) -> Any:
    """Return a DataFrame with the columns that place a row, and then these. What a row lacks is missing."""
    pandas, rows = require("pandas", "pandas"), list(rows)
    table = pandas.DataFrame(rows, columns=[*_PLACE, *columns])
    table["slice"] = pandas.Series([row.get("slice") for row in rows], dtype=object)  # Whole numbers stay whole.
    return table


def table_of_reports(reports: Mapping[str, Report]) -> Any:
    """Return the scores of these sets and of their slices."""
    rows = (row for name, report in reports.items() for row in _report_rows(name, report))
    return tidy_table(rows, _OF_SCORE).astype({"differs_from_rest": "boolean"})


def _report_rows(name: str, report: Report) -> Iterator[dict[str, Any]]:
    yield from ({"set": name, **row} for row in _score_rows(report))
    review = report.slice_review
    for group, parts in report.slices.items():
        for value, part in parts.items():
            tested = not math.isnan(review.corrected_p.get((group, value), math.nan))
            for row in _score_rows(part):
                differs = review.differs(group, value) if tested and row["metric"] == review.metric else None
                yield {"set": name, "group": group, "slice": value, **row, "differs_from_rest": differs}


def _score_rows(report: Report) -> Iterator[dict[str, Any]]:
    """Yield each number. A score by class gives a row for each class, and curves and matrices give none."""
    for name, score in report.items():
        numbers = {f"{name}[{key}]": each for key, each in score.items()} if isinstance(score, dict) else {name: score}
        for metric, value in numbers.items():
            if isinstance(value, float):
                low, high = report.intervals.get(metric, (math.nan, math.nan))
                yield {"metric": metric, "examples": report.examples, "value": value, "low": low, "high": high}


def table_of_comparisons(comparisons: Mapping[str, Comparison]) -> Any:
    """Return the differences in these sets and in their slices."""
    rows = []
    for name, comparison in comparisons.items():
        for metric, change in comparison.metrics.items():
            rows.append({"set": name, "metric": metric, "examples": comparison.examples, **_cells(change)})
        for part in comparison.slices:
            place = {"set": name, "group": part.group, "slice": part.value, "metric": part.metric}
            rows.append({**place, "examples": part.examples, **_cells(part.change), "corrected_p": part.corrected_p})
    return tidy_table(rows, _OF_DIFFERENCE)


def _cells(change: Difference) -> dict[str, Any]:
    return {**vars(change), "low": change.interval[0], "high": change.interval[1]}
