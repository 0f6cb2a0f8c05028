"""Scoring a record that holds only totals: as a report, or quickly enough to be done after every batch."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

from steelyard.analysis.coverage import NO_IDS
from steelyard.analysis.report import Report
from steelyard.analysis.scoring import score_deduplicated
from steelyard.analysis.values import anything_scored, blaming, values_of
from steelyard.metrics.protocol import Metric
from steelyard.metrics.running import LEFT_OUT
from steelyard.record.record import Record
from steelyard.record.rows import PARTIAL, Fold, Rows, Totals


class _FoldedRows(Rows):
    """Rows that have all been folded, so that their totals need no adding up."""

    def totals(self, fold: Fold) -> Totals:
        return self.folded[fold.__name__]


class TotalsScorer:
    """Scores the records of `RunningTotals` for these metrics."""

    def __init__(self, metrics: Mapping[str, Metric]) -> None:
        self._metrics = metrics
        self._statistic_keys = {name: metric.statistic.key for name, metric in metrics.items()}
        self._table: Any = None
        self._no_rows: dict[str, Rows] = {}  # each metric's empty columns, as they were read from that table

    def values(self, record: Record) -> dict[str, Any]:
        """Return the scores alone, of what may be only a part of the set."""
        totals, facts = (record.folded or {}).get("totals"), {**record.facts, PARTIAL: True}
        if totals and record.table is not self._table:
            self._no_rows = {name: record.rows(metric.statistic) for name, metric in self._metrics.items()}
            self._table = record.table
        values: dict[str, Any] = {}
        for name, metric in self._metrics.items():
            rows = None
            if totals:
                empty, folded = self._no_rows[name], totals[self._statistic_keys[name]]
                rows = _FoldedRows(empty.columns, empty.offsets, empty.weight, facts=facts, folded=folded)
            with blaming(name):
                scored = metric.condense(rows) if rows is not None and anything_scored(rows) else None
                values.update(values_of(name, metric, scored)[0])
        return values

    def report(self, record: Record, *, partial: bool) -> Report:
        """Return the report, with its slices. It has no record and no digest, since no row was kept or hashed."""
        marked = dataclasses.replace(record, facts={**record.facts, PARTIAL: True}) if partial else record
        report = score_deduplicated(marked, self._metrics, None)
        warnings = tuple(warning for warning in report.warnings if warning != NO_IDS)
        if left_out := (record.folded or {}).get(LEFT_OUT):
            warnings += (f"{left_out:,} examples were left out, because their outputs were NaN or infinite",)
        slices = {
            group: {value: dataclasses.replace(part, _hashed="") for value, part in parts.items()}
            for group, parts in report.slices.items()
        }
        return dataclasses.replace(report, _hashed="", record=None, warnings=warnings, slices=slices)
