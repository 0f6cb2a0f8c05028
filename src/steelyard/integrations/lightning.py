"""Steelyard in Lightning's Trainer."""

from __future__ import annotations

import contextlib
import functools
import importlib.util
import re
import sys
import warnings
from collections.abc import Callable, Mapping
from typing import Any

from steelyard.analysis.report import Report
from steelyard.errors import InputError, require
from steelyard.integrations.lightning_facts import (
    at_epoch_end,
    has_label_columns,
    is_limited,
    is_logging_step,
    is_multilabel,
    logging_step,
    sets_of,
    timestamp,
)
from steelyard.integrations.loaders import recording_indices
from steelyard.integrations.loggers import renaming_for_mlflow
from steelyard.integrations.naming import RUNNING, TRAIN
from steelyard.integrations.passes import ValidationPass
from steelyard.integrations.settings import check_mode
from steelyard.integrations.unreadable import ask_for_fields
from steelyard.integrations.validation import Validation

_PACKAGES = ("lightning.pytorch", "pytorch_lightning")


def _callback_classes() -> tuple[type, ...]:
    """Return the `Callback` of each package of Lightning that may be in use, since a trainer takes only its own."""
    names = [name for name in _PACKAGES if name in sys.modules]
    names = names or [name for name in _PACKAGES if importlib.util.find_spec(name.partition(".")[0])]
    return tuple(require(name, "lightning").Callback for name in names or _PACKAGES)


_Callback: Any = type("_Callback", _callback_classes(), {})


def _returned(outputs: Any, batch: Any) -> Any:
    fields = {key: value for key, value in outputs.items() if key != "loss"} if isinstance(outputs, Mapping) else {}
    if not fields:
        given = f"the keys {list(outputs)}" if isinstance(outputs, Mapping) else type(outputs).__name__
        raise InputError(
            f"validation_step or test_step returned {given}; return {{'logits': ..., 'target': ...}} from it."
            f" {ask_for_fields({'outputs': outputs, 'batch': batch})}"
        )
    return fields


def _returned_in_training(outputs: Any, batch: Any) -> Any:
    if not outputs.keys() - {"loss"}:
        raise InputError(
            "train_metrics needs the outputs, and training_step returned no more than the loss; return"
            " {'loss': loss, 'logits': ..., 'target': ...} from it"
        )
    return outputs


