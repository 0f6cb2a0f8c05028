"""What classification and regression share: one sequence an example, truncated to the limit."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from steelyard.models.protocol import Model, ModelInfo
from steelyard.record.columns import Table, to_column
from steelyard.runner.classes import predict_logits, target_field
from steelyard.runner.options import option_field
from steelyard.runner.task import EncodedSet, Examples, Items
from steelyard.text.glue import GLUE, GlueTask
from steelyard.text.heads import SEQUENCE_HEAD
from steelyard.text.task import TextTask, Window, Windows, model_inputs
from steelyard.text.tokens import tokenize


@dataclass(frozen=True, kw_only=True)
class SentenceTask(TextTask):
    """A task with one row of outputs for a text or a pair."""

    text_pair: str | int | None = option_field(None, "For pairs of texts: the column of the second text.", "COLUMN")
    target: str | int | None = target_field()

    head = SEQUENCE_HEAD

    @property
    def glue(self) -> GlueTask | None:
        """The row of GLUE's that this task is, if it is one."""
        return GLUE.get(self.name)

    def tokenize(self, examples: Examples, encoded: EncodedSet, info: ModelInfo) -> tuple[EncodedSet, Items]:
        """Return the encoded set with what is said of its lengths, and its texts or pairs as items."""
        table, limit = examples.table, self.length_limit(info)
        sides = {role: table[role].to_pylist() for role in ("text", "text_pair") if role in table.column_names}
        tokens = tokenize(info.processor, sides["text"], sides.get("text_pair"), limit)
        # A tokenizer that does not offer segment ids belongs to a model that was trained without them.
        segmented = "token_type_ids" in info.processor.model_input_names

        def window(index: int) -> Window:
            span = tokens.span(index)
            return Window(tokens.ids[span], tokens.segments[span] if segmented else None)

        sha256, largest_id = hashlib.sha256(tokens.ids.data).hexdigest(), int(tokens.ids.max(initial=0))
        windows = Windows(np.arange(len(tokens)), tokens.lengths, window, sha256, largest_id)
        details = {**encoded.details, "max_length": limit, "truncated": tokens.truncated, "lengths": tokens.statistics}
        warnings = [tokens.warning] if tokens.warning else []
        for role, texts in sides.items():
            if empty := [row for row, text in enumerate(texts) if not text.strip()]:
                warnings.append(
                    f"column {examples.columns[role]!r} is empty in {len(empty)} of {len(texts)} examples, which are "
                    f"scored all the same; the first is example {empty[0]}"
                )
        return EncodedSet(encoded.table, details, warnings), self.make_items(windows, examples, info)

    def predict(self, model: Model, items: Table) -> Table:
        """Return each sequence's logits."""
        return pa.table({"logits": to_column(predict_logits(model, model_inputs(items)))})

    def further_files(self, predictions: Mapping[str, Table], label_mapping: Mapping[str, Any]) -> dict[str, str]:
        """Return `{task}_{SET}.txt` for each labelled set, and a submission for each unlabelled set of a GLUE task.

        The first has two lines, `labels` and `preds`, each with a tab and then class ids or values between spaces.
        """
        ids = {name: index for index, name in reversed(list(enumerate(label_mapping.get("classes", ()))))}
        files: dict[str, str] = {}
        for name, table in predictions.items():
            if "target" in table.column_names:
                scored = table.filter(table["target"].is_valid())
                lines = {"labels": scored["target"].to_pylist(), "preds": scored["prediction"].to_pylist()}
                files[f"{self.name}_{name.upper()}.txt"] = "".join(
                    f"{key}\t{' '.join(str(ids.get(each, each)) for each in values)}\n" for key, values in lines.items()
                )
            elif self.glue:
                file, content = self.glue.submission(name, table["prediction"].to_pylist(), ids)
                files[f"{name}-{file}" if file in files else file] = content
        return files
