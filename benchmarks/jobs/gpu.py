"""`update`, parity and the KL pass on a GPU. Where there is none, there are no such rows. See also on_gpu.py."""

import math
from functools import partial

import numpy as np
import torch
from harness import OURS, Job, Outcome

import steelyard as sy

READ = "a read of the memory"


def on_gpu(work):
    """Run a side until the GPU is idle, and give the GPU's memory as its peak."""
    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    answer = work()
    torch.cuda.synchronize()
    return Outcome(answer, torch.cuda.max_memory_allocated() - before)


def sides_on(device, make_sides, size, scale):
    torch.manual_seed(0)
    sides = make_sides(device, size * scale)
    return {name: partial(on_gpu, work) for name, work in sides.items()} if device == "cuda" else sides


def updating(names, peers, shape, count, device):
    """Our side fails if `update` ever waits for the GPU."""
    ids = torch.arange(count * shape[0], device=device).split(shape[0])
    batches = [
        (torch.randn(shape, device=device), torch.randint(shape[-1], shape[:-1], device=device), own) for own in ids
    ]
    on_a_wait = torch.cuda.set_sync_debug_mode if device == "cuda" else lambda mode: None

    def ours():
        evaluator = sy.Evaluator(names)
        on_a_wait("error")
        try:
            for logits, target, own in batches:
                evaluator.update(logits=logits, target=target, ids=own)
        finally:
            on_a_wait("default")
        return evaluator.compute()[names[0]]

    def theirs():
        peers.reset()
        for logits, target, _ in batches:
            peers.update(logits, target)
        return peers.compute()[names[0]].item()

    peers.to(device)
    return {OURS: ours, "torchmetrics": theirs}


def labels(device, scale):
    from torchmetrics import MetricCollection, classification

    options = {"num_classes": 10, "validate_args": False}  # its fastest setting
    peers = {
        "accuracy": classification.MulticlassAccuracy(average="micro", **options),
        "f1_macro": classification.MulticlassF1Score(**options),
        "mcc": classification.MulticlassMatthewsCorrCoef(**options),
    }
    return updating(list(peers), MetricCollection(peers), (256, 10), math.ceil(2000 * scale), device)


def perplexity(device, scale):
    from torchmetrics import MetricCollection, text

    peers = MetricCollection({"perplexity": text.Perplexity()})
    return updating(["perplexity"], peers, (4, math.ceil(512 * scale), 50_000), 10, device)


def reading(*tensors):
    return lambda: torch.stack([tensor.max().float() for tensor in tensors]).tolist()


def parity(device, scale):
    golden = torch.randn(math.ceil(16384 * scale), 16384, device=device)
    candidate, baseline = golden.half(), (golden * 1.000001).half()

    def ours():
        assert sy.parity.check(candidate, baseline=baseline, golden=golden).verdict == "pass"

    return {OURS: ours, READ: reading(candidate, baseline, golden)}


def divergence(device, scale):
    from steelyard.text.divergence import compare_tokens
    from steelyard.text.losses import Logits

    positions = torch.arange(math.ceil(4096 * scale), device=device)
    a = torch.randn(len(positions), 50_000, device=device)
    b = a.bfloat16().float()
    logits = [Logits(None, each, rows=(positions,)) for each in (a, b)]
    return {OURS: partial(compare_tokens, *logits, np.arange(len(positions)), 50_000), READ: reading(a, b)}


def jobs(device="cuda", size=1):
    """`size` is the share of each job's size, as its title gives it, that is run."""
    if device == "cuda" and not torch.cuda.is_available():
        return

    def job(title, make_sides, **options):
        return Job(title, partial(sides_on, device, make_sides, size), scale=None, **options)

    yield job("`update`: accuracy, macro F1 and MCC of 2,000 batches of 256 x 10", labels, goal=3)
    yield job("`update`: perplexity of 10 batches of 4 x 512 x 50,000", perplexity, goal=3)
    yield job("Parity of 268 million float16 elements", parity, goal=1 / 3, agree=None)
    yield job("KL pass over 4,096 x 50,000 logits of two models", divergence, goal=1 / 3, agree=None)
