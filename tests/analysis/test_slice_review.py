import numpy as np
import pytest

import steelyard as sy


def sliced(metrics, error_rates, size=200, seed=0, classes=2, **options):
    random = np.random.default_rng(seed)
    group = np.repeat(list(error_rates), size)
    target = random.integers(0, classes, len(group))
    preds = np.where(random.random(len(group)) < np.repeat(list(error_rates.values()), size), target + 1, target)
    keywords = {"ids": range(len(group)), "groups": {"language": group}, **options}
    return sy.evaluate(metrics, preds=preds % classes, target=target, **keywords)


def marked(report):
    return [value for value in report.slices["language"] if report.slice_review.differs("language", value)]


@pytest.mark.parametrize("metric", ["accuracy", "f1", "hamming"])
def test_a_printed_report_shows_the_weakest_slice_first_and_marks_it(metric):
    report = sliced([metric], {**dict.fromkeys("abcdefghijklmnopqr", 0.1), "sw": 0.35})
    assert marked(report) == ["sw"]
    first = next(line for line in repr(report).splitlines() if " 200 " in line).split()
    assert (first[0], first[-1]) == ("sw", "worse")
    assert "worse" in report._repr_html_()


@pytest.mark.parametrize(("metric", "classes", "size"), [("accuracy", 2, 5), ("accuracy", 2, 80), ("f1_macro", 30, 25)])
def test_slices_that_are_alike_are_seldom_marked(metric, classes, size):
    rates = dict.fromkeys(range(20), 0.1)
    assert sum(bool(marked(sliced([metric], rates, size, seed, classes))) for seed in range(8)) <= 1


def test_a_total_is_not_marked_for_its_slices_size():
    report = sy.evaluate(
        ["sum"], values=np.arange(1000.0) % 7, ids=range(1000), groups={"language": np.arange(1000) < 100}
    )
    assert marked(report) == []


def test_a_tidy_table_has_a_row_for_each_slice_and_metric():
    report = sliced(["accuracy", "recall_per_class", "confusion_matrix"], {1: 0.05, 2: 0.4})
    table = sy.score(report.record, interval=0.9).to_pandas()
    assert list(table["metric"]) == ["accuracy", "recall_per_class[0]", "recall_per_class[1]"] * 3
    accuracy = table[table["metric"] == "accuracy"]
    assert list(accuracy["slice"]) == [None, 1, 2]
    assert list(accuracy["value"]) == [part["accuracy"] for part in (report, *report.slices["language"].values())]
    assert list(accuracy["differs_from_rest"][1:]) == [True, True]
    assert list(table[table["differs_from_rest"]]["slice"]) == [1, 2]  # It is a mask, though most rows were not tested.
    assert (accuracy["low"] < accuracy["value"]).all()


def test_a_comparison_has_a_tidy_table_too():
    a, b = (sliced(["accuracy"], {"de": 0.1, "en": rate}) for rate in (0.1, 0.3))
    result = sy.compare(a, b, margin=0.01)
    table = result.to_pandas()
    assert list(table["slice"]) == [None, "en", "de"]
    assert tuple(table.loc[0, ["low", "high", "verdict"]]) == (*result.metrics["accuracy"].interval, "fail")


def test_a_mark_compares_a_slice_with_the_rest_even_where_the_whole_set_beats_both():
    random = np.random.default_rng(0)
    group = np.repeat([0, 1], 500)
    target = random.normal(size=1000) + 10 * group
    preds = target + (0.5 + group) * random.normal(size=1000)
    report = sy.evaluate(["pearson"], preds=preds, target=target, groups={"language": group})
    assert all(part["pearson"] < report["pearson"] for part in report.slices["language"].values())
    rows = [line.split() for line in repr(report).splitlines() if " 500 " in line]
    assert [(row[0], row[-1]) for row in rows] == [("1", "worse"), ("0", "better")]


@pytest.mark.parametrize("clustered", [False, True])
def test_the_samples_of_a_large_set_still_show_its_weak_slice(clustered):
    rates = {**dict.fromkeys(range(29), 0.1), 29: 0.17}
    cluster = {"cluster": np.arange(60_000) // 5} if clustered else {}
    assert marked(sliced(["accuracy"], rates, size=2000, **cluster)) == [29]
