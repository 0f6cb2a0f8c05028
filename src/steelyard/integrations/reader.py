"""Choosing how to read a model's outputs: by the loss that it returns, or else by what the model and the batch show."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import ml_dtypes
import numpy as np

from steelyard.arrays import Array, is_array, to_numpy
from steelyard.errors import InputError
from steelyard.integrations import readings as kinds
from steelyard.integrations.readings import OutputReading

_TOLERANCE = 1e-5  # relative, for a loss in float32
_MARGIN = 4  # a reading is ruled out only if it misses the loss by this many tolerances


@dataclass(frozen=True)
class ObservedLoss:
    """A loss that the model or the trainer returned for a batch.

    It may have been divided by one of `divisors` in place of the number of its terms. `extra` is a known term that was
    added to it, and `smoothing` the label smoothing in it.
    """

    value: Any
    divisors: Sequence[float] = ()
    extra: float = 0.0
    smoothing: float = 0.0

    @property
    def is_coarse(self) -> bool:
        return bool(to_numpy(self.value).itemsize < 4)

    def distance(self, reading: OutputReading) -> float:
        """Return how far the reading's loss is from this one, in multiples of the rounding error to be expected."""
        array = to_numpy(self.value)
        found = float(array.astype(np.float64).mean())
        total, count = reading.loss(self.smoothing)
        if not (count and math.isfinite(found) and math.isfinite(total)):
            return math.inf
        tolerance = max(_TOLERANCE, float(ml_dtypes.finfo(array.dtype).eps)) * max(abs(found), 0.1)
        return min(abs(total / by + self.extra - found) for by in (count, *filter(None, self.divisors))) / tolerance


@dataclass(frozen=True)
class ModelFacts:
    """What a model says of itself. `config` is that of a transformers model; None stands for what is not known."""

    config: Any = None
    is_causal: bool | None = None
    kind: str | None = None  # of reading, where the class of the model's loss function says it

    @property
    def problem_type(self) -> str | None:
        return getattr(self.config, "problem_type", None)

    @property
    def padding_id(self) -> int:
        padding_id = getattr(self.config, "pad_token_id", None)
        return padding_id if isinstance(padding_id, int) else 0


class InferredFields(dict[str, Any]):
    """Keywords of `Evaluator.update` that the user did not write. `advice` ends the message if they are refused."""

    def __init__(self, fields: dict[str, Any], advice: str) -> None:
        super().__init__(fields)
        self.advice = advice


