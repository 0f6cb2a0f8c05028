"""Small JSON values between ranks, so that all take one decision."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

from steelyard.distributed import exchange


@dataclass(frozen=True)
class Ranks:
    """The ranks of a group; or, if `local`, this process alone."""

    group: Any = None
    timeout: float = 600
    local: bool = False

    def __post_init__(self) -> None:
        exchange.check_timeout(self.timeout)

    @property
    def leads(self) -> bool:
        return self.local or exchange.position(self.group)[0] == 0

    @property
    def size(self) -> int:
        return 1 if self.local else exchange.position(self.group)[1]

    def settle(
        self, topic: str, mine: Callable[[], Any], decide: Callable[[list[Any]], Any] = len, agree: str = ""
    ) -> Any:
        """What rank 0 decides from every rank's value, on every rank. An error in either function reaches all."""

        def payload() -> bytes:
            return json.dumps(mine()).encode()

        def combine(parts: Sequence[bytes | memoryview]) -> bytes:
            return json.dumps(decide([json.loads(bytes(part)) for part in parts])).encode()

        if self.local:
            return json.loads(combine([payload()]))
        options = {"topic": topic, "agree": agree, "group": self.group, "timeout": self.timeout}
        return json.loads(exchange.reduce(payload, combine, **options))


def mean(values: Sequence[float]) -> float:
    """The exact mean, rounded once: equal values give that value back."""
    special = [value for value in values if not math.isfinite(value)]
    return sum(special) if special else float(sum(map(Fraction, values)) / len(values))
