"""The task protocol: all that the runner knows of a kind of evaluation.

read -> prepare -> plan -> predict -> to_metric_inputs -> Evaluator -> report -> render
                           (workers)   ^ `steelyard score` enters here
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pyarrow as pa

from steelyard.arrays import Array
from steelyard.errors import option
from steelyard.files import Column
from steelyard.files import Table as FileTable
from steelyard.files.sets import File
from steelyard.models.protocol import Head, Model, ModelInfo
from steelyard.record.columns import Table, to_column
from steelyard.runner.metric_inputs import MetricInputs
from steelyard.runner.options import option_field, options_of

if TYPE_CHECKING:
    from steelyard.runner.paired import PairedPass

GROUP = "by."
"""The prefix of the columns that scores are sliced by."""


@dataclass(frozen=True)
class Selection:
    """How a set's files are read, and which of their rows and further columns are wanted.

    Attributes:
        reading: the keywords of `files.read_table`.
    """

    reading: Mapping[str, Any] = field(default_factory=dict)
    limit: int | None = option_field(None, "Take only the first N examples of each set.", "N")
    by: Sequence[str | int] = option_field((), "Also give scores for each value of these columns.", "COLUMN,...")

    def find_groups(self, table: FileTable) -> list[Column]:
        """Return a file's columns that `by` names."""
        return [table.column(name, option("by")) for name in self.by]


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
        class_names: the name that the file gives each label that is a number, if it gives any.
    """

    table: Table
    sha256: str
    columns: Mapping[str, str]
    where: Callable[[int], str]
    labels: Mapping[str, str] = field(default_factory=dict)
    warnings: Sequence[str] = ()
    source: Any = None
    class_names: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class EncodedSet:
    """All that scoring needs of a set beside the model's outputs. It is plain data, so a shard can store it.

    The runner adds the `columns` and the `warnings` of the set's `Examples`.

    Attributes:
        table: as `Examples.table`, with the targets as they are scored.
        details: what the report says of the set, such as its label mapping.
    """

    table: Table
    details: Mapping[str, Any]
    warnings: Sequence[str] = ()


@dataclass(frozen=True)
class Items:
    """The pieces of work that a set gives the model: whole examples, or windows of them.

    Attributes:
        examples: the example that each item belongs to, in rising order.
        costs: each item's size, such as its length. A batch costs its number of items times the largest of these.
        buckets: only items of one bucket share a batch.
        budget: the most that a batch of several items may cost.
        take: gives the items at these indices as a table, one row an item, which is all that a worker is sent.
        sha256: a hash of the items' content. It is None if each item is an example's undecoded input, which the
            examples' column `sha256` stands for. A fault in such an input shows only during the run, so a run that
            broke off keeps the batches whose inputs are unchanged.
        signature: the options that the items depend on, with the values that they came to. None takes the task's.
    """

    examples: Array
    costs: Array
    buckets: Array
    budget: int
    take: Callable[[Array], Table]
    sha256: str | None = None
    signature: Mapping[str, Any] | None = None


@dataclass(frozen=True, kw_only=True)
class Task(ABC):
    """A kind of evaluation. Subclasses are frozen dataclasses, and declare their options with `option_field`.

    Attributes:
        name: what `--task` calls it.
        head: what it needs of a model.
        needs_target: whether a set without the column `target` is unlabelled.
        output_kind: what the column `logits` of its outputs holds: "logits", or "values" that are no distribution.
        probes_batching: whether `verify` runs some items again in other batches, to see if the outputs move.
        scores_windows: whether it has `of_windows`, and so can score some windows of an example without the others.
        memory_options: its options that make a batch take less memory when they are lowered.
    """

    name: str
    head: ClassVar[Head]
    needs_target: ClassVar[bool] = True
    output_kind: ClassVar[str] = "logits"
    probes_batching: ClassVar[bool] = True
    scores_windows: ClassVar[bool] = False
    memory_options: ClassVar[tuple[str, ...]] = ()

    @property
    def options(self) -> dict[str, Any]:
        """The task's options, as plain JSON values."""
        return {name: getattr(self, name) for name in options_of(type(self))}

    @property
    @abstractmethod
    def official_metrics(self) -> Sequence[str]:
        """The metrics that the task is known by. A verdict rests on these."""

    def default_metrics(self, label_mapping: Mapping[str, Any]) -> Sequence[str]:
        """Return what is reported when the caller names no metrics."""
        return self.official_metrics

    def configure_metric(self, name: str) -> str:
        """Return a metric's name with any options in brackets that the task gives it, such as a normaliser."""
        return name

    def reads_folder(self, folder: Path) -> bool:
        """Return whether `read` takes this folder whole, as one set. Any other folder stands for its tables."""
        return False

    @abstractmethod
    def read(self, files: Sequence[File], selection: Selection) -> Examples:
        """Read one set, on rank 0. This comes before the model loads, so a fault in the data shows at once."""

    def check_model(self, model: Model) -> None:  # noqa: B027
        """Refuse a loaded model that the task cannot score, on rank 0."""

    def match_labels(self, sets: Sequence[Examples], model_info: ModelInfo) -> dict[str, Any]:
        """Return the label mapping: how the labels of all sets relate to the model's outputs, as plain JSON values."""
        return {}

    @abstractmethod
    def prepare(
        self, examples: Examples, model_info: ModelInfo, label_mapping: Mapping[str, Any]
    ) -> tuple[EncodedSet, Items]:
        """Turn a set into items, on rank 0: a text's ids, or a file's undecoded bytes."""

    @abstractmethod
    def predict(self, model: Model, items: Table) -> Table:
        """Decode a batch of items and call the model, on a worker. Return one small row for each item.

        The runner looks at two columns, where they exist: `logits`, with a row of the model's outputs or a list of
        such rows for each item, and `loss`. It checks them for NaN, and `verify` compares them. Rows of `logits` may
        differ in length.
        """

    def forward_once(self, model: Model, items: Table) -> None:
        """Call `Model.forward` on some items, for a look into the layers. The last call is the one that counts."""
        self.predict(model, items)

    @abstractmethod
    def to_metric_inputs(self, examples: Table, outputs: Table, label_mapping: Mapping[str, Any]) -> MetricInputs:
        """Return what is scored, on rank 0. The runner adds the ids, the groups, and `sha256` as the `inputs`.

        `examples` is an `EncodedSet`'s table. `outputs` has the rows that `predict` gave, in the order of the items,
        with the further column `example`.
        """

    def of_windows(self, examples: Table, chosen: Array) -> Table:
        """Return an `EncodedSet`'s table as if its examples had only the items that this mask marks."""
        raise NotImplementedError

    def placeholder_outputs(self, examples: Table, model_info: ModelInfo) -> Table:
        """Return one row of made-up outputs for each example, for the dry run."""
        return pa.table({"logits": to_column(np.zeros((len(examples), len(model_info.labels)), np.float32))})

    def paired_pass(self) -> PairedPass | None:
        """Return how `verify` compares two models batch by batch, if their outputs are too large to keep."""
        return None

    def decoding_prompts(self, items: Table, length: int) -> list[Array]:
        """Return a prompt for each item, for `verify` to check decoding on; or none, if the models write no text.

        Where an item can be cut, its prompt has at most `length` tokens.
        """
        return []

    def further_files(self, predictions: Mapping[str, Table], label_mapping: Mapping[str, Any]) -> dict[str, str]:
        """Return any files of the task's own for the run folder, by name, given each set's predictions."""
        return {}


def batch_size_field() -> Any:
    """Declare the option `batch_size` of a task whose items are files."""
    return option_field(None, "The most images or clips in a batch. Default: 4, or more on a GPU.", "N")


def with_columns(table: Table, **columns: Any) -> Table:
    """Return an Arrow table with these columns added or replaced."""
    return pa.table({**dict(zip(table.column_names, table.columns, strict=True)), **columns})


def group_cells(groups: Iterable[Column]) -> dict[str, Any]:
    """Return the columns of `Examples.table` for the groups that scores are sliced by."""
    return {GROUP + column.name: column.strings(missing="") for column in groups}


def group_names(examples: Table) -> list[str]:
    """Return the names of the columns that `group_cells` gave."""
    return [name for name in examples.column_names if name.startswith(GROUP)]
