"""Training values on several ranks: what is counted, when the ranks exchange, and what a checkpoint holds."""

import itertools
import json
import types
import warnings
from unittest import mock

import numpy as np
import pytest
import torch
from torch.utils.data import BatchSampler, DataLoader, DistributedSampler, RandomSampler

import steelyard as sy
from steelyard.distributed import exchange
from steelyard.integrations import Heads, Validation
from tests.ranks import attempt, run_scenarios, values


class Subclass(DistributedSampler):
    def set_epoch(self, epoch):
        super().set_epoch(epoch // 2)


class WholeBatches(DistributedSampler):
    """Pads further, until each rank's last batch of four is full."""

    def __init__(self, data, ranks, rank):
        super().__init__(data, ranks, rank)
        self.num_samples += -self.num_samples % 4
        self.total_size = self.num_samples * ranks


def stateful(*arguments):
    from torchdata.stateful_dataloader.sampler import StatefulDistributedSampler

    return StatefulDistributedSampler(*arguments)


SAMPLERS = {
    "torch": DistributedSampler,
    "a subclass": Subclass,
    "whole batches": WholeBatches,
    "torchdata": stateful,
    "steelyard": lambda data, ranks, rank: sy.ShardSampler(data, even=True, rank=rank, size=ranks),
}


def shard_loaders(kind, examples, ranks, size):
    data = torch.arange(float(examples))
    for rank in range(ranks):
        if kind in SAMPLERS:
            yield DataLoader(data, size, sampler=SAMPLERS[kind](data, ranks, rank))
        else:
            from accelerate.data_loader import BatchSamplerShard

            shuffled = RandomSampler(data, generator=torch.Generator().manual_seed(0))
            batches = BatchSampler(shuffled, size * ranks if kind == "split" else size, False)
            options = {"split_batches": kind == "split", "even_batches": kind != "uneven"}
            yield DataLoader(data, batch_sampler=BatchSamplerShard(batches, ranks, rank, **options))


@pytest.mark.parametrize("kind", [*SAMPLERS, "even", "split", "uneven"])
def test_the_ranks_shares_without_padding_are_the_dataset_in_every_epoch(kind):
    validation = Validation(["accuracy"], train_metrics=["sum"])
    for examples, ranks, size in [(41, 2, 4), (40, 2, 4), (44, 2, 4), (10, 3, 2), (2, 5, 3), (13, 4, 1)]:
        total = count = 0
        for loader in shard_loaders(kind, examples, ranks, size):
            for batch in loader:
                validation.add_train_batch({"values": batch}, loader)
            validation.after_epoch()
            if report := validation.pop_train_report():
                total, count = total + report["sum"], count + report.examples
        assert (total, count) == (sum(range(examples)), examples)


def test_every_draw_of_a_sampler_with_its_own_order_counts_whatever_its_name():
    class DistributedSampler(torch.utils.data.DistributedSampler):
        def __iter__(self):
            return reversed(list(super().__iter__()))

    data = torch.arange(15.0)
    loader = DataLoader(data, 2, sampler=DistributedSampler(data, 2, 1))
    validation = Validation(["accuracy"], train_metrics=["sum"])
    for batch in loader:
        validation.add_train_batch({"values": batch}, loader)
    assert validation.running()["sum"] == sum(loader.sampler)


def mean_of(batch):
    return {"kl": {"mean": batch.mean(), "count": len(batch)}}


@pytest.mark.parametrize("kind", [*SAMPLERS, "even", "split"])
def test_a_batch_s_mean_is_refused_at_every_rank_s_first_batch_if_any_rank_is_padded(kind):
    validation = Validation(["accuracy"], train_metrics=Heads(losses=["kl"]))
    for loader in shard_loaders(kind, 43, 2, 4):
        batch = next(iter(loader))
        with pytest.raises(sy.InputError, match=r"train: kl: the sampler pads.*reduction='none'.*drop_last"):
            validation.add_train_batch(mean_of(batch), loader, batch=batch)
    for loader in shard_loaders(kind, 40, 2, 4):
        validation.after_epoch()
        for batch in (batches := list(loader)):
            validation.add_train_batch(mean_of(batch), loader, batch=batch)
        assert validation.running()["kl"] == pytest.approx(torch.cat(batches).mean().item())


@pytest.mark.parametrize("kind", ["torch", "steelyard"])
def test_a_batch_s_mean_is_taken_if_the_loader_drops_the_batch_that_is_padded(kind):
    data = torch.arange(43.0)
    loader = DataLoader(data, 4, sampler=SAMPLERS[kind](data, 2, 1), drop_last=True)
    validation = Validation(["accuracy"], train_metrics=Heads(losses=["kl"]))
    for batch in (batches := list(loader)):
        validation.add_train_batch(mean_of(batch), loader, batch=batch)
    assert validation.running()["kl"] == pytest.approx(torch.cat(batches).mean().item())


def test_rows_that_are_not_the_loader_s_examples_are_never_taken_for_padding():
    _, loader = shard_loaders("torch", 15, 2, 2)
    validation = Validation(["accuracy"], train_metrics=["sum"])
    for batch in loader:
        validation.add_train_batch({"values": batch.repeat(4)}, loader)  # four tokens an example, flattened
    validation.after_epoch()
    assert validation.reports["train"].examples == 32


def test_accelerate_ignores_a_rank_s_file_that_an_earlier_save_left(tmp_path):
    from steelyard.integrations.accelerate import attach

    def on_rank(rank):
        hooks = types.SimpleNamespace(process_index=rank, trackers=[])
        hooks.register_for_checkpointing = lambda states: setattr(hooks, "states", states)
        hooks.register_save_state_pre_hook = lambda hook: setattr(hooks, "save", hook)
        hooks.register_load_state_pre_hook = lambda hook: setattr(hooks, "load", hook)
        return attach(hooks, ["accuracy"], stopper=sy.EarlyStopper("loss", "train")), hooks

    (first, _), (second, hooks) = on_rank(0), on_rank(1)
    second.after_epoch(2.0, epoch=1)
    hooks.save([], [], tmp_path)
    first.after_epoch(1.0, epoch=2)
    hooks.load([], tmp_path)
    hooks.states.load_state_dict(first.state_dict())
    assert second.state_dict() == first.state_dict()


def counting_exchanges():
    return mock.patch.object(exchange, "reduce", wraps=exchange.reduce)


def losses(seed, ranks=2):
    """Each batch's loss on each rank. It falls, and then levels out in its noise."""
    return np.exp(-np.arange(600) / 30)[:, None] + np.random.default_rng(seed).normal(1, 0.05, (600, ranks))


def of_rank_0(state):
    held = [json.dumps(state)]
    torch.distributed.broadcast_object_list(held)
    return json.loads(held[0])


def one_epoch(rank, size):
    """An epoch of 0 to 40: unbroken, and resumed after three batches from each kind of state."""
    loader = list(shard_loaders("torch", 41, 2, 4))[rank]

    def begin():
        return Validation(["accuracy"], train_metrics=["sum"], stopper=sy.EarlyStopper("loss", "train"), timeout=60)

    def run(save=None):
        validation = begin()
        with counting_exchanges() as calls, warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            for step, batch in enumerate(loader):
                if save and step == 3:
                    state, validation = save(validation), begin()
                    validation.load_state_dict(state)
                validation.add_train_batch({"values": batch}, loader)
                validation.running()
                validation.after_batch({"loss": losses(0)[step, rank]})
            before_the_end = calls.call_count
            validation.after_epoch(epoch=1)
        report = validation.reports.get("train")
        found = [report and [report["sum"], report.examples], validation.stopper.best]
        return {"found": found, "exchanges": [before_the_end, calls.call_count], "warned": len(caught)}

    def synchronized(validation):
        validation.synchronize()
        return of_rank_0(validation.state_dict())

    def evaluated(validation):
        validation.run(DataLoader([0]), lambda batch: {"preds": batch, "target": batch})
        return of_rank_0(validation.state_dict())

    return {
        "unbroken": run(),
        "own": run(Validation.state_dict),
        "synchronized": run(synchronized),
        "evaluated": run(evaluated),
        "rank 0's alone": run(lambda validation: of_rank_0(validation.state_dict())),
        "no loader": attempt(begin().add_train_batch, {"values": [1.0]})["message"],
    }


STOPPERS = [{}, {"min_delta": 0.02}, {"warmup": "300ba"}, {"good_enough": 1.0}]


def patient(options):
    return sy.EarlyStopper("loss", "train", patience="40ba", **options)


def deferred_checks(rank, size):
    found = []
    for seed, options in enumerate(STOPPERS):
        validation = Validation(["accuracy"], stopper=patient(options), timeout=60)
        with counting_exchanges() as calls:
            for step, loss in enumerate(losses(seed)[:, rank], 1):
                if validation.after_batch(loss, batch=step, defer=True).stop:
                    break
                if step in (25, 55):  # a restart, from each rank's own state and then from the first rank's
                    if step == 55:
                        validation.synchronize()
                    state = validation.state_dict() if step == 25 else of_rank_0(validation.state_dict())
                    validation = Validation(["accuracy"], stopper=patient(options), timeout=60)
                    validation.load_state_dict(json.loads(json.dumps(state)))
        found.append([step, validation.stopper.state_dict(), calls.call_count])
    return found


def a_bad_value(rank, size):
    validation = Validation(["accuracy"], train_metrics=["accuracy"], distinct=True, timeout=60)
    validation.add_train_batch({"logits": [[1.0, 0]], "target": [7 * rank]})
    return attempt(validation.after_epoch)["message"]


def unequal_batches(rank, size):
    """Only the first rank has a batch before each call that may exchange."""
    validation = Validation(["accuracy"], train_metrics=["sum"], train_every=99, distinct=True, timeout=20)

    def evaluate():
        validation.run(DataLoader([0]), lambda batch: {"preds": batch, "target": batch})

    for call in (validation.synchronize, evaluate, validation.after_epoch, validation.after_training):
        if rank == 0:
            validation.add_train_batch({"values": [1.0]})
        call()
    return validation.reports["train"]["sum"]


class Stream(torch.utils.data.IterableDataset):
    def __init__(self, examples):
        self.examples = examples

    def __iter__(self):
        return iter(torch.arange(float(self.examples)))


DISPATCHED = list(itertools.product([39, 40, 41, 45], [False, True], [1, 3], [None, 2]))


def dispatched(rank, size):
    """Streams that Accelerate dispatches, to a loop that may read ahead and may restart."""
    from accelerate import PartialState, skip_first_batches
    from accelerate.data_loader import prepare_data_loader

    PartialState(cpu=True)
    found = []
    validation = Validation(["accuracy"], train_metrics=["sum"], timeout=60)
    for examples, split_batches, ahead, restart in DISPATCHED:
        loader = DataLoader(Stream(examples), 4)
        loader = prepare_data_loader(loader, "cpu", put_on_device=True, split_batches=split_batches)
        batches = iter(loader)
        if restart:
            for batch in itertools.islice(batches, restart):
                validation.add_train_batch({"values": batch}, loader)
            validation.load_state_dict(validation.state_dict())
            batches = iter(skip_first_batches(loader, restart))
        while step := list(itertools.islice(batches, ahead)):
            for batch in step:
                validation.add_train_batch({"values": batch}, loader)
        validation.after_epoch()
        found.append([validation.reports["train"].examples, validation.reports["train"]["sum"]])
    return found


def dispatched_means(rank, size):
    from accelerate.data_loader import prepare_data_loader

    def epoch(examples):
        validation = Validation(["accuracy"], train_metrics=Heads(losses=["kl"]), timeout=60)
        loader = prepare_data_loader(DataLoader(Stream(examples), 4), "cpu", put_on_device=True)
        for batch in loader:
            validation.add_train_batch(mean_of(batch), loader, batch=batch)
        validation.after_epoch()
        return validation.reports["train"]["kl"]

    return [epoch(44), attempt(epoch, 45)["message"]]


@pytest.mark.heavy
def test_two_ranks_exchange_seldom_and_decide_as_one_process_does():
    outcomes = run_scenarios(
        [one_epoch, deferred_checks, a_bad_value, unequal_batches, dispatched, dispatched_means], 2
    )

    assert values(outcomes["unequal_batches"]) == [4, 4]
    assert values(outcomes["dispatched"]) == [[[examples, sum(range(examples))] for examples, *_ in DISPATCHED]] * 2
    for mean, refusal in values(outcomes["dispatched_means"]):
        assert mean == 21.5 and "kl: the sampler pads" in refusal

    for rank, runs in enumerate(values(outcomes["one_epoch"])):
        unbroken = runs["unbroken"]
        assert unbroken["found"] == [[sum(range(41)), 41], pytest.approx(losses(0)[:6].mean(), rel=1e-15)]
        assert unbroken["exchanges"] == [0, 1]
        assert [runs[way]["found"] for way in ("own", "synchronized", "evaluated")] == [unbroken["found"]] * 3
        assert (runs["rank 0's alone"]["found"], runs["rank 0's alone"]["warned"]) == ([None, None], 1 - rank)
        assert "Pass the loader" in runs["no loader"]

    for runs in values(outcomes["deferred_checks"]):
        for seed, (steps, state, exchanges) in enumerate(runs):
            alone = patient(STOPPERS[seed])
            means = enumerate(losses(seed).mean(axis=1), 1)
            assert steps == next(step for step, loss in means if alone.step(loss, batch=step).stop)
            assert state == alone.state_dict()
            assert exchanges == steps if "good_enough" in STOPPERS[seed] else exchanges < steps / 10

    assert all("target 7" in message for message in values(outcomes["a_bad_value"]))
