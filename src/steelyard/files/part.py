"""What a format's reader is told, and what it gives."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import pyarrow as pa

from steelyard.files import limits
from steelyard.files.source import Source

Use = Literal["text", "numbers", "labels", "keys"]
Cells = Any  # a pyarrow ChunkedArray or Array


@dataclass(frozen=True)
class Layout:
    """What the caller knows about a file. None means that the file's content decides."""

    header: bool | None = None
    quoting: bool | None = None
    separator: str | None = None
    decimal: str | None = None
    sheet: str | None = None
    names: tuple[str, ...] = ()  # names that the header may have; they help to find it


class Part(ABC):
    """The table in one file. Without a header, its names are empty."""

    doubt: str | None = None  # why it is unclear that the first row is a header
    separator: str | None = None

    def __init__(self, source: Source, names: Sequence[str]) -> None:
        limits.check_columns(len(names), source.name)
        self.source = source
        self.names = [name.strip() for name in names]

    @abstractmethod
    def fetch(self, wanted: Mapping[int, Use]) -> dict[int, Cells]:
        """The cells of these columns. The use is a hint that lets a reader skip making strings."""

    @abstractmethod
    def place(self, row: int) -> str:
        """Where a row, counted from 0, stands in the file: 'line 7'."""

    def peek(self, index: int) -> list[Any]:
        """A column's first cells, as Python values."""
        return list(self.fetch({index: "text"})[index][:200].to_pylist())


class HeldPart(Part):
    """A table whose columns are made whole, each when it is first asked for."""

    def __init__(
        self,
        source: Source,
        names: Sequence[str],
        column: Callable[[int], Cells],
        place: Callable[[int], str] = lambda row: f"row {row + 1}",
    ) -> None:
        super().__init__(source, names)
        self._column, self._place = column, place

    def fetch(self, wanted: Mapping[int, Use]) -> dict[int, Cells]:
        return {index: self._column(index) for index in wanted}

    def place(self, row: int) -> str:
        return self._place(row)


class BadCellError(Exception):
    """A cell that cannot be converted. Whoever knows the file and column turns this into an `InputError`."""

    def __init__(self, row: int, problem: str) -> None:
        self.row, self.problem = row, problem


def is_list(cells: Cells) -> bool:
    """Whether each cell is a list."""
    return isinstance(cells.type, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def is_text(cells: Cells) -> bool:
    """Whether each cell is a string."""
    return bool(pa.types.is_string(cells.type) or pa.types.is_large_string(cells.type))


def chunks(cells: Cells) -> list[Cells]:
    """The plain arrays that make up the cells."""
    return list(cells.chunks) if isinstance(cells, pa.ChunkedArray) else [cells]
