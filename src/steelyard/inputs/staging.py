"""Batches that are on an accelerator: reduced there, and brought to the host in bulk when it costs no wait."""

from __future__ import annotations

import copy
import dataclasses
from collections import deque
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from steelyard.arrays import device, is_array, to_numpy
from steelyard.errors import InputError
from steelyard.inputs.batch import same_layout
from steelyard.inputs.keywords import OPTIONS, OUTPUTS, Inputs, check_names, named_values, read_classes

_BULK_BYTES, _BULK_BATCHES = 1 << 25, 512
_Places: TypeAlias = dict[
    str, tuple[str, tuple[int, ...]]
]  # for each tensor of a batch, its device and dtype, and its shape


@dataclass(frozen=True)
class _Staged:
    tensors: dict[str, Any]  # on the device
    rest: dict[str, Any]  # copies of the other keywords
    reduced: dict[str, int]
    frameworks: dict[str, str]


def holds_device_tensors(keywords: Mapping[str, Any]) -> bool:
    """Return whether any keyword, or entry of a dict among them, is on an accelerator."""
    return any(device.on_device(value) for _, value in named_values(keywords))


def _numbers_to_look_up(classes: tuple[Any, ...] | None) -> tuple[Any, ...] | None:
    """Return the classes if numbers in the target are their names, and None if they are ids already."""
    if classes is None or any(isinstance(name, str) for name in classes) or classes == tuple(range(len(classes))):
        return None
    return classes


class Staging:
    """Takes batches without waiting for the device, and gives them back as host inputs, in order.

    `reductions` are all that the statistics need of class scores, or None if one of them needs every score.

    Attributes:
        pending: the number of batches that it has taken and not yet given back.
    """

    def __init__(self, known: frozenset[str], reductions: Collection[str] | None) -> None:
        self._known, self._reductions = known, reductions
        self._waiting: list[_Staged] = []
        self._bytes = self.pending = 0
        self._moving: deque[tuple[list[_Staged], list[_Places], device.Transfer]] = deque()

    def add(self, keywords: Mapping[str, Any]) -> None:
        """Keep a reduced copy of a batch."""
        check_names(keywords, self._known)
        classes = keywords.get("classes")
        values = dict(named_values({**keywords, "classes": None if classes is None else read_classes(classes)}))
        summary, reduced = self._reduce(values)
        tensors = {name: device.keep(value) for name, value in values.items() if device.on_device(value)} | summary
        rest = {
            name: to_numpy(value).copy() if is_array(value) else copy.deepcopy(value)
            for name, value in values.items()
            if name not in tensors
        }
        from_torch = [name for name, value in values.items() if type(value).__module__.startswith("torch")]
        self._waiting.append(_Staged(tensors, rest, reduced, dict.fromkeys(from_torch, "torch")))
        self.pending += 1
        self._bytes += sum(tensor.nbytes for tensor in tensors.values())
        if self._bytes >= _BULK_BYTES or len(self._waiting) >= _BULK_BATCHES:
            self._send()

    def _reduce(self, values: dict[str, Any]) -> tuple[dict[str, Any], dict[str, int]]:
        """Take the class scores out of `values`, if their reductions can stand in for them."""
        kinds, target = [kind for kind in OUTPUTS if kind in values], values.get("target")
        if self._reductions is None or len(kinds) != 1 or not all(map(device.on_device, (values[kinds[0]], target))):
            return {}, {}
        kind, axis = kinds[0], values.get("class_axis", -1)
        outputs, shape = values[kind], tuple(values["target"].shape)
        if not (isinstance(axis, int | np.integer) and 0 < abs(int(axis)) < outputs.ndim):
            return {}, {}
        if not outputs.is_floating_point():
            return {}, {}
        outputs = outputs.movedim(int(axis), -1) if axis != -1 else outputs
        if outputs.shape[-1] < 2 or not same_layout(tuple(outputs.shape[:-1]), shape):
            return {}, {}
        wanted = {*self._reductions, "smallest"} - {"rest"} if kind == "probs" else {*self._reductions} - {"sum"}
        summary = device.summarise(outputs, target, wanted, _numbers_to_look_up(values.get("classes")))
        del values[kind]
        values.pop("class_axis", None)
        tensors = {f"{kind}.{name}": tensor for name, tensor in summary.items() if name != "largest"}
        return {**tensors, kind: summary["largest"]}, {kind: outputs.shape[-1]}

    def _send(self) -> None:
        """Start one copy for each dtype, however many batches there are and whatever their shapes."""
        staged, self._waiting, self._bytes = self._waiting, [], 0
        by_dtype: dict[str, list[Any]] = {}
        places = []
        for batch in staged:
            places.append({name: (f"{t.device} {t.dtype}", tuple(t.shape)) for name, t in batch.tensors.items()})
            for name, (kind, _) in places[-1].items():
                by_dtype.setdefault(kind, []).append(batch.tensors[name].reshape(-1))
        self._moving.append(
            ([dataclasses.replace(batch, tensors={}) for batch in staged], places, device.Transfer(by_dtype))
        )

    def arrivals(self, *, wait: bool) -> Iterator[Inputs | InputError]:
        """Yield the inputs, or the error, of each batch that has reached the host; with `wait`, of every batch."""
        if wait and self._waiting:
            self._send()
        while self._moving and (wait or self._moving[0][2].arrived()):
            staged, places, transfer = self._moving.popleft()
            self.pending -= len(staged)
            by_dtype = transfer.arrays()
            for batch, place in zip(staged, places, strict=True):
                keywords = dict(batch.rest)
                for name, (kind, shape) in place.items():
                    size = int(np.prod(shape))
                    keywords[name], by_dtype[kind] = by_dtype[kind][:size].reshape(shape), by_dtype[kind][size:]
                try:
                    inputs = Inputs.read(keywords, frozenset(keywords) - OPTIONS)
                except InputError as error:
                    yield error
                else:
                    yield dataclasses.replace(inputs, reduced=batch.reduced, frameworks=batch.frameworks)
