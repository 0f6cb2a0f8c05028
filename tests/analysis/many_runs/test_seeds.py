import json

import numpy as np
import pytest
from scipy import stats

import steelyard as sy
from tests.analysis.many_runs.recipes import draw_runs, runs_of_values, saved


def test_where_only_seeds_vary_the_interval_is_welchs():
    a, b = [0.3, 1.1, 0.8, 0.2], [1.9, 1.2, 2.6, 1.4]
    runs = runs_of_values(np.add.outer([*a, *b], np.random.default_rng(0).normal(size=50_000)))
    change = sy.compare(runs[:4], runs[4:]).metrics["mean"]
    welch = stats.ttest_ind(b, a, equal_var=False)
    assert change.interval == pytest.approx(welch.confidence_interval(), rel=1e-3)
    assert change.p == pytest.approx(welch.pvalue, rel=2e-3)
    assert change.seeds.share_of_seeds > 0.999
    assert change.seeds.more == "seeds"


def test_where_only_examples_vary_the_interval_is_students_paired_one():
    a, b = np.random.default_rng(0).normal(size=(2, 400))
    runs = runs_of_values([a, a, a, b, b, b])
    change = sy.compare(runs[:3], runs[3:], confidence=0.9).metrics["mean"]
    assert change.interval == pytest.approx(stats.ttest_rel(b, a).confidence_interval(0.9), abs=5e-4)
    assert (change.seeds.share_of_examples, change.seeds.more) == (pytest.approx(1), "examples")


def test_equal_recipes_are_seldom_called_different():
    random, different = np.random.default_rng(1), 0
    for trial in range(100):
        runs = draw_runs(1.1 + 0.07 * random.normal(size=10), 2000, seed=trial)
        different += sy.compare(runs[:5], runs[5:]).metrics["accuracy"].p < 0.05
    assert different <= 5


@pytest.mark.parametrize(("shift", "verdict"), [(0.3, "pass"), (-0.5, "fail"), (-0.03, "inconclusive")])
def test_a_margin_gives_a_verdict_on_the_recipes(shift, verdict):
    seeds = np.array([1.0, 1.1, 1.2])
    runs = draw_runs([*seeds, *(seeds + shift)], metrics=["accuracy", "f1"])
    result = sy.compare(runs[:3], runs[3:], margin={"accuracy": 0.02})
    assert result.verdict == verdict
    assert result.metrics["f1"].b == pytest.approx(np.mean([run["f1"] for run in runs[3:]]), abs=1e-15)
    assert ("seeds a side would settle it" in repr(result)) == (verdict == "inconclusive")
    assert "by seeds" in sy.page(result).html


def test_the_seeds_said_to_be_needed_settle_it():
    examples = np.random.default_rng(0).normal(size=5000)

    def compared(count):
        seeds = stats.zscore(np.arange(count), ddof=1)
        runs = runs_of_values(np.add.outer([*seeds, *(seeds + 1)], examples))
        return sy.compare(runs[:count], runs[count:]).metrics["mean"]

    seeds = compared(3).seeds
    assert seeds.examples_needed is None
    assert compared(seeds.runs_needed).p < 0.05 < compared(seeds.runs_needed - 1).p


def test_the_order_of_the_examples_and_of_the_runs_does_not_matter():
    runs = draw_runs([1, 1.1, 1.2, 1.3], 300, ["f1"])
    shuffled = [run.record.take(np.random.default_rng(at).permutation(300)) for at, run in enumerate(runs)]
    assert sy.compare(runs[:2], runs[2:]).to_json() == sy.compare(shuffled[:2], shuffled[2:]).to_json()


def test_lists_of_one_are_a_plain_comparison_and_a_lone_run_borrows_the_others_spread():
    a, *b = draw_runs([1.1, 1.0, 1.1, 1.2])
    assert sy.compare([a], [b[0]]).to_json() == sy.compare(a, b[0]).to_json()
    with pytest.warns(sy.SteelyardWarning, match="a has one run"):
        low, high = sy.compare(a, b).metrics["accuracy"].interval
    assert high - low >= 2 * stats.t.isf(0.025, 2) * np.std([run["accuracy"] for run in b], ddof=1) * (4 / 3) ** 0.5


def test_a_seed_that_diverged_is_named_and_nothing_passes():
    table = np.random.default_rng(0).normal(size=(4, 400))
    table[3, 7] = np.inf
    runs = runs_of_values(table)
    result = sy.compare(runs[:2], runs[2:], margin=5, lower_is_better="mean")
    assert (result.verdict, result.metrics["mean"].reason) == ("fail", "it has no finite value in b[1]")


def test_recipes_that_cannot_be_compared_are_refused():
    runs, [other] = draw_runs([1, 1, 1]), draw_runs([1], seed=1)
    with pytest.raises(sy.InputError, match=r"with a\[0\] as a and b\[1\] as b: .* different data"):
        sy.compare(runs[:2], [runs[2], other])
    with pytest.raises(sy.InputError, match="a has one run twice"):
        sy.compare([runs[0], runs[0].record], runs[1:])
    with pytest.raises(sy.InputError, match="b has no runs"):
        sy.compare(runs, [])


def test_the_command_takes_runs_joined_with_commas(steelyard, tmp_path):
    runs = draw_runs([1.0, 1.1, 0.4, 0.5])
    saved(runs, tmp_path, ["a1", "a2", "b1", "b2"])
    done = steelyard("compare", "a1,a2", "b1,b2", "--margin", "0.01", "--json", "--out", "out", cwd=tmp_path)
    [result] = json.loads(done.stdout)["sets"].values()
    assert (done.returncode, result) == (1, sy.compare(runs[:2], runs[2:], margin=0.01).to_json())
    assert sy.page(tmp_path / "out").html == (tmp_path / "out" / "report.html").read_text()
    assert steelyard("compare", "a*", "b*", "--margin", "0.01", "--json", cwd=tmp_path).stdout == done.stdout
    assert "names one run twice" in steelyard("compare", "a1,./a1", "b1,b2", cwd=tmp_path).stderr


def test_seeds_that_change_nothing_are_no_further_evidence():
    def copies(count):
        return [draw_runs([1.1], examples=100)[0] for _ in range(count)]

    few, many = (sy.compare(copies(count), copies(count), margin=0.02) for count in (2, 10))
    # A loss of two points leaves 100 examples unchanged 13% of the time.
    assert (few.verdict, many.verdict) == ("inconclusive", "inconclusive")
    assert many.metrics["accuracy"].interval == pytest.approx(few.metrics["accuracy"].interval)


def test_an_interval_stays_within_the_differences_that_are_possible():
    runs = [sy.evaluate(["accuracy"], preds=preds, target=[1, 1], ids=[0, 1]) for preds in ([0, 1], [1, 0]) * 2]
    assert sy.compare(runs[::2], runs[1::2]).metrics["accuracy"].interval == (-1, 1)
