"""The two formats that are zip archives, xlsx workbooks and NumPy's npz, and NumPy's single arrays."""

from __future__ import annotations

import io
import math
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from tokenize import TokenError
from typing import IO, Any

import numpy as np
import pyarrow as pa

from steelyard.errors import InputError, suggest
from steelyard.files import limits
from steelyard.files.header import SAMPLE_ROWS, find_heading, totals_warning
from steelyard.files.names import name_key
from steelyard.files.part import Cells, HeldPart, Layout, Part
from steelyard.files.source import Source

_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError)
_CELL_REFERENCE = re.compile(rb"""\sr=["']([A-Za-z]{1,7})(\d{1,10})["']""")
_CELL_BYTES = 32  # what the workbook reader holds for each cell of a sheet's rectangle, empty or not


@contextmanager
def _reading(source: Source, kind: str, *errors: type[BaseException]) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except _DAMAGE + errors as error:
        raise InputError(f"{source.name}: cannot be read as {kind} ({error})") from None


def read(source: Source, layout: Layout) -> Part:
    """The table in a zip archive that is a workbook or a set of arrays."""
    with _reading(source, "xlsx or npz"):
        archive = zipfile.ZipFile(io.BytesIO(source.data))
    limits.check_unpacked(sum(member.file_size for member in archive.infolist()), source.name)
    members = archive.namelist()
    if members and all(member.endswith(".npy") for member in members):

        def column(index: int) -> Cells:
            with _reading(source, "npz"), archive.open(members[index]) as file:
                return _cells(_array(file, source), f"{source.name}, {members[index]}")

        return HeldPart(source, [member.removesuffix(".npy") for member in members], cache(column))
    if not any(member.startswith("xl/") for member in members):
        raise InputError(f"{source.name} is a zip archive, but not xlsx or npz; unpack it first")
    return _read_workbook(source, layout, archive)


def read_array(source: Source, layout: Layout) -> Part:
    """One `.npy` array, as a table of one column."""
    cells = _cells(_array(io.BytesIO(source.data), source), source.name)
    return HeldPart(source, [""], lambda _: cells)


def _array(file: IO[bytes], source: Source) -> Any:
    with _reading(source, "a NumPy array of numbers or text", SyntaxError, TokenError, TypeError):
        old = np.lib.format.read_magic(file) == (1, 0)
        shape, _, dtype = (np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0)(file)
        limits.check_unpacked(math.prod(max(side, 1) for side in shape) * max(dtype.itemsize, 1), source.name)
        if dtype.hasobject:
            raise InputError(
                f"{source.name} holds Python objects, which only pickle could load, and that is never done; "
                "save the array with .astype(str) or .astype(float)"
            )
        file.seek(0)
        return np.lib.format.read_array(file, allow_pickle=False)


def _cells(array: Any, where: str) -> Cells:
    if array.dtype.kind not in "biufUS":
        raise InputError(f"{where}: values of type {array.dtype} are neither numbers nor text")
    array = np.atleast_1d(array[:, 0] if array.shape[1:] == (1,) else array)
    if array.dtype.kind == "f" and array.dtype.itemsize not in (4, 8):
        array = array.astype(np.float64)
    cells = pa.array(array.astype(array.dtype.newbyteorder("="), copy=False).ravel())
    for axis in range(array.ndim - 1, 0, -1):
        offsets = np.arange(math.prod(array.shape[:axis]) + 1) * array.shape[axis]
        cells = pa.LargeListArray.from_arrays(offsets, cells)
    return cells


def _check_sheets(source: Source, archive: zipfile.ZipFile) -> None:
    """Refuse a sheet whose rectangle would not fit in memory, and warn of errors, which the reader makes empty."""
    for member in archive.namelist():
        if "worksheets/" in member:
            letters, rows = set(), 0
            with archive.open(member) as file:
                while piece := file.read(1 << 22):
                    piece += file.readline(4096)
                    if b' t="e"' in piece:
                        source.warnings.append(f"{source.name} has cells with errors such as #N/A; they read as empty")
                    found = _CELL_REFERENCE.findall(piece)
                    letters |= {column.upper() for column, _ in found}
                    rows = max([rows, *(int(row) for _, row in found)])
            last = max(letters, key=lambda column: (len(column), column), default=b"")
            columns = sum((letter - 64) * 26**power for power, letter in enumerate(reversed(last)))
            limits.check_unpacked(rows * columns * _CELL_BYTES, source.name)


def _spell(value: object) -> str:
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e18:
        return str(int(value))
    return str(value)


def _read_workbook(source: Source, layout: Layout, archive: zipfile.ZipFile) -> Part:
    import python_calamine as calamine

    with _reading(source, "xlsx", calamine.CalamineError):
        _check_sheets(source, archive)
        book = calamine.CalamineWorkbook.from_filelike(io.BytesIO(source.data))
        names = [
            sheet.name
            for sheet in book.sheets_metadata
            if sheet.typ == calamine.SheetTypeEnum.WorkSheet
            and (layout.sheet or sheet.visible == calamine.SheetVisibleEnum.Visible)
        ]
        if layout.sheet:
            chosen = [name for name in names if name_key(name) == name_key(layout.sheet)]
            if not chosen:
                raise InputError(f"{source.name} has no sheet {layout.sheet!r}; {suggest(layout.sheet, names)}")
            names = chosen[:1]
        sheets = [sheet for sheet in map(book.get_sheet_by_name, names) if sheet.start is not None]
        tables = [sheet for sheet in sheets if sheet.height > 1 and sheet.width > 1] or sheets  # not a sheet of notes
        if len(tables) > 1:
            raise InputError(f"{source.name} has the sheets {[sheet.name for sheet in tables]}; choose with --sheet")
        grid = [list(map(_spell, row)) for row in tables[0].to_python(skip_empty_area=False)] if tables else []
    numbers = [number for number, row in enumerate(grid, 1) if any(map(str.strip, row))]
    if not numbers:
        raise InputError(f"{source.name} is empty")
    rows = [grid[number - 1] for number in numbers]
    heading = find_heading(rows[:SAMPLE_ROWS], layout)
    if heading.start > 1:
        source.warnings.append(
            f"{source.name}: the header is in row {numbers[heading.start - 1]}; what stands above it is not data"
        )
    source.warnings += totals_warning(source.name, rows[-1])
    part = HeldPart(
        source,
        heading.names,
        lambda at: pa.array([row[at] for row in rows[heading.start :]], pa.large_string()),
        lambda row: f"sheet {tables[0].name!r}, row {numbers[heading.start + row]}",
    )
    part.doubt = heading.doubt
    return part
