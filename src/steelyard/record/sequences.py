"""Targets that come as lists: columns if all have one length, and sequences if not. Only the whole set can tell.

A batch of lists that happen to have equal lengths looks like labels or outputs in columns, and a batch of one example
always does. Such a batch is therefore measured both ways. Its record holds the second reading under `AS_SEQUENCES`, in
its table, facts and totals, and turns into that reading as soon as it is joined with lists of another length.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

import pyarrow as pa

from steelyard.errors import InputError
from steelyard.record.columns import AS_SEQUENCES
from steelyard.record.record import Record

LIST_SHAPE, VARIES = "the shape of the target's lists", "varies"
REFUSED_AS_COLUMNS = "why the target's lists cannot be columns"  # the record then holds only the reading as sequences


def lengths_vary(records: Sequence[Record]) -> bool:
    """Return whether these records, taken together, had targets in lists of different lengths."""
    shapes = {record.facts[LIST_SHAPE] for record in records if LIST_SHAPE in record.facts}
    return len(shapes) > 1 or VARIES in shapes


def has_second_reading(record: Record) -> bool:
    """Return whether all of the record's examples were also measured as sequences. Those given as arrays are not."""
    folded = record.folded or {}
    all_folded = folded.get(AS_SEQUENCES, {}).get("examples") == folded.get("examples")
    all_rows = any(name.startswith(AS_SEQUENCES) for name in record.table.column_names)
    return AS_SEQUENCES in record.facts and all_folded and all_rows


def as_sequences(record: Record) -> Record:
    """Return the record as it would be if its lists had been ragged in every batch."""
    table, facts, folded = record.table, record.facts, record.folded
    if has_second_reading(record):
        names = sorted(table.column_names, key=lambda name: name.startswith(AS_SEQUENCES))  # the later ones replace
        table = pa.table({name.removeprefix(AS_SEQUENCES): table[name] for name in names})
        facts = facts[AS_SEQUENCES]
        if folded:
            folded = {key: item for key, item in folded.items() if key != AS_SEQUENCES} | folded[AS_SEQUENCES]
    facts = {fact: value for fact, value in facts.items() if fact != REFUSED_AS_COLUMNS} | {LIST_SHAPE: VARIES}
    return dataclasses.replace(record, table=table, facts=facts, folded=folded)


def check_lists(record: Record) -> None:
    """Refuse a record whose lists all had one length, if they could not be measured as columns."""
    if REFUSED_AS_COLUMNS in record.facts:
        raise InputError(record.facts[REFUSED_AS_COLUMNS])
