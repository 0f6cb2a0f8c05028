"""The ids of a set, and what it means when a column that was only found by its name repeats one."""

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
from steelyard.files.names import is_id_name, is_row_number_name, is_usual_name
from steelyard.files.table import Table
from steelyard.inputs.keywords import OUTPUTS
from steelyard.predictions.keys import comparable, first_repeat, joined, require_all
from steelyard.predictions.roles import Roles, free_columns
from steelyard.predictions.saved_set import SavedSet

_RESULTS = ("preds", *OUTPUTS, "values", "ids")


def add_ids(saved: SavedSet, table: Table, roles: Roles, *, stated: bool, repeats_gold: bool) -> None:
    """Use the ids if the user `stated` them, or if each stands for one example. With queries, so does each pair.

    `repeats_gold` says that several predictions were joined to one row of a gold file.
    """
    is_role = "ids" in roles
    for column in roles.get("ids", []) if is_role or stated else _possible_ids(table, roles):
        ids = column.keys()
        repeat = first_repeat(ids.drop_null() if ids.null_count else ids) is not None
        usable = is_role and (stated or not ids.null_count)
        if repeat and not stated:
            keys = joined([saved.fields["query"], ids]) if "query" in roles else ids
            if keys is ids or first_repeat(keys.drop_null()) is not None:
                usable = _are_copies(column, keys, saved.fields, roles, is_key=is_role and repeats_gold)
        if usable:
            saved.fields = {"ids": require_all(column, ids), **saved.fields}
            saved.ids_repeat = repeat
        elif is_role:
            problem = "different examples under one id" if repeat else "gaps"
            saved.warnings.append(
                f"{table.name}: {column} has {problem}, so it was not taken for ids and every row counts"
            )
            del roles["ids"]


def _possible_ids(table: Table, roles: Roles) -> list[Column]:
    """Return the free columns such as `question_id`, whose first cells are mostly distinct."""
    found = [column for column in free_columns(table, roles) if is_id_name(column.header)]
    found = [column for column in found if not is_usual_name(column.header, "target")]
    return [column for column in found[:3] if 2 * len(set(map(str, column.peek()))) > len(column.peek())]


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


def _are_copies(column: Column, keys: Cells, fields: Mapping[str, Any], roles: Roles, *, is_key: bool) -> bool:
    """Return whether rows that repeat a key are copies of one example, or else are different examples.

    They are copies if every one repeats a whole row. They are different examples if their targets, inputs or groups
    show it. Anything between the two is refused.

    A column such as `user_id`, which is not the role `ids`, may as well name a group. It is refused if it repeats only
    whole rows, and is otherwise no id. `is_key` says that a gold file has one row for each key, which proves that a key
    is an example.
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
    unused = [each for each in free_columns(column.table, roles) if each != column]
    inputs = [*roles.get("text", ()), *(each for each in unused if is_usual_name(each.header, "text"))]
    same_example &= _same_cells((each for each in inputs if each.table is column.table), rows, firsts)
    whole = same_example & same_results
    content = [each for each in unused if not (each.table.has_header and is_row_number_name(each.header))]
    copies = bool(whole.all() and (is_key or _same_cells(content, rows, firsts).all()))
    if copies and "ids" in roles:
        return True
    different = not is_key and not same_example.all() and (whole.mean() < 0.5 or _starts_again(keys))
    if different or not (copies or "ids" in roles):
        return False
    raise column.error(
        int(rows[whole.argmin()]),
        f"is the id of an earlier row too ({len(rows):,} such in all), which may or may not be the same example; pass "
        f"--ids {column.name} to count each id once, or --ids none to count every row",
    )
