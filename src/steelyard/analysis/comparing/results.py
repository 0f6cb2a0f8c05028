"""What a comparison found."""

from __future__ import annotations

import dataclasses
import html
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from steelyard.analysis.comparing import wording
from steelyard.analysis.comparing.changes import Changes
from steelyard.analysis.comparing.outputs import Outputs
from steelyard.analysis.verdicts import Verdict, overall
from steelyard.record.record import Record
from steelyard.utils.escaping import escape_controls
from steelyard.utils.strict_json import jsonable

_MOST_LISTED = 1000


@dataclass(frozen=True)
class Difference:
    """One metric on both sides.

    Attributes:
        difference: b - a.
        interval: its two-sided 95% paired interval; NaN where there is none.
        p: the two-sided p-value of no difference.
        greater_is_better: which way is better; None if nothing says.
        verdict: "pass", "fail" or "inconclusive" against `margin`; None if the verdict does not rest on this metric.
        needed: if inconclusive, about how many examples like these would settle it.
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

    def to_json(self) -> dict[str, Any]:
        """Plain values for strict JSON."""
        interval = None if math.isnan(self.interval[0]) else self.interval
        return dict(jsonable({**dataclasses.asdict(self), "interval": interval}))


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
        """Plain values for strict JSON."""
        change = {
            key: value
            for key, value in self.change.to_json().items()
            if key in ("a", "b", "difference", "interval", "p", "greater_is_better")
        }
        return dict(jsonable({**{key: value for key, value in vars(self).items() if key != "change"}, **change}))


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """Two evaluations of one set, example by example.

    Attributes:
        metrics: the `Difference` of each metric, by its name.
        changes: the examples whose predicted labels or texts differ; None if the records do not tell.
        outputs: KL divergence and top-1 agreement, where both sides kept their class scores.
        slices: the slices of every group, those that moved most surely first.
        records: the two sides, in id order.
    """

    examples: int
    metrics: Mapping[str, Difference]
    changes: Changes | None
    outputs: Outputs | None
    slices: Sequence[SliceDifference]
    warnings: Sequence[str]
    records: tuple[Record, Record]

    @property
    def verdict(self) -> Verdict | None:
        """The worst of the metrics' verdicts: "fail", "inconclusive" or "pass". None without a margin."""
        return overall(metric.verdict for metric in self.metrics.values())

    @property
    def flips(self) -> int | None:
        """How many examples changed their predicted label or text."""
        return None if self.changes is None else len(self.changes)

    @property
    def needed(self) -> int | None:
        """If inconclusive, about how many examples would settle every metric."""
        counts = [metric.needed for metric in self.metrics.values() if metric.needed]
        return max(counts) if counts and self.verdict == "inconclusive" else None

    def _told(self) -> tuple[str, list[wording.Line], list[str]]:
        result = self.to_json()
        notes = [
            *wording.reasons(result),
            *wording.findings(result),
            *(f"note: {escape_controls(w)}" for w in self.warnings),
        ]
        headline = f"Comparison of {self.examples:,} examples" + (f": {self.verdict}" if self.verdict else "")
        return headline, [wording.METRIC_HEADERS, *wording.metric_lines(result)], notes

    def __repr__(self) -> str:
        headline, table, notes = self._told()
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        return "\n  ".join([headline, *("  ".join(map(str.ljust, line, widths)).rstrip() for line in table), *notes])

    def _repr_html_(self) -> str:
        headline, table, notes = self._told()
        rows = "".join(f"<tr><td>{'</td><td>'.join(map(html.escape, line))}</td></tr>" for line in table)
        below = "".join(f"<div>{html.escape(note)}</div>" for note in notes)
        return f"<table><caption>{headline}</caption>{rows}</table>{below}"

    def to_json(self) -> dict[str, Any]:
        """Plain values for strict JSON. `changed` lists at most 1,000 examples; the counts are of all."""
        whole: dict[str, Any] = {"verdict": self.verdict, "examples": self.examples, "needed": self.needed}
        whole["metrics"] = {name: metric.to_json() for name, metric in self.metrics.items()}
        if (changes := self.changes) is not None:
            whole |= {"flips": len(changes), "flips_of": changes.kind}
            if changes._gain is not None:
                whole |= {"broken": (changes._gain < 0).sum(), "fixed": (changes._gain > 0).sum()}
            whole["changed"] = changes.examples(_MOST_LISTED)
        whole |= {} if self.outputs is None else dataclasses.asdict(self.outputs)
        whole |= {"slices": [part.to_json() for part in self.slices]} if self.slices else {}
        return dict(jsonable(whole))
