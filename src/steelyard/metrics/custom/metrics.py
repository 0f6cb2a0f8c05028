"""Users' own metrics: a function of each example, or of the whole set."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from steelyard.arrays import Array, dtype_named, from_numpy, is_float
from steelyard.errors import InputError, suggest
from steelyard.metrics.custom.statistics import (
    ONLY,
    Applied,
    Kept,
    as_arguments,
    as_result,
    example_mass,
    fields_of,
    fingerprint,
    name_of,
)
from steelyard.metrics.evidence import ExampleErrors
from steelyard.metrics.means import TOTAL_WEIGHT, sums
from steelyard.metrics.protocol import Metric, Several, Statistic, ratio
from steelyard.metrics.resamples import Resamples, weighted_sums
from steelyard.metrics.stream import Stream
from steelyard.record import codec
from steelyard.record.rows import Rows

_OPTIONS = ("name", "fields", "greater_is_better", "main_metric", "cast", "do_checks")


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
    greater_is_better: bool | None = None
    main_metric: str | None = None
    folds = (sums, example_mass)

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise InputError(f"PerExample takes a function of one example, not {self.function!r}")

    @property
    def default_name(self) -> str:
        return self.name or name_of(self.function)

    @cached_property
    def _name_in_records(self) -> str:
        """A function without a name goes by its code, and by the data that it captured when it was first used."""
        name = self.default_name
        return f"{name} {fingerprint(self.function)}" if name == "lambda" else name

    @property
    def statistic(self) -> Statistic:
        return Applied(self._name_in_records, self.function, fields_of(self.function, self.fields))

    def with_name(self, name: str) -> Metric:
        return replace(self, name=name) if self.default_name == "lambda" != name else self

    def score(self, rows: Rows) -> Any:
        weight = rows.totals(example_mass)[TOTAL_WEIGHT]
        return _one_or_several({name: ratio(total, weight) for name, total in rows.totals(sums).items()})

    def score_resamples(self, resamples: Resamples) -> Any:
        rows = resamples.rows
        weight = weighted_sums(np.ones(len(rows)) if rows.weight is None else rows.weight, resamples.times)
        return _one_or_several({name: resamples.total(column) / weight for name, column in rows.columns.items()})

    def example_errors(self, rows: Rows) -> ExampleErrors | None:
        values = rows.columns.get(ONLY, rows.columns.get(f"values.{self.main_metric or self.default_name}"))
        return None if values is None else ExampleErrors(self.default_name, values, are_scores=True)


def _one_or_several(means: dict[str, Any]) -> Any:
    """Return the score that has these means of the columns of a `PerExample`."""
    return means[ONLY] if ONLY in means else Several({k.removeprefix("values."): v for k, v in means.items()})


def _float_dtype(cast: Any) -> np.dtype[Any]:
    name = (cast.__name__ if isinstance(cast, type) else str(cast)).rpartition(".")[2].lower()
    try:
        dtype = dtype_named(name)
    except TypeError:
        dtype = np.dtype(object)
    if not is_float(dtype):
        raise InputError(f"cast={cast!r} is not a float dtype; pass one, or its name such as 'float32', or None")
    return dtype


class WholeSet(Metric):
    """A function of all examples' inputs: pass it in, or subclass and define `compute`.

    It gets one argument a field, in id order, on the host and in the framework that the field came in; text comes as
    a list. It returns a number or a dict, whose keys become names in the report. With several ranks it runs on one.

    >>> def bias(preds, target):
    ...     return (preds - target).mean()
    >>> metric = WholeSet(bias, greater_is_better=False)
    >>> metric.add_batch([1.0, 4.0], [1.0, 2.0])
    >>> metric.result()
    1.0

    Args:
        fields: the keywords of `update` that it takes; by default, the names of its parameters.
        main_metric: the key of its dict that ranks checkpoints, and stands under `name` too. By default, `name`.
        cast: a dtype, or its name, for floats; None to leave them as they came. By default, floats of under 32 bits
            become float32, which loses nothing.
        do_checks: require one shape for all examples of a field, and refuse NaN in targets and outputs. Without
            it, a field whose examples differ in shape comes as a list of arrays.
    """

    takes_weights = False
    name: str | None = None
    fields: Sequence[str] | None = None
    cast: Any = "widen"
    do_checks = True
    _function: Callable[..., Any] | None = None
    _alone: Stream | None = None

    def __init__(self, function: Callable[..., Any] | str | None = None, **options: Any) -> None:
        if isinstance(function, str):
            self.name = function
        elif function is not None:
            self._function = function
        for option, value in options.items():
            if option not in _OPTIONS:
                raise InputError(f"WholeSet has no option {option}=; {suggest(option, _OPTIONS)}")
            setattr(self, option, value)
        if not callable(self._function) and type(self).compute is WholeSet.compute:
            raise InputError("WholeSet needs a function, or a subclass that defines compute")
        self.name = self.default_name
        self.main_metric = self.main_metric or self.name
        if self.cast not in (None, "widen"):
            _float_dtype(self.cast)

    def compute(self, *arrays: Any) -> Any:
        """Return the score of all examples."""
        assert self._function is not None
        return self._function(*arrays)

    @property
    def default_name(self) -> str:
        return self.name or (name_of(self._function) if self._function else super().default_name)

    @property
    def key(self) -> str:
        return f"{type(self).__name__}({self.default_name})"

    @property
    def statistic(self) -> Kept:
        return Kept(fields_of(self._function or self.compute, self.fields), self.do_checks, self.cast is None)

    def _restore(self, name: str, rows: Rows) -> Any:
        def deliver(array: Array) -> Any:
            wanted = rows.facts.get(f"the dtype of {name}") if self.cast is None else self.cast
            dtype = _float_dtype(wanted) if is_float(array.dtype) and wanted not in (None, "widen") else array.dtype
            return from_numpy(array.astype(dtype), rows.facts.get(f"the framework of {name}", "numpy"))

        if rows[name].dtype.kind != "O":
            return deliver(rows[name])
        items = [codec.decode(item) for item in rows[name]]
        if not all(isinstance(item, np.ndarray | int | float) for item in items):
            return items
        return (
            deliver(np.array(items)) if len(set(map(np.shape, items))) == 1 else [deliver(np.array(i)) for i in items]
        )

    def _call(self, rows: Rows, fields: Sequence[str]) -> Any:
        return as_result(
            self.compute(*as_arguments({name: self._restore(name, rows) for name in rows.columns}, fields))
        )

    def score(self, rows: Rows) -> Any:
        result = self._call(rows, self.statistic.names)
        return Several(result) if isinstance(result, dict) else result

    def add_batch(self, *arrays: Any) -> None:
        """Keep a batch for `result`, without an Evaluator and in this process only."""
        usual = self.statistic
        names = usual.names if len(usual.names) == len(arrays) else tuple(f"array{n}" for n in range(len(arrays)))
        kept = Kept(names, usual.checks, usual.dtypes)
        stream = self._alone if self._alone is not None and self._alone.started else Stream({}, [kept])
        if kept.key not in stream.empty.statistics:
            raise InputError(f"{self.default_name}: add_batch needs as many arrays as it had before")
        stream.add(dict(zip(names, arrays, strict=True)))
        self._alone, self._kept = stream, kept

    def result(self) -> Any:
        """Return the score of the batches added, which are then cleared."""
        if self._alone is None or not self._alone.started:
            raise InputError(f"{self.default_name}: there are no examples; call add_batch before result")
        result = self._call(self._alone.record().rows(self._kept), self._kept.names)
        self.clear()
        return result

    def clear(self) -> None:
        """Forget the batches added."""
        self._alone = None
