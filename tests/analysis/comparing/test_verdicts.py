"""What a verdict needs before it may say pass, and what it must still pass."""

import dataclasses

import numpy as np
import pytest

import steelyard as sy


def sides(metrics, kind, a, b, *, ids=True, **more):
    more |= {"ids": np.arange(len(a))} if ids else {}
    return [sy.evaluate(metrics, **{kind: side}, **more) for side in (a, b)]


def without_hashes(report):
    """The record as version 0.1 made it."""
    record = report.record
    lacking = {"prediction_hash", *([] if record.has_ids else ["target_hash"])} & {*record.table.column_names}
    return dataclasses.replace(record, table=record.table.drop_columns(list(lacking)))


def only(result):
    (metric,) = result.metrics.values()
    return metric


FELL = np.arange(400) < 232, np.arange(400) < 132


def test_an_aggregate_is_compared_but_gets_no_verdict_until_it_has_a_direction():
    a, b = sides("mean", "values", *FELL)
    assert (only(sy.compare(a, b)).difference, only(sy.compare(a, b)).greater_is_better) == (pytest.approx(-0.25), None)
    with pytest.raises(sy.InputError, match="higher_is_better='mean' or lower_is_better='mean'"):
        sy.compare(a, b, margin=0.01)
    assert sy.compare(a, b, margin=0.01, higher_is_better=["mean"]).verdict == "fail"
    assert sy.compare(a, b, margin=0.01, lower_is_better="mean").verdict == "pass"
    with pytest.raises(sy.InputError, match="did you mean 'mean'"):
        sy.compare(a, b, higher_is_better=["maen"])


def test_either_record_or_the_name_gives_the_direction_and_they_must_agree():
    up, down, none = (sy.metrics.Mean(greater_is_better=way) for way in (True, False, None))
    for ours, theirs in [(up, none), (none, up)]:
        result = sy.compare(
            sides({"m": ours}, "values", *FELL)[0], sides({"m": theirs}, "values", *FELL)[1], margin=0.01
        )
        assert (result.verdict, result.warnings) == ("fail", ())
    assert sy.compare(*sides({"accuracy": "mean"}, "values", *FELL), margin=0.01).verdict == "fail"
    a, b = sides({"m": up}, "values", *FELL)[0], sides({"m": down}, "values", *FELL)[1]
    with pytest.raises(sy.InputError, match="a says that higher is better and b that lower is"):
        sy.compare(a, b)
    with pytest.raises(sy.InputError, match="for m, higher is better"):
        sy.compare(a, a, lower_is_better=["m"])


def test_each_value_of_a_users_metric_can_have_its_own_direction():
    own = sy.metrics.PerExample(lambda values: {"foo": values, "bar": 1 - values}, name="own")
    a, b = sides([own], "values", *(side * 1.0 for side in FELL))
    result = sy.compare(a, b, [own], margin=0.01, higher_is_better=["foo"], lower_is_better=["bar"])
    assert [each.verdict for each in result.metrics.values()] == ["fail", "fail"]


@pytest.mark.parametrize(
    ("option", "word"), [("higher_is_better", "higher"), ("lower_is_better", "lower"), (None, "not stated")]
)
def test_every_table_shows_which_way_is_better(option, word):
    a, b = sides("mean", "values", *FELL, groups={"half": np.arange(400) % 2})
    result = sy.compare(a, b, **{option: ["mean"]} if option else {})
    assert f"mean    {word}" in repr(result)
    assert f"<td>{word}</td>" in result._repr_html_()
    assert sy.page(result).html.count(f">{word}<") == 3  # the metric, and its two slices
    stored = result.to_json()
    ways = {each["greater_is_better"] for each in (stored["metrics"]["mean"], *stored["slices"])}
    assert ways == {{"higher": True, "lower": False}.get(word)}


@pytest.mark.parametrize("metric", ["exact_match", "wer"])
def test_a_loss_on_every_example_fails_and_a_gain_passes(metric):
    answers = [f"answer {at}" for at in range(2000)]
    right, empty = sides(metric, "preds", answers, [""] * 2000, target=answers)
    assert (sy.compare(right, empty, margin=0.01).verdict, sy.compare(empty, right, margin=0.01).verdict) == (
        "fail",
        "pass",
    )
    assert sy.compare(right.record.take([0, 1]), empty.record.take([0, 1]), margin=0.01).verdict == "inconclusive"


