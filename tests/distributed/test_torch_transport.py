"""NCCL, where there are GPUs. The same code runs on gloo in test_exchange.py."""

import pytest
import torch

import steelyard as sy
from tests.ranks import attempt, run_ranks, values


def over_nccl(rank, size):
    torch.cuda.set_device(rank)
    group = torch.distributed.new_group(backend="nccl")
    ids = torch.arange(rank, 100_001, size, device="cuda")

    def total(fail):
        with sy.Evaluator(["sum"], group=group, expect=100_001) as evaluator:
            evaluator.update(values=ids.double() * (1 / 0 if fail and rank == 1 else 1), ids=ids)
            return evaluator.compute()["sum"]

    collector = sy.Collector(group=group)
    collector.add(ids[:, None].repeat(1, 50 + rank), ids)
    in_order = collector.gather().padded()[:, 0].tolist() == list(range(100_001))
    joined = sy.nested.distributed_concat(ids, group=group)
    return [attempt(total, True)["error"], total(False), in_order, len(joined), joined.device.index]


@pytest.mark.heavy
@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="NCCL needs a GPU for each of two ranks")
def test_an_nccl_group_moves_results_and_errors():
    assert values(run_ranks(over_nccl, 2)) == [
        ["RankError", 5_000_050_000, True, 100_001, 0],
        ["ZeroDivisionError", 5_000_050_000, True, 100_001, 1],
    ]
