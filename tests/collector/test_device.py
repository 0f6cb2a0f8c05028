"""Batches on an accelerator: collected as on the host, with no wait before `gather`."""

import copy

import pytest
import torch

import steelyard as sy
from steelyard.arrays import download, tree
from tests.devices import DEVICE, Streams, counting, device_path, waits_forbidden


def batches(place, with_lists):
    generator = torch.Generator().manual_seed(0)
    for number, length in enumerate([3, 3, 5, 0, 2, 3]):
        logits = torch.randn(2, 4, length, generator=generator).requires_grad_()
        batch = {
            "logits": logits.bfloat16().mT,
            "top": (logits.sum(-1).argmax(-1), None),
            "loss": logits.sum().bfloat16(),
        }
        if with_lists:
            batch["boxes"] = [{"box": torch.rand(count, 4, generator=generator)} for count in (length + 3, 1)]
        given = batch, torch.tensor([1, 0], dtype=torch.int32) + 2 * number, torch.tensor([True, number != 2])
        yield tree.map_leaves(lambda leaf: leaf if leaf is None else place(leaf), given)


def collect(inputs, **options):
    collector = sy.Collector(**options)
    for batch, ids, mask in inputs:
        with waits_forbidden():
            collector.add(batch, ids, mask=mask)
        for tensor in (batch["logits"], batch["loss"], ids, mask):
            tensor.detach().zero_()
    return collector


def contents(collector):
    result = collector.gather()
    return result.ids.tolist(), repr(result.to_list(framework="original"))


@pytest.mark.parametrize("with_lists", [False, True])
@pytest.mark.parametrize("budget", [0, 1 << 30])
def test_a_device_gives_what_the_host_gives(with_lists, budget):
    expected = contents(collect(batches(lambda tensor: tensor, with_lists)))
    with device_path():
        assert contents(collect(batches(lambda tensor: tensor.to(DEVICE), with_lists), budget=budget)) == expected


def test_a_copy_has_the_batches_that_were_on_their_way():
    with device_path():
        collector = collect(batches(lambda tensor: tensor.to(DEVICE), with_lists=False))
        assert contents(copy.deepcopy(collector)) == contents(collector)


@pytest.mark.parametrize("with_lists", [False, True])
def test_add_never_waits_for_the_device(monkeypatch, with_lists):
    streams, placed = Streams(), list(batches(lambda tensor: tensor.to("meta"), with_lists))
    monkeypatch.setattr(download, "_stream_module", streams)
    with counting() as work:
        collect(placed, budget=0)
    assert work.downloaded > 0
    assert (work.waits, streams.current.waits) == (0, 0)


def test_a_batch_of_another_layout_is_refused_at_once_and_the_others_stay():
    with device_path():
        collector = sy.Collector()
        collector.add({"x": torch.ones(2, device=DEVICE)})
        with pytest.raises(sy.InputError, match=r"batch 2: `x` is float32 .* but float16"):
            collector.add({"x": torch.ones(2, device=DEVICE).half()})
        assert collector.gather().padded()["x"].tolist() == [1, 1]
