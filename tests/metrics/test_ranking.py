import itertools
import math
from fractions import Fraction

import numpy as np
import pytest
import sklearn.metrics as sk

import steelyard as sy
from steelyard.metrics import MRR, NDCG, ClassScores, PrecisionAtK
from steelyard.testing import check_metric
from tests.metrics.oracles_ranking import candidates, masked

ALL = ["ndcg", "ndcg@2", "mrr", "map", "map@2", "precision@2", "recall@2", "hit_rate@2"]


@pytest.mark.parametrize("target", sorted(set(itertools.permutations([1, 0, 0]))))
def test_three_tied_scores_with_one_positive(target):
    names = ["precision@1", "hit_rate@1", "map", "mrr"]
    report = sy.evaluate(names, scores=[0.5] * 3, target=target, query=[7] * 3)
    assert [report[name] for name in names] == pytest.approx([1 / 3, 1 / 3, 1 / 3, 11 / 18], rel=1e-15)
    assert report["precision@1"] == 1 / 3


def test_a_tie_that_k_cuts_counts_by_its_share():
    # Half of the tie's two relevant candidates are inside, where the precision is (1 + 1) / 3.
    report = sy.evaluate(["map@3"], scores=[[2, 1, 1, 1, 1]], target=[[1, 0, 1, 0, 1]])
    assert report["map@3"] == pytest.approx((1 + 2 / 3) / 3, rel=1e-15)


def test_a_huge_tie_keeps_its_digits():
    size = 200_000
    report = sy.evaluate(["mrr", "hit_rate@1"], scores=np.zeros((1, size)), target=[0])
    assert report["mrr"] == pytest.approx(math.fsum(1 / np.arange(1, size + 1)) / size, rel=1e-12, abs=0)
    assert report["hit_rate@1"] == float(Fraction(1, size))


