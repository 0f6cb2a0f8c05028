"""Any torch module as a `Model`. A module that belongs to the caller is left as it was found."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from steelyard.arrays import Array
from steelyard.errors import InputError, require
from steelyard.models import arithmetic, casting, hub, machine, number_formats, variants, weights
from steelyard.models.calling import ModuleCaller, forward_hooks, is_stock
from steelyard.models.protocol import Arrays, Decoding, Generation, Head, Model, ModelInfo, ModelSpec, SplitModel, Trace

_LEAST_QUANTISED = 0.5


@dataclass(eq=False)
class TorchModel(Model):
    """A model that is a torch module."""

    info: ModelInfo
    caller: ModuleCaller

    def forward(self, **arrays: Any) -> Mapping[str, Any]:
        """Run one batch, and return its `logits`."""
        return {"logits": self.caller.logits(arrays)}

    def generate(self, prompts: Sequence[Array], decoding: Decoding, seeds: Sequence[int]) -> list[Generation]:
        from steelyard.models import generation  # It imports torch.

        return generation.generate(self.info, self.caller, prompts, decoding, seeds)

    def trace(self, prompts: Sequence[Array], count: int) -> list[Trace]:
        from steelyard.models import generation

        return generation.trace(self.info, self.caller, prompts, count)

    def read(self, prompt: Array, tokens: Sequence[int]) -> Array:
        from steelyard.models import generation

        if not self.info.is_seq2seq:
            return super().read(prompt, tokens)
        return generation.decoder_logits(self.info, self.caller, prompt, tokens)

    def split(self) -> SplitModel | None:
        """Return `base_model` and `get_output_embeddings()`, if a trial proves that they give the logits."""
        return self._split

    @functools.cached_property
    def _split(self) -> SplitModel | None:
        torch, info, module = require("torch", "text"), self.info, self.info.module
        if info.config is None or module.base_model is module:
            return None
        layer = module.get_output_embeddings()
        if type(layer) is not torch.nn.Linear or layer.weight.is_meta or "forward" in vars(layer):
            return None
        if number_formats.is_wrapper(layer.weight):  # A quantised matrix cannot be cut into blocks.
            return None
        if any(forward_hooks(module)) or any(forward_hooks(layer)):  # They would not run.
            return None
        caller, sample, made = (
            ModuleCaller(module.base_model, info.spec, info.head),
            info.head.sample(info.processor),
            [],
        )

        def body(arrays: Arrays) -> Any:
            return caller(arrays)[0].to(layer.weight.dtype)

        with layer.register_forward_hook(lambda _, __, output: made.append(output)):
            logits = self.caller.logits(sample)
        if len(made) != 1 or made[0] is not logits:  # The model may cap its logits, in a way that this sample misses.
            return None
        hidden = body(sample)
        with torch.inference_mode(), arithmetic.applied(info.spec):
            same = hidden.shape[-1] == layer.in_features and torch.equal(logits, layer(hidden))
        return SplitModel(body, layer) if same else None


def wrap(module: Any, processor: Any, spec: ModelSpec, head: Head, *, revision: str | None = None) -> Model:
    """Return a module as a `Model`. A change of dtype is made to a copy, as is moving the caller's own module.

    Even a function that makes a module may keep it, and give the same one for a baseline and for its variant.
    """
    torch = require("torch", "text")
    if not isinstance(module, torch.nn.Module):
        raise InputError(f"the model must be a name, a folder or a torch module, not {type(module).__name__}")
    head.check_processor(processor)
    if isinstance(module, torch.nn.parallel.DistributedDataParallel | torch.nn.DataParallel):
        module = module.module  # Its own forward holds no collective.
    config = module.config if isinstance(module, require("transformers", "text").PreTrainedModel) else None
    if config is not None:
        head.check_architectures(spec.source, [type(module).__name__], config)
    if weights.skipped_by_torchao(module):
        raise InputError(
            f"{spec.source!r} was loaded with a TorchAoConfig, but none of its weights is quantised, so its result "
            "would be the original's. torchao takes only Linear layers, and GPT-2's are Conv1D; convert them first, "
            "or check modules_to_not_convert"
        )
    spec, revision = arithmetic.with_current_precision(spec), revision or weights.hash_of(module)
    original, module = module, _converted(module, processor, spec, head)
    if not spec.in_memory:
        module.eval()
    caller, autocast = ModuleCaller(module, spec, head), {spec.autocast} if spec.autocast else set()
    labels = hub.label_names(getattr(module, "config", None)) if head.labelled else ()
    # Only the name of one of transformers' classes proves that the configuration counts the outputs.
    uncounted = head.labelled and not type(module).__name__.endswith(head.auto_class.removeprefix("AutoModel"))
    if uncounted or module is not original or not all(map(is_stock, module.modules())):
        logits, seen = _trial(caller, head.sample(processor), module, original, spec)
        autocast |= seen
        if uncounted:
            labels = hub.labels_of_outputs(labels, logits.shape, head)
    formats = _formats(module, processor, head)
    dtype = arithmetic.describe(formats.name, autocast, spec, module)
    info = ModelInfo(
        spec=spec,
        head=head,
        processor=processor,
        config=None if config is None else module.config,
        labels=labels,
        revision=revision,
        dtype=dtype,
        weight_bytes=weights.size_in_bytes(torch.nn.ModuleList([original, module])),
        stored_bytes=weights.packed_size_in_bytes(module),
        low_precision=formats.low_precision or dtype not in ("float32", "float64"),
        multilabel=any(hub.is_multilabel(getattr(layer, "config", None)) for layer in module.modules()),
        quantised_share=formats.quantised_share,
        module=module,
        mapped_files=weights.mapped_files(module),
    )
    return TorchModel(info, caller)


def _vocabulary_layer(module: Any, processor: Any, head: Head) -> Any:
    if head.labelled:
        return None
    tokenizer = processor if hasattr(processor, "__len__") else processor.tokenizer  # a speech model's holds one
    return weights.vocabulary_layer(module, len(tokenizer))


def _formats(module: Any, processor: Any, head: Head) -> weights.Formats:
    return weights.count_formats(module, _vocabulary_layer(module, processor, head))


def _converted(module: Any, processor: Any, spec: ModelSpec, head: Head) -> Any:
    """Return the module in the spec's dtype and on its device."""
    torch = require("torch", "text")
    device = torch.empty(0, device=machine.own_device(spec.device)).device
    variant = None if spec.dtype is None else variants.find(spec.dtype)
    if variant:
        variant.check(spec.device)
    casts = casting.plan_casts(module, getattr(torch, variant.stored)) if variant else {}
    quantise = variant.quantise if variant else None
    if quantise and (formats := _formats(module, processor, head)).quantised:
        if formats.name != spec.dtype:
            raise InputError(
                f"{spec.source!r} is already quantised ({formats.name}), so it cannot be made {spec.dtype}; "
                "start from the model that it was made from"
            )
        quantise = None
    moves = next(module.parameters(), torch.empty(0, device=device)).device != device
    if casts or quantise or (moves and spec.in_memory):
        module = casting.shallow_copy(module)
    casting.cast(module, casts)
    if quantise:  # This comes first, since the device may have room for the quantised weights only.
        quantise(module, _vocabulary_layer(module, processor, head))
        if (share := _formats(module, processor, head).quantised_share) < _LEAST_QUANTISED:
            raise InputError(
                f"the layers that {spec.dtype} quantises hold only {share:.0%} of the non-embedding parameters "
                f"of {spec.source!r}, so the result would say little about {spec.dtype}; choose another dtype, or "
                "quantise the model yourself and give it as module:function"
            )
    if moves:
        module.to(device)
    return module


def _trial(caller: ModuleCaller, sample: Any, module: Any, original: Any, spec: ModelSpec) -> tuple[Any, set[str]]:
    """Run a sample. Return its logits, and the dtypes of any autocast that the model's own code turned on."""
    torch = require("torch", "text")
    seen: set[str | None] = set()

    def refuse_original(*_: Any) -> None:
        raise InputError(
            f"a copy of {spec.source!r} still runs the original's layers, as a forward that was replaced by a closure "
            "does, so its dtype or device cannot be changed; unwrap it, or convert it yourself and leave the option out"
        )

    with contextlib.ExitStack() as hooks, torch.compiler.set_stance("force_eager"):
        for layer in _layers(module):
            hooks.enter_context(layer.register_forward_pre_hook(lambda *_: seen.add(arithmetic.current_autocast(spec))))
        for layer in _layers(original) if original is not module else ():
            hooks.enter_context(layer.register_forward_pre_hook(refuse_original))
        try:
            logits = caller.logits(sample)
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
