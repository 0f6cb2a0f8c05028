"""torchrun's store outlives a restart. What an earlier attempt left there must never be read as this one's."""

import json
import os
import subprocess
import sys
import threading
import time

import pytest
import torch.distributed as dist

from steelyard.distributed import exchange
from steelyard.errors import RankError
from tests.distributed.simulated import simulate
from tests.ranks import ROOT


@pytest.fixture
def attempt(monkeypatch):
    """Run one attempt of a job on threads. All attempts share one store."""
    monkeypatch.setenv("TORCHELASTIC_USE_AGENT_STORE", "True")
    store = dist.HashStore()
    return lambda function, size=3: simulate(function, size, [store] * size)


def say(word, group, **options):
    parts = exchange.gather(lambda: word.encode(), topic="test", group=group, **{"timeout": 30, **options})
    return [bytes(part).decode() for part in parts]


def one_fails_before_the_others_come(rank, group):
    if rank == 2:
        exchange.post_failure(KeyError("old"), topic="test", group=group)


def the_leader_never_comes(rank, group):
    return rank and say("old", group, timeout=0.1)


def one_leaves_after_an_exchange(rank, group):
    say("old", group)
    return rank == 1 or say("old", group, timeout=0.1)


@pytest.mark.parametrize("first", range(3))
@pytest.mark.parametrize(
    "earlier", [one_fails_before_the_others_come, the_leader_never_comes, one_leaves_after_an_exchange]
)
def test_a_new_attempt_reads_nothing_old_whichever_rank_comes_first(attempt, earlier, first):
    def run(rank, group):
        time.sleep(0 if rank == first else 0.05)
        return say("new", group) + say("again", group)

    attempt(earlier)
    assert attempt(run) == [["new"] * 3 + ["again"] * 3] * 3


def test_the_job_may_restart_with_fewer_ranks(attempt):
    attempt(one_fails_before_the_others_come)
    assert attempt(lambda rank, group: say("new", group), 2) == [["new"] * 2] * 2


def test_an_error_before_the_first_exchange_reaches_ranks_that_come_later(attempt):
    def run(rank, group):
        one_fails_before_the_others_come(rank, group)
        time.sleep(0.1)
        return rank == 2 or say("new", group)

    assert [str(result) for result in attempt(run)] == ["test: rank 2 failed with KeyError: 'old'"] * 2 + ["True"]


def test_a_rank_that_gave_up_before_it_had_joined_does_not_bring_its_next_call_to_that_exchange(attempt):
    given_up = threading.Barrier(3)

    def run(rank, group):
        if rank == 0:
            with pytest.raises(RankError, match="rank 2 never came"):
                say("first", group, timeout=0.1)
        given_up.wait(30)
        return say("first" if rank else "second", group, timeout=0.5)

    attempt(one_fails_before_the_others_come)
    assert all(isinstance(result, RankError) for result in attempt(run))


WORKER = """
import json, os, pathlib, signal, sys, time
import torch.distributed as dist
import steelyard as sy

def total(value):
    evaluator = sy.Evaluator(["sum"], timeout=60)
    evaluator.update(values=[value], ids=[rank])
    return evaluator.compute()["sum"]

died = pathlib.Path(sys.argv[1], "died")
restarted = died.exists()
dist.init_process_group("gloo")
rank = dist.get_rank()
totals = [total(1.0 if restarted else 100.0)]
if rank == 1 and not restarted:
    time.sleep(1)  # so that rank 0 is left inside an exchange
    died.touch()
    os.kill(os.getpid(), signal.SIGKILL)
totals.append(total(2.0 if restarted else 200.0))
died.with_name(f"{rank}.json").write_text(json.dumps([os.environ["TORCHELASTIC_RESTART_COUNT"], totals]))
"""


@pytest.mark.heavy
def test_two_torchrun_agents_go_on_after_a_worker_dies(tmp_path):
    (tmp_path / "worker.py").write_text(WORKER)
    agent = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", "--max-restarts=1", "--rdzv-backend=c10d"]
    agent += ["--rdzv-endpoint=127.0.0.1:29400", "--local-addr=127.0.0.1", tmp_path / "worker.py", tmp_path]
    # torchrun listens on every interface, so it gets a network namespace that has only loopback.
    both = 'ip link set lo up; timeout -k 5 200 "$@" & timeout -k 5 200 "$@"; wait $!'
    # Without lazy connections, torch's own `init_process_group` often hangs on the last attempt's addresses.
    variables = {**os.environ, "GLOO_SOCKET_IFNAME": "lo", "TORCH_GLOO_LAZY_INIT": "1"}
    command = ["unshare", "-rn", "sh", "-ec", both, "sh", *agent]
    done = subprocess.run(command, cwd=ROOT, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    # The agents disagree on the number of restarts.
    assert [json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(2)] == [["0", [2, 4]], ["1", [2, 4]]]
