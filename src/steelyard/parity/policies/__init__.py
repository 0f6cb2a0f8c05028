"""The policies by name, with the user's own limits laid over theirs."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real

from steelyard.errors import InputError, suggest
from steelyard.parity.formats import FLOAT8, FloatFormat, format_of
from steelyard.parity.measures import Errors, Measures
from steelyard.parity.policies import criteria, default, quantized
from steelyard.parity.policies.criteria import Criterion, Limits

INTEGER_LIMIT = "max_integer_difference"


@dataclass(frozen=True)
class _Rules:
    criteria: Callable[[Measures, Errors, Errors, Limits], list[Criterion]]
    limits: Callable[[FloatFormat], dict[str, float]]
    plain_floats_only: bool = False


def _ratios(form: FloatFormat, largest: float, others: float) -> dict[str, float]:
    return {"max_re_ratio": largest, "avg_re_ratio": others, "root_mean_squared_ratio": others, "floor": form.floor}


def _classic_limits(form: FloatFormat) -> dict[str, float]:
    return {**_ratios(form, 10, 2), "error_balance": form.floor if form.wide else 2 * form.floor}


def _level(largest: float, others: float) -> _Rules:
    extra = {"small_value_ratio": 2.0, "error_balance": math.inf}
    return _Rules(criteria.level, lambda form: {**_ratios(form, largest, others), **extra}, plain_floats_only=True)


_POLICIES = {
    "default": _Rules(default.criteria, default.limits),
    "quantized": _Rules(quantized.criteria, quantized.limits),
    "classic": _Rules(criteria.classic, _classic_limits, plain_floats_only=True),
    "L0": _level(10, 2),
    "L1": _level(5, 1.5),
    "L2": _level(2, 1.2),
    "tolerance": _Rules(criteria.tolerance, lambda _: {"atol": 0.0, "rtol": 0.0, "outside_share": 0.0}),
}


@dataclass(frozen=True)
class Policy:
    """A named policy, the limits that the user overrode, and the lower ones that only warn."""

    name: str
    limits: Limits
    warn: Limits

    @classmethod
    def of(cls, name: str, limits: Limits, warn: Limits | None) -> Policy:
        """Check the user's choices. Giving `atol` or `rtol` chooses the `tolerance` policy."""
        explicit = "atol" in limits or "rtol" in limits
        known = {option.casefold(): option for option in _POLICIES}
        if str(name).casefold() not in known:
            raise InputError(f"unknown policy {name!r}; {suggest(str(name), _POLICIES)}")
        name = known[name.casefold()]
        name = "tolerance" if explicit and name == "default" else name
        if explicit and name != "tolerance":
            key = "atol" if "atol" in limits else "rtol"
            raise InputError(f"the {name} policy has no limit {key!r}: tolerances take a policy's place; drop one")
        if name == "tolerance" and not explicit:
            raise InputError("the tolerance policy needs atol, rtol or both")
        single = format_of("float32")
        assert single is not None
        names = [*_POLICIES[name].limits(single), INTEGER_LIMIT]
        for key, value in (*limits.items(), *(warn or {}).items()):
            if key not in names:
                raise InputError(f"the {name} policy has no limit {key!r}; its limits are {', '.join(names)}")
            if not isinstance(value, Real) or not float(value) >= 0:
                raise InputError(f"{key} must be a number, zero or more, not {value!r}")
        return cls(name, *({key: float(value) for key, value in given.items()} for given in (limits, warn or {})))

    @property
    def tolerances(self) -> tuple[tuple[float, ...], ...]:
        """The (atol, rtol) pairs at which elements must be counted."""
        levels = (self.limits, {**self.limits, **self.warn}) if self.name == "tolerance" else ()
        return tuple(dict.fromkeys((level.get("atol", 0.0), level.get("rtol", 0.0)) for level in levels))

    def criteria(self, measures: Measures) -> tuple[Criterion, ...]:
        """Return a tensor's criteria, each marked if it is past its warning level."""
        hard = self._criteria(measures, self.limits)
        if not self.warn:
            return tuple(hard)
        past = {
            criterion.name
            for criterion in self._criteria(measures, {**self.limits, **self.warn})
            if not criterion.passes
        }
        return tuple(dataclasses.replace(each, warns=each.passes and each.name in past) for each in hard)

    def _criteria(self, measures: Measures, overrides: Limits) -> list[Criterion]:
        form, rules = format_of(measures.dtype), _POLICIES[self.name]
        if form is None or measures.candidate is None or measures.baseline is None:
            limit = overrides.get(INTEGER_LIMIT, overrides.get("atol", 0.0))
            return [Criterion(INTEGER_LIMIT, measures.max_difference, None, measures.max_difference, limit)]
        if rules.plain_floats_only and (measures.dtype in FLOAT8 or measures.dtype.startswith("complex")):
            raise InputError(
                f"the {self.name} policy has no limits for {measures.name}, which is {measures.dtype}; "
                "use the default policy, or exclude that tensor"
            )
        found = rules.criteria(measures, measures.candidate, measures.baseline, {**rules.limits(form), **overrides})
        return [criterion for criterion in found if criterion.limit < math.inf]
