"""Steelyard in Composer's Trainer."""

from __future__ import annotations

import inspect
import traceback
from collections.abc import Callable, Mapping
from typing import Any

from steelyard.analysis.report import Report
from steelyard.arrays import is_array
from steelyard.errors import InputError, MissingExtra
from steelyard.integrations.evidence import ModelFacts, ObservedLoss
from steelyard.integrations.loggers import renaming_for_mlflow
from steelyard.integrations.naming import RUNNING, TRAIN
from steelyard.integrations.passes import ValidationPass
from steelyard.integrations.reader import OutputReader
from steelyard.integrations.settings import check_direction, check_monitors
from steelyard.integrations.unreadable import ask_for_fields
from steelyard.integrations.validation import Validation

try:
    import torch
    from composer import Callback
    from composer.callbacks import EarlyStopper, ThresholdStopper
except ModuleNotFoundError as error:  # it pins an older torch, so no extra can bring it
    raise MissingExtra(f"this needs {error.name}, which is not installed; run: pip install mosaicml") from error


class Steelyard(Callback):
    """Scores every evaluator, logs `metrics/LABEL/METRIC`, and stops the trainer.

    `fields(outputs, batch)` gives the keywords of `Evaluator.update`. Left out, the outputs are read as the model's
    loss reads them, and the target is a pair's second item or a `HuggingFaceModel`'s labels. The stopper may also watch
    one of the model's own metrics, or on `"train"` its `loss`. For `train_metrics`, the outputs of `forward` are read
    in the same way, or by `train_fields`. Other keywords are those of `Validation`.
    """

    def __init__(
        self,
        metrics: Any,
        *,
        fields: Callable[[Any, Any], Any] | None = None,
        train_fields: Callable[[Any, Any], Any] | None = None,
        **options: Any,
    ) -> None:
        self.validation = Validation(metrics, **options)
        self._fields, self._reader = fields, OutputReader()
        self._train_fields, self._train_reader = train_fields or fields, OutputReader()
        self._pass: ValidationPass | None = None
        self._reports: dict[str, Report] = {}
        self._fitting = False
        self._microbatch_size: Any = None
        self._batch_has_begun = self._batch_is_scored = False

    def state_dict(self) -> dict[str, Any]:
        if not self.validation.is_synchronized and _is_saving_checkpoint():
            self.validation.synchronize()
        return self.validation.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.validation.load_state_dict(state)

    def fit_start(self, state: Any, logger: Any) -> None:
        self._fitting = True
        if state.timestamp.batch == 0:
            self.validation.reset()
        self.validation.check_start({one.label: _unlimited_loader(one) for one in state.evaluators})
        own = [name for metrics in state.eval_metrics.values() for name in metrics]
        check_monitors(self.validation, [one.label for one in state.evaluators], own)
        _check_stoppers(state)
        self._apply_decision(state)

    def fit_end(self, state: Any, logger: Any) -> None:
        self._fitting = False
        self.validation.after_training(**_timestamp(state))
        self._log_train_report(logger)

    def batch_start(self, state: Any, logger: Any) -> None:
        self._batch_has_begun = self._batch_is_scored = False

    def before_train_batch(self, state: Any, logger: Any) -> None:
        # Composer runs a batch again if memory runs out, and so may an optimizer. The first complete run counts.
        if not self._batch_has_begun:
            self.validation.start_train_batch()
        elif not self._batch_is_scored:
            self.validation.restart_train_batch()
        self._batch_has_begun = True

    def after_loss(self, state: Any, logger: Any) -> None:
        if self.validation.scores_training and not self._batch_is_scored:
            with torch.no_grad():
                fields = self._read(state, self._train_fields, self._train_reader)
                self.validation.add_train_batch(fields, state.train_dataloader, batch=state.batch)

    def after_train_batch(self, state: Any, logger: Any) -> None:
        self._batch_is_scored = True

    def batch_end(self, state: Any, logger: Any) -> None:
        values = {}
        if self.validation.watches_training:
            values = {**state.total_loss_dict, **self._own_metrics(state.train_metrics)}
        self.validation.after_batch({"loss": values.get("loss/train/total"), **values}, **_timestamp(state), defer=True)
        if self.validation.scores_training:
            self._log(logger, {RUNNING: self.validation.running()})
        self._log_train_report(logger)
        self._apply_decision(state)

    def epoch_end(self, state: Any, logger: Any) -> None:
        self.validation.after_epoch(**_timestamp(state))
        self._log_train_report(logger)
        self._apply_decision(state)

    def eval_before_all(self, state: Any, logger: Any) -> None:
        self._reports = {}

    def eval_start(self, state: Any, logger: Any) -> None:
        loader, limit = state.dataloader, state.dataloader_len
        whole = limit is None or (hasattr(loader, "__len__") and int(limit) >= len(loader))
        self._pass = self.validation.begin(state.dataloader_label, loader, limited=not whole)
        self._reader = OutputReader()

    def eval_batch_start(self, state: Any, logger: Any) -> None:
        if self._pass is not None:
            self._pass.start_batch(state.batch)
            self._microbatch_size = _microbatch_size(state)

    def eval_after_forward(self, state: Any, logger: Any) -> None:
        if self._pass is None:
            return
        if self._microbatch_size != _microbatch_size(state):  # out of memory: the batch starts over in smaller parts
            self._microbatch_size = _microbatch_size(state)
            self._pass.restart_batch()
        try:
            self._pass.add_microbatch(self._read(state, self._fields, self._reader))
        except BaseException as error:
            if not _will_retry(state, error):
                self._pass.abort(error)
            raise

    def eval_end(self, state: Any, logger: Any) -> None:
        current, self._pass = self._pass, None
        if current is not None:
            self._reports[current.name] = current.finish()
            self._log(logger, {current.name: self._reports[current.name]})

    def eval_after_all(self, state: Any, logger: Any) -> None:
        not_due = {evaluator.label for evaluator in state.evaluators} - set(self._reports)  # each has its own interval
        if self._fitting and not any(monitor.label in not_due for monitor in self.validation.monitors):
            own = {
                f"{label}/{name}" if len(self._reports) > 1 else name: value
                for label in self._reports
                for name, value in self._own_metrics(state.eval_metrics.get(label)).items()
            }
            self.validation.check(self._reports, own, **_timestamp(state))
            self._apply_decision(state)

    def _log(self, logger: Any, scores: Mapping[str, Mapping[str, Any]]) -> None:
        with renaming_for_mlflow(logger.destinations, "log_metrics", self.validation.for_mlflow):
            logger.log_metrics(self.validation.logged_values(scores, "metrics/{set}/{metric}"))

    def _log_train_report(self, logger: Any) -> None:
        if (report := self.validation.pop_train_report()) is not None:
            self._log(logger, {TRAIN: report})

    def _read(self, state: Any, fields: Callable[[Any, Any], Any] | None, reader: OutputReader) -> Any:
        if fields is not None:
            return fields(state.outputs, state.batch)
        model = getattr(state.model, "module", state.model)
        arguments = {"outputs": state.outputs, "batch": state.batch}
        if isinstance(state.batch, list | tuple) and len(state.batch) == 2:
            return reader.read(state.outputs, state.batch[1], ModelFacts(), lambda: _losses(model, state), arguments)
        facts = ModelFacts(getattr(model, "config", None))
        if _has_entry(state.outputs, "logits") and _has_entry(state.batch, "labels"):
            logits, labels = state.outputs["logits"], state.batch["labels"]
            return reader.read(logits, labels, facts, lambda: _losses(model, state), arguments, state.batch)
        if getattr(model, "labels", None) is None:
            raise InputError(f"cannot tell the target in this batch. {ask_for_fields(arguments)}")
        # With use_logits=True, a HuggingFaceModel takes the labels out of the batch, shifts them, and gives no loss.
        return reader.read(state.outputs, model.labels, facts, list, arguments)

    def _own_metrics(self, metrics: Mapping[str, Any] | None) -> dict[str, Any]:
        """Return the model's own metrics. Those that nothing watches are None, so that an error can list them."""
        wanted = {monitor.name for monitor in self.validation.monitors}
        return {name: metric.compute() if name in wanted else None for name, metric in (metrics or {}).items()}

    def _apply_decision(self, state: Any) -> None:
        if self.validation.should_stop():
            state.stop_training()


