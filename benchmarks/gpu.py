"""`update` on a GPU against torchmetrics. Run `python benchmarks/gpu.py` where there is one."""

import sys

import torch
import torchmetrics as tm
from harness import OURS, race, show

import steelyard as sy


def contest(job, batches, names, make_peers, goal):
    def ours():
        evaluator = sy.Evaluator(names)
        for logits, target, ids in batches:
            evaluator.update(logits=logits, target=target, ids=ids)
        return evaluator.compute()[names[0]]

    def theirs():
        peers = tm.MetricCollection(make_peers()).cuda()
        for logits, target, _ in batches:
            peers.update(logits, target)
        return next(iter(peers.compute().values())).item()

    torch.testing.assert_close(ours(), theirs(), rtol=1e-3, atol=0)
    show(f"{job}, on {torch.cuda.get_device_name()}", race({OURS: ours, "torchmetrics": theirs}), goal)


def make_batches(count, *shape):
    ids = torch.arange(count * shape[0], device="cuda").split(shape[0])
    return [
        (torch.randn(shape, device="cuda"), torch.randint(shape[-1], shape[:-1], device="cuda"), own) for own in ids
    ]


def label_metrics():
    kinds = tm.classification
    accuracy = kinds.MulticlassAccuracy(10, average="micro")
    return {"accuracy": accuracy, "f1": kinds.MulticlassF1Score(10), "mcc": kinds.MulticlassMatthewsCorrCoef(10)}


if __name__ == "__main__":
    if not torch.cuda.is_available():
        sys.exit("this benchmark needs a GPU")
    contest("2,000 batches of 256 x 10", make_batches(2000, 256, 10), ["accuracy", "f1_macro", "mcc"], label_metrics, 5)
    contest("10 batches of 4 x 512 x 50,000", make_batches(10, 4, 512, 50_000), ["perplexity"], tm.text.Perplexity, 1)
