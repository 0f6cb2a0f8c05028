"""What the text tasks need of a model: its kind of head, its tokenizer, and token ids as its inputs."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from steelyard.arrays import Array
from steelyard.errors import InputError, option, require
from steelyard.models.protocol import Arrays, Head, ModelInfo

# For each ending of a transformers class's name, the class that loads it, and the task that it is for.
_ENDINGS = {
    "ForSequenceClassification": ("AutoModelForSequenceClassification", "classification"),
    "ForTokenClassification": ("AutoModelForTokenClassification", "ner"),
    "ForCausalLM": ("AutoModelForCausalLM", "lm"),
    "LMHeadModel": ("AutoModelForCausalLM", "lm"),
}
_NOT_CAUSAL = ("ForMaskedLM", "ForPreTraining", "ForMultipleChoice", "ForQuestionAnswering")


@dataclass(frozen=True)
class TextHead(Head):
    """The head of a model that takes token ids, padded on the right."""

    def check_architectures(self, source: str, architectures: Sequence[str], config: Any) -> None:
        """Refuse a model with another text task's head, and as a language model one that is not a decoder alone."""
        if not self.labelled and config.is_encoder_decoder:
            raise InputError(
                f"{source!r} has an encoder and a decoder, and the decoder alone is not the model that was trained; "
                "this task needs a causal model, which predicts the next token"
            )
        self._check_endings(source, architectures)

    def _check_endings(self, source: str, architectures: Sequence[str]) -> None:
        for architecture in architectures:
            for ending, (auto_class, task) in _ENDINGS.items():
                if architecture.endswith(ending) and auto_class != self.auto_class:
                    raise InputError(
                        f"{source!r} is a {architecture}: a head for this task would be freshly initialised. "
                        f"Use a checkpoint that was fine-tuned for it, or {option('task', task)}"
                    )
            if not self.labelled and architecture.endswith(_NOT_CAUSAL):
                raise InputError(
                    f"{source!r} is a {architecture}; this task needs a model that predicts the next token"
                )

    def check_processor(self, processor: Any, source: str | None = None) -> None:
        """Refuse an object that is not one of transformers' tokenizers, and a tokenizer without a vocabulary."""
        if not hasattr(processor, "num_special_tokens_to_add"):
            raise InputError(
                f"the tokenizer must be one of transformers', not {type(processor).__name__}; "
                "load it with transformers.AutoTokenizer.from_pretrained"
            )
        # Given only a configuration, transformers makes a tokenizer that reads every word as unknown.
        if source is not None and len(processor) <= len(processor.all_special_ids) + 1:
            raise InputError(
                f"{source!r} has no tokenizer files; save the tokenizer there, or name one with {option('tokenizer')}"
            )

    @contextlib.contextmanager
    def calling(self, module: Any) -> Iterator[None]:
        """Give a classifier without a padding id one that no token has, inside the block.

        A decoder classifier refuses batches without one, even if they are not padded.
        """
        config = text_config(getattr(module, "config", None))
        with contextlib.ExitStack() as undo:
            if self.axes == 2 and getattr(config, "pad_token_id", 0) is None:
                undo.callback(setattr, config, "pad_token_id", None)
                config.pad_token_id = -1
            yield

    def run_graph(self, run: Callable[[Arrays], Array], arrays: Arrays, info: ModelInfo) -> Array:
        """Return the logits of a graph, which may take `position_ids`, or sequences of one length only."""
        rows, width = arrays["input_ids"].shape
        full = max(fixed_length(info) or 0, width)
        if full > width and "attention_mask" not in (info.input_shapes or {}):
            raise InputError(
                f"{info.spec.source!r} takes exactly {full} tokens and no mask; export it with dynamic axes"
            )
        fills = dict.fromkeys(self.inputs, 0) | {"input_ids": info.processor.pad_token_id or 0}
        padded = {
            name: np.pad(arrays[name], [(0, 0), (0, full - width)], constant_values=fill)
            for name, fill in fills.items()
            if name in arrays
        }
        logits = run({**padded, "position_ids": np.tile(np.arange(full), (rows, 1))})
        return logits[:, :width] if logits.ndim == 3 else logits


@dataclass(frozen=True)
class GenerationHead(TextHead):
    """The head of a model that writes text: a causal one, or one with an encoder and a decoder."""

    def auto_class_for(self, config: Any) -> str:
        return "AutoModelForSeq2SeqLM" if config.is_encoder_decoder else self.auto_class

    def check_architectures(self, source: str, architectures: Sequence[str], config: Any) -> None:
        """Refuse a model with another task's head, and one whose encoder does not read text."""
        if not config.is_encoder_decoder:
            super().check_architectures(source, architectures, config)
        elif type(config).__module__.startswith("transformers.") and (
            type(config) not in require("transformers", "text").MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING
        ):
            raise InputError(
                f"{source!r} is a {config.model_type} model, whose encoder does not read text; this task needs a "
                f"causal or a text-to-text model. For sound, use {option('task', 'speech')}"
            )
        else:
            self._check_endings(source, architectures)


def text_config(config: Any) -> Any:
    """Return the part of a configuration that is about text. A model that also takes images keeps it apart."""
    return config.get_text_config() if hasattr(config, "text_config") else config


def fixed_length(info: ModelInfo) -> int | None:
    """Return the one length of sequence that an exported graph takes, or None if the model takes any."""
    shape = (info.input_shapes or {}).get("input_ids", ())
    return shape[1] if len(shape) > 1 else None


def _sample(tokenizer: Any) -> Arrays:
    ids = np.array(tokenizer(["a a"])["input_ids"])
    return {"input_ids": ids, "attention_mask": np.ones_like(ids)}


def _generation_sample(tokenizer: Any) -> Arrays:
    """Return a sample with an input for a decoder too, which only a module that names it is given."""
    sample = _sample(tokenizer)
    return {**sample, "decoder_input_ids": sample["input_ids"]}


def _text_head(auto_class: str, *, axes: int, labelled: bool = True) -> TextHead:
    aliases = {"input_mask": "attention_mask", "mask": "attention_mask", "segment_ids": "token_type_ids"}
    return TextHead(
        auto_class,
        "AutoTokenizer",
        ("input_ids", "attention_mask", "token_type_ids"),
        _sample,
        labelled=labelled,
        axes=axes,
        processor_name="tokenizer",
        processor_files=("tokenizer_config.json", "tokenizer.json"),
        graph_inputs={**aliases, "position_ids": "position_ids"},
    )


SEQUENCE_HEAD = _text_head("AutoModelForSequenceClassification", axes=2)
TOKEN_HEAD = _text_head("AutoModelForTokenClassification", axes=3)
CAUSAL_HEAD = _text_head("AutoModelForCausalLM", axes=3, labelled=False)
GENERATION_HEAD = replace(GenerationHead(**vars(CAUSAL_HEAD)), sample=_generation_sample)
