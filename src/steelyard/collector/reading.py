"""Reading a user's batch into its layout and a copy of its values.

A batch has its examples on the first axis of each array; a 0-d value or None stands for all its examples. Dicts,
tuples and dataclasses hold fields. A list may hold either:

- *examples*, if it is as long as the batch and its items are alike (one structure, dtype and number of axes);
- *fields*, if every item covers the whole batch, and it is more than plain Python values that are alike.

Where both fit, it is read as in earlier batches, and refused if there were none.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from steelyard.arrays import Array, device, framework_of, has_rows, is_array, is_float, table_columns, to_numpy, tree
from steelyard.arrays.download import Download
from steelyard.arrays.examples import ExampleList, is_text_tuple
from steelyard.collector.layout import FIELDS, MISSING, ExampleLayout, Names, merge, name_path
from steelyard.errors import InputError

ARRAY_OVERHEAD = 128  # bytes that an array costs beside its values
_AMONG_EXAMPLES = ("in one example", "in another")
_NUMBERS = {bool: np.dtype(bool), int: np.dtype(np.int64), float: np.dtype(np.float64), complex: np.dtype(complex)}
_ADVICE = "pass a tuple for fields, or wrap a list of examples in Collector.per_example(...)"


class NodeValues(NamedTuple):
    """One node's values for a run of examples. `data` covers only those that are `present` (None: all of them).

    The data is a list of blocks with the examples first for an array, and an Arrow array for text. For a sequence it
    is the lengths with the items' values, and for a container the values of each key. It is None if all are missing.
    """

    rows: int
    data: Any = None
    present: Array | None = None


class BatchReader:
    """Reads one batch. `names` learns its classes and keys, and `nbytes` counts what was copied.

    Tensors on an accelerator are read by their shape and dtype alone. Their values come when `download` has finished.
    """

    def __init__(self, names: Names, download: Download) -> None:
        self._names, self._download = names, download
        self.nbytes = 0

    def count(self, batch: Any, known: ExampleLayout) -> int:
        """Return the number of examples in a batch that came without ids."""
        options = self._sizes(batch, known)
        if options is None:
            return 1
        if len(options) > 1:
            path = next(path for path, node in _nodes(batch) if isinstance(node, list))
            raise _ambiguous(path, f"the batch could have {' or '.join(map(str, sorted(options)))} examples")
        if options:
            return options.pop()
        # No size fits. Reading the batch with a likely one will name a field that disagrees.
        return next(len(node) for _, node in _nodes(batch) if has_rows(node) or _is_listing(node))

    def batch(self, value: Any, rows: int, known: ExampleLayout, path: str = "") -> tuple[ExampleLayout, NodeValues]:
        """Read a value that covers `rows` examples, given the layout of earlier batches."""
        if has_rows(value) and table_columns(value) is None:
            return self._dense(value, rows, path)
        if type(value) is tuple and len(value) == rows and known.kind != "tuple" and all(v is None for v in value):
            return MISSING, NodeValues(rows)  # a tuple of texts, all missing
        if _is_listing(value) and not self._holds_fields(value, rows, known, path):
            _check_rows(len(value), rows, path, "; if this is a list of fields, make it a tuple")
            return self._examples(value, path)
        if (found := tree.children(value, tables=True)) is not None:
            kind, fields = found
            read = [
                self.batch(child, rows, _child(known, key), tree.child_path(path, key)) for key, child in fields.items()
            ]
            return self._container(kind, value, fields, read, rows)
        return self._examples([value] * rows, path) if rows else (MISSING, NodeValues(0))

    def _dense(self, value: Any, rows: int, path: str) -> tuple[ExampleLayout, NodeValues]:
        array = value if device.on_device(value) else to_numpy(value)
        _check_rows(len(array), rows, path)
        if isinstance(array, np.ndarray) and array.dtype.kind in "OUST":
            return self._examples(array.tolist(), path)
        block = self._copy(array, path)
        layout = ExampleLayout("array", (), (), framework_of(value) or "", block.dtype, block.ndim - 1)
        return layout, NodeValues(rows, [block])

    def _sizes(self, value: Any, known: ExampleLayout) -> set[int] | None:
        """Return the numbers of examples that a value could cover; None for any."""
        if _is_listing(value):
            as_examples, as_fields = self._readings(value, known)
            return as_fields if as_fields is None else as_fields | as_examples
        if (found := tree.children(value, tables=True)) is not None:
            return self._common_sizes(found[1], known)
        return {len(value)} if has_rows(value) else None

    def _common_sizes(self, fields: Mapping[Any, Any], known: ExampleLayout) -> set[int] | None:
        each = [self._sizes(child, _child(known, key)) for key, child in fields.items()]
        limited = [sizes for sizes in each if sizes is not None]
        return set.intersection(*limited) if limited else None

    def _readings(self, items: Sequence[Any], known: ExampleLayout) -> tuple[set[int], set[int] | None]:
        """Return the batch sizes at which a list reads as examples, and those at which it reads as fields."""
        if isinstance(items, ExampleList | tuple) or known.kind not in ("missing", "list"):
            return {len(items)}, set()
        if known.kind == "list":
            return set(), self._common_sizes(dict(enumerate(items)), known)
        try:
            BatchReader({}, Download())._examples(items, "")
        except InputError:
            return set(), self._common_sizes(dict(enumerate(items)), known) or set()
        if not any(has_rows(leaf) for _, leaf in tree.leaves(items)):
            return {len(items)}, set()
        return {len(items)}, self._common_sizes(dict(enumerate(items)), known) or set()

    def _holds_fields(self, items: Sequence[Any], rows: int, known: ExampleLayout, path: str) -> bool:
        if type(items) is list and (known.kind == "list" or (rows and not items and known.kind == "missing")):
            return True
        as_examples, as_fields = self._readings(items, known)
        if rows in as_examples and rows in (as_fields or ()):
            raise _ambiguous(path, f"it has {rows} items of {rows} rows each, in a batch of {rows}")
        return rows in (as_fields or ())

    def _examples(self, values: Sequence[Any], path: str) -> tuple[ExampleLayout, NodeValues]:
        """Read one value an example."""
        kinds = set(map(type, values))
        if any(not issubclass(kind, str | bytes | int | float | list | dict | None) for kind in kinds):
            values = [_unwrap(value) for value in values]
            kinds = set(map(type, values))
        if type(None) in kinds or not values:
            present = np.fromiter((value is not None for value in values), bool, len(values))
            if not present.any():
                return MISSING, NodeValues(len(values))
            layout, part = self._examples(list(itertools.compress(values, present)), path)
            return layout, NodeValues(len(values), part.data, present)
        if kinds <= {int, float} or kinds in ({bool}, {complex}):
            return self._numbers(values, float if float in kinds else kinds.pop(), path)
        for text, arrow_type in ((str, pa.large_string()), (bytes, pa.large_binary())):
            if all(issubclass(kind, text) for kind in kinds):
                return ExampleLayout(text.__name__), self._text(values, arrow_type, path)
        if all(issubclass(kind, list) for kind in kinds):
            layout, items = self._examples(list(itertools.chain.from_iterable(values)), f"{path}[]")
            self.nbytes += 8 * len(values)
            return ExampleLayout("sequence", (), (layout,)), NodeValues(len(values), (list(map(len, values)), items))
        if all(isinstance(value, np.ndarray) or is_array(value) or type(value) in _NUMBERS for value in values):
            return self._arrays(values, path)
        return self._records(values, path)

    def _numbers(self, values: Sequence[Any], kind: type, path: str) -> tuple[ExampleLayout, NodeValues]:
        try:
            block = np.array(values, _NUMBERS[kind])
        except OverflowError:
            raise InputError(f"{name_path(path)} holds an integer past 64 bits; pass it as a string") from None
        self.nbytes += block.nbytes
        return ExampleLayout("array", (), (), "python", block.dtype), NodeValues(len(values), [block])

    def _text(self, values: Sequence[Any], arrow_type: Any, path: str) -> NodeValues:
        try:
            column = pa.array(values, arrow_type)
        except UnicodeError as error:
            raise InputError(f"{name_path(path)} holds text that is not valid Unicode ({error}); pass bytes") from None
        self.nbytes += column.nbytes
        return NodeValues(len(values), column)

    def _arrays(self, values: Sequence[Any], path: str) -> tuple[ExampleLayout, NodeValues]:
        if all(value is values[0] for value in values):  # such as a batch's loss
            one = self._copy(values[0], path)
            blocks = [np.broadcast_to(one, (len(values), *one.shape))]
            self.nbytes += blocks[0].nbytes - one.nbytes
        else:
            blocks = [self._copy(value, path)[None] for value in values]
        layouts = dict.fromkeys(
            ExampleLayout("array", (), (), framework_of(value) or "python", block.dtype, block.ndim - 1)
            for value, block in zip(values, blocks, strict=False)
        )
        layout = functools.reduce(lambda old, new: merge(old, new, _AMONG_EXAMPLES, path), layouts)
        return layout, NodeValues(len(values), blocks)

    def _records(self, values: Sequence[Any], path: str) -> tuple[ExampleLayout, NodeValues]:
        records = [tree.children(value, tables=True) for value in values]
        for value, record in zip(values, records, strict=True):
            if record is None and not (is_array(value) or isinstance(value, str | bytes) or type(value) in _NUMBERS):
                raise InputError(
                    f"{name_path(path)} holds a value of type {type(value).__name__}, which cannot be collected; leave "
                    "it out, or turn it into arrays, numbers or strings"
                )
        for value, record in zip(values, records, strict=True):
            if record is None or records[0] is None or record[0] != records[0][0]:
                other = next(other for other in values if type(other) is not type(value))
                raise InputError(
                    f"{name_path(path)} mixes {type(value).__name__} and {type(other).__name__} values; use one kind"
                )
            for key in record[1].keys() ^ records[0][1].keys():
                raise InputError(
                    f"{name_path(tree.child_path(path, key))} is in only some of the examples; give the rest None"
                )
        tables = [record[1] for record in records if record is not None]
        read = [self._examples([table[key] for table in tables], tree.child_path(path, key)) for key in tables[0]]
        return self._container(next(filter(None, records))[0], values[0], tables[0], read, len(values))

    def _container(
        self, kind: str, value: Any, fields: Mapping[Any, Any], read: list[tuple[ExampleLayout, NodeValues]], rows: int
    ) -> tuple[ExampleLayout, NodeValues]:
        keys = tuple(map(repr, fields))
        origin = f"{type(value).__module__}:{type(value).__qualname__}"
        self._names[origin] = type(value)
        self._names.update(zip(keys, fields, strict=True))
        layout = ExampleLayout(kind, keys, tuple([layout for layout, _ in read]), origin)
        return layout, NodeValues(rows, {key: part for key, (_, part) in zip(keys, read, strict=True)})

    def _copy(self, value: Any, path: str) -> Array:
        if device.on_device(value):
            self.nbytes += value.nbytes + ARRAY_OVERHEAD
            return self._download.add(value)
        array = to_numpy(value)
        if array.dtype.kind not in "biufcmM" and not is_float(array.dtype):
            raise InputError(f"{name_path(path)} has the dtype {array.dtype}; pass each of its fields as an array")
        self.nbytes += array.nbytes + ARRAY_OVERHEAD
        return array.copy() if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="), order="C")


def _nodes(value: Any) -> list[tuple[str, Any]]:
    """Return the leaves and lists that are in no list, with their paths. Leaves come first: their size is certain."""
    found = tree.leaves(value, is_leaf=lambda _, node: _is_listing(node), tables=True)
    return sorted(found, key=lambda pair: isinstance(pair[1], list))


def _unwrap(value: Any) -> Any:
    """Return an array of text or objects as the Python values that it holds."""
    if is_array(value) and framework_of(value) not in ("torch", "paddle", "jax"):
        columns, array = table_columns(value), to_numpy(value)
        if columns is not None:
            return columns
        if array.dtype.kind in "OUST":
            return array.tolist()
    return value


def _is_listing(value: Any) -> bool:
    return isinstance(value, list) or is_text_tuple(value)


def _child(known: ExampleLayout, key: Any) -> ExampleLayout:
    if known.kind in FIELDS and repr(key) in known.keys:
        return known.children[known.keys.index(repr(key))]
    return MISSING


def _check_rows(found: int, rows: int, path: str, advice: str = "") -> None:
    if found != rows:
        raise InputError(
            f"{name_path(path)} has {found} rows where the batch has {rows} examples; fields, ids and mask need "
            f"one an example on the first axis{advice}"
        )


def _ambiguous(path: str, reason: str) -> InputError:
    return InputError(f"{name_path(path)} is ambiguous: the list could hold fields or examples, as {reason}; {_ADVICE}")
