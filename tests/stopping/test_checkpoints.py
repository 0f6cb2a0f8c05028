import json
import math
import subprocess
import sys

import pytest

import steelyard as sy
from tests.ranks import ROOT


class Model:
    weights = "0"

    def save(self, folder):
        (folder / "weights").write_text(self.weights)

    def load(self, folder):
        self.weights = (folder / "weights").read_text()


def train(folder, losses, first=1, **options):
    model = Model()
    best = sy.BestCheckpoints(folder, "loss", save=model.save, **options)
    for epoch, loss in enumerate(losses, first):
        model.weights = str(epoch)
        best.offer(loss, epoch=epoch, batch=10 * epoch)
    return model, best


@pytest.mark.parametrize(
    ("losses", "keep", "epochs"),
    [
        ([0.5, 0.25, 0.75, 0.375], 2, [2, 4]),
        ([0.5, 0.5, 0.5, 0.75], 2, [3, 2]),
        ([math.nan, 0.75, math.inf, 0.5, math.nan], 3, [4, 2]),
        ([1, 0.875, 0.75, 0.625, 0.5, 0.375], 1, [6]),
    ],
)
def test_the_top_k_are_kept_and_the_best_restored(tmp_path, losses, keep, epochs):
    model, best = train(tmp_path, losses, keep=keep)
    assert [checkpoint.epoch for checkpoint in best.kept] == epochs
    assert sorted(tmp_path.iterdir()) == sorted(checkpoint.path for checkpoint in best.kept)
    assert best.restore(model.load).value == losses[epochs[0] - 1]
    assert model.weights == str(epochs[0])


def test_a_resumed_run_goes_on_and_its_repeats_take_no_second_place(tmp_path):
    train(tmp_path, [0.5, 0.25], keep=2)
    _, best = train(tmp_path, [0.25, 0.75], first=2, keep=2, resume=True)
    assert [checkpoint.epoch for checkpoint in best.kept] == [2, 1]


def test_a_new_run_on_an_old_folder_is_refused_and_nothing_is_lost(tmp_path):
    model, _ = train(tmp_path, [0.5])
    with pytest.raises(sy.InputError, match="resume=True"):
        train(tmp_path, [0.25], first=7)
    assert sy.BestCheckpoints(tmp_path, "loss").restore(model.load).value == 0.5


@pytest.mark.parametrize(("monitor", "comp"), [("val_nll", None), ("val_quux", "less"), ("accuracy", "less")])
def test_a_folder_remembers_which_way_is_better(tmp_path, monitor, comp):
    best = sy.BestCheckpoints(tmp_path, monitor, comp=comp, save=Model().save, keep=2)
    for value in (2.0, 1.5, 0.7, 1.0):
        best.offer(value)
    again = sy.BestCheckpoints(tmp_path, monitor, save=Model().save, keep=2, resume=True)
    assert [checkpoint.value for checkpoint in again.kept] == [0.7, 1.0]
    assert again.offer(3.0) is None
    with pytest.raises(sy.InputError, match="opposite"):
        sy.BestCheckpoints(tmp_path, monitor, comp="greater")


def test_a_folder_ranked_by_a_function_is_read_without_it(tmp_path):
    _, best = train(tmp_path, [9, 4, 1, 5, 7], keep=3, comp=lambda a, b: abs(a - 5) < abs(b - 5))
    again = sy.BestCheckpoints(tmp_path, "loss", save=Model().save, resume=True)
    assert [c.value for c in again.kept] == [c.value for c in best.kept] == [5, 4, 7]
    with pytest.raises(sy.InputError, match="pass that function"):
        again.offer(0)
    assert len(again.kept) == 3


def test_a_name_that_says_nothing_is_refused_before_anything_is_saved(tmp_path):
    with pytest.raises(sy.InputError, match="comp="):
        sy.BestCheckpoints(tmp_path, "val_quux", save=Model().save).offer(1.0)
    assert not list(tmp_path.iterdir())


def test_a_checkpoint_has_its_report_and_a_reader_needs_no_direction(tmp_path):
    best = sy.BestCheckpoints(tmp_path, "fit", "dev", save=Model().save, keep=2)
    reports = [sy.evaluate({"fit": "mae"}, preds=[value], target=[0.0]) for value in (1.0, 2.0)]
    paths = [best.offer({"dev": report}) for report in reports]
    found = sy.BestCheckpoints(tmp_path, "fit", "dev").best
    assert (found.path, found.report) == (paths[0], {"dev": reports[0].to_json()})


