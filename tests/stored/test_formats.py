"""What each format stored must open in every later version. Never rewrite these files: a new format gets a folder."""

import json
import shutil
from pathlib import Path

import pytest

import steelyard as sy
from steelyard.runs.folder import RunFolder


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(Path(__file__).with_name("format-1"), tmp_path / "stored")


def test_a_record_of_rows_scores_and_merges_with_a_new_one(stored):
    record = sy.Record.load(stored / "rows.parquet")
    report = sy.score(record)
    assert dict(report) == pytest.approx({"accuracy": 3 / 4, "auroc": 2 / 3, "cross_entropy": 0.9505096844132898})
    assert (report.digest, report.slices["lang"]["en"]["accuracy"]) == ("b7be4f154054ac1c520f82530c380cc4", 0.5)
    inputs = {"logits": [[0.0, 1], [0, 2]], "target": [1, 1], "ids": ["a", "e"], "groups": {"lang": ["en", "en"]}}
    assert sy.score(sy.merge(record, sy.evaluate(list(report), **inputs).record))["accuracy"] == 4 / 5


def test_a_record_of_totals(stored):
    report = sy.score(sy.Record.load(stored / "totals.parquet"))
    assert report == {"f1_macro": 11 / 15, "mean": 0.9375, "max": 2}
    assert report.digest == "5ec8e388f1968887bd922e4c2527e325"


def test_an_evaluators_state(stored):
    evaluator = sy.Evaluator(["sum"])
    evaluator.load_state_dict({"format": 1, "record": (stored / "evaluator.arrows").read_bytes(), "computed": False})
    evaluator.update(values=[2, 4], ids=[1, 2])
    assert evaluator.compute()["sum"] == 7


def test_a_run_folder(stored):
    folder = RunFolder(stored / "run")
    assert sy.score(folder.record("p")).digest == folder.report()["sets"]["p"]["digest"]
    assert folder.predictions("p").num_rows == 4


def test_a_stoppers_state(stored):
    stopper = sy.EarlyStopper("loss", patience="3checks")
    stopper.load_state_dict(json.loads((stored / "stopper.json").read_text()))
    assert (stopper.best, stopper.stopped, stopper.step(0.8, epoch=4).stop) == (0.5, False, True)


def test_a_folder_of_checkpoints(stored):
    best = sy.BestCheckpoints(stored / "checkpoints", "accuracy").best
    assert (best.value, best.epoch, (best.path / "w.txt").read_text()) == (0.75, 3, "weights\n")


def test_format_2_keeps_its_second_reading_and_its_folded_ids():
    folder = Path(__file__).with_name("format-2")
    lists = sy.Record.load(folder / "lists.parquet")  # targets [1, 3] and [2, 4], predicted as [1, 2] and [2, 5]
    assert sy.score(lists)["r2"] == (1 - 3) / 2
    longer = sy.evaluate(["r2"], preds=[[3, 3, 1]], target=[[3, 5, 3]], ids=[2]).record
    assert sy.score(sy.merge(lists, longer))["r2"] == 1 - 10 / 10
    totals = sy.Record.load(folder / "totals.parquet")  # ids and values from 0 to 2,999
    assert sy.score(totals, expect=3000)["mean"] == 1499.5
    with pytest.raises(sy.InputError, match="id 1500 came twice"):
        sy.merge(totals, sy.evaluate(["mean"], values=[1], ids=[1500], keep="totals").record)


@pytest.mark.parametrize("version", [1, 2])
def test_parity_measures_are_judged_again(version):
    stored = json.loads((Path(__file__).with_name("parity") / f"format-{version}.json").read_text())
    result = sy.parity.judge(stored)
    assert [result[name].verdict for name in ("sound", "wrong row", "stray")] == ["pass", "fail", "fail"]
    assert result["stray"].reasons[0].startswith("stray_ratio is 73.46")
    assert sy.parity.judge(stored, stray_ratio=80)["stray"].verdict == "pass"
    assert "stray_ratio" in sy.page(stored).html
