"""The task `generate`: a causal or seq2seq model writes a text for each prompt, which text metrics score."""

from __future__ import annotations

import hashlib
import json
import math
import numbers
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from steelyard.arrays import Array
from steelyard.errors import InputError, option
from steelyard.files.sets import File
from steelyard.metrics.text.scripts import unsplit_letters
from steelyard.models.protocol import Decoding, Model, ModelInfo
from steelyard.record.columns import Table, to_column
from steelyard.runner.classes import target_field
from steelyard.runner.extraction import Extractor
from steelyard.runner.metric_inputs import MetricInputs
from steelyard.runner.options import option_field
from steelyard.runner.paired import PairedPass
from steelyard.runner.task import EncodedSet, Examples, Items, Selection, with_columns
from steelyard.text.generated_tokens import GeneratedTokens
from steelyard.text.heads import GENERATION_HEAD
from steelyard.text.prompt_sets import PromptReader
from steelyard.text.prompt_tokens import NEW_TOKENS, chat_messages, encode_prompts, find_rooms
from steelyard.text.task import PromptTask, check_fit
from steelyard.text.templates import Template, with_line_breaks
from steelyard.text.tokens import length_statistics

# A batch's tokens are those that its cache may come to hold.
_CPU_TOKENS, _DEVICE_TOKENS = (2048, 16384), 32768
_REQUESTS_IN_BATCH = 32


