"""What a comparison found."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from steelyard.analysis.comparing.changes import Changes
from steelyard.analysis.comparing.estimates import LEVEL
from steelyard.analysis.comparing.floor import Floor
from steelyard.analysis.comparing.outputs import Outputs
from steelyard.analysis.tidy import table_of_comparisons
from steelyard.analysis.verdicts import Verdict, overall
from steelyard.record.record import Record
from steelyard.render.blocks import Document
from steelyard.render.layouts.comparisons import lay_out_comparison
from steelyard.render.text import Displayable
from steelyard.utils.strict_json import jsonable

_MOST_LISTED = 1000


@dataclass(frozen=True)
class Difference:
    """One metric on both sides.

    Attributes:
        difference: b - a.
        interval: its two-sided paired interval, at the comparison's `confidence`; NaN where there is none.
        p: the two-sided p-value of no difference.
        greater_is_better: which way is better; None if nothing says.
        verdict: "pass", "fail" or "inconclusive" against `margin`; None if the verdict does not rest on this metric.
        needed: if inconclusive, about how many examples like these would settle it.
        ratio_interval: for perplexity, the interval of b over a, from the same resamples. It is no part of the JSON.
    """

    a: float
    b: float
    difference: float
    interval: tuple[float, float]
    p: float
    method: str
    greater_is_better: bool | None
    margin: float | None = None
    verdict: Verdict | None = None
    reason: str | None = None
    needed: int | None = None
    ratio_interval: tuple[float, float] | None = None

    def to_json(self) -> dict[str, Any]:
        """Return plain values for strict JSON."""
        interval = None if math.isnan(self.interval[0]) else self.interval
        own = {name: value for name, value in dataclasses.asdict(self).items() if name != "ratio_interval"}
        return dict(jsonable({**own, "interval": interval}))


@dataclass(frozen=True)
class SliceDifference:
    """The leading metric on the examples with one value of a group. `corrected_p` allows for the number of slices."""

    group: str
    value: Any
    examples: int
    metric: str
    change: Difference
    corrected_p: float

    def to_json(self) -> dict[str, Any]:
        """Return plain values for strict JSON."""
        change = {
            key: value
            for key, value in self.change.to_json().items()
            if key in ("a", "b", "difference", "interval", "p", "greater_is_better")
        }
        return dict(jsonable({**{key: value for key, value in vars(self).items() if key != "change"}, **change}))


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Displayable):
    """Two evaluations of one set, example by example.

    Attributes:
        metrics: the `Difference` of each metric, by its name.
        changes: the examples whose predicted labels or texts differ; None if the records do not tell.
        outputs: KL divergence and top-1 agreement, where both sides kept their class scores.
        slices: the slices of every group, those that moved most surely first.
        records: the two sides, in id order.
        confidence: the level of the intervals.
        floor: in `verify`, how far bfloat16 takes the baseline itself.
        failure: why the candidate has no scores, if it has none.
    """

    examples: int
    metrics: Mapping[str, Difference]
    changes: Changes | None
    outputs: Outputs | None
    slices: Sequence[SliceDifference]
    warnings: Sequence[str]
    records: tuple[Record, Record]
    confidence: float = LEVEL
    floor: Floor | None = None
    failure: str | None = None

    @property
    def verdict(self) -> Verdict | None:
        """The worst of the metrics' verdicts: "fail", "inconclusive" or "pass". None without a margin."""
        return overall(metric.verdict for metric in self.metrics.values())

    @property
    def judges_distance(self) -> bool:
        """Whether the distance of the outputs has a verdict."""
        return self.outputs is not None and self.outputs.distance_name in self.metrics

    @property
    def flips(self) -> int | None:
        """How many examples changed their predicted label or text."""
        return None if self.changes is None else len(self.changes)

    @property
    def needed(self) -> int | None:
        """If inconclusive, about how many examples would settle every metric."""
        counts = [metric.needed for metric in self.metrics.values() if metric.needed]
        return max(counts) if counts and self.verdict == "inconclusive" else None

    def to_pandas(self) -> Any:
        """Return a tidy table, with a row for each slice and metric. The whole set's rows have no group."""
        return table_of_comparisons({"": self})

    def to_document(self) -> Document:
        """Return the layout that `print` and a notebook show."""
        return lay_out_comparison(
            {"sets": {"": self.to_json()}, "verdict": self.verdict, "warnings": self.warnings}, {}
        )

    def to_json(self) -> dict[str, Any]:
        """Return plain values for strict JSON. `changed` lists at most 1,000 examples; the counts are of all."""
        whole: dict[str, Any] = {"verdict": self.verdict, "examples": self.examples, "needed": self.needed}
        whole["confidence"] = self.confidence
        whole["metrics"] = {name: metric.to_json() for name, metric in self.metrics.items()}
        if (changes := self.changes) is not None:
            whole |= {"flips": len(changes), "flips_of": changes.kind}
            if changes.gain is not None:
                whole |= {"broken": (changes.gain < 0).sum(), "fixed": (changes.gain > 0).sum()}
            if changes.by_metric:
                whole["flips_by_metric"] = {
                    name: {"flips": len(own), "broken": len(own.broken or ()), "fixed": len(own.fixed or ())}
                    for name, own in changes.by_metric.items()
                }
            whole["changed"] = changes.examples(_MOST_LISTED)
            if changes.worse_by is not None:
                whole["worse_by"] = changes.worse_by.measure
        if self.outputs is not None:
            whole |= self.outputs.to_json()
            for name, metric in self.metrics.items():  # A ratio and its difference must rest on the same resamples.
                if metric.ratio_interval and f"{name}_ratio" in whole:
                    whole[f"{name}_ratio_interval"] = metric.ratio_interval
            if self.floor is not None and self.outputs.units is not None:
                whole["rounding"] = self.floor.to_json(self.outputs.distance_name)
                whole["times_rounding"] = self.outputs.units.mean / self.floor.mean if self.floor.mean else None
        if self.slices:
            whole["slices"] = [part.to_json() for part in self.slices]
        return dict(jsonable(whole))
