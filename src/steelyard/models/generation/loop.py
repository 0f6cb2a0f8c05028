"""Steelyard's decoding loop. Unlike `generate`, it drops finished rows, and reads a shared opening only once."""

from __future__ import annotations

import inspect
import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import transformers

from steelyard.arrays import Array
from steelyard.models import hub
from steelyard.models.calling import ModuleCaller, is_stock
from steelyard.models.generation.inputs import padded, parameters_of, takes_padding
from steelyard.models.generation.rules import Chooser, Ending
from steelyard.models.generation.settings import decoder_start, setting
from steelyard.models.protocol import ModelInfo

_CACHE_NAMES = ("cache", "past_key_values")  # transformers renamed it within version 5.


class Steps(ABC):
    """A model that has read some prompts.

    Attributes:
        logits: a row for each sequence that is still being written, for its next token.
    """

    logits: Any

    @abstractmethod
    def advance(self, kept: list[int], tokens: list[int]) -> None:
        """Keep only these rows of `logits`, and give each of them one more token."""


def write(steps: Steps, chooser: Chooser, ending: Ending) -> list[list[int]]:
    """Return the new tokens of each prompt."""
    rows = list(range(len(steps.logits)))
    written: list[list[int]] = [[] for _ in rows]
    while True:
        for row, token in zip(rows, chooser.choose(steps.logits, rows), strict=True):
            written[row].append(token)
        kept = [place for place, row in enumerate(rows) if not ending.is_reached(written[row])]
        if not kept or len(written[rows[0]]) == ending.decoding.max_new_tokens:
            return written
        rows = [rows[place] for place in kept]
        steps.advance(kept, [written[row][-1] for row in rows])


def can_replace_generate(module: Any) -> bool:
    """Return whether a module generates in transformers' usual way, with no step or cache of its own."""
    usual = transformers.GenerationMixin
    if not (isinstance(module, usual) and is_stock(module) and takes_padding(module) and _cache_name(module)):
        return False
    methods = (name for name, method in vars(usual).items() if inspect.isfunction(method))
    inherited = all(inspect.getattr_static(module, name) is vars(usual)[name] for name in methods)
    return inherited and setting(module, "cache_implementation") in (None, "dynamic", "hybrid")


def _cache_name(module: Any) -> str | None:
    return next((name for name in _CACHE_NAMES if name in parameters_of(module)), None)


class UncachedSteps(Steps):
    """A plain module, which reads each sequence again from its start for every token."""

    def __init__(self, caller: ModuleCaller, prompts: Sequence[Array]) -> None:
        self._caller, self._sequences = caller, [prompt.astype(np.int64) for prompt in prompts]
        self._read()

    def advance(self, kept: list[int], tokens: list[int]) -> None:
        self._sequences = [np.append(self._sequences[row], token) for row, token in zip(kept, tokens, strict=True)]
        self._read()

    def _read(self) -> None:
        inputs = ({"input_ids": ids[None], "attention_mask": np.ones_like(ids[None])} for ids in self._sequences)
        self.logits = torch.stack([self._caller.logits(arrays)[0, -1].clone() for arrays in inputs])


class _CachedSteps(Steps):
    """A transformers model, with the cache that its own `forward` makes."""

    def __init__(self, module: Any) -> None:
        self._module, self._cache_name = module, str(_cache_name(module))
        self._cache: Any = None
        self._hints = {"logits_to_keep": 1} if "logits_to_keep" in parameters_of(module) else {}

    def _call(self, **inputs: Any) -> None:
        output = self._module(**inputs, **self._hints, **{self._cache_name: self._cache}, use_cache=True)
        self.logits, self._cache = output.logits[:, -1], output[self._cache_name]

    def _keep(self, rows: list[int], *tensors: Any) -> list[Any]:
        """Keep these rows of the cache, and return them of the tensors."""
        if len(rows) == len(self.logits):
            return list(tensors)
        indices = torch.tensor(rows, device=self.logits.device)
        self._cache.reorder_cache(indices)
        return [tensor[indices.to(tensor.device)] for tensor in tensors]


class CausalSteps(_CachedSteps):
    """A decoder. The prompts end together, so padding lies before them, or after the opening that they share."""

    def __init__(self, info: ModelInfo, prompts: Sequence[Array]) -> None:
        super().__init__(info.module)
        shared = _shared_opening(prompts) if _attends_to_all(info.config) else 0
        ids, self._mask = padded(info, prompts, after=shared)
        if shared:
            self._read(ids[:1, :shared], self._mask[:1, :shared])
            self._keep([0] * len(prompts))
        self._read(ids[:, shared:], self._mask)

    def advance(self, kept: list[int], tokens: list[int]) -> None:
        [mask] = self._keep(kept, self._mask)
        self._mask = torch.nn.functional.pad(mask, (0, 1), value=1)
        self._read(mask.new_tensor(tokens)[:, None], self._mask)

    def _read(self, ids: Any, mask: Any) -> None:
        positions = (mask.cumsum(dim=1) - 1).clamp(min=0)[:, -ids.shape[1] :]
        self._call(input_ids=ids, attention_mask=mask, position_ids=positions)


def _shared_opening(prompts: Sequence[Array]) -> int:
    """Return how many first tokens several prompts share, as a chat template's or worked examples' are."""
    openings: list[Any] = [prompt[:-1].tolist() for prompt in prompts]
    return len(os.path.commonprefix(openings)) if len(prompts) > 1 else 0  # noqa: RUF071 (these are no paths)


def _attends_to_all(config: Any) -> bool:
    """Return whether every layer is full attention, to which padding inside a sequence makes no difference."""
    config = config.get_text_config()
    if kinds := getattr(config, "layer_types", None):
        return set(kinds) == {"full_attention"}
    return not hub.attention_windows(config)


class Seq2SeqSteps(_CachedSteps):
    """An encoder, which reads the prompts once, and a decoder."""

    def __init__(self, info: ModelInfo, prompts: Sequence[Array]) -> None:
        super().__init__(info.module)
        ids, self._mask = padded(info, prompts, after=None)
        self._encoded = info.module.get_encoder()(input_ids=ids, attention_mask=self._mask)
        self._read(ids.new_tensor([decoder_start(info.module)] * len(prompts)))

    def advance(self, kept: list[int], tokens: list[int]) -> None:
        self._mask, self._encoded.last_hidden_state = self._keep(kept, self._mask, self._encoded.last_hidden_state)
        self._read(self._mask.new_tensor(tokens)[:, None])

    def _read(self, ids: Any) -> None:
        self._call(decoder_input_ids=ids, encoder_outputs=self._encoded, attention_mask=self._mask)
