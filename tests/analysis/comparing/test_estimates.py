import csv
import math

import numpy as np
import pytest
import scipy.optimize
import scipy.stats

import steelyard as sy
from steelyard.analysis.comparing.estimates import holm
from steelyard.metrics.confidence import mcnemar, tango

COUNTS = [(0, 0, 20), (0, 3, 50), (12, 26, 872), (5, 0, 5), (40, 41, 100), (900, 1200, 10**6)]


def score_statistic(gains, losses, count, difference):
    """With the nuisance rate found by maximising the likelihood numerically."""

    def misfit(rate):
        cells = [rate + difference, rate, 1 - 2 * rate - difference]
        return -scipy.special.xlogy([gains, losses, count - gains - losses], cells).sum()

    bounds = max(0, -difference), (1 - difference) / 2
    rate = scipy.optimize.minimize_scalar(misfit, bounds=bounds, method="bounded", options={"xatol": 1e-13}).x
    return (gains - losses - count * difference) / math.sqrt(count * (2 * rate + difference - difference**2))


@pytest.mark.parametrize(("gains", "losses", "count"), COUNTS)
def test_tango_ends_where_the_score_test_starts_to_reject(gains, losses, count):
    low, high = tango(gains, losses, count)
    assert score_statistic(gains, losses, count, low) == pytest.approx(1.959964, abs=1e-4)
    assert (
        high == 1
        if gains == count
        else score_statistic(gains, losses, count, high) == pytest.approx(-1.959964, abs=1e-4)
    )


@pytest.mark.parametrize(("gains", "losses", "count"), COUNTS)
def test_mcnemar_is_the_exact_binomial_test(gains, losses, count):
    expected = scipy.stats.binomtest(gains, gains + losses).pvalue if gains + losses else 1
    assert mcnemar(gains, losses) == pytest.approx(expected, rel=1e-10)


def test_holm_leaves_undefined_values_out_of_the_count():
    assert holm([0.25, math.nan, 0.125, 0.1875]) == pytest.approx([0.375, math.nan, 0.375, 0.375], nan_ok=True)


def test_delong_matches_proc_on_asah(shared_data):
    rows = list(csv.DictReader(next((shared_data / "asah").glob("*.csv")).read_text().splitlines()))
    target, ids = [row["outcome"] == "Poor" for row in rows], np.arange(len(rows))
    a, b = (sy.evaluate("auroc", scores=[float(r[k]) for r in rows], target=target, ids=ids) for k in ("s100b", "wfns"))
    found = sy.compare(a, b).metrics["auroc"]
    assert found.p == pytest.approx(0.0271757822291882, rel=1e-12)
    error = (found.interval[1] - found.interval[0]) / 2 / scipy.stats.norm.ppf(0.975)
    assert found.difference / error == pytest.approx(2.20898359144091, rel=1e-12)


def losses_of(a, b, metric="mean", **more):
    return sy.compare(*(sy.evaluate(metric, values=v, ids=np.arange(len(v)), **more) for v in (a, b))).metrics[metric]


@pytest.mark.parametrize(("size", "method"), [(500, "paired bootstrap"), (200_000, "paired block jackknife")])
def test_a_mean_gets_about_students_paired_interval(size, method):
    random = np.random.default_rng(0)
    a = 100 * random.normal(size=size)
    b = a + random.normal(1.5 / math.sqrt(size), size=size)
    found, expected = losses_of(a, b), scipy.stats.ttest_rel(b, a)
    assert found.method == method
    assert np.diff(found.interval) == pytest.approx(np.diff(expected.confidence_interval()), rel=0.12)
    assert scipy.stats.norm.isf(found.p / 2) == pytest.approx(abs(expected.statistic), abs=0.25)


def test_the_interval_reaches_further_into_a_long_tail():
    rises = np.random.default_rng(0).lognormal(0, 1.5, 300)
    found = losses_of(np.zeros(300), rises)
    percentile = scipy.stats.bootstrap((rises,), np.mean, method="BCa", random_state=0).confidence_interval
    assert found.interval[1] > percentile.high
    assert losses_of(rises, np.zeros(300)).interval[0] < -percentile.high


def test_the_jackknife_suits_a_sum_and_keeps_clusters_whole():
    moves = np.random.default_rng(0).normal(size=50_000)
    found = losses_of(np.zeros(200_000), moves.repeat(4), "sum", cluster=np.arange(200_000) // 4)
    assert found.method == "paired block jackknife"
    assert np.diff(found.interval) == pytest.approx(2 * 1.96 * 4 * math.sqrt(len(moves)), rel=0.12)


def test_a_metric_without_totals_is_resampled_like_scipys():
    random = np.random.default_rng(1)
    a = random.normal(size=300)
    b = a + random.normal(size=300)
    options = {"paired": True, "method": "percentile", "n_resamples": 4000, "random_state": 0}
    expected = scipy.stats.bootstrap((a, b), lambda x, y, axis: np.median(y, axis) - np.median(x, axis), **options)
    assert losses_of(a, b, "median").interval == pytest.approx(tuple(expected.confidence_interval), abs=0.04)


def test_copies_in_a_cluster_add_no_certainty():
    random = np.random.default_rng(2)
    right = [random.random(100) < 0.8 for _ in "ab"]

    def width(copies, **more):
        given = {"target": np.ones(100 * copies, bool), "ids": np.arange(100 * copies), **more}
        result = sy.compare(*(sy.evaluate("accuracy", preds=side.repeat(copies), **given) for side in right))
        return np.diff(result.metrics["accuracy"].interval)

    assert width(9, cluster=np.arange(900) // 9) == pytest.approx(width(1), rel=0.15)