@pytest.mark.parametrize("ids", [True, False])
@pytest.mark.parametrize("metric", ["exact_match", "wer", "answer_f1"])
def test_changed_texts_are_listed_and_never_called_identical(metric, ids):
    old, new = [f"foo {at % 9 * 'x '}" for at in range(500)], [f"foo {at % 9 * 'x '}" for at in range(500)]
    new[3], new[8] = new[3].replace("foo", "bar"), new[8].replace("foo", "bar")
    a, b = sides(metric, "preds", old, new, target=["x x baz"] * 500, ids=ids)
    result = sy.compare(a, b, margin=0.01)
    assert (result.verdict, result.flips, result.changes.ids.tolist()) == ("pass", 2, [3, 8])
    assert "identical" not in repr(result)
    assert "2 of 500 examples changed prediction" in repr(result)
    same = sy.compare(a, a, margin=0.01)
    assert (same.verdict, same.flips, "predictions are identical" in repr(same)) == ("pass", 0, True)
    for unknown in (sy.compare(without_hashes(a), side, margin=0.01) for side in (b, without_hashes(b))):
        assert (unknown.verdict, unknown.flips, "identical" in repr(unknown)) == ("pass", None, False)


@pytest.mark.parametrize(
    ("metric", "given"),
    [
        ("exact_match", {"preds": ["a", "b"] * 10, "target": ["a", "a"] * 10}),
        ("wer", {"preds": ["a " * 20] * 20, "target": ["a " * 20] * 20}),
        ("bleu", {"preds": ["a b c d e"] * 20, "target": ["a b c d f"] * 20}),
        ("top_1_accuracy", {"scores": [[0.1, 0.7], [0.6, 0.2]] * 10, "target": [1] * 20}),
        ({"accuracy": "mean"}, {"values": [0.0, 1.0] * 10}),
    ],
)
def test_agreement_on_a_few_discrete_outputs_may_be_luck(metric, given):
    report = sy.evaluate(metric, **given, ids=range(20))
    assert sy.compare(report, report, margin=0.5 if metric == "bleu" else 0.05).verdict == "inconclusive"


def test_predictions_at_ignored_positions_are_no_change():
    a, b = sides("exact_match", "preds", [[1, 2, 3], [1, 2, 3]], [[1, 2, 9], [1, 9, 3]], target=[[0, 0, -100]] * 2)
    assert sy.compare(a, b).changes.ids.tolist() == [1]


def test_a_record_without_hashes_merges_and_resumes_with_new_ones():
    first, second = (sy.evaluate("exact_match", preds=[pred], target=["a"]) for pred in "ab")
    old = without_hashes(first)
    assert (old.digest, sy.score(sy.merge(second.record, old))["exact_match"]) == (first.digest, 0.5)
    evaluator = sy.Evaluator("exact_match")
    evaluator.load_state_dict({"format": 1, "record": bytes(old.to_bytes()), "computed": False})
    evaluator.update(preds=["b"], target=["a"])
    assert evaluator.compute()["exact_match"] == 0.5


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [("cross_entropy", "cross_entropy"), ("cross_entropy", "auroc"), ("accuracy", "auroc"), ("brier", ["brier", "f1"])],
)
def test_records_without_ids_are_refused_if_their_targets_differ(ours, theirs):
    logits = [[0.0, 1], [1, 0], [0, 2]]
    a, same = (sy.evaluate(metrics, logits=logits, target=[1, 0, 1]) for metrics in (ours, theirs))
    with pytest.warns(sy.SteelyardWarning, match="paired by position"):
        assert sy.compare(a, same, ours).metrics[ours].difference == 0
    with pytest.raises(sy.InputError, match="targets of 1 of the 3"):
        sy.compare(a, sy.evaluate(theirs, logits=logits, target=[1, 0, 0]), ours)


def test_texts_without_ids_are_refused_if_their_references_differ():
    a, b = (sy.evaluate("exact_match", preds=texts, target=texts) for texts in (["a", "b"], ["a", "c"]))
    with pytest.raises(sy.InputError, match="targets of 1 of the 2"):
        sy.compare(a, b)


