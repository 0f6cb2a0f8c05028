"""Rows of totals and subtotals, which are no examples. Proven ones are left out, and likely ones are refused."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from steelyard.errors import InputError, option
from steelyard.files.cells import BadCellError, Cells, is_empty
from steelyard.files.column import Column
from steelyard.files.convert import to_numbers
from steelyard.files.labels import is_numeral, join_labels, label_key, to_labels
from steelyard.files.part import SAMPLE_ROWS, Part, Use
from steelyard.files.spellings import TRUTH
from steelyard.files.sums import FEWEST_ROWS, Floats, find_totals, first_closing_row
from steelyard.files.table import Table

_DIGIT = re.compile(r"\d")


def leave_out_totals(columns: Sequence[Column]) -> None:
    """Leave out of their tables, with a warning, the rows that hold totals in all of these columns of values."""
    marks = {
        table: [_mark_examples(part, cells) for part, cells in _cells_by_file(table, columns, "numbers")]
        for table in dict.fromkeys(column.table for column in columns)
    }
    sizes = {sum(map(len, keeps)) for keeps in marks.values()}
    if len(sizes) == 1 and len({sum(map(np.count_nonzero, keeps)) for keeps in marks.values()}) > 1:
        return  # Predictions and targets pair off row by row, so what matches in only one of the files is an example.
    for table, keeps in marks.items():
        if not all(keep.all() for keep in keeps):
            for part, keep in zip(table.store.parts, keeps, strict=True):
                _warn(part, np.flatnonzero(~keep))
            table.store.keep_rows(np.flatnonzero(np.concatenate(keeps)))


def refuse_totals_of_labels(columns: Sequence[Column]) -> None:
    """Refuse a file whose last row sums or counts these columns of labels, and so would make a class of its own."""
    for table in dict.fromkeys(column.table for column in columns):
        for part, cells in _cells_by_file(table, columns, "labels"):
            if _ends_in_total_of_labels(part, cells):
                last = len(next(iter(cells.values()))) - 1
                raise InputError(
                    f"{part.source.name}, {part.place(last)}: this row seems to hold the totals of the labels above "
                    f"it; remove it or, if it is an example, list all the classes with {option('classes')}"
                )


def _cells_by_file(table: Table, columns: Sequence[Column], use: Use) -> Iterator[tuple[Part, dict[int, Cells]]]:
    """Yield each of the table's files with its cells of these columns, by their index in that file."""
    store = table.store
    cells = {column.index: store.all_cells(column.index, use) for column in columns if column.table is table}
    for at, part in enumerate(store.parts):
        yield part, {store.index_in(part, index): pieces[at] for index, pieces in cells.items()}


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
        filled = ~np.asarray(is_empty(cells, numbers=True))
        numbers = np.full(len(cells), np.nan)
        numbers[filled] = to_numbers(cells.filter(filled), part.notation, infinite=False)
        return numbers


def _mark_examples(part: Part, cells: Mapping[int, Cells]) -> NDArray[np.bool_]:
    """Return which rows of one file are examples."""
    keep = np.ones(len(next(iter(cells.values()))), bool)
    try:
        columns = [_numbers(own, part) for own in cells.values()]
    except BadCellError:  # It is reported, with its place, when its column is read.
        return keep
    if (totals := find_totals(columns)) is not None:
        if not totals.accounts_for_all:
            raise InputError(
                f"{part.source.name}, {part.place(totals.rows[-1])}: this row holds the sums of rows above it, and "
                "further rows follow that may or may not be examples; remove the rows that are not examples"
            )
        keep[totals.rows] = False
    elif (row := first_closing_row(columns)) is not None and (title := _lacks_number(part, row, cells)):
        raise InputError(
            f"{part.source.name}, {part.place(row)}: this row seems to hold the totals of the rows above it; remove it "
            f"or, if it is an example, fill in its {title} as the others do"
        )
    return keep


def _lacks_number(part: Part, row: int, in_use: Mapping[int, Cells]) -> str | None:
    """Return the title of another column where this row has a word or a gap, and those above have ids or numbers."""
    for index in range(len(part.names)):
        if index not in in_use and all(_DIGIT.search(str(cell)) for cell in part.peek(index)[:row]):
            cell = part.fetch({index: "text"})[index][row : row + 1].to_pylist()
            if cell and not _DIGIT.search(str(cell[0])):
                return part.title(index)
    return None


def _label_numbers(cells: Cells) -> Floats:
    """Return labels as the numbers that a spreadsheet would add: 1 for yes, and 0 for any other word or a gap."""
    labels = join_labels([to_labels(cells, missing=True)])
    keys = [TRUTH.get(key, key) for key in map(label_key, labels.names)]
    numbers = np.array([*(float(key) if is_numeral(key) else 0.0 for key in keys), 0.0])
    return np.asarray(numbers[labels.codes])


def _ends_in_total_of_labels(part: Part, cells: Mapping[int, Cells]) -> bool:
    """Return whether the last row adds up in every column, has a label of its own, and is unlike an example."""
    last = len(next(iter(cells.values()))) - 1
    if last < 2 or all(own[last].as_py() in own[: min(last, SAMPLE_ROWS)].to_pylist() for own in cells.values()):
        return False
    try:
        numbers = np.stack([_label_numbers(own) for own in cells.values()])
    except BadCellError:  # It is reported, with its place, when its column is read.
        return False
    above, totals = numbers[:, :-1], numbers[:, -1]
    if not ((totals == above.sum(axis=1)) | (totals == last)).all() or np.isin(totals, above).all():
        return False
    # Small labels add up by chance, as the ratings 1, 1, 1, 1, 1 and 5 do, and the next number may be a further class.
    largest = np.abs(totals).max()
    is_far = largest > np.abs(above).max() + 1 and (largest >= 10 or np.unique(above).tolist() == [0, 1])
    return bool(is_far and last >= FEWEST_ROWS) or _lacks_number(part, last, cells) is not None
