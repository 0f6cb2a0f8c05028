"""Rows folded into totals, for streams too long to keep."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from steelyard.record.columns import AS_SEQUENCES
from steelyard.record.digest import hash_sums
from steelyard.record.record import Record, members_of_slices, slices_of
from steelyard.record.rows import Totals, entries
from steelyard.record.sequences import as_sequences, has_second_reading

if TYPE_CHECKING:
    from steelyard.metrics.protocol import Metric

# What a stream adds to the totals of its rows, so that no example counts twice.
IDS = "ids"  # the folded examples' whole-number ids, as `folded_ids.Pages`
UNTRACKED = "untracked"  # the number of folded examples whose ids are not among those
SOURCES = "sources"  # a tuple with a random name for each evaluation that the totals come from


def _fold_whole(record: Record, metrics: Iterable[Metric]) -> Totals:
    totals: Totals = {}
    for metric in metrics:
        done = totals.setdefault(metric.statistic.key, {})
        for fold in (entries, *metric.folds):
            if fold.__name__ not in done:
                done[fold.__name__] = fold(record.rows(metric.statistic))
    return {"examples": len(record), "hashes": hash_sums(record.table, record.statistics), "totals": totals}


def fold_record(record: Record, metrics: Iterable[Metric]) -> Totals:
    """Return the number, hashes and totals of these rows, for the whole and each slice, as in `Record.folded`."""
    members = {group: members_of_slices(record, group) for group in record.groups}
    slices = {
        group: {value: _fold_whole(part, metrics) for value, part in slices_of(record, group, own)}
        for group, own in members.items()
    }
    folded = {**_fold_whole(record, metrics), "slices": slices}
    if has_second_reading(record):
        folded[AS_SEQUENCES] = fold_record(as_sequences(record), metrics)
    return folded
