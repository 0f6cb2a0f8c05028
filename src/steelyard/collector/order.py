"""Ids, and the place of each collected row in the result."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from steelyard.arrays import Array, device, is_array, to_numpy
from steelyard.arrays.download import Download, numpy_dtype
from steelyard.arrays.frameworks import plain_tensor
from steelyard.collector.repeats import differing_copies
from steelyard.errors import InputError, suggest
from steelyard.record.columns import from_column
from steelyard.record.repeats import find_repeats, sort_keys

ORDERS = ("strided", "batch", "rank")


def read_ids(ids: Any, download: Download) -> Any:
    """Return a copy of a batch's ids: an int64 array, or an Arrow array of strings."""
    if device.on_device(ids) and ids.shape[1:] in ((), (1,)) and numpy_dtype(ids.dtype).kind == "i":
        return download.add(plain_tensor(ids).long()).reshape(-1)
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


def read_mask(mask: Any, download: Download) -> Array:
    """Return a flag for each example of a batch, False for filler. Only a mask of numbers needs its values checked."""
    if device.on_device(mask) and mask.ndim == 1 and numpy_dtype(mask.dtype).kind == "b":
        return download.add(mask)
    array = to_numpy(mask)
    if array.ndim != 1 or (array.dtype != bool and not np.isin(array, (0, 1)).all()):
        raise InputError(f"mask must hold one True or False an example; got shape {array.shape}")
    return array.astype(bool)


def name_ids(kind: Any) -> str:
    """Return how messages speak of ids of this Arrow type."""
    return "no ids" if kind == pa.null() else "integer ids" if kind == pa.int64() else "string ids"


def check_options(order: str, total: int | None) -> None:
    """Refuse an unknown order, or a total that is no count."""
    if order not in ORDERS:
        raise InputError(f"unknown order {order!r}; {suggest(str(order), ORDERS)}")
    if total is not None and (isinstance(total, bool) or not isinstance(total, int | np.integer) or total < 0):
        raise InputError(f"total must be a number of examples, not {total!r}")


def arrange(
    ranks: dict[int, list[Any]], order: str, total: int | None, read: Callable[[Array], list[Any]]
) -> tuple[Array, Array | None, int]:
    """Return the rows to keep, in their order and counted over all ranks' chunks; their ids; and the number of repeats.

    `ranks` holds the chunks of each rank that has examples. `read` gives the examples at some distinct rows.
    """
    kinds = {name_ids(chunks[0]["id"].type): rank for rank, chunks in ranks.items()}
    if len(kinds) > 1:
        raise InputError(" but ".join(f"rank {rank} gave {kind}" for kind, rank in kinds.items()))
    if not ranks:
        _check_total(total, 0, None)
        return np.zeros(0, np.int64), None, 0

    def column(name: str) -> Any:
        return pa.chunked_array([chunk[name] for chunks in ranks.values() for chunk in chunks])

    sizes = [sum(map(len, chunks)) for chunks in ranks.values()]
    if "no ids" not in kinds:
        keys = sort_keys(column("id"))
    elif order == "strided":
        keys = np.concatenate([np.arange(size) for size in sizes])
    else:
        keys = from_column(column("batch"))[0] if order == "batch" else np.arange(sum(sizes))
    rows = np.argsort(keys, kind="stable")  # so that rows with equal keys stay in the order of the ranks
    rows = rows[column("real").to_numpy()[rows]]
    if "no ids" in kinds:
        _check_total(total, len(rows), None)
        return rows[:total], None, 0
    rows, repeats = find_repeats(keys, rows, sizes)
    ids = column("id").take(rows).to_numpy()
    _check_total(total, len(rows), ids)
    compare = functools.partial(differing_copies, read, repeats.allowance)
    repeats.check_same_examples(np.ones(len(repeats.copies), bool), compare, lambda row: column("id")[row].as_py())
    return rows, ids, len(repeats.copies)


def _check_total(total: int | None, found: int, ids: Array | None) -> None:
    if total is not None and (found < total or (ids is not None and found > total)):
        raise InputError(f"total={total}, but the ranks hold {found} distinct examples{_missing_ids(ids, total)}")


def _missing_ids(ids: Array | None, total: int) -> str:
    """Return the end of a message that names the missing ids, if the ids count from 0."""
    if ids is None or ids.dtype != np.int64 or not len(ids) or ids[0] < 0 or ids[-1] >= total:
        return ""
    return f"; the first missing ids are {np.setdiff1d(np.arange(min(total, len(ids) + 5)), ids)[:5].tolist()}"
