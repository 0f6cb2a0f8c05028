import json

import pytest
from sklearn import metrics as oracle

import steelyard as sy
from steelyard.runs.folder import RunFolder


def lines(*rows):
    return "\n".join(map(json.dumps, rows))


@pytest.mark.parametrize("header", ["label,prediction", "y_true,y_pred", "Gold Label,Predicted", "actual,Pred "])
def test_obvious_names_need_no_flags_and_are_told(score, header):
    assert score(f"{header}\n1,1\n0,1\n")["accuracy"] == 0.5
    target, preds = header.strip().split(",")
    assert f"target = {target}, preds = {preds}" in score.told


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("label,gold,pred\n1,1,1\n", "", "'label' and 'gold' could be the target; choose with --target"),
        ("1,1\n0,1\n", "", "Pass --target"),
        ("label,guess\n1,1\n", "", "Pass --preds"),
        ("label,pred\n1,0.8\n0,0.3\n", "", "--probs"),
        ("label,pred\n1,1\n", "--target 1 --preds label", "both as --target and as --preds"),
        ("label,pred\n1,1\n", "--metrics acuracy", "did you mean 'accuracy'"),
        ("label,pred\n1,1\n", "--metrics auroc", "--scores"),
        ("label,pred\n1,1\n", "--interval 95", "--interval 95 is not a confidence level; give one between 0 and 1"),
        ("label,pred\n1,1\n", "--threshold 0.3", "--threshold turns scores into labels"),
        ("label,pred,w1,w2\n1,1,1,1\n", "--weight w*", "--weight takes one column"),
        ("label,score\n1,3\n0,1\n", "--metrics accuracy", "--threshold"),
        ("label,prob\n1,0.5\n0,1.5\n", "", "line 3, column 2 ('prob'): '1.5' is outside 0 to 1"),
        ("label,p0,p1\n1,0.5,0.5\n0,0.5,-1\n", "", "line 3, column 3 ('p1'): '-1' is outside 0 to 1"),
        ("label,pred,w\n1,1,-2\n", "--weight w", "line 2, column 3 ('w'): '-2' is negative"),
        ("label,pred,score\n1,1,0.8\n0,0,0.9\n", "", "looks like the confidence"),
        ("id,label,pred\n7,1,1\n7,0,1\n", "--ids id", "7"),
    ],
)
def test_what_is_unclear_or_wrong_names_its_cause(score, content, options, message):
    assert message in score.refusal(content, options)


def test_columns_by_number_without_a_header(score):
    assert score("1;1\n0;1\n0;0\n1;1\n", "--target 1 --preds 2")["accuracy"] == 0.75


def test_fractions_are_scored_as_values(score):
    values = score("score;prediction\n0,5;1\n2;2,25\n4,5;3\n")
    assert values["r2"] == pytest.approx(oracle.r2_score([0.5, 2, 4.5], [1, 2.25, 3]))


def test_numbers_with_thousands_are_values(score):
    assert score("target\tpred\n1,000.5\t1,002.5\n2,000.5\t2,000.5\n")["mae"] == 1


def test_several_outputs(score):
    values = score("a,b,x,y\n1,2,1,4\n3,5,2,5\n", "--target a,b --preds x,y --metrics mae")
    assert values == {"mae": oracle.mean_absolute_error([[1, 2], [3, 5]], [[1, 4], [2, 5]])}


def test_values_alone(score):
    assert score("10000001\n10000003\n10000002\n") == {"mean": 10000002, "std": 1, "sum": 30000006}
    assert score("label,loss\n1,1\n0,3\n", "--values loss --metrics mean,cross_entropy") == {
        "mean": 2,
        "cross_entropy": 2,
    }


def test_a_threshold_turns_scores_into_labels(score):
    assert score("label,score\n1,3\n0,1\n0,2.5\n1,4\n", "--threshold 2")["accuracy"] == 0.75


def test_a_threshold_outranks_saved_labels_in_the_export_too(score):
    assert "preds" not in score.set("label,pred,prob\n1,0,0.4\n0,0,0.1\n", "--threshold 0.3 --out out")["columns"]
    assert RunFolder(score.folder / "out").predictions("a")["prediction"].to_pylist() == [1, 0]


