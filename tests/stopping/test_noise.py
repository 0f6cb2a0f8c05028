import json

import numpy as np
import pytest
from scipy.stats import binomtest

import steelyard as sy


def report(right, **options):
    """Of 200 examples, the first `right` are predicted rightly."""
    ids = np.arange(200)
    return sy.evaluate(["accuracy"], preds=(ids < right) * 1, target=np.ones(200, int), ids=ids, **options)


def test_small_gains_add_up_until_they_are_beyond_noise_across_restarts():
    assert binomtest(4, 4).pvalue > 0.05 > binomtest(8, 8).pvalue
    state, improved = None, []
    for right in (100, 102, 104, 108, 110, 50):
        stopper = sy.EarlyStopper("accuracy", patience="3checks", beyond_noise=True)
        if state:
            stopper.load_state_dict(json.loads(state))
        improved.append(stopper.step(report(right)).improved)
        state = json.dumps(stopper.state_dict(), allow_nan=False)
    assert improved == [True, False, False, True, False, False]
    assert stopper.best == 0.55


def test_a_metric_of_your_own_is_compared_when_it_is_the_monitor():
    metric = sy.metrics.PerExample(lambda preds, target: np.abs(preds - target), name="gap", greater_is_better=False)
    stopper, noise = sy.EarlyStopper(metric, patience="3checks", beyond_noise=0.01), np.random.default_rng(0).random(50)
    reports = [sy.evaluate([metric], preds=p, target=np.zeros(50)) for p in (noise, noise[::-1] * 0.99, noise / 2)]
    assert [stopper.step(each).improved for each in reports] == [True, False, True]


@pytest.mark.parametrize("given", [lambda: 0.5, lambda: report(100, keep="totals")])
def test_what_has_no_examples_is_refused_at_the_first_step(given):
    with pytest.raises(sy.InputError, match="keep='rows'"):
        sy.EarlyStopper("accuracy", beyond_noise=True).step(given(), epoch=1)


@pytest.mark.parametrize(("examples", "is_gain"), [(50, True), (4, False)])
def test_the_same_gain_on_every_example_is_judged_by_the_sign_test(examples, is_gain):
    stopper, errors = sy.EarlyStopper("mae", patience="3checks", beyond_noise=True), np.arange(2.0, examples + 2)
    before, after = (sy.evaluate(["mae"], preds=errors - gain, target=np.zeros(examples)) for gain in (0, 1))
    assert [stopper.step(before).improved, stopper.step(after).improved] == [True, is_gain]
    assert sy.compare(before, after).metrics["mae"].p == pytest.approx(binomtest(examples, examples).pvalue)
