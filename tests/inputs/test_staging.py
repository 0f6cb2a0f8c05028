"""Batches on an accelerator: never waited for, and scored as on the host.

The values are checked on a GPU, or else on CPU tensors that are sent down its path. The `meta` device shows on any
machine that nothing waits. tests/metrics/test_invariance_on_device.py runs every metric down the same path.
"""

import copy
from unittest import mock

import pandas as pd
import pytest
import torch

import steelyard as sy
from steelyard.arrays import device, download, tree
from steelyard.inputs import staging
from tests.devices import DEVICE, Stream, Streams, counting, cpu_as_device, device_path, waits_forbidden

REDUCED = ["accuracy", "f1_macro", "cross_entropy", "top_2_accuracy", "calibration_error"]
ON_THE_DEVICE = {"class_scores": "reduced on the device"}

pytestmark = pytest.mark.filterwarnings("ignore:coverage was not checked")


@pytest.fixture(autouse=True)
def small_bulks(monkeypatch):
    monkeypatch.setattr(staging, "_BULK_BATCHES", 3)
    monkeypatch.setattr(device, "_WIDE_BLOCK", 20)


@pytest.fixture
def place():
    with device_path():
        yield lambda tensor: tensor.to(DEVICE)


def batches(kind="logits", dtype=torch.float32):
    generator = torch.Generator().manual_seed(0)
    for number, length in enumerate([4, 4, 4, 7, 1, 4, 4, 2]):
        logits = torch.randn(3, length, 5, generator=generator).mul(4).round().div(2)
        target = torch.randint(5, (3, length), generator=generator)
        target[0, 0] = -100
        outputs = (logits if kind == "logits" else logits.softmax(-1)).to(dtype)
        yield {kind: outputs, "target": target, "ids": torch.arange(3) + 3 * number, "mask": target != 2}


def detections():
    generator = torch.Generator().manual_seed(0)
    for _ in range(4):
        corners = torch.rand(2, 3, 2, generator=generator) * 50
        boxes, labels = torch.cat([corners, corners + 20], -1), torch.randint(2, (2, 3), generator=generator)
        scores, masks = torch.rand(2, 3, generator=generator), torch.ones(2, 3, 100, 100)
        shifted = boxes + 6 * torch.rand(2, 3, 4, generator=generator)
        yield {
            "preds": [
                {"boxes": shifted[i], "labels": labels[i], "scores": scores[i], "masks": masks[i]} for i in (0, 1)
            ],
            "target": [{"boxes": boxes[i], "labels": labels[i]} for i in (0, 1)],
        }


def images():
    return ({"preds": torch.rand(2, 3, 16, 16), "target": torch.rand(2, 3, 16, 16)} for _ in range(4))


def run(names, inputs, place, **options):
    """Update with each batch, and then overwrite it, as a loop that reuses its buffers would."""
    evaluator = sy.Evaluator(names)
    for batch in inputs:
        placed = tree.map_leaves(place, batch)
        groups = {"odd": placed["ids"] % 2} if "ids" in placed else None
        with waits_forbidden():
            evaluator.update(**placed, groups=groups, **options)
        for _, value in tree.leaves(placed):
            value[...] = 0
    return evaluator


def on_host(names, inputs):
    return run(names, inputs, lambda tensor: tensor.numpy()).compute()


@pytest.fixture
def busy_device(monkeypatch):
    """Give every device streams whose copies do not arrive until they are waited for."""
    streams = Streams()
    monkeypatch.setattr(download, "_stream_module", streams)
    return streams


@pytest.mark.parametrize(
    ("names", "inputs", "options"),
    [
        (REDUCED, lambda: batches("logits", torch.bfloat16), {"classes": [4, 3, 2, 1, 0]}),
        (REDUCED, lambda: batches("probs"), {}),
        (["auroc", "brier"], batches, {}),
        (["box_ap"], detections, {}),
        (["psnr(data_range=1)"], images, {}),
    ],
)
def test_update_never_waits_for_the_device(busy_device, names, inputs, options):
    placed = tree.map_leaves(lambda tensor: tensor.to("meta"), list(inputs())[:4])
    with counting() as work:
        run(names, placed, lambda tensor: tensor, **options)
    assert busy_device.current.events > 0
    assert (work.waits, busy_device.current.waits) == (0, 0)


