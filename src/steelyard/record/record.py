"""The record: the state of an evaluation, as an Arrow table with one row an example."""

from __future__ import annotations

import base64
import dataclasses
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from steelyard.arrays import Array, to_numpy
from steelyard.errors import InputError
from steelyard.record import checksum, codec
from steelyard.record.columns import Table, distinct, from_column, take
from steelyard.record.context import CLUSTER, GROUP, ID, QUERY, WEIGHT
from steelyard.record.digest import columns_of, digest_of
from steelyard.record.rows import Rows
from steelyard.utils.atomic import atomic_write

if TYPE_CHECKING:
    from steelyard.metrics.protocol import Statistic

FORMAT = 2  # format 1 is a part of it, and is read in the same way
_METADATA = b"steelyard"
_UNREADABLE = (pa.ArrowException, OSError, ValueError, KeyError, TypeError, AttributeError)


@dataclass(frozen=True, eq=False, repr=False)
class Record:
    """Small measurements of each example, from which every score, slice and interval is made.

    Attributes:
        table: the columns `id`, `weight`, `query`, `cluster`, `groups.NAME`, `target_hash`, `prediction_hash` and
            `input_hash`, as far as they were given, and `STATISTIC.COLUMN` for each measurement.
        statistics: the version of each statistic held, by its key.
        metrics: the class and options of the metrics that it was made for, by name.
        facts: what held for every batch.
        signature: how the outputs were made.
        repeats: how many rows were dropped because their id had been seen.
        differing: how many of those had other outputs than the row that stayed.
        folded: with `keep="totals"`, the totals of the examples that are not in the table; else None.
    """

    table: Table
    statistics: Mapping[str, int]
    metrics: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    facts: Mapping[str, Any] = field(default_factory=dict)
    signature: Mapping[str, Any] = field(default_factory=dict)
    repeats: int = 0
    differing: int = 0
    folded: Mapping[str, Any] | None = None

    def __len__(self) -> int:
        """Return the number of examples."""
        return int(self.table.num_rows + (self.folded or {}).get("examples", 0))

    def __repr__(self) -> str:
        return f"<Record of {len(self):,} examples: {', '.join(self.statistics)}>"

    @property
    def has_ids(self) -> bool:
        """Whether the examples came with ids."""
        return ID in self.table.column_names

    @property
    def groups(self) -> list[str]:
        """The names of the groups that it can be sliced by."""
        return [name.removeprefix(GROUP) for name in self.table.column_names if name.startswith(GROUP)]

    def signed(self, signature: Mapping[str, Any]) -> Record:
        """Return the same record, with these entries added to its signature."""
        return dataclasses.replace(self, signature={**self.signature, **signature})

    def take(self, indices: Array | Sequence[int]) -> Record:
        """Return the examples at these rows of the table, or at those for which `indices` is True."""
        rows, size = to_numpy(indices), self.table.num_rows
        if rows.dtype == bool and rows.shape == (size,):
            rows = np.flatnonzero(rows)
        elif not rows.size:
            rows = np.zeros(0, np.int64)
        elif rows.ndim != 1 or rows.dtype.kind not in "iu" or rows.min() < 0 or rows.max() >= size:
            raise InputError(f"the record's table has {size:,} rows; give their places from 0, or a flag for each")
        return dataclasses.replace(self, table=take(self.table, rows), repeats=0, differing=0, folded=None)

    def holds(self, statistic: Statistic) -> bool:
        """Return whether it has this statistic, in this configuration and version."""
        return self.statistics.get(statistic.key) == statistic.version

    def rows(self, statistic: Statistic) -> Rows:
        """Return the measurements of one statistic, in the order of the table."""
        key = statistic.key
        if not self.holds(statistic):
            held = ", ".join(f"{name} (version {version})" for name, version in self.statistics.items())
            raise InputError(
                f"needs the statistic {key} (version {statistic.version}), and the record holds only {held}; "
                "evaluate again with this metric"
            )
        columns, offsets = {}, None
        for name in columns_of(self.table, key):
            columns[name[len(key) + 1 :]], offsets = from_column(self.table[name])
        given = self.table.column_names
        weight = from_column(self.table[WEIGHT])[0] if WEIGHT in given else None
        query, cluster = (distinct(self.table[name])[1] if name in given else None for name in (QUERY, CLUSTER))
        return Rows(
            columns, offsets, weight, query, cluster, self.facts, (self.folded or {}).get("totals", {}).get(key, {})
        )

    @cached_property
    def digest(self) -> str:
        """A hash of the scored rows that ignores their order, and whether they were kept or folded."""
        return digest_of(self.table, self.statistics, (self.folded or {}).get("hashes", {}))

    def _with_metadata(self) -> Table:
        about = {f.name: getattr(self, f.name) for f in dataclasses.fields(self) if f.name != "table"}
        return self.table.replace_schema_metadata({_METADATA: codec.encode({"format": FORMAT, **about})})

    @classmethod
    def _from_table(cls, table: Table) -> Record:
        metadata = table.schema.metadata or {}
        if _METADATA not in metadata:
            raise InputError(
                "it has no Steelyard metadata, which tools that save a table again may drop; "
                "use the file that Record.save or --out wrote"
            )
        about = codec.decode(metadata[_METADATA])
        version = about.pop("format")
        if version not in range(1, FORMAT + 1):
            raise InputError(f"it has format {version}, and this Steelyard reads up to {FORMAT}; upgrade Steelyard")
        table.validate(full=True)
        return cls(table.replace_schema_metadata(), **about)

    def to_bytes(self) -> memoryview:
        """Return the record as Arrow IPC, for the wire."""
        table, sink = self._with_metadata(), pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, table.schema) as writer:
            writer.write_table(table)
        sink.write(bytes(checksum.SEAL_BYTES))
        data = memoryview(sink.getvalue()).cast("B")
        checksum.seal_stream(data)
        return data

    @classmethod
    def from_bytes(cls, data: bytes | memoryview) -> Record:
        """Return the record that `to_bytes` wrote. Damaged bytes are refused."""
        try:
            checksum.check_stream(memoryview(data).cast("B"))
            return cls._from_table(pa.ipc.open_stream(pa.py_buffer(data)).read_all())
        except _UNREADABLE as error:
            raise InputError(f"these bytes cannot be read as a record: {_why(error)}") from error

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one Parquet file, whole or not at all."""
        import pyarrow.parquet as pq

        if Path(path).is_dir():
            raise InputError(f"{path} is a folder; name a file, such as {Path(path) / 'record.parquet'}")
        with atomic_write(path) as scratch, scratch.open("w+b") as file:
            pq.write_table(self._with_metadata(), file, compression="zstd", write_page_checksum=True)
            checksum.seal_parquet(file)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Record:
        """Read a file that `save` wrote. A damaged one is refused."""
        import pyarrow.parquet as pq

        try:
            with Path(path).open("rb") as file:
                sealed = checksum.check_parquet(file)
                parquet = pq.ParquetFile(file, page_checksum_verification=True)
                table = parquet.read(use_threads=False)
                if not sealed:
                    _check_footer(parquet.metadata, table)
                return cls._from_table(table)
        except _UNREADABLE as error:
            raise InputError(f"{path} cannot be read as a record: {_why(error)}") from error


def _check_footer(footer: Any, table: Table) -> None:
    """Check a file that has no checksum as far as possible: Arrow writes the schema and the metadata twice."""
    entries = footer.metadata or {}
    if _METADATA in entries and b"ARROW:schema" in entries:
        schema = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(entries[b"ARROW:schema"])))
        found = (table.column_names, table.num_rows, entries[_METADATA])
        if found != (schema.names, footer.num_rows, (schema.metadata or {}).get(_METADATA)):
            raise ValueError("its footer contradicts itself")


def _why(error: Exception) -> str:
    if isinstance(error, InputError):
        return str(error)
    if isinstance(error, IsADirectoryError):
        return "it is a folder; name a file, such as sets/NAME/record.parquet in a folder that --out wrote"
    if isinstance(error, OSError) and error.strerror:
        return f"{error.strerror}; check the path"
    return f"{str(error).strip().rstrip('.')}; if it is one, it is damaged, so copy it again or evaluate again"


def members_by_value(record: Record, group: str) -> dict[Any, Array]:
    """Return the rows of the table that have each value of a group. The values are in order, with None last."""
    values, codes = distinct(record.table[GROUP + group])
    values = [int(value) if isinstance(value, float) and value.is_integer() else value for value in values]
    ends = np.cumsum(np.bincount(codes, minlength=len(values)))
    return dict(zip(values, np.split(np.argsort(codes, kind="stable"), ends[:-1]), strict=False))


def members_of_slices(record: Record, group: str) -> dict[Any, Array]:
    """Return what `members_by_value` does, and no rows for each value whose examples were all folded."""
    folded = (record.folded or {}).get("slices", {}).get(group, {})
    members = dict.fromkeys(folded, np.zeros(0, np.int64)) | members_by_value(record, group)
    return {value: members[value] for value in sorted(members, key=lambda value: (value is None, value))}


def slices_of(record: Record, group: str, members: Mapping[Any, Array]) -> Iterator[tuple[Any, Record]]:
    """Yield each value of a group with the record of its examples, kept or folded, given its `members_of_slices`."""
    folded = (record.folded or {}).get("slices", {}).get(group, {})
    for value, rows in members.items():
        part = record.take(rows)
        yield value, part if record.folded is None else dataclasses.replace(part, folded=folded.get(value, {}))
