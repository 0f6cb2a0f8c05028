"""Multiple choice, with each choice's log-likelihood divided by its length."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from steelyard.errors import InputError
from steelyard.inputs.batch import Batch
from steelyard.metrics.classification.label_metrics import Accuracy
from steelyard.metrics.classification.outputs import ClassOutputs
from steelyard.metrics.dtypes import narrow
from steelyard.metrics.protocol import Statistic
from steelyard.metrics.registry import register
from steelyard.record.rows import Rows


@dataclass(frozen=True)
class LabelsByLength(Statistic):
    """The columns of `Labels`, where the label is the choice with the most of `logits` for each of its `lengths`."""

    fields = ("lengths",)

    def measure(self, batch: Batch) -> Rows:
        lengths, outputs = batch["lengths"], ClassOutputs.read(batch, "logits")
        if batch["target"].ndim != 1 or not outputs.width or lengths.shape != batch["logits"].shape:
            raise InputError(
                f"logits has shape {batch['logits'].shape} and lengths has {lengths.shape}; give both a row an example "
                "and a column a choice, with one target an example"
            )
        unusable = np.ones(len(lengths), bool) if lengths.dtype.kind == "O" else ~(lengths > 0).all(axis=1)
        batch.flag(
            np.asarray(unusable),
            lambda _, who: f"lengths of {who} must be numbers above 0; give 1 for an absent choice",
        )
        logits = outputs.reduce(lambda block, *_: block).astype(np.float64)
        keep = outputs.positions.keep
        pred = narrow((logits / (lengths if keep is None else lengths[keep])).argmax(axis=1))
        return outputs.positions.rows(target=outputs.target, pred=pred, count=np.ones(len(pred), np.int8))


@dataclass(frozen=True, kw_only=True)
class AccuracyNorm(Accuracy):
    """Multiple-choice accuracy, with each choice's log-likelihood divided by its length.

    `logits` has each choice's log-likelihood, and `lengths` its characters, as for lm-evaluation-harness's `acc_norm`.
    A question with fewer choices has minus infinity in `logits` for the rest. Of equal choices the first wins.

    >>> import steelyard as sy
    >>> dict(sy.evaluate(["accuracy", "accuracy_norm"], logits=[[-4.0, -6.0]], lengths=[[2, 9]], target=[1]))
    {'accuracy': 0.0, 'accuracy_norm': 1.0}
    """

    def __post_init__(self) -> None:
        if self.threshold is not None or self.tokens:
            raise InputError("accuracy_norm takes no options; leave them out")

    @property
    def statistic(self) -> Statistic:
        return LabelsByLength()


register(accuracy_norm=AccuracyNorm())
