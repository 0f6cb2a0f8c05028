"""How often `layers` names the module in which a fault was planted, and whether it names one in sound variants.

Arguments choose the models by a word of their names.
"""

from __future__ import annotations

import copy
import functools
import sys

import torch
from parity_cases import decoders, planted

from steelyard import parity

# Between them, these give each family and each kind of batch a golden with either kind of attention.
DECODERS = [
    ("llama", "plain", "sdpa"),
    ("llama", "padded", "eager"),
    ("llama", "cached", "sdpa"),
    ("mixtral", "plain", "eager"),
    ("mixtral", "padded", "sdpa"),
    ("qwen2_moe", "plain", "sdpa"),
    ("qwen2_moe", "cached", "eager"),
]
MODELS = {
    "convolutional": (planted.convolutional, planted.CONVOLUTIONAL_FAULTS),
    "distilbert": (planted.distilbert, planted.DISTILBERT_FAULTS),
    "mixture": (decoders.mixture, decoders.MIXTURE_FAULTS),
    **{" ".join(each): (functools.partial(decoders.decoder, *each), decoders.faults(*each[:2])) for each in DECODERS},
}


def culprits(build, faults, dtype):
    """Yield each variant's name, the module that should be named, and the one that was."""
    model, inputs = build()
    golden = copy.deepcopy(model).to(torch.float64 if dtype == torch.float32 else torch.float32)
    candidate, baseline = copy.deepcopy(model).to(dtype), model.to(dtype)
    judge = functools.partial(parity.layers, candidate, baseline=baseline, golden=golden, inputs=inputs)
    for name in decoders.sound_variants(candidate):
        yield name, None, judge().culprit
    if hasattr(model, "layers"):  # a fault must be found even where the masks differ in form
        candidate.set_attn_implementation("sdpa" if model.config._attn_implementation == "eager" else "eager")
    for path, fault in faults:
        with planted.replaced(candidate, path, fault):
            yield fault.__name__, path, judge().culprit


def main():
    torch.set_num_threads(1)
    for model in (name for name in MODELS if not sys.argv[1:] or set(sys.argv[1:]) & set(name.split())):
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
