"""Judging float16 tensors, against `torch.testing.assert_close`, which reads two tensors where `check` reads three."""

from functools import partial

import torch
from harness import FLOOR, OURS, Job

from steelyard import parity

FAINT, A_FEW_STEPS = 1e-6, 2e-3  # the sides differ in a few elements, or nearly everywhere


def judging(dtype, noise, row, scale):
    golden = torch.randn(int(4096 * scale), 4096).view(-1, row)
    # Two sound runs: each has float32 noise of its own before it is rounded.
    candidate, baseline = ((golden + noise * torch.randn_like(golden)).half() for _ in range(2))
    golden = golden.to(dtype)

    tolerances = {} if noise == FAINT else {"atol": 10 * noise, "rtol": 1e-3}

    def ours():
        assert parity.check(candidate, baseline=baseline, golden=golden, threads=1).verdict == "pass"

    return {
        OURS: ours,
        "assert_close": partial(torch.testing.assert_close, candidate, baseline, **tolerances),
        FLOOR: lambda: [tensor.view(torch.int32).max() for tensor in (candidate, baseline, golden)],
    }


def jobs():
    torch.manual_seed(0)
    for name in ("float32", "float64"):
        sides = partial(judging, getattr(torch, name), FAINT, 4096)
        yield Job(f"Parity: 16 million float16, {name} golden", sides, goal=4, floor="a read", agree=None)
    sides = partial(judging, torch.float32, A_FEW_STEPS, 64)
    yield Job("Parity: 16 million float16 that all differ, rows of 64", sides, floor="a read", agree=None)
