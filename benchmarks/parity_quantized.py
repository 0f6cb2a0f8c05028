"""How often `quantization=` rejects a sound quantised product, and how often it catches and names a fault.

Arguments are the seeds. The rules were tuned on seed 0, so the default is 1.
"""

from __future__ import annotations

import collections
import itertools
import sys
import warnings

import torch
from parity_cases import quantized

from steelyard import parity

SHAPES = [(1, 64, 128), (32, 32, 256), (24, 48, 512)]  # tokens, output channels, inputs
DTYPES = [torch.float32, torch.bfloat16]


def trials(seeds):
    """Yield the name of each kernel, the cause that should be named or None, and the verdict."""
    for kernel, shape, dtype, values in itertools.product(quantized.KERNELS, SHAPES, DTYPES, quantized.VALUES):
        if dtype in kernel.dtypes:
            for seed in seeds:
                inputs = quantized.inputs(shape, dtype, values, seed)
                result = parity.check_function(
                    kernel.function, torch.nn.functional.linear, inputs, quantization=kernel.scheme
                )
                yield kernel, (shape, dtype, values, seed), result.tensors[0]


def main():
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")  # torch.ao is deprecated
    counts = collections.defaultdict(collections.Counter)
    for kernel, case, tensor in trials([int(seed) for seed in sys.argv[1:]] or [1]):
        rejected = tensor.verdict != "pass"
        named = rejected and f"{kernel.cause}" in tensor.reasons[0]
        counts[kernel.cause or "sound"].update(trials=1, rejected=rejected, named=named)
        if not named if kernel.cause else rejected:
            print(f"  {kernel.name} {case}: {tensor.verdict}: {'; '.join(tensor.reasons[:1])}", flush=True)
    for cause, count in counts.items():
        print(
            f"{cause}: {count['trials']} trials, {count['rejected']} rejected, {count['named']} with that cause named"
        )


if __name__ == "__main__":
    main()
