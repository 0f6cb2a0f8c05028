"""Following a Trainer's run: its start, its training batches, its logs, its checkpoints and its stop."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Mapping
from typing import Any

import torch
import transformers

from steelyard.analysis.report import Report
from steelyard.errors import InputError
from steelyard.integrations.loggers import renaming_for_mlflow
from steelyard.integrations.naming import RUNNING, TRAIN
from steelyard.integrations.patching import overriding, wrap_methods
from steelyard.integrations.settings import check_direction, check_mode, check_monitors
from steelyard.integrations.transformers.batches import BatchReader
from steelyard.integrations.transformers.columns import Columns
from steelyard.integrations.transformers.forward import Forward
from steelyard.integrations.transformers.options import BatchOptions
from steelyard.integrations.transformers.packing import lengths_by_position, unpack
from steelyard.integrations.validation import Validation

_Callback: Any = transformers.TrainerCallback
_STATE_KEY = "steelyard"
_PATTERN = "{set}_{metric}"
_OWN_VALUES = ("loss", "runtime", "samples_per_second", "steps_per_second", "epoch")  # of a plain Trainer's evaluation


class TrainingRun(_Callback):
    """A callback, with wrappers for the Trainer's methods of training. Each wrapper takes the original method first.

    `train_reader` reads the training batches, if they are scored.
    """

    def __init__(
        self, trainer: Any, validation: Validation, options: BatchOptions, train_reader: BatchReader | None
    ) -> None:
        self.validation, self._trainer, self._options, self._reader = validation, trainer, options, train_reader
        self._loss: Any = 0.0
        self._in_step = self._epoch_is_open = self._stopped_before_start = False

    def install(self) -> None:
        wrap_methods(self._trainer, self, "training_step", "get_batch_samples", "log", "save_model")
        if self._reader is not None:
            wrap_methods(self._trainer, self, "compute_loss")
        self._trainer.add_callback(self)

    def check(self, reports: Mapping[str, Report], logged: Mapping[str, Any]) -> None:
        """Let the stopper and the checkpoints act on those of the reports that are of the Trainer's own sets."""
        if own := {name: report for name, report in reports.items() if name in self._sets()}:
            self.validation.check(own, logged, **self._timestamp())
            self._follow_up()

    def training_step(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        with overriding(self, "_in_step", True):
            loss = original(*args, **kwargs)
        if self.validation.watches_training:
            self._loss = self._loss + loss  # each is already its share of the accumulated step
        return loss

    def compute_loss(self, original: Any, model: Any, inputs: Any, return_outputs: bool = False, **kwargs: Any) -> Any:
        if not self._in_step:
            return original(model, inputs, return_outputs=return_outputs, **kwargs)
        batch = dict(inputs)  # a custom `compute_loss` often pops the labels
        result = original(model, inputs, return_outputs=True, **kwargs)
        if not isinstance(result, tuple):
            raise InputError("train_metrics need outputs; make compute_loss honour return_outputs=True")
        with torch.no_grad():
            self._add_batch(Forward(result[0], result[1], kwargs.get("num_items_in_batch")), batch)
        return result if return_outputs else result[0]

    def get_batch_samples(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        # The Trainer looks at should_training_stop only after a step, which a run that had stopped must not take.
        return ([], None) if self._stopped_before_start else original(*args, **kwargs)

    def log(self, original: Any, logs: dict[str, Any], *args: Any, **kwargs: Any) -> Any:
        if "loss" in logs and self.validation.scores_training:
            logs.update(self.validation.logged_values({RUNNING: self.validation.running()}, _PATTERN))
        rename = functools.partial(self.validation.for_mlflow, ascii_only=True)
        with renaming_for_mlflow(self._trainer.callback_handler.callbacks, "on_log", rename):
            return original(logs, *args, **kwargs)

    def save_model(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        """Bring the state up to date, since each checkpoint begins with this call on every rank."""
        if self._trainer.is_in_train:
            if self._trainer.control.should_save and kwargs.get("_internal_call"):  # a user may call it on one rank
                self.validation.synchronize()
                self._follow_up()
            self._store_state()
        return original(*args, **kwargs)

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        trainer, validation, sets = self._trainer, self.validation, self._sets()
        if _STATE_KEY in state.stateful_callbacks:
            validation.load_state_dict(state.stateful_callbacks[_STATE_KEY])
        else:
            validation.reset()
        scheduled = args.eval_strategy != "no" or any(map(_is_users, trainer.callback_handler.callbacks))
        validation.check_start(dict.fromkeys(sets), scheduled=scheduled)
        if _is_plain(trainer):
            check_monitors(validation, sets, _OWN_VALUES)
        pattern = f"eval_{_PATTERN}" if isinstance(trainer.eval_dataset, dict) else "eval_{metric}"
        _check_settings(trainer, validation.directions(sets, pattern))
        for name, dataset in sets.items() if scheduled else ():
            BatchReader(trainer, self._options, validation.metrics_of(name), dataset).check()
        if self._reader is not None:
            self._reader.check()
        self._loss, self._epoch_is_open, self._stopped_before_start = 0.0, False, validation.stopped
        self._follow_up()

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        loss, self._loss = self._loss, 0.0
        timestamp = self._timestamp()
        self.validation.after_batch(
            {"loss": loss} if self.validation.watches_training else None, **timestamp, defer=True
        )
        self._epoch_is_open = state.epoch != timestamp["epoch"]
        if not self._epoch_is_open:  # here, because a save by steps comes before on_epoch_end
            self.validation.after_epoch(**timestamp)
        self._follow_up()

    def on_epoch_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if self._epoch_is_open and not control.should_training_stop:  # a stream has run out
            self._epoch_is_open = False
            self.validation.after_epoch(epoch=math.ceil(state.epoch), batch=state.global_step)
            self._follow_up()

    def on_train_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self.validation.after_training(**self._timestamp())
        self._follow_up()
        self._store_state()

    def _add_batch(self, forward: Forward, batch: dict[str, Any]) -> None:
        """Add a microbatch to the training metrics. Its outputs and labels are as `prediction_step` gives them."""
        assert self._reader is not None
        trainer = self._trainer
        labels = tuple(batch.get(name) for name in trainer.label_names)
        if not labels or any(label is None for label in labels):
            raise InputError(f"{TRAIN}: the batch has no labels, only {', '.join(batch)}; check label_names")
        kept = forward.kept(getattr(getattr(trainer.model, "config", None), "keys_to_ignore_at_inference", ()))
        try:
            fields = self._reader.read(forward, kept, labels[0] if len(labels) == 1 else labels, batch, Columns([]))
        except KeyError as error:
            error.add_note(
                "A training batch has only the model's inputs; to read it in its own way, pass train_fields="
            )
            raise
        except InputError:
            if forward.loss.isfinite().all():
                raise
            return  # a loss that overflowed proves no reading, and a later one will
        lengths = lengths_by_position(batch)
        # More sequences than the batch size were packed in the dataset, whose rows are the examples.
        examples = unpack(fields, lengths if len(lengths) <= trainer.args.train_batch_size else [])
        for part in examples or [fields]:
            self.validation.add_train_batch(part, trainer.callback_handler.train_dataloader, batch=batch)

    def _follow_up(self) -> None:
        """Log a new report of the training metrics, and stop the Trainer if the stopper says so."""
        control = self._trainer.control
        if (report := self.validation.pop_train_report()) is not None:
            with overriding(control, "should_log", False):  # logging resets it, and the Trainer's own log may be due
                self._trainer.log(self.validation.logged_values({TRAIN: report}, _PATTERN))
        control.should_training_stop |= self.validation.should_stop()

    def _store_state(self) -> None:
        # Not as an ExportableState: the Trainer restores those only on request, and by making new objects.
        self._trainer.state.stateful_callbacks[_STATE_KEY] = self.validation.state_dict()

    def _sets(self) -> dict[str, Any]:
        """Return the Trainer's own validation sets by name."""
        own = self._trainer.eval_dataset
        if isinstance(own, dict):
            return {str(name): dataset for name, dataset in own.items()}
        return {} if own is None else {"eval": own}

    def _timestamp(self) -> dict[str, Any]:
        state = self._trainer.state
        return {"epoch": math.floor(state.epoch or 0), "batch": state.global_step}


def _check_settings(trainer: Any, directions: Mapping[str, bool | None]) -> None:
    """Refuse a `greater_is_better`, or a plateau scheduler's mode, that goes against `metric_for_best_model`."""
    name, maximises = trainer.args.metric_for_best_model, bool(trainer.args.greater_is_better)
    if name is None:
        return
    monitor = name if name.startswith("eval_") else f"eval_{name}"
    if monitor not in directions and _is_plain(trainer):
        _refuse_near_miss(name, directions)
    check_direction(
        "the Trainer",
        monitor,
        maximises,
        remedy=f"pass greater_is_better={not maximises} to TrainingArguments",
        is_default=maximises != name.endswith("loss"),
        directions=directions,
    )
    scheduler = getattr(trainer.lr_scheduler, "scheduler", trainer.lr_scheduler)  # Accelerate may have wrapped it
    if getattr(scheduler, "mode", None) in ("min", "max"):
        known = {monitor: maximises, **{key: higher for key, higher in directions.items() if higher is not None}}
        check_mode(type(scheduler).__name__, monitor, scheduler.mode, known, "lr_scheduler_kwargs={{'mode': {!r}}}")


def _refuse_near_miss(name: str, logged: Iterable[str]) -> None:
    """Refuse a `metric_for_best_model` that is one of the `logged` names in another spelling, or without its set.

    The Trainer would fail only after the first evaluation, and before it saves a checkpoint.
    """
    bare = name.removeprefix("eval_")
    meant = [
        own
        for own in (key.removeprefix("eval_") for key in logged)
        if own.replace("_", "") == bare.replace("_", "").lower() or (own.endswith(f"_{bare}") and bare != "loss")
    ]
    if meant:
        raise InputError(f"metric_for_best_model={name!r} is not logged; pass {' or '.join(map(repr, meant))}")


def _is_plain(trainer: Any) -> bool:
    """Return whether the Trainer runs no code of the user's that could add values to an evaluation."""
    is_stock = type(trainer) in (transformers.Trainer, transformers.Seq2SeqTrainer) and trainer.compute_metrics is None
    return is_stock and not any(map(_is_users, trainer.callback_handler.callbacks))


def _is_users(callback: Any) -> bool:
    """Return whether a callback is the user's own, which may start evaluations that the arguments do not schedule."""
    return type(callback).__module__.partition(".")[0] not in ("transformers", "steelyard")
