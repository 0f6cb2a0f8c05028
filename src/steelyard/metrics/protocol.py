"""The metric protocol: a statistic measures each example, and a metric scores the rows."""

from __future__ import annotations

import dataclasses
import functools
import math
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, ClassVar

from steelyard.arrays import Array, is_array, to_numpy
from steelyard.errors import InputError, on_command_line
from steelyard.metrics.evidence import Estimate, ExampleErrors, Plot, Predictions, RawOutputs, Scale
from steelyard.metrics.resamples import Resamples
from steelyard.metrics.sample_size import SampleSize
from steelyard.record.exact import Exact, quotient
from steelyard.record.rows import Fold, Rows

if TYPE_CHECKING:
    from steelyard.inputs.batch import Batch
    from steelyard.inputs.keywords import Inputs


class Undefined(Exception):
    """Raised by `score`, with the reason, for a score that has no value. The report then holds NaN."""


class Several(dict[str, Any]):
    """Returned by `score` for values that each get a name of their own in the report.

    One that has no value may be an `Undefined`, with the reason.
    """


def ratio(above: Exact, below: Exact, reason: str = "no example was scored") -> Exact:
    """Return the exact quotient, or raise `Undefined` with this reason if `below` is zero."""
    if not below:
        raise Undefined(reason)
    return quotient(above, below)


def _comparable(value: Any) -> Any:
    """Return an option as a value that compares plainly, and whose text is the same in every process."""
    if is_array(value):
        return to_numpy(value).tolist()
    if isinstance(value, set | frozenset):
        return sorted(value, key=repr)
    shows_its_address = type(value).__repr__ is object.__repr__ and not callable(value)  # type: ignore[comparison-overlap]
    return type(value).__name__ if shows_its_address else value


def options_of(configuration: Any) -> dict[str, Any]:
    """Return a dataclass's fields that are off their defaults, so that a new field changes no stored name."""
    fields = dataclasses.fields(configuration) if dataclasses.is_dataclass(configuration) else ()
    values = ((field, _comparable(getattr(configuration, field.name))) for field in fields if field.repr)
    return {field.name: value for field, value in values if value != _comparable(field.default)}


def with_options(metric: Any, **options: Any) -> Metric:
    """Return a metric that is a dataclass with these options changed."""
    changed: Metric = dataclasses.replace(metric, **options)
    return changed


def _spell(name: str, configuration: Any) -> str:
    options = ", ".join(
        f"{key}={getattr(value, '__qualname__', type(value).__name__) if callable(value) else repr(value)}"
        for key, value in options_of(configuration).items()
    )
    return f"{name}({options})" if options else name


@functools.cache
def _snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", name).lower()


class Statistic(ABC):
    """What is kept of each example. Subclasses are frozen dataclasses; metrics whose statistics are equal share one.

    A column named `target` holds each entry's target, and a `count` beside it says how often the entry occurs. Records
    without ids are paired only if these agree.

    Attributes:
        version: raise it when the columns change their meaning, so that old records are refused rather than misread.
        folds: whether its rows can be folded into totals.
        eager: measure each batch as it comes. Otherwise small batches are stacked first, and measured together.
        continuous: whether its measurements move with the least change in the outputs, as a loss does and a count of
            matching words does not. Equal measurements then show that two models' outputs are equal.
        dict_keys: if `preds` and `target` hold one dict an example, all the keys that it reads. Small batches can then
            be stacked, with NumPy arrays under these keys.
    """

    version: ClassVar[int] = 1
    folds: ClassVar[bool] = True
    eager: ClassVar[bool] = False
    continuous: ClassVar[bool] = False
    dict_keys: ClassVar[tuple[str, ...]] = ()

    @property
    def fields(self) -> tuple[str, ...]:
        """The keywords that it takes beyond the usual ones."""
        return ()

    @property
    def reductions(self) -> tuple[str, ...] | None:
        """The reductions of class scores that it reads, so that a GPU sends only those; None if it needs all scores."""
        return None

    @property
    def key(self) -> str:
        """Its name and configuration, as a record shows them."""
        return _spell(_snake_case(type(self).__name__), self)

    def covers(self, other: Statistic) -> bool:
        """Return whether it must measure in the place of another that is equal to it, because it keeps more."""
        return False

    @abstractmethod
    def measure(self, batch: Batch) -> Rows:
        """Measure each example, with no regard to its neighbours or its padding. Flag bad values through the batch."""

    def replay(self, rows: Rows) -> Inputs | None:
        """Return the inputs again, if the rows keep them whole, so that other statistics can measure them."""
        return None

    def raw_outputs(self, rows: Rows) -> RawOutputs | None:
        """Return the model's class scores, if the rows keep them whole."""
        return None


