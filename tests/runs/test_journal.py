"""Nothing is lost: a run that broke off goes on, and ends with the digest of an unbroken one."""

import contextlib
import errno
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import steelyard as sy
from steelyard.runs import journal
from tests.ranks import ROOT
from tests.text import tiny, troubled


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.setattr(journal, "_SAVE_SECONDS", 0)
    data = tiny.reviews(tmp_path / "dev.tsv")

    def run(stop_after=None, **options):
        def progress(done, total):
            if done == stop_after:
                raise KeyboardInterrupt

        options = {"task": "sst2", "workers": 1, "batch_tokens": 40, "out": tmp_path / "out", **options}
        return sy.text.evaluate(tiny.saved(), data, progress=progress, **options)

    return run


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_only_what_is_left_is_run_and_a_damaged_part_is_redone(run, tmp_path):
    whole = run(out=None)
    with pytest.raises(KeyboardInterrupt):
        run(stop_after=5)
    assert not (tmp_path / "out" / "report.json").exists()
    flipped, cut, *_ = (tmp_path / "out").rglob("*.part")
    flipped.write_bytes(flipped.read_bytes()[:-1] + bytes([flipped.read_bytes()[-1] ^ 1]))
    cut.write_bytes(b"")
    again = run()
    assert again.sets["dev"].digest == whole.sets["dev"].digest
    assert (again.timing["batches_resumed"], again.timing["batches_run"]) == (3, whole.timing["batches_run"] - 3)
    assert sum("damaged" in warning for warning in again.warnings) == 2
    assert not list((tmp_path / "out").rglob("*.part"))


@pytest.mark.heavy
def test_no_changed_byte_of_a_part_gives_other_outputs(run, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        run(stop_after=1)
    [part] = (tmp_path / "out").rglob("*.part")
    whole, saved = part.read_bytes(), journal.read_batches(part)[0]
    for at in range(len(whole)):
        part.write_bytes(whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :])
        with contextlib.suppress(ValueError):
            assert journal.read_batches(part)[0] == saved, at


def test_a_finished_run_is_not_run_again(run):
    first, again = run(), run()
    assert (again.timing["batches_run"], again.to_json()["sets"]) == (0, first.to_json()["sets"])


@pytest.mark.parametrize("change", [{"metrics": "mcc"}, {"interval": 0.5}, {"by": "label"}])
def test_a_run_goes_on_whatever_it_is_then_scored_by(run, change):
    with pytest.raises(KeyboardInterrupt):
        run(stop_after=4)
    again = run(**change)
    assert again.timing["batches_resumed"] == 4
    assert again.to_json()["sets"] == run(out=None, **change).to_json()["sets"]


def test_an_interruption_saves_what_was_not_yet_due(run, monkeypatch):
    monkeypatch.setattr(journal, "_SAVE_SECONDS", 1e9)
    with pytest.raises(KeyboardInterrupt):
        run(stop_after=4)
    assert run().timing["batches_resumed"] == 4


def test_a_full_disk_loses_only_the_batch_in_hand(run, monkeypatch):
    write, room = Path.write_bytes, iter(range(3))

    def write_until_full(path, data):
        if next(room, None) is None:
            write(path, data[:10])
            raise OSError(errno.ENOSPC, "No space left on device")
        return write(path, data)

    with monkeypatch.context() as full, pytest.raises(OSError, match="No space"):
        full.setattr(Path, "write_bytes", write_until_full)
        run()
    again = run()
    assert (again.timing["batches_resumed"], again.warnings) == (3, [])
    assert again.sets["dev"].digest == run(out=None).sets["dev"].digest


@pytest.mark.parametrize("change", [{"limit": 30}, {"dtype": "bf16"}, {"threads": 2}, {"label_map": "0=1,1=0"}])
def test_another_runs_folder_is_refused_and_untouched(run, change, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        run(stop_after=2)
    before = snapshot(tmp_path / "out")
    with pytest.raises(sy.InputError, match="holds another run"):
        run(**change)
    assert snapshot(tmp_path / "out") == before


@pytest.mark.heavy
def test_fifty_kills_at_random_moments_change_nothing(tmp_path):
    data = tiny.reviews(tmp_path / "dev.tsv", 120)
    variables = {**os.environ, "TINY": tiny.saved(), "PAUSE": "0.004", "TOKENIZERS_PARALLELISM": "false"}
    command = [sys.executable, "-m", "tests.text.kills", troubled.SOURCE, data, tmp_path]
    done = subprocess.run(command, cwd=ROOT, env=variables, capture_output=True, text=True, timeout=1200)
    assert done.returncode == 0, done.stderr
    kills, unbroken, *broken = json.loads((tmp_path / "results.json").read_text())
    assert kills == 50
    assert all(report["sets"] == unbroken["sets"] and not report["warnings"] for report in broken)
    assert any(report["timing"]["batches_resumed"] for report in broken)
