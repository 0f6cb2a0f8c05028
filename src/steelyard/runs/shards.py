"""One evaluation as separate jobs. Each runs its share of the plan's batches, and `merge` scores them together.

A shard holds outputs rather than a record, because the windows of one example may fall to several shards.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa

from steelyard.errors import InputError
from steelyard.runner.packing import unseal
from steelyard.runner.scorer import Scorer
from steelyard.runs.folder import RunFolder
from steelyard.runs.journal import OUTPUTS_FILE, Outputs
from steelyard.runs.results import TextRun
from steelyard.text.kinds.base import Sheet
from steelyard.text.tasks import find_task


@dataclass(frozen=True)
class Shard:
    """One of `count` shares. Job arrays count from 0 or from 1, so `0/N` and `N/N` are the same one."""

    index: int
    count: int

    @classmethod
    def parse(cls, text: str) -> Self:
        """The shard written as `I/N`."""
        match = re.fullmatch(r"([0-9]{1,6})/([0-9]{1,6})", text.strip())
        if match is None or int(match[1]) > int(match[2]) or not int(match[2]):
            raise InputError(f"--shard {text}: give I/N, with I from 1 to N (or from 0 to N - 1), such as 2/8")
        return cls(int(match[1]) % int(match[2]), int(match[2]))

    def __str__(self) -> str:
        return f"{self.index}/{self.count}" if self.index else f"{self.count}/{self.count} (or 0/{self.count})"


def describe_shard(shard: Shard, scorer: Scorer) -> tuple[dict[str, Any], dict[str, Any]]:
    """A header and arrays with all that `merge_shards` needs beside the outputs."""
    arrays = {}
    for index, sheet in enumerate(scorer.sheets.values()):
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, sheet.table.schema, options=pa.ipc.IpcWriteOptions(compression="zstd")) as writer:
            writer.write_table(sheet.table)
        arrays[f"table.{index}"] = np.frombuffer(sink.getvalue(), np.uint8)
    header = {
        "shard": [shard.index, shard.count],
        "scorer": [scorer.scheme, scorer.metrics, scorer.interval, scorer.signature],
        "sheets": {name: [sheet.details, sheet.warnings, sheet.outputs] for name, sheet in scorer.sheets.items()},
    }
    return header, arrays


def _scorer(header: Mapping[str, Any], arrays: Mapping[str, Any]) -> Scorer:
    scheme, metrics, interval, signature = header["scorer"]
    sheets = {
        name: Sheet(pa.ipc.open_stream(arrays[f"table.{index}"].tobytes()).read_all(), *rest)
        for index, (name, rest) in enumerate(header["sheets"].items())
    }
    return Scorer(find_task(signature["task"]), scheme, sheets, metrics, interval, signature)


def _open(folder: RunFolder) -> tuple[dict[str, Any], dict[str, Any]]:
    if "shard" not in folder.identity:
        raise InputError(f"{folder.path} is a whole run, not a shard of one; leave it out")
    path = folder.path / OUTPUTS_FILE
    found = unseal(path.read_bytes()) if path.is_file() else None
    if found is None:
        raise InputError(f"{path} is missing or damaged; run shard {folder.identity['shard']} again")
    return found


def _refuse_foreign(folders: Sequence[RunFolder]) -> None:
    """The run that most folders belong to is the one meant."""
    runs = [{**f.identity, "shard": str(f.identity.get("shard")).split()[0].partition("/")[2]} for f in folders]
    meant = max(runs, key=runs.count)
    foreign = [
        f"{folder.path} (it differs in: {', '.join(key for key in run | meant if run.get(key) != meant.get(key))})"
        for folder, run in zip(folders, runs, strict=True)
        if run != meant
    ]
    if foreign:
        raise InputError(
            f"not of the same run as {folders[runs.index(meant)].path}: {'; '.join(foreign)}; "
            "leave those out, or run them again with the same options"
        )


def merge_shards(folders: Sequence[RunFolder], **changes: Any) -> tuple[Scorer, TextRun]:
    """The run that one job would have made. `changes` replace the `metrics` or the `interval` that the shards name."""
    _refuse_foreign(folders)
    scorer = replace(_scorer(*_open(folders[0])), **changes)
    outputs = Outputs({name: sheet.outputs for name, sheet in scorer.sheets.items()})
    seen: dict[Shard, Path] = {}
    for folder in folders:
        header, arrays = _open(folder)
        shard = Shard(*header["shard"])
        if shard in seen:
            raise InputError(f"{seen[shard]} and {folder.path} are both shard {shard}; give each shard once")
        seen[shard] = folder.path
        outputs.absorb(header, arrays)
    missing = [str(each) for index in range(shard.count) if (each := Shard(index, shard.count)) not in seen]
    if missing:
        shown = ", ".join(missing[:20]) + ", ..." * (len(missing) > 20)
        raise InputError(f"{len(missing)} of the {shard.count} shards are missing: {shown}; run them, and merge again")
    reports = [folder.report() for folder in folders]
    warnings = list(dict.fromkeys(warning for report in reports for warning in report["warnings"]))
    scorer = scorer.ran_on(outputs.hardware())
    timing = {"model_seconds": max(report["timing"]["model_seconds"] for report in reports), "shards": shard.count}
    return scorer, scorer.score(outputs, timing, list(dict.fromkeys([*warnings, *outputs.warnings])))
