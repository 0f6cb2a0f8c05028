"""With real processes, every fault ends on every rank that comes to the exchange, naming the rank and the cause."""

import os
import signal
import time

import numpy as np
import pytest

import steelyard as sy
from steelyard.distributed import exchange
from tests.ranks import attempt, die, run_ranks, run_scenarios, run_script, values

TOOLS = ("Evaluator", "Collector")


class Tool:
    """An Evaluator or a Collector that adds up the values it is given."""

    def __init__(self, name, **options):
        self.inner = sy.Evaluator(["sum"], **options) if name == "Evaluator" else sy.Collector(**options)

    def feed(self, values, ids, mask=None):
        if isinstance(self.inner, sy.Collector):
            return self.inner.add(values, ids, mask=mask)
        return self.inner.update(values=values, ids=ids, mask=mask)

    def finish(self, **options):
        if isinstance(self.inner, sy.Collector):
            return float(self.inner.gather(**options).padded().sum())
        return self.inner.compute(**options)["sum"]

    def run(self, rank, value=None):
        with self.inner:
            self.feed([rank + 1.0 if value is None else value()], [rank])
            return self.finish()


def then_again(rank, fault):
    """For each tool: how the fault ended, and the result of the next evaluation with the same object."""
    seen = {}
    for name in TOOLS:
        tool = Tool(name, timeout=60)
        seen[name] = [attempt(fault, tool, name), tool.run(rank)]
    return seen


def exception_on_one(rank, size):
    return then_again(rank, lambda tool, name: tool.run(rank, lambda: 1 / (rank - 1)))


def exception_on_all(rank, size):
    return then_again(rank, lambda tool, name: tool.run(rank, lambda: 1 / 0))


def exception_after_the_exchange(rank, size):
    def fault(tool, name):
        with tool.inner:
            tool.feed([1.0], [rank])
            return tool.finish() / (rank - 1)

    return then_again(rank, fault)


def exception_inside_several_blocks(rank, size):
    error = KeyError("logits")  # one object, raised in two evaluations

    def fault(tool, name):
        first, second = sy.Evaluator(["sum"]), sy.Evaluator(["mean"])
        with first, second, tool.inner:
            if rank == 1:
                raise error
            sy.compute_all({"first": first, "second": second})

    return then_again(rank, fault)


def bad_value(rank, size):
    bad = {"Evaluator": float("nan"), "Collector": object()}
    return then_again(rank, lambda tool, name: tool.run(rank, lambda: bad[name] if rank == 2 else 1.0))


def configured_differently(rank, size):
    def fault(tool, name):
        if name == "Collector":
            return sy.Collector().gather(total=int(rank == 2))
        evaluator = sy.Evaluator(["mean" if rank == 2 else "sum"])
        evaluator.update(values=[1.0])
        return evaluator.compute()

    return then_again(rank, fault)


def only_rank_0_calls(rank, size):
    import torch.distributed as dist

    seen = {}
    for name in TOOLS:
        tool = Tool(name, timeout=0.5)
        tool.feed([rank + 1.0], [rank])
        outcome = attempt(tool.finish) if rank == 0 else None
        dist.barrier()
        alone = Tool(name)
        alone.feed([rank + 1.0], [rank])
        seen[name] = [outcome, alone.finish(local=True), Tool(name, timeout=60).run(rank)]
    return seen


def among_the_trainers_collectives(rank, size):
    """Rank 0 has an all_reduce in flight during the exchange, which the others join only after it."""
    import torch
    import torch.distributed as dist

    seen = {}
    for name in TOOLS:
        gradient, tool = torch.ones(1000), Tool(name, timeout=60)
        tool.feed(np.ones(50_000), np.arange(50_000) * size + rank)
        work = dist.all_reduce(gradient, async_op=True) if rank == 0 else None
        total = tool.finish()
        (work or dist.all_reduce(gradient, async_op=True)).wait()
        seen[name] = [total, gradient.unique().tolist()]
    return seen


def replicas_count_once(rank, size):
    """Two tensor-parallel pairs, which see the same examples and give no ids. Each step has a collective."""
    import torch.distributed as dist
    from torch.distributed.device_mesh import init_device_mesh
    from torch.utils.data import DataLoader

    mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("data", "tensor"))
    dataset, seen = np.arange(1.0, 6.0), {}
    for name, group in zip(TOOLS, (mesh["data"], mesh.get_group("data")), strict=True):
        counted = {"expect": len(dataset)} if name == "Evaluator" else {}
        sampler, tool = sy.ShardSampler(dataset, even=True, group=group), Tool(name, group=group, timeout=60, **counted)
        for batch, _, mask in sampler.batches(DataLoader(dataset, batch_size=2, sampler=sampler)):
            dist.barrier()
            tool.feed(batch, None, mask)
        seen[name] = tool.finish()
    return seen


def killed_before(rank, size, victim=2):
    import torch.distributed as dist

    dist.barrier()
    if rank == victim:
        time.sleep(0.5)
        die()
    return {name: attempt(Tool(name, timeout=2).run, rank) for name in TOOLS}


@pytest.fixture(scope="module")
def ran():
    scenarios = [exception_on_one, exception_on_all, exception_after_the_exchange, bad_value, configured_differently]
    scenarios += [exception_inside_several_blocks]
    scenarios += [only_rank_0_calls, among_the_trainers_collectives, replicas_count_once, killed_before]
    return run_scenarios(scenarios, 4)


def faults(outcomes, name):
    """How each rank's faulty evaluation ended, having checked that the next one was right."""
    first, second = zip(*(seen[name] for seen in values(outcomes)), strict=True)
    assert second == (10,) * 4
    return first


