"""The measures against plain float64 arithmetic."""

import dataclasses
import json
import tracemalloc

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from steelyard import parity
from steelyard.parity.measuring import agreeing, chunks
from tests.parity.samples import FLOATS, noisy, rounded

LARGE = (700, 800)  # several chunks, and float32 arithmetic
FLOORS = {"float16": 2**-11, "bfloat16": 2**-8, "float32": 2**-14, "float64": 2**-14}


def check(candidate, baseline, golden, **options):
    return parity.check(candidate, baseline=baseline, golden=golden, **options)


def transcribed(values, golden):
    info, x, g = ml_dtypes.finfo(values.dtype), values.astype(np.float64), golden.astype(np.float64)
    error = np.abs(x - g)
    relative, large = error / (np.abs(g) + 1e-7), np.abs(g) >= FLOORS[values.dtype.name]
    ulps = error / (float(info.eps) * 2.0 ** np.floor(np.log2(np.maximum(np.abs(g), float(info.smallest_normal)))))
    return {
        "max_relative": relative.max(),
        "mean_relative": relative.mean(),
        "rmse": np.sqrt(np.mean(error**2)),
        "balance": np.mean((x - g) / np.maximum(np.abs(g), 1)),
        "large_max_relative": relative[large].max(),
        "large_mean_relative": relative[large].mean(),
        "large_rmse": np.sqrt(np.mean(error[large] ** 2)),
        "small_wrong": np.sum(error[~large] > (2**-16 if values.itemsize == 2 else 2**-30)),
        "max_absolute": error.max(),
        "max_ulps": ulps.max(),
        "mean_ulps": ulps.mean(),
        "cosine": np.sum(x * g) / np.sqrt(np.sum(x * x) * np.sum(g * g)),
    }


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("shape", [(1,), (37, 5), LARGE, (600_001,)])
@pytest.mark.parametrize("golden_dtype", [np.float32, np.float64])
def test_measures_agree_with_float64_to_five_digits(dtype, shape, golden_dtype):
    candidate, baseline, golden = noisy(shape, dtype)
    golden = golden.astype(golden_dtype)
    measures = check(candidate, baseline, golden).tensors[0].measures
    for errors, values in ((measures.candidate, candidate), (measures.baseline, baseline)):
        expected = transcribed(values, golden)
        assert {key: getattr(errors, key) for key in expected} == pytest.approx(expected, rel=1e-5, abs=0)


@pytest.mark.parametrize(("dtype", "size"), [(ml_dtypes.bfloat16, 1e30), (np.float32, 1e30), (np.float32, 1e-28)])
def test_values_whose_squares_leave_float32_are_measured_right(dtype, size):
    candidate, baseline, golden = noisy(LARGE, dtype, size=size)
    errors = check(candidate, baseline, golden).tensors[0].measures.candidate
    assert errors.rmse == pytest.approx(np.sqrt(np.mean((candidate.astype(float) - golden) ** 2)), rel=1e-5, abs=0)


@pytest.mark.parametrize("size", [1e250, 1e-250])
def test_values_whose_squares_leave_float64_are_judged(size):
    candidate, baseline, golden = noisy((8, 64), np.float64, size=size)
    assert check(candidate, baseline, golden).verdict == "pass"
    assert check(candidate * (1 + 1e-9), baseline, golden).verdict == "fail"


def test_a_huge_mask_beside_tiny_values_adds_no_error():
    candidate, baseline, golden = sides = noisy((8, 64), np.float64, size=1e-250)
    for side in sides:
        side[:, :9] = np.finfo(np.float64).min
    assert parity.judge(check(*sides).to_json()).verdict == "pass"
    candidate[-1, -1] *= 1 + 1e-9
    assert check(candidate, baseline, golden).verdict == "fail"


