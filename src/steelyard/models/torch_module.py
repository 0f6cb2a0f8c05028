"""Any torch module as a `Model`. A module that belongs to the caller is left as it was found."""

from __future__ import annotations

import contextlib
from typing import Any

import numpy as np

from steelyard.errors import InputError, require
from steelyard.models import arithmetic, casting, hub, machine, traits, variants, weights
from steelyard.models.base import Head, Model, ModelSpec
from steelyard.models.forward import Forward, is_stock

_HEADS: dict[str, tuple[Head, str]] = {
    "ForSequenceClassification": ("sequence", "classification"),
    "ForTokenClassification": ("token", "ner"),
    "ForCausalLM": ("causal", "lm"),
    "LMHeadModel": ("causal", "lm"),
}
_OTHER_HEADS = ("ForMaskedLM", "ForPreTraining", "ForMultipleChoice", "ForQuestionAnswering")
_LEAST_QUANTISED = 0.5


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


def wrap(module: Any, tokenizer: Any, spec: ModelSpec, *, held: bool = False, revision: str | None = None) -> Model:
    """The module as a `Model`. A change of dtype is made to a copy, as is a change of device if the caller `held` it.

    Even a function that makes a module may keep it, and give the same one for a baseline and for its variant.
    """
    torch = require("torch", "text")
    if not isinstance(module, torch.nn.Module):
        raise InputError(f"the model must be a name, a folder or a torch module, not {type(module).__name__}")
    hub.check_tokenizer(tokenizer)
    if isinstance(module, torch.nn.parallel.DistributedDataParallel | torch.nn.DataParallel):
        module = module.module  # whose forward holds no collective
    standard = isinstance(module, require("transformers", "text").PreTrainedModel)
    if standard:
        check_head(type(module).__name__, spec)
    spec, revision = arithmetic.with_current_precision(spec), revision or weights.hash_of(module)
    original, module = module, _converted(module, tokenizer, spec, held=held)
    if not held:
        module.eval()
    shares = weights.shares_by_dtype(module, _language_head(module, tokenizer, spec))
    forward, autocast = Forward(module, spec), {spec.autocast} if spec.autocast else set()
    named = spec.head != "causal" and hasattr(getattr(module, "config", None), "id2label")
    labels = traits.label_names(module.config) if named else ()
    # Only the name of one of transformers' classes says how many outputs there are.
    uncounted = spec.head != "causal" and not type(module).__name__.endswith(tuple(_HEADS))
    if uncounted or module is not original or not all(map(is_stock, module.modules())):
        logits, seen = _trial(forward, module, original, tokenizer, spec)
        autocast |= seen
        if uncounted:
            count = logits.shape[-1] if logits.ndim > (1 if spec.head == "sequence" else 2) else 1
            labels = labels if len(labels) == count else tuple(f"LABEL_{index}" for index in range(count))
    dtype = arithmetic.describe(next(iter(shares), "float32"), autocast, spec, module)
    return Model(
        spec=spec,
        forward=forward,
        tokenizer=tokenizer,
        labels=labels,
        positions=traits.positions(module),
        vocabulary=getattr(module.config, "vocab_size", None) if standard else None,
        pads=spec.head == "causal" or (standard and traits.pads_safely(module.config, tokenizer)),
        weight_bytes=weights.size_in_bytes(module),
        revision=revision,
        dtype=dtype,
        coarse=dtype not in ("float32", "float64") or not shares.keys() <= {"float32", "float64"},
        quantised_share=_quantised_share(shares),
        multilabel=any(traits.is_multilabel(getattr(layer, "config", None)) for layer in module.modules()),
        module=module,
        held=held,
        split=forward.split_at_head() if standard and spec.head == "causal" else None,
    )


def _language_head(module: Any, tokenizer: Any, spec: ModelSpec) -> Any:
    return weights.language_head(module, tokenizer) if spec.head == "causal" else None


def _quantised_share(shares: dict[str, float]) -> float:
    return sum((share for name, share in shares.items() if "int8" in name or name.startswith("float8")), 0.0)


def _converted(module: Any, tokenizer: Any, spec: ModelSpec, *, held: bool) -> Any:
    """Return the module in the spec's dtype and on its device."""
    torch = require("torch", "text")
    device = torch.empty(0, device=machine.own_device(spec.device)).device
    variant = None if spec.dtype is None else variants.find(spec.dtype)
    if variant and variant.cpu_only and spec.device != "cpu":
        raise InputError(f"{variant.name} runs on the CPU only; pass --device cpu")
    casts = casting.plan_casts(module, getattr(torch, variant.stored)) if variant else {}
    quantise = variant.quantise if variant else None
    moves = next(module.parameters(), torch.empty(0, device=device)).device != device
    if casts or quantise or (moves and held):
        module = casting.shallow_copy(module)
    casting.cast(module, casts)
    if moves:
        module.to(device)
    if quantise:
        head = _language_head(module, tokenizer, spec)
        quantise(module, head)
        if (share := _quantised_share(weights.shares_by_dtype(module, head))) < _LEAST_QUANTISED:
            raise InputError(
                f"{spec.dtype} quantises linear layers, which hold only {share:.0%} of the non-embedding parameters "
                f"of {spec.source!r}, so the result would say little about {spec.dtype}; choose another dtype, or "
                "quantise the model yourself and give it as module:function"
            )
    return module


def _trial(forward: Forward, module: Any, original: Any, tokenizer: Any, spec: ModelSpec) -> tuple[Any, set[str]]:
    """Run a short text. Return its logits, and the dtypes of any autocast that the model's own code turned on."""
    torch = require("torch", "text")
    seen: set[str | None] = set()

    def refuse_original(*_: Any) -> None:
        raise InputError(
            f"a copy of {spec.source!r} still runs the original's layers, as a forward that was replaced by a closure "
            "does, so its dtype or device cannot be changed; unwrap it, or convert it yourself and leave the option out"
        )

    ids = np.array(tokenizer(["a a"])["input_ids"])
    with contextlib.ExitStack() as hooks, torch.compiler.set_stance("force_eager"):
        for layer in _layers(module):
            hooks.enter_context(layer.register_forward_pre_hook(lambda *_: seen.add(arithmetic.current_autocast(spec))))
        for layer in _layers(original) if original is not module else ():
            hooks.enter_context(layer.register_forward_pre_hook(refuse_original))
        try:
            logits = forward({"input_ids": ids, "attention_mask": np.ones_like(ids)}, 0)
        except (TypeError, AttributeError, RuntimeError) as error:
            if original is module or spec.dtype is None:
                raise
            raise InputError(
                f"{spec.source!r} does not run in {spec.dtype} ({type(error).__name__}: {str(error)[:200]}); "
                "choose another dtype, or convert the model yourself and give it as module:function"
            ) from error
    return logits, {name for name in seen if name}


def _layers(module: Any) -> list[Any]:
    """Return the submodules that hold parameters and can take a hook."""
    scripted = require("torch", "text").jit.ScriptModule
    return [each for each in module.modules() if not isinstance(each, scripted) and list(each.parameters(False))]
