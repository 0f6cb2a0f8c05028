"""The nested-tensor helpers of the Hugging Face and PaddleNLP trainers, under their names, for any framework.

Here a list or tuple of arrays is a list of fields. A list of plain values (numbers, strings, None, or lists of these),
or a tuple of strings, holds one value an example. A list of dicts with the same keys, as detection models return, holds
whichever its shapes prove, and is refused if they prove neither. For lists of per-example arrays, and to avoid copying
everything at each step, use `steelyard.Collector`.
"""

from __future__ import annotations

import numbers
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from steelyard.arrays import dtype_named, framework_of, has_rows, is_array, like, to_numpy, tree, widen
from steelyard.arrays.examples import ExampleList, is_text_tuple, slice_examples
from steelyard.arrays.padding import concatenate
from steelyard.distributed import exchange
from steelyard.distributed.framing import pack, unpack
from steelyard.distributed.outcomes import MismatchError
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
    """Do as `pad_and_concatenate`, with the argument names of the NumPy helper."""
    return concatenate([array1, array2], padding_index)


def nested_concat(tensors: Any, new_tensors: Any, padding_index: float = -100) -> Any:
    """Pad and concatenate each pair of arrays in two values of one structure. `tensors` may be None at first."""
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

    return tree.map_with_paths(join, tensors, is_leaf=_whole(lists), tables=True)


def nested_detach(tensors: Any) -> Any:
    """Return the same structure, with every tensor detached from its graph."""

    def detach(leaf: Any) -> Any:
        return leaf.detach() if framework_of(leaf) in ("torch", "paddle") else leaf

    return tree.map_leaves(detach, tensors, is_leaf=_whole(), tables=True)


def nested_numpify(tensors: Any) -> Any:
    """Return the same structure, with every array as NumPy. Floats of under 32 bits widen to float32."""

    def numpify(leaf: Any) -> Any:
        return widen(to_numpy(leaf)) if is_array(leaf) else leaf

    return tree.map_leaves(numpify, tensors, is_leaf=_whole(), tables=True)


def nested_truncate(tensors: Any, limit: int | None) -> Any:
    """Return the same structure, with the first `limit` examples of everything that holds examples."""
    lists = _example_lists("nested_truncate", tensors)
    return slice_examples(tensors, slice(limit), is_leaf=_whole(lists), tables=True)


