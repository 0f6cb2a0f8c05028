"""What people share names no home folder."""

import json
import shutil

import numpy as np
import pytest

import steelyard as sy
from tests.text import tiny
from tests.text.commands import call


@pytest.fixture(params=["own", "another user's"])
def home(request, tmp_path, monkeypatch):
    folder = tmp_path / ("people" if request.param == "own" else "home") / "alice"
    folder.mkdir(parents=True)
    if request.param == "own":
        monkeypatch.setenv("HOME", str(folder))
    return folder


def shared(out, *arguments):
    """Run a command, check all that it writes to be shared, and return its JSON."""
    done = call(*arguments, "--json", "--out", out)
    assert done.returncode == 0, done.stderr
    files = [out] if out.is_file() else [out / "report.json", out / "report.html"]
    assert not any("alice" in text for text in [done.stdout, *(file.read_text() for file in files)])
    return json.loads(done.stdout)


def test_eval_verify_and_merge_show_no_home(home, tmp_path):
    model, data = shutil.copytree(tiny.saved(), home / "model"), tiny.reviews(home / "dev.tsv", 8)
    common = [model, data, "--task", "sst2", "--workers", 1, "--interval", 0]
    assert shared(tmp_path / "eval", "eval", *common)["signature"]["model"] == "~/model"
    assert shared(tmp_path / "verify", "verify", *common, "--candidate", model)["b"] == "~/model"
    assert call("eval", *common, "--shard", "1/1", "--out", home / "shard").returncode == 0
    assert shared(tmp_path / "merge", "merge", home / "shard")["signature"]["model"] == "~/model"
    assert not any(b"alice" in path.read_bytes() for path in tmp_path.glob("*/run.json"))


def test_score_and_compare_show_no_home_and_keep_text_that_only_looks_like_one(home, tmp_path):
    pages = ["/home/index", "/home/cart"] * 2
    data = tiny.write_table(home / "p.tsv", label="abab", prediction="abaa", page=pages)
    report = shared(home / "a", "score", f"{home}/dev={data}", "--by", "page")
    assert set(report["sets"]["~/dev"]["slices"]["page"]) == set(pages)
    assert "Worst examples" in sy.page(home / "a").html  # which come from the set's record
    assert shared(tmp_path / "compare", "compare", home / "a", home / "a")["a"] == "~/a"


def test_parity_shows_no_home(home, tmp_path):
    for side in ("new", "old"):
        (home / side).mkdir()
        np.save(home / side / "x.npy", np.ones(4, np.float32))
        (home / side / "notes.txt").write_text("no tensor")
    sides = ["--candidate", home / "new", "--baseline", home / "old", "--atol", 0.1, "--junit", tmp_path / "p.xml"]
    assert "~/new/notes.txt" in " ".join(shared(tmp_path / "p.html", "parity", *sides)["warnings"])
    assert "alice" not in (tmp_path / "p.xml").read_text()
