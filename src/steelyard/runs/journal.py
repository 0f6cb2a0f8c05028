"""The journal: the finished batches on disk, from which a run that broke off resumes."""

from __future__ import annotations

import contextlib
import hashlib
import itertools
import secrets
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from steelyard.record.columns import Table, from_column, to_column
from steelyard.runs.checked_tables import read_checked, table_to_parquet
from steelyard.runs.folder import RunWriter
from steelyard.utils import strict_json
from steelyard.utils.atomic import atomic_write

OUTPUTS_FILE = "outputs.parquet"
_SAVE_SECONDS = 2.0
_INDEX, _KEY, _HARDWARE = "batch.index", "batch.key", "batch.hardware"


@dataclass(frozen=True)
class FinishedBatch:
    """A batch's outputs, one row an item, with the key that it is saved under and the hardware that it ran on."""

    key: str
    outputs: Table
    hardware: str


def _join(batches: Sequence[FinishedBatch]) -> Table:
    """Return the batches' rows as one table, with columns that say which batch each row is from."""
    index = to_column(np.arange(len(batches)).repeat([len(batch.outputs) for batch in batches]))
    table = pa.concat_tables(batch.outputs for batch in batches) if batches else pa.table({"none": index})
    keys, hardware = [batch.key for batch in batches], [batch.hardware for batch in batches]
    for name, values in ((_KEY, keys), (_HARDWARE, hardware)):
        table = table.append_column(name, pa.array(values, pa.string()).take(index))
    return table.append_column(_INDEX, index)


def read_batches(path: Path) -> tuple[list[FinishedBatch], Any]:
    """Return the batches in a part or in a finished run's outputs, and the file's header."""
    table, header = read_checked(path)
    outputs = table.drop_columns([_INDEX, _KEY, _HARDWARE])
    starts = np.flatnonzero(np.diff(from_column(table[_INDEX])[0], prepend=-1)).tolist()
    batches = [
        FinishedBatch(table[_KEY][start].as_py(), outputs[start:end], table[_HARDWARE][start].as_py())
        for start, end in itertools.pairwise([*starts, len(table)])
    ]
    return batches, header


class Journal:
    """Saves new batches every few seconds, each time as a part of their own.

    Args:
        folder: the run's folder.
        identity: what tells the run from any other.
        fingerprint: for a model with code of its own, gives what to store of that code with each part. Such a model
            does not reuse the outputs of a finished run.

    Attributes:
        saved: the batches that earlier attempts at this run saved, by key.
        fingerprints: what was stored with each of their parts.
    """

    def __init__(self, folder: RunWriter, identity: Mapping[str, Any], fingerprint: Callable[[], Any] | None) -> None:
        self._parts, self._fingerprint = folder.parts, fingerprint
        self._run = hashlib.sha256(strict_json.dumps(identity).encode()).hexdigest()
        self._unsaved: list[FinishedBatch] = []
        self.saved: dict[str, FinishedBatch] = {}
        self.fingerprints: list[Any] = []
        self.warnings: list[str] = []
        for path in [*(() if fingerprint else folder.path.glob(OUTPUTS_FILE)), *sorted(self._parts.glob("*.part"))]:
            if not self._load(path):
                self.warnings.append(f"the saved part {path.name} was damaged, so its batches were run again")
                path.unlink()
        self._last_save = time.monotonic()

    def _load(self, path: Path) -> bool:
        """Take the batches in a file, and return whether it was whole and this run's."""
        try:
            batches, header = read_batches(path)
        except ValueError:
            return False
        if header.get("run") != self._run:
            return False
        self.saved |= {batch.key: batch for batch in batches}
        self.fingerprints.append(header.get("code"))
        return True

    def discard(self, warning: str) -> None:
        """Delete the parts that earlier attempts saved, and note why."""
        for path in self._parts.glob("*.part"):
            path.unlink()
        self.saved, self.fingerprints = {}, []
        self.warnings.append(warning)

    def add(self, batch: FinishedBatch) -> None:
        """Take a new batch, and save if the last time was a while ago."""
        self._unsaved.append(batch)
        if time.monotonic() - self._last_save >= _SAVE_SECONDS:
            self._save()

    def _save(self) -> None:
        if self._unsaved:
            header = {"run": self._run, "code": self._fingerprint() if self._fingerprint else None}
            with atomic_write(self._parts / f"{secrets.token_hex(8)}.part") as scratch:
                scratch.write_bytes(table_to_parquet(_join(self._unsaved), header))
        self._unsaved, self._last_save = [], time.monotonic()

    def outputs_file(self, batches: Sequence[FinishedBatch]) -> dict[str, bytes]:
        """Return all of a run's batches as a file for the finished folder, by its name."""
        return {OUTPUTS_FILE: table_to_parquet(_join(batches), {"run": self._run})}

    @contextlib.contextmanager
    def saving_on_failure(self, *, unless: type[Exception] | None = None) -> Iterator[None]:
        """If the block raises anything but `unless`, save the batches that are not on disk yet."""
        try:
            yield
        except BaseException as error:
            if unless is None or not isinstance(error, unless):
                with contextlib.suppress(OSError):
                    self._save()
            raise
