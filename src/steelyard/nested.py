"""The nested-tensor helpers of the Hugging Face and PaddleNLP trainers, under their names, for any framework.

Here a list or tuple of arrays is a list of fields. A list of plain values (numbers, strings, None, or lists of these),
or a tuple of strings, holds one value an example. A list of dicts with the same keys, as detection models return, holds
whichever its shapes prove, and is refused if they prove neither. For lists of per-example arrays, and to avoid copying
everything at each step, use `steelyard.Collector`.
"""

from __future__ import annotations

import json
import numbers
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from steelyard.arrays import dtype_named, framework_of, has_rows, is_array, like, table_columns, to_numpy, tree, widen
from steelyard.arrays.padding import concatenate
from steelyard.distributed import exchange
from steelyard.distributed.meeting import MismatchError
from steelyard.errors import InputError

__all__ = [
    "distributed_concat",
    "nested_concat",
    "nested_detach",
    "nested_numpify",
    "nested_truncate",
    "numpy_pad_and_concatenate",
    "pad_and_concatenate",
    "paddle_pad_and_concatenate",
    "torch_pad_and_concatenate",
]


def pad_and_concatenate(tensor1: Any, tensor2: Any, padding_index: float = -100) -> Any:
    """Join two arrays on the first axis, padding every other axis to the longer. A 0-d array counts as one row.

    Booleans are padded with False, and a dtype that cannot hold `padding_index` widens to one that can.

    >>> pad_and_concatenate(np.array([[1, 2]]), np.array([[3]])).tolist()
    [[1, 2], [3, -100]]
    """
    return concatenate([tensor1, tensor2], padding_index)


torch_pad_and_concatenate = paddle_pad_and_concatenate = pad_and_concatenate


def numpy_pad_and_concatenate(array1: Any, array2: Any, padding_index: float = -100) -> Any:
    """`pad_and_concatenate`, with the argument names of the NumPy helper."""
    return concatenate([array1, array2], padding_index)


def nested_concat(tensors: Any, new_tensors: Any, padding_index: float = -100) -> Any:
    """`pad_and_concatenate` on each pair of arrays in two values of one structure. `tensors` may be None at first."""
    if tensors is None:
        return new_tensors
    lists = _example_lists("nested_concat", tensors, new_tensors)
    old, new = _flatten(tensors, lists), _flatten(new_tensors, lists)
    if stray := sorted(old.keys() ^ new.keys()):
        raise InputError(
            f"nested_concat: {_name(stray[0])} is in only one of the two values, which need the same structure; "
            "for lists that hold one array an example, use steelyard.Collector"
        )
    for value in (tensors, new_tensors):
        _refuse_ragged_arrays("nested_concat", value, lists)

    def join(path: str, leaf: Any) -> Any:
        if path in lists:
            return type(leaf)([*leaf, *new[path]])
        return _join([leaf, new[path]], padding_index, f"nested_concat: {_name(path)}")

    return _map(join, tensors, lists)


def nested_detach(tensors: Any) -> Any:
    """The same structure, with every tensor detached from its graph."""
    return _map(lambda _, leaf: leaf.detach() if framework_of(leaf) in ("torch", "paddle") else leaf, tensors)


def nested_numpify(tensors: Any) -> Any:
    """The same structure, with every array as NumPy. Floats of under 32 bits widen to float32."""
    return _map(lambda _, leaf: widen(to_numpy(leaf)) if is_array(leaf) else leaf, tensors)


def nested_truncate(tensors: Any, limit: int | None) -> Any:
    """The same structure, with the first `limit` examples of everything that holds examples."""
    lists = _example_lists("nested_truncate", tensors)

    def cut(path: str, leaf: Any) -> Any:
        if path in lists:
            return type(leaf)(leaf[:limit])
        return leaf[:limit] if _holds_examples(leaf) or has_rows(leaf) else leaf

    return _map(cut, tensors, lists)


