"""Choosing a threshold. The oracle tries every threshold with scikit-learn's metrics."""

import itertools
import json
import math
from functools import partial

import numpy as np
import pytest
from scipy.special import expit
from sklearn import metrics as sk

import steelyard as sy
from steelyard.cli.main import main
from steelyard.thresholds.scores import LabelScores

RANDOM = np.random.default_rng(0)
SIZE = 90
IDS, WEIGHT = np.arange(SIZE), RANDOM.exponential(size=SIZE)
TARGETS = (RANDOM.random((SIZE, 3)) < [0.3, 0.15, 0.5]).astype(int)
ALL_LOGITS = np.round(2 * TARGETS + RANDOM.normal(size=TARGETS.shape) + [-2, 0, 1]) / 2  # with many ties
ALL_PROBS = expit(ALL_LOGITS)
TARGET, LOGITS, PROBS = TARGETS[:, 0], ALL_LOGITS[:, 0], ALL_PROBS[:, 0]
choose = partial(sy.choose_threshold, interval=None)


def report_of(target=TARGET, metrics=("auroc",), **inputs):
    return sy.evaluate(metrics, target=target, **(inputs or {"probs": PROBS}))


def decisions(scores):
    return [scores >= threshold for threshold in (*np.unique(scores), math.inf)]


ORACLES = {
    "f1": sk.f1_score,
    "f2": partial(sk.fbeta_score, beta=2),
    "f1(positive=0)": partial(sk.f1_score, pos_label=0),
    "f1_macro": partial(sk.f1_score, average="macro"),
    "jaccard_weighted": partial(sk.jaccard_score, average="weighted"),
    "accuracy": sk.accuracy_score,
    "balanced_accuracy": sk.balanced_accuracy_score,
    "mcc": sk.matthews_corrcoef,
    "cohen_kappa": sk.cohen_kappa_score,
    "hamming": sk.hamming_loss,
}


@pytest.mark.parametrize("weight", [None, WEIGHT], ids=["unweighted", "weighted"])
@pytest.mark.parametrize("metric", ORACLES)
def test_no_other_threshold_scores_better(metric, weight):
    oracle = partial(ORACLES[metric], TARGET, sample_weight=weight)
    choice = choose(report_of(probs=PROBS, weight=weight), metric)
    best = (min if metric == "hamming" else max)(map(oracle, decisions(PROBS)))
    assert next(iter(choice.in_sample.values())) == pytest.approx(best)
    assert oracle(choice.threshold <= PROBS) == pytest.approx(best)


@pytest.mark.parametrize(
    "outputs",
    [
        {"logits": LOGITS},
        {"logits": np.stack([-LOGITS / 2, LOGITS / 2], axis=1)},
        {"probs": np.stack([1 - PROBS, PROBS], axis=1).astype(np.float32)},
        {"scores": 1000 * LOGITS},
        {"probs": np.float32(1) - np.float32(2**-24) * (9 - 2 * LOGITS).astype(np.float32)},
        {"logits": 30 + LOGITS},
    ],
    ids=["logits", "two logits", "two probabilities", "scores", "neighbours in float32", "large logits"],
)
def test_the_threshold_can_be_passed_straight_back(outputs):
    choice = choose(report_of(**outputs))
    best = max(sk.f1_score(TARGET, decided) for decided in decisions(PROBS))
    for metric in (choice.metric, choice.metric_text, sy.metrics.F1(threshold=choice.threshold)):
        assert report_of(metrics={"f1": metric}, **outputs)["f1"] == choice.in_sample["f1"] == pytest.approx(best)


def test_the_threshold_is_a_short_number_in_the_middle_of_the_gap():
    assert choose(report_of([0, 0, 1, 1] * 2, probs=[0.1, 0.41234, 0.45678, 0.9] * 2)).threshold == 0.43


@pytest.mark.parametrize("least", [0.5, 0.8, 1])
def test_a_precision_or_a_recall_is_reached_at_the_least_cost(least):
    precision, recall, _ = (side[:-1] for side in sk.precision_recall_curve(TARGET, PROBS))
    false, true, _ = sk.roc_curve(TARGET, PROBS, drop_intermediate=False)
    for name, reached, other, values in [
        ("precision", precision, "recall", recall),
        ("recall", recall, "precision", precision),
        ("specificity", 1 - false, "recall", true),
    ]:
        found = choose(report_of(), **{name: least}).in_sample
        assert found[name] >= least and found[other] == pytest.approx(values[reached >= least].max())


def test_a_precision_out_of_reach_is_refused_with_the_highest_there_is():
    with pytest.raises(sy.InputError, match=r"no threshold reaches a precision of 0\.9; the highest is 0\.75"):
        choose(report_of([0, 1, 1, 1, 0], probs=[0.9, 0.8, 0.7, 0.6, 0.1]), precision=0.9)
    with pytest.raises(sy.InputError, match=r"a recall of 1 with a precision of 0\.9; the highest is"):
        choose(report_of(), precision=0.9, recall=1)


