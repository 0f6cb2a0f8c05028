"""The three verdicts that comparisons and parity checks give."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Literal, TypeAlias

Verdict: TypeAlias = Literal["pass", "fail", "inconclusive"]

WORST_FIRST: tuple[Verdict, ...] = ("fail", "inconclusive", "pass")


def overall(verdicts: Iterable[Verdict | None]) -> Verdict | None:
    """Return the worst of the verdicts, or None if nothing was judged."""
    return min(filter(None, verdicts), key=WORST_FIRST.index, default=None)
