"""Records joined into one, with every example once."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from steelyard.arrays import Array
from steelyard.errors import InputError, on_command_line
from steelyard.record.columns import Table, from_column, take, to_column
from steelyard.record.context import ID, INPUT_HASH, QUERY, TARGET_HASH
from steelyard.record.digest import row_hashes
from steelyard.record.folded_ids import check_disjoint
from steelyard.record.folding import IDS, SOURCES
from steelyard.record.joining import join
from steelyard.record.record import Record
from steelyard.record.repeats import Repeats, differ, find_repeats, sort_keys


def _example_keys(table: Table) -> Array:
    """Return numbers that sort the rows by id, and are equal for the rows of one example.

    With queries an example is the pair of id and query, since one document is a candidate for many queries.
    """
    keys = sort_keys(table[ID])
    if QUERY not in table.column_names or (keys[1:] > keys[:-1]).all():
        return keys
    ids, queries = (np.unique(part, return_inverse=True)[1] for part in (keys, sort_keys(table[QUERY])))
    return np.asarray(ids * len(ids) + queries)


def _differ_beyond_rounding(table: Table, copies: Array, originals: Array) -> Array:
    """Return the copies whose outputs differ from their originals' by more than one model's do from run to run."""
    found = np.zeros(len(copies), bool)
    for column in table.columns:
        (a, a_offsets), (b, b_offsets) = (from_column(column.take(to_column(rows))) for rows in (copies, originals))
        a_lengths, b_lengths = (np.ones(len(found), int) if o is None else np.diff(o) for o in (a_offsets, b_offsets))
        alike = a_lengths == b_lengths
        unequal = differ(a[np.repeat(alike, a_lengths)], b[np.repeat(alike, b_lengths)])
        found |= ~alike
        found[np.repeat(np.flatnonzero(alike), a_lengths[alike])[np.nonzero(unequal)[0]]] = True
    return np.asarray(copies[found])


def _check_same_targets(table: Table, repeats: Repeats, hashes: Array) -> None:
    """Refuse a repeat whose target or input is not that of its original."""
    scored = hashes[repeats.copies] != 0
    for name, what in ((TARGET_HASH, "targets"), (INPUT_HASH, "inputs")):
        if name in table.column_names:
            values = from_column(table[name])[0]
            clash = (values[repeats.copies] != values[repeats.originals]) & scored
            if clash.any():
                example = table[ID][int(repeats.copies[clash.argmax()])].as_py()
                raise InputError(
                    f"id {example!r} came with two different {what}; an id must name one example in the whole set, "
                    "not a place in a batch or a shard"
                )


def _check_outputs(table: Table, repeats: Repeats, hashes: Array, resumed: int) -> int:
    """Refuse more repeats with other outputs than a sampler explains, and return how many differ beyond rounding."""
    differing = (hashes[repeats.copies] != hashes[repeats.originals]) & (hashes[repeats.copies] != 0)
    if not differing.any():
        return 0
    if INPUT_HASH not in table.column_names:  # equal inputs prove a repeat
        repeats.check_same_examples(
            differing & (repeats.originals >= resumed),
            functools.partial(_differ_beyond_rounding, table),
            lambda row: table[ID][row].as_py(),
            "" if on_command_line() else ". If they are the same examples, pass inputs= to show it",
        )
    return len(_differ_beyond_rounding(table, repeats.copies[differing], repeats.originals[differing]))


def _without_repeats(record: Record, sizes: Sequence[int], sort: bool, resumed: int, is_padding: bool) -> Record:
    keys = _example_keys(record.table)
    if (keys[1:] > keys[:-1]).all():
        return record
    hashes = np.zeros(len(keys), np.uint64)  # filled in only for the rows that share an id

    def has_nothing_scored(rows: Array) -> Array:
        hashes[rows] = row_hashes(take(record.table, rows), record.statistics)
        return np.asarray(hashes[rows] == 0)

    order, repeats = find_repeats(keys, np.argsort(keys, kind="stable"), sizes, has_nothing_scored)
    if not len(repeats.copies) and not sort:
        return record
    if len(repeats.copies):
        _check_same_targets(record.table, repeats, hashes)
    differing = 0 if is_padding else _check_outputs(record.table, repeats, hashes, resumed)
    return dataclasses.replace(
        record,
        table=take(record.table, order if sort else np.sort(order)),
        repeats=record.repeats + len(repeats.copies),
        differing=record.differing + differing,
    )


def deduplicate(
    record: Record, sizes: Sequence[int] = (), *, sort: bool = True, resumed: int = 0, is_padding: bool = False
) -> Record:
    """Return the record with one row for each example, or refuse it if its ids do not name examples.

    Args:
        sizes: the lengths of the streams in the record, if it has several.
        sort: whether to put the rows in id order.
        resumed: how many of the first rows were loaded from a checkpoint. These may come again with any outputs.
        is_padding: whether the repeats are known to be a sampler's. Their outputs then do not matter.
    """
    if not record.has_ids:
        return record
    return _without_repeats(record, sizes or [record.table.num_rows], sort, resumed, is_padding)


def _check_parts_apart(records: Sequence[Record]) -> None:
    """Refuse parts that hold the same examples, where there are no ids to drop them by."""
    marks: list[object] = []
    for record in records:
        if record.folded:
            marks += record.folded.get(SOURCES, [id(record)])
            marks += [repr(record.folded["hashes"])] if record.has_ids and any(record.folded["hashes"].values()) else []
        elif len(record) and not record.has_ids:
            marks.append(id(record))
    if len(set(marks)) < len(marks):
        raise InputError(
            'two of these parts hold the same examples, which would count twice, since totals (keep="totals") and '
            "rows without ids cannot be dropped as repeats; give each part once, and load each rank's own state"
        )


def _totals_for(record: Record) -> dict[str, Any]:
    """Return the metrics that a record's totals were made for. A built-in one's totals do not depend on its options."""
    found = {}
    for name, metric in record.metrics.items():
        options = {} if metric["module"] == "steelyard" else metric["options"]
        found[name] = {**metric, "options": {key: options[key] for key in options if key != "greater_is_better"}}
    return found


def merge(*records: Record) -> Record:
    """Return one record of all the examples, in id order.

    Where an id repeats, the row earliest in its own record stays, then that of the earliest record. One id with two
    targets is an error, and so are more repeats with other outputs than a sampler could have padded. Records
    without ids are put one after another.
    """
    if not records or not all(isinstance(record, Record) for record in records):
        raise InputError("merge takes one or more records, as in merge(*records); open files with Record.load")
    return merge_shards(records, is_padding=False)


def merge_shards(records: Sequence[Record], *, is_padding: bool) -> Record:
    """Return what `merge` does. `is_padding` says that any repeats are known to be a sampler's."""
    _check_parts_apart(records)
    first = records[0]
    for record in records:
        if record.statistics != first.statistics:
            raise InputError(
                f"these records were made for different metrics: one holds {', '.join(first.statistics)}, "
                f"and another {', '.join(record.statistics)}; evaluate every part with the same metrics"
            )
        if (record.folded is None) != (first.folded is None) or (
            record.folded is not None and _totals_for(record) != _totals_for(first)
        ):
            raise InputError('a record made with keep="totals" merges only with others like it, for the same metrics')
    merged = deduplicate(join(records), [record.table.num_rows for record in records], is_padding=is_padding)
    if merged.has_ids and merged.folded and IDS in merged.folded:
        check_disjoint(merged.folded[IDS], from_column(merged.table[ID])[0])
    return merged
