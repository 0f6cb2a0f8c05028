"""Transcribing with a CTC model, such as wav2vec 2.0: the likeliest token of each frame, with repeats merged."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from steelyard.arrays import Array
from steelyard.audio.head import features
from steelyard.audio.recognizer import Recognizer, Transcript
from steelyard.errors import InputError, option, require
from steelyard.models.protocol import Arrays, Model, ModelInfo, wrong_shape


class CTC(Recognizer):
    """Each piece runs alone, since padding changes the outputs of models such as wav2vec 2.0 base."""

    seconds = 40  # Attention grows with the square of the length. This leaves the usual test sets' clips whole.

    def __init__(self, info: ModelInfo, language: str | None) -> None:
        self._processor, self.settings = info.processor, {"decoding": "greedy CTC"}
        loaded = getattr(info.processor.tokenizer, "target_lang", None)
        if language and loaded and not loaded.startswith(language):
            raise InputError(
                f"{info.spec.source!r} has weights for each language, and was loaded for {loaded!r}, which "
                f"{option('language')} does not change; leave that out, or load its {language!r} in a module:function"
            )

    def transcribe(self, model: Model, pieces: Sequence[Array]) -> list[Transcript]:
        return [self._transcribe_one(model, piece) for piece in pieces]

    def _transcribe_one(self, model: Model, piece: Array) -> Transcript:
        logits = require("torch", "audio").as_tensor(model.forward(**features(self._processor, piece))["logits"])
        if logits.ndim != 3 or len(logits) != 1:
            raise wrong_shape(model, logits, "(1, frames, vocabulary)")
        scores, ids = logits[0].cpu().double().log_softmax(dim=1).max(dim=1)
        # To skip special tokens would drop the blanks before repeats are merged, and so turn "ll" into "l".
        return Transcript(self._processor.tokenizer.decode(ids.tolist()), -float(scores.sum()), logits[0])

    def logits(self, own: Transcript, followed: Transcript) -> Any:
        return own.encoded

    def inputs(self, piece: Array, transcript: Transcript) -> Arrays:
        return features(self._processor, piece)
