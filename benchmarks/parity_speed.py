"""Judging 16 million float16 elements on one thread, against `torch.testing.assert_close`; and on a GPU, if any."""

from __future__ import annotations

import tracemalloc
from functools import partial

import torch
from harness import OURS, race, show

from steelyard import parity


def on_gpu():
    golden = torch.randn(16384, 16384, device="cuda")
    candidate, baseline = golden.half(), (golden * 1.000001).half()
    sides = {
        OURS: partial(parity.check, candidate, baseline=baseline, golden=golden),
        "reading the memory": lambda: [tensor.max().item() for tensor in (candidate, baseline, golden)],
    }
    show(f"268 million elements on {torch.cuda.get_device_name()}", race(sides), goal=1 / 3)


def main():
    torch.set_num_threads(1)
    torch.manual_seed(0)
    golden = torch.randn(4096, 4096)
    # Two sound runs: each has a little float32 noise before it is rounded, so a few elements differ.
    candidate, baseline = ((golden + 1e-6 * torch.randn_like(golden)).half() for _ in range(2))
    peer = {"assert_close": partial(torch.testing.assert_close, candidate, baseline)}
    check = partial(parity.check, candidate, baseline=baseline, golden=golden, threads=1)
    assert check().verdict == "pass"
    show("float32 golden", race({OURS: check, **peer}), goal=4)
    show("float64 golden", race({OURS: partial(check, golden=golden.double()), **peer}), goal=4)
    show("two threads, against one", race({OURS: partial(check, threads=2), "one thread": check}))
    tracemalloc.start()
    check()
    print(f"extra memory: {tracemalloc.get_traced_memory()[1] / 1e6:.1f} MB (goal: under 64)")


if __name__ == "__main__":
    main()
    if torch.cuda.is_available():
        on_gpu()
