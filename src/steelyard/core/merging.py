"""Records joined into one, with every example once."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from steelyard.arrays import Array
from steelyard.core.columns import Column, concatenate, from_column, take, whole
from steelyard.core.context import ID, INPUT_HASH, TARGET_HASH
from steelyard.core.digest import row_hashes
from steelyard.core.record import Record
from steelyard.core.rows import add_totals, offsets_of
from steelyard.errors import InputError


def agree_on_facts(known: Mapping[str, Any], more: Mapping[str, Any]) -> dict[str, Any]:
    """The facts of both, if none is contradicted."""
    for fact in sorted(known.keys() & more.keys()):
        if known[fact] != more[fact]:
            raise InputError(f"{fact}: {known[fact]} for some examples and {more[fact]} for others; it must not change")
    return {**known, **more}


def _sort_keys(ids: Column) -> Array:
    if pa.types.is_integer(ids.type):
        return from_column(ids)[0]
    import pyarrow.compute as pc

    return from_column(pc.rank(whole(ids), tiebreaker="dense"))[0]


def _drop_repeats(record: Record, order: Array, repeated: Array, starts: Array) -> tuple[Array, int]:
    """Of the rows in `order`, the one that stays for each id; and how many of the others had other outputs."""
    involved = np.flatnonzero(np.append(repeated, False) | np.append(False, repeated))
    run = np.cumsum(~np.append(False, repeated)[involved]) - 1
    rows = order[involved]
    hashes = row_hashes(take(record.table, rows), record.statistics)
    source = np.searchsorted(starts, rows, "right") - 1
    # A copy with nothing scored is filler. Of the rest, the earliest in its own stream stays, then the lowest rank's.
    best = np.lexsort((source, rows - starts[source], hashes == 0, run))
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
    dropped = involved[winner != np.arange(len(winner))]
    return np.delete(order, dropped), int(((hashes != hashes[winner]) & (hashes != 0)).sum())


def settle(record: Record, sizes: Sequence[int] = (), *, sort: bool = True) -> Record:
    """The record with one row for each id, in id order if `sort`. `sizes` are the lengths of the streams in it."""
    if not record.has_ids:
        return record
    keys = _sort_keys(record.table[ID])
    if (keys[1:] > keys[:-1]).all():
        return record
    order, differing = np.argsort(keys, kind="stable"), 0
    keys = keys[order]
    repeated = keys[1:] == keys[:-1]
    del keys
    if repeated.any():
        order, differing = _drop_repeats(record, order, repeated, offsets_of(np.array(sizes, np.int64)))
    elif not sort:
        return record
    return dataclasses.replace(
        record,
        table=take(record.table, order if sort else np.sort(order)),
        repeats=record.repeats + int(repeated.sum()),
        differing=record.differing + differing,
    )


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
    targets is an error. Records without ids are put one after another.
    """
    if not records or not all(isinstance(record, Record) for record in records):
        raise InputError("merge takes one or more records, as in merge(*records); open files with Record.load")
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
            record.folded is not None and record.metrics != first.metrics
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
    return settle(joined, [record.table.num_rows for record in records])