@dataclass(frozen=True, kw_only=True)
class TextGeneration(PromptTask):
    """Text generation, scored against one reference or several."""

    target: str | int | Sequence[str] | None = target_field()
    chat: bool = option_field(False, "For generate: put each prompt in the model's chat template.")
    stop: tuple[str, ...] = option_field(
        (), r"For generate: end the output before this text. Write \n for a line break.", "TEXT"
    )
    max_new_tokens: int | None = option_field(
        None, f"For generate: the most tokens to write. Default: {NEW_TOKENS}, if they fit.", "TOKENS"
    )
    extract: str | None = option_field(
        None, "For generate: score only the last match of this pattern in each text and target.", "REGEX"
    )
    temperature: float = option_field(
        0.0, "For generate: sample at this temperature. Default: 0, which is greedy.", "NUMBER"
    )
    top_p: float = option_field(
        1.0, "For sampling: draw from the likeliest tokens that together have this probability.", "P"
    )
    seed: int = option_field(0, "For sampling: the random seed. Default: 0.", "N", positive=False)

    head = GENERATION_HEAD
    memory_options = ("batch_tokens", "max_new_tokens")
    probes_batching = False  # A text moves with any near tie, and writing some alone would take longer than the run.

    def __post_init__(self) -> None:
        super().__post_init__()
        if not all(isinstance(stop, str) and stop for stop in self.stop):
            raise InputError(f"{option('stop')} takes texts that are not empty, not {self.stop!r}")
        if not (isinstance(self.temperature, numbers.Real) and 0 <= self.temperature < math.inf):
            raise InputError(f"{option('temperature')} must be 0 or above, not {self.temperature!r}")
        if not (isinstance(self.top_p, numbers.Real) and 0 < self.top_p <= 1):
            raise InputError(f"{option('top_p')} must be above 0 and at most 1, not {self.top_p!r}")
        if self.temperature == 0 and self.top_p < 1:
            raise InputError(f"{option('top_p')} is for sampling; add {option('temperature', 1)}, or leave it out")
        if self.extract is not None:
            Extractor.parse(self.extract)

    @property
    def official_metrics(self) -> Sequence[str]:
        return ("chrf",) if self.extract is None else ("exact_match",)

    def default_metrics(self, label_mapping: Mapping[str, Any]) -> Sequence[str]:
        if self.extract is not None:
            return self.official_metrics
        return ("chrf", "bleu", "exact_match") if label_mapping["has_spaces"] else ("chrf", "exact_match")

    def match_labels(self, sets: Sequence[Examples], model_info: ModelInfo) -> dict[str, Any]:
        """Return whether all references have spaces between their words, as BLEU's usual tokenizer needs."""
        columns = (each.table["target"] for each in sets if "target" in each.table.column_names)
        return {
            "has_spaces": not any(unsplit_letters(text) for own in columns for row in own.to_pylist() for text in row)
        }

    def _decoding(self, max_new_tokens: int) -> Decoding:
        stop = tuple(map(with_line_breaks, self.stop))
        return Decoding(max_new_tokens, stop, float(self.temperature), float(self.top_p))

    def read(self, files: Sequence[File], selection: Selection) -> Examples:
        """Read a set. With `extract`, the answers in its references are the column `answers`."""
        template = None if self.prompt is None else Template.parse(self.prompt)
        examples = PromptReader(template, self.text, self.target, self.chat).read(files, selection)
        if self.extract is None or "target" not in examples.table.column_names:
            return examples
        answers = Extractor.parse(self.extract).of_targets(examples.table["target"].to_pylist(), examples.where)
        return replace(examples, table=with_columns(examples.table, answers=answers))

    def prepare(
        self, examples: Examples, model_info: ModelInfo, label_mapping: Mapping[str, Any]
    ) -> tuple[EncodedSet, Items]:
        """Encode the prompts, and give each its seed and its limit of new tokens."""
        if model_info.processor is None:
            return self._prepare_texts(examples)
        context = self.length_limit(model_info)
        truncates = model_info.is_seq2seq and self.max_length is not None
        tokens = encode_prompts(examples, model_info, chat=self.chat, cut_to=context if truncates else None)
        rooms = find_rooms(tokens.lengths, examples, model_info, context, self.max_new_tokens)
        check_fit(tokens.lengths, int(tokens.ids.max(initial=0)), examples.where, model_info)

        def take(indices: Array) -> Table:
            prompts = [tokens.ids[tokens.span(index)] for index in indices]
            seeds = [_seed_of(self.seed, index) for index in indices.tolist()]
            ids = to_column(np.concatenate(prompts), np.cumsum([0, *map(len, prompts)]))
            return pa.table({"prompt": ids, "room": to_column(rooms[indices]), "seed": to_column(np.array(seeds))})

        costs = tokens.lengths + rooms
        budget = self.batch_tokens or (_cpu_budget(costs, rooms) if model_info.spec.device == "cpu" else _DEVICE_TOKENS)
        signature = {**self._signature(), "batch_tokens": budget, "max_length": context}
        sha256 = hashlib.sha256(tokens.ids.data).hexdigest()
        items = Items(np.arange(len(rooms)), costs, rooms, budget, take, sha256, signature)
        details = {
            **{name: signature[name] for name in ("decoding", "max_new_tokens", "max_length")},
            "truncated": tokens.truncated,
            "lengths": tokens.statistics,
        }
        return EncodedSet(_without_messages(examples.table), details, [tokens.warning] if tokens.warning else []), items

    def _prepare_texts(self, examples: Examples) -> tuple[EncodedSet, Items]:
        """Give a server without a local tokenizer each prompt as JSON: its text or, in a chat, its messages."""
        if self.max_length is not None:
            raise InputError(f"{option('max_length')} counts tokens; name the server's {option('tokenizer')} too")
        prompts = chat_messages(examples.table) if self.chat else examples.table["text"].to_pylist()
        requests, signature = [json.dumps(prompt) for prompt in prompts], self._signature()

        def take(indices: Array) -> Table:
            rows = indices.tolist()
            seeds, rooms = [_seed_of(self.seed, row) for row in rows], [signature["max_new_tokens"]] * len(rows)
            return pa.table({"request": [requests[row] for row in rows], "room": rooms, "seed": seeds})

        ones, sha256 = np.ones(len(requests), np.int64), hashlib.sha256("\n".join(requests).encode()).hexdigest()
        items = Items(np.arange(len(requests)), ones, ones, _REQUESTS_IN_BATCH, take, sha256, signature)
        details = {name: signature[name] for name in ("decoding", "max_new_tokens")}
        return EncodedSet(_without_messages(examples.table), details), items

    def _signature(self) -> dict[str, Any]:
        """Return the options that decide what is written and scored."""
        decoding = self._decoding(self.max_new_tokens or NEW_TOKENS)
        return {
            "decoding": "greedy" if self.temperature == 0 else "sampling",
            **asdict(decoding),
            "stop": list(decoding.stop),
            **{name: getattr(self, name) for name in ("seed", "prompt", "chat", "extract")},
        }

    def predict(self, model: Model, items: Table) -> Table:
        """Return each prompt's text and tokens. The runner looks for NaN in `loss`, which is otherwise 0."""
        decoding = self._decoding(items["room"][0].as_py())
        if "request" in items.column_names:
            prompts = list(map(json.loads, items["request"].to_pylist()))
        else:
            prompts = _sequences(items["prompt"])
        written = model.generate(prompts, decoding, items["seed"].to_pylist())
        tokens = np.array([token for each in written for token in each.tokens], np.int32)
        return pa.table(
            {
                "text": pa.array([each.text for each in written], pa.large_string()),
                "tokens": to_column(tokens, np.cumsum([0, *(len(each.tokens) for each in written)])),
                "hit_limit": pa.array([each.hit_limit for each in written]),
                "loss": to_column(np.array([math.nan if each.has_nan else 0.0 for each in written])),
            }
        )

    def placeholder_outputs(self, examples: Table, model_info: ModelInfo) -> Table:
        count = len(examples)
        return pa.table({"text": ["a"] * count, "tokens": [[0]] * count, "hit_limit": [False] * count})

    def to_metric_inputs(self, examples: Table, outputs: Table, label_mapping: Mapping[str, Any]) -> MetricInputs:
        texts, hit_limit = [text.strip() for text in outputs["text"].to_pylist()], outputs["hit_limit"].to_pylist()
        counts = outputs["tokens"].combine_chunks().value_lengths().to_numpy()
        fields, shown = {"preds": texts, "inputs": examples["text"].to_pylist()}, {"text": examples["text"]}
        details, warnings = {"hit_limit": sum(hit_limit), "new_tokens": length_statistics(counts)}, []
        if any(hit_limit):
            warnings.append(
                f"{sum(hit_limit):,} of {len(texts):,} generations hit the limit of new tokens, and are scored as they "
                f"were cut; raise {option('max_new_tokens')}, or say where an answer ends with {option('stop')}"
            )
        if "target" in examples.column_names:
            shown["target"] = fields["target"] = _unwrapped(examples["target"])
        shown["prediction"] = texts
        if self.extract is not None:
            fields["preds"], missing = Extractor.parse(self.extract).of_predictions(texts)
            shown["answer"], details["no_answer"] = fields["preds"], fields["preds"].count("")
            warnings += missing
            if "target" in fields:
                fields["target"] = _unwrapped(examples["answers"])
        predictions = pa.table({**shown, "new_tokens": counts, "hit_limit": hit_limit})
        return MetricInputs(fields, predictions=predictions, details=details, warnings=warnings)

    def paired_pass(self) -> PairedPass:
        return GeneratedTokens(self)

    def forward_once(self, model: Model, items: Table) -> None:
        """Run the first prompt. A decoder that has an encoder is given it too."""
        ids = _sequences(items["prompt"])[0][None]
        model.forward(input_ids=ids, attention_mask=np.ones_like(ids), decoder_input_ids=ids)

    def decoding_prompts(self, items: Table, length: int) -> list[Array]:
        """Return the prompts whole, since a part of one is no prompt."""
        return _sequences(items["prompt"])


def _cpu_budget(costs: Array, rooms: Array) -> int:
    """Return the tokens of 16 examples of middling size, or of up to 32 if they may write at length.

    Each step reads all the weights however few rows it has, while large batches leave workers without a share.
    """
    rows = np.clip(rooms.max() // 8, 16, 32)
    return int(np.clip(rows * np.median(costs), *_CPU_TOKENS))


def _seed_of(seed: int, example: int) -> int:
    """Return the seed of an example's draws, in the 31 bits that every server takes."""
    return int.from_bytes(hashlib.sha256(f"{seed} {example}".encode()).digest()[:4]) >> 1


def _without_messages(examples: Table) -> Table:
    return examples.select([name for name in examples.column_names if name != "messages"])


def _sequences(column: Any) -> list[Array]:
    return [np.array(ids, np.int64) for ids in column.to_pylist()]


def _unwrapped(references: Any) -> list[Any]:
    """Return each example's list of references or, if none has several, its one text."""
    rows: list[Any] = references.to_pylist()
    return rows if any(len(row) > 1 for row in rows) else [text for [text] in rows]
