import subprocess
import sys

import pytest

import steelyard as sy
from steelyard.distributed.group import launched_group
from tests.ranks import ROOT


@pytest.mark.parametrize("size", ["2", "two"])
def test_half_a_launcher_s_environment_is_bad_input(size, monkeypatch):
    for name, value in {"WORLD_SIZE": size, "RANK": "0", "MASTER_ADDR": "127.0.0.1"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.delenv("MASTER_PORT", raising=False)
    with pytest.raises(sy.InputError, match="unset WORLD_SIZE"), launched_group(1):
        pass


RESTARTS = """
import os, signal, time
import torch.distributed as dist
from steelyard.distributed.group import connect_ranks, launched_group
from steelyard.distributed.transport import find
from tests.distributed import tcp

store = tcp.serve()  # as torchrun's agent does, once for all attempts
os.environ.update(TORCHELASTIC_USE_AGENT_STORE="True", MASTER_ADDR="127.0.0.1", MASTER_PORT=str(store.port))
for late in [0, 1] * 3:
    for rank in range(2):
        if os.fork() == 0:
            signal.alarm(60)
            os.environ.update(RANK=str(rank), WORLD_SIZE="2", GLOO_SOCKET_IFNAME="lo")
            time.sleep(0.5 if rank == late else 0)
            with launched_group(30):
                connect_ranks(find(), 30)
                dist.barrier()
            os._exit(0)
    assert [os.wait()[1] for _ in range(2)] == [0, 0]
"""


@pytest.mark.heavy
def test_the_command_forms_its_group_after_a_restart_whichever_rank_is_late():
    shell = ["unshare", "-rn", "sh", "-ec", 'ip link set lo up; exec "$@"', "sh"]
    done = subprocess.run([*shell, sys.executable, "-c", RESTARTS], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
