"""A folder of checkpoints that is its own index.

Each checkpoint is a folder that holds its own entry. It gets its name by one rename, once every byte is on the disk,
and loses it by one rename before any byte goes. So no kill leaves a listed checkpoint that is not whole, and there
is no second list to fall out of step.
"""

from __future__ import annotations

import contextlib
import json
import re
import secrets
import shutil
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from steelyard.errors import InputError
from steelyard.utils import strict_json
from steelyard.utils.atomic import flush_to_disk

ENTRY = "steelyard-checkpoint.json"
FORMAT = 1
_NAME = re.compile(r"best-(\d+)")
_SCRATCH = ".steelyard-partial-"


@dataclass(frozen=True)
class Checkpoint:
    """A kept checkpoint: its folder, the watched value, when it was offered, and the report's JSON."""

    path: Path
    value: float
    epoch: int | None
    batch: int | None
    report: Any = field(repr=False)
    _watched: str = field(repr=False)
    _greater_is_better: bool | None = field(repr=False)  # as the offered report gave it
    _better: str | None = field(repr=False)  # how the run ranked it: "higher", "lower" or by a "function"
    _place: int = field(repr=False)  # how many better checkpoints there were when it was saved


def from_entry(path: Path, entry: dict[str, Any]) -> Checkpoint:
    """The checkpoint that the contents of an entry file describe. `better` and `place` are optional."""
    entry = {"better": None, "place": 0, **entry}
    rest = (entry[key] for key in ("epoch", "batch", "report", "watched", "greater_is_better", "better", "place"))
    return Checkpoint(path, float(entry["value"]), *rest)


def read_checkpoint(path: Path) -> Checkpoint:
    try:
        entry = json.loads((path / ENTRY).read_text())
        if entry["format"] != FORMAT:
            raise ValueError(f"its format is {entry['format']!r}, and this version reads {FORMAT}")
        return from_entry(path, entry)
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"cannot read {path / ENTRY} ({error}); move that checkpoint out of its folder") from error


class Shelf:
    """The checkpoints in one folder. Whatever else lies there is left alone."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def checkpoints(self) -> list[Checkpoint]:
        """Oldest first."""
        while True:
            try:
                return [read_checkpoint(path) for _, path in self._numbered() if (path / ENTRY).exists()]
            except FileNotFoundError:  # a running job dropped one just now
                continue

    def begin(self) -> Path:
        """An empty folder to save into. What a killed run left half done goes first."""
        for leftover in self.folder.glob(f"{_SCRATCH}*"):
            shutil.rmtree(leftover, ignore_errors=True)
        scratch = self._scratch()
        scratch.mkdir(parents=True)
        return scratch

    def commit(self, scratch: Path, entry: dict[str, Any]) -> Path:
        """Turn a folder from `begin` into a checkpoint."""
        if not any(path.is_file() for path in scratch.rglob("*")):
            raise InputError("save wrote no file; it is given an empty folder, and must write the checkpoint inside it")
        (scratch / ENTRY).write_text(strict_json.dumps({"format": FORMAT, **entry}))
        flush_tree(scratch)
        final = self.folder / f"best-{max((number for number, _ in self._numbered()), default=0) + 1:04d}"
        scratch.rename(final)
        flush_to_disk(self.folder)
        flush_to_disk(self.folder.parent)
        return final

    def drop(self, checkpoint: Checkpoint) -> None:
        unlisted = checkpoint.path.rename(self._scratch())
        flush_to_disk(self.folder)
        shutil.rmtree(unlisted, ignore_errors=True)

    def _scratch(self) -> Path:
        return self.folder / f"{_SCRATCH}{secrets.token_hex(6)}"

    def _numbered(self) -> list[tuple[int, Path]]:
        matches = ((_NAME.fullmatch(path.name), path) for path in self.folder.glob("best-*"))
        return sorted((int(match[1]), path) for match, path in matches if match)


def flush_tree(folder: Path) -> None:
    """Wait until everything in a folder is on the disk."""
    for path in [*folder.rglob("*"), folder]:
        # Another rank may be renaming its own files meanwhile.
        with contextlib.suppress(FileNotFoundError):
            flush_to_disk(path)
