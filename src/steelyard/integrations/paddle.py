"""Steelyard in `paddle.Model`. A Paddle loop of your own needs only `Validation`."""

from __future__ import annotations

import inspect
import json
import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from steelyard.errors import InputError, require, warn
from steelyard.integrations import readings
from steelyard.integrations.evidence import ModelFacts, ObservedLoss
from steelyard.integrations.naming import TRAIN, named
from steelyard.integrations.patching import wrap_methods
from steelyard.integrations.reader import OutputReader
from steelyard.integrations.settings import check_direction, check_monitors
from steelyard.integrations.validation import Validation
from steelyard.utils import strict_json
from steelyard.utils.atomic import atomic_write

paddle = require("paddle", "paddle")
_Callback: Any = paddle.callbacks.Callback
_KIND_OF_LOSS = {
    "BCEWithLogitsLoss": readings.BINARY,
    "BCELoss": readings.BINARY_PROBABILITIES,
    "CrossEntropyLoss": readings.ONE_HOT,
    **dict.fromkeys(("L1Loss", "MSELoss", "SmoothL1Loss"), readings.VALUES),
}


def attach(model: Any, metrics: Any, *, fields: Callable[[Any, Any], Any] | None = None, **options: Any) -> Validation:
    """Make `model.fit` score its `eval_data` exactly, as `set/metric`, and stop early.

    `eval_data` may then be a dict of datasets or loaders by name. This takes the place of Paddle's own evaluation in
    `fit`; the other callbacks get the values in `on_eval_end`. `model.save` and `model.load` carry the stopper's state
    in a file beside Paddle's. `fields(outputs, labels)` gives the keywords of `Evaluator.update`, where `labels` is
    the list of a batch's items after the inputs; left out, the outputs are read as the model's loss reads them.
    Training batches are read in the same way for `train_metrics`. Other keywords are those of `Validation`.
    """
    adapter = _Adapter(Validation(metrics, **options), fields)
    adapter.set_model(model)
    wrap_methods(model, adapter, "fit", "train_batch", "save", "load")
    return adapter.validation


class _Adapter(_Callback):
    """A callback, with wrappers for four of the model's methods. Each wrapper takes the original method first."""

    def __init__(self, validation: Validation, fields: Callable[[Any, Any], Any] | None) -> None:
        super().__init__()
        self.validation, self._fields = validation, fields
        self._done: dict[str, Any] = {"epoch": 0, "batch": 0}  # Paddle counts from 0 in every `fit`
        self._sets: dict[str, Any] = {}
        self._callbacks: list[Any] = []
        self._eval_freq = 1
        self._train_loader: Any = None  # while `fit` runs, if its batches are scored
        self._train_reader = OutputReader()

    def fit(self, original: Any, *args: Any, **kwargs: Any) -> None:
        if self.validation.stopped:
            if paddle.distributed.get_rank() == 0:
                warn("this run has stopped early; to train on, call reset() on what attach returned")
            return
        call = inspect.signature(original).bind(*args, **kwargs)
        call.apply_defaults()
        given = call.arguments
        sets = {} if given["eval_data"] is None else named(given["eval_data"])
        self._sets = {name: _loader(data, given, trains=False) for name, data in sets.items()}
        self._eval_freq = given["eval_freq"]
        others = given["callbacks"] or []
        self._callbacks = list(others) if isinstance(others, list | tuple) else [others]
        self.validation.check_start(self._sets)
        check_monitors(self.validation, self._sets)
        _check_callbacks(self._callbacks, self.validation.directions(self._sets))
        if given["verbose"] and not any(isinstance(other, paddle.callbacks.ProgBarLogger) for other in self._callbacks):
            self._callbacks.insert(0, paddle.callbacks.ProgBarLogger(given["log_freq"], verbose=given["verbose"]))
        # A checkpoint written at an epoch's end must hold that epoch's check.
        savers = [other for other in self._callbacks if isinstance(other, paddle.callbacks.ModelCheckpoint)]
        callbacks = [_EpochEnd(self), *(other for other in self._callbacks if other not in savers), self, *savers]
        self.model.stop_training = False
        if self.validation.scores_training:
            given["train_data"] = self._train_loader = _loader(given["train_data"], given, trains=True)
        self._train_reader = OutputReader()
        try:
            original(**{**given, "eval_data": None, "callbacks": callbacks})
        finally:
            self._train_loader = None

    def train_batch(self, original: Any, inputs: Any, labels: Any = None, update: bool = True) -> Any:
        if self._train_loader is None:
            return original(inputs, labels, update)
        seen: list[Any] = []  # Paddle's callbacks never get the outputs
        hook = self.model.network.register_forward_post_hook(lambda layer, given, outputs: seen.append(outputs))
        try:
            result = original(inputs, labels, update)
        finally:
            hook.remove()
        if not seen:
            raise InputError("train_metrics need the network's outputs, which a static graph does not show")
        with paddle.no_grad():
            fields = self._read(self._train_reader, seen[0], list(labels or ()))
        self.validation.add_train_batch(fields, self._train_loader, batch=inputs)
        return result

    def save(self, original: Any, path: str, training: bool = True) -> None:
        original(path, training)
        if training and paddle.distributed.ParallelEnv().local_rank == 0:
            with atomic_write(_state_file(path)) as scratch:
                scratch.write_text(strict_json.dumps({**self.validation.state_dict(), "done": self._done}))

    def load(self, original: Any, path: str, skip_mismatch: bool = False, reset_optimizer: bool = False) -> Any:
        loaded = original(path, skip_mismatch, reset_optimizer)
        if _state_file(path).exists() and not reset_optimizer:
            state = json.loads(_state_file(path).read_text())
            self.validation.load_state_dict(state)
            self._done = state["done"]
        else:
            self.validation.reset()
            self._done = {"epoch": 0, "batch": 0}
        return loaded

    def on_train_batch_end(self, step: int, logs: Any = None) -> None:
        self._done["batch"] += 1
        values = {key: value[0] if isinstance(value, list) else value for key, value in logs.items()}
        if self.validation.after_batch(values, **self._done).stop:
            self.model.num_iters = 0  # the only way out of an epoch

    def end_epoch(self) -> dict[str, float]:
        """Check the epoch, and return the values of the training metrics that have been reported in it."""
        self._done["epoch"] += 1
        self.validation.after_epoch(**self._done)
        report = self.validation.pop_train_report()
        return {} if report is None else self.validation.logged_values({TRAIN: report})

    def on_train_end(self, logs: Any = None) -> None:
        self.validation.after_training(**self._done)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        if self._sets and (self._done["epoch"] - 1) % self._eval_freq == 0:
            self._evaluate()
        self.model.stop_training |= self.validation.should_stop()

    def _read(self, reader: OutputReader, outputs: Any, labels: list[Any]) -> Any:
        """Return the keywords of `Evaluator.update` for a batch. `paddle.Model` has no public name for its loss."""
        if self._fields is not None:
            return self._fields(outputs, labels)
        loss, target = self.model._loss, labels[0] if len(labels) == 1 else labels
        facts, arguments = (
            ModelFacts(kind=_KIND_OF_LOSS.get(type(loss).__name__)),
            {"outputs": outputs, "labels": labels},
        )
        return reader.read(
            outputs, target, facts, lambda: [ObservedLoss(loss(outputs, target))] if loss else [], arguments
        )

    def _evaluate(self) -> None:
        """Score and check all sets. `paddle.Model` has no public name for its inputs."""
        network, inputs, reader = self.model.network, len(self.model._inputs), OutputReader()

        def step(batch: Any) -> Any:
            items = paddle.utils.flatten(batch)
            return self._read(reader, network(*items[:inputs]), items[inputs:])

        network.eval()
        with paddle.no_grad():
            self.validation.run(self._sets, step, **self._done)
        reports = {name: self.validation.reports[name] for name in self._sets}
        values = self.validation.logged_values(reports)
        # The other callbacks see the whole evaluation as one batch.
        logs = {**values, "step": 0, "batch_size": sum(report.examples for report in reports.values())}
        for callback in self._callbacks:
            callback.on_eval_begin({"steps": 1, "metrics": list(values)})
            callback.on_eval_batch_begin(0, logs)
            callback.on_eval_batch_end(0, logs)
            callback.on_eval_end(logs)


