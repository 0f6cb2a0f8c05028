"""Where the header is among a table's first rows, if there is one."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from steelyard.errors import InputError, option
from steelyard.files.cells import SHEET_ERROR
from steelyard.files.names import HEADER_WORDS, is_usual_name, name_key
from steelyard.files.part import ReadOptions
from steelyard.files.sniffing.numerals import is_number

Row = Sequence[str]

_TITLE_ROWS = 30
_MISSING = re.compile(rf"|n/?a|nan|null|none|\?|-|-?inf|{SHEET_ERROR}", re.IGNORECASE)


@dataclass(frozen=True)
class Heading:
    """The `start` rows above the data. The last of them is the header, unless all `names` are empty."""

    start: int
    names: list[str]
    doubt: str | None = None


def usual_width(rows: Sequence[Row]) -> int:
    """Return the number of cells that most rows have; the earlier row's on a tie, unless that is a lone title."""
    counts = Counter(map(len, rows))
    return max(counts, key=lambda width: (counts[width], width > 1))


def known_names(row: Row, options: ReadOptions) -> dict[str, int]:
    """Return the cells that are usual or expected names of columns, each with its place."""
    expected = HEADER_WORDS | {name_key(name) for name in options.names if not is_number(name)}
    return {key: at for at, cell in enumerate(row) if len(cell) < 200 and (key := name_key(cell)) in expected}


def is_copy(row: Row, header: Row) -> bool:
    """Return whether a row has the header's names, perhaps after the byte-order mark of a second file."""
    pairs = zip(row, header, strict=False)
    return len(row) == len(header) and all(name_key(cell).strip('"') == name_key(name) for cell, name in pairs)


def find_heading(rows: Sequence[Row], options: ReadOptions, file: str) -> Heading:
    """Find the header among the first rows that are not blank.

    A header is a row with names that are expected, or else with words above columns of numbers, or else one whose
    cells never come again. Rows above it are titles. Without a header, every row is data.
    """
    width = usual_width(rows)
    found = None if options.header is False else _by_names(rows, options) or _by_contrast(rows, width, options)
    if found is None and options.header:
        first = next(at for at, row in enumerate(rows) if len(row) == width)
        return Heading(first + 1, list(rows[first]))
    if found is not None and found.start > 1 and options.header is None:
        _refuse_examples_above(found, rows, file)
    return found or Heading(0, [""] * width)


def _refuse_examples_above(heading: Heading, rows: Sequence[Row], file: str) -> None:
    """Refuse a header that stands below rows of data, as it does after the lines were sorted or shuffled."""
    width, above = len(heading.names), rows[: heading.start - 1]
    pattern = RowPattern([row for row in rows[heading.start :] if len(row) == width], width)
    if all(map(pattern.is_typical, above)):
        raise InputError(
            f"{file}: rows such as {', '.join(above[0])[:80]!r} look like examples, but stand above the header "
            f"({', '.join(heading.names)[:80]!r}); move the header to the top, or pass "
            f"{option('header', True)} if they are titles"
        )


def _by_names(rows: Sequence[Row], options: ReadOptions) -> Heading | None:
    """Find the row with the most known names that do not come again below it."""
    best: tuple[int, Heading] | None = None
    numbers_above = 0
    for at, row in enumerate(rows[:_TITLE_ROWS]):
        if known := known_names(row, options):
            # A copy of the header further down, as `cat` leaves between files, is no sign that this row is data.
            below = [other for other in rows[at + 1 :] if len(known) == 1 or not is_copy(other, row)]
            width = usual_width(below or [row])
            names = _as_names(row, below, width, options) or list(row)
            body = [other for other in below if len(other) == len(names)]
            columns = [column + (names[0] != row[0]) for column in known.values()]
            hits = [column for column in columns if not _recurs(names[column], [column], body)]
            if len(hits) == 1 and not (len(names) == width and _is_named(names, hits[0], rows[:at], body)):
                hits = []
            if hits and (best is None or len(hits) > best[0]):
                best = len(hits), Heading(at + 1, names)
        numbers_above += all(map(is_number, row))
        if numbers_above:
            break
    return best[1] if best else None


def _is_named(names: Row, known: int, above: Sequence[Row], body: Sequence[Row]) -> bool:
    """Return whether one known word makes a header. It may also be a sentence of one word, or a rare class."""
    if any(len(row) == len(names) == _filled(row) for row in above) and len(names) > 1:
        return False
    if len(names) == 1 or known in _numeric_columns(body, len(names)):
        return len(names) > 1 or len(above) < 2
    numbers = [name.strip() for name in names if is_number(name)]
    return len(set(names)) == len(names) and (not numbers or (len(numbers) > 1 and _counts_up(numbers)))


