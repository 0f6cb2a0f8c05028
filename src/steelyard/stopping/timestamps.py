"""Points in training, and durations such as `"3ep"`."""

from __future__ import annotations

import operator
import re
from dataclasses import dataclass
from typing import Any, NamedTuple

from steelyard.errors import InputError

# The counter that each unit reads, by every spelling of the unit.
_COUNTERS = {
    **dict.fromkeys(("", "ep", "epoch", "epochs"), "epoch"),
    **dict.fromkeys(("ba", "batch", "batches"), "batch"),
    **dict.fromkeys(("check", "checks"), "check"),
}
_PLURALS = {"epoch": "epochs", "batch": "batches", "check": "checks"}


class Timestamp(NamedTuple):
    """A point in training. A counter that the caller did not give is None."""

    epoch: int | None = None
    batch: int | None = None

    @classmethod
    def of(cls, epoch: Any, batch: Any) -> Timestamp:
        """Make one from whole numbers of any type: NumPy's, a 0-d tensor, Composer's `Time`, or a float such as 2.0."""
        return cls(_count("epoch", epoch), _count("batch", batch))


def _count(name: str, value: Any) -> int | None:
    if value is None:
        return None
    try:
        if not isinstance(value, str | bool) and int(value) == float(value) >= 0:
            return int(value)
    except (TypeError, ValueError, OverflowError, RuntimeError):
        pass
    raise InputError(f"{name} counts from the start of training, so it must be a whole number from 0, not {value!r}")


@dataclass(frozen=True)
class Duration:
    """A number of epochs, batches or checks."""

    count: int
    counter: str

    @classmethod
    def parse(cls, option: str, value: Any) -> Duration:
        """Parse an integer of epochs, text such as `"500ba"`, or Composer's `Time`, which prints as such text."""
        match = re.fullmatch(r"\s*(\d+(?:_\d+)*)\s*([a-z]*)\s*", str(value).lower(), re.ASCII)
        if match is None or match[2] not in _COUNTERS:
            raise InputError(
                f"{option} must be a number of epochs, or text such as '3ep', '500ba' or '3checks', not {value!r}"
            )
        return cls(int(match[1]), _COUNTERS[match[2]])

    def is_exhausted(self, passed: int) -> bool:
        """Return whether this patience has run out, `passed` epochs, batches or checks after the last gain.

        It runs out after more than `count` epochs or batches, as in Composer, but at `count` checks, as in Lightning.
        """
        beyond = operator.ge if self.counter == "check" else operator.gt
        return passed > 0 and beyond(passed, self.count)

    def __str__(self) -> str:
        return f"{self.count} {self.counter if self.count == 1 else _PLURALS[self.counter]}"
