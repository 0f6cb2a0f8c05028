"""What a page is made of. Every text in here is plain text; the template escapes it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Table:
    """Cells under their headers. Columns with nothing in them are not shown."""

    title: str
    headers: Sequence[str]
    lines: Sequence[Sequence[str]]
    note: str = ""
    folded: bool = False
    kind = "table"

    @property
    def columns(self) -> list[int]:
        """The columns to show."""
        return [at for at in range(len(self.headers)) if any(line[at] for line in self.lines)]


@dataclass(frozen=True)
class Plot:
    """An SVG picture, and what it shows."""

    title: str
    svg: bytes
    wide: bool = False


@dataclass(frozen=True)
class Plots:
    """Pictures side by side."""

    plots: Sequence[Plot]
    kind = "plots"


@dataclass(frozen=True)
class Notes:
    """Sentences, one a line."""

    lines: Sequence[str]
    warning: bool = False
    kind = "notes"


Block = Table | Plots | Notes


@dataclass(frozen=True)
class Section:
    """A heading and what stands under it."""

    title: str
    blocks: Sequence[Block]


@dataclass(frozen=True)
class Content:
    """A whole page."""

    title: str
    subtitle: Sequence[str]
    sections: Sequence[Section]
    verdict: str | None = None
    reasons: Sequence[str] = field(default_factory=list)


def flattened(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    """Nested JSON as names with dots, and their values as text."""
    for key, value in values.items():
        if isinstance(value, Mapping):
            yield from flattened(value, f"{prefix}{key}.")
        elif value is not None:
            yield f"{prefix}{key}", ", ".join(map(str, value)) if isinstance(value, list) else str(value)


def first_of(shown: int, count: int, what: str) -> str:
    """A note under a table that is cut short."""
    return f"{shown:,} of {count:,} {what} are shown." if shown < count else ""
