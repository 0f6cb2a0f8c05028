"""A table of one or more files: its columns, found by name or by number."""

from __future__ import annotations

from functools import cached_property

from steelyard.errors import InputError, suggest
from steelyard.files.column import Column
from steelyard.files.source import content_hash
from steelyard.files.store import Store


class Table:
    """Rows in file order. Cells are parsed when their column is asked for, so a bad row is reported then."""

    def __init__(self, store: Store) -> None:
        self._store = store

    @property
    def name(self) -> str:
        """The file, for messages."""
        return self._store.name

    @property
    def names(self) -> list[str]:
        """The names of the columns; empty strings where there are none."""
        return self._store.parts[0].names

    @property
    def columns(self) -> list[Column]:
        """All columns, in order."""
        return [Column(self, index) for index in range(len(self.names))]

    @property
    def has_header(self) -> bool:
        """Whether any column has a name."""
        return any(self.names)

    @property
    def warnings(self) -> list[str]:
        """What was assumed in reading. Look after the columns have been converted."""
        return list(dict.fromkeys(warning for part in self._store.parts for warning in part.source.warnings))

    @cached_property
    def sha256(self) -> str:
        """The hash of the files' content, whatever their names and the limit."""
        return content_hash([part.source for part in self._store.parts])

    def __len__(self) -> int:
        return len(self._store)

    def head(self, count: int | None) -> Table:
        """The first rows, or all for None. A bad cell further down is then no error."""
        return Table(Store(self._store.parts, count))

    def find(self, *names: str) -> Column | None:
        """The column with the first of these names that the table has, ignoring case, spaces and underscores."""
        for name in names:
            if (index := self._store.parts[0].index_of(name)) is not None:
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
                raise InputError(f"{prefix}{self.name} has no column {word}; give one from 1 to {len(self.names)}")
            for part in self._store.parts:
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
