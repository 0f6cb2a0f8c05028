"""Records joined into one, with every example once."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from steelyard.arrays import Array
from steelyard.errors import InputError
from steelyard.record.columns import Column, Table, concatenate, from_column, take, to_column, whole
from steelyard.record.context import ID, INPUT_HASH, QUERY, TARGET_HASH
from steelyard.record.digest import row_hashes
from steelyard.record.folded_ids import check_disjoint
from steelyard.record.folding import IDS, SOURCES
from steelyard.record.record import Record
from steelyard.record.repeats import Repeats, differ, locate, shared_ids_error
from steelyard.record.rows import add_totals, offsets_of


def agree_on_facts(known: Mapping[str, Any], more: Mapping[str, Any]) -> dict[str, Any]:
    """The facts of both, if none is contradicted."""
    for fact in sorted(known.keys() & more.keys()):
        if known[fact] != more[fact]:
            raise InputError(f"{fact}: {known[fact]} for some examples and {more[fact]} for others; it must not change")
    return {**known, **more}


def _sort_keys(column: Column) -> Array:
    if pa.types.is_integer(column.type):
        return from_column(column)[0]
    import pyarrow.compute as pc

    return from_column(pc.rank(whole(column), tiebreaker="dense"))[0]


def _example_keys(table: Table) -> Array:
    """Numbers that sort the rows by id, and are equal for the rows of one example.

    With queries an example is the pair of id and query, since one document is a candidate for many queries.
    """
    keys = _sort_keys(table[ID])
    if QUERY not in table.column_names or (keys[1:] > keys[:-1]).all():
        return keys
    ids, queries = (np.unique(part, return_inverse=True)[1] for part in (keys, _sort_keys(table[QUERY])))
    return np.asarray(ids * len(ids) + queries)


def _differ_beyond_rounding(table: Table, copies: Array, originals: Array) -> Array:
    """A flag for each pair of rows whose outputs differ by more than the same model's do from run to run."""
    found = np.zeros(len(copies), bool)
    for column in table.columns:
        (a, a_offsets), (b, b_offsets) = (from_column(column.take(to_column(rows))) for rows in (copies, originals))
        a_lengths, b_lengths = (np.ones(len(found), int) if o is None else np.diff(o) for o in (a_offsets, b_offsets))
        alike = a_lengths == b_lengths
        unequal = differ(a[np.repeat(alike, a_lengths)], b[np.repeat(alike, b_lengths)])
        found |= ~alike
        found[np.repeat(np.flatnonzero(alike), a_lengths[alike])[np.nonzero(unequal)[0]]] = True
    return found


def _check_same_examples(table: Table, repeats: Repeats, suspects: Array) -> None:
    """Refuse the repeats if too many of the `suspects`, which have other outputs, may be other examples."""
    if INPUT_HASH in table.column_names or suspects.sum() <= repeats.allowance:  # equal inputs prove a repeat
        return
    suspects = suspects & repeats.unlike_padding()
    copies = repeats.copies[suspects]
    copies = copies[_differ_beyond_rounding(table, copies, repeats.originals[suspects])]
    if len(copies) > repeats.allowance:
        advice = ". If they are the same examples, pass inputs= to show it"
        raise shared_ids_error(len(copies), table[ID][int(copies[0])].as_py(), advice)


