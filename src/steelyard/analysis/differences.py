"""What a comparison found."""

from __future__ import annotations

import dataclasses
import html
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from steelyard.analysis.changes import Changes, Outputs
from steelyard.analysis.margins import overall
from steelyard.analysis.paired import LEVEL
from steelyard.analysis.report import spell_value
from steelyard.analysis.run import FORMAT
from steelyard.core.plain import plain
from steelyard.core.record import Record
from steelyard.core.strict_json import jsonable

HEADERS = ("metric", "a", "b", "b - a", f"{LEVEL:.0%} interval", "p", "verdict")
_MOST_LISTED = 1000


def _signed(value: float) -> str:
    return ("+" if value > 0 else "") + (spell_value(value) if abs(value) >= 1e-3 else f"{value + 0.0:.2g}")


def spell_p(p: float) -> str:
    """A p-value in a few characters; nothing where there is none."""
    return "" if math.isnan(p) else "<0.0001" if p < 1e-4 else f"{p:.2g}"


@dataclass(frozen=True)
class Difference:
    """One metric on both sides.

    Attributes:
        difference: b - a.
        interval: its two-sided 95% paired interval; NaN where there is none.
        p: the two-sided p-value of no difference.
        verdict: "pass", "fail" or "inconclusive" against `margin`; None if the verdict does not rest on this metric.
        needed: if inconclusive, about how many examples like these would settle it.
    """

    a: float
    b: float
    difference: float
    interval: tuple[float, float]
    p: float
    method: str
    greater_is_better: bool
    margin: float | None = None
    verdict: str | None = None
    reason: str | None = None
    needed: int | None = None

    def cells(self) -> tuple[str, ...]:
        """As text: a, b, the difference, its interval and p."""
        interval = "" if math.isnan(self.interval[0]) else " to ".join(map(_signed, self.interval))
        difference = "" if math.isnan(self.difference) else _signed(self.difference)
        return spell_value(self.a), spell_value(self.b), difference, interval, spell_p(self.p)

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

    def cells(self) -> tuple[str, ...]:
        """As text: the slice, its examples, a, b, the difference, its interval and the corrected p."""
        name = f"{self.group} = {'(missing)' if self.value is None else self.value}"
        return plain(name), f"{self.examples:,}", *self.change.cells()[:-1], spell_p(self.corrected_p)

    def to_json(self) -> dict[str, Any]:
        """Plain values for strict JSON."""
        change = {
            key: value
            for key, value in self.change.to_json().items()
            if key in ("a", "b", "difference", "interval", "p")
        }
        return dict(jsonable({**{key: value for key, value in vars(self).items() if key != "change"}, **change}))


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """Two evaluations of one set, example by example.

    Attributes:
        metrics: the `Difference` of each metric, by its name.
        changes: the examples whose predicted labels differ; None where there are no labels.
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
    def verdict(self) -> str | None:
        """ "pass" if every metric with a margin passes, "fail" if any fails, else "inconclusive"; None without one."""
        return overall(metric.verdict for metric in self.metrics.values())

    @property
    def flips(self) -> int | None:
        """How many examples changed their predicted label."""
        return None if self.changes is None else len(self.changes)

    @property
    def needed(self) -> int | None:
        """If inconclusive, about how many examples would settle every metric."""
        counts = [metric.needed for metric in self.metrics.values() if metric.needed]
        return max(counts) if counts and self.verdict == "inconclusive" else None

    def lines(self) -> list[tuple[str, ...]]:
        """For each metric, as text, the cells under `HEADERS`."""
        return [(plain(name), *metric.cells(), metric.verdict or "") for name, metric in self.metrics.items()]

    def reasons(self) -> list[str]:
        """In words, why each metric got its verdict, or has no value."""
        return [
            plain(
                f"{name}: {metric.reason}"
                + (f"; about {metric.needed:,} examples would settle it" if metric.needed else "")
            )
            for name, metric in self.metrics.items()
            if metric.reason
        ]

    def findings(self) -> list[str]:
        """In words, what changed example by example."""
        found = []
        if (changes := self.changes) is not None:
            line = f"{len(changes):,} of {changes.among:,} examples changed label"
            if changes.gain is not None and len(changes):
                line += f": {(changes.gain < 0).sum():,} broken, {(changes.gain > 0).sum():,} fixed"
            found.append(line)
        if (outputs := self.outputs) is not None:
            line = f"outputs differ by up to {outputs.largest_difference:.3g}"
            if outputs.top1_agreement is not None:
                line += f"; KL divergence {outputs.kl_divergence:.3g} (largest {outputs.largest_kl_divergence:.3g})"
                line += f"; top-1 agreement {math.floor(outputs.top1_agreement * 1e4) / 100:g}%"
            found.append(line)
        return found

    def _headline(self) -> str:
        return f"Comparison of {self.examples:,} examples" + (f": {self.verdict}" if self.verdict else "")

    def _notes(self) -> list[str]:
        return [*self.reasons(), *self.findings(), *(f"note: {plain(warning)}" for warning in self.warnings)]

    def __repr__(self) -> str:
        table = [HEADERS, *self.lines()]
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        lines = ["  ".join(map(str.ljust, line, widths)).rstrip() for line in table]
        return "\n  ".join([self._headline(), *lines, *self._notes()])

    def _repr_html_(self) -> str:
        head = "".join(f"<th>{header}</th>" for header in HEADERS)
        rows = "".join(f"<tr><td>{'</td><td>'.join(map(html.escape, line))}</td></tr>" for line in self.lines())
        notes = "".join(f"<div>{html.escape(note)}</div>" for note in self._notes())
        return f"<table><caption>{self._headline()}</caption><tr>{head}</tr>{rows}</table>{notes}"

    def to_json(self) -> dict[str, Any]:
        """Plain values for strict JSON. `changed` lists at most 1,000 examples; the counts are of all."""
        whole: dict[str, Any] = {"verdict": self.verdict, "examples": self.examples, "needed": self.needed}
        whole["metrics"] = {name: metric.to_json() for name, metric in self.metrics.items()}
        if (changes := self.changes) is not None:
            whole["flips"] = len(changes)
            if changes.gain is not None:
                whole |= {"broken": (changes.gain < 0).sum(), "fixed": (changes.gain > 0).sum()}
            whole["changed"] = changes.examples(_MOST_LISTED)
        whole |= {} if self.outputs is None else dataclasses.asdict(self.outputs)
        whole |= {"slices": [part.to_json() for part in self.slices]} if self.slices else {}
        return dict(jsonable(whole))


@dataclass(frozen=True)
class ComparedRun:
    """The result of a command that compares: a comparison for each set.

    Attributes:
        names: what a and b are.
        signature: how each side's outputs were made, under "a" and "b".
        examples: for each set, an Arrow table with the `id` and the `text` of its examples, where they are known.
        details: further entries for the JSON object.
        findings: the same in words.
    """

    sets: Mapping[str, Comparison]
    names: tuple[str, str] = ("a", "b")
    signature: Mapping[str, Any] = field(default_factory=dict)
    warnings: Sequence[str] = ()
    examples: Mapping[str, Any] = field(default_factory=dict)
    details: Mapping[str, Any] = field(default_factory=dict)
    findings: Sequence[str] = ()

    @property
    def verdict(self) -> str | None:
        """The worst of the sets' verdicts."""
        return overall(comparison.verdict for comparison in self.sets.values())

    def to_json(self) -> dict[str, Any]:
        """What `--json` prints."""
        sets = {name: comparison.to_json() for name, comparison in self.sets.items()}
        about = {"signature": self.signature, **self.details, "warnings": list(self.warnings)}
        top = {"format": FORMAT, "verdict": self.verdict, "a": self.names[0], "b": self.names[1]}
        return {**top, "sets": sets, **jsonable(about)}
