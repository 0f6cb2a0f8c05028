"""The two lines that NeMo's GLUE model writes: `labels`, a tab and values between spaces; then `preds` likewise."""

from __future__ import annotations

import re

import pyarrow as pa
import pyarrow.compute as pc

from steelyard.errors import InputError
from steelyard.files.part import LazyPart, Part, ReadOptions
from steelyard.files.source import Source

_TWO_LINES = re.compile(rb"\s*+labels\t([^\t\r\n]*+)\s++preds\t([^\t\r\n]*+)\s*+\Z", re.IGNORECASE)


def is_nemo(source: Source) -> bool:
    """Return whether the file is these two lines and nothing else."""
    return _TWO_LINES.match(source.text) is not None


def read(source: Source, options: ReadOptions) -> Part:
    """Return the columns `labels` and `preds`."""
    found = _TWO_LINES.match(source.text)
    assert found is not None
    lines = pa.array([line.strip() for line in found.groups()], pa.large_binary()).cast(pa.large_string())
    columns = [line.values for line in pc.ascii_split_whitespace(lines)]
    counts = [len(column) if line.strip() else 0 for column, line in zip(columns, found.groups(), strict=True)]
    if counts[0] != counts[1] or not counts[0]:
        raise InputError(
            f"{source.name} has {counts[0]:,} labels and {counts[1]:,} preds; it needs one of each an example"
        )
    return LazyPart(source, ["labels", "preds"], columns.__getitem__, lambda row: f"value {row + 1}")
