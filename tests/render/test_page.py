import base64
import html
import re
from xml.etree import ElementTree

import numpy as np
import pyarrow as pa
import pytest

import steelyard as sy
from steelyard.analysis.comparing.runs import Side, compare_runs
from tests.render.browser import chromium, opened

MARKUP = '</td></table><script>alert(1)</script><img src="x" onerror="alert(2)">{{7*7}}'
CLASSES = ["$\\bad{$", "_<b>猫"]


def titles(page):
    return re.findall(r"<figcaption>(.*?)</figcaption>", page.html)


def words_in_pictures(page):
    pictures = [ElementTree.fromstring(base64.b64decode(svg)) for svg in re.findall(r"base64,([^\"]+)", page.html)]
    return [[node.text for node in picture.iter("{http://www.w3.org/2000/svg}text")] for picture in pictures]


def classifier(noise):
    random = np.random.default_rng(0)
    target, logits = random.integers(0, 2, 200), random.normal(size=(200, 2))
    logits += 2 * np.eye(2)[target] + noise * random.normal(size=(200, 2))
    given = {"ids": [f"{MARKUP}{at}" for at in range(200)], "groups": {MARKUP: [MARKUP, "x" * 300] * 100}}
    report = sy.evaluate(["accuracy", "auroc", "f1_per_class"], logits=logits, target=target, classes=CLASSES, **given)
    return report, target, logits, pa.table({"id": given["ids"], "text": [f"text {at} {MARKUP}" for at in range(200)]})


@pytest.fixture(scope="module")
def pages():
    (a, *_, texts), (b, *_) = classifier(0), classifier(2)
    sides = ({MARKUP: Side(report.record.signed({MARKUP: MARKUP}), texts)} for report in (a, b))
    golden = np.random.default_rng(0).normal(size=(16, 64))
    tensors = [{MARKUP: array} for array in ((1.1 * golden).astype("f2"), golden.astype("f2"), golden)]
    return {
        "evaluation": sy.page(a),
        "comparison": sy.page(compare_runs(*sides, (MARKUP, "b"), None, 0.01)),
        "parity": sy.page(sy.parity.check(tensors[0], baseline=tensors[1], golden=tensors[2])),
    }


def test_an_evaluation_shows_scores_intervals_plots_and_the_worst_example(pages):
    report, target, logits, _ = classifier(0)
    page = pages["evaluation"]
    assert titles(page) == ["Confusion matrix", "ROC curve", "Precision and recall", "Calibration", "Histogram of loss"]
    low, high = sy.score(report.record, "accuracy", interval=0.95).intervals["accuracy"]
    assert (
        page.html.index(f"{report['accuracy']:.5f}")
        < page.html.index(f"{low:.5f} to {high:.5f}")
        < page.html.index("<figure")
    )
    counts = np.bincount(2 * target + logits.argmax(1))
    assert {*map(str, counts), *CLASSES} <= {*words_in_pictures(page)[0]}
    worst = (logits[np.arange(200), 1 - target] - logits[np.arange(200), target]).argmax()
    assert (
        html.unescape(re.search(r"Worst examples.*?<td[^>]*>(.*?)</td>", page.html, re.DOTALL)[1]) == f"{MARKUP}{worst}"
    )


def test_markup_stays_text_in_the_file_and_in_a_notebook(pages):
    for page in pages.values():
        assert "<script" not in page.html
        assert MARKUP in html.unescape(page.html)
        assert html.unescape(re.search(r'srcdoc="([^"]*)"', page._repr_html_())[1]) == page.html


@pytest.mark.parametrize(
    ("metrics", "given", "expected"),
    [
        (
            "mse",
            {"preds": [1.0, 2, 4], "target": [1.0, 2, 3]},
            ["Predictions against targets", "Histogram of absolute error"],
        ),
        ("mean", {"values": [np.inf, 1e308, 1e308]}, ["Histogram of value"]),
        ("accuracy", {"preds": ["a", "b\0"], "target": ["a", "a"]}, ["Confusion matrix"]),
        ("confusion_matrix", {"preds": [1, 0], "target": [1, 1], "keep": "totals"}, ["Confusion matrix"]),
        ("accuracy", {"preds": [1], "target": [-100]}, []),
        ("f1_macro", {"preds": np.arange(50), "target": np.arange(50)[::-1]}, []),
        ("auroc", {"scores": [0.1, 0.2], "target": [1, 1]}, ["Precision and recall"]),
        ("auroc", {"scores": np.eye(2), "target": np.eye(2, dtype=int)}, ["ROC curve", "Precision and recall"]),
        ("span_f1", {"preds": [["B-A", "O"]], "target": [["O", "O"]]}, []),
    ],
)
def test_any_record_gets_the_pictures_that_it_can_give(metrics, given, expected):
    report = sy.evaluate(metrics, **given)
    page = sy.page(report)
    assert (titles(page), len(words_in_pictures(page))) == (expected, len(expected))
    if "keep" not in given:
        lower = ["mean"] if metrics == "mean" else []
        assert "<h1>Comparison</h1>" in sy.page(sy.compare(report, report, margin=0.1, lower_is_better=lower)).html


@pytest.mark.heavy
def test_in_chromium_pages_fit_load_nothing_and_run_nothing(pages, tmp_path):
    with chromium() as browser:
        for name, page in pages.items():
            page.save(path := tmp_path / f"{name}.html")
            for width in (1280, 360):
                with opened(browser, path, width) as (tab, events):
                    assert MARKUP in tab.inner_text("main")
                    assert tab.evaluate("document.documentElement.scrollWidth") == width
                    drawn = tab.evaluate("[...document.images].map(i => i.naturalWidth > 0 && i.width > 200)")
                    assert drawn == [True] * len(titles(page))
                    if name != "evaluation":
                        assert tab.inner_text("#verdict strong") == "fail"
                        assert tab.locator("#verdict").bounding_box()["y"] < 300
                    assert events == []


@pytest.mark.parametrize(
    ("name", "title", "first"),
    [("loss", "Worst examples", "high"), ("accuracy", "Worst examples", "low"), ("quux", "Highest values", "high")],
)
def test_the_worst_of_bare_values_follow_their_direction(name, title, first):
    page = sy.page(sy.evaluate({name: "mean"}, values=[0.5, 0.9, 0.1], ids=["middle", "high", "low"]))
    assert re.search(rf"{title}.*?<td[^>]*>(.*?)</td>", page.html, re.DOTALL)[1] == first
