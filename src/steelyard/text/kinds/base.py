"""What every kind of task does: read examples, turn them into sequences, and turn outputs into what is scored."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import pyarrow as pa

from steelyard.arrays.frameworks import Array
from steelyard.errors import InputError
from steelyard.files.source import Source
from steelyard.models import traits
from steelyard.models.base import Head, Model
from steelyard.runner.settings import Settings
from steelyard.text.tasks import Task

GROUP = "by."


@dataclass(frozen=True)
class Examples:
    """One set as it was read, before any model is known."""

    table: Any
    """Arrow, one row an example: `text`, and where they exist `text_pair`, `target` and `by.NAME`."""
    sha256: str
    columns: Mapping[str, str]
    """Which column of the file was taken for what."""
    where: Callable[[int], str]
    """The place of an example in its file."""
    labels: Mapping[str, str] = field(default_factory=dict)
    """Each label in `target`, with the place where it first occurs."""
    warnings: Sequence[str] = ()
    document: Sequence[Source] = ()
    """The files of a set that is plain text, which the table does not hold."""
    class_names: Mapping[str, str] = field(default_factory=dict)
    """The name that the file gives each label that is a number, if it gives any."""


class Piece(NamedTuple):
    """One sequence for the model: a whole example, or a window of one."""

    ids: Array
    segments: Array | None = None
    scored: Array | slice | None = None
    """The positions whose outputs count, for heads that have one a position."""


@dataclass(frozen=True)
class Sheet:
    """All that is needed to score one set, given the model's outputs. It is plain data, so it can be stored."""

    table: Any
    """As `Examples.table`, with targets as they are scored, and whatever else the kind needs."""
    details: Mapping[str, Any]
    """For the report: columns, labels, lengths."""
    warnings: Sequence[str]
    outputs: int
    """How many rows of outputs the set has: one an example, a word or a window."""


@dataclass(frozen=True)
class Encoding:
    """One set as sequences for the model."""

    sheet: Sheet
    lengths: Array
    piece: Callable[[int], Piece]
    sha256: str
    """A hash of the tokens."""
    largest_id: int
    first_outputs: Array | None = None
    """Sequence `i` gives the output rows from `first_outputs[i]` up to the next; None if each gives one."""


@dataclass(frozen=True)
class Judged:
    """What a kind makes of a set's outputs."""

    keywords: Mapping[str, Any]
    """For `Evaluator.update`, with `target` if the set is labelled."""
    columns: Mapping[str, Any]
    """For the table of predictions."""


class Kind(Protocol):
    """A kind of task is a module with these."""

    HEAD: Head

    def more_metrics(self, scheme: Mapping[str, Any]) -> Sequence[Any]:
        """What is reported by default, after the task's official metrics."""

    def read(self, task: Task, sources: Sequence[Source], settings: Settings) -> Examples: ...

    def match(self, task: Task, labels: Mapping[str, str], model: Model, settings: Settings) -> dict[str, Any]:
        """How the labels of all sets relate to the model's outputs, as plain JSON values: the *scheme*."""

    def encode(self, examples: Examples, model: Model, scheme: Mapping[str, Any], settings: Settings) -> Encoding: ...

    def output_rows(self, table: Any) -> Array:
        """How many rows of outputs each example of a sheet's table has."""

    def judge(self, table: Any, outputs: Array, scheme: Mapping[str, Any]) -> Judged: ...


def length_limit(model: Model, settings: Settings) -> int | None:
    """The most tokens that a sequence may have."""
    if settings.max_length is None:
        return traits.default_length(model.tokenizer, model.positions)
    return settings.max_length if settings.max_length > 0 else None


def check_lengths(model: Model, lengths: Array, where: Callable[[int], str]) -> None:
    """Refuse a sequence that would crash the model."""
    if lengths.min() == 0:
        raise InputError(
            f"{where(int(lengths.argmin()))}: the text is empty, and this model cannot run on no tokens; remove the row"
        )
    if model.positions is not None and model.positions.hard and lengths.max() > model.positions.count:
        raise InputError(
            f"{where(int(lengths.argmax()))}: {lengths.max()} tokens are more than the model's "
            f"{model.positions.count} positions; lower --max-length, or leave it out"
        )


def with_columns(table: Any, **columns: Any) -> Any:
    """An Arrow table with these columns added or replaced."""
    return pa.table({**dict(zip(table.column_names, table.columns, strict=True)), **columns})