def test_weights_slices_and_intervals_are_the_librarys(score):
    content = "id,label,pred,w,lang\n007,1,1,2,en\n7,0,1,1,NA\n8,0,0,0.5,en \n9,1,0,1,\n"
    found = score.set(content, "--metrics accuracy --weight w --by lang --interval 0.9")
    report = sy.evaluate(
        ["accuracy"],
        ids=["007", "7", "8", "9"],
        target=[1, 0, 0, 1],
        preds=[1, 1, 0, 0],
        weight=[2, 1, 0.5, 1],
        groups={"lang": ["en", "NA", "en", None]},
        interval=0.9,
    )
    expected = json.loads(json.dumps(report.to_json()))
    assert [found[key] for key in ("metrics", "slices", "digest")] == [
        expected[key] for key in ("metrics", "slices", "digest")
    ]


def test_lists_of_token_labels(score):
    content = lines({"labels": [1, -100, 2], "preds": [1, 0, 0]}, {"labels": [2], "preds": [2]})
    assert score(content, name="a.jsonl")["accuracy"] == 2 / 3
    assert "line 3, column 2" in score.refusal(content + '\n{"labels": [1], "preds": []}', name="a.jsonl")


def test_multilabel(score):
    target, probs = [[1, 0], [1, 1], [0, 1]], [[0.9, 0.6], [0.2, 0.8], [0.3, 0.7]]
    expected = pytest.approx(oracle.f1_score(target, [[1, 1], [0, 1], [0, 1]], average="macro"))
    content = lines(*({"labels": a, "probs": b} for a, b in zip(target, probs, strict=True)))
    assert score(content, "--out out", name="a.jsonl")["f1_macro"] == expected
    assert score("a,b,x,y\n1,0,1,1\n1,1,0,1\n0,1,0,1\n", "--target a,b --preds x,y")["f1_macro"] == expected


def test_the_two_lines_of_nemo(score):
    assert score("labels\t1 0 2 1\npreds\t1 0 1 1\n", name="mnli_DEV.txt")["accuracy"] == 0.75
    assert score("labels\t0.5 2.0\npreds\t1.0 2.0\n", name="stsb_DEV.txt")["mae"] == 0.25


@pytest.mark.parametrize("name", ["predict", "pred_text"])
def test_an_empty_hypothesis_is_a_prediction_and_is_never_skipped(score, name):
    content = f"label,{name}\na b,a b\nc d e,\n"
    assert score(content, "--metrics wer --skip-empty") == score(content, "--metrics wer") == {"wer": 0.6}


def test_several_columns_of_references(score):
    content = "ref1,ref2,pred\nyes,sure,sure\nno,,\n"
    assert score(content, "--target ref* --metrics exact_match") == {"exact_match": 0.5}


def test_a_metrics_own_threshold_finds_the_scores_and_outranks_the_option(score):
    content = "label,pred,prob\n1,0,0.4\n0,0,0.1\n1,1,0.9\n"
    options = "--metrics 'recall,recall(threshold=0.3,average=binary)'"
    assert list(score(content, options).values()) == [0.5, 1]
    assert list(score(content, f"{options} --threshold 0.95").values()) == [0, 1]


def test_the_usual_metrics_are_those_that_take_weights(score):
    assert score("target,pred,w\n1.5,1,3\n2,3.5,1\n", "--weight w")["mae"] == 0.75


def test_nemo_manifest(score):
    rows = '{"text": "a b", "pred_text": "a b"}\n{"text": "c d e", "pred_text": ""}\n'
    assert score(rows, "--metrics wer", "a.json") == {"wer": 0.6}


def test_spark_json_with_vectors_and_a_part_of_one_row(score):
    row = '{"label": %d, "prediction": %d, "probability": {"type": 1, "values": %s}}\n'
    more = {"b.json": row % (0, 0, [0.7, 0.3]) + row % (0, 1, [0.4, 0.6])}
    values = score(row % (1, 1, [0.2, 0.8]), "b.json", "a.json", **more)
    assert (values["accuracy"], values["auroc"]) == (2 / 3, 1)
