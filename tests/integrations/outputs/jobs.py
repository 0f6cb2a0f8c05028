"""Sets whose outputs are not one array beside one target: heads, missing targets, images of any size, and boxes.

An example is a pair of outputs and targets, and the model hands the outputs on, so that they do not move with the
batch. 11 examples in batches of 4 leave a filler on two ranks, and batches of one, two and three.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from steelyard.arrays.tree import map_leaves
from steelyard.integrations import Heads

SIZE, BATCH = 11, 4
RANDOM = np.random.default_rng(0)


@dataclass
class Job:
    """`fields(outputs, targets)` gets stacked arrays, or if `listed` a list with an item an example."""

    metrics: object
    examples: list
    fields: Callable
    listed: bool = False

    def collate(self, examples, convert=np.asarray):
        sides = [list(side) for side in zip(*examples, strict=True)]
        if not self.listed:
            sides = [{key: np.stack([item[key] for item in side]) for key in side[0]} for side in sides]
        return tuple(map_leaves(convert, side) for side in sides)


def normal(*shape):
    return RANDOM.normal(size=shape).astype(np.float32)


def utterance():
    slots = np.where(np.arange(5) < RANDOM.integers(1, 6), RANDOM.integers(3, size=5), -100)
    outputs = {"intent": normal(4), "slots": normal(5, 3), "kl": normal() ** 2, "tokens": normal(5) ** 2 * (slots >= 0)}
    return outputs, {"intent": RANDOM.integers(4), "slots": slots}


def two_heads(outputs, targets):
    return {
        "intent": {"logits": outputs["intent"], "target": targets["intent"]},
        "slots": {"logits": outputs["slots"], "target": targets["slots"], "classes": ["O", "B-X", "I-X"]},
        "kl": outputs["kl"],
        "token_loss": {"values": outputs["tokens"], "mask": targets["slots"] != -100},
    }


def batch_mean(outputs, targets):
    count = int((targets["slots"] != -100).sum())
    return {**two_heads(outputs, targets), "token_loss": {"mean": outputs["tokens"].sum() / count, "count": count}}


def molecule(at):
    flags = np.float32([at % 2, at % 3 == 0, at < 5])
    unknown = np.where((at + np.arange(3)) % 4 == 0, np.float32(math.nan), np.float32(0))
    return {"toxic": normal(3), "energy": normal(3)}, {"toxic": flags + unknown, "energy": normal(3) + unknown}


def with_gaps(outputs, targets):
    return {
        "toxic": {"logits": outputs["toxic"], "target": targets["toxic"], "missing": math.nan},
        "energy": {"preds": outputs["energy"], "target": targets["energy"], "missing": math.nan},
    }


# Some batches have one size, some one width, and some neither.
SIZES = [(12, 12)] * 4 + [(11, 13), (14, 13), (12, 13), (13, 13), (11, 12), (13, 11), (12, 14)]


def scene(height, width):
    labels = RANDOM.integers(3, size=(height, width))
    return normal(3, height, width), np.where(RANDOM.random(labels.shape) < 0.1, -100, labels)


def photograph(height, width):
    clean = RANDOM.random((3, height, width), np.float32)
    return clean + normal(3, height, width) / 10, clean


def street(objects):
    corners = RANDOM.integers(0, 20, (objects, 2))
    boxes, labels = np.float32(np.hstack([corners, corners + 20])), RANDOM.integers(1, 3, objects)
    found = {"boxes": boxes + 2 * normal(objects, 4), "labels": labels, "scores": RANDOM.random(objects, np.float32)}
    kept = objects - RANDOM.integers(2)
    return {key: values[:kept] for key, values in found.items()}, {"boxes": boxes, "labels": labels}


HEADS = Heads({"intent": ["accuracy"], "slots": ["span_f1"]}, losses=["kl", "token_loss"])
UTTERANCES = [utterance() for _ in range(SIZE)]
JOBS = {
    "heads": Job(HEADS, UTTERANCES, two_heads),
    "means": Job(HEADS, UTTERANCES, batch_mean),
    "even means": Job(HEADS, UTTERANCES[:8], batch_mean),
    "missing": Job(Heads({"toxic": ["auroc"], "energy": ["r2"]}), list(map(molecule, range(SIZE))), with_gaps),
    "segmentation": Job(
        ["mean_iou"],
        [scene(*size) for size in SIZES],
        lambda outputs, targets: {"logits": outputs, "target": targets, "class_axis": 1},
        listed=True,
    ),
    "restoration": Job(
        ["psnr(data_range=1)", "ssim(data_range=1)"],
        [photograph(*size) for size in SIZES],
        lambda outputs, targets: {"preds": outputs, "target": targets},
        listed=True,
    ),
    "detection": Job(
        ["box_ap"],
        [street(at % 4) for at in range(SIZE)],
        lambda outputs, targets: {"preds": outputs, "target": targets},
        listed=True,
    ),
}
