"""On the CPU, the command's workers are forks of it, which share the memory of its imports."""

import json
import sys
import time

import psutil
import pytest

from tests.text import tiny, troubled
from tests.text.commands import call, json_of, started

pytestmark = [pytest.mark.heavy, pytest.mark.skipif(sys.platform != "linux", reason="only on Linux are they forks")]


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
