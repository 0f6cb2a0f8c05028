"""Batches on an accelerator: never waited for, and scored as on the host.

Without a GPU, the `meta` device shows that nothing waits, since it has no values to wait for, and CPU tensors are sent
down the accelerator's path to check the values.
"""

import pytest
import torch

import steelyard as sy
from steelyard.arrays import device as device_module
from steelyard.inputs import stack, staging

REDUCED = ["accuracy", "f1_macro", "cross_entropy", "top_2_accuracy", "calibration_error"]
CUDA = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=CUDA)])
def device(request, monkeypatch):
    """Where `place` puts tensors."""
    monkeypatch.setattr(staging, "_BULK_BATCHES", 3)
    monkeypatch.setattr(device_module, "_WIDE_BLOCK", 20)
    if request.param == "cpu":
        for module in (device_module, stack):
            monkeypatch.setattr(module, "on_device", lambda value: isinstance(value, torch.Tensor))
    return request.param


def batches(kind="logits", dtype=torch.float32):
    generator = torch.Generator().manual_seed(0)
    for number, length in enumerate([4, 4, 4, 7, 1, 4, 4, 2]):
        logits = torch.randn(3, length, 5, generator=generator).mul(4).round().div(2)
        target = torch.randint(5, (3, length), generator=generator)
        target[0, 0] = -100
        outputs = (logits if kind == "logits" else logits.softmax(-1)).to(dtype)
        yield {kind: outputs, "target": target, "ids": torch.arange(3) + 3 * number, "mask": target != 2}


def run(names, inputs, place, **options):
    evaluator = sy.Evaluator(names)
    for batch in inputs:
        placed = {name: place(value) for name, value in batch.items()}
        evaluator.update(**placed, groups={"odd": placed["ids"] % 2}, **options)
        for value in placed.values():
            value[...] = 0
    return evaluator


@pytest.mark.parametrize("names", [REDUCED, [*REDUCED, "auroc", "brier"]])
@pytest.mark.parametrize("kind", ["logits", "probs"])
def test_update_never_waits_for_the_device(names, kind):
    evaluator = run(names, batches(kind, torch.bfloat16), lambda tensor: tensor.to("meta"))
    with pytest.raises(NotImplementedError, match="meta"):  # only now are the values asked for
        evaluator.compute()


@pytest.mark.parametrize("names", [REDUCED, [*REDUCED, "auroc", "brier"]])
@pytest.mark.parametrize("kind", ["logits", "probs"])
def test_a_device_gives_the_scores_of_the_host(device, names, kind):
    on_host = run(names, batches(kind), lambda tensor: tensor.numpy()).compute()
    report = run(names, batches(kind), lambda tensor: tensor.to(device)).compute()
    assert dict(report) == pytest.approx(dict(on_host), rel=1e-12)
    assert dict(report.slices["odd"][1]) == pytest.approx(dict(on_host.slices["odd"][1]), rel=1e-12)
    assert report.signature == ({"class_scores": "reduced on the device"} if names == REDUCED else {})


def test_the_class_axis_moves_on_the_device(device):
    moved = [{**batch, "logits": batch["logits"].transpose(1, 2)} for batch in batches()]
    report = run(["accuracy"], moved, lambda tensor: tensor.to(device), class_axis=1).compute()
    assert report.digest == run(["accuracy"], batches(), lambda tensor: tensor.numpy()).compute().digest


@pytest.mark.parametrize(
    ("name", "value", "message"), [("logits", torch.nan, "example 13 hold NaN"), ("target", 9, "9 of example 13")]
)
def test_a_bad_value_on_the_device_is_raised_later_with_its_id(device, name, value, message):
    inputs = list(batches())
    inputs[4]["mask"][1], inputs[4]["target"][1] = True, 0
    inputs[4][name].view(3, -1)[1, -1] = value
    evaluator = run(REDUCED, inputs, lambda tensor: tensor.to(device))
    with pytest.raises(sy.InputError, match=message):
        evaluator.compute()


@CUDA
def test_torch_itself_sees_no_wait_on_a_gpu(monkeypatch):
    monkeypatch.setattr(staging, "_BULK_BATCHES", 3)
    inputs = [{name: value.cuda() for name, value in batch.items()} for batch in batches()]
    evaluator = sy.Evaluator(REDUCED)
    torch.cuda.set_sync_debug_mode("error")
    try:
        for batch in inputs:
            evaluator.update(**batch)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert evaluator.compute().examples == 24


@pytest.mark.parametrize("classes", [[1, 2, 3], [30, -1, 7], [0.5, 1, 2], {0: 5, 1: 4, 2: 9}.values()])
def test_classes_that_are_numbers_are_looked_up_on_the_device(device, classes):
    logits = torch.randn(12, 3, generator=torch.Generator().manual_seed(0))
    target = torch.tensor([int(name) for name in classes if name % 1 == 0] * 6)[:12]
    on_host = sy.evaluate(REDUCED, logits=logits.numpy(), target=target.numpy(), classes=classes)
    report = sy.evaluate(REDUCED, logits=logits.to(device), target=target.to(device), classes=classes)
    assert dict(report) == pytest.approx(dict(on_host), rel=1e-12)
    assert report.signature == {"class_scores": "reduced on the device"}
