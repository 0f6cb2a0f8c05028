"""A folder of checkpoints, which needs no separate index.

Each checkpoint is a folder with a file of metadata in it. It is written under a hidden name, flushed to the disk, and
then renamed. It is also renamed before it is deleted. So a killed process never leaves an incomplete checkpoint under
a checkpoint's name.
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

METADATA_FILE = "steelyard-checkpoint.json"
FORMAT = 1
_NAME = re.compile(r"best-(\d+)")
_SCRATCH = ".steelyard-partial-"


@dataclass(frozen=True)
class Checkpoint:
    """A kept checkpoint: its folder, the monitored value, when it was offered, and the report's JSON.

    Attributes:
        monitor: the metric and the set for which it was kept.
        greater_is_better: the direction that the offered report gave, if any.
        ranked_by: "higher", "lower" or "function", for how the run ranked it. Older checkpoints have None.
        place: how many better checkpoints there were when it was saved.
    """

    path: Path
    value: float
    epoch: int | None
    batch: int | None
    report: Any = field(repr=False)
    monitor: str = field(repr=False)
    greater_is_better: bool | None = field(repr=False)
    ranked_by: str | None = field(repr=False)
    place: int = field(repr=False)


def from_metadata(path: Path, metadata: dict[str, Any]) -> Checkpoint:
    """Return the checkpoint that the contents of a metadata file describe."""
    required = (metadata[key] for key in ("epoch", "batch", "report", "watched", "greater_is_better"))
    epoch, batch, report, monitor, greater_is_better = required
    ranking = metadata.get("better"), metadata.get("place", 0)
    return Checkpoint(path, float(metadata["value"]), epoch, batch, report, monitor, greater_is_better, *ranking)


def read_checkpoint(path: Path) -> Checkpoint:
    """Return the checkpoint in a folder, or raise `InputError` if its metadata is damaged."""
    file = path / METADATA_FILE
    try:
        metadata = json.loads(file.read_text())
        if metadata["format"] != FORMAT:
            raise ValueError(f"its format is {metadata['format']!r}, and this version reads {FORMAT}")
        return from_metadata(path, metadata)
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"cannot read {file} ({error}); move that checkpoint out of its folder") from error


class CheckpointFolder:
    """The checkpoints in one folder. Whatever else lies there is left alone."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def checkpoints(self) -> list[Checkpoint]:
        """Return the checkpoints, oldest first."""
        while True:
            try:
                return [read_checkpoint(path) for _, path in self._numbered() if (path / METADATA_FILE).exists()]
            except FileNotFoundError:  # a running job deleted one just now
                continue

    def create_scratch(self) -> Path:
        """Delete what a killed run left unfinished, and return a new, empty folder to save into."""
        for leftover in self.folder.glob(f"{_SCRATCH}*"):
            shutil.rmtree(leftover, ignore_errors=True)
        scratch = self._scratch()
        scratch.mkdir(parents=True)
        return scratch

    def commit(self, scratch: Path, metadata: dict[str, Any]) -> Path:
        """Turn a folder from `create_scratch` into a checkpoint, and return its path."""
        if not any(path.is_file() for path in scratch.rglob("*")):
            raise InputError("save wrote no file; it is given an empty folder, and must write the checkpoint inside it")
        (scratch / METADATA_FILE).write_text(strict_json.dumps({"format": FORMAT, **metadata}))
        flush_tree(scratch)
        final = self.folder / f"best-{max((number for number, _ in self._numbered()), default=0) + 1:04d}"
        scratch.rename(final)
        flush_to_disk(self.folder)
        flush_to_disk(self.folder.parent)
        return final

    def delete(self, checkpoint: Checkpoint) -> None:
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
