import dataclasses
import json

import numpy as np
import pytest
import scipy.special
import scipy.stats
import sklearn.metrics

import steelyard as sy


def pair(size, broken, fixed, metrics=("accuracy",), **more):
    """Two classifiers that differ on the first `broken + fixed` examples, and are both wrong on the last tenth."""
    place = np.arange(size)
    target, hard = place % 2, place >= 0.9 * size
    wrong = hard | ((broken <= place) & (place < broken + fixed)), hard | (place < broken)
    return [sy.evaluate(list(metrics), preds=target ^ side, target=target, ids=place, **more) for side in wrong]


@pytest.fixture(scope="module")
def logits():
    random = np.random.default_rng(0)
    target = random.integers(0, 2, 300)
    a = random.normal(size=(300, 2)) + 2 * np.eye(2)[target]
    return target, a, a + random.normal(size=a.shape) / 2


@pytest.mark.parametrize(
    ("size", "broken", "fixed", "verdict"),
    [
        (872, 0, 0, "pass"),
        (20, 0, 0, "inconclusive"),
        (872, 26, 12, "inconclusive"),
        (872, 60, 5, "fail"),
        (872, 5, 60, "pass"),
    ],
)
def test_accuracy_against_a_margin(size, broken, fixed, verdict):
    result = sy.compare(*pair(size, broken, fixed), margin=0.01)
    assert (result.verdict, result.flips) == (verdict, broken + fixed)
    assert result.metrics["accuracy"].difference == pytest.approx((fixed - broken) / size)
    assert result.changes.broken == list(range(broken))
    assert result.changes.fixed == list(range(broken, broken + fixed))
    assert (result.needed is not None) == (verdict == "inconclusive")


def test_without_a_margin_there_is_no_verdict():
    stored = json.loads(json.dumps(sy.compare(*pair(100, 3, 1)).to_json(), allow_nan=False))
    assert (stored["verdict"], stored["flips"], stored["broken"], stored["fixed"]) == (None, 4, 3, 1)
    assert stored["metrics"]["accuracy"]["p"] == pytest.approx(0.625)
    assert stored["changed"][0] == {"id": 0, "change": "broken", "target": 0, "a": 0, "b": 1}


