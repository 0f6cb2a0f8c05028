"""Records put one after another, with their facts united. Repeats stay in; `merging` drops them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from steelyard.errors import InputError
from steelyard.record.columns import AS_SEQUENCES, concatenate
from steelyard.record.record import Record
from steelyard.record.rows import Totals, add_totals
from steelyard.record.sequences import as_sequences, lengths_vary


def unite_facts(known: Mapping[str, Any], more: Mapping[str, Any]) -> dict[str, Any]:
    """Return the facts of both, or refuse them if one is contradicted."""
    facts = {**known, **more}
    for fact in sorted(known.keys() & more.keys()):
        if fact == AS_SEQUENCES:
            facts[fact] = unite_facts(known[fact], more[fact])
        elif known[fact] != more[fact]:
            raise InputError(f"{fact}: {known[fact]} for some examples and {more[fact]} for others; it must not change")
    return facts


def _unite_signatures(records: Sequence[Record]) -> dict[str, Any]:
    signature: dict[str, Any] = {}
    for record in records:
        for key, value in record.signature.items():
            if signature.setdefault(key, value) != value:
                raise InputError(
                    f"these records are of different runs: {key} is {signature[key]!r} and {value!r}; "
                    "merge joins the parts of one run, and compare sets two runs side by side"
                )
    return signature


def join(records: Sequence[Record]) -> Record:
    """Return one record with all the rows and totals of some records of the same statistics."""
    if lengths_vary(records):
        records = [as_sequences(record) for record in records]
    facts: dict[str, Any] = {}
    folded: Totals = {}
    for record in records:
        facts = unite_facts(facts, record.facts)
        add_totals(folded, record.folded or {})
    return Record(
        concatenate([record.table for record in records]),
        records[0].statistics,
        {name: metric for record in records for name, metric in record.metrics.items()},
        facts,
        _unite_signatures(records),
        sum(record.repeats for record in records),
        sum(record.differing for record in records),
        None if records[0].folded is None else folded,
    )
