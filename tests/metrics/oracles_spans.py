"""Span metrics against seqeval."""

import numpy as np
from seqeval import metrics as seqeval
from seqeval import scheme
from seqeval.metrics.sequence_labeling import get_entities

from tests.metrics.counted import repeated, with_counts
from tests.metrics.suite import Case

TYPES = ("LOC", "PER", "creative-work")
IOB = ["O", *(f"{letter}-{kind}" for kind in TYPES for letter in "BI")]
IOBES = ["O", *(f"{letter}-{kind}" for kind in TYPES for letter in "BIES")]


def _ids(random, size, tags):
    """Runs of one type with any letters, so that well-formed and broken spans both occur."""
    letters = (len(tags) - 1) // len(TYPES)
    kinds = random.integers(0, len(TYPES), (size, 3)).repeat(3, axis=1)
    target = (1 + kinds * letters + random.integers(0, letters, kinds.shape)) * (random.random(kinds.shape) > 0.2)
    preds = np.where(random.random(target.shape) < 0.2, random.integers(0, len(tags), target.shape), target)
    # Each type has a span on both sides: seqeval gives 0 where a type's score is undefined.
    target[0] = preds[0] = [at for kind in range(3) for at in (1 + kind * letters, 2 + kind * letters, 0)]
    if letters == 4:
        target[0, 2::3] = preds[0, 2::3] = target[0, 1::3] + 1
    return target, preds


def _lists(random, size, tags):
    lengths = [9, *random.integers(0, 10, size - 1)]
    target, preds = (
        [[tags[at] for at in row[:n]] for row, n in zip(side, lengths, strict=True)]
        for side in _ids(random, size, tags)
    )
    return {"target": target, "preds": preds}


def iob_lists(random, size):
    return _lists(random, size, IOB)


def iobes_lists(random, size):
    return _lists(random, size, IOBES)


def padded_ids(random, size):
    target, preds = _ids(random, size, IOB)
    mask = random.random(target.shape) > 0.2
    mask[0] = True
    target[1:][random.random(target[1:].shape) < 0.2] = -100
    return {"target": target, "preds": preds, "mask": mask, "classes": IOB}


def padded_logits(random, size):
    inputs = padded_ids(random, size)
    logits = np.eye(len(IOB))[inputs.pop("preds")] + random.random((size, 9, len(IOB))) / 2
    return {**inputs, "logits": logits.astype(np.float32)}


def as_tags(inputs):
    inputs = repeated(inputs)
    if "classes" not in inputs:
        return inputs["target"], inputs["preds"]
    keep = inputs["mask"] & (inputs["target"] != -100)
    sides = inputs["target"], inputs["preds"] if "preds" in inputs else inputs["logits"].argmax(-1)
    return [
        [[inputs["classes"][at] for at in row[kept]] for row, kept in zip(side, keep, strict=True)] for side in sides
    ]


def of_tags(function, **options):
    def oracle(inputs):
        target, preds = as_tags(inputs)
        value = function(target, preds, zero_division=0, **options)
        types = sorted({kind for kind, _, _ in get_entities(target + preds)})
        return dict(zip(types, value, strict=True)) if np.ndim(value) else value

    return oracle


CASES = [
    Case("span_f1", make, of_tags(seqeval.f1_score))
    for make in (iob_lists, padded_ids, padded_logits, with_counts(iob_lists))
]
for name, function in {
    "f1": seqeval.f1_score,
    "precision": seqeval.precision_score,
    "recall": seqeval.recall_score,
}.items():
    CASES += [
        Case(f"span_{name}", iobes_lists, of_tags(function)),
        Case(f"span_{name}_macro", padded_ids, of_tags(function, average="macro")),
        Case(f"span_{name}_weighted", padded_ids, of_tags(function, average="weighted")),
        Case(f"span_{name}_per_class", padded_ids, of_tags(function, average=None)),
        Case(f"span_{name}_iob2", padded_ids, of_tags(function, mode="strict", scheme=scheme.IOB2)),
        Case(f"span_{name}_iobes", iobes_lists, of_tags(function, mode="strict", scheme=scheme.IOBES)),
    ]
