"""`steelyard.compare`, which takes one set's evaluations or whole runs, with one seed or several."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias, overload

from steelyard.analysis.comparing.comparison import compare_silently
from steelyard.analysis.comparing.estimates import LEVEL
from steelyard.analysis.comparing.margins import Margin
from steelyard.analysis.comparing.pairing import record_to_pair
from steelyard.analysis.comparing.results import Comparison
from steelyard.analysis.comparing.runs import ComparedRun, Side, compare_runs_or_recipes
from steelyard.analysis.many_runs.panel import runs_of
from steelyard.analysis.many_runs.seeds import compare_recipes
from steelyard.analysis.report import Report
from steelyard.analysis.run import Run
from steelyard.errors import warn
from steelyard.metrics.registry import Metrics
from steelyard.record.record import Record

OneSet: TypeAlias = Record | Report | Sequence[Record | Report]
WholeRuns: TypeAlias = Run | Sequence[Run]


@overload
def compare(
    a: OneSet,
    b: OneSet,
    metrics: Metrics | None = None,
    *,
    margin: Margin = None,
    confidence: float = LEVEL,
    higher_is_better: str | Sequence[str] = (),
    lower_is_better: str | Sequence[str] = (),
) -> Comparison: ...
@overload
def compare(
    a: WholeRuns,
    b: WholeRuns | OneSet,
    metrics: Metrics | None = None,
    *,
    margin: Margin = None,
    confidence: float = LEVEL,
    higher_is_better: str | Sequence[str] = (),
    lower_is_better: str | Sequence[str] = (),
) -> ComparedRun: ...
def compare(
    a: OneSet | WholeRuns,
    b: OneSet | WholeRuns,
    metrics: Metrics | None = None,
    *,
    margin: Margin = None,
    confidence: float = LEVEL,
    higher_is_better: str | Sequence[str] = (),
    lower_is_better: str | Sequence[str] = (),
) -> Comparison | ComparedRun:
    """Join two evaluations by id, and say how far b is from a, and how surely.

    >>> import steelyard as sy
    >>> a = sy.evaluate(["accuracy"], preds=[1, 1, 0, 0], target=[1, 1, 0, 1], ids=range(4))
    >>> b = sy.evaluate(["accuracy"], preds=[1, 0, 0, 0], target=[1, 1, 0, 1], ids=range(4))
    >>> result = sy.compare(a, b, margin=0.01)
    >>> result.metrics["accuracy"].difference, result.flips, result.verdict
    (-0.25, 1, 'inconclusive')

    Args:
        a: the baseline: a record, a report that holds one, or a whole run; or a list of these, one for each seed of
            a recipe. Whole runs are compared set by set, and the result then has a comparison for each in `sets`.
        b: the candidate, likewise. Records of other data than a's are refused.
        metrics: what to compare, and to judge. By default, all that the records were made for is compared, and the
            verdict rests on the task's official metrics, or on all where there is no task.
        margin: the loss that is too large, as a number in the metric's units, or as a share of a's value such as
            "1%"; or a dict with one for each metric to be judged, or for `kl_divergence`. Without targets, it
            bounds the share of changed labels. Without a margin there is no verdict.
        confidence: the level of the two-sided intervals, on which the verdict rests.
        higher_is_better, lower_is_better: the names of metrics that have no direction of their own, such as `mean`.
            A verdict needs one.
    """
    old, new = runs_of("a", a), runs_of("b", b)
    options = metrics, margin, higher_is_better, lower_is_better
    result: Comparison | ComparedRun
    if any(isinstance(run, Run) for _, run in (*old, *new)):
        old, new = ([(label, _sides_of(label, run)) for label, run in recipe] for recipe in (old, new))
        result = compare_runs_or_recipes(old, new, ("a", "b"), *options, confidence)
    elif len(old) == len(new) == 1:
        result = compare_silently(old[0][1], new[0][1], *options, confidence=confidence)
    else:
        result = compare_recipes(old, new, *options, confidence=confidence)
    for warning in result.warnings:
        warn(warning)
    return result


def _sides_of(label: str, run: Any) -> dict[str, Side]:
    """Return a run's sets by name. A report or a record stands for a run of one set."""
    if not isinstance(run, Run):
        return {"": Side(record_to_pair(label, run))}
    return {name: Side(record_to_pair(label, report), run.predictions.get(name)) for name, report in run.sets.items()}
