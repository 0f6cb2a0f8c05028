"""Batches that are on an accelerator: reduced there, and brought to the host in bulk when it costs no wait.

What arrives is read and measured by the same code as a batch that was on the host from the start. The only work that
is done twice is the reduction of class scores, in `arrays.device`.
"""

from __future__ import annotations

import copy
from collections import deque
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from steelyard.arrays import device, framework_of, from_numpy, is_float, to_numpy, tree, widen
from steelyard.arrays.download import Download
from steelyard.arrays.frameworks import plain_tensor
from steelyard.errors import InputError
from steelyard.inputs.batch import class_ids, same_layout
from steelyard.inputs.keywords import OUTPUTS, Inputs, check_names, named_values, read_classes

_BULK_BYTES, _BULK_BATCHES = 1 << 25, 512
_FEW_CLASSES = 32  # up to so many scores an example, copying them costs less than the kernels that would reduce them
_PLAIN = frozenset({str, int, float, bool, type(None)})


class StagedBatch(NamedTuple):
    """One batch, with the entries of its dicts under their own names, as `named_values` gives them."""

    keywords: dict[str, Any]  # copies, of which those from the device are empty until their download has finished
    reduced: dict[str, int]  # as in `Inputs`


def holds_device_tensors(keywords: Mapping[str, Any]) -> bool:
    """Return whether any value is on an accelerator, in dicts too. A list is judged by its first item."""
    for value in keywords.values():
        while isinstance(value, list | tuple) and value:
            value = value[0]
        if device.on_device(value) or (isinstance(value, Mapping) and holds_device_tensors(value)):
            return True
    return False


class Staging:
    """Takes batches without waiting for the device, and gives back their copies on the host, in order.

    The arguments are those of `BatchBuffer`.

    Attributes:
        pending: the number of batches that it has taken and not yet given back.
    """

    def __init__(
        self, known: frozenset[str], reductions: Collection[str] | None, dict_keys: Collection[str], *, eager: bool
    ) -> None:
        self._known, self._reductions, self._dict_keys, self._eager = known, reductions, dict_keys, eager
        self._waiting: list[StagedBatch] = []
        self._download = Download()
        self._moving: deque[tuple[list[StagedBatch], Download]] = deque()
        self.pending = 0

    def add(self, keywords: Mapping[str, Any]) -> None:
        """Keep a reduced copy of a batch."""
        check_names(keywords, self._known)
        values = dict(named_values({name: value for name, value in keywords.items() if name != "classes"}))
        classes = None if keywords.get("classes") is None else read_classes(keywords["classes"], keywords.get("target"))
        summary, reduced = self._reduce(values, classes)
        copies = {name: self._copy(name, value) for name, value in values.items()} | summary
        is_full = self._download.nbytes >= _BULK_BYTES or len(self._waiting) + 1 >= _BULK_BATCHES
        if is_full:
            self._download.start()  # It may run out of memory, and a trainer then gives this batch again.
        self._waiting.append(StagedBatch(copies if classes is None else {**copies, "classes": classes}, reduced))
        self.pending += 1
        if is_full:
            self._send()

    def arrivals(self, *, wait: bool) -> Iterator[StagedBatch]:
        """Yield each batch that has reached the host; with `wait`, every batch."""
        if wait and self._waiting:
            self._send()
        while self._moving and (wait or self._moving[0][1].arrived()):
            self._moving[0][1].finish()  # first, so that an interrupt during the wait loses nothing
            batches, _ = self._moving.popleft()
            self.pending -= len(batches)
            yield from batches

    def _send(self) -> None:
        self._download.start()
        self._moving.append((self._waiting, self._download))
        self._waiting, self._download = [], Download()

    def _copy(self, name: str, value: Any) -> Any:
        """Return a copy of a keyword's value that is on the host, and reads as the value itself would."""
        if device.on_device(value) and not self._eager:
            return self._download.add(value)
        if type(value) is np.ndarray and value.dtype != object:
            return value.copy()
        if self._dict_keys and name in ("preds", "target") and isinstance(value, list | tuple):
            value = list(map(self._without_unread_values, value))
        return tree.map_leaves(lambda leaf: self._copy_leaf(name, leaf), value, is_leaf=_is_plain_list)

    def _without_unread_values(self, example: Any) -> Any:
        """Return an example's dict without the values that no statistic reads, such as a detector's masks."""
        if not isinstance(example, Mapping):
            return example
        return {key: value if key in self._dict_keys else None for key, value in example.items()}

    def _copy_leaf(self, name: str, leaf: Any) -> Any:
        if device.on_device(leaf):
            return from_numpy(self._download.add(leaf), "torch")
        framework = framework_of(leaf)
        try:
            if framework in ("torch", "paddle", "jax"):
                return from_numpy(to_numpy(leaf).copy(), framework)
            return copy.copy(leaf) if isinstance(leaf, list | tuple) else copy.deepcopy(leaf)
        except (TypeError, RuntimeError) as error:
            raise InputError(f"{name} cannot be read as a dense array: {error}; convert it to one") from error

    def _reduce(self, values: dict[str, Any], classes: tuple[Any, ...] | None) -> tuple[dict[str, Any], dict[str, int]]:
        """Take the class scores out of `values`, if their reductions can stand in for them."""
        kinds = [kind for kind in OUTPUTS if kind in values]
        if self._reductions is None or len(kinds) != 1 or "target" not in values:
            return {}, {}
        (kind,) = kinds
        outputs = _reducible(values[kind], values.get("class_axis", -1))
        target = None if outputs is None else _dense_target(values["target"])
        if outputs is None or target is None or not same_layout(tuple(outputs.shape[:-1]), tuple(target.shape)):
            return {}, {}
        wanted = {*self._reductions, "smallest"} - {"rest"} if kind == "probs" else {*self._reductions} - {"sum"}
        summary = device.summarise(outputs, wanted, lambda: _class_indices(target, classes, outputs.device))
        del values[kind]
        values.pop("class_axis", None)
        names = {name: kind if name == "largest" else f"{kind}.{name}" for name in summary}
        arrays = {names[name]: self._download.add(tensor, private=True) for name, tensor in summary.items()}
        return {name: array.reshape(target.shape) for name, array in arrays.items()}, {kind: outputs.shape[-1]}


