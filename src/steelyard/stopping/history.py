"""All that a stopper remembers, and its form in JSON."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from steelyard.errors import InputError
from steelyard.stopping.clock import Moment
from steelyard.stopping.watch import to_json

FORMAT = 1


@dataclass(frozen=True)
class History:
    """`now` and `patience_from` hold a count for each of `epoch`, `batch` and `check`."""

    now: dict[str, Any] = field(default_factory=lambda: {"epoch": None, "batch": None, "check": 0})
    patience_from: dict[str, Any] | None = None
    latest: float | None = None
    best: float | None = None
    best_occurred: Moment | None = None
    last_gain: float | None = None
    greater_is_better: bool | None = None  # as a report gave it
    record: str | None = None  # of the last gain, in base64; only with `beyond_noise`

    @property
    def moment(self) -> Moment:
        """The `epoch` and `batch` of the latest step."""
        return Moment(self.now["epoch"], self.now["batch"])

    def to_json(self) -> dict[str, Any]:
        return {
            "format": FORMAT,
            "now": dict(self.now),
            "patience_from": self.patience_from and dict(self.patience_from),
            "latest": to_json(self.latest),
            "best": to_json(self.best),
            "best_occurred": self.best_occurred and self.best_occurred._asdict(),
            "last_gain": to_json(self.last_gain),
            "greater_is_better": self.greater_is_better,
            "record": self.record,
        }

    @classmethod
    def from_json(cls, state: Any) -> History:
        if not isinstance(state, Mapping) or "format" not in state:
            raise InputError("this is not a stopper's state; pass what EarlyStopper.state_dict() returned")
        if state["format"] != FORMAT:
            raise InputError(f"the stopper's state has format {state['format']!r}, not {FORMAT}; upgrade Steelyard")

        def number(key: str) -> float | None:
            return None if state[key] is None else float(state[key])

        def counters(saved: Any) -> dict[str, Any]:
            return {**Moment.of(saved["epoch"], saved["batch"])._asdict(), "check": int(saved["check"])}

        try:
            return cls(
                counters(state["now"]),
                state["patience_from"] and counters(state["patience_from"]),
                number("latest"),
                number("best"),
                state["best_occurred"] and Moment.of(**state["best_occurred"]),
                number("last_gain"),
                state["greater_is_better"],
                state["record"],
            )
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"the stopper's state is damaged ({error!r}); load an earlier checkpoint") from error
