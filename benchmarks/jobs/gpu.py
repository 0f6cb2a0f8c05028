"""`update` and parity on a GPU. Where there is none, there are no such rows."""

import math
from functools import partial

import torch
import torchmetrics as tm
from harness import OURS, Job

import steelyard as sy


def updating(names, make_peers, count, shape, scale):
    ids = torch.arange(math.ceil(count * scale) * shape[0], device="cuda").split(shape[0])
    batches = [
        (torch.randn(shape, device="cuda"), torch.randint(shape[-1], shape[:-1], device="cuda"), own) for own in ids
    ]

    def ours():
        evaluator = sy.Evaluator(names)
        for logits, target, own in batches:
            evaluator.update(logits=logits, target=target, ids=own)
        return evaluator.compute()[names[0]]

    def theirs():
        peers = tm.MetricCollection(make_peers()).cuda()
        for logits, target, _ in batches:
            peers.update(logits, target)
        return next(iter(peers.compute().values())).item()

    return {OURS: ours, "torchmetrics": theirs}


def label_metrics():
    kinds = tm.classification
    accuracy = kinds.MulticlassAccuracy(10, average="micro")
    return {"accuracy": accuracy, "f1": kinds.MulticlassF1Score(10), "mcc": kinds.MulticlassMatthewsCorrCoef(10)}


def judging(scale):
    golden = torch.randn(int(16384 * scale), 16384, device="cuda")
    candidate, baseline = golden.half(), (golden * 1.000001).half()
    return {
        OURS: partial(sy.parity.check, candidate, baseline=baseline, golden=golden),
        "a read of the memory": lambda: [tensor.max().item() for tensor in (candidate, baseline, golden)],
    }


def jobs():
    if not torch.cuda.is_available():
        return
    card = torch.cuda.get_device_name()
    labels = partial(updating, ["accuracy", "f1_macro", "mcc"], label_metrics, 2000, (256, 10))
    yield Job(f"{card}: accuracy, macro F1, MCC of 2,000 batches", labels, goal=5)
    tokens = partial(updating, ["perplexity"], tm.text.Perplexity, 10, (4, 512, 50_000))
    yield Job(f"{card}: perplexity of 10 batches of 4 x 512 x 50,000", tokens, scale=0.1)
    yield Job(f"{card}: parity of 268 million elements", judging, goal=1 / 3, scale=0.1, agree=None)
