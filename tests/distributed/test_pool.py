import socket
import subprocess
import sys
from unittest import mock

import psutil
import pytest

import steelyard as sy
from steelyard.distributed import group
from steelyard.distributed import pool as pool_module
from steelyard.distributed.pool import WorkerPool
from steelyard.distributed.transport import find
from steelyard.errors import command_line
from tests.distributed.jobs import LOADER, load, run
from tests.ranks import ROOT, attempt, run_ranks, values


@pytest.fixture(autouse=True)
def nothing_is_left_behind():
    process = psutil.Process()
    children = set(process.children())
    yield
    assert set(process.children()) <= children


def test_one_pool_runs_several_jobs_with_batches_of_any_size():
    with WorkerPool(LOADER, workers=3) as pool:
        assert set(run(pool, "small")) == set(run(pool, "large", size=9 << 20)) == {0, 1, 2}
        assert run(pool, "none", batches=0) == []
        assert run(pool, "slow", batches=40).count(0) >= 28


def test_a_workers_input_error_stays_one_in_the_callers_terms():
    refusal = pytest.raises(sy.InputError, match="rank 1: raise --max-length")
    with refusal, command_line(), WorkerPool(LOADER, workers=2) as pool:
        run(pool, "refuse")


@pytest.mark.parametrize(
    ("job", "message"),
    [
        ("raise", "rank 1: RuntimeError: out of luck"),
        ("SIGKILL", "worker 1 was killed by signal 9 .*workers="),
        pytest.param("SIGSTOP", "worker 1 has been silent for 3 s", marks=pytest.mark.heavy),
    ],
)
def test_a_worker_that_fails_is_named(job, message):
    with pytest.raises(sy.RankError, match=message), WorkerPool(LOADER, workers=2, timeout=1) as pool:
        run(pool, job)


def test_a_script_needs_no_main_guard_and_no_worker_outlives_it(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import sys; sys.path.insert(0, '')\n"
        "from steelyard.distributed.pool import WorkerPool\n"
        "from tests.distributed.jobs import LOADER, run\n"
        "with WorkerPool(LOADER, workers=2) as pool: run(pool, 'stuck')\n"
    )
    with subprocess.Popen([sys.executable, script], cwd=ROOT, stderr=subprocess.PIPE) as process:
        try:
            assert int(process.stderr.readline()) != process.pid
        finally:
            process.kill()
        process.communicate(timeout=30)  # the worker holds the pipe open for as long as it lives


@pytest.mark.parametrize(
    ("cores", "gigabytes", "job", "expected"),
    [
        (10, 64, {"batches": 100}, 10),
        (8, 64, {"batches": 100, "threads": 4}, 2),
        (8, 5.5, {"batches": 100}, 3),
        (8, 0, {"batches": 100}, 1),
        (8, 64, {"batches": 2}, 2),
        (1, 64, {"batches": 100, "devices": 4}, 4),
    ],
)
def test_by_default_there_is_a_worker_for_each_core_that_memory_allows(cores, gigabytes, job, expected, monkeypatch):
    memory = psutil.Process().memory_info().rss + int(gigabytes * 2**30)
    monkeypatch.setattr(pool_module, "usable_cores", lambda: cores)
    monkeypatch.setattr(pool_module, "usable_memory", lambda: memory)
    with WorkerPool(LOADER) as pool:
        pool.start("job", weight_bytes=1 << 30, **job)
        assert pool.size == expected


def in_a_group(rank, size):
    def work(job, **options):
        with WorkerPool(LOADER, **options) as pool:
            if not pool.leading:
                return pool.follow(load)
            if job == "no file":
                raise sy.InputError("no such file")
            return sorted(set(run(pool, job, size=9 << 20)))

    def behind_a_proxy():
        """The store's name is one at which rank 0 does not listen."""
        with (
            mock.patch.object(type(find()), "store_host", return_value="127.0.0.2"),
            mock.patch.object(group, "_own_address", return_value="127.0.0.1"),
            mock.patch.object(group, "_listen", lambda _: socket.create_server(("127.0.0.1", 0))),
        ):
            return work("job")

    return {
        "proxy": behind_a_proxy(),
        "no file": attempt(work, "no file"),
        "raise": attempt(work, "raise"),
        "together": work("job"),
        "alone": work("job", local=True),
        "other size": attempt(lambda: work("job", workers=3)),
        "one rank only": attempt(lambda: work("job", timeout=0.5)) if rank == 0 else None,
    }


def test_the_ranks_of_a_running_group_share_the_batches_and_the_errors():
    first, second = values(run_ranks(in_a_group, 2))
    assert (first["together"], first["alone"], second["alone"]) == ([0, 1], [0], [0])
    assert first["proxy"] == [0, 1]
    assert (second["no file"]["error"], second["no file"]["message"]) == ("InputError", "rank 0: no such file")
    assert (first["raise"]["error"], second["raise"]["error"]) == ("RankError", "RuntimeError")
    assert "rank 1: RuntimeError: out of luck" in first["raise"]["message"]
    assert "workers=3: this job's ranks (2)" in first["other size"]["message"]
    assert "rank 1 never came" in first["one rank only"]["message"]
