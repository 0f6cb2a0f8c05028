"""Images and clips of sound: those in a folder, and those that a table names by path or holds as bytes."""

from __future__ import annotations

import glob
import hashlib
import itertools
import os
import tempfile
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

import pyarrow as pa

from steelyard.arrays import Array
from steelyard.errors import InputError, option
from steelyard.files.column import Column
from steelyard.files.finder import find_column, missing_column, only_one
from steelyard.files.formats import damage
from steelyard.files.reader import read_table
from steelyard.files.sets import File
from steelyard.files.table import Table

# Any other file in a folder is taken for an example, so that one of an unknown format is an error and is not lost.
_NOTES = {
    *(".txt", ".md", ".html", ".json", ".jsonl", ".csv", ".tsv", ".xlsx", ".parquet", ".xml", ".xmp", ".yaml", ".yml"),
    *(".db", ".ini", ".identifier", ".py", ".ipynb", ".sh", ".zip", ".tar", ".gz"),
}
_SYSTEM_FOLDERS = {"__MACOSX", "@eaDir"}
_PATH_NAMES = ("file", "file_name", "filename", "path", "file_path", "filepath")
_MOST_BYTES = 1 << 30
_ROWS_READ_AT_ONCE = 4


@dataclass(frozen=True)
class MediaKind:
    """A kind of file that a task takes as its examples.

    Attributes:
        noun: what messages call one.
        role: the option that names their column.
        names: the usual names of that column, beside those of any column of paths.
        suffixes: the suffixes by which such files are recognised.
    """

    noun: str
    role: str
    names: Sequence[str]
    suffixes: Collection[str]

    def is_one(self, path: str | Path) -> bool:
        """Return whether a path has the suffix of such a file."""
        return Path(path).suffix.lower() in self.suffixes

    def table_for(self, file: File) -> File:
        """Return the table that labels a folder in the hub's layout for such files. Anything else stands for itself."""
        if not isinstance(file, str | os.PathLike):
            return file
        path = Path(file)
        if self.is_one(path) and path.is_file():
            raise InputError(f"{path} is a single {self.noun}; give its folder, or a table of paths")
        tables = (path / f"metadata.{suffix}" for suffix in ("csv", "jsonl", "parquet"))
        return next((table for table in tables if table.is_file() and read_table([table]).find("file_name")), path)

    def read_table(self, files: Sequence[File], **reading: Any) -> Table:
        """Read a table of such files. A first row that names one is no header."""
        table = read_table(files, **reading)
        if reading.get("header") is None and any(map(self.is_one, table.names)):
            return read_table(files, **{**reading, "header": False})
        return table

    def find_column(self, table: Table, asked: str | int | None) -> Column:
        """Return the column of the files, by its name or else by what it holds.

        The hub stores them as the fields `bytes` and `path` of one column.
        """
        names = (*self.names, *_PATH_NAMES) if asked is None else [str(asked)]
        column = table.find(*(f"{name}.bytes" for name in names))
        column = column or find_column(table, self.role, asked, preferred=names, usual=False)
        column = column or only_one([each for each in table.columns if each.name.endswith(".bytes")], self.role)
        column = column or only_one([each for each in table.columns if self._holds_paths(each)], self.role)
        if column is None and len(table.columns) > 1:
            raise missing_column(table, self.role, f"the {self.noun}s")
        return column or table.column(1)

    def _holds_paths(self, column: Column) -> bool:
        return any(isinstance(cell, str) and self.is_one(cell.strip()) for cell in column.peek())

    def in_column(self, column: Column) -> Iterator[tuple[Path | bytes, str]]:
        """Yield each row's file and its name. A path is relative to the folder of the table that names it."""
        for part in column.table.store.parts:
            folder = Path(part.source.name).parent if part.source.table is None else Path()
            for row, (data, path) in enumerate(_cells_of(part, column)):
                if isinstance(data, bytes):
                    place = f"{part.source.name}, {part.place(row)}"
                    yield data, f"{path} ({place})" if path else place
                elif path := str(data or path or "").strip():
                    yield folder / Path(path.replace("\\", "/")).expanduser(), path
                else:
                    place = f"{part.source.name}, {part.place(row)}"
                    raise InputError(f"{place} has no {self.noun}; give one, or remove the row")

    def folder_has_no_columns(self, folder: File) -> InputError:
        """Return the error for an option that names a column of a folder of such files."""
        return InputError(
            f"{folder} is a folder of {self.noun}s, which has no columns; leave out {option(self.role)}, "
            f"{option('target')} and {option('by')}, or give a table of the {self.noun}s' paths"
        )

    def check_exists(self, path: Path) -> None:
        """Refuse a path that leads to no file."""
        if not os.path.isfile(path):  # noqa: PTH113 (it takes any text without raising)
            raise InputError(
                f"the {self.noun} {path} does not exist; restore it, or take it out of the set. A table's column of "
                f"{self.noun}s ({option(self.role)}) must hold whole file names, relative to the table's folder"
            )


