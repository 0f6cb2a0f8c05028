"""Any torch module as a `Model`. A module that belongs to the caller is left as it was found."""

from __future__ import annotations

import copy
import hashlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from steelyard.errors import InputError, require
from steelyard.text.models import hub, machine, traits, variants
from steelyard.text.models.base import Head, Model, ModelSpec
from steelyard.text.models.forward import Forward

_HEADS: dict[str, tuple[Head, str]] = {
    "ForSequenceClassification": ("sequence", "classification"),
    "ForTokenClassification": ("token", "ner"),
    "ForCausalLM": ("causal", "lm"),
    "LMHeadModel": ("causal", "lm"),
}
_OTHER_HEADS = ("ForMaskedLM", "ForPreTraining", "ForMultipleChoice", "ForQuestionAnswering")


def check_head(architecture: str, spec: ModelSpec) -> None:
    """Refuse a model built for another kind of task, even if its weights happen to fit."""
    for suffix, (head, task) in _HEADS.items():
        if architecture.endswith(suffix) and head != spec.head:
            raise InputError(
                f"{spec.source!r} is a {architecture}: a head for this task would be freshly initialised. "
                f"Use a checkpoint that was fine-tuned for it, or --task {task}"
            )
    if spec.head == "causal" and architecture.endswith(_OTHER_HEADS):
        raise InputError(f"{spec.source!r} is a {architecture}; perplexity needs a model that predicts the next token")


def wrap(module: Any, tokenizer: Any, spec: ModelSpec, *, ours: bool, revision: str | None = None) -> Model:
    """The module as a `Model`. Unless it is `ours`, a change of dtype or device is made to a copy."""
    torch = require("torch", "text")
    if not isinstance(module, torch.nn.Module):
        raise InputError(f"the model must be a name, a folder or a torch module, not {type(module).__name__}")
    hub.check_tokenizer(tokenizer)
    if isinstance(module, torch.nn.parallel.DistributedDataParallel | torch.nn.DataParallel):
        module = module.module  # whose forward holds no collective
    standard = isinstance(module, require("transformers", "text").PreTrainedModel)
    if standard:
        check_head(type(module).__name__, spec)
    revision = revision or _hash_weights(module)
    module, dtype = _converted(module, spec, ours=ours)
    forward = Forward(module, spec)
    labels: tuple[str, ...] = ()
    if spec.head != "causal":
        named = hasattr(getattr(module, "config", None), "id2label")
        labels = traits.label_names(module.config) if named else ()
        if not type(module).__name__.endswith(tuple(_HEADS)):  # nothing says how many outputs it has, so try it
            ids = np.array(tokenizer(["a"])["input_ids"])
            logits = forward({"input_ids": ids, "attention_mask": np.ones_like(ids)}, 0)
            count = logits.shape[-1] if logits.ndim > (1 if spec.head == "sequence" else 2) else 1
            labels = labels if len(labels) == count else tuple(f"LABEL_{index}" for index in range(count))
    return Model(
        spec=spec,
        forward=forward,
        tokenizer=tokenizer,
        labels=labels,
        positions=traits.positions(module),
        vocabulary=getattr(module.config, "vocab_size", None) if standard else None,
        pads=spec.head == "causal" or (standard and traits.pads_safely(module.config, tokenizer)),
        weight_bytes=sum({tensor.data_ptr(): tensor.nbytes for _, tensor in _tensors(module)}.values()),
        revision=revision,
        dtype=dtype,
        module=module,
        held=not ours,
        split=forward.split_at_head() if standard and spec.head == "causal" else None,
    )


def _converted(module: Any, spec: ModelSpec, *, ours: bool) -> tuple[Any, str]:
    torch = require("torch", "text")
    device = machine.own_device(spec.device)
    floats = (tensor for tensor in module.parameters() if tensor.is_floating_point())
    first = next(floats, torch.empty(0, device=device))
    present = str(first.dtype).removeprefix("torch.")
    variant = variants.Variant(present, present) if spec.dtype is None else variants.find(spec.dtype)
    if variant.cpu_only and spec.device != "cpu":
        raise InputError(f"{variant.name} runs on the CPU only; pass --device cpu")
    moves = first.device != torch.empty(0, device=device).device
    if not ours and (moves or variant.stored != present or variant.convert):
        module = copy.deepcopy(module)
    if variant.stored != present:
        module = module.to(getattr(torch, variant.stored))
    if moves:
        module = module.to(device)
    if ours:
        module.eval()
    return variant.convert(module) if variant.convert else module, variant.name


def _tensors(module: Any) -> Iterator[tuple[str, Any]]:
    """A module's weights by name. Quantised layers keep theirs in tuples."""
    for name, value in module.state_dict().items():
        for item in value if isinstance(value, tuple) else (value,):
            if hasattr(item, "data_ptr"):
                yield name, item


def _hash_weights(module: Any) -> str:
    torch = require("torch", "text")
    digest = hashlib.sha256()
    for name, tensor in _tensors(module):
        plain = tensor.dequantize() if tensor.is_quantized else tensor
        digest.update(f"{name} {tuple(plain.shape)} {plain.dtype}".encode())
        digest.update(plain.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy())
    return f"sha256:{digest.hexdigest()}"
