"""Steelyard in the transformers Trainer."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable
from typing import Any

from steelyard.analysis.report import Report
from steelyard.errors import InputError, require
from steelyard.integrations.naming import scalars
from steelyard.integrations.passes import Pass
from steelyard.integrations.samplers import Feed
from steelyard.integrations.validation import Validation

_Callback: Any = require("transformers", "transformers").TrainerCallback
_STATE_KEY = "steelyard"


def attach(
    trainer: Any, metrics: Any, *, fields: Callable[[Any, Any], Any] | None = None, **options: Any
) -> Validation:
    """Make a Trainer score each evaluation set exactly, as `eval_SET_METRIC`, and stop early.

    Sets are named by the keys of `eval_dataset`; a lone one is `eval`. Each rank measures its own batches, so logits
    are not gathered. `fields(logits, labels)` gives the keywords of `Evaluator.update`; left out, they follow from the
    model: classes, tokens, several labels, regression, or the next token. Other keywords are those of `Validation`.
    """
    if any(isinstance(callback, _Hooks) for callback in trainer.callback_handler.callbacks):
        raise InputError("Steelyard is already attached to this trainer; give all the metrics in one call")
    hooks = _Hooks(trainer, Validation(metrics, **options), fields or functools.partial(_by_model, trainer))
    # A callback sees neither the outputs nor the set's name, so these methods are wrapped, on this one trainer.
    for name in ("evaluate", "evaluation_loop", "prediction_step", "training_step", "get_batch_samples"):
        original = getattr(trainer, name)
        setattr(trainer, name, functools.wraps(original)(functools.partial(getattr(hooks, name), original)))
    trainer.add_callback(hooks)
    return hooks.validation


def _by_model(trainer: Any, logits: Any, labels: Any) -> dict[str, Any]:
    model = trainer.model
    config = getattr(model, "config", None)
    if isinstance(labels, tuple) or getattr(trainer.args, "predict_with_generate", False):
        raise InputError("this model's outputs can be read in several ways; pass fields=lambda logits, labels: {...}")
    logits = logits[0] if isinstance(logits, tuple) else logits  # hidden states and the like come after
    kind = getattr(config, "problem_type", None)
    if kind == "multi_label_classification":
        return {"logits": logits, "target": labels, "multilabel": True}
    if kind == "regression" or (kind is None and labels.is_floating_point() and logits.shape[1:] in ((), (1,))):
        return {"preds": logits.reshape(labels.shape), "target": labels}
    if logits.ndim == 3 and _generates(model) and not getattr(config, "is_encoder_decoder", False):
        return {"logits": logits[:, :-1], "target": labels[:, 1:]}
    return {"logits": logits, "target": labels}


def _generates(model: Any) -> bool:
    # PEFT's wrapper has a `generate` whatever it wraps, a token classifier too, but passes this question on.
    return bool(model.can_generate()) if hasattr(model, "can_generate") else hasattr(model, "generate")


class _Hooks(_Callback):
    def __init__(self, trainer: Any, validation: Validation, fields: Callable[[Any, Any], Any]) -> None:
        self.validation, self._trainer, self._fields = validation, trainer, fields
        self._pass: Pass | None = None
        self._reports: dict[str, Report] | None = None  # of the outermost `evaluate`, while one runs
        self._loss: Any = 0.0
        self._over = False

    def evaluate(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        if self._reports is not None:  # it calls itself for each set
            return original(*args, **kwargs)
        reports = self._reports = {}
        try:
            logged = original(*args, **kwargs)
        finally:
            self._reports = None
        # A callback may evaluate other data, such as the training set, before or within this call. That is no check.
        given = args[0] if args else kwargs.get("eval_dataset")
        own = self._trainer.eval_dataset
        if self._trainer.is_in_train and (given is None or given is own):
            names = {str(name) for name in own} if isinstance(own, dict) else {"eval"}
            if checked := {name: report for name, report in reports.items() if name in names}:
                self.validation._check(checked, logged, **self._moment())
                self._publish()
        return logged

    def evaluation_loop(self, original: Any, dataloader: Any, *args: Any, **kwargs: Any) -> Any:
        if self._reports is None or kwargs.get("description") == "Prediction":  # whose data need have no labels
            return original(dataloader, *args, **kwargs)
        prefix = kwargs.get("metric_key_prefix", "eval")
        name = prefix.removeprefix("eval_")
        with contextlib.closing(Feed(dataloader)) as feed, self.validation._begin(name, feed) as self._pass:
            try:
                output = original(dataloader, *args, **kwargs)
                report = self.validation._finish(self._pass)
            finally:
                self._pass = None
        self._reports.setdefault(name, report)
        output.metrics.update(scalars({prefix: report}, "{set}_{metric}"))
        return output

    def prediction_step(self, original: Any, model: Any, inputs: Any, prediction_loss_only: bool, **kwargs: Any) -> Any:
        if self._pass is None:
            return original(model, inputs, prediction_loss_only, **kwargs)
        loss, logits, labels = original(model, inputs, False, **kwargs)
        if labels is None:
            raise InputError(f"{self._pass.name}: the batch has no labels; check the data and label_names")
        self._pass.feed.next_batch()
        self._pass.update(self._fields(logits, labels))
        return (loss, None, None) if prediction_loss_only else (loss, logits, labels)

    def training_step(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        loss = original(*args, **kwargs)
        if self.validation._watches_training:
            self._loss = self._loss + loss  # each is already its share of the accumulated step
        return loss

    def get_batch_samples(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        # The Trainer looks at should_training_stop only after a step, which a run that had stopped must not take.
        return ([], None) if self._over else original(*args, **kwargs)

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if _STATE_KEY in state.stateful_callbacks:
            self.validation.load_state_dict(state.stateful_callbacks[_STATE_KEY])
        else:
            self.validation.reset()
        self._loss, self._over = 0.0, self.validation.stopped
        self._publish()

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if self.validation._watches_training:
            loss, self._loss = self._loss, 0.0
            self.validation.after_batch({"loss": loss}, **self._moment())
            if state.epoch == self._moment()["epoch"]:  # here, because a save by steps comes before on_epoch_end
                self.validation.after_epoch(**self._moment())
            self._publish()

    def _publish(self) -> None:
        # Not as an ExportableState: the Trainer restores those only on request, and by making new objects.
        self._trainer.state.stateful_callbacks[_STATE_KEY] = self.validation.state_dict()
        self._trainer.control.should_training_stop |= self.validation._ends_training()

    def _moment(self) -> dict[str, int]:
        state = self._trainer.state
        return {"epoch": math.floor(state.epoch or 0), "batch": state.global_step}