@pytest.mark.parametrize(("broken", "fixed", "settled"), [(0, 0, "pass"), (2, 2, "pass"), (4, 1, "fail")])
def test_the_examples_said_to_be_needed_settle_it_and_far_fewer_do_not(broken, fixed, settled):
    times = -(-sy.compare(*pair(100, broken, fixed), margin=0.01).needed // 100)
    verdicts = [sy.compare(*pair(100 * t, broken * t, fixed * t), margin=0.01).verdict for t in (times, times * 3 // 4)]
    assert verdicts == [settled, "inconclusive"]


@pytest.mark.parametrize(
    ("size", "fixed", "verdict"), [(12, 0, "inconclusive"), (100, 1, "inconclusive"), (1000, 0, "pass")]
)
def test_few_disagreements_are_no_proof_for_a_bootstrap_either(size, fixed, verdict):
    assert sy.compare(*pair(size, 0, fixed, ["f1"]), margin=0.01).verdict == verdict


def test_no_spread_is_inconclusive_unless_the_outputs_are_identical(logits):
    target, a, _ = logits
    old, scaled = (sy.evaluate(["mcc", "auroc"], logits=side, target=target, ids=range(300)) for side in (a, 2 * a))
    assert [each.verdict for each in sy.compare(old, scaled, margin=0.1).metrics.values()] == ["inconclusive"] * 2
    assert sy.compare(old, old, margin=0).verdict == "pass"
    shifted = (sy.evaluate("mean", values=a[:, 0] + shift, ids=range(300)) for shift in (0, 0.001))
    assert sy.compare(*shifted, margin=0.1, lower_is_better="mean").verdict == "inconclusive"


def test_a_loss_is_a_rise_where_lower_is_better():
    random = np.random.default_rng(0)
    good, bad = (
        sy.evaluate("mse", preds=random.normal(0, s, 300), target=np.zeros(300), ids=range(300)) for s in (1, 2)
    )
    assert (sy.compare(good, bad, margin=0.5).verdict, sy.compare(bad, good, margin=0.5).verdict) == ("fail", "pass")
    assert sy.compare(good, bad).flips is None


def test_each_metric_with_a_margin_must_pass_and_the_task_chooses_by_default():
    a, b = pair(1000, 30, 0, ["accuracy", "hamming"])
    assert sy.compare(a, b, margin={"accuracy": 0.1}).verdict == "pass"
    assert sy.compare(a, b, margin={"accuracy": 0.1, "hamming": 0.001}).verdict == "fail"
    assert sy.compare(a, b, margin={"accuracy": 0.1, "changed_labels": 0.01}).verdict == "fail"
    official = sy.compare(a.record.signed({"official": ["accuracy"]}), b, margin=0.1)
    assert [each.verdict for each in official.metrics.values()] == ["pass", None]
    with pytest.raises(sy.InputError, match="hamming has no margin"):
        sy.compare(a, b, ["accuracy", "hamming"], margin={"accuracy": 0.1})


@pytest.mark.parametrize("margin", [-0.01, float("nan"), "0.01", True, {}, {"acuracy": 0.1}])
def test_bad_margins_are_refused(margin):
    with pytest.raises(sy.InputError, match=r"margin|did you mean 'accuracy'"):
        sy.compare(*pair(10, 1, 0), margin=margin)


def test_an_undefined_or_infinite_score_never_passes():
    given = {"target": [0, 1] * 20, "ids": range(40)}
    a, b = (sy.evaluate(["mcc", "cross_entropy"], probs=p, **given) for p in ([0.2, 0.9] * 20, [0.0] * 40))
    result = sy.compare(a, b, margin=0.5)
    assert [each.verdict for each in result.metrics.values()] == ["inconclusive", "fail"]
    assert "in b, every prediction is the same class" in repr(result)
    json.dumps(result.to_json(), allow_nan=False)


def test_the_join_is_by_id_and_gives_the_same_bits_in_any_order(logits):
    target, a, b = logits
    ids, order = np.array([f"q{at}" for at in range(300)]), np.random.default_rng(1).permutation(300)

    def report(side, rows):
        return sy.evaluate(["accuracy", "auroc", "f1"], logits=side[rows], target=target[rows], ids=ids[rows])

    result = sy.compare(report(a, np.arange(300)), report(b, order))
    assert result.to_json() == sy.compare(report(a, order[::-1]), report(b, np.arange(300))).to_json()
    assert result.metrics["f1"].b == pytest.approx(sklearn.metrics.f1_score(target, b.argmax(1)))
    divergence = scipy.stats.entropy(scipy.special.softmax(a, 1), scipy.special.softmax(b, 1), axis=1)
    assert result.outputs.kl_divergence == pytest.approx(divergence.mean())
    assert result.outputs.top1_agreement == (a.argmax(1) == b.argmax(1)).mean() == 1 - result.flips / 300


def test_classes_in_another_order_are_matched_by_name(logits):
    target, a, _ = logits
    metrics, ids = ["accuracy", "recall", "auroc"], range(300)
    old = sy.evaluate(metrics, logits=a, target=target, classes=["no", "yes"], ids=ids)
    new = sy.evaluate(metrics, logits=a[:, ::-1], target=1 - target, classes=["YES", "NO"], ids=ids)
    result = sy.compare(old, new)
    assert [each.difference for each in result.metrics.values()] == [0, 0, 0]
    assert (result.flips, result.outputs.kl_divergence) == (0, 0)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"ids": [0, 1, 2, 7]}, r"1 ids are only in a \(3\) and 1 ids are only in b \(7\)"),
        ({"ids": list("0123")}, "give both numbers, or both text"),
        ({"ids": None}, "only a has ids"),
        ({"target": [0, 1, 1, 1]}, r"the targets of 1 of the 4 examples differ \(ids 2\)"),
        ({"inputs": list("abcz")}, r"the inputs of 1 of the 4 examples differ \(ids 3\)"),
        ({"weight": [1, 1, 1, 2]}, "only b has weights"),
        ({"keep": "totals"}, "holds no rows to pair"),
    ],
)
def test_other_data_is_refused_with_what_differs(change, message):
    given = {"preds": [0, 1, 1, 1], "target": [0, 1, 0, 1], "ids": [0, 1, 2, 3], "inputs": list("abcd")}
    with pytest.raises(sy.InputError, match=message):
        sy.compare(sy.evaluate("accuracy", **given), sy.evaluate("accuracy", **given | change))


def test_records_without_ids_are_paired_by_position_if_their_targets_agree():
    a, b, other = (
        sy.evaluate("accuracy", preds=p, target=t) for p, t in [([0, 1], [0, 1]), ([1, 1], [0, 1]), ([0, 1], [1, 0])]
    )
    assert sy.compare(a, b).changes.broken == [0]
    assert "paired by position" in sy.compare(a, b).warnings[0]
    with pytest.raises(sy.InputError, match="targets of 2 of the 2"):
        sy.compare(a, other)
    with pytest.raises(sy.InputError, match="compare on the group's first"):
        sy.compare(a, dataclasses.replace(b, record=None))


