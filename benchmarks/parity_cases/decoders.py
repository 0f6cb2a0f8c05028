"""Tiny random decoders with rotary positions, caches and mixtures of experts, and faults to plant in them."""

from __future__ import annotations

import torch
from torch import nn
from torch.nn import functional

from . import planted
from .planted import own

_SIZES = {
    "vocab_size": 128,
    "hidden_size": 64,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "initializer_range": 0.1,
}
_EXPERTS = {"num_experts_per_tok": 2, "experts_implementation": "eager"}
_FAMILIES = {
    "llama": {},
    "mixtral": {**_EXPERTS, "num_local_experts": 4},
    "qwen2_moe": {**_EXPERTS, "num_experts": 4, "moe_intermediate_size": 32, "shared_expert_intermediate_size": 32},
}


def decoder(family, batch="plain", attention="eager", seed=0):
    """A model and its inputs. The batch is `plain`, `padded`, or `cached`: the last tokens, after a filled cache."""
    import transformers

    torch.manual_seed(seed)
    config = transformers.AutoConfig.for_model(family, **_SIZES, **_FAMILIES[family])
    model = transformers.AutoModel.from_config(config, attn_implementation=attention).eval()
    tokens = torch.randint(128, (4, 32))
    if batch == "padded":
        return model, {"input_ids": tokens, "attention_mask": torch.arange(32) < torch.tensor([[32], [20], [9], [31]])}
    if batch == "cached":
        with torch.no_grad():
            name, cache = next(item for item in model(tokens[:, :24], use_cache=True).items() if _is_cache(item[1]))
        return model, {"input_ids": tokens[:, 24:], name: cache}
    return model, {"input_ids": tokens}


def _is_cache(value):
    return type(value).__name__.endswith("Cache")


class Mixture(nn.Module):
    """A mixture of experts as people write one: a linear router, `topk` in the block, and a module for each expert."""

    def __init__(self, width=32, experts=4):
        super().__init__()
        self.router = nn.Linear(width, experts)
        self.experts = nn.ModuleList(nn.Sequential(nn.Linear(width, width), nn.SiLU()) for _ in range(experts))
        self.largest = True

    def forward(self, x):
        weights, chosen = self.router(x).softmax(-1).topk(2, largest=self.largest)
        mixed = torch.zeros_like(x)
        for number, expert in enumerate(self.experts):
            tokens, place = torch.where(chosen == number)
            mixed.index_add_(0, tokens, expert(x[tokens]) * weights[tokens, place, None])
        return mixed


def mixture(seed=0):
    torch.manual_seed(seed)
    return nn.Sequential(nn.Linear(32, 32), Mixture(), nn.LayerNorm(32)).eval(), (torch.randn(512, 32),)


def rotated_backwards(module, *positional, position_embeddings, **keywords):
    cos, sin = position_embeddings
    return own(module, *positional, position_embeddings=(cos, -sin), **keywords)


def stretched_positions(module, x, position_ids):
    return own(module, x, position_ids * 1.05)


def sees_the_future(module, *positional, attention_mask, **keywords):
    return own(module, *positional, attention_mask=None, **{**keywords, "is_causal": False})


def stale_cache(module, *positional, **keywords):
    cache = next(filter(_is_cache, keywords.values()))
    cache.layers[module.layer_idx].values[:, :, -1] = 0
    return own(module, *positional, **keywords)


def routing(choose):
    """A router that computes in float32, as serving engines do, and takes the experts that `choose` gives."""

    def forward(module, x):
        logits = functional.linear(x.float(), module.weight.float())
        weights, chosen = choose(logits.softmax(-1))
        if getattr(module, "norm_topk_prob", True):
            weights = weights / weights.sum(-1, keepdim=True)
        return logits.to(x.dtype), weights if "Mixtral" in type(module).__name__ else weights.to(x.dtype), chosen

    forward.__name__ = choose.__name__
    return forward


@routing
def float32_router(scores):
    return scores.topk(2)


@routing
def never_the_last_expert(scores):
    return scores.index_fill(-1, torch.tensor(3), 0).topk(2)


def swapped_weights(module, x, chosen, weights):
    return own(module, x, chosen, weights.flip(-1))


def over_capacity(module, x, chosen, weights):
    return own(module, x, chosen, weights.index_fill(0, torch.tensor(len(x) - 1), 0))


def faults(family, batch):
    """The faults that apply to a model of `decoder`, each with the path of its module."""
    found = [
        ("rotary_emb", stretched_positions),
        ("layers.0.self_attn", rotated_backwards),
        ("layers.1.self_attn", sees_the_future),
        ("layers.1.self_attn", planted.with_attribute("scaling", lambda scaling: 1.1 * scaling)),
        ("layers.1.self_attn.k_proj", planted.dropped_term),
        ("layers.1.mlp", planted.wrong_scale),
    ]
    if batch == "cached":
        found.append(("layers.1.self_attn", stale_cache))
    if family != "llama":
        found.append(("layers.0.mlp.gate", never_the_last_expert))
        found += [("layers.1.mlp.experts", fault) for fault in (swapped_weights, over_capacity)]
    return found


MIXTURE_FAULTS = [
    ("1", planted.with_attribute("largest", lambda largest: False)),
    ("1", planted.wrong_scale),
    ("1.router", planted.no_bias),
    ("1.experts.2.0", planted.dropped_term),
]


def sound_variants(model):
    """Yield the name of each sound variant while the model is that variant. Most of them flip some token's experts."""
    yield from planted.sound_variants(model)
    if hasattr(model, "layers") and hasattr(model.layers[0].mlp, "gate"):
        with planted.replaced(model, "layers.0.mlp.gate", float32_router):
            yield "float32 router"
