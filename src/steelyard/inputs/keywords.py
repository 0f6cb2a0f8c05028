"""The keywords of one `update`, read into NumPy arrays on the host."""

from __future__ import annotations

import enum
import itertools
from collections import Counter
from collections.abc import Iterator, KeysView, Mapping, Sequence, ValuesView
from dataclasses import dataclass, field, replace
from typing import Any
from urllib.parse import unquote

import numpy as np

from steelyard.arrays import Array, axis_labels, framework_of, has_rows, is_array, is_float, to_numpy
from steelyard.errors import InputError, suggest
from steelyard.inputs.missing import read_markers

OUTPUTS = ("logits", "probs", "scores")
FIELDS = frozenset(
    {"target", "preds", *OUTPUTS, "values", "ids", "mask", "weight", "groups", "query", "cluster", "inputs"}
)
# These hold no value an example.
OPTIONS = frozenset({"class_axis", "classes", "multilabel", "box_format", "missing"})
# What other libraries call the keywords.
_FOREIGN_KEYWORDS = {
    **dict.fromkeys(("labels", "label", "label_ids", "references", "targets", "y", "y_true", "gold"), "pass target="),
    **dict.fromkeys(
        ("predictions", "pred", "y_pred", "y_hat", "y_score", "output", "outputs", "input"),
        "say what they are with preds= (labels or values), logits=, probs= or scores=",
    ),
    **dict.fromkeys(("loss", "losses", "value"), "pass values=, with one value an example or a position"),
    **dict.fromkeys(("index", "indices", "idx", "id"), "pass ids="),
    **dict.fromkeys(("num_classes", "num_labels", "task"), "leave it out, as the shapes say it"),
    **dict.fromkeys(("average", "threshold", "positive"), "give it to a metric, as in sy.metrics.F1(average='macro')"),
    "sample_weight": "pass weight=",
    "attention_mask": "pass mask=",
    "indexes": "pass query=",
}


def _objects(items: Sequence[Any]) -> Array:
    return np.fromiter(items, object, len(items))


def _is_sequence(value: object) -> bool:
    return isinstance(value, list | tuple | range) or has_rows(value)


def _plain_scalar(item: Any) -> Any:
    if isinstance(item, enum.Enum) and isinstance(item, int | str):
        return item.value
    return to_numpy(item).item() if is_array(item) else item


def _read_sequence(name: str, items: Sequence[Any]) -> tuple[Array, Array | None]:
    """Return the items as an array and, if they differ in length, a flag for each position that is not padding."""
    kinds = set(map(type, items))
    if kinds <= {bool, int, float}:
        array = np.array(items)
        if array.dtype.kind == "f" and kinds == {int} and min(items) >= 0:  # NumPy rounds integers from 2 ** 63 on
            array = np.array(items, np.uint64)
        return array, None
    if kinds == {str}:
        return _objects(items), None
    if kinds <= {list, tuple}:  # lists of tags or numbers, which are common enough to spare a call for each
        flat = list(itertools.chain.from_iterable(items))
        inner = set(map(type, flat))
        if inner == {str} or inner <= {bool, int, float}:
            return pad(_read_sequence(name, flat)[0], np.fromiter(map(len, items), np.intp, len(items)))
    nested = [_is_sequence(item) for item in items]
    if not any(nested):
        scalars = [_plain_scalar(item) for item in items]
        numeric = all(type(item) in (bool, int, float) for item in scalars)
        return _read_sequence(name, scalars) if numeric else (_objects(scalars), None)
    parts = [_read(name, item if deep else [item]) for item, deep in zip(items, nested, strict=True)]
    filled = [part for part, _ in parts if len(part)] or [parts[0][0]]
    if len({part.shape[1:] for part in filled}) > 1 or any(present is not None for _, present in parts):
        return _objects([to_numpy(item).copy() if is_array(item) else item for item in items]), None
    return pad(np.concatenate(filled), np.array([len(part) for part, _ in parts]))


