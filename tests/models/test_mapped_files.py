"""A checkpoint's weights stay in its file, which all workers share. Writing to it must not change a result silently."""

import shutil
import sys
from pathlib import Path

import pytest

import steelyard as sy
from steelyard.models import weights
from steelyard.runner import candidates
from tests.text import tiny

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux lists a process's mapped files")

ROWS = [{"text": text, "label": at % 2} for at, text in enumerate(tiny.sentences(30))]


@pytest.fixture
def file(tmp_path):
    return shutil.copytree(tiny.saved(), tmp_path / "a checkpoint") / "model.safetensors"


def overwrite(file):
    with file.open("r+b") as opened:
        opened.write(Path(tiny.saved(seed=1), file.name).read_bytes())


def replace(file):
    shutil.copy(Path(tiny.saved(seed=1), file.name), file.with_name("new")).replace(file)


def digest(file, midway=lambda file: None, **options):
    def progress(done, total):
        if done == 2:
            midway(file)

    run = sy.text.evaluate(file.parent, ROWS, workers=1, device="cpu", batch_tokens=40, progress=progress, **options)
    return run.sets["data"].digest


def test_a_file_that_is_overwritten_ends_the_run_and_no_batch_of_the_other_weights_is_saved(file, tmp_path):
    original, expected = file.read_bytes(), digest(file)
    with pytest.raises(sy.InputError, match=r"a checkpoint/model\.safetensors was overwritten during the run"):
        digest(file, overwrite, out=tmp_path / "out")
    file.write_bytes(original)
    assert digest(file, out=tmp_path / "out") == expected


@pytest.mark.parametrize(("change", "dtype"), [(replace, None), (Path.unlink, None), (overwrite, "float64")])
def test_a_change_that_cannot_reach_the_loaded_weights_changes_nothing(file, change, dtype):
    expected = digest(file, dtype=dtype)
    assert digest(file, change, dtype=dtype) == expected


def test_a_checkpoint_that_is_replaced_while_it_loads_is_refused(file, monkeypatch):
    hash_of_files = weights.hash_of_files
    monkeypatch.setattr(weights, "hash_of_files", lambda files: replace(file) or hash_of_files(files))
    with pytest.raises(sy.InputError, match="overwritten during the run"):
        digest(file)


def test_a_variant_is_not_made_from_a_checkpoint_that_has_replaced_the_baseline(file, monkeypatch):
    open_beside = candidates.open_beside
    monkeypatch.setattr(candidates, "open_beside", lambda *arguments: replace(file) or open_beside(*arguments))
    with pytest.raises(sy.InputError, match="other weights when it was loaded again, to run in float32"):
        sy.text.verify(file.parent, ROWS, candidate="float32", workers=1, device="cpu")
