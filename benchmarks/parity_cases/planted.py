"""Models with one faulty module each, and sound variants of them."""

from __future__ import annotations

import contextlib
import copy

import torch
from torch import nn
from torch.nn import functional

CHECKPOINT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"


@contextlib.contextmanager
def replaced(model, path, forward):
    """Let a module run `forward(module, *arguments)` in place of its own."""
    module = model.get_submodule(path)
    module.forward = lambda *positional, **keywords: forward(module, *positional, **keywords)
    try:
        yield
    finally:
        del module.forward


def own(module, *positional, **keywords):
    return type(module).forward(module, *positional, **keywords)


def widely(module, x):
    """The module's output before it is rounded."""
    twin = copy.copy(module)
    twin._parameters = {name: value if value is None else value.double() for name, value in module._parameters.items()}
    twin._buffers = {name: value.double() for name, value in module._buffers.items()}
    return own(twin, x.double())


def truncation(module, x):
    exact = widely(module, x)
    nearest = exact.to(x.dtype)
    return torch.where(nearest.abs() > exact.abs(), nearest.nextafter(torch.zeros_like(nearest)), nearest)


def coarse_inputs(module, x):
    fraction, exponent = x.float().frexp()
    bits = {torch.float32: 11, torch.float16: 7, torch.bfloat16: 4}[x.dtype]
    return own(module, torch.ldexp((fraction * 2**bits).round(), exponent - bits).to(x.dtype))


def dropped_term(module, x):
    return own(module, x.index_fill(1 if x.ndim == 4 else -1, torch.tensor(0), 0))


def dropped_tail(module, x):
    out = own(module, x).contiguous()
    out.view(-1)[-7:] = 0
    return out


def one_bad_element(module, x):
    out = own(module, x).contiguous()
    out.view(-1)[out.abs().view(-1).argsort()[out.numel() * 9 // 10]] *= 1.1
    return out


def wrong_scale(module, x):
    return own(module, x) * 1.02


def no_bias(module, x):
    out = own(module, x)
    return out - (module.bias[:, None, None] if x.ndim == 4 else module.bias)


def narrow_accumulator(module, x):
    narrow = torch.float16 if x.dtype == torch.float32 else x.dtype
    total = module.bias.to(narrow)
    for part, weight in zip(x.split(16, -1), module.weight.split(16, -1), strict=True):
        total = total + functional.linear(part.float(), weight.float()).to(narrow)
    return total.to(x.dtype)


def with_attribute(name, change):
    def forward(module, *positional, **keywords):
        twin = copy.copy(module)
        setattr(twin, name, change(getattr(module, name)))
        return own(twin, *positional, **keywords)

    forward.__name__ = f"wrong_{name}"
    return forward


def quick_gelu(module, x):
    return x * torch.sigmoid(1.702 * x)


def no_mask(module, hidden_states, attention_mask=None, **keywords):
    return own(module, hidden_states, None, **keywords)


def damped_skip(module, x):
    return module.act(module.norm(module.conv(x)) + 0.9 * x)


def wide_inside(module, x):
    return widely(module, x).to(x.dtype)


def split_sums(module, x):
    halves = zip(x.chunk(2, -1), module.weight.chunk(2, -1), (module.bias, None), strict=True)
    return sum(functional.linear(*half) for half in halves)


def channels_last(module, x):
    return own(module, x.contiguous(memory_format=torch.channels_last))


class Residual(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.conv = nn.Conv2d(channels, channels, 3, padding=1)
        self.norm = nn.BatchNorm2d(channels)
        self.act = nn.ReLU(inplace=True)

    def forward(self, x):
        return self.act(self.norm(self.conv(x)) + x)


def convolutional(seed=0):
    """A small residual network and a batch for it."""
    torch.manual_seed(seed)
    stem = [nn.Conv2d(3, 16, 3, padding=1), nn.BatchNorm2d(16), nn.SiLU(inplace=True)]
    head = [nn.AvgPool2d(4), nn.Flatten(), nn.Linear(256, 10)]
    model, images = nn.Sequential(*stem, Residual(16), Residual(16), *head), torch.randn(4, 3, 16, 16)
    with torch.no_grad():
        for _ in range(20):
            model(images)  # gives the batch norms statistics of their own
    return model.eval(), (images,)


def distilbert(blocks=6):
    """The model's first blocks, and a batch with padding."""
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    model = AutoModelForSequenceClassification.from_pretrained(CHECKPOINT, attn_implementation="eager")
    del model.distilbert.transformer.layer[blocks:]
    texts = ["a slow start, but a moving end", "dull"]
    return model.eval(), dict(AutoTokenizer.from_pretrained(CHECKPOINT)(texts, padding=True, return_tensors="pt"))


CONVOLUTIONAL_FAULTS = [
    ("0", truncation),
    ("0", dropped_term),
    ("1", with_attribute("eps", lambda eps: 1e-2)),
    ("2", wrong_scale),
    ("3.conv", coarse_inputs),
    ("3.conv", with_attribute("padding_mode", lambda mode: "replicate")),
    ("3.norm", one_bad_element),
    ("3", damped_skip),
    ("4.conv", no_bias),
    ("4.norm", dropped_tail),
    ("5", with_attribute("divisor_override", lambda divisor: 15)),
    ("7", narrow_accumulator),
]
_BLOCK = "distilbert.transformer.layer."
DISTILBERT_FAULTS = [
    ("distilbert.embeddings.LayerNorm", with_attribute("eps", lambda eps: 1e-4)),
    ("distilbert.embeddings.word_embeddings", wrong_scale),
    (_BLOCK + "0.attention.q_lin", truncation),
    (_BLOCK + "0.attention", no_mask),
    (_BLOCK + "1.attention", with_attribute("scaling", lambda scaling: 1.1 * scaling)),
    (_BLOCK + "1.ffn.lin2", narrow_accumulator),
    (_BLOCK + "2.ffn.activation", quick_gelu),
    (_BLOCK + "2.attention.k_lin", no_bias),
    (_BLOCK + "3.sa_layer_norm", one_bad_element),
    (_BLOCK + "3.attention.v_lin", coarse_inputs),
    (_BLOCK + "4.ffn.lin1", dropped_term),
    (_BLOCK + "5.output_layer_norm", dropped_tail),
    ("pre_classifier", wrong_scale),
]


def sound_variants(model):
    """Yield the name of each sound variant while the model is that variant."""
    yield "unchanged"
    kinds = {
        wide_inside: (nn.Linear, nn.LayerNorm, nn.Conv2d, nn.BatchNorm2d),
        split_sums: nn.Linear,
        channels_last: nn.Conv2d,
    }
    for forward, kind in kinds.items():
        paths = [path for path, module in model.named_modules() if isinstance(module, kind)]
        with contextlib.ExitStack() as stack:
            for path in paths:
                stack.enter_context(replaced(model, path, forward))
            if paths:
                yield forward.__name__
    if hasattr(model, "set_attn_implementation"):
        usual = model.config._attn_implementation
        model.set_attn_implementation(other := "sdpa" if usual == "eager" else "eager")
        yield f"{other} attention"
        model.set_attn_implementation(usual)
