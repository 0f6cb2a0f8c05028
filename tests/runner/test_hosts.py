"""torchrun over two hosts: network namespaces joined by one virtual cable. The second host cannot see the data."""

import json
import os
import re
import subprocess
import sys

import pytest

from tests.ranks import ROOT
from tests.text import tiny, troubled
from tests.text.commands import call, json_of

pytestmark = pytest.mark.heavy

# $1 is python, $2 the first host's folder, $3 where output goes, $4 `cut` or not; the rest is the command.
HOSTS = r"""
python=$1 disk=$2 logs=$3 cut=$4; shift 4
mount -t tmpfs none /run; ip netns add far
ip link add near type veth peer name far netns far
ip addr add 10.0.0.1/24 dev near; ip link set near up; ip link set lo up
ip -n far addr add 10.0.0.2/24 dev far; ip -n far link set far up; ip -n far link set lo up
launch="timeout -k 5 240 $python -m torch.distributed.run --nnodes=2 --master-addr=10.0.0.1 --master-port=29500"
GLOO_SOCKET_IFNAME=near $launch --node-rank=0 -m steelyard "$@" >$logs/0.out 2>$logs/0.err & near=$!
GLOO_SOCKET_IFNAME=far ip netns exec far sh -c 'mount -t tmpfs none $0 && exec "$@"' $disk \
    $launch --node-rank=1 -m steelyard "$@" >$logs/1.out 2>$logs/1.err & far=$!
if [ $cut = cut ]; then
    while kill -0 $near && ! ls $disk/out/.work/parts/*.part; do sleep 0.2; done >/dev/null 2>&1
    ip link set near down
fi
set +e; wait $near; echo $?; wait $far; echo $?
"""


def on_two_hosts(tmp_path, cut, *options, pause="0"):
    (tmp_path / "disk").mkdir()
    data = tiny.reviews(tmp_path / "disk/dev.tsv", 200)
    arguments = ["eval", troubled.SOURCE, data, "--task", "sst2", "--batch-tokens", "16", "--json"]
    script = ["unshare", "-rnm", "sh", "-ec", HOSTS, "sh", sys.executable, tmp_path / "disk", tmp_path, cut]
    command = [*script, *arguments, "--out", tmp_path / "disk/out", *options]
    done = subprocess.run(command, cwd=ROOT, env={**os.environ, "PAUSE": pause}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return arguments, done.stdout.split(), [(tmp_path / f"{host}.err").read_text() for host in (0, 1)]


@pytest.fixture(autouse=True)
def model(monkeypatch):
    monkeypatch.setenv("TINY", tiny.saved())


def test_two_hosts_with_no_shared_disk_give_one_hosts_digest(tmp_path):
    arguments, statuses, errors = on_two_hosts(tmp_path, "whole")
    assert statuses == ["0", "0"], errors
    found = json.loads((tmp_path / "0.out").read_text())
    assert (found["timing"]["workers"], (tmp_path / "1.out").read_text()) == (2, "")
    assert found["sets"] == json_of(call(*arguments, "--workers", 1))["sets"]


def test_a_cut_link_ends_in_a_clear_error_on_both_and_the_run_can_go_on(tmp_path):
    arguments, statuses, errors = on_two_hosts(tmp_path, "cut", "--timeout", "30", pause="0.2")
    assert statuses == ["1", "1"], errors  # torchrun's own status when a process fails
    assert "the run broke off: rank 1 has been silent" in errors[0]
    assert re.search("the run broke off: rank (0 has been silent|1 lost the group's store)", errors[1])
    resumed = json_of(call(*arguments, "--workers", 1, "--out", tmp_path / "disk/out"))
    assert resumed["timing"]["batches_resumed"] > 0
    assert resumed["sets"] == json_of(call(*arguments, "--workers", 1))["sets"]
