"""One layout of a result, in a terminal, as text and in a notebook."""

import html
import subprocess
import sys

import numpy as np
import pytest

import steelyard as sy
from steelyard.analysis.run import Run
from steelyard.render.terminal import show, show_run

MARKUP = "[red]<b>\x1b[2J"
ESCAPED = r"[red]<b>\x1b[2J"


def report(wrong):
    preds = [MARKUP if index in wrong else "cat" for index in range(20)]
    groups = {MARKUP: [MARKUP, None] * 10}
    return sy.evaluate("accuracy", preds=preds, target=["cat"] * 20, ids=range(20), groups=groups, interval=0.95)


def test_a_run_shows_its_scores_and_then_details_of_any_kind(capsys):
    details = {"columns": {"image": "path"}, "sizes": list(range(25)), "pixels": 12000, "crop": None, "mode": MARKUP}
    show_run(Run({"dev": report({0})}, details={"dev": details}, warnings=["mind this"]), as_json=False)
    printed, told = capsys.readouterr()
    lines = [line.rstrip() for line in printed.splitlines()]
    assert lines[:2] == ["dev: 20 examples, 19 of 20 right", "metric     value     95% interval"]
    assert (lines[-3], lines[-1]) == ("columns: image = path", f"pixels: 12,000; mode: {ESCAPED}")
    assert lines[-2].endswith("18, 19, and 5 more")
    assert told == "warning: mind this\n"


def test_class_names_that_hold_commas_are_listed_between_semicolons(capsys):
    details = {"classes": ["house finch, linnet", "jay"]}
    show_run(Run({"dev": report({0})}, details={"dev": details}), as_json=False)
    assert "classes: house finch, linnet; jay" in capsys.readouterr().out


def parity_result():
    golden = np.random.default_rng(0).normal(size=(4, 64))
    return sy.parity.check({MARKUP: (1.1 * golden).astype("f2")}, golden={MARKUP: golden})


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda: Run({MARKUP: report({0})}), ["19 of 20 right", "(missing)", "0.95000"]),
        (lambda: sy.compare(report({0}), report({1, 2}), margin=0.01), ["inconclusive", "2 broken, 1 fixed", "higher"]),
        (parity_result, ["fail under the default policy", "largest ULPs"]),
    ],
)
def test_every_medium_says_the_same_and_keeps_users_text_as_text(make, expected, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    result = make()
    show(result.to_document())
    notebook = result._repr_html_()
    assert "<b>" not in notebook
    for shown in (capsys.readouterr().out, repr(result), html.unescape(notebook)):
        assert "\x1b" not in shown
        assert [text for text in (ESCAPED, *expected) if text not in shown] == []


def test_advice_to_a_python_caller_names_no_flag():
    for margin, advice in [(None, "margin=0.01"), (0.01, "margin={'changed_labels': 0.01}")]:
        shown = repr(sy.compare(report(()), report(range(1)), margin=margin))
        assert (advice in shown, "--" in shown) == (True, False)


def test_showing_a_parity_result_loads_no_metric_and_no_plot():
    code = "import sys, steelyard as sy; from steelyard.render.terminal import show; "
    code += "show(sy.parity.check([1.0], golden=[1.0]).to_document()); "
    code += "sys.exit(bool({'steelyard.metrics', 'matplotlib', 'jinja2'} & {*sys.modules}))"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.returncode, "policy" in done.stdout) == (0, True), done.stderr
