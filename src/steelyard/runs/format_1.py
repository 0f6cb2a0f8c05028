"""The migration of a shard of format 1, whose one file holds a line with a checksum, a line of JSON and safetensors."""

from __future__ import annotations

import hashlib
import json
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import safetensors.numpy

from steelyard.arrays import Array
from steelyard.record.columns import Table, to_column
from steelyard.runs.journal import FinishedBatch


def migrate_shard(folder: Path) -> tuple[dict[str, Any], list[Table], Table, list[FinishedBatch]]:
    """Return the fields of a `StoredShard`. Each stored row of outputs becomes an item."""
    first_line, _, body = (folder / "outputs.bin").read_bytes().partition(b"\n")
    if first_line != f"steelyard outputs, format 1, sha256 {hashlib.sha256(body).hexdigest()}".encode():
        raise ValueError("the checksum of outputs.bin does not match")
    text, _, tensors = body.partition(b"\n")
    header, arrays = json.loads(text), safetensors.numpy.load(tensors)
    label_mapping, metrics, interval, signature = header["scorer"]
    names = list(header["sheets"])
    description = {
        "shard": header["shard"],
        "task": {"name": signature["task"]},
        "label_mapping": label_mapping,
        "scoring": {"metrics": metrics, "interval": interval},
        "signature": signature,
        "sets": {name: {"details": sheet[0], "warnings": sheet[1]} for name, sheet in header["sheets"].items()},
    }
    examples = [pa.ipc.open_stream(arrays[f"table.{index}"].tobytes()).read_all() for index in range(len(names))]
    owners, places, batches = list(map(_example_of_each_row, examples)), [np.zeros((3, 0), np.int64)], []
    for number, name in header["batches"]:
        index, rows, values = names.index(name), arrays[f"{number}.places"], arrays[f"{number}.values"]
        places.append(np.stack([np.full(len(rows), index), rows, owners[index][rows]]))
        outputs = pa.table({"loss" if values.ndim == 1 else "logits": to_column(values)})
        batches.append(FinishedBatch(str(number), outputs, header["hardware"]))
    table = pa.table(list(map(to_column, np.hstack(places))), names=["set", "item", "example"])
    return description, examples, table, batches


def _example_of_each_row(examples: Table) -> Array:
    """Return the example of each row of a set's outputs, which has one for each window, word or example."""
    if "windows" in examples.column_names:
        counts = examples["windows"].to_pylist()
    else:
        counts = [len(text) if isinstance(text, list) else 1 for text in examples["text"].to_pylist()]
    return np.arange(len(examples)).repeat(counts)
