"""The task `speech`: a transcript of each clip.

Rank 0 only lists and hashes the clips, and reads their headers. Workers get a batch's undecoded bytes.
"""

from __future__ import annotations

import hashlib
import itertools
import math
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from steelyard.arrays import Array
from steelyard.audio import clips
from steelyard.audio.corpora import KALDI_RECORDINGS
from steelyard.audio.ctc import CTC
from steelyard.audio.head import SPEECH_HEAD, is_whisper
from steelyard.audio.manifests import CLIPS, read_clips
from steelyard.audio.paired import EveryStep
from steelyard.audio.recognizer import ClipTranscript, Recognizer, as_outputs
from steelyard.audio.whisper import Whisper
from steelyard.errors import InputError, option, suggest
from steelyard.files.media import files_in
from steelyard.files.sets import File
from steelyard.models.protocol import Model, ModelInfo
from steelyard.record.columns import Table, from_column
from steelyard.runner import classes
from steelyard.runner.metric_inputs import MetricInputs
from steelyard.runner.options import option_field
from steelyard.runner.paired import PairedPass
from steelyard.runner.task import EncodedSet, Examples, Items, Selection, Task, batch_size_field

if TYPE_CHECKING:
    from steelyard.analysis.comparing.runs import ComparedRun
    from steelyard.analysis.run import Run

_NORMALIZERS = ("english", "basic", "none")
_ENGLISH = re.compile(r"(en|eng|english)([-_].*)?", re.IGNORECASE)
_FRAME_RATE = 50  # An encoder has about so many positions a second, which are to it what tokens are to a text model.
_CPU_BATCH, _DEVICE_BATCH = 4, 32


