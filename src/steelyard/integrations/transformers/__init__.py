"""Steelyard in the transformers Trainer."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from steelyard.errors import InputError, require
from steelyard.integrations.readings import IGNORED
from steelyard.integrations.validation import Validation

require("transformers", "transformers")
require("accelerate", "transformers")

from steelyard.integrations.transformers.batches import BatchReader, generates  # noqa: E402
from steelyard.integrations.transformers.evaluation import Evaluation  # noqa: E402
from steelyard.integrations.transformers.options import BatchOptions  # noqa: E402
from steelyard.integrations.transformers.training import TrainingRun  # noqa: E402

__all__ = ["attach"]


def attach(
    trainer: Any,
    metrics: Any,
    *,
    fields: Callable[..., Any] | None = None,
    train_fields: Callable[..., Any] | None = None,
    ids: str | None = None,
    by: str | Sequence[str] = (),
    cluster: str | None = None,
    references: str | None = None,
    tokenizer: Any = None,
    **options: Any,
) -> Validation:
    """Make a Trainer score each evaluation set exactly, as `eval_SET_METRIC`, and stop early.

    Sets are named by the keys of `eval_dataset`; a lone one is `eval`, and that of `predict` is `test`. Each rank
    measures its own batches, so logits are not gathered.

    Args:
        fields: a function of `(logits, labels)` or `(logits, labels, batch)` that returns the keywords of
            `Evaluator.update`. `batch` holds the model's inputs and the dataset's other columns. Without it, outputs
            are read as the model's loss reads them, and generated tokens are decoded.
        train_fields: the same for `train_metrics`, whose `batch` has only the model's inputs. By default it is
            `fields`, unless that gets generated tokens.
        ids: the dataset's column that names each example. By default an example's id is its index.
        by: the columns whose values are scored apart, as slices.
        cluster: the column that says which examples an interval resamples together.
        references: the column that holds each example's text, or list of texts, in place of the decoded labels.
        tokenizer: what decodes tokens, if neither the Trainer nor its collator has a tokenizer.
        **options: those of `Validation`.
    """
    if any(isinstance(callback, TrainingRun) for callback in trainer.callback_handler.callbacks):
        raise InputError("Steelyard is already attached to this trainer; give all the metrics in one call")
    if "groups" in options:  # the nearest option by its spelling is the process group
        raise InputError('there is no option groups=; to score slices, name their columns, as in by=["language"]')
    validation, ignored = Validation(metrics, **options), options.get("ignore_index", IGNORED)
    groups = tuple(by) if isinstance(by, list | tuple) else () if by is None else (by,)
    reading = BatchOptions(fields, tokenizer, ignored, ids, groups, cluster, references)
    train_reader = None
    if validation.scores_training:
        of_training = BatchOptions(train_fields or (None if generates(trainer) else fields), tokenizer, ignored)
        train_reader = BatchReader(trainer, of_training, options["train_metrics"], trainer.train_dataset, trains=True)
    elif train_fields is not None:
        raise InputError('train_fields= reads the batches of train_metrics; name those too, as in ["accuracy"]')
    run = TrainingRun(trainer, validation, reading, train_reader)
    run.install()
    Evaluation(trainer, run, reading).install()
    return validation
