import numpy as np
import pytest
from sklearn import metrics as oracle

from tests.predictions.test_classes import csv, spell

RANDOM = np.random.default_rng(0)
TARGET = RANDOM.integers(0, 2, 200)
P = (0.3 * TARGET + 0.7 * RANDOM.random(200)).round(4)
THREE = RANDOM.integers(0, 3, 200)
PROBS = RANDOM.dirichlet([1, 1, 1], 200) * 0.7 + 0.3 * np.eye(3)[THREE]
NLI = "prob_contradiction,prob_entailment,prob_neutral"


def lists(rows):
    return [f'"{row}"' for row in rows.tolist()]


@pytest.mark.parametrize("threshold", [0.5, 0.8])
@pytest.mark.parametrize("options", ["", "--probs prob_*"])
def test_predictions_prove_which_of_two_columns_is_which(score, threshold, options):
    content = csv("label,prediction,prob_spam,prob_ham", TARGET, (threshold < P).astype(int), P, 1 - P)
    values = score(content, options)
    assert values["auroc"] == pytest.approx(oracle.roc_auc_score(TARGET, P))
    assert values["cross_entropy"] == pytest.approx(oracle.log_loss(TARGET, P))


def test_predictions_prove_the_order_of_several_columns_and_of_lists(score):
    expected, moved = pytest.approx(oracle.log_loss(THREE, PROBS)), PROBS[:, [2, 0, 1]]
    assert score(csv(f"label,pred,{NLI}", THREE, PROBS.argmax(1), *moved.T))["cross_entropy"] == expected
    words = (spell(labels, "owl cat cow") for labels in (THREE, PROBS.argmax(1)))
    assert score(csv("label,pred,probs", *words, lists(moved)))["cross_entropy"] == expected


def test_named_columns_against_numbers_need_the_classes_or_their_order(score):
    content = csv(f"label,{NLI}", THREE, *PROBS[:, [2, 0, 1]].T)
    for options in ("", "--probs prob_*", f"--probs {NLI}"):
        assert "pass --classes" in score.refusal(content, options)
    for options in ("--classes entailment,neutral,contradiction", "--classes 2,0,1", "--probs 3,4,2"):
        assert score(content, options)["cross_entropy"] == pytest.approx(oracle.log_loss(THREE, PROBS))


@pytest.mark.parametrize("header", ["prob_positive,prob_negative", "prob_1,prob_0", "p2,p1", "p_LABEL_1,p_LABEL_0"])
def test_names_that_mean_numbers_tie_the_columns(score, header):
    values = score(csv(f"label,{header}", TARGET, P, 1 - P), "--threshold 0.7")
    assert values["f1"] == pytest.approx(oracle.f1_score(TARGET, P >= 0.7))
    assert values["auroc"] == pytest.approx(oracle.roc_auc_score(TARGET, P))


def test_the_order_of_two_columns_does_not_choose_the_positive_class(score):
    content = csv("label,p_spam,p_ham", spell(TARGET, "ham spam"), P, 1 - P)
    assert "f1" not in score(content)
    for options in ("--metrics f1", "--metrics average_precision", "--threshold 0.7"):
        assert "--positive" in score.refusal(content, options)
    expected = pytest.approx(oracle.f1_score(TARGET, P >= 0.7))
    assert score(content, "--positive spam --threshold 0.7")["f1"] == expected
    assert score(content, "--metrics 'f1(positive=spam,threshold=0.7)'") == {"f1": expected}


def test_labels_that_may_count_from_0_or_from_1_need_proof(score):
    probs = lists(np.eye(3)[TARGET] * 0.7 + 0.1)
    assert "pass --classes" in score.refusal(csv("label,probs", TARGET + 1, probs))
    assert score(csv("label,probs", TARGET + 1, probs), "--classes 1,2,3")["accuracy"] == 1
    assert score(csv("label,pred,probs", TARGET + 1, TARGET + 1, probs))["cross_entropy"] == pytest.approx(-np.log(0.8))
    assert score(csv("label,probs", TARGET, probs))["accuracy"] == 1
    assert score(csv("label,probs", TARGET + 1, lists(np.eye(3)[TARGET + 1])))["accuracy"] == 1
    assert score(csv("label,probs", 2 * TARGET + 1, lists(np.eye(3)[2 * TARGET])))["accuracy"] == 1


@pytest.mark.parametrize("header", ["p0,p1,p2", "prob_a,prob_b,prob_c"])
def test_columns_that_are_merely_counted_do_not_say_where_the_labels_start(score, header):
    assert "pass --classes" in score.refusal(csv(f"label,{header}", TARGET + 1, *np.eye(3)[TARGET].T))
    assert score(None, "--classes 1,2,3")["accuracy"] == 1


def test_numbered_columns_serve_labels_of_which_some_do_not_occur(score):
    assert score(csv("label,p0,p1,p2", TARGET + 1, *np.eye(3)[TARGET + 1].T))["accuracy"] == 1
    assert score(csv("label,p1,p2,p3", TARGET + 1, *np.eye(3)[TARGET].T))["accuracy"] == 1


@pytest.mark.parametrize(("name", "values"), [("prob", 1 - P), ("score", abs(P - 0.5)), ("logit", 0.5 - P)])
def test_a_score_that_disagrees_with_the_predictions_is_left_out(score, name, values):
    content = csv(f"label,prediction,{name}", TARGET, (P > 0.5).astype(int), values)
    assert list(score(content)) == ["accuracy", "precision", "recall", "f1", "mcc"]
    assert f"'{name}' was left out" in score.told
    for options in ("--metrics auroc", "--threshold 0.3"):
        assert name in score.refusal(content, options)


def test_a_confidence_in_percent_is_refused_unless_it_is_named(score):
    confidence = 100 * np.maximum(P, 1 - P)
    content = csv("label,prediction,score", TARGET, (P > 0.5).astype(int), confidence)
    assert "looks like the confidence" in score.refusal(content)
    assert score(content, "--scores score")["auroc"] == pytest.approx(oracle.roc_auc_score(TARGET, confidence))


@pytest.mark.parametrize("values", [P, 100 * P, 0.5 + P / 2, P - 0.5])
def test_a_score_that_follows_the_predictions_is_used_at_any_threshold(score, values):
    content = csv("label,prediction,score", TARGET, (P > 0.8).astype(int), values)
    assert score(content)["auroc"] == pytest.approx(oracle.roc_auc_score(TARGET, P))


@pytest.mark.parametrize(
    ("header", "options"),
    [
        ("true_cat,true_dog,true_fox,pred_dog,pred_fox,pred_cat", "--target true_* --preds pred_*"),
        ("cat,dog,fox,Dog_p,Fox_p,Cat_p", "--target 1,2,3 --probs *_p"),
        ("y1,y2,y3,f2,f3,f1", "--target y* --preds f* --metrics r2"),
    ],
)
def test_several_targets_meet_their_outputs_by_name(score, header, options):
    flags = (PROBS > 0.3).astype(int)
    assert next(iter(score(csv(header, *flags.T, *flags[:, [1, 2, 0]].T), options).values())) == 1


def test_outputs_that_are_named_otherwise_need_their_order(score):
    flags = (PROBS > 0.3).astype(int)
    content = csv("true_cat,true_dog,true_fox,pred_Hund,pred_Fuchs,pred_Katze", *flags.T, *flags[:, [1, 2, 0]].T)
    assert "list them in the targets' order" in score.refusal(content, "--target true_* --preds pred_*")
    assert score(content, "--target true_* --preds 6,4,5")["accuracy"] == 1
