"""What the commands share: exit statuses and options."""

from __future__ import annotations

from enum import IntEnum
from typing import Annotated

import typer


class Status(IntEnum):
    """The process's exit status."""

    DONE = 0
    FAIL = 1
    BAD_INPUT = 2
    INCONCLUSIVE = 3
    BROKE_OFF = 4


VERDICT_STATUS = {None: Status.DONE, "pass": Status.DONE, "fail": Status.FAIL, "inconclusive": Status.INCONCLUSIVE}

Json = Annotated[bool, typer.Option("--json", help="Print one JSON object in place of tables.")]


def several(values: list[str] | None) -> list[str]:
    """The values of an option that takes them with commas, or repeated."""
    return [part.strip() for value in values or () for part in value.split(",") if part.strip()]
