"""On the CPU, the command's workers are forks of it, which share the memory of its imports."""

import json
import signal
import sys
import time

import psutil
import pytest

from steelyard.models.machine import has_gpu_driver
from tests.text import tiny, troubled
from tests.text.commands import call, json_of, running, started

FORKS = sys.platform == "linux" and not has_gpu_driver()
pytestmark = [pytest.mark.heavy, pytest.mark.skipif(not FORKS, reason="they are forks only on Linux without a GPU")]


@pytest.fixture
def arguments(tmp_path, monkeypatch):
    monkeypatch.setenv("TINY", tiny.saved())
    data = tiny.reviews(tmp_path / "dev.tsv", 40)
    return ["eval", troubled.SOURCE, data, "--task", "sst2", "--device", "cpu", "--batch-tokens", 16, "--json"]


def test_a_worker_shares_most_of_its_memory_and_gives_the_same_bits(arguments, tmp_path):
    with started(*arguments, "--workers", 2, "--out", tmp_path / "two", PAUSE="0.2") as process:
        while process.poll() is None and not list(tmp_path.rglob("*.part")):
            time.sleep(0.05)
        (worker,) = psutil.Process(process.pid).children()
        heap = [each for each in worker.memory_maps() if each.path.startswith("[")]
        printed, errors = process.communicate()
    assert sum(each.private_dirty for each in heap) < sum(each.rss for each in heap) / 2
    assert errors.count("chatter from the user's code") == 2
    alone = json_of(call(*arguments, "--workers", 1, "--out", tmp_path / "one"))
    assert json.loads(printed)["sets"] == alone["sets"]
    assert (tmp_path / "two/outputs.parquet").read_bytes() == (tmp_path / "one/outputs.parquet").read_bytes()


def test_a_worker_that_dies_is_named(arguments):
    with started(*arguments, "--workers", 2, TROUBLE="die") as process:
        printed, errors = process.communicate()
    assert (process.returncode, printed) == (4, "")
    assert "worker 1 was killed by signal 9" in errors


@pytest.mark.parametrize(("sent", "status"), [(signal.SIGINT, 4), (signal.SIGKILL, -9)])
def test_workers_of_verify_end_with_the_command_and_leave_its_folder_free(arguments, tmp_path, sent, status):
    arguments = ["verify", *arguments[1:], "--candidate", "float32", "--out", tmp_path / "out"]
    with started(*arguments, "--workers", 3, PAUSE="0.3") as process:
        while process.poll() is None and not list(tmp_path.rglob("*.part")):
            time.sleep(0.05)
        workers = psutil.Process(process.pid).children()
        process.send_signal(sent)
        printed, errors = process.communicate()
    assert (len(workers), running(workers)) == (2, [])
    assert (process.returncode, printed, "Traceback" in errors) == (status, "", False)
    assert json_of(call(*arguments, "--workers", 1))["timing"]["batches_resumed"]