@pytest.mark.parametrize("name", TOOLS)
class TestEachTool:
    def test_an_exception_on_one_rank_reaches_the_others(self, ran, name):
        ended = faults(ran["exception_on_one"], name)
        assert [outcome["error"] for outcome in ended] == ["RankError", "ZeroDivisionError", "RankError", "RankError"]
        assert all("rank 1 failed with ZeroDivisionError" in ended[rank]["message"] for rank in (0, 2, 3))

    def test_an_exception_on_every_rank_leaves_them_in_step(self, ran, name):
        assert [outcome["error"] for outcome in faults(ran["exception_on_all"], name)] == ["ZeroDivisionError"] * 4

    def test_an_exception_after_the_exchange_does_not_spoil_the_next(self, ran, name):
        ended = faults(ran["exception_after_the_exchange"], name)
        assert [outcome["error"] for outcome in ended] == [None, "ZeroDivisionError", None, None]

    def test_one_exception_that_leaves_several_blocks_fails_one_exchange(self, ran, name):
        ended = faults(ran["exception_inside_several_blocks"], name)
        assert [outcome["error"] for outcome in ended] == ["RankError", "KeyError", "RankError", "RankError"]

    def test_a_bad_value_is_raised_everywhere(self, ran, name):
        ended = faults(ran["bad_value"], name)
        assert ended[2]["error"] == "InputError"
        assert all("rank 2" in ended[rank]["message"] for rank in (0, 1, 3))
        assert all({"Evaluator": "NaN", "Collector": "of type object"}[name] in outcome["message"] for outcome in ended)

    def test_ranks_that_are_configured_differently_are_shown(self, ran, name):
        for outcome in faults(ran["configured_differently"], name):
            assert outcome["error"] == "MismatchError"
            assert {"Evaluator": "mean", "Collector": "total=1"}[name] in outcome["message"].partition("rank 2:")[2]

    def test_a_call_on_rank_0_alone_is_explained_and_the_next_evaluation_works(self, ran, name):
        outcomes, alone, after = zip(*(seen[name] for seen in values(ran["only_rank_0_calls"])), strict=True)
        assert outcomes[0]["error"] == "RankError"
        for words in ("rank 1, rank 2 and rank 3 never came", "if rank == 0", "local=True"):
            assert words in outcomes[0]["message"]
        assert (alone, after) == ((1, 2, 3, 4), (10,) * 4)

    def test_the_exchange_does_not_mix_with_the_trainers_collectives(self, ran, name):
        assert [seen[name] for seen in values(ran["among_the_trainers_collectives"])] == [[200_000, [4]]] * 4

    def test_tensor_parallel_replicas_and_filler_count_once(self, ran, name):
        assert [seen[name] for seen in values(ran["replicas_count_once"])] == [15] * 4

    def test_a_killed_rank_is_named(self, ran, name):
        outcomes = ran["killed_before"]
        assert outcomes[2].error == "Died"
        for seen in values([outcomes[rank] for rank in (0, 1, 3)]):
            assert seen[name]["error"] == "RankError"
            assert "rank 2" in seen[name]["message"]
            assert "killed" in seen[name]["message"]


def host_killed(rank, size):
    return killed_before(rank, size, victim=0)


def host_frozen(rank, size):
    """As over a cut link, the store's calls neither answer nor fail."""
    host = int(bytes(exchange.gather(lambda: b"%d" % os.getpid(), topic="pids")[0]))
    if rank == 0:
        return None
    os.kill(host, signal.SIGSTOP)
    try:
        time.sleep(0.5)
        return attempt(Tool("Collector", timeout=2).run, rank)
    finally:
        os.kill(host, signal.SIGCONT)


def killed_while_data_moves(rank, size, collectives):
    import torch

    from steelyard.distributed import torch_transport as ours

    dist = torch.distributed
    exchange.PIECE_BYTES = 100_000
    transport = ours.connect(dist, None)
    if collectives:
        transport = ours.CollectiveTransport(dist, dist.group.WORLD, torch.device("cpu"))
    collect, moves = transport.collect, iter(range(100))
    transport.collect = lambda *arguments: die() if rank == 1 and next(moves) == 3 else collect(*arguments)
    exchange.gather(lambda: bytes(1_000_000), topic="test", group=transport, timeout=8)


@pytest.mark.heavy
def test_the_death_of_the_rank_that_hosts_the_store_is_named():
    for outcome in values(run_ranks(host_killed, 2)[1:])[0].values():
        assert outcome["error"] == "RankError"
        assert "rank 0 has exited, was killed or is cut off" in outcome["message"]


@pytest.mark.heavy
def test_a_store_that_stops_answering_ends_in_an_error():
    outcome = values(run_ranks(host_frozen, 2))[1]
    assert outcome["error"] == "RankError"
    assert "cut off (no answer in time)" in outcome["message"]


@pytest.mark.heavy
@pytest.mark.parametrize("collectives", [False, True])
def test_a_rank_killed_while_data_moves_is_named(collectives):
    outcomes = run_ranks(killed_while_data_moves, 3, collectives)
    assert [outcome.error for outcome in outcomes] == ["RankError", "Died", "RankError"]
    assert all("rank 1 was killed" in outcomes[rank].message for rank in (0, 2))


@pytest.mark.heavy
def test_the_cause_outlives_a_rank_0_that_fails_and_exits():
    code = """
import time, torch.distributed as dist, steelyard as sy
dist.init_process_group("gloo")
try:
    with sy.Collector() as collector:
        dist.barrier()
        time.sleep(2 / dist.get_rank())
        collector.gather()
finally:
    dist.destroy_process_group()
"""
    processes = run_script(["-c", code], 2)
    assert [process.returncode for process in processes] == [1, 1]
    assert "RankError: Collector.gather: rank 0 failed with ZeroDivisionError" in processes[1].stderr
