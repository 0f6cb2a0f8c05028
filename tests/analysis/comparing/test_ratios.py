import math

import numpy as np
import pytest

import steelyard as sy

ADDED_LOSS, SPREAD = 0.3, 0.5


def perplexities(seed, documents, noise):
    """Documents that differ much in how hard they are, on each of which b loses about as much."""
    random = np.random.default_rng(seed)
    old = random.normal(4, SPREAD, documents)
    new = old + random.normal(ADDED_LOSS, noise, documents)
    fields = {"tokens": np.full(documents, 50), "ids": np.arange(documents)}
    a, b = (sy.evaluate(["perplexity"], values=50 * loss, **fields) for loss in (old, new))
    return sy.compare(a, b).metrics["perplexity"]


def test_the_difference_and_the_ratio_agree_about_no_change():
    found = [perplexities(seed, 8, 0.25) for seed in range(12)]
    worse = [each.interval[0] > 0 for each in found]
    assert worse == [each.ratio_interval[0] > 1 for each in found]
    assert set(worse) == {True, False}


def test_the_interval_of_the_difference_allows_for_how_hard_the_text_is():
    """The ratio is all but certain here, so the difference is as uncertain as the baseline's perplexity."""
    found = perplexities(0, 100, 0.001)
    reach = 1.98 * SPREAD / math.sqrt(100)
    low, high = np.log(np.divide(found.interval, found.difference))
    assert high == pytest.approx(reach, rel=0.15)
    assert -1.5 * reach < low < -reach  # This end also allows for unseen documents on which b is the better.
