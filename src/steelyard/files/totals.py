"""Rows of totals under a spreadsheet's table, which are no examples."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np
import pyarrow.compute as pc

from steelyard.files.cells import BadCellError, Cells, empty
from steelyard.files.convert import to_numbers
from steelyard.files.numerals import Notation, is_number
from steelyard.files.part import SAMPLE_ROWS, Part, Selection

_WORD = re.compile(
    r"(grand |sub|overall )?(totals?|sum|mean|average|avg|overall)|summe|gesamt(ergebnis|summe)?|ergebnis|mittelwert|"
    r"durchschnitt|total (général|general|geral)|somme|moyenne|suma|promedio|totale( complessivo)?|(eind)?totaal|"
    r"razem|итого|合计|总计|合計",
    re.IGNORECASE,
)
_KEPT = "was taken for an example; if it holds totals, remove it"
_LEFT_OUT = "holds totals, and was left out; if it is an example, move it further up"
_MOST_ROWS = 5
_ROUNDING = 5e-4  # a total is of the numbers as they were before the cells' format rounded them


def _word_at(row: Sequence[str]) -> int | None:
    """Where a word such as Total stands, in a row that has only numbers after it."""
    filled = [at for at, cell in enumerate(row) if cell.strip()]
    is_word = filled and _WORD.fullmatch(row[filled[0]].strip().removesuffix(":").strip())
    return filled[0] if is_word and all(is_number(row[at]) for at in filled[1:]) else None


def _last_words(columns: Sequence[Cells]) -> dict[int, str]:
    """The word of each of the last rows that look like totals, by row. A word that the rows above have is data."""
    words = {}
    for row in reversed(range(1, len(columns[0]))[-_MOST_ROWS:]):
        cells = [column[row].as_py() for column in columns]
        if (at := _word_at(cells)) is None or pc.index(columns[at], cells[at]).as_py() < row:
            break
        words[row] = cells[at].strip()
    return words


def _adds_up(cells: Cells, count: int, row: int, notation: Notation) -> bool:
    """Whether a row's cell is the sum or the mean of the first `count` cells, and is not one of them."""
    try:
        [claimed] = to_numbers(cells[row : row + 1], notation, infinite=False)
        values = to_numbers(cells[:count].filter(pc.invert(empty(cells[:count], numbers=True))), notation, False)
    except BadCellError:
        return False
    close = len(values) > 1 and np.isclose([values.sum(), values.mean()], claimed, _ROUNDING, 0).any()
    return bool(close and claimed not in values)


def _shows_totals(cells: Cells, count: int, row: int, notation: Notation) -> bool:
    """Whether a row's cell in this column is one that no example would have."""
    above, cell = [cell.strip() for cell in cells[: min(count, SAMPLE_ROWS)].to_pylist()], cells[row].as_py().strip()
    if not cell:
        return 2 * sum(map(bool, above)) > len(above)
    if not is_number(cell):
        return 2 * sum(map(is_number, above)) > len(above)
    return _adds_up(cells, count, row, notation)


def without_totals(part: Part) -> Part:
    """The table without the totals at its end, with a warning. A row that may be an example stays, with another."""
    if _word_at(part.last_row) is None:
        return part
    columns = list(part.fetch(dict.fromkeys(range(len(part.names)), "text")).values())
    words, keep = _last_words(columns), np.ones(len(columns[0]), bool)
    for row, word in sorted(words.items()):
        keep[row] = not any(_shows_totals(cells, min(words), row, part.notation) for cells in columns)
        outcome = _KEPT if keep[row] else _LEFT_OUT
        part.source.warnings.append(f"{part.source.name}, {part.place(row)}: the row {word!r} {outcome}")
    return part if keep.all() else Selection(part, keep)
