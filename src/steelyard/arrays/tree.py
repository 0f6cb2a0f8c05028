"""Nested values: dicts, lists, tuples, named tuples, dataclasses and transformers' `ModelOutput`."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable, Iterator, Mapping, MutableMapping, Sequence
from typing import Any


class PerExample(list[Any]):
    """A list that is known to hold one item an example."""


def children(node: Any) -> list[tuple[Any, Any]] | None:
    """The (key, child) pairs of a container, or None for a leaf."""
    if isinstance(node, Mapping):  # before dataclasses: a ModelOutput is both, and lists only the fields it has
        return list(node.items())
    if isinstance(node, tuple) and hasattr(node, "_fields"):
        return list(zip(node._fields, node, strict=True))
    if isinstance(node, list | tuple):
        return list(enumerate(node))
    if dataclasses.is_dataclass(node) and not isinstance(node, type):
        return [(field.name, getattr(node, field.name)) for field in dataclasses.fields(node)]
    return None


def rebuild(node: Any, values: Sequence[Any]) -> Any:
    """A container like `node` that holds `values`, given in the order of `children(node)`."""
    if isinstance(node, tuple) and hasattr(node, "_fields"):
        return type(node)(*values)
    if isinstance(node, list | tuple):
        return type(node)(values)
    pairs = {key: value for (key, _), value in zip(children(node) or (), values, strict=True)}
    if isinstance(node, Mapping) and not isinstance(node, MutableMapping):
        return pairs
    twin = copy.copy(node)
    for key, value in pairs.items():
        if isinstance(twin, MutableMapping):
            twin[key] = value
        else:
            object.__setattr__(twin, key, value)  # the dataclass may be frozen
    return twin


def map_leaves(function: Callable[[Any], Any], node: Any) -> Any:
    """The same structure, with `function` applied to each leaf."""
    pairs = children(node)
    if pairs is None:
        return function(node)
    return rebuild(node, [map_leaves(function, child) for _, child in pairs])


def child_path(path: str, key: object) -> str:
    """The path of a child as messages show it, such as `hidden[2].keys`."""
    if isinstance(key, str):
        return f"{path}.{key}" if path else key
    return f"{path}[{key!r}]"


def leaves(node: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Every leaf with its path, depth first."""
    pairs = children(node)
    if pairs is None:
        yield path, node
    for key, child in pairs or ():
        yield from leaves(child, child_path(path, key))


def is_text_tuple(node: Any) -> bool:
    """Whether this is a tuple of strings, perhaps with None: a DataLoader's way to give one text an example."""
    if type(node) is not tuple:
        return False
    return any(isinstance(item, str) for item in node) and all(isinstance(item, str | None) for item in node)