def _by_contrast(rows: Sequence[Row], width: int, options: ReadOptions) -> Heading | None:
    """Find a row that is unlike those below it, such as words above columns of numbers."""
    numeric = _numeric_columns([row for row in rows[len(rows) // 2 :] if len(row) == width], width)
    best: Heading | None = None
    for at, row in enumerate(rows[:_TITLE_ROWS]):
        body = [other for other in rows[at + 1 :] if len(other) == width]
        names = _as_names(row, body, width, options)
        if names is None:
            continue
        cells = [name.strip().casefold() for name in names]
        if _is_numbered(cells, body):
            return Heading(at + 1, names)
        over_numbers = [cells[column] for column in numeric if column or cells[0]]  # pandas' index has no name
        if any(map(is_number, over_numbers)) or _are_data(cells, numeric, body):
            break
        if over_numbers and all(map(_MISSING.fullmatch, over_numbers)):
            continue  # a title, or else a row of data with gaps
        if best is None or _filled(names) > _filled(best.names):
            best = Heading(at + 1, names, None if over_numbers or options.header else _doubt(names, body))
        if not over_numbers and 2 * _filled(names) > width:
            break  # among words alone, nothing tells a later row from data
    return best


def _filled(row: Row) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _numeric_columns(rows: Sequence[Row], width: int) -> list[int]:
    return [at for at in range(width) if 2 * sum(is_number(row[at]) for row in rows) > len(rows)]


def _as_names(row: Row, body: Sequence[Row], width: int, options: ReadOptions) -> list[str] | None:
    """Return the row as `width` names, if it can be the header of this body."""
    if len(row) >= width:
        return None if _filled(row[width:]) else list(row[:width])
    if not any(_filled(other[len(row) :]) for other in body):  # a separator ends each row but the header
        return [*row, *[""] * (width - len(row))]
    if len(row) == width - 1 and len(body) > 1 and _has_row_names(row, body, options):
        return ["", *row]
    return None


def _has_row_names(header: Row, body: Sequence[Row], options: ReadOptions) -> bool:
    """Return whether each row opens with a name of its own that the header lacks, as in R's `write.table`.

    A row with one cell too many may also have a decimal comma or a stray separator, after an id that the header names.
    """
    first = [row[0] for row in body]
    if len(set(first)) < len(first):
        return False
    if options.like_r:
        return True
    return len(header) > 1 and not is_usual_name(header[0], "ids") and _counts_up(["0", *first])


class RowPattern:
    """What the rows of a table have in common: columns of numbers, and columns of a few repeated labels."""

    def __init__(self, rows: Sequence[Row], width: int) -> None:
        self._width = width
        values = [{row[at] for row in rows} for at in range(width if rows else 0)]
        self._labels = {at: found for at, found in enumerate(values) if 2 * len(found) <= len(rows)}
        self._numeric = [at for at, found in enumerate(values) if all(map(is_number, found))]

    @property
    def is_telling(self) -> bool:
        """Whether there is any such column, so that other text is unlikely to fit."""
        return bool(self._labels or self._numeric)

    def fits(self, row: Row) -> bool:
        """Return whether these cells could be one more row."""
        return (
            len(row) == self._width
            and all(is_number(row[at]) for at in self._numeric)
            and all(row[at] in found for at, found in self._labels.items() if at not in self._numeric)
        )

    def is_typical(self, row: Row) -> bool:
        """Return whether these cells are all filled, and fit with labels that other rows have."""
        seen = self.fits(row) and all(row[at] in found for at, found in self._labels.items())
        return seen and self.is_telling and _filled(row) == len(row)


def _recurs(cell: str, columns: Sequence[int], body: Sequence[Row]) -> bool:
    key = cell.strip().casefold()
    return any(row[column].strip().casefold() == key for row in body for column in columns)


def _are_data(cells: Row, numeric: Sequence[int], body: Sequence[Row]) -> bool:
    """Return whether the cells outside the columns of numbers are lists, or words that come more than once."""
    columns = sorted(set(range(len(cells))).difference(numeric))
    words = [cells[at] for at in columns if cells[at]]
    below = {row[at].strip().casefold() for row in body for at in columns}
    return len(set(words)) < len(words) or any(word in below or word[0] == "[" for word in words)


def _counts_up(cells: Row) -> bool:
    return list(cells) == [str(at) for at in range(len(cells))]


def _is_numbered(cells: Row, body: Sequence[Row]) -> bool:
    """Return whether this is the 0, 1, 2 that pandas writes above columns without names."""
    if not body or len(cells) < 2:
        return False
    if not cells[0]:
        return _counts_up(cells[1:]) and _counts_up([row[0] for row in body])
    return _counts_up(cells) and all("." in cell for row in body for cell in row)


def _doubt(names: Row, body: Sequence[Row]) -> str | None:
    """Return why the first row may be an example, or None if columns of repeated labels show that it is not."""
    counts = [Counter(row[at] for row in body) for at in range(len(names))]
    closed = sum(min(count.values(), default=0) > 1 for count in counts)
    if closed > 1 or (closed and len(body) >= 20):
        return None
    return f"its first row ({', '.join(names)[:80]!r}) may be a header or an example"