def distributed_concat(
    tensor: Any, num_total_examples: int | None = None, *, group: Any = None, timeout: float = 600
) -> Any:
    """Each array joined with its counterparts on all ranks, in rank order, and cut to `num_total_examples`.

    Shapes may differ between ranks; the filler is -100, as in `pad_and_concatenate`. Each result is on the device
    of its input. Without a process group this returns its input, cut to the total.
    """

    def read(parts: list[memoryview]) -> Any:
        ranks = dict(zip(exchange.members(group), map(_decode, parts), strict=True))
        (first, expected), *others = ranks.items()
        for rank, found in others:
            if stray := sorted(expected.keys() ^ found.keys()):
                has, lacks = (rank, first) if stray[0] in found else (first, rank)
                raise MismatchError(f"distributed_concat: {_name(stray[0])} is on rank {has} but not on rank {lacks}")

        def join(path: str, leaf: Any) -> Any:
            joined = _join([leaves[path] for leaves in ranks.values()], -100, f"distributed_concat: {_name(path)}")
            if _holds_examples(leaf):
                return type(leaf)(joined)
            return None if joined is None else like(joined, leaf)

        return _map(join, tensor)

    result = tensor
    if exchange.position(group)[1] > 1:
        options = {"topic": "distributed_concat", "group": group, "timeout": timeout}
        result = exchange.gather(lambda: _encode(tensor), read, **options)
    return result if num_total_examples is None else nested_truncate(result, num_total_examples)


def _holds_examples(node: Any) -> bool:
    def plain(value: Any) -> bool:
        return value is None or isinstance(value, str | int | float) or (type(value) is list and all(map(plain, value)))

    return tree.is_text_tuple(node) or (type(node) is list and plain(node))


def _lists_dicts(node: Any) -> bool:
    """Whether this is a list or a tuple of dicts with the same keys."""
    dicts = type(node) in (list, tuple) and all(isinstance(item, Mapping) for item in node)
    return dicts and len({frozenset(item) for item in node}) == 1


def _nodes(node: Any, whole: Callable[[str, Any], bool], path: str = "") -> Iterator[tuple[str, Any]]:
    """The leaves with their paths. A container that is to stay `whole` counts as a leaf."""
    pairs = None if _holds_examples(node) or whole(path, node) else tree.children(table_columns(node) or node)
    if pairs is None:
        yield path, node
    for key, child in pairs or ():
        yield from _nodes(child, whole, tree.child_path(path, key))


def _rows_of(node: Any) -> dict[str, int]:
    return {path: len(leaf) for path, leaf in tree.leaves(node) if has_rows(leaf)}


def _reading(items: Sequence[Any], beside: set[int]) -> str:
    """What some dicts hold, "examples", "fields", "either" or "neither", given the rows of the arrays `beside`."""
    rows = set(_rows_of(items).values())
    if isinstance(items, tree.PerExample) or (isinstance(items, list) and not rows):
        return "examples"
    ragged = any(_rows_of(item) != _rows_of(items[0]) for item in items)
    if isinstance(items, tuple):  # it holds fields, as in the Collector, unless it cannot
        return "neither" if ragged else "fields"
    as_examples, as_fields = not beside or len(items) in beside, not ragged and (not beside or rows <= beside)
    if as_examples:
        return "either" if as_fields else "examples"
    return "fields" if as_fields else "neither"


def _example_lists(call: str, *values: Any) -> set[str]:
    """The paths of the lists that hold one dict an example. A list that may hold either that or fields is refused."""

    def in_question(_: str, node: Any) -> bool:
        return isinstance(node, tree.PerExample) or _lists_dicts(node)

    sides = [dict(_nodes(value, in_question)) for value in values]
    found = set()
    for path in sorted({path for side in sides for path, node in side.items() if in_question(path, node)}):
        if not all(isinstance(side.get(path), list | tuple) for side in sides):
            continue  # the structures differ, which the caller reports
        readings = {_reading(side[path], {len(node) for node in side.values() if has_rows(node)}) for side in sides}
        if readings == {"either"} and len({len(side[path]) for side in sides}) > 1:
            readings = {"examples"}
        if readings - {"either"} == {"examples"}:
            found.add(path)
        elif readings - {"either"} != {"fields"}:
            raise _unclear_list(call, path)
    return found


