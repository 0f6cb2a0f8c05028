"""The task protocol: all that the runner knows of a kind of evaluation.

read -> prepare -> plan -> predict -> to_metric_inputs -> Evaluator -> report -> render
                           (workers)   ^ `steelyard score` enters here
"""

from __future__ import annotations

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

from steelyard.arrays import Array
from steelyard.files.sets import File
from steelyard.models.protocol import Head, Model, ModelInfo
from steelyard.record.columns import Table
from steelyard.runner.metric_inputs import MetricInputs


def task_option(default: Any, description: str, metavar: str | None = None) -> Any:
    """Declare a field of a task. It becomes a flag of `eval` and `verify`, and a keyword in Python."""
    return dataclasses.field(default=default, metadata={"help": description, "metavar": metavar})


@dataclass(frozen=True)
class Selection:
    """How a set's files are read, and which of their rows and further columns are wanted.

    Attributes:
        reading: the keywords of `files.read_table`.
        limit: how many examples to take from the start; None for all.
        by: the columns to slice the scores by.
    """

    reading: Mapping[str, Any] = field(default_factory=dict)
    limit: int | None = None
    by: Sequence[str | int] = ()


@dataclass(frozen=True)
class Examples:
    """One set as it was read, before any model is known.

    Attributes:
        table: one row an example, with the task's own columns and, where they exist, `target` and `by.NAME`. Inputs
            too large to hold, such as images, stay in their files, and the column `sha256` stands for them.
        sha256: a hash of the set's content.
        columns: which column of the file was taken for what.
        where: gives the place of an example in its file, for messages.
        labels: each label in `target`, with the place where it first occurs.
        source: whatever the task needs to fetch the inputs that the table does not hold.
    """

    table: Table
    sha256: str
    columns: Mapping[str, str]
    where: Callable[[int], str]
    labels: Mapping[str, str] = field(default_factory=dict)
    warnings: Sequence[str] = ()
    source: Any = None


@dataclass(frozen=True)
class EncodedSet:
    """All that scoring needs of a set beside the model's outputs. It is plain data, so a shard can store it.

    Attributes:
        table: as `Examples.table`, with the targets as they are scored.
        details: what the report says of the set, such as its columns and its label mapping.
    """

    table: Table
    details: Mapping[str, Any]
    warnings: Sequence[str] = ()


@dataclass(frozen=True)
class Items:
    """The pieces of work that a set gives the model: whole examples, or windows of them.

    Attributes:
        examples: the example that each item belongs to, in rising order.
        costs: each item's size, such as its tokens. A batch costs its number of items times the largest of these.
        buckets: only items of one bucket share a batch.
        budget: the most that a batch of several items may cost.
        take: gives the items at these indices as a table, one row an item, which is all that a worker is sent.
        sha256: a hash of the items' content.
        signature: the settings that the items depend on, for the report's signature.
    """

    examples: Array
    costs: Array
    buckets: Array
    budget: int
    take: Callable[[Array], Table]
    sha256: str
    signature: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Task(ABC):
    """A kind of evaluation. Subclasses are frozen dataclasses whose fields are their options, as plain JSON values.

    Attributes:
        name: what `--task` calls it.
        head: what it needs of a model.
    """

    name: str
    head: ClassVar[Head]

    @property
    @abstractmethod
    def official_metrics(self) -> Sequence[str]:
        """The metrics that the task is known by. A verdict rests on these."""

    def default_metrics(self, label_mapping: Mapping[str, Any]) -> Sequence[str]:
        """Return what is reported when the caller names no metrics."""
        return self.official_metrics

    @abstractmethod
    def read(self, files: Sequence[File], selection: Selection) -> Examples:
        """Read one set, on rank 0. This comes before the model loads, so a fault in the data shows at once."""

    def match_labels(self, sets: Sequence[Examples], model_info: ModelInfo) -> dict[str, Any]:
        """Return the label mapping: how the labels of all sets relate to the model's outputs, as plain JSON values."""
        return {}

    @abstractmethod
    def prepare(
        self, examples: Examples, model_info: ModelInfo, label_mapping: Mapping[str, Any]
    ) -> tuple[EncodedSet, Items]:
        """Turn a set into items, on rank 0: token ids, or a file's undecoded bytes."""

    @abstractmethod
    def predict(self, model: Model, items: Table) -> Table:
        """Decode a batch of items and call the model, on a worker. Return one small row for each item."""

    @abstractmethod
    def to_metric_inputs(self, examples: Table, outputs: Table, label_mapping: Mapping[str, Any]) -> MetricInputs:
        """Return what is scored, on rank 0.

        `examples` is an `EncodedSet`'s table. `outputs` has the rows that `predict` gave, in the order of the items,
        with the further column `example`.
        """
