import base64
import html
import io
import json
import os
import re
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pyarrow as pa
import pytest
from PIL import Image

import steelyard as sy
from steelyard.analysis.comparing.runs import Side, compare_runs
from steelyard.analysis.run import Run
from steelyard.render.page import Page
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


def jpeg(shade):
    image = io.BytesIO()
    Image.new("L", (48, 32), shade).save(image, "JPEG")
    return image.getvalue()


@pytest.fixture(scope="module")
def image_pages():
    """The pages of four images, of which a gets the first wrong, and b the first and the third."""
    images = pa.table(
        {"id": range(4), "text": [f"{n}.png" for n in range(4)], "thumbnail": map(jpeg, range(0, 200, 50))}
    )
    a, b = (
        sy.evaluate("accuracy", preds=preds, target=[0] * 4, ids=range(4)) for preds in ([1, 0, 0, 0], [1, 0, 1, 0])
    )
    compared = compare_runs({"dev": Side(a.record, images)}, {"dev": Side(b.record, images)}, ("a", "b"), None, None)
    assert "thumbnail" not in json.dumps(compared.to_json()) + repr(compared)
    return sy.page(Run({"dev": a}, predictions={"dev": images})), sy.page(compared)


def test_the_worst_and_the_changed_images_have_their_thumbnails(image_pages):
    shown = [re.findall(r'image/jpeg;base64,([^"]+)".*?>(\d)\.png<', page.html, re.DOTALL) for page in image_pages]
    assert [[number for _, number in rows] for rows in shown] == [["0"], ["2", "0", "2"]]
    assert all(base64.b64decode(data) == jpeg(50 * int(number)) for rows in shown for data, number in rows)


@pytest.mark.heavy
def test_in_chromium_thumbnails_show_and_nothing_is_loaded(image_pages, tmp_path):
    image_pages[1].save(path := tmp_path / "page.html")
    with chromium() as browser, opened(browser, path, 1280) as (tab, events):
        assert tab.eval_on_selector_all("td img", "images => images.map(image => image.naturalWidth)") == [48] * 3
        assert events == []


def test_saved_json_gives_the_tables_of_the_run_itself(tmp_path):
    given = {"preds": [0, 1, 1, 2] * 10, "target": [0, 1, 2, 2] * 10, "groups": {"half": ["x", "y"] * 20}}
    report = sy.evaluate(["accuracy", "f1_per_class", "confusion_matrix"], **given, ids=range(40), interval=0.9)
    run = Run({"dev": report}, {"model": "m"}, {"seconds": 1.5}, ["a warning"], {"dev": {"columns": {"text": "body"}}})
    (tmp_path / "run.json").write_text(json.dumps(run.to_json()))
    pages = sy.page(tmp_path / "run.json"), sy.page(run)
    stored, fresh = (re.findall(r"<(?:td|th|p)\b.*?</", page.html, re.DOTALL) for page in pages)
    assert set(stored) < set(fresh)  # The record adds the worst examples.
    for text in ("90% interval", "By class", "Slices by half", "columns: text = body", "a warning", report.digest):
        assert text in pages[0].html


def test_a_folder_of_format_1_gets_its_page():
    folder = Path(__file__).parents[1] / "stored/format-1/run"
    page = sy.page(folder)
    for name, stored in json.loads((folder / "report.json").read_text())["sets"].items():
        assert f"{name}: {stored['examples']:,} examples" in page.html
        assert f"{stored['metrics']['accuracy']['value']:.5f}" in page.html
    assert "Confusion matrix" in titles(page)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_is_refused_without_waiting_for_a_writer(tmp_path):
    os.mkfifo(tmp_path / "page.html")
    with pytest.raises(sy.InputError, match="is not a Steelyard page"):
        Page("<p>").save(tmp_path / "page.html")
