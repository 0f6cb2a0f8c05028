"""Each example once, on two ranks, from loaders that do not simply share out one dataset. The values are 0 to 19."""

import warnings

import pytest
import torch
from torch.utils.data import DataLoader, DistributedSampler, IterableDataset, get_worker_info

import steelyard as sy
from steelyard.integrations import Heads, Validation
from tests.ranks import run_ranks, values

VALUES = torch.arange(20.0)
WHOLE = [190, 20]


class Stream(IterableDataset):
    def __init__(self, items, by_worker=False):
        self.items, self.by_worker = items, by_worker

    def __iter__(self):
        worker = get_worker_info()
        return iter(self.items[worker.id :: worker.num_workers] if worker and self.by_worker else self.items)


class Shuffled(Stream):
    def __iter__(self):
        return iter(self.items.roll(7 * get_worker_info().id))


class SizedStream(Stream):
    def __len__(self):
        return len(self.items)


def outcome(loader, with_ids=False, **options):
    def step(batch):
        return {"values": batch, "ids": batch.long() if with_ids else None}

    try:
        report = Validation({"total": sy.metrics.Sum()}, timeout=60, **options).score(loader, step)["val"]
    except (sy.InputError, sy.RankError) as error:
        return str(error)
    finally:
        torch.distributed.barrier()
    return [report["total"], report.examples]


def unsteady(sampler, ids=None, heads=False):
    """A model whose outputs for an example change each time. Gives the counts of examples and repeats, and warnings."""

    def step(batch):
        fields = {"values": batch + torch.rand(len(batch), generator=random)}
        return {**({"own": fields} if heads else fields), "ids": ids and ids(batch)}

    random = torch.Generator().manual_seed(torch.distributed.get_rank())
    validation = Validation(Heads({"own": ["sum"]}) if heads else ["sum"], timeout=60)
    with warnings.catch_warnings(record=True, action="always") as caught:
        try:
            report = validation.score(DataLoader(sampler.dataset, 4, sampler=sampler), step)["val"]
        except (sy.InputError, sy.RankError) as error:
            return str(error)
        finally:
            torch.distributed.barrier()
    return [report.examples, report.repeats, *report.warnings, *(str(one.message) for one in caught)]