def test_a_margin_that_no_loss_could_exceed_is_refused():
    a, b = sides(["accuracy", "mcc"], "preds", np.arange(400) % 2, np.arange(400) % 4 == 1, target=np.arange(400) % 2)
    for margin in (1, 5, {"accuracy": 1}, {"mcc": 2}, {"changed_labels": 1}):
        with pytest.raises(sy.InputError, match="no loss could exceed"):
            sy.compare(a, b, margin=margin)
    with pytest.raises(sy.InputError, match=r"such as 0\.01 for one point"):
        sy.compare(*sides({"accuracy": "mean"}, "values", *FELL), margin=1)
    assert sy.compare(a, b, margin=0.9).verdict == "pass"
    assert sy.compare(a, b, margin={"mcc": 1}).warnings[0].endswith("percentage points, give 0.01")
    texts = ["one two three four"] * 400
    assert sy.compare(*sides("bleu", "preds", texts, texts, target=texts), margin=1).verdict == "pass"


def regression(size, metric="mse", shape=(), **more):
    """A candidate that is within rounding of the baseline."""
    random = np.random.default_rng(0)
    target, errors = random.normal(size=(2, size, *shape))
    return sides(metric, "preds", target + errors, (target + errors).astype(np.float16), target=target, **more)


def test_a_metric_with_no_bound_passes_on_300_values_or_identical_outputs():
    few, enough = (only(sy.compare(*regression(size), margin=0.05)) for size in (100, 300))
    assert (few.verdict, few.needed, enough.verdict) == ("inconclusive", 300, "pass")
    assert "3% of them could have gone unseen" in few.reason
    assert "0.99% of the examples could have gone unseen" in enough.reason
    assert sy.compare(*regression(30, shape=(10,)), margin=0.05).verdict == "pass"
    a = regression(20)[0]
    assert only(sy.compare(a, a, margin=0.05)).reason == "the outputs are identical"


@pytest.mark.parametrize(("tokens", "verdict"), [(5, "inconclusive"), (50, "pass")])
def test_tokens_count_as_values(tokens, verdict):
    losses = tokens * np.random.default_rng(0).uniform(1, 2, 20)
    a, b = sides("perplexity", "values", losses, losses.astype(np.float16), tokens=[tokens] * 20)
    assert sy.compare(a, b, margin=0.1).verdict == verdict


@pytest.mark.parametrize(
    ("more", "verdict"),
    [
        ({"cluster": np.arange(400) % 5}, "inconclusive"),
        ({"cluster": np.arange(400) % 100}, "pass"),
        ({"cluster": np.minimum(np.arange(400), 100)}, "inconclusive"),
        ({"weight": np.where(np.arange(400) < 5, 1000, 1)}, "inconclusive"),
        ({"weight": 1 + np.arange(400) % 2}, "pass"),
    ],
)
@pytest.mark.parametrize("metric", ["mse", "pearson"])
def test_few_clusters_and_dominant_weights_are_little_data(metric, more, verdict):
    assert sy.compare(*regression(400, metric, **more), margin=0.05).verdict == verdict


