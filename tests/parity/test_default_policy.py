"""Cases on which other rules go wrong, and a small part of the calibration."""

from collections import Counter

import ml_dtypes
import numpy as np
import pytest

from benchmarks.parity_cases.layers import LAYERS
from benchmarks.parity_cases.machines import blocks, in_order, pairwise, truncate
from benchmarks.parity_cases.trials import trials
from tests.parity.samples import noisy, rounded
from tests.parity.test_measuring import LARGE, check

BFLOAT16 = ml_dtypes.bfloat16
ONES = np.ones(100)


@pytest.mark.parametrize(
    ("candidate", "baseline", "golden", "dtype", "verdict"),
    [
        pytest.param([2], [0], [2], BFLOAT16, "pass", id="better than the baseline"),
        pytest.param([1], [1 + 2**-10], [1 + 2**-10 - 2**-20], np.float16, "pass", id="near-exact baseline"),
        pytest.param(ONES, ONES + 2**-10, ONES + 2**-10 - 2**-20, np.float16, "pass", id="the same step, repeated"),
        pytest.param([1 + 2**-10], [1], [1], np.float16, "pass", id="one element one step off"),
        pytest.param([1.1], [1], [1], BFLOAT16, "fail", id="one element a tenth off"),
        pytest.param([0] * 1024, [1 / 1024] * 1024, [1 / 1024] * 1024, np.float16, "fail", id="small outputs"),
        pytest.param(2 * ONES, ONES, ONES, np.float16, "fail", id="right direction, wrong size"),
        pytest.param([0, *ONES[1:]], ONES, ONES, np.float16, "fail", id="one of them zero"),
        pytest.param([0, *ONES[1:]], ONES, ONES, ml_dtypes.float8_e5m2, "fail", id="one of them zero, in float8"),
        pytest.param(ONES / 1000, 0 * ONES, 0 * ONES, np.float16, "fail", id="zero golden"),
        pytest.param(3 * ONES, 3 * ONES, ONES, np.float16, "pass", id="equal to the baseline"),
    ],
)
def test_cases(candidate, baseline, golden, dtype, verdict):
    assert check(np.array(candidate, dtype), np.array(baseline, dtype), np.array(golden, float)).verdict == verdict


def terms(dtype, positive, length, seed=0):
    random = np.random.default_rng(seed)
    draw = random.random if positive else random.standard_normal
    a, b = (draw((length, 32)).astype(dtype).astype(np.float32) for _ in range(2))
    return a[:, :, None] * b[:, None, :], a.astype(float).T @ b.astype(float)


@pytest.mark.parametrize("positive", [True, False])
@pytest.mark.parametrize("length", [256, 8192])
def test_float32_sums_in_order_pass_against_a_pairwise_baseline(positive, length):
    products, golden = terms(np.float32, positive, length)
    assert check(in_order(products), pairwise(products), golden).verdict == "pass"


@pytest.mark.parametrize("positive", [True, False])
@pytest.mark.parametrize("dtype", [np.float16, BFLOAT16])
def test_split_sums_pass_and_a_narrow_accumulator_between_blocks_fails(positive, dtype):
    products, golden = terms(dtype, positive, 256)
    baseline = pairwise(products).astype(dtype)
    assert check(in_order(blocks(products, 128).astype(dtype)), baseline, golden).verdict == "pass"
    assert check(in_order(blocks(products, 32).astype(dtype)), baseline, golden).verdict == "fail"


@pytest.mark.parametrize("dtype", [np.float16, BFLOAT16, np.float32, ml_dtypes.float8_e4m3fn])
def test_truncation_fails(dtype):
    _, baseline, golden = rounded(dtype=dtype)
    assert check(truncate(golden, dtype), baseline, golden).verdict == "fail"


def test_a_single_bfloat16_output_a_tenth_off_is_nearly_always_caught():
    _, baseline, golden = rounded(dtype=BFLOAT16)
    caught = 0
    for position in range(300):
        candidate = baseline.copy()
        candidate.flat[position] *= 1.1
        caught += check(candidate, baseline, golden).verdict == "fail"
    assert caught >= 294


def test_a_fault_in_a_small_row_is_not_hidden_by_large_ones():
    scale = np.logspace(-4, 3, 32)[:, None]
    candidate, baseline, golden = (side * scale for side in noisy((32, 64), BFLOAT16))
    candidate, baseline = candidate.astype(BFLOAT16), baseline.astype(BFLOAT16)
    assert check(candidate, baseline, golden).verdict == "pass"
    candidate[0] = 0
    assert check(candidate, baseline, golden).verdict == "fail"


@pytest.mark.parametrize("shape", [(32, 64), LARGE])
@pytest.mark.parametrize("mask", [-1e4, "lowest", -np.inf])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_mask_hides_no_error(shape, mask, dtype):
    sides = noisy(shape, dtype)
    for side in sides:
        side[np.triu_indices(shape[0], 1, shape[1])] = np.finfo(dtype).min if mask == "lowest" else mask
    assert check(*sides).verdict == "pass"
    for place, error in (((30, 5), 1e-4), ((2, 1), 0.1)):
        wrong = sides[0].copy()
        wrong[place] += error
        assert check(wrong, *sides[1:]).verdict == "fail"


def test_a_row_that_cancels_to_zero_is_held_to_the_scale_of_the_others():
    candidate, baseline, golden = noisy((32, 64), np.float32)
    golden[0] = baseline[0] = 0
    golden[1] *= 1e-17
    baseline[1] = golden[1]
    candidate[:2] = 1e-7
    assert check(candidate, baseline, golden).verdict == "pass"
    candidate[0] = 1e-3
    assert check(candidate, baseline, golden).verdict == "fail"


@pytest.mark.parametrize(
    ("dtype", "powers"), [(np.float16, (-6, 8)), (BFLOAT16, (-90, 90)), (np.float32, (-90, -20, 90))]
)
def test_scaling_by_a_power_of_two_changes_no_verdict(dtype, powers):
    seen = set()
    for seed in range(30):
        random = np.random.default_rng(seed)
        golden = random.uniform(0.1, 4, (8, 40)) * random.choice([-1, 1], (8, 40))
        noise = float(ml_dtypes.finfo(dtype).eps) * 2 ** (seed / 3 - 3) * random.standard_normal((8, 40))
        sides = (golden * (1 + noise)).astype(dtype), golden.astype(dtype), golden
        (expected,) = check(*sides).tensors
        seen.add(expected.verdict)
        for power in powers:
            (scaled,) = check(*((side.astype(float) * 2.0**power).astype(side.dtype) for side in sides)).tensors
            assert (scaled.verdict, scaled.criteria) == (expected.verdict, expected.criteria)
    assert seen == {"pass", "fail"}


def test_calibration_on_common_layers():
    counts = Counter((trial.kind, check(*sides).verdict) for trial, *sides in trials(LAYERS, [0], sizes=[(32, 128)]))
    assert counts["sound", "pass"] > 1000
    assert counts["sound", "fail"] + counts["sound", "inconclusive"] <= 0.002 * counts["sound", "pass"]
    assert counts["fault", "fail"] >= 0.98 * (counts["fault", "fail"] + counts["fault", "pass"]) > 1000
