import numpy as np
import pytest
from sklearn import metrics as oracle

TARGET, PREDS = [1, 1, 1, 0, 0, 1, 0], [1, 0, 0, 1, 0, 1, 0]
P = [0.9, 0.4, 0.2, 0.7, 0.1, 0.8, 0.3]
THREE = [2, 0, 1, 1, 2]
PROBS = np.array([[0.1, 0.2, 0.7], [0.5, 0.3, 0.2], [0.6, 0.3, 0.1], [0.2, 0.7, 0.1], [0.25, 0.5, 0.25]])


def csv(header, *columns):
    return "\n".join([header, *(",".join(map(str, row)) for row in zip(*columns, strict=True))])


def spell(labels, names):
    return [names.split()[label] for label in labels]


@pytest.mark.parametrize(
    ("targets", "preds", "options"),
    [
        ("0 1", "0.0 1.0", ""),
        ("False True", "0 1", ""),
        ("Negative Positive", "NEGATIVE POSITIVE", ""),
        ("Negative Positive", "false true", ""),
        ("no yes", "LABEL_0 LABEL_1", ""),
        ("N Y", "N Y", ""),
        ("-1 1", "-1 +1", ""),
        ("0 1", "0 1", "--positive true"),
        ("1 0", "1 0", "--positive 0"),
        ("1 2", "1 2", "--positive 2"),
        ("2 1", "2 1", "--positive 1.0"),
        ("spam ham", "spam ham", "--positive HAM"),
        ("null NA", "null NA", "--positive NA"),
        ("spam ham", "0 1", "--classes spam,ham --positive ham"),
        ("spam ham", "1 0", "--classes ham,spam --positive ham"),
    ],
)
def test_two_classes_in_any_spelling_give_the_same_scores_and_digest(score, targets, preds, options):
    clean = score.set(csv("label,pred,prob", TARGET, PREDS, P))
    found = score.set(csv("label,pred,prob", spell(TARGET, targets), spell(PREDS, preds), P), options)
    assert (found["metrics"], found["digest"]) == (clean["metrics"], clean["digest"])
    assert found["metrics"]["f1"]["value"] == pytest.approx(oracle.f1_score(TARGET, PREDS))
    assert found["metrics"]["auroc"]["value"] == pytest.approx(oracle.roc_auc_score(TARGET, P))


def test_the_positive_class_is_never_guessed(score):
    content = csv("label,pred,score", spell(TARGET, "Good Poor"), spell(PREDS, "Good Poor"), P)
    assert "--positive" in score.refusal(content, "--metrics f1")
    assert "--positive" in score.refusal(content, "--metrics auroc")
    assert "not one of the labels ('Good', 'Poor')" in score.refusal(content, "--positive Bad")
    assert list(score(content)) == ["accuracy", "f1_macro", "f1_weighted", "mcc"]


@pytest.mark.parametrize(("positive", "recall"), [("Poor", 1), ("Good", None)])
def test_one_class_only(score, positive, recall):
    assert score("label,pred\nPoor,Poor\nPoor,Poor\n", f"--positive {positive}")["recall"] == recall


@pytest.mark.parametrize("positive", [0, 1])
def test_the_positive_class_of_two_columns(score, positive):
    values = score(csv("label,p0,p1", TARGET, 1 - np.array(P), P), f"--positive {positive}")
    assert values["precision"] == pytest.approx(oracle.precision_score(TARGET, PREDS, pos_label=positive))
    assert values["cross_entropy"] == pytest.approx(oracle.log_loss(TARGET, P))


@pytest.mark.parametrize(
    ("header", "labels", "options"),
    [
        ("label,prob_0,prob_1,prob_2", "0 1 2", ""),
        ("label,p1,p2,p3", "0 1 2", ""),
        ("label,p1,p2,p3", "1 2 3", ""),
        ("label,prob_2,prob_0,prob_1", "2 0 1", ""),
        ("label,a,b,c", "1 2 3", "--probs a,b --probs 4"),
        ("label,p_owl,p_Cat,p_cow", "owl cat cow", ""),
        ("label,cod_p,cat_p,cow_p", "cod cat cow", "--probs *_p"),
        ("label,owl,cat,cow", "owl cat cow", "--probs owl,cat,cow"),
        ("label,a,b,c", "owl cat cow", "--probs a,b,c --classes owl,cat,cow"),
    ],
)
def test_columns_of_class_scores_are_matched_to_labels(score, header, labels, options):
    values = score(csv(header, spell(THREE, labels), *PROBS.T), options)
    assert values["accuracy"] == 3 / 5
    assert values["cross_entropy"] == pytest.approx(oracle.log_loss(THREE, PROBS))
    assert values["auroc"] == pytest.approx(oracle.roc_auc_score(THREE, PROBS, multi_class="ovr"))


def test_logits_in_one_column_of_lists(score):
    lists = [f'"{row}"' for row in (np.log(PROBS) + 3).tolist()]
    assert score(csv("label,logits", THREE, lists))["cross_entropy"] == pytest.approx(oracle.log_loss(THREE, PROBS))
    assert "--classes" in score.refusal(csv("label,logits", spell(THREE, "owl cat cow"), lists))
    assert "line 2, column 1 ('label'): '7' is not one of the 3" in score.refusal(
        csv("label,logits", spell(THREE, "0 1 7"), lists)
    )


@pytest.mark.parametrize("cell", ["n/a", "0.5", "oops"])
@pytest.mark.parametrize("column", [0, 1])
def test_a_stray_among_whole_numbers_is_a_bad_cell(score, cell, column):
    sides = [TARGET * 3, PREDS * 3]
    sides[column][4] = cell
    assert f"a.csv, line 6, column {column + 1}" in score.refusal(csv("label,pred", *sides))
    assert score(csv("label,pred", *sides), f"--classes 0,1,{cell}")["accuracy"] == 11 / 21


def test_names_against_numbers_need_the_classes(score):
    content = csv("label,pred", spell(THREE, "owl cat cow"), THREE)
    assert "--classes" in score.refusal(content)
    assert score(content, "--classes owl,cat,cow")["accuracy"] == 1


def test_a_predicted_label_that_no_target_has_gives_a_warning(score):
    assert score("label,pred\ncat,cat\ndog,dog.\n")["accuracy"] == 0.5
    assert "no target has the predicted label 'dog.'" in score.told


def test_sentiment_with_a_neutral_class_is_three_classes(score):
    found = score.set("label,pred\npositive,positive\nneutral,negative\nnegative,negative\n")
    assert found["classes"] == ["negative", "neutral", "positive"]
    assert "f1_macro" in score.refusal("label,pred\na,a\nb,c\n", "--metrics f1")


def test_the_ignored_target_is_left_out(score):
    assert score("label,pred\n1,1\n-100,0\n0,1\n")["accuracy"] == 0.5


def test_ordered_classes_serve_both_kinds_of_metric(score):
    target, preds = [1, 2, 10, 10, 2], [2, 2, 10, 1, 10]
    values = score(csv("label,pred", target, preds), "--metrics cohen_kappa_quadratic,mae")
    assert values["cohen_kappa_quadratic"] == pytest.approx(
        oracle.cohen_kappa_score(target, preds, weights="quadratic")
    )
    assert values["mae"] == 18 / 5