def _refuse_ragged_arrays(call: str, value: Any, examples: Collection[str]) -> None:
    """Refuse a list of arrays that are alike but for their numbers of rows, as one array an image would be."""

    def is_ragged(node: Any) -> bool:
        if type(node) is not list or not all(has_rows(item) and hasattr(item, "dtype") for item in node):
            return False
        return len({(str(item.dtype), tuple(item.shape[1:])) for item in node}) == 1 < len(set(map(len, node)))

    for path, node in _nodes(value, lambda path, node: path in examples or is_ragged(node)):
        if path not in examples and is_ragged(node):
            raise _unclear_list(call, path)


def _unclear_list(call: str, path: str) -> InputError:
    return InputError(
        f"{call}: {_name(path)} could hold one item an example, such as each image's boxes, or fields that each cover "
        "the whole batch. Wrap a list of examples in steelyard.Collector.per_example(...), or give fields as a dict"
    )


def _map(function: Callable[[str, Any], Any], node: Any, whole: Collection[str] = (), path: str = "") -> Any:
    """Apply the function to each leaf and its path. The lists at the paths in `whole` count as leaves."""
    node = table_columns(node) or node
    pairs = None if path in whole or _holds_examples(node) else tree.children(node)
    if pairs is None:
        return function(path, node)
    return tree.rebuild(node, [_map(function, child, whole, tree.child_path(path, key)) for key, child in pairs])


def _flatten(node: Any, whole: Collection[str] = ()) -> dict[str, Any]:
    leaves: dict[str, Any] = {}
    for path, leaf in _nodes(node, lambda path, _: path in whole):
        if path in leaves:
            raise InputError(f"two fields have the path {path!r}; rename one of them")
        leaves[path] = leaf
    return leaves


def _name(path: str) -> str:
    return f"`{path}`" if path else "the value"


def _join(leaves: Sequence[Any], fill: float, where: str) -> Any:
    if all(leaf is None for leaf in leaves):
        return None
    if all(map(_holds_examples, leaves)):
        return type(leaves[0])(example for leaf in leaves for example in leaf)
    if not all(is_array(leaf) or isinstance(leaf, numbers.Number | str) for leaf in leaves):
        kinds = " and ".join(dict.fromkeys("None" if leaf is None else type(leaf).__name__ for leaf in leaves))
        raise InputError(f"{where}: cannot join {kinds}; steelyard.Collector takes values that are sometimes None")
    try:
        return concatenate(leaves, fill)
    except InputError as error:
        raise InputError(f"{where}: {error}") from None


def _encode(tensor: Any) -> exchange.Buffer:
    """An Arrow stream with a row for each leaf: a description in JSON, and an array's bytes."""
    if lists := _example_lists("distributed_concat", tensor):
        raise InputError(
            f"distributed_concat: {_name(min(lists))} holds one item an example; gather it with steelyard.Collector"
        )
    _refuse_ragged_arrays("distributed_concat", tensor, ())
    rows = []
    for path, leaf in _flatten(tensor).items():
        about, data = {"plain": leaf}, b""
        if leaf is not None and not _holds_examples(leaf):
            array = to_numpy(leaf)
            about = {"shape": array.shape, "dtype": str(array.dtype)}
            if array.dtype.kind in "OUST":
                about = {"shape": array.shape, "cells": array.ravel().tolist()}
            else:
                data = array.tobytes()
        try:
            rows.append({"path": path, "about": json.dumps(about, default=np.generic.item), "data": data})
        except TypeError:
            raise InputError(
                f"distributed_concat: {_name(path)} holds more than numbers, text and None; convert it to those first"
            ) from None
    schema = pa.schema({"path": pa.string(), "about": pa.large_string(), "data": pa.large_binary()})
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, schema) as writer:
        writer.write(pa.RecordBatch.from_pylist(rows, schema))
    return sink.getvalue()


def _decode(part: memoryview) -> dict[str, Any]:
    leaves = {}
    for path, text, data in zip(*pa.ipc.open_stream(pa.py_buffer(part)).read_next_batch().columns, strict=True):
        about = json.loads(text.as_py())
        if "plain" in about:
            leaf = about["plain"]
        elif "cells" in about:
            leaf = np.fromiter(about["cells"], object).reshape(about["shape"])
        else:
            leaf = np.frombuffer(data.as_buffer(), dtype_named(about["dtype"])).reshape(about["shape"])
        leaves[path.as_py()] = leaf
    return leaves