@pytest.mark.parametrize("extra", [{}, {"weight": WEIGHT}, {"cluster": IDS // 7}], ids=["plain", "weights", "clusters"])
def test_each_fold_is_scored_with_the_threshold_of_the_other_folds(extra):
    probs = expit(LOGITS + np.random.default_rng(1).normal(size=SIZE) / 3)
    report = report_of(probs=probs, ids=IDS, **extra)
    fold, decided = LabelScores.of(report.record).folds(5), np.zeros(SIZE, bool)
    for own in range(5):
        others = choose(report.record.take(fold != own))
        decided[fold == own] = probs[fold == own] >= others.threshold
    choice = sy.choose_threshold(report, folds=5)
    assert choice.held_out["f1"] == pytest.approx(sk.f1_score(TARGET, decided, sample_weight=extra.get("weight")))
    low, high = choice.held_out.intervals["precision"]
    plain = report_of(metrics=["precision"], preds=decided, interval=0.95, **extra).intervals["precision"]
    assert low <= plain[0] < plain[1] <= high and 1 < (high - low) / (plain[1] - plain[0]) < 1.5
    assert all(len(set(fold[extra.get("cluster", IDS) == cluster])) == 1 for cluster in range(13))


@pytest.mark.parametrize(
    "extra", [{}, {"ids": IDS}, {"weight": WEIGHT, "cluster": IDS // 7}], ids=["no ids", "ids", "clusters"]
)
def test_the_order_of_the_examples_changes_nothing(extra):
    def in_order(rows):
        inputs = {name: values[rows] for name, values in {"probs": PROBS, **extra}.items()}
        return sy.choose_threshold(report_of(TARGET[rows], **inputs)).to_json()

    assert in_order(IDS) == in_order(np.random.default_rng(1).permutation(SIZE))


def test_on_noise_the_held_out_score_is_chance_and_the_other_flatters():
    random = np.random.default_rng(2)
    choices = [choose(report_of(IDS % 2, probs=random.random(SIZE)), "accuracy") for _ in range(25)]
    held_out = [choice.held_out["accuracy"] for choice in choices]
    assert abs(np.mean(held_out) - 0.5) < 3 * np.std(held_out) / 5
    assert np.mean([choice.in_sample["accuracy"] for choice in choices]) > 0.55


def test_a_second_set_is_scored_with_the_first_sets_threshold():
    dev, test = (report_of(TARGET[rows], probs=PROBS[rows], ids=range(45)) for rows in (IDS < 45, IDS >= 45))
    choice = choose(dev, held_out=test)
    assert (choice.threshold, choice.folds) == (choose(dev).threshold, None)
    assert choice.held_out["f1"] == pytest.approx(sk.f1_score(TARGET[45:], PROBS[45:] >= choice.threshold))
    assert choose({"dev": dev, "test": test}, choose_on="dev", score_on="test").to_json() == choice.to_json()


def test_tokens_of_one_example_are_held_out_together():
    report = report_of(TARGET.reshape(30, 3), logits=LOGITS.reshape(30, 3), multilabel=False)
    choice = choose(report)
    assert (choice.threshold, choice.held_out.examples) == (choose(report_of()).threshold, 30)


def test_the_records_positive_class_is_the_one_that_a_precision_is_about():
    report = report_of(metrics=["auroc", "f1(positive=ham)"], probs=PROBS, classes=["ham", "spam"])
    choice = choose(report, precision=0.9)
    assert choice.in_sample["precision"] == pytest.approx(sk.precision_score(1 - TARGET, choice.threshold > PROBS))
    assert choice.in_sample["precision"] >= 0.9 and "positive='ham'" in choice.metric_text


def by_definition(average, decided, known):
    right, support, predicted = ((side & known).sum(0) for side in (decided & (TARGETS == 1), TARGETS == 1, decided))
    if average == "micro":
        return 2 * right.sum() / (support + predicted).sum()
    return np.average(2 * right / (support + predicted), weights=support if average == "weighted" else None)


@pytest.mark.parametrize("per_label", [True, False])
@pytest.mark.parametrize("average", ["macro", "micro", "weighted"])
def test_no_other_thresholds_score_the_labels_better(average, per_label):
    known = np.random.default_rng(3).random(TARGETS.shape) < 0.8
    inputs = {"target": np.where(known, TARGETS, math.nan), "logits": ALL_LOGITS, "missing": math.nan}
    choice = choose(report_of(**inputs), f"f1_{average}", per_label=per_label)
    each = (np.stack(columns, axis=1) for columns in itertools.product(*map(decisions, ALL_PROBS.T)))
    best = max(by_definition(average, decided, known) for decided in (each if per_label else decisions(ALL_PROBS)))
    assert by_definition(average, np.array(choice.threshold) <= ALL_PROBS, known) == pytest.approx(best)
    assert report_of(metrics={"f1": choice.metric_text}, **inputs)["f1"] == pytest.approx(best)


@pytest.mark.filterwarnings("ignore:the goal rests on very few")
def test_a_label_that_cannot_meet_the_goal_is_never_predicted():
    target = np.stack([TARGET, 0 * TARGET, 1 - TARGET, 0 * TARGET - 1], axis=1)
    probs = np.stack([PROBS, PROBS, np.full(SIZE, 0.5), PROBS], axis=1)
    report = report_of(target, probs=probs, classes=list("abcd"), missing=-1)
    with pytest.warns(sy.SteelyardWarning, match="is never predicted"):
        choice = choose(report, precision=0.9)
    assert choice.threshold == (choose(report_of(), precision=0.9).threshold, math.inf, math.inf, math.inf)
    assert choice.warnings[0] == "the label 'b' is never predicted, since no target is positive"
    assert "'c' is never predicted, since no threshold reaches a precision of 0.9" in choice.warnings[1]
    assert (choice.labels["a"].positives, choice.labels["c"].recall) == (TARGET.sum(), 0)
    assert choice.metric_text.endswith(", inf, inf, inf])") and choice.to_json()["threshold"][1] is None


@pytest.mark.parametrize(
    ("run", "options", "message"),
    [
        (lambda: report_of(metrics=["f1"]), {}, 'keeps no class scores.*"auroc"'),
        (lambda: report_of(metrics=["f1"], probs=PROBS, keep="totals"), {}, "keeps no scores"),
        (lambda: report_of(IDS % 3, logits=ALL_LOGITS), {}, "the scores have 3"),
        (lambda: report_of(0 * TARGET), {}, "every target is the same class"),
        (lambda: report_of(probs=PROBS, cluster=0 * IDS), {}, "leaves nothing to hold out"),
        (lambda: report_of(TARGETS, probs=ALL_PROBS), {"metric": "accuracy"}, "cannot be chosen for accuracy"),
        (lambda: {"a": report_of(), "b": report_of()}, {}, r"several sets \(a, b\).*choose_on="),
        (lambda: PROBS, {}, "from a report, a record"),
        (report_of, {"metric": "auroc"}, "cannot be chosen for auroc"),
        (report_of, {"precision": 90}, "precision=90 is not a share"),
        (report_of, {"folds": 1}, "from 2 up"),
        (report_of, {"held_out": report_of()}, "would flatter"),
        (report_of, {"held_out": report_of(scores=LOGITS)}, "no threshold suits both"),
        (report_of, {"held_out": report_of(probs=PROBS, classes=["b", "a"])}, "the same classes="),
        (
            lambda: report_of(probs=PROBS, ids=IDS),
            {"held_out": report_of(TARGET[:20], probs=PROBS[:20], ids=IDS[:20])},
            "would flatter",
        ),
    ],
)
def test_what_no_threshold_can_be_chosen_or_scored_on_is_refused(run, options, message):
    with pytest.raises(sy.InputError, match=message):
        choose(run(), **options)


@pytest.mark.parametrize("columns", ["probability", "prob_spam,prob_ham", "prob_ham,prob_spam"])
@pytest.mark.parametrize("positive", ["spam", "ham"])
def test_the_commands_threshold_gives_the_same_score_in_score(positive, columns, tmp_path, monkeypatch, capsys):
    def run(*arguments):
        monkeypatch.setattr("sys.argv", ["steelyard", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        assert ended.value.code == 0
        return capsys.readouterr().out

    file, folder = tmp_path / "mail.csv", tmp_path / "run"
    other = {"spam": "ham", "ham": "spam"}[positive]
    cells = [np.where(TARGET, positive, other), *(1 - PROBS if other in name else PROBS for name in columns.split(","))]
    np.savetxt(file, np.stack(cells, axis=1), "%s", ",", header=f"label,{columns}", comments="")
    run("score", file, "--positive", positive, "--out", folder)
    found = json.loads(run("threshold", folder, "--precision", 0.8, "--json"))
    assert found["threshold"] == choose(report_of(), precision=0.8).threshold
    again = json.loads(run("score", file, "--positive", positive, "--metrics", found["metric"], "--json"))
    assert again["sets"]["mail"]["metrics"]["recall"]["value"] == found["in_sample"]["metrics"]["recall"]["value"]
    assert f"Threshold {found['threshold']}, for the best recall" in run("threshold", folder, "--precision", 0.8)


def test_logits_whose_probabilities_are_all_1_are_refused_and_work_as_scores():
    values, target = [50.0, 52.0, 60.0, 62.0], [0, 0, 1, 1]
    with pytest.raises(sy.InputError, match="as scores="):
        sy.choose_threshold(sy.evaluate(["auroc"], logits=values, target=target, distinct=True))
    assert sy.choose_threshold(sy.evaluate(["auroc"], scores=values, target=target, distinct=True)).threshold == 56
