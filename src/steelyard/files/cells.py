"""A column's cells as Arrow holds them, and how a bad one is reported."""

from __future__ import annotations

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

Cells = Any  # a pyarrow ChunkedArray or Array

# What a formula that failed leaves in an export, in English, German, French and Spanish.
SHEET_ERROR = (
    r"#(?:N/A|N/D|NV|DIV/0!|VALUE!|WERT!|VALEUR!|REF!|BEZUG!|NAME\?|NOM\?|NUM!|ZAHL!|NOMBRE!|NULL!|ERROR!|SPILL!|"
    r"CALC!|¡[A-Z/0]+!|¿NOMBRE\?)"
)


class BadCellError(Exception):
    """A cell that cannot be converted. Whoever knows the file and column turns this into an `InputError`."""

    def __init__(self, row: int, problem: str) -> None:
        self.row, self.problem = row, problem


def refuse(bad: Cells, problem: str) -> None:
    """Raise for the first cell that is marked bad, if any is."""
    if pc.any(bad).as_py():
        raise BadCellError(pc.index(bad, True).as_py(), problem)


def is_list(cells: Cells) -> bool:
    """Return whether each cell is a list."""
    return isinstance(cells.type, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def is_text(cells: Cells) -> bool:
    """Return whether each cell is a string."""
    return bool(pa.types.is_string(cells.type) or pa.types.is_large_string(cells.type))


def chunks(cells: Cells) -> list[Cells]:
    """Return the plain arrays that make up the cells."""
    return list(cells.chunks) if isinstance(cells, pa.ChunkedArray) else [cells]


def is_empty(cells: Cells, *, numbers: bool) -> Cells:
    """Return which cells hold a null, blanks or a spreadsheet's error, or among `numbers` a word such as NA."""
    if pa.types.is_dictionary(cells.type):
        cells = cells.cast(cells.type.value_type)
    if not is_text(cells):
        return cells.is_null(nan_is_null=True)
    nothing = f"{SHEET_ERROR}|(?i:n/?a|nan|null|none|-)" if numbers else SHEET_ERROR
    return pc.match_substring_regex(pc.utf8_trim_whitespace(cells), f"^(?:{nothing})?$").fill_null(True)
