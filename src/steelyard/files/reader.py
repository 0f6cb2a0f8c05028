"""Opening tables: which format a file has, by its content first and its suffix second."""

from __future__ import annotations

import importlib
import re
from collections.abc import Callable, Iterable
from dataclasses import replace

import pyarrow as pa

from steelyard.errors import InputError, option
from steelyard.files.formats import nemo
from steelyard.files.part import Part, ReadOptions
from steelyard.files.sets import Paths, open_sources
from steelyard.files.source import Source, table_source
from steelyard.files.store import Store
from steelyard.files.table import Table

_JSON_START = re.compile(rb'\s*+(?:\{\s*+"|\[\s*+(?:\{\s*+"|\[))')
_ARROW_START = re.compile(rb"ARROW1\0|FEA1\0|\xff{4}")
_TABLE_SUFFIXES = (".csv", ".tsv", ".json", ".jsonl", ".ndjson")
_BINARY_FORMATS = ("memory", "parquet", "arrow", "archives", "numpy_arrays")
_SEPARATORS = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "space": " "}
_UNSUPPORTED = {
    **dict.fromkeys(
        (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05"),
        "a pickle, which is never loaded; save the table as CSV, Parquet or npz",
    ),
    b"\xd0\xcf\x11\xe0": "an old or encrypted Excel file; save it as xlsx or CSV",
    b"\xfd7zXZ": "packed with xz; unpack it, or use gzip, zstd or bz2",
    b"version https://git-lfs": "a Git LFS pointer, not the data; run `git lfs pull`",
}

# The first row that recognises a file reads it. Modules load at first use: most runs need only one.
_FORMATS: dict[str, Callable[[Source], bool]] = {
    "memory": lambda source: source.table is not None,
    "parquet": lambda source: source.data[:4] == b"PAR1" or source.suffix == ".parquet",
    "arrow": lambda source: _ARROW_START.match(source.data) is not None or source.suffix in (".arrow", ".feather"),
    "archives": lambda source: source.data[:4] == b"PK\x03\x04" or source.suffix in (".xlsx", ".npz"),
    "numpy_arrays": lambda source: source.data[:6] == b"\x93NUMPY",
    "json_rows": lambda source: (
        source.suffix in (".json", ".jsonl", ".ndjson")
        or (source.suffix not in (".csv", ".tsv") and _JSON_START.match(source.text) is not None)
    ),
    "nemo": nemo.is_nemo,
    "delimited": lambda source: True,
}


def format_of(source: Source) -> str:
    """Return the module in `formats` that reads a file."""
    for start, what in _UNSUPPORTED.items():
        if source.data[: len(start)] == start:
            raise InputError(f"{source.name} is {what}")
    return next(name for name, recognises in _FORMATS.items() if recognises(source))


def is_table(source: Source) -> bool:
    """Return whether a file is a table by its suffix or its binary format, where it might also be plain text."""
    return source.suffix in _TABLE_SUFFIXES or format_of(source) in _BINARY_FORMATS


def _read_part(source: Source, options: ReadOptions) -> Part:
    part: Part = importlib.import_module(f"steelyard.files.formats.{format_of(source)}").read(source, options)
    part.notation = replace(part.notation, mark=options.decimal)
    return part


def read_table(
    paths: Paths | pa.Table,
    *,
    header: bool | None = None,
    quoting: bool | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    names: Iterable[str | int] = (),
) -> Table:
    """Read a file, several shards, a folder of them, or an Arrow table as one table. `-` is standard input.

    The formats are CSV, TSV, JSON Lines, JSON, Parquet, Arrow, xlsx, npz and NeMo's two lines, each also in gzip, zstd
    or bz2. What is left at None is found from the content. `names` are columns that the caller is going to ask for,
    which helps to find the header. Blank rows are not examples; nor, with a warning, are lines above the header.
    """
    if separator is not None:
        separator = _SEPARATORS.get(separator.lower(), separator)
        if len(separator) != 1 or not separator.isascii() or separator in '"\r\n\0':
            raise InputError(f"{option('separator', separator)}: give one character, or tab, comma, semicolon or space")
    decimal = {"point": ".", "comma": ","}.get(decimal or "", decimal)
    if decimal not in (None, ".", ","):
        raise InputError(f"{option('decimal', decimal)}: give point or comma")
    options = ReadOptions(header, quoting, separator, decimal, sheet, tuple(map(str, names)))
    sources = [table_source("the table", paths)] if isinstance(paths, pa.Table) else open_sources(paths, encoding)
    first = _read_part(sources[0], options)
    # A short shard shows little by itself, so the first one's names help to find its header.
    options = replace(options, names=(*options.names, *filter(None, first.names)))
    return Table(Store([first, *(_read_part(source, options) for source in sources[1:])]))
