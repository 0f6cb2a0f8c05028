"""A table of one or more files: its columns, found by name or by number."""

from __future__ import annotations

from functools import cached_property

from steelyard.errors import InputError, option, suggest
from steelyard.files.column import Column
from steelyard.files.source import content_hash
from steelyard.files.store import Store


class Table:
    """Rows in file order. Cells are parsed when their column is asked for, so a bad row is reported then."""

    def __init__(self, store: Store) -> None:
        self.store = store

    @property
    def name(self) -> str:
        """The file, for messages."""
        return self.store.name

    @property
    def names(self) -> list[str]:
        """The names of the columns; empty strings where there are none."""
        return self.store.parts[0].names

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
        """What was assumed in reading. Converting a column may add to it."""
        return list(dict.fromkeys(warning for part in self.store.parts for warning in part.source.warnings))

    @cached_property
    def sha256(self) -> str:
        """The hash of the files' content, whatever their names and the limit."""
        return content_hash([part.source for part in self.store.parts])

    def __len__(self) -> int:
        return len(self.store)

    def head(self, count: int | None) -> Table:
        """Return the first rows, or all for None. A bad cell further down is then no error."""
        return Table(Store(self.store.parts, count))

    def find(self, *names: str) -> Column | None:
        """Return the column with the first of these names that the table has, ignoring case, spaces and underscores."""
        for name in names:
            if (index := self.store.parts[0].index_of(name)) is not None:
                return Column(self, index)
        return None

    def column(self, which: str | int, asked_by: str | None = None) -> Column:
        """Return the column with this name, or else this number from 1. An error opens with the option `asked_by`."""
        if isinstance(which, str) and (named := self.find(which)):
            return named
        prefix = f"{asked_by}: " if asked_by else ""
        word = str(which).strip()
        if word.isascii() and word.isdigit() and len(word) < 10:
            if not 1 <= int(word) <= len(self.names):
                raise InputError(f"{prefix}{self.name} has no column {word}; give one from 1 to {len(self.names)}")
            for part in self.store.parts:
                if part.doubt:
                    remedy = f"pass {option('header', True)} or {option('header', False)}"
                    raise InputError(f"{part.source.name}: {part.doubt}; {remedy}")
            return Column(self, int(word) - 1)
        if not self.has_header:
            raise InputError(
                f"{prefix}{self.name} has no header, so no column {word!r}; give a number from 1 to {len(self.names)}, "
                f"or pass {option('header', True)} if the first row holds names"
            )
        advice = suggest(word, filter(None, self.names[:40]))
        listed = f" (it has {self.describe()})" if advice.endswith("?") else ""
        raise InputError(f"{prefix}{self.name} has no column {word!r}{listed}; {advice}")

    def describe(self) -> str:
        """Return a list of the columns, for messages."""
        if not self.has_header:
            return f"{len(self.names)} columns without names" if len(self.names) > 1 else "1 column without a name"
        shown = ", ".join(repr(name[:40]) for name in self.names[:20])
        return f"{shown}, ..." if len(self.names) > 20 else shown
