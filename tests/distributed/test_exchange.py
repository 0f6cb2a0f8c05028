import hashlib
import subprocess
import sys
import time

import numpy as np
import pyarrow as pa
import pytest

from steelyard.distributed import exchange
from steelyard.errors import InputError
from tests.ranks import attempt, run_scenarios, values

SIZES = {"tiny": [3, 0, 70], "none": [0, 0, 0], "uneven": [0, 1_000_003, 17], "large": [400_001, 250_000, 99_999]}


def blob(rank, size):
    return np.random.default_rng(rank).bytes(size)


def digests(parts):
    return None if parts is None else [hashlib.sha256(part).hexdigest() for part in parts]


def hello(rank, **options):
    return [bytes(part).decode() for part in exchange.gather(lambda: b"%d" % rank, **{"topic": "test", **options})]


def every_size(rank, group=None):
    exchange.PIECE_BYTES = 100_000
    seen = {}
    for name, sizes in SIZES.items():
        mine = pa.py_buffer(blob(rank, sizes[rank]))
        for to in (None, 0, 2):
            seen[f"{name} {to}"] = digests(exchange.gather(lambda mine=mine: mine, topic="test", to=to, group=group))
        seen[f"{name} joined"] = digests([exchange.reduce(lambda mine=mine: mine, b"".join, topic="test", group=group)])
    return seen


def by_messages(rank, size):
    return every_size(rank)


def by_collectives(rank, size):
    """The path that NCCL takes, on gloo."""
    import torch

    from steelyard.distributed.torch_transport import CollectiveTransport

    return every_size(rank, CollectiveTransport(torch.distributed, torch.distributed.group.WORLD, torch.device("cpu")))


def payload_fails(rank, size):
    def payload():
        return {}["logits"] if rank == 1 else b""

    if rank != 1:
        time.sleep(0.3)
    return attempt(lambda: exchange.gather(payload, topic="test")), hello(rank)


def no_room(rank, size):
    def allocate(size):
        if rank == 2:
            raise MemoryError("no room")
        return np.empty(size, np.uint8)

    return attempt(lambda: exchange.gather(lambda: bytes(100_000), list, topic="test", allocate=allocate)), hello(rank)


def failure_posted(rank, size):
    if rank == 1:
        return attempt(lambda: exchange.post_failure(KeyError("logits"), topic="test")), hello(rank)
    return attempt(hello, rank), hello(rank)


def combine_refuses(rank, size):
    def combine(parts):
        raise InputError("example 7 is missing")

    return attempt(lambda: exchange.reduce(bytes, combine, topic="test")), hello(rank)


def combine_breaks(rank, size):
    return attempt(lambda: exchange.reduce(bytes, lambda parts: 1 / 0, topic="test")), hello(rank)


def combine_is_slow(rank, size):
    hello(rank)
    return exchange.reduce(bytes, lambda parts: time.sleep(3) or b"done", topic="test", timeout=2).decode()


def settings_differ(rank, size):
    return attempt(lambda: hello(rank, agree="x" * 5000 + ("f1" if rank == 2 else "mcc"))), hello(rank)


def calls_differ(rank, size):
    return attempt(lambda: hello(rank, topic="other" if rank == 1 else "test")), hello(rank)


def one_is_late(rank, size):
    import torch.distributed as dist

    since = time.time()
    dist.barrier()
    if rank == 2:
        dist.barrier()
    outcome = attempt(lambda: hello(rank, timeout=60 if rank == 2 else 0.5, since=since))
    if rank != 2:
        dist.barrier()
    return outcome, hello(rank, since=time.time())


def subgroups(rank, size):
    import torch.distributed as dist

    group = dist.new_group([1, 2])
    inside = attempt(lambda: [exchange.position(group), hello(rank, group=group)])
    failure = attempt(lambda: exchange.gather(lambda: b"" if rank == 1 else 1 / 0, topic="test", group=group))
    return inside, failure, hello(rank)


def leaves_nothing_behind(rank, size):
    import torch.distributed as dist

    store, counts = dist.distributed_c10d._get_default_store(), []
    for _ in range(3):
        exchange.reduce(lambda: bytes(100_000), b"".join, topic="test")
        counts.append(store.num_keys())
        dist.barrier()
    return counts


