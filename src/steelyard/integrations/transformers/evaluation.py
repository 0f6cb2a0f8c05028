"""Scoring the batches of a Trainer's `evaluate` and `predict`."""

from __future__ import annotations

import contextlib
import functools
import weakref
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from steelyard.analysis.report import Report
from steelyard.errors import InputError
from steelyard.integrations.loaders import LoaderInfo
from steelyard.integrations.passes import ValidationPass
from steelyard.integrations.patching import overriding, wrap_methods
from steelyard.integrations.transformers.batches import BatchReader, Prediction
from steelyard.integrations.transformers.columns import Columns, ColumnSource
from steelyard.integrations.transformers.forward import Forward
from steelyard.integrations.transformers.options import BatchOptions
from steelyard.integrations.transformers.packing import example_lengths, unpack
from steelyard.integrations.transformers.training import TrainingRun


@dataclass
class _Scoring:
    """A set whose batches are being scored. Without labels, one that `is_optional` is left unscored."""

    current: ValidationPass
    options: BatchOptions
    reader: BatchReader
    columns: ColumnSource
    is_optional: bool
    has_labels: bool = False

    def add(self, fields: Any, batch: Mapping[str, Any], columns: Columns) -> None:
        if fields is None and self.is_optional and not self.has_labels:
            return
        if fields is None:
            raise InputError(
                f"{self.current.name}: the batch has no labels, only {', '.join(batch)}; check the data, and"
                " label_names in TrainingArguments"
            )
        self.has_labels = True
        fields = self.options.add_columns(fields, batch, columns)
        if (examples := unpack(fields, example_lengths(batch, columns))) is None:
            self.current.add(batch, fields)
            return
        self.current.start_batch(None)  # its one row says nothing of single examples
        for example in examples:
            self.current.add_microbatch(example)


class Evaluation:
    """Wrappers for the Trainer's methods of evaluation. Each takes the original method first."""

    def __init__(self, trainer: Any, run: TrainingRun, options: BatchOptions) -> None:
        self._trainer, self._run, self._validation, self._options = trainer, run, run.validation, options
        self._whole_datasets: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()
        self._scoring: _Scoring | None = None
        self._forward: Forward | None = None  # of the batch that is being scored
        self._reports: dict[str, Report] | None = None  # of the outermost `evaluate`, while one runs

    def install(self) -> None:
        wrap_methods(self._trainer, self, "evaluate", "predict", "evaluation_loop", "prediction_step", "compute_loss")
        wrap_methods(self._trainer, self, "_remove_unused_columns")

    def evaluate(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        if self._reports is not None:  # it calls itself for each set
            return original(*args, **kwargs)
        reports: dict[str, Report] = {}
        with overriding(self, "_reports", reports), self._keeping_last_batch():
            logged = original(*args, **kwargs)
        # A callback may evaluate other data, such as the training set, before or within this call. That is no check.
        given = args[0] if args else kwargs.get("eval_dataset")
        if self._trainer.is_in_train and (given is None or given is self._trainer.eval_dataset):
            self._run.check(reports, logged)
        return logged

    def predict(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        with self._keeping_last_batch():
            return original(*args, **kwargs)

    def evaluation_loop(self, original: Any, dataloader: Any, *args: Any, **kwargs: Any) -> Any:
        prefix, predicts = kwargs.get("metric_key_prefix", "eval"), kwargs.get("description") == "Prediction"
        name = prefix.removeprefix("eval_")
        if not (self._validation.has_metrics(name) if predicts else self._reports is not None):
            return original(dataloader, *args, **kwargs)
        dataset = self._whole_dataset(dataloader)
        names = [name for _, name in self._options.columns]
        with (
            self._validation.begin(name, dataloader) as current,
            ColumnSource(dataloader, dataset, names, others=bool(self._options.batch_parameter)) as columns,
        ):
            reader = BatchReader(self._trainer, self._options, self._validation.metrics_of(name), dataset)
            scoring = _Scoring(current, self._options, reader, columns, is_optional=predicts)
            with overriding(self, "_scoring", scoring):
                output = original(dataloader, *args, **kwargs)
            if predicts and not scoring.has_labels:
                return output
            report = current.finish()
        if self._reports is not None and not predicts:
            self._reports.setdefault(name, report)
        output.metrics.update(self._validation.logged_values({prefix: report}, "{set}_{metric}"))
        return output

    def prediction_step(self, original: Any, model: Any, inputs: Any, prediction_loss_only: bool, **kwargs: Any) -> Any:
        if self._scoring is None:
            return original(model, inputs, prediction_loss_only, **kwargs)
        step = functools.partial(self._step, functools.partial(original, model, **kwargs))
        columns = self._scoring.columns.take(inputs)
        batch = dict(inputs)  # a custom `compute_loss` often pops the labels
        prediction, fields = self._scoring.reader.predict(step, model, inputs, columns, prediction_loss_only)
        self._scoring.add(fields, batch, columns)
        return (prediction[0], None, None) if prediction_loss_only else prediction

    def compute_loss(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        result = original(*args, **kwargs)
        if self._scoring is not None and isinstance(result, tuple):
            self._forward = Forward(result[0], result[1], kwargs.get("num_items_in_batch"))
        return result

    def _remove_unused_columns(self, original: Any, dataset: Any, *args: Any, **kwargs: Any) -> Any:
        """Note from which dataset a loader's was cut, since no public name of the Trainer says so."""
        stripped = original(dataset, *args, **kwargs)
        if stripped is not dataset:
            self._whole_datasets[stripped] = dataset
        return stripped

    def _step(self, run: Any, inputs: Any, loss_only: bool) -> tuple[Prediction, Forward]:
        """Run the original `prediction_step`, and return its prediction with the forward pass that it made."""
        if self._trainer.args.prediction_loss_only:  # Seq2SeqTrainer also looks there, and drops its tokens
            with overriding(self._trainer.args, "prediction_loss_only", False):
                return self._step(run, inputs, loss_only)
        prediction = run(inputs, loss_only)
        forward, self._forward = self._forward or Forward(prediction[0]), None
        return prediction, forward

    def _whole_dataset(self, loader: Any) -> Any:
        """Return a loader's dataset with all its columns."""
        dataset = getattr(LoaderInfo(loader).base, "dataset", None)
        return next((whole for stripped, whole in self._whole_datasets.items() if stripped is dataset), dataset)

    def _keeping_last_batch(self) -> contextlib.AbstractContextManager[None]:
        """Turn off `dataloader_drop_last`, which the Trainer applies to all loaders and only training can afford."""
        settings = self._trainer.args
        return overriding(settings, "dataloader_drop_last", settings.dataloader_drop_last and self._validation.partial)
