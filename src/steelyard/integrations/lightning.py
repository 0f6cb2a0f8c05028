"""Steelyard in Lightning's Trainer."""

from __future__ import annotations

import contextlib
import importlib.util
import re
import sys
import warnings
from collections.abc import Callable, Mapping
from typing import Any

from steelyard.analysis.report import Report
from steelyard.errors import InputError, require
from steelyard.inputs.keywords import OUTPUTS
from steelyard.integrations.loaders import recording_indices
from steelyard.integrations.naming import TRAIN, logged_values, named, numbered
from steelyard.integrations.passes import ValidationPass
from steelyard.integrations.settings import check_mode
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
            f"validation_step or test_step returned {given}; return {{'logits': ..., 'target': ...}} from it, or pass"
            " Steelyard(..., fields=lambda outputs, batch: {...})"
        )
    return fields


class Steelyard(_Callback):
    """Scores every validation and test loader, logs `set/metric`, and stops the trainer.

    `validation_step` returns the keywords of `Evaluator.update`, such as `{"logits": ..., "target": ...}`; or
    `fields(outputs, batch)` makes them from what it does return. Sets are named by the keys of a dict of loaders;
    else `val`, or `val0`, `val1`, ..., and likewise `test`. `prog_bar` shows the values in the progress bar. Other
    keywords are those of `Validation`.
    """

    def __init__(
        self, metrics: Any, *, fields: Callable[[Any, Any], Any] = _returned, prog_bar: bool = False, **options: Any
    ) -> None:
        self.validation = Validation(metrics, **options)
        self._fields, self._prog_bar = fields, prog_bar
        self._recordings: dict[int, contextlib.ExitStack] = {}  # by the id of the loader
        self._passes: list[ValidationPass] = []
        self._reports: dict[str, Report] = {}
        self._last_step = 0
        self._sets_checked = self._multilabel = False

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

    def teardown(self, trainer: Any, pl_module: Any, stage: str) -> None:
        vars(trainer.strategy).pop("process_dataloader", None)
        while self._recordings:
            self._recordings.popitem()[1].close()

    def on_exception(self, trainer: Any, pl_module: Any, exception: BaseException) -> None:
        if self._passes:
            self._passes[0].abort(exception)
        self._passes = []
        self.teardown(trainer, pl_module, "")

    def on_train_start(self, trainer: Any, pl_module: Any) -> None:
        self._last_step = trainer.global_step
        if trainer.global_step == 0:
            self.validation.reset()
        self._check_settings(trainer)
        self._apply_decision(trainer)

    def on_train_batch_end(self, trainer: Any, pl_module: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        stopper = self.validation.stopper
        if stopper is None or not self.validation.watches_training:
            return
        values = dict(outputs) if isinstance(outputs, Mapping) else {}
        if "loss" in values and pl_module.automatic_optimization:
            values["loss"] = values["loss"] * trainer.accumulate_grad_batches  # Lightning has divided it
        if stopper.patience.counter == "batch":
            if trainer.global_step == self._last_step:  # gradients are still accumulating
                return
            self._last_step = trainer.global_step
            values = {**trainer.callback_metrics, **values}
        elif stopper.monitored.find(values) is None:
            return  # a value from self.log, which Lightning itself reduces over the epoch
        self.validation.after_batch(values, **_timestamp(trainer))
        self._apply_decision(trainer)

    def on_train_epoch_end(self, trainer: Any, pl_module: Any) -> None:
        if self.validation.watches_training:
            self.validation.after_epoch(trainer.callback_metrics, **_timestamp(trainer))
            self._apply_decision(trainer)

    def on_validation_start(self, trainer: Any, pl_module: Any) -> None:
        stage = "test" if trainer.testing else "val"
        sets = _sets(trainer, stage)
        if trainer.state.fn == "fit" and not trainer.sanity_checking and not self._sets_checked:
            self._check_settings(trainer)
        self._multilabel = _is_multilabel(pl_module)
        for stale in self._recordings.keys() - map(id, sets.values()):  # Lightning has reloaded its loaders
            self._recordings.pop(stale).close()
        limited = trainer.sanity_checking or _is_limited(trainer, stage)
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
        if self._multilabel and _has_label_columns(fields):
            fields = {"multilabel": True, **fields}
        current.add(batch, fields)

    def on_validation_epoch_end(self, trainer: Any, pl_module: Any) -> None:
        passes, self._passes = self._passes, []
        self._reports = {current.name: current.finish() for current in passes}
        for key, value in logged_values(self._reports).items():
            # The value is final and equal on all ranks, so Lightning's advice to reduce it again is wrong.
            warnings.filterwarnings("ignore", re.escape(f"It is recommended to use `self.log({key!r}"))
            pl_module.log(key, value, prog_bar=self._prog_bar, add_dataloader_idx=False)

    def on_validation_end(self, trainer: Any, pl_module: Any) -> None:
        if trainer.sanity_checking:
            self._check_monitors(trainer)
        elif trainer.state.fn == "fit":
            self.validation.check(self._reports, trainer.callback_metrics, **_timestamp(trainer))
            self._apply_decision(trainer)

    on_test_start = on_validation_start
    on_test_batch_end = on_validation_batch_end
    on_test_epoch_end = on_validation_epoch_end

    def _check_settings(self, trainer: Any) -> None:
        """Check the sets, and the mode of each callback and scheduler. Lightning may not have loaded the sets yet."""
        sets = None
        if trainer.val_dataloaders is not None:
            sets = _sets(trainer, "val")
        elif not trainer.enable_validation and trainer.limit_val_batches:
            sets = {}
        self._sets_checked = sets is not None
        self.validation.check_start(dict.fromkeys(sets) if sets and _is_limited(trainer, "val") else sets)
        directions = self.validation.directions(sets or ())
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


def _sets(trainer: Any, stage: str) -> dict[str, Any]:
    loaders = getattr(trainer, f"{stage}_dataloaders")
    return numbered(loaders, stage) if isinstance(loaders, list | tuple) else named(loaders, stage)


def _is_limited(trainer: Any, stage: str) -> bool:
    limit = getattr(trainer, f"limit_{stage}_batches")
    return not (isinstance(limit, float) and limit == 1)


def _is_multilabel(module: Any) -> bool:
    """Return whether the module's loss functions, or the config of a transformers model in it, say multilabel."""
    parts = list(module.modules())
    losses = {type(part).__name__ for part in parts if type(part).__name__.endswith("Loss")}
    if losses and losses <= {"BCELoss", "BCEWithLogitsLoss", "MultiLabelSoftMarginLoss"}:
        return True
    configs = (getattr(part, "config", None) for part in parts)
    return any(getattr(config, "problem_type", None) == "multi_label_classification" for config in configs)


def _has_label_columns(fields: Any) -> bool:
    """Return whether a batch has one output for each column of a 2-D target, with no mask to suggest sequences."""
    if not isinstance(fields, Mapping) or fields.get("mask") is not None:
        return False
    shape = tuple(getattr(fields.get("target"), "shape", ()))
    outputs = [fields[key] for key in ("preds", *OUTPUTS) if fields.get(key) is not None]
    alike = all(tuple(getattr(output, "shape", ())) == shape for output in outputs)
    return len(shape) == 2 and shape[1] > 1 and alike


def _timestamp(trainer: Any) -> dict[str, int]:
    """Return the numbers of completed epochs and optimizer steps."""
    progress = trainer.fit_loop.epoch_loop.batch_progress
    at_end = progress.is_last_batch or progress.current.ready >= trainer.num_training_batches
    return {"epoch": trainer.fit_loop.epoch_progress.current.started - 1 + at_end, "batch": trainer.global_step}