class Metric(ABC):
    """A score. Subclasses are frozen dataclasses of configuration, with no state.

    Attributes:
        greater_is_better: whether a higher score is the better one. If it is None, only the metric's name can say.
        folds: the folds that `score` reads through `rows.totals`, if it reads nothing else. Such a metric also works
            with `keep="totals"`.
        takes_weights: whether `score` honours `rows.weight`. If not, weights are refused.
        main_metric: for a score of `Several` values, the one that stands under the metric's own name.
        of_nothing: the score when nothing was scored, if there is one. `score` is not called then.
        target_kind: what it takes its targets for, such as "classes" or "numbers". It names the metric's family in the
            registry, and says how a file's columns are read. None for a user's own.
        bounds: the lowest and the highest score that there can be.
        resampling_cost: the time that a resample takes for each value in the rows, as a share of the usual. A
            comparison of a large set can afford more resamples if it is low.
    """

    greater_is_better: bool | None = None
    folds: ClassVar[tuple[Fold, ...]] = ()
    takes_weights: ClassVar[bool] = True
    main_metric: str | None = None
    of_nothing: ClassVar[float | None] = None
    target_kind: ClassVar[str | None] = None
    bounds: ClassVar[tuple[float, float]] = (-math.inf, math.inf)
    resampling_cost: ClassVar[float] = 1

    @property
    @abstractmethod
    def statistic(self) -> Statistic:
        """What it needs of each example."""

    @property
    def default_name(self) -> str:
        """Its name in a report, unless it is registered under one or the caller gives one."""
        return _snake_case(type(self).__name__)

    @property
    def key(self) -> str:
        """Its class and configuration, the same in every process."""
        return _spell(type(self).__name__, self)

    def require_options(self) -> None:  # noqa: B027
        """Refuse the metric if it lacks an option that has no default, as its bare name does."""

    def with_name(self, name: str) -> Metric:
        """Return the metric to use when the caller gives it this name."""
        return self

    def name_of_value(self, name: str, key: str) -> str:
        """Return the name of one of its `Several` values in a report, in which the metric has this `name`."""
        return key

    def condense(self, rows: Rows) -> Rows:
        """Return the rows that the methods below get. Work done here is done once, and not for each resample."""
        return rows

    @abstractmethod
    def score(self, rows: Rows) -> Any:
        """Return a number, a dict or array of numbers, or `Several`, whatever the order of the rows.

        Exact numbers are rounded for you.
        """

    def notes(self, rows: Rows) -> list[str]:
        """Return warnings for the report about how these rows were read."""
        return []

    def facts_for_slices(self, rows: Rows) -> dict[str, Any]:
        """Return what a slice must know of the whole set, whose rows these are. `score` finds it in `rows.facts`."""
        return {}

    # How sure a score is, alone and beside another model's.

    def scale(self, rows: Rows) -> Scale:
        """Return what values the score can take on these rows, which may be fewer than its `bounds` allow."""
        return Scale(self.bounds)

    def sample_size(self, rows: Rows) -> SampleSize:
        """Return how much data the score of these rows rests on. It is asked only where that score is finite."""
        return SampleSize()

    def interval(self, rows: Rows, level: float) -> tuple[float, float] | None:
        """Return a closed-form interval for independent, unweighted examples; or None, for the bootstrap.

        Raise `Undefined` to give the reason in place of an interval.
        """
        return None

    def paired_test(self, a: Rows, b: Rows, difference: float) -> Estimate | None:
        """Test two runs on the same independent, unweighted examples in closed form; or return None, to resample."""
        return None

    def score_resamples(self, resamples: Resamples) -> Any:
        """Return an array of the score of each resample, or `Several` such arrays; or None, to call `score` for each.

        Intervals and comparisons use it. It need agree with `score` only up to rounding, and gives a value that is not
        finite for a resample without a score. It is not asked of a subclass that has replaced only `score`.
        """
        return None

    def influences(self, rows: Rows) -> Array | None:
        """Return how far each unweighted example moves the score, to first order; or None, to resample.

        They add up to 0, and their squares to the score's variance. Comparisons of many runs use them.
        """
        return None

    def rows_of_windows(self, windows: Rows) -> Rows | None:
        """Return rows that give its score from the `loss`, `tokens` and `bytes` of a text's windows, if any do.

        They are resampled in the place of documents that are too few.
        """
        return None

    def grades(self, rows: Rows) -> Array | None:
        """Return each example's grade from 0 to 1, if the score is their plain mean. Sets are pooled by them."""
        return None

    def why_incomparable(self, a: Rows, b: Rows) -> str | None:
        """Return why the scores of two models on the same examples are not in the same units, if they are not."""
        return None

    # What can be shown of single examples. These get the rows as they were measured, and not condensed.

    def predictions(self, rows: Rows) -> Predictions | None:
        """Return what was predicted for each entry, beside its target, if the rows keep that."""
        return None

    def example_errors(self, rows: Rows) -> ExampleErrors | None:
        """Return how badly each example went, if the metric can tell."""
        return None

    def plots(self, rows: Rows) -> list[Plot]:
        """Return the data of the plots that a page shows for this metric."""
        return []


def implements(metric: Metric, member: str) -> bool:
    """Return whether the metric has this optional method of its own, so that its rows are worth fetching."""
    return getattr(type(metric), member) is not getattr(Metric, member)


def refuses_weights(metric: Metric) -> bool:
    """Return whether weights mean nothing to the metric, and do not reach a user's function either."""
    return not metric.takes_weights and "weight" not in metric.statistic.fields


def spell_metric(text: str) -> str:
    """Return how the caller asks for the metric of this name and options, for advice in a message."""
    return f"--metrics '{text}'" if on_command_line() else f'the metric "{text}"'


def check_choice(owner: object, option: str, choices: Iterable[Any]) -> None:
    """Refuse a metric's option that is not one of these."""
    value, choices = getattr(owner, option), list(choices)
    if value not in choices:
        raise InputError(f"{type(owner).__name__}: {option}={value!r} is not one of {', '.join(map(repr, choices))}")


def check_number(owner: object, option: str, low: float, high: float = float("inf"), *, whole: bool = False) -> None:
    """Refuse a metric's option that is not a number from `low` to `high`."""
    value = getattr(owner, option)
    if is_array(value) and to_numpy(value).size == 1:
        object.__setattr__(owner, option, value := value.item())
    if not (isinstance(value, int if whole else int | float) and low <= value <= high):
        kind = "whole number" if whole else "number"
        span = f"of at least {low}" if high == float("inf") else f"from {low} to {high}"
        raise InputError(f"{type(owner).__name__}: {option}={value!r} is not a {kind} {span}")
