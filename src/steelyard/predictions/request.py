"""What the user asked of `steelyard score`, and the examples that come of it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from steelyard.files.cells import Cells
from steelyard.inputs.keywords import OUTPUTS
from steelyard.metrics.protocol import Metric


@dataclass(frozen=True)
class Request:
    """Each field is the option of that name. `columns` has the options that name columns, `reading` the reader's."""

    columns: Mapping[str, Sequence[str]] = field(default_factory=dict)
    metrics: Sequence[str] = ()
    higher_is_better: Sequence[str] = ()
    lower_is_better: Sequence[str] = ()
    classes: Sequence[str] = ()
    positive: str | None = None
    threshold: float | None = None
    multilabel: bool | None = None
    conll: bool | None = None
    skip_empty: bool = False
    interval: float | None = None
    reading: Mapping[str, Any] = field(default_factory=dict)


@dataclass
class Examples:
    """One set, ready for the evaluator.

    Attributes:
        fields: the keywords of `update` that have one entry an example; a group is under `by.NAME`, and one of
            several columns of values under `values.NAME`.
        options: its other keywords.
        texts: each example's input, as an Arrow array, if it was asked for and there is one.
        details: the `columns` taken for each role, and where they apply, the `classes` and the `positive` one.
        distinct_ids: whether there are ids, and none repeats.
    """

    metrics: dict[str, Metric] = field(default_factory=dict)
    fields: dict[str, Any] = field(default_factory=dict)
    options: dict[str, Any] = field(default_factory=dict)
    texts: Cells | None = None
    details: dict[str, Any] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    distinct_ids: bool = False

    def __len__(self) -> int:
        return len(next(iter(self.fields.values())))

    @property
    def class_scores(self) -> str | None:
        """The field that has scores of classes, if one does."""
        return next((role for role in OUTPUTS if role in self.fields and "classes" in self.options), None)