def test_slices_are_ranked_and_corrected_for_their_number():
    result = sy.compare(*pair(2000, 12, 0, groups={"part": np.arange(2000) // 100}))
    first = result.slices[0]
    assert (len(result.slices), first.value, first.change.difference) == (20, 0, pytest.approx(-0.12))
    assert first.corrected_p == pytest.approx(20 * 2 / 2**12)
    assert {part.corrected_p for part in result.slices[1:]} == {1}


def test_ignored_examples_sequences_and_several_labels():
    def changes(target, a, b, **more):
        result = sy.compare(*(sy.evaluate("accuracy", preds=p, target=target, ids=range(3), **more) for p in (a, b)))
        return result.changes.broken, result.changes.fixed, result.metrics["accuracy"].method

    assert changes([-100, 1, 0], [0, 1, 1], [1, 0, 0]) == ([1], [2], "Tango, exact McNemar")
    rows = [[0, 1, 1], [1, 0, 0], [1, 1, 0]], [[0, 1, 1], [1, 1, 0], [1, 1, 0]], [[0, 0, 1], [1, 0, 0], [1, 1, 0]]
    assert changes(*rows, multilabel=False) == ([0], [1], "paired bootstrap")
    assert changes(*rows, multilabel=True) == ([0], [1], "Tango, exact McNemar")


def test_without_targets_the_margin_bounds_the_share_of_changed_labels(logits):
    _, a, b = logits
    sides = [sy.Evaluator([], also=[sy.metrics.ClassScores()]) for _ in "ab"]
    for evaluator, side in zip(sides, (a, b), strict=True):
        evaluator.update(logits=side, ids=range(300))
    records = [evaluator.record() for evaluator in sides]
    flips = int((a.argmax(1) != b.argmax(1)).sum())
    expected = scipy.stats.binomtest(flips, 300).proportion_ci(method="wilson")
    assert sy.compare(*records).metrics["changed_labels"].interval == pytest.approx(tuple(expected))
    assert [sy.compare(*records, margin=margin).verdict for margin in (0.01, flips / 300, 0.3)] == [
        "fail",
        "inconclusive",
        "pass",
    ]


def test_a_users_own_metric_and_one_that_was_not_asked_for_at_the_time(logits):
    target, a, b = logits
    own = sy.metrics.PerExample(lambda logits, target: {"margin": logits[target] - logits[1 - target]}, name="own")
    sides = [
        sy.evaluate([own, "auroc"], logits=side, target=target, ids=range(300)) for side in (a, b - np.eye(2)[target])
    ]
    assert "own was left out" in sy.compare(*sides).warnings[0]
    result = sy.compare(*sides, [own, "accuracy", "confusion_matrix"], margin=0.1, higher_is_better=["own"])
    assert {name: each.verdict for name, each in result.metrics.items()} == {"accuracy": "fail", "margin": "fail"}


def test_a_notebook_shows_names_as_text():
    sides = (sy.evaluate({"<b>": "accuracy"}, preds=[0], target=[0], ids=[0]) for _ in "ab")
    assert "<td>&lt;b&gt;</td>" in sy.compare(*sides)._repr_html_()


def test_one_logit_against_two_changes_no_label(logits):
    target, a, _ = logits
    sides = [
        sy.evaluate(["accuracy", "auroc"], logits=x, target=target, ids=range(300)) for x in (a[:, 1] - a[:, 0], a)
    ]
    assert sy.compare(*sides).flips == sy.compare(*sides[::-1]).flips == 0


def test_labels_as_text_pair_with_named_class_scores(logits):
    target, a, b = logits
    names = np.array(["yes", "no"])
    old = sy.evaluate("accuracy", logits=a, target=target, classes=list(names), ids=range(300))
    new = sy.evaluate("accuracy", preds=names[b.argmax(1)], target=names[target], ids=range(300))
    assert sy.compare(old, new).flips == sy.compare(new, old).flips == (a.argmax(1) != b.argmax(1)).sum()
    other = sy.evaluate("accuracy", preds=names[target], target=names[1 - target], ids=range(300))
    with pytest.raises(sy.InputError, match="targets of 300"):
        sy.compare(old, other)


def test_a_users_function_may_refuse_a_resample_or_a_slice():
    def gap(scores, target):
        return scores[target == 1].max() - scores.mean()

    own, random = sy.metrics.WholeSet(gap), np.random.default_rng(0)
    given = {"target": 1 * (np.arange(30) < 4), "ids": range(30), "groups": {"half": np.arange(30) // 15}}
    a, b = (sy.evaluate([own], scores=random.normal(size=30), **given) for _ in "ab")
    result = sy.compare(a, b, [own])
    assert np.isfinite(result.metrics["gap"].interval).all()
    assert [np.isnan(part.change.difference) for part in result.slices] == [False, True]


def test_spearman_of_resamples_is_the_metrics_own():
    class Plain(sy.metrics.Spearman):
        pass

    random = np.random.default_rng(0)
    target = random.integers(0, 5, 40)
    a, b = (sy.evaluate("spearman", preds=(target + random.normal(size=40)).round(1), target=target) for _ in "ab")
    quick, plain = sy.compare(a, b, {"quick": sy.metrics.Spearman(), "plain": Plain()}).metrics.values()
    assert (*quick.interval, quick.p) == pytest.approx((*plain.interval, plain.p), rel=1e-9)


def test_a_margin_in_the_place_of_the_metrics_is_refused():
    with pytest.raises(sy.InputError, match=r"write margin=0\.01"):
        sy.compare(*pair(10, 1, 0), 0.01)