@dataclass(frozen=True, kw_only=True)
class SpeechRecognition(Task):
    """Speech recognition with Whisper or a CTC model, from a table of paths or of the clips' bytes."""

    audio: str | int | None = option_field(
        None, "For speech: the column of sound files, as paths or as bytes.", "COLUMN"
    )
    target: str | int | None = classes.target_field()
    language: str | None = option_field(
        None, "For speech: the clips' language, such as en. Default: Whisper's guess.", "CODE"
    )
    normalize: str | None = option_field(
        None,
        "For speech: how transcripts are normalised. Default: english with --language en, and otherwise basic.",
        "|".join(_NORMALIZERS),
    )
    batch_size: int | None = batch_size_field()

    head = SPEECH_HEAD
    memory_options = ("batch_size",)

    def __post_init__(self) -> None:
        if self.normalize not in (None, *_NORMALIZERS):
            advice = suggest(str(self.normalize), _NORMALIZERS)
            raise InputError(f"{option('normalize', self.normalize)} names no normaliser; {advice}")

    @property
    def official_metrics(self) -> Sequence[str]:
        return ("wer",)

    def default_metrics(self, label_mapping: Mapping[str, Any]) -> Sequence[str]:
        return ("wer", "cer")

    @property
    def normalizer(self) -> str:
        """The name of the normaliser. It never depends on the model, so that any two models can be compared."""
        return self.normalize or ("english" if _ENGLISH.fullmatch(self.language or "") else "basic")

    def configure_metric(self, name: str) -> str:
        """Give the normaliser to every metric of transcripts that names none of its own."""
        from steelyard.metrics import registry  # Workers load no scoring code.
        from steelyard.metrics.text.error_rates import TranscriptMetric

        bare, options = registry.split_options(name)
        if not isinstance(registry.named(name), TranscriptMetric):
            return name
        return f"{bare}({','.join(f'{k}={v}' for k, v in ({'normalize': self.normalizer} | options).items())})"

    def reads_folder(self, folder: Path) -> bool:
        """Return whether the folder holds clips or Kaldi's list of them. Any other stands for its tables."""
        return (folder / KALDI_RECORDINGS).is_file() or any(map(CLIPS.is_one, files_in(folder)))

    def read(self, files: Sequence[File], selection: Selection) -> Examples:
        return read_clips(files, selection, self.audio, self.target)

    def recognizer(self, info: ModelInfo) -> Recognizer:
        """Return the way in which this model transcribes."""
        return (Whisper if is_whisper(info.processor) else CTC)(info, self.language)

    def _batch_size(self, info: ModelInfo) -> int:
        return self.batch_size or (_CPU_BATCH if info.spec.device == "cpu" else _DEVICE_BATCH)

    def prepare(
        self, examples: Examples, model_info: ModelInfo, label_mapping: Mapping[str, Any]
    ) -> tuple[EncodedSet, Items]:
        """Make an item of each clip. Those of like length share a bucket, since their texts end at about one time."""
        recognizer, size = self.recognizer(model_info), self._batch_size(model_info)
        seconds = from_column(examples.table["seconds"])[0]
        pieces, cost = np.ceil(seconds / recognizer.seconds).astype(np.int64), round(recognizer.seconds * _FRAME_RATE)
        buckets = -(np.argsort(np.argsort(-seconds, kind="stable")) // size)
        vocabulary = repr(sorted(model_info.processor.tokenizer.get_vocab().items()))
        signature = {
            "batch_size": size,
            **recognizer.settings,
            "sha256": hashlib.sha256(vocabulary.encode()).hexdigest(),
        }
        details = {
            "normalizer": self.normalizer,
            "language": recognizer.settings.get("language"),
            "seconds": math.fsum(seconds),
            "cut_at_pauses": int((pieces > 1).sum()),
        }
        items = Items(
            np.arange(len(pieces)), pieces * cost, buckets, size * cost, examples.source.take, None, signature
        )
        return EncodedSet(examples.table, details), items

    def batches_of_pieces(self, info: ModelInfo, items: Table) -> Iterator[tuple[Sequence[int], Sequence[Array]]]:
        """Yield the pieces of some clips, a batch at a time, with the row of the clip that each is from."""
        rate, seconds = info.processor.feature_extractor.sampling_rate, self.recognizer(info).seconds
        pieces = (
            (row, piece)
            for row, (name, data) in enumerate(zip(items["name"], items["bytes"], strict=True))
            for piece in clips.pieces(data.as_py(), name.as_py(), rate, seconds)
        )
        while batch := list(itertools.islice(pieces, self._batch_size(info))):
            yield [row for row, _ in batch], [piece for _, piece in batch]

    def predict(self, model: Model, items: Table) -> Table:
        """Return each clip's transcript, and the loss of that transcript under the model itself."""
        recognizer, heard = self.recognizer(model.info), [ClipTranscript() for _ in range(len(items))]
        for rows, pieces in self.batches_of_pieces(model.info, items):
            for row, transcript in zip(rows, recognizer.transcribe(model, pieces), strict=True):
                heard[row].add(transcript)
        return as_outputs(heard)

    def forward_once(self, model: Model, items: Table) -> None:
        """Have the model read its own transcript of the first piece."""
        recognizer, (_, [piece, *_]) = self.recognizer(model.info), next(self.batches_of_pieces(model.info, items))
        model.forward(**recognizer.inputs(piece, *recognizer.transcribe(model, [piece])))

    def paired_pass(self) -> PairedPass:
        return EveryStep(self)

    def to_metric_inputs(self, examples: Table, outputs: Table, label_mapping: Mapping[str, Any]) -> MetricInputs:
        target = {"target": examples["target"]} if "target" in examples.column_names else {}
        shown = {"text": examples["text"], "seconds": examples["seconds"], **target}
        shown |= {name: outputs[name] for name in outputs.column_names if name != "example"}
        cut_short = sum(outputs["hit_limit"].to_pylist())
        warning = f"{cut_short:,} transcripts ran out of the decoder's positions, and are scored as they stand"
        return MetricInputs(
            {"preds": outputs["prediction"], **target},
            predictions=pa.table(shown),
            details={"hit_limit": cut_short},
            warnings=[warning] if cut_short else [],
        )

    def placeholder_outputs(self, examples: Table, model_info: ModelInfo) -> Table:
        return as_outputs([ClipTranscript()] * len(examples))


def evaluate(model: Any, data: Any, *, processor: Any = None, **options: Any) -> Run:
    """Do what `steelyard eval --task speech` does, and return a report for each set.

    It takes what `steelyard.text.evaluate` takes, with the model's `processor` in place of a tokenizer.
    """
    from steelyard.runner import evaluation

    return evaluation.evaluate(model, data, processor=processor, **{"task": "speech", **options})


def verify(model: str | os.PathLike[str], data: Any, **options: Any) -> ComparedRun:
    """Do what `steelyard verify --task speech` does. It takes what `steelyard.text.verify` takes."""
    from steelyard.runner import verification

    return verification.verify(model, data, **{"task": "speech", **options})
