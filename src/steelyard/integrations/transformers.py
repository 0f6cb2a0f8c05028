"""Steelyard in the transformers Trainer."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any

from steelyard.analysis.report import Report
from steelyard.arrays import has_rows
from steelyard.errors import InputError, require
from steelyard.integrations.naming import logged_values
from steelyard.integrations.passes import ValidationPass
from steelyard.integrations.reader import ModelFacts, ObservedLoss, OutputReader
from steelyard.integrations.settings import check_direction, check_mode
from steelyard.integrations.validation import Validation

_Callback: Any = require("transformers", "transformers").TrainerCallback
_STATE_KEY = "steelyard"
_PASS_FIELDS = "pass fields=lambda logits, labels: {...}"
_WRAPPED = ("evaluate", "evaluation_loop", "prediction_step", "compute_loss", "training_step", "get_batch_samples")


def attach(
    trainer: Any, metrics: Any, *, fields: Callable[[Any, Any], Any] | None = None, **options: Any
) -> Validation:
    """Make a Trainer score each evaluation set exactly, as `eval_SET_METRIC`, and stop early.

    Sets are named by the keys of `eval_dataset`; a lone one is `eval`. Each rank measures its own batches, so logits
    are not gathered. `fields(logits, labels)` gives the keywords of `Evaluator.update`; left out, the outputs are read
    as the model's loss reads them: as classes, tokens, several labels, regression, or the next token. Other keywords
    are those of `Validation`.
    """
    if any(isinstance(callback, _Adapter) for callback in trainer.callback_handler.callbacks):
        raise InputError("Steelyard is already attached to this trainer; give all the metrics in one call")
    adapter = _Adapter(trainer, Validation(metrics, **options), fields)
    # A callback sees neither the outputs nor the set's name, so these methods are wrapped, on this one trainer.
    for name in _WRAPPED:
        original = getattr(trainer, name)
        setattr(trainer, name, functools.wraps(original)(functools.partial(getattr(adapter, name), original)))
    trainer.add_callback(adapter)
    return adapter.validation


def _model_facts(model: Any) -> ModelFacts:
    """Return what a transformers model says of itself. A plain module around one may do anything with its outputs."""
    if not hasattr(model, "can_generate"):  # PEFT's wrapper passes this on, and has a `generate` whatever it wraps
        return ModelFacts(getattr(model, "config", None))
    if model.config.is_encoder_decoder:
        return ModelFacts(model.config, is_causal=False)
    if model.can_generate():
        return ModelFacts(model.config, is_causal=True)
    # A language model of the user's own need not be able to generate. The method is bound to the model's class.
    kinds = getattr(model.can_generate.__self__, "__mro__", ())
    heads = [kind for kind in kinds if kind.__module__.startswith("transformers.models.") and "For" in kind.__name__]
    return ModelFacts(model.config, is_causal=False if heads else None)


def _losses(trainer: Any, loss: Any, outputs: Any, items: Any) -> list[ObservedLoss]:
    """Return the Trainer's loss, and the model's own if that is another. `items` is `num_items_in_batch`."""
    named = outputs if isinstance(outputs, Mapping) else {}
    count = 0.0 if items is None else float(items.flatten()[0] if has_rows(items) else items)
    divisors = (count, count / trainer.args.world_size)  # it may count the labels of all ranks
    losses = [] if loss is None else [ObservedLoss(loss, divisors, smoothing=trainer.args.label_smoothing_factor)]
    if (own := named.get("loss")) is not None:
        if own is not loss:
            losses.append(ObservedLoss(own, divisors))
        weight = getattr(getattr(trainer.model, "config", None), "router_aux_loss_coef", None)
        if weight and named.get("aux_loss") is not None:
            losses.insert(0, ObservedLoss(own, divisors, extra=weight * float(named["aux_loss"].mean())))
    return losses


def _logits(outputs: Any, kept: Any) -> Any:
    """Return the output named `logits`, or else the first with a row for each example among those the Trainer kept."""
    if isinstance(outputs, Mapping) and outputs.get("logits") is not None:
        return outputs["logits"]
    return next(filter(has_rows, kept), None) if isinstance(kept, tuple | list) else kept


def _check_settings(trainer: Any, directions: Mapping[str, bool | None]) -> None:
    """Refuse a `greater_is_better`, or a plateau scheduler's mode, that goes against `metric_for_best_model`."""
    name, maximises = trainer.args.metric_for_best_model, bool(trainer.args.greater_is_better)
    if name is None:
        return
    monitor = name if name.startswith("eval_") else f"eval_{name}"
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


def _is_users(callback: Any) -> bool:
    """Return whether a callback is the user's own, which may start evaluations that the arguments do not schedule."""
    return type(callback).__module__.partition(".")[0] not in ("transformers", "steelyard")