class Steelyard(_Callback):
    """Scores every validation and test loader, logs `set/metric`, and stops the trainer.

    `validation_step` returns the keywords of `Evaluator.update`, such as `{"logits": ..., "target": ...}`; or
    `fields(outputs, batch)` makes them from what it does return. Sets are named by the keys of a dict of loaders;
    else `val`, or `val0`, `val1`, ..., and likewise `test`. With `train_metrics`, `training_step` returns those
    keywords beside its `loss`, or `train_fields` makes them. `prog_bar` shows the values in the progress bar. Other
    keywords are those of `Validation`.
    """

    def __init__(
        self,
        metrics: Any,
        *,
        fields: Callable[[Any, Any], Any] = _returned,
        train_fields: Callable[[Any, Any], Any] = _returned_in_training,
        prog_bar: bool = False,
        **options: Any,
    ) -> None:
        self.validation = Validation(metrics, **options)
        self._fields, self._train_fields, self._prog_bar = fields, train_fields, prog_bar
        self._renaming = contextlib.ExitStack()
        self._recordings: dict[int, contextlib.ExitStack] = {}  # by the id of the loader
        self._passes: list[ValidationPass] = []
        self._reports: dict[str, Report] = {}
        self._last_step = 0
        self._sets_checked = self._multilabel = self._failed = self._epoch_ended = False
        self._returns_value = False  # whether `training_step` has returned the value that the stopper watches
        self._awaits_value = False  # whether the epoch has ended but for the check of a value from `self.log`

    def state_dict(self) -> dict[str, Any]:
        return self.validation.state_dict()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.validation.load_state_dict(state_dict)

    def setup(self, trainer: Any, pl_module: Any, stage: str) -> None:
        # Lightning starts to iterate a loader before it calls any callback, but shows it to the strategy first.
        process = trainer.strategy.process_dataloader

        def record(loader: Any) -> Any:
            if not trainer.training and not trainer.predicting and id(loader) not in self._recordings:
                self._recordings[id(loader)] = contextlib.ExitStack()
                self._recordings[id(loader)].enter_context(recording_indices(loader))
            return process(loader)

        trainer.strategy.process_dataloader = record
        rename = functools.partial(self.validation.for_mlflow, ascii_only=True)
        self._renaming, self._failed = renaming_for_mlflow(trainer.loggers, "log_metrics", rename), False

    def teardown(self, trainer: Any, pl_module: Any, stage: str) -> None:
        vars(trainer.strategy).pop("process_dataloader", None)
        self._renaming.close()
        while self._recordings:
            self._recordings.popitem()[1].close()

    def on_exception(self, trainer: Any, pl_module: Any, exception: BaseException) -> None:
        if self._passes:
            self._passes[0].abort(exception)
        self._passes, self._failed = [], True
        self.teardown(trainer, pl_module, "")

    def on_save_checkpoint(self, trainer: Any, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        # Lightning asks every rank for a checkpoint, and writes the first rank's. After an error, others may not come.
        is_saved = self.state_key in checkpoint.get("callbacks", ())
        if is_saved and not self._failed and not self.validation.is_synchronized:
            self.validation.synchronize()
            checkpoint["callbacks"][self.state_key] = self.state_dict()

    def on_train_start(self, trainer: Any, pl_module: Any) -> None:
        self._last_step, self._multilabel = trainer.global_step, is_multilabel(pl_module)
        if trainer.global_step == 0:
            self.validation.reset()
        self._epoch_ended, self._awaits_value = trainer.global_step > 0 and at_epoch_end(trainer), False
        self._check_settings(trainer)
        self._apply_decision(trainer)

    def on_train_batch_end(self, trainer: Any, pl_module: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        validation, outputs = self.validation, outputs if isinstance(outputs, Mapping) else {}
        stepped, self._last_step = trainer.global_step != self._last_step, trainer.global_step  # or else it accumulates
        if validation.scores_training and (outputs or not pl_module.automatic_optimization):  # None skips a batch
            fields = self._with_layout(self._train_fields(outputs, batch))
            validation.add_train_batch(fields, trainer.train_dataloader, batch=batch)
        self._end_batch(trainer, dict(outputs), stepped)
        scores: dict[str, Mapping[str, Any]] = {}
        if (report := validation.pop_train_report()) is not None:
            scores[TRAIN] = report
        elif validation.scores_training and stepped and is_logging_step(trainer):
            scores[RUNNING] = validation.running()
        if scores:
            pl_module.log_dict(self._log_now(trainer, scores), prog_bar=self._prog_bar, logger=False)
        self._apply_decision(trainer)

    def on_train_epoch_end(self, trainer: Any, pl_module: Any) -> None:
        if at_epoch_end(trainer):
            if not self._epoch_ended or self._awaits_value:
                self.validation.after_epoch(trainer.callback_metrics, **timestamp(trainer))
        elif self.validation.train_every is None:
            self.validation.after_training(**timestamp(trainer))
        if (report := self.validation.pop_train_report()) is not None:
            self._log_at_epoch_end(pl_module, {TRAIN: report})
        self._apply_decision(trainer)

    def on_train_end(self, trainer: Any, pl_module: Any) -> None:
        if self.validation.train_every is not None:
            self.validation.after_training(**timestamp(trainer))
        if (report := self.validation.pop_train_report()) is not None:
            self._log_now(trainer, {TRAIN: report})

    def on_validation_start(self, trainer: Any, pl_module: Any) -> None:
        stage = "test" if trainer.testing else "val"
        sets = sets_of(trainer, stage)
        if trainer.state.fn == "fit" and not trainer.sanity_checking and not self._sets_checked:
            self._check_settings(trainer)
        self._multilabel = is_multilabel(pl_module)
        for stale in self._recordings.keys() - map(id, sets.values()):  # Lightning has reloaded its loaders
            self._recordings.pop(stale).close()
        limited = trainer.sanity_checking or is_limited(trainer, stage)
        self._passes = [
            self.validation.begin(name, loader if id(loader) in self._recordings else None, limited=limited)
            for name, loader in sets.items()
        ]

    def on_validation_batch_end(
        self, trainer: Any, pl_module: Any, outputs: Any, batch: Any, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        if dataloader_idx >= len(self._passes):
            raise InputError("these loaders are nested, so their sets have no names; pass one flat dict or list")
        current = self._passes[dataloader_idx]
        fields = outputs if current.has_heads and self._fields is _returned else self._fields(outputs, batch)
        current.add(batch, self._with_layout(fields))

    def on_validation_epoch_end(self, trainer: Any, pl_module: Any) -> None:
        passes, self._passes = self._passes, []
        self._reports = {current.name: current.finish() for current in passes}
        self._log_at_epoch_end(pl_module, self._reports)

    def on_validation_end(self, trainer: Any, pl_module: Any) -> None:
        if trainer.sanity_checking:
            self._check_monitors(trainer)
        elif trainer.state.fn == "fit":
            self.validation.check(self._reports, trainer.callback_metrics, **timestamp(trainer))
            self._apply_decision(trainer)

    on_test_start = on_validation_start
    on_test_batch_end = on_validation_batch_end
    on_test_epoch_end = on_validation_epoch_end

    def _end_batch(self, trainer: Any, values: dict[str, Any], stepped: bool) -> None:
        """Call `after_batch` after an optimizer step, and for each batch that has a value for the epoch's mean."""
        validation, stopper = self.validation, self.validation.stopper
        if stopper is not None and validation.watches_training:
            if "loss" in values and trainer.lightning_module.automatic_optimization:
                values["loss"] = values["loss"] * trainer.accumulate_grad_batches  # Lightning has divided it
            if self._watches_epoch_value():  # if it is not among these, it comes from self.log at the epoch's end
                stepped = stopper.monitored.find(values) is not None
                self._returns_value |= stepped
            else:
                values = {**trainer.callback_metrics, **values}
        if stepped:
            validation.after_batch(values, **timestamp(trainer), defer=True)
        # Resumed from a checkpoint of the last batch, Lightning skips on_train_epoch_end. So the epoch ends before it.
        self._epoch_ended = at_epoch_end(trainer)
        self._awaits_value = self._epoch_ended and self._watches_epoch_value() and not self._returns_value
        if self._epoch_ended:
            validation.after_epoch(**timestamp(trainer), defer=True)

    def _watches_epoch_value(self) -> bool:
        """Return whether the stopper watches a training value that is no metric, and checks it once an epoch."""
        validation, stopper = self.validation, self.validation.stopper
        by_batch = validation.train_every is not None or (stopper is not None and stopper.patience.counter == "batch")
        return validation.watches_training and not by_batch

    def _with_layout(self, fields: Any) -> Any:
        return {"multilabel": True, **fields} if self._multilabel and has_label_columns(fields) else fields

    def _log_at_epoch_end(self, pl_module: Any, reports: Mapping[str, Report]) -> None:
        for key, value in self.validation.logged_values(reports).items():
            # The value is final and equal on all ranks, so Lightning's advice to reduce it again is wrong.
            warnings.filterwarnings("ignore", re.escape(f"It is recommended to use `self.log({key!r}"))
            pl_module.log(key, value, prog_bar=self._prog_bar, add_dataloader_idx=False)

    def _log_now(self, trainer: Any, scores: Mapping[str, Mapping[str, Any]]) -> dict[str, float]:
        """Log at this step, and return the values. `self.log` would wait for a logging step, and repeat at each."""
        values = self.validation.logged_values(scores)
        for logger in trainer.loggers:
            logger.log_metrics({**values, "epoch": trainer.current_epoch}, step=logging_step(trainer))
        return values

    def _check_settings(self, trainer: Any) -> None:
        """Check the sets, and the mode of each callback and scheduler. Lightning may not have loaded the sets yet."""
        sets = None
        if trainer.val_dataloaders is not None:
            sets = sets_of(trainer, "val")
        elif not trainer.enable_validation and trainer.limit_val_batches:
            sets = {}
        self._sets_checked = sets is not None
        self.validation.check_start(dict.fromkeys(sets) if sets and is_limited(trainer, "val") else sets)
        names = [*(sets or ()), *([TRAIN] if self.validation.scores_training else [])]
        directions = self.validation.directions(names)
        watchers = [(callback, getattr(callback, "monitor", None)) for callback in trainer.callbacks]
        watchers += [(config.scheduler, config.monitor) for config in trainer.lr_scheduler_configs]
        for watcher, monitor in watchers:
            if isinstance(monitor, str) and getattr(watcher, "mode", None) in ("min", "max"):
                if sets is None:
                    with contextlib.suppress(InputError):  # the monitor need not begin with the name of a set
                        directions = self.validation.directions([monitor.partition("/")[0]])
                check_mode(type(watcher).__name__, monitor, watcher.mode, directions)

    def _check_monitors(self, trainer: Any) -> None:
        """Refuse a monitor of one of our metrics on a set that does not exist, before an epoch is spent."""
        for monitor in self.validation.monitors:
            if monitor.label != TRAIN and any(monitor.name in report for report in self._reports.values()):
                monitor.read({**trainer.callback_metrics, **self._reports})

    def _apply_decision(self, trainer: Any) -> None:
        trainer.should_stop |= self.validation.should_stop()
