"""Early stopping, independent of any training framework."""

from __future__ import annotations

import json
import logging
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from steelyard.errors import InputError
from steelyard.stopping import noise
from steelyard.stopping.direction import Comp, Direction
from steelyard.stopping.monitor import Monitor, MonitoredValue, as_number
from steelyard.stopping.ranks import RankGroup, exact_mean
from steelyard.stopping.state import StopperState
from steelyard.stopping.timestamps import Duration, Timestamp

log = logging.getLogger("steelyard")


@dataclass(frozen=True)
class Decision:
    """Whether to stop, whether this check brought a gain that counted, and why. Its truth value is `stop`."""

    stop: bool
    improved: bool
    reason: str

    def __bool__(self) -> bool:
        return self.stop


class EarlyStopper:
    """Decides when training should stop, from the metric `monitor` on the set named `dataloader_label`.

    - `comp`: `"gt"`, `"greater"`, `"lt"`, `"less"`, or a function of (current, best). Left out, it is the metric's
      own direction or that of its name, and `step` refuses if there is neither. `direction` says which was taken.
    - `min_delta`: a gain must exceed this over the last gain that counted; as a share of that value if `relative`.
    - `patience`: an integer or `"3ep"` in epochs and `"500ba"` in batches stop once more than that has passed since
      the last gain. `"3checks"` stops at the third check without one.
    - `warmup`: a length of training, written as a patience is, in which neither `patience` nor `diverged` applies.
    - `good_enough` stops at a value this good or better, and `diverged` at one that is worse than this.
    - NaN, and an infinity on the bad side, is never a gain and uses up patience. `stop_on_nan` stops at once.
    - `beyond_noise`: a gain counts only if its paired comparison with the last gain has a p under this level; True is
      0.05. `step` then needs reports.
    - `group` and `timeout` serve `step(sync=True)`.

    >>> stopper = EarlyStopper("val_loss", patience="2checks")
    >>> [stopper.step(loss).stop for loss in (0.5, 0.6, 0.7)], stopper.best
    ([False, False, True], 0.5)
    """

    def __init__(
        self,
        monitor: Any,
        dataloader_label: str | None = None,
        comp: Comp = None,
        min_delta: float = 0.0,
        patience: Any = 1,
        *,
        relative: bool = False,
        warmup: Any = None,
        good_enough: float | None = None,
        diverged: float | None = None,
        stop_on_nan: bool = False,
        beyond_noise: bool | float = False,
        group: Any = None,
        timeout: float = 600,
    ) -> None:
        self.monitored = Monitor(monitor, dataloader_label, comp)
        self.monitor, self.dataloader_label = self.monitored.name, dataloader_label
        self.min_delta, self.relative = abs(_finite("min_delta", min_delta)), relative
        self.patience = Duration.parse("patience", patience)
        self.warmup = None if warmup is None else Duration.parse("warmup", warmup)
        self.good_enough = None if good_enough is None else _finite("good_enough", good_enough)
        self.diverged = None if diverged is None else _finite("diverged", diverged)
        self.stop_on_nan = stop_on_nan
        self.beyond_noise = 0.05 if beyond_noise is True else _finite("beyond_noise", beyond_noise or 0)
        if not 0 <= self.beyond_noise <= 0.5:
            raise InputError(f"beyond_noise must be True or a level of at most 0.5, such as 0.05, not {beyond_noise}")
        self._ranks = RankGroup(group, timeout)
        self._state = StopperState()

    @property
    def best(self) -> float | None:
        """The best value seen, whether or not it counted as a gain; None before the first number."""
        return self._state.best

    @property
    def best_occurred(self) -> Timestamp | None:
        """The `epoch` and `batch` at which `best` was first seen."""
        return self._state.best_occurred

    @property
    def last_step(self) -> Timestamp:
        """The `epoch` and `batch` of the latest step."""
        return Timestamp(self._state.now["epoch"], self._state.now["batch"])

    @property
    def direction(self) -> Direction:
        """Whether higher or lower is better. Printing it also shows where that was taken from."""
        return self.monitored.direction(self._state.greater_is_better)

    @property
    def stopped(self) -> bool:
        """Whether the latest step calls for a stop. A state loaded into a more patient stopper may not."""
        return self.stop_reason is not None

    @property
    def stop_reason(self) -> str | None:
        """Why the latest step calls for a stop, or None if it does not."""
        state, counter = self._state, self.patience.counter
        if state.latest is None or state.patience_from is None:
            return None
        value, direction = state.latest, self.direction
        if direction.is_invalid(value):
            if self.stop_on_nan:
                return "stop_on_nan is set"
        elif self.good_enough is not None and (
            value == self.good_enough or direction.is_better(value, self.good_enough)
        ):
            return f"it has reached good_enough={self.good_enough:g}"
        if self._warming_up():
            return None
        if self.diverged is not None and value != self.diverged and direction.is_better(self.diverged, value):
            return f"it is worse than diverged={self.diverged:g}"
        if None in (state.now[counter], state.patience_from[counter]):
            return None
        passed = state.now[counter] - state.patience_from[counter]
        if self.patience.is_exhausted(passed):
            return f"no gain for {Duration(passed, counter)}, with a patience of {self.patience}"
        return None

    def may_stop_at(self, batch: int | None) -> bool:
        """Return whether some values, in the checks from now up to this batch, could call for a stop.

        A gain only puts the end of the patience off, so a patience in batches cannot run out before it would with none.
        """
        start = self._state.patience_from and self._state.patience_from["batch"]
        has_limits = self.stop_on_nan or self.good_enough is not None or self.diverged is not None
        if has_limits or self.patience.counter != "batch" or batch is None or not isinstance(start, int):
            return True
        return self.patience.is_exhausted(batch - start)

    def step(self, value_or_report: Any, *, epoch: Any = None, batch: Any = None, sync: bool | None = None) -> Decision:
        """Take one check: a number, a 0-d tensor, a dict, a report, or a dict of these by set.

        `epoch` and `batch` count from the start of training. With `sync=True`, which every rank must then pass,
        the ranks' values are averaged; otherwise nothing is communicated. In a group of several ranks, anything but
        a report needs `sync` to be stated. A step that raises changes nothing.
        """
        current, ranks, before = MonitoredValue(math.nan), self._ranks if sync else RankGroup(local=True), self._state

        def contribute() -> tuple[float, bool | None, dict[str, Any]]:
            nonlocal current
            current = self.monitored.read(value_or_report)
            if sync is None and not current.from_report and self._ranks.size > 1:
                raise InputError(
                    f"{self.monitored} may differ between the {self._ranks.size} ranks, and then only some would stop; "
                    "pass sync=True on every rank to take their mean, or sync=False if this rank decides by itself"
                )
            return current.value, current.greater_is_better, self._advance(Timestamp.of(epoch, batch))

        record = before.record

        def decide(parts: list[Any]) -> tuple[float, bool | None, dict[str, Any], str | None]:
            nonlocal record
            value, (_, reported, now) = exact_mean([part[0] for part in parts]), parts[0]
            reported = before.greater_is_better if reported is None else reported
            direction = self.monitored.direction(reported)
            direction.require()
            no_gain = self._why_no_gain(replace(current, value=value), direction)
            if self.beyond_noise and no_gain is None:
                record = noise.serialize_record(current)
            return value, reported, now, no_gain

        settings = json.dumps([str(self.monitored), str(self.patience), replace(before, record=None).to_json()])
        value, reported, now, no_gain = ranks.reduce("EarlyStopper.step", contribute, decide, settings)
        self._state = replace(before, now=now, latest=value, greater_is_better=reported, record=record)
        self._record_check(value, gained=no_gain is None)
        cause = self.stop_reason
        reason = "; ".join(filter(None, [f"{self.monitored} is {value:.6g}: {no_gain or 'a gain'}", cause]))
        decision = Decision(cause is not None, no_gain is None, f"{reason} ({self.direction})")
        if decision.stop or now["check"] == 1:
            log.info("%s", decision.reason)
        return decision

    def reset(self) -> None:
        """Forget every step."""
        self._state = StopperState()

    def state_dict(self) -> dict[str, Any]:
        """Return what the stopper has seen, in strict JSON. Its settings are not included."""
        return {**self._state.to_json(), "monitor": self.monitor, "dataloader_label": self.dataloader_label}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Continue from the `state_dict()` of a stopper that watched the same metric and set."""
        loaded = StopperState.from_json(state)
        saved = (state.get("monitor"), state.get("dataloader_label"))
        if saved != (self.monitor, self.dataloader_label):
            raise InputError(
                f"the saved stopper watched {saved[0]!r} on {saved[1]!r}, and this one watches {self.monitor!r} on"
                f" {self.dataloader_label!r}; watch the same, or start without the saved state"
            )
        self._state = loaded

    def __repr__(self) -> str:
        return f"EarlyStopper({self.monitored}; {self.direction}; patience {self.patience}; best {self.best})"

    def _advance(self, timestamp: Timestamp) -> dict[str, Any]:
        """Return the counters after a check at this timestamp, or refuse if one is missing or went back."""
        before = self._state.now
        now = {**timestamp._asdict(), "check": before["check"] + 1}
        for option, duration in (("patience", self.patience), ("warmup", self.warmup)):
            if duration is None:
                continue
            counter = duration.counter
            if now[counter] is None:
                raise InputError(
                    f"a {option} of {duration} needs step(..., {counter}=); or count checks, as in {option}='3checks'"
                )
            if now[counter] < (before[counter] or 0):
                raise InputError(
                    f"{counter} went back from {before[counter]} to {now[counter]}; count from the start of training,"
                    " across epochs and restarts, or call reset() for a new run"
                )
        return now

    def _why_no_gain(self, current: MonitoredValue, direction: Direction) -> str | None:
        """Return the reason why a value is no gain, or None if it is one."""
        value, last_gain = current.value, self._state.last_gain
        if direction.is_invalid(value):
            return "never a gain"
        if last_gain is None:
            return None
        if not direction.is_better(value, last_gain) or value == last_gain:
            return f"no better than {last_gain:.6g}"
        margin = self.min_delta * abs(last_gain) if self.relative else self.min_delta
        if not _further_apart(value, last_gain, margin):
            return f"within min_delta of {last_gain:.6g}"
        if self.beyond_noise and self._state.record is not None:
            p = noise.p_value(self._state.record, current, self.monitored.metric)
            if not p < self.beyond_noise:
                return f"within noise of {last_gain:.6g}, p = {p:.2g}"
        return None

    def _record_check(self, value: float, gained: bool) -> None:
        state, direction = self._state, self.direction
        if not direction.is_invalid(value) and (state.best is None or direction.is_better(value, state.best)):
            state = replace(state, best=value, best_occurred=self.last_step)
        if gained:
            state = replace(state, last_gain=value)
        if gained or self._warming_up():
            state = replace(state, patience_from=state.now)
        elif state.patience_from is None:  # no number yet: epochs and batches run from the first check
            state = replace(state, patience_from={**state.now, "check": 0})
        elif state.patience_from[self.patience.counter] is None:  # saved under a patience in another unit
            state = replace(state, patience_from=state.now)
        self._state = state

    def _warming_up(self) -> bool:
        return self.warmup is not None and (self._state.now[self.warmup.counter] or 0) <= self.warmup.count


def _further_apart(a: float, b: float, margin: float) -> bool:
    """Return whether two values differ by more than the margin, and not only through their own rounding.

    As floats, 0.58 - 0.57 is over 0.01 and 0.82 - 0.81 is under it. Values that both fit in float32 probably came from
    it, and are allowed its rounding, up to a hundredth of the margin.
    """
    with np.errstate(over="ignore"):
        precision = np.float32 if all(float(np.float32(value)) == value for value in (a, b)) else np.float64
    rounding = 2 * float(np.finfo(precision).eps) * max(abs(a), abs(b))
    return abs(a - b) > margin + min(rounding, margin / 100)


def _finite(option: str, value: Any) -> float:
    number = as_number(option, value)
    if not math.isfinite(number):
        raise InputError(f"{option} must be a finite number, not {number}")
    return number
