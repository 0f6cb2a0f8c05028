"""Exact sums against Python's fractions."""

import math
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import steelyard as sy
from steelyard.record.exact import root, total, totals_by

FLOATS = st.floats(allow_nan=False, allow_infinity=False)


@settings(max_examples=200)
@given(st.integers(1, 3).flatmap(lambda n: st.lists(st.tuples(*[FLOATS] * n), min_size=1, max_size=20)))
def test_sums_of_products_are_exact_over_the_whole_range_of_float64(rows):
    exact = sum(math.prod(map(Fraction, row)) for row in rows)
    assert total(*np.array(rows).T) == exact
    assert total(*np.pad(rows, ((0, 300), (0, 0))).T) == exact  # a few values are added in another way


@pytest.mark.parametrize("factors", [1, 2, 3])
def test_carries_out_of_a_full_bin_are_kept(factors):
    value, count = math.nextafter(2, 0), 100_000
    assert total(*[np.full(count, value)] * factors) == count * Fraction(value) ** factors


@given(st.lists(st.tuples(st.integers(-(2**63), 2**63 - 1), st.integers(-(2**63), 2**63 - 1)), min_size=1))
def test_integers_too_large_for_float64_keep_every_digit(rows):
    assert total(*np.array(rows).T) == sum(a * b for a, b in rows)


@given(st.lists(st.tuples(st.integers(0, 3), st.floats(0, allow_infinity=False)), min_size=1))
def test_sums_by_key_are_exact(rows):
    keys, values = zip(*rows, strict=True)
    expected = [sum(Fraction(value) for key, value in rows if key == wanted) for wanted in range(4)]
    assert totals_by(np.array(keys), 4, np.array(values)) == expected


@given(st.floats(0, allow_infinity=False))
def test_a_root_is_exact_where_the_square_would_overflow_or_vanish(value):
    assert root(Fraction(value) ** 2) == value


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32, np.float64, np.int8])
def test_exact_sum_rounds_once_in_any_dtype(dtype):
    values = np.random.default_rng(0).normal(0, 30, 70_001).clip(-120, 120).astype(dtype)
    assert sy.exact_sum(values) == math.fsum(values.astype(np.float64))


def test_infinities_and_overflow():
    assert sy.exact_sum([1e308, 1e308, -1e308]) == 1e308
    assert sy.exact_sum([-1e308, -1e308]) == sy.exact_sum([1, -math.inf]) == -math.inf
    assert math.isnan(sy.exact_sum([math.inf, -math.inf]))
    assert math.isnan(sy.exact_sum([1, math.nan]))
    assert total(np.array([math.inf, 2]), np.array([0, 3])) == 6
