"""From measures to a verdict: the rules that hold under every policy."""

from __future__ import annotations

import math
from collections.abc import Iterator

from steelyard.analysis.verdicts import Verdict, overall
from steelyard.parity.formats import format_of
from steelyard.parity.measures import Errors, Measures
from steelyard.parity.policies import Policy
from steelyard.parity.policies.criteria import Criterion
from steelyard.parity.results import TensorResult

Reason = tuple[Verdict, str]

_FEWEST_TO_LEAN = 24
_MOSTLY_ONE_WAY = 0.6  # bias over RMS error; a wrong scale alone gives 0.9 on normal values

_FINDINGS: dict[str, Reason] = {
    "not_finite": ("fail", "the candidate is not finite where the golden is"),
    "unmatched": (
        "fail",
        "the golden is NaN, infinite or too large for the dtype, and the candidate does not match it",
    ),
    "both_unmatched": (
        "inconclusive",
        "the golden is NaN, infinite or too large for the dtype, and neither candidate nor baseline matches it",
    ),
    "baseline_not_finite": ("inconclusive", "the baseline is not finite where the golden is"),
}


def judge_tensor(measures: Measures, policy: Policy) -> TensorResult:
    """Return the verdict on one tensor, with every reason for it."""
    if measures.mismatch:
        return TensorResult(measures, "fail", (measures.mismatch,))
    if math.prod(measures.shape) == 0:
        return TensorResult(measures, "pass", ("empty on every side",))
    reasons: list[Reason] = [
        (verdict, f"{text}: {found.count:,} of the values, first at {found.first}")
        for kind, (verdict, text) in _FINDINGS.items()
        if (found := measures.findings.get(kind))
    ]
    criteria = policy.criteria(measures)
    if measures.judged:
        past = _against_limits(measures, policy, [criterion for criterion in criteria if not criterion.passes])
        reasons += [
            *past,
            *((verdict, cause) for verdict, _ in past if verdict == "fail" for cause in _likely_causes(measures)),
        ]
    else:
        criteria = ()
        reasons = reasons or [("inconclusive", "no finite value is left to judge")]
    warnings = tuple(f"past its warning level: {criterion}" for criterion in criteria if criterion.warns)
    verdict = overall(verdict for verdict, _ in reasons) or "pass"
    return TensorResult(measures, verdict, tuple(text for _, text in reasons), criteria, warnings)


def _against_limits(measures: Measures, policy: Policy, broken: list[Criterion]) -> list[Reason]:
    text = "; ".join(map(str, broken))
    if broken and (unequal := measures.findings.get("unequal")):
        if measures.equals_baseline:
            return [("pass", f"equal to the baseline, though both differ from the golden in {unequal.count:,} places")]
        return [("fail", f"{unequal.count:,} of the values differ, first at {unequal.first}; {text}")]
    if policy.name == "tolerance":
        return [("fail", text)] if broken else []
    if policy.name == "default" and measures.equals_baseline:
        return [("pass", "equal to the baseline")]
    form, golden_form = format_of(measures.dtype), format_of(measures.golden_dtype)
    if not broken:
        if form and golden_form and golden_form.roundoff > form.roundoff and measures.worst:
            coarse = f"a {measures.golden_dtype} golden is too coarse to judge {measures.dtype}"
            return [("inconclusive", f"{coarse}; compute it in float64")]
        return []
    lost = measures.findings.get("baseline_not_finite")
    if measures.has_baseline and not (lost and lost.count > measures.judged / 8):
        return [("fail", text)]
    if _is_gross(measures):
        return [("fail", f"{text}; the error is gross, whatever a baseline would show")]
    return [("inconclusive", f"{text}; without a sound baseline, this may be the operation's own error: give one")]


def _likely_causes(measures: Measures) -> Iterator[str]:
    """Yield hints at the cause of a fail, if the measures give any."""
    form, golden_form, errors = format_of(measures.dtype), format_of(measures.golden_dtype), measures.candidate
    if form is None or errors is None:
        return
    if measures.has_golden and golden_form and golden_form.roundoff >= max(form.roundoff, 2.0**-24):
        yield (
            f"the golden is {measures.golden_dtype}, which is no finer than the candidate; check that the sides are "
            "not swapped, and that the reference does not cast its result"
        )
    if (usual := measures.baseline) and _only_small_values_are_off(errors, usual):
        yield (
            "the errors that stand out are in small values, and none is over twice the baseline's largest; if terms "
            "cancel there, this may be rounding inside the candidate, so take a baseline that rounds in the same steps"
        )
    # Half the evenness is the mean of abs(g) over its unit's scale, so this turns units into a share of the value.
    change = 2 * errors.bias_units * form.roundoff / (measures.evenness or math.inf)
    leans = measures.live >= _FEWEST_TO_LEAN and abs(errors.bias_units) > _MOSTLY_ONE_WAY * errors.rms_units
    if leans and not measures.clusters and 0 < abs(change) < math.inf:
        truncation = ", or truncation" if -2 * form.roundoff < change < 0 else ""
        yield (
            f"the errors lean {'away from' if change > 0 else 'toward'} zero, by {100 * abs(change):.3g}% of a value "
            f"on average; look for a wrong scale, divisor or constant{truncation}"
        )


def _only_small_values_are_off(ours: Errors, theirs: Errors) -> bool:
    return ours.max_units > 4 * max(theirs.max_units, 1) and ours.max_absolute <= 2 * theirs.max_absolute


def _is_gross(measures: Measures) -> bool:
    """Return whether half of the digits are lost overall (in float32, all but 10 bits), or a large value is far off."""
    form, errors = format_of(measures.dtype), measures.candidate
    assert form is not None and errors is not None
    share = max(math.sqrt(form.roundoff), 2 * form.roundoff) * (4 if form.wide else 1)
    if errors.rmse > share * max(measures.golden_rms, form.smallest_normal):
        return True
    return errors.max_units * form.roundoff > min(4 * share, 0.3) and errors.max_absolute > share * measures.golden_rms
