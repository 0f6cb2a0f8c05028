"""The tasks, one row each: which columns they read, what their labels are called, and how they are scored."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, TypeAlias

from steelyard.errors import InputError, suggest

KindName: TypeAlias = Literal["classification", "regression", "ner", "lm"]


@dataclass(frozen=True)
class Task:
    """A task. Each column is given as the names that it goes by, likeliest first."""

    name: str
    kind: KindName
    official: tuple[str, ...]
    """The metrics that the task is known by. A verdict rests on these."""
    text: tuple[str, ...]
    text_pair: tuple[str, ...] = ()
    target: tuple[str, ...] = ("label",)
    labels: tuple[str, ...] = ()
    """The classes, in the order in which the hub numbers them."""
    spelled: bool = False
    """GLUE's own files spell these labels out, so trainers have numbered them in every order."""
    submission: str | None = None
    """What GLUE calls the task, and so its submission file. None for a user's own task."""
    headerless: tuple[tuple[str, ...], ...] = ()
    """Names for the columns of each layout that has no header."""
    bounds: tuple[float, float] | None = None
    """The range that submitted values must lie in."""

    @property
    def glue(self) -> bool:
        """Whether this is one of GLUE's nine."""
        return self.submission is not None


_ACCURACY = ("accuracy",)
_F1 = ("f1", "accuracy")
_CORRELATIONS = ("pearson", "spearman")
_ENTAILMENT = ("entailment", "not_entailment")
_ONE, _TWO = ("sentence1",), ("sentence2",)
_TEXT = ("text", "sentence", "sentence1", "text1", "text_a", "premise", "question1", "review", "content", "tweet")
_PAIR = ("text_pair", "sentence2", "text2", "text_b", "hypothesis", "question2")
_TARGET = ("label", "labels", "target", "gold_label", "gold")

# fmt: off
TASKS = {task.name: task for task in (
    Task("cola", "classification", ("mcc",), ("sentence",), labels=("unacceptable", "acceptable"),
         submission="CoLA", headerless=(("source", "label", "mark", "sentence"),)),
    Task("sst2", "classification", _ACCURACY, ("sentence",), labels=("negative", "positive"), submission="SST-2"),
    Task("mrpc", "classification", _F1, (*_ONE, "#1 String"), (*_TWO, "#2 String"), ("label", "Quality"),
         labels=("not_equivalent", "equivalent"), submission="MRPC"),
    Task("qqp", "classification", _F1, ("question1",), ("question2",), ("label", "is_duplicate"),
         labels=("not_duplicate", "duplicate"), submission="QQP"),
    Task("stsb", "regression", _CORRELATIONS, _ONE, _TWO, ("label", "score"), submission="STS-B", bounds=(0, 5)),
    Task("mnli", "classification", _ACCURACY, ("premise", *_ONE), ("hypothesis", *_TWO), ("gold_label", "label"),
         labels=("entailment", "neutral", "contradiction"), spelled=True, submission="MNLI"),
    Task("qnli", "classification", _ACCURACY, ("question",), ("sentence",), labels=_ENTAILMENT, spelled=True,
         submission="QNLI"),
    Task("rte", "classification", _ACCURACY, (*_ONE, "premise"), (*_TWO, "hypothesis"), labels=_ENTAILMENT,
         spelled=True, submission="RTE"),
    Task("wnli", "classification", _ACCURACY, _ONE, _TWO, labels=_ENTAILMENT[::-1], submission="WNLI"),
    Task("classification", "classification", _ACCURACY, _TEXT, _PAIR, (*_TARGET, "class", "sentiment", "category")),
    Task("regression", "regression", _CORRELATIONS, _TEXT, _PAIR, (*_TARGET, "score", "rating", "value")),
    Task("ner", "ner", ("span_f1",), ("tokens", "words"), target=("ner_tags", "tags", "labels", "ner", "label")),
    Task("lm", "lm", ("perplexity",), (*_TEXT, "document"), target=()),
)}
# fmt: on


def find_task(name: str) -> Task:
    """The task of that name. Case, hyphens and underscores do not count: `SST-2` is `sst2`."""
    key = name.casefold().replace("-", "").replace("_", "")
    if key not in TASKS:
        raise InputError(f"there is no task {name!r}; {suggest(key, TASKS)}")
    return TASKS[key]
