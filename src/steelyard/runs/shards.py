"""One evaluation as separate jobs. Each runs its share of the plan's batches, and `merge` scores them together.

A shard holds outputs rather than a record, because the windows of one example may fall to several shards.

shard.parquet          one row of JSON: which shard this is, and how its outputs are scored
examples-N.parquet     the examples of set N
outputs.parquet        the model's outputs, one row an item
places.parquet         for each of those rows, its set, item and example
"""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import pyarrow as pa

from steelyard.errors import InputError
from steelyard.record.columns import Table
from steelyard.runs.checked_tables import read_checked, table_to_parquet
from steelyard.runs.folder import RunFolder
from steelyard.runs.format_1 import migrate_shard
from steelyard.runs.journal import OUTPUTS_FILE, FinishedBatch, read_batches

_DESCRIPTION, _PLACES = "shard.parquet", "places.parquet"
_MOST_SHOWN = 20


@dataclass(frozen=True)
class Shard:
    """One of `count` shares. Job arrays count from 0 or from 1, so `0/N` and `N/N` are the same one."""

    index: int
    count: int

    @classmethod
    def parse(cls, text: str) -> Self:
        """Return the shard that is written as `I/N`."""
        match = re.fullmatch(r"([0-9]{1,6})/([0-9]{1,6})", text.strip())
        if match is None or int(match[1]) > int(match[2]) or not int(match[2]):
            raise InputError(f"--shard {text}: give I/N, with I from 1 to N (or from 0 to N - 1), such as 2/8")
        return cls(int(match[1]) % int(match[2]), int(match[2]))

    def __str__(self) -> str:
        return f"{self.index}/{self.count}" if self.index else f"{self.count}/{self.count} (or 0/{self.count})"


@dataclass(frozen=True)
class StoredShard:
    """What a shard's folder holds. Its description names a task as the table of tasks does, and never code."""

    description: Mapping[str, Any]
    examples: Sequence[Table]
    places: Table
    batches: Sequence[FinishedBatch]


def shard_files(
    shard: Shard, description: Mapping[str, Any], examples: Sequence[Table], places: Table
) -> dict[str, bytes]:
    """Return the files that a shard has beside its outputs, by name."""
    text = json.dumps({"shard": [shard.index, shard.count], **description})
    tables = {f"examples-{index}.parquet": table for index, table in enumerate(examples)}
    tables |= {_DESCRIPTION: pa.table({"json": [text]}), _PLACES: places}
    return {name: table_to_parquet(table) for name, table in tables.items()}


def _read_shard(folder: RunFolder) -> StoredShard:
    if "shard" not in folder.identity:
        raise InputError(f"{folder.path} is a whole run, not a shard of one; leave it out")
    try:
        if folder.format == 1:
            return StoredShard(*migrate_shard(folder.path))
        description = json.loads(read_checked(folder.path / _DESCRIPTION)[0]["json"][0].as_py())
        examples = [read_checked(folder.path / f"examples-{at}.parquet")[0] for at in range(len(description["sets"]))]
        places, batches = read_checked(folder.path / _PLACES)[0], read_batches(folder.path / OUTPUTS_FILE)[0]
    except (OSError, ValueError) as error:
        raise InputError(
            f"a file of {folder.path} is missing or damaged ({error}); run shard {folder.identity['shard']} again"
        ) from None
    return StoredShard(description, examples, places, batches)


def _refuse_other_runs(folders: Sequence[RunFolder]) -> None:
    """Refuse the folders that are not of the run which most of them belong to."""
    runs = [{**f.identity, "shard": str(f.identity.get("shard")).split()[0].partition("/")[2]} for f in folders]
    meant = max(runs, key=runs.count)
    others = [
        f"{folder.path} (it differs in: {', '.join(key for key in run | meant if run.get(key) != meant.get(key))})"
        for folder, run in zip(folders, runs, strict=True)
        if run != meant
    ]
    if others:
        raise InputError(
            f"not of the same run as {folders[runs.index(meant)].path}: {'; '.join(others)}; "
            "leave those out, or run them again with the same options"
        )


def read_shards(folders: Sequence[RunFolder]) -> list[StoredShard]:
    """Return the shards in these folders, which must be all the shards of one run, each once."""
    _refuse_other_runs(folders)
    stored: list[StoredShard] = []
    seen: dict[Shard, Path] = {}
    for folder in folders:
        found = _read_shard(folder)
        shard = Shard(*found.description["shard"])
        if shard in seen:
            raise InputError(f"{seen[shard]} and {folder.path} are both shard {shard}; give each shard once")
        seen[shard] = folder.path
        # Every shard has all the examples, and one copy of them is enough.
        stored.append(replace(found, examples=stored[0].examples) if stored else found)
    missing = [str(each) for index in range(shard.count) if (each := Shard(index, shard.count)) not in seen]
    if missing:
        shown = ", ".join(missing if len(missing) <= _MOST_SHOWN else [*missing[:_MOST_SHOWN], "..."])
        raise InputError(f"{len(missing)} of the {shard.count} shards are missing: {shown}; run them, and merge again")
    return stored
