"""The ways in which a model's outputs can be read against its labels, each with the loss that it implies."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from steelyard.arrays import Array, framework_of, to_numpy
from steelyard.inputs.batch import same_layout

IGNORED = -100
_VOID = 255  # the usual label of pixels that do not count
PADDING = "padding"  # where the attention mask is 0
CLASSES, CLASSES_FIRST, PROBABILITIES = "classes", "classes on axis 1", "class probabilities"
NEXT_TOKEN, SHIFT_LABELS, ONE_HOT = "the next token", "shift_labels", "one-hot classes"
VALUES, BINARY, BINARY_PROBABILITIES = "regression", "binary logits", "binary probabilities"


@dataclass(frozen=True)
class OutputReading:
    """One reading of a batch. The arrays stay in their own framework, and on their own device.

    `keyword` is the one under which `Evaluator.update` takes the outputs. `padding` names the positions that `mask`
    leaves out, where that is a matter of choice. A reading `is_adapted` if the outputs had to be cut or resized to fit
    the labels, which shapes alone cannot justify.
    """

    kind: str
    keyword: str
    outputs: Any
    target: Any
    padding: str = ""
    mask: Any = None
    is_adapted: bool = False

    @property
    def name(self) -> str:
        return f"{self.kind} without {self.padding}" if self.padding else self.kind

    def fields(self, multilabel: bool | None) -> dict[str, Any]:
        """Return the keywords of `Evaluator.update`. `multilabel` says what the columns of binary outputs are."""
        fields = {self.keyword: self.outputs, "target": self.target}
        if self.mask is not None:
            fields["mask"] = self.mask
        if self.kind == CLASSES_FIRST:
            fields["class_axis"] = 1
        if self.target.ndim == 2 and self.kind != VALUES:
            is_binary_kind = self.kind in (BINARY, BINARY_PROBABILITIES)
            fields["multilabel"] = multilabel if is_binary_kind else False
        return fields

    @property
    def ignores_a_class(self) -> bool:
        return self.padding not in ("", PADDING)

    def has_labels(self) -> bool:
        counted = self.target != IGNORED
        return bool((counted if self.mask is None else counted & self.mask).any())

    def masks_a_label(self) -> bool:
        return self.mask is not None and bool((~self.mask & (self.target != IGNORED)).any())

    def loss(self, smoothing: float = 0.0) -> tuple[float, int]:
        """Return the sum of the usual loss for this reading, and the number of terms in it."""
        targets = to_numpy(self.target)
        if self.kind in (VALUES, BINARY, BINARY_PROBABILITIES):
            terms = self._elementwise_terms(to_numpy(self.outputs).astype(np.float64), targets.astype(np.float64))
            return float(terms.sum()), terms.size
        outputs = self.outputs.moveaxis(1, -1) if self.kind == CLASSES_FIRST else self.outputs
        counted = (targets >= 0) & (targets < outputs.shape[-1])
        if self.mask is not None:
            counted &= to_numpy(self.mask)
        step = 1 if outputs.ndim > 2 else len(targets)  # one example at a time, as a vocabulary's logits are large
        blocks = [slice(start, start + step) for start in range(0, len(targets), step)]
        total = sum(self._cross_entropy(outputs[rows], targets[rows], counted[rows], smoothing) for rows in blocks)
        return total, int(counted.sum())

    def _elementwise_terms(self, values: Array, target: Array) -> Array:
        if self.kind == VALUES:
            return np.asarray((values - target) ** 2)
        if self.kind == BINARY:
            return np.asarray(np.logaddexp(0, values) - target * values)
        with np.errstate(divide="ignore"):  # torch and Paddle cut these logarithms off at -100
            logs = np.maximum(np.log([values, 1 - values]), -100)
        return np.asarray(-target * logs[0] - (1 - target) * logs[1])

    def _cross_entropy(self, outputs: Any, target: Array, counted: Array, smoothing: float) -> float:
        """Return the sum of the cross-entropies, computed on the outputs' device with what torch and Paddle share."""
        if not counted.any():
            return 0.0
        places = np.flatnonzero(counted)
        scores = outputs.reshape((-1, outputs.shape[-1]))[places]
        scores = scores.astype("float32") if hasattr(scores, "astype") else scores.float()
        logs = scores.log() if self.keyword == "probs" else scores - scores.logsumexp(-1, keepdim=True)
        total = -float(logs[np.arange(len(places)), target.ravel()[places].astype(np.int64)].sum())
        return (1 - smoothing) * total - smoothing * float(logs.mean(-1).sum()) if smoothing else total


