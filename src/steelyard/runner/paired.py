"""The paired pass: how `verify` compares two models on outputs that are too large to keep, such as a vocabulary's."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, ClassVar

import pyarrow as pa

from steelyard.arrays import Array
from steelyard.models.protocol import Model, ModelInfo
from steelyard.record.columns import Column, Table
from steelyard.runner.task import Items

if TYPE_CHECKING:
    from steelyard.analysis.comparing.outputs import Outputs

HIDDEN = "hidden_states"
"""The column of a batch of items that holds the baseline's final hidden states, if it has already run."""


class Tally(ABC):
    """What rank 0 keeps of a paired pass. It stays small, and is the same in whatever order the batches come."""

    @abstractmethod
    def add(self, indices: Array, rows: Table) -> None:
        """Take the rows that `PairedPass.predict` gave for the items at these indices."""

    @abstractmethod
    def result(self, level: float) -> Outputs | None:
        """Return the two models' distance on the items added so far, if any, with intervals of this level."""


class PairedPass(ABC):
    """A task's way to run each batch through both models at once, and to reduce it to their distance.

    Attributes:
        can_take_turns: whether it has `hidden_states`, so that the two models need not be in memory together.
    """

    can_take_turns: ClassVar[bool] = True

    @abstractmethod
    def predict(self, baseline: Model, candidate: Model, items: Table) -> Table:
        """Run a batch through both models, on a worker, and return one row for each item.

        The columns `a.NAME` and `b.NAME` are what `Task.predict` gives for each model, and the others are the tally's.
        If the items have the column `HIDDEN`, only the baseline's output layer is used.
        """

    def hidden_states(self, baseline: Model, items: Table) -> Table:
        """Run a batch through the baseline's body, on a worker, and return the column `HIDDEN` for its items."""
        raise NotImplementedError

    @abstractmethod
    def tally(self, sets: Sequence[Items], baseline: ModelInfo, candidate: ModelInfo) -> Tally:
        """Return an empty tally for the items of these sets, whose indices run through all of them."""


def side_columns(a: Table, b: Table) -> dict[str, Column]:
    """Return both models' outputs as the columns `a.NAME` and `b.NAME`."""
    return {f"{side}.{name}": own[name] for side, own in (("a", a), ("b", b)) for name in b.column_names}


def side_outputs(rows: Table, side: str) -> Table:
    """Return a copy of the outputs of side "a" or "b", which does not keep the other columns in memory."""
    names = [name for name in rows.column_names if name.startswith(f"{side}.")]
    return pa.table({name.removeprefix(f"{side}."): pa.concat_arrays(rows[name].chunks) for name in names})
