"""How often `layers` names the module in which a fault was planted, and whether it names one in sound variants."""

from __future__ import annotations

import copy
import sys

import torch
from parity_cases import planted

from steelyard import parity

MODELS = {
    "convolutional": (planted.convolutional, planted.CONVOLUTIONAL_FAULTS),
    "distilbert": (planted.distilbert, planted.DISTILBERT_FAULTS),
}


def culprits(build, faults, dtype):
    """Yield each variant's name, the module that should be named, and the one that was."""
    model, inputs = build()
    golden = copy.deepcopy(model).to(torch.float64 if dtype == torch.float32 else torch.float32)
    candidate, baseline = copy.deepcopy(model).to(dtype), model.to(dtype)
    for name in planted.sound_variants(candidate):
        yield name, None, parity.layers(candidate, baseline=baseline, golden=golden, inputs=inputs).culprit
    for path, fault in faults:
        with planted.replaced(candidate, path, fault):
            yield (
                fault.__name__,
                path,
                parity.layers(candidate, baseline=baseline, golden=golden, inputs=inputs).culprit,
            )


def main():
    torch.set_num_threads(1)
    for model in sys.argv[1:] or MODELS:
        for dtype in (torch.float32, torch.float16, torch.bfloat16):
            found = list(culprits(*MODELS[model], dtype))
            faults = [wanted == named for _, wanted, named in found if wanted is not None]
            alarms = [named is not None for _, wanted, named in found if wanted is None]
            print(
                f"{model}, {dtype}: {sum(faults)} of {len(faults)} named; {sum(alarms)} of {len(alarms)} sound blamed"
            )
            for name, wanted, named in found:
                if wanted != named:
                    print(f"  {name} in {wanted}: named {named!r}", flush=True)


if __name__ == "__main__":
    main()
