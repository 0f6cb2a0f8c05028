import pytest

import steelyard as sy

INPUTS = {"probs": [0.1, 0.4, 0.7, 0.9], "target": [0, 1, 0, 1]}


def test_options_follow_a_name_in_brackets_and_the_name_stays():
    assert dict(sy.evaluate(["f1(threshold=0.3)"], **INPUTS)) == {"f1": 0.8}
    assert dict(sy.evaluate(["f1 ( threshold = .3, average='macro' )"], **INPUTS)) == {"f1": pytest.approx(11 / 15)}


def test_a_name_that_occurs_twice_keeps_its_options():
    assert dict(sy.evaluate(["f1", "f1(threshold=0.3)"], **INPUTS)) == {"f1": 0.5, "f1(threshold=0.3)": 0.8}


def test_a_comparison_takes_the_options_over_the_records_own():
    evaluator = sy.Evaluator(["f1(threshold=0.8)", "auroc"])
    evaluator.update(**INPUTS)
    found = sy.compare(evaluator.record(), evaluator.record(), metrics=["f1(threshold=0.3)"])
    assert found.metrics["f1"].a == 0.8


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("f1(treshold=0.3)", "did you mean 'threshold'"),
        ("f1(0.3)", "with its value"),
        ("f1(threshold=0.3,threshold=0.4)", "each option once"),
        ("f1(threshold=1/2)", "threshold takes a number"),
        ("f1(average=mean)", "is not one of"),
        ("f1(threshold=0.3", "no metric named"),
    ],
)
def test_options_that_cannot_be_read_are_refused(name, message):
    with pytest.raises(sy.InputError, match=message):
        sy.evaluate([name], **INPUTS)
