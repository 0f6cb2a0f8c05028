"""Scoring the shards of one evaluation together, without the model or the data."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from steelyard.analysis.run import Run
from steelyard.runner.outputs import sort_into_sets
from steelyard.runner.scorer import Scorer
from steelyard.runner.settings import ScoringOptions
from steelyard.runner.task import EncodedSet
from steelyard.runs.folder import RunFolder
from steelyard.runs.shards import read_shards
from steelyard.tasks import task_class


def merge_shards(folders: Sequence[RunFolder], **scoring: Any) -> tuple[Run, dict[str, Any], dict[str, str]]:
    """Return the run that one job would have made, with the identity and the further files of its folder.

    `scoring` may replace the `metrics` or the `interval` that the shards name.
    """
    shards = read_shards(folders)
    stored, tables = shards[0].description, shards[0].examples
    task = task_class(stored["task"]["name"])(**stored["task"])
    sets = {name: EncodedSet(table, **rest) for (name, rest), table in zip(stored["sets"].items(), tables, strict=True)}
    scorer = Scorer(
        task, stored["label_mapping"], sets, ScoringOptions(**stored["scoring"] | scoring), stored["signature"]
    )
    batches = [batch for shard in shards for batch in shard.batches]
    scorer, mixed = scorer.on_hardware({batch.hardware for batch in batches})
    places = pa.concat_tables(shard.places for shard in shards)
    outputs = sort_into_sets(list(sets), places, [batch.outputs for batch in batches])
    reports = [folder.report() for folder in folders]
    warnings = dict.fromkeys([*(warning for report in reports for warning in report["warnings"]), *mixed])
    timing = {"model_seconds": max(report["timing"]["model_seconds"] for report in reports), "shards": len(shards)}
    run = scorer.score(outputs, timing, list(warnings))
    return run, scorer.identity, scorer.further_files(run)
