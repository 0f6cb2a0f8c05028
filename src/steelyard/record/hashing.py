"""64-bit hashes of examples, by value: dtype, chunking and the way a column is stored make no difference.

They tell accidents apart and are no defence against forgery. Stored records hold such hashes, so they must not change.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa

from steelyard.arrays import Array
from steelyard.record.columns import Column, from_column, to_column, whole
from steelyard.utils.intrinsics import bits_of, high_product
from steelyard.utils.jit import interpretable_kernel, subroutine

_U = np.uint64


@subroutine
def _mix(word: Any) -> Any:
    word ^= _U(0xD6E8FEB86659FD93)
    return (word * _U(0x9E3779B97F4A7C15)) ^ high_product(word, _U(0x9E3779B97F4A7C15))


@interpretable_kernel()
def _hash_floats(values: Array) -> Array:
    hashes = np.empty(len(values), np.uint64)
    for i in range(len(values)):
        hashes[i] = _mix(bits_of(np.float64(values[i]) + 0.0))  # the addition makes -0.0 and 0.0 one value
    return hashes


@interpretable_kernel()
def _hash_integers(values: Array) -> Array:
    hashes = np.empty(len(values), np.uint64)
    for i in range(len(values)):
        hashes[i] = _mix(bits_of(np.float64(values[i])))
        if not -(2**53) <= values[i] <= 2**53:  # neighbours share a float64 here
            hashes[i] = _mix(hashes[i] ^ _U(values[i]))
    return hashes


@interpretable_kernel(lambda data, offsets: 3 * len(offsets) + int(offsets[-1] - offsets[0]) // 2)
def _hash_bytes(data: Array, offsets: Array) -> Array:
    hashes = np.empty(len(offsets) - 1, np.uint64)
    for i in range(len(hashes)):
        state = _mix(_U(offsets[i + 1] - offsets[i]) + _U(1))
        for start in range(offsets[i], offsets[i + 1], 8):
            word = _U(0)
            for at in range(start, min(start + 8, offsets[i + 1])):
                word = (word << _U(8)) | _U(data[at])
            state = _mix(_mix(state ^ word))
        hashes[i] = state
    return hashes


@subroutine
def _at_place(item: Any, place: int) -> Any:
    """Return what an item's hash adds to that of its list."""
    return _mix(_mix(item + _U(place))) if place else item


@interpretable_kernel()
def _hash_lists(items: Array, offsets: Array) -> Array:
    """Hash each list of item hashes. An empty list gives 0, and a list of one gives that item's hash."""
    hashes = np.zeros(len(offsets) - 1, np.uint64)
    for i in range(len(hashes)):
        for at in range(offsets[i], offsets[i + 1]):
            hashes[i] += _at_place(items[at], at - offsets[i])
    return hashes


@interpretable_kernel()
def _hash_lists_by_table(values: Array, offsets: Array, items: Array, low: int, longest: int) -> Array:
    """Do what `_hash_lists` does, for whole numbers from `low` on whose hashes are `items`, by looking terms up."""
    terms = np.empty((longest, len(items)), np.uint64)
    for place in range(longest):
        for item in range(len(items)):
            terms[place, item] = _at_place(items[item], place)
    hashes = np.zeros(len(offsets) - 1, np.uint64)
    for i in range(len(hashes)):
        own, total = values[offsets[i] : offsets[i + 1]], _U(0)
        for place in range(len(own)):
            total += terms[place, _U(np.int64(own[place]) - low)]
        hashes[i] = total
    return hashes


@interpretable_kernel()
def _chain(state: Array, hashes: Array) -> None:
    for i in range(len(state)):
        state[i] = _mix(state[i]) + hashes[i] if state[i] | hashes[i] else _U(0)


@interpretable_kernel()
def sum_hashes(hashes: Array) -> tuple[Any, Any]:
    """Return two sums, modulo 2 ** 64, that stand for a set of hashes in any order. A hash of 0 adds nothing."""
    first = second = _U(0)
    for word in hashes:
        if word:
            once = _mix(word)
            first, second = first + once, second + _mix(once)
    return first, second


def _hash_list_column(items: Column, offsets: Array) -> Array:
    """Return the hash of each list. Labels repeat so often at each place that a table of their terms is quicker."""
    if pa.types.is_signed_integer(items.type) and len(items) and not items.null_count:
        values, longest = from_column(items)[0], int(np.diff(offsets).max())
        low, high = int(values.min()), int(values.max())
        if 4 * longest * (high - low + 1) < len(values):
            labels = hash_column(to_column(low + np.arange(high - low + 1)))
            return _hash_lists_by_table(values, offsets, labels, low, longest)
    return _hash_lists(hash_column(items), offsets)


def hash_column(column: Column) -> Array:
    """Return one hash an example; 0 for an empty list."""
    column = whole(column)
    kind = column.type
    if not len(column) or pa.types.is_null(kind):
        return np.ones(len(column), np.uint64)
    if column.null_count:
        hashes = np.ones(len(column), np.uint64)
        hashes[from_column(column.is_valid())[0]] = hash_column(column.drop_null())
        return hashes
    if pa.types.is_large_list(kind):
        offsets = from_column(column.offsets)[0]
        return _hash_list_column(column.flatten(), offsets - offsets[0])
    if pa.types.is_fixed_size_list(kind):
        return _hash_list_column(column.flatten(), np.arange(len(column) + 1) * kind.list_size)
    if pa.types.is_large_string(kind) or pa.types.is_large_binary(kind):
        _, ends, data = column.buffers()
        offsets = np.frombuffer(ends, np.int64, len(column) + 1, 8 * column.offset)
        return _hash_bytes(np.frombuffer(data or b"", np.uint8), offsets)
    values = from_column(column)[0]
    if values.dtype.kind in "iu" and values.itemsize == 8:
        return _hash_integers(values.view(np.int64))
    return _hash_floats(values if values.dtype in (np.int8, np.float32) else values.astype(np.float64))


def hash_unordered(hashes: Array, offsets: Array | None) -> Array:
    """Return a hash for each example, from those of its entries in any order."""
    return hashes if offsets is None else np.diff(np.append(np.uint64(0), np.cumsum(hashes))[offsets])


def hash_rows(measured: Iterable[Column], beside: Iterable[Column] = ()) -> Array:
    """Return one hash an example over several columns; 0 where all the `measured` ones are empty."""
    first, *rest = measured
    state = hash_column(first)
    for column in rest:
        _chain(state, hash_column(column))
    empty = None
    for column in beside:
        empty = state == 0 if empty is None else empty
        _chain(state, hash_column(column))
    if empty is not None:
        state[empty] = 0
    return state
