"""The result of a command that scores one or more sets."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from steelyard.analysis.report import Report
from steelyard.record.columns import Table
from steelyard.utils.home import without_home
from steelyard.utils.strict_json import jsonable

FORMAT = 1


@dataclass(frozen=True, repr=False)
class Run:
    """A report for each set, with how the outputs were made and how long that took.

    Attributes:
        sets: the report of each set, by its name. That of a set without labels has no scores.
        details: further facts about a set, as plain JSON values, such as the `columns` that were read.
        predictions: for each set, an Arrow table in input order. It has `id` and, where they exist, `text`,
            `text_pair`, `thumbnail`, `target` and `prediction`. Of several ranks, only the first has them.
    """

    sets: Mapping[str, Report]
    signature: Mapping[str, Any] = field(default_factory=dict)
    timing: Mapping[str, float] = field(default_factory=dict)
    warnings: Sequence[str] = ()
    details: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    predictions: Mapping[str, Table] = field(default_factory=dict)

    def __repr__(self) -> str:
        return "\n".join(f"{name}: {report!r}" for name, report in self.sets.items())

    def to_json(self) -> dict[str, Any]:
        """What `--json` prints. A command adds to `warnings` those of its reports that its user can act on."""
        sets = {
            name: {**report.to_json(), **jsonable(self.details.get(name, {}))} for name, report in self.sets.items()
        }
        about = jsonable({"signature": self.signature, "timing": self.timing, "warnings": list(self.warnings)})
        return dict(without_home({"format": FORMAT, "sets": sets, **about}))
