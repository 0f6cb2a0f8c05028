"""Stored results, read back to be compared or shown."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from steelyard.analysis.comparing.runs import Side
from steelyard.errors import InputError
from steelyard.record.record import Record
from steelyard.runs.folder import RunFolder

SCORE_FIRST = "for a file of predictions, first run: steelyard score FILE --out FOLDER"


def is_record(path: Path) -> bool:
    """Whether the file begins as a record does."""
    with path.open("rb") as file:
        return file.read(4) == b"PAR1"


def load_record(path: Path) -> Record:
    """The record in a file."""
    if not is_record(path):
        raise InputError(f"{path} is neither an --out folder nor a record; name the whole folder, or {SCORE_FIRST}")
    try:
        return Record.load(path)
    except InputError as error:  # predictions may be Parquet too
        raise InputError(f"{error}; {SCORE_FIRST}") from None


def load_folder(path: Path, wanted: Sequence[str] = ()) -> tuple[dict[str, Any], dict[str, Side]]:
    """The report of an `--out` folder, and the sets wanted; by default, all."""
    folder = RunFolder(path)
    if not folder.sets:
        raise InputError(f"{path} holds one shard; join the shards with `steelyard merge` first")
    sides = {name: Side(folder.record(name), folder.predictions(name)) for name in wanted or folder.sets}
    return folder.report(), sides
