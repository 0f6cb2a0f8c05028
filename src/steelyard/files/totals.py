"""Leaving out a table's rows of totals and subtotals, which are no examples."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from steelyard.errors import InputError
from steelyard.files.cells import BadCellError, Cells, empty
from steelyard.files.column import Column
from steelyard.files.convert import to_numbers
from steelyard.files.part import Part
from steelyard.files.sums import Floats, find_totals


def leave_out_totals(columns: Sequence[Column]) -> None:
    """Leave out of their tables, with a warning, the rows that hold totals in all of these columns of values."""
    stores = list(dict.fromkeys(column.table._store for column in columns))
    marks = {}
    for store in stores:
        cells = [store.whole(column.index, "numbers") for column in columns if column.table._store is store]
        marks[store] = [_examples(part, own) for part, *own in zip(store.parts, *cells, strict=True)]
    sizes = {sum(map(len, keeps)) for keeps in marks.values()}
    if len(sizes) == 1 and len({sum(map(np.count_nonzero, keeps)) for keeps in marks.values()}) > 1:
        return  # Predictions and targets pair off row by row, so what matches in only one of the files is an example.
    for store, keeps in marks.items():
        if not all(keep.all() for keep in keeps):
            for part, keep in zip(store.parts, keeps, strict=True):
                _warn(part, np.flatnonzero(~keep))
            store.select(np.concatenate(keeps))


def _warn(part: Part, rows: NDArray[np.intp]) -> None:
    if len(rows):
        what = "this row holds" if len(rows) == 1 else f"this row and {len(rows) - 1:,} more hold"
        part.source.warnings.append(
            f"{part.source.name}, {part.place(int(rows[0]))}: {what} totals of the others, and "
            f"{'was' if len(rows) == 1 else 'were'} left out"
        )


def _numbers(cells: Cells, part: Part) -> Floats:
    """Return the cells as numbers, with NaN for an empty one."""
    try:
        return to_numbers(cells, part.notation, infinite=False)
    except BadCellError:
        filled = ~np.asarray(empty(cells, numbers=True))
        numbers = np.full(len(cells), np.nan)
        numbers[filled] = to_numbers(cells.filter(filled), part.notation, infinite=False)
        return numbers


def _examples(part: Part, columns: Sequence[Cells]) -> NDArray[np.bool_]:
    """Return which rows of one file are examples."""
    keep = np.ones(len(columns[0]), bool)
    try:
        totals = find_totals([_numbers(cells, part) for cells in columns])
    except BadCellError:  # It is reported, with its place, when its column is read.
        return keep
    if totals is not None:
        if not totals.accounts_for_all:
            raise InputError(
                f"{part.source.name}, {part.place(totals.rows[-1])}: this row holds the sums of rows above it, and "
                "further rows follow that may or may not be examples; remove the rows that are not examples"
            )
        keep[totals.rows] = False
    return keep
