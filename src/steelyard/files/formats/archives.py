"""Zip archives, whose members tell a workbook from a set of arrays."""

from __future__ import annotations

import io
import zipfile

from steelyard.errors import InputError
from steelyard.files import limits
from steelyard.files.formats.damage import reading
from steelyard.files.formats.numpy_arrays import read_npz
from steelyard.files.formats.workbook import read_workbook
from steelyard.files.part import Part, ReadOptions
from steelyard.files.source import Source


def read(source: Source, options: ReadOptions) -> Part:
    """Return the table in an xlsx or npz file."""
    with reading(source, "xlsx or npz"):
        archive = zipfile.ZipFile(io.BytesIO(source.data))
    limits.check_unpacked(sum(member.file_size for member in archive.infolist()), source.name)
    members = archive.namelist()
    if members and all(member.endswith(".npy") for member in members):
        return read_npz(source, archive)
    if any(member.startswith("xl/") for member in members):
        return read_workbook(source, options, archive)
    if "content.xml" in members or "Index/Document.iwa" in members:
        raise InputError(f"{source.name} is a LibreOffice or Numbers file; save it as xlsx or CSV")
    if any(member.endswith("data.pkl") for member in members):
        raise InputError(f"{source.name} is torch's pickle, which is never loaded; save the arrays with numpy.savez")
    raise InputError(f"{source.name} is a zip archive, but not xlsx or npz; unpack it first")
