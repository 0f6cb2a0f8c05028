"""The three verdicts that comparisons and parity checks give."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from typing import Literal, TypeAlias

Verdict: TypeAlias = Literal["pass", "fail", "inconclusive"]

WORST_FIRST: tuple[Verdict, ...] = ("fail", "inconclusive", "pass")


def overall(verdicts: Iterable[Verdict | None]) -> Verdict | None:
    """Any fail is a fail; otherwise any inconclusive is inconclusive. None if nothing was judged."""
    return min(filter(None, verdicts), key=WORST_FIRST.index, default=None)


def tally(verdicts: Iterable[Verdict]) -> str:
    """How many there are of each, worst first.

    >>> tally(["pass", "fail", "pass"])
    '1 fail, 2 pass'
    """
    counts = Counter(verdicts)
    return ", ".join(f"{counts[verdict]:,} {verdict}" for verdict in WORST_FIRST if counts[verdict])
