"""GLUE's nine tasks, one row each, and the files that its leaderboard takes."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from steelyard.text.columns import ColumnNames


@dataclass(frozen=True)
class GlueTask:
    """One of GLUE's tasks.

    Attributes:
        title: what GLUE calls it, and so its submission file.
        official: the metrics that it is known by.
        labels: the classes, in the order in which the hub numbers them.
        spelled: whether GLUE's own files spell the labels out, so that trainers have numbered them in every order.
        bounds: the range that submitted values must lie in.
    """

    title: str
    official: tuple[str, ...]
    columns: ColumnNames
    labels: tuple[str, ...] = ()
    spelled: bool = False
    bounds: tuple[float, float] | None = None

    @property
    def name(self) -> str:
        """What `--task` calls it."""
        return self.title.lower().replace("-", "")

    def submission(self, set_name: str, predictions: Sequence[Any], class_ids: Mapping[str, int]) -> tuple[str, str]:
        """Return the name and the content of the leaderboard's file for a set's predictions."""
        if self.bounds is not None:
            predictions = [f"{value:.3f}" for value in np.clip(predictions, *self.bounds)]
        elif not self.spelled:
            predictions = [class_ids[name] for name in predictions]
        rows = "".join(f"{index}\t{value}\n" for index, value in enumerate(predictions))
        return f"{self._file_stem(set_name)}.tsv", f"index\tprediction\n{rows}"

    def _file_stem(self, set_name: str) -> str:
        if self.title != "MNLI":
            return self.title
        words = set(re.split(r"[\W_]+", set_name.lower()))
        if words & {"ax", "diagnostic"}:
            return "AX"
        return "MNLI-mm" if words & {"mm", "mismatched"} else "MNLI-m"


def _columns(text: str, pair: str = "", target: str = "label", headerless: str = "") -> ColumnNames:
    """Return a task's columns, each from its names between commas."""
    names = [tuple(filter(None, each.split(","))) for each in (text, pair, target, headerless)]
    return ColumnNames(names[0], names[1], names[2], fixed=True, headerless=names[3])


_ACCURACY, _F1 = ("accuracy",), ("f1", "accuracy")
_ENTAILMENT = ("entailment", "not_entailment")

# fmt: off
GLUE = {task.name: task for task in (
    GlueTask("CoLA", ("mcc",), _columns("sentence", headerless="source,label,mark,sentence"),
             ("unacceptable", "acceptable")),
    GlueTask("SST-2", _ACCURACY, _columns("sentence"), ("negative", "positive")),
    GlueTask("MRPC", _F1, _columns("sentence1,#1 String", "sentence2,#2 String", "label,Quality"),
             ("not_equivalent", "equivalent")),
    GlueTask("QQP", _F1, _columns("question1", "question2", "label,is_duplicate"), ("not_duplicate", "duplicate")),
    GlueTask("STS-B", ("pearson", "spearman"), _columns("sentence1", "sentence2", "label,score"), bounds=(0, 5)),
    GlueTask("MNLI", _ACCURACY, _columns("premise,sentence1", "hypothesis,sentence2", "gold_label,label"),
             ("entailment", "neutral", "contradiction"), spelled=True),
    GlueTask("QNLI", _ACCURACY, _columns("question", "sentence"), _ENTAILMENT, spelled=True),
    GlueTask("RTE", _ACCURACY, _columns("sentence1,premise", "sentence2,hypothesis"), _ENTAILMENT, spelled=True),
    GlueTask("WNLI", _ACCURACY, _columns("sentence1", "sentence2"), _ENTAILMENT[::-1]),
)}
# fmt: on