@pytest.mark.parametrize("names", [REDUCED, [*REDUCED, "auroc", "brier"]])
@pytest.mark.parametrize("kind", ["logits", "probs"])
def test_a_device_gives_the_scores_of_the_host(place, names, kind):
    expected, report = on_host(names, batches(kind)), run(names, batches(kind), place).compute()
    assert dict(report) == pytest.approx(dict(expected), rel=1e-12)
    assert dict(report.slices["odd"][1]) == pytest.approx(dict(expected.slices["odd"][1]), rel=1e-12)
    assert report.signature == (ON_THE_DEVICE if names == REDUCED else {})


def test_detections_on_a_device_give_the_bits_of_the_host(place):
    assert run(["box_ap"], detections(), place).compute().digest == on_host(["box_ap"], detections()).digest


def test_masks_that_no_metric_reads_stay_on_the_device(busy_device):
    placed = tree.map_leaves(lambda tensor: tensor.to("meta"), list(detections()))
    with counting() as work:
        run(["box_ap"], placed, lambda tensor: tensor)
    assert 0 < work.downloaded < 100 * 100


def test_a_classifier_of_few_classes_costs_one_launch_a_tensor_and_gives_the_bits_of_the_host(place):
    batch = {"logits": torch.randn(50, 10), "target": torch.arange(50) % 10}
    found = sy.evaluate(REDUCED, **tree.map_leaves(place, batch))
    assert found.digest == sy.evaluate(REDUCED, **tree.map_leaves(torch.Tensor.numpy, batch)).digest
    placed = tree.map_leaves(lambda tensor: tensor.to("meta"), batch)
    with counting() as work:
        sy.Evaluator(REDUCED).update(**placed)
    assert work.launches == 2


def test_a_loss_over_many_classes_keeps_its_bits_at_any_batch_size(place, monkeypatch):
    monkeypatch.setattr(device, "_WIDE_BLOCK", 1 << 24)
    logits, target, digests = place(torch.randn(24, 40_001)), place(torch.arange(24)), set()
    for size in (1, 5, 24):
        evaluator = sy.Evaluator(["cross_entropy"])
        for own_logits, own_target in zip(logits.split(size), target.split(size), strict=True):
            evaluator.update(logits=own_logits, target=own_target)
        digests.add(evaluator.compute().digest)
    assert len(digests) == 1


@pytest.mark.parametrize("target_on", ["meta", "cpu"])
def test_top_k_takes_the_memory_of_one_block_and_copies_no_logits(busy_device, monkeypatch, target_on):
    monkeypatch.setattr(device, "_WIDE_BLOCK", 1 << 24)
    monkeypatch.setattr(staging, "_BULK_BATCHES", 1)
    logits = torch.empty(2, 1024, 32_000, dtype=torch.bfloat16, device="meta")  # 125 MiB
    target = torch.zeros(2, 1024, dtype=torch.int64, device=target_on)
    with counting() as work:
        sy.Evaluator(["top_5_accuracy"]).update(logits=logits, target=target)
    assert work.largest <= 4 * device._WIDE_BLOCK
    assert 0 < work.downloaded < 32 * target.numel()
    assert work.waits == 0


def test_copies_are_queued_on_the_stream_that_made_the_batch(busy_device):
    main, side = busy_device.current, Stream()
    with cpu_as_device(), busy_device.stream(side):
        evaluator = run(["accuracy"], list(batches())[:2], lambda tensor: tensor)
    evaluator.compute()
    assert side.waits == side.events > 0
    assert main.events == 0


@pytest.mark.skipif(DEVICE != "cuda", reason="needs a GPU")
def test_update_on_a_side_stream_does_not_race_with_compute():
    evaluator, side = sy.Evaluator(["mean"]), torch.cuda.Stream()
    with torch.cuda.stream(side):
        busy = torch.ones(8192, 8192, device="cuda")
        for _ in range(20):
            busy = busy @ busy / 8192
        evaluator.update(values=busy[0] * 7)
    assert evaluator.compute()["mean"] == 7


