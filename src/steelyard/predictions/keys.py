"""Columns as ids and groups."""

from __future__ import annotations

import json
import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from steelyard.errors import InputError
from steelyard.files.cells import Cells
from steelyard.files.column import Column
from steelyard.files.labels import label_key
from steelyard.record.columns import from_column
from steelyard.record.hashing import hash_column


def read_groups(column: Column, warnings: list[str]) -> NDArray[Any]:
    """Return groups as `Column.keys` gives them, with one Python object for each distinct value."""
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
    """Return the keys, if none is missing."""
    if keys.null_count:
        raise column.error(pc.index(keys.is_null(), True).as_py(), "is not an id; every row needs one")
    return keys


def first_repeat(keys: Cells) -> int | None:
    """Return the first row whose key an earlier row has."""
    numbers = from_column(keys)[0] if keys.type == pa.int64() and not keys.null_count else hash_column(keys)
    if (numbers[1:] > numbers[:-1]).all():
        return None
    numbers = np.sort(numbers)  # many times as fast as the hash table below, and a tenth of its memory
    if (numbers[1:] != numbers[:-1]).all():
        return None
    codes = keys.dictionary_encode(null_encoding="encode").indices.to_numpy()
    repeats = np.flatnonzero(codes != np.arange(len(codes)))  # codes count up until a key comes again
    return int(repeats[0]) if len(repeats) else None


def as_text(column: Column) -> Cells:
    """Return the cells as text, with a space between the items of a list."""
    if not isinstance(column.peek()[0], list):
        return column.strings(missing="")
    words = ((item if isinstance(item, str) else json.dumps(item) for item in row) for row in column.lists())
    return pa.array(map(" ".join, words), pa.large_string())


def comparable(column: Column) -> Cells:
    """Return the cells of any column, also one of lists, in a form in which equal cells are equal."""
    return as_text(column) if isinstance(column.peek()[0], list) else column.keys()


def joined(keys: Sequence[Cells]) -> Cells:
    """Return one key for the cells of several columns together."""
    if len(keys) == 1:
        return keys[0]
    texts = [each.cast(pa.large_string()) for each in keys]
    return pc.binary_join_element_wise(*texts, pa.scalar("\x1f", pa.large_string()))


def check_counts(name: str, count: int, gold_name: str, gold_count: int, unit: str = "rows") -> None:
    """Refuse to join by position two files of different lengths."""
    if count != gold_count:
        advice = "; to join them by a column, pass --ids" if unit == "rows" else "; give both the same ones"
        raise InputError(
            f"{name} has {count:,} {unit} and {gold_name} has {gold_count:,}, so they do not line up{advice}"
        )