class _EpochEnd(_Callback):
    """Ends the epoch before the other callbacks hear of it, so that their `logs` hold its training metrics."""

    def __init__(self, adapter: _Adapter) -> None:
        super().__init__()
        self._adapter = adapter
        self._values: dict[str, float] = {}
        self._logs: dict[str, Any] = {}

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self._values, self._logs = self._adapter.end_epoch(), logs
        logs.update(self._values)

    def _take_back(self, *args: Any) -> None:
        """Remove the values again, since Paddle has one dict for every epoch of every model."""
        for name in self._values:
            self._logs.pop(name, None)

    on_epoch_begin = on_train_end = _take_back


def _check_callbacks(callbacks: list[Any], directions: dict[str, bool | None]) -> None:
    """Refuse Paddle's own stopper or scheduler if it would never see its metric, or goes against it."""
    for callback in callbacks:
        if isinstance(callback, paddle.callbacks.EarlyStopping | paddle.callbacks.ReduceLROnPlateau):
            if callback.monitor not in directions and callback.monitor.rpartition("/")[0] not in directions:
                raise InputError(
                    f"{type(callback).__name__} watches {callback.monitor!r}, which no evaluation gives; pass one of"
                    f" {list(directions)} as monitor"
                )
            maximises = bool(callback.monitor_op(math.inf, 0))
            check_direction(
                type(callback).__name__,
                callback.monitor,
                maximises,
                remedy=f"pass mode={'min' if maximises else 'max'!r}",
                is_default=True,
                directions=directions,
            )


def _loader(data: Any, given: dict[str, Any], *, trains: bool) -> Any:
    """Return the loader that `fit` would build from these arguments, and would not show to a callback."""
    if not isinstance(data, paddle.io.Dataset):
        return data
    size = given["batch_size"]
    size = size if isinstance(size, int) else size[0 if trains else 1]
    options = {"shuffle": given["shuffle"], "drop_last": given["drop_last"]} if trains else {}
    sampler = paddle.io.DistributedBatchSampler(data, size, **options)
    return paddle.io.DataLoader(data, batch_sampler=sampler, num_workers=given["num_workers"])


def _state_file(path: str) -> Path:
    return Path(re.sub(r"\.pd(params|opt|model)$", "", str(path)) + ".steelyard.json")
