"""Ids, and the place of each collected row in the result."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from steelyard.arrays import Array, is_array, to_numpy
from steelyard.distributed.meeting import MismatchError
from steelyard.errors import InputError, suggest
from steelyard.record.repeats import Repeats

# For examples without ids: what decides the order before the rank does.
ORDERS = {"strided": "position", "batch": "batch", "rank": "rank"}


def read_ids(ids: Any) -> Any:
    """A copy of a batch's ids: an int64 array, or an Arrow array of strings."""
    if is_array(ids):
        array = to_numpy(ids)
        if array.ndim != 1 and array.shape[1:] in ((), (1,)):
            array = array.reshape(-1)
        if array.ndim == 1 and array.dtype.kind in "iu" and array.dtype != np.uint64:
            return array.astype(np.int64)
        values = array.tolist()
    else:
        values = list(ids) if isinstance(ids, Sequence) and not isinstance(ids, str | bytes) else [ids]
    if not set(map(type, values)) <= {int, str}:
        values = [to_numpy(value).tolist() if is_array(value) else value for value in values]
    text = bool(values) and isinstance(values[0], str)
    for value in values:
        if not (isinstance(value, str) if text else type(value) is int and -(2**63) <= value < 2**63):
            raise InputError(f"ids must be all integers that fit int64, or all strings, one an example; got {value!r}")
    return pa.array(values, pa.large_string()) if text else np.array(values, np.int64)


def read_mask(mask: Any) -> Array:
    """Which examples of a batch are real."""
    array = to_numpy(mask)
    if array.ndim != 1 or (array.dtype != bool and not np.isin(array, (0, 1)).all()):
        raise InputError(f"mask must hold one True or False an example; got shape {array.shape}")
    return array.astype(bool)


def name_ids(kind: Any) -> str:
    """How messages speak of ids of this Arrow type."""
    return "no ids" if kind == pa.null() else "integer ids" if kind == pa.int64() else "string ids"


def check_options(order: str, total: int | None) -> None:
    if order not in ORDERS:
        raise InputError(f"unknown order {order!r}; {suggest(str(order), ORDERS)}")
    if total is not None and (isinstance(total, bool) or not isinstance(total, int | np.integer) or total < 0):
        raise InputError(f"total must be a number of examples, not {total!r}")


def arrange(ranks: dict[int, list[Any]], order: str, total: int | None) -> tuple[Array, Array | None, Repeats]:
    """Given each rank's chunks: the rows to keep in their order, counted over all chunks; their ids; and the repeats.

    Of rows with one id, the one earliest in its rank's stream stays, and then the lowest rank's.
    """
    tables = {}
    for index, (rank, chunks) in enumerate(ranks.items()):
        if chunks := [chunk.select(["id", "batch", "real"]) for chunk in chunks if chunk.num_rows]:
            table = pa.Table.from_batches(chunks).replace_schema_metadata()
            table = table.append_column("position", pa.array(np.arange(table.num_rows)))
            tables[rank] = table.append_column("rank", pa.array(np.full(table.num_rows, index, np.int32)))
    kinds = {name_ids(table["id"].type): rank for rank, table in tables.items()}
    if len(kinds) > 1:
        raise MismatchError(" but ".join(f"rank {rank} gave {kind}" for kind, rank in kinds.items()))

    rows = copies = originals = np.zeros(0, np.int64)
    ids = None
    if tables:
        table = pa.concat_tables(tables.values())
        keys = [ORDERS[order]] if "no ids" in kinds else ["id", "position"]
        # The sort is stable, and the rows come rank by rank.
        rows = pc.sort_indices(table, [(key, "ascending") for key in keys]).to_numpy().astype(np.int64)
        rows = rows[table["real"].to_numpy()[rows]]
        if "no ids" not in kinds:
            ids = table["id"].take(rows).to_numpy()
            first = np.concatenate([[True], ids[1:] != ids[:-1]])[: len(ids)]
            copies, originals = rows[~first], rows[first][np.cumsum(first)[~first] - 1]
            rows, ids = rows[first], ids[first]
    if total is not None and (len(rows) < total or (ids is not None and len(rows) > total)):
        raise InputError(f"total={total}, but the ranks hold {len(rows)} distinct examples{_hint(ids, total)}")
    return rows[:total], ids, Repeats([table.num_rows for table in tables.values()], copies, originals)


def _hint(ids: Array | None, total: int) -> str:
    if ids is None or ids.dtype != np.int64 or not len(ids) or ids[0] < 0 or ids[-1] >= total:
        return ""
    return f"; the first missing ids are {np.setdiff1d(np.arange(min(total, len(ids) + 5)), ids)[:5].tolist()}"
