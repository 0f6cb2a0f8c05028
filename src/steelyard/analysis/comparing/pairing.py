"""Two records of the same examples, row beside row; or the reason that they are not of the same examples."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from steelyard.analysis.coverage import SOURCE_NOTES
from steelyard.analysis.predictions import raw_outputs, with_class_names
from steelyard.analysis.report import Report
from steelyard.arrays import Array
from steelyard.errors import InputError, on_command_line, option
from steelyard.metrics.evidence import CLASS_NAMES
from steelyard.metrics.protocol import Statistic
from steelyard.metrics.registry import FAMILIES
from steelyard.record.columns import from_column, to_column
from steelyard.record.context import CLUSTER, ID, INPUT_HASH, OTHER_HASHES, QUERY, TARGET_HASH, WEIGHT, checksums
from steelyard.record.hashing import hash_column, hash_rows, hash_unordered
from steelyard.record.merging import deduplicate
from steelyard.record.record import Record

_SHOWN = 5
_OTHER_DATA = "a and b are of different data"


def record_to_pair(side: str, given: Any) -> Record:
    """Return the record of a report or a record, without repeats, or say why this side cannot be compared."""
    record = given.record if isinstance(given, Report) else given
    if heads := getattr(given, "heads", None):
        raise InputError(
            f"{side} has several heads; compare one at a time, such as {side}.heads[{next(iter(heads))!r}]"
        )
    if isinstance(given, Report) and record is None:
        raise InputError(f"the report {side} holds no record: with several ranks, compare on the group's first")
    if not isinstance(record, Record):
        raise InputError(
            f"{side} is a {type(given).__name__}; compare takes runs, reports or records, as from Record.load(path); "
            "`steelyard compare` takes folders"
        )
    if record.folded is not None:
        raise InputError(f'{side} was made with keep="totals", which holds no rows to pair; evaluate without it')
    if not len(record):
        raise InputError(
            f"{side} has no examples; compare after `update`, and with several ranks, on the group's first"
        )
    return deduplicate(record)


def _numbered(record: Record, key: str | None) -> Record:
    """Return the record with its row numbers as ids, and with new hashes of the targets that statistic `key` kept."""
    table = record.table.append_column(ID, to_column(np.arange(len(record))))
    if key is not None:
        targets, offsets = from_column(table[f"{key}.target"])
        hashes = hash_column(to_column(targets))
        if f"{key}.count" in table.column_names:
            hashes *= from_column(table[f"{key}.count"])[0].astype(np.uint64)
        table = table.drop_columns([TARGET_HASH] if TARGET_HASH in table.column_names else [])
        table = table.append_column(TARGET_HASH, to_column(hash_unordered(hashes, offsets)))
    return dataclasses.replace(record, table=table)


def _with_target_hash(record: Record) -> Record:
    """Return the record with the hash of its targets that `update` would have made, if it keeps class scores."""
    outputs = None if TARGET_HASH in record.table.column_names else raw_outputs(record)
    if outputs is None or outputs.target is None or outputs.known is not None:  # rows of labels are stored with filler
        return record
    hashes = checksums(hash_column(to_column(outputs.target, outputs.offsets)))
    return dataclasses.replace(record, table=record.table.append_column(TARGET_HASH, hashes))


def _keeping_classes(record: Record) -> Statistic | None:
    """Return a statistic of the record that keeps class labels as targets. All such keep them in the same form."""
    held = (statistic for statistic in FAMILIES["classes"].statistics if record.holds(statistic))
    return next((statistic for statistic in held if f"{statistic.key}.target" in record.table.column_names), None)


def _by_position(a: Record, b: Record) -> tuple[Record, Record]:
    if a.has_ids or b.has_ids:
        raise InputError(f"only {'a' if a.has_ids else 'b'} has ids, so the examples cannot be paired; give both ids")
    if len(a) != len(b):
        raise InputError(f"{_OTHER_DATA}: a has {len(a):,} examples and b {len(b):,}; evaluate both on one set")
    ours, theirs = ([key for key in s.statistics if f"{key}.target" in s.table.column_names] for s in (a, b))
    if shared := [key for key in ours if key in theirs]:
        return _numbered(a, shared[0]), _numbered(b, shared[0])
    if (first := _keeping_classes(a)) and (second := _keeping_classes(b)):
        return _numbered(a, first.key), _numbered(b, second.key)
    return _numbered(_with_target_hash(a), None), _numbered(_with_target_hash(b), None)


def _some(ids: list[Any], count: int) -> str:
    shown = ", ".join(map(repr, ids[:_SHOWN]))
    return f"{shown}, ..." if count > _SHOWN else shown


def _check_ids(a: Record, b: Record) -> None:
    if (QUERY in a.table.column_names) != (QUERY in b.table.column_names):
        side = "a" if QUERY in a.table.column_names else "b"
        raise InputError(f"only {side} has queries; evaluate both with the same {option('query')}")
    first, second = a.table[ID], b.table[ID]
    if pa.types.is_integer(first.type) != pa.types.is_integer(second.type):
        raise InputError(
            f"{_OTHER_DATA}, or name it differently: a has ids such as {first[0].as_py()!r}, and b such as "
            f"{second[0].as_py()!r}; give both numbers, or both text"
        )
    # With queries an example is a pair, since one document is a candidate for many queries.
    keys = [ID, QUERY] if QUERY in a.table.column_names else [ID]
    if all(a.table[key].equals(b.table[key]) for key in keys):
        return
    hashes, others = (hash_rows(record.table[key] for key in keys) for record in (a, b))
    if np.array_equal(hashes, others):
        return
    parts, what = [], "ids" if keys == [ID] else "pairs of id and query"
    for side, record, alone in (("a", a, ~np.isin(hashes, others)), ("b", b, ~np.isin(others, hashes))):
        if count := int(alone.sum()):
            rows = record.table.select(keys).take(np.flatnonzero(alone)[:_SHOWN]).to_pylist()
            shown = [row[ID] if keys == [ID] else tuple(row.values()) for row in rows]
            parts.append(f"{count:,} {what} are only in {side} ({_some(shown, count)})")
    raise InputError(
        f"{_OTHER_DATA}: a has {len(a):,} examples and b {len(b):,}, and {' and '.join(parts)}; use one set for both"
    )


def class_places(a: Record, b: Record) -> Array | None:
    """Return for each of b's class ids a's id of the class with that name, or None if the ids agree as they are.

    Names that have nothing in common, as `LABEL_0` and `negative`, say nothing about the order.
    """
    ours, theirs = ([str(name).casefold() for name in side.facts.get(CLASS_NAMES, ())] for side in (a, b))
    if ours == theirs or not set(ours) & set(theirs):
        return None
    known = list(dict.fromkeys([*ours, *theirs]))
    return np.array([known.index(name) for name in theirs])


def _same_targets_by_name(a: Record, b: Record) -> bool:
    """Return whether the targets are the same classes, though one side numbers them otherwise or names them."""
    in_a, in_b = _keeping_classes(a), _keeping_classes(b)
    if in_a is None or in_b is None:
        return False
    first, second, places = a.rows(in_a), b.rows(in_b), class_places(a, b)
    ours, theirs = first["target"], second["target"]
    if "O" in (ours.dtype.kind, theirs.dtype.kind):
        ours, theirs = with_class_names(a, ours), with_class_names(b, theirs)
    elif places is not None and theirs.ndim == 1:
        theirs = places[theirs]
    same_offsets = np.array_equal(first.spread(np.arange(len(first))), second.spread(np.arange(len(second))))
    single = all("count" not in rows.columns or rows["count"].max(initial=1) == 1 for rows in (first, second))
    return CLASS_NAMES in {*a.facts, *b.facts} and same_offsets and single and np.array_equal(ours, theirs)


def _check_columns(a: Record, b: Record) -> None:
    compared = {INPUT_HASH: "inputs", TARGET_HASH: "targets", WEIGHT: "weights", CLUSTER: "clusters"}
    if (OTHER_HASHES in a.facts) != (OTHER_HASHES in b.facts):
        del compared[TARGET_HASH]
    for name, what in compared.items():
        having = [side for side, record in (("a", a), ("b", b)) if name in record.table.column_names]
        if len(having) == 1 and name not in (INPUT_HASH, TARGET_HASH):
            raise InputError(f"only {having[0]} has {what}; evaluate both with the same {option(name)}")
        if len(having) < 2 or a.table[name].equals(b.table[name]):
            continue
        differing = np.flatnonzero(hash_column(a.table[name]) != hash_column(b.table[name]))
        if len(differing) and not (name == TARGET_HASH and _same_targets_by_name(a, b)):
            ids = from_column(a.table[ID])[0][differing[:_SHOWN]].tolist()
            message = (
                f"{_OTHER_DATA}: the {what} of {len(differing):,} of the {len(a):,} examples differ "
                f"(ids {_some(ids, len(differing))}); evaluate both on one set, with one id for each example"
            )
            if len(differing) > 0.9 * len(a):
                message += (
                    f". If you did, give the {what} in one form: the same dtype, and names or numbers on both sides"
                )
            raise InputError(message)


def pair(a: Any, b: Any, notes: list[str]) -> tuple[Record, Record]:
    """Return the records behind two reports or records in id order, after checking that they are of the same data."""
    first, second = record_to_pair("a", a), record_to_pair("b", b)
    notes += [note for record in (first, second) for note in record.facts.get(SOURCE_NOTES, ())]
    if not (first.has_ids and second.has_ids):
        first, second = _by_position(first, second)
        notes.append("the examples have no ids, so they were paired by position, and are named by it from 0")
        if not all(TARGET_HASH in record.table.column_names for record in (first, second)):
            notes.append("the records hold no targets to check this pairing by")
    _check_ids(first, second)
    _check_columns(first, second)
    return first, second


def same_sets(runs: Sequence[tuple[str, Mapping[str, Any]]]) -> dict[str, list[tuple[str, Any]]]:
    """Return each set's runs, given each run's sets. Runs of one set each are matched whatever they call it."""
    label, first = runs[0]
    if all(len(sets) == 1 for _, sets in runs):
        return {next(iter(first)): [(label, run) for label, sets in runs for run in sets.values()]}
    for other, sets in runs:
        if sets.keys() != first.keys() or not sets:
            remedy = "name those to compare with --sets" if on_command_line() else "give one set, as run.sets[NAME]"
            raise InputError(
                f"{label} has the sets {', '.join(first) or '(none)'}, and {other} has {', '.join(sets) or '(none)'}; "
                f"{remedy}"
            )
    return {name: [(label, sets[name]) for label, sets in runs] for name in first}


def differing_set_names(runs: Sequence[tuple[str, Mapping[str, Any]]]) -> list[str]:
    """Return the names that runs of one set each give it, or nothing if they all call it the same."""
    names = list(dict.fromkeys(name for _, sets in runs for name in sets))
    return names if len(names) > len(runs[0][1]) else []