def _is_saving_checkpoint() -> bool:
    """Return whether the caller is Composer's code for checkpoints, which every rank runs, and which saves rank 0's.

    The ranks must exchange before such a checkpoint, but must not when a user asks one rank alone for its state. Only
    the call stack tells the two apart: `Trainer.save_checkpoint` fires no event and leaves no mark in the state, and
    the event `BATCH_CHECKPOINT` fires after every batch, whether or not anything is saved.
    """
    callers = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(inspect.currentframe()))
    return any(name.startswith(("composer.utils.checkpoint", "composer.checkpoint.")) for name in callers)


def _has_entry(values: Any, key: str) -> bool:
    return isinstance(values, Mapping) and values.get(key) is not None


def _will_retry(state: Any, error: BaseException) -> bool:
    """Return whether Composer catches this error, and has all ranks run the batch again in smaller microbatches."""
    is_automatic = any(one.auto_microbatching for one in state.evaluators if one.label == state.dataloader_label)
    return is_automatic and isinstance(error, RuntimeError) and "out of memory" in str(error)


def _losses(model: Any, state: Any) -> list[ObservedLoss]:
    try:
        loss = model.loss(state.outputs, state.batch)
    except Exception:  # it was written for the outputs of `forward`, and those of `eval_forward` may be anything
        return []
    return [ObservedLoss(loss)] if is_array(loss) else []


def _unlimited_loader(evaluator: Any) -> Any:
    return evaluator.dataloader.dataloader if evaluator.subset_num_batches in (None, -1) else None


def _check_stoppers(state: Any) -> None:
    """Refuse one of Composer's own stoppers that goes against its metric. They watch only the model's metrics."""
    for stopper in state.callbacks:
        if isinstance(stopper, EarlyStopper | ThresholdStopper) and stopper.comp_func in (torch.greater, torch.less):
            label, monitor, maximises = stopper.dataloader_label, stopper.monitor, stopper.comp_func is torch.greater
            metrics = state.train_metrics if label == "train" else state.eval_metrics.get(label)
            higher = getattr((metrics or {}).get(monitor), "higher_is_better", None)
            check_direction(
                f"Composer's {type(stopper).__name__}",
                monitor,
                maximises,
                remedy=f"pass comp={'less' if maximises else 'greater'!r}",
                is_default=maximises != any(word in monitor.lower() for word in ("loss", "error", "perplexity")),
                directions={} if higher is None else {monitor: higher},
            )


def _microbatch_size(state: Any) -> Any:
    return [evaluator.device_eval_microbatch_size for evaluator in state.evaluators]


def _timestamp(state: Any) -> dict[str, Any]:
    return {"epoch": int(state.timestamp.epoch), "batch": int(state.timestamp.batch)}
