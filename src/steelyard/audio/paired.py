"""The paired pass of the task `speech`: each model's transcripts, and their distance at each step of the baseline's."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from steelyard.arrays import Array
from steelyard.arrays.frameworks import to_numpy, widen
from steelyard.audio.recognizer import ClipTranscript, as_outputs
from steelyard.models.protocol import Model, ModelInfo
from steelyard.record.columns import Table
from steelyard.runner.paired import PairedPass, Tally, side_columns
from steelyard.runner.task import Items

if TYPE_CHECKING:
    from steelyard.audio.speech import SpeechRecognition


@dataclass(frozen=True)
class EveryStep(PairedPass):
    """Compares two CTC models at every frame. Two Whisper models both read the baseline's transcript."""

    task: SpeechRecognition
    can_take_turns = False

    def predict(self, baseline: Model, candidate: Model, items: Table) -> Table:
        """Return each clip's two transcripts, and the columns that `ExampleTally` takes."""
        from steelyard.analysis.comparing.outputs import compare_outputs  # Only `verify` needs this on a worker.

        old, new = self.task.recognizer(baseline.info), self.task.recognizer(candidate.info)
        clips = {side: [ClipTranscript() for _ in range(len(items))] for side in "ab"}
        kl: list[list[Array]] = [[np.zeros(0)] for _ in range(len(items))]
        agreeing, difference = np.zeros(len(items), np.int64), np.zeros(len(items))
        for rows, pieces in self.task.batches_of_pieces(baseline.info, items):
            for row, a, b in zip(
                rows, old.transcribe(baseline, pieces), new.transcribe(candidate, pieces), strict=True
            ):
                clips["a"][row].add(a)
                clips["b"][row].add(b)
                logits = [widen(to_numpy(each)) for each in (old.logits(a, a), new.logits(b, a))]
                if logits[0].shape == logits[1].shape:
                    found = compare_outputs(logits[0], logits[1])
                    assert found.units is not None
                    kl[row].append(found.units.distance)
                    agreeing[row] += found.units.agreeing.sum()
                    difference[row] = max(difference[row], found.largest_difference)
        columns = side_columns(as_outputs(clips["a"]), as_outputs(clips["b"]))
        by_step = pa.array(list(map(np.concatenate, kl)), pa.large_list(pa.float64()))
        return pa.table({**columns, "kl": by_step, "agreeing": agreeing, "difference": difference})

    def tally(self, sets: Sequence[Items], baseline: ModelInfo, candidate: ModelInfo) -> Tally:
        from steelyard.runner.example_tally import ExampleTally  # Workers load no scoring code.

        return ExampleTally(sets)
