"""From tokens to the texts that are scored: generations, a CTC model's frames, and labels."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch

from steelyard.errors import InputError
from steelyard.integrations.readings import IGNORED

_NOT_FOR_PROMPTS = ("labels", "shift_labels", "position_ids")


class TextDecoder:
    """Decodes with the `tokenizer` that the user gave, or else the Trainer's, or else its collator's."""

    def __init__(self, trainer: Any, tokenizer: Any) -> None:
        collator = trainer.data_collator
        holders = [trainer.processing_class, collator, getattr(collator, "processor", None)]
        candidates = [
            getattr(holder, "tokenizer", holder) for holder in (holders if tokenizer is None else [tokenizer])
        ]
        self._tokenizer: Any = next((one for one in candidates if hasattr(one, "decode")), None)
        if self._tokenizer is None:
            raise InputError(
                "metrics of text need a tokenizer, and neither the Trainer's processing_class nor its collator has one;"
                " pass processing_class=tokenizer to the Trainer, or tokenizer=tokenizer to attach"
            )
        self._model = trainer.model
        self._is_ctc = is_ctc(self._model)
        settings = (self._tokenizer, getattr(self._model, "generation_config", None), self._model.config)
        padding = [getattr(own, "pad_token_id", None) for own in settings]
        self._padding = [token for token in padding if token is not None]

    def labels(self, labels: Any) -> list[str]:
        """Return each example's reference."""
        rows = [[token for token in row if token != IGNORED] for row in labels.tolist()]
        if self._is_ctc:
            return [self._tokenizer.decode(row, group_tokens=False).strip() for row in rows]
        return [self._text(row) for row in rows]

    def generations(self, generated: Any, inputs: Mapping[str, Any]) -> list[str]:
        """Return what the model wrote for these inputs, without the prompt that a decoder-only model repeats."""
        if not (torch.is_tensor(generated) and generated.ndim == 2 and not generated.is_floating_point()):
            raise InputError("this Trainer's prediction_step returns no generated tokens; pass fields= to attach")
        if (prompts := self._prompt_tokens(inputs)) is not None:
            if "attention_mask" in inputs and not inputs["attention_mask"][:, -1].all():
                raise InputError(
                    "a decoder-only model cannot continue prompts that are padded on the right; set"
                    ' tokenizer.padding_side = "left" for the collator'
                )
            if torch.equal(generated[:, : prompts.shape[1]], prompts.to(generated.device)):
                generated = generated[:, prompts.shape[1] :]
        rows = generated.tolist()
        for row in rows:
            while row and (row[-1] == IGNORED or row[-1] in self._padding):  # it need not be a special token
                row.pop()
        return [self._text([token for token in row if token != IGNORED]) for row in rows]

    def frames(self, logits: Any, inputs: Mapping[str, Any]) -> list[str]:
        """Return a CTC model's greedy transcripts, without the frames of padding."""
        rows = logits.argmax(-1).tolist()
        # The model's loss counts frames with this method, which has no public name.
        count_frames = getattr(self._model, "_get_feat_extract_output_lengths", None)
        if count_frames is not None and inputs.get("attention_mask") is not None:
            counts = count_frames(inputs["attention_mask"].sum(-1)).tolist()
            rows = [row[:count] for row, count in zip(rows, counts, strict=True)]
        # To skip special tokens would drop the blanks before repeats are merged, and so turn "ll" into "l".
        return [self._tokenizer.decode(row).strip() for row in rows]

    def prompts_within(self, batch: Mapping[str, Any]) -> dict[str, Any] | None:
        """Return the inputs without their answers, padded on the left, if they are a prompt followed by its labels.

        That is how a decoder-only model is trained, and the Trainer would let it write on after the answer.
        """
        tokens, labels = self._prompt_tokens(batch), batch.get("labels")
        if tokens is None or labels is None or labels.shape != tokens.shape:
            return None
        is_answer = labels != IGNORED
        if not (labels == tokens)[is_answer].all():
            return None
        is_prompt = (is_answer.cumsum(1) == 0) & batch.get("attention_mask", torch.ones_like(tokens)).bool()
        answers = (is_answer[:, 1:] & ~is_answer[:, :-1]).sum(1)
        if not is_prompt.any(1).all() or (answers > 1).any():
            raise InputError(
                "metrics of text need one prompt and then one answer in each example, and these labels do not mark"
                " that; give the prompt's tokens, and no later ones but padding, the label -100"
            )
        order = is_prompt.int().argsort(dim=1, stable=True)[:, -int(is_prompt.sum(1).max()) :]
        prompts = {
            key: value.gather(1, order) if getattr(value, "shape", None) == tokens.shape else value
            for key, value in batch.items()
            if key not in _NOT_FOR_PROMPTS
        }
        attention = is_prompt.gather(1, order)
        padded = prompts["input_ids"].masked_fill(~attention, self._padding[0] if self._padding else 0)
        return {**prompts, "input_ids": padded, "attention_mask": attention.long()}

    def _prompt_tokens(self, inputs: Mapping[str, Any]) -> Any:
        """Return the tokens that a decoder-only model continues, or None for any other model."""
        return None if getattr(self._model.config, "is_encoder_decoder", False) else inputs.get("input_ids")

    def _text(self, tokens: list[int]) -> str:
        return str(self._tokenizer.decode(tokens, skip_special_tokens=True)).strip()


def is_ctc(model: Any) -> bool:
    return hasattr(getattr(model, "config", None), "ctc_loss_reduction")


def losses_by_example(fields: Mapping[str, Any], ignore_index: Any) -> dict[str, Any]:
    """Return the sum of each example's token losses and their number, which can stand beside a `target` of text."""
    target = fields["target"]
    counted = target != IGNORED
    if isinstance(ignore_index, int):
        counted &= target != ignore_index
    if "mask" in fields:
        counted &= fields["mask"]
    losses = torch.zeros(target.shape, device=target.device)
    for row, logits in enumerate(fields["logits"]):  # one example at a time, as a vocabulary's logits are large
        losses[row] = torch.nn.functional.cross_entropy(
            logits.float(), target[row].masked_fill(~counted[row], IGNORED), reduction="none"
        )
    return {"values": losses.cpu().double().sum(1).numpy(), "tokens": counted.sum(1).cpu().numpy()}
