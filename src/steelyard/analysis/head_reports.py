"""The report of a set with several heads, made from each head's own."""

from __future__ import annotations

import hashlib
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from steelyard.analysis.report import Report


def name_in_set(head: str, name: str, losses: Collection[str]) -> str:
    """Return the name that a head's score has in the set's report. A loss has only one score, under its own name."""
    return head if head in losses else f"{head}/{name}"


@dataclass(frozen=True, eq=False, repr=False)
class HeadsReport(Report):
    """The scores of all heads, under names such as `intent/accuracy`. It has no record of its own.

    Attributes:
        heads: each head's own report, with its record.
    """

    heads: Mapping[str, Report] = field(default_factory=dict)

    @property
    def digest(self) -> str:
        """A hash of the heads' digests."""
        digests = sorted((head, report.digest) for head, report in self.heads.items())
        return hashlib.sha256(repr(digests).encode()).hexdigest()[:32]

    def locate(self, name: str) -> tuple[Report, str]:
        """Return the report of the head that has this score, and the score's name there."""
        head, _, own = name.partition("/")
        return self.heads[head], own or head


def join_heads(
    heads: Mapping[str, Report], losses: Collection[str], *, examples: int | None = None, repeats: int = 0
) -> HeadsReport:
    """Return one report of these heads' scores and slices. `examples` is by default the most that a head has."""

    def renamed(attribute: str) -> dict[str, Any]:
        return {
            name_in_set(head, name, losses): value
            for head, report in heads.items()
            for name, value in getattr(report, attribute).items()
        }

    parts: dict[str, dict[Any, dict[str, Report]]] = {}
    for head, report in heads.items():
        for group, slices in report.slices.items():
            for value, part in slices.items():
                parts.setdefault(group, {}).setdefault(value, {})[head] = part
    return HeadsReport(
        renamed("scores"),
        max(report.examples for report in heads.values()) if examples is None else examples,
        "",
        renamed("greater_is_better"),
        reasons=renamed("reasons"),
        level=next(iter(heads.values())).level,
        intervals=renamed("intervals"),
        slices={
            group: {value: join_heads(own, losses) for value, own in slices.items()} for group, slices in parts.items()
        },
        repeats=repeats,
        warnings=tuple(f"{head}: {warning}" for head, report in heads.items() for warning in report.warnings),
        interval_reasons=renamed("interval_reasons"),
        heads=heads,
    )
