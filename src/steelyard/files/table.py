"""A table of one or more files: its columns, found by name or by number."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from functools import cached_property

from steelyard.errors import InputError, suggest
from steelyard.files.column import Column
from steelyard.files.names import name_key
from steelyard.files.part import Cells, Part, Use
from steelyard.files.source import Source


def content_hash(sources: Sequence[Source]) -> str:
    """SHA-256 of a file's unpacked bytes; of several files, SHA-256 of their hashes in order."""
    hashes = [source.sha256() for source in sources]
    return hashes[0] if len(hashes) == 1 else hashlib.sha256("".join(hashes).encode()).hexdigest()


class Table:
    """Rows in file order. Cells are parsed when their column is asked for, so a bad row is reported then."""

    def __init__(self, parts: Sequence[Part], decimal: str | None = None, limit: int | None = None) -> None:
        self.parts, self.decimal, self.limit = list(parts), decimal, limit
        self._loaded: dict[tuple[int, Use], list[Cells]] = {}
        self._counts: tuple[list[int], int] | None = None  # rows in each part, and the column that showed it

    @property
    def name(self) -> str:
        """The file, for messages."""
        more = len(self.parts) - 1
        return self.parts[0].source.name + (f" (and {more} more)" if more else "")

    @property
    def names(self) -> list[str]:
        """The names of the columns; empty strings where there are none."""
        return self.parts[0].names

    @property
    def has_header(self) -> bool:
        """Whether any column has a name."""
        return any(self.names)

    @property
    def warnings(self) -> list[str]:
        """What was assumed in reading. Look after the columns have been converted."""
        return list(dict.fromkeys(warning for part in self.parts for warning in part.source.warnings))

    @cached_property
    def sha256(self) -> str:
        """The hash of the files' content, whatever their names and the limit."""
        return content_hash([part.source for part in self.parts])

    def __len__(self) -> int:
        if self._counts is None:
            self.cells(0, "text")
        total = sum(self._counts[0]) if self._counts else 0
        return total if self.limit is None else min(total, self.limit)

    def head(self, count: int | None) -> Table:
        """The first rows, or all for None. A bad cell further down is then no error."""
        return Table(self.parts, self.decimal, count)

    def find(self, *names: str) -> Column | None:
        """The column with the first of these names that the table has, ignoring case, spaces and underscores."""
        for name in names:
            if (index := _index_of(self.parts[0], name)) is not None:
                return Column(self, index)
        return None

    def column(self, which: str | int, option: str | None = None) -> Column:
        """The column with this name, or else this number from 1. An error names `option`, such as '--target'."""
        if isinstance(which, str) and (named := self.find(which)):
            return named
        prefix = f"{option}: " if option else ""
        word = str(which).strip()
        if word.isascii() and word.isdigit() and len(word) < 10:
            if not 1 <= int(word) <= len(self.names):
                raise InputError(f"{prefix}{self.name} has no column {word}; they run from 1 to {len(self.names)}")
            for part in self.parts:
                if part.doubt:
                    raise InputError(f"{part.source.name}: {part.doubt}; pass --header or --no-header")
            return Column(self, int(word) - 1)
        if not self.has_header:
            raise InputError(
                f"{prefix}{self.name} has no header, so no column {word!r}; give a number from 1 to {len(self.names)}, "
                "or pass --header if the first row holds names"
            )
        advice = suggest(word, filter(None, self.names[:40]))
        listed = f" (it has {self.describe()})" if advice.endswith("?") else ""
        raise InputError(f"{prefix}{self.name} has no column {word!r}{listed}; {advice}")

    def describe(self) -> str:
        """The columns, for messages."""
        if not self.has_header:
            return f"{len(self.names)} column{'s' * (len(self.names) > 1)} without names"
        return ", ".join(repr(name[:40]) for name in self.names[:20]) + ", ..." * (len(self.names) > 20)

    def load(self, uses: Mapping[Column, Use]) -> None:
        """Parse several columns in one pass over the files. Each is kept until it is converted."""
        wanted = {column.index: use for column, use in uses.items()}
        # With decimal commas, a point parts thousands, and the reader must not take it for a decimal point.
        hints = {index: "text" if use == "numbers" and self.decimal == "," else use for index, use in wanted.items()}
        found = []
        for part in self.parts:
            places = {index: self.index_in(part, index) for index in wanted}
            cells = part.fetch({places[index]: use for index, use in hints.items()})
            found.append({index: cells[places[index]] for index in wanted})
        for index, use in wanted.items():
            self._count(index, [len(cells[index]) for cells in found])
            self._loaded[index, use] = [cells[index] for cells in found]

    def _count(self, index: int, counts: list[int]) -> None:
        if not sum(counts):
            raise InputError(f"{self.name} has no rows")
        self._counts = self._counts or (counts, index)
        if counts != self._counts[0]:
            raise InputError(
                f"{self.name}: {Column(self, self._counts[1])} has {sum(self._counts[0]):,} values and "
                f"{Column(self, index)} has {sum(counts):,}; each needs one an example"
            )

    def cells(self, index: int, use: Use) -> list[Cells]:
        """A column's cells in each part, up to the limit."""
        if (index, use) not in self._loaded:
            self.load({Column(self, index): use})
        pieces = self._loaded.pop((index, use))
        counts = list(map(len, pieces))
        if self.limit is None:
            return pieces
        return [piece[: max(self.limit - sum(counts[:at]), 0)] for at, piece in enumerate(pieces)]

    def locate(self, row: int) -> tuple[Part, int]:
        """The part that holds a row, and the row's index there."""
        len(self)
        for part, count in zip(self.parts, self._counts[0] if self._counts else (), strict=True):
            if row < count:
                return part, row
            row -= count
        raise IndexError(row)

    def index_in(self, part: Part, index: int) -> int:
        """Where a column of the first file is in another: under the same name, or without names in the same place."""
        if (
            part is self.parts[0]
            or part.names == self.names
            or (len(part.names) == len(self.names) and not any(part.names))
        ):
            return index
        found = _index_of(part, self.names[index]) if self.names[index] else None
        if found is None:
            raise InputError(
                f"{part.source.name} has no {Column(self, index)} as {self.parts[0].source.name} has; "
                "the files of one set need the same columns"
            )
        return found


def _index_of(part: Part, name: str) -> int | None:
    key = name_key(name)
    found = [at for at, other in enumerate(part.names) if other and other == name.strip()]
    found = found or [at for at, other in enumerate(part.names) if key and name_key(other) == key]
    if len(found) > 1:
        raise InputError(
            f"{part.source.name}: columns {found[0] + 1} and {found[1] + 1} are both named {name!r}; give a number"
        )
    return found[0] if found else None
