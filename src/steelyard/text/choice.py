"""The task `choice`: each choice is scored by its likelihood after the prompt, as lm-evaluation-harness does."""

from __future__ import annotations

import functools
import hashlib
import json
import string
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from steelyard.errors import InputError, option, suggest
from steelyard.files.sets import File
from steelyard.models.protocol import Model, ModelInfo
from steelyard.record.columns import Table, from_column, take
from steelyard.runner import classes
from steelyard.runner.metric_inputs import MetricInputs
from steelyard.runner.options import option_field
from steelyard.runner.outputs import numeric_outputs
from steelyard.runner.task import EncodedSet, Examples, Items, Selection
from steelyard.text.answers import FORMATS
from steelyard.text.causality import check_causal
from steelyard.text.heads import CAUSAL_HEAD
from steelyard.text.packing import Question, Tree, choice_losses
from steelyard.text.questions import read_questions
from steelyard.text.special_tokens import find_special_tokens, opening_token
from steelyard.text.task import PromptTask, check_fit
from steelyard.text.tokens import bare_ids

_TOKENIZED_AT_ONCE = 64
_NO_LIMIT = 2**31 - 1
_IDS = pa.large_list(pa.int32())
_ITEMS = pa.schema({"prompt": _IDS, "choices": pa.large_list(_IDS), "limit": pa.int32()})
_LOGITS = pa.large_list(pa.float64())


@dataclass(frozen=True, kw_only=True)
class MultipleChoice(PromptTask):
    """The answer of a causal language model is the choice that it finds likeliest after the prompt and one space."""

    choices: Sequence[str | int] = option_field(
        (), "For choice: a column that holds lists of choices, or a column for each choice.", "COLUMN,..."
    )
    target: str | int | None = classes.target_field()
    target_format: str | None = option_field(
        None, "For choice: how a target names the right choice. Default: judged from the data.", "|".join(FORMATS)
    )

    head = CAUSAL_HEAD

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.target_format not in (None, *FORMATS):
            advice = suggest(str(self.target_format), FORMATS)
            raise InputError(f"{option('target_format', self.target_format)} is not known; {advice}")

    @property
    def official_metrics(self) -> Sequence[str]:
        return ("accuracy",)

    def default_metrics(self, label_mapping: Mapping[str, Any]) -> Sequence[str]:
        return ("accuracy", "accuracy_norm")

    def read(self, files: Sequence[File], selection: Selection) -> Examples:
        prompt = self.prompt if self.text is None else f"{{{self.text}}}"
        return read_questions(
            files, selection, prompt=prompt, choices=self.choices, target=self.target, target_format=self.target_format
        )

    def check_model(self, model: Model) -> None:
        check_causal(model)

    def prepare(
        self, examples: Examples, model_info: ModelInfo, label_mapping: Mapping[str, Any]
    ) -> tuple[EncodedSet, Items]:
        """Make an item of each question. It costs the tokens of its prompt once, and those of its choices."""
        stated = self.length_limit(model_info)
        limit, digest, parts, sizes = stated or _NO_LIMIT, hashlib.sha256(), [], []
        for questions in _tokenize(model_info.processor, examples, limit):
            digest.update(repr(questions).encode())
            parts.append(pa.Table.from_pylist([{**vars(each), "limit": limit} for each in questions], _ITEMS))
            sizes += [(each.longest, len(Tree(each)), each.largest_id) for each in questions]
        table, (lengths, costs, largest_ids) = pa.concat_tables(parts).combine_chunks(), np.array(sizes).T
        check_fit(lengths.clip(max=limit), int(largest_ids.max()), examples.where, model_info)
        budget, truncated = self.batch_budget(model_info), int((lengths > limit).sum())
        signature = {"prompt": self.prompt, "batch_tokens": budget, "max_length": stated}
        rows, fetch = np.arange(len(costs)), functools.partial(take, table)
        items = Items(rows, costs, np.zeros_like(costs), budget, fetch, digest.hexdigest(), signature)
        notes = [f"{truncated:,} prompts lost their start to the limit of {limit} tokens"] if truncated else []
        return EncodedSet(examples.table, {"max_length": stated, "truncated": truncated}, notes), items

    def predict(self, model: Model, items: Table) -> Table:
        """Return the log-likelihoods of each question's choices."""
        questions = list(map(Question, items["prompt"].to_pylist(), items["choices"].to_pylist()))
        losses = choice_losses(model, questions, items["limit"][0].as_py(), self.batch_budget(model.info))
        return pa.table({"logits": pa.array([[-loss for loss in own] for own in losses], _LOGITS)})

    def to_metric_inputs(self, examples: Table, outputs: Table, label_mapping: Mapping[str, Any]) -> MetricInputs:
        """Return the likelihoods as the logits of classes that are named by letters."""
        choices, logits = examples["choices"].to_pylist(), numeric_outputs(outputs)[0]
        lengths = np.array([[*map(len, texts), *[1] * (logits.shape[1] - len(texts))] for texts in choices])
        names = np.array(list(map(_letter, range(logits.shape[1]))), object)
        best, best_by_length = logits.argmax(axis=1), (logits / lengths).argmax(axis=1)
        prompts = examples["text"].to_pylist()
        fields: dict[str, Any] = {
            "logits": logits,
            "lengths": lengths,
            "inputs": list(map(json.dumps, zip(prompts, choices, strict=True))),
        }
        listed = ["\n".join(f"{name}. {text}" for name, text in zip(names, own, strict=False)) for own in choices]
        shown = {"text": examples["text"], "text_pair": listed}
        if "target" in examples.column_names:
            fields["target"] = from_column(examples["target"])[0]
            shown["target"] = names[fields["target"]]
        shown |= {
            "prediction": names[best],
            "answer": [texts[place] for texts, place in zip(choices, best, strict=True)],
            "answer_norm": [texts[place] for texts, place in zip(choices, best_by_length, strict=True)],
            "log_likelihoods": outputs["logits"],
        }
        return MetricInputs(fields, {"classes": names.tolist()}, pa.table(shown))

    def placeholder_outputs(self, examples: Table, model_info: ModelInfo) -> Table:
        counts = pc.list_value_length(examples["choices"]).to_pylist()
        return pa.table({"logits": pa.array([[0.0] * count for count in counts], _LOGITS)})


