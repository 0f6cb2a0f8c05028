"""Stored results, read back to be compared or shown."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from steelyard.analysis.comparing.runs import Side
from steelyard.core.record import Record
from steelyard.errors import InputError
from steelyard.files.run_folder import RunFolder

SCORE_FIRST = "for a file of predictions, first run: steelyard score FILE --out FOLDER"


def load_record(path: Path) -> Record:
    """The record in a file."""
    try:
        return Record.load(path)
    except InputError as error:
        raise InputError(f"{error}; {SCORE_FIRST}") from None


def load_folder(path: Path, wanted: Sequence[str] = ()) -> tuple[dict[str, Any], dict[str, Side]]:
    """The report of an `--out` folder, and the sets wanted; by default, all."""
    folder = RunFolder(path)
    if not folder.sets:
        raise InputError(f"{path} holds one shard; join the shards with `steelyard merge` first")
    sides = {name: Side(folder.record(name), folder.predictions(name)) for name in wanted or folder.sets}
    return folder.report(), sides