def test_both_layouts_give_the_same_bits_in_any_order_of_candidates():
    random = np.random.default_rng(0)
    target, scores = random.integers(0, 4, (30, 40)) * random.random((30, 40)), random.integers(0, 9, (30, 40))
    weight, cluster, order = random.random(30), np.arange(30) // 2, random.permutation(1200)
    whole = sy.evaluate(ALL, target=target, scores=scores, weight=weight, cluster=cluster)
    records = []
    for shard in np.array_split(order, 3):
        evaluator, query = sy.Evaluator(ALL), shard // 40
        flat = {"target": target.ravel()[shard], "scores": scores.ravel()[shard], "query": query}
        evaluator.update(**flat, weight=weight[query], cluster=cluster[query])
        records.append(evaluator.record())
    assert dict(sy.score(sy.merge(*records))) == dict(whole)
    halves = {"target": target.reshape(60, 20), "scores": scores.reshape(60, 20), "query": np.arange(60) // 2}
    assert dict(sy.evaluate(ALL, **halves, weight=weight.repeat(2))) == dict(whole)
    intervals = [sy.score(record, ["ndcg"], interval=0.9).intervals for record in (whole.record, sy.merge(*records))]
    assert intervals[0] == intervals[1]


@pytest.mark.parametrize("share", [0.05, 0.7])
def test_long_queries_with_few_or_many_relevant_candidates(share):
    random = np.random.default_rng(0)
    target, scores = (
        random.integers(1, 4, (5, 300)) * (random.random((5, 300)) < share),
        random.integers(0, 60, (5, 300)),
    )
    report = sy.evaluate(["ndcg@50", "map"], target=target, scores=scores)
    assert report["ndcg@50"] == pytest.approx(sk.ndcg_score(target, scores, k=50), rel=1e-12)
    assert report["map"] == pytest.approx(sk.average_precision_score(target > 0, scores, average="samples"), rel=1e-12)


def test_an_index_among_ragged_candidates():
    inputs = {"scores": [[-1, -2], [math.nan], [-3, -2, -1, -4]], "target": [1, -100, 0]}
    assert sy.evaluate(["mrr"], **inputs)["mrr"] == pytest.approx((1 / 2 + 1 / 3) / 2, rel=1e-15)


def test_an_interval_resamples_queries():
    random = np.random.default_rng(0)
    right = random.random(200) < 0.5
    scores = np.where(right[:, None], [3, 2, 1, 0], [0, 1, 2, 3]).ravel()
    flat = {"scores": scores, "target": [1, 0, 0, 0] * 200, "query": np.arange(800) // 4}
    report = sy.evaluate(["precision@1", "hit_rate@1"], interval=0.95, **flat)
    wilson = sy.evaluate(["accuracy"], preds=right, target=np.ones(200, bool), interval=0.95).intervals["accuracy"]
    assert report.intervals["hit_rate@1"] == wilson
    assert report.intervals["precision@1"] == pytest.approx(wilson, abs=0.015)


def test_an_interval_keeps_its_bits():
    report = check_metric("ndcg", interval=0.9, **masked(np.random.default_rng(1), 10))
    assert report.intervals["ndcg"][0] < report["ndcg"] < report.intervals["ndcg"][1]


def test_a_query_with_nothing_relevant():
    inputs = {"scores": [[2, 1], [2, 1], []], "target": [[1, 0], [0, 0], []]}
    report = sy.evaluate({"zero": "mrr", "skip": MRR(empty="skip")}, **inputs)
    assert dict(report) == {"zero": 0.5, "skip": 1}
    assert any("1 of 2 queries have nothing relevant" in warning for warning in report.warnings)
    report = sy.evaluate(ALL, scores=[[2, 1]], target=[[0, 0]])
    assert report.reasons == dict.fromkeys(
        ["ndcg", "ndcg@2", "map", "map@2", "recall@2"], "no query has a relevant candidate"
    )
    assert report["mrr"] == report["precision@2"] == report["hit_rate@2"] == 0


def test_exponential_gain_and_extreme_relevance():
    target, scores = np.array([[3, 0, 0.5, 2]]), np.array([[0.1, 0.4, 0.4, -1e308]])
    expected = sk.ndcg_score(2**target - 1, np.maximum(scores, -1))
    assert sy.evaluate([NDCG(gain="exponential")], target=target, scores=scores)["ndcg"] == pytest.approx(
        expected, 1e-14
    )
    scaled = {sy.evaluate(["ndcg"], target=target * 2.0**power, scores=scores)["ndcg"] for power in (-1070, 0, 1022)}
    assert len(scaled) == 1


def test_scores_are_compared_in_their_own_precision():
    assert sy.evaluate(["mrr"], scores=[[2**60, 2**60 + 1]], target=[[0, 1]])["mrr"] == 1
    assert sy.evaluate(["mrr"], logits=np.float32([[40, 41]]), target=[[False, True]])["mrr"] == 1


def test_a_record_keeps_only_relevant_candidates_and_serves_any_k():
    random = np.random.default_rng(0)
    scores, target = random.random((20, 500)), random.integers(0, 500, 20)
    dense = sy.evaluate(["mrr"], scores=scores, target=np.eye(500)[target]).record
    assert len(dense.rows(MRR().statistic)["above"]) == 20
    classes = sy.evaluate(["accuracy"], scores=scores, target=target, also=[ClassScores()]).record
    expected = sk.top_k_accuracy_score(target, scores, k=100, labels=range(500))
    assert [sy.score(record, ["hit_rate@100"])["hit_rate@100"] for record in (dense, classes)] == [expected] * 2


def test_a_saved_record_rebuilds_its_metrics(tmp_path):
    metrics = [PrecisionAtK(), NDCG(3, gain="exponential", empty="skip"), "recall_at_2"]
    report = sy.evaluate(metrics, **candidates(np.random.default_rng(0), 20))
    report.record.save(tmp_path / "record.parquet")
    assert list(report) == ["precision@10", "ndcg@3", "recall_at_2"]
    assert dict(sy.score(sy.Record.load(tmp_path / "record.parquet"))) == dict(report)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"scores": [1, 2], "target": [0, 1]}, "query="),
        ({"preds": [[1, 2]], "target": [[0, 1]]}, "needs scores="),
        ({"scores": [[1, 2]], "target": [1], "query": [0]}, "one score and one relevance"),
        ({"scores": [[1, 2], [1]], "target": [[1], [0, 1]]}, "1 entries in target and 2"),
        ({"scores": [[1, 2]], "target": [2]}, "target 2 of example 0"),
        ({"scores": [[1, math.nan]], "target": [[0, 1]], "ids": ["q1"]}, "'q1' is NaN"),
        ({"probs": [[1, 2]], "target": [[0, 1]]}, "outside 0 to 1"),
        ({"scores": [[1, 2]], "target": [[-1, 1]]}, "ignore_index=-1"),
        ({"scores": [[1, 2]], "target": [["a", "b"]]}, "not a number"),
        ({"scores": [1, 2], "target": [0, 1], "query": [0, 0], "weight": [1, 2]}, "weight differs"),
        ({"scores": [1, 2], "target": [0, 1], "query": [0, 0], "cluster": [1, 2]}, "cluster differs"),
        ({"scores": [[1, 2]], "target": [[0, 1]], "keep": "totals"}, "needs every row"),
    ],
)
def test_bad_input_is_refused(inputs, message):
    with pytest.raises(sy.InputError, match=message):
        sy.evaluate(["ndcg"], **inputs)


@pytest.mark.parametrize("name", ["ndcg@0", "precision@1.5"])
def test_k_is_a_whole_number_from_one(name):
    with pytest.raises(sy.InputError, match="whole number"):
        sy.Evaluator([name])


@pytest.mark.parametrize(
    "inputs",
    [
        {"scores": [[0.9, 0.5, -np.inf, -np.inf]], "target": [[0, 0, 1, 0]]},
        {"logits": [[0.9, 0.5, -np.inf]], "target": [2]},
        {"scores": [-np.inf, 0.5, -np.inf], "target": [1, 0, 1], "query": ["q"] * 3},
    ],
)
def test_a_candidate_at_minus_infinity_was_not_retrieved(inputs):
    report = sy.evaluate(["recall@10", "precision@10", "hit_rate@10", "map", "mrr", "ndcg"], **inputs)
    assert set(report.values()) == {0}


def test_a_relevant_candidate_that_was_not_retrieved_still_counts_against_the_rest():
    report = sy.evaluate(["recall@10", "map", "mrr", "ndcg"], scores=[[0.9, 0.5, -np.inf]], target=[[0, 1, 1]])
    second = 1 / np.log2(3)
    assert list(report.values()) == pytest.approx([1 / 2, 1 / 4, 1 / 2, second / (1 + second)], rel=1e-15)