def test_a_score_that_is_not_kept_is_not_saved(tmp_path):
    train(tmp_path, [0.5])
    assert sy.BestCheckpoints(tmp_path, "loss", save=lambda _: pytest.fail("saved"), resume=True).offer(0.75) is None


def fails_halfway(folder):
    (folder / "weights").write_text("half")
    raise RuntimeError("halfway")


@pytest.mark.parametrize(("save", "words"), [(fails_halfway, "halfway"), (str, "wrote no file"), (None, "save=")])
def test_a_failed_save_loses_nothing(tmp_path, save, words):
    model, best = train(tmp_path, [0.5])
    before = list(tmp_path.rglob("*"))
    with pytest.raises((RuntimeError, sy.InputError), match=words):
        sy.BestCheckpoints(tmp_path, "loss", save=save, resume=True).offer(0.25)
    assert list(tmp_path.rglob("*")) == before
    assert best.restore(model.load).value == 0.5


def test_other_files_are_left_alone(tmp_path):
    (tmp_path / "best-0002").mkdir()
    (tmp_path / "best-0002" / "mine").write_text("mine")
    _, best = train(tmp_path, [3, 2, 1])
    assert len(best.kept) == 1
    assert (tmp_path / "best-0002" / "mine").read_text() == "mine"


def test_mistakes_are_refused(tmp_path):
    with pytest.raises(sy.InputError, match="no checkpoint to restore"):
        sy.BestCheckpoints(tmp_path / "none", "loss").restore(print)
    with pytest.raises(sy.InputError, match="keep"):
        sy.BestCheckpoints(tmp_path, "loss", keep=0)
    entry = train(tmp_path, [0.5])[1].best.path / "steelyard-checkpoint.json"
    with pytest.raises(sy.InputError, match="kept for its loss"):
        sy.BestCheckpoints(tmp_path, "accuracy")
    with pytest.raises(sy.InputError, match="is a file"):
        sy.BestCheckpoints(entry, "loss")
    entry.write_text("{")
    with pytest.raises(sy.InputError, match=r"cannot read.*best-0001"):
        sy.BestCheckpoints(tmp_path, "loss")


@pytest.mark.parametrize("mishap", ["kill", "full"])
def test_a_mishap_at_any_moment_leaves_a_loadable_best(tmp_path, mishap):
    command = [sys.executable, "-m", "tests.stopping.mishaps", mishap, tmp_path]
    moments = json.loads(subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.PIPE).stdout)
    bests = []
    for moment in range(moments):
        folder = tmp_path / str(moment)
        kept = sy.BestCheckpoints(folder, "loss").kept
        assert sorted(folder.glob("best-*")) == sorted(checkpoint.path for checkpoint in kept)
        for checkpoint in kept:
            assert [path.read_text() for path in checkpoint.path.glob("shard*")] == [str(checkpoint.value)] * 2
        bests.append(kept[0].value)
        _, resumed = train(folder, [0.125], resume=True)
        assert list(folder.iterdir()) == [resumed.best.path]
    assert bests == sorted(bests, reverse=True)
    assert set(bests) == {0.5, 0.25}


@pytest.mark.heavy
def test_a_disk_that_really_fills_loses_nothing(tmp_path):
    code = """if True:
        import errno, sys, pytest, steelyard as sy

        def offer(loss, size):
            save = lambda path: (path / "w").write_bytes(bytes(size))
            best = sy.BestCheckpoints(sys.argv[1], "loss", save=save, resume=True)
            return best.offer(loss), best

        offer(0.5, 4096)
        for size in (1 << 20, 6 * 4096):  # no room for the weights; then none for the entry that follows them
            with pytest.raises(OSError) as raised:
                offer(0.25, size)
            assert raised.value.errno == errno.ENOSPC
            assert offer(0.75, 1)[1].best.value == 0.5
        assert offer(0.25, 4096)[1].best.value == 0.25
    """
    mount = 'mount -t tmpfs -o size=32k none "$0"; exec "$@" "$0"'
    subprocess.run(["unshare", "-rm", "sh", "-ec", mount, tmp_path, sys.executable, "-c", code], check=True)


def test_a_bucket_s_address_is_not_taken_for_a_local_folder():
    with pytest.raises(sy.InputError, match="upload the best"):
        sy.BestCheckpoints("s3://bucket/run", "loss")


def test_using_the_folder_as_a_file_is_explained(tmp_path):
    import torch

    with pytest.raises(RuntimeError, match="name a file inside it"):
        sy.BestCheckpoints(tmp_path, "loss", save=lambda path: torch.save({}, path)).offer(0.5)
    with pytest.raises(IsADirectoryError, match="name a file inside it"):
        train(tmp_path, [0.5])[1].restore(torch.load)