def _drop_repeats(
    record: Record, order: Array, repeated: Array, sizes: Sequence[int], resumed: int
) -> tuple[Array, int]:
    """Of the rows in `order`, the one that stays for each id; and how many of the others had other outputs."""
    involved = np.flatnonzero(np.append(repeated, False) | np.append(False, repeated))
    run = np.cumsum(~np.append(False, repeated)[involved]) - 1
    rows = order[involved]
    hashes = row_hashes(take(record.table, rows), record.statistics)
    stream, position = locate(rows, offsets_of(np.array(sizes, np.int64)))
    # A copy with nothing scored is filler. Of the rest, the earliest in its own stream stays, then the lowest rank's.
    best = np.lexsort((stream, position, hashes == 0, run))
    rows, hashes, involved = rows[best], hashes[best], involved[best]
    winner = np.searchsorted(run, run)
    for name, what in ((TARGET_HASH, "targets"), (INPUT_HASH, "inputs")):
        if name in record.table.column_names:
            values = from_column(record.table[name])[0][rows]
            clash = (values != values[winner]) & (hashes != 0)
            if clash.any():
                example = record.table[ID][int(rows[clash.argmax()])].as_py()
                raise InputError(
                    f"id {example!r} came with two different {what}; an id must name one example in the whole set, "
                    "not a place in a batch or a shard"
                )
    dropped = winner != np.arange(len(winner))
    differing = ((hashes != hashes[winner]) & (hashes != 0))[dropped]
    repeats = Repeats(sizes, rows[dropped], rows[winner[dropped]])
    _check_same_examples(record.table, repeats, differing & (repeats.originals >= resumed))
    return np.delete(order, involved[dropped]), int(differing.sum())


def _without_repeats(record: Record, sizes: Sequence[int], sort: bool, resumed: int) -> Record:
    keys = _example_keys(record.table)
    if (keys[1:] > keys[:-1]).all():
        return record
    order, differing = np.argsort(keys, kind="stable"), 0
    keys = keys[order]
    repeated = keys[1:] == keys[:-1]
    del keys
    if repeated.any():
        order, differing = _drop_repeats(record, order, repeated, sizes, resumed)
    elif not sort:
        return record
    return dataclasses.replace(
        record,
        table=take(record.table, order if sort else np.sort(order)),
        repeats=record.repeats + int(repeated.sum()),
        differing=record.differing + differing,
    )


def deduplicate(record: Record, sizes: Sequence[int] = (), *, sort: bool = True, resumed: int = 0) -> Record:
    """Return the record with one row for each example, or refuse it if its ids do not name examples.

    Args:
        sizes: the lengths of the streams in the record, if it has several.
        sort: whether to put the rows in id order.
        resumed: how many of the first rows were loaded from a checkpoint. These may come again with any outputs.
    """
    if not record.has_ids:
        return record
    record = _without_repeats(record, sizes or [record.table.num_rows], sort, resumed)
    if record.folded and IDS in record.folded:
        check_disjoint(record.folded[IDS], from_column(record.table[ID])[0])
    return record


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
    """The metrics that a record's totals were made for. A built-in one's totals do not depend on its options."""
    found = {}
    for name, metric in record.metrics.items():
        options = {} if metric["module"] == "steelyard" else metric["options"]
        found[name] = {**metric, "options": {key: options[key] for key in options if key != "greater_is_better"}}
    return found


def _agreed_signature(records: Sequence[Record]) -> dict[str, Any]:
    signature: dict[str, Any] = {}
    for record in records:
        for key, value in record.signature.items():
            if signature.setdefault(key, value) != value:
                raise InputError(
                    f"these records are of different runs: {key} is {signature[key]!r} and {value!r}; "
                    "merge joins the parts of one run, and compare sets two runs side by side"
                )
    return signature


def merge(*records: Record) -> Record:
    """One record of all the examples, in id order.

    Where an id repeats, the row earliest in its own record stays, then that of the earliest record. One id with two
    targets is an error, and so are more repeats with other outputs than a sampler could have padded. Records
    without ids are put one after another.
    """
    if not records or not all(isinstance(record, Record) for record in records):
        raise InputError("merge takes one or more records, as in merge(*records); open files with Record.load")
    _check_parts_apart(records)
    first = records[0]
    facts: dict[str, Any] = {}
    folded: dict[str, Any] = {}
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
        facts = agree_on_facts(facts, record.facts)
        add_totals(folded, record.folded or {})
    joined = Record(
        concatenate([record.table for record in records]),
        first.statistics,
        {name: metric for record in records for name, metric in record.metrics.items()},
        facts,
        _agreed_signature(records),
        sum(record.repeats for record in records),
        sum(record.differing for record in records),
        None if first.folded is None else folded,
    )
    return deduplicate(joined, [record.table.num_rows for record in records])