@pytest.mark.parametrize(("margin", "verdict"), [(0.02, "inconclusive"), (0.1, "pass")])
def test_a_whole_cluster_could_have_gone_wrong_unseen(margin, verdict):
    right = np.random.default_rng(0).random((2, 2000)) < 0.99
    a, b = sides("accuracy", "preds", *right, target=np.ones(2000, bool), cluster=np.arange(2000) // 50)
    assert sy.compare(a, b, margin=margin).verdict == verdict


def test_losses_per_token_get_no_verdict_across_tokenizers():
    losses = np.random.default_rng(0).uniform(50, 60, 100)
    a, b = (
        sy.evaluate(["perplexity", "bits_per_byte"], values=own, tokens=[tokens] * 100, bytes=[100] * 100)
        for own, tokens in ((losses, 20), (losses.astype(np.float16), 25))
    )
    with pytest.raises(sy.InputError, match="bits_per_byte"):
        sy.compare(a, b, margin=0.1)
    with pytest.warns(sy.SteelyardWarning, match="perplexity is not comparable"):
        assert sy.compare(a, b, margin={"bits_per_byte": 0.1}).verdict == "pass"


def test_an_example_with_a_query_is_the_pair_of_id_and_query():
    given = {"ids": [0, 1], "target": [1, 1]}
    a, b = (sy.evaluate("accuracy", preds=[1, pred], query=["p", "q"], **given) for pred in (1, 0))
    assert sy.compare(a, b).changes.examples()[0]["query"] == "q"
    with pytest.raises(sy.InputError, match=r"only in b \(\(1, 'r'\)\)"):
        sy.compare(a, sy.evaluate("accuracy", preds=[1, 1], query=["p", "r"], **given))


def test_an_extreme_or_a_thin_tail_cannot_pass():
    found = only(sy.compare(*regression(400, "max_error"), margin=0.05))
    assert (found.verdict, found.needed, "extreme" in found.reason) == ("inconclusive", None, True)
    values = np.random.default_rng(0).normal(size=400)
    for metric, verdict in {"max": "inconclusive", "quantile_0.99": "inconclusive", "quantile_0.9": "pass"}.items():
        a, b = sides(metric, "values", values, values.astype(np.float16))
        assert sy.compare(a, b, margin=0.05, lower_is_better=metric).verdict == verdict


@pytest.mark.parametrize(
    "metric", ["balanced_accuracy", "precision", "f1", "f1_macro", "mcc", "auroc", "average_precision"]
)
@pytest.mark.parametrize(("positives", "verdict"), [(5, "inconclusive"), (250, "pass")])
def test_a_rare_class_shows_little_however_large_the_set(metric, positives, verdict):
    target = (np.arange(500) < positives).astype(int)
    new = np.random.default_rng(0).normal(size=500) + 8 * target - 4
    old = np.append(new[:-1], np.median(new[:positives]))  # the candidate mends one false alarm
    assert sy.compare(*sides(metric, "logits", old, new, target=target), margin=0.05).verdict == verdict


def test_a_verdict_leaves_out_no_metric_that_it_should_rest_on():
    own = sy.metrics.PerExample(lambda preds: float(preds), name="own", greater_is_better=True)
    a, b = sides(["accuracy", own], "preds", [1] * 400, [1] * 400, target=[1] * 400)
    with pytest.raises(sy.InputError, match="would leave out own"):
        sy.compare(a, b, margin=0.01)
    assert sy.compare(a, b, "accuracy", margin=0.01).verdict == "pass"
    given = {"probs": [0.2, 0.9] * 200, "target": [0, 1] * 200, "ids": range(400)}
    a, b = sy.evaluate(["accuracy", "brier"], **given), sy.evaluate("accuracy", **given)
    assert sy.compare(a, b, margin=0.01).verdict == "pass"
    with pytest.raises(sy.InputError, match="would leave out brier"):
        sy.compare(a.record.signed({"official": ["brier"]}), b, margin=0.01)


def test_two_measures_under_one_name_get_no_verdict():
    given = {"probs": [0.2, 0.9] * 200, "target": [0, 1] * 200, "ids": range(400)}
    a, other, tuned = (sy.evaluate({"m": m}, **given) for m in ("recall", "specificity", "recall(threshold=0.3)"))
    with pytest.raises(sy.InputError, match="evaluate both with the same metric"):
        sy.compare(a, other, margin=0.05)
    assert sy.compare(a, tuned, margin=0.05).metrics["m"].difference == 0


@pytest.mark.parametrize("metrics", [["accuracy"], ["auroc"], ["accuracy", "auroc"]])
def test_labels_that_are_masked_out_neither_change_nor_dilute(metrics):
    target, mask = np.array([[1, 0], [0, 1], [1, 1], [1, 0]]), np.array([[1, 1], [1, 0], [0, 0], [1, 1]], bool)
    old = 4.0 * target - 2
    new = np.where(mask, old, -old)
    new[3, 0] = -2
    result = sy.compare(
        *sides(metrics, "logits", old, new, target=target, mask=mask, multilabel=True), margin={"changed_labels": 0.1}
    )
    assert (result.changes.ids.tolist(), result.metrics["changed_labels"].b) == ([3], pytest.approx(1 / 3))
    assert (result.outputs is None) == ("auroc" not in metrics)
    assert result.outputs is None or (result.outputs.positions, result.outputs.top1_agreement) == (5, 0.8)
