"""Judging float16 tensors, against `torch.testing.assert_close`, which reads two tensors where `check` reads three."""

from functools import partial

import torch
from harness import FLOOR, OURS, Job

from steelyard import parity


def judging(dtype, scale):
    golden = torch.randn(int(4096 * scale), 4096)
    # Two sound runs: each has a little float32 noise before it is rounded, so a few elements differ.
    candidate, baseline = ((golden + 1e-6 * torch.randn_like(golden)).half() for _ in range(2))
    golden = golden.to(dtype)

    def ours():
        assert parity.check(candidate, baseline=baseline, golden=golden, threads=1).verdict == "pass"

    return {
        OURS: ours,
        "assert_close": partial(torch.testing.assert_close, candidate, baseline),
        FLOOR: lambda: [tensor.view(torch.int32).max() for tensor in (candidate, baseline, golden)],
    }


def jobs():
    torch.manual_seed(0)
    for name in ("float32", "float64"):
        sides = partial(judging, getattr(torch, name))
        yield Job(f"Parity: 16 million float16, {name} golden", sides, goal=4, floor="a read", agree=None)