@pytest.mark.parametrize(
    ("name", "value", "message"), [("logits", torch.nan, "example 13 hold NaN"), ("target", 9, "9 of example 13")]
)
def test_a_bad_value_on_the_device_is_raised_later_with_its_id(place, name, value, message):
    inputs = list(batches())
    inputs[4]["mask"][1], inputs[4]["target"][1] = True, 0
    inputs[4][name].view(3, -1)[1, -1] = value
    evaluator = run(REDUCED, inputs, place)
    with pytest.raises(sy.InputError, match=message):
        evaluator.compute()


def test_a_sparse_tensor_is_refused_as_on_the_host(place):
    with pytest.raises(sy.InputError, match="logits cannot be read as a dense array"):
        sy.Evaluator(["accuracy"]).update(logits=place(torch.eye(3).to_sparse()), target=place(torch.arange(3)))


def test_tables_beside_a_device_tensor_are_still_matched_by_their_labels(place):
    target = pd.DataFrame({"cat": [1, 0, 1], "dog": [0, 1, 1]})
    inputs = {"target": target, "preds": target[["dog", "cat"]], "multilabel": True}
    assert sy.evaluate(["accuracy"], **inputs, ids=place(torch.arange(3)))["accuracy"] == 1


def test_a_function_gets_the_values_that_it_would_get_from_the_host(place):
    seen = []
    metric = sy.metrics.WholeSet(lambda preds, target: seen.append((preds, target)) or 1.0, name="own")
    sy.evaluate([metric], preds=place(torch.ones(2, requires_grad=True)), target=["a", "b"])
    preds, target = seen[0]
    assert torch.equal(preds, torch.ones(2))
    assert list(target) == ["a", "b"]


def test_a_copy_of_an_evaluator_has_the_batches_that_were_on_their_way(place):
    assert (
        copy.deepcopy(run(["accuracy"], batches(), place)).compute().digest == on_host(["accuracy"], batches()).digest
    )


@pytest.mark.parametrize("classes", [[1, 2, 3], [30, -1, 7], [0.5, 1, 2], {0: 5, 1: 4, 2: 9}.values()])
def test_classes_that_are_numbers_are_looked_up_on_the_device(place, classes):
    logits = torch.randn(6, 2, 3, generator=torch.Generator().manual_seed(0))
    target = torch.tensor([int(name) for name in classes if name % 1 == 0] * 6)[:12].view(6, 2)
    expected = sy.evaluate(REDUCED, logits=logits.numpy(), target=target.numpy(), classes=classes)
    report = sy.evaluate(REDUCED, logits=place(logits), target=place(target), classes=classes)
    assert dict(report) == pytest.approx(dict(expected), rel=1e-12)
    assert report.signature == ON_THE_DEVICE


@pytest.mark.parametrize("failure", [ConnectionError, KeyboardInterrupt])
def test_no_score_leaves_out_the_batches_that_an_exception_cut_short(place, failure):
    def fails_on_one(preds, target):
        if preds == 1:
            raise failure
        return preds

    evaluator = sy.Evaluator({"own": sy.metrics.PerExample(fails_on_one)})
    for value in (0.0, 1.0):
        evaluator.update(preds=place(torch.full((2,), value)), target=place(torch.zeros(2)))
    with pytest.raises(failure):
        evaluator.compute()
    with pytest.raises(sy.InputError, match=f"earlier batches were lost to {failure.__name__}"):
        evaluator.compute()


def test_a_batch_counts_once_if_its_download_runs_out_of_memory(place, monkeypatch):
    evaluator, batch = sy.Evaluator(["mean"]), {"values": place(torch.ones(2))}
    evaluator.update(**batch)
    evaluator.update(**batch)
    with monkeypatch.context() as patch, pytest.raises(torch.OutOfMemoryError):
        patch.setattr(torch, "cat", mock.Mock(side_effect=torch.OutOfMemoryError))
        evaluator.update(**batch)
    evaluator.update(**batch)
    assert evaluator.compute().examples == 6
