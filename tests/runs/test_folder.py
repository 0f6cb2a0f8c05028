import errno
import json
import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pytest

import steelyard as sy
from steelyard.runs import folder as run_folder
from steelyard.runs.folder import RunFolder, SetOutput, claim

RUN = {"data": "abc", "columns": ("a", "b")}
PREDICTIONS = pa.table({"id": ["q2", "q1"], "text": ["=1+1", "two\nlines"], "prediction": ["no", "yes"]})


@pytest.fixture(scope="module")
def output():
    return SetOutput(sy.evaluate(["accuracy"], preds=[0, 1], target=[1, 1], ids=["q2", "q1"]).record, PREDICTIONS)


@pytest.fixture
def finished(tmp_path, output):
    with claim(tmp_path / "out", RUN) as writer:
        writer.write({"value": 1}, {"dev": output}, {"old.txt": "old"})
    return tmp_path / "out"


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_what_is_written_is_read_back(finished, output):
    folder = RunFolder(finished)
    assert (folder.sets, folder.report()) == (["dev"], {"value": 1})
    assert folder.record("dev").digest == output.record.digest
    assert folder.predictions("dev").to_pylist() == PREDICTIONS.to_pylist()
    assert "'=1+1" in (finished / "sets/dev/predictions.csv").read_text()
    assert not (finished / ".work").exists()
    with pytest.raises(sy.InputError, match="no set 'test'"):
        folder.record("test")


def test_no_name_leaves_the_folder_or_takes_another_file(tmp_path, output):
    names = ["../../up", "/root", "..", "", "Dev", "dev", "a\\b", "é" * 300]
    with claim(tmp_path / "a" / "out", RUN) as writer:
        extras = {f"sst2_{name}.txt": name for name in names} | {"report.json": "", "../x": ""}
        writer.write({"value": 1}, dict.fromkeys(names, output), extras)
    folder = RunFolder(tmp_path / "a" / "out")
    assert all(path.is_relative_to(folder.path) for path in contents(tmp_path))
    assert (folder.sets, folder.report()) == (names, {"value": 1})
    assert len({path.name.lower() for path in (folder.path / "sets").iterdir()}) == len(names)
    assert sorted(path.read_text() for path in folder.path.glob("*.txt")) == sorted(names)


def test_the_same_run_replaces_its_own_files_only(finished, output):
    (finished / "notes.txt").write_text("mine")
    with claim(finished, RUN) as writer:
        with pytest.raises(sy.InputError, match="not this run's file"):
            writer.write({"value": 2}, {"dev": output}, {"notes.txt": "theirs"})
        writer.write({"value": 3}, {"dev": output})
    assert RunFolder(finished).report() == {"value": 3}
    assert [path.read_text() for path in finished.glob("*.txt")] == ["mine"]


def test_other_folders_are_refused_and_untouched(finished, tmp_path):
    before = contents(tmp_path)
    for path, message in [
        (finished, r"another run \(it differs in: data \(\"abc\" there, \"xyz\" here\)\)"),
        (tmp_path, "not a Steelyard run"),
        (finished / "old.txt", "is a file"),
        (finished / "old.txt" / "below", "cannot be written"),
    ]:
        with pytest.raises(sy.InputError, match=message), claim(path, {**RUN, "data": "xyz"}):
            pass
    assert contents(tmp_path) == before


def test_a_folder_is_in_use_until_its_process_dies_and_keeps_its_parts(tmp_path, output):
    script = (
        "import sys; from steelyard.runs.folder import claim\n"
        f"with claim(sys.argv[1], {RUN}) as writer: (writer.parts / '0').touch(); print(flush=True); input()"
    )
    with subprocess.Popen([sys.executable, "-c", script, tmp_path], stdin=-1, stdout=-1) as holder:
        holder.stdout.readline()
        with pytest.raises(sy.InputError, match="in use"), claim(tmp_path, RUN):
            pass
        holder.kill()
    with pytest.raises(sy.InputError, match="has not finished"):
        RunFolder(tmp_path)
    with pytest.raises(sy.InputError, match="another run"), claim(tmp_path, {}):
        pass
    with claim(tmp_path, RUN) as writer:
        assert (writer.parts / "0").exists()
        writer.write({}, {"dev": output})
    assert RunFolder(tmp_path).sets == ["dev"]


def test_a_run_that_fails_with_nothing_saved_leaves_nothing(tmp_path):
    with pytest.raises(KeyboardInterrupt), claim(tmp_path / "a" / "b", RUN) as writer:
        assert writer.parts.is_dir()
        raise KeyboardInterrupt
    assert list(tmp_path.iterdir()) == []


def fail(*_):
    raise OSError(errno.ENOSPC, "No space left on device")


def test_a_full_disk_leaves_the_earlier_result(finished, output, monkeypatch):
    before = contents(finished)
    monkeypatch.setattr(run_folder, "write_csv", fail)
    with pytest.raises(OSError, match="No space"), claim(finished, RUN) as writer:
        writer.write({"value": 2}, {"dev": output})
    assert contents(finished) == before


@pytest.mark.parametrize("moves", range(7))
def test_a_break_between_any_two_moves_reads_as_unfinished_and_is_mended(tmp_path, output, monkeypatch, moves):
    replace = Path.replace
    steps = iter([replace] * moves)
    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", lambda *paths: next(steps, fail)(*paths))
        with pytest.raises((OSError, sy.InputError), match="No space"), claim(tmp_path, RUN) as writer:
            writer.write({"value": 1}, {"dev": output})
    with pytest.raises(sy.InputError, match=r"has not finished|is not the folder of"):
        RunFolder(tmp_path)
    with claim(tmp_path, RUN) as writer:
        writer.write({"value": 2}, {"dev": output})
    assert RunFolder(tmp_path).report() == {"value": 2}


@pytest.mark.parametrize(("change", "message"), [({"format": 3}, "upgrade"), ({"files": ["../victim"]}, "damaged")])
def test_a_manifest_is_not_trusted(finished, change, message):
    path = finished / "run.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(sy.InputError, match=message):
        RunFolder(finished)
    with pytest.raises(sy.InputError, match=message), claim(finished, RUN):
        pass


@pytest.mark.parametrize("content", ["", '{"kind": "steelyard run", "format": null}'])
def test_a_damaged_manifest_is_named(tmp_path, content):
    (tmp_path / "run.json").write_text(content)
    with pytest.raises(sy.InputError, match=r"run\.json is damaged"):
        RunFolder(tmp_path)