def possible_readings(
    outputs: Any,
    labels: Any,
    inputs: Mapping[str, Any],
    *,
    padding_id: int = 0,
    void: int | None = None,
    one_hot: bool = False,
) -> list[OutputReading]:
    """Return every reading that the shapes allow.

    `inputs` are the model's keywords, if the trainer shows them. `void` is the label of pixels that do not count, if
    the model names one. Labels are searched for one-hot rows if `one_hot`.
    """
    shape, given = tuple(labels.shape), tuple(outputs.shape)
    if same_layout(given or (1,), shape):  # `squeeze` leaves no axis in a batch of one
        shape = shape[:1] if same_layout(shape, shape[:1]) else shape
        values, labels = _shaped(outputs, shape), _shaped(labels, shape)
        readings = [
            OutputReading(VALUES, "preds", values, labels),
            OutputReading(BINARY, "logits", values, labels),
            OutputReading(BINARY_PROBABILITIES, "probs", values, labels),
        ]
        if len(shape) == 2 and one_hot and is_one_hot(to_numpy(labels)):
            readings.append(OutputReading(ONE_HOT, "logits", values, (labels * 1).argmax(-1)))
        return readings
    readings = []
    if same_layout(given[:-1], shape):
        target = _shaped(labels, given[:-1])
        readings += [
            OutputReading(CLASSES, "logits", outputs, target),
            OutputReading(PROBABILITIES, "probs", outputs, target),
        ]
    if len(given) > 2 and same_layout(given[:1] + given[2:], shape):
        readings.append(_classes_first(outputs, labels.reshape(given[:1] + given[2:]), void))
    elif not readings and (len(given), len(shape)) == (4, 3) and given[0] == shape[0]:
        return _resized(outputs, labels, void)
    if inputs and (len(given), len(shape)) == (3, 2) and given[0] == shape[0] and given[1] > shape[1]:
        return readings + _after_virtual_tokens(outputs, labels)
    if len(given) != 3 or given[:2] != shape:
        return readings
    if inputs:
        readings.append(OutputReading(NEXT_TOKEN, "logits", outputs[:, :-1], labels[:, 1:]))
    if inputs.get("shift_labels") is not None:
        readings.append(OutputReading(SHIFT_LABELS, "logits", outputs, inputs["shift_labels"].reshape(shape)))
    return readings + [masked for plain in readings for masked in _without_padding(plain, inputs, padding_id)]


def _shaped(array: Any, shape: tuple[int, ...]) -> Any:
    return array if tuple(array.shape) == shape else array.reshape(shape)


def _classes_first(outputs: Any, target: Any, void: int | None) -> OutputReading:
    """Return the reading with the classes on axis 1, without an image's void pixels."""
    if void is None and target.ndim > 2 and outputs.shape[1] <= _VOID:  # no loss can have counted it as a class
        void = _VOID
    return OutputReading(CLASSES_FIRST, "logits", outputs, target, mask=None if void is None else target != void)


def _resized(outputs: Any, labels: Any, void: int | None) -> list[OutputReading]:
    """Return the reading of a segmentation's logits after bilinear resizing to the labels, as in SegFormer's loss."""
    if framework_of(outputs) != "torch" or not outputs.is_floating_point():
        return []
    from torch.nn.functional import interpolate

    resized = interpolate(outputs, tuple(labels.shape[1:]), mode="bilinear", align_corners=False)
    if outputs.shape[1] > 1:
        return [replace(_classes_first(resized, labels, void), is_adapted=True)]
    mask = (labels >= 0) & (labels != (_VOID if void is None else void))
    return [OutputReading(BINARY, "logits", resized[:, 0], labels, mask=mask, is_adapted=True)]


def _after_virtual_tokens(outputs: Any, labels: Any) -> list[OutputReading]:
    """Return the readings of outputs that begin with positions of the model's own, as under prompt tuning."""
    extra = outputs.shape[1] - labels.shape[1]
    return [
        OutputReading(CLASSES, "logits", outputs[:, extra:], labels, is_adapted=True),
        OutputReading(NEXT_TOKEN, "logits", outputs[:, extra - 1 : -1], labels, is_adapted=True),
    ]


def _without_padding(reading: OutputReading, inputs: Mapping[str, Any], padding_id: int) -> list[OutputReading]:
    """Return the readings in which the loss skips padding that the labels do not mark as ignored."""
    if reading.kind == CLASSES_FIRST:
        return []
    masks = {f"the label {padding_id}": reading.target != padding_id}
    attention = inputs.get("attention_mask")
    if attention is not None and reading.kind == NEXT_TOKEN:
        attention = attention[:, 1:]
    if attention is not None and tuple(attention.shape) == tuple(reading.target.shape):
        masks = {PADDING: attention != 0, **masks}
    return [replace(reading, padding=padding, mask=mask) for padding, mask in masks.items()]


def is_one_hot(labels: Array) -> bool:
    return is_binary(labels) and bool((labels.sum(axis=-1) == 1).all())


def is_binary(labels: Array) -> bool:
    return bool(((labels == 0) | (labels == 1)).all())


def are_probabilities(reading: OutputReading) -> bool:
    """Return whether the outputs lie between 0 and 1 and, if they are for classes, sum to 1."""
    if not (float(reading.outputs.min()) >= 0 and float(reading.outputs.max()) <= 1):
        return False
    return reading.kind != PROBABILITIES or bool(np.allclose(to_numpy(reading.outputs.sum(-1)).astype(float), 1, 0.02))
