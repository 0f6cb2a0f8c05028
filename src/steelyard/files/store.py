"""The cells of a table's files: parsed when they are asked for, and kept until they are converted."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from steelyard.errors import InputError
from steelyard.files.cells import Cells
from steelyard.files.part import FilteredPart, Part, Use


class Store:
    """The rows of several files in order, up to a limit. Columns have their indices in the first file.

    Attributes:
        order: after `keep_rows`, the place of each row among those of the files, unless that is its own number.
    """

    def __init__(self, parts: Sequence[Part], limit: int | None = None) -> None:
        self.parts, self._limit = list(parts), limit
        self.order: NDArray[np.intp] | None = None
        self._loaded: dict[tuple[int, Use], list[Cells]] = {}
        self._counts: list[int] = []  # rows in each part
        self._counted = 0  # the column that showed them

    @property
    def name(self) -> str:
        """The files, for messages."""
        more = len(self.parts) - 1
        return f"{self.parts[0].source.name} (and {more} more)" if more else self.parts[0].source.name

    def __len__(self) -> int:
        total = sum(self._known_counts()) if self.order is None else len(self.order)
        return total if self._limit is None else min(total, self._limit)

    def _known_counts(self) -> list[int]:
        if not self._counts:
            self.cells(0, "text")
        return self._counts

    def load(self, wanted: Mapping[int, Use]) -> None:
        """Parse several columns in one pass over the files."""
        wanted = {index: use for index, use in wanted.items() if (index, use) not in self._loaded}
        if not wanted:
            return
        found = []
        for part in self.parts:
            places = {index: self.index_in(part, index) for index in wanted}
            cells = part.fetch({places[index]: use for index, use in wanted.items()})
            found.append({index: cells[places[index]] for index in wanted})
        for index, use in wanted.items():
            self._check_counts(index, [len(cells[index]) for cells in found])
            self._loaded[index, use] = [cells[index] for cells in found]

    def _check_counts(self, index: int, counts: list[int]) -> None:
        if not sum(counts):
            raise InputError(f"{self.name} has no rows; give a file with one row an example")
        if not self._counts:
            self._counts, self._counted = counts, index
        if counts != self._counts:
            title = self.parts[0].title
            raise InputError(
                f"{self.name}: {title(self._counted)} has {sum(self._counts):,} values and "
                f"{title(index)} has {sum(counts):,}; each needs one an example"
            )

    def all_cells(self, index: int, use: Use) -> list[Cells]:
        """Return a column's cells in each part, whatever the limit. They are kept for the next call."""
        self.load({index: use})
        return self._loaded[index, use]

    def cells(self, index: int, use: Use) -> list[Cells]:
        """Return a column's cells in each part."""
        self.load({index: use})
        pieces = self._loaded.pop((index, use))
        if self._limit is None:
            return pieces
        return [piece[: max(self._limit - sum(self._counts[:at]), 0)] for at, piece in enumerate(pieces)]

    def keep_rows(self, rows: NDArray[np.intp]) -> None:
        """Keep only these rows, in this order. Messages still give their places in the files."""
        rows = rows if self.order is None else self.order[rows]
        keep = np.zeros(sum(self._known_counts()), bool)
        keep[rows] = True
        if not keep.all():  # The others are never converted, so their cells may hold anything.
            marks = np.split(keep, np.cumsum(self._counts)[:-1])
            self.parts = [FilteredPart(part, own) for part, own in zip(self.parts, marks, strict=True)]
            self._loaded, self._counts = {}, [int(own.sum()) for own in marks]
            rows = (np.cumsum(keep) - 1)[rows]
        self.order = None if (rows[1:] > rows[:-1]).all() else rows

    def blank_rows(self) -> list[int]:
        """Return, for each blank row that was skipped, how many rows stand above it."""
        starts = accumulate(self._known_counts(), initial=0)
        return [start + row for part, start in zip(self.parts, starts, strict=False) for row in part.blank_rows()]

    def locate(self, row: int, index: int) -> tuple[Part, int, int]:
        """Return the part that holds a cell, and the cell's row and column there."""
        row = row if self.order is None else int(self.order[row])
        for part, count in zip(self.parts, self._known_counts(), strict=True):
            if row < count:
                return part, row, self.index_in(part, index)
            row -= count
        raise IndexError(row)

    def index_in(self, part: Part, index: int) -> int:
        """Return where a column is in a later file: under the same name, or without names in the same place."""
        first = self.parts[0]
        if part is first or part.names == first.names or (len(part.names) == len(first.names) and not any(part.names)):
            return index
        found = part.index_of(first.names[index]) if first.names[index] else None
        if found is None:
            raise InputError(
                f"{part.source.name} has no {first.title(index)} as {first.source.name} has; "
                "the files of one set need the same columns"
            )
        return found