@pytest.mark.parametrize("shape", [(40, 64), LARGE])
def test_units_and_their_histogram_follow_the_definition(shape):
    candidate, baseline, golden = rounded(shape)
    golden *= 2.0 ** np.arange(-6, 4).repeat(shape[0] // 10)[:, None]
    candidate, baseline = (golden * 1.002).astype(np.float16), golden.astype(np.float16)
    unit = 2**-11 * (np.abs(golden) + np.sqrt(np.mean(golden**2, 1, keepdims=True)))
    units = (candidate - golden) * np.sign(golden) / unit
    result = check(candidate, baseline, golden)
    errors = result.tensors[0].measures.candidate
    expected = (np.sqrt(np.mean(units**2)), np.abs(units).max(), units.mean())
    assert (errors.rms_units, errors.max_units, errors.bias_units) == pytest.approx(expected, rel=1e-5)
    counts = np.histogram(np.abs(units), [0, *result.to_json()["histogram_edges"], np.inf])[0]
    assert errors.histogram == pytest.approx(counts, abs=2)
    worst = np.argsort(-np.abs(units), axis=None)[:5]
    assert [element.index for element in result.tensors[0].measures.worst] == [
        np.unravel_index(i, shape) for i in worst
    ]


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_every_16_bit_value_is_read_exactly(dtype):
    values = np.tile(np.arange(1 << 16, dtype=np.uint16).view(dtype), 4)
    with np.errstate(invalid="ignore"):
        golden = values.astype(np.float32)
    for chosen in (np.abs(golden) < 1e5, np.full(len(values), True)):
        measures = check(values[chosen], values[chosen], golden[chosen]).tensors[0].measures
        assert (measures.candidate.max_absolute, measures.findings) == (0, {})
        assert measures.judged == np.isfinite(golden[chosen]).sum()


@pytest.mark.parametrize("length", [500_000, 600_000, 1_100_000])
def test_a_small_row_counts_as_much_however_long_it_is(length):
    golden = np.random.default_rng(0).standard_normal((3, length), np.float32) * np.float32([[100], [0.1], [0]])
    golden[0, : chunks.CHUNK] /= 10
    baseline = golden.astype(np.float16)
    candidate = baseline.copy()
    candidate[2, 5] = 1e-6  # a row of zeros has the scale of the others
    assert check(candidate, baseline, golden).verdict == "pass"
    candidate[1, 1000:1100] += 0.001
    (tensor,) = check(candidate, baseline, golden).tensors
    assert tensor.verdict == "fail"
    assert tensor.measures.worst[0].index[0] == 1


def test_the_stand_in_baseline_is_the_rounded_golden():
    for shape in ((5, 7), LARGE):
        candidate, baseline, golden = rounded(shape)
        alone = parity.check(candidate, golden=golden).tensors[0].measures
        assert alone.baseline == check(candidate, baseline, golden).tensors[0].measures.baseline


def test_sides_differ_even_where_their_errors_round_to_the_same():
    candidate, baseline, golden = rounded(LARGE)
    assert check(candidate, baseline, golden).tensors[0].measures.equals_baseline
    candidate[-1, -1], baseline[-1, -1], golden[-1, -1] = 1e-5, 2e-5, 1e4
    assert not check(candidate, baseline, golden).tensors[0].measures.equals_baseline


def assert_same_measures(found, expected, rel, absolute=1e-12):
    for field in dataclasses.fields(expected):
        ours, theirs = getattr(found, field.name), getattr(expected, field.name)
        is_numeric = isinstance(theirs, float) or dataclasses.is_dataclass(theirs)
        if dataclasses.is_dataclass(theirs):
            assert ours.histogram == theirs.histogram
            ours, theirs = (vars(errors) | {"histogram": 0} for errors in (ours, theirs))
        assert ours == (pytest.approx(theirs, rel, absolute) if is_numeric else theirs), field.name


@pytest.mark.parametrize(
    ("dtype", "shape"),
    [(np.float16, LARGE), (ml_dtypes.bfloat16, (1101, 131)), (np.float16, (33, 4100)), (np.float16, (600_001,))],
)
@pytest.mark.parametrize("spoilt", [0.0, 3.0, np.nan])
def test_sides_that_mostly_agree_get_the_measures_of_the_general_pass(monkeypatch, dtype, shape, spoilt):
    random = np.random.default_rng(0)
    golden = random.standard_normal(shape, np.float32)
    candidate, baseline = ((golden + 1e-6 * random.standard_normal(shape)).astype(dtype) for _ in range(2))
    candidate.flat[-1] += spoilt
    candidate[20] = baseline[20] = golden[20] = 0
    found = check(candidate, baseline, golden).tensors[0].measures
    measure = agreeing.measure

    def general(sides, *options):
        """Ask for every element's units, which only the general pass gives."""
        return measure(sides, *options[:-1], (*options[-1][:-1], np.empty(len(sides[0]))))

    monkeypatch.setattr(agreeing, "measure", general)
    expected = check(candidate, baseline, golden).tensors[0].measures
    assert_same_measures(found, expected, rel=1e-4, absolute=1e-8)
    if not np.isnan(spoilt):
        assert found != expected  # the last digits show that the sums were taken in another way


def test_threads_and_strides_change_no_bit():
    sides = noisy((4, 700, 601), np.float16)
    sides[0][1, 5, 7] = 9
    expected = json.dumps(check(*sides, threads=1).to_json())
    assert json.dumps(check(*sides, threads=3).to_json()) == expected
    assert json.dumps(check(*map(np.asfortranarray, sides), threads=2).to_json()) == expected
    assert json.dumps(check(*(side.astype(side.dtype.newbyteorder()) for side in sides)).to_json()) == expected


@given(st.permutations(range(3)), st.integers(0, 59), st.integers(1, 60))
def test_any_piece_of_a_strided_array_is_read_in_order(axes, start, length):
    array = np.arange(120).reshape(3, 4, 10)[::-1, :, ::2].transpose(axes)
    stop = min(start + length, 60)
    assert chunks.read(array, start, stop).tolist() == array.ravel()[start:stop].tolist()


def test_memory_does_not_grow_with_the_tensor():
    row = rounded((4096,))
    check(*rounded(LARGE))
    tracemalloc.start()
    try:
        assert check(*(np.broadcast_to(side, (4096, 4096)) for side in row), threads=1).verdict == "pass"
        assert tracemalloc.get_traced_memory()[1] < 16e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("shape", "place", "words"),
    [
        ((32, 64), np.s_[7], "all in row 7"),
        ((32, 64), np.s_[:, 20], "all in column 20"),
        ((32, 64), np.s_[:, 60:], "all in columns 60 to 63 (the tail)"),
        ((32, 64), np.s_[-1, -5:], "in the tail: the last 5 elements"),
        ((1000,), np.s_[-8:], "in the tail: the last 8 elements"),
        ((4, 8, 64), np.s_[2], "all in axis 0 position 2"),
        ((2, 4, 8, 64), np.s_[0, 2, 1, :5], "5 errors stand out, all in row 1 of [0, 2]"),
        ((2, 4, 8, 64), np.s_[0, 2, 1:3], "all in rows 1 to 2"),
        ((2, 4, 8, 64), np.s_[:, :, 0], "all in row 0"),
        ((100, 32), np.s_[32:], "none in rows 0 to 31"),
        ((32, 64), np.s_[:, :56], "none in columns 56 to 63"),
        (LARGE, np.s_[:, 3], "700 errors stand out, all in column 3"),
    ],
)
def test_clusters_are_found(shape, place, words):
    candidate, baseline, golden = rounded(shape)
    candidate[place] += 1
    (found,) = check(candidate, baseline, golden).tensors[0].measures.clusters
    assert found.endswith(words)


def test_scattered_errors_make_no_cluster():
    for seed in range(20):
        candidate, baseline, golden = rounded()
        candidate.flat[np.random.default_rng(seed).choice(candidate.size, 2 + 5 * seed)] += 1
        assert check(candidate, baseline, golden).tensors[0].measures.clusters == ()


def test_values_that_are_not_finite_and_the_largest_of_many_errors_are_placed():
    candidate, baseline, golden = rounded()
    candidate[0] = np.nan
    assert check(candidate, baseline, golden).tensors[0].measures.clusters == (
        "64 values are not finite, all in row 0",
    )
    candidate = baseline + np.float16(0.02)
    candidate[-4:] += 3
    (found,) = check(candidate, baseline, golden).tensors[0].measures.clusters
    assert found.endswith("stand out most, all in rows 28 to 31 (the tail)")


def test_rows_that_err_by_chance_leave_no_gap_to_speak_of():
    candidate, baseline, golden = rounded((16, 256))
    candidate[[0, 1, 3, 4, 6, 8, 9, 11, 13]] += 1
    assert check(candidate, baseline, golden).tensors[0].measures.clusters == ()
