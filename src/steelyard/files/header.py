"""Where the header is among a table's first rows, if there is one."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from steelyard.files.names import HEADER_WORDS, name_key
from steelyard.files.part import Layout

Row = Sequence[str]

SAMPLE_ROWS = 200
_TITLE_ROWS = 30
_NUMBER = re.compile(r"[-+]?[.,]?\d[\d.,]*(?:[eE][-+]?\d+)?%?")
_NO_NAME = frozenset({"na", "n/a", "nan", "null", "none", "#n/a", "?", "-", "inf", "-inf"})


@dataclass(frozen=True)
class Heading:
    """`start` rows of the sample come before the data. The last of them is the header, if there are `names`."""

    start: int
    names: list[str] | None
    doubt: str | None = None

    @property
    def titles(self) -> int:
        """How many rows stand above the table."""
        return self.start - (self.names is not None)


def is_number(cell: str) -> bool:
    """Whether a cell looks like a number, in any country's spelling."""
    return _NUMBER.fullmatch(cell.strip()) is not None


def usual_width(rows: Sequence[Row]) -> int:
    """The number of cells that most rows have; the earlier row's on a tie, unless that is a lone title."""
    counts = Counter(map(len, rows))
    return max(counts, key=lambda width: (counts[width], width > 1))


def _filled(row: Row) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _as_names(row: Row, body: Sequence[Row], width: int) -> list[str] | None:
    """The row as `width` names, if it can be the header of this body."""
    if len(row) >= width:
        return None if _filled(row[width:]) else list(row[:width])
    if not any(_filled(other[len(row) :]) for other in body):  # a separator ends each row but the header
        return [*row, *[""] * (width - len(row))]
    if len(row) == width - 1 > 1 and all(other[0] == str(number) for number, other in enumerate(body, 1)):
        return ["", *row]  # R writes row numbers under no name
    return None


def find_heading(rows: Sequence[Row], width: int, layout: Layout) -> Heading:
    """Find the header among the first rows that are not blank.

    A header is a row with a name that is expected, or with words above columns of numbers, or whose cells never
    come again. Rows above it are titles. Without a header, every row is data.
    """
    if layout.header is False:
        return Heading(0, None)
    tail = [row for row in rows[len(rows) // 2 :] if len(row) == width]
    numeric = [at for at in range(width) if 2 * sum(is_number(row[at]) for row in tail) > len(tail)]
    expected = HEADER_WORDS | {name_key(name) for name in layout.names if not is_number(name)}

    best: tuple[tuple[int, int], Heading] | None = None
    data_rows = 0
    for at, row in enumerate(rows[:_TITLE_ROWS]):
        body = [other for other in rows[at + 1 :] if len(other) == width]
        names = _as_names(row, body, width)
        if names is None:
            continue
        # A copy of the header further down, as `cat` leaves between files, is not a sign that this row is data.
        body = [other for other in body if other != row] if len(set(row)) > 1 else body
        known = [column for column, name in enumerate(names) if name_key(name) in expected]
        hits = sum(not _recurs(names[column], column, body) for column in known)
        is_data = _is_data(names, body, numeric)
        # A sentence may well be the one word "text": next to numbers, a known word counts only above numbers.
        trusted = hits > 1 or (not data_rows and (not is_data or any(column in numeric for column in known)))
        if (hits and trusted) or not (is_data or data_rows):
            rank = (hits, _filled(names))
            if best is None or rank > best[0]:
                doubt = None if hits or numeric or layout.header else _doubt(names, body)
                best = rank, Heading(at + 1, names, doubt)
        if not numeric and best and _filled(names) == width and (hits or best[0][0] == 0) and (width > 1 or hits):
            break  # among words alone, nothing tells a later row from data
        data_rows += is_data and not (hits and trusted)
        if data_rows > 3:
            break
    if best:
        return best[1]
    if layout.header:
        first = next(at for at, row in enumerate(rows) if len(row) == width)
        return Heading(first + 1, list(rows[first]))
    return Heading(0, None)


def _recurs(cell: str, column: int, body: Sequence[Row]) -> bool:
    key = cell.strip().casefold()
    return any(row[column].strip().casefold() == key for row in body)


def _is_data(row: Row, body: Sequence[Row], numeric: Sequence[int]) -> bool:
    cells = [cell.strip().casefold() for cell in row]
    if _is_numbered(cells, body):
        return False
    if numeric:
        above = [cells[at] for at in numeric]
        if any(map(is_number, above)) or all(not cell or cell in _NO_NAME for cell in above):
            return (
                _filled(row) > 1 or any(map(is_number, above)) or len(row) == 1 or bool(body and _filled(body[0]) < 2)
            )
    words = [(at, cell) for at, cell in enumerate(cells) if cell and at not in numeric]
    if any(_recurs(cell, at, body) for at, cell in words):
        return True
    return not numeric and (len({cell for _, cell in words}) < len(words) or any(cell[0] == "[" for _, cell in words))


def _is_numbered(cells: Sequence[str], body: Sequence[Row]) -> bool:
    """Whether this is the 0, 1, 2 that pandas writes above columns without names."""
    has_index = cells[0] == ""
    numbers = cells[has_index:]
    if not body or not numbers or list(numbers) != [str(at) for at in range(len(numbers))]:
        return False
    if has_index:
        return all(row[0].strip() for row in body)
    return len(numbers) > 1 and all("." in cell for row in body for cell in row)


def _doubt(names: Row, body: Sequence[Row]) -> str | None:
    """None where columns of a few repeated labels show that the first row is not one of theirs."""
    counts = [Counter(row[at] for row in body) for at in range(len(names))]
    closed = sum(min(count.values(), default=0) > 1 for count in counts)
    if closed > 1 or (closed and len(body) >= 20):
        return None
    return f"its first row ({', '.join(names)[:80]!r}) may be a header or an example"
