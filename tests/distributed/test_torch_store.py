"""The exchange over torch's own stores. The ranks are threads, with a client each."""

import json
import signal
import subprocess
import sys
import threading
import time
from unittest.mock import Mock

import pytest
import torch.distributed as dist

from steelyard.distributed import exchange
from steelyard.errors import RankError
from tests.distributed import tcp
from tests.distributed.simulated import simulate
from tests.ranks import ROOT


def total(rank, group, width=0, **options):
    def add_up(parts):
        return b"%d" % sum(int(bytes(part)) for part in parts)

    return int(exchange.reduce(lambda: b"%*d" % (width, rank), add_up, topic="test", group=group, **options))


EXCHANGES = {
    "small": total,
    "large": lambda rank, group, **options: total(rank, group, 33_000, **options),
    "to all": lambda rank, group, **options: sum(
        int(bytes(part)) for part in exchange.gather(lambda: b"%d" % rank, topic="test", group=group, **options)
    ),
}


@pytest.fixture
def server():
    return tcp.serve()


@pytest.fixture(params=["tcp", "file", "hash"])
def stores(request, server, tmp_path):
    shared = dist.HashStore()
    connect = {
        "tcp": lambda: tcp.client(server.port),
        "file": lambda: dist.PrefixStore("0/", dist.FileStore(str(tmp_path / "store"))),
        "hash": lambda: shared,
    }
    return [connect[request.param]() for _ in range(4)]


def count_trips(server, size, kinds):
    """Return rank 0's round trips for each kind of exchange. The first also opens a connection."""
    trips = {}

    def each_exchange(rank, group):
        results = []
        for name in kinds:
            before = relay.trips
            results.append(EXCHANGES[name](rank, group, since=time.time()))
            if rank == 0:
                trips[name] = relay.trips - before
        return results

    with tcp.Relay(server) as relay:
        clients = [tcp.client(server.port if rank else relay.port) for rank in range(size)]
        assert simulate(each_exchange, size, clients) == [[sum(range(size))] * len(kinds)] * size
    return trips


def test_each_kind_of_exchange_takes_the_first_rank_at_most_20_round_trips(server):
    trips = count_trips(server, 12, EXCHANGES)
    assert all(5 < trips[name] <= 20 for name in EXCHANGES), trips


@pytest.mark.heavy
def test_an_exchange_of_1024_ranks_takes_the_first_at_most_20_round_trips():
    # torch asks the name server about each connection, so the ranks get a network namespace that has only loopback.
    shell = ["unshare", "-rn", "sh", "-ec", 'ip link set lo up; ulimit -n 8192; exec "$@"', "sh"]
    done = subprocess.run(
        [*shell, sys.executable, "-m", "tests.distributed.test_torch_store"],
        cwd=ROOT,
        stdout=subprocess.PIPE,
        check=True,
    )
    trips = json.loads(done.stdout)
    assert list(trips) == ["small", "to all"]
    assert all(5 < count <= 20 for count in trips.values()), trips


def test_a_slow_second_connection_does_not_hold_up_the_exchange(server, monkeypatch):
    connected = threading.Event()
    monkeypatch.setattr(dist.PrefixStore, "clone", lambda store: connected.wait(60) and Mock())
    try:
        assert simulate(
            lambda rank, group: total(rank, group, timeout=10), 2, [tcp.client(server.port) for _ in range(2)]
        ) == [1, 1]
    finally:
        connected.set()


CONNECTING_AT_EXIT = """
import time
import torch.distributed as dist
from steelyard.distributed.torch_store import TorchStore
from tests.distributed import tcp

dist.PrefixStore.clone = lambda store: time.sleep(3) or print("connected") or store
server = tcp.serve()
store = TorchStore(tcp.client(server.port), 0, 2)
store.put("key", b"")
store.mailbox.wait("key")
"""


@pytest.mark.heavy
def test_python_waits_at_exit_for_a_slow_connection_which_would_abort_it():
    done = subprocess.run([sys.executable, "-c", CONNECTING_AT_EXIT], cwd=ROOT, stdout=subprocess.PIPE, check=True)
    assert done.stdout == b"connected\n"


@pytest.mark.parametrize("fails", [["clone"], ["clone.return_value.get", "clone.return_value.wait"]])
def test_a_second_connection_that_fails_does_not_fail_the_exchange(server, monkeypatch, fails):
    dropped = dist.DistNetworkError("Connection reset by peer")
    broken = Mock(**{f"{name}.side_effect": dropped for name in fails})
    monkeypatch.setattr(dist.PrefixStore, "clone", broken.clone)
    assert simulate(total, 2, [tcp.client(server.port) for _ in range(2)]) == [1, 1]


def test_ranks_that_wait_leave_the_store_alone(server):
    def last_is_slow(rank, group):
        total(rank, group)
        if rank < 3:
            return total(rank, group)
        for _ in range(20):  # until the others have connected and arrived
            before = relay.trips
            time.sleep(1.2)
            if relay.trips == before:
                break
        return relay.trips - before, total(rank, group)

    with tcp.Relay(server) as relay:
        assert simulate(last_is_slow, 4, [tcp.client(relay.port) for _ in range(4)]) == [6, 6, 6, (0, 6)]


def test_keys_do_not_pile_up(stores):
    def run(rank, group):
        return [run(rank, group) for run in EXCHANGES.values()]

    counts = []
    for _ in range(2):
        assert simulate(run, 4, stores) == [[6] * 3] * 4
        counts.append(stores[0].num_keys())
    assert counts[0] == counts[1]


@pytest.mark.parametrize("absent", [0, 2])
def test_an_absent_rank_is_named_and_the_next_exchange_works(stores, absent):
    given_up = threading.Barrier(4)

    def run(rank, group):
        if rank != absent:
            with pytest.raises(RankError, match=f"test: rank {absent} never came"):
                total(rank, group, timeout=1)
        given_up.wait(60)
        return total(rank, group, since=time.time())

    assert simulate(run, 4, stores) == [6] * 4


@pytest.mark.parametrize("interrupted", [0, 1])
def test_ctrl_c_ends_a_wait_on_every_rank(server, interrupted):
    groups = simulate(lambda rank, group: group, 3, [tcp.client(server.port) for _ in range(3)])
    errors = []

    def other():
        with pytest.raises(RankError) as raised:
            total(0, groups[1 - interrupted])
        errors.append(str(raised.value))

    thread = threading.Thread(target=other)
    thread.start()
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
    threading.Timer(0.5, signal.pthread_kill, [threading.get_ident(), signal.SIGINT]).start()
    try:
        with pytest.raises(KeyboardInterrupt):
            total(0, groups[interrupted])
    finally:
        signal.signal(signal.SIGINT, handler)
    thread.join(30)
    assert errors == [f"test: rank {interrupted} failed with KeyboardInterrupt"]


if __name__ == "__main__":
    sys.setswitchinterval(1)  # or thousands of threads spend all the time asking each other for the interpreter
    print(json.dumps(count_trips(tcp.serve(), 1024, ["small", "to all"])))
