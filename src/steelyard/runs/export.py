"""Writing users' text so that it stays text: file names that stay in their folder, CSV that no spreadsheet runs."""

from __future__ import annotations

import hashlib
import json
import re
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from steelyard.files.cells import Cells, is_text
from steelyard.utils.escaping import escape_controls

_DEVICES = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\.|$)", re.IGNORECASE)  # Windows opens these in any folder
_FORMULA = r"^[\s\p{Z}]*[=+\-@＝＋－＠]|^[\t\r]"  # noqa: RUF001
_NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
_CONTROL = r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x{84}\x{86}-\x{9f}]"


def safe_name(name: str) -> str:
    """Return a name as one harmless file name. One that had to change ends in a hash, so that it stays distinct.

    >>> safe_name("dev"), safe_name("../dev")[:4]
    ('dev', 'dev-')
    """
    safe = re.sub(r"[^\w.\-]+", "_", name).strip("._-")
    if safe == name and 0 < len(name.encode()) <= 200 and not _DEVICES.match(name):
        return name
    digest = hashlib.sha256(name.encode(errors="backslashreplace")).hexdigest()[:8]
    short = safe.replace(".", "_").encode()[:120].decode(errors="ignore")
    return f"{short or 'set'}-{digest}"


def escape_formulas(text: Cells) -> Cells:
    """Put an apostrophe before each string that a spreadsheet would take for a formula, and escape controls."""
    if pc.any(active := pc.match_substring_regex(text, _CONTROL)).as_py():
        spelled = pa.array([cell and escape_controls(cell) for cell in text.to_pylist()], text.type)
        text = pc.if_else(active, spelled, text)
    risky = pc.and_not(pc.match_substring_regex(text, _FORMULA), pc.match_substring_regex(text, _NUMBER))
    return pc.if_else(risky, pc.utf8_replace_slice(text, 0, 0, "'"), text)


def _for_csv(cells: Cells) -> Cells:
    if pa.types.is_dictionary(cells.type):
        return _for_csv(cells.dictionary).take(cells.indices)
    if pa.types.is_nested(cells.type):
        cells = pa.array([json.dumps(cell, ensure_ascii=False, default=str) for cell in cells.to_pylist()], pa.string())
    return escape_formulas(cells) if is_text(cells) else cells


def _is_binary(kind: pa.DataType) -> bool:
    return bool(pa.types.is_binary(kind) or pa.types.is_large_binary(kind))


def write_csv(table: Cells, path: Path) -> None:
    """Write an Arrow table for spreadsheets, in UTF-8. Lists become JSON text, and images are left out."""
    table = table.select([at for at, field in enumerate(table.schema) if not _is_binary(field.type)])
    names = escape_formulas(pa.array(table.column_names, pa.string())).to_pylist()
    empty = pa.RecordBatch.from_pylist([], schema=table.schema)
    with path.open("wb") as file:
        for at, batch in enumerate(table.to_batches(max_chunksize=1 << 16) or [empty]):
            rows = pa.record_batch(list(map(_for_csv, batch.columns)), names=names)
            arrow_csv.write_csv(rows, file, arrow_csv.WriteOptions(include_header=at == 0))
