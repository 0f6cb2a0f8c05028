"""The plan: all items of all sets, in numbered batches. It is made once, before the workers are counted."""

from __future__ import annotations

import bisect
import hashlib
import itertools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from steelyard.arrays import Array
from steelyard.models.protocol import ModelInfo
from steelyard.record.columns import Table, to_column
from steelyard.runner.batching import Batches, make_batches
from steelyard.runner.task import EncodedSet, Examples, Items, Task


@dataclass(frozen=True)
class Plan:
    """Batches are numbered from 0 through all sets. No batch mixes sets, so a set has the same bits in any company.

    Attributes:
        processor_hash: a hash of the processor's settings if workers decode the items with it, and otherwise None.
    """

    task: Task
    label_mapping: Mapping[str, Any]
    sets: Mapping[str, EncodedSet]
    items: Mapping[str, Items]
    processor_hash: str | None = None

    def __len__(self) -> int:
        return self._ends[-1]

    @cached_property
    def _batches(self) -> dict[str, Batches]:
        return {name: make_batches(each.costs, each.buckets, each.budget) for name, each in self.items.items()}

    @cached_property
    def _ends(self) -> list[int]:
        return list(itertools.accumulate(map(len, self._batches.values())))

    @cached_property
    def costs(self) -> dict[int, int]:
        """The cost of each batch, by its number."""
        return dict(enumerate(np.concatenate([batches.costs for batches in self._batches.values()]).tolist()))

    @cached_property
    def signature(self) -> dict[str, Any]:
        """What the batches depend on, beside the data."""
        first = next(iter(self.items.values()))
        options = self.task.options if first.signature is None else first.signature
        if self.is_undecoded:  # The hashes of the data say all the rest.
            return {**options, "budget": first.budget, "processor": self.processor_hash}
        digest = hashlib.sha256()
        for items, batches in zip(self.items.values(), self._batches.values(), strict=True):
            for part in (str(items.sha256).encode(), items.costs.astype(np.int64).data, batches.bounds.data):
                digest.update(part)
        return {"batches": len(self), **options, "sha256": digest.hexdigest()}

    @property
    def is_undecoded(self) -> bool:
        """Whether the items are the examples' undecoded inputs, so that a batch is known by their hashes."""
        return self.processor_hash is not None

    @property
    def largest_set(self) -> str:
        """The name of the set with the most items."""
        return max(self.items, key=lambda name: len(self.items[name].costs))

    def locate(self, number: int) -> tuple[str, Array]:
        """Return the set that a batch belongs to, and the indices of its items there."""
        index = bisect.bisect_right(self._ends, number)
        name = list(self.items)[index]
        return name, self._batches[name][number - (self._ends[index - 1] if index else 0)]

    def take(self, number: int) -> Table:
        """Return a batch's items, as `Task.predict` takes them."""
        name, indices = self.locate(number)
        return self.items[name].take(indices)

    def key(self, number: int) -> str:
        """Return what a batch is saved under: its number, or for undecoded inputs a hash of theirs."""
        name, indices = self.locate(number)
        if not self.is_undecoded:
            return str(number)
        hashes = self.sets[name].table["sha256"].take(to_column(self.items[name].examples[indices]))
        return hashlib.sha256(repr(hashes.to_pylist()).encode()).hexdigest()

    def places(self, numbers: Iterable[int]) -> Table:
        """Return a row for each item of these batches, in their order: its `set` by number, `item` and `example`."""
        names, rows = list(self.items), [np.zeros((3, 0), np.int64)]
        for name, indices in map(self.locate, numbers):
            rows.append(
                np.stack([np.full(len(indices), names.index(name)), indices, self.items[name].examples[indices]])
            )
        return pa.table(list(map(to_column, np.hstack(rows))), names=["set", "item", "example"])


def make_plan(task: Task, sets: Mapping[str, Examples], model_info: ModelInfo) -> Plan:
    """Match the labels, and prepare every set's items."""
    label_mapping = task.match_labels(list(sets.values()), model_info)
    encoded_sets, items = {}, {}
    for name, examples in sets.items():
        encoded, items[name] = task.prepare(examples, model_info, label_mapping)
        warnings = list(dict.fromkeys([*examples.warnings, *encoded.warnings]))
        details = {"columns": examples.columns, **encoded.details}
        encoded_sets[name] = replace(encoded, details=details, warnings=warnings)
    undecoded = any(each.sha256 is None for each in items.values())
    return Plan(task, label_mapping, encoded_sets, items, _hash_processor(model_info.processor) if undecoded else None)


def _hash_processor(processor: Any) -> str:
    """Return a hash of the settings of one of transformers' processors. Any other is part of the model's own code."""
    settings = processor.to_json_string() if hasattr(processor, "to_json_string") else ""
    return hashlib.sha256(settings.encode()).hexdigest()
