"""The Collector and `distributed_concat` on three real processes."""

import collections
import dataclasses

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, DistributedSampler

import steelyard as sy
from tests.collector.test_collector import plain
from tests.ranks import attempt, run_scenarios, values

ROWS = [0, 10, 20, 30, 40]


def sampler_repeats(rank, size):
    seen = {}
    for name in ("ids", "none"):
        collector = sy.Collector()
        for ids in DataLoader(range(5), sampler=DistributedSampler(range(5), shuffle=name == "ids")):
            collector.add(10 * ids, ids if name == "ids" else None)
        result = collector.gather(total=5)
        seen[name] = [result.to_list(), result.repeats]
    return seen


def orders(rank, size):
    collector = sy.Collector()
    for batch in range(2 if rank == 0 else 1):
        collector.add([f"{rank}{batch}a", f"{rank}{batch}b"])
    seen = {order: " ".join(collector.gather(order=order).to_list()) for order in ("strided", "batch", "rank")}
    return {**seen, "local": " ".join(collector.gather(local=True).to_list())}


def earliest_repeat_stays(rank, size):
    collector = sy.Collector()
    collector.add([rank] * 2, [[1, 0], [0, 2], [0, 1]][rank])
    return collector.gather().to_list()


def empty_rank_and_local_classes(rank, size):
    Pair = collections.namedtuple("Pair", "tokens name")
    Output = dataclasses.make_dataclass("Output", ["pair", "loss"])
    collector = sy.Collector()
    if rank:
        loss = torch.tensor(131072, dtype=torch.bfloat16) if rank == 2 else None
        collector.add(Output(Pair(torch.ones(1, rank, dtype=torch.uint8), [f"r{rank}"]), loss), [-rank])
    padded = collector.gather().padded(framework="original")
    return [type(padded).__name__, padded.pair.tokens, padded.pair.name, padded.loss.tolist(), str(padded.loss.dtype)]


def spilled_to_one_rank(rank, size):
    collector = sy.Collector(budget=100_000)
    for index in range(rank, 30, size):
        collector.add(np.full((1, 10_000 + index), index, np.int32), [index])
    result = collector.gather(to=1)
    return result and [[len(item), int(item.min()), int(item.max())] for item in result.to_list()]


def dtype_differs(rank, size):
    collector = sy.Collector()
    collector.add({"out": (np.ones(1, np.float16 if rank == 2 else np.float32),)}, [rank])
    return [attempt(lambda to=to: collector.gather(to=to)) for to in (None, 0)]


def ids_differ(rank, size):
    collector = sy.Collector()
    collector.add([1], [rank] if rank else None)
    return collector.gather()


def structure_changes_on_one_rank(rank, size):
    collector = sy.Collector()  # with no `with` around it
    collector.add({"out": [1]})
    collector.add({"other" if rank == 1 else "out": [1]})
    collector.gather()


def concat(rank, size):
    mine = {"x": torch.full((rank, rank + 1), 1.5, dtype=torch.bfloat16), "more": (torch.tensor(rank), None)}
    mine |= {"text": ["é"] * rank, "mask": np.ones((1, rank), bool)}
    joined = sy.nested.distributed_concat(mine)
    return [plain(joined), str(joined["x"].dtype), sy.nested.distributed_concat(torch.arange(2) + 2 * rank, 5)]


def concat_as_transformers_does(rank, size):
    from transformers.trainer_pt_utils import distributed_concat

    mine = [torch.rand(2, 30_000), {"a": torch.tensor(rank)}]
    torch.testing.assert_close(sy.nested.distributed_concat(mine, 5), distributed_concat(mine, 5), rtol=0, atol=0)


def concat_differs(rank, size):
    sy.nested.distributed_concat({"a": torch.ones(1), **({"b": torch.ones(1)} if rank == 1 else {})})


@pytest.fixture(scope="module")
def ran():
    scenarios = [dtype_differs, ids_differ, structure_changes_on_one_rank, concat_differs, sampler_repeats, orders]
    scenarios += [earliest_repeat_stays, empty_rank_and_local_classes, spilled_to_one_rank, concat]
    return run_scenarios([*scenarios, concat_as_transformers_does], 3)


def test_rows_come_back_once_in_dataset_order_with_ids_or_a_total(ran):
    assert values(ran["sampler_repeats"]) == [{"ids": [ROWS, 1], "none": [ROWS, 0]}] * 3


def test_without_ids_the_order_is_the_one_asked_for(ran):
    assert values(ran["orders"])[1] == {
        "strided": "00a 10a 20a 00b 10b 20b 01a 01b",
        "batch": "00a 00b 10a 10b 20a 20b 01a 01b",
        "rank": "00a 00b 01a 01b 10a 10b 20a 20b",
        "local": "10a 10b",
    }


def test_of_repeats_the_earliest_in_its_stream_stays_then_the_lowest_rank(ran):
    assert values(ran["earliest_repeat_stays"]) == [[1, 0, 1]] * 3


def test_an_empty_rank_gets_the_structure_too(ran):
    expected = ["Output", [[1, 1], [1, -100]], ["r2", "r1"], [131072, -100], "torch.bfloat16"]
    assert values(ran["empty_rank_and_local_classes"]) == [expected] * 3


def test_spilled_examples_go_to_one_rank(ran):
    assert values(ran["spilled_to_one_rank"]) == [None, [[10_000 + i, i, i] for i in range(30)], None]


def test_a_difference_between_ranks_is_named_on_every_rank(ran):
    for attempts in values(ran["dtype_differs"]):
        for outcome in attempts:
            assert outcome["error"] == "MismatchError"
            assert "`out[0]` is float32 with 0 axes an example on rank 0, but float16" in outcome["message"]
            assert "on rank 2" in outcome["message"]
    assert all("rank 0 gave no ids" in outcome.message for outcome in ran["ids_differ"])
    assert all("`b` is on rank 1 but not on rank 0" in outcome.message for outcome in ran["concat_differs"])


def test_a_change_between_batches_is_named_on_every_rank(ran):
    outcomes = ran["structure_changes_on_one_rank"]
    assert [outcome.error for outcome in outcomes] == ["RankError", "InputError", "RankError"]
    assert all("`other` is there in this one" in outcome.message for outcome in outcomes)


def test_distributed_concat_is_right_on_dicts_unequal_shapes_and_bfloat16(ran):
    joined = {
        "x": [[1.5, 1.5, -100], [1.5] * 3, [1.5] * 3],
        "more": [[0, 1, 2], None],
        "text": ["é"] * 3,
        "mask": [[False, False], [True, False], [True, True]],
    }
    assert values(ran["concat"]) == [[joined, "torch.bfloat16", [0, 1, 2, 3, 4]]] * 3


def test_distributed_concat_agrees_with_transformers_on_equal_shapes(ran):
    assert [outcome.error for outcome in ran["concat_as_transformers_does"]] == [None] * 3
