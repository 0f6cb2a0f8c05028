"""What each Paddle process runs in test_paddle_transport.py: `paddle_ranks.py FOLDER`."""

import json
import sys
import time
from pathlib import Path

sys.modules["torch"] = None  # as if it were not installed

import numpy as np  # noqa: E402
import paddle  # noqa: E402
import paddle.distributed as dist  # noqa: E402

import steelyard as sy  # noqa: E402
from steelyard.distributed import exchange  # noqa: E402
from tests.ranks import attempt, die  # noqa: E402


def evaluate(rank):
    ids = np.arange(5)[rank::2].tolist() + [0] * rank  # as a sampler that repeats deals them
    evaluator = sy.Evaluator(["accuracy"], expect=5)
    evaluator.update(preds=paddle.to_tensor([int(i > 0) for i in ids]), target=paddle.ones([3], "int64"), ids=ids)
    return evaluator.compute()["accuracy"]


def collect(rank):
    exchange.PIECE_BYTES = 100_000
    sampler, collector = sy.ShardSampler(5), sy.Collector()
    loader = paddle.io.DataLoader(Numbers(), batch_sampler=paddle.io.BatchSampler(sampler=sampler, batch_size=2))
    for batch, ids, _ in sampler.batches(loader):
        half = paddle.to_tensor([[1.5, 131072]] * len(ids)).astype("bfloat16")
        collector.add({"x": batch, "half": half, "wide": paddle.ones([len(ids), 30_000 + rank])}, ids)
    padded, one = collector.gather().padded(0, framework="original"), collector.gather(to=1)
    half = [str(padded["half"].dtype), padded["half"].astype("float32").tolist()[4]]
    return [padded["x"].tolist(), half, padded["wide"].sum(1).tolist(), one and len(one)]


def concat(rank):
    joined = sy.nested.distributed_concat({"x": paddle.full([rank + 1, rank + 1], 131072.0).astype("bfloat16")})["x"]
    return [str(joined.dtype), joined.astype("float32").tolist()]


def fail(rank):
    with sy.Collector() as collector:
        collector.add([1 / (1 - rank)])
        collector.gather()


def own_collective(rank):
    total = paddle.to_tensor([rank + 1])
    dist.all_reduce(total)
    return total.tolist()


def alone(rank):
    collector = sy.Collector(group=[dist.new_group([member]) for member in range(2)][rank])
    collector.add([rank])
    return collector.gather().to_list()


def killed(rank):
    if rank == 1:
        time.sleep(0.5)
        die()
    sy.Collector(timeout=2).gather()


class Numbers(paddle.io.Dataset):
    def __len__(self):
        return 5

    def __getitem__(self, index):
        return np.array(10 * index)


if __name__ == "__main__":
    dist.init_parallel_env()
    outcomes, rank = {}, dist.get_rank()
    for scenario in (fail, evaluate, collect, concat, own_collective, alone, killed):
        outcomes[scenario.__name__] = attempt(scenario, rank)
        Path(sys.argv[1], f"{rank}.json").write_text(json.dumps(outcomes))
