"""Calling a torch module: with the inputs that it takes, in evaluation mode, and without work that nobody reads."""

from __future__ import annotations

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from steelyard.errors import InputError, require
from steelyard.models import arithmetic, machine
from steelyard.models.base import Inputs, ModelSpec, Split

_INPUTS = ("input_ids", "attention_mask", "token_type_ids")
# These classifiers read only the first position. From the module named on, which ends the last layer's attention,
# positions no longer mix, so the others need not be computed: two thirds of that layer's work.
_LAST_MIXING = {
    "DistilBertForSequenceClassification": "distilbert.transformer.layer.{}.sa_layer_norm",
    "BertForSequenceClassification": "bert.encoder.layer.{}.attention.output",
    "ElectraForSequenceClassification": "electra.encoder.layer.{}.attention.output",
    "RobertaForSequenceClassification": "roberta.encoder.layer.{}.attention.output",
    "XLMRobertaForSequenceClassification": "roberta.encoder.layer.{}.attention.output",
}
# These feed-forward layers treat each position alone, and hold a language model's largest activations.
_POSITIONWISE = frozenset(
    f"{family}MLP" for family in ("GPT2", "GPTNeo", "GPTNeoX", "GPTJ", "Llama", "Mistral", "Qwen2", "Qwen3", "Gemma2")
)
_POSITIONS_AT_ONCE = 256


def is_stock(module: Any) -> bool:
    """Whether this module's own `forward` is one that torch or transformers wrote."""
    return type(module).__module__.startswith(("transformers.", "torch.nn.")) and "forward" not in vars(module)


def _in_pieces(forward: Callable[[Any], Any], hidden: Any) -> Any:
    pieces = hidden.flatten(0, -2).split(_POSITIONS_AT_ONCE)
    return require("torch", "text").cat([forward(piece) for piece in pieces]).unflatten(0, hidden.shape[:-1])


class Forward:
    """The `Model.forward` of a torch module."""

    def __init__(self, module: Any, spec: ModelSpec) -> None:
        self._module, self._spec, self._device = module, spec, machine.own_device(spec.device)
        self._modules = list(module.modules())
        self._quantised = any(type(child).__module__.startswith("torch.ao.") for child in self._modules)
        self._positionwise = [
            child
            for child in (self._modules if spec.head == "causal" and spec.device == "cpu" else ())
            if type(child).__name__ in _POSITIONWISE and is_stock(child)
        ]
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
        return self._call(inputs, last, contextlib.nullcontext)

    def _call(self, inputs: Inputs, last: int, hooking: Callable[[], Any]) -> Any:
        torch = require("torch", "text")
        # No segment ids is not the same as zeros: GPT-2 would add the embedding of token 0 everywhere.
        given = {"token_type_ids": np.zeros_like(inputs["input_ids"]), **inputs} if self._needs_segments else inputs
        arguments = {
            name: torch.tensor(given[key], device=self._device) for name, key in self._names.items() if key in given
        }
        with self._evaluating(), hooking(), torch.inference_mode(), arithmetic.applied(self._spec):
            output = self._module(**arguments, **self._options, **({"logits_to_keep": last} if self._keeps else {}))
        if isinstance(output, Mapping):
            output = output.get("logits")
        elif isinstance(output, tuple | list):
            output = output[0]
        logits = getattr(output, "logits", output)
        if not isinstance(logits, torch.Tensor):
            raise InputError(f"{self._spec.source!r} returns no logits: it must return a tensor, or `logits` by name")
        return logits

    def split_at_head(self) -> Split | None:
        """A language model in two parts; None unless a trial shows that its logits are just what its head gives.

        Some models scale or cap the logits afterwards.
        """
        torch, head = require("torch", "text"), self._module.get_output_embeddings()
        if type(head) is not torch.nn.Linear or head.weight.is_meta:
            return None
        ids, calls = np.array([[1, 2]]), []
        with head.register_forward_hook(lambda _, given, output: calls.append((given, output))):
            logits = self({"input_ids": ids, "attention_mask": np.ones_like(ids)}, 0)
        if len(calls) != 1 or len(calls[0][0]) != 1 or calls[0][1] is not logits:
            return None
        with torch.inference_mode(), arithmetic.applied(self._spec):
            if not torch.equal(logits, torch.nn.functional.linear(*calls[0][0], head.weight, head.bias)):
                return None

        def body(inputs: Inputs, last: int) -> Any:
            taken = []

            def intercept(_: Any, given: tuple[Any]) -> Any:
                taken.append(given[0])
                return given[0][:, :0]  # so that the head has nothing to do

            self._call(inputs, last, lambda: head.register_forward_pre_hook(intercept))
            return taken[0]

        return Split(body, head)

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
            if path and is_stock(module) and not self._watched():
                with contextlib.suppress(AttributeError):  # its layers were rearranged: run it whole
                    last_mixing = module.get_submodule(path.format(module.config.num_hidden_layers - 1))
                    undo.callback(last_mixing.register_forward_hook(lambda _, __, hidden: hidden[:, :1]).remove)
            if self._positionwise and not self._watched():
                for child in self._positionwise:
                    child.forward = functools.partial(_in_pieces, child.forward)
                    undo.callback(delattr, child, "forward")
            yield

    def _watched(self) -> bool:
        """Whether anything may look at, or depend on, the positions that run together.

        A hook may; so does dynamic quantisation, which takes its scale from all positions.
        """
        chunked = getattr(getattr(self._module, "config", None), "chunk_size_feed_forward", 0)
        hooked = any(child._forward_hooks or child._forward_pre_hooks for child in self._modules)
        return bool(chunked or hooked or self._quantised)