@pytest.fixture(scope="module")
def ran():
    scenarios = [by_messages, by_collectives, payload_fails, no_room, failure_posted, combine_refuses, combine_breaks]
    scenarios += [combine_is_slow, settings_differ, calls_differ, one_is_late, subgroups, leaves_nothing_behind]
    return run_scenarios(scenarios, 3)


def recovered(outcomes):
    """Each rank's first attempt, having checked that the exchange after it worked."""
    attempts, after = zip(*values(outcomes), strict=True)
    assert list(after) == [["0", "1", "2"]] * 3
    return attempts


@pytest.mark.parametrize("scenario", ["by_messages", "by_collectives"])
def test_bytes_of_any_size_arrive_in_rank_order_where_they_are_wanted(ran, scenario):
    for rank, seen in enumerate(values(ran[scenario])):
        for name, sizes in SIZES.items():
            blobs = [blob(*pair) for pair in enumerate(sizes)]
            for to in (None, 0, 2):
                assert seen[f"{name} {to}"] == (digests(blobs) if to in (None, rank) else None)
            assert seen[f"{name} joined"] == digests([b"".join(blobs)])


@pytest.mark.parametrize(
    ("scenario", "errors", "words"),
    [
        ("payload_fails", ["RankError", "KeyError", "RankError"], "rank 1 failed with KeyError: 'logits'"),
        ("failure_posted", ["RankError", None, "RankError"], "rank 1 failed with KeyError: 'logits'"),
        ("no_room", ["RankError", "RankError", "MemoryError"], "rank 2 failed with MemoryError: no room"),
        ("combine_breaks", ["ZeroDivisionError", "RankError", "RankError"], "rank 0 failed with ZeroDivisionError"),
        ("combine_refuses", ["InputError"] * 3, "example 7 is missing"),
        ("settings_differ", ["MismatchError"] * 3, "xmcc\n  rank 2: ...xxx"),
        ("calls_differ", ["MismatchError"] * 3, "rank 0 and rank 2: test\n  rank 1: other"),
        ("one_is_late", ["RankError"] * 3, "rank 2 never came"),
    ],
)
def test_a_failure_reaches_every_rank_and_the_next_exchange_works(ran, scenario, errors, words):
    attempts = recovered(ran[scenario])
    assert [outcome["error"] for outcome in attempts] == errors
    told = [outcome for outcome in attempts if outcome["error"] in ("RankError", "InputError", "MismatchError")]
    assert all(words in outcome["message"] for outcome in told)


def test_a_slow_combine_is_not_taken_for_a_dead_rank(ran):
    assert values(ran["combine_is_slow"]) == ["done"] * 3


def test_a_subgroup_exchanges_alone_and_names_ranks_as_the_job_does(ran):
    inside, failure, after = zip(*values(ran["subgroups"]), strict=True)
    assert "not a member" in inside[0]["message"]
    assert [outcome["value"] for outcome in inside[1:]] == [[[0, 2], ["1", "2"]], [[1, 2], ["1", "2"]]]
    assert "rank 2 failed with ZeroDivisionError" in failure[1]["message"]
    assert list(after) == [["0", "1", "2"]] * 3


def test_the_store_does_not_grow(ran):
    assert len(set(values(ran["leaves_nothing_behind"])[0])) == 1


def test_without_a_group_it_works_locally_and_loads_no_framework():
    code = (
        "import sys; from steelyard.distributed import exchange as e;"
        "assert e.position() == (0, 1);"
        "assert [bytes(part) for part in e.gather(lambda: b'ab', topic='t')] == [b'ab'];"
        "assert e.reduce(lambda: b'ab', b''.join, topic='t') == b'ab';"
        "e.post_failure(KeyError(), topic='t');"
        "assert not {'torch', 'paddle', 'jax'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(("options", "words"), [({"to": 1}, "not a rank"), ({"group": "world"}, "process group")])
def test_bad_options_are_refused(options, words):
    with pytest.raises(InputError, match=words):
        exchange.gather(bytes, topic="test", **options)
