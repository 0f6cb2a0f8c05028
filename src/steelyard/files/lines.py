"""Plain text with one example a line, as translations and transcripts are kept."""

from __future__ import annotations

from collections.abc import Sequence

from steelyard.errors import InputError
from steelyard.files.source import Source


def read_lines(source: Source) -> list[str]:
    """Return every line, the empty ones too, without white space at its end.

    A stray CR within a line is white space, as for `wc -l` and sacreBLEU. It ends lines only in a file with no LF.
    """
    text = b"".join(source.block_texts()).decode()  # the blocks hold each line to the limit on its length
    end = "\n" if "\n" in text else "\r"
    return [line.rstrip() for line in text.removesuffix(end).split(end)]


def split_ids(lines: Sequence[str], *, last: bool = False) -> tuple[list[str], list[str]]:
    """Return each line's first word, as Kaldi places its ids, or its `last`, as sclite does; and the rest of each."""
    parts = [line.rsplit(None, 1)[::-1] if last else line.split(None, 1) for line in lines]
    return ["".join(own[:1]) for own in parts], ["".join(own[1:]) for own in parts]


def lines_by_id(file: str, lines: Sequence[str], *, last: bool = False) -> dict[str, tuple[int, str]]:
    """Return the line number and the text of each id. A blank line has none, and is no example."""
    found: dict[str, tuple[int, str]] = {}
    for number, (name, text) in enumerate(zip(*split_ids(lines, last=last), strict=True), 1):
        if name and (earlier := found.setdefault(name, (number, text))[0]) != number:
            raise InputError(f"{file}, line {number}: the id {name[:60]!r} is at line {earlier} too; keep one")
    if not found:
        raise InputError(f"{file} has no line with an id; check what wrote it")
    return found
