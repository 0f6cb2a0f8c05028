"""Documents as plain text, and the base class that gives a result its `__repr__` and its form in a notebook."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator

from steelyard.render.blocks import Block, Document, TableBlock, TextBlock
from steelyard.utils.escaping import escape_controls


class Displayable:
    """A result that prints well and shows as tables in a notebook. A subclass lays it out in `to_document`."""

    def to_document(self) -> Document:
        """Return the result laid out in blocks."""
        raise NotImplementedError

    def __repr__(self) -> str:
        return to_text(self.to_document())

    def _repr_html_(self) -> str:
        from steelyard.render.templates import fill_template

        return fill_template("notebook.html", document=self.to_document())


def to_text(document: Document) -> str:
    """Return a document as plain text, with its verdict first."""
    lines = [document.headline, *_indented([*document.reasons, *document.advice]), *document.subtitle]
    for section in document.sections:
        body = [line for block in section.shown for line in _block_lines(block)]
        lines += [section.title, *_indented(body)] if section.title else body
    lines += _indented(f"note: {warning}" for warning in document.warnings)
    return escape_controls("\n".join(filter(None, lines)))


def _indented(lines: Iterable[str]) -> list[str]:
    return [f"  {line}" for line in lines]


def _block_lines(block: Block) -> Iterator[str]:
    if isinstance(block, TextBlock):
        yield from block.lines
    elif isinstance(block, TableBlock):
        yield from filter(None, [block.title, *_table_lines(block), block.note])


def _table_lines(table: TableBlock) -> list[str]:
    """Return a table's lines in aligned columns. A row takes as many lines as its tallest cell."""
    lines: list[tuple[str, ...]] = []
    for row in [table.headers, *table.rows]:
        lines += itertools.zip_longest(*(escape_controls(cell).split("\n") for cell in row), fillvalue="")
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return ["  ".join(map(str.ljust, line, widths)).rstrip() for line in lines]
