import csv
import dataclasses
import json
import re
import sys

import numpy as np
import pytest

import steelyard as sy
from steelyard.cli.main import main


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """The command in this process, in a scratch folder: its status, output and messages."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["steelyard", *map(str, arguments)])
        with pytest.raises(SystemExit) as stopped:
            main()
        return stopped.value.code or 0, *capsys.readouterr()

    return run


@pytest.fixture
def scored(run, tmp_path):
    def scored(name, wrong, size=400, order=1, ids=True):
        rows = [(f"q{at}", f"=text {at}\x1b[2J", "ny"[at % 2], "ny"[(at + (at in wrong)) % 2]) for at in range(size)]
        with (tmp_path / f"{name}.csv").open("w", newline="") as file:
            lines = [("id", "text", "label", "prediction"), *rows[::order]]
            csv.writer(file).writerows(line if ids else line[1:] for line in lines)
        options = ["--text", "text", "--metrics", "accuracy", *["--ids", "id"] * ids]
        assert run("score", f"{name}.csv", *options, "--out", name)[0] == 0
        return name

    return scored


def test_the_status_is_the_verdict(run, scored):
    a, b = scored("a", {0}), scored("b", range(1, 21), order=-1)
    margins = [[], ["--margin", "0.1"], ["--margin", "accuracy=0.01"], ["--margin", "0.05"]]
    assert [run("compare", a, b, *margin)[0] for margin in margins] == [0, 0, 1, 3]
    stored = json.loads(run("compare", a, b, "--json")[1])
    found = stored["sets"]["a"]
    assert (stored["verdict"], found["flips"], found["metrics"]["accuracy"]["difference"]) == (
        None,
        21,
        pytest.approx(-19 / 400),
    )
    assert found["changed"][0] == {
        "id": "q1",
        "change": "broken",
        "target": "y",
        "a": "y",
        "b": "n",
        "text": "=text 1\x1b[2J",
    }
    shown = run("compare", a, b, "--margin", "0.05")[1]
    assert "20 broken, 1 fixed" in shown
    assert "examples would settle it" in shown
    assert "to settle it, add examples; or bound the labels that change" in shown
    assert "\x1b" not in shown


def test_out_keeps_the_page_and_every_changed_example(run, scored, tmp_path):
    a, b = scored("a", (), ids=False), scored("b", range(70), ids=False)
    status, printed, _ = run("compare", a, b, "--margin", "0.01", "--out", "both", "--json")
    assert (status, json.loads(printed)) == (1, json.loads((tmp_path / "both/report.json").read_text()))
    rows = list(csv.DictReader((tmp_path / "both/changed-a.csv").read_text().splitlines()))
    assert (len(rows), rows[69]["text"]) == (70, "'=text 69\\x1b[2J")
    assert run("report", "both", "--out", "again.html")[0] == run("report", a, b, "--margin", "0.01")[0] == 0
    pages = {(tmp_path / name).read_text() for name in ("both/report.html", "again.html", "comparison.html")}
    assert len(pages) == 1


def test_the_page_of_two_runs_takes_a_confidence(run, scored, tmp_path):
    a, b = scored("a", ()), scored("b", range(70))
    assert run("report", a, b, "--confidence", "0.99")[0] == 0
    assert "99% interval" in (tmp_path / "comparison.html").read_text()
    assert run("report", a, "--confidence", "0.99")[0] == 2


def test_bad_input_gets_one_message_and_loses_nothing(run, scored, tmp_path):
    a, short = scored("a", ()), scored("short", (), size=398)
    (tmp_path / "mine.html").write_text("<p>mine</p>")
    (tmp_path / "odd.json").write_text('{"format": 1, "sets": {"dev": 3}}')
    for arguments, message in [
        (["compare", a, short], "2 ids are only in a ('q398', 'q399')"),
        (["compare", a, "nowhere"], "nowhere does not exist"),
        (["compare", a, "a.csv"], "first run: steelyard score"),
        (["compare", a, a, "--margin", "0,01"], "give one number"),
        (["compare", a, a, "--metrics", "auroc"], "auroc: needs the statistic"),
        (["compare", a, a, "--sets", "dev"], "has no set 'dev'"),
        (["compare", a, a, "--out", a], "holds another run"),
        (["compare", a, a, "--out", "mine.html"], "is not a Steelyard page"),
        (["report", a, "--out", "a.csv"], "is not a Steelyard page"),
        (["report", "a.csv"], "first run: steelyard score"),
        (["report", "odd.json"], "odd.json is damaged"),
    ]:
        status, printed, told = run(*arguments)
        assert (status, printed, message in told) == (2, "", True), told
    assert (tmp_path / "mine.html").read_text() == "<p>mine</p>"


def test_a_mean_of_values_gets_a_verdict_only_with_a_direction(run, tmp_path):
    for name, right in {"a": 232, "b": 132}.items():
        (tmp_path / f"{name}.csv").write_text("id,marks\n" + "".join(f"{n},{int(n < right)}\n" for n in range(400)))
        assert run("score", f"{name}.csv", "--values", "marks", "--out", name)[0] == 0
    status, shown, _ = run("compare", "a", "b")
    assert (status, "not stated" in shown) == (0, True)
    for command in ("compare", "report"):
        status, _, told = run(command, "a", "b", "--margin", "0.01")
        assert (status, "--higher-is-better mean" in " ".join(told.split())) == (2, True)
    status, shown, _ = run("compare", "a", "b", "--margin", "0.01", "--higher-is-better", "mean")
    assert (status, "higher" in shown) == (1, True)
    assert run("compare", "a", "b", "--margin", "0.01", "--lower-is-better", "mean")[0] == 0
    assert run("report", "a", "b", "--margin", "0.01", "--higher-is-better", "mean")[0] == 0
    page = (tmp_path / "comparison.html").read_text()
    assert ('class="fail"' in page, "fall in value" in page) == (True, True)
    assert re.search(r"Worst examples.*?<td[^>]*>(.*?)</td>", page, re.DOTALL)[1] == "132"  # b's first mark of 0


@pytest.mark.parametrize("hashed", [True, False])
def test_changed_texts_are_listed_from_a_folder_even_if_its_record_has_no_hashes(run, tmp_path, hashed):
    for name, first in {"a": "foo", "b": "bar"}.items():
        (tmp_path / f"{name}.csv").write_text(f"id,target,prediction\nq1,x y,{first}\nq0,z,z\n")
        assert run("score", f"{name}.csv", "--metrics", "wer", "--out", name)[0] == 0
    if not hashed:
        record = sy.Record.load(path := tmp_path / "a/sets/a/record.parquet")
        dataclasses.replace(record, table=record.table.drop_columns("prediction_hash")).save(path)
    (found,) = json.loads(run("compare", "a", "b", "--json")[1])["sets"].values()
    assert found["changed"] == [
        {"id": "q1", "change": "changed", "target": "x y", "a": "foo", "b": "bar", "worse_by": 0}
    ]


def test_two_teams_on_wnut(run, shared_data, tmp_path):
    files = [path for path in (shared_data / "wnut17").rglob("*") if path.is_file()]
    gold = next(path for path in files if "annotated" in path.name)
    for team in ("uh_ritual", "drexel_cci"):
        assert run("score", next(p for p in files if team in p.name), "--gold", gold, "--out", team)[0] == 0
    status, printed, _ = run(
        "compare", "uh_ritual", "drexel_cci", "--metrics", "span_f1", "--margin", "0.05", "--json", "--out", "c"
    )
    (found,) = json.loads(printed)["sets"].values()
    assert (status, round(found["metrics"]["span_f1"]["a"], 4), round(found["metrics"]["span_f1"]["b"], 4)) == (
        1,
        0.4186,
        0.2630,
    )
    assert found["flips"] > found["broken"] > found["fixed"] > 0
    assert all(each["a"] != each["b"] for each in found["changed"])


def test_report_takes_the_json_of_parity(run, tmp_path):
    golden = np.random.default_rng(0).normal(size=(8, 64))
    for name, array in {"c": (1.5 * golden).astype("f2"), "b": golden.astype("f2"), "g": golden}.items():
        np.save(tmp_path / name, array)
    printed = run("parity", "--candidate", "c.npy", "--baseline", "b.npy", "--golden", "g.npy", "--json")[1]
    (tmp_path / "parity.json").write_text(printed)
    assert run("report", "parity.json")[0] == 0
    assert '<div id="verdict" class="fail">' in (tmp_path / "parity.html").read_text()


def test_a_set_is_not_headed_by_a_name_that_only_one_run_gives_it(run, scored):
    a, b = scored("old", {0}), scored("new", {1})
    assert "Comparison of 400 examples" in run("compare", a, b)[1]
    assert "old: 400 examples" in run("compare", a, a)[1]
    assert json.loads(run("compare", a, b, "--json")[1])["set_names"] == ["old", "new"]


def test_recipes_can_be_named_and_patterns_without_quotes_are_explained(run, scored):
    runs = [scored(name, {at}) for at, name in enumerate(["a1", "a2", "b1", "b2"])]
    shown = run("compare", "adam=a1,a2", "muon=b1,b2")[1]
    assert shown.startswith("a: adam\nb: muon\n")
    assert "2 runs of a" in shown
    status, _, message = run("compare", *runs)
    assert (status, "put each pattern in quotes" in message) == (2, True)


def test_changed_detections_are_listed_by_how_much_they_changed(run):
    boxes = [[20 * at, 0, 20 * at + 10, 10] for at in range(3)]

    def first(count):
        return {"boxes": boxes[:count], "labels": [0] * count, "scores": [0.9] * count}

    target = [{"boxes": boxes, "labels": [0] * 3}] * 3
    for name, found in {"a": [3, 3, 1], "b": [2, 3, 3]}.items():
        preds = list(map(first, found))
        sy.evaluate(["box_ap"], preds=preds, target=target, ids=range(3)).record.save(f"{name}.parquet")
    (result,) = json.loads(run("compare", "a.parquet", "b.parquet", "--json")[1])["sets"].values()
    assert [(each["id"], each["worse_by"]) for each in result["changed"]] == [(2, -2), (0, 1)]
    assert result["worse_by"] == "rise in boxes missed at IoU 0.5"


def test_a_threshold_is_refused_a_page_by_name(run, tmp_path):
    choice = sy.choose_threshold(sy.evaluate(["auroc"], logits=np.arange(40.0) / 10 - 2, target=np.arange(40) > 20))
    (tmp_path / "choice.json").write_text(json.dumps(choice.to_json()))
    status, _, message = run("report", "choice.json")
    assert (status, "is a threshold, which has no page" in message) == (2, True)
