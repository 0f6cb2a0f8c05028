"""Ascend's policies, explicit tolerances, overrides and warning levels."""

import json

import ml_dtypes
import numpy as np
import pytest

from steelyard import InputError, parity
from tests.parity.samples import FLOATS, POLICIES, noisy, rounded
from tests.parity.test_measuring import FLOORS, check, transcribed

BALANCE = {"float16": 2**-10, "bfloat16": 2**-7, "float32": 2**-14, "float64": 2**-14}
RATIOS = {"classic": (10, 2, 2), "L0": (10, 2, 2), "L1": (5, 1.5, 1.5), "L2": (2, 1.2, 1.2)}


def transcribed_verdict(policy, candidate, baseline, golden):
    ours, theirs, name = transcribed(candidate, golden), transcribed(baseline, golden), candidate.dtype.name
    keys = [("" if policy == "classic" else "large_") + key for key in ("max_relative", "mean_relative", "rmse")]
    within = all(
        ours[key] / max(theirs[key], FLOORS[name]) <= limit for key, limit in zip(keys, RATIOS[policy], strict=True)
    )
    if policy == "classic":
        return "pass" if within and abs(ours["balance"]) <= BALANCE[name] else "fail"
    return "pass" if within and ours["small_wrong"] <= 2 * max(theirs["small_wrong"], 1) else "fail"


@pytest.mark.parametrize("policy", RATIOS)
@pytest.mark.parametrize("dtype", FLOATS)
def test_ascend_policies_agree_with_their_formulas(policy, dtype):
    verdicts = []
    for seed in range(40):
        random = np.random.default_rng(seed)
        _, baseline, golden = noisy((16, 32), dtype, seed, size=[1, 0.01][seed % 2])
        noise = random.standard_normal(golden.shape) * golden + seed % 3
        candidate = (baseline + FLOORS[baseline.dtype.name] * 10 ** random.uniform(-3, 1) * noise).astype(dtype)
        verdicts.append(check(candidate, baseline, golden, policy=policy).verdict)
        assert verdicts[-1] == transcribed_verdict(policy, candidate, baseline, golden)
    assert set(verdicts) == {"pass", "fail"}


def test_a_value_equal_to_its_limit_passes():
    golden, step = np.ones(4), np.float16([1, -1, 1, -1]) * np.float16(2**-7)
    assert check(1 + 2 * step, 1 + step, golden, policy="classic").verdict == "pass"
    assert check(1 + 2 * step, 1 + step, golden, policy="classic", avg_re_ratio=1.999999).verdict == "fail"


@pytest.mark.parametrize("policy", RATIOS)
@pytest.mark.parametrize("dtype", [ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2, np.complex64])
def test_ascend_policies_refuse_float8_and_complex(policy, dtype):
    with pytest.raises(InputError, match=f"{policy} policy has no limits for output.*default policy"):
        check(*rounded(dtype=dtype), policy=policy)


@pytest.mark.parametrize("policy", POLICIES)
def test_every_limit_can_be_overridden_or_made_to_warn(policy):
    sides = noisy((64, 64), np.float16, seed=3, size=0.5)
    criteria = check(*sides, policy=policy).tensors[0].criteria
    lax = {criterion.name: 1e9 for criterion in criteria}
    for criterion in (each for each in criteria if each.value):
        lower = {criterion.name: criterion.value / 4}
        assert check(*sides, policy=policy, **lax | lower).verdict == "fail"
        (warned,) = check(*sides, policy=policy, warn=lower, **lax).tensors
        assert warned.verdict == "pass"
        assert [text.split()[4] for text in warned.warnings] == [criterion.name]


def test_tolerances_need_no_golden_and_agree_with_numpy():
    candidate, baseline, golden = noisy((16, 32), np.float32)
    for atol, rtol in ((1e-5, 0), (1e-7, 1e-7), (0, 1e-6), (0, 0)):
        for reference, sides in ((baseline, {"baseline": baseline}), (golden, {"golden": golden})):
            outside = ~np.isclose(candidate.astype(float), reference.astype(float), rtol, atol)
            (tensor,) = parity.check(candidate, **sides, atol=atol, rtol=rtol).tensors
            assert tensor.criteria[0].candidate == outside.sum()
            assert tensor.verdict == ("fail" if outside.any() else "pass")


def test_a_tolerance_can_warn_and_can_allow_a_share():
    candidate, baseline = np.float32([1, 2, 3, 4.5]), np.float32([1, 2, 3, 4])
    assert parity.check(candidate, baseline=baseline, atol=0.1, outside_share=0.25).verdict == "pass"
    (tensor,) = parity.check(candidate, baseline=baseline, atol=0.5, warn={"atol": 0.1}).tensors
    assert (tensor.verdict, len(tensor.warnings)) == ("pass", 1)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"policy": "clasic"}, "did you mean 'classic'"),
        ({"max_re_ratio": 3}, "default policy has no limit 'max_re_ratio'.*rms_ratio"),
        ({"policy": "classic", "atol": 1}, "no limit 'atol'"),
        ({"warn": {"rms": 1}}, "no limit 'rms'"),
        ({"rms_ratio": -1}, "zero or more"),
        ({"rms_ratio": float("nan")}, "zero or more"),
        ({"atol": "1e-3"}, "must be a number"),
        ({"policy": "tolerance"}, "needs atol"),
    ],
)
def test_bad_options_are_refused(options, words):
    with pytest.raises(InputError, match=words):
        check(*rounded(), **options)


@pytest.mark.parametrize("policy", POLICIES)
def test_stored_measures_give_the_verdict_of_the_tensors(policy):
    sound, spoilt, broken = noisy((8, 64), np.float16), rounded(), rounded()
    spoilt[0][3] *= 1.003
    broken[0][0, 0] = np.nan
    sides = [list(side) for side in zip(sound, spoilt, broken, rounded(dtype=np.int8), rounded(0), strict=True)]
    stored = json.loads(json.dumps(check(*sides).to_json(), allow_nan=False))
    assert parity.judge(stored, policy=policy).to_json() == check(*sides, policy=policy).to_json()


def test_what_stored_measures_cannot_tell_is_refused():
    candidate, baseline, golden = rounded()
    result = check(candidate, baseline, golden)
    with pytest.raises(InputError, match="not measured at atol"):
        parity.judge(result, atol=1)
    with pytest.raises(InputError, match="no golden"):
        parity.judge(parity.check(candidate, baseline=baseline, atol=1))
    for damage, words in (({"format": 3}, "format 3"), ({"kind": "x"}, "not a parity"), ({"tensors": [{}]}, "damaged")):
        with pytest.raises(InputError, match=words):
            parity.judge(result.to_json() | damage)


@pytest.mark.parametrize("policy", POLICIES)
def test_an_infinite_limit_turns_its_criterion_off_and_can_still_warn(policy):
    sides = noisy((64, 64), np.float16, seed=3, size=0.5)
    criteria = check(*sides, policy=policy).tensors[0].criteria
    off = {criterion.name: np.inf for criterion in criteria}
    first = criteria[0].name
    (tensor,) = check(*sides, policy=policy, **{first: np.inf}).tensors
    assert tensor.criteria == criteria[1:]
    result = check(*sides, policy=policy, warn={first: 0.01}, **off)
    assert result.verdict == "pass"
    assert f"past its warning level: {first}" in str(result)
