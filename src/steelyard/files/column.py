"""One column of a table, as text, numbers, labels or lists, and the place of each of its cells."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from steelyard.errors import InputError
from steelyard.files import convert
from steelyard.files.cells import BadCellError, Cells, chunks, is_empty
from steelyard.files.labels import Labels, join_labels, merge_spellings, to_labels
from steelyard.files.part import Part, Use

if TYPE_CHECKING:
    from steelyard.files.table import Table

Result = TypeVar("Result")


class EmptyCellError(InputError):
    """A cell that holds nothing where a label or a number is needed."""


@dataclass(frozen=True)
class Column:
    """One column of a table. Every conversion raises `InputError` at the first bad cell, with its place."""

    table: Table
    index: int

    @property
    def name(self) -> str:
        """The name in the header, or else the number from 1."""
        return self.header or str(self.index + 1)

    @property
    def header(self) -> str:
        """The name as the header has it, which may be empty."""
        return self.table.names[self.index]

    def __str__(self) -> str:
        return self.table.store.parts[0].title(self.index)

    def where(self, row: int) -> str:
        """Return the place of a cell, by its row from 0: "dev.tsv, line 7, column 2 ('label')"."""
        part, inner, index = self.table.store.locate(row, self.index)
        return f"{part.source.name}, {part.place(inner)}, {part.title(index)}"

    def error(self, row: int, problem: str) -> InputError:
        """Return an error with a cell's place and content, and then `problem`, such as 'is negative; correct it'."""
        return InputError(self._message(row, self._cell(row), problem))

    def _message(self, row: int, cell: Cells, problem: str) -> str:
        value = cell[0].as_py()
        content = "a missing value" if value is None else "an empty cell" if value == "" else repr(value)
        shown = f"{content[:80]}..." if len(content) > 80 else content
        return f"{self.where(row)}: {shown} {problem}"

    def _cell(self, row: int) -> Cells:
        part, inner, index = self.table.store.locate(row, self.index)
        return part.fetch({index: "text"})[index][inner : inner + 1]

    def _convert(self, use: Use, change: Callable[[Cells, Part], Result]) -> list[Result]:
        """Convert the cells of each file that has any."""
        pa.default_memory_pool().release_unused()  # What the last column held would otherwise stay with Arrow.
        store, results, start = self.table.store, [], 0
        for part, cells in zip(store.parts, store.cells(self.index, use), strict=True):
            try:
                if len(cells):
                    results.append(change(cells, part))
            except BadCellError as bad:
                row = start + bad.row if store.order is None else int((store.order == start + bad.row).argmax())
                raise self._conversion_error(row, bad.problem, use) from None
            start += len(cells)
        return results

    def _in_order(self, cells: Any) -> Any:
        """Return a NumPy or Arrow array of the files' rows in the order of the table's."""
        order = self.table.store.order
        if order is None:
            return cells
        return cells[order] if isinstance(cells, np.ndarray) else cells.take(order)

    def _joined(self, pieces: Sequence[NDArray[Any]]) -> NDArray[Any]:
        return np.asarray(self._in_order(pieces[0] if len(pieces) == 1 else np.concatenate(pieces)))

    def _conversion_error(self, row: int, problem: str, use: Use) -> InputError:
        cell = self._cell(row)
        if is_empty(cell, numbers=use == "numbers")[0].as_py():
            return EmptyCellError(self._message(row, cell, f"{problem}; fill it in or remove the row"))
        advice = "" if ";" in problem else "; correct it, or name another column"
        return InputError(self._message(row, cell, problem + advice))

    def empty_cells(self, *, numbers: bool) -> NDArray[np.bool_]:
        """Return which cells hold nothing, where `numbers` or else labels are needed."""
        return self._joined(self._convert("text", lambda cells, _: np.asarray(is_empty(cells, numbers=numbers))))

    def strings(self, missing: str | None = None) -> Cells:
        """Return the cells as typed, in an Arrow array. A null is an error, unless `missing` stands in for it."""
        pieces = self._convert("text", lambda cells, _: convert.to_text(cells, missing))
        return self._in_order(pa.chunked_array([chunk for own in pieces for chunk in chunks(own)], pa.large_string()))

    def texts(self) -> list[str]:
        """Return the cells as typed. `NA` and `null` are text, and so is nothing at all; a JSON null is an error."""
        return list(self.strings().to_pylist())

    def numbers(self, *, infinite: bool = False) -> NDArray[np.float64]:
        """Return the cells as numbers, in any notation. NaN is an error, and so is infinity unless it is allowed."""
        pieces = self._convert("numbers", lambda cells, part: convert.to_numbers(cells, part.notation, infinite))
        return self._joined(pieces)

    def labels(self, *, missing: bool = False) -> Labels:
        """Return the cells as classes. Spellings that differ in case or outer spaces are one class, as are 1 and 1.0.

        An empty cell, or a spreadsheet's #N/A, is an error, or with `missing` has the code -1.
        """
        return merge_spellings(
            self.typed_labels(missing=missing), f"{self.table.name}, {self}", self.table.store.parts[0].source.warnings
        )

    def typed_labels(self, *, missing: bool = False) -> Labels:
        """Return the cells as `labels` does, with a class for each spelling. Only outer spaces do not count."""
        labels = join_labels(self._convert("labels", lambda cells, _: to_labels(cells, missing)))
        labels = Labels(self._in_order(labels.codes), labels.names)
        if self.header in labels.names:  # A column named spam may well hold spam, so the other columns must agree.
            row = labels.first_row(labels.names.index(self.name))
            named = [column for column in self.table.columns[:3] if column.header]
            if all(str(column._cell(row)[0].as_py()).strip() == column.name for column in named):
                raise self.error(row, "repeats the header; remove that row, or give each file apart")
        return labels

    def class_names(self) -> dict[str, str]:
        """Return the name that the file gives each of this column's class ids, as files written by `datasets` do."""
        return {str(at): name for at, name in enumerate(self.table.store.parts[0].class_names.get(self.name, ()))}

    def keys(self) -> Cells:
        """Return the cells as ids, in one Arrow array: whole numbers if all are and none has a leading zero, else text.

        Outer spaces do not count, and an empty cell is null.
        """
        pieces = [
            chunk for piece in self._convert("keys", lambda cells, _: convert.to_keys(cells)) for chunk in chunks(piece)
        ]
        if any(piece.type != pa.int64() for piece in pieces):
            pieces = [piece.cast(pa.large_string()) for piece in pieces]
        return self._in_order(pa.concat_arrays(pieces))

    def lists(self) -> list[list[Any]]:
        """Return each cell as a list. It may be a real one, or text such as `["a", "b"]`, `['a', 'b']` or `a b`."""
        rows = [row for piece in self._convert("text", lambda cells, _: convert.to_lists(cells)) for row in piece]
        order = self.table.store.order
        return rows if order is None else [rows[row] for row in order]

    def vectors(self, *, infinite: bool = False) -> NDArray[np.float64]:
        """Return cells that each hold equally many numbers, as an array with one row an example."""
        pieces = self._convert("text", lambda cells, _: convert.to_vectors(cells, infinite))
        if len({piece.shape[1:] for piece in pieces}) > 1:
            raise InputError(f"{self.table.name}: the lists in {self} differ in length by file; score each file apart")
        return self._joined(pieces)

    def peek(self) -> list[Any]:
        """Return the first cells, as Python values, without reading the others where that can be avoided."""
        for part in self.table.store.parts:
            if found := part.peek(self.table.store.index_in(part, self.index)):
                return found
        raise InputError(f"{self.table.name} has no rows; give a file with one row an example")
