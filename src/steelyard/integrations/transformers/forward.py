"""One forward pass of a transformers model, and what the model says of its outputs."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from steelyard.arrays import has_rows
from steelyard.errors import InputError
from steelyard.integrations.evidence import ModelFacts, ObservedLoss


class _NamedOutputs(tuple[Any, ...]):
    """A tuple that can have attributes."""


@dataclass(frozen=True)
class Forward:
    """The Trainer's `loss` for a batch, the model's `outputs` if they were seen, and its `num_items_in_batch`."""

    loss: Any
    outputs: Any = None
    items: Any = None

    def kept(self, ignored: Collection[str] = ()) -> Any:
        """Return the outputs as the Trainer keeps them: without the loss and the `ignored`, and a lone one bare."""
        if isinstance(self.outputs, Mapping):
            kept = tuple(value for key, value in self.outputs.items() if key not in ("loss", *ignored))
        else:
            kept = tuple(self.outputs[1:]) if isinstance(self.outputs, tuple | list) else (self.outputs,)
        return kept[0] if len(kept) == 1 else kept

    def with_names(self, kept: Any) -> Any:
        """Return the outputs that the Trainer kept, with their names as attributes if there are several."""
        if not (type(kept) is tuple and isinstance(self.outputs, Mapping)):
            return kept
        named = _NamedOutputs(kept)
        vars(named).update(self.outputs)
        return named

    def logits(self, kept: Any) -> Any:
        """Return the output named `logits`, or else the first with a row for each example among those `kept`."""
        if isinstance(self.outputs, Mapping) and self.outputs.get("logits") is not None:
            return self.outputs["logits"]
        return next(filter(has_rows, kept), None) if isinstance(kept, tuple | list) else kept

    def losses(self, trainer: Any) -> list[ObservedLoss]:
        """Return the Trainer's loss, and the model's own if that is another."""
        named = self.outputs if isinstance(self.outputs, Mapping) else {}
        count = 0.0 if self.items is None else float(self.items.flatten()[0] if has_rows(self.items) else self.items)
        # The count may cover the labels of all ranks, and the Trainer then multiplies the loss by their number.
        divisors, factors = (count,), (1, trainer.args.world_size)
        losses = []
        if self.loss is not None:
            losses.append(ObservedLoss(self.loss, divisors, factors, smoothing=trainer.args.label_smoothing_factor))
        if (own := named.get("loss")) is not None:
            if own is not self.loss:
                losses.append(ObservedLoss(own, divisors, factors))
            weight = getattr(getattr(trainer.model, "config", None), "router_aux_loss_coef", None)
            if weight and named.get("aux_loss") is not None:
                losses.insert(0, ObservedLoss(own, divisors, factors, extra=weight * named["aux_loss"].mean().item()))
        return losses


def model_facts(model: Any) -> ModelFacts:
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


def tag_names(model: Any, dataset: Any) -> list[str]:
    """Return the tags in the order of their ids: the model's `id2label`, or else those of the dataset's `labels`."""
    names = getattr(getattr(model, "config", None), "id2label", None) or {}
    tags = [str(names[key]) for key in sorted(names, key=int)]
    if tags != [f"LABEL_{index}" for index in range(len(tags))]:
        return tags
    feature = (getattr(dataset, "features", None) or {}).get("labels")
    if stored := getattr(getattr(feature, "feature", None), "names", None):
        return list(stored)
    if tags:
        raise InputError(
            "metrics of spans need the tags' names, and this model's id2label has only LABEL_0 and its like; load the"
            ' model with id2label={0: "O", 1: "B-PER", ...}, or set model.config.id2label'
        )
    raise InputError(
        "metrics of spans need the tags' names, and this model has no config.id2label; pass"
        ' fields=lambda logits, labels: {"logits": logits, "target": labels, "classes": ["O", "B-PER", ...]}'
    )
