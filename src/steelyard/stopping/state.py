"""The state of an early stopper, and its stored form in JSON."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from steelyard.errors import InputError
from steelyard.stopping.monitor import float_to_json
from steelyard.stopping.timestamps import Timestamp

FORMAT = 1


@dataclass(frozen=True)
class StopperState:
    """All that a stopper has seen. `now` and `patience_from` hold a count for each of `epoch`, `batch` and `check`."""

    now: dict[str, Any] = field(default_factory=lambda: {"epoch": None, "batch": None, "check": 0})
    patience_from: dict[str, Any] | None = None
    latest: float | None = None
    best: float | None = None
    best_occurred: Timestamp | None = None
    last_gain: float | None = None
    greater_is_better: bool | None = None  # as a report gave it
    record: str | None = None  # the record of the last gain in base64, kept only for `beyond_noise`

    def to_json(self) -> dict[str, Any]:
        return {
            "format": FORMAT,
            "now": dict(self.now),
            "patience_from": self.patience_from and dict(self.patience_from),
            "latest": float_to_json(self.latest),
            "best": float_to_json(self.best),
            "best_occurred": self.best_occurred and self.best_occurred._asdict(),
            "last_gain": float_to_json(self.last_gain),
            "greater_is_better": self.greater_is_better,
            "record": self.record,
        }

    @classmethod
    def from_json(cls, state: Any) -> StopperState:
        if not isinstance(state, Mapping) or "format" not in state:
            raise InputError("this is not a stopper's state; pass what EarlyStopper.state_dict() returned")
        if state["format"] != FORMAT:
            raise InputError(f"the stopper's state has format {state['format']!r}, not {FORMAT}; upgrade Steelyard")

        def number(key: str) -> float | None:
            return None if state[key] is None else float(state[key])

        def counters(saved: Any) -> dict[str, Any]:
            return {**Timestamp.of(saved["epoch"], saved["batch"])._asdict(), "check": int(saved["check"])}

        try:
            return cls(
                counters(state["now"]),
                state["patience_from"] and counters(state["patience_from"]),
                number("latest"),
                number("best"),
                state["best_occurred"] and Timestamp.of(**state["best_occurred"]),
                number("last_gain"),
                state["greater_is_better"],
                state["record"],
            )
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"the stopper's state is damaged ({error!r}); load an earlier checkpoint") from error
