"""The one walker of nested values: dicts, lists, tuples, named tuples, dataclasses and transformers' `ModelOutput`.

The walks take two options. `is_leaf(path, node)` keeps a container whole, and `tables=True` treats a pandas, Polars or
Arrow table as a dict of its columns.
"""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from typing import Any, TypeAlias

from steelyard.arrays.frameworks import table_columns

IsLeaf: TypeAlias = Callable[[str, Any], object]


def children(node: Any, *, tables: bool = False) -> tuple[str, Mapping[Any, Any]] | None:
    """Return the kind of a container and its children by key, or None for a leaf.

    The kinds are `dict`, `list`, `tuple`, `named tuple` and `dataclass`.
    """
    if type(node) is dict:
        return "dict", node
    if isinstance(node, tuple):
        if hasattr(node, "_fields"):
            return "named tuple", dict(zip(node._fields, node, strict=True))
        return "tuple", dict(enumerate(node))
    if tables and (columns := table_columns(node)) is not None:
        return "dict", columns
    if dataclasses.is_dataclass(node) and not isinstance(node, type):
        fields = {field.name: getattr(node, field.name, None) for field in dataclasses.fields(node)}
        # A ModelOutput is also a mapping, which hides the fields that are None and may have keys of its own.
        return "dataclass", {**fields, **node} if isinstance(node, Mapping) else fields
    if isinstance(node, list):
        return "list", dict(enumerate(node))
    return ("dict", dict(node.items())) if isinstance(node, Mapping) else None


def child_path(path: str, key: object) -> str:
    """Return the path of a child as messages show it, such as `hidden[2].keys`."""
    if isinstance(key, str):
        return f"{path}.{key}" if path else key
    return f"{path}[{key!r}]"


def leaves(
    node: Any, path: str = "", *, is_leaf: IsLeaf | None = None, tables: bool = False
) -> Iterator[tuple[str, Any]]:
    """Yield every leaf with its path, depth first. `path` is that of the node itself.

    >>> list(leaves({"a": [1, 2], "b": {"c": [3]}}, is_leaf=lambda path, node: path == "a"))
    [('a', [1, 2]), ('b.c[0]', 3)]
    """
    found = None if is_leaf and is_leaf(path, node) else children(node, tables=tables)
    if found is None:
        yield path, node
        return
    for key, child in found[1].items():
        yield from leaves(child, child_path(path, key), is_leaf=is_leaf, tables=tables)


def map_with_paths(
    function: Callable[[str, Any], Any],
    node: Any,
    path: str = "",
    *,
    is_leaf: IsLeaf | None = None,
    tables: bool = False,
) -> Any:
    """Return the same structure, with `function(path, leaf)` in place of each leaf."""
    found = None if is_leaf and is_leaf(path, node) else children(node, tables=tables)
    if found is None:
        return function(path, node)
    kind, fields = found
    mapped = {
        key: map_with_paths(function, child, child_path(path, key), is_leaf=is_leaf, tables=tables)
        for key, child in fields.items()
    }
    return _rebuild(node, kind, mapped)


def map_leaves(
    function: Callable[[Any], Any], node: Any, *, is_leaf: IsLeaf | None = None, tables: bool = False
) -> Any:
    """Return the same structure, with `function(leaf)` in place of each leaf."""
    return map_with_paths(lambda _, leaf: function(leaf), node, is_leaf=is_leaf, tables=tables)


def fill_dataclass(instance: Any, fields: Mapping[Any, Any]) -> Any:
    """Set the fields of a dataclass, even a frozen one, and return it. A ModelOutput also lists those that it has."""
    for key, value in fields.items():
        object.__setattr__(instance, key, value)
        if isinstance(instance, MutableMapping) and (value is not None or key in instance):
            instance[key] = value
    return instance


def _rebuild(node: Any, kind: str, fields: dict[Any, Any]) -> Any:
    """Return a container like `node` with other children. A table or a read-only mapping becomes a dict."""
    if kind == "named tuple":
        return type(node)(*fields.values())
    if kind in ("list", "tuple"):
        return type(node)(list(fields.values()))
    if kind == "dataclass":
        return fill_dataclass(copy.copy(node), fields)
    if not isinstance(node, MutableMapping):
        return fields
    twin = copy.copy(node)
    for key, value in fields.items():
        twin[key] = value
    return twin
