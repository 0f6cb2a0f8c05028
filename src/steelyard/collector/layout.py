"""The type of one example: what must stay the same between batches and ranks."""

from __future__ import annotations

import ast
import collections
import contextlib
import dataclasses
import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from steelyard.arrays import dtype_named
from steelyard.arrays.tree import child_path, fill_dataclass
from steelyard.errors import InputError

# Classes by their full name and keys by their repr, as this rank met them. Only the names travel.
Names = dict[str, Any]


class ExampleLayout(NamedTuple):
    """One node of an example.

    `kind` is `missing` (only None so far), `array`, `str`, `bytes`, `sequence` (a list of any length, whose items
    have the layout of the one child), or one of `FIELDS` (a container with a child for each of its `keys`).
    """

    kind: str
    keys: tuple[str, ...] = ()
    children: tuple[ExampleLayout, ...] = ()
    origin: str = ""  # an array's framework, `python` for plain numbers; a container's class
    dtype: np.dtype[Any] = np.dtype(object)
    ndim: int = 0

    def describe(self) -> str:
        """Return how messages speak of this layout."""
        if self.kind == "array":
            return f"{self.dtype} with {self.ndim} {'axis' if self.ndim == 1 else 'axes'} an example"
        if self.kind in FIELDS:
            return f"a {self.kind} of {len(self.keys)} fields"
        return "a Python list" if self.kind == "sequence" else self.kind

    def to_json(self) -> list[Any]:
        children = [child.to_json() for child in self.children]
        return [self.kind, self.keys, children, self.origin, str(self.dtype), self.ndim]

    @staticmethod
    def from_json(value: list[Any]) -> ExampleLayout:
        kind, keys, children, origin, dtype, ndim = value
        return ExampleLayout(
            kind, tuple(keys), tuple(map(ExampleLayout.from_json, children)), origin, dtype_named(dtype), ndim
        )


MISSING = ExampleLayout("missing")
FIELDS = frozenset({"dict", "tuple", "list", "named tuple", "dataclass"})


def name_path(path: str) -> str:
    """Return how messages name the node at this path."""
    return f"`{path}`" if path else "the batch"


def merge(old: ExampleLayout, new: ExampleLayout, sides: tuple[str, str], path: str = "") -> ExampleLayout:
    """Return the layout that covers both, or refuse them by the path that differs. `sides` says where each was seen."""
    if old == new or new.kind == "missing":
        return old
    if old.kind == "missing":
        return new
    if old.kind == new.kind == "array" and old.ndim == new.ndim:
        for loose, other in ((new, old), (old, new)):
            # Python's numbers carry no dtype, so a whole number may stand among floats.
            if loose.origin == "python" and loose.dtype == np.int64 and other.dtype == np.float64:
                return other
        if old.dtype == new.dtype:
            return new if old.origin == "python" else old
    elif old.kind == new.kind == "sequence":
        return old._replace(children=(merge(old.children[0], new.children[0], sides, f"{path}[]"),))
    elif old.kind == new.kind and old.kind in FIELDS:
        for key in sorted({*old.keys} ^ {*new.keys}):
            has, lacks = sides if key in old.keys else reversed(sides)
            where = name_path(child_path(path, key_of(key, {})))
            raise InputError(f"{where} is there {has} but not {lacks}; keep the same fields, and use None for a gap")
        theirs = dict(zip(new.keys, new.children, strict=True))
        pairs = zip(old.keys, old.children, strict=True)
        merged = (merge(child, theirs[key], sides, child_path(path, key_of(key, {}))) for key, child in pairs)
        return old._replace(children=tuple(merged))
    raise InputError(
        f"{name_path(path)} is {old.describe()} {sides[0]}, but {new.describe()} {sides[1]}; convert one to the other"
    )


def key_of(text: str, names: Names) -> Any:
    """Return the key whose repr this is."""
    if text in names:
        return names[text]
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return text


def container_factory(layout: ExampleLayout, names: Names) -> Callable[[Sequence[Any]], Any]:
    """Return the function that makes this container from its children's values.

    A rank that never met the class looks for it among the modules that it has loaded, and otherwise uses a stand-in
    with the same fields. Nothing is imported, and a dataclass's own `__init__` does not run on a single example.
    """
    keys = [key_of(key, names) for key in layout.keys]
    module, _, name = layout.origin.partition(":")
    kind: Any = names.get(layout.origin) or functools.reduce(
        lambda owner, part: getattr(owner, part, None), name.split("."), sys.modules.get(module)
    )
    kind = kind if isinstance(kind, type) else object
    short = name.rpartition(".")[2]
    if layout.kind == "dict":
        if issubclass(kind, dict | collections.UserDict) and kind is not dict:
            with contextlib.suppress(Exception):  # a subclass may want other arguments, as defaultdict does
                if list(kind(dict.fromkeys(keys))) == keys:
                    return lambda values: kind(dict(zip(keys, values, strict=True)))
        return lambda values: dict(zip(keys, values, strict=True))
    if layout.kind == "named tuple":
        if not (issubclass(kind, tuple) and list(getattr(kind, "_fields", ())) == keys):
            stand_in: Any = collections.namedtuple
            kind = stand_in(short, keys, rename=True)
        return functools.partial(tuple.__new__, kind)
    if layout.kind == "dataclass":
        if not dataclasses.is_dataclass(kind):
            kind = dataclasses.make_dataclass(short, keys)
        return lambda values: fill_dataclass(kind.__new__(kind), dict(zip(keys, values, strict=True)))
    return tuple if layout.kind == "tuple" else list