@dataclass
class MediaFiles:
    """Where the bytes of a set's files lie: in files of their own, or in a temporary file if a table held them."""

    kind: MediaKind
    names: list[str] = field(default_factory=list)
    _places: list[Path | tuple[int, int]] = field(default_factory=list)
    _spool: IO[bytes] = field(default_factory=tempfile.TemporaryFile)

    def index(self, files: Iterable[tuple[Path | bytes, str]]) -> pa.Table:
        """Take files with their names, and return a table of those names and the hashes of their bytes."""
        shown: list[str] = []
        hashes: list[str] = []
        for file, name in files:
            if isinstance(file, Path):
                self._places.append(file)
            else:
                self._places.append((self._spool.seek(0, os.SEEK_END), self._spool.write(file)))
            self.names.append(str(file) if isinstance(file, Path) else name)
            shown.append(name.encode(errors="replace").decode())  # A file's name need not be valid text.
            hashes.append(hashlib.sha256(self.bytes_of(len(hashes))).hexdigest())
        return pa.table({"text": pa.array(shown, pa.string()), "sha256": pa.array(hashes, pa.string())})

    def take(self, indices: Array) -> pa.Table:
        """Return the names and the undecoded bytes of these files."""
        names = [self.names[index].encode(errors="replace").decode() for index in indices]
        return pa.table({"name": names, "bytes": pa.array(map(self.bytes_of, indices), pa.large_binary())})

    def bytes_of(self, index: int) -> bytes:
        """Return the undecoded bytes of one file."""
        place, noun = self._places[index], self.kind.noun
        if isinstance(place, tuple):
            self._spool.seek(place[0])
            return self._spool.read(place[1])
        self.kind.check_exists(place)
        if place.stat().st_size > _MOST_BYTES:
            raise InputError(f"the {noun} {place} is too large, with over {_MOST_BYTES:,} bytes; make it smaller")
        try:
            return place.read_bytes()
        except OSError as error:
            raise InputError(f"the {noun} {place} cannot be read ({error.strerror}); check its permissions") from None


def hash_of_set(examples: pa.Table) -> str:
    """Return a hash of a table that `MediaFiles.index` began, which does not depend on the files' names."""
    content = repr([column.to_pylist() for column in examples.drop_columns("text").columns])
    return hashlib.sha256(content.encode()).hexdigest()


def files_in(folder: Path) -> Iterator[Path]:
    """Yield the files below a folder that may be examples, relative to it. Links are followed; hidden files are not."""
    for path in map(Path, glob.iglob("**", root_dir=folder, recursive=True)):  # noqa: PTH207
        is_note = path.suffix.lower() in _NOTES or path.name.upper() in ("README", "LICENSE")
        if not (is_note or _SYSTEM_FOLDERS.intersection(path.parts) or (folder / path).is_dir()):
            yield path


def _cells_of(part: Any, column: Column) -> Iterator[tuple[Any, Any]]:
    """Yield each cell of a column in one file, with the `path` that the hub stores beside a file's bytes."""
    name, source = column.name.removesuffix(".bytes"), part.source
    if source.name.lower().endswith(".parquet") and source.table is None:
        import pyarrow.parquet as pq

        # The table's own reader would hold the whole column, so Parquet is streamed from the disk.
        with damage.reading(source, "Parquet", pa.ArrowException):
            file = pq.ParquetFile(source.name, buffer_size=1 << 20, pre_buffer=False)
            for batch in file.iter_batches(_ROWS_READ_AT_ONCE, columns=[name], use_threads=False):
                for cell in batch.column(0).to_pylist():
                    yield (cell.get("bytes"), cell.get("path")) if isinstance(cell, dict) else (cell, None)
        return
    indices = [column.table.store.index_in(part, column.index), part.index_of(f"{name}.path")]
    found = part.fetch({index: "text" for index in indices if index is not None})
    cells = ((cell.as_py() for cell in found[index]) if index in found else itertools.repeat(None) for index in indices)
    yield from zip(*cells, strict=False)
