"""The report, its slices, and its JSON."""

import pytest

import steelyard as sy


@pytest.mark.parametrize("keep", ["rows", "totals"])
@pytest.mark.parametrize("labels", [("cat", "dog", "eel"), (2, 5, 7)])
def test_a_slices_confusion_matrix_has_the_classes_of_the_whole_set(labels, keep):
    a, b, c = labels
    report = sy.evaluate(["confusion_matrix"], target=[a, b, c], preds=[a, c, c], groups={"g": [0, 1, 1]}, keep=keep)
    first, second = (part["confusion_matrix"].tolist() for part in report.slices["g"].values())
    assert (first, second) == ([[1, 0, 0], [0, 0, 0], [0, 0, 0]], [[0, 0, 0], [0, 0, 1], [0, 0, 1]])


def test_a_missing_group_value_and_the_text_none_are_two_slices_in_json():
    slices = sy.evaluate(["sum"], values=[1, 2, 4], groups={"g": [None, "None", "<None>"]}).to_json()["slices"]["g"]
    sums = {value: part["metrics"]["sum"]["value"] for value, part in slices.items()}
    assert sums == {"None": 2, "<None>": 4, "<<None>>": 1}


def test_a_printed_report_says_that_it_has_slices():
    report = sy.evaluate(["sum"], values=[1, 2], ids=[0, 1], groups={"<b>": ["en", "de"]})
    assert repr(report) == "Report of 2 examples\n  sum  3.00000\n  note: slices['<b>'] has 2 reports"
    assert "&lt;b&gt;" in report._repr_html_()
