"""Turning each batch of one set, and what the model made of it, into the keywords of `Evaluator.update`."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np
import transformers

from steelyard.errors import InputError
from steelyard.integrations.evidence import ModelFacts
from steelyard.integrations.heads import Heads, metrics_by_name
from steelyard.integrations.reader import InferredFields, OutputReader
from steelyard.integrations.transformers.columns import Columns, IndexedDataset
from steelyard.integrations.transformers.forward import Forward, model_facts, tag_names
from steelyard.integrations.transformers.options import BatchOptions, column_of
from steelyard.integrations.transformers.texts import TextDecoder, is_ctc, losses_by_example

Prediction: TypeAlias = tuple[Any, Any, Any]  # the loss, logits and labels that `prediction_step` returns
Step: TypeAlias = Callable[[Any, bool], tuple[Prediction, Forward]]  # of the inputs and `prediction_loss_only`


def generates(trainer: Any) -> bool:
    """Return whether the Trainer's predictions are generated tokens. The plain Trainer ignores that argument."""
    has_own_step = type(trainer).prediction_step is not transformers.Trainer.prediction_step
    return has_own_step and bool(getattr(trainer.args, "predict_with_generate", False))


class BatchReader:
    """Reads the batches of one set, for these metrics. `dataset` may name the tags, if the model does not."""

    def __init__(
        self, trainer: Any, options: BatchOptions, metrics: Any, dataset: Any, *, trains: bool = False
    ) -> None:
        self._has_heads, metrics = isinstance(metrics, Heads), metrics_by_name(metrics)
        self._trainer, self._options, self._metrics, self._dataset = trainer, options, metrics, dataset
        self._trains, self._generates = trains, generates(trainer) and not trains
        self._outputs, self._is_checked = OutputReader(), False
        self._of_loss = [name for name, metric in metrics.items() if "tokens" in metric.statistic.fields]
        kinds = ("texts", None) if self._generates else ("texts",)  # a user's own metric has no kind
        self._of_text = [name for name, metric in metrics.items() if metric.target_kind in kinds]
        self._of_tags = any(metric.target_kind == "tags" for metric in metrics.values())

    def check(self) -> None:
        """Refuse, before training, metrics that this trainer cannot supply and columns that a plain table lacks."""
        self._check_metrics()
        source = IndexedDataset(self._dataset)
        if source.is_table and self._dataset.format["type"] != "custom" and self._trainer.args.remove_unused_columns:
            for option, name in self._options.columns:
                column_of(option, name, source.at(np.arange(1)), {})

    def _check_metrics(self) -> None:
        if self._options.fields is not None or self._is_checked:
            return
        if self._has_heads:
            raise InputError("Heads need fields=lambda logits, labels: {...}, with an entry for each head")
        others = [name for name in self._metrics if name not in (*self._of_text, *self._of_loss)]
        if self._generates and others:
            raise InputError(
                f"with predict_with_generate, {others[0]} could be about generated texts or about tokens. For texts use"
                " exact_match; for tokens turn predict_with_generate off; or pass fields=lambda tokens, labels: {...}"
            )
        if self._of_text and not (self._generates or is_ctc(self._trainer.model)):
            if self._trains:
                raise InputError(f"train_metrics: {self._of_text[0]} scores text, and training generates none; drop it")
            raise InputError(
                f"{self._of_text[0]} scores text, and this Trainer generates none; use a Seq2SeqTrainer with"
                ' predict_with_generate=True, or pass fields=lambda logits, labels: {"preds": ..., "target": ...}'
            )
        if self._of_text:
            _ = self._decoder
        if self._of_tags:
            _ = self._tags
        self._is_checked = True

    def predict(self, step: Step, model: Any, inputs: Any, columns: Columns, loss_only: bool) -> tuple[Prediction, Any]:
        """Run an evaluation batch. Return what the Trainer's loop expects, and the fields, or None without labels."""
        batch = dict(inputs)
        if self._generates and self._options.fields is None:
            return self._generate(step, model, batch, columns, loss_only)
        prediction, forward = step(inputs, False)
        _, kept, labels = prediction
        return prediction, None if labels is None else self.read(forward, kept, labels, batch, columns)

    def read(self, forward: Forward, kept: Any, labels: Any, batch: dict[str, Any], columns: Columns) -> Any:
        """Return the fields of a forward pass. `kept` and `labels` are as `prediction_step` returns them."""
        if (fields := self._options.fields) is not None:
            name = self._options.batch_parameter
            further = {name: collections.ChainMap(batch, columns)} if name else {}  # type: ignore[arg-type]
            return fields(forward.with_names(kept), labels, **further)
        if isinstance(labels, tuple) and not labels:  # the model has a loss that needs no labels
            return None
        self._check_metrics()
        if self._of_text:
            texts = self._texts(self._decoder.frames(forward.logits(kept), batch), batch, columns)
            return texts | (self._losses(forward, batch) if self._of_loss else {})
        inferred = self._infer(forward, kept, labels, batch)
        if self._of_tags:
            inferred["classes"] = self._tags
        return inferred

    @functools.cached_property
    def _decoder(self) -> TextDecoder:
        return TextDecoder(self._trainer, self._options.tokenizer)

    @functools.cached_property
    def _tags(self) -> list[str]:
        return tag_names(self._trainer.model, self._dataset)

    @functools.cached_property
    def _facts(self) -> ModelFacts:
        further = set(self._trainer.label_names) - {"labels", "shift_labels"}
        has_further_labels = bool(further) and "labels" in self._trainer.label_names
        return dataclasses.replace(model_facts(self._trainer.model), has_further_labels=has_further_labels)

    def _infer(self, forward: Forward, kept: Any, labels: Any, batch: dict[str, Any]) -> InferredFields:
        arguments = {"logits": kept, "labels": labels, "batch": batch}
        if isinstance(labels, tuple) and "labels" in self._trainer.label_names:
            labels = labels[self._trainer.label_names.index("labels")]
        losses = functools.partial(forward.losses, self._trainer)
        return self._outputs.read(forward.logits(kept), labels, self._facts, losses, arguments, batch)

    def _generate(
        self, step: Step, model: Any, batch: dict[str, Any], columns: Columns, loss_only: bool
    ) -> tuple[Prediction, Any]:
        """Run a batch under `predict_with_generate`, and return the Trainer's prediction and the fields."""
        if batch.get("labels") is None and (self._of_loss or self._options.references not in columns):
            return step(batch, loss_only)[0], None
        self._check_metrics()
        prompts = self._decoder.prompts_within(batch) if self._of_text else None
        needs_its_tokens = bool(self._of_text) and prompts is None
        with _outputs_with_labels(model) as seen:  # Seq2SeqTrainer drops them, and does not call `compute_loss`
            prediction, forward = step(dict(batch), loss_only and not needs_its_tokens)
        fields: dict[str, Any] = {}
        if self._of_loss:
            if forward.outputs is None and seen:
                forward = Forward(forward.loss, seen[0])
            fields |= self._losses(forward, batch)
        if self._of_text:
            generated = prediction[1] if prompts is None else step(dict(prompts), False)[0][1]
            fields |= self._texts(self._decoder.generations(generated, prompts or batch), batch, columns)
        return prediction, fields

    def _texts(self, predictions: list[str], batch: dict[str, Any], columns: Columns) -> dict[str, Any]:
        if self._options.references is None:
            return {"preds": predictions, "target": self._decoder.labels(batch["labels"])}
        return {"preds": predictions, "target": column_of("references", self._options.references, columns, batch)}

    def _losses(self, forward: Forward, batch: dict[str, Any]) -> dict[str, Any]:
        """Return the losses of the labels, in the form that can stand beside texts."""
        if forward.outputs is None or is_ctc(self._trainer.model):
            raise InputError(
                f"{self._of_loss[0]} needs logits for each token of the labels, and there are none; drop it"
            )
        fields = self._infer(forward, forward.kept(), batch["labels"], batch)
        return losses_by_example(fields, self._options.ignore_index)


@contextlib.contextmanager
def _outputs_with_labels(model: Any) -> Iterator[list[Any]]:
    """Yield a list that holds the outputs of the model's latest call with labels."""
    seen: list[Any] = []

    def keep(module: Any, args: Any, kwargs: Mapping[str, Any], outputs: Any) -> None:
        if kwargs.get("labels") is not None:
            seen[:] = [outputs]

    with model.register_forward_hook(keep, with_kwargs=True):
        yield seen
