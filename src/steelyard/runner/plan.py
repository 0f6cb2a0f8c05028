"""The plan: every set as numbered batches. It is made once, from the data and the tokenizer alone."""

from __future__ import annotations

import bisect
import hashlib
import itertools
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from steelyard.arrays.frameworks import Array
from steelyard.errors import InputError
from steelyard.metrics.registry import resolve
from steelyard.models.base import Model
from steelyard.runner.batching import Batches, make_batches
from steelyard.runner.sets import open_sets
from steelyard.runner.settings import Settings
from steelyard.text.kinds import KINDS
from steelyard.text.kinds.base import Encoding, Examples, Sheet
from steelyard.text.tasks import Task, find_task
from steelyard.text.tokens import pad

# On one core, 256 and 2,048 tokens are both slower. A GPU needs far more to be kept busy.
_CPU_TOKENS, _DEVICE_TOKENS = 512, 8192


def read_sets(data: Any, settings: Settings) -> dict[str, Examples]:
    """Read every set. This needs no model, so a fault in the data, or a slip in a metric's name, shows at once."""
    resolve(settings.metrics or [])
    task = find_task(settings.task)
    sets = open_sets(data, settings.encoding)
    return {name: KINDS[task.kind].read(task, sources, settings) for name, sources in sets.items()}


def unlabelled(sets: Mapping[str, Examples], settings: Settings) -> list[str]:
    """The sets that lack the targets which their task is scored by."""
    needed = bool(find_task(settings.task).target)
    return [name for name, examples in sets.items() if needed and "target" not in examples.table.column_names]


@dataclass(frozen=True)
class Plan:
    """Batches are numbered from 0 through all sets. No batch mixes sets, so a set has the same bits in any company."""

    task: Task
    scheme: Mapping[str, Any]
    """How the data's labels relate to the model's outputs."""
    encodings: Mapping[str, Encoding]
    batches: Mapping[str, Batches]
    pad_id: int
    signature: Mapping[str, Any]

    def __len__(self) -> int:
        return self._ends[-1]

    @property
    def sheets(self) -> dict[str, Sheet]:
        """What scoring needs of each set."""
        return {name: encoding.sheet for name, encoding in self.encodings.items()}

    @property
    def output_rows(self) -> dict[str, int]:
        """How many rows of outputs each set has."""
        return {name: sheet.outputs for name, sheet in self.sheets.items()}

    @cached_property
    def costs(self) -> Array:
        """The work in each batch."""
        return np.concatenate([batches.costs for batches in self.batches.values()])

    @cached_property
    def _ends(self) -> list[int]:
        return list(itertools.accumulate(map(len, self.batches.values())))

    def locate(self, number: int) -> tuple[str, Array]:
        """The set that a batch belongs to, and its sequences there."""
        index = bisect.bisect_right(self._ends, number)
        name = list(self.batches)[index]
        return name, self.batches[name][number - (self._ends[index - 1] if index else 0)]

    def inputs(self, number: int) -> dict[str, Array]:
        """A batch, as `run_batch` takes it."""
        name, sequences = self.locate(number)
        return self.collate(name, sequences)

    def collate(self, name: str, sequences: Array) -> dict[str, Array]:
        """Any sequences of one set as a batch, padded on the right."""
        pieces = [self.encodings[name].piece(index) for index in sequences.tolist()]
        lengths = np.array([len(piece.ids) for piece in pieces])
        batch = {
            "input_ids": pad(np.concatenate([piece.ids for piece in pieces]), lengths, self.pad_id),
            "attention_mask": pad(np.ones(1, np.int64), lengths, 0),
        }
        if segments := [piece.segments for piece in pieces if piece.segments is not None]:
            batch["token_type_ids"] = pad(np.concatenate(segments), lengths, 0)
        if pieces[0].scored is not None:
            batch["scored"] = np.zeros(batch["input_ids"].shape, bool)
            for row, piece in zip(batch["scored"], pieces, strict=True):
                row[piece.scored] = True
        return batch

    def places(self, number: int) -> tuple[str, Array]:
        """The set that a batch belongs to, and the rows of that set's outputs that it gives."""
        name, sequences = self.locate(number)
        first = self.encodings[name].first_outputs
        return name, sequences if first is None else np.concatenate([np.arange(*first[i : i + 2]) for i in sequences])


def make_plan(sets: Mapping[str, Examples], model: Model, settings: Settings) -> Plan:
    """Match the labels, encode the sets, and fix the batches."""
    task = find_task(settings.task)
    kind = KINDS[task.kind]
    labels = {label: place for examples in reversed(list(sets.values())) for label, place in examples.labels.items()}
    scheme = kind.match(task, labels, model, settings)
    encodings = {name: kind.encode(examples, model, scheme, settings) for name, examples in sets.items()}
    largest = max(encoding.largest_id for encoding in encodings.values())
    if model.vocabulary is not None and largest >= model.vocabulary:
        raise InputError(
            f"the tokenizer gives token id {largest}, and {model.spec.source!r} knows only {model.vocabulary}; "
            "they do not belong together, so give the model its own tokenizer"
        )
    budget = settings.batch_tokens or (_CPU_TOKENS if model.spec.device == "cpu" else _DEVICE_TOKENS)
    batches = {name: make_batches(each.lengths, budget, padding=model.pads) for name, each in encodings.items()}
    digest = hashlib.sha256()
    for encoding, fixed in zip(encodings.values(), batches.values(), strict=True):
        for part in (encoding.sha256.encode(), encoding.lengths.astype(np.int64).data, fixed.bounds.data):
            digest.update(part)
    first = next(iter(encodings.values())).sheet.details
    signature = {
        "task": task.name,
        "official": list(task.official),
        "data": {name: examples.sha256 for name, examples in sets.items()},
        "limit": settings.limit,
        "plan": {
            "batches": sum(map(len, batches.values())),
            "batch_tokens": budget,
            "max_length": first["max_length"],
            "stride": first.get("stride", settings.stride),
            "padded": model.pads,
            "sha256": digest.hexdigest(),
        },
    }
    pad_id = model.tokenizer.pad_token_id if model.pads and kind.HEAD != "causal" else 0
    return Plan(task, scheme, encodings, batches, pad_id, signature)
