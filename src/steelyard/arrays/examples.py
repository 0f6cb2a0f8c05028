"""The examples within a nested batch: the lists that hold one value an example, and slicing by example."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from steelyard.arrays import tree
from steelyard.arrays.frameworks import has_rows


class ExampleList(list[Any]):
    """A list that is known to hold one item an example."""


def is_text_tuple(node: Any) -> bool:
    """Return whether this is a tuple of strings, perhaps with None: a DataLoader's way to give one text an example."""
    if type(node) is not tuple:
        return False
    return any(isinstance(item, str) for item in node) and all(isinstance(item, str | None) for item in node)


def _is_no_mapping(path: str, node: Any) -> bool:
    return not isinstance(node, Mapping)


def slice_examples(batch: Any, span: slice, *, is_leaf: tree.IsLeaf = _is_no_mapping, tables: bool = False) -> Any:
    """Return the same structure with only the examples in `span`. What has no rows, such as a number, stays as it is.

    By default only mappings hold fields, as in the keywords of `update`. The options are those of `tree.leaves`.

    >>> slice_examples({"target": [0, 1, 1], "groups": {"lang": ("de", "en", "fr")}, "loss": 0.5}, slice(2))
    {'target': [0, 1], 'groups': {'lang': ('de', 'en')}, 'loss': 0.5}
    """

    def cut(leaf: Any) -> Any:
        if isinstance(leaf, ExampleList):
            return ExampleList(leaf[span])
        return leaf[span] if isinstance(leaf, list | tuple | range) or has_rows(leaf) else leaf

    return tree.map_leaves(cut, batch, is_leaf=is_leaf, tables=tables)
