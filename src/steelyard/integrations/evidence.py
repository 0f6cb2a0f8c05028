"""What shows how a model's outputs are meant: the loss that it returns, and else its config and its batch."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np

from steelyard.arrays import Array, is_array, to_numpy
from steelyard.integrations import readings as kinds
from steelyard.integrations.readings import OutputReading

_TOLERANCE = 1e-5  # relative, for a loss in float32


@dataclass(frozen=True)
class ObservedLoss:
    """A loss that the model or the trainer returned for a batch.

    It may have been divided by one of `divisors` in place of the number of its terms, and then multiplied by one of
    `factors`. `extra` is a known term that was added between the two, and `smoothing` the label smoothing in it.
    """

    value: Any
    divisors: Sequence[float] = ()
    factors: Sequence[float] = (1,)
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
        means = [total / divisor + self.extra for divisor in (count, *filter(None, self.divisors))]
        return min(abs(mean * factor - found) for mean in means for factor in self.factors) / tolerance


@dataclass(frozen=True)
class ModelFacts:
    """What a model says of itself. `config` is that of a transformers model; None stands for what is not known."""

    config: Any = None
    is_causal: bool | None = None
    kind: str | None = None  # of reading, where the class of the model's loss function says it
    has_further_labels: bool = False  # besides those that are read

    @property
    def problem_type(self) -> str | None:
        return getattr(self.config, "problem_type", None)

    @property
    def padding_id(self) -> int:
        padding_id = getattr(self.config, "pad_token_id", None)
        return padding_id if isinstance(padding_id, int) else 0

    @property
    def void(self) -> int | None:
        """The label of pixels that do not count, if the config is that of a model for semantic segmentation."""
        return getattr(self.config, "semantic_loss_ignore_index", getattr(self.config, "loss_ignore_index", None))

    def needs_proof(self, reading: OutputReading) -> bool:
        """Return whether only the loss can justify this reading. A model for segmentation always means resizing."""
        return self.has_further_labels or (reading.is_adapted and self.void is None)


def expected_kind(
    readings: list[OutputReading], labels: Any, model: ModelFacts, inputs: Mapping[str, Any]
) -> str | None:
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