class _Adapter(_Callback):
    """A callback, with a wrapper for each of the Trainer's methods in `_WRAPPED` that takes the original first."""

    def __init__(self, trainer: Any, validation: Validation, fields: Callable[[Any, Any], Any] | None) -> None:
        self.validation, self._trainer, self._fields = validation, trainer, fields
        self._reader = OutputReader(_PASS_FIELDS)
        self._computed: tuple[Any, Any, Any] | None = None  # the batch's loss, outputs and num_items_in_batch
        self._pass: ValidationPass | None = None
        self._reports: dict[str, Report] | None = None  # of the outermost `evaluate`, while one runs
        self._loss: Any = 0.0
        self._stopped_before_start = False

    def evaluate(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        if self._reports is not None:  # it calls itself for each set
            return original(*args, **kwargs)
        reports = self._reports = {}
        # The Trainer has one `dataloader_drop_last` for training and evaluation, and only training can afford it.
        settings, drop_last = self._trainer.args, self._trainer.args.dataloader_drop_last
        settings.dataloader_drop_last = drop_last and self.validation.partial
        try:
            logged = original(*args, **kwargs)
        finally:
            self._reports, settings.dataloader_drop_last = None, drop_last
        # A callback may evaluate other data, such as the training set, before or within this call. That is no check.
        given = args[0] if args else kwargs.get("eval_dataset")
        own = self._trainer.eval_dataset
        if self._trainer.is_in_train and (given is None or given is own):
            names = {str(name) for name in own} if isinstance(own, dict) else {"eval"}
            if checked := {name: report for name, report in reports.items() if name in names}:
                self.validation.check(checked, logged, **self._timestamp())
                self._apply_decision()
        return logged

    def evaluation_loop(self, original: Any, dataloader: Any, *args: Any, **kwargs: Any) -> Any:
        if self._reports is None or kwargs.get("description") == "Prediction":  # whose data need have no labels
            return original(dataloader, *args, **kwargs)
        prefix = kwargs.get("metric_key_prefix", "eval")
        name = prefix.removeprefix("eval_")
        self._reader = OutputReader(_PASS_FIELDS)
        with self.validation.begin(name, dataloader) as self._pass:
            try:
                output = original(dataloader, *args, **kwargs)
                report = self._pass.finish()
            finally:
                self._pass = None
        self._reports.setdefault(name, report)
        output.metrics.update(logged_values({prefix: report}, "{set}_{metric}"))
        return output

    def prediction_step(self, original: Any, model: Any, inputs: Any, prediction_loss_only: bool, **kwargs: Any) -> Any:
        if self._pass is None:
            return original(model, inputs, prediction_loss_only, **kwargs)
        batch = dict(inputs)  # a custom `compute_loss` often pops the labels
        loss, logits, labels = original(model, inputs, False, **kwargs)
        computed, self._computed = self._computed or (loss, None, None), None
        if labels is None:
            raise InputError(f"{self._pass.name}: the batch has no labels; check the data and label_names")
        fields = self._fields(logits, labels) if self._fields else self._read(batch, logits, labels, computed)
        self._pass.add(batch, fields)
        return (loss, None, None) if prediction_loss_only else (loss, logits, labels)

    def compute_loss(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        result = original(*args, **kwargs)
        if self._pass is not None and isinstance(result, tuple):
            self._computed = (result[0], result[1], kwargs.get("num_items_in_batch"))
        return result

    def _read(self, batch: dict[str, Any], logits: Any, labels: Any, computed: tuple[Any, Any, Any]) -> dict[str, Any]:
        trainer = self._trainer
        if getattr(trainer.args, "predict_with_generate", False):
            raise InputError(f"generated tokens can be scored in several ways; {_PASS_FIELDS}")
        if sorted(trainer.label_names) == ["labels", "shift_labels"]:
            labels = labels[trainer.label_names.index("labels")]
        losses = functools.partial(_losses, trainer, *computed)
        return self._reader.read(_logits(computed[1], logits), labels, _model_facts(trainer.model), losses, batch)

    def training_step(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        loss = original(*args, **kwargs)
        if self.validation.watches_training:
            self._loss = self._loss + loss  # each is already its share of the accumulated step
        return loss

    def get_batch_samples(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        # The Trainer looks at should_training_stop only after a step, which a run that had stopped must not take.
        return ([], None) if self._stopped_before_start else original(*args, **kwargs)

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if _STATE_KEY in state.stateful_callbacks:
            self.validation.load_state_dict(state.stateful_callbacks[_STATE_KEY])
        else:
            self.validation.reset()
        own = self._trainer.eval_dataset
        names = [] if own is None else [str(name) for name in own] if isinstance(own, dict) else ["eval"]
        scheduled = args.eval_strategy != "no" or any(map(_is_users, self._trainer.callback_handler.callbacks))
        self.validation.check_start(dict.fromkeys(names), scheduled=scheduled)
        pattern = "eval_{set}_{metric}" if isinstance(own, dict) else "eval_{metric}"
        _check_settings(self._trainer, self.validation.directions(names, pattern))
        self._loss, self._stopped_before_start = 0.0, self.validation.stopped
        self._apply_decision()

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if self.validation.watches_training:
            loss, self._loss = self._loss, 0.0
            self.validation.after_batch({"loss": loss}, **self._timestamp())
            if state.epoch == self._timestamp()["epoch"]:  # here, because a save by steps comes before on_epoch_end
                self.validation.after_epoch(**self._timestamp())
            self._apply_decision()

    def _apply_decision(self) -> None:
        """Put the validation's state where the Trainer saves it, and stop the Trainer if the stopper says so."""
        # Not as an ExportableState: the Trainer restores those only on request, and by making new objects.
        self._trainer.state.stateful_callbacks[_STATE_KEY] = self.validation.state_dict()
        self._trainer.control.should_training_stop |= self.validation.should_stop()

    def _timestamp(self) -> dict[str, int]:
        state = self._trainer.state
        return {"epoch": math.floor(state.epoch or 0), "batch": state.global_step}