def pad(entries: Array, lengths: Array) -> tuple[Array, Array | None]:
    """Return a row for each run of entries and, if their lengths differ, a flag for each entry among the padding."""
    if (lengths == lengths[0]).all():
        return entries.reshape(len(lengths), lengths[0], *entries.shape[1:]), None
    present = np.arange(lengths.max()) < lengths[:, None]
    padded = np.zeros(present.shape + entries.shape[1:], entries.dtype)
    padded[present] = entries
    return padded, present


def _read(name: str, value: Any) -> tuple[Array, Array | None]:
    if isinstance(value, list | tuple | range):
        return _read_sequence(name, value)
    if type(value) is not np.ndarray and isinstance(value, np.ndarray) and np.ma.is_masked(value):
        raise InputError(f"{name} is a masked array; pass its data, and mask= with True where a value counts")
    array = to_numpy(value)
    if array.ndim == 0:
        raise InputError(f"{name} is a single {type(value).__name__}; pass a list or an array, one entry an example")
    if array.dtype.kind == "O" and array.ndim == 1:
        return _read_sequence(name, array.tolist())
    if array.dtype.kind == "V" and not is_float(array.dtype):
        raise InputError(f"{name} has dtype {array.dtype}; pass real numbers or text, one field at a time")
    if array.dtype == np.longdouble:
        return array.astype(np.float64, copy=False), None
    return (array.astype(object) if array.dtype.kind in "UST" else array), None


def distinct_names(names: Mapping[Any, str]) -> list[str]:
    """Return the names of classes, given by their ids. A name that several classes share gets the id after it."""
    uses = Counter(names.values())
    return [name if uses[name] == 1 else f"{name} ({key})" for key, name in names.items()]


def _holds_objects(target: Any) -> bool:
    return isinstance(target, list | tuple | np.ndarray) and all(isinstance(image, Mapping) for image in target)


def read_classes(classes: Any, target: Any) -> tuple[Any, ...]:
    """Return the names in `classes=` as plain values.

    A detector's list may repeat a name, as torchvision's does with "N/A" for each number that COCO does not use.
    """
    listed = list(classes) if isinstance(classes, ValuesView | KeysView) else classes
    names = tuple(_read("classes", listed)[0].tolist())
    if all(isinstance(name, str) for name in names) and len(set(names)) < len(names) and _holds_objects(target):
        names = tuple(distinct_names(dict(enumerate(names))))
    if not all(isinstance(name, str | int | float) for name in names) or len(set(names)) < len(listed):
        raise InputError("classes takes each class's name once, in the order of the class ids")
    return names


def is_uneven(array: Array) -> bool:
    """Return whether the examples are arrays of numbers that differ in shape on an axis after their first."""
    if array.dtype.kind != "O" or array.ndim != 1 or not len(array) or not _is_sequence(array[0]):
        return False
    parts = (_read("", item) if _is_sequence(item) else None for item in array)
    return all(part is not None and part[0].dtype.kind != "O" and part[1] is None for part in parts)


def check_names(keywords: Mapping[str, Any], known: frozenset[str]) -> None:
    """Refuse a keyword that nothing takes."""
    for name in keywords:
        if name not in known and name not in OPTIONS:
            advice = _FOREIGN_KEYWORDS.get(name) or suggest(name, sorted(known | OPTIONS))
            raise InputError(f"no metric takes {name}=; {advice}")


def entry_name(keyword: str, key: object) -> str:
    """Return the name of an entry of a dict. `path_of` takes it apart again, so a key's dots are quoted."""
    return f"{keyword}.{key if keyword == 'groups' else str(key).replace('%', '%25').replace('.', '%2E')}"


def path_of(name: str) -> list[str]:
    """Return the keyword and the keys that `entry_name` put together."""
    return name.split(".", 1) if name.startswith("groups.") else list(map(unquote, name.split(".")))


