"""NumPy's files: one array as a table of one column, and the arrays of an npz archive as a column each."""

from __future__ import annotations

import io
import math
import zipfile
from functools import cache
from tokenize import TokenError
from typing import IO, Any

import numpy as np
import pyarrow as pa

from steelyard.errors import InputError
from steelyard.files import limits
from steelyard.files.cells import Cells
from steelyard.files.formats.damage import reading
from steelyard.files.part import LazyPart, Part, ReadOptions
from steelyard.files.source import Source


def read(source: Source, options: ReadOptions) -> Part:
    """Return the table in an `.npy` file."""
    cells = _cells(_array(io.BytesIO(source.data), source), source.name)
    return LazyPart(source, [""], lambda _: cells)


def read_npz(source: Source, archive: zipfile.ZipFile) -> Part:
    """Return the table in an archive of `.npy` files."""
    members = archive.namelist()

    def column(index: int) -> Cells:
        with reading(source, "npz"), archive.open(members[index]) as file:
            return _cells(_array(file, source), f"{source.name}, {members[index]}")

    return LazyPart(source, [member.removesuffix(".npy") for member in members], cache(column))


def _array(file: IO[bytes], source: Source) -> Any:
    with reading(source, "a NumPy array of numbers or text", SyntaxError, TokenError, TypeError):
        old = np.lib.format.read_magic(file) == (1, 0)
        read_header: Any = np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0
        shape, _, dtype = read_header(file)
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
        raise InputError(f"{where}: values of type {array.dtype} are neither numbers nor text; save them as one")
    array = np.atleast_1d(array[:, 0] if array.shape[1:] == (1,) else array)
    if array.dtype.kind == "f" and array.dtype.itemsize not in (4, 8):
        array = array.astype(np.float64)
    cells = pa.array(array.astype(array.dtype.newbyteorder("="), copy=False).ravel())
    for axis in range(array.ndim - 1, 0, -1):
        offsets = np.arange(math.prod(array.shape[:axis]) + 1) * array.shape[axis]
        cells = pa.LargeListArray.from_arrays(offsets, cells)
    return cells
