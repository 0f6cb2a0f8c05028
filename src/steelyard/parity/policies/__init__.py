"""The policies by name, with the user's own limits laid over theirs."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real

from steelyard.errors import InputError, suggest
from steelyard.parity.formats import FLOAT8, FloatFormat, format_of
from steelyard.parity.measures import Errors, Measures
from steelyard.parity.policies import ascend, default, quantized, tolerance
from steelyard.parity.policies.criteria import Criterion, Limits

INTEGER_LIMIT = "max_integer_difference"


@dataclass(frozen=True)
class _Rules:
    criteria: Callable[[Measures, Errors, Errors, Limits], list[Criterion]]
    limits: Callable[[FloatFormat], dict[str, float]]
    plain_floats_only: bool = False


def _ascend_level(largest: float, others: float) -> _Rules:
    limits = functools.partial(ascend.level_limits, largest, others)
    return _Rules(ascend.level_criteria, limits, plain_floats_only=True)


_POLICIES = {
    "default": _Rules(default.criteria, default.limits),
    "quantized": _Rules(quantized.criteria, quantized.limits),
    "classic": _Rules(ascend.classic_criteria, ascend.classic_limits, plain_floats_only=True),
    "L0": _ascend_level(10, 2),
    "L1": _ascend_level(5, 1.5),
    "L2": _ascend_level(2, 1.2),
    "tolerance": _Rules(tolerance.criteria, tolerance.limits),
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
        """Return a tensor's criteria, each marked if it is past its warning level.

        One whose limit is infinite is left out, unless it warns.
        """
        found = self._criteria(measures, self.limits)
        if self.warn:
            past = {each.name for each in self._criteria(measures, {**self.limits, **self.warn}) if not each.passes}
            found = [dataclasses.replace(each, warns=each.passes and each.name in past) for each in found]
        return tuple(each for each in found if each.limit < math.inf or each.warns)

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
        return rules.criteria(measures, measures.candidate, measures.baseline, {**rules.limits(form), **overrides})