def plain_loaders(rank, size):
    from tqdm import tqdm

    own, padded = VALUES[rank::2], DataLoader(VALUES[1:], 4, sampler=DistributedSampler(VALUES[1:]))
    return {
        "unsteady repeats": unsteady(DistributedSampler(VALUES[1:])),
        "unsteady repeats, with ids": unsteady(DistributedSampler(VALUES[1:]), ids=torch.Tensor.long),
        "unsteady repeats, with heads": unsteady(DistributedSampler(VALUES[1:]), heads=True),
        "ids that collide": unsteady(DistributedSampler(VALUES), ids=lambda batch: batch.long() // 2),
        "a sampler that shares nothing out": unsteady(DistributedSampler(own, num_replicas=1, rank=0)),
        "own datasets": outcome(DataLoader(own, 4)),
        "own datasets of one example": outcome(DataLoader(own[:1], 4)),
        "own datasets, distinct": outcome(DataLoader(own, 4), distinct=True),
        "own datasets, with ids": outcome(DataLoader(own, 4), with_ids=True, partial=True),
        "own datasets of two lengths": outcome(DataLoader(VALUES.split(13)[rank], 4)),
        "the whole set on each rank": outcome(DataLoader(VALUES, 4)),
        "own indices": outcome(DataLoader(VALUES, 4, sampler=range(rank, 20, 2))),
        "own indices, drop_last": outcome(DataLoader(VALUES, 4, sampler=range(rank, 20, 2), drop_last=True)),
        "a progress bar": outcome(tqdm(padded, disable=True)),
        "padded batches": outcome(batch for batch in padded),
        "own batches": outcome(list(own.split(4))),
        "a sharded stream": outcome(DataLoader(Stream(own), 4)),
        "the whole stream on each rank": outcome(DataLoader(Stream(VALUES), 4)),
        "the whole stream on each rank, with ids": outcome(DataLoader(Stream(VALUES), 4), with_ids=True),
        "the whole stream in each worker": outcome(DataLoader(Stream(own), 4, num_workers=2)),
        "the whole stream on each rank, shuffled": outcome(DataLoader(Stream(VALUES.roll(7 * rank)), 4)),
        "each worker reads all, shuffled": outcome(DataLoader(Shuffled(VALUES + 20 * rank), 4, num_workers=2)),
        "a long sharded stream": outcome(DataLoader(Stream(VALUES + 20 * rank, by_worker=True), 4, num_workers=2)),
        "shards with the same few values": outcome(DataLoader(Stream((VALUES % 2).roll(rank)), 4)),
        "a stream with drop_last": outcome(DataLoader(Stream(own), 4, drop_last=True)),
    }


def prepared_loaders(rank, size):
    from accelerate import PartialState
    from accelerate.data_loader import prepare_data_loader
    from torch.distributed.device_mesh import init_device_mesh

    PartialState(cpu=True)
    mesh = init_device_mesh("cpu", (2,), mesh_dim_names=("tp",))

    def prepared(data, dispatch, workers=0, mesh=None, batch_size=4):
        loader = DataLoader(data, batch_size, num_workers=workers)
        return prepare_data_loader(loader, "cpu", put_on_device=True, dispatch_batches=dispatch, torch_device_mesh=mesh)

    return {
        "workers": outcome(prepared(SizedStream(VALUES, by_worker=True), False, 2)),
        "workers, with ids": outcome(prepared(SizedStream(VALUES, by_worker=True), False, 2), with_ids=True),
        "one worker": outcome(prepared(SizedStream(VALUES), False, 1)),
        "dispatched workers": outcome(prepared(Stream(VALUES, by_worker=True), True, 2)),
        "dispatched workers that repeat": outcome(prepared(Stream(VALUES), True, 2)),
        "dispatched workers that end early": outcome(prepared(Stream(VALUES, by_worker=True), True, 3, batch_size=5)),
        "mesh, dispatched": outcome(prepared(Stream(VALUES), True, mesh=mesh, batch_size=3)),
        "mesh, a stream": outcome(prepared(Stream(VALUES), False, mesh=mesh)),
        "mesh, a dataset": outcome(prepared(VALUES, False, mesh=mesh)),
    }


def check(work, expected):
    """A list is the sum and the count; a text is part of the refusal."""
    for found in values(run_ranks(work, 2)):
        refusals = {name: words for name, words in expected.items() if isinstance(words, str) and words in found[name]}
        assert {**found, **refusals} == expected


def test_each_example_counts_once_or_the_loader_is_refused():
    expected = {
        "unsteady repeats": [19, 1],
        "unsteady repeats, with ids": [19, 1],
        "unsteady repeats, with heads": [19, 1],
        "ids that collide": "each of your ids names one example",
        "a sampler that shares nothing out": "seem to share ids",
        "own datasets": "own, pass distinct=True",
        "own datasets of one example": "own, pass distinct=True",
        "own datasets, distinct": WHOLE,
        "own datasets, with ids": WHOLE,
        "own datasets of two lengths": WHOLE,
        "the whole set on each rank": WHOLE,
        "own indices": WHOLE,
        "own indices, drop_last": "drop_last=True",
        "a progress bar": [190, 19],
        "padded batches": "may have padded",
        "own batches": WHOLE,
        "a sharded stream": WHOLE,
        "the whole stream on each rank": "several ranks were given the same batches",
        "the whole stream on each rank, with ids": WHOLE,
        "the whole stream in each worker": "workers each gave the same batches",
        "the whole stream on each rank, shuffled": "the same examples in different orders",
        "each worker reads all, shuffled": "once for each of the loader's workers",
        "a long sharded stream": [780, 40],
        "shards with the same few values": [20, 40],
        "a stream with drop_last": "drop_last=True",
    }
    check(plain_loaders, expected)


@pytest.mark.heavy
def test_each_example_of_a_stream_under_accelerate_counts_once_or_the_loader_is_refused():
    expected = {
        "workers": "at most one worker",
        "workers, with ids": WHOLE,
        "one worker": WHOLE,
        "dispatched workers": WHOLE,
        "dispatched workers that repeat": "the same batches",
        "dispatched workers that end early": "short batch",
        "mesh, dispatched": WHOLE,
        "mesh, a stream": "tensor parallelism",
        "mesh, a dataset": WHOLE,
    }
    check(prepared_loaders, expected)