def _letter(place: int) -> str:
    """Return the name of the choice at this place: A to Z, and then A2 to Z2, and so on."""
    lap, index = divmod(place, len(string.ascii_uppercase))
    return f"{string.ascii_uppercase[index]}{lap + 1 if lap else ''}"


def _tokenize(tokenizer: Any, examples: Examples, limit: int) -> Iterator[list[Question]]:
    """Yield the questions, some at a time.

    A choice's tokens are those that it adds to the prompt's, and white space at the prompt's end belongs to it. Where
    a token spans the join, the choice is tokenised by itself, so that none of its text goes unscored.
    """
    special, encode = find_special_tokens(tokenizer), functools.partial(bare_ids, tokenizer)
    for first in range(0, len(examples.table), _TOKENIZED_AT_ONCE):
        rows = examples.table.select(["text", "choices"]).slice(first, _TOKENIZED_AT_ONCE).to_pylist()
        prompts = encode([row["text"].rstrip() for row in rows])
        wholes = encode([f"{row['text']} {choice}" for row in rows for choice in row["choices"]])
        questions = []
        for number, (row, prompt) in enumerate(zip(rows, prompts, strict=True), first):
            gap, choices = row["text"][len(row["text"].rstrip()) :], []
            for text, whole in zip(row["choices"], wholes, strict=False):
                joins = whole[: len(prompt)] == prompt and len(whole) > len(prompt)
                choices.append(whole[len(prompt) :] if joins else next(encode([f"{gap} {text}"])))
                if not 0 < len(choices[-1]) <= limit:
                    raise InputError(
                        f"{examples.where(number)}: the choice {text!r:.60} has {len(choices[-1]):,} tokens, and the "
                        f"model can score from 1 to {limit:,}; change it, or check {option('max_length')}"
                    )
            if not (opening := special.with_start(prompt) or opening_token(tokenizer)):
                raise InputError(
                    f"{examples.where(number)}: the prompt is empty, and the tokenizer has no start token; give it "
                    "some text"
                )
            questions.append(Question(opening, choices))
        yield questions
