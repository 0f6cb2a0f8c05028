"""A user's metric that is the mean of a function of each example."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any

import numpy as np

from steelyard.arrays import from_numpy
from steelyard.core.batch import BadValue, Batch
from steelyard.core.protocol import Metric, Several, Statistic, ratio
from steelyard.core.rows import Rows, Totals
from steelyard.errors import InputError
from steelyard.metrics.aggregates import mass_of
from steelyard.metrics.means import sums
from steelyard.metrics.user_fields import arrays_of, as_arguments, as_result, fields_of, name_of

_ONLY = "value"  # the column of a function that returns one number; those of a dict are "values.KEY"


@dataclass(frozen=True)
class Applied(Statistic):
    """What a function returns for each example."""

    name: str
    function: Callable[..., Any] = field(repr=False)
    names: tuple[str, ...] = field(repr=False)
    eager = True

    @property
    def fields(self) -> tuple[str, ...]:
        return self.names

    def measure(self, batch: Batch) -> Rows:
        arrays = arrays_of(batch, self.names)
        items = {name: batch.examples(name) if name in batch else list(array) for name, array in arrays.items()}
        results = []
        for at in range(batch.size):
            own = {name: _deliver(item[at], batch.inputs.frameworks.get(name, "numpy")) for name, item in items.items()}
            result = as_result(self.function(*as_arguments(own, self.names)))
            results.append(
                {f"values.{k}": v for k, v in result.items()} if isinstance(result, dict) else {_ONLY: result}
            )
            if results[-1].keys() != results[0].keys() or not results[0]:
                raise InputError("the function must return the same keys, one or more, for every example")
            if not all(isinstance(value, float) and value == value for value in results[-1].values()):
                raise BadValue(f"the function returned {result!r} for {batch.who(at)}; return numbers, and not NaN")
        return Rows({name: np.array([result[name] for result in results]) for name in results[0]})


def _deliver(item: Any, framework: str) -> Any:
    """A copy, since the function may write to it."""
    if not isinstance(item, np.ndarray):
        return copy.deepcopy(item)
    return item.tolist() if item.dtype.kind == "O" else from_numpy(item.copy(), framework)


def example_mass(rows: Rows) -> Totals:
    """What the examples count for."""
    return {"mass": mass_of(len(rows), rows.weight)}


@dataclass(frozen=True)
class PerExample(Metric):
    """The exact mean over examples of `function`, which runs in `update`, on the rank that holds the example.

    It gets one example's value of each field, by default those that its parameters name, and returns a number or a
    dict of numbers, whose keys become names in the report. `main_metric` is the key that also stands under `name`.
    """

    function: Callable[..., Any]
    _: KW_ONLY
    name: str | None = None
    fields: Sequence[str] | None = None
    greater_is_better: bool = True
    main_metric: str | None = None
    folds = (sums, example_mass)

    @property
    def default_name(self) -> str:
        return self.name or name_of(self.function)

    @property
    def statistic(self) -> Statistic:
        return Applied(self.default_name, self.function, fields_of(self.function, self.fields))

    def under(self, name: str) -> Metric:
        return replace(self, name=name) if self.default_name == "lambda" else self

    def score(self, rows: Rows) -> Any:
        mass = rows.totals(example_mass)["mass"]
        means = {name: ratio(total, mass) for name, total in rows.totals(sums).items()}
        return means[_ONLY] if _ONLY in means else Several({k.removeprefix("values."): v for k, v in means.items()})