def distributed_concat(
    tensor: Any, num_total_examples: int | None = None, *, group: Any = None, timeout: float = 600
) -> Any:
    """Join each array with its counterparts on all ranks, in rank order, and cut it to `num_total_examples`.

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
            if _is_plain_list(leaf):
                return type(leaf)(joined)
            return None if joined is None else like(joined, leaf)

        return tree.map_with_paths(join, tensor, is_leaf=_whole(), tables=True)

    result = tensor
    if exchange.position(group)[1] > 1:
        options = {"topic": "distributed_concat", "group": group, "timeout": timeout}
        result = exchange.gather(lambda: _encode(tensor), read, **options)
    return result if num_total_examples is None else nested_truncate(result, num_total_examples)


def _is_plain_list(node: Any) -> bool:
    """Return whether this is a list of plain values or a tuple of strings, which holds one value an example."""

    def plain(value: Any) -> bool:
        return value is None or isinstance(value, str | int | float) or (type(value) is list and all(map(plain, value)))

    return is_text_tuple(node) or (type(node) is list and plain(node))


def _is_list_of_dicts(node: Any) -> bool:
    """Return whether this is a list or a tuple of dicts with the same keys."""
    dicts = type(node) in (list, tuple) and all(isinstance(item, Mapping) for item in node)
    return dicts and len({frozenset(item) for item in node}) == 1


def _whole(paths: Collection[str] = ()) -> tree.IsLeaf:
    """Return the test for the lists that count as leaves: those of plain values, and those at these paths."""
    return lambda path, node: path in paths or _is_plain_list(node)


def _rows_of(node: Any) -> dict[str, int]:
    return {path: len(leaf) for path, leaf in tree.leaves(node) if has_rows(leaf)}


def _reading(items: Sequence[Any], beside: set[int]) -> str:
    """Return what some dicts hold, given the rows of the arrays `beside` them: examples, fields, either or neither."""
    rows = set(_rows_of(items).values())
    if isinstance(items, ExampleList) or (isinstance(items, list) and not rows):
        return "examples"
    ragged = any(_rows_of(item) != _rows_of(items[0]) for item in items)
    if isinstance(items, tuple):  # it holds fields, as in the Collector, unless it cannot
        return "neither" if ragged else "fields"
    as_examples, as_fields = not beside or len(items) in beside, not ragged and (not beside or rows <= beside)
    if as_examples:
        return "either" if as_fields else "examples"
    return "fields" if as_fields else "neither"


def _example_lists(call: str, *values: Any) -> set[str]:
    """Return the paths of the lists that hold one dict an example. Refuse a list that may as well hold fields."""

    def in_question(node: Any) -> bool:
        return isinstance(node, ExampleList) or _is_list_of_dicts(node)

    def is_leaf(_: str, node: Any) -> bool:
        return _is_plain_list(node) or in_question(node)

    sides = [dict(tree.leaves(value, is_leaf=is_leaf, tables=True)) for value in values]
    found = set()
    for path in sorted({path for side in sides for path, node in side.items() if in_question(node)}):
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

    whole = _whole(examples)
    for path, node in tree.leaves(value, is_leaf=lambda path, node: whole(path, node) or is_ragged(node)):
        if path not in examples and is_ragged(node):
            raise _unclear_list(call, path)


def _unclear_list(call: str, path: str) -> InputError:
    return InputError(
        f"{call}: {_name(path)} could hold one item an example, such as each image's boxes, or fields that each cover "
        "the whole batch. Wrap a list of examples in steelyard.Collector.per_example(...), or give fields as a dict"
    )


def _flatten(node: Any, whole: Collection[str] = ()) -> dict[str, Any]:
    leaves: dict[str, Any] = {}
    for path, leaf in tree.leaves(node, is_leaf=_whole(whole), tables=True):
        if path in leaves:
            raise InputError(f"two fields have the path {path!r}; rename one of them")
        leaves[path] = leaf
    return leaves


def _name(path: str) -> str:
    return f"`{path}`" if path else "the value"


def _join(leaves: Sequence[Any], fill: float, where: str) -> Any:
    if all(leaf is None for leaf in leaves):
        return None
    if all(map(_is_plain_list, leaves)):
        return type(leaves[0])(example for leaf in leaves for example in leaf)
    if not all(is_array(leaf) or isinstance(leaf, numbers.Number | str) for leaf in leaves):
        kinds = " and ".join(dict.fromkeys("None" if leaf is None else type(leaf).__name__ for leaf in leaves))
        raise InputError(f"{where}: cannot join {kinds}; steelyard.Collector takes values that are sometimes None")
    try:
        return concatenate(leaves, fill)
    except InputError as error:
        raise InputError(f"{where}: {error}") from None


def _encode(tensor: Any) -> bytes:
    """Pack the leaves by path, each as a description in JSON with an array's bytes."""
    if lists := _example_lists("distributed_concat", tensor):
        raise InputError(
            f"distributed_concat: {_name(min(lists))} holds one item an example; gather it with steelyard.Collector"
        )
    _refuse_ragged_arrays("distributed_concat", tensor, ())
    leaves = _flatten(tensor)
    return pack(list(leaves), *(_encode_leaf(path, leaf) for path, leaf in leaves.items()))


def _encode_leaf(path: str, leaf: Any) -> bytes:
    try:
        if leaf is None or _is_plain_list(leaf):
            return pack({"plain": leaf})
        array = to_numpy(leaf)
        if array.dtype.kind in "OUST":
            return pack({"shape": array.shape, "cells": array.ravel().tolist()})
    except TypeError:
        raise InputError(
            f"distributed_concat: {_name(path)} holds more than numbers, text and None; convert it to those first"
        ) from None
    return pack({"shape": array.shape, "dtype": str(array.dtype)}, array.ravel().view(np.uint8))


def _decode(part: memoryview) -> dict[str, Any]:
    paths, leaves = unpack(part)
    return dict(zip(paths, map(_decode_leaf, leaves), strict=True))


def _decode_leaf(data: memoryview) -> Any:
    about, buffers = unpack(data)
    if "plain" in about:
        return about["plain"]
    if "cells" in about:
        return np.fromiter(about["cells"], object).reshape(about["shape"])
    return np.frombuffer(buffers[0], dtype_named(about["dtype"])).reshape(about["shape"])
