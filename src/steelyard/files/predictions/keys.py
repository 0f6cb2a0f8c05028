"""Ids and groups, and the join of predictions with their gold file."""

from __future__ import annotations

import unicodedata
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from steelyard.core.hashing import hash_column
from steelyard.errors import InputError
from steelyard.files.cells import Cells
from steelyard.files.column import Column
from steelyard.files.labels import label_key

_SAME = "both files need the same ids"

Order = NDArray[Any] | None  # for each prediction, its row in the gold file; None if that is its own row


def read_groups(column: Column, warnings: list[str]) -> NDArray[Any]:
    """Groups as `Column.keys` gives them, with one Python object for each distinct value."""
    keys = column.keys()
    if pa.types.is_integer(keys.type):
        return np.asarray(keys)
    encoded = keys.dictionary_encode(null_encoding="encode")
    names = [name and unicodedata.normalize("NFC", name) for name in encoded.dictionary.to_pylist()]
    spellings: dict[str, str] = {}
    for name in filter(None, names):
        if (first := spellings.setdefault(label_key(name).removesuffix("."), name)) != name:
            warnings.append(
                f"{column.table.name}, {column}: {first[:40]!r} and {name[:40]!r} were scored as two groups; "
                "if they are one, spell them alike"
            )
            break
    found: NDArray[Any] = np.array(names, object)[encoded.indices.to_numpy()]
    return found


def require_all(column: Column, keys: Cells) -> Cells:
    """The keys, if none is missing."""
    if keys.null_count:
        raise column.error(pc.index(keys.is_null(), True).as_py(), "is not an id; every row needs one")
    return keys


def first_repeat(keys: Cells) -> int | None:
    """The first row whose key an earlier row has."""
    numbers = keys.to_numpy() if keys.type == pa.int64() and not keys.null_count else hash_column(keys)
    if (numbers[1:] > numbers[:-1]).all():
        return None
    numbers = np.sort(numbers)  # many times as fast as the hash table below, and a tenth of its memory
    if (numbers[1:] != numbers[:-1]).all():
        return None
    codes = keys.dictionary_encode(null_encoding="encode").indices.to_numpy()
    repeats = np.flatnonzero(codes != np.arange(len(codes)))  # codes count up until a key comes again
    return int(repeats[0]) if len(repeats) else None


def join(ours: Column, keys: Cells, theirs: Column) -> Order:
    """Match each prediction to the gold row of its id. Every gold row must have a prediction."""
    gold = require_all(theirs, theirs.keys())
    if (row := first_repeat(gold)) is not None:
        raise theirs.error(row, "is the id of an earlier row too; the gold file needs one row an id")
    if keys.type != gold.type:
        keys, gold = keys.cast(pa.large_string()), gold.cast(pa.large_string())
    found = pc.index_in(keys, value_set=gold)
    if found.null_count:
        row = pc.index(found.is_null(), True).as_py()
        raise ours.error(row, f"is not an id in {theirs.table.name} ({found.null_count:,} such in all); {_SAME}")
    order: NDArray[Any] = found.to_numpy()
    if len(missing := np.flatnonzero(np.bincount(order, minlength=len(gold)) == 0)):
        problem = f"has no prediction in {ours.table.name} ({len(missing):,} such in all)"
        raise theirs.error(int(missing[0]), f"{problem}; {_SAME}")
    return order


def check_counts(name: str, count: int, gold_name: str, gold_count: int, unit: str = "rows") -> None:
    """Refuse to join by position two files of different lengths."""
    if count != gold_count:
        advice = "; to join them by a column, pass --ids" if unit == "rows" else "; give both the same ones"
        raise InputError(
            f"{name} has {count:,} {unit} and {gold_name} has {gold_count:,}, so they do not line up{advice}"
        )
