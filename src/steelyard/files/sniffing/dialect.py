"""How delimited text is cut into cells: its separator, and whether quotes are syntax or text."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import dropwhile, islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from steelyard.errors import InputError, option
from steelyard.files import limits
from steelyard.files.part import SAMPLE_ROWS, ReadOptions
from steelyard.files.sniffing.header import known_names, usual_width
from steelyard.files.sniffing.numerals import is_number
from steelyard.files.source import Bytes, Source

ONE_COLUMN = "\x1f"  # the separator of a file that has none
BLANK = " \t\r\n\xa0"
_SAMPLE_CHARACTERS = 1 << 20
_R_CELL = r'(?:"(?:[^"\\]|\\.|"")*+"|[-+]?\d[\d.,:e+-]*+|-?Inf|NaN|NA|TRUE|FALSE)'
_R_ROW = re.compile(rf"{_R_CELL}(?: {_R_CELL})+\s*+")
STATED = re.compile(r'"?sep=(.)"?[\r\n]', re.IGNORECASE)  # a first line that tells Excel the separator


@dataclass(frozen=True)
class Dialect:
    """How a file is cut into cells. `multiline` says that some quoted cell holds a line break."""

    separator: str
    quoting: bool
    multiline: bool = False

    def rows(self, lines: Iterable[str]) -> Iterator[tuple[int, int, list[str]]]:
        """Yield the first line, last line and cells of each row that is not blank. It is too slow for whole files."""
        csv.field_size_limit(max(csv.field_size_limit(), 2**31 - 1))
        reader = csv.reader(
            lines, delimiter=self.separator, quoting=csv.QUOTE_MINIMAL if self.quoting else csv.QUOTE_NONE
        )
        last = 0
        for cells in reader:
            first, last = last + 1, reader.line_num
            if any(cell.strip(BLANK) for cell in cells):
                yield first, last, cells


def _sample_lines(source: Source) -> list[str]:
    """Return enough of the first lines to see the table's shape."""
    lines: list[str] = []
    size = 0
    for line in source.lines():
        if lines or line.strip(BLANK):
            lines.append(line)
            size += len(line)
        if len(lines) >= 4 * SAMPLE_ROWS or (size > _SAMPLE_CHARACTERS and len(lines) > 4):
            break
    return lines


def _find_separator(source: Source, options: ReadOptions) -> str:
    """Return the separator that cuts most of the first rows into the same number of cells."""
    if options.separator:
        return options.separator
    lines = _sample_lines(source)
    if lines and (stated := STATED.match(lines[0])) and stated[1].isascii() and stated[1] != '"':
        return stated[1]
    if lines and '"' not in lines[0]:  # refuse a vast table before any time goes into cutting it
        limits.check_columns((lines[0].count("\t") or lines[0].count(";") or lines[0].count(",")) + 1, source.name)
    if _is_from_r(lines):
        return " "
    fits = {}
    for separator in "\t;,|":
        readings = [_sample(lines, Dialect(separator, quoting)) for quoting in (True, False)]
        fits[separator] = max(_fit(rows, options, separator) for rows in readings)
    best = max(fits, key=fits.__getitem__)  # the first on a tie: commas are likelier than tabs to be text
    if source.suffix == ".tsv" and not fits["\t"][1] and fits[best] < (False, 1.0):
        return "\t"
    if fits[best][1]:
        return best
    return " " if _is_spaced(lines, options) else ONE_COLUMN


def _is_from_r(lines: list[str]) -> bool:
    """Return whether most lines are numbers and quoted text between spaces, as R's `write.table` writes them."""
    return (
        bool(lines) and '"' in lines[0] and 2 * sum(_R_ROW.fullmatch(line) is not None for line in lines) > len(lines)
    )


def _is_spaced(lines: list[str], options: ReadOptions) -> bool:
    """Return whether spaces cut the lines into equal rows, either of numbers or under known names."""
    rows = [line.split() for line in lines if line.strip()]
    widths = set(map(len, rows[1:]))
    if len(widths) != 1 or len(rows[-1]) < 2 or len(rows[-1]) - len(rows[0]) not in (0, 1):  # Row names have no name.
        return False
    return all(map(is_number, rows[-1])) or len(known_names(rows[0], options)) > 1


def _sample(lines: list[str], dialect: Dialect) -> list[list[str]]:
    return [cells for *_, cells in islice(dialect.rows(lines), SAMPLE_ROWS)]


