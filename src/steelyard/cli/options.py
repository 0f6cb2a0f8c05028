"""What the commands share: exit statuses and options."""

from __future__ import annotations

import re
from enum import IntEnum
from typing import Annotated

import typer

from steelyard.analysis.levels import check_level

_PART = re.compile(r"(?:\(\s*\w+\s*=[^()]*\)|[^,])+")


class Status(IntEnum):
    """The process's exit status."""

    DONE = 0
    FAIL = 1
    BAD_INPUT = 2
    INCONCLUSIVE = 3
    BROKE_OFF = 4


VERDICT_STATUS = {None: Status.DONE, "pass": Status.DONE, "fail": Status.FAIL, "inconclusive": Status.INCONCLUSIVE}

Json = Annotated[bool, typer.Option("--json", help="Print one JSON object in place of tables.")]
HigherIsBetter = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME,...", help="Metrics of unknown direction for which a higher score is better."),
]
LowerIsBetter = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME,...", help="Metrics of unknown direction for which a lower score is better."),
]


def confidence_level(interval: float | None) -> float | None:
    """Return the level that `--interval` gives, where 0 means none."""
    check_level(interval or None)
    return interval or None


def several(values: list[str] | None) -> list[str]:
    """Return the values of an option that takes them with commas, or repeated. A metric's options stay with its name.

    >>> several(["accuracy, f1(threshold=0.3,average=macro)", "mcc"])
    ['accuracy', 'f1(threshold=0.3,average=macro)', 'mcc']
    """
    return [part.strip() for value in values or () for part in _PART.findall(value) if part.strip()]
