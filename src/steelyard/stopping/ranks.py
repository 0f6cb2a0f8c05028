"""Exchanging small JSON values between ranks, so that all of them take the same decision."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

from steelyard.distributed import exchange


@dataclass(frozen=True)
class RankGroup:
    """The ranks of a process group, or this process alone if `local`."""

    group: Any = None
    timeout: float = 600
    local: bool = False

    def __post_init__(self) -> None:
        exchange.check_timeout(self.timeout)

    @property
    def rank(self) -> int:
        return 0 if self.local else exchange.position(self.group)[0]

    @property
    def is_first(self) -> bool:
        return self.rank == 0

    @property
    def size(self) -> int:
        return 1 if self.local else exchange.position(self.group)[1]

    def reduce(
        self, topic: str, contribute: Callable[[], Any], decide: Callable[[list[Any]], Any] = len, agree: str = ""
    ) -> Any:
        """Return, on every rank, the result of `decide` on the list of what each rank's `contribute` returned.

        Only the first rank runs `decide`. An error in either function is raised on all ranks, and so is a difference
        between the ranks' `agree` texts.
        """

        def payload() -> bytes:
            return json.dumps(contribute()).encode()

        def combine(parts: Sequence[bytes | memoryview]) -> bytes:
            return json.dumps(decide([json.loads(bytes(part)) for part in parts])).encode()

        if self.local:
            return json.loads(combine([payload()]))
        options = {"topic": topic, "agree": agree, "group": self.group, "timeout": self.timeout}
        return json.loads(exchange.reduce(payload, combine, **options))


def exact_mean(values: Sequence[float]) -> float:
    """Return the exact mean, rounded once, so that the mean of equal values is that value."""
    special = [value for value in values if not math.isfinite(value)]
    return sum(special) if special else float(sum(map(Fraction, values)) / len(values))