@dataclass
class OutputReader:
    """Turns each batch of one pass into the keywords of `Evaluator.update`.

    Readings that the loss rules out are dropped, so after a batch or so nothing is computed here. `remedy` ends a
    refusal.
    """

    remedy: str
    _possible: set[str] | None = field(default=None, init=False)  # the names of the readings not yet ruled out
    _relied_on: str | None = field(default=None, init=False)  # the reading taken where the loss left several open

    def read(
        self,
        outputs: Any,
        labels: Any,
        model: ModelFacts,
        losses: Callable[[], Sequence[ObservedLoss]],
        inputs: dict[str, Any] | None = None,
    ) -> dict[str, Any]:
        """Return the keywords for one batch. `losses` is called only if needed, and gives the most telling first."""
        if not (is_array(outputs) and is_array(labels)):
            raise InputError(f"this model has several outputs or labels, or they are not arrays; {self.remedy}")
        inputs = inputs or {}
        one_hot = self._possible is None or kinds.ONE_HOT in self._possible
        readings = kinds.possible_readings(outputs, labels, inputs, model.padding_id, one_hot)
        if self._possible is None:
            readings = [one for one in readings if one.keyword != "probs" or kinds.are_probabilities(one)]
            self._possible = {one.name for one in readings}
        readings = [one for one in readings if one.name in self._possible]
        if not readings:
            shapes = f"outputs of shape {tuple(outputs.shape)} against these labels of shape {tuple(labels.shape)}"
            raise InputError(f"cannot read {shapes}; {self.remedy}")
        # A mask that leaves out no label of this batch gives the unmasked reading, and shares its fate.
        names = {one.name for one in readings}
        same_as = {one.name: one.name if one.kind not in names or one.masks_a_label() else one.kind for one in readings}
        distinct = [one for one in readings if same_as[one.name] == one.name]
        chosen = distinct[0]
        if len(distinct) > 1 and any(one.has_labels() for one in distinct):
            chosen, remaining = self._choose(distinct, losses(), _expected_kind(readings, labels, model, inputs))
            self._possible = {name for name in names if any(same_as[name] == one.name for one in remaining)}
        tokens: Any = inputs.get("input_ids")
        by_token = is_array(tokens) and tuple(tokens.shape) == tuple(labels.shape) and model.problem_type is None
        advice = f"The model's outputs were read as {chosen.name}; to read them in another way, {self.remedy}"
        return InferredFields(chosen.fields(multilabel=None if by_token else True), advice)

    def _choose(
        self, readings: list[OutputReading], losses: Sequence[ObservedLoss], expected: str | None
    ) -> tuple[OutputReading, list[OutputReading]]:
        """Return the reading to take for this batch, and those that remain possible."""
        for loss in losses:
            distances = [loss.distance(one) for one in readings]
            if min(distances) <= 1:
                remaining = [one for one, far in zip(readings, distances, strict=True) if far <= _MARGIN]
                # Sixteen bits cannot tell a class that is ignored from one that has a small weight.
                if loss.is_coarse and all(one.ignores_a_class for one in remaining):
                    raise self._refusal([one for one in readings if one.kind == remaining[0].kind])
                break
        else:
            # The loss is of the user's own making. It cannot show whether padding that has a label counts.
            remaining = [one for one in readings if one.kind == expected and not one.ignores_a_class]
            if len(remaining) != 1:
                raise self._refusal(remaining or readings)
        if len({one.kind for one in remaining}) == 1:
            chosen = remaining[0]
        elif (preferred := next((one for one in remaining if one.kind == expected), None)) is not None:
            chosen = preferred
        else:
            raise self._refusal(remaining)
        if self._relied_on not in (None, chosen.name):
            raise self._refusal([one for one in readings if one.name in (self._relied_on, chosen.name)])
        if chosen.ignores_a_class:  # a loss with a further term may match once by chance, so each batch must show it
            remaining += [one for one in readings if one.name == chosen.kind]
        if len(remaining) > 1:
            self._relied_on = chosen.name
        return chosen, remaining

    def _refusal(self, readings: list[OutputReading]) -> InputError:
        names = [one.name for one in readings]
        if len({one.kind for one in readings}) > 1:
            names = list(dict.fromkeys(one.kind for one in readings))
        return InputError(
            f"this model's outputs can be read in several ways ({'; '.join(names)}), and its loss does not show which;"
            f" {self.remedy}"
        )


def _expected_kind(readings: list[OutputReading], labels: Any, model: ModelFacts, inputs: dict[str, Any]) -> str | None:
    """Return the kind of reading that the model and the batch point to without the loss, or None."""
    possible = [one.kind for one in readings]
    if len(set(possible)) == 1:
        return possible[0]
    if model.kind in possible:
        return model.kind
    if kinds.SHIFT_LABELS in possible:
        return kinds.SHIFT_LABELS
    if kinds.PROBABILITIES in possible:  # logits do not sum to 1 by chance
        return None if kinds.NEXT_TOKEN in possible and model.is_causal is not False else kinds.PROBABILITIES
    if kinds.NEXT_TOKEN in possible and model.is_causal is not False:
        return _kind_of_tokens(to_numpy(labels), inputs.get("input_ids"), readings[0].outputs.shape[-1], model)
    if kinds.CLASSES in possible:
        return kinds.CLASSES
    return _kind_of_values(to_numpy(labels), possible, model)


def _kind_of_tokens(labels: Array, tokens: Any, width: int, model: ModelFacts) -> str | None:
    """Return whether labels are still to be shifted, going by how they line up with the input tokens."""
    counted = labels != kinds.IGNORED
    if not is_array(tokens) or tuple(tokens.shape) != labels.shape:
        return None
    tokens = to_numpy(tokens)
    if (labels == tokens)[counted].all():
        return kinds.NEXT_TOKEN
    is_shifted = counted[:, :-1].any() and (labels[:, :-1] == tokens[:, 1:])[counted[:, :-1]].all()
    is_tagger = not model.is_causal and tokens.max() >= width  # its outputs are not over its vocabulary
    return kinds.CLASSES if is_shifted or is_tagger else None


def _kind_of_values(labels: Array, possible: list[str], model: ModelFacts) -> str | None:
    """Return the kind of reading for outputs that have the labels' shape."""
    if model.problem_type == "multi_label_classification":
        return kinds.BINARY
    if model.problem_type == "regression" or not kinds.is_binary(labels):
        return kinds.VALUES
    if kinds.BINARY_PROBABILITIES in possible and model.config is None:
        return None
    # transformers' own rule is that several labels an example, as floats, are multilabel.
    return None if kinds.ONE_HOT in possible and model.config is None else kinds.BINARY