def _is_plain_list(path: str, node: Any) -> bool:
    """Return whether the node is a list of texts or numbers, which is copied whole and not walked item by item."""
    return type(node) in (list, tuple) and _PLAIN.issuperset(map(type, node))


def _reducible(outputs: Any, axis: Any) -> Any:
    """Return the outputs with their classes last, or None if they are no class scores that are worth reducing."""
    if not (device.on_device(outputs) and outputs.is_floating_point() and outputs.itemsize > 1):
        return None
    if not (isinstance(axis, int | np.integer) and 0 < abs(int(axis)) < outputs.ndim):
        return None
    if outputs.shape[int(axis)] <= (_FEW_CLASSES if outputs.ndim == 2 else 1):
        return None
    return plain_tensor(outputs).detach().movedim(int(axis), -1)


def _dense_target(target: Any) -> Any:
    """Return the target as one tensor on a device or one array on the host, or None if it is neither."""
    if device.on_device(target):
        return plain_tensor(target).detach()
    if holds_device_tensors({"target": target}):
        return None
    inputs = Inputs.read({"target": target}, frozenset({"target"}))
    array = inputs.arrays["target"]
    are_labels = array.dtype.kind in "biu" or is_float(array.dtype) or _PLAIN.issuperset(map(type, array.flat))
    return widen(array) if are_labels and not inputs.present else None


def _class_indices(target: Any, classes: tuple[Any, ...] | None, place: Any) -> Any:
    """Return the index of each target's class, on the device `place`. A target that is no class gets any index."""
    if isinstance(target, np.ndarray):
        labels = target.reshape(-1)
        indices = class_ids(labels, classes or ()) if classes or labels.dtype == object else labels
        with np.errstate(invalid="ignore"):  # NaN may stand for a missing target
            return device.upload(indices.astype(np.int64), place)
    target = target.to(place, non_blocking=True)
    if classes is None or any(isinstance(name, str) for name in classes) or classes == tuple(range(len(classes))):
        return target
    return device.class_indices(target, classes)
