"""Any torch module as a `Model`. A module that belongs to the caller is left as it was found."""

from __future__ import annotations

import contextlib
import copy
import hashlib
import inspect
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from steelyard.errors import InputError, require
from steelyard.text.models import machine, traits, variants
from steelyard.text.models.base import Head, Inputs, Model, ModelSpec

_INPUTS = ("input_ids", "attention_mask", "token_type_ids")
_HEADS: dict[str, tuple[Head, str]] = {
    "ForSequenceClassification": ("sequence", "classification"),
    "ForTokenClassification": ("token", "ner"),
    "ForCausalLM": ("causal", "lm"),
    "LMHeadModel": ("causal", "lm"),
}
_OTHER_HEADS = ("ForMaskedLM", "ForPreTraining", "ForMultipleChoice", "ForQuestionAnswering")
# These classifiers read only the first position. From the module named on, which ends the last layer's attention,
# positions no longer mix, so the others need not be computed: two thirds of that layer's work.
_LAST_MIXING = {
    "DistilBertForSequenceClassification": "distilbert.transformer.layer.{}.sa_layer_norm",
    "BertForSequenceClassification": "bert.encoder.layer.{}.attention.output",
    "ElectraForSequenceClassification": "electra.encoder.layer.{}.attention.output",
    "RobertaForSequenceClassification": "roberta.encoder.layer.{}.attention.output",
    "XLMRobertaForSequenceClassification": "roberta.encoder.layer.{}.attention.output",
}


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
    if not hasattr(tokenizer, "num_special_tokens_to_add"):
        raise InputError(f"the model needs its transformers tokenizer, not {type(tokenizer).__name__}; pass tokenizer=")
    if isinstance(module, torch.nn.parallel.DistributedDataParallel | torch.nn.DataParallel):
        module = module.module  # whose forward holds no collective
    standard = isinstance(module, require("transformers", "text").PreTrainedModel)
    if standard:
        check_head(type(module).__name__, spec)
    revision = revision or _hash_weights(module)
    module, dtype = _converted(module, spec, ours=ours)
    forward = _Forward(module, spec)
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


class _Forward:
    """Calls a module with the inputs that it takes, in evaluation mode and without a graph."""

    def __init__(self, module: Any, spec: ModelSpec) -> None:
        self._module, self._spec, self._device = module, spec, machine.own_device(spec.device)
        self._modules = list(module.modules())
        parameters = inspect.signature(getattr(module, "_orig_mod", module).forward).parameters
        open_ended = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
        self._names = {name: name for name in _INPUTS if name in parameters}
        self._options = {"use_cache": False} if "use_cache" in parameters else {}
        self._keeps = "logits_to_keep" in parameters
        if "input_ids" not in parameters and open_ended:
            self._names = {name: name for name in _INPUTS[:2]}
        elif "input_ids" not in parameters:  # such as forward(ids, mask): take them in the usual order
            required = (name for name, parameter in parameters.items() if parameter.default is parameter.empty)
            others = (name for name in required if name not in _INPUTS)
            self._names |= dict(zip(others, (name for name in _INPUTS if name not in parameters), strict=False))
        self._needs_segments = any(
            key == "token_type_ids" and parameters[name].default is inspect.Parameter.empty
            for name, key in self._names.items()
        )

    def __call__(self, inputs: Inputs, last: int) -> Any:
        torch = require("torch", "text")
        # No segment ids is not the same as zeros: GPT-2 would add the embedding of token 0 everywhere.
        given = {"token_type_ids": np.zeros_like(inputs["input_ids"]), **inputs} if self._needs_segments else inputs
        arguments = {
            name: torch.tensor(given[key], device=self._device) for name, key in self._names.items() if key in given
        }
        with self._evaluating(), torch.inference_mode():
            output = self._module(**arguments, **self._options, **({"logits_to_keep": last} if self._keeps else {}))
        if isinstance(output, Mapping):
            output = output.get("logits")
        elif isinstance(output, tuple | list):
            output = output[0]
        logits = getattr(output, "logits", output)
        if not isinstance(logits, torch.Tensor):
            raise InputError(f"{self._spec.source!r} returns no logits: it must return a tensor, or `logits` by name")
        return logits

    @contextlib.contextmanager
    def _evaluating(self) -> Iterator[None]:
        module, config = self._module, getattr(self._module, "config", None)
        with contextlib.ExitStack() as undo:
            if any(modes := [child.training for child in self._modules]):
                for child, mode in zip(self._modules, modes, strict=True):
                    undo.callback(setattr, child, "training", mode)
                module.eval()
            # A decoder classifier with no padding id refuses batches, even unpadded ones. No token has id -1.
            if self._spec.head == "sequence" and config is not None and getattr(config, "pad_token_id", 0) is None:
                undo.callback(setattr, config, "pad_token_id", None)
                config.pad_token_id = -1
            path = _LAST_MIXING.get(type(module).__name__)
            if path and type(module).__module__.startswith("transformers.") and not self._watched():
                with contextlib.suppress(AttributeError):  # its layers were rearranged: run it whole
                    last_mixing = module.get_submodule(path.format(module.config.num_hidden_layers - 1))
                    undo.callback(last_mixing.register_forward_hook(lambda _, __, hidden: hidden[:, :1]).remove)
            yield

    def _watched(self) -> bool:
        """Whether anything may look at, or depend on, the positions that the classifier ignores.

        A hook may; so does dynamic quantisation, which takes its scale from all positions.
        """
        return bool(getattr(self._module.config, "chunk_size_feed_forward", 0)) or any(
            child._forward_hooks or child._forward_pre_hooks or type(child).__module__.startswith("torch.ao.")
            for child in self._modules
        )
