"""Decide what it means when a column that was only found by its name repeats an id."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from steelyard.errors import InputError
from steelyard.files.cells import Cells
from steelyard.files.column import Column
from steelyard.files.names import USUAL_NAMES, name_key
from steelyard.inputs.keywords import OUTPUTS
from steelyard.predictions.keys import comparable
from steelyard.predictions.roles import Roles, header_of, is_row_number_name

_RESULTS = ("preds", *OUTPUTS, "values", "ids")


def _same(values: Any, rows: NDArray[Any], others: NDArray[Any]) -> NDArray[np.bool_]:
    """Return whether each of these rows holds the same as the other row that goes with it."""
    if isinstance(values, list):
        return np.array([values[row] == values[other] for row, other in zip(rows, others, strict=True)])
    if isinstance(values, np.ndarray):
        return np.asarray((values[rows] == values[others]).reshape(len(rows), -1).all(axis=1))
    ours, theirs = values.take(rows), values.take(others)
    return np.asarray(pc.coalesce(pc.equal(ours, theirs), pc.and_(ours.is_null(), theirs.is_null())))


def _same_cells(columns: Iterable[Column], rows: NDArray[Any], others: NDArray[Any]) -> NDArray[np.bool_]:
    same = np.ones(len(rows), bool)
    for column in columns:
        with suppress(InputError):  # images and nested lists cannot be compared
            same &= _same(comparable(column), rows, others)
    return same


def _starts_again(ids: Cells) -> bool:
    """Return whether the ids count rows, and start again at the same number, as those of several shards do."""
    if ids.type != pa.int64() or ids.null_count:
        return False
    numbers = ids.to_numpy()
    return bool(numbers[0] in (0, 1) and ((np.diff(numbers) == 1) | (numbers[1:] == numbers[0])).all())


def repeats_are_copies(
    column: Column, keys: Cells, fields: Mapping[str, Any], roles: Roles, *, is_key: bool, is_obvious: bool
) -> bool:
    """Return whether rows that repeat a key are copies of one example, or else are different examples.

    They are copies if every one repeats a whole row. They are different examples if their targets, inputs or groups
    show it. Anything between the two is refused.

    Args:
        column: the ids.
        keys: what identifies each example, if anything does.
        fields: what has been read of each example.
        roles: the columns that the fields came from.
        is_key: whether a gold file has one row for each key, which proves that a key is an example.
        is_obvious: whether the column is named `id` or the like. One such as `user_id` may as well name a group, so it
            is refused if it repeats only whole rows, and is otherwise no id.
    """
    codes = keys.dictionary_encode().indices.fill_null(-1).to_numpy()
    seen = np.maximum.accumulate(codes)  # codes count up until a key comes again
    is_first = np.diff(seen, prepend=-1) > 0
    rows = np.flatnonzero(~is_first & (codes >= 0))
    firsts = np.flatnonzero(is_first)[codes[rows]]
    same_example, same_results = np.ones((2, len(rows)), bool)
    for name, values in fields.items():
        same = same_results if name.partition(".")[0] in _RESULTS else same_example
        same &= _same(values, rows, firsts)
    used = {column, *(each for columns in roles.values() for each in columns)}
    unused = [each for at in range(len(column.table.names)) if (each := Column(column.table, at)) not in used]
    inputs = [*roles.get("text", ()), *(each for each in unused if name_key(header_of(each)) in USUAL_NAMES["text"])]
    same_example &= _same_cells((each for each in inputs if each.table is column.table), rows, firsts)
    whole = same_example & same_results
    content = [each for each in unused if not (each.table.has_header and is_row_number_name(header_of(each)))]
    copies = bool(whole.all() and (is_key or _same_cells(content, rows, firsts).all()))
    if copies and is_obvious:
        return True
    different = not is_key and not same_example.all() and (whole.mean() < 0.5 or _starts_again(keys))
    if different or not (copies or is_obvious):
        return False
    raise column.error(
        int(rows[whole.argmin()]),
        f"is the id of an earlier row too ({len(rows):,} such in all), which may or may not be the same example; pass "
        f"--ids {column.name} to count each id once, or --ids none to count every row",
    )