def _fit(rows: list[list[str]], options: ReadOptions, separator: str) -> tuple[bool, float]:
    """Return whether the separator uncovers a header of known names, and the share of rows that it cuts alike."""
    table = list(dropwhile(lambda row: len(row) == 1, rows))
    if not table:
        return False, 0.0
    if separator == "," and len(rows[0]) == 1 and known_names(rows[0], options):
        return False, 0.0  # one named column, of sentences or of numbers with decimal commas
    width = usual_width(table)
    share = sum(len(row) == width > 1 for row in table) / len(table)
    if any(len(known_names(row[:50], options)) > 1 for row in table[:10]):
        return True, share + 0.01
    if usual_width(rows) == 1 or (share <= 0.5 and separator != "\t"):
        return False, 0.0
    return False, share + 0.25 * (separator == "\t")  # tabs are seldom text, so they win even with a bad row


def _grammar(separator: str, *, multiline: bool) -> str:
    """Return a pattern for rows in which every quote that opens a cell also closes it. Tabs allow no other quote."""
    mark = rf"\x{ord(separator):02x}"
    inner = '[^"]' if multiline else r'[^"\r\n]'
    rest = '"' if separator == "\t" else ""
    cell = rf'(?:"(?:{inner}|"")*" *|[^"{mark}\r\n][^{rest}{mark}\r\n]*)?'
    return rf"\A{cell}(?:[{mark}\r\n]{cell})*\z"


def matches(text: Bytes, pattern: str) -> bool:
    """Return whether a pattern occurs in the text. Arrow's RE2 takes linear time, and needs no copy."""
    offsets = pa.py_buffer(np.array([0, len(text)], dtype=np.int64))
    whole = pa.Array.from_buffers(pa.large_binary(), 1, [None, offsets, pa.py_buffer(text)])
    return bool(pc.match_substring_regex(whole, pattern)[0].as_py())


def find_dialect(source: Source, options: ReadOptions) -> Dialect:
    """Decide how the file is cut.

    With commas and semicolons, quotes are syntax. With tabs, they are text unless the file shows that its writer
    quoted cells, and never where that would join lines that are whole rows.
    """
    separator = _find_separator(source, options)
    plain = Dialect(separator, quoting=False)
    if options.quoting is False or not source.contains(b'"'):
        return plain
    quoted = replace(plain, quoting=True)
    text = source.text
    as_typed = options.quoting is None and (separator == "\t" or (separator == ONE_COLUMN and source.suffix != ".csv"))
    if all(matches(block, _grammar(separator, multiline=False)) for block in source.block_texts() if b'"' in block):
        return plain if as_typed and not _writer_quotes(source, plain) and _is_rectangle(source, plain) else quoted
    if matches(text, _grammar(separator, multiline=True)):
        return plain if as_typed and _is_rectangle(source, plain) else replace(quoted, multiline=True)
    # R and Spark write a quote in a cell as \". Only Spark doubles a backslash, so that a pair of them is ambiguous.
    if source.contains(b'\\"') and not source.contains(b"\\\\"):
        doubled = bytes(text).replace(b'\\"', b'""')
        if matches(doubled, _grammar(separator, multiline=True)):
            source.text = doubled
            return find_dialect(source, options)
    if as_typed:
        return plain
    raise _bad_quote(source, separator)


def _writer_quotes(source: Source, plain: Dialect) -> bool:
    """Return whether the writer quoted cells, as a doubled quote, or quotes in the header or around a tab, show."""
    first = next(plain.rows(source.lines()), (0, 0, []))[2]
    if source.contains(b'""') or any(cell.startswith('"') for cell in first):
        return True
    lines = _sample_lines(source)
    widths = [set(map(len, _sample(lines, replace(plain, quoting=quoting)))) - {1} for quoting in (True, False)]
    return len(widths[0]) < len(widths[1])


def _is_rectangle(source: Source, plain: Dialect) -> bool:
    """Return whether every line with a quote is, by itself, a row of the usual width."""
    width = usual_width(_sample(_sample_lines(source), plain) or [[]])
    return all(line.count(plain.separator) + 1 == width for line in source.lines() if '"' in line)


def _bad_quote(source: Source, separator: str) -> InputError:
    mark = re.escape(separator).encode()
    rest = b'"' if separator == "\t" else b""
    good = re.compile(rb'(?:(?:"(?:[^"]++|"")*+" *+|[^"%b\r\n][^%b%b\r\n]*+)?+[%b\r\n])*+' % (mark, rest, mark, mark))
    found = good.match(source.text)
    at = found.end() if found else 0
    content = re.split(r"[\r\n]", str(source.text[at : at + 60], "utf-8", "ignore"))[0]
    return InputError(
        f"{source.name}, line {source.line_at(at)}: the quotes of the cell that starts {content!r} do not close at its "
        f"end; double the quotes inside it, or pass {option('quoting', False)} if they are ordinary text in this file"
    )