def named_values(keywords: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """Yield each keyword that is not None with its value, and for a dict, each entry under its `entry_name`."""
    for name, value in keywords.items():
        if value is None:
            continue
        if is_array(value) or not isinstance(value, Mapping):
            if name == "groups":
                raise InputError('groups is a dict of a name to one value an example, such as groups={"lang": codes}')
            yield name, value
        elif name in ("ids", "mask", "weight", "query", "cluster", "inputs"):
            raise InputError(f"{name} is a dict; pass a list or an array, one entry an example")
        else:
            yield from named_values({entry_name(name, key): item for key, item in value.items()})


@dataclass(slots=True)
class Inputs:
    """One batch as it was passed. The arrays may be the caller's own: never write to them, and copy what you keep.

    Attributes:
        arrays: by keyword; the entries of a dict stand under `keyword.key`. Text is in object arrays.
        missing: the values that stand for an unknown target.
        present: for a keyword given as lists of unequal length, which positions of its array are not padding.
        frameworks: where the arrays came from, if a statistic asked.
        reduced: for class scores that a device has reduced, the number of classes. The keyword then has each
            position's largest score, and `keyword.name` the other reductions.
        target_is_lists: whether each example's target came as a list or an array of its own, so that other batches
            may have other lengths.
    """

    arrays: dict[str, Array]
    size: int = 0
    classes: tuple[Any, ...] | None = None
    multilabel: bool | None = None
    box_format: str | None = None
    missing: tuple[Any, ...] = ()
    present: dict[str, Array] = field(default_factory=dict)
    frameworks: dict[str, str] = field(default_factory=dict)
    reduced: dict[str, int] = field(default_factory=dict)
    target_is_lists: bool = False

    @classmethod
    def read(cls, keywords: Mapping[str, Any], known: frozenset[str], *, note_frameworks: bool = False) -> Inputs:
        """Read the keywords, and check their names and numbers of examples. A keyword that is None counts as absent."""
        check_names(keywords, known)
        inputs = cls({})
        for name, value in named_values({name: value for name, value in keywords.items() if name in known}):
            inputs._add(name, value, note_frameworks)
        sizes = set(map(len, inputs.arrays.values()))
        if len(sizes) != 1:
            found = ", ".join(f"{name} has {len(array)}" for name, array in inputs.arrays.items())
            raise InputError(
                f"every input needs the same number of examples on its first axis: {found or 'none given'}"
            )
        inputs.size = sizes.pop()
        if not OPTIONS.isdisjoint(keywords):
            if keywords.get("classes") is not None:
                inputs.classes = read_classes(keywords["classes"], keywords.get("target"))
            inputs._apply_options(keywords.get("class_axis"), keywords.get("multilabel"))
            inputs.box_format = None if keywords.get("box_format") is None else str(keywords["box_format"])
            inputs.missing = read_markers(keywords.get("missing"))
        if "target" in inputs.arrays:
            inputs._align_by_labels(keywords)
            inputs.target_is_lists = _came_as_lists(keywords["target"], inputs.arrays["target"])
        return inputs

    def _add(self, name: str, value: Any, note_frameworks: bool) -> None:
        try:
            self.arrays[name], present = _read(name, value)
        except InputError:
            raise
        except (TypeError, ValueError, RuntimeError) as error:  # sparse and nested tensors, for one
            raise InputError(f"{name} cannot be read as a dense array: {error}; convert it to one") from error
        if present is not None:
            self.present[name] = present
        if note_frameworks:
            first = value[0] if isinstance(value, list | tuple) and value else value
            self.frameworks[name] = framework_of(first) or "numpy"

    def _apply_options(self, class_axis: int | None, multilabel: bool | None) -> None:
        self.multilabel = multilabel
        for name in OUTPUTS if class_axis is not None else ():
            if name in self.arrays and is_uneven(self.arrays[name]):
                items = [_classes_last(name, _read(name, item)[0][None], class_axis)[0] for item in self.arrays[name]]
                self._add(name, items, False)
            elif name in self.arrays:
                self.arrays[name] = _classes_last(name, self.arrays[name], class_axis)

    def _align_by_labels(self, keywords: Mapping[str, Any]) -> None:
        """Match the columns of tables by name, and refuse rows whose index shows that they are in another order."""
        rows, columns = axis_labels(keywords["target"])
        by_classes = columns is None or len(columns) < 2 or _is_reordering(columns, self.classes)
        wanted = self.classes if by_classes else columns
        for name in ("target", "preds", *OUTPUTS, "mask"):
            if name not in self.arrays:
                continue
            own_rows, own_columns = axis_labels(keywords[name])
            if rows is not None and own_rows is not None and not rows.equals(own_rows) and set(rows) == set(own_rows):
                raise InputError(
                    f"target and {name} have the same index in different orders; pass {name}.loc[target.index] to "
                    f"match them by index, or {name}.to_numpy() to match them by position"
                )
            if _is_reordering(own_columns, wanted):
                assert own_columns is not None and wanted is not None
                self.arrays[name] = self.arrays[name][:, [own_columns.index(column) for column in wanted]]

    def flattened(self) -> Inputs:
        """Return these inputs with each example's positions in one row, if they are images of different sizes."""
        arrays, present = dict(self.arrays), dict(self.present)
        by_position = [name for name in ("target", "values", "preds", *OUTPUTS, "mask") if name in arrays]
        uneven = [name for name in by_position if is_uneven(arrays[name])]
        anchor = "target" if "target" in arrays else "values"
        if anchor not in uneven:
            if "mask" in uneven:
                raise InputError(f"the examples in mask differ in shape, and those in {anchor} do not; give both one")
            return self
        shapes = [item.shape for item in self._items(anchor)]
        for name in (name for name in by_position if name in uneven or arrays[name].ndim > 2):
            rows = [_as_row(name, item, anchor, shape) for item, shape in zip(self._items(name), shapes, strict=True)]
            if len({row.shape[1:] for row in rows}) > 1:
                raise InputError(
                    f"the examples in {name} differ in their last axis; class_axis= says where classes are"
                )
            lengths = np.array([len(row) for row in rows])
            arrays[name] = pad(np.concatenate(rows), lengths)[0]
            present[name] = np.arange(lengths.max()) < lengths[:, None]
        return replace(self, arrays=arrays, present=present)

    def _items(self, name: str) -> list[Array]:
        if name in self.present:
            return [row[:length] for row, length in zip(self.arrays[name], self.present[name].sum(axis=1), strict=True)]
        return [_read(name, item)[0] for item in self.arrays[name]]


def _came_as_lists(given: Any, array: Array) -> bool:
    """Return whether a keyword that was read into this array was a sequence with a list or an array an example."""
    return getattr(given, "ndim", 1) == 1 and (array.ndim > 1 or is_uneven(array))


def _is_reordering(names: Sequence[Any] | None, others: Sequence[Any] | None) -> bool:
    if names is None or others is None or list(names) == list(others):
        return False
    return len(names) == len(others) == len(set(names)) and set(names) == set(others)


def _classes_last(name: str, array: Array, axis: Any) -> Array:
    if not (isinstance(axis, int | np.integer) and -array.ndim < axis < array.ndim and axis):
        raise InputError(
            f"class_axis={axis} is not an axis after the first of {name}, which has {array.ndim} axes; "
            "put the examples on axis 0, and name the axis of the classes"
        )
    return np.moveaxis(array, axis, -1)


def _as_row(name: str, item: Array, anchor: str, shape: tuple[int, ...]) -> Array:
    """Return an example's values with all its positions on one axis, and any classes after it."""
    size, axes = int(np.prod(shape)), [length for length in shape if length != 1]
    if [length for length in item.shape if length != 1] == axes:
        return item.reshape(size)
    if name in OUTPUTS and [length for length in item.shape[:-1] if length != 1] == axes:
        return item.reshape(size, item.shape[-1])
    raise InputError(
        f"an example has shape {item.shape} in {name} and {shape} in {anchor}; give both one shape, "
        "with any classes after it (class_axis= says where they are)"
    )
